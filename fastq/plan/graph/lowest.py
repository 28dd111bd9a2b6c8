"""For γ = 1: of the actions that tie, the lowest with which episodes end as surely as they can.

Components are taken in turn, each after those that it leads to, whose fates are then known.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastq.plan.compiling import kernel
from fastq.plan.graph.components import Components, prefetch_ahead
from fastq.plan.graph.fates import MAY, NEVER, OPEN, RESTS, SURE, Sorting, TiedRows, sort_by_fate
from fastq.plan.graph.search import Search, extend_policy
from fastq.plan.problem import Problem
from fastq.plan.sweeps import chances_of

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


def lowest_that_end(problem: Problem, found: Components | None, ties: Ties, effort: int) -> Ending | None:
    """None if from some state the tied rows neither end nor come to rest.

    Where the lowest actions loop, it reads up to `effort` outcomes to find the next lowest. Without its components
    the model is taken as one, which is slower but has less to compile.
    """
    policy = ties.lowest.copy()
    fates = np.int8(SURE) * problem.terminal + np.int8(NEVER) * ties.must_rest
    if found is None:
        members = np.flatnonzero(~problem.terminal).astype(np.uint32)
        places = (np.cumsum(~problem.terminal) - 1).astype(np.uint32)
        is_chosen = _choose_together(problem, members, ties, fates, policy, places, *_room(problem, ties, effort))
        return Ending(policy, fates) if is_chosen else None
    done = _choose_plain_ones(problem, found.order, found.end, ties, fates, policy, 0)
    if STUCK < done < len(policy):
        order, places = _sorted_within_components(found)
        done = _choose(problem, order, found.end, ties, fates, policy, done, places, *_room(problem, ties, effort))
    return None if done == STUCK else Ending(policy, fates)


def _room(problem: Problem, ties: Ties, effort: int) -> tuple[TiedRows, Sorting]:
    """Pages that are never touched cost nothing."""
    by_state = np.empty((7, problem.n_states + 1), np.uint32)
    by_row = np.empty((4, np.count_nonzero(ties.rows) + 1), np.uint32)
    by_link = np.empty((3, len(problem.probabilities) + 1), np.uint32)
    fates, choices, n_usable, visits, queue = by_state[2:]
    sorting = Sorting(fates, choices, n_usable, visits, queue, np.empty(by_row.shape[1], bool), np.array([0, effort]))
    return TiedRows(*by_state[:2], *by_row, *by_link), sorting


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
    for state in range(len(end) - 1, -1, -1):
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
    graph: TiedRows,
    sorting: Sorting,
) -> int:
    """Choose in the component that begins at `done`, and in all later ones."""
    while STUCK < done < len(order):  # each round moves on by a component
        stop = int64(end[order[done]])
        if not _choose_together(problem, order[done:stop], ties, fates, policy, places, graph, sorting):
            return STUCK
        done = _choose_plain_ones(problem, order, end, ties, fates, policy, stop)
    return done


@kernel
def _choose_together(
    problem: Problem,
    members: np.ndarray,
    ties: Ties,
    fates: np.ndarray,
    policy: np.ndarray,
    places: np.ndarray,
    graph: TiedRows,
    sorting: Sorting,
) -> bool:
    """Choose in these states, whose places follow one another, and which lead to no other open state."""
    n_states = len(members)
    n_rows = 0
    n_links = 1
    for i in range(n_states):
        graph.latest[i] = sorting.visits[i] = sorting.fates[i] = OPEN
    for i in range(n_states):
        state = members[i]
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
                        target = graph.targets[n_links] = places[successor] - places[members[0]]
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

    if not sort_by_fate(graph, sorting, n_states):
        return False
    for i in range(n_states):
        fates[members[i]] = sorting.fates[i]
        policy[members[i]] = graph.actions[sorting.choices[i]]
    return True
