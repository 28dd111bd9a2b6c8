"""Strongly connected components, by Tarjan's algorithm, and the end components that make γ = 1 hard."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.compiler.prefetch import prefetch
from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.search import Graph, predecessors, search_back
from fastq.plan.problem import Problem
from fastq.runtime.memory import read_only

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

    order: np.ndarray  # the states, component by component, and within each in the order in which the search left them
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
    """The search starts from the end of the numbering that edges point to, where it finds most successors done."""
    states = np.arange(len(edges.first), dtype=np.uint32)
    sample = states[:: 1 + len(states) // 256]
    sample = sample[edges.last[sample] > edges.first[sample]]
    ascends = 2 * np.count_nonzero(edges.successors[edges.last[sample] - 1] >= sample) > len(sample)
    found = empty_components(len(states))
    find_components(edges, states[::-1].copy() if ascends else states, found)
    return found


def model_components(problem: Problem) -> Components:
    """The components of a sparse problem, over the rows that can be taken."""
    first, last = np.empty((2, problem.n_states), np.uint64)
    edges = Edges(first, last, problem.successors, problem.probabilities, problem.rewards, problem.gamma)
    if not _find_ranges(problem, first, last):
        successors = np.empty(len(problem.successors), np.uint32)
        n_edges = _list_successors(problem, np.full(problem.n_states, -1, np.int32), first, last, successors)
        edges = edges._replace(successors=read_only(successors), probabilities=read_only(np.ones(n_edges)))
    return components_of(edges)


@kernel
def _find_ranges(problem: Problem, first: np.ndarray, last: np.ndarray) -> bool:
    """Where each state's outcomes lie. Gives False if forbidden rows have some."""
    for state in range(uint64(len(first))):
        first[state] = problem.offsets[state * uint64(problem.n_actions)]
        end = problem.offsets[(state + uint64(1)) * uint64(problem.n_actions)]
        last[state] = first[state] if problem.terminal[state] else uint64(end)
    n_forbidden = 0
    for row in range(len(problem.allowed)):
        n_forbidden += (problem.offsets[uint64(row + 1)] != problem.offsets[row]) > problem.allowed[row]
    return n_forbidden == 0


@kernel
def _list_successors(
    problem: Problem, latest: np.ndarray, first: np.ndarray, last: np.ndarray, successors: np.ndarray
) -> int:
    """List once each state that a state can move to, and give their number in all."""
    end = 0
    for state in range(len(first)):
        first[state] = end
        for row in range(state * problem.n_actions, (state + 1) * problem.n_actions):
            if problem.allowed[uint64(row)] and not problem.terminal[state]:
                for k in range(uint64(problem.offsets[uint64(row)]), uint64(problem.offsets[uint64(row + 1)])):
                    if latest[problem.successors[k]] != state and problem.probabilities[k] > 0:
                        latest[problem.successors[k]] = state
                        successors[uint64(end)] = problem.successors[k]
                        end += 1
        last[state] = end
    return end


def seems_reversible(problem: Problem) -> bool:
    """Whether each move from a sample of states can be undone in one step, as on a grid or in a queue."""
    return problem.work < 100 * problem.n_states and _is_undone_in_one_step(problem, 1 + problem.n_states // 500)


def seems_one_way(problem: Problem) -> bool:
    """Whether the states of a sample all lead only to later ones, or all to earlier ones, as where time is a part."""
    states = np.arange(0, problem.n_states, 1 + problem.n_states // 24)
    rises = falls = False
    for state in states[~problem.terminal[states]].tolist():
        first, stop = problem.offsets[[state * problem.n_actions, (state + 1) * problem.n_actions]]
        successors = problem.successors[first:stop]  # type: ignore[index]
        live = successors[~problem.terminal[successors] & (problem.probabilities[first:stop] > 0)]
        rises = rises or live.max(initial=0) > state
        falls = falls or live.min(initial=state) < state
        if rises and falls:
            return False
    return True


@kernel
def _is_undone_in_one_step(problem: Problem, stride: int) -> bool:
    offsets = problem.offsets
    n_actions = problem.n_actions
    for state in range(0, len(problem.terminal), stride):
        for k in range(offsets[state * n_actions], offsets[(state + 1) * n_actions]):
            other = problem.successors[k]
            is_undone = problem.terminal[state] or problem.terminal[other]
            for back in range(offsets[other * n_actions], offsets[(other + 1) * n_actions]):
                is_undone |= problem.successors[back] == state
            if not is_undone:
                return False
    return True


def largest_component(found: Components) -> int:
    """Its number of states. Within it, each state lies further from the end than the next."""
    return int((found.end.take(found.order) - np.arange(len(found.order), dtype=np.uint32)).max())


@inline
def prefetch_ahead(problem: Problem, states: np.ndarray, index: int) -> None:
    """Ask for the rows of the states that come soon. Neighbours in the order of a search lie far apart in memory."""
    later = states[uint64(min(index + 16, len(states) - 1))] * problem.n_actions
    prefetch(problem.offsets, later)
    prefetch(problem.rewards, later)
    prefetch(problem.allowed, later)
    soon = problem.offsets[uint64(states[uint64(min(index + 8, len(states) - 1))] * problem.n_actions)]
    prefetch(problem.successors, soon)
    prefetch(problem.probabilities, soon)


@kernel
def find_components(edges: Edges, roots: np.ndarray, found: Components) -> int:
    """Fill `found` for the states that can be reached from the roots, and give their number."""
    order, end, low, open_states, path, arrival, cursor = found
    for index in range(len(edges.first)):
        low[index] = NEW
    n_done = n_open = n_entered = 0
    for root in roots:
        if low[root] != NEW:
            continue
        state = root
        depth = 0
        while True:  # each state is entered once, and left once
            if low[state] == NEW:
                n_entered += 1
                low[state] = arrival[uint64(depth)] = n_entered
                k = edges.first[state]
            else:
                k = cursor[uint64(depth)]
            lowest = low[state]
            last = edges.last[state]
            while k < last:
                mark = low[edges.successors[k]]
                if mark < lowest and edges.probabilities[k] > 0:
                    if mark == NEW:
                        break
                    lowest = mark
                k += uint64(1)
            low[state] = lowest
            if k < last:
                path[uint64(depth)] = state
                cursor[uint64(depth)] = k  # the edge is read again on the way back
                state = edges.successors[k]
                depth += 1
                continue
            open_states[uint64(n_open)] = state
            n_open += 1
            if lowest == arrival[uint64(depth)]:
                first = n_open - 1
                while first > 0 and low[open_states[uint64(first - 1)]] >= lowest:
                    first -= 1
                stop = n_done + n_open - first
                while n_done < stop:
                    member = order[uint64(n_done)] = open_states[uint64(n_done - stop + n_open)]
                    low[member] = DONE
                    end[member] = stop
                    n_done += 1
                n_open = first
            if depth == 0:
                break
            depth -= 1
            state = path[uint64(depth)]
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
