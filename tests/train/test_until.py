"""Stopping each seed once its policy is stable, against a run that is looked at after every step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.agents.reference import assert_same_run, first_q, random_model, steps_of

MDP = random_model(masked=True)
UNTIL = fq.Stable(60)
SEEDS = 8


def stopping_step(policies, patience):
    """From the policy before any step and after each: where a run stops, and whether it is for being stable."""
    changed_at = 0
    for t in range(1, len(policies)):
        if (policies[t] != policies[t - 1]).any():
            changed_at = t
        if t - changed_at >= patience:
            return t, True
    return len(policies) - 1, False


def test_it_stops_where_plain_q_learning_does():
    result = fq.train(MDP, fq.QLearning(), seeds=SEEDS, steps=130, until=UNTIL)
    unstopped = fq.train(MDP, fq.QLearning(), seeds=SEEDS, steps=130)
    assert 0 < result.converged.sum() < SEEDS
    assert not unstopped.converged.any()
    for i in range(SEEDS):
        tables = [first_q(MDP)]
        steps = steps_of(unstopped.trajectory(i))
        for state, action, reward, next_state, terminated, _ in steps:
            q = tables[-1].copy()
            q[state, action] += 0.1 * (reward + (not terminated) * 0.9 * q[next_state].max() - q[state, action])
            tables.append(q)
        last, is_stable = stopping_step(np.argmax(tables, 2), UNTIL.steps)
        assert (result.steps[i], result.converged[i]) == (last, is_stable)
        assert_allclose(result.q[i], tables[last])
        assert steps_of(result.trajectory(i)) == steps[:last]


class Shifting(fq.QLearning):
    """Its policy in every state depends on one number."""

    gain = fq.Scalar()

    def update(self, q, step):
        super().update(q, step)
        self.gain += 0.01 * (step.reward - self.gain)

    def policy(self, q, state):
        return fq.softmax(q[state] + self.gain * np.arange(3))


class Neighbourly(fq.QLearning):
    """Its policy in one state depends on the row of another."""

    v = fq.Table(shape=("S", "A", 1))

    def update(self, q, step):
        super().update(q, step)
        self.v[step.state, step.action, 0] = q[step.state, step.action]

    def policy(self, q, state):
        return fq.softmax(q[state] + [self.v[(state + 1) % 6, action, 0] for action in range(3)])


class AtTheEnds(fq.Agent):
    def begin_episode(self, q, now):
        q[now.episode % 6, 1] *= 0.9

    def end_episode(self, q, episode):
        for i in range(episode.length):
            q[episode.states[i], episode.actions[i]] += 0.1 * episode.rewards[i]


@pytest.mark.parametrize(
    "agent",
    [fq.DynaQ(), fq.DynaQ(0.02, 70), fq.Sarsa(trace=0.9), fq.DoubleQ(), Shifting(), Neighbourly(), AtTheEnds()],
    ids=repr,
)
def test_a_change_in_any_state_counts(agent):
    code = fq.Measure("policy", lambda agents: agents.policy @ 3 ** np.arange(6))
    options = {"seeds": 4, "steps": 200, "points": 200, "record": [code]}
    watched = fq.train(MDP, agent, **options, until=fq.Stable(1000))
    result = fq.train(MDP, agent, **options, until=fq.Stable(25))
    first = MDP.allowed.argmax(1) @ 3 ** np.arange(6)
    expected = [stopping_step(np.append(first, codes), 25) for codes in watched.curves["policy"].values]
    assert list(zip(result.steps.tolist(), result.converged.tolist(), strict=True)) == expected


@pytest.fixture(scope="module")
def whole():
    return fq.train(MDP, fq.QLearning(), seeds=SEEDS, steps=10**12, until=UNTIL, points=10, record=["q_error"])


def test_windows_double_to_cover_the_longest_run_and_a_stopped_seed_repeats_its_last_value(whole):
    ends = whole.curves["reward"].x
    assert whole.converged.all()
    assert 5 <= len(ends) <= 10
    assert_array_equal(ends[:-1], ends[0] * np.arange(1, len(ends)))
    assert ends[-2] < whole.steps.max() <= ends[-1]
    best = fq.solve(MDP).q[MDP.allowed]
    for i in range(SEEDS):
        windows = np.split(whole.trajectory(i).rewards, ends[:-1].astype(int))
        means = [x.mean() for x in windows if len(x)]
        assert_allclose(whole.curves["reward"].values[i], np.pad(means, (0, len(ends) - len(means)), "edge"))
        assert_allclose(whole.curves["total_reward"].values[i], np.cumsum([x.sum() for x in windows]))
        error = abs(whole.q[i][MDP.allowed] - best).max()
        assert_allclose(whole.curves["q_error"].values[i, len(means) - 1 :], error, atol=1e-5)


def assert_same_stop(a, b):
    assert_array_equal(a.steps, b.steps)
    assert_array_equal(a.converged, b.converged)
    assert_array_equal(a.q, b.q)
    assert_array_equal(a.curves["reward"].x, b.curves["reward"].x)
    for name, curve in a.curves.items():
        assert_allclose(curve.values, b.curves[name].values, atol=1e-12)


@pytest.mark.parametrize("pause", [60, 131])
def test_it_saves_and_resumes(whole, pause, tmp_path):
    fq.train(MDP, fq.QLearning(), seeds=SEEDS, steps=pause, until=UNTIL, points=10, record=["q_error"]).save(
        tmp_path / "run.npz"
    )
    assert_same_stop(fq.load(tmp_path / "run.npz").resume(steps=10**12), whole)


def test_a_finished_run_loads_and_stays_finished(whole, tmp_path):
    whole.save(tmp_path / "run.npz")
    assert_same_run(fq.load(tmp_path / "run.npz"), whole)
    assert_same_stop(fq.load(tmp_path / "run.npz").resume(steps=1000), whole)


def test_threads_and_other_seeds_change_no_stop(whole):
    alone = fq.train(MDP, fq.QLearning(), seeds=[7], steps=10**12, until=UNTIL)
    assert alone.steps[0] == whole.steps[7]
    assert_array_equal(alone.q[0], whole.q[7])
    for threads in 1, 2:
        again = fq.train(
            MDP, fq.QLearning(), seeds=SEEDS, steps=10**12, until=UNTIL, points=10, record=["q_error"], threads=threads
        )
        assert_same_run(again, whole)


def test_episodes_can_be_the_cap(whole):
    result = fq.train(MDP, fq.QLearning(), seeds=SEEDS, episodes=30, until=UNTIL)
    unstopped = fq.train(MDP, fq.QLearning(), seeds=SEEDS, episodes=30)
    assert 0 < result.converged.sum() < SEEDS
    assert_array_equal(result.steps, np.minimum(whole.steps, unstopped.steps))
    assert_array_equal(result.converged, whole.steps <= unstopped.steps)
    for i, n_episodes in enumerate(result.episodes):
        returns = unstopped.curves["episode_return"].values[i, :n_episodes]
        assert_allclose(result.curves["episode_return"].values[i], np.pad(returns, (0, 30 - n_episodes), "edge"))


def test_a_sweep_stops_each_agent_by_itself_and_keeps_a_checkpoint(whole, tmp_path):
    agents = [fq.QLearning(0.9), fq.QLearning(), fq.DoubleQ()]
    options = {"seeds": SEEDS, "steps": 10**12, "until": UNTIL, "points": 10, "record": ["q_error"]}
    study = fq.sweep(MDP, agents, **options, checkpoint=tmp_path / "checkpoint")
    assert_array_equal(study[1].steps, whole.steps)
    assert_array_equal(study[1].q, whole.q)
    study.save(tmp_path / "study.npz")
    for again in fq.sweep(MDP, agents, **options, checkpoint=tmp_path / "checkpoint"), fq.load(tmp_path / "study.npz"):
        for a, b in zip(again, study, strict=True):
            assert_same_stop(a, b)
    assert len(study.to_frame()) == SEEDS * sum(len(x.curves["reward"].x) for x in study)


def test_a_diverged_seed_has_not_converged():
    class Overflows(fq.Agent):
        def update(self, q, step):
            q[step.state, step.action] = 1e200 * q[step.state, step.action] + 1

    result = fq.train(MDP, Overflows(), seeds=3, steps=500, until=UNTIL)
    assert result.diverged.all()
    assert not result.converged.any()


def test_an_agent_that_learns_no_policy_is_refused():
    class Predictor(fq.Agent):
        v = fq.Table(shape="S")

        def update(self, q, step):
            self.v[step.state] += step.reward

    with pytest.raises(ValueError, match="policy"):
        fq.train(MDP, Predictor(), steps=100, until=UNTIL)


def test_bad_arguments():
    with pytest.raises(ValueError, match="steps"):
        fq.Stable(0)
    with pytest.raises(TypeError, match=r"fq\.Stable"):
        fq.train(MDP, fq.QLearning(), steps=100, until=10)
    with pytest.raises(ValueError, match="how long"):
        fq.train(MDP, fq.QLearning(), until=UNTIL)


def test_runs_of_different_lengths_are_not_ranked_by_their_totals():
    agents = [fq.QLearning(0.9), fq.QLearning()]
    suite = fq.sweep({"only": MDP}, agents, seeds=SEEDS, steps=10**9, until=UNTIL)
    study = suite["only"]
    for rank in study.best, suite.aggregate, lambda: fq.compare(*study):
        with pytest.raises(ValueError, match="differ in length"):
            rank()
    assert "at most" in str(study.summary()) and "the best first" not in str(study.summary())
