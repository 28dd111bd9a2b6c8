"""Kernels that follow every path through a world's `step` or `reset`, and the threads that run them."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fastq.compiler import Lanes, Number, cast
from fastq.compiler.arrays import Flat
from fastq.compiler.dependencies import remembered
from fastq.compiler.enumerating import Odometer, Paths
from fastq.compiler.enumerating_rng import EnumeratingRng
from fastq.compiler.errors import error_from_alarm
from fastq.compiler.groups import load_lanes, store_lanes
from fastq.compiler.kernels import CPU, IS_COMPILING, Options, Trial, new_alarm, try_compiling
from fastq.io.tables import MAX_STATES
from fastq.model.base_world import BaseWorld, action_box, overrides, state_box
from fastq.model.world_rules import Binding, WorldRules, try_world
from fastq.runtime.memory import TooLargeError, require_memory
from fastq.runtime.threads import interruptibly, run_all

MOST_PATHS = 2_000_000  # through one step
Arguments = TypeVar("Arguments")
Task = TypeVar("Task")
Body = Callable[[WorldRules, Paths, Arguments, Lanes, Lanes], None]


def require_enumerable(world: BaseWorld) -> None:
    """Refuse what shows without running the world. Its draws are checked as they are made."""
    if isinstance(world, type) and issubclass(world, BaseWorld):
        raise TypeError(f"{world.__name__} is a class; make a world of it, as in {world.__name__}()")
    if not isinstance(world, BaseWorld):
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


class TriedWorld:
    """A world after a trial, which emits the instructions of `body` and no machine code. By default that takes a step.

    The world is known by those instructions, as an agent's rule is, so an edit is never served stale code.
    """

    def __init__(self, world: BaseWorld, body: Body[Flat] | None = None, most_paths: int = MOST_PATHS) -> None:
        require_enumerable(world)
        self.world = world
        self.n_states = state_box(world).size
        self.n_actions = action_box(world).size
        self.most_paths = most_paths
        self._body = body or _take_any_step
        self.trial, self.are_alike, draws_lane_by_lane = try_world([world], partial(self._bind, width=2))
        self.takes_lanes = IS_COMPILING and not draws_lane_by_lane
        if draws_lane_by_lane:  # the first trial has passed over those draws
            self.trial = try_world([world], partial(self._bind, width=1))[0]

    def _bind(self, binding: Binding, width: int) -> tuple[Trial, bool, bool]:
        self.binding = binding
        self.reals = {name: values[0] for name, values in binding.numbers.items()}
        return remembered(partial(self._try, width), binding.compiled_in(), self._body, self.most_paths, width)

    def _try(self, width: int) -> tuple[Trial, bool, bool]:
        """Also gives whether all lanes make the same draws, and whether any is made lane by lane."""
        found: list[Paths] = []

        def emit(call: _Call[Flat], first: Lanes, stop: Lanes) -> None:
            found.append(paths := Paths(call.odometer, call.cutoff, self.most_paths, are_alike=False))
            self._body(WorldRules(self.binding, call.reals), paths, call.arguments, first, stop)

        call = _Call(self.reals, Odometer.new(1), np.float64(0), np.zeros(1))
        trial = try_compiling(emit, Options(width), call, np.int32(0), np.int32(0))
        return trial, not found[0].lanes_differ, found[0].draws_lane_by_lane


def _take_any_step(rules: WorldRules, paths: Paths, memory: Flat, first: Lanes, stop: Lanes) -> None:
    """All that kernels ask of a world. Results are stored, so that they are part of the instructions."""
    anything = cast(load_lanes(memory, first), np.int64)
    state = rules.states.cell(anything)
    is_allowed = rules.allowed(state, anything + 1)
    rules.require_an_action(is_allowed | (anything == 0), state)

    def take_step() -> None:
        after, (reward,), has_ended = rules.step(state, [anything + 1], EnumeratingRng(paths))
        for result in rules.number(after), reward, has_ended:
            store_lanes(memory, first, result)

    store_lanes(memory, first, is_allowed)
    paths.follow_each(take_step)


class WorldKernel(Generic[Arguments]):
    """`body(rules, paths, arguments, first, stop)` for one world."""

    def __init__(self, tried: TriedWorld, body: Body[Arguments], width: int) -> None:
        self.width = width if tried.takes_lanes else 1
        self._tried = tried
        self._body = body
        self._of_thread = threading.local()
        boxes = state_box(tried.world), action_box(tried.world)
        self._variant = body.__name__, tried.trial.fingerprint, boxes, None if IS_COMPILING else self

    def _emit(self, call: _Call[Arguments], first: Lanes, stop: Lanes) -> None:
        tried = self._tried
        paths = Paths(call.odometer, call.cutoff, tried.most_paths, tried.are_alike)
        self._body(WorldRules(tried.binding, call.reals), paths, call.arguments, first, stop)

    def __call__(self, arguments: Arguments, n_items: int, cutoff: float = 0.0) -> None:
        """Run it on this thread, within `run_all`. Paths whose chance is below `cutoff` are left out."""
        if not hasattr(self._of_thread, "odometer"):
            self._of_thread.odometer = Odometer.new(self.width)
        call = _Call(self._tried.reals, self._of_thread.odometer, np.float64(cutoff), arguments)
        alarm = self._of_thread.alarm
        CPU.run(self._emit, self._variant, Options(self.width), call, n_items, alarm)  # type: ignore[arg-type]
        if alarm[0]:
            raise _AlarmError

    def run_all(self, work: Callable[[Task], object], tasks: Iterable[Task], threads: int, is_long: bool) -> None:
        """Do `work`, which calls this kernel, for each task. If one call may be long, Ctrl-C stops it part way."""
        alarm = new_alarm()

        def work_with_alarm(task: Task) -> None:
            self._of_thread.alarm = alarm
            work(task)

        try:
            interruptibly(lambda: run_all(work_with_alarm, tasks, threads), is_long)
        except _AlarmError:  # all threads have stopped by now, so the alarm is whole
            raise error_from_alarm(alarm, self._tried.trial.checks, type(self._tried.world).__name__) from None
        except KeyboardInterrupt:
            CPU.interrupt(alarm)
            raise


class _AlarmError(Exception):
    """A check has failed, or the user has interrupted."""


def start_of(world: BaseWorld) -> np.ndarray:
    """The chance [S] that `reset` gives each state."""
    n_states = state_box(world).size
    require_memory(8 * n_states, f"the start of {n_states:,} states", "make the world smaller")
    start = np.zeros(n_states)
    most_paths = min(MOST_PATHS + 4 * n_states, 2**31 - 1)
    kernel = WorldKernel(TriedWorld(world, _add_starts, most_paths), _add_starts, 1)
    kernel.run_all(lambda _: kernel(start, 1), [None], 1, is_long=True)
    return start / start.sum()


def _add_starts(rules: WorldRules, paths: Paths, start: Flat, first: Lanes, stop: Lanes) -> None:
    def add() -> None:
        state = rules.number(rules.reset(EnumeratingRng(paths)))
        start[state] += paths.chance

    paths.follow_each(add)
