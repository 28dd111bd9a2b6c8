"""The sum d + Ad + A²d + ... for a matrix that is known only by its products, by GMRES."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

POWER = 8  # products to each basis vector, which share the cost of keeping the basis orthogonal
BASIS = 30  # vectors, after which GMRES restarts
FIRST_ROOM = 7  # for vectors, which is doubled as needed
ROUGH_REDUCTION = 3e-5  # the most that is asked of float32
ABOVE_DENORMAL = 1e-18  # added to each vector, because some processors take a hundred times longer over denormals
Product = Callable[[np.ndarray], np.ndarray]  # gives a new array


class Sum(NamedTuple):
    total: np.ndarray
    reduction: float  # the length of the residual that is left, against that of d


def geometric_sum(
    product: Product,
    d: np.ndarray,
    reduction: float,
    max_steps: float,
    dtype: type = np.float64,
    ignores_constant: bool = False,
) -> Sum:
    """The x that solves x = d + Ax, to this reduction of the residual, unless that would take over `max_steps`.

    With m for POWER and B = Aᵐ⁻¹(I + A)/2, GMRES solves y = d + By, and x is the first m terms of y's series with the
    last one halved. The power damps all but the slow modes, and the halving damps periodic ones. If it
    `ignores_constant`, A must map constants to constants, and x is right but for one. `dtype` is that of the vectors
    to multiply: float32 gives at most ROUGH_REDUCTION, and less where the system is ill-conditioned.
    """

    def series(y: np.ndarray, total: np.ndarray) -> np.ndarray:
        """Write the series of y to `total`, and give y − By."""
        term = np.add(y, ABOVE_DENORMAL * (y.itemsize == 4), out=total)
        for step in range(POWER):
            previous = term
            term = product(previous)
            if step < POWER - 1:
                total += term if step < POWER - 2 else term / 2
        term += previous
        term *= -0.5
        term += y
        if ignores_constant:
            term -= np.add.reduce(term) / len(term)
        return term

    total = np.zeros(len(d))
    residual = d - d.mean() if ignores_constant else d
    scale = float(np.abs(residual).max())
    if not 0 < scale < np.inf:
        return Sum(total, 0.0)
    residual = (residual / scale).astype(dtype, copy=False)  # so that squares neither overflow nor vanish
    reduction = max(reduction, ROUGH_REDUCTION if dtype is np.float32 else 0)
    first = _length(residual)
    length = first
    steps = 0
    while True:  # it goes on only while the residual falls at a pace that ends within `max_steps`
        n_vectors = int(max(1, min(BASIS, (max_steps - steps) / POWER)))
        x, left, n_used = _cycle(series, residual / length, reduction * first / length, n_vectors)
        total += length * x
        residual = length * left
        steps += POWER * n_used
        previous = length
        length = _length(residual)
        if not reduction * first < length < previous:
            break
        steps_left = POWER * n_used * math.log(reduction * first / length) / math.log(length / previous)
        if steps + steps_left > max_steps:
            break
    return Sum(total * scale, length / first)


def _length(vector: np.ndarray) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector))  # BLAS would wake its threads


def _cycle(
    series: Callable[[np.ndarray, np.ndarray], np.ndarray], unit: np.ndarray, reduction: float, n_vectors: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """One cycle of GMRES on a right side of length 1. Gives x, its residual, and the basis vectors that it took."""
    basis = np.empty((FIRST_ROOM + 1, len(unit)), unit.dtype)
    basis[0] = unit
    totals = np.empty_like(basis)  # the series of each
    hessenberg = np.zeros((n_vectors + 1, n_vectors))
    null = np.ones(n_vectors + 1)  # null·hessenberg = 0, so the least residual is 1/|null|
    noise = 100 * np.finfo(unit.dtype).eps
    for size in range(1, n_vectors + 1):
        if size == len(basis):
            basis, totals = (np.concatenate([rows, np.empty_like(rows)]) for rows in (basis, totals))
        image = series(basis[size - 1], totals[size - 1])
        column = hessenberg[: size + 1, size - 1]
        for _ in range(1 if reduction > 1e-3 else 2):  # one pass of Gram-Schmidt leaves too much rounding for more
            parts = basis[:size] @ image
            image -= parts @ basis[:size]
            column[:size] += parts
        column[size] = length = _length(image)
        np.multiply(image, 1 / length if length > noise else 0, out=basis[size])
        if not length > noise:
            break
        null[size] = -(null[:size] @ column[:size]) / length
        if _length(null[: size + 1]) * reduction >= 1:
            break
    hessenberg = hessenberg[: size + 1, :size]
    first = np.eye(1, size + 1)[0]
    weights = np.linalg.lstsq(hessenberg, first, rcond=noise)[0]
    left = (first - hessenberg @ weights).astype(unit.dtype)
    return weights.astype(unit.dtype) @ totals[:size], left @ basis[: size + 1], size
