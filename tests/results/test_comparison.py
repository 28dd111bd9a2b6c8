import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import fastq as fq
from tests.results.common import LAKE, study_with_totals

pytestmark = pytest.mark.filterwarnings("error")


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(-50, 50)), min_size=3, max_size=8))
def test_compare_is_scipys_paired_t_test(pairs):
    a, b = np.array(pairs).T
    assume(np.ptp(a - b) > 0)
    ours, theirs = fq.compare(*study_with_totals(a, b)), stats.ttest_rel(a, b)
    assert ours.difference == pytest.approx(np.mean(a - b))
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))
    assert ours.p_value == pytest.approx(theirs.pvalue)
    assert (ours.higher, ours.lower, ours.ties) == ((a > b).sum(), (a < b).sum(), (a == b).sum())


@pytest.mark.parametrize("n", [5, 30])
def test_equally_good_agents_differ_5_percent_of_the_time(n):
    """The arms pay alike on average, so no agent can be better, but unlike noise keeps the runs from tying."""
    mdp, agents = fq.envs.bandit([0, 0, 0], [1, 1.5, 2]), [fq.QLearning(0.1), fq.QLearning(0.9)]
    totals = [result.total_reward.reshape(-1, n) for result in fq.sweep(mdp, agents, seeds=2000 * n, steps=50)]
    a, b = fq.sweep(mdp, agents, seeds=n, steps=1)
    p_values = []
    for a.total_reward, b.total_reward in zip(*totals, strict=True):
        p_values.append(fq.compare(a, b).p_value)
    assert np.mean(np.array(p_values) < 0.05) == pytest.approx(0.05, abs=0.015)  # 3 standard errors


def test_pairs_go_by_seed_and_not_by_place():
    a, b = (fq.train(LAKE, fq.QLearning(), seeds=seeds, steps=500) for seeds in ([1, 2, 3], [3, 1, 2]))
    with pytest.warns(RuntimeWarning, match="every seed ties"):
        same = fq.compare(a, b, "reward")
    assert (same.difference, same.interval, same.p_value) == (0, (0, 0), 1)
    assert "every seed ties" in repr(same)
    with pytest.raises(ValueError, match="only one of these has seed 0"):
        fq.compare(a, fq.train(LAKE, fq.QLearning(), seeds=3, steps=500))


def test_runs_of_different_lengths_are_pointed_out():
    short, long = (fq.train(fq.envs.farm(), fq.QLearning(), seeds=3, steps=steps) for steps in (10, 500))
    assert "a has 3 seeds, 10 steps each, and b has 3 seeds, 500 steps each" in repr(fq.compare(short, long))


def test_one_seed_proves_nothing():
    comparison = fq.compare(*study_with_totals([5], [1]))
    assert comparison.difference == 4 and np.isnan([*comparison.interval, comparison.p_value]).all()


def test_seeds_that_are_not_finite_are_reported():
    with pytest.warns(RuntimeWarning, match="1 of 4 seeds not finite: NaN"):
        comparison = fq.compare(*study_with_totals([1, 2, np.nan, 6], [0, 0, 0, 0]))
    assert (comparison.difference, comparison.missing) == (3, 1)
    with pytest.warns(RuntimeWarning, match="infinite"):
        comparison = fq.compare(*study_with_totals([-np.inf] * 4, [-np.inf, 0, 0, 0]))
    assert (comparison.difference, comparison.ties, comparison.p_value) == (-np.inf, 1, 0.25)


def test_best_takes_the_highest_reward_and_the_lowest_error():
    study = fq.sweep(LAKE, fq.grid(fq.QLearning, alpha=[0.001, 0.2, 0.01]), seeds=20, steps=20_000, record="q_error")
    assert study.best() is study[int(np.argmax([x.total_reward.mean() for x in study]))]
    errors = [x.curves["q_error"].values[:, -1].mean() for x in study]
    assert study.best("q_error") is study[int(np.argmin(errors))]
    assert study.best("q_error", lowest=False) is study[int(np.argmax(errors))]


@pytest.mark.parametrize(
    ("loser", "winner"),
    [
        ([9, np.nan, np.nan], [4, 5, 1]),  # one lucky survivor
        ([1, 1, 1], [5, 5, np.nan]),
        ([0, 9, np.nan], [4, 4, 4]),
        ([9, 9, -np.inf], [1, 1, 1]),
        ([9, -np.inf, -np.inf], [1, 1, -np.inf]),
        ([np.nan] * 3, [1, 1, 1]),
    ],
)
def test_best_is_not_fooled_by_seeds_that_are_not_finite(loser, winner):
    study = study_with_totals(loser, winner)
    with pytest.warns(RuntimeWarning, match="not finite"):
        assert study.best() is study[1]


def test_best_says_when_every_seed_ties():
    study = study_with_totals([1, 2], [1, 2])
    with pytest.warns(RuntimeWarning, match="every seed ties"):
        assert study.best() is study[0]
    assert "every seed ties" in study.summary()
