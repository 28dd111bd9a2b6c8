"""The Bellman backup of one row and of one state: plain functions over flat arrays, which every method shares."""

from typing import Any

import numpy as np
from numba import uint64

from fastq.compiler.prefetch import prefetch
from fastq.plan.compiling import inline
from fastq.plan.problem import Problem

AHEAD = 256  # outcomes; short rows come and go too quickly for the processor to see a stream in them


def _dense_dot(probabilities: np.ndarray, first: int, v: np.ndarray) -> float:
    total = v.dtype.type(0)  # so that float32 is summed as float32, at twice the speed
    for state in range(len(v)):
        total += probabilities[uint64(first + state)] * v[state]
    return total


# Vector registers add in another order. The bound on rounding holds for any order.
dense_dot = inline(_dense_dot, fastmath={"reassoc", "contract"})


@inline
def _dot(
    offsets: np.ndarray, successors: Any, probabilities: np.ndarray, stride: Any, row: int, v: np.ndarray
) -> float:
    """Whether an argument is None is known when compiling, so each kernel holds only one of these loops."""
    if successors is None:
        return dense_dot(probabilities, offsets[uint64(row)], v)
    first = offsets[uint64(row)] if stride is None else row * len(stride)
    prefetch(probabilities, first + AHEAD)
    prefetch(successors, first + AHEAD)
    if stride is not None:
        total = probabilities[uint64(first)] * v[successors[uint64(first)]]
        for k in range(1, len(stride)):
            total += probabilities[uint64(first + k)] * v[successors[uint64(first + k)]]
        return total
    total = 0.0
    for k in range(uint64(offsets[uint64(row)]), uint64(offsets[uint64(row + 1)])):
        total += probabilities[k] * v[successors[k]]
    return total


@inline
def expectation(problem: Problem, row: int, v: np.ndarray) -> float:
    """The mean of v over the outcomes of a row."""
    return _dot(problem.offsets, problem.successors, problem.probabilities, problem.stride, row, v)


@inline
def prefetch_row(problem: Problem, row: int) -> None:
    """Ask for the outcomes of a row, for loops that pick one row in each state."""
    first, last = problem.offsets[row], problem.offsets[row + 1] - 1
    prefetch(problem.probabilities, first)
    prefetch(problem.probabilities, last)
    _prefetch_successors(problem.successors, first)
    prefetch(problem.rewards, row)


@inline
def _prefetch_successors(successors: Any, first: int) -> None:
    if successors is not None:
        prefetch(successors, first)


@inline
def precise_expectation(
    offsets: np.ndarray, successors: Any, probabilities: np.ndarray, row: int, v: np.ndarray
) -> float:
    """The same mean, with what each addition rounds away added back (Knuth's two-sum)."""
    total = lost = 0.0
    for k in range(offsets[row], offsets[row + 1]):
        term = probabilities[k] * (v[k - offsets[row]] if successors is None else v[successors[k]])
        previous, total = total, total + term
        added = total - previous
        lost += (previous - (total - added)) + (term - added)
    return total + lost


@inline
def action_value(problem: Problem, row: int, v: np.ndarray) -> float:
    """Q(s, a) = R(s, a) + γ Σ T(s, a, s') v(s')."""
    if problem.gamma == 0:
        return problem.rewards[uint64(row)]
    return problem.rewards[uint64(row)] + problem.gamma * expectation(problem, row, v)


@inline
def backup(problem: Problem, state: int, v: np.ndarray) -> tuple[float, int, float]:
    """The best Q(s, a) of a state, the first action that attains it, and the second best Q."""
    best, choice, second = -np.inf, 0, -np.inf
    for action in range(problem.n_actions):
        row = state * problem.n_actions + action
        if problem.allowed[uint64(row)]:
            if problem.terminal[uint64(state)]:
                return 0.0, action, -np.inf
            q = action_value(problem, row, v)
            choice = max(choice, action * (q > best))  # no branch, since the processor could not predict it
            best, second = max(best, q), max(second, min(best, q))
    return best, choice, second
