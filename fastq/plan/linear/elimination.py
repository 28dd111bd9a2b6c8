"""The exact values of a sparse chain, by eliminating its states one strongly connected component at a time.

Chains that are nearly acyclic, or whose components are narrow (queues, cycles, small grids), cost a few operations a
state, far less than a general sparse solver spends on setting up. Pivots are sums of probabilities, never differences
(Grassmann, Taksar and Heyman), so no digits are lost as γ nears 1. A wide component is left to the caller.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from fastq.plan.bounds import TINY
from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.components import Components, Edges
from fastq.runtime.memory import memory_limit

WIDEST = 64  # the bandwidth past which other solvers are faster
NEGLIGIBLE_GAIN = 1e-100  # a larger reward, collected for longer than float64 can count, adds up to infinity


class Workspace(NamedTuple):
    """Row i of a component's equations reads: v[i] = gain[i] + Σ weight·v[column], over columns after i."""

    position: np.ndarray  # [S]: each state's row in its component
    frontier: np.ndarray  # the later columns that any row has touched
    touched: np.ndarray  # whether a column is among them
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
    position, frontier, touched = np.empty((3, n_states), np.uint32)
    gain, leak, row = np.empty((3, n_states))
    offsets = np.empty(n_states + 1, np.uint64)
    columns = np.empty(room, np.uint32)
    return Workspace(position, frontier, touched, gain, leak, row, offsets, columns, np.empty(room), width**2)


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
            cost, gains, losses, leaks = _set_up(edges, found.end, members, work, v)
            if not leaks and gains > 0 > losses:
                break
            if not leaks or gains == np.inf or not losses > -np.inf:
                shared = gains + losses if leaks else _forever(gains + losses)
                for member in members:
                    v[member] = shared
            elif cost > work.effort * len(members) or not _reduce(edges, found.end, members, work):
                break
            else:
                _substitute(members, work, v)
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
) -> tuple[float, float, float, bool]:
    """Number the members breadth first from the last row up, which keeps each row's earlier columns close to it.

    Gives the cost of reducing them, the sums of the positive and of the other gains, and whether anything leaks.
    """
    size = len(members)
    root = members[-1]
    for i in range(size):
        work.position[members[i]] = size
        work.touched[i] = work.row[i] = 0
    work.position[root] = numbered = size - 1
    cost = gains = losses = 0.0
    leaks = False
    for i in range(size - 1, -1, -1):
        state = members[i]
        future = away = 0.0
        for k in range(edges.first[state], edges.last[state]):
            successor = edges.successors[k]
            probability = edges.probabilities[k]
            if probability > 0:
                if end[successor] != end[root]:
                    future += probability * v[successor]
                    away += probability
                elif work.position[successor] == size:
                    numbered -= 1
                    work.position[successor] = numbered
                    members[numbered] = successor
        gain = work.gain[i] = edges.rewards[state] + edges.gamma * future
        leak = work.leak[i] = (1 - edges.gamma) + edges.gamma * away
        gains += gain if gain > 0 else 0.0
        losses += 0.0 if gain > 0 else gain
        cost += (i - numbered) * (i - numbered)
        leaks |= leak > 0
    return cost, gains, losses, leaks


@inline
def _reduce(edges: Edges, end: np.ndarray, members: np.ndarray, work: Workspace) -> bool:
    """Rid each row in turn of its earlier columns. Gives False if the rows fill in too much, or all underflow."""
    position, frontier, touched, gains, leaks, row, offsets, columns, weights, _ = work
    n_frontier = n_stored = effort = offsets[0] = 0
    for i in range(len(members)):
        state = members[i]
        earliest = i
        for k in range(edges.first[state], edges.last[state]):
            if edges.probabilities[k] > 0 and end[edges.successors[k]] == end[state]:
                column = position[edges.successors[k]]
                row[column] += edges.gamma * edges.probabilities[k]
                earliest = column if column < earliest else earliest
                if column > i and not touched[column]:
                    touched[column] = 1
                    frontier[n_frontier] = column
                    n_frontier += 1
        effort += n_frontier * (i - earliest + 1)
        if n_stored + n_frontier > len(columns) or effort > work.effort * len(members):
            return False

        gain = gains[i]
        leak = leaks[i]
        for j in range(earliest, i):
            weight = row[j]
            if weight != 0:
                row[j] = 0.0
                gain += weight * gains[j]
                leak += weight * leaks[j]
                for k in range(offsets[j], offsets[j + 1]):
                    row[columns[k]] += weight * weights[k]

        row[i] = 0.0
        pivot = leak
        n_open = 0
        for index in range(n_frontier):
            column = frontier[n_open] = frontier[index]
            n_open += column > i
            columns[n_stored] = column
            weights[n_stored] = row[column]
            n_stored += row[column] != 0
            pivot += row[column]
            row[column] = 0.0
        if pivot < TINY:  # the chance of moving on has underflowed
            if abs(gain) < NEGLIGIBLE_GAIN:
                return False
            gain = _forever(gain)
            pivot = 1.0
        n_frontier = n_open
        offsets[i + 1] = n_stored
        scale = 1 / pivot
        gains[i] = gain * scale
        leaks[i] = leak * scale
        for k in range(offsets[i], offsets[i + 1]):
            weights[k] *= scale
    return True


@inline
def _substitute(members: np.ndarray, work: Workspace, v: np.ndarray) -> None:
    for i in range(len(members) - 1, -1, -1):
        value = work.gain[i]
        for k in range(work.offsets[i], work.offsets[i + 1]):
            value += work.weights[k] * work.gain[work.columns[k]]
        v[members[i]] = work.gain[i] = value
