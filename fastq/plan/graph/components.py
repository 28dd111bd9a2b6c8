"""Strongly connected components, by Tarjan's algorithm, and the end components that make γ = 1 hard."""

from typing import NamedTuple

import numpy as np

from fastq.plan.compiling import kernel
from fastq.plan.graph.search import Graph, predecessors, search_back
from fastq.plan.problem import Problem

NEW = 0  # the low link of a state that has not been entered
DONE = 2**32 - 1  # and of one whose component is complete


class Edges(NamedTuple):
    """The outcomes of state s lie at first[s] : last[s]. Those with probability 0 are no edges."""

    first: np.ndarray  # uint64 [S]
    last: np.ndarray  # uint64 [S]
    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray  # [S] in a chain
    gamma: float


class Components(NamedTuple):
    """The result of a search, and its working space. A component comes after all those that it leads to."""

    order: np.ndarray  # the states, component by component, each ending in its root
    end: np.ndarray  # for each state, where in `order` its component ends
    low: np.ndarray
    open_states: np.ndarray
    path: np.ndarray
    arrival: np.ndarray
    cursor: np.ndarray


def empty_components(n_states: int) -> Components:
    return Components(*np.empty((6, n_states), np.uint32), np.empty(n_states, np.uint64))  # type: ignore[call-arg]


def edges_of(problem: Problem) -> Edges:
    """The outcomes of all of each state's actions."""
    offsets = problem.offsets[:: problem.n_actions].astype(np.uint64)
    return Edges(offsets[:-1], offsets[1:], problem.successors, problem.probabilities, problem.rewards, problem.gamma)


def components_of(edges: Edges) -> Components:
    found = empty_components(len(edges.first))
    find_components(edges, np.arange(len(edges.first), dtype=np.uint32), found)
    return found


@kernel
def find_components(edges: Edges, roots: np.ndarray, found: Components) -> int:
    """Fill `found` for the states that can be reached from the roots, and give their number."""
    order, end, low, open_states, path, arrival, cursor = found
    for index in range(len(low)):
        low[index] = NEW
    n_done = n_open = 0
    for root in roots:
        if low[root] != NEW:
            continue
        state = root
        depth = 0
        while depth >= 0:  # each state is entered once, and left once
            if low[state] == NEW:
                open_states[n_open] = path[depth] = state
                n_open += 1
                low[state] = arrival[depth] = n_open
                cursor[depth] = edges.first[state]
            lowest = low[state]
            descends = False
            for k in range(cursor[depth], edges.last[state]):
                if edges.probabilities[k] > 0:
                    mark = low[edges.successors[k]]
                    if mark == NEW:
                        cursor[depth] = k  # the edge is read again on the way back
                        descends = True
                        break
                    lowest = mark if mark < lowest else lowest
            low[state] = lowest
            if descends:
                state = edges.successors[cursor[depth]]
                depth += 1
                continue
            if lowest == arrival[depth]:
                stop = n_done + n_open - lowest + 1
                while n_done < stop:
                    n_open -= 1
                    member = order[n_done] = open_states[n_open]
                    low[member] = DONE
                    end[member] = stop
                    n_done += 1
            depth -= 1
            state = path[depth]
    return n_done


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
    members = np.flatnonzero(problem.by_state(inner).any(axis=1))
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


def _keep_within(problem: Problem, graph: Graph, groups: np.ndarray, kept: np.ndarray) -> None:
    """Drop from `kept` the rows that may leave their state's group. A state left with no way on leaves its group."""
    _drop_leaving_rows(problem, graph, groups, kept, np.arange(len(groups)), np.ones(len(groups), bool))


@kernel
def _drop_leaving_rows(
    problem: Problem, graph: Graph, groups: np.ndarray, kept: np.ndarray, queue: np.ndarray, queued: np.ndarray
) -> None:
    head = 0
    tail = len(queue)
    while head < tail:  # a state is queued again only when a successor leaves its group, which each does once
        state = queue[head % len(queue)]
        head += 1
        queued[state] = False
        moves_on = problem.terminal[state]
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
            for source in graph.states[graph.offsets[state] : graph.offsets[state + 1]]:
                if not queued[source]:
                    queued[source] = True
                    queue[tail % len(queue)] = source
                    tail += 1
