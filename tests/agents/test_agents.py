"""Each built-in agent against plain Python that learns from the same steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.agents import reference
from tests.agents.reference import random_model, steps_of, temporal_difference

PLAIN, MASKED, WIDE = random_model(), random_model(masked=True), random_model(4, 19, masked=True)


def train_one(mdp, agent, **arguments):
    result = fq.train(mdp, agent, seeds=[3], **arguments)
    return result, steps_of(result.trajectory(0))


@pytest.mark.parametrize(
    ("mdp", "agent"),
    [
        (PLAIN, fq.QLearning(0.3)),
        (PLAIN, fq.QLearning(1, gamma=0.5, q0=np.arange(18.0).reshape(6, 3))),
        (WIDE, fq.QLearning(0.3, q0=2)),
        (random_model(n_actions=1), fq.QLearning(0.3)),
        (MASKED, fq.ExpectedSarsa(0.3, explore=fq.EpsilonGreedy(0.4))),
        (MASKED, fq.ExpectedSarsa(0.3, explore=fq.UCB(2))),
        (WIDE, fq.ExpectedSarsa(0.3, explore=fq.Boltzmann(0.7))),
        (MASKED, fq.QLearning(0.2, trace=0.8)),
        (MASKED.replace(gamma=1), fq.QLearning(0.2, trace=1)),
    ],
    ids=repr,
)
def test_temporal_difference(mdp, agent):
    result, steps = train_one(mdp, agent, steps=1500)
    assert_allclose(result.q[0], temporal_difference(mdp, agent, steps), atol=1e-9)


@pytest.mark.parametrize(("n_actions", "dtype"), [(8, "float32"), (17, "float64"), (64, "float32"), (131, "float64")])
def test_many_actions(n_actions, dtype):
    mdp = random_model(3, n_actions, masked=True)
    result = fq.train(mdp, fq.QLearning(0.3, q0=3), seeds=40, steps=1000, dtype=dtype)
    steps = steps_of(result.trajectory(33))
    assert_allclose(result.q[33], temporal_difference(mdp, result.agent, steps), atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("trace", [0, 1e-9, 0.3, 0.95, 1])
@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_sarsa(trace, gamma):
    mdp, agent = MASKED.replace(time_limit=None, gamma=gamma), fq.Sarsa(0.1, trace, explore=fq.EpsilonGreedy(0.5))
    result, steps = train_one(mdp, agent, episodes=60)
    assert_allclose(result.q[0], temporal_difference(mdp, agent, steps), atol=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_traces_through_a_long_episode(dtype, tolerance):
    mdp, agent = fq.envs.garnet(40, 3, 3), fq.Sarsa(0.1, 0.9, explore=fq.EpsilonGreedy(0.5))
    result = fq.train(mdp, agent, steps=5000, dtype=dtype)
    *steps, last = steps_of(result.resume(1).trajectory(0))
    expected = temporal_difference(mdp, agent, [*steps, (*last[:4], True, False)], lambda t, *_: 0.1 * (t < 5000))
    assert result.q.dtype == dtype
    assert_allclose(result.q[0], expected, atol=tolerance)


@pytest.mark.parametrize(
    ("schedule", "alpha"),
    [
        (fq.Linear(0.9, 0.1, 300), lambda t, episode, n: np.interp(t, [0, 300], [0.9, 0.1])),
        (fq.Exponential(0.9, 0.1, 20, per="episode"), lambda t, episode, n: 0.9 / 9 ** min(episode / 20, 1)),
        (fq.VisitDecay(0.7), lambda t, episode, n: n**-0.7),
    ],
    ids=["linear", "exponential", "visits"],
)
def test_a_schedule_of_alpha(schedule, alpha):
    result, steps = train_one(PLAIN, fq.QLearning(schedule), steps=600)
    assert_allclose(result.q[0], temporal_difference(PLAIN, result.agent, steps, alpha), atol=1e-12)


def test_learning_stops_at_the_commitment():
    result, steps = train_one(PLAIN, fq.QLearning(explore=fq.ExploreThenCommit(130)), steps=400)
    assert_allclose(result.q[0], temporal_difference(PLAIN, result.agent, steps[:130]), atol=1e-12)
    assert all(action == result.policy[0, state] for state, action, *_ in steps[130:])


@pytest.mark.parametrize(
    ("agent", "in_python"),
    [
        (fq.DoubleQ(0.5, explore=fq.Uniform()), reference.double_q),
        (fq.DynaQ(0.3, 4, explore=fq.Uniform()), reference.dyna_q),
        (fq.DynaQ(0.3, 4, bonus=0.2, explore=fq.Uniform()), reference.dyna_q),
    ],
    ids=["double", "dyna", "dyna+"],
)
def test_agents_that_draw_lots_agree_on_average(agent, in_python):
    result, rng = fq.train(MASKED, agent, seeds=200, steps=60), np.random.default_rng(0)
    expected = np.array([in_python(MASKED, agent, steps_of(result.trajectory(i)), rng) for i in range(200)])
    gaps = result.q[:, MASKED.allowed] - expected[:, MASKED.allowed]
    assert (abs(gaps.mean(0)) <= 4 * gaps.std(0) / 200**0.5).all()
    assert (result.q[:, ~MASKED.allowed] == -np.inf).all()


def test_double_q_updates_one_table_by_the_other():
    result, updated = fq.train(MASKED, fq.DoubleQ(0.5, explore=fq.Uniform()), steps=200), []
    for s, a, r, s2, terminated, _ in steps_of(result.resume(40).trajectory(0))[200:]:
        second = result.tables["second"][0]
        tables, result = (2 * result.q[0] - second, reference.first_q(MASKED, second)), result.resume(1)
        updated.append(int(result.tables["second"][0, s, a] != second[s, a]))
        own, other = tables[updated[-1]], tables[1 - updated[-1]]
        change = 0.5 * (r + (0 if terminated else 0.9 * other[s2, own[s2].argmax()]) - own[s, a])
        assert result.q[0, s, a] == pytest.approx((own[s, a] + change + other[s, a]) / 2)
    assert 10 <= sum(updated) <= 30


def test_dyna_without_planning_is_q_learning():
    dyna, plain = fq.DynaQ(planning_steps=0, explore=fq.Uniform()), fq.QLearning(explore=fq.Uniform())
    assert_array_equal(*(fq.train(MASKED, agent, steps=300).q for agent in (dyna, plain)))


@pytest.mark.parametrize("length", [1, 5, 400])
@pytest.mark.parametrize(
    ("mdp", "agent"),
    [
        (PLAIN, fq.ModelBased()),
        (PLAIN.replace(gamma=0), fq.ModelBased()),
        (PLAIN.replace(gamma=0.995, terminal=[2]), fq.ModelBased(prior=0.01)),
        (MASKED, fq.ModelBased(prior=0, reward="last")),
    ],
    ids=["plain", "myopic", "far-sighted", "no prior"],
)
def test_model_based(mdp, agent, length):
    result, steps = train_one(mdp, agent, steps=length)
    q, transitions, rewards = reference.model_based(mdp, agent, steps)
    assert_allclose(result.q[0], q, atol=1e-6, rtol=0)
    estimate = result.model(0)
    assert_allclose(estimate.transitions[mdp.allowed], transitions[mdp.allowed], atol=1e-12)
    assert_allclose(estimate.rewards[mdp.allowed], rewards[mdp.allowed], atol=1e-12)
    assert_allclose(fq.solve(estimate, tol=1e-9).q, q, atol=1e-6, rtol=0)


def test_model_based_estimates_as_from_experience_does():
    result = fq.train(PLAIN, fq.ModelBased(prior=0.5), steps=300)
    estimate = fq.MDP.from_experience(*result.trajectory(0)[:5], gamma=0.9, prior=0.5, n_states=6, n_actions=3)
    assert_allclose(result.q[0], fq.solve(estimate, tol=1e-9).q, atol=1e-6, rtol=0)


def test_model_based_plans_only_as_often_as_asked():
    result, steps = train_one(PLAIN, fq.ModelBased(replan_every=20), steps=59)
    assert_allclose(result.q[0], reference.model_based(PLAIN, result.agent, steps[:40])[0], atol=1e-6, rtol=0)


def test_an_agent_learns_from_what_it_sees():
    seen = np.array([0, 1, 0, 1, 2, 2])
    result, steps = train_one(PLAIN.replace(observations=seen), fq.QLearning(), steps=500)
    as_seen = [(seen[s], a, r, seen[s2], *ends) for s, a, r, s2, *ends in steps]
    assert_allclose(result.q[0], temporal_difference(random_model(3), result.agent, as_seen), atol=1e-12)
