"""Policy evaluation against exact arithmetic and NumPy's dense solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from bench import models as large
from fastq.plan import reachable, start_values
from tests.plan.reference import continuing, corridor, models, policy_value, total_reward


def random_chances(mdp, n, seed=0):
    weights = np.random.default_rng(seed).random((n, *mdp.allowed.shape)) * mdp.allowed
    return weights / weights.sum(axis=2, keepdims=True)


def numpy_values(mdp, chances, horizon=None):
    T, R = continuing(mdp)
    P, r = mdp.gamma * np.einsum("sa,sat->st", chances, T), (chances * R).sum(axis=1)
    if horizon:
        return sum(np.linalg.matrix_power(P, t) @ r for t in range(horizon))
    return np.linalg.solve(np.eye(len(r)) - P, r)


def assert_close(values, truth, precision=1e-11):
    truth = np.asarray(truth, float)
    np.testing.assert_allclose(
        values, truth, rtol=0, atol=precision * abs(truth[np.isfinite(truth)]).max(initial=1e-30)
    )


@given(models([0.0, 0.5, 0.99, 1 - 1e-12], max_states=9))
def test_deterministic_policies(mdp):
    policies = random_chances(mdp, 3).argmax(axis=2)
    for values, policy in zip(fq.evaluate(mdp, policies), policies, strict=True):
        assert_close(values, policy_value(mdp, policy))


@given(models([1.0], max_states=8, pay=st.sampled_from([(0, 0, -1), (0, 0, 2)])))
def test_totals_that_diverge_are_infinite(mdp):
    policies = random_chances(mdp, 3).argmax(axis=2)
    one_hot = np.eye(mdp.n_actions)[policies]
    truth = [total_reward(mdp, policy) for policy in policies]
    assert_close(fq.evaluate(mdp, policies), truth)
    assert_close(fq.evaluate(mdp, one_hot), truth)
    used = mdp.start > 0
    assert_close(start_values(mdp, policies, 1), np.array(truth, float)[:, used] @ mdp.start[used])


@pytest.mark.parametrize(("rewards", "total"), [((2, -1), np.inf), ((1, -2), -np.inf), ((1, -1), np.nan), ((0, 0), 5)])
def test_a_loop_with_gains_and_losses(rewards, total):
    mdp = fq.MDP.deterministic([[1], [2], [1]], [5, *rewards], gamma=1)
    np.testing.assert_equal(fq.evaluate(mdp, [0, 0, 0])[0], total)


@given(models([0.0, 0.9, 0.999], max_states=9), st.sampled_from([None, 1, 7]))
def test_stochastic_policies_and_horizons(mdp, horizon):
    chances = random_chances(mdp, 3)
    assert_close(fq.evaluate(mdp, chances, horizon=horizon), [numpy_values(mdp, c, horizon) for c in chances])
    greedy = chances[0].argmax(axis=1)
    assert_close(fq.evaluate(mdp, greedy, horizon=horizon), numpy_values(mdp, np.eye(mdp.n_actions)[greedy], horizon))


@pytest.mark.parametrize("gamma", [0.9, 0.99999, 1.0])
@pytest.mark.parametrize(
    "arrays",
    [
        lambda: large.with_terminals(large.garnet(900, 2, 4), 0.01).matrices(),
        lambda: large.slippery_grid(30).matrices(),
        lambda: (large.dense(150, 2)[0], -np.ones((150, 2))),
    ],
)
def test_larger_chains_alone_and_in_a_batch(arrays, gamma):
    mdp = fq.MDP(*arrays(), gamma=gamma)
    mdp = mdp if mdp.terminal.any() else mdp.replace(terminal=[3])
    chances = random_chances(mdp, 3)
    values = fq.evaluate(mdp, chances, threads=2)
    assert_close(values[1], numpy_values(mdp, chances[1]), 1e-9)
    assert np.array_equal(values[1], fq.evaluate(mdp, chances[1], threads=1))
    policies = chances.argmax(axis=2)
    from_start = start_values(mdp, policies, 2)
    assert np.array_equal(from_start[1:2], start_values(mdp, policies[1:2], 1))
    if gamma < 1:
        assert_close(from_start[1], mdp.start @ numpy_values(mdp, np.eye(mdp.n_actions)[policies[1]]), 1e-9)


@pytest.mark.parametrize(
    "model", [lambda: large.slippery_grid(110), lambda: large.with_terminals(large.garnet(20_000, 1, 2), 1e-4)]
)
def test_wide_chains_that_mix_slowly(model):
    T, R = model().matrices()
    mdp = fq.MDP(T, R, gamma=0.99999)
    v = fq.evaluate(mdp, np.full(R.shape, 1 / R.shape[1]))
    assert_close((R + mdp.gamma * (T @ v).reshape(R.shape)).mean(axis=1), v, 1e-14)


def test_thousands_of_policies_give_the_same_bits_as_each_alone():
    lake = fq.MDP.from_gymnasium("FrozenLake8x8-v1", gamma=0.99)
    policies = np.random.default_rng(0).integers(0, 4, (5000, 64))
    values, from_start = fq.evaluate(lake, policies, threads=2), start_values(lake, policies, 2)
    for i in (0, 1234, 4999):
        assert np.array_equal(values[i], fq.evaluate(lake, policies[i]))
        assert from_start[i] == start_values(lake, policies[i : i + 1], 1)[0]
        assert_close(values[i], numpy_values(lake, np.eye(4)[policies[i]]))
    assert_close(from_start, values[:, 0])
    assert fq.evaluate(lake, policies[:0]).shape == (0, 64)


@pytest.mark.parametrize("right", [0.2, 0.5, 2 - 2**0.5])
def test_a_policy_over_observations(right):
    corridor = fq.envs.short_corridor()
    policy = np.tile([1 - right, right], (corridor.n_observations, 1))
    assert fq.evaluate(corridor, policy)[0] == pytest.approx((2 * right - 4) / (right * (1 - right)))


def test_noisy_observations_mix_the_actions():
    sight = np.array([[0.7, 0.2, 0.1], [0.0, 0.4, 0.6]])
    farm = fq.envs.farm()
    truth = numpy_values(farm, sight @ np.eye(2)[[0, 1, 1]])
    assert_close(fq.evaluate(farm.replace(observations=sight), [0, 1, 1]), truth)
    assert_close(start_values(farm.replace(observations=sight), np.array([[0, 1, 1]]), 1), [farm.start @ truth])


@given(models([0.9], max_states=9))
def test_reachable_states(mdp):
    mdp = mdp.replace(start=0)
    steps = np.eye(mdp.n_states) + continuing(mdp)[0].sum(axis=1)
    assert np.array_equal(reachable(mdp), np.linalg.matrix_power(steps, mdp.n_states)[0] > 0)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ([0] * 5, r"ints \[6\]"),
        (["up"] * 6, "policy must be"),
        ([1, 1, 0, 0, 4, 0], r"policy\[4\] is 4"),
        ([1, 1, 0, 0, -1, 0], "is -1"),
        ([1, 1, 0, 0, 0.5, 0], "an action from 0 to 3"),
        ([0, 1, 0, 0, 0, 0], "not allowed"),
        (np.full((6, 4), 0.25), "not allowed"),
        (np.full((6, 4), 0.3), "sum of policy.* is 1.2"),
        (np.full((2, 6, 4), np.nan), r"policy\[0, 0, 0\] is nan"),
    ],
)
def test_bad_policies_are_named(policy, words):
    with pytest.raises(ValueError, match=words):
        fq.evaluate(fq.envs.grid_2x3(), policy)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("stochastic", [False, True])
def test_values_far_from_the_reward_are_right_at_their_own_scale(dense, stochastic):
    """With no negative reward, summing the series from 0 loses no digits in any state."""
    mdp = corridor(400, 0.5, slip=0.1, dense=dense)
    moves, rewards = continuing(mdp)
    moves = sp.csr_array(0.5 * moves[:, 1])
    v = np.zeros(mdp.n_states)
    for _ in range(1500):
        v = rewards[:, 1] + moves @ v
    policy = np.ones(mdp.n_states, int)
    np.testing.assert_allclose(fq.evaluate(mdp, np.eye(2)[policy] if stochastic else policy), v, rtol=1e-9)


def test_a_random_walk_across_a_wide_grid_is_right_at_its_own_scale():
    transitions, _ = large.slippery_grid(120).matrices()
    rewards = np.zeros((120**2, 4))
    rewards[0] = 1
    mdp = fq.MDP(transitions, rewards, gamma=0.6, terminal=[])
    moves = 0.6 * sp.kron(sp.eye(120**2), np.full((1, 4), 0.25), "csr") @ transitions
    v = np.zeros(120**2)
    for _ in range(800):
        v = rewards[:, 0] + moves @ v
    np.testing.assert_allclose(fq.evaluate(mdp, np.full(rewards.shape, 0.25)), v, rtol=1e-9)
