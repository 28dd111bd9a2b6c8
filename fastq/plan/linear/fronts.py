"""The exact values of a wide chain, by multifrontal elimination (Duff and Reid, 1983) in the order of a dissection.

Each front is a dense matrix over its own states and its border, with two more columns: the reward, and the chance of
ending. As in `elimination.py` a pivot is a sum of chances and never a difference, so each value is accurate at its own
scale however long episodes last.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.plan.bounds import TINY
from fastq.plan.compiling import inline, kernel
from fastq.plan.linear.dissection import Dissection
from fastq.plan.problem import Problem
from fastq.plan.solution import LingeringError
from fastq.runtime.memory import memory_limit
from fastq.runtime.threads import interruptibly


class _Entries(NamedTuple):
    """A chain's equations by rank. An entry belongs to the earlier of its row and its column."""

    ends: np.ndarray  # where the entries of each rank end
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    gains: np.ndarray
    leaks: np.ndarray


class _Room(NamedTuple):
    front: np.ndarray
    factors: np.ndarray  # the finished rows of every front
    pending: np.ndarray  # a stack of what is left of the borders' rows
    waiting: np.ndarray  # and the fronts that those come from
    places: np.ndarray  # each rank's row in the front
    targets: np.ndarray  # and those of a child's border


def fits_in_memory(plan: Dissection) -> bool:
    return 8 * (plan.n_factors + plan.n_pending + plan.widest * (plan.widest + 2)) < memory_limit() / 2


def frontal_values(chain: Problem, plan: Dissection) -> np.ndarray:
    """The values of a sparse chain that surely ends, if only by its discount."""
    n_states = chain.n_states
    rows, columns = np.empty((2, len(chain.probabilities)), np.uint32)
    gains, leaks, x = np.empty((3, n_states))
    entries = _Entries(np.zeros(n_states + 2, np.int64), rows, columns, np.empty(len(rows)), gains, leaks)
    front = np.empty(plan.widest * (plan.widest + 2))
    room = _Room(front, np.empty(plan.n_factors), np.empty(plan.n_pending), *np.empty((3, n_states + 2), np.uint32))
    _sort_entries(chain, plan.rank, entries)
    if not interruptibly(lambda: _eliminate(plan, entries, room, x), plan.products > 1e9):
        raise LingeringError
    return x[plan.rank]


@kernel
def _sort_entries(chain: Problem, rank: np.ndarray, entries: _Entries) -> None:
    ends, rows, columns, weights, gains, leaks = entries
    for is_counted in range(2):
        for state in range(len(rank)):
            row = rank[state]
            gains[row] = 0.0
            leaks[row] = 1.0
            if chain.terminal[state]:
                continue
            leak = 1 - chain.gamma
            for k in range(uint64(chain.offsets[state]), uint64(chain.offsets[state + 1])):
                weight = chain.gamma * chain.probabilities[k]
                column = rank[chain.successors[k]]
                if chain.terminal[chain.successors[k]]:
                    leak += weight
                elif weight > 0 and is_counted:
                    at = ends[min(row, column) + 1]
                    ends[min(row, column) + 1] += 1
                    rows[at] = row
                    columns[at] = column
                    weights[at] = weight
                elif weight > 0:
                    ends[min(row, column) + 2] += 1
            gains[row] = chain.rewards[state]
            leaks[row] = leak
        for index in range(0 if is_counted else len(rank)):
            ends[index + 2] += ends[index + 1]


