"""The long run and the visits of a large chain that mixes slowly, by sparse LU.

LU subtracts, and so loses a digit for each factor of 10 in the steps that the chain takes to end or to reach a given
state. The same factors count those steps, and an answer that they leave in doubt is not given.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, linalg

from fastq.model.chain.iteration import EPSILON, MOST_ERROR, most_visited
from fastq.runtime.threads import interruptibly


class _Factors:
    """Of I − P, for a matrix P whose powers vanish."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix
        system = (eye_array(matrix.shape[0], format="csr") - matrix).T
        # The system is diagonally dominant, so it needs no pivoting.
        options = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}, "relax": 1, "panel_size": 4}
        self.lu = interruptibly(lambda: linalg.splu(system, **options))
        self.times = self.lu.solve(np.ones(matrix.shape[0]), "T")  # the mean steps until the end

    def visits(self, source: np.ndarray) -> tuple[np.ndarray, bool]:
        """The x that solves x = source + x·P, and whether it is accurate."""
        with np.errstate(all="ignore"):
            x = self.lu.solve(source)
            x += self.lu.solve(source + x @ self.matrix - x)
            residuals = np.abs(source + x @ self.matrix - x) + EPSILON * np.abs(x)
            is_timed = (self.times - self.matrix @ self.times).min() > 0.5 + 64 * EPSILON * np.abs(self.times).max()
            return x, bool(is_timed and 2 * residuals @ self.times <= MOST_ERROR * x.sum())


def _factors(matrix: csr_array) -> _Factors | None:
    try:
        return _Factors(matrix)
    except (RuntimeError, MemoryError, SystemError):  # it is singular in float64, or too large
        return None


def factorised_visits(matrix: csr_array, start: np.ndarray) -> np.ndarray | None:
    if (factors := _factors(matrix)) is None:
        return None
    visits, is_accurate = factors.visits(start)
    return np.maximum(visits, 0) if is_accurate else None


def factorised_limit(matrix: csr_array, start: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """The long-run shares from `start`, or None. `classes` numbers the closed classes from 1.

    They are the visits on a round trip from one state of each class. If that state turns out to be a rare one, the
    visits still point to a common one.
    """
    visits = matrix.sum(axis=0)
    for _ in range(3):
        anchors = most_visited(np.nan_to_num(np.abs(visits)), classes)
        goes_on = np.ones(len(start))
        goes_on[anchors] = 0
        if (factors := _factors(diags_array(goes_on) @ matrix)) is None:
            return None
        visits, is_accurate = factors.visits((1 - goes_on) @ matrix)
        if is_accurate:
            arrivals, is_accurate = (np.ones(len(start)), True) if len(anchors) == 1 else factors.visits(start)
            weights = np.zeros(classes.max() + 1)
            weights[classes[anchors]] = arrivals[anchors] / np.bincount(classes, visits)[classes[anchors]]
            return np.maximum(visits * weights[classes], 0) if is_accurate else None
    return None
