"""The Markov chain that a policy makes of a model, as a problem with one action."""

from typing import Any

import numpy as np
from numba import uint64

from fastq.plan.backup import prefetch_row
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem, make_problem, offsets_of
from fastq.plan.sweeps import over_states


def rows_of(problem: Problem, policy: np.ndarray) -> np.ndarray:
    """The row that each state takes under the policy, or −1 where it takes none."""
    rows = np.arange(0, len(problem.rewards), problem.n_actions) + policy
    return np.where(problem.terminal, -1, rows) if problem.can_end else rows


def chain_of(problem: Problem, rows: np.ndarray, threads: int, dtype: type = np.float64) -> Problem:
    """These rows, one for each state, copied together. A state whose row is −1 is terminal, with no outcomes."""
    lengths = np.full(len(rows), problem.width)
    if problem.successors is not None:
        over_states(_measure_rows, len(rows), 4 * len(rows), threads, problem, rows, lengths)
    return _Slots(problem, offsets_of(lengths), dtype).fill(rows, threads)


class ChangingChain:
    """The chains of policy after policy. Where rows are about equally wide, only those that change are copied."""

    def __init__(self, problem: Problem, threads: int, dtype: type) -> None:
        self.problem, self.threads, self.dtype = problem, threads, dtype
        self.slots: _Slots | None = None

    def of(self, policy: np.ndarray) -> Problem:
        """The policy's chain, which holds until the next call."""
        problem, rows = self.problem, rows_of(self.problem, policy)
        if problem.successors is not None and not problem.padded_stride:
            return chain_of(problem, rows, self.threads, self.dtype)
        self.slots = self.slots or _Slots(problem, np.arange(len(rows) + 1) * problem.width, self.dtype)
        return self.slots.fill(rows, self.threads).but(stride=problem.padded_stride)


class _Slots:
    """Room for one row of each state. What a row leaves over has probability 0."""

    def __init__(self, problem: Problem, offsets: np.ndarray, dtype: type) -> None:
        n_states, room = len(offsets) - 1, int(offsets[-1])
        successors = None if problem.successors is None else np.empty(room, np.uint32)
        self.arrays: tuple[Any, ...] = (offsets, successors, np.empty(room, dtype), np.empty(n_states))
        self.problem, self.room, self.held = problem, room, np.full(n_states, -2)
        self.chain: Problem | None = None

    def fill(self, rows: np.ndarray, threads: int) -> Problem:
        over_states(_copy_rows, len(rows), self.room, threads, self.problem, rows, self.held, *self.arrays)
        self.held = rows
        offsets, successors, probabilities, rewards = self.arrays
        self.chain = self.chain or make_problem(
            offsets, successors, probabilities, rewards, rows < 0, self.problem.gamma
        )
        return self.chain


@kernel
def _measure_rows(first: int, last: int, problem: Problem, rows: np.ndarray, lengths: np.ndarray) -> None:
    for state in range(first, last):
        row = rows[state]
        lengths[state] = problem.offsets[row + 1] - problem.offsets[row] if row >= 0 else 0


@kernel
def _copy_rows(
    first: int,
    last: int,
    problem: Problem,
    rows: np.ndarray,
    held: np.ndarray,
    offsets: np.ndarray,
    successors: Any,
    probabilities: np.ndarray,
    rewards: np.ndarray,
) -> None:
    for state in range(first, last):
        row, soon = rows[state], min(state + 16, last - 1)
        if rows[soon] != held[soon]:
            prefetch_row(problem, max(rows[soon], 0))
        if row == held[state]:
            continue
        source, length, rewards[state] = 0, 0, 0.0
        if row >= 0:
            source, rewards[state] = problem.offsets[row], problem.rewards[row]
            length = problem.offsets[row + 1] - source
        target = offsets[state]
        for k in range(offsets[state + 1] - target):
            probability = problem.probabilities[uint64(source + k)] if k < length else 0.0
            # In float32 a tiny probability would add only denormals, which are slow.
            is_tiny = probabilities.itemsize == 4 and probability < 1e-15
            probabilities[uint64(target + k)] = 0.0 if is_tiny else probability
            _copy_successor(problem.successors, source + k if k < length else -1, successors, target + k, state)


@inline
def _copy_successor(sources: Any, source: int, successors: Any, target: int, state: int) -> None:
    if sources is not None:
        successors[uint64(target)] = sources[uint64(source)] if source >= 0 else state
