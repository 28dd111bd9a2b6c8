import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastq as fq
from tests.results.common import LAKE, curve_of

pytestmark = pytest.mark.filterwarnings("error")
samples = arrays(float, st.tuples(st.integers(2, 12), st.integers(1, 3)), elements=st.floats(-1e3, 1e3, width=16))


@given(samples, st.floats(0.5, 0.999), st.floats(0, 1))
def test_statistics_agree_with_scipy_and_numpy(values, level, p):
    curve, n = curve_of(values), len(values)
    reach = stats.t.ppf((1 + level) / 2, n - 1) * values.std(0, ddof=1) / np.sqrt(n)
    assert_allclose(curve.mean, values.mean(0), atol=1e-9)
    assert_allclose(curve.interval(level), [values.mean(0) - reach, values.mean(0) + reach], atol=1e-7)
    assert_allclose(curve.quantile(p), np.quantile(values, p, axis=0), atol=1e-9)
    assert_allclose(curve.quantile([0, p]), np.quantile(values, [0, p], axis=0), atol=1e-9)


@pytest.mark.parametrize("n", [5, 100])
def test_the_95_percent_interval_covers_95_percent(n):
    """Uniform play on a bandit earns the arms' mean. Each window of each group of seeds is an independent trial."""
    agent = fq.QLearning(explore=fq.Uniform())
    rewards = fq.train(fq.envs.bandit([0, 0.5, 1]), agent, seeds=100 * n, steps=1000).curves["reward"].values
    low, high = np.hstack([curve_of(group).interval() for group in np.split(rewards, 100)])
    assert np.mean((low <= 0.5) & (high >= 0.5)) == pytest.approx(0.95, abs=0.007)  # 3 standard errors


def test_one_seed_has_no_interval():
    result = fq.train(LAKE, fq.QLearning(), steps=100)
    assert np.isnan(result.curves["reward"].interval()).all()
    assert_array_equal(result.curves["reward"].mean, result.curves["reward"].values[0])
    assert "One seed gives no interval" in result.summary()


def test_equal_seeds_give_their_value_exactly():
    assert_array_equal(curve_of([0.1] * 3).interval(), [[0.1], [0.1]])


def test_a_repeated_seed_counts_once():
    assert_array_equal(curve_of([1, 1, 1, 3], seeds=[7, 7, 7, 2]).interval(), curve_of([1, 3]).interval())


def test_nan_seeds_are_left_out_aloud():
    curve = curve_of([[1, np.nan], [np.nan, np.nan], [3, np.nan]])
    assert_array_equal(curve.not_finite, [1, 3])
    for statistic, expected in (
        (lambda: curve.mean, 2),
        (lambda: curve.quantile(0.25), 1.5),
        (lambda: curve.interval()[1], 2 + stats.t.ppf(0.975, 1)),
    ):
        with pytest.warns(RuntimeWarning, match="1 of 3 seeds are NaN"):
            assert_allclose(statistic(), [expected, np.nan])


def test_an_infinite_seed_makes_the_mean_infinite_and_leaves_the_median():
    curve = curve_of([-np.inf, 1, 2, 3, 4])
    assert (curve.mean, curve.not_finite) == (-np.inf, 1)
    assert np.isnan(curve.interval()).all()
    assert_array_equal(curve.quantile([0, 0.1, 0.25, 0.5]).ravel(), [-np.inf, -np.inf, 1, 2])


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "high"])
def test_a_level_must_be_a_share(level):
    with pytest.raises(ValueError, match="level"):
        curve_of([1, 2]).interval(level)


def test_a_summary_gives_the_interval_the_cutoffs_and_the_speed():
    result = fq.train(LAKE.replace(time_limit=1), fq.QLearning(), seeds=10, steps=50)
    row = next(line for line in result.summary().splitlines() if line.startswith("total_reward"))
    assert row.split() == ["total_reward", "-0.5", "[-0.5,", "-0.5]"]
    assert "cut off 100% of 500 episodes" in result.summary() and "million steps/s" in result.summary()


def test_a_summary_counts_seeds_that_are_not_finite():
    result = fq.train(LAKE, fq.QLearning(), seeds=10, steps=300)
    missing = np.isnan(result.curves["episode_return"].values[:, -1]).sum()
    assert 0 < missing < 10 and f"episode_return: {missing} of 10 seeds not finite" in result.summary()
    assert "cap on steps stopped 10 runs" in fq.train(LAKE, fq.QLearning(), seeds=10, steps=5, episodes=9).summary()


def test_a_results_table_is_tidy():
    result = fq.train(LAKE, fq.QLearning(), seeds=[4, 2], steps=30, points=3)
    frame = result.to_frame()
    assert list(frame) == ["seed", "steps", *result.curves] and len(frame) == 6
    assert frame.query("seed == 2 and steps == 30")["total_reward"].item() == result.total_reward[1]
