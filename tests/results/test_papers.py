"""Closing points, smoothing, and tables and figures for a paper."""

from dataclasses import replace

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib import pyplot
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastq as fq
from fastq.io.report import Report
from tests.results.common import LAKE, curve_of

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def study():
    return fq.sweep(LAKE, fq.grid(fq.QLearning, alpha=[0.01, 0.1, 1]), seeds=8, episodes=40)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def texts_of(ax):
    ax.figure.canvas.draw()
    return [text for text in ax.figure.findobj(Text) if text.get_text() and text.get_visible()]


def ticks_of(ax):
    ax.figure.canvas.draw()
    return [tick.get_text() for tick in ax.get_xticklabels()]


def test_last_averages_the_closing_points(study):
    late = [result.curves["episode_return"].values[:, -10:].mean(1) for result in study]
    assert_allclose(study[0].final("episode_return", last=10), late[0])
    assert study[0].estimate("episode_return", last=10).mean == pytest.approx(late[0].mean())
    assert study.best("episode_return", last=10) is study[int(np.argmax(np.mean(late, 1)))]
    comparison = fq.compare(study[0], study[1], "episode_return", last=10)
    assert comparison.p_value == pytest.approx(stats.ttest_rel(*late[:2]).pvalue)
    for text in study.summary("episode_return", last=10), study[0].summary(last=10), repr(comparison):
        assert study[0].estimate("episode_return", last=10).figures()[1] in text and "last 10 points" in text
    assert_allclose(study.plot_sensitivity("alpha", "episode_return", last=10).lines[0].get_ydata(), np.mean(late, 1))


@pytest.mark.parametrize("last", [0, -1, 41, 0.5, True, "all"])
def test_last_must_count_points_that_exist(study, last):
    for curve in None, "reward":
        with pytest.raises(ValueError, match="last"):
            study[0].final(curve, last=last)


def test_a_seed_that_stopped_early_has_no_closing_mean():
    result = fq.train(LAKE, fq.QLearning(), seeds=30, episodes=10, steps=80)
    stopped = result.episodes < 10
    assert 0 < stopped.sum() < 30
    assert_array_equal(np.isnan(result.final("episode_return", last=10)), stopped)


def test_compare_takes_arrays():
    a, b = np.random.default_rng(0).normal(size=(2, 9, 5))
    assert fq.compare(a[:, 0].tolist(), b[:, 0]).p_value == pytest.approx(stats.ttest_rel(a[:, 0], b[:, 0]).pvalue)
    assert fq.compare(a, b, last=2).difference == pytest.approx((a - b)[:, -2:].mean())
    assert fq.compare(np.uint8([1, 2]), np.uint8([3, 5])).difference == -2.5
    for arguments, message in ((a, b[1:]), "by place"), ((a, b, "reward"), "no curve"), (([], []), "shape"):
        with pytest.raises(ValueError, match=message):
            fq.compare(*arguments)
    with pytest.raises(TypeError, match="two results"):
        fq.compare(fq.QLearning(), b)


@given(arrays(float, (3, 7), elements=st.floats(-9, 9, width=16) | st.just(np.nan)), st.integers(2, 9))
def test_smoothing_is_pandas_rolling_mean_up_to_each_seeds_last_value(values, points):
    table = pandas.DataFrame(values.T)
    expected = table.rolling(points, min_periods=1).mean().where(table.bfill().notna())
    assert_allclose(curve_of(values).smooth(points).values, expected.T, atol=1e-9)


def test_smoothing_forgets_an_infinite_value():
    assert_array_equal(curve_of([[-np.inf, 1, 3, 5]]).smooth(2).values, [[-np.inf, -np.inf, 2, 4]])


def test_a_smoothed_band_is_that_of_the_smoothed_seeds(study):
    ax = study[0].plot("episode_return", smooth=10)
    estimate = study[0].estimate("episode_return", last=10)
    corners = ax.collections[0].get_paths()[0].vertices
    assert np.unique(corners[corners[:, 0] == 40, 1]) == pytest.approx([estimate.low, estimate.high])
    assert any("smoothed over 10 points" in text.get_text() for text in texts_of(ax))


@pytest.mark.parametrize("loc", ["left", "center", "right"])
def test_the_note_keeps_clear_of_a_title_and_within_a_narrow_panel(study, loc):
    ax = pyplot.subplots(figsize=(2, 2))[1]
    title = study[0].plot(ax).set_title("FrozenLake", loc=loc)
    (note,) = (text.get_window_extent() for text in texts_of(ax) if "interval" in text.get_text())
    assert not note.overlaps(title.get_window_extent()) and note.width <= ax.bbox.width
    assert not any("interval" in text.get_text() for text in texts_of(study.plot(note=False)))


def test_overlaid_studies_have_labels_and_all_their_ticks(study):
    ax = study.plot_sensitivity("alpha", label="first")
    fq.sweep(LAKE, fq.grid(fq.QLearning, alpha=[0.03, 0.3]), seeds=8, steps=9).plot_sensitivity(
        "alpha", ax=ax, label="second", color="red"
    )
    assert ticks_of(ax) == ["0.01", "0.03", "0.1", "0.3", "1"] and ax.get_xscale() == "log"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["first", "second"]


def test_overlaid_studies_share_their_categories():
    ax = None
    for strategies in [fq.Greedy(), fq.Uniform()], [fq.Uniform()]:
        ax = fq.sweep(LAKE, fq.grid(fq.QLearning, explore=strategies), steps=9).plot_sensitivity("explore", ax=ax)
    assert ticks_of(ax) == ["Greedy", "Uniform"] and ax.lines[1].get_xdata().tolist() == [1]


def test_a_curves_own_name_stays_text():
    ax = replace(curve_of([[1, 2]]), name="td_error<$x^$").plot()
    assert r"td_error<\$x^\$" in [text.get_text() for text in texts_of(ax)]


def test_a_curve_never_takes_another_column():
    study = fq.sweep(LAKE, [fq.QLearning(0.25)], steps=9)
    reward = study[0].curves["reward"]
    study[0].curves = {name: replace(reward, name=name) for name in ("reward", "seed", "alpha")}
    frame = study.to_frame()
    assert frame.columns.is_unique and set(frame["alpha"]) == {0.25}
    assert_array_equal(frame[["curve.seed", "curve.alpha"]].T, [reward.values[0]] * 2)


def test_markdown_and_latex_escape_users_text():
    report = Report("50% #1", [["a|b", "mean"], ["[x](y) <b>&\n$_*\\", "[-1.5, 2e-09]"]], ["- {~^} --"])
    assert [" ".join(line.split()) for line in report.to_markdown().splitlines() if ":-" not in line] == [
        r"50% \#1",
        "",
        r"| a\|b | mean |",
        r"| [x\](y) &lt;b&gt;&amp; \$\_\*\\ | [-1.5, 2e-09] |",
        "",
        r"\- {\~^} --",
    ]
    assert [" ".join(line.split()) for line in report.to_latex().splitlines() if line] == [
        r"50\% \#1",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\textbar{}b & mean \\",
        r"\midrule",
        r"{}[x](y) \textless{}b\textgreater{}\& \$\_*\textbackslash{} & {}[$-$1.5, 2e-09] \\",
        r"\bottomrule",
        r"\end{tabular}",
        r"- \{\textasciitilde{}\textasciicircum{}\} -{}-",
    ]
    assert report.to_latex(notes=False).startswith(r"\begin") and report.to_markdown(notes=False).endswith("|")
