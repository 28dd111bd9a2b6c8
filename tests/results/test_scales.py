"""By default a uniform policy scores 0 and an optimal one 1."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastq as fq
from fastq.results import scales
from tests.results.common import LAKE

pytestmark = pytest.mark.filterwarnings("error")
UNIFORM = fq.QLearning(explore=fq.Uniform())


def random_model(seed, time_limit):
    """Its last state is terminal, has a value and is among the starts. One action is forbidden."""
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=(4, 2))
    rewards[0, 1] = -np.inf
    options = {"terminal": [3], "terminal_values": 2.0, "start": [0.5, 0.3, 0, 0.2], "time_limit": time_limit}
    return fq.MDP(rng.dirichlet(np.ones(4), (4, 2)), rewards, gamma=0.9, **options)


def total_by_recursion(mdp, choose, steps):
    limit = mdp.time_limit or steps + 1

    def restart(left):
        return (0.5 * value(left, 0, 0) + 0.3 * value(left, 1, 0)) / 0.8

    @cache
    def value(left, state, h):
        if not left:
            return 0
        after = [restart(left - 1) if h + 1 == limit else value(left - 1, s, h + 1) for s in range(3)]
        after.append(0.9 * 2 + restart(left - 1))
        return choose((mdp.rewards[state] + mdp.transitions[state] @ after)[mdp.allowed[state]])

    return restart(steps)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.none() | st.integers(1, 12), st.integers(2, 25))
def test_the_total_of_a_run_of_steps_is_exact(seed, time_limit, steps):
    mdp = random_model(seed, time_limit)
    anchors = scales.default_scale(fq.sweep(mdp, [UNIFORM], steps=steps), None, 1)
    assert np.ravel(anchors) == pytest.approx([total_by_recursion(mdp, choose, steps) for choose in (np.mean, max)])


@pytest.mark.parametrize("time_limit", [None, 3])
def test_a_long_run_goes_on_at_the_long_run_gain(time_limit, monkeypatch):
    study = fq.sweep(random_model(1, time_limit), [UNIFORM], steps=1000)
    exact = scales.default_scale(study, None, 1)
    monkeypatch.setattr(scales, "INDUCTION_WORK", 100 * scales.STEP_WORK)
    assert np.ravel(scales.default_scale(study, None, 1)) == pytest.approx(np.ravel(exact), rel=1e-6)


@pytest.mark.parametrize("time_limit", [None, 4])
@pytest.mark.parametrize(
    ("unit", "curves"),
    [("steps", [None, "reward", "regret", "episode_return"]), ("episodes", [None, "regret", "episode_return"])],
)
def test_a_uniform_agent_scores_zero(time_limit, unit, curves):
    tasks = {"random": random_model(2, time_limit)}
    suite = fq.sweep(tasks, {"uniform": UNIFORM}, seeds=400, points=4, record=["regret"], **{unit: 4000})
    for curve in curves:
        scores = suite.scores(curve, last=2)["uniform"]
        assert abs(scores.mean()) < 4 * scores.std() / 20 < 0.05, curve


@pytest.mark.parametrize(
    ("length", "curves"),
    [
        ({"steps": 50}, [None, "reward", "regret", "policy_value", "episode_return"]),
        ({"episodes": 7}, [None, "regret", "policy_value", "episode_return"]),
    ],
)
def test_an_optimal_agent_scores_one(length, curves):
    corridor = fq.MDP.deterministic([[0, 1], [0, 2], [1, 3], [3, 3]], [[0, 0], [0, 0], [0, 1], [0, 0]], gamma=0.9)
    corridor = corridor.replace(start=0, time_limit=5)
    expert = fq.QLearning(0.5, q0=fq.solve(corridor).q, explore=fq.Greedy())
    suite = fq.sweep({"corridor": corridor}, {"expert": expert}, points=5, record=["regret", "policy_value"], **length)
    for curve in curves:
        assert suite.scores(curve, last=2)["expert"] == pytest.approx(1), curve


def test_policy_values_are_scaled_by_exact_values():
    mdp = random_model(3, 2)
    study = fq.sweep(mdp, [UNIFORM], steps=5, record=["policy_value"])
    uniform = fq.evaluate(mdp, mdp.allowed / mdp.allowed.sum(1, keepdims=True))
    expected = [mdp.start @ uniform, mdp.start @ fq.solve(mdp, tol=1e-9).v]
    assert np.ravel(scales.default_scale(study, "policy_value", 1)) == pytest.approx(expected)


def test_a_scale_holds_for_tiny_rewards_and_hidden_states():
    def anchors(unit, curve):
        model = fq.MDP(LAKE.transitions, unit * (LAKE.rewards + 0.01), gamma=0.99, terminal=LAKE.terminal, start=0)
        model = model.replace(observations=np.arange(16) // 2)
        return np.ravel(scales.default_scale(fq.sweep(model, [UNIFORM], steps=5), curve, 1)) / unit

    for curve in "policy_value", "episode_return":
        assert anchors(1e-15, curve) == pytest.approx(anchors(1, curve))


def test_each_seeds_model_has_its_own_scale():
    bandits = [fq.envs.bandit([0, 1]), fq.envs.bandit([2, 8])]
    uniform, optimal = scales.default_scale(fq.sweep(bandits, [UNIFORM], seeds=2, steps=10), None, 1)
    assert [*uniform, *optimal] == pytest.approx([5, 50, 10, 80])


def test_there_is_no_default_where_it_would_mean_nothing():
    def suite(mdp=LAKE, **arguments):
        return fq.sweep({"x": mdp}, [UNIFORM], **arguments)

    for run, curve, reason in (
        (suite(steps=5), "episode_length", "only total_reward"),
        (suite(episodes=5), "reward", "run of episodes"),
        (suite(episodes=50, steps=5), None, "cap on steps"),
        (suite(steps=5).resume(5, mdp={"x": LAKE}), None, "another model"),
        (suite(fq.envs.bandit([1, 1]), steps=5), None, "does as well"),
        (suite(fq.envs.bandit([0.1] * 3), steps=50, record="regret"), "regret", "does as well"),
        (suite(fq.envs.farm().replace(time_limit=None), steps=5), "episode_return", ""),
    ):
        with pytest.raises(ValueError, match=f"task 'x': .* has no default scale: .*{reason}.* give scale="):
            run.aggregate(curve)


def test_totals_beyond_the_steady_state_are_those_of_backward_induction():
    mdp = fq.envs.garnet(12, 3, 4)
    suite = fq.sweep({"garnet": mdp}, [fq.QLearning()], seeds=2, steps=3000)
    table = mdp.outcomes()
    transitions = np.zeros((12, 3, 12))
    np.add.at(transitions, (table["state"], table["action"], table["next_state"]), table["probability"])
    uniform = optimal = np.zeros(12)
    for _ in range(3000):
        uniform = (mdp.rewards + transitions @ uniform).mean(1)
        optimal = (mdp.rewards + transitions @ optimal).max(1)
    (scores,) = suite.scores().values()
    (expected,) = suite.scores(scale=(mdp.start @ uniform, mdp.start @ optimal)).values()
    assert scores == pytest.approx(expected, rel=1e-8)
