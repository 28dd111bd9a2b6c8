"""What the exact curves of a run need to know of a world that is too large to store without a good reason."""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from fastq.model import MDP
from fastq.model.enumeration import start_of
from fastq.model.world import World
from fastq.plan.criteria.best_gain import best_gain
from fastq.plan.evaluate import evaluate
from fastq.plan.solution import ConvergenceError, LingeringError, Solution
from fastq.plan.solve import solve
from fastq.plan.worlds import criteria, entries
from fastq.plan.worlds.backups import Backups
from fastq.plan.worlds.criteria import Request
from fastq.plan.worlds.iteration import Iteration
from fastq.plan.worlds.kernel import Backup
from fastq.plan.worlds.progress import Gauge
from fastq.plan.worlds.storing import Storing, WorthStoring

MODEST_BYTES = 2**28  # of a model that is simply stored
TOLERANCE = 1e-9
PAIRS_AT_ONCE = 2**16  # in the search for the states that can be reached
LIKELY_ROUNDS = 10  # of the search for the gain under a time limit


def exact_form(world: World, threads: int) -> "MDP | LargeWorld":
    storing = Storing(world, threads, progress=False)
    start = start_of(world)
    return storing.model(start) if storing.n_bytes() <= MODEST_BYTES else LargeWorld(storing, start)


class LargeWorld:
    def __init__(self, storing: Storing, start: np.ndarray) -> None:
        self._storing = storing
        self._start = start
        self._starts = np.flatnonzero(start)

    def _at_start(self, v: np.ndarray) -> float:
        return float(np.sum(self._start[self._starts] * v[self._starts]))

    @cached_property
    def _solution(self) -> Solution:
        def if_stored(mdp: MDP, guess: np.ndarray | None, max_iter: float) -> Solution:
            return solve(mdp, tol=TOLERANCE, v0=guess, threads=self._storing.threads)

        return entries.solve_endless(self._storing, "auto", Request(TOLERANCE, is_exact=True), None, if_stored)

    @property
    def q(self) -> np.ndarray:
        return self._solution.q

    def optimal_actions(self) -> np.ndarray:
        """As bool [S, A]: those that the bound does not tell from the best."""
        return self.q >= self.q.max(axis=1, keepdims=True) - 2 * self._solution.error_bound

    @cached_property
    def reachable(self) -> np.ndarray:
        """Which states the start can lead to, as bool [S]. Each one's rows are listed once, and dropped."""
        n_actions = self._storing.n_actions
        seen = self._start > 0
        waiting = self._starts
        while len(waiting) and not seen.all():
            states, waiting = np.split(waiting, [1 + PAIRS_AT_ONCE // n_actions])
            successors = self._storing.lister.rows(
                (states[:, None] * n_actions + np.arange(n_actions)).ravel()
            ).successors
            successors = successors[successors >= 0]
            new = np.unique(successors[~seen[successors]])
            seen[new] = True
            waiting = np.append(waiting, new)
        return seen

    def update(self, rows: np.ndarray, policies: np.ndarray) -> np.ndarray:
        """The value from the start of each policy, as `PolicyValues` gives it."""

        def if_stored(chain: MDP) -> np.ndarray:
            return evaluate(chain, np.zeros(chain.n_states, int), threads=self._storing.threads)

        values = np.full(len(policies), math.nan)
        for index, policy in enumerate(policies):
            with suppress(
                LingeringError, ConvergenceError
            ):  # one policy that lingers must not end a run of many agents
                values[index] = self._at_start(entries.evaluate(self._storing, policy[None], None, if_stored)[0])
        return values

    @cached_property
    def best_gain(self) -> float:
        """As `plan.best_gain` defines it."""
        storing = self._storing
        backups = Backups(storing.tried, storing.threads)
        with suppress(WorthStoring, ConvergenceError):
            if storing.world.time_limit is not None:
                return self._best_ratio(backups, storing.world.time_limit)
            iteration = Iteration(backups, storing, 1.0, Gauge(), self._start)
            return criteria.solve_average(iteration, TOLERANCE).gain
        return best_gain(storing.model(self._start), storing.threads)

    def _best_ratio(self, backups: Backups, limit: int) -> float:
        """The cost of a step at which the best episode is worth 0."""
        from scipy.optimize import brentq

        def worth(cost: float) -> float:
            v = backups.padded(0.0)
            for _ in range(limit):
                v = backups.sweep(Backup(1.0, bonus=-cost), v).after
            return self._at_start(v)

        backups.sweep(Backup(1.0), backups.padded(0.0))
        if entries.pays_for_sweeps(self._storing, backups, limit * (LIKELY_ROUNDS if backups.can_end else 1)):
            raise WorthStoring
        if not backups.can_end:
            return worth(0.0) / limit
        most = 2 * backups.survey.gross_reward
        return float(brentq(worth, -most, most, xtol=1e-13 * most)) if most else 0.0
