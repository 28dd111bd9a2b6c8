"""Textbook results, and faults that other tools have had."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastq as fq


def test_the_deterministic_rule_reaches_q_star_exactly():
    mdp = fq.envs.grid_2x3()
    result = fq.train(mdp, fq.QLearning(alpha=1, explore=fq.Uniform()), seeds=40, steps=2000)
    assert (result.q.max(2) == [90, 100, 0, 81, 90, 100]).all()
    assert (result.q[:, 0, 2] == 0.9 * (0.9 * 90)).all()


def test_on_the_farm_epsilon_greedy_escapes_both_traps():
    farm = fq.envs.farm()
    best = fq.solve(farm)

    def live(explore):
        result = fq.train(farm, fq.QLearning(fq.VisitDecay(0.6), explore=explore), seeds=200, steps=50_000)
        return result, (result.policy == best.policy).all(1).mean(), result.curves["reward"].mean[-1]

    uniform, right, earned = live(fq.Uniform())
    assert_allclose(uniform.q.mean(0), best.q, rtol=0.003)
    assert (right, earned) == (1, pytest.approx(27.5, abs=0.5))
    _, right, earned = live(fq.ExploreThenCommit(10))
    assert 0.05 < right < 0.9 and earned < 45
    _, right, earned = live(fq.EpsilonGreedy(0.1))
    assert right == 1 and earned > 47


@pytest.mark.parametrize(("agent", "expected"), [(fq.QLearning(0.5), -50.1), (fq.Sarsa(0.5), -26.9)], ids=repr)
def test_the_cliff(agent, expected):
    returns = fq.train(fq.envs.cliff_walking(), agent, seeds=2000, episodes=500).curves["episode_return"]
    assert returns.mean[400:].mean() == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("agent", "peak", "late"), [(fq.QLearning(), 0.94, 0.12), (fq.DoubleQ(), 0.51, 0.07)], ids=repr
)
def test_maximization_bias(agent, peak, late):
    left = fq.Visits(0, 0)
    share = fq.train(fq.envs.maximization_bias(), agent, seeds=10_000, episodes=300, record=[left]).curves[left].mean
    assert (share.max(), share[280:].mean()) == pytest.approx((peak, late), abs=0.015)


@pytest.mark.parametrize("right", [0.5, 0.95])
def test_the_short_corridor(right):
    agent = fq.QLearning(alpha=0, q0=np.array([[0, 1]]), explore=fq.EpsilonGreedy(2 - 2 * right))
    returns = fq.train(fq.envs.short_corridor(), agent, seeds=1000, episodes=100).curves["episode_return"]
    assert returns.mean.mean() == pytest.approx((2 * right - 4) / (right * (1 - right)), rel=0.015)


def test_dyna_q_plus_finds_its_way_round_the_moved_wall():
    before, after = fq.envs.dyna_maze("blocking"), fq.envs.dyna_maze("blocking_changed")
    earned = []
    for bonus in 0, 1e-3:
        first = fq.train(before, fq.DynaQ(1, 10, bonus), seeds=100, steps=3000)
        second = first.resume(6000, mdp=after)
        lengths = second.curves["episode_length"].values
        assert (np.nanmin(lengths[:, :100]), np.nanmin(lengths[:, 100:])) == (10, 16)
        earned.append((second.total_reward - first.total_reward).mean())
    assert 1.3 * earned[0] < earned[1] < 6000 / 16


AGENTS = fq.QLearning(0.5), fq.Sarsa(0.5), fq.ExpectedSarsa(0.5), fq.DoubleQ(0.5), fq.DynaQ(0.5), fq.Sarsa(0.5, 0.9)


@pytest.mark.parametrize("agent", [*AGENTS, fq.ModelBased(prior=0, gamma=0.9)], ids=repr)
def test_only_termination_stops_bootstrapping(agent):
    ends = fq.MDP.from_successors([[[0]]], [[[1]]], [[1]], terminated=[[[True]]], gamma=1, time_limit=5)
    cut_off = fq.MDP.deterministic([[0]], [[1]], gamma=0.9, time_limit=5)
    assert fq.train(ends, agent, steps=3000).q.item() == pytest.approx(1)
    assert fq.train(cut_off, agent, steps=3000).q.item() == pytest.approx(10)


def test_optimism_explores_a_bandit():
    mdp = fq.envs.bandit([0, 1, 2, 0.5], std=0)
    hopeful, plain = (fq.train(mdp, fq.QLearning(q0=q0, explore=fq.Greedy()), seeds=400, steps=300) for q0 in (5, 0))
    assert (hopeful.policy == 2).all()
    assert (plain.policy == 2).mean() == pytest.approx(1 / 3, abs=0.08)
