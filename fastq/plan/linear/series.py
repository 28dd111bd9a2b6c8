"""Evaluating a policy by iteration: the sum d + γPd + (γP)²d + ... of what each step adds to the values.

Terms soon line up with P's dominant eigenvector, and from then on the rest of the sum is a geometric series. In a chain
that never ends that vector is constant and its part is simply left out, since the proof of the bound restores it.
If such a chain has several closed classes, each has a constant of its own, and those shrink by γ a step.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.plan.bounds import centre_and_gap
from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem
from fastq.plan.sweeps import SLICE_WORK, expectation, over_states, threads_for

ABOVE_DENORMAL = 1e-20  # added to each term, because some processors take a hundred times longer over denormals
SLOW = 0.05  # the share of a residual that shrinks no faster than γ, from which extrapolating it is worth a try
EARLY_STEPS = 12  # in which it is not
PLAIN_STEPS = 60  # where γ alone does the work in so many, they beat BiCGSTAB
POWER = 8  # steps of a sparse chain in each product of BiCGSTAB, which share the cost of its work on vectors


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
        left, centre, tail = _residual(chain, term, previous, steps)
        batch = max(1, min(steps, math.ceil(steps_to(reduction / left, left, steps)))) if left > 0 else 1
    if tail:
        total += tail * previous
    return Sum(np.multiply(total, scale, dtype=np.float64), left, steps)


def krylov_sum(chain: Problem, d: np.ndarray, reduction: float, max_steps: int, threads: int) -> Sum:
    """The same sum where many eigenvalues lie near 1, by BiCGSTAB with a polynomial preconditioner of m steps.

    If y solves y − (γP)ᵐ y = d, then the sum is the first m terms of y's series. BiCGSTAB may diverge or break down,
    so the answer is its best iterate.
    """
    if chain.gamma**PLAIN_STEPS <= reduction and not chain.is_dense:
        return sum_series(chain, d, reduction, max_steps, threads)
    d = d if chain.can_end else d - d.mean()
    scale = centre_and_gap(chain, float(d.min()), float(d.max()))[1]
    if not 0 < scale < math.inf:
        return Sum(np.zeros(len(d)), 0.0, 1)
    d = (d / scale).astype(chain.probabilities.dtype)
    power = 1 if chain.is_dense else POWER

    def product(y: np.ndarray, power: int = power) -> tuple[np.ndarray, np.ndarray]:
        total = np.zeros_like(y)
        image = y - _advance(chain, y.copy(), np.empty_like(y), total, 0.0, power, threads)[0]
        image -= 0 if chain.can_end else image.mean()
        return image, total

    best = np.zeros_like(d)
    least = 1.0
    steps = 1
    with np.errstate(all="ignore"):
        for total, residual in _bicgstab(product, d):
            steps += power
            left = centre_and_gap(chain, float(residual.min()), float(residual.max()))[1]
            if left < least:
                least = left
                best[:] = total
            if not reduction < left < math.inf or steps >= max_steps:
                break
    residual = d - product(best, 1)[0]  # since rounding makes the one above drift from the truth
    left = centre_and_gap(chain, float(residual.min()), float(residual.max()))[1]
    return Sum(np.multiply(best, scale, dtype=np.float64), left, steps)


def _bicgstab(
    product: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], d: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each iterate for Ax = d, and its residual. With a preconditioner M, `product` gives AMy and My."""
    dot = partial(np.einsum, "i,i")  # BLAS would wake its threads, which then spin on the kernels' cores
    shadow = np.random.default_rng(0).random(len(d), d.dtype) - 0.5  # d itself may be an eigenvector
    x = np.zeros_like(d)
    residual = d.copy()
    direction = d.copy()
    rho = dot(shadow, residual)
    while True:
        direction_image, change = product(direction)
        alpha = rho / dot(shadow, direction_image)
        x += alpha * change
        residual -= alpha * direction_image
        yield x, residual

        image, change = product(residual)
        omega = dot(image, residual) / dot(image, image)
        x += omega * change
        residual -= omega * image
        yield x, residual

        previous_rho = rho
        rho = dot(shadow, residual)
        direction -= omega * direction_image
        direction *= rho / previous_rho * alpha / omega
        direction += residual


def steps_to(wanted: float, reduction: float, steps: int) -> float:
    """The steps that shrink a residual by `wanted`, at the pace of `steps` that shrank one by `reduction`."""
    if wanted >= 1 or reduction <= 0:
        return 0.0
    return steps * math.log(max(wanted, 1e-17)) / min(math.log(reduction), -1e-9)


def _residual(chain: Problem, term: np.ndarray, previous: np.ndarray, steps: int) -> tuple[float, float, float]:
    """The size of what is left, the constant to drop from the next term, and the multiple of `previous` to add."""
    centre, left = centre_and_gap(chain, float(term.min()), float(term.max()))
    if not chain.can_end:
        if steps > EARLY_STEPS and left > SLOW * chain.gamma**steps and chain.gamma < 1:
            misfit = float(np.ptp(term - chain.gamma * previous)) / 2
            misfit += float(np.abs(previous).max() * np.finfo(term.dtype).eps)
            if misfit / (1 - chain.gamma) < left / 8:
                return misfit / (1 - chain.gamma), chain.gamma * centre, chain.gamma / (1 - chain.gamma)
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
