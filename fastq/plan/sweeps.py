"""Running Bellman sweeps on the processor's cores. Results never depend on how the states are dealt out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uint64

from fastq.plan.backup import action_value, backup, expectation, precise_expectation
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem
from fastq.plan.proof import ROUNDOFF, Sweep, rounding
from fastq.runtime.threads import run_all

THREAD_WORK = 150_000  # outcomes that make it worth waking a thread
SLICE_WORK = 8_000_000  # outcomes in one call of a kernel, between which Ctrl-C is heard
PRUNED_WORK = 64  # with fewer outcomes to a state, reading them all is quicker than picking among them


def threads_for(work: int, threads: int) -> int:
    return max(1, min(threads, work // THREAD_WORK))


def over_states(function: Callable[..., Any], n_states: int, work: int, threads: int, *arguments: Any) -> list[Any]:
    """The results of `function(first, last, *arguments)` on ranges that cover the states, in any order."""
    threads = threads_for(work, threads)
    pieces = threads * (1 + work // (threads * SLICE_WORK))
    if pieces == 1:
        return [function(0, n_states, *arguments)]
    results: list[Any] = []

    def run(piece: int) -> None:
        results.append(function(n_states * piece // pieces, n_states * (piece + 1) // pieces, *arguments))

    run_all(run, range(pieces), threads)
    return results


def work_of(problem: Problem) -> int:
    """The cost of a sweep, in outcomes."""
    return len(problem.probabilities) + len(problem.rewards)


def sweep(problem: Problem, v: np.ndarray, threads: int) -> Sweep:
    """Back up every state."""
    return _run(_sweep, problem, v, np.empty(len(v), np.int64), threads)


def _run(function: Any, problem: Problem, v: np.ndarray, policy: np.ndarray, threads: int, *more: Any) -> Sweep:
    after = np.empty(len(v))
    work = work_of(problem) if problem.gamma else len(problem.rewards)
    pieces = over_states(function, len(v), work, threads, problem, v, after, policy, *more)
    lows, highs, sizes = zip(*pieces, strict=True)
    return Sweep(v, after, policy, min(lows), max(highs), max(sizes))


def action_values(problem: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """Q [S, A] for the values v: −inf for a forbidden action, and 0 for the others in a terminal state."""
    q = np.empty((problem.n_states, problem.n_actions))
    over_states(_action_values, len(v), work_of(problem), threads, problem, v, q.ravel())
    return q


def advantages(problem: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """Q − v for each row, with an error that does not grow with the row's width. It is 0 for rows never taken."""
    out = np.zeros(len(problem.rewards))
    over_states(_advantages, len(v), work_of(problem), threads, problem, v, out)
    return out


class Sweeper:
    """Successive sweeps of one problem, which skip the rows that provably cannot win.

    No action's value rises by more than the largest rise in v. So a row's value when it was last read, plus the rises
    since, is a ceiling on its value now.
    """

    def __init__(self, problem: Problem, threads: int) -> None:
        self.problem, self.threads = problem, threads
        self.prunes = problem.n_actions > 1 and len(problem.probabilities) >= PRUNED_WORK * problem.n_states
        self.last: Sweep | None = None

    def __call__(self, v: np.ndarray) -> Sweep:
        if not self.prunes:
            return sweep(self.problem, v, self.threads)
        if self.last is None:
            self.last = self.from_zero()
        change = v - self.last.before
        highest, lowest = float(change.max()), float(change.min())
        size = 2 * (self.last.size + self.last.change + max(highest, -lowest))
        self.rise += self.problem.gamma * highest + rounding(self.problem, size) + 4 * ROUNDOFF * abs(self.rise)
        policy = self.last.policy.copy()
        self.last = _run(_pruned_sweep, self.problem, v, policy, self.threads, self.ceilings, self.rise)
        return self.last

    def from_zero(self) -> Sweep:
        """The sweep of v = 0, which reads only the rewards."""
        self.last = sweep(self.problem._replace(gamma=0.0), np.zeros(self.problem.n_states), self.threads)
        if self.prunes:
            self.ceilings, self.rise = np.zeros(len(self.problem.rewards)), 0.0
        return self.last


def iterate(problem: Problem, v: np.ndarray, sweeps: int, evaluations: int, span: float) -> tuple[Sweep, int]:
    """Modified policy iteration in one call, for models so small that Python would take longer than the sums.

    It stops after `sweeps` full sweeps, or once one's span is below `span`, and gives that sweep and their number.
    """
    before, after, policy = v.copy(), np.empty(len(v)), np.empty(len(v), np.int64)
    low, high, size, done = _iterate(problem, before, after, policy, sweeps, evaluations, span)
    return Sweep(before, after, policy, low, high, size), done


@kernel
def _sweep(
    first: int, last: int, problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray
) -> tuple[float, float, float]:
    extremes = np.inf, -np.inf, 0.0
    for state in range(first, last):
        value, policy[state] = backup(problem, state, v)
        after[state] = value
        extremes = _widened(extremes, value, v[state])
    return extremes


@inline
def _widened(extremes: tuple[float, float, float], value: float, old: float) -> tuple[float, float, float]:
    low, high, size = extremes
    change, magnitude = value - old, abs(value)
    return change if change < low else low, change if change > high else high, size if magnitude < size else magnitude


@kernel
def _pruned_sweep(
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
                ceiling = problem.rewards[uint64(row)] + (ceilings[uint64(row)] + rise)
                if (ceiling >= best) & (row != favourite) & problem.allowed[uint64(row)]:
                    q = _read(problem, row, v, ceilings, rise)
                    if q > best or (q == best and row < winner):
                        best, winner = q, row
            policy[state] = winner - base
        after[state] = best
        extremes = _widened(extremes, best, v[state])
    return extremes


@inline
def _read(problem: Problem, row: int, v: np.ndarray, ceilings: np.ndarray, rise: float) -> float:
    future = problem.gamma * expectation(problem, row, v)
    ceilings[uint64(row)] = future - rise
    return problem.rewards[uint64(row)] + future


@kernel
def _iterate(
    problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray, sweeps: int, evaluations: int, span: float
) -> tuple[float, float, float, int]:
    done = 0
    while True:
        low, high, size = _sweep(np.int64(0), len(v), problem, v, after, policy)
        done += 1
        if done >= sweeps or not high - low > span:
            return low, high, size, done
        for step in range(evaluations + 1):
            for state in range(len(v)):
                v[state] = after[state]
            if step < evaluations:
                for state in range(len(v)):
                    if not problem.terminal[state]:
                        after[state] = action_value(problem, state * problem.n_actions + policy[state], v)


@kernel
def _action_values(first: int, last: int, problem: Problem, v: np.ndarray, q: np.ndarray) -> None:
    for state in range(first, last):
        for row in range(state * problem.n_actions, (state + 1) * problem.n_actions):
            if not problem.allowed[row]:
                q[row] = -np.inf
            else:
                q[row] = 0.0 if problem.terminal[state] else action_value(problem, row, v)


@kernel
def _advantages(first: int, last: int, problem: Problem, v: np.ndarray, out: np.ndarray) -> None:
    for row in range(first * problem.n_actions, last * problem.n_actions):
        state = row // problem.n_actions
        if problem.allowed[row] and not problem.terminal[state]:
            future = precise_expectation(problem.offsets, problem.successors, problem.probabilities, row, v)
            out[row] = (problem.rewards[row] + problem.gamma * future) - v[state]
