"""Discounted solves against exact arithmetic, closed forms and published values."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import spsolve

import fastq as fq
from bench import models as large
from tests.plan.reference import (
    METHODS,
    continuing,
    distance,
    float_optimum,
    models,
    optimum,
    policy_value,
    random_model,
    renumbered,
)

every_method = pytest.mark.parametrize("method", METHODS)
GAMMAS = [0.0, 0.1, 0.5, 0.9, 0.99, 0.999]


def limit(solution, gamma):
    return 2e-15 * abs(solution.v).max() / (1 - gamma)


def check_exactly(mdp, solution):
    v, q = optimum(mdp)
    assert distance(solution.v, v) <= solution.error_bound
    assert distance(solution.v, policy_value(mdp, solution.policy)) <= solution.error_bound
    assert distance(solution.q[mdp.allowed], q[mdp.allowed]) <= solution.error_bound + 1e-15 * abs(mdp.rewards).max()
    assert (solution.q[~mdp.allowed] == -np.inf).all()
    assert mdp.allowed[np.arange(mdp.n_states), solution.policy].all()
    assert (solution.v[mdp.terminal] == 0).all()


@every_method
@given(models(GAMMAS), st.sampled_from([1e-2, 1e-6, 1e-11, 1e-30]))
def test_the_bound_is_true_and_the_policy_attains_the_value(method, mdp, tol):
    solution = fq.solve(mdp, method=method, tol=tol)
    check_exactly(mdp, solution)
    assert solution.error_bound <= max(tol, limit(solution, mdp.gamma))


@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
@given(models([1 - 1e-6, 1 - 1e-9, 1 - 1e-13, 1 - 2**-53]))
def test_gamma_next_to_one(method, mdp):
    check_exactly(mdp, fq.solve(mdp, method=method))


@every_method
@given(models([0.9, 0.99]), st.integers(1, 4))
def test_an_unfinished_solution_has_a_true_bound(method, mdp, max_iter):
    try:
        solution = fq.solve(mdp, method=method, max_iter=max_iter)
    except fq.ConvergenceError as error:
        solution = error.solution
        assert solution.error_bound > 1e-6
    assert solution.iterations <= max_iter
    check_exactly(mdp, solution)


@every_method
@given(models([0.5, 0.99]), st.sampled_from([1e300, -1e5, 3.0]))
def test_a_first_guess_never_changes_the_answer(method, mdp, size):
    solution = fq.solve(mdp, method=method, v0=size * np.cos(np.arange(mdp.n_states)))
    check_exactly(mdp, solution)
    assert solution.error_bound <= max(1e-6, limit(solution, mdp.gamma))


@every_method
@given(models(GAMMAS, max_states=12), st.randoms())
def test_renumbering_states_changes_nothing(method, mdp, random):
    order = random.sample(range(mdp.n_states), mdp.n_states)
    first, second = fq.solve(mdp, method=method), fq.solve(renumbered(mdp, order), method=method)
    assert abs(first.v[order] - second.v[:-1]).max() <= first.error_bound + second.error_bound


SHAPES = {
    "garnet": lambda: large.garnet(700, 8, 5),
    "garnet with terminals": lambda: large.with_terminals(large.garnet(700, 10, 3), 0.005),
    "random graph": lambda: large.garnet(600, 20, 1),
    "grid": lambda: large.relabelled(large.slippery_grid(38, goal=700)),
    "random rewards": lambda: large.random_reward_grid(37),
    "queue": lambda: large.queue(1700),
    "inventory": lambda: large.inventory(150, 30),
    "savings": lambda: large.savings(60, 5),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("gamma", [0.9, 0.999])
def test_every_method_agrees_with_scipy_on_models_of_every_shape(shape, gamma):
    mdp = fq.MDP(*SHAPES[shape]().matrices(), gamma=gamma)
    truth = float_optimum(mdp)
    for method in METHODS if gamma < 0.99 else ["auto", "policy_iteration"]:
        solution = fq.solve(mdp, method=method)
        assert abs(solution.v - truth).max() <= solution.error_bound + 1e-8 <= 1.01e-6
        assert abs(fq.evaluate(mdp, solution.policy) - solution.v).max() <= solution.error_bound + 1e-8


@every_method
@pytest.mark.parametrize("tol", [1e-6, 1e-11])
def test_wide_dense_rows(method, tol):
    T, R = large.dense(300, 4)
    mdp = fq.MDP(T, R, gamma=0.95, allowed=(R > 0.3) | (np.arange(4) == 1))
    solution = fq.solve(mdp, method=method, tol=tol)
    assert abs(solution.v - float_optimum(mdp)).max() <= solution.error_bound <= tol


@pytest.mark.parametrize("model", [lambda: large.garnet(60_000, 4, 5), lambda: large.slippery_grid(200)])
def test_threads_change_no_bit(model):
    T, R = model().matrices()
    mdp = fq.MDP(T, R, gamma=0.99)
    one, three = fq.solve(mdp, threads=1), fq.solve(mdp, threads=3)
    assert np.array_equal(one.v, three.v) and np.array_equal(one.policy, three.policy)
    residual = (R + 0.99 * (T @ one.v).reshape(R.shape)).max(axis=1) - one.v
    assert abs(residual).max() <= 1e-6 * (1 - 0.99) * 1.01


@pytest.mark.parametrize("model", [lambda: large.random_reward_grid(120), lambda: large.tandem_queue(120)])
@pytest.mark.parametrize("gamma", [0.99, 0.9999])
def test_wide_models_that_mix_slowly(model, gamma):
    T, R = model().matrices()
    solution = fq.solve(fq.MDP(T, R, gamma=gamma))
    chosen = np.arange(len(R)) * R.shape[1] + solution.policy
    v = spsolve((sp.eye(len(R)) - gamma * T[chosen]).tocsc(), R.ravel()[chosen])
    assert abs(solution.v - v).max() <= solution.error_bound + 1e-7 <= 1.1e-6
    assert (R + gamma * (T @ v).reshape(R.shape) - v[:, None]).max() <= 2e-6 * (1 - gamma)


@pytest.mark.parametrize("shape", [(90_000, 4, 4), (200, 50, 3)])
def test_skipping_actions_changes_no_sweep(shape):
    mdp = random_model(0, *shape, 0.9, ends=0.05, masks=0.2, pay=(0, 1, 2))
    plan, v = fq.solve(mdp, horizon=25), np.zeros(mdp.n_states)
    for t in reversed(range(25)):
        v = fq.bellman(mdp, v)
        assert np.array_equal(plan.v[t], v)
    assert np.array_equal(plan.policy[0], (plan.q[0] >= plan.v[0, :, None] * (1 - 2e-15)).argmax(axis=1))


@given(models([0.0, 0.9, 1.0]), st.integers(0, 100))
def test_bellman_is_one_sweep(mdp, seed):
    (T, R), v = continuing(mdp), np.random.default_rng(seed).normal(size=mdp.n_states)
    expected = np.where(mdp.allowed, R + mdp.gamma * T @ v, -np.inf).max(axis=1)
    np.testing.assert_allclose(fq.bellman(mdp, v), expected, rtol=1e-13, atol=1e-14)


def test_a_batch_gives_each_model_its_own_solution():
    batch = [random_model(seed, 3 + seed, 3, 2, [0.5, 0.99][seed % 2], ends=0.2) for seed in range(8)]
    batch += [random_model(seed, 4, 1 + seed, 4, 0.9, dense=True, masks=0.3) for seed in range(3)]
    batch += [fq.MDP(*large.queue(200).matrices(), gamma=0.9999), fq.envs.cliff_walking(), fq.envs.garnet(5000, 4, 5)]
    for together, mdp in zip(fq.solve(batch, threads=2), batch, strict=True):
        alone = fq.solve(mdp)
        assert all(np.array_equal(getattr(together, x), getattr(alone, x)) for x in ("v", "q", "policy"))
    assert fq.solve([]) == []


def test_tiny_rewards_still_give_the_best_policy():
    farm = fq.envs.farm()
    tiny = fq.MDP(farm.storage.probabilities, farm.rewards * 1e-200, gamma=0.9)
    assert fq.solve(tiny).policy.tolist() == [0, 1]


def test_a_sparse_ring_is_never_made_dense():
    n = 200_000
    ring = sp.csr_array((np.ones(n), (np.arange(n) + 1) % n, np.arange(n + 1)))
    np.testing.assert_allclose(fq.solve(fq.MDP(ring, np.ones(n), gamma=0.9)).v, 10, atol=1e-6)
