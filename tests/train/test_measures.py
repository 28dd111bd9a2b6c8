"""Curves of a user's own: what a rule logs, and what a `Measure` works out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.agents.plain import in_plain_python
from tests.agents.reference import assert_same_run, random_model

MDP = random_model()


class Logger(fq.Agent):
    alpha: float = 0.1
    gain = fq.Scalar()

    def update(self, q, step):
        error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
        q[step.state, step.action] += self.alpha * error
        self.gain += step.reward
        step.log("error", error)
        step.log("first action", step.action == 0)
        if step.t < 30:
            for action in range(step.action):
                step.log("early", action)

    def end_episode(self, q, episode):
        episode.log("length", episode.length)


MEASURES = [
    fq.Measure("largest", lambda agents: agents.q.max((1, 2))),
    fq.Measure("gain", lambda agents: agents.tables["gain"]),
    fq.Measure("ones", lambda agents: (agents.policy == 1).sum(1)),
    fq.Measure("seed", lambda agents: agents.seeds),
]
RUN = {"seeds": range(5, 9), "steps": 100, "points": 4, "record": MEASURES}


@pytest.fixture(scope="module")
def whole():
    return fq.train(MDP, Logger(), **RUN)


def test_a_log_is_the_mean_in_each_window(whole):
    _, logged = in_plain_python(whole, 3)
    for name in "error", "first action", "early", "length":
        windows = [[x for t, key, x in logged if key == name and t // 25 == i] for i in range(4)]
        assert_allclose(whole.curves[name].values[3], [np.mean(x) if x else np.nan for x in windows])


def test_a_log_by_episodes():
    result = fq.train(MDP, Logger(), seeds=4, episodes=12, points=4)
    assert_allclose(result.curves["length"].values, result.curves["episode_length"].values)


def test_a_measure_sees_the_agents_at_each_point(whole):
    for point in range(4):
        then = fq.train(MDP, Logger(), seeds=whole.seeds, steps=25 * (point + 1))
        for measure in MEASURES:
            assert_array_equal(whole.curves[measure.name].values[:, point], measure.function(then))


def test_they_need_no_tables_kept_and_follow_a_sweep(whole):
    assert_same_run(fq.train(MDP, Logger(), **RUN, keep_q=False, threads=3), whole)
    study = fq.sweep(MDP, [Logger(0.5), Logger()], **RUN)
    assert_same_run(study[1], whole)
    assert {"largest", "error"} <= set(study.to_frame())
    assert "largest" in str(study.summary())


def test_a_saved_run_keeps_them_and_asks_for_its_measures_again(whole, tmp_path):
    fq.train(MDP, Logger(), **RUN | {"steps": 50, "points": 2}).save(tmp_path / "run.npz")
    loaded = fq.load(tmp_path / "run.npz")
    assert list(loaded.curves) == list(whole.curves)
    with pytest.raises(ValueError, match="record="):
        loaded.resume(steps=50)
    assert_same_run(loaded.resume(steps=50, record=MEASURES), whole)


def test_a_measure_cannot_change_the_agents():
    def spoil(agents):
        agents.tables["gain"][:] = 0

    with pytest.raises(ValueError, match="read-only"):
        fq.train(MDP, Logger(), steps=10, record=[fq.Measure("mine", spoil)])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (lambda: [fq.Measure("mine", lambda agents: agents.q.max())], "a number for each"),
        (lambda: [fq.Measure("regret", len)], "built-in"),
        (lambda: [fq.Measure("mine", len), fq.Measure("mine", abs)], "one name"),
        (lambda: [fq.Measure("error", MEASURES[0].function)], "error"),
    ],
)
def test_a_bad_measure_is_refused(record, message):
    with pytest.raises(ValueError, match=message):
        fq.train(MDP, Logger(), seeds=3, steps=10, record=record())


@pytest.mark.parametrize("name", ["reward", "regret"])
def test_a_log_cannot_take_the_name_of_a_built_in_curve(name):
    class Clashes(fq.Agent):
        def update(self, q, step):
            step.log(name, 1.0)

    with pytest.raises((ValueError, fq.RuleError), match=name):
        fq.train(MDP, Clashes(), steps=10)


def test_a_checkpoint_is_not_taken_for_that_of_another_measure(tmp_path):
    def swept(value):
        measure = fq.Measure("mine", lambda agents: np.full(len(agents.q), value))
        return fq.sweep(MDP, [Logger()], steps=10, record=[measure], checkpoint=tmp_path / "checkpoint")

    assert swept(1.0)[0].final("mine") == swept(1.0)[0].final("mine") == 1
    with pytest.raises(ValueError, match="differs in its measures"):
        swept(2.0)
