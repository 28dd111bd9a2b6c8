"""A seed fixes its agent's whole run, to the bit."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastq as fq
from tests.agents.reference import assert_same_run, random_model

NOISY = random_model(masked=True, reward_std=0.5)
FOGGY = random_model(n_actions=11, observations=np.random.default_rng(0).dirichlet(np.ones(4), 6))
RECORD = ["q_error", "policy_value", "regret", "optimal_action", fq.Visits(1, 1)]
CASES = {
    "q": (FOGGY, fq.QLearning(explore=fq.Boltzmann(fq.Exponential(2, 0.1, 20, "episode"))), "float32"),
    "sarsa": (NOISY, fq.Sarsa(explore=fq.ExploreThenCommit(150)), "float64"),
    "expected": (NOISY, fq.ExpectedSarsa(explore=fq.UCB(1)), "float64"),
    "double": (NOISY, fq.DoubleQ(fq.VisitDecay(0.8)), "float32"),
    "q traces": (NOISY, fq.QLearning(trace=0.8), "float32"),
    "sarsa traces": (NOISY, fq.Sarsa(trace=0.6), "float64"),
    "dyna+": (NOISY, fq.DynaQ(bonus=0.01), "float64"),
    "model-based": (NOISY, fq.ModelBased(replan_every=3), "float64"),
}


@pytest.mark.parametrize(("unit", "length"), [("steps", 300), ("episodes", 30)])
@pytest.mark.parametrize("case", CASES)
def test_company_threads_and_pauses_change_nothing(case, unit, length):
    mdp, agent, dtype = CASES[case]

    def train(seeds, thirds=3, **arguments):
        return fq.train(
            mdp, agent, seeds=seeds, points=5 * thirds, dtype=dtype, **{unit: length * thirds // 3}, **arguments
        )

    crowd = train(421, threads=2)
    assert len(set(crowd.total_reward)) == 421
    assert_same_run(train(421, threads=1), crowd)
    if unit == "steps":  # one lane is another kernel to compile, which the next test runs by episodes
        assert_same_run(train([417]), crowd, [417])
    assert_same_run(train(421, keep_q=False), crowd)
    assert_same_run(train(421, 1).resume(**{unit: length * 2 // 3}), crowd)


@pytest.mark.parametrize("width", [1, 2, 8, 16, 64])
def test_any_lane_width(width, monkeypatch):
    expected = fq.train(NOISY, fq.Sarsa(trace=0.6), seeds=150, episodes=30)
    monkeypatch.setattr(sys.modules["fastq.train.trainer"], "lanes_for", lambda *arguments: width)
    assert_same_run(fq.train(NOISY, fq.Sarsa(trace=0.6), seeds=150, episodes=30), expected)


def test_alone_or_among_ten_thousand():
    def train(seeds):
        return fq.train(NOISY, fq.QLearning(), seeds=seeds, steps=200, points=4, record=RECORD)

    assert_same_run(train([417]), train(10_000), [417])


@given(st.lists(st.integers(0, 39), min_size=1, max_size=40), st.lists(st.integers(1, 199), max_size=3, unique=True))
def test_any_seeds_and_any_pauses(seeds, pauses):
    whole = fq.train(NOISY, fq.QLearning(), seeds=40, steps=200, points=200)
    first, *others = np.diff([0, *sorted(pauses), 200])
    result = fq.train(NOISY, fq.QLearning(), seeds=seeds, steps=first, points=first)
    for steps in others:
        result = result.resume(steps)
    assert_array_equal(result.seeds, seeds)
    assert_same_run(result, whole, seeds)


@pytest.mark.parametrize("agent", [fq.QLearning(), fq.ModelBased()], ids=repr)
def test_each_seed_in_its_own_model(agent):
    sure = fq.MDP.deterministic(np.arange(18).reshape(6, 3) % 5, np.arange(6), gamma=0.5, start=1, time_limit=4)
    models = [NOISY, sure, random_model(seed=1, terminal=[3], time_limit=None), fq.envs.garnet(6, 3, 6)] * 5
    together = fq.train(models, agent, seeds=20, steps=200, points=4, record=RECORD)
    for i in 4, 9, 14, 19:
        alone = fq.train(models[i], agent, seeds=[i], steps=200, points=4, record=RECORD)
        assert_same_run(alone, together, [i])
    assert together.trajectory(19).rewards.cumsum()[-1] == together.total_reward[19]


def test_other_seeds_models_do_not_change_a_seeds_luck_in_the_next_world():
    """The first model draws no outcome, start, observation or noise, and the second draws them all."""
    sure = fq.MDP.deterministic(np.ones((6, 3)), np.arange(6), gamma=0.5, start=0, observations=np.arange(6) % 4)
    chancy = random_model(observations=FOGGY.observations, reward_std=0.5)
    together = fq.sweep([sure, chancy], [fq.QLearning(), fq.QLearning(0.5)], seeds=2, steps=50).resume(50)
    alone = fq.train(sure, fq.QLearning(0.5), steps=50).resume(50)
    later = together.resume(100, mdp=chancy)[1]
    assert_same_run(alone.resume(100, mdp=chancy), later, [0])
    assert later.trajectory(0).rewards.cumsum()[-1] == later.total_reward[0]


def test_each_seed_with_its_own_first_values():
    q0 = np.random.default_rng(0).normal(size=(100, 6, 3))
    together = fq.train(NOISY, fq.QLearning(q0=q0), seeds=100, steps=100)
    assert_same_run(fq.train(NOISY, fq.QLearning(q0=q0[77]), seeds=[77], steps=100), together, [77])
    assert together.trajectory(77).rewards.cumsum()[-1] == together.total_reward[77]


def test_recording_changes_nothing():
    plain, recorded = (fq.train(NOISY, fq.QLearning(), seeds=50, steps=200, record=x) for x in ((), RECORD))
    assert_same_run(plain, recorded)


def test_resuming_leaves_the_first_result_as_it_was():
    first = fq.train(NOISY, fq.QLearning(), seeds=50, steps=100)
    assert_same_run(first.resume(100), first.resume(100))
    assert_same_run(first, fq.train(NOISY, fq.QLearning(), seeds=50, steps=100))
