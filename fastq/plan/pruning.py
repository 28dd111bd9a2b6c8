"""Successive sweeps of one problem, which skip the actions that provably cannot win.

No action's value rises by more than the largest rise in v, or falls by more than the largest fall. So what an earlier
sweep saw still bounds an action's value now. The result is that of a full sweep.
"""

import numpy as np
from numba import int64, uint64

from fastq.plan.backup import action_value, backup, expectation, prefetch_row
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem
from fastq.plan.proof import ROUNDOFF, Sweep, rounding
from fastq.plan.sweeps import THREAD_WORK, run_sweep, sweep, widened, work_of

MANY_OUTCOMES = 64  # in a state, from which each row is worth a bound of its own


class Sweeper:
    """Keeps a ceiling for each row where states have many outcomes, and the winner's lead where they have several."""

    def __init__(self, problem: Problem, threads: int) -> None:
        self.problem, self.threads = problem, threads
        outcomes = len(problem.probabilities) / problem.n_states if problem.n_actions > 1 else 0
        self.by_row = outcomes >= MANY_OUTCOMES
        self.prunes = self.by_row or (outcomes >= 8 and work_of(problem) > 10 * THREAD_WORK)
        self.last: Sweep | None = None

    def from_zero(self) -> Sweep:
        """The sweep of v = 0, which reads only the rewards."""
        problem = self.problem
        self.last = sweep(problem._replace(gamma=0.0), np.zeros(problem.n_states), self.threads)
        if self.prunes:
            self.marks, self.drift = np.zeros(len(problem.rewards) if self.by_row else problem.n_states), 0.0
        return self.last

    def __call__(self, v: np.ndarray) -> Sweep:
        problem = self.problem
        if not self.prunes:
            return sweep(problem, v, self.threads)
        last = self.last or self.from_zero()
        change = v - last.before
        highest, lowest = float(change.max()), float(change.min())
        error = rounding(problem, 4 * (last.size + last.change + max(highest, -lowest)))
        self.drift += problem.gamma * (highest if self.by_row else highest - lowest) + error
        self.drift += 4 * ROUNDOFF * abs(self.drift)
        skipping = _skip_rows if self.by_row else _skip_losers
        self.last = run_sweep(skipping, problem, v, last.policy.copy(), self.threads, self.marks, self.drift)
        return self.last

    def close_calls(self, margin: float) -> np.ndarray:
        """The states, as bool [S], in which the last sweep's second best action may be within `margin` of the best."""
        if not self.prunes or self.last is None:
            return np.ones(self.problem.n_states, bool)
        if not self.by_row:
            return self.marks <= self.drift + margin
        close = np.zeros(self.problem.n_states, bool)
        _mark_close_calls(self.problem, self.last.after, self.marks, self.drift + margin, close)
        return close


@kernel
def _mark_close_calls(
    problem: Problem, after: np.ndarray, ceilings: np.ndarray, rise: float, close: np.ndarray
) -> None:
    for state in range(len(close)):
        base = state * problem.n_actions
        rivals = 0
        for row in range(uint64(base), uint64(base + problem.n_actions)):
            rivals += problem.allowed[row] & (problem.rewards[row] + (ceilings[row] + rise) >= after[state])
        close[state] = rivals > 1


@kernel
def _skip_losers(
    first: int,
    last: int,
    problem: Problem,
    v: np.ndarray,
    after: np.ndarray,
    policy: np.ndarray,
    leads: np.ndarray,
    drift: float,
) -> tuple[float, float, float]:
    """The action in `policy` still leads all others by `leads[state] − drift`."""
    extremes = np.inf, -np.inf, 0.0
    for state in range(uint64(first), uint64(last)):
        soon = min(int64(state) + 16, last - 1)
        prefetch_row(problem, soon * problem.n_actions + policy[soon])
        if leads[state] > drift and not problem.terminal[state]:
            best = action_value(problem, int64(state) * problem.n_actions + policy[state], v)
        else:
            best, policy[state], second = backup(problem, int64(state), v)
            leads[state] = best - second + drift
        after[state] = best
        extremes = widened(extremes, best, v[state])
    return extremes


@kernel
def _skip_rows(
    first: int,
    last: int,
    problem: Problem,
    v: np.ndarray,
    after: np.ndarray,
    policy: np.ndarray,
    ceilings: np.ndarray,
    rise: float,
) -> tuple[float, float, float]:
    """`ceilings[row] + rise` is at least the row's discounted future, and `policy` comes in as the likely winners."""
    extremes = np.inf, -np.inf, 0.0
    for state in range(first, last):
        best = 0.0
        if not problem.terminal[state]:
            base = state * problem.n_actions
            favourite = winner = base + policy[state]
            best = _read(problem, favourite, v, ceilings, rise)
            for row in range(base, base + problem.n_actions):
                if not problem.allowed[uint64(row)] or row == favourite:
                    continue
                if problem.rewards[uint64(row)] + (ceilings[uint64(row)] + rise) >= best:
                    q = _read(problem, row, v, ceilings, rise)
                    if q > best or (q == best and row < winner):
                        best, winner = q, row
            policy[state] = winner - base
        after[state] = best
        extremes = widened(extremes, best, v[state])
    return extremes


@inline
def _read(problem: Problem, row: int, v: np.ndarray, ceilings: np.ndarray, rise: float) -> float:
    future = problem.gamma * expectation(problem, row, v)
    ceilings[uint64(row)] = future - rise
    return problem.rewards[uint64(row)] + future
