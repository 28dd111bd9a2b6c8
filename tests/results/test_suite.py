import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastq as fq
from fastq.results import statistics
from fastq.results.scores import estimate as estimate_of
from tests.results.common import LAKE, assert_same_bits, study_with_totals

pytestmark = pytest.mark.filterwarnings("error")
TASKS = {"lake": LAKE, "a/$b$": fq.envs.frozen_lake(size=8, step_reward=-0.01)}
AGENTS = {"slow": fq.QLearning(0.01), "fast": fq.QLearning(0.5)}
RUN = {"seeds": 6, "steps": 400, "points": 4}
RAW = 0, 1


@pytest.fixture(scope="module")
def suite():
    return fq.sweep(TASKS, AGENTS, **RUN)


def assert_same_suites(ours, theirs):
    assert list(ours) == list(theirs) and ours.labels == theirs.labels
    assert_same_bits(ours.values(), theirs.values())


def suite_with_totals(totals):
    """Of one agent, from [seeds, tasks]."""
    return fq.Suite({i: study_with_totals(column) for i, column in enumerate(np.transpose(totals))})


def test_each_task_is_the_study_of_its_model(suite):
    assert_same_suites(suite, fq.Suite({task: fq.sweep(mdp, AGENTS, **RUN) for task, mdp in TASKS.items()}))
    with ThreadPoolExecutor(2) as pool:
        assert_same_suites(suite, fq.sweep(TASKS, AGENTS, executor=pool, **RUN))
    with pytest.raises(KeyError, match="there are 'lake'"):
        suite["sea"]


def test_a_suite_is_saved_pickled_and_resumed(suite, tmp_path):
    suite.save(tmp_path / "suite.npz")
    loaded = fq.load(tmp_path / "suite.npz")
    assert_same_suites(loaded, suite)
    assert_same_suites(pickle.loads(pickle.dumps(suite)), suite)
    assert_same_suites(loaded.resume(400), fq.sweep(TASKS, AGENTS, seeds=6, steps=800, points=8))


def test_a_checkpoint_keeps_each_task_and_refuses_a_changed_one(suite, tmp_path):
    folder = tmp_path / "progress"
    fq.sweep({"lake": LAKE}, AGENTS, checkpoint=folder, **RUN)
    (file,) = folder.iterdir()
    written = file.stat().st_mtime_ns
    assert_same_suites(fq.sweep(TASKS, AGENTS, checkpoint=folder, **RUN), suite)
    assert file.stat().st_mtime_ns == written
    with pytest.raises(ValueError, match=r"task 'a/.* differs in its model"):
        fq.sweep(dict.fromkeys(TASKS, LAKE), AGENTS, checkpoint=folder, **RUN)
    with pytest.raises(ValueError, match="is a folder"):
        fq.sweep(TASKS, AGENTS, checkpoint=file, **RUN)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({}, "at least one task"),
        ({1: LAKE, "1": LAKE}, "must differ"),
        ({"lake": LAKE, "bad": "lake"}, r"task 'bad': an fq\.MDP"),
        ({"lake": LAKE, "bad": fq.envs.farm()}, r"task 'bad': .*q0"),
    ],
)
def test_every_task_is_checked_before_any_is_trained(tasks, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        fq.sweep(tasks, [fq.QLearning(q0=np.zeros((16, 4)))], steps=10, checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


def test_studies_must_share_labels_and_seeds(suite):
    with pytest.raises(ValueError, match="'b' has others"):
        fq.Suite({"a": suite["lake"], "b": suite["lake"][::-1]})
    with pytest.raises(TypeError, match="dict of studies"):
        fq.Suite(TASKS)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (5, 3), (8, 4), (7, 2)])
def test_the_interquartile_mean_is_scipys_trimmed_mean(shape):
    totals = np.random.default_rng(0).lognormal(size=shape)
    (estimate,) = suite_with_totals(totals).aggregate(scale=(1, 3)).values()
    assert estimate.mean == pytest.approx(stats.trim_mean((totals - 1) / 2, 0.25, axis=None))
    assert np.isnan(estimate.low) if len(totals) == 1 else estimate.low < estimate.mean < estimate.high


