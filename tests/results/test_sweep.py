import pickle

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_array_equal

import fastq as fq
from fastq.train.trainer import Trainer
from tests.results.common import LAKE, Hysteretic, assert_same_bits, curve_of


@pytest.fixture(scope="module")
def study():
    agents = fq.grid(fq.QLearning, alpha=[0.01, 0.1, 1], explore=fq.grid(fq.EpsilonGreedy, epsilon=[0.1, 0.5]))
    return fq.sweep(LAKE, agents, seeds=12, steps=1000, points=4)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def legend_of(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_grid_varies_its_last_setting_fastest():
    agents = fq.grid(fq.Sarsa, alpha=np.array([0.1, 0.2]), q0=np.ones((2, 2)), explore=fq.Greedy(), gamma=(0, 1))
    assert [(x.alpha, x.gamma) for x in agents] == [(0.1, 0), (0.1, 1), (0.2, 0), (0.2, 1)]
    assert agents[0].q0.shape == (2, 2) and fq.grid(fq.ModelBased, reward="last") == [fq.ModelBased(reward="last")]
    with pytest.raises(ValueError, match="alpha has no values"):
        fq.grid(fq.Sarsa, alpha=[])


def test_each_result_has_the_bits_of_its_agent_alone():
    q0 = np.random.default_rng(0).random((11, 16, 4))
    agents = [fq.QLearning(0.3, q0=q0), fq.DynaQ(planning_steps=1), Hysteretic(), fq.DynaQ(), fq.QLearning(gamma=0.5)]
    arguments = {"seeds": range(5, 16), "steps": 400}
    study = fq.sweep(LAKE, iter(agents), **arguments)
    assert study.agents == agents
    assert_same_bits(study, [fq.train(LAKE, agent, **arguments) for agent in agents])
    assert_same_bits(study.resume(100), [result.resume(100) for result in study])


def test_settings_share_one_run_and_all_are_checked_before_any(monkeypatch):
    runs, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda self, advance: runs.append(self.job.n_rows) or run(self, advance))
    with pytest.raises(ValueError, match="gamma < 1"):
        fq.sweep(LAKE, [fq.QLearning(), fq.ModelBased(gamma=1)], steps=10)
    fq.sweep(LAKE, fq.grid(fq.QLearning, alpha=np.linspace(0.1, 1, 10), q0=[0, 1]), seeds=3, steps=10)
    assert runs == [60]


@pytest.mark.parametrize(("agents", "message"), [([], "at least one"), (fq.Sarsa(), "list"), ([fq.Sarsa], "call")])
def test_bad_agents_are_refused(agents, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fq.sweep(LAKE, agents, steps=1)


def test_a_study_is_a_sequence_with_labels(study):
    assert study.labels[1] == "alpha=0.01, epsilon=0.5" and study[study.labels[1]] is study[1] is study[-5]
    assert study[::2].labels == ["alpha=0.01", "alpha=0.1", "alpha=1"]
    assert_same_bits(pickle.loads(pickle.dumps(study)), study)
    close = fq.sweep(LAKE, fq.grid(fq.QLearning, alpha=[0.1, 0.100001, 0.1]), seeds=12, steps=1)
    assert close.labels == ["alpha=0.1 #0", "alpha=0.100001 #1", "alpha=0.1 #2"]


def test_the_table_is_tidy(study):
    frame = study.to_frame()
    assert len(frame) == 6 * 12 * 4 and frame.groupby("index")["agent"].first().tolist() == study.labels
    means = frame.query("steps == 1000").groupby(["alpha", "epsilon"])["total_reward"].mean()
    assert means.tolist() == pytest.approx([result.total_reward.mean() for result in study])


def test_settings_never_take_the_column_of_a_curve():
    agent = fq.ModelBased(explore=fq.ExploreThenCommit(5))
    frame = fq.sweep(LAKE, [agent], steps=7).to_frame()
    assert frame.columns.is_unique and frame.iloc[-1][["agent.reward", "explore.steps", "steps"]].tolist() == [
        "mean",
        5,
        7,
    ]


def test_the_summary_ranks_the_agents(study):
    places = [int(line.split()[0]) for line in study.summary().splitlines() if "alpha" in line]
    assert places == np.argsort([-result.total_reward.mean() for result in study]).tolist()
    assert pickle.loads(pickle.dumps(study.summary()))._repr_html_() == study.summary()._repr_html_()


def test_labels_stay_text():
    study = fq.sweep(LAKE, {"<b>$x^$": fq.QLearning(), "_low": fq.QLearning(0.01)}, seeds=12, steps=10)
    html = study.summary()._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html
    assert legend_of(study.plot()) == [r"<b>\$x^\$", "\u200b_low"]


def test_a_plot_shows_each_mean_in_its_band(study):
    given = pyplot.subplots()[1]
    assert study.plot("total_reward", given) is given and legend_of(given) == study.labels
    for line, band, result in zip(given.lines, given.collections, study, strict=True):
        curve = result.curves["total_reward"]
        assert_array_equal(line.get_data(), [curve.x, curve.mean])
        assert set(band.get_paths()[0].vertices[:, 1]) == set(np.ravel(curve.interval()))
    assert (given.get_xlabel(), given.get_ylabel()) == ("steps", "total reward")


def test_the_axes_may_come_first(study):
    for run, n_lines in (study, len(study)), (study[0], 1):
        given = pyplot.subplots()[1]
        assert run.plot(given) is given and len(given.lines) == n_lines


def test_a_plot_can_show_the_spread():
    ax = curve_of(np.arange(101.0).repeat(2).reshape(-1, 2) ** 2).plot(band="spread", level=0.8, c="red", lw=3)
    assert ax.lines[0].get_ydata()[0] == 50**2 and ax.lines[0].get_linewidth() == 3
    assert np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]) == pytest.approx([10**2, 90**2])


def test_a_plot_reports_seeds_that_are_not_finite():
    ax = curve_of([[1, -np.inf], [2, 3], [2, np.nan]]).plot()
    assert legend_of(ax) == ["up to 2 of 3 seeds not finite"] and ax.get_xlim()[1] > 2


def test_a_plot_that_would_be_empty_points_to_the_median():
    curve = curve_of([[-np.inf, -np.inf], [1, 2], [3, 4]])
    with pytest.warns(RuntimeWarning, match="'spread' draws the median"):
        curve.plot()
    assert curve.plot(band="spread").lines[0].get_ydata().tolist() == [1, 2]


def test_sensitivity_has_a_line_for_each_other_setting(study):
    ax = study[::-1].plot_sensitivity("alpha")
    assert legend_of(ax) == ["epsilon=0.5", "epsilon=0.1"] and ax.get_xscale() == "log"
    assert_array_equal(ax.lines[1].get_xdata(), [0.01, 0.1, 1])
    assert ax.lines[1].get_ydata() == pytest.approx([result.total_reward.mean() for result in study[::2]])
    assert [x.get_text() for x in study.plot_sensitivity("kind").get_xticklabels()] == ["QLearning"]
    with pytest.raises(ValueError, match="'epsilon'"):
        study.plot_sensitivity("beta")
