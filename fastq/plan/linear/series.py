"""Evaluating a policy by iteration: the sum d + γPd + (γP)²d + ... of what each step adds to the values.

Terms soon line up with P's dominant eigenvector, and from then on the rest of the sum is a geometric series. In a chain
that never ends that vector is constant and its part is simply left out, since the proof of the bound restores it.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.plan.bounds import centre_and_gap
from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem
from fastq.plan.sweeps import SLICE_WORK, expectation, over_states, threads_for

ABOVE_DENORMAL = 1e-20  # added to each term, because some processors take a hundred times longer over denormals
KRYLOV_VECTORS = 12  # the most that GMRES keeps
DENSE_VECTORS = 100  # beside a dense step those vectors cost nothing, so each product is one step


class Sum(NamedTuple):
    total: np.ndarray
    reduction: float  # the size of the residual that is left, against that of d
    steps: int


def sum_series(chain: Problem, d: np.ndarray, reduction: float, max_steps: int, threads: int) -> Sum:
    """Add terms, in the precision of the chain's probabilities, until the residual has shrunk by `reduction`."""
    centre, scale = centre_and_gap(chain, float(d.min()), float(d.max()))
    if not 0 < scale < math.inf:
        return Sum(np.zeros(len(d)), 0.0, 1)
    dtype = chain.probabilities.dtype
    term = ((d - centre) / scale).astype(dtype, copy=False)
    previous = np.empty_like(term)
    total = np.zeros_like(term)
    steps = 0
    batch = 3
    left = 1.0
    tail = centre = 0.0
    while left > reduction and steps < max_steps:  # each round takes a step at least
        batch = min(batch, max_steps - steps)
        term, previous = _advance(chain, term, previous, total, centre, batch, threads)
        steps += batch
        left, centre, tail = _residual(chain, term, previous)
        batch = max(1, min(steps, math.ceil(steps_to(reduction / left, left, steps)))) if left > 0 else 1
    if tail:
        total += tail * previous
    return Sum(np.multiply(total, scale, dtype=np.float64), left, steps)


def krylov_sum(chain: Problem, d: np.ndarray, reduction: float, max_steps: int, threads: int) -> Sum:
    """The same sum where many eigenvalues lie near 1, by GMRES with a polynomial preconditioner of m steps.

    If y solves y − (γP)ᵐ y = d, then the sum is the first m terms of y's series. The power damps all but the slow
    modes, which leaves GMRES few to find, and its own vector work is shared among m steps.
    """
    from scipy.sparse.linalg import LinearOperator, gmres

    steps = 0
    n_vectors = min(max_steps, DENSE_VECTORS) if chain.is_dense else KRYLOV_VECTORS
    length = 1 if chain.is_dense else max(1, max_steps // (KRYLOV_VECTORS + 1))
    d = d if chain.can_end else d - d.mean()
    scale = centre_and_gap(chain, float(d.min()), float(d.max()))[1]
    if not 0 < scale < math.inf:
        return Sum(np.zeros(len(d)), 0.0, 1)
    d = (d / scale).astype(chain.probabilities.dtype)
    total, latest, image = np.zeros((3, len(d)), d.dtype)

    def product(y: np.ndarray) -> np.ndarray:
        nonlocal steps, latest, image
        if not np.array_equal(y, latest):  # GMRES ends by checking its answer, which is the product wanted below
            total[:] = 0
            steps += length
            latest = y.copy()
            image = y - _advance(chain, y.copy(), np.empty_like(y), total, 0.0, length, threads)[0]
            image -= 0 if chain.can_end else image.mean()
        return image.copy()

    operator = LinearOperator((len(d), len(d)), product, dtype=d.dtype)
    y, _ = gmres(operator, d, rtol=reduction, restart=n_vectors, maxiter=1)
    if not np.isfinite(y).all():
        return Sum(np.zeros(len(d)), 1.0, steps)
    residual = d - product(y)
    left = centre_and_gap(chain, float(residual.min()), float(residual.max()))[1]
    return Sum(np.multiply(total, scale, dtype=np.float64), left, steps)


def steps_to(wanted: float, reduction: float, steps: int) -> float:
    """The steps that shrink a residual by `wanted`, at the pace of `steps` that shrank one by `reduction`."""
    if wanted >= 1 or reduction <= 0:
        return 0.0
    return steps * math.log(max(wanted, 1e-17)) / min(math.log(reduction), -1e-9)


def _residual(chain: Problem, term: np.ndarray, previous: np.ndarray) -> tuple[float, float, float]:
    """The size of what is left, the constant to drop from the next term, and the multiple of `previous` to add."""
    centre, left = centre_and_gap(chain, float(term.min()), float(term.max()))
    if not chain.can_end:
        return left, chain.gamma * centre, 0.0
    ratio = float(np.add.reduce(term, dtype=float)) / (float(np.add.reduce(previous, dtype=float)) or math.inf)
    if 0 < ratio < 1:
        misfit = (float(np.abs(term - ratio * previous).max()) + left * float(np.finfo(term.dtype).eps)) / (1 - ratio)
        if misfit < left:
            return misfit, 0.0, ratio / (1 - ratio)
    return left, 0.0, 0.0


def _advance(
    chain: Problem, term: np.ndarray, spare: np.ndarray, total: np.ndarray, centre: float, steps: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Add `steps` terms to the total, and give the next term and the last that was added."""
    work = chain.work
    while steps:
        # A step is thrice as quick as a sweep of its size. Where threads would not help, one call takes several.
        taken = steps if threads_for(work // 3, threads) == 1 and work * steps < SLICE_WORK else 1
        over_states(_steps, len(term), work // 3, threads, chain, (term, spare, total), centre, taken)
        if taken % 2:
            term, spare = spare, term
        steps -= taken
        centre = 0.0
    return term, spare


@kernel
def _steps(first: int, last: int, chain: Problem, vectors: tuple[np.ndarray, ...], centre: float, steps: int) -> None:
    term, following, total = vectors
    for _ in range(steps):
        for state in range(first, last):
            following[uint64(state)] = chain.gamma * expectation(chain, state, term) + (ABOVE_DENORMAL - centre)
        for state in range(first, last):
            total[uint64(state)] += term[uint64(state)]
        term, following = following, term
        centre = 0.0
