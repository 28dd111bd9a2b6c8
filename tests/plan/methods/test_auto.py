"""The strategies of "auto", on models that call for each, and on some that only seem to."""

import numpy as np
import pytest

import fastq as fq
from bench import models as large
from tests.plan.reference import float_optimum


def savings_with_a_second_peak():
    """Its rewards are concave, but holding the most assets pays a prize that climbing from below cannot see."""
    T, R = large.savings(80, 3).matrices()
    R[-3:] += 5
    return T, R


def stages():
    """A stock that only falls, with a slow walk at each level."""
    level, place = np.divmod(np.arange(60 * 50), 50)
    walks = level[:, None] * 50 + np.clip(place[:, None] + [-1, 1], 0, 49)
    falls = np.where(place == 49, np.maximum(level - 1, 0) * 50, level * 50 + place)
    successors = np.stack([walks, np.stack([falls, walks[:, 1]], 1)], 1)
    return large.continuing(successors, 0.5, np.cos(np.arange(6000)).reshape(-1, 2) - level[:, None]).matrices()


@pytest.mark.parametrize("model", [savings_with_a_second_peak, stages, lambda: large.tandem_queue(52).matrices()])
def test_the_bound_is_true(model):
    mdp = fq.MDP(*model(), gamma=0.995)
    solution = fq.solve(mdp)
    assert abs(solution.v - float_optimum(mdp)).max() <= solution.error_bound + 1e-8 <= 1.01e-6


@pytest.mark.parametrize("max_iter", [2, 3, 7])
def test_a_solve_that_stops_while_climbing_has_a_true_bound(max_iter):
    mdp = fq.MDP(*savings_with_a_second_peak(), gamma=0.995)
    with pytest.raises(fq.ConvergenceError) as caught:
        fq.solve(mdp, max_iter=max_iter)
    solution = caught.value.solution
    assert solution.iterations == max_iter and abs(solution.v - float_optimum(mdp)).max() <= solution.error_bound


def test_a_plateau_is_left_alone_and_its_edge_is_exact():
    mdp = fq.MDP(*large.maze(100)._replace(rewards=large.slippery_grid(100).rewards[..., :1]).matrices(), gamma=0.5)
    solution = fq.solve(mdp)
    distances = np.add.outer(np.arange(100), np.arange(100))[::-1, ::-1].ravel()
    assert solution.iterations == 3
    np.testing.assert_allclose(solution.v, 2 * 0.5**distances - 2, rtol=3e-16)
    assert np.isin(solution.policy[(distances > 0) & (distances < 45)], (1, 2)).all()
