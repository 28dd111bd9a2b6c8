"""Successive sweeps of one problem, which skip the actions that provably cannot win.

No action's value rises by more than the largest rise in v, or falls by more than the largest fall. So what an earlier
sweep saw still bounds an action's value now. The result is that of a full sweep.
"""

import numpy as np
from numba import int64, uint64

from fastq.plan.bounds import ROUNDOFF, rounding
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem
from fastq.plan.sweeps import (
    THREAD_WORK,
    Extremes,
    Sweep,
    action_value,
    backup,
    expectation,
    myopic_sweep,
    prefetch_row,
    run_sweep,
    sweep,
    widened,
)

Bounds = tuple[np.ndarray, float]  # what earlier sweeps saw, and its drift
MANY_OUTCOMES = 64  # in a state, from which each row is worth a bound of its own


class Sweeper:
    """Keeps a ceiling for each row where states have many outcomes, and the winner's lead where they have several."""

    def __init__(self, problem: Problem, threads: int) -> None:
        self.problem = problem
        self.threads = threads
        outcomes = len(problem.probabilities) / problem.n_states if problem.n_actions > 1 else 0
        self.by_row = outcomes >= MANY_OUTCOMES
        self.prunes = self.by_row or (outcomes >= 8 and problem.work > 10 * THREAD_WORK)
        self.last: Sweep | None = None

    def from_zero(self) -> Sweep:
        self.last = myopic_sweep(self.problem, self.threads)
        self.bounds = np.zeros(self.prunes * (len(self.problem.rewards) if self.by_row else self.problem.n_states))
        self.drift = 0.0  # what has been added to every bound since
        return self.last

    def __call__(self, v: np.ndarray) -> Sweep:
        problem = self.problem
        if not self.prunes:
            return sweep(problem, v, self.threads)
        last = self.last or self.from_zero()
        change = v - last.before
        highest = float(change.max())
        lowest = float(change.min())
        error = rounding(problem, 4 * (last.size + last.change + max(highest, -lowest)))
        self.drift += problem.gamma * (highest if self.by_row else highest - lowest) + error
        self.drift += 4 * ROUNDOFF * abs(self.drift)
        skipping = _skip_rows if self.by_row else _skip_losers
        self.last = run_sweep(skipping, problem, v, last.policy.copy(), self.threads, (self.bounds, self.drift))
        return self.last

    def close_calls(self, step: Sweep, margin: float) -> np.ndarray:
        """The states, as bool [S], in which a sweep's second best action may be within `margin` of the best."""
        if not self.prunes or step is not self.last:
            return np.ones(self.problem.n_states, bool)
        if not self.by_row:
            return self.bounds <= self.drift + margin
        close = np.zeros(self.problem.n_states, bool)
        _mark_close_calls(self.problem, step.after, self.bounds, self.drift + margin, close)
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
    first: int, last: int, problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray, bounds: Bounds
) -> Extremes:
    """The action in `policy` still leads all others by `leads[state] − drift`."""
    leads, drift = bounds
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
    first: int, last: int, problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray, bounds: Bounds
) -> Extremes:
    """`ceilings[row] + rise` is at least the row's discounted future, and `policy` comes in as the likely winners."""
    ceilings, rise = bounds
    extremes = np.inf, -np.inf, 0.0
    for state in range(first, last):
        best = 0.0
        if not problem.terminal[state]:
            base = state * problem.n_actions
            likely = winner = base + policy[state]
            best = _read(problem, likely, v, ceilings, rise)
            for row in range(base, base + problem.n_actions):
                if not problem.allowed[uint64(row)] or row == likely:
                    continue
                if problem.rewards[uint64(row)] + (ceilings[uint64(row)] + rise) >= best:
                    q = _read(problem, row, v, ceilings, rise)
                    if q > best or (q == best and row < winner):
                        best = q
                        winner = row
            policy[state] = winner - base
        after[state] = best
        extremes = widened(extremes, best, v[state])
    return extremes


@inline
def _read(problem: Problem, row: int, v: np.ndarray, ceilings: np.ndarray, rise: float) -> float:
    future = problem.gamma * expectation(problem, row, v)
    ceilings[uint64(row)] = future - rise
    return problem.rewards[uint64(row)] + future
