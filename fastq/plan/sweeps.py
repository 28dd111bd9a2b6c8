"""The Bellman backup of a row, of a state and of all states. Results never depend on the number of threads."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numba import int64, uint64

from fastq.compiler.prefetch import prefetch
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem
from fastq.runtime.threads import run_all

AHEAD = 256  # outcomes; short rows come and go too quickly for the processor to see a stream in them
THREAD_WORK = 150_000  # outcomes that make it worth waking a thread
SLICE_WORK = 8_000_000  # outcomes in one call of a kernel, between which Ctrl-C is heard
Extremes = tuple[float, float, float]  # the low, high and size of a sweep
Result = TypeVar("Result")


class Sweep(NamedTuple):
    """One backup of every state. The arrays lie on the device that ran it."""

    before: np.ndarray  # v
    after: np.ndarray  # Tv
    policy: np.ndarray  # greedy for v
    low: float  # the least of Tv − v, which is 0 in terminal states
    high: float  # the greatest
    size: float  # the greatest of abs(Tv)
    lead: float = 0.0  # in every state, the best action is ahead of the others by at least this
    is_full: bool = True  # whether every action was considered; if not, the sweep proves nothing

    @property
    def change(self) -> float:
        return max(self.high, -self.low)


def _dense_dot(probabilities: np.ndarray, first: int, v: np.ndarray) -> float:
    total = v.dtype.type(0)  # so that float32 is summed as float32, at twice the speed
    for state in range(len(v)):
        total += probabilities[uint64(first + state)] * v[state]
    return total


# Vector registers add in another order. The bound on rounding holds for any order.
dense_dot = inline(_dense_dot, fastmath={"reassoc", "contract"})


@inline
def _dot(
    problem: Problem, successors: np.ndarray | None, stride: tuple[int, ...] | None, row: int, v: np.ndarray
) -> float:
    """Whether an argument is None is known when compiling, so each kernel holds only one of these loops."""
    offsets = problem.offsets
    probabilities = problem.probabilities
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
    return _dot(problem, problem.successors, problem.stride, row, v)


@inline
def prefetch_row(problem: Problem, row: int) -> None:
    """Ask for the outcomes of a row, for loops that pick one row in each state."""
    first = problem.offsets[row]
    last = problem.offsets[row + 1] - 1
    prefetch(problem.probabilities, first)
    prefetch(problem.probabilities, last)
    _prefetch_successors(problem.successors, first)
    prefetch(problem.rewards, row)


@inline
def successor_at(successors: np.ndarray | None, first: int, k: int) -> int:
    """Where outcome k leads, in the row that begins at outcome `first`."""
    return k - first if successors is None else int64(successors[k])


@inline
def _prefetch_successors(successors: np.ndarray | None, first: int) -> None:
    if successors is not None:
        prefetch(successors, first)


@inline
def _precise_expectation(problem: Problem, row: int, v: np.ndarray) -> float:
    """The same mean, with what each addition rounds away added back (Knuth's two-sum)."""
    total = lost = 0.0
    for k in range(problem.offsets[row], problem.offsets[row + 1]):
        term = problem.probabilities[k] * v[successor_at(problem.successors, problem.offsets[row], k)]
        added = (total + term) - total
        lost += (total - ((total + term) - added)) + (term - added)
        total += term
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
    best = second = -np.inf
    choice = 0
    for action in range(problem.n_actions):
        row = state * problem.n_actions + action
        if problem.allowed[uint64(row)]:
            if problem.terminal[uint64(state)]:
                return 0.0, action, -np.inf
            q = action_value(problem, row, v)
            choice = max(choice, action * (q > best))  # no branch, since the processor could not predict it
            second = max(second, min(best, q))
            best = max(best, q)
    return best, choice, second


def threads_for(work: int, threads: int) -> int:
    return max(1, min(threads, work // THREAD_WORK))


def over_states(function: Callable[..., Result], n_states: int, work: int, threads: int, *more: object) -> list[Result]:
    """The results of `function(first, last, *more)` on ranges that cover the states, in any order."""
    threads = threads_for(work, threads)
    # Several pieces for each thread even out states that differ in cost.
    each = min(1 + work // (4 * threads * THREAD_WORK), 4) if threads > 1 else 1
    pieces = max(threads * each, work // SLICE_WORK)
    if pieces == 1:
        return [function(0, n_states, *more)]
    results: list[Result] = []

    def run(piece: int) -> None:
        results.append(function(n_states * piece // pieces, n_states * (piece + 1) // pieces, *more))

    run_all(run, range(pieces), threads)
    return results


def sweep(problem: Problem, v: np.ndarray, threads: int) -> Sweep:
    """Back up every state."""
    return run_sweep(sweep_states, problem, v, np.empty(len(v), np.int64), threads)


def run_sweep(
    function: Callable[..., Extremes], problem: Problem, v: np.ndarray, policy: np.ndarray, threads: int, *more: object
) -> Sweep:
    """Run a kernel that takes the arguments of `sweep_states`, and then `more`."""
    after = np.empty(len(v))
    work = problem.work if problem.gamma else len(problem.rewards)
    pieces = over_states(function, len(v), work, threads, problem, v, after, policy, *more)
    lows, highs, sizes = zip(*pieces, strict=True)
    return Sweep(v, after, policy, min(lows), max(highs), max(sizes))


def myopic_sweep(problem: Problem, threads: int) -> Sweep:
    """The sweep of v = 0, which reads only the rewards."""
    return sweep(problem._replace(gamma=0.0), np.zeros(problem.n_states), threads)


def action_values(problem: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """Q [S, A] for the values v: −inf for a forbidden action, and 0 for the others in a terminal state."""
    q = np.empty((problem.n_states, problem.n_actions))
    over_states(_action_values, len(v), problem.work, threads, problem, v, q.ravel())
    return q


def chances_of(states: np.ndarray, problem: Problem, threads: int) -> np.ndarray:
    """For each row, the chance of moving to one of the states of a bool [S]. It is 0 for rows never taken."""
    unpaid = problem.but(rewards=np.zeros(len(problem.rewards)), gamma=1.0)
    return np.maximum(action_values(unpaid, states.astype(float), threads).ravel(), 0)


def advantages(problem: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """Q − v for each row, with an error that does not grow with the row's width. It is 0 for rows never taken."""
    out = np.zeros(len(problem.rewards))
    over_states(_advantages, len(v), problem.work, threads, problem, v, out)
    return out


@kernel
def sweep_states(
    first: int, last: int, problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray
) -> Extremes:
    extremes = np.inf, -np.inf, 0.0
    for state in range(first, last):
        value, policy[state], _ = backup(problem, state, v)
        after[state] = value
        extremes = widened(extremes, value, v[state])
    return extremes


@inline
def widened(extremes: Extremes, value: float, old: float) -> Extremes:
    """The low, high and size of a sweep, with one more state counted."""
    low, high, size = extremes
    change = value - old
    magnitude = abs(value)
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
            future = _precise_expectation(problem, row, v)
            out[row] = (problem.rewards[row] + problem.gamma * future) - v[state]
