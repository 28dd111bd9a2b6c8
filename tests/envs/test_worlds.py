import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastq as fq
from fastq import envs
from fastq.envs.worlds import DEMAND
from tests.model.reference import optimal_v


def test_blackjack_has_its_known_value():
    mdp = fq.MDP.from_world(envs.Blackjack())
    assert mdp.start @ optimal_v(mdp) == pytest.approx(-0.04655597707, abs=1e-11)


def test_the_demand_is_a_rounded_gamma():
    assert_allclose(DEMAND, np.diff(stats.gamma(4).cdf([0, *np.arange(0.5, 100), np.inf])), atol=1e-15)


def balance(state):
    return int(state[2] + 0.5 * state[3] + 0.05 * state[1] > 0)


def rock(state):
    return 2 * int(state[1] >= 0)


@pytest.mark.parametrize(
    ("world", "name", "policy"),
    [
        (envs.CartPole(), "CartPole-v1", balance),
        (envs.CartPole(), "CartPole-v1", lambda state: 1),
        (envs.MountainCar(), "MountainCar-v0", rock),
    ],
)
def test_a_world_follows_gymnasiums_trajectory(world, name, policy):
    env = gymnasium.make(name)
    env.reset(seed=3)
    assert world.time_limit == env.spec.max_episode_steps
    state = tuple(env.unwrapped.state)
    for _ in range(100 if policy is balance else 200):  # a balanced pole doubles a rounding error every ten steps
        action = policy(state)
        state, reward, terminated = world.step(state, action, None)
        assert env.step(action)[1:3] == (reward, terminated)
        assert_allclose(state, env.unwrapped.state, rtol=0, atol=1e-9)
        if terminated:
            break
    assert terminated == (policy is not balance)


@pytest.mark.parametrize("world", [envs.CartPole(), envs.MountainCar()], ids=["CartPole-v1", "MountainCar-v0"])
def test_each_compiled_step_is_gymnasiums(world, request):
    env = gymnasium.make(request.node.callspec.id).unwrapped
    run = fq.train(world, fq.QLearning(), steps=600).trajectory(0)
    for t, (state, action) in enumerate(zip(run.states, run.actions, strict=True)):
        if t == 0 or run.terminated[t - 1] or run.truncated[t - 1]:
            env.reset()
            env.state = state
        assert_allclose(state, env.state, rtol=0, atol=1e-9)
        assert env.step(int(action))[1:3] == (run.rewards[t], run.terminated[t])


def test_the_arms_of_the_drifting_bandit_take_independent_walks():
    run = fq.train(envs.DriftingBandit(3, drift=0.1, noise=2), fq.QLearning(), steps=20_000).trajectory(0)
    assert_allclose(np.cov(np.diff(run.states, axis=0).T), 0.01 * np.eye(3), atol=5e-4)
    assert np.std(run.rewards - run.states[np.arange(20_000), run.actions]) == pytest.approx(2, rel=0.03)
