"""Soft values against closed forms, and against iteration in extended precision."""

import decimal
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from tests.model.twins import any_twins, household
from tests.plan.reference import continuing, models, solve_linear

TEMPERATURES = st.sampled_from([1e-9, 0.05, 1.0, 100.0])
decimals = np.vectorize(Decimal, otypes=[object])


def soft_backup(mdp, temperature, v):
    """The soft values, the policy, and its matrix, as decimals."""
    T, R = map(decimals, continuing(mdp))
    q = np.where(mdp.allowed, R + Decimal(mdp.gamma) * (T @ v), Decimal("-inf"))
    best = q.max(axis=1, keepdims=True)
    weights = np.exp((q - best) / Decimal(temperature))
    totals = weights.sum(axis=1)
    after = best[:, 0] + Decimal(temperature) * np.array([total.ln() for total in totals])
    policy = weights / totals[:, None]
    return np.where(mdp.terminal, 0, after), policy, Decimal(mdp.gamma) * (policy[..., None] * T).sum(axis=1)


def soft_optimum(mdp, temperature, guess):
    """By Newton's method, until a backup moves no value in its first 25 digits."""
    v = decimals(guess)
    for _ in range(50):
        after, policy, P = soft_backup(mdp, temperature, v)
        if abs(after - v).max() <= abs(after).max() / 10**25:
            return v, policy.astype(float)
        # Adding 1 rounds away chances whose fractions would have a million digits.
        step = solve_linear(*(np.vectorize(Fraction, otypes=[object])(x) for x in (P + 1 - 1, after - v)))
        v = v + np.array([Decimal(x.numerator) / x.denominator for x in step])
    raise AssertionError("the reference does not converge")


@pytest.fixture(autouse=True, scope="module")
def forty_digits():
    with decimal.localcontext(prec=40):
        yield


@given(
    st.one_of(any_twins([0.0, 0.9, 0.999]), models([0.5, 0.99]).map(lambda mdp: (mdp, mdp))),
    TEMPERATURES,
    st.sampled_from(["auto", "policy_iteration", "modified_policy_iteration"]),
    st.sampled_from([1e-2, 1e-6, 1e-30]),
    st.sampled_from([None, None, 2]),
)
def test_the_bound_is_true(twins, temperature, method, tol, max_iter):
    mdp, ordinary = twins
    try:
        solution = fq.solve(mdp, temperature=temperature, method=method, tol=tol, max_iter=max_iter)
        assert solution.error_bound <= max(tol, 2e-14 * (abs(solution.v).max() + temperature) / (1 - mdp.gamma))
    except fq.ConvergenceError as error:
        solution = error.solution
    v, _ = soft_optimum(ordinary, temperature, solution.v)
    assert abs(decimals(solution.v) - v).max() <= solution.error_bound
    np.testing.assert_allclose(solution.probabilities.sum(axis=1), 1)
    assert not solution.probabilities[~ordinary.allowed].any()


@given(any_twins([1.0], ends=st.just(0.6), pay=st.just([-3.0, -4.0])), st.sampled_from([1e-6, 0.1, 1.0]))
def test_the_bound_is_true_without_a_discount(twins, temperature):
    mdp, ordinary = twins
    solution = fq.solve(mdp, temperature=temperature, must_end=True)
    dead = fq.solve(ordinary, must_end=True).v == -np.inf
    assert np.array_equal(solution.v == -np.inf, dead)
    if not dead.any():
        v, _ = soft_optimum(ordinary, temperature, solution.v)
        assert abs(decimals(solution.v) - v).max() <= solution.error_bound <= 1e-6


@given(any_twins([0.9, 1.0]), TEMPERATURES)
def test_a_horizon(twins, temperature):
    mdp, ordinary = twins
    final = np.arange(6.0) * ~mdp.terminal
    solution = fq.solve(mdp, temperature=temperature, horizon=3, final=final)
    v = decimals(final)
    for t in reversed(range(3)):
        v, policy, _ = soft_backup(ordinary, temperature, v)
        assert abs(decimals(solution.v[t]) - v).max() <= solution.error_bound < 1e-10
        np.testing.assert_allclose(solution.probabilities[t], policy.astype(float), 0, 1e-13 / temperature + 1e-14)


@pytest.mark.parametrize("method", ["auto", "value_iteration"])
def test_the_probabilities_earn_the_value_with_their_entropy(method):
    mdp, _, _ = household(60, [0.1, 1.0], [[0.9, 0.1], [0.1, 0.9]])
    solution = fq.solve(mdp, temperature=0.1, method=method, tol=1e-9)
    chances = solution.probabilities
    bonus = -0.1 * np.log(chances, where=chances > 0, out=np.zeros(chances.shape))
    earned = fq.evaluate(mdp.replace(rewards=np.where(mdp.allowed, mdp.rewards + bonus, -np.inf)), chances)
    np.testing.assert_allclose(earned, solution.v, 0, 1e-9)
    assert np.array_equal(solution.policy, chances.argmax(axis=1))


def test_a_loop_whose_entropy_outweighs_its_cost_is_refused():
    mdp = fq.MDP.deterministic([[0, 0, 1], [1, 1, 1]], [[-1, -1, 0], [0, 0, 0]], gamma=1, terminal_values=[0, 3])
    assert fq.solve(mdp, temperature=1, tol=1e-10).v == pytest.approx([3 - np.log(1 - 2 / np.e), 3], abs=1e-10)
    with pytest.raises(ValueError, match=r"soft values at temperature=1\.5 are infinite"):
        fq.solve(mdp, temperature=1.5)


def test_ordinary_solutions_have_sure_probabilities():
    solution = fq.solve(fq.envs.farm())
    assert np.array_equal(solution.probabilities, np.eye(2)[solution.policy])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "above 0"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": np.nan}, "temperature must be"),
        ({"temperature": 1, "method": "gauss_seidel"}, "soft values are not found with"),
        ({"temperature": 1, "device": "cuda"}, "soft values are not found with"),
        ({"temperature": 1}, "no policy surely does"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fq.solve(fq.envs.farm(gamma=1).replace(rewards=[-1, -1]), **options)
