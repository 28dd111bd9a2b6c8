"""The average reward, against the best of all deterministic policies."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastq as fq
from bench import models as large
from tests.plan.reference import all_policies, continuing, models


def restarting(mdp):
    T, R = continuing(mdp)
    return T + (1 - T.sum(axis=2, keepdims=True)) * mdp.start, R


def gains_of(mdp, policy):
    T, R = (x[np.arange(mdp.n_states), policy] for x in restarting(mdp))
    P = (np.eye(mdp.n_states) + T) / 2  # the same long-run shares, with no period
    for _ in range(50):
        P = P @ P
        P /= P.sum(axis=1, keepdims=True)
    return (P @ R)[~mdp.terminal]


@settings(max_examples=150)
@given(models([0.9], max_states=5, max_actions=2, pay=st.sampled_from([None, (0, 1)])))
def test_the_best_gain_is_found_or_refused(mdp):
    best, slack = np.max([gains_of(mdp, p) for p in all_policies(mdp)], axis=0), 1e-13 * abs(mdp.rewards).max()
    if np.ptp(best) > slack:
        with pytest.raises(ValueError, match="depends on the start"):
            fq.solve_average(mdp)
        return
    solution = fq.solve_average(mdp)
    assert abs(solution.gain - best).max() <= solution.error_bound + slack <= max(2e-9, 100 * slack)
    assert abs(solution.gain - gains_of(mdp, solution.policy)).max() <= solution.error_bound + slack
    T, R = restarting(mdp)
    backed_up = np.where(mdp.allowed, R + T @ solution.bias, -np.inf).max(axis=1)
    assert abs(backed_up - solution.bias - solution.gain)[~mdp.terminal].max() <= solution.error_bound + slack


@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
def test_unequal_gains_are_refused_at_any_scale(scale):
    with pytest.raises(ValueError, match=r"depends on the start.*state 1.*state 0"):
        fq.solve_average(fq.MDP.deterministic([[0], [1]], [scale, 2 * scale], gamma=1))


def test_a_long_periodic_cycle():
    rewards = np.random.default_rng(0).random(30_000)
    ring = fq.MDP.deterministic(np.roll(np.arange(30_000), -1)[:, None], rewards, gamma=1)
    assert fq.solve_average(ring).gain == pytest.approx(rewards.mean(), abs=1e-9)


def test_an_episode_restarts_without_taking_a_step():
    assert fq.solve_average(fq.envs.cliff_walking()).gain == pytest.approx(-1, abs=1e-9)
    assert fq.solve_average(fq.envs.bandit([0.2, 0.7])).gain == pytest.approx(0.7, abs=1e-9)
    assert fq.solve_average(fq.envs.grid_2x3().replace(start=3)).gain == pytest.approx(100 / 3, abs=1e-9)


@pytest.mark.parametrize(
    "model", [lambda: large.queue(3000), lambda: large.garnet(5000, 4, 3), lambda: large.tandem_queue(50)]
)
def test_larger_models_meet_the_optimality_equation(model):
    T, R = model().matrices()
    solution = fq.solve_average(fq.MDP(T, R, gamma=1))
    backed_up = (R + (T @ solution.bias).reshape(R.shape)).max(axis=1)
    assert abs(backed_up - solution.bias - solution.gain).max() <= solution.error_bound <= 1e-9


def test_a_river_so_long_that_the_best_policy_takes_many_sweeps_to_spread():
    solution = fq.solve_average(fq.MDP(*large.river(20_000).matrices(), gamma=0.9))
    assert abs(solution.gain - 6 / 7) <= solution.error_bound <= 1e-9  # the top state's share, at odds of 7 to 1
