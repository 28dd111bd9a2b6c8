"""An order in which to eliminate the states of a wide chain: nested dissection (George, 1973).

A level of a breadth-first search cuts the graph in two. The halves are ordered in the same way, and the cut comes last,
so that no row of one half ever gains a column of the other. Each cut, and each piece too small to cut, is a *front*:
states that are eliminated together. On a grid of n states that takes about n^1.5 products, where a band takes n².
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.search import Graph
from fastq.plan.problem import Problem

LEAF = 16  # states that are not worth cutting
HUB = 10  # times the root of the number of states: the neighbours from which a state goes last
TAKEN = 2**32 - 1


class Dissection(NamedTuple):
    """It holds for the chain of every policy of its problem. States go by their rank in the order."""

    rank: np.ndarray  # [S]
    starts: np.ndarray  # front f eliminates the ranks starts[f] : starts[f + 1]
    borders: Graph  # for each front, the later ranks that its rows and columns reach
    n_children: np.ndarray  # how many fronts leave it their borders, each being the latest that no other has taken
    products: float  # the products in one elimination
    n_factors: int  # the numbers that it stores
    n_pending: int  # and the most that wait at once for a later front
    widest: int


def dissect(problem: Problem, most_products: float) -> Dissection | None:
    """None if elimination would take more than this many products."""
    n_states = problem.n_states
    graph = _neighbours(problem)
    is_hub = np.diff(graph.offsets) > HUB * math.sqrt(n_states)
    order = np.concatenate([np.flatnonzero(~is_hub), np.flatnonzero(is_hub)]).astype(np.uint32)
    n_plain = n_states - int(np.count_nonzero(is_hub))
    is_start = np.zeros(n_states + 1, bool)
    is_start[[n_plain, n_states]] = True
    marks = np.where(is_hub, np.uint32(TAKEN), np.uint32(0))
    widest_cut = (3 * most_products) ** (1 / 3)
    if not _cut_up(graph, order[:n_plain], is_start, marks, np.empty((4, n_states + 2), np.uint32), widest_cut):
        return None

    rank = np.empty_like(order)
    rank[order] = np.arange(n_states, dtype=np.uint32)
    starts = np.flatnonzero(is_start)
    room = 8 * n_states
    n_pending = -1
    while n_pending < 0:  # the room doubles until it is enough
        if room > 16 * n_states + most_products / 4:
            return None
        borders = Graph(np.zeros(len(starts), np.int64), np.empty(room, np.uint32))
        n_children = np.zeros(len(starts) - 1, np.int64)
        n_pending = _find_borders(graph, order, rank, starts, borders, n_children, np.zeros((3, n_states), np.uint32))
        room *= 2
    pivots = np.diff(starts).astype(float)
    others = np.diff(borders.offsets)
    products = float((pivots * (pivots * (pivots / 3 + others) + others * (others + 2))).sum())
    n_factors = int((pivots * (pivots + others + 2)).sum())
    widest = int((pivots + others).max())
    found = Dissection(rank, starts, borders, n_children, products, n_factors, n_pending, widest)
    return found if products <= most_products else None


def _neighbours(problem: Problem) -> Graph:
    """For each state, those that it leads to or is led to from. An end is no neighbour."""
    cursors = np.zeros(problem.n_states + 2, np.int64)
    _link_both_ways(problem, np.full(problem.n_states, -1, np.int32), cursors[1:], np.empty(0, np.uint32))
    np.cumsum(cursors, out=cursors)
    states = np.empty(cursors[-1], np.uint32)
    _link_both_ways(problem, np.full(problem.n_states, -1, np.int32), cursors, states)
    return Graph(cursors[:-1], states)


@kernel
def _link_both_ways(problem: Problem, latest: np.ndarray, cursors: np.ndarray, states: np.ndarray) -> None:
    """Count each state's neighbours in cursors[state + 1], and note them in `states` if it has room."""
    for state in range(len(latest)):
        latest[state] = state
        for row in range(state * problem.n_actions, (state + 1) * problem.n_actions):
            if problem.allowed[row] and not problem.terminal[state]:
                for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + 1])):
                    other = problem.successors[k]
                    if latest[other] != state and problem.probabilities[k] > 0 and not problem.terminal[other]:
                        latest[other] = state
                        if len(states):
                            states[uint64(cursors[other + 1])] = state
                            states[uint64(cursors[state + 1])] = other
                        cursors[other + 1] += 1
                        cursors[state + 1] += 1


