"""Idle states: those from which nothing is ever paid and no episode ends. Each is worth 0, whatever is done.

In a problem of reaching a goal, most states may have lost it for good. A search back from the rest then reads only the
rest, and one state can stand for all the idle ones.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastq.plan.chain import chain_of
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem

WALKS = 16
STEPS = 200


class Merged(NamedTuple):
    problem: Problem
    states: np.ndarray  # those of the original that it keeps


def with_idle_states_merged(problem: Problem, threads: int) -> Merged | None:
    """None unless most states are idle. Some random walks tell whether that is worth finding out."""
    n_states = problem.n_states
    if len(problem.successors) >= 2**32 - 1 or 2 * _count_idle_walks(problem) < WALKS:
        return None
    is_kept = np.zeros(n_states, bool)
    latest = np.zeros(n_states, np.uint32)
    links = np.empty((len(problem.successors) + 1, 2), np.uint32)
    if not _mark_busy_states(problem, latest, links, np.empty(n_states, np.uint32), is_kept):
        return None
    idle = is_kept.argmin()
    is_kept[idle] = True
    states = np.flatnonzero(is_kept)
    numbers = latest
    numbers[:] = np.searchsorted(states, idle)
    numbers[states] = np.arange(len(states))
    rows = (states[:, None] * problem.n_actions + np.arange(problem.n_actions)).ravel()
    copy = chain_of(problem, rows, threads)
    merged = problem.but(
        offsets=copy.offsets,
        successors=numbers[copy.successors],
        probabilities=copy.probabilities,
        rewards=copy.rewards,
        allowed=problem.allowed[rows],
        terminal=problem.terminal[states],
        stride=None,
    )
    return Merged(merged, states)


def lowest_allowed(problem: Problem) -> np.ndarray:
    """The first allowed action of each state. NumPy's `argmax` is slow along so short an axis."""
    policy = np.empty(problem.n_states, np.int64)
    _find_lowest(problem.allowed, problem.n_actions, policy)
    return policy


@kernel
def _find_lowest(allowed: np.ndarray, n_actions: int, policy: np.ndarray) -> None:
    for state in range(len(policy)):
        action = 0
        while action < n_actions - 1 and not allowed[uint64(state * n_actions + action)]:
            action += 1
        policy[state] = action


@inline
def _pays_or_ends(problem: Problem, state: int) -> bool:
    found = problem.terminal[uint64(state)]
    for row in range(uint64(state * problem.n_actions), uint64((state + 1) * problem.n_actions)):
        found |= problem.rewards[row] != 0
    return found


@kernel
def _count_idle_walks(problem: Problem) -> int:
    count = 0
    for walk in range(WALKS):
        state = (2 * walk + 1) * len(problem.terminal) // (2 * WALKS)
        steps = 0
        while steps < STEPS and not _pays_or_ends(problem, state):
            first = problem.offsets[state * problem.n_actions]
            n_outcomes = problem.offsets[(state + 1) * problem.n_actions] - first
            scrambled = ((state + steps) * 2654435761 >> 16) & 0xFFFFFF
            state = int64(problem.successors[first + scrambled % n_outcomes])
            steps += 1
        count += steps == STEPS
    return count


@kernel
def _mark_busy_states(
    problem: Problem, latest: np.ndarray, links: np.ndarray, queue: np.ndarray, is_busy: np.ndarray
) -> bool:
    """Gives False on finding that half of the states are not idle. Every outcome counts, even an impossible one.

    A link holds the state that an outcome comes from, and the link before it to the same successor.
    """
    tail = 0
    k = uint64(0)
    for state in range(len(latest)):
        last = uint64(problem.offsets[uint64((state + 1) * problem.n_actions)])
        while k < last:
            successor = problem.successors[k]
            k += uint64(1)
            links[k, 0] = state
            links[k, 1] = latest[successor]
            latest[successor] = k
        is_busy[state] = _pays_or_ends(problem, state)
        queue[uint64(tail)] = state
        tail += is_busy[state]
    head = 0
    while head < tail <= len(latest) // 2:  # a state is queued once at most
        link = latest[queue[head]]
        head += 1
        while link:
            source = links[link, 0]
            link = links[link, 1]
            if not is_busy[source]:
                is_busy[source] = True
                queue[tail] = source
                tail += 1
    return tail <= len(latest) // 2
