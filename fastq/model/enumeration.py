"""Kernels that follow every path through a world's `step` or `reset`, and the threads that run them."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fastq.compiler import Lanes, Number
from fastq.compiler.arrays import Flat
from fastq.compiler.enumerating import Odometer, Paths
from fastq.compiler.errors import error_from_alarm
from fastq.compiler.kernels import CPU, IS_COMPILING, Options, Trial, new_alarm, try_compiling
from fastq.io.tables import MAX_STATES
from fastq.model.world import World, overrides, state_box
from fastq.model.world_rules import Binding, WorldRules, try_world
from fastq.runtime.memory import TooLargeError, require_memory
from fastq.runtime.threads import interruptibly, run_all

MOST_PATHS = 2_000_000  # through one step
Arguments = TypeVar("Arguments")
Task = TypeVar("Task")
Body = Callable[[WorldRules, Paths, Arguments, Lanes, Lanes], None]


def require_enumerable(world: World) -> None:
    """Refuse what shows without running the world. Its draws are checked as they are made."""
    if isinstance(world, type) and issubclass(world, World):
        raise TypeError(f"{world.__name__} is a class; make a world of it, as in {world.__name__}()")
    if not isinstance(world, World):
        raise TypeError(f"world must be an fq.World, not {type(world).__name__}")
    name = type(world).__name__
    if world.players is not None:
        raise ValueError(f"{name} has `players`, so it is a game and no MDP; learn in it with fq.train")
    if overrides(world, "observe"):
        raise ValueError(
            f"{name} has a method observe, so its states are hidden and cannot be listed; learn in it with fq.train"
        )
    if (n_states := state_box(world).size) > MAX_STATES:
        raise TooLargeError(
            f"{name} has {n_states:,} states, and at most {MAX_STATES:,} can be listed; "
            "learn in it with fq.train(..., max_states=)"
        )


class _Call(NamedTuple, Generic[Arguments]):
    reals: Mapping[str, Number]  # the world's settings that are not compiled in
    odometer: Odometer
    cutoff: Number
    arguments: Arguments


class WorldKernel(Generic[Arguments]):
    """`body(rules, paths, arguments, first, stop)` for one world. Only the types of `example` matter.

    The body is tried at once, and known by the instructions that it emits, as an agent's rule is.
    """

    def __init__(
        self, world: World, body: Body[Arguments], example: Arguments, width: int, most_paths: int = MOST_PATHS
    ) -> None:
        self._name = type(world).__name__
        self._body = body
        self._most_paths = most_paths
        self._are_alike = False
        self._alarm = new_alarm()
        self._of_thread = threading.local()
        self.trial, paths = try_world([world], lambda binding: self._try(binding, example, min(width, 2)))
        self._are_alike = not paths.lanes_differ
        self.width = width if IS_COMPILING and not paths.draws_lane_by_lane else 1
        if paths.draws_lane_by_lane:  # the first trial has passed over those draws
            self.trial, _ = try_world([world], lambda binding: self._try(binding, example, 1))

    def _try(self, binding: Binding, example: Arguments, width: int) -> tuple[Trial, Paths]:
        self._binding = binding
        self._reals = {name: values[0] for name, values in binding.numbers.items()}
        call = _Call(self._reals, Odometer.new(1), np.float64(0), example)
        found: list[Paths] = []
        trial = try_compiling(lambda *x: found.append(self._emit(*x)), Options(width), call, np.int32(0), np.int32(0))
        return trial, found[0]

    def _emit(self, call: _Call[Arguments], first: Lanes, stop: Lanes) -> Paths:
        paths = Paths(call.odometer, call.cutoff, self._most_paths, self._are_alike)
        self._body(WorldRules(self._binding, call.reals), paths, call.arguments, first, stop)
        return paths

    def __call__(self, arguments: Arguments, n_items: int, cutoff: float = 0.0) -> None:
        """Run it on this thread. Paths whose chance is below `cutoff` are left out."""
        if not hasattr(self._of_thread, "odometer"):
            self._of_thread.odometer = Odometer.new(self.width)
        call = _Call(self._reals, self._of_thread.odometer, np.float64(cutoff), arguments)
        variant = self.trial.fingerprint, self._are_alike, None if IS_COMPILING else self
        CPU.run(self._emit, variant, Options(self.width), call, n_items, self._alarm)  # type: ignore[arg-type]
        if self._alarm[0]:
            raise _AlarmError

    def run_all(self, work: Callable[[Task], object], tasks: Iterable[Task], threads: int, is_long: bool) -> None:
        """Do `work`, which calls this kernel, for each task. If one call may be long, Ctrl-C stops it part way."""
        try:
            interruptibly(lambda: run_all(work, tasks, threads), is_long)
        except _AlarmError:  # all threads have stopped by now, so the alarm is whole
            raise error_from_alarm(self._alarm, self.trial.checks, self._name) from None
        except KeyboardInterrupt:
            CPU.interrupt(self._alarm)
            raise


class _AlarmError(Exception):
    """A check has failed, or the user has interrupted."""


def start_of(world: World) -> np.ndarray:
    """The chance [S] that `reset` gives each state."""
    n_states = state_box(world).size
    require_memory(8 * n_states, f"the start of {n_states:,} states", "make the world smaller")
    start = np.zeros(n_states)
    most_paths = min(MOST_PATHS + 4 * n_states, 2**31 - 1)
    kernel = WorldKernel(world, _add_starts, start, 1, most_paths)
    kernel.run_all(lambda _: kernel(start, 1), [None], 1, is_long=True)
    return start / start.sum()


def _add_starts(rules: WorldRules, paths: Paths, start: Flat, first: Lanes, stop: Lanes) -> None:
    def add() -> None:
        state = rules.number(rules.reset(paths.rng))
        start[state] += paths.chance

    paths.follow_each(add)
