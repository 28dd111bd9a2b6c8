"""The loops that make γ = 1 hard: sets of states among which an agent can wander for ever at no cost."""

from typing import NamedTuple

import numpy as np

from fastq.plan.compiling import kernel
from fastq.plan.components import components_of, edges_of
from fastq.plan.graph import Graph, Search, head_for_sources, predecessors, search_back
from fastq.plan.problem import Problem


class FreeLoops(NamedTuple):
    """The maximal end components whose actions all pay 0. Each acts as one state, which may also stop for 0."""

    inner: np.ndarray  # bool [S*A]: the rows that pay 0 and stay within a loop
    members: np.ndarray  # the states that lie in loops
    leader: np.ndarray  # [S]: the state that stands for each one's loop; outside loops, itself


def free_loops(problem: Problem) -> FreeLoops:
    """With a discount, waiting is not free, so there are none."""
    inner = problem.live & (problem.rewards == 0) & (problem.gamma == 1)
    leader = np.arange(problem.n_states, dtype=np.uint32)
    if not inner.any():
        return FreeLoops(inner, leader[:0], leader)
    graph = predecessors(problem.but(allowed=inner))
    lengths = np.diff(problem.offsets)
    count = -1
    while count != (count := int(inner.sum())):  # each round but the last drops a row
        found = components_of(edges_of(problem.but(probabilities=problem.probabilities * np.repeat(inner, lengths))))
        _keep_within(problem, graph, found.end.astype(np.int64), inner)
    members = np.flatnonzero(inner.reshape(problem.n_states, -1).any(axis=1))
    leader[members] = found.order[found.end[members] - 1]
    return FreeLoops(inner, members, leader)


def surely_reaching(problem: Problem, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states from which a policy can surely reach the targets, as bool [S], and the rows that keep to them."""
    problem = problem.but(terminal=targets)
    graph = predecessors(problem)
    safe = problem.allowed.copy()
    count = -1
    while count != (count := int(safe.sum())):  # each round but the last drops a row
        seen = search_back(problem.but(allowed=safe), targets).seen
        _keep_within(problem, graph, np.where(seen, 0, 1 + np.arange(problem.n_states)), safe)
    return seen, safe


def extend_policy(problem: Problem, search: Search, policy: np.ndarray) -> None:
    """Add the states that can reach those already found, and lead them there."""
    first = search.found
    search.spread(predecessors(problem))
    head_for_sources(problem, search, first, policy)


def _keep_within(problem: Problem, graph: Graph, groups: np.ndarray, kept: np.ndarray) -> None:
    """Drop from `kept` the rows that may leave their state's group. A state left with no way on leaves its group."""
    n_states = problem.n_states
    _drop_leaving_rows(problem, *graph, groups, kept, np.arange(n_states), np.ones(n_states, bool))


@kernel
def _drop_leaving_rows(
    problem: Problem,
    offsets: np.ndarray,
    sources: np.ndarray,
    groups: np.ndarray,
    kept: np.ndarray,
    queue: np.ndarray,
    queued: np.ndarray,
) -> None:
    head, tail = 0, len(queue)
    while head < tail:  # a state is queued again only when a successor leaves its group, which each does once
        state, head = queue[head % len(queue)], head + 1
        queued[state], moves_on = False, problem.terminal[state]
        for row in range(state * problem.n_actions, (state + 1) * problem.n_actions):
            moves = False
            if kept[row]:
                for k in range(problem.offsets[row], problem.offsets[row + 1]):
                    if problem.probabilities[k] > 0 and problem.successors[k] != state:
                        moves = True
                        kept[row] &= groups[problem.successors[k]] == groups[state]
            moves_on |= moves and kept[row]
        if not moves_on and groups[state] >= 0:
            groups[state] = -1 - state
            for k in range(offsets[state], offsets[state + 1]):
                if not queued[sources[k]]:
                    queued[sources[k]], queue[tail % len(queue)] = True, sources[k]
                    tail += 1
