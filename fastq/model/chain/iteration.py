"""The long run and the visits of a chain by iteration, each accepted only with a proof that it is accurate.

A small residual alone proves nothing: a chain that rarely passes between two parts leaves one for any split of its
time. The error is at most the residual times the steps that the chain takes to forget, so those are bounded too.
"""

import math

import numpy as np

from fastq.model.krylov import Product, geometric_sum

MOST_ERROR = 1e-8  # that is proven, summed over states, as a share of the total. The true error is far smaller
RESIDUAL = 1e-15  # to work towards, as a share of the length of the solution
EPSILON = float(np.finfo(float).eps)


def iterated_limit(
    moved: Product, expected: Product, start: np.ndarray, classes: np.ndarray | None, max_steps: float
) -> np.ndarray | None:
    """The long-run shares from `start`, or None. `classes` numbers the closed classes from 1; by default there is one.

    `moved` gives x·P and `expected` P·v, for a stochastic matrix P.
    """
    shares = _fixed_point(moved, 0.0, start, max_steps)
    if shares is None:
        return None
    if classes is None:
        anchors = shares.argmax(keepdims=True)
    else:
        order = np.lexsort((-shares, classes))
        anchors = order[np.diff(classes[order], prepend=0) > 0]
        shares[classes == 0] = 0

    def until_an_anchor(v: np.ndarray) -> np.ndarray:
        v = expected(v)
        v[anchors] = 0
        return v

    times = _time_to_end(until_an_anchor, len(start), max_steps)
    if times is None or 2 * _residual(moved, 0.0, shares) @ times > MOST_ERROR:
        return None
    return shares / shares.sum()


def iterated_visits(moved: Product, expected: Product, start: np.ndarray, max_steps: float) -> np.ndarray | None:
    """The x that solves x = start + x·P, for a matrix P whose powers vanish; or None."""
    visits = _fixed_point(moved, start, start, max_steps)
    times = None if visits is None else _time_to_end(expected, len(start), max_steps)
    if visits is None or times is None or _residual(moved, start, visits) @ times > MOST_ERROR * visits.sum():
        return None
    return visits


def _fixed_point(moved: Product, source: np.ndarray | float, x: np.ndarray, max_steps: float) -> np.ndarray | None:
    """The x = source + x·P that is reached from this x, or None if it is too far."""
    for _ in range(2):  # the second round mends the rounding of the first
        change = source + moved(x) - x
        length = float(np.linalg.norm(change))
        goal = RESIDUAL * float(np.linalg.norm(x))
        if length <= 4 * goal:
            break
        reduction = max(goal / length, 1e-12)
        correction, reached = geometric_sum(moved, change, reduction, max_steps)
        if not reached <= max(reduction, 1e-12 * float(np.linalg.norm(x + correction)) / length):
            return None
        x = x + correction
    return np.maximum(x, 0)


def _residual(moved: Product, source: np.ndarray | float, x: np.ndarray) -> np.ndarray:
    return np.abs(source + moved(x) - x) + EPSILON * x


def _time_to_end(expected: Product, n_states: int, max_steps: float) -> np.ndarray | None:
    """From each state, a bound on the mean number of steps until the chain ends; or None.

    Any t with t − P·t ≥ 1 is such a bound, so a rough solution will do.
    """
    times = 2 * geometric_sum(expected, np.ones(n_states), 0.4 / math.sqrt(n_states), max_steps).total
    return times if (times - expected(times)).min() >= 1 + 64 * EPSILON * np.abs(times).max() else None
