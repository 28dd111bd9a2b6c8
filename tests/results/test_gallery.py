"""Each script runs, draws its picture, and shows what the gallery says of it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import fastq as fq

GALLERY = Path(__file__).parents[2] / "docs" / "gallery"


def late(result, curve, points):
    return result.curves[curve].mean[-points:].mean()


def grid(best, **_):
    assert best.v == pytest.approx([90, 100, 0, 81, 90, 100])


def farm(study, **_):
    uniform, commit, greedy, model_based = study
    assert late(commit, "policy_value", 1) < 480 < late(greedy, "policy_value", 1)
    assert late(uniform, "policy_value", 1) == pytest.approx(500) and study.best() is model_based
    assert late(uniform, "reward", 10) < 30 < 45 < late(greedy, "reward", 10)


def cliff(study, **_):
    assert [late(result, "episode_return", 100) for result in study] == pytest.approx([-50.1, -26.9], abs=1)


def maximization_bias(study, left, **_):
    assert [result.curves[left].mean.max() for result in study] == pytest.approx([0.94, 0.51], abs=0.02)


def blocking_maze(study, **_):
    assert late(study["Dyna-Q+"], "reward", 50) > 1.5 * late(study["Dyna-Q"], "reward", 50)


def short_corridor(right, values, **_):
    assert values == pytest.approx((2 * right - 4) / (right * (1 - right)))


def random_walk(study, **_):
    best = min(study, key=lambda result: late(result, "error", 10))
    assert (best.agent.n, best.agent.alpha) == (4, 0.4)
    assert late(best, "error", 10) == pytest.approx(0.26, abs=0.01)


def gradient_bandit(study, **_):
    assert [late(result, "optimal_action", 1) for result in study] == pytest.approx([0.84, 0.66, 0.48, 0.29], abs=0.02)


def river_swim(study, **_):
    q_learning, ucrl2, r_max, psrl = (late(result, "regret", 1) for result in study)
    assert q_learning > 84_000 and ucrl2 == pytest.approx(39_000, rel=0.05) and max(r_max, psrl) < 400


def taxi(study, **_):
    q_learning, sarsa, expected = np.reshape([result.total_reward.mean() for result in study], (3, -1))
    assert q_learning.argmax() >= 8 and expected.argmax() >= 8 and 1 <= sarsa.argmax() <= 5


def million_states(mdp, optimum, result, **_):
    assert mdp.n_states == 10**6 and 0.98 * optimum < late(result, "policy_value", 1) < optimum


def blackjack(world, best, learned, **_):
    hand, shown, has_ace = np.indices(world.states).reshape(3, -1)
    is_drawn = (shown > 0) & np.where(has_ace, (hand >= 2) & (hand <= 11), (hand >= 11) & (hand <= 21))
    assert [world.state(state) for state in np.flatnonzero(is_drawn & (learned != best.policy))] == [(12, 4, 0)]
    assert np.ptp(best.q[world.index((12, 4, 0))]) < 0.003


def mountain_car(result, **_):
    assert late(result, "episode_length", 100) == pytest.approx(130, abs=5)


def perishable_stock(world, best, **_):
    assert best.v[0] == pytest.approx(-1501.808406, abs=2e-6) and best.error_bound <= 1e-6
    assert best.policy.reshape(world.states)[:, 5, 0, 0, 0, 0].tolist() == [4, 4, 3, 3, 2, 2, 1, 0, 0, 0, 0]


def collusion(gains, cycles, prices, result, **_):
    """Against the published figures, within three standard errors."""
    assert (gains.mean(), gains.std()) == pytest.approx((0.849, 0.112), abs=0.011)
    assert cycles == pytest.approx([0.643, 0.238, 0.119], abs=0.045)
    assert prices[[0, 2, 12], 1] == pytest.approx([1.795, 1.551, 1.795], abs=0.015)
    assert result.steps.mean() == pytest.approx(1.86e6, rel=0.02)


@pytest.mark.parametrize("script", sorted(GALLERY.glob("*.py")), ids=lambda script: script.stem)
def test_a_script_shows_what_it_claims(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if script.stem == "collusion":  # its heat map alone is a billion steps
        monkeypatch.setattr(fq, "sweep", lambda *x, sweep=fq.sweep, **options: sweep(*x, **options | {"steps": 1000}))
    globals()[script.stem](**runpy.run_path(str(script)))
    pyplot.close("all")
    picture, page = f"{script.stem}.png", GALLERY.with_suffix(".md").read_text()
    assert pyplot.imread(picture).shape == pyplot.imread(GALLERY / picture).shape
    assert f"(gallery/{picture})" in page and f"(gallery/{script.name})" in page
