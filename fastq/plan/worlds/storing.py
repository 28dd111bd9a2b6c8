"""Whether to store a world's transitions, which lets the solvers for arrays take over.

Storing costs as much as some dozens of sweeps, and pays where many more would follow. So a large world starts without,
and is stored once the work that is foreseen exceeds that cost, provided that it fits. Work is counted and never
timed, so the choice is the same in every run.
"""

from functools import cached_property

import numpy as np

from fastq.model import MDP
from fastq.model.enumeration import TriedWorld
from fastq.model.listing import Lister, Rows, names_of, stored_bytes
from fastq.model.options import Options
from fastq.model.world import World
from fastq.runtime.memory import memory_limit

FEW_PAIRS = 2**16
FEW_PATHS = 30_000_000  # in all, which are listed in about the time that another kernel takes to compile
MEMORY_SHARE = 0.25  # that building the model may take; the solvers make copies

# Costs, in nanoseconds of one core. Only their ratios matter.
A_LANE = 0.5  # on one run of the step
A_CALL = 50_000  # the Python around one sweep or step
A_LISTED_PATH = 7
A_STORED_OUTCOME = 120  # to build, and to solve for
A_SWEPT_OUTCOME = 1
A_NEW_KERNEL = 5e8


class WorthStoring(Exception):
    """Ends a solve without stored transitions. `v` holds its latest values, and `iterations` counts its sweeps."""

    def __init__(self, v: np.ndarray | None = None, iterations: int = 0) -> None:
        self.v = v
        self.iterations = iterations


class Storing:
    """A world's rows, on demand. Outcomes with one successor are merged, as planning needs only mean rewards."""

    def __init__(self, world: World, threads: int, progress: bool | None) -> None:
        self.tried = TriedWorld(world)
        self.world = world
        self.n_states = self.tried.n_states
        self.n_actions = self.tried.n_actions
        self.threads = threads
        self.progress = progress

    @cached_property
    def lister(self) -> Lister:
        return Lister(self.tried, keeps_rewards=False, threads=self.threads)

    def is_small(self) -> bool:
        """Whether storing it all costs so little that nothing else is worth a try."""
        n_pairs = self.n_states * self.n_actions
        if n_pairs > FEW_PAIRS:
            return False
        n_paths = n_pairs * self.lister.sample.paths
        return n_paths <= FEW_PATHS and self.fits(n_paths)

    def n_bytes(self) -> float:
        """About what building the whole model takes."""
        n_pairs = self.n_states * self.n_actions
        return stored_bytes(n_pairs, n_pairs * self.lister.sample.outcomes)

    def _outcomes(self, n_paths: float) -> float:
        paths, outcomes = self.lister.sample
        return n_paths * (outcomes / paths if paths else 1.0)

    def fits(self, n_paths: float, n_pairs: int | None = None) -> bool:
        """Whether the rows of pairs with this many paths in all would; by default, they are all the pairs."""
        n_pairs = self.n_states * self.n_actions if n_pairs is None else n_pairs
        room = MEMORY_SHARE * memory_limit()
        return stored_bytes(n_pairs, 0) <= room and stored_bytes(n_pairs, self._outcomes(n_paths)) <= room

    def cost(self, n_paths: float, n_sweeps: int = 0) -> float:
        return A_LISTED_PATH * n_paths + (A_STORED_OUTCOME + n_sweeps * A_SWEPT_OUTCOME) * self._outcomes(n_paths)

    def pays(self, work: float, n_paths: float, n_pairs: int | None = None, n_sweeps: int = 0) -> bool:
        """Whether these rows fit, and cost less than `work`. The first test spares a quick solve a second kernel."""
        work -= A_NEW_KERNEL
        return work > A_LISTED_PATH * n_paths and self.fits(n_paths, n_pairs) and work > self.cost(n_paths, n_sweeps)

    def model(self, start: np.ndarray | None = None, with_names: bool = False) -> MDP:
        """The whole of it."""
        options = Options(start=start, time_limit=self.world.time_limit)
        if with_names or self.n_states <= FEW_PAIRS:  # for errors to use
            options |= names_of(self.world)
        return self._built(self.lister.all_rows(self.progress), self.n_actions, options)

    def model_under(self, policy: np.ndarray) -> MDP:
        """With one action, which follows a policy of allowed actions: ints [S], or chances [S, A]."""
        if policy.ndim == 1:
            pairs = np.arange(self.n_states) * self.n_actions + policy
            return self._built(self.lister.rows(pairs), 1, Options())
        pairs = np.flatnonzero(policy)
        shares = policy.ravel()[pairs]
        rows = self.lister.rows(pairs)
        firsts = np.searchsorted(pairs, np.arange(self.n_states) * self.n_actions)
        mixed = Rows(
            np.add.reduceat(rows.lengths, firsts),
            np.add.reduceat(shares * rows.mean_rewards, firsts),
            rows.successors,
            np.repeat(shares, rows.lengths) * rows.chances,
        )
        return self._built(mixed, 1, Options())

    def _built(self, rows: Rows, n_actions: int, options: Options) -> MDP:
        options["terminal"] = np.zeros(self.n_states, bool)
        return MDP._build(rows.dynamics(n_actions), self.world.gamma, options)
