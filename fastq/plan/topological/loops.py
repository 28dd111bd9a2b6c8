"""States of a component that the graph alone shows to have one value. Each such set is solved as one state.

Among them a policy may linger for ever, or all but. Only equal values let the proof see that this costs nothing.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.components import Components, Edges, find_components
from fastq.plan.topological.part import OUTSIDE, Part, exit_value, leaves, outcomes_of_row, rows_of_state


class Scratch(NamedTuple):
    """Working space for searches within a component."""

    edges: Edges  # over the part's own successors and weights
    rewards: np.ndarray  # those of `edges`, to write to
    found: Components
    states: np.ndarray  # 0, 1, 2, ...
    listed: np.ndarray  # some of the states
    labels: np.ndarray  # a number for each state
    kept: np.ndarray  # a flag for each row


@inline
def search(scratch: Scratch, n_states: int) -> None:
    """Find the components of `scratch.edges`."""
    first, last, successors, weights, rewards, gamma = scratch.edges
    edges = Edges(first[: n_states + 1], last, successors, weights, rewards, gamma)
    find_components(edges, scratch.states[: n_states + 1], scratch.found)


@kernel
def merge_free_loops(members: np.ndarray, part: Part, scratch: Scratch) -> bool:
    """If there are free loops, give each one position and reorder the members. The part must then be loaded again."""
    n_states = len(members)
    n_listed = int64(0)
    for state in range(1, n_states + 1):
        is_free = False
        for row in rows_of_state(part, state):
            scratch.kept[row] = part.gains[row] == 0 and not leaves(part, row)
            is_free |= scratch.kept[row]
        scratch.labels[state] = is_free
        scratch.listed[n_listed] = state
        n_listed += is_free
    is_searched = False
    while True:  # each round but the last drops a row
        n_listed, has_dropped = _drop_leaving_rows(part, scratch, n_listed)
        if is_searched and not has_dropped:
            break
        if n_listed == 0:
            return False
        _label_components(part, scratch, n_states)
        is_searched = True

    order = scratch.found.order
    end = scratch.found.end
    position = OUTSIDE
    for index in range(1, n_states + 1):
        position += end[order[index]] != end[order[index - 1]]
        state = scratch.listed[index] = members[order[index] - 1]
        part.position[state] = position
    for index in range(n_states):
        members[index] = scratch.listed[index + 1]
    return True


@kernel
def merge_sure_winners(members: np.ndarray, part: Part, scratch: Scratch, tolerance: float) -> bool:
    """The same for the states that can surely take the best way out for nothing, in a part with no free loops."""
    n_states = int64(part.position[members[-1]])
    best = -np.inf
    for row in range(uint64(part.rows[n_states + 1])):
        if leaves(part, row):
            best = max(best, exit_value(part, row))
        elif part.gains[row] > 0:
            return False
    if best < 0:
        return False
    scratch.labels[OUTSIDE] = 1
    for state in range(1, n_states + 1):
        scratch.labels[state] = 1
        scratch.listed[state - 1] = state
        for row in rows_of_state(part, state):
            is_best = leaves(part, row) and exit_value(part, row) >= best * (1 - tolerance / 2)
            scratch.kept[row] = is_best or (part.gains[row] == 0 and not leaves(part, row))
    if _drop_leaving_rows(part, scratch, n_states)[0] < 2:
        return False

    position = 1
    for state in range(1, n_states + 1):  # each label becomes the new position, which is 1 for the winners
        position += not scratch.labels[state]
        scratch.labels[state] = 1 if scratch.labels[state] else position
    n_winners = 0
    at = len(members)
    for index in range(len(members) - 1, -1, -1):
        state = members[index]
        part.position[state] = scratch.labels[part.position[state]]
        if part.position[state] == 1:
            scratch.listed[n_winners] = state
            n_winners += 1
        else:
            at -= 1
            members[at] = state
    for index in range(n_winners):
        members[index] = scratch.listed[n_winners - 1 - index]
    return True


@kernel
def _drop_leaving_rows(part: Part, scratch: Scratch, n_listed: int) -> tuple[int, bool]:
    """Drop the rows that lead to another label, until none does. A state left without rows has the label 0."""
    listed = scratch.listed
    labels = scratch.labels
    has_dropped = False
    first = 0
    step = 1
    count = -1
    while count != n_listed and n_listed:  # each round but the last unlists a state, and they run in turn each way
        count = n_listed
        n_listed = 0
        for turn in range(count):
            state = listed[uint64(first + turn * step)]
            is_free = False
            for row in rows_of_state(part, state):
                if scratch.kept[row]:
                    stays = True
                    for k in outcomes_of_row(part, row):
                        stays &= labels[part.successors[k]] == labels[state]
                    scratch.kept[row] = stays
                    is_free |= stays
                    has_dropped |= not stays
            labels[state] *= is_free
            listed[uint64(first + n_listed * step)] = state
            n_listed += is_free
        first += (n_listed - 1) * step
        step = -step
    lowest = min(first, first + (n_listed - 1) * step)
    for index in range(n_listed):
        listed[index] = listed[lowest + index]
    return n_listed, has_dropped


@inline
def _label_components(part: Part, scratch: Scratch, n_states: int) -> None:
    """Label the listed states by their components over the kept rows. The other rows lose their weights."""
    for state in range(1, n_states + 1):
        scratch.edges.first[state] = part.offsets[part.rows[state]]
        scratch.edges.last[state] = part.offsets[part.rows[state + 1]]
        for row in rows_of_state(part, state):
            if not scratch.kept[row]:
                for k in outcomes_of_row(part, row):
                    part.weights[k] = 0.0
    search(scratch, n_states)
    for state in range(1, n_states + 1):
        if scratch.labels[state]:
            scratch.labels[state] = scratch.found.end[state]
