"""The Markov chain that a policy makes of a model, as a problem with one action."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem, make_problem, offsets_of
from fastq.plan.sweeps import over_states, prefetch_row


def rows_of(problem: Problem, policy: np.ndarray) -> np.ndarray:
    """The row that each state takes under the policy, or −1 where it takes none."""
    rows = np.arange(0, len(problem.rewards), problem.n_actions) + policy
    return np.where(problem.terminal, -1, rows) if problem.can_end else rows


def policy_chain(problem: Problem, policy: np.ndarray, threads: int) -> Problem:
    return chain_of(problem, rows_of(problem, policy), threads)


def chain_of(problem: Problem, rows: np.ndarray, threads: int, dtype: type = np.float64) -> Problem:
    """These rows, one for each state, copied together. A state whose row is −1 is terminal, with no outcomes."""
    lengths = np.full(len(rows), problem.width)
    if not problem.is_dense:
        over_states(_measure_rows, len(rows), 4 * len(rows), threads, problem, rows, lengths)
    copy = _empty_copy(problem, offsets_of(lengths), dtype)
    _fill(copy, problem, rows, threads)
    return _as_chain(copy, problem)


class ChangingChain:
    """The chains of policy after policy. Where rows are about equally wide, only those that change are copied."""

    def __init__(self, problem: Problem, threads: int, dtype: type) -> None:
        self.problem = problem
        self.threads = threads
        self.dtype = dtype
        self.copy: _Copy | None = None
        self.chain: Problem | None = None  # a view of the copy

    def of(self, policy: np.ndarray) -> Problem:
        """The policy's chain, which holds until the next call."""
        problem = self.problem
        rows = rows_of(problem, policy)
        if not problem.is_dense and not problem.padded_stride:
            return chain_of(problem, rows, self.threads, self.dtype)
        self.copy = self.copy or _empty_copy(problem, np.arange(len(rows) + 1) * problem.width, self.dtype)
        _fill(self.copy, problem, rows, self.threads)
        self.chain = self.chain or _as_chain(self.copy, problem).but(stride=problem.padded_stride)
        return self.chain


class _Copy(NamedTuple):
    """Room for one row of each state. What a row leaves over has probability 0."""

    offsets: np.ndarray
    successors: np.ndarray  # None for a dense problem
    probabilities: np.ndarray
    rewards: np.ndarray
    held: np.ndarray  # the row that each state holds now


def _empty_copy(problem: Problem, offsets: np.ndarray, dtype: type) -> _Copy:
    n_states = len(offsets) - 1
    successors = problem.successors if problem.is_dense else np.empty(offsets[-1], np.uint32)
    return _Copy(offsets, successors, np.empty(offsets[-1], dtype), np.empty(n_states), np.full(n_states, -2))


def _fill(copy: _Copy, problem: Problem, rows: np.ndarray, threads: int) -> None:
    over_states(_copy_rows, len(rows), len(copy.probabilities), threads, problem, rows, copy)


def _as_chain(copy: _Copy, problem: Problem) -> Problem:
    return make_problem(copy.offsets, copy.successors, copy.probabilities, copy.rewards, copy.held < 0, problem.gamma)


@kernel
def _measure_rows(first: int, last: int, problem: Problem, rows: np.ndarray, lengths: np.ndarray) -> None:
    for state in range(first, last):
        row = rows[state]
        lengths[state] = problem.offsets[row + 1] - problem.offsets[row] if row >= 0 else 0


@kernel
def _copy_rows(first: int, last: int, problem: Problem, rows: np.ndarray, copy: _Copy) -> None:
    offsets, successors, probabilities, rewards, held = copy
    for state in range(first, last):
        soon = min(state + 16, last - 1)
        if rows[soon] != held[soon]:
            prefetch_row(problem, max(rows[soon], 0))
        row = rows[state]
        if row == held[state]:
            continue
        held[state] = row
        source = problem.offsets[max(row, 0)]
        length = problem.offsets[row + 1] - source
        rewards[state] = problem.rewards[row] if row >= 0 else 0.0
        target = offsets[state]
        for k in range(offsets[state + 1] - target):
            probability = problem.probabilities[uint64(source + k)] if k < length else 0.0
            # In float32 a tiny probability would add only denormals, which are slow.
            is_tiny = probabilities.itemsize == 4 and probability < 1e-15
            probabilities[uint64(target + k)] = 0.0 if is_tiny else probability
            _copy_successor(problem.successors, source + k if k < length else -1, successors, target + k, state)


@inline
def _copy_successor(sources: np.ndarray | None, source: int, successors: np.ndarray, target: int, state: int) -> None:
    if sources is not None:
        successors[uint64(target)] = sources[uint64(source)] if source >= 0 else state


def mixed_chains(problem: Problem, chances: np.ndarray) -> Problem:
    """The chains of N stochastic policies [N, S, A] as one chain of N·S states. For a dense problem, N is 1."""
    n_states = problem.n_states
    weights = np.zeros((len(chances), n_states, problem.n_actions))
    weights[:, : chances.shape[1]] = chances
    weights *= problem.by_state(problem.live)
    rewards = (weights * problem.by_state(problem.rewards)).sum(axis=2)
    terminal = np.tile(problem.terminal, len(chances))
    if problem.is_dense:
        matrix = np.einsum("sa,sat->st", weights[0], problem.probabilities.reshape(n_states, -1, n_states))
        return make_problem(problem.offsets[: n_states + 1], None, matrix, rewards, terminal, problem.gamma)
    room = int((np.count_nonzero(weights, axis=0).ravel() * np.diff(problem.offsets)).sum())
    offsets = np.zeros(len(terminal) + 1, np.int64)
    successors = np.empty(room, np.uint32)
    probabilities = np.empty(room)
    _mix_rows(problem, weights.reshape(len(chances), -1), np.full(n_states, -1), (offsets, successors, probabilities))
    used = slice(offsets[-1])
    return make_problem(offsets, successors[used], probabilities[used], rewards, terminal, problem.gamma)


@kernel
def _mix_rows(problem: Problem, weights: np.ndarray, places: np.ndarray, out: tuple[np.ndarray, ...]) -> None:
    """A successor that several actions share is listed once. `places` holds where each was last listed."""
    offsets, successors, probabilities = out
    n_states = len(places)
    end = 0
    for index in range(len(weights)):
        for state in range(n_states):
            first = end
            for row in range(state * problem.n_actions, (state + 1) * problem.n_actions):
                if weights[index, row] == 0:
                    continue
                for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + 1])):
                    successor = problem.successors[k]
                    chance = weights[index, row] * problem.probabilities[k]
                    if places[successor] >= first:
                        probabilities[uint64(places[successor])] += chance
                    elif chance > 0:
                        successors[end] = index * n_states + successor
                        probabilities[end] = chance
                        places[successor] = end
                        end += 1
            offsets[index * n_states + state + 1] = end
