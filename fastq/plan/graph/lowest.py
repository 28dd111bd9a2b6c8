"""For γ = 1: of the actions that tie, the lowest with which episodes end as surely as they can.

Components are taken in turn, each after those that it leads to. Its states are sorted by their fate under the tied
rows: first those from which an episode can surely end, then those from which it may. The others come to rest.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.components import Components, prefetch_ahead
from fastq.plan.graph.search import Search, extend_policy
from fastq.plan.problem import Problem
from fastq.plan.sweeps import chances_of

# A state's fate, which is open until its component is sorted. They are bits, so that a set of fates is a number.
OPEN = 0
NEVER = 1
MAY = 2
SURE = 4
RESTS = 8  # beside the fates that a row leads to: its state may rest
PENDING = 16  # in place of a fate: the state arrives, but not by its lowest row
STUCK = -1  # in place of a count, where the tied rows neither end nor come to rest


class Ties(NamedTuple):
    rows: np.ndarray  # bool [S*A]
    lowest: np.ndarray  # [S]: the lowest tied action
    may_rest: np.ndarray  # bool [S]: where staying for ever is as good as anything
    may_loop: np.ndarray  # bool [S]: false where no endless loop of tied rows can pass
    must_rest: np.ndarray  # bool [S]: true only where no tied rows end, and all of them keep to such states


class Ending(NamedTuple):
    policy: np.ndarray
    fates: np.ndarray


class _Graph(NamedTuple):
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


class _Sorting(NamedTuple):
    fates: np.ndarray  # for each state of the component
    choices: np.ndarray  # its row
    n_usable: np.ndarray
    visits: np.ndarray  # the number of the latest search that met it
    queue: np.ndarray
    usable: np.ndarray  # for each row, whether it keeps to the fate in question
    counters: np.ndarray  # the searches so far, and the links that may still be read to lower actions


def lowest_that_end(problem: Problem, found: Components, ties: Ties, effort: int) -> Ending | None:
    """None if from some state the tied rows neither end nor come to rest.

    Where the lowest actions loop, it reads up to `effort` outcomes to find the next lowest.
    """
    policy = ties.lowest.copy()
    fates = np.int8(SURE) * problem.terminal + np.int8(NEVER) * ties.must_rest
    done = _choose_plain_ones(problem, found.order, found.end, ties, fates, policy, 0)
    if STUCK < done < len(policy):
        n_states = len(policy) + 1
        n_rows = np.count_nonzero(ties.rows) + 1
        n_links = len(problem.probabilities) + 1
        sizes = n_states, n_states, n_rows, n_rows, n_rows, n_rows, n_links, n_links, n_links
        graph = _Graph(*(np.empty(size, np.uint32) for size in sizes))
        by_state = (np.empty(n_states, np.uint32) for _ in range(5))
        sorting = _Sorting(*by_state, np.empty(n_rows, bool), np.array([0, effort]))  # type: ignore[call-arg]
        order, places = _sorted_within_components(found)
        done = _choose(problem, order, found.end, ties, fates, policy, done, places, graph, sorting)
    return None if done == STUCK else Ending(policy, fates)


def heading_straight(problem: Problem, ties: Ties, ending: Ending, threads: int) -> np.ndarray:
    """A policy of tied actions that ends as surely, and takes in each state the one most likely to get nearer."""
    policy = ending.policy.copy()
    search = Search(problem.terminal)
    is_safe = chances_of(ending.fates != SURE, problem, threads) == 0
    extend_policy(problem.but(allowed=ties.rows & is_safe), search, policy)
    extend_policy(problem.but(allowed=ties.rows), search, policy)
    search.add(ties.may_rest)
    extend_policy(problem.but(allowed=ties.rows), search, policy)
    return policy


def _sorted_within_components(found: Components) -> tuple[np.ndarray, np.ndarray]:
    """An order in which a large component's rows are read as they lie in memory, and each state's place in it."""
    order = np.empty_like(found.order)
    places = np.empty_like(found.order)
    _place(found.end, np.zeros(len(order) + 1, np.uint32), order, places)
    return order, places


@kernel
def _place(end: np.ndarray, counts: np.ndarray, order: np.ndarray, places: np.ndarray) -> None:
    for state in range(len(end)):
        counts[end[state]] += 1
        places[state] = end[state] - counts[end[state]]
        order[places[state]] = state


@kernel
def _choose_plain_ones(
    problem: Problem, order: np.ndarray, end: np.ndarray, ties: Ties, fates: np.ndarray, policy: np.ndarray, done: int
) -> int:
    """Choose in single states, and where every way out has one fate. Gives where the next component begins."""
    n_actions = uint64(problem.n_actions)
    while done < len(order):  # each round moves on by a component
        state = order[uint64(done)]
        stop = int64(end[state])
        if fates[state] != OPEN:
            index = done
            while index < stop and fates[order[uint64(index)]] != OPEN:
                index += 1
            if index == stop:
                done = stop
                continue
        exits = 0
        may_loop = False
        may_all_rest = True
        for index in range(uint64(done), uint64(stop)):
            prefetch_ahead(problem, order, int64(index))
            member = order[index]
            may_loop |= ties.may_loop[member]
            may_all_rest &= ties.may_rest[member]
            for row in range(member * n_actions, member * n_actions + n_actions):
                if ties.rows[row]:
                    for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + uint64(1)])):
                        exits |= fates[problem.successors[k]] * (problem.probabilities[k] > 0)
        if exits <= NEVER and may_all_rest:
            fate = NEVER
        elif exits & (exits - 1) == 0 and not may_loop:
            fate = exits
        elif stop > done + 1:
            break
        else:
            fate = OPEN
            for action in range(problem.n_actions):
                row = state * n_actions + uint64(action)
                if ties.rows[row]:
                    exits = 0
                    for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + uint64(1)])):
                        exits |= fates[problem.successors[k]] * (problem.probabilities[k] > 0)
                    reached = MAY if exits & (exits - 1) else max(exits, NEVER * ties.may_rest[state])
                    if reached > fate:
                        fate = reached
                        policy[state] = action
        if fate == OPEN:
            return STUCK
        for index in range(uint64(done), uint64(stop)):
            fates[order[index]] = fate
        done = stop
    return done


@kernel
def _choose(
    problem: Problem,
    order: np.ndarray,
    end: np.ndarray,
    ties: Ties,
    fates: np.ndarray,
    policy: np.ndarray,
    done: int,
    places: np.ndarray,
    graph: _Graph,
    sorting: _Sorting,
) -> int:
    """Choose in the component that begins at `done`, and in all later ones."""
    while STUCK < done < len(order):  # each round moves on by a component
        n_states = end[order[done]] - done
        n_rows = 0
        n_links = 1
        for i in range(n_states):
            graph.latest[i] = sorting.visits[i] = sorting.fates[i] = OPEN
        for i in range(n_states):
            state = order[done + i]
            graph.rows[i] = n_rows
            for action in range(problem.n_actions):
                row = uint64(state * problem.n_actions + action)
                if not ties.rows[row]:
                    continue
                exits = 0
                graph.links[n_rows] = n_links
                for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + uint64(1)])):
                    successor = problem.successors[k]
                    if problem.probabilities[k] > 0 and successor != state:
                        exits |= fates[successor]
                        if fates[successor] == OPEN:
                            target = graph.targets[n_links] = places[successor] - done
                            graph.sources[n_links] = n_rows
                            graph.earlier[n_links] = graph.latest[target]
                            graph.latest[target] = n_links
                            n_links += 1
                graph.owners[n_rows] = i
                graph.actions[n_rows] = action
                graph.exits[n_rows] = exits | RESTS * ties.may_rest[state]
                n_rows += 1
        graph.rows[n_states] = n_rows
        graph.links[n_rows] = n_links

        if not _sort(graph, sorting, n_states):
            return STUCK
        for i in range(n_states):
            fates[order[done + i]] = sorting.fates[i]
            policy[order[done + i]] = graph.actions[sorting.choices[i]]
        done = _choose_plain_ones(problem, order, end, ties, fates, policy, done + n_states)
    return done


@inline
def _sort(graph: _Graph, sorting: _Sorting, n_states: int) -> bool:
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
        _lower_one_by_one(graph, sorting, n_lowest, n_found, goal)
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
def _rule_out(graph: _Graph, sorting: _Sorting, n_states: int) -> int:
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
def _search_back(graph: _Graph, sorting: _Sorting, n_states: int, goal: int) -> tuple[int, int]:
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
def _lower_one_by_one(graph: _Graph, sorting: _Sorting, first: int, last: int, goal: int) -> None:
    """Lower the row of one state of queue[first:last] at a time, as long as it still arrives. Then all others do."""
    fates, choices, stack, visits, queue, usable, counters = sorting
    arrives = counters[0]  # the stamp of the states whose lowest rows arrive
    for index in range(first, last):
        fates[queue[index]] = PENDING
    is_lowered = True
    while is_lowered and counters[1] > 0:  # each round but the last lowers a row
        is_lowered = False
        for index in range(first, last):
            source = queue[index]
            for lower in range(graph.rows[source], choices[source]):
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
