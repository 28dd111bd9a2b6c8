"""The exact values of a sparse chain, by eliminating its states one strongly connected component at a time.

Chains that are nearly acyclic, or whose components are narrow (queues, cycles, small grids), cost a few operations a
state, far less than a general sparse solver spends on setting up. Pivots are sums of probabilities, never differences
(Grassmann, Taksar and Heyman), so no digits are lost as γ nears 1. A wide component is left to the caller.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from fastq.plan.bounds import TINY
from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.components import Components, Edges
from fastq.runtime.memory import memory_limit

WIDEST = 64  # the bandwidth past which other solvers are faster
SPARSE_EFFORT = 100  # operations for each state, within which the order of the search will do
THIN = 12  # outcomes in a row, up to which that order is worth a try
NEGLIGIBLE_GAIN = 1e-100  # a larger reward, collected for longer than float64 can count, adds up to infinity


class Workspace(NamedTuple):
    """Row i of a component's equations reads: v[i] = gain[i] + Σ weight·v[column], over columns after i."""

    position: np.ndarray  # [S]: each state's row in its component
    earlier: np.ndarray  # the earlier columns in the row being reduced, in descending order
    later: np.ndarray  # and the others
    gain: np.ndarray
    leak: np.ndarray  # the chance of leaving the component, discounting included
    row: np.ndarray  # the row being reduced, spread out; all zero between rows
    offsets: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    effort: int  # the most operations to spend on a state, on average


def workspace(n_states: int, n_outcomes: int, width: int = WIDEST) -> Workspace:
    """Room for components up to this bandwidth. Pages that are never touched cost nothing."""
    most = 2 * n_outcomes + 2**24 if width <= WIDEST else int(min(memory_limit() / 24, 2**32))
    room = min(2 * width * n_states, most)
    position, earlier, later = np.empty((3, n_states), np.uint32)
    gain, leak, row = np.empty((3, n_states))
    offsets = np.empty(n_states + 1, np.uint64)
    columns = np.empty(room, np.uint32)
    return Workspace(position, earlier, later, gain, leak, row, offsets, columns, np.empty(room), width**2)


@kernel
def eliminate(edges: Edges, found: Components, first: int, last: int, work: Workspace, v: np.ndarray) -> int:
    """Fill in v for found.order[first:last]. Gives `last`, or where the first component that it cannot solve begins.

    A state with no outcomes is worth its reward.
    """
    while first < last:  # each round moves on by a component
        state = found.order[first]
        stop = int64(found.end[state])
        if stop == first + 1:
            v[state] = _lone_value(edges, state, v)
        else:
            members = found.order[first:stop]
            is_banded = False
            while True:  # twice at most
                gains, losses, leaks = _set_up(edges, found.end, members, work, v)
                if not leaks and gains > 0 > losses:
                    return first
                if not leaks or gains == np.inf or not losses > -np.inf:
                    shared = gains + losses if leaks else _forever(gains + losses)
                    for member in members:
                        v[member] = shared
                    break
                is_thin = edges.last[state] - edges.first[state] <= THIN
                if (is_banded or is_thin) and _reduce(edges, found.end, members, work, is_banded):
                    _substitute(members, work, v)
                    break
                # The order of the search suits loops that pass through a few states, and breadth first suits a band.
                if is_banded or _number_breadth_first(edges, found.end, members, work) > work.effort * len(members):
                    return first
                is_banded = True
        first = stop
    return first


@inline
def _forever(reward: float) -> float:
    return reward * np.inf if reward else 0.0


@inline
def _lone_value(edges: Edges, state: int, v: np.ndarray) -> float:
    future = away = 0.0
    stays = False
    for k in range(edges.first[state], edges.last[state]):
        if edges.probabilities[k] > 0:
            if edges.successors[k] == state:
                stays = True
            else:
                future += edges.probabilities[k] * v[edges.successors[k]]
                away += edges.probabilities[k]
    gain = edges.rewards[state] + edges.gamma * future
    if not stays:
        return gain
    leak = (1 - edges.gamma) + edges.gamma * away
    return gain / leak if leak else _forever(gain)


@inline
def _set_up(
    edges: Edges, end: np.ndarray, members: np.ndarray, work: Workspace, v: np.ndarray
) -> tuple[float, float, bool]:
    """Give each member its row. Gives the sums of the positive and of the other gains, and whether anything leaks."""
    gains = losses = 0.0
    leaks = False
    for i in range(len(members)):
        state = members[i]
        work.position[state] = i
        work.row[i] = future = away = 0.0
        for k in range(edges.first[state], edges.last[state]):
            successor = edges.successors[k]
            if end[successor] != end[state] and edges.probabilities[k] > 0:
                future += edges.probabilities[k] * v[successor]
                away += edges.probabilities[k]
        gain = work.gain[i] = edges.rewards[state] + edges.gamma * future
        leak = work.leak[i] = (1 - edges.gamma) + edges.gamma * away
        gains += gain if gain > 0 else 0.0
        losses += 0.0 if gain > 0 else gain
        leaks |= leak > 0
    return gains, losses, leaks


