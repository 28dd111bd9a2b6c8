"""The fate of each state of a strongly connected component under its tied rows, and the lowest rows that keep to it.

The states are sorted by searches back from the ways out: first those from which an episode can surely end, then those
from which it may. The others come to rest.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from fastq.plan.compiling import inline

# A state's fate, which is open until its component is sorted. They are bits, so that a set of fates is a number.
OPEN = 0
NEVER = 1
MAY = 2
SURE = 4
RESTS = 8  # beside the fates that a row leads to: its state may rest
PENDING = 16  # in place of a fate: the state arrives, but not by its lowest row


class TiedRows(NamedTuple):
    """The tied rows of one component, and their links to its other states. All are numbered anew, links from 1."""

    rows: np.ndarray  # the rows of state i are rows[i] : rows[i + 1]
    latest: np.ndarray  # for each state, the last link to it, or 0
    owners: np.ndarray  # for each row, its state
    actions: np.ndarray
    exits: np.ndarray  # the set of the known fates that it may lead to
    links: np.ndarray  # the links of row r are links[r] : links[r + 1]
    sources: np.ndarray  # for each link, its row
    targets: np.ndarray
    earlier: np.ndarray  # and the link before it to the same state


class Sorting(NamedTuple):
    fates: np.ndarray  # for each state of the component
    choices: np.ndarray  # its row
    n_usable: np.ndarray
    visits: np.ndarray  # the number of the latest search that met it
    queue: np.ndarray
    usable: np.ndarray  # for each row, whether it keeps to the fate in question
    counters: np.ndarray  # the searches so far, and the links that may still be read to lower actions


@inline
def sort_by_fate(graph: TiedRows, sorting: Sorting, n_states: int) -> bool:
    """Give each state its fate and its row. Gives whether all have one."""
    n_left = n_states
    fate = int64(SURE)
    while fate and n_left:
        goal = fate | SURE if fate > NEVER else NEVER | RESTS
        for i in range(n_states):
            count = 0
            for row in range(graph.rows[i], graph.rows[i + 1]):
                exits = graph.exits[row]
                moves = graph.links[row + 1] > graph.links[row] or exits & goal > 0
                sorting.usable[row] = (
                    moves and sorting.fates[i] == OPEN and not (fate == SURE and exits & (MAY | NEVER))
                )
                count += sorting.usable[row]
            sorting.n_usable[i] = count
            sorting.visits[i] = sorting.counters[0] if count else 0

        while True:  # each round but the last rules out a state
            n_possible = _rule_out(graph, sorting, n_states) if fate == SURE else 0
            n_lowest, n_found = _search_back(graph, sorting, n_states, goal)
            if n_found >= n_possible:
                break
        _lower_one_by_one(graph, sorting, n_states, n_lowest, n_found, goal)
        for index in range(n_found):
            sorting.fates[sorting.queue[index]] = fate
        n_left -= n_found
        for index in range(n_found if n_left else 0):
            link = graph.latest[sorting.queue[index]]
            while link:
                graph.exits[graph.sources[link]] |= MAY
                link = graph.earlier[link]
        fate >>= 1
    return n_left == 0


@inline
def _rule_out(graph: TiedRows, sorting: Sorting, n_states: int) -> int:
    """Drop the rows that risk a state which the latest search missed, or which has none left. Counts the others."""
    queue = sorting.queue
    tail = 0
    for i in range(n_states):
        if sorting.visits[i] != sorting.counters[0] or sorting.n_usable[i] == 0:
            sorting.n_usable[i] = 0
            queue[tail] = i
            tail += 1
    head = 0
    while head < tail:  # a state is queued once at most
        link = graph.latest[queue[head]]
        head += 1
        while link:
            row = graph.sources[link]
            owner = graph.owners[row]
            if sorting.usable[row] and sorting.n_usable[owner] > 0:
                sorting.usable[row] = False
                sorting.n_usable[owner] -= 1
                queue[tail] = owner
                tail += sorting.n_usable[owner] == 0
            link = graph.earlier[link]
    return n_states - tail


@inline
def _search_back(graph: TiedRows, sorting: Sorting, n_states: int, goal: int) -> tuple[int, int]:
    """Queue the states that can arrive: first those that do by their lowest usable rows, and then by any.

    Gives the number of the first kind, and of both.
    """
    _, choices, n_usable, visits, queue, usable, counters = sorting
    counters[0] += 1
    stamp = counters[0]
    n_open = 0
    for i in range(n_states):
        if n_usable[i] > 0:
            n_open += 1
            row = graph.rows[i]
            while not usable[row]:
                row += 1
            choices[i] = row
    tail = n_lowest = 0
    for takes_any in range(2):
        n_lowest = tail
        if tail == n_open:
            break
        for row in range(graph.rows[n_states]):
            owner = graph.owners[row]
            is_new = graph.exits[row] & goal and n_usable[owner] > 0 and visits[owner] != stamp
            if is_new and usable[row] and (takes_any or row == choices[owner]):
                choices[owner] = row
                visits[owner] = stamp
                queue[tail] = owner
                tail += 1
        head = 0
        while head < tail:  # a state is queued once at most
            link = graph.latest[queue[head]]
            head += 1
            while link:
                source = graph.sources[link]
                owner = graph.owners[source]
                is_new = visits[owner] != stamp and n_usable[owner] > 0
                if is_new and usable[source] and (takes_any or source == choices[owner]):
                    choices[owner] = source
                    visits[owner] = stamp
                    queue[tail] = owner
                    tail += 1
                link = graph.earlier[link]
    return n_lowest, tail


@inline
def _lower_one_by_one(graph: TiedRows, sorting: Sorting, n_states: int, first: int, last: int, goal: int) -> None:
    """Lower the row of one state of queue[first:last] at a time, as long as it still arrives. Then all others do."""
    fates, choices, stack, visits, queue, usable, counters = sorting
    arrives = counters[0]  # the stamp of the states whose lowest rows arrive
    for index in range(first, last):
        fates[queue[index]] = PENDING
    is_lowered = first < last
    while is_lowered and counters[1] > 0:  # each round but the last lowers a row
        is_lowered = False
        for source in range(n_states):
            for lower in range(graph.rows[source], choices[source] if fates[source] == PENDING else 0):
                if not usable[lower] or counters[1] <= 0:
                    continue
                previous = choices[source]
                choices[source] = lower
                counters[0] += 1
                visits[source] = counters[0]
                stack[0] = source
                depth = 1
                is_there = False
                while depth and not is_there:  # a state is put on the stack once at most
                    depth -= 1
                    row = choices[stack[depth]]
                    is_there = graph.exits[row] & goal > 0
                    for link in range(graph.links[row], graph.links[row + 1]):
                        target = graph.targets[link]
                        counters[1] -= 1
                        if fates[target] != PENDING:
                            is_there |= visits[target] == arrives
                        elif visits[target] != counters[0]:
                            visits[target] = counters[0]
                            stack[depth] = target
                            depth += 1
                if is_there:
                    is_lowered = True
                    break
                choices[source] = previous
