"""The sum d + Ad + A²d + ... for a matrix that is known only by its products, by GMRES."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

POWER = 8  # products to each basis vector, which share the cost of keeping the basis orthogonal
BASIS = 30  # vectors, after which GMRES restarts
Product = Callable[[np.ndarray], np.ndarray]  # gives a new array


class Sum(NamedTuple):
    total: np.ndarray
    reduction: float  # the length of the residual that is left, against that of d


def geometric_sum(
    product: Product, d: np.ndarray, reduction: float, max_steps: float, ignores_constant: bool = False
) -> Sum:
    """The x that solves x = d + Ax, to this reduction of the residual, unless that would take over `max_steps`.

    With m for POWER and B = Aᵐ⁻¹(I + A)/2, GMRES solves y = d + By, and x is the first m terms of y's series with the
    last one halved. The power damps all but the slow modes, and the halving damps periodic ones. If it
    `ignores_constant`, A must map constants to constants, and x is right but for one.
    """

    def centred(vector: np.ndarray) -> np.ndarray:
        return vector - vector.mean() if ignores_constant else vector

    def left_side(y: np.ndarray, total: np.ndarray | None = None) -> np.ndarray:
        """y − By. The series of y is added to `total`."""
        term = y
        for _ in range(POWER - 1):
            if total is not None:
                total += term
            term = product(term)
        if total is not None:
            total += term / 2
        return centred(y - (term + product(term)) / 2)

    total = np.zeros(len(d))
    residual = centred(d)
    scale = float(np.abs(residual).max())
    if not 0 < scale < np.inf:
        return Sum(total, 0.0)
    residual = residual / scale  # so that squares neither overflow nor vanish
    first = length = float(np.linalg.norm(residual))
    steps = 0
    while True:  # it goes on only while the residual falls at a pace that ends within `max_steps`
        n_vectors = int(max(1, min(BASIS, (max_steps - steps) / POWER)))
        y, n_used = _least_residual(left_side, residual / length, reduction * first / length, n_vectors)
        residual = residual - left_side(y * length, total)
        steps += POWER * (n_used + 1)
        previous = length
        length = float(np.linalg.norm(residual))
        if not reduction * first < length < previous:
            break
        if steps + POWER * n_used * np.log(reduction * first / length) / np.log(length / previous) > max_steps:
            break
    return Sum(total * scale, length / first)


def _least_residual(left_side: Product, unit: np.ndarray, reduction: float, n_vectors: int) -> tuple[np.ndarray, int]:
    """One cycle of GMRES on a right side of length 1. Gives the solution, and the basis vectors that it took."""
    basis = np.empty((n_vectors + 1, len(unit)))
    basis[0] = unit
    hessenberg = np.zeros((n_vectors + 1, n_vectors))
    null = np.ones(n_vectors + 1)  # null·hessenberg = 0, so the least residual is 1/|null|
    for size in range(1, n_vectors + 1):
        image = left_side(basis[size - 1])
        column = hessenberg[: size + 1, size - 1]
        for _ in range(2):  # one pass of Gram-Schmidt leaves too much rounding
            parts = basis[:size] @ image
            image -= parts @ basis[:size]
            column[:size] += parts
        column[size] = np.linalg.norm(image)
        if not column[size] > 1e-14:
            break
        basis[size] = image / column[size]
        null[size] = -(null[:size] @ column[:size]) / column[size]
        if np.linalg.norm(null[: size + 1]) * reduction >= 1:
            break
    weights = np.linalg.lstsq(hessenberg[: size + 1, :size], np.eye(1, size + 1)[0], rcond=1e-13)[0]
    return weights @ basis[:size], size
