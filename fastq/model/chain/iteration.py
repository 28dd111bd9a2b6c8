"""The long run and the visits of a chain by iteration, each accepted only with a proof that it is accurate.

A small residual alone proves nothing: a chain that rarely passes between two parts leaves one for any split of its
time. The error is at most the residual times the steps that the chain takes to forget, so those are bounded too.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastq.model.krylov import Product, geometric_sum

MOST_ERROR = 1e-8  # that is proven, summed over states, as a share of the total. The true error is far smaller
RESIDUAL = 1e-13  # that is first worked towards, as such a share
EPSILON = float(np.finfo(float).eps)


class Operator(NamedTuple):
    """A matrix P that is known by its products."""

    moved: Product  # x·P
    expected: Product  # P·v
    max_steps: float  # that one solve may take
    rough_dtype: type = np.float64  # of vectors, where a few digits will do


def iterated_limit(chain: Operator, start: np.ndarray, classes: np.ndarray | None) -> np.ndarray | None:
    """The long-run shares from `start`, or None. `classes` numbers the closed classes from 1, or there is to be one."""
    times = None
    for shares, residuals in _approximations(chain, 0.0, start):
        if times is None:
            times = _time_to_reach(chain, most_visited(shares, classes), len(start))
        if times is None:
            break
        if 2 * (residuals * times).sum() <= MOST_ERROR:
            kept = np.maximum(shares, 0) * (True if classes is None else classes > 0)
            return kept / kept.sum()
    return None


def iterated_visits(chain: Operator, start: np.ndarray) -> np.ndarray | None:
    """The x that solves x = start + x·P, for a matrix P whose powers vanish; or None."""
    times = _time_to_reach(chain, np.zeros(0, int), len(start))
    if times is not None:
        for visits, residuals in _approximations(chain, start, start):
            if (residuals * times).sum() <= MOST_ERROR * visits.sum():
                return np.maximum(visits, 0)
    return None


def most_visited(shares: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """The most visited state of each closed class."""
    if classes is None:
        return np.array([shares.argmax()])
    order = np.lexsort((-shares, classes))
    return order[np.diff(classes[order], prepend=0) > 0]


def _approximations(
    chain: Operator, source: np.ndarray | float, x: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Ever better solutions of x = source + x·P from this x, with the size of each state's residual."""
    dtype = chain.rough_dtype
    goal = RESIDUAL
    last = math.inf
    while True:  # it goes on only while the residual falls tenfold, but for one change of precision
        change = source + chain.moved(x) - x
        size = float(np.abs(change).sum() / np.abs(x).sum())
        if size <= goal:
            yield x, np.abs(change) + EPSILON * np.abs(x)
            goal = size / 10
        if size <= 2 * EPSILON or (not size < last / 10 and dtype is np.float64):
            return
        if not size < last / 100:
            dtype = np.float64
        reduction = max(max(goal / 2, EPSILON) / size, 1e-10)
        correction, reached = geometric_sum(chain.moved, change, reduction, chain.max_steps, dtype)
        if reached > max(reduction, 1e-3) and (dtype is np.float64 or reached > 0.1):
            return
        x = x + correction
        last = size


def _time_to_reach(chain: Operator, anchors: np.ndarray, n_states: int) -> np.ndarray | None:
    """From each state, a bound on the mean number of steps until the chain ends or leaves an anchor; or None.

    Any t with t − P·t ≥ 1 is such a bound, so a rough solution will do.
    """

    def expected(v: np.ndarray) -> np.ndarray:
        v = chain.expected(v)
        v[anchors] = 0
        return v

    for dtype in dict.fromkeys([chain.rough_dtype, np.float64]):
        times = geometric_sum(expected, np.ones(n_states), 0.5 / math.sqrt(n_states), chain.max_steps, dtype).total
        least = float((times - expected(times)).min()) - 64 * EPSILON * float(np.abs(times).max())
        if least > 0.1:
            return times / least
    return None
