"""Sweeps of a world that store no transition.

Two things make later sweeps cheaper than the first, and both are counted in each sweep's error:

- Paths of negligible chance are left out, as far as the error that the caller allows.
- An action that trails the best by d in every state of a group is passed over, until the values have moved by d.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastq.compiler import cast
from fastq.model.enumeration import TriedWorld, WorldKernel
from fastq.plan.bounds import ROUNDOFF, rounding
from fastq.plan.worlds.kernel import BEST, GIVEN, MIXED, SUMS, Arguments, Backup, Report, back_up
from fastq.runtime.memory import memory_limit, require_memory

WIDTH = 16
BYTES_A_STATE = 88  # for the vectors of a solve
# The work of a call, in runs of the step.
THREAD_RUNS = 20_000  # that make it worth waking a thread
SLICE_RUNS = 2_000_000  # in one call of the kernel, between which Ctrl-C is heard
UNSURVEYED_RUNS = 100  # the guess for a pair


class Sweep(NamedTuple):
    """One backup of every state. Arrays by state fill whole groups of lanes."""

    before: np.ndarray  # v
    after: np.ndarray  # Tv
    policy: np.ndarray  # greedy for v, or the one that was given
    low: float  # the least of Tv − v
    high: float
    size: float  # the greatest of abs(Tv)
    noise: float  # the most that rounding and ties move a backup
    error: float  # the same, with the paths that were left out

    @property
    def change(self) -> float:
        return max(self.high, -self.low)


class Backups:
    """The backups of a world's states under its best actions, or under a policy: ints [S] or chances [S, A]."""

    survey: Report  # of the first sweep

    def __init__(self, tried: TriedWorld, threads: int) -> None:
        self.world = tried.world
        self.threads = threads
        self.n_states = tried.n_states
        self.n_actions = tried.n_actions
        require_memory(BYTES_A_STATE * self.n_states, f"the values of {self.n_states:,} states", "use fewer")
        self._no_floats = np.zeros(1)
        self._no_wake = np.zeros(1, np.float32)
        self._kernel = WorldKernel(tried, back_up, WIDTH)
        self.lanes = self._kernel.width
        self.n_groups = math.ceil(self.n_states / self.lanes)
        self.runs = 0.0  # of the step so far, each for a group of lanes
        self.on_work: Callable[[float], object] = lambda share: None  # is told of each share of a sweep that is done
        self.follow(None)

    def follow(self, policy: np.ndarray | None) -> None:
        """From now on, back up this policy. The next sweep is a survey."""
        self.policy = policy
        self._choosing = BEST if policy is None else GIVEN if policy.ndim == 1 else MIXED
        self._given = self.padded(policy if self._choosing == GIVEN else 0, np.int32)
        self._chances = np.array(policy, float).ravel() if self._choosing == MIXED else self._no_floats
        self._is_surveyed = False
        self._last: Sweep | None = None
        self._drift = 0.0
        n_entries = self.n_groups * self.n_actions
        can_prune = policy is None and self.n_actions > 1 and 4 * n_entries < memory_limit() / 8
        self._wake_at = np.zeros(n_entries, np.float32) if can_prune else None

    def padded(self, values: np.ndarray | float | None, dtype: type = float) -> np.ndarray:
        """A copy of values [S], with the last repeated to fill a group."""
        array: np.ndarray = np.empty(self.n_groups * self.lanes, dtype)
        array[: self.n_states] = values
        array[self.n_states :] = array[self.n_states - 1]
        return array

    @property
    def can_end(self) -> bool:
        return self.survey.can_end > 0

    @property
    def width(self) -> int:
        """The roundings in one backup, as `rounding` counts them. The mass doubles those of a sum."""
        terms = self.survey.most_paths + 3 * self.survey.most_draws + self.n_actions * (self._choosing == MIXED)
        return int(2 * terms)

    def sweep(self, backup: Backup, v: np.ndarray, allowed_error: float = 0.0) -> Sweep:
        """The first is a survey, which follows every path and so finds any fault in the world."""
        if not self._is_surveyed:
            return self._first_sweep(backup, v)
        size = _size_of(v)
        reach = 2 * (self.survey.largest_reward + size)  # the most by which two paths differ in worth
        lost = min(allowed_error / reach, 0.01) if reach else 0.0
        error = self._noise(size, backup) + (lost + self._tie_tolerance()) * reach  # so that no tied action sleeps
        arguments = self._pruned(self._new_arguments(backup, v), error)
        report = self._run(arguments, lost)
        return self._finished(arguments, report, size, lost * reach)

    def _first_sweep(self, backup: Backup, v: np.ndarray) -> Sweep:
        size = _size_of(v)
        arguments = self._new_arguments(backup if v.any() or backup.ending else backup._replace(gamma=0.0), v)
        if self._wake_at is not None and v.min() > -math.inf:
            arguments = arguments._replace(wake_at=self._wake_at, drift=np.float64(0))
        self.survey = self._run(arguments._replace(surveys=cast(1, np.int64)), 0.0)
        self._is_surveyed = True
        return self._finished(arguments, self.survey, size, 0.0)

    def _noise(self, size: float, backup: Backup) -> float:
        return rounding(self, size + self.survey.gross_reward + abs(float(backup.bonus)))  # type: ignore[arg-type]

    def _tie_tolerance(self) -> float:
        """Errors add like a random walk. The survey, which cannot know the length of its sums, allows for 64 terms."""
        return 8 * ROUNDOFF * math.sqrt(max(self.survey.most_paths, 64) if self._is_surveyed else 64)

    def _finished(self, arguments: Arguments, report: Report, size: float, lost_error: float) -> Sweep:
        noise = self._noise(size, arguments.backup) + report.tie_loss
        arrays = arguments.v, arguments.after, arguments.policy
        sweep = Sweep(*arrays, -report.fall, report.rise, max(report.depth, report.height), noise, noise + lost_error)  # type: ignore[arg-type]
        if not math.isnan(arguments.drift):
            self._last = sweep._replace(after=self._no_floats, policy=self._no_floats)
        return sweep

    def _pruned(self, arguments: Arguments, error: float) -> Arguments:
        """Between two sweeps, no action gains on another by more than gamma times the span of the move in v."""
        v: np.ndarray = arguments.v  # type: ignore[assignment]
        if self._wake_at is None or v.min() == -math.inf:
            return arguments
        if self._last is not None:
            move = v - self._last.before
            span = np.ptp([move.min(), move.max(), *[0.0] * self.can_end])
            self._drift = (self._drift + arguments.backup.gamma * span + 2 * (self._last.error + error)) * (1 + 1e-12)
        return arguments._replace(wake_at=self._wake_at, drift=np.float64(self._drift))

    def step(self, backup: Backup, policy: np.ndarray, v: np.ndarray, after: np.ndarray, lost: float) -> Report:
        """One backup into `after`, under the policy of a sweep. Paths that hold `lost` of the mass may be left out."""
        choosing = GIVEN if self._choosing == BEST else self._choosing
        arguments = self._arguments(choosing, backup, v, after, policy)._replace(chances=self._chances)
        return self._run(arguments, lost)

    def action_values(self, backup: Backup, v: np.ndarray) -> np.ndarray:
        """Q [S, A], which is −inf for a forbidden action."""
        require_memory(8 * len(v) * self.n_actions, f"q for {self.n_states:,} states", "use v and policy")
        q = np.empty((self.n_groups, self.lanes, self.n_actions))
        self._run(self._new_arguments(backup, v), 0.0, q)
        return q.reshape(-1, self.n_actions)[: self.n_states]

    def _new_arguments(self, backup: Backup, v: np.ndarray) -> Arguments:
        policy = np.zeros(len(v), np.int32) if self._choosing == BEST else self._given
        arguments = self._arguments(self._choosing, backup, v, np.empty(len(v)), policy)
        return arguments._replace(chances=self._chances, tie_tolerance=np.float64(self._tie_tolerance()))

    def _arguments(
        self, choosing: int, backup: Backup, v: np.ndarray, after: np.ndarray, policy: np.ndarray
    ) -> Arguments:
        return Arguments(
            first_group=cast(0, np.int64),
            choosing=cast(choosing, np.int64),
            backup=Backup._make(map(np.float64, backup)),
            v=v,
            after=after,
            policy=policy,
            chances=self._no_floats,
            tie_tolerance=np.float64(0),
            q=self._no_floats,
            q_stride=cast(0, np.int64),
            wake_at=self._no_wake,
            drift=np.float64(math.nan),
            surveys=cast(0, np.int64),
            report=self._no_floats,
        )

    def runs_of_a_step(self) -> float:
        """About how many a backup under one policy takes, with no path left out."""
        return self.survey.runs / (self.n_actions if self._choosing == BEST else 1)

    def _run(self, arguments: Arguments, lost: float, q: np.ndarray | None = None) -> Report:
        n_turns = 1 if arguments.choosing == GIVEN else self.n_actions
        if self._is_surveyed:
            runs = self.survey.runs if arguments.choosing == self._choosing else self.runs_of_a_step()
            cutoff = lost / self.survey.most_paths
        else:
            runs = UNSURVEYED_RUNS * self.n_groups * n_turns
            cutoff = 0.0
        threads = max(1, min(self.threads, int(runs / THREAD_RUNS)))
        each = min(1 + int(runs / (8 * threads * THREAD_RUNS)), 8) if threads > 1 else 1
        n_pieces = max(threads * each, int(runs / SLICE_RUNS), 0 if q is None else q.size // 2**18)
        n_pieces = min(n_pieces, self.n_groups)
        reports = np.empty((n_pieces, len(Report._fields)))

        def run_piece(piece: int) -> None:
            first = self.n_groups * piece // n_pieces
            count = self.n_groups * (piece + 1) // n_pieces - first
            values = np.empty((1 if q is None else count, n_turns, self.lanes))
            stride = cast(0 if q is None else n_turns, np.int64)
            own = arguments._replace(
                first_group=cast(first, np.int64), q=values.ravel(), q_stride=stride, report=reports[piece]
            )
            self._kernel(own, count, cutoff)
            if q is not None:
                q[first : first + count] = np.fmax(values, -np.inf).transpose(0, 2, 1)
            self.on_work(count / self.n_groups)

        is_long = not self._is_surveyed or runs > 2 * SLICE_RUNS * n_pieces
        self._kernel.run_all(run_piece, range(n_pieces), threads, is_long)
        columns = zip(Report._fields, reports.T, strict=True)
        report = Report._make(float(x.sum() if name in SUMS else x.max()) for name, x in columns)
        self.runs += report.runs
        return report


def _size_of(v: np.ndarray) -> float:
    """The greatest of abs(v), where that is not −inf."""
    least = float(v.min())
    return max(float(v.max()), -(least if least > -math.inf else float(v.min(where=v > least, initial=0))), 0.0)