@kernel
def _eliminate(plan: Dissection, entries: _Entries, room: _Room, x: np.ndarray) -> bool:
    """Fill in x by rank. Gives False if a chance of moving on underflows."""
    front, factors, pending, waiting, places, targets = room
    offsets, borders = plan.borders
    n_stored = top = depth = 0
    for number in range(len(plan.n_children)):
        first = plan.starts[number]
        n_pivots = plan.starts[number + 1] - first
        n_border = offsets[number + 1] - offsets[number]
        size = n_pivots + n_border
        width = size + 2
        for k in range(size * width):
            front[k] = 0.0
        for i in range(n_pivots):
            places[first + i] = i
            front[i * width + size] = entries.leaks[first + i]
            front[i * width + size + 1] = entries.gains[first + i]
        for i in range(n_border):
            places[borders[offsets[number] + i]] = n_pivots + i
        for k in range(uint64(entries.ends[first]), uint64(entries.ends[first + n_pivots])):
            front[uint64(places[entries.rows[k]] * width + places[entries.columns[k]])] += entries.weights[k]

        for _ in range(plan.n_children[number]):
            depth -= 1
            begin = offsets[waiting[depth]]
            n_rows = offsets[waiting[depth] + 1] - begin
            for i in range(n_rows):
                targets[i] = places[borders[begin + i]]
            targets[n_rows] = size
            targets[n_rows + 1] = size + 1
            top -= n_rows * (n_rows + 2)
            for i in range(n_rows):
                source = uint64(top + i * (n_rows + 2))
                target = uint64(targets[i] * width)
                for j in range(uint64(n_rows + 2)):
                    front[target + targets[j]] += pending[source + j]

        if not _reduce(front, factors[n_stored:], n_pivots, size):
            return False
        n_stored += n_pivots * width
        waiting[depth] = number
        depth += n_border > 0
        for i in range(n_pivots, size):
            for j in range(uint64(n_border + 2)):
                pending[uint64(top) + j] = front[uint64(i * width + n_pivots) + j]
            top += n_border + 2

    for number in range(len(plan.n_children) - 1, -1, -1):
        first = plan.starts[number]
        n_pivots = plan.starts[number + 1] - first
        size = n_pivots + offsets[number + 1] - offsets[number]
        n_stored -= n_pivots * (size + 2)
        for i in range(n_pivots, size):
            front[i] = x[borders[offsets[number] + i - n_pivots]]
        for i in range(n_pivots - 1, -1, -1):
            at = n_stored + i * (size + 2)
            value = factors[at + size + 1]
            for j in range(uint64(i + 1), uint64(size)):
                if factors[uint64(at) + j] != 0:  # so that an infinite value spoils only the states that lead to it
                    value += factors[uint64(at) + j] * front[j]
            x[first + i] = front[i] = value
    return True


def _reduce_front(front: np.ndarray, factors: np.ndarray, n_pivots: int, size: int) -> bool:
    """Rid each row in turn of the earlier pivots, four at a time, and store the pivots' own rows in `factors`."""
    width = uint64(size + 2)
    one = uint64(1)
    for i in range(size):
        row = uint64(i) * width
        count = uint64(min(i, n_pivots))
        p = uint64(0)
        while p + uint64(4) <= count:
            first = p * width
            second = first + width
            third = second + width
            fourth = third + width
            q = p + one
            r = q + one
            s = r + one
            a = front[row + p]
            b = front[row + q] + a * factors[first + q]
            c = front[row + r] + a * factors[first + r] + b * factors[second + r]
            d = front[row + s] + a * factors[first + s] + b * factors[second + s] + c * factors[third + s]
            p = s + one
            if a + b + c + d > 0:
                for j in range(p, width):
                    total = front[row + j] + a * factors[first + j] + b * factors[second + j]
                    front[row + j] = total + c * factors[third + j] + d * factors[fourth + j]
        while p < count:
            a = front[row + p]
            first = p * width
            p += one
            if a > 0:
                for j in range(p, width):
                    front[row + j] += a * factors[first + j]
        if i < n_pivots:
            pivot = 0.0
            for j in range(uint64(i + 1), width - one):
                pivot += front[row + j]
            if pivot < TINY:
                return False
            for j in range(uint64(i + 1), width):
                factors[row + j] = front[row + j] / pivot
    return True


_reduce = inline(_reduce_front, fastmath={"contract"})
