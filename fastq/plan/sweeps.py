"""Running Bellman sweeps on the processor's cores. Results never depend on how the states are dealt out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastq.plan.backup import action_value, backup, precise_expectation
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem
from fastq.plan.proof import Sweep
from fastq.runtime.threads import run_all

THREAD_WORK = 150_000  # outcomes that make it worth waking a thread
SLICE_WORK = 8_000_000  # outcomes in one call of a kernel, between which Ctrl-C is heard


def threads_for(work: int, threads: int) -> int:
    return max(1, min(threads, work // THREAD_WORK))


def over_states(function: Callable[..., Any], n_states: int, work: int, threads: int, *arguments: Any) -> list[Any]:
    """The results of `function(first, last, *arguments)` on ranges that cover the states, in any order."""
    threads = threads_for(work, threads)
    # Several pieces for each thread even out states that differ in cost.
    pieces = max(threads * min(1 + work // (4 * threads * THREAD_WORK), 4) if threads > 1 else 1, work // SLICE_WORK)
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
    return run_sweep(sweep_states, problem, v, np.empty(len(v), np.int64), threads)


def run_sweep(function: Any, problem: Problem, v: np.ndarray, policy: np.ndarray, threads: int, *more: Any) -> Sweep:
    """Run a kernel that takes the arguments of `sweep_states`, and then `more`."""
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


def chances_of(states: np.ndarray, problem: Problem, threads: int) -> np.ndarray:
    """For each row, the chance of moving to one of the states of a bool [S]. It is 0 for rows never taken."""
    unpaid = problem.but(rewards=np.zeros(len(problem.rewards)), gamma=1.0)
    return np.maximum(action_values(unpaid, states.astype(float), threads).ravel(), 0)


def advantages(problem: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """Q − v for each row, with an error that does not grow with the row's width. It is 0 for rows never taken."""
    out = np.zeros(len(problem.rewards))
    over_states(_advantages, len(v), work_of(problem), threads, problem, v, out)
    return out


@kernel
def sweep_states(
    first: int, last: int, problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray
) -> tuple[float, float, float]:
    extremes = np.inf, -np.inf, 0.0
    for state in range(first, last):
        value, policy[state], _ = backup(problem, state, v)
        after[state] = value
        extremes = widened(extremes, value, v[state])
    return extremes


@inline
def widened(extremes: tuple[float, float, float], value: float, old: float) -> tuple[float, float, float]:
    """The low, high and size of a sweep, with one more state counted."""
    low, high, size = extremes
    change, magnitude = value - old, abs(value)
    return change if change < low else low, change if change > high else high, size if magnitude < size else magnitude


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