@inline
def _number_breadth_first(edges: Edges, end: np.ndarray, members: np.ndarray, work: Workspace) -> float:
    """From the last row up, which keeps each row's earlier columns close to it. Gives the cost of reducing them."""
    size = len(members)
    for i in range(size - 1):
        work.position[members[i]] = size
    numbered = size - 1
    cost = 0.0
    for i in range(size - 1, -1, -1):
        state = members[i]
        for k in range(edges.first[state], edges.last[state]):
            successor = edges.successors[k]
            if end[successor] == end[state] and work.position[successor] == size and edges.probabilities[k] > 0:
                numbered -= 1
                work.position[successor] = numbered
                members[numbered] = successor
        cost += (i - numbered) * (i - numbered)
    return cost


@inline
def _list(work: Workspace, i: int, column: int, n_earlier: int, n_later: int) -> tuple[int, int]:
    """Note a column that is new to row i, and give the new numbers of its earlier and later ones."""
    if column > i:
        work.later[uint64(n_later)] = column
        return n_earlier, n_later + 1
    at = n_earlier
    while at > 0 and work.earlier[uint64(at - 1)] < column:
        work.earlier[uint64(at)] = work.earlier[uint64(at - 1)]
        at -= 1
    work.earlier[uint64(at)] = column
    return n_earlier + 1, n_later


@inline
def _reduce(edges: Edges, end: np.ndarray, members: np.ndarray, work: Workspace, is_banded: bool) -> bool:
    """Rid each row in turn of its earlier columns. Gives False if the rows fill in too much, or all underflow."""
    position, earlier, later, gains, leaks, row, offsets, columns, weights, _ = work
    n_stored = offsets[0] = n_later = int64(0)
    budget = work.effort * len(members) if is_banded else len(members) + 4096
    # The rows of a band are alike. So it keeps one list of later columns, flagged in `earlier`, and scans the rest.
    for i in range(len(members) if is_banded else 0):
        earlier[i] = False
    for i in range(len(members)):
        state = members[i]
        n_earlier = int64(0)
        j = i
        row[i] = 1.0  # so that it is never listed
        for k in range(edges.first[state], edges.last[state]):
            weight = edges.gamma * edges.probabilities[k]
            if end[edges.successors[k]] == end[state] and weight > 0:
                column = position[edges.successors[k]]
                j = min(j, column)
                if is_banded and column > i and not earlier[column]:
                    earlier[column] = True
                    later[n_later] = column
                    n_later += 1
                elif not is_banded and row[column] == 0:
                    n_earlier, n_later = _list(work, i, column, n_earlier, n_later)
                row[column] += weight
        budget += SPARSE_EFFORT - n_later

        gain = gains[i]
        leak = leaks[i]
        while j < i:  # each round takes a later column than the last
            weight = row[uint64(j)]
            row[uint64(j)] = 0.0
            outcomes = range(offsets[uint64(j)], offsets[uint64(j + (weight != 0))])
            budget -= 1 + n_earlier + int64(len(outcomes))
            if weight != 0:
                gain += weight * gains[uint64(j)]
                leak += weight * leaks[uint64(j)]
            if is_banded:
                for k in outcomes:
                    row[columns[k]] += weight * weights[k]
                j += 1
                continue
            n_earlier -= 1
            for k in outcomes:
                if row[columns[k]] == 0 and weight * weights[k] != 0:
                    n_earlier, n_later = _list(work, i, columns[k], n_earlier, n_later)
                row[columns[k]] += weight * weights[k]
            j = earlier[uint64(n_earlier - 1)] if n_earlier else i
        if budget < 0 or n_stored + n_later > len(columns):
            return False

        row[i] = 0.0
        pivot = leak
        for index in range(n_later):
            pivot += row[later[index]]
        if pivot < TINY:  # the chance of moving on has underflowed
            if abs(gain) < NEGLIGIBLE_GAIN:
                return False
            gain = _forever(gain)
            pivot = 1.0
        scale = 1 / pivot
        n_open = 0
        for index in range(n_later):
            column = columns[uint64(n_stored)] = later[uint64(n_open)] = later[index]
            weights[uint64(n_stored)] = row[column] * scale
            n_stored += row[column] != 0
            n_open += is_banded and column > i
            row[column] = 0.0
        n_later = n_open
        offsets[i + 1] = n_stored
        gains[i] = gain * scale
        leaks[i] = leak * scale
    return True


@inline
def _substitute(members: np.ndarray, work: Workspace, v: np.ndarray) -> None:
    for i in range(len(members) - 1, -1, -1):
        value = work.gain[i]
        for k in range(work.offsets[i], work.offsets[i + 1]):
            value += work.weights[k] * work.gain[work.columns[k]]
        v[members[i]] = work.gain[i] = value
