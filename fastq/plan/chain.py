"""The Markov chain that a policy makes of a model, as a problem with one action."""

import numpy as np
from numba import uint64

from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem, make_problem, offsets_of
from fastq.plan.sweeps import over_states


def rows_of(problem: Problem, policy: np.ndarray) -> np.ndarray:
    """The row that each state takes under the policy, or −1 where it takes none."""
    rows = np.arange(0, len(problem.rewards), problem.n_actions) + policy
    return np.where(problem.terminal, -1, rows) if problem.can_end else rows


def chain_of(problem: Problem, rows: np.ndarray, threads: int, dtype: type = np.float64) -> Problem:
    """These rows, one for each state, copied together. A state whose row is −1 is terminal, with no outcomes."""
    terminal = rows < 0
    if problem.successors is None:
        offsets = np.arange(0, len(rows) ** 2 + 1, len(rows))
        successors, probabilities = None, problem.probabilities.reshape(-1, len(rows))[rows].astype(dtype, copy=False)
        probabilities[terminal] = 0
        rewards = np.where(terminal, 0, problem.rewards[rows])
    else:
        lengths, rewards = np.empty(len(rows), np.int64), np.empty(len(rows))
        over_states(_measure_rows, len(rows), 2 * len(rows), threads, problem, rows, lengths, rewards)
        offsets = offsets_of(lengths)
        successors, probabilities = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], dtype)
        over_states(_copy_rows, len(rows), len(successors), threads, problem, rows, offsets, successors, probabilities)
    return make_problem(offsets, successors, probabilities, rewards, terminal, problem.gamma)


@kernel
def _measure_rows(
    first: int, last: int, problem: Problem, rows: np.ndarray, lengths: np.ndarray, rewards: np.ndarray
) -> None:
    for state in range(first, last):
        row = rows[state]
        lengths[state] = problem.offsets[row + 1] - problem.offsets[row] if row >= 0 else 0
        rewards[state] = problem.rewards[row] if row >= 0 else 0.0


@kernel
def _copy_rows(
    first: int,
    last: int,
    problem: Problem,
    rows: np.ndarray,
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    for state in range(first, last):
        skip = problem.offsets[rows[state]] - offsets[state]
        for k in range(offsets[state], offsets[state + 1]):
            successors[uint64(k)] = problem.successors[uint64(k + skip)]
            probabilities[uint64(k)] = problem.probabilities[uint64(k + skip)]
