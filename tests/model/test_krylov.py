"""GMRES on a matrix that is known only by its products, against a direct solve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastq.model.krylov import BASIS, POWER, ROUGH_REDUCTION, geometric_sum

N_STATES = 300
D = np.random.default_rng(0).normal(size=N_STATES)


def ring(forward):
    """A periodic walk, which mixes slowly."""
    step = np.roll(np.eye(N_STATES), 1, axis=1)
    return forward * step + (1 - forward) * step.T


def test_it_restarts_until_the_residual_is_as_small_as_was_asked():
    matrix = 0.9999 * ring(0.5)
    products = []

    def product(v):
        products.append(len(v))
        return matrix @ v

    found = geometric_sum(product, D, 1e-10, 10**5)
    exact = np.linalg.solve(np.eye(N_STATES) - matrix, D)
    assert len(products) > BASIS * POWER
    assert found.reduction <= 1e-10
    assert_allclose(found.total, exact, atol=1e-6 * abs(exact).max())


def test_without_a_discount_it_is_right_but_for_a_constant():
    matrix = ring(0.55)
    found = geometric_sum(matrix.__matmul__, D, 1e-10, 10**5, ignores_constant=True)
    assert np.ptp(D + matrix @ found.total - found.total) < 1e-8


@pytest.mark.parametrize(("dtype", "max_steps"), [(np.float64, 3 * POWER), (np.float32, 10**4)])
def test_it_reports_the_residual_that_is_left(dtype, max_steps):
    matrix = 0.99 * ring(0.5)
    found = geometric_sum(matrix.astype(dtype).__matmul__, D, 1e-12, max_steps, dtype)
    left = np.linalg.norm(D + matrix @ found.total - found.total) / np.linalg.norm(D)
    assert 1e-12 < found.reduction < 0.5
    assert left == pytest.approx(found.reduction, abs=ROUGH_REDUCTION)
