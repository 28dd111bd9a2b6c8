"""How long a run goes on, and what its curves hold, against its trajectory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from fastq.plan import best_gain
from tests.agents.reference import assert_same_run, random_model, steps_of, temporal_difference

MDP, AGENT, PAIR = random_model(masked=True, reward_std=0.5), fq.QLearning(), fq.Visits(1, 1)
RECORD = ["q_error", "policy_value", "regret", "optimal_action", PAIR]


def curves_by_hand(run, stops, first_steps=()):
    """Windows end after `stops` steps. An episode also begins at each of `first_steps`."""
    ends = np.flatnonzero(run.terminated | run.truncated) + 1
    beginnings = np.array(sorted({0, *ends, *first_steps}))
    episodes = [run.rewards[beginnings[beginnings < end].max() : end] for end in ends]
    best = fq.solve(MDP, tol=1e-10)
    for first, stop in zip([0, *stops], stops, strict=False):
        ended = [rewards for rewards, end in zip(episodes, ends, strict=True) if first < end <= stop]
        states, actions = run.states[first:stop], run.actions[first:stop]
        q = temporal_difference(MDP, AGENT, steps_of(run)[:stop])
        judged = (actions == best.policy[states])[MDP.allowed[states].sum(1) > 1]
        yield {
            "reward": run.rewards[first:stop].mean(),
            "total_reward": run.rewards[:stop].sum(),
            "episode_return": np.mean(list(map(sum, ended))) if ended else np.nan,
            "episode_length": np.mean(list(map(len, ended))) if ended else np.nan,
            "q_error": abs(q[MDP.allowed] - best.q[MDP.allowed]).max(),
            "policy_value": fq.evaluate(MDP, q.argmax(1)) @ MDP.start,
            "regret": stop * best_gain(MDP, 1) - run.rewards[:stop].sum(),
            "optimal_action": judged.mean() if len(judged) else np.nan,
            PAIR: ((states == 1) & (actions == 1)).sum(),
        }


def assert_curves(result, i, points):
    points = list(points)
    for name, curve in result.curves.items():
        assert_allclose(curve.values[i, : len(points)], [x[name] for x in points], atol=1e-6, err_msg=str(name))
        assert np.isnan(curve.values[i, len(points) :]).all()


def episode_ends(run):
    return np.flatnonzero(run.terminated | run.truncated) + 1


@pytest.mark.parametrize(("steps", "points"), [(200, 40), (103, 10), (7, None), (1, 5)])
def test_curves_by_steps(steps, points):
    result = fq.train(MDP, AGENT, seeds=50, steps=steps, points=points, record=RECORD)
    x = result.curves["reward"].x
    assert len(x) == min(steps, points or 100) and x[-1] == steps
    assert np.ptp(np.diff(x, prepend=0)) <= 1
    assert_curves(result, 37, curves_by_hand(result.trajectory(37), x))


@pytest.mark.parametrize(("cap", "points"), [(None, None), (None, 4), (90, None), (1, None)])
def test_curves_by_episodes(cap, points):
    result = fq.train(MDP, AGENT, seeds=50, episodes=20, steps=cap, points=points, record=RECORD)
    x = result.curves["reward"].x
    assert_array_equal(x, np.arange(1, 21) if points is None else [5, 10, 15, 20])
    for i in 0, 49:
        run = result.trajectory(i)
        ends = episode_ends(run)
        assert len(run.states) == (ends[-1] if len(ends) == 20 else cap)
        assert_curves(result, i, curves_by_hand(run, ends[x[x <= len(ends)] - 1]))


def test_a_capped_run_resumes_where_it_stopped():
    capped = fq.train(MDP, AGENT, seeds=50, episodes=20, steps=90, record=RECORD)
    whole = fq.train(MDP, AGENT, seeds=50, episodes=30, record=RECORD)
    resumed = capped.resume(episodes=10)
    assert_array_equal(resumed.q, whole.q)
    for name, curve in whole.curves.items():
        assert_allclose(resumed.curves[name].values, curve.values, atol=1e-9, err_msg=str(name))


def test_resuming_in_the_other_unit():
    first = fq.train(MDP, AGENT, seeds=50, steps=40, points=2, record=RECORD)
    second = first.resume(episodes=3)
    third = second.resume(steps=30, points=3)
    assert_array_equal(second.episodes, first.episodes + 3)
    assert_array_equal(third.steps, second.steps + 30)
    run = third.trajectory(5)
    ends = episode_ends(run)[episode_ends(run) > 40][:3]
    assert_curves(third, 5, curves_by_hand(run, [20, 40, *ends, *(ends[-1] + [10, 20, 30])]))


def test_a_new_world_begins_a_new_episode():
    result = fq.train(MDP, AGENT, seeds=50, steps=40, points=2, record=RECORD).resume(40, mdp=MDP)
    for i in range(3):
        assert_curves(result, i, curves_by_hand(result.trajectory(i), [20, 40, 60, 80], [40]))


@pytest.mark.parametrize(
    "agent", [AGENT, fq.Sarsa(trace=0.9), fq.DoubleQ(), fq.DynaQ(bonus=0.01), fq.ModelBased()], ids=repr
)
def test_a_new_world_may_allow_other_actions(agent):
    changed = random_model(seed=5, masked=True, reward_std=0.5, start=4)
    result = fq.train(MDP, agent, steps=205).resume(300, mdp=changed)
    run = result.trajectory(0)
    assert run.states[205] == 4
    assert changed.allowed[run.states[205:], run.actions[205:]].all()
    assert_array_equal(np.isfinite(result.q[0]), changed.allowed)
    assert (result.q[0][~changed.allowed] == -np.inf).all()


def test_measures_follow_the_new_world():
    worlds = [fq.envs.bandit(means, 0) for means in ([1, 0], [0, 3])]
    agent, record = fq.QLearning(1, explore=fq.Uniform()), RECORD[:4]
    result = fq.train(worlds[0], agent, steps=50, points=1, record=record).resume(50, mdp=worlds[1])
    last = {name: curve.values[0] for name, curve in result.curves.items()}
    assert_allclose(last["policy_value"], [1, 3])
    assert_allclose(last["q_error"], 0, atol=1e-9)
    assert_allclose(last["regret"], [50, 200] - last["total_reward"], atol=1e-4)
    assert_allclose(last["optimal_action"], last["reward"] / [1, 3])


def test_the_time_limit_cuts_episodes_off():
    run = fq.train(MDP, AGENT, steps=3000).trajectory(0)
    lengths, cut = np.diff(episode_ends(run), prepend=0), run.truncated[episode_ends(run) - 1]
    assert cut.any() and (lengths[cut] == 12).all() and lengths.max() == 12
    assert not (run.terminated & run.truncated).any()


def test_q_error_passes_over_states_that_cannot_be_reached():
    mdp = fq.MDP.deterministic([[1], [1], [0]], [1, 0, 50], gamma=0.9, start=0)
    assert fq.train(mdp, fq.QLearning(1, q0=7), steps=5, record=["q_error"]).curves["q_error"].values.max() < 1e-9


@pytest.mark.parametrize("agent", [fq.QLearning(1), fq.ModelBased(prior=0, reward="last")], ids=repr)
def test_q_error_passes_over_terminal_states(agent):
    ring = fq.MDP.deterministic([[1], [2], [0]], [1, 2, 3], gamma=0.5, start=0, terminal=[2], terminal_values=0)
    result = fq.train(ring, agent, steps=20, record=["q_error"])
    assert result.final("q_error") < 1e-6
    if isinstance(agent, fq.QLearning):
        assert result.resume(20, mdp=ring.replace(terminal=[1])).final("q_error") < 1e-6


def test_a_policy_that_never_ends_is_worth_minus_infinity():
    result = fq.train(fq.envs.cliff_walking(), fq.QLearning(0.5), seeds=3, episodes=600, record=["policy_value"])
    values = result.curves["policy_value"].values
    assert (values[:, 0] == -np.inf).all()
    assert_allclose(values[:, -1], -13)


def test_default_windows():
    assert len(fq.train(MDP, AGENT, steps=12_345).curves["reward"].x) == 100
    assert_array_equal(fq.train(MDP, AGENT, episodes=20_000).curves["reward"].x, np.arange(2, 20_001, 2))


def test_the_start_of_a_trajectory():
    result = fq.train(MDP, AGENT, seeds=[9, 4], steps=50).resume(episodes=5)
    for steps in 0, 20, 55, 10**6:
        assert steps_of(result.trajectory(1, steps)) == steps_of(result.trajectory(-1))[:steps]


def test_the_policy_takes_the_first_of_tied_allowed_actions():
    assert_array_equal(fq.train(MDP, fq.QLearning(0), steps=10).policy[0], MDP.allowed.argmax(1))


def test_without_tables_there_are_still_curves_and_trajectories():
    kept, light = (fq.train(MDP, AGENT, seeds=50, steps=90, record=RECORD, keep_q=keep) for keep in (True, False))
    assert light.q is None and light.policy is None
    assert_same_run(light, kept)
    assert steps_of(light.trajectory(7)) == steps_of(kept.trajectory(7))
    with pytest.raises(ValueError, match="keep_q=False"):
        light.resume(10)


def test_counters_hold_past_2_to_the_32():
    loop, far = fq.MDP.deterministic([[0, 0]], [[1, 1]], gamma=0.5, time_limit=5), 5 * 2**32
    result = fq.train(loop, fq.QLearning(fq.VisitDecay(1), explore=fq.Uniform()), steps=10, points=1)
    for name in "t", "total", "episodes", "began", "earlier_episodes", "origin":
        result._population.state[name] += far
    result._population.memory["visits"][:] = far
    later = result.resume(10)
    assert (later.steps, later.total_reward, later.episodes) == (far + 20, far + 20, far + 4)
    assert later._population.memory["visits"].sum() == 2 * far + 10
    assert 0 < (later.q - result.q).sum() < 10 / far


def test_a_progress_bar_only_on_request_off_a_terminal(capsys):
    fq.train(MDP, AGENT, steps=50)
    assert capsys.readouterr().err == ""
    fq.train(MDP, AGENT, seeds=50, episodes=20, progress=True)
    assert "100%" in capsys.readouterr().err
