"""Solving lists of pairs, against exact arithmetic and against the same models written out."""

import pickle
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph

import fastq as fq
from fastq import plan
from fastq.plan.pairs import average
from tests.model.twins import any_twins, as_if_large, household
from tests.plan.reference import METHODS, distance, float_optimum, optimum, policy_value

WORTH = {"worth": st.booleans()}
SCALES = st.sampled_from([1.0, 1e-12, 1e9])
INCOMES = [0.1, 0.5, 1.0], [[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]]


def check_exactly(ordinary, solution):
    v, q = optimum(ordinary)
    allowed = ordinary.allowed
    assert distance(solution.v, v) <= solution.error_bound
    assert distance(solution.v, policy_value(ordinary, solution.policy)) <= solution.error_bound
    assert distance(solution.q[allowed], q[allowed]) <= solution.error_bound + 4e-15 * abs(solution.q[allowed]).max()
    assert (solution.q[~allowed] == -np.inf).all()
    assert allowed[np.arange(len(v)), solution.policy].all()


def outcome(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except ValueError as error:
        return error


@given(
    any_twins([0.0, 0.5, 0.99, 1 - 1e-6], scale=SCALES),
    st.sampled_from(METHODS),
    st.sampled_from([1e-2, 1e-6, 1e-30]),
    st.sampled_from([None, 1e300, -3.0]),
)
def test_the_bound_is_true_and_the_policy_attains_the_value(models, method, tol, v0):
    listed, ordinary = models
    if listed.gamma > 0.999 and method in ("value_iteration", "gauss_seidel"):
        method = "auto"
    with as_if_large():
        solution = fq.solve(listed, method=method, tol=tol, v0=v0)
    check_exactly(ordinary, solution)
    assert solution.error_bound <= max(tol, 2e-15 * abs(solution.v).max() / (1 - listed.gamma))


@given(any_twins([0.9, 0.99]), st.sampled_from(METHODS), st.integers(1, 4))
def test_an_unfinished_solution_has_a_true_bound(models, method, max_iter):
    listed, ordinary = models
    try:
        with as_if_large():
            solution = fq.solve(listed, method=method, max_iter=max_iter)
        assert solution.error_bound <= 1e-6
    except fq.ConvergenceError as error:
        solution = error.solution
        assert solution.error_bound > 1e-6
    assert solution.iterations <= max_iter
    check_exactly(ordinary, solution)


@given(any_twins([0.5, 0.9], pay=st.just([0.0, 1.0]), **WORTH))
def test_ties_go_to_the_lowest_action(models):
    listed, ordinary = models
    with as_if_large():
        solution = fq.solve(listed)
        assert np.array_equal(plan.optimal_actions(listed), plan.optimal_actions(ordinary))
    expected = fq.solve(ordinary)
    np.testing.assert_allclose(solution.q, expected.q, atol=2e-6)
    assert np.array_equal(solution.policy, expected.policy)


@given(any_twins([1.0], pay=st.sampled_from([[-1.0, -2.0], [0.0, -1.0], [1.0, -3.0]]), **WORTH), st.booleans())
def test_total_rewards_match_those_of_the_ordinary_model(models, must_end):
    listed, ordinary = models
    with as_if_large():
        solution = outcome(fq.solve, listed, must_end=must_end)
        assert np.array_equal(fq.endless_states(listed), fq.endless_states(ordinary))
    expected = outcome(fq.solve, ordinary, must_end=must_end)
    assert type(solution) is type(expected)
    if isinstance(solution, fq.Solution):
        error = solution.error_bound + expected.error_bound + 1e-14
        assert error < 1e-5
        np.testing.assert_allclose(solution.v, expected.v, 0, error)
        np.testing.assert_allclose(solution.q, expected.q, 0, error)
        finite = np.isfinite(expected.v)
        np.testing.assert_allclose(fq.evaluate(ordinary, solution.policy)[finite], solution.v[finite], 0, error)


@given(any_twins([0.0, 0.9, 1.0], **WORTH), st.sampled_from([None, [0, 1, 2, 3, 4, 5], [0, -np.inf, 1, 0, 0, 2]]))
def test_horizons_sweeps_and_values_match_those_of_the_ordinary_model(models, final):
    listed, ordinary = models
    solution, expected = (fq.solve(mdp, horizon=4, final=final) for mdp in models)
    np.testing.assert_allclose(solution.v, expected.v, 0, solution.error_bound + expected.error_bound + 1e-15)
    np.testing.assert_allclose(solution.q, expected.q, 0, 1e-13)
    assert np.array_equal(solution.policy, expected.policy)
    np.testing.assert_allclose(fq.bellman(listed, solution.v[1]), expected.v[0], 0, 1e-13)

    uniform = ordinary.allowed / ordinary.allowed.sum(axis=1, keepdims=True)
    for policy, options in [
        (uniform, {}),
        (expected.policy, {}),
        (expected.policy[0], {"horizon": 3}),
        (expected.policy, {"horizon": 4, "by_time": True}),
    ]:
        with as_if_large():
            values = fq.evaluate(listed, policy, **options)
        np.testing.assert_allclose(values, fq.evaluate(ordinary, policy, **options), 1e-10, 1e-12)


@given(any_twins([0.9], **WORTH))
def test_the_best_gain_matches_that_of_the_ordinary_model(models):
    listed, ordinary = models
    with as_if_large():
        solution = outcome(fq.solve_average, listed)
    expected = outcome(fq.solve_average, ordinary)
    assert type(solution) is type(expected)
    if not isinstance(solution, ValueError):
        assert abs(solution.gain - expected.gain) <= solution.error_bound + expected.error_bound <= 2e-9
        assert abs(listed.under(solution.policy).gain - expected.gain) <= 4e-9


@given(any_twins([0.9], **WORTH), st.sampled_from([None, 3]))
def test_the_gain_that_regret_is_measured_against_matches_too(models, time_limit):
    listed, ordinary = (mdp.replace(time_limit=time_limit) for mdp in models)
    with as_if_large():
        assert plan.best_gain(listed, 1) == pytest.approx(plan.best_gain(ordinary, 1), abs=1e-8)


@pytest.mark.parametrize("gamma", [0.96, 0.9999])
def test_a_large_household_is_solved_as_its_ordinary_model_is(gamma):
    listed, _, written_out = household(250, *INCOMES, gamma=gamma)
    ordinary = written_out()
    solution, other = fq.solve([listed, listed], threads=2)
    expected = fq.solve(ordinary)
    np.testing.assert_allclose(solution.v, expected.v, 0, solution.error_bound + expected.error_bound)
    assert np.array_equal(solution.v, other.v)
    np.testing.assert_allclose(fq.evaluate(listed, solution.policy), fq.evaluate(ordinary, solution.policy), 1e-10)
    assert fq.solve_average(listed).gain == pytest.approx(fq.solve_average(ordinary).gain, abs=2e-9)
    assert not vars(listed).keys() & {"storage", "rewards", "allowed"}


@pytest.mark.parametrize("noise", [0, 0.003, 1])
def test_a_far_peak_is_found_and_an_exogenous_chain_is_its_afterstates(noise):
    rng = np.random.default_rng(0)
    smooth, _, _ = household(120, *INCOMES)
    rewards = np.where(smooth.allowed, smooth.rewards + noise * rng.random(smooth.allowed.shape), -np.inf)
    rewards[::50, 0] += 3
    mdp = fq.MDP.from_exogenous(np.arange(120), INCOMES[1], rewards.reshape(120, 3, 120), gamma=0.96)
    with as_if_large():
        solution = fq.solve(mdp)
    expected = float_optimum(fq.MDP(smooth.replace(rewards=rewards).transitions, rewards, gamma=0.96))
    np.testing.assert_allclose(solution.v, expected, 0, solution.error_bound + 1e-11)


def test_threads_change_no_bit():
    mdp, _, _ = household(2000, *INCOMES)
    one, three = (fq.solve(mdp, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.v, three.v) and np.array_equal(one.policy, three.policy)


def test_a_hub_keeps_its_gain_when_it_chooses_in_groups():
    rng = np.random.default_rng(0)
    allowed = np.eye(60, k=1, dtype=bool) | np.eye(60, k=-1, dtype=bool)
    allowed[7] = True
    rewards = rng.random(allowed.shape)
    next_states = np.broadcast_to(np.arange(60), allowed.shape)
    listed = fq.MDP.from_afterstates(next_states, np.eye(60), rewards, gamma=0.9, allowed=allowed)
    with as_if_large(), patch.object(average, "MOST_ROUNDS", 0):
        solution = fq.solve_average(listed)
    assert solution.gain == pytest.approx(
        fq.solve_average(fq.MDP.deterministic(next_states, rewards, gamma=0.9, allowed=allowed)).gain, abs=2e-9
    )
    backed_up = np.where(allowed, rewards + solution.bias, -np.inf)
    np.testing.assert_allclose(backed_up[np.arange(60), solution.policy], solution.gain + solution.bias, 0, 1e-8)


def roads(n_states, with_hub):
    """The action is the next town. All roads lead to town 0 in the end, and a hub has one to every town."""
    rng = np.random.default_rng(0)
    towns = np.arange(1, n_states)
    ends = np.stack([towns // 2, *rng.integers(0, n_states, (2, len(towns)))], axis=1).ravel()
    starts = towns.repeat(3)
    if with_hub:
        starts = np.append(starts, np.full(n_states, 5))
        ends = np.append(ends, np.arange(n_states))
    return sp.csr_array((rng.uniform(1, 2, len(ends)) + 30 * (starts == 5) * (ends < 999), (starts, ends)))


def best_by_sweeps(costs, gamma, n_sweeps):
    v = np.zeros(costs.shape[0])
    for _ in range(n_sweeps):
        v[1:] = np.maximum.reduceat(gamma * v[costs.indices] - costs.data, costs.indptr[1:-1])
    return v


@pytest.mark.parametrize("with_hub", [False, True])
def test_a_model_whose_action_is_the_next_state_needs_memory_only_for_its_pairs(with_hub):
    n_states = 20_000
    costs = roads(n_states, with_hub)
    next_states = np.broadcast_to(np.arange(n_states), costs.shape)
    tracemalloc.start()
    mdp = fq.MDP.deterministic(next_states, -costs, allowed=costs > 0, gamma=1, terminal=[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * costs.nnz + 30e6  # the rest is for compiling

    solution = fq.solve(mdp)
    np.testing.assert_allclose(solution.v, -csgraph.dijkstra(costs.T, indices=0), 0, 1e-6)
    np.testing.assert_allclose(fq.evaluate(mdp, solution.policy), solution.v, 0, 1e-6)
    np.testing.assert_allclose(fq.solve(mdp.replace(gamma=0.99)).v, best_by_sweeps(costs, 0.99, 80), 0, 1e-6)
    np.testing.assert_allclose(fq.solve(mdp, horizon=5).v[0], best_by_sweeps(costs, 1, 5), 0, 1e-12)
    assert mdp.under(solution.policy).occupancy() @ mdp.under(solution.policy).rewards == pytest.approx(
        mdp.start @ solution.v
    )
    assert not vars(mdp).keys() & {"storage", "rewards", "allowed"}


def test_a_solution_whose_q_is_too_large_says_so_and_can_be_pickled():
    n_states = 10**6
    stay = sp.eye_array(n_states, dtype=bool)
    mdp = fq.MDP.deterministic(
        np.broadcast_to(np.arange(n_states), stay.shape), np.ones(n_states), allowed=stay, gamma=0
    )
    solution = pickle.loads(pickle.dumps(fq.solve(mdp, horizon=1)))
    assert np.array_equal(solution.policy[0], np.arange(n_states))
    with pytest.raises(MemoryError, match="GiB"):
        solution.q  # noqa: B018
    with pytest.raises(MemoryError, match="holds only its allowed pairs"):
        fq.train(mdp, fq.QLearning(), steps=10)
