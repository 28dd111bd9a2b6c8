"""A world's outcomes as sparse rows."""

import itertools
import math
import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastq.model.arrays import BYTES_A_PAIR, BYTES_AN_OUTCOME, Dynamics
from fastq.model.base_world import BaseWorld, action_box, state_box
from fastq.model.enumeration import TriedWorld, WorldKernel, start_of
from fastq.model.merging import ENDED, OUTCOMES_A_CALL, MergeArguments, list_groups
from fastq.model.options import Options
from fastq.model.storage import Sparse
from fastq.runtime.memory import memory_limit, require_memory
from fastq.runtime.progress import progress_bar

WIDTH = 16
FIRST_ROOM = 64  # outcomes of one pair; it grows as needed
MOST_PAIRS_A_TASK = 2**14
SAMPLE = 512  # pairs from which the size of a model is estimated
ADVICE = "fq.solve and fq.train take the world itself, and need no stored transitions"


class Rows(NamedTuple):
    """The outcomes of some pairs, row after row."""

    lengths: np.ndarray  # 0 for a pair that is forbidden
    mean_rewards: np.ndarray
    successors: np.ndarray  # or ENDED
    chances: np.ndarray
    rewards: np.ndarray | None = None

    def dynamics(self, n_actions: int) -> Dynamics:
        """As a model's, with this many rows for each state."""
        ended = self.successors == ENDED
        offsets = np.cumulative_sum(self.lengths, include_initial=True)
        storage = Sparse(offsets, self.successors, self.chances, self.rewards, ended if ended.any() else None)
        by_pair = np.where(self.lengths > 0, self.mean_rewards if self.rewards is None else 0.0, -np.inf)
        return Dynamics(storage, by_pair.reshape(-1, n_actions))


class Sample(NamedTuple):
    """The means for a pair."""

    paths: float
    outcomes: float


class _Collected:
    """Rows that arrive from several threads, copied into place as soon as those before them have been."""

    def __init__(self, n_pairs: int, keeps_rewards: bool) -> None:
        self.n_outcomes = 0
        self._n_pairs = 0
        self._by_pair: list[np.ndarray] = [np.empty(n_pairs, np.int64), np.empty(n_pairs)]
        dtypes = [np.int32, np.float64, np.float64][: 2 + keeps_rewards]
        self._by_outcome: list[np.ndarray] = [np.empty(0, dtype) for dtype in dtypes]
        self._waiting: dict[int, Rows] = {}
        self._lock = threading.Lock()

    def add(self, first_pair: int, part: Rows) -> None:
        with self._lock:
            self._waiting[first_pair] = part
            while self._n_pairs in self._waiting:
                self._append(self._waiting.pop(self._n_pairs))

    def _append(self, part: Rows) -> None:
        pairs = slice(self._n_pairs, self._n_pairs + len(part.lengths))
        outcomes = slice(self.n_outcomes, self.n_outcomes + len(part.chances))
        if outcomes.stop > len(self._by_outcome[0]):  # room that is never written takes no memory
            expected = outcomes.stop * len(self._by_pair[0]) / pairs.stop
            self._grow(max(outcomes.stop, int(min(2 * expected, memory_limit() / BYTES_AN_OUTCOME))))
        for column, new in zip(self._by_pair, part[:2], strict=True):
            column[pairs] = new
        for column, values in zip(self._by_outcome, part[2:], strict=False):
            column[outcomes] = values
        self._n_pairs = pairs.stop
        self.n_outcomes = outcomes.stop

    def _grow(self, size: int) -> None:
        for place, old in enumerate(self._by_outcome):
            self._by_outcome[place] = np.empty(size, old.dtype)
            self._by_outcome[place][: self.n_outcomes] = old[: self.n_outcomes]

    def finished(self) -> Rows:
        for column in self._by_outcome:
            column.resize(self.n_outcomes, refcheck=False)
        return Rows(*self._by_pair, *self._by_outcome)