def test_differences_between_tasks_do_not_widen_the_interval():
    (estimate,) = suite_with_totals([[0, 1, 5, 9]] * 5).aggregate(scale=RAW).values()
    assert estimate[:3] == (3, 3, 3)


def test_with_many_seeds_the_interval_is_scipys_stratified_one():
    scores = np.random.default_rng(0).normal([0, 0.5, 1], size=(400, 3))

    def iqm(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    theirs = stats.bootstrap(tuple(scores.T), iqm, n_resamples=2000, method="percentile", random_state=0)
    ours = estimate_of(scores, 0.95)
    assert ours[1:3] == pytest.approx(tuple(theirs.confidence_interval), abs=0.1 * (ours.high - ours.low))


@pytest.mark.parametrize("shared", [0, 0.9], ids=["independent tasks", "correlated tasks"])
def test_the_interval_covers_its_level_with_ten_seeds(shared, monkeypatch):
    """The tasks lie evenly about 0, which is therefore the true interquartile mean."""
    monkeypatch.setattr(statistics, "RESAMPLES", 150)
    rng = np.random.default_rng(0)
    noise = shared**0.5 * rng.normal(size=(400, 10, 1)) + (1 - shared) ** 0.5 * rng.normal(size=(400, 10, 4))
    estimates = [estimate_of(scores, 0.9) for scores in noise + np.array([-1, -0.3, 0.3, 1])]
    assert np.mean([x.low <= 0 <= x.high for x in estimates]) == pytest.approx(0.9, abs=0.045)  # 3 standard errors


def test_runs_without_a_score_count_against_their_agent():
    suite = suite_with_totals([[1, np.nan], [2, 3], [4, 5], [6, 7]])
    suite[1][0].diverged = np.array([False, False, False, True])
    with pytest.warns(RuntimeWarning, match="1 of 8 runs"):
        aggregate = suite.aggregate(scale=RAW)
    (estimate,) = aggregate.values()
    assert (estimate.mean, estimate.missing, estimate.infinite) == (2.5, 1, 1)
    for text in repr(aggregate), suite.summary(scale=RAW):
        assert "1 of 8 runs diverged" in text and "1 of 8 runs have no value" in text
    assert "2 of 8 runs not finite" in suite.plot_profile(scale=RAW).lines[0].get_label()
    pyplot.close("all")


def test_a_scale_may_be_given_for_some_tasks(suite):
    scores = suite.scores(scale={"lake": (2, -2)})["fast"]
    assert_allclose(scores[:, 0], (2 - suite["lake"]["fast"].total_reward) / 4)
    assert_array_equal(scores[:, 1], suite.scores()["fast"][:, 1])
    for scale in {"sea": RAW}, (1, 1), (0, np.inf), 5, (0, 1, 2), "raw":
        with pytest.raises(ValueError, match="scale"):
            suite.aggregate(scale=scale)


def test_a_profile_is_the_share_of_runs_above_each_score(suite):
    ax = suite.plot_profile()
    for line, band, scores in zip(ax.lines, ax.collections, suite.scores().values(), strict=True):
        assert_allclose(line.get_ydata(), [np.mean(scores > x) for x in line.get_xdata()])
        assert set(scores.flat) <= set(line.get_xdata())
        assert np.ptp(band.get_paths()[0].vertices[:, 1]) == 1
    pyplot.close("all")


def test_the_tables_hold_every_task_and_agent(suite):
    frame = suite.to_frame()
    assert list(frame) == ["task", *suite["lake"].to_frame()] and frame.index.is_unique
    rows = frame.query("task == 'lake' and agent == 'fast' and steps == 400")
    assert_array_equal(rows["total_reward"], suite["lake"]["fast"].total_reward)
    assert suite.aggregate().to_frame()["iqm"].tolist() == [x.mean for x in suite.aggregate().values()]
    assert r"lake & a/\$b\$" in " ".join(suite.summary().to_latex().split())
