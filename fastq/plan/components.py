"""Strongly connected components by Tarjan's algorithm, in a form that kernels can call for policy after policy."""

from typing import NamedTuple

import numpy as np

from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem

NEW, DONE = 0, 2**32 - 1


class Edges(NamedTuple):
    """The outcomes of state s lie at first[s] : last[s]. Those with probability 0 are no edges."""

    first: np.ndarray  # uint64 [S]
    last: np.ndarray  # uint64 [S]
    successors: np.ndarray
    probabilities: np.ndarray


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
    return Edges(offsets[:-1], offsets[1:], problem.successors, problem.probabilities)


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
        state, depth = root, 0
        while depth >= 0:  # each state is entered once, and left once
            if low[state] == NEW:
                open_states[n_open] = path[depth] = state
                n_open += 1
                low[state] = arrival[depth] = n_open
                cursor[depth] = edges.first[state]
            lowest, descends = low[state], False
            for k in range(cursor[depth], edges.last[state]):
                if edges.probabilities[k] > 0:
                    mark = low[edges.successors[k]]
                    if mark == NEW:
                        cursor[depth], descends = k, True  # the edge is read again on the way back
                        break
                    lowest = mark if mark < lowest else lowest
            low[state] = lowest
            if descends:
                state, depth = edges.successors[cursor[depth]], depth + 1
                continue
            if lowest == arrival[depth]:
                stop = n_done + n_open - lowest + 1
                while n_done < stop:
                    n_open -= 1
                    member = order[n_done] = open_states[n_open]
                    low[member], end[member] = DONE, stop
                    n_done += 1
            depth -= 1
            state = path[depth]
    return n_done