@inline
def _spread(
    graph: Graph, root: int, marks: np.ndarray, stamp: int, queue: np.ndarray, first: int, levels: np.ndarray
) -> int:
    """Queue from `first` on the states that the root connects to, whose marks are below the stamp.

    Level i ends at levels[i]. Gives the number of the last.
    """
    queue[first] = root
    marks[root] = stamp
    head = uint64(first)
    tail = head + uint64(1)
    level = -1
    while head < tail:  # a state is queued once at most
        level += 1
        levels[level] = stop = tail
        while head < stop:
            state = queue[head]
            head += uint64(1)
            for k in range(uint64(graph.offsets[state]), uint64(graph.offsets[state + 1])):
                other = graph.states[k]
                if marks[other] < stamp:
                    marks[other] = stamp
                    queue[tail] = other
                    tail += uint64(1)
    return level


@kernel
def _cut_up(
    graph: Graph, order: np.ndarray, is_start: np.ndarray, marks: np.ndarray, room: np.ndarray, widest_cut: float
) -> bool:
    """Rearrange the order, and mark where each front begins. Gives False on meeting too wide a cut."""
    queue = room[0]
    levels = room[1]
    firsts = room[2]  # the pieces that wait to be cut, which need not be connected
    stops = room[3]
    firsts[0] = stamp = 0
    stops[0] = len(order)
    depth = 1
    while depth:  # each cut takes a state at least
        depth -= 1
        begin = first = int64(firsts[depth])
        end = int64(stops[depth])
        stamp += 2
        for index in range(begin, end):
            if marks[order[index]] >= stamp - 1:
                continue
            level = _spread(graph, int64(order[index]), marks, stamp - 1, queue, first, levels)
            stop = int64(levels[level])
            cut = first
            size = stop - first
            if size > LEAF:
                best = np.inf
                for level in range(1, _spread(graph, int64(queue[stop - 1]), marks, stamp, queue, first, levels)):
                    width = int64(levels[level]) - int64(levels[level - 1])
                    score = width / ((levels[level - 1] - first) * (stop - levels[level]))
                    if score < best:
                        best = score
                        cut = int64(levels[level - 1])
                        size = width
            if size > widest_cut:
                return False
            for k in range(size):  # the cut changes places with the last states
                state = levels[k] = queue[cut + k]
                marks[state] = TAKEN
            for k in range(cut + size, stop):
                queue[k - size] = queue[k]
            for k in range(size):
                queue[stop - size + k] = levels[k]
            is_start[stop - size] = True
            firsts[depth] = first
            stops[depth] = stop - size
            depth += stop - size > first
            first = stop
        for index in range(begin, end):
            order[index] = queue[index]
    return True


@kernel
def _find_borders(
    graph: Graph,
    order: np.ndarray,
    rank: np.ndarray,
    starts: np.ndarray,
    borders: Graph,
    n_children: np.ndarray,
    room: np.ndarray,
) -> int:
    """Gives the most numbers that wait at once for a later front, or −1 if the borders need more room."""
    latest = room[0]  # for each rank, the end of the latest front whose border holds it
    waiting = room[1]
    nearest = room[2]  # the lowest rank in the border of each that waits
    offsets, states = borders
    depth = end = n_pending = most_pending = 0
    for front in range(len(n_children)):
        stop = starts[front + 1]
        if end + len(order) - stop > len(states):
            return -1
        for index in range(starts[front], stop):
            for k in range(graph.offsets[order[index]], graph.offsets[order[index] + 1]):
                other = rank[graph.states[k]]
                if other >= stop and latest[other] != stop:
                    latest[other] = stop
                    states[end] = other
                    end += 1
        while depth and nearest[depth - 1] < stop:
            depth -= 1
            child = waiting[depth]
            n_children[front] += 1
            n_pending -= (offsets[child + 1] - offsets[child]) * (offsets[child + 1] - offsets[child] + 2)
            for k in range(offsets[child], offsets[child + 1]):
                other = states[k]
                if other >= stop and latest[other] != stop:
                    latest[other] = stop
                    states[end] = other
                    end += 1
        offsets[front + 1] = end
        size = end - offsets[front]
        if size:
            waiting[depth] = front
            nearest[depth] = len(order)
            for k in range(offsets[front], end):
                nearest[depth] = min(nearest[depth], states[k])
            depth += 1
            n_pending += size * (size + 2)
            most_pending = max(most_pending, n_pending)
    return most_pending