class Lister:
    """Lists a world's outcomes. Those with one successor merge, unless `keeps_rewards` and they pay differently."""

    def __init__(self, tried: TriedWorld, keeps_rewards: bool, threads: int) -> None:
        self.n_states = tried.n_states
        self.n_actions = tried.n_actions
        self._keeps_rewards = keeps_rewards
        self._threads = threads
        self._room = FIRST_ROOM
        self._kernel = WorldKernel(tried, list_groups, WIDTH)

    @cached_property
    def sample(self) -> Sample:
        """From pairs that are spread over the world."""
        n_pairs = self.n_states * self.n_actions
        pairs = np.sort(np.random.default_rng(0).integers(n_pairs, size=min(SAMPLE, n_pairs // 32 + 1)))
        pairs[0] = 0  # so that a fault which all pairs have is reported for the first
        paths: list[int] = []
        outcomes: list[int] = []

        def count(_: None) -> None:
            while len(paths) < len(pairs):
                part, path_counts = self._list_some(pairs[len(paths) :], must_be_allowed=False)
                paths.extend(path_counts.tolist())
                outcomes.extend(part.lengths.tolist())

        self._kernel.run_all(count, [None], 1, is_long=True)
        return Sample(float(np.mean(paths)), float(np.mean(outcomes)))

    def all_rows(self, progress: bool | None = None) -> Rows:
        """Those of every pair, in order."""
        pairs = range(self.n_states * self.n_actions)
        self._require_room(len(pairs), len(pairs) * self.sample.outcomes if len(pairs) > 16 * SAMPLE else 0)
        rows = self.rows(pairs, progress)
        if not rows.lengths.all():
            is_stuck = ~rows.lengths.reshape(self.n_states, self.n_actions).any(axis=1)
            if is_stuck.any():  # the kernel words the error
                self.rows(np.flatnonzero(is_stuck)[:1] * self.n_actions, must_be_allowed=True)
        return rows

    def rows(self, pairs: np.ndarray | range, progress: bool | None = False, must_be_allowed: bool = False) -> Rows:
        """Those of some pairs, each given as s*A + a."""
        size = min(MOST_PAIRS_A_TASK, WIDTH * math.ceil(len(pairs) / WIDTH / (8 * self._threads)))
        collected = _Collected(len(pairs), self._keeps_rewards)
        with progress_bar(progress, len(pairs), " pairs") as advance:

            def list_task(first: int) -> None:
                some = pairs[first : first + size]
                waiting = np.arange(some.start, some.stop) if isinstance(some, range) else some
                while len(waiting):  # each call lists some pairs, or makes more room
                    part, _ = self._list_some(waiting, must_be_allowed)
                    self._require_room(len(pairs), collected.n_outcomes + len(part.chances))
                    collected.add(first, part)
                    advance(len(part.lengths))
                    first += len(part.lengths)
                    waiting = waiting[len(part.lengths) :]

            self._kernel.run_all(list_task, range(0, len(pairs), size), self._threads, is_long=True)
        return collected.finished()

    def _list_some(self, pairs: np.ndarray, must_be_allowed: bool) -> tuple[Rows, np.ndarray]:
        """The rows of the first of these pairs, perhaps none, and how many paths each has."""
        width = self._kernel.width
        room = self._room
        padded = np.append(pairs, np.full(-len(pairs) % width, pairs[-1])).astype(np.int64, copy=False)
        arguments = MergeArguments.new(padded, self._keeps_rewards, must_be_allowed, room, width)
        self._kernel(arguments, len(padded) // width)
        n_groups, n_written = arguments.done[:]
        if n_groups * width < len(padded) and n_written <= OUTCOMES_A_CALL:
            self._room = max(self._room, 4 * room)
        n_listed = min(n_groups * width, len(pairs))
        lengths = arguments.lengths[:n_listed]
        n_outcomes = int(lengths.sum())
        columns = (column[:n_outcomes] for column in arguments.rows)
        return Rows(lengths, arguments.mean_rewards[:n_listed], *columns), arguments.path_counts[:n_listed]

    def _require_room(self, n_pairs: int, n_outcomes: float) -> None:
        what = f"the transitions of {self.n_states:,} states and {self.n_actions:,} actions"
        require_memory(stored_bytes(n_pairs, n_outcomes), what, ADVICE)


def stored_bytes(n_pairs: int, n_outcomes: float) -> float:
    """At the peak of building a model."""
    return BYTES_A_PAIR * n_pairs + BYTES_AN_OUTCOME * n_outcomes


def names_of(world: BaseWorld) -> Options:
    """The cells of its boxes, as a model's names."""
    boxes = {"state_names": state_box(world), "action_names": action_box(world)}
    cells = {name: itertools.product(*map(range, box.sizes)) for name, box in boxes.items() if not box.is_plain}
    return Options(**{name: tuple(each) for name, each in cells.items()})  # type: ignore[typeddict-item]


def read_world(world: BaseWorld, threads: int, progress: bool | None) -> tuple[Dynamics, Options]:
    """All that `MDP.from_world` needs."""
    lister = Lister(TriedWorld(world), keeps_rewards=True, threads=threads)
    dynamics = lister.all_rows(progress).dynamics(lister.n_actions)
    options = Options(start=start_of(world), terminal=np.zeros(lister.n_states, bool), time_limit=world.time_limit)
    return dynamics, options | names_of(world)
