"""The Markov chain that a policy makes of a model, as a problem with one action."""

import numpy as np
from numba import uint64

from fastq.plan.backup import prefetch_row
from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem, make_problem, offsets_of
from fastq.plan.sweeps import over_states


def rows_of(problem: Problem, policy: np.ndarray) -> np.ndarray:
    """The row that each state takes under the policy, or −1 where it takes none."""
    rows = np.arange(0, len(problem.rewards), problem.n_actions) + policy
    return np.where(problem.terminal, -1, rows) if problem.can_end else rows


def chain_of(problem: Problem, rows: np.ndarray, threads: int, dtype: type = np.float64) -> Problem:
    """These rows, one for each state, copied together. A state whose row is −1 is terminal, with no outcomes."""
    n_states, terminal = len(rows), rows < 0
    if problem.successors is None:
        probabilities = problem.probabilities.reshape(-1, n_states)[rows].astype(dtype, copy=False)
        probabilities[terminal] = 0
        rewards = np.where(terminal, 0, problem.rewards[rows])
        return make_problem(problem.offsets[: n_states + 1], None, probabilities, rewards, terminal, problem.gamma)
    lengths = np.empty(n_states, np.int64)
    over_states(_measure_rows, n_states, 4 * n_states, threads, problem, rows, lengths)
    return _Slots(offsets_of(lengths), dtype).fill(problem, rows, threads)


class ChangingChain:
    """The chains of policy after policy. Where rows are about equally wide, only those that change are copied."""

    def __init__(self, problem: Problem, threads: int, dtype: type) -> None:
        self.problem, self.threads, self.dtype, self.slots = problem, threads, dtype, None
        if stride := problem.padded_stride:
            self.slots = _Slots(np.arange(0, len(stride) * problem.n_states + 1, len(stride)), dtype)

    def of(self, policy: np.ndarray) -> Problem:
        """The policy's chain, which holds until the next call."""
        rows = rows_of(self.problem, policy)
        if self.slots is None:
            return chain_of(self.problem, rows, self.threads, self.dtype)
        return self.slots.fill(self.problem, rows, self.threads).but(stride=self.problem.padded_stride)


class _Slots:
    """Room for one row of each state. What a row leaves over has probability 0."""

    def __init__(self, offsets: np.ndarray, dtype: type) -> None:
        n_states, room = len(offsets) - 1, int(offsets[-1])
        self.arrays: tuple[np.ndarray, ...] = (
            offsets,
            np.empty(room, np.uint32),
            np.empty(room, dtype),
            np.empty(n_states),
        )
        self.held = np.full(n_states, -2)
        self.chain: Problem | None = None

    def fill(self, problem: Problem, rows: np.ndarray, threads: int) -> Problem:
        over_states(_copy_rows, len(rows), len(self.arrays[1]), threads, problem, rows, self.held, *self.arrays)
        self.held = rows
        if self.chain is None:
            self.chain = make_problem(*self.arrays, rows < 0, problem.gamma)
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
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
) -> None:
    for state in range(first, last):
        row, soon = rows[state], min(state + 16, last - 1)
        if rows[soon] != held[soon]:
            prefetch_row(problem, max(rows[soon], 0))
        if row != held[state]:
            source = end = 0
            rewards[state] = 0.0
            if row >= 0:
                source, end, rewards[state] = problem.offsets[row], problem.offsets[row + 1], problem.rewards[row]
            for k in range(uint64(offsets[state]), uint64(offsets[state + 1])):
                if source < end:
                    successors[k], probabilities[k] = problem.successors[source], problem.probabilities[source]
                    source += 1
                else:
                    successors[k], probabilities[k] = state, 0.0
