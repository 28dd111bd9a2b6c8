"""Searches over a model's graph, whose edges are the possible outcomes of allowed actions."""

from typing import NamedTuple

import numpy as np
from numba import uint32, uint64

from fastq.model import MDP
from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem, forms_of

UNSEEN = -1


class Graph(NamedTuple):
    """The neighbours of state s are states[offsets[s] : offsets[s + 1]]."""

    offsets: np.ndarray
    states: np.ndarray


def predecessors(problem: Problem, shift: int = 0) -> Graph:
    """For each state, the other states that can move to it. Successors count as their number shifted right."""
    n_states = problem.n_states
    cursors = np.zeros(n_states + 1, np.int64)
    _link(problem, shift, np.full(n_states, UNSEEN, np.int32), cursors, np.empty(0, np.uint32))
    offsets = np.cumsum(cursors)
    states = np.empty(offsets[-1], np.uint32)
    cursors = np.append(0, offsets[:-1])
    _link(problem, shift, np.full(n_states, UNSEEN, np.int32), cursors, states)
    return Graph(offsets, states)


@kernel
def _link(problem: Problem, shift: int, latest: np.ndarray, cursors: np.ndarray, states: np.ndarray) -> None:
    """Count each state's predecessors in cursors[state + 1], and note them in `states` if it has room."""
    for state in range(len(latest)):
        if problem.terminal[state]:
            continue
        latest[state] = state
        for row in range(state * problem.n_actions, (state + 1) * problem.n_actions):
            if problem.allowed[uint64(row)]:
                for k in range(uint64(problem.offsets[uint64(row)]), uint64(problem.offsets[uint64(row + 1)])):
                    successor = uint32(problem.successors[k] >> shift)
                    if latest[successor] != state and problem.probabilities[k] > 0:
                        latest[successor] = state
                        if len(states):
                            states[uint64(cursors[successor + 1])] = state
                        cursors[successor + 1] += 1


class Search:
    """A breadth-first search that can go on from more sources or over another graph."""

    def __init__(self, sources: np.ndarray) -> None:
        self.rank = np.full(len(sources), UNSEEN, np.int32)  # when each state was found
        self.order = np.empty(len(sources), np.uint32)  # the states in that order
        self.found = 0
        self.add(sources)

    def add(self, sources: np.ndarray) -> None:
        """Count the states of a bool [S] as found."""
        new = np.flatnonzero(sources & (self.rank == UNSEEN))
        self.order[self.found : self.found + len(new)] = new
        self.rank[new] = np.arange(self.found, self.found + len(new))
        self.found += len(new)

    def spread(self, graph: Graph, first: int = 0) -> int:
        """Find all that can be reached from the states of rank `first` or later, and give the number of levels."""
        self.found, levels = _spread(*graph, self.rank, self.order, first, self.found)
        return levels

    @property
    def seen(self) -> np.ndarray:
        return self.rank != UNSEEN


@kernel
def _spread(
    offsets: np.ndarray, states: np.ndarray, rank: np.ndarray, order: np.ndarray, head: int, tail: int
) -> tuple[int, int]:
    levels = 0
    while head < tail:  # a state is queued once at most
        level = range(head, tail)
        head = tail
        levels += 1
        for index in level:
            for k in range(uint64(offsets[order[index]]), uint64(offsets[order[index] + 1])):
                if rank[states[k]] == UNSEEN:
                    rank[states[k]] = tail
                    order[tail] = states[k]
                    tail += 1
    return tail, levels


def search_back(problem: Problem, targets: np.ndarray) -> Search:
    """The states that can reach one of the targets, nearest first."""
    search = Search(targets)
    search.spread(predecessors(problem))
    return search


def reachable_from(problem: Problem, sources: np.ndarray) -> np.ndarray:
    """Which states can be reached from those of a bool [S], themselves included. Both may omit an added state."""
    possible = np.repeat(problem.live, np.diff(problem.offsets)) & (problem.probabilities > 0)
    offsets = np.append(0, np.cumsum(possible))[problem.offsets[:: problem.n_actions]]
    search = Search(np.pad(sources, (0, problem.n_states - len(sources))))
    search.spread(Graph(offsets, problem.successors[possible]))
    return search.seen[: len(sources)]


def reachable(mdp: MDP) -> np.ndarray:
    """Which states an agent can be in when it acts, as bool [S]: those not terminal that `start` can lead to."""
    return reachable_from(forms_of(mdp).sparse, mdp.start > 0) & ~mdp.terminal


def endless_states(mdp: MDP) -> np.ndarray:
    """The states that `start` can lead to, and from which no policy can end the episode. A time limit is ignored."""
    problem = forms_of(mdp).sparse
    can_end = search_back(problem, problem.terminal).seen[: mdp.n_states]
    return np.flatnonzero(reachable(mdp) & ~can_end)


def extend_policy(problem: Problem, search: Search, policy: np.ndarray) -> None:
    """Add the states that can reach those already found, and lead them there."""
    first = search.found
    search.spread(predecessors(problem))
    _head_back(problem, search.rank, search.order[first : search.found], policy)


@kernel
def _head_back(problem: Problem, rank: np.ndarray, states: np.ndarray, policy: np.ndarray) -> None:
    """In these states, take the action most likely to move to a state that was found earlier."""
    for state in states:
        best = 0.0
        for action in range(problem.n_actions):
            row = state * problem.n_actions + action
            chance = 0.0
            if problem.allowed[row]:
                for k in range(problem.offsets[row], problem.offsets[row + 1]):
                    if UNSEEN < rank[problem.successors[k]] < rank[state]:
                        chance += problem.probabilities[k]
            if chance > best:
                best = chance
                policy[state] = action
