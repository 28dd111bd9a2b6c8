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


def test_every_state_of_a_maze_finds_its_way_to_the_cheapest_loop():
    maze = large.maze(60)
    moves = maze.next_states[..., 0]
    rewards = np.full(moves.shape, -1.0)
    rewards[1000, 1] = rewards[1001, 3] = -0.25
    solution = fq.solve_average(fq.MDP.deterministic(moves, rewards, gamma=1, terminal=[3599], start=0))
    assert abs(solution.gain + 0.25) <= solution.error_bound <= 1e-9


def queue(n):
    """Three speeds of service, at a price, and a holding cost that grows with the square of the length."""
    lengths = np.repeat(np.arange(n)[:, None], 3, axis=1)
    successors = np.clip(lengths[..., None] + [-1, 0, 1], 0, n - 1)
    chances = np.broadcast_to([[0.25, 0.5, 0.25], [0.5, 0.25, 0.25], [0.625, 0.125, 0.25]], successors.shape)
    return fq.MDP.from_successors(successors, chances, -(lengths**2.0) - [0, 20, 90], gamma=1)


def test_huge_biases_do_not_blur_the_gain():
    short = fq.solve_average(queue(60))
    long = fq.solve_average(queue(200_000))
    assert short.error_bound <= 1e-9 and long.gain == pytest.approx(short.gain, abs=1e-9)
    shares = np.cumprod(np.append(1, 0.25 / np.array([0.25, 0.5, 0.625])[long.policy[1:200]]))
    rewards = queue(200).rewards[np.arange(200), long.policy[:200]]
    assert long.gain == pytest.approx(shares @ rewards / shares.sum(), rel=1e-13)


def test_a_gain_that_float64_cannot_find_is_not_reported():
    """Two wells, between which the walk passes once in 9**1000 steps."""
    cells = np.arange(2001)
    successors = np.clip(cells[:, None, None] + [-1, 1], 0, 2000)
    chances = np.where(cells[:, None, None] < 1000, [0.9, 0.1], [0.1, 0.9])
    with pytest.raises(fq.ConvergenceError, match="own gain"):
        fq.solve_average(fq.MDP.from_successors(successors, chances, 1.0 * (cells > 1000), gamma=1))


def test_a_state_that_nobody_called_terminal_does_not_restart():
    trap = fq.MDP.deterministic([[1], [1]], [3, 0], gamma=1)
    assert fq.solve_average(trap).gain == pytest.approx(0, abs=1e-9)
    assert fq.solve_average(trap.replace(terminal=[1])).gain == pytest.approx(3)
    with pytest.raises(ValueError, match="nobody called it terminal"):
        fq.solve_average(fq.MDP.deterministic([[0, 1], [1, 1]], [[1, 3], [0, 0]], gamma=1))


def test_a_wall_that_nothing_enters_is_no_trap():
    assert fq.solve_average(fq.MDP.deterministic([[0], [1]], [2, 0], gamma=1)).gain == pytest.approx(2)
