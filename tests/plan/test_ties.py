"""Policies head for distant rewards, and take the lowest of actions that tie."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from bench import models as large
from fastq.plan import optimal_actions
from tests.plan.reference import METHODS, continuing, corridor, exact, models, optimum

every_method = pytest.mark.parametrize("method", METHODS)
TIED = {"pay": st.sampled_from([(0, 1), (0, 0, 0, 1), (-1,), (-1, 0, 1), (1, 2, 3)]), "scale": st.just(1.0)}
CORRIDORS = {
    "plain": {"n": 2000, "gamma": 0.9},
    "slippery": {"n": 1000, "gamma": 0.9, "slip": 0.2},
    "dense": {"n": 250, "gamma": 0.8, "slip": 0.1, "dense": True},
    "steps cost": {"n": 280, "gamma": 0.9, "step": -1.0, "prize": 0.0},
    "a huge prize": {"n": 600, "gamma": 0.9, "prize": 1e12},
    "deadly": {"n": 600, "gamma": 1.0, "death": 0.1},
    "deadly and slippery": {"n": 600, "gamma": 1.0, "death": 0.1, "slip": 0.2},
    "deadly, and steps cost": {"n": 250, "gamma": 1.0, "death": 0.1, "step": -1.0},
}


def open_grid(n, gamma, slip, step=0.0, ends=True):
    """Up, right, down and left, with a prize for entering the last cell, or for each step there if it never `ends`."""
    grid = large.slippery_grid(n)
    chances = np.broadcast_to([1 - slip, slip / 2, slip / 2], grid.next_states.shape)
    rewards = step + (grid.next_states == n * n - 1)
    return fq.MDP.from_successors(grid.next_states, chances, rewards, gamma=gamma, terminal=[n * n - 1] * ends)


@every_method
@pytest.mark.parametrize("name", CORRIDORS)
def test_the_policy_heads_down_a_corridor(method, name):
    assert fq.solve(corridor(**CORRIDORS[name]), method=method).policy[:-2].all()


def test_values_far_from_the_reward_are_right_at_their_own_scale():
    for solution in fq.solve([corridor(200, 0.9), corridor(3000, 0.9)]):
        expected = 0.9 ** np.arange(len(solution.v) - 2)[::-1]
        np.testing.assert_allclose(solution.v[:-2], expected, rtol=1e-12)
        np.testing.assert_allclose(solution.q[:-2, 1], expected, rtol=1e-12)


def test_the_policy_flees_a_distant_penalty_that_cannot_be_avoided():
    assert not fq.solve(corridor(300, 0.9, slip=0.3, prize=-1.0)).policy[:-2].any()


@every_method
@pytest.mark.parametrize(("slip", "step", "ends"), [(0.0, 0.0, True), (0.2, 0.0, False), (0.2, -1.0, True)])
def test_the_policy_crosses_a_large_grid(method, slip, step, ends):
    policy = fq.solve(open_grid(120, 0.92 if step else 0.8, slip, step, ends), method=method).policy.reshape(120, 120)
    assert np.isin(policy.ravel()[:-1], (1, 2)).all()
    assert (np.diag(policy)[:-1] == 1).all()  # right and down tie there


@every_method
def test_mirror_images_tie(method):
    for gamma in 0.99, 1.0:
        policy = fq.solve(open_grid(25, gamma, 0.2, step=-1.0), method=method).policy
        assert (np.diag(policy.reshape(25, 25))[:-1] == 1).all()


@every_method
@given(models([0.5, 0.9375], **TIED))
def test_the_lowest_of_exactly_tied_actions(method, mdp):
    v, q = optimum(mdp)
    assert fq.solve(mdp, method=method).policy.tolist() == (q == v[:, None]).argmax(axis=1).tolist()
    assert fq.solve([mdp], method=method)[0].policy.tolist() == (q == v[:, None]).argmax(axis=1).tolist()


@given(models([0.5, 0.9375], **TIED))
def test_optimal_actions_are_those_of_exact_arithmetic(mdp):
    v, q = optimum(mdp)
    assert np.array_equal(optimal_actions(mdp), q == v[:, None])


def test_optimal_actions_judge_each_state_at_its_own_scale():
    optimal = optimal_actions(corridor(9000, 0.9))[:-2]
    assert optimal[:1000].all()  # the values underflow
    assert (optimal[-6000:] == [False, True]).all()


@pytest.mark.parametrize("gamma", [0.5, 1.0])
@pytest.mark.parametrize("horizon", [None, 3])
def test_rewards_that_differ_by_rounding_tie(gamma, horizon):
    mdp = fq.MDP.deterministic([[1, 1], [1, 1]], [[0.3, 0.1 + 0.2], [0, 0]], gamma=gamma)
    assert not fq.solve(mdp, horizon=horizon).policy.any()
    assert not fq.solve_average(mdp.replace(terminal=[1])).policy.any()


@every_method
def test_different_loops_of_equal_worth_tie(method):
    """State 0 chooses between a loop of one state and a loop of two, which pay 1 at every step."""
    for first, second in (1, 2), (2, 1):
        mdp = fq.MDP.deterministic([[first, second], [1, 1], [3, 3], [2, 2], [4, 4]], [0, 1, 1, 1, -1], gamma=0.999)
        assert fq.solve(mdp, method=method, v0=[0, 2000, 0, 0, 0]).policy[0] == 0


def test_gains_and_losses_that_cancel_further_on_tie():
    moves = [[4, 1], [2, 2], [3, 3], [4, 4], [4, 4]]
    mdp = fq.MDP.deterministic(moves, [[0, 0], [-0.3, -0.3], [0.1, 0.1], [0.2, 0.2], [0, 0]], gamma=1)
    assert fq.solve(mdp).policy[0] == 0 and optimal_actions(mdp)[0].all()


def test_the_gamblers_smallest_best_stake():
    """Bold play is optimal, which gives the exact values."""
    chance = Fraction(2, 5)
    v = [Fraction(0)] * 100 + [Fraction(1)]
    for _ in range(120):
        v = (
            [0]
            + [chance * v[2 * s] if s <= 50 else chance + (1 - chance) * v[2 * s - 100] for s in range(1, 100)]
            + [1]
        )
    for method in METHODS:
        policy = fq.solve(fq.envs.gambler(), method=method).policy
        for s in range(1, 100):
            stakes = range(1, min(s, 100 - s) + 1)
            assert policy[s] == next(
                a for a in stakes if chance * v[s + a] + (1 - chance) * v[s - a] > v[s] - Fraction(1, 10**20)
            )


@given(models([1.0], **TIED), st.integers(1, 5))
def test_a_plan_takes_the_lowest_of_tied_actions(mdp, horizon):
    T, R = map(exact, continuing(mdp))
    plan = fq.solve(mdp, horizon=horizon)
    v = exact(np.zeros(mdp.n_states))
    for t in reversed(range(horizon)):
        q = np.where(mdp.allowed, R + T @ v, -np.inf)
        v = q.max(axis=1)
        assert plan.policy[t].tolist() == q.argmax(axis=1).tolist()


def all_ways_win(seed, n):
    """Every policy comes to the last live state, which pays 1 with chance 0.3."""
    successors = np.random.default_rng(seed).integers(0, n, (n + 2, 3, 2))
    successors[:, :, 0] = np.minimum(np.arange(n + 2) + 1, n - 1)[:, None]
    chances = np.tile([0.9, 0.1], (n + 2, 3, 1))
    successors[n - 1] = n, n + 1
    chances[n - 1] = 0.3, 0.7
    return fq.MDP.from_successors(successors, chances, 1.0 * (successors == n), gamma=1, terminal=[n, n + 1])


def test_policy_iteration_does_not_cycle_among_ties():
    for seed in range(100):
        solution = fq.solve(all_ways_win(seed, 120), method=METHODS[seed % 5], max_iter=20_000)
        assert abs(solution.v[:120] - 0.3).max() <= solution.error_bound < 1e-6
        assert not solution.policy.any()


@pytest.mark.parametrize("method", METHODS)
def test_ties_among_wide_rows_whose_rewards_differ(method):
    """Action 0 pays 0.3 less than action 1, and moves to the states that are worth that much more."""
    transitions = np.zeros((40, 2, 40))
    transitions[:, 0, :20] = transitions[:, 1, 20:] = 1 / 20
    rewards = np.where(np.arange(40) < 20, 0.6, 0)[:, None] + [0.1, 0.1 + 0.2 + 0.1]
    rewards[:, 1] += 2e-16
    assert not fq.solve(fq.MDP(transitions, rewards, gamma=0.5), method=method).policy.any()


@pytest.mark.parametrize("order", [1, -1])
def test_with_time_in_the_state_a_tiny_chance_of_a_reward_is_still_sought(order):
    """A walk of 150 steps pays only if every step goes right, which an action does with 0.4 or with 0.5."""
    time, place = np.divmod(np.arange(151**2), 151)
    after = np.minimum(time + 1, 150)[:, None] * 151 + np.minimum(place[:, None] + [0, 1], 150)
    number = np.arange(151**2)[::order]
    next_states = np.stack([number[after][number]] * 2, axis=1)
    chances = np.broadcast_to([[0.6, 0.4], [0.5, 0.5]], next_states.shape)
    rewards = 1.0 * (next_states == number[-1])
    solution = fq.solve(fq.MDP.from_successors(next_states, chances, rewards, gamma=0.9, terminal=time[number] == 150))
    diagonal = number[np.arange(150) * 152]
    assert (solution.policy[diagonal] == 1).all()
    assert solution.v[diagonal] == pytest.approx(0.45 ** np.arange(150, 0, -1) / 0.9, rel=1e-12, abs=0)
    assert solution.iterations == 2


@pytest.mark.parametrize("moves_at_night", [True, False])
def test_a_small_uneven_plateau_in_a_large_model_is_noticed(moves_at_night):
    """A corridor with a prize at its right end and an upkeep every other step, beside many unrelated states."""
    cell, is_night = np.divmod(np.arange(500), 2)
    has_choice = (is_night == 0) | moves_at_night
    moves = 2 * np.clip(cell[:, None] + np.outer(has_choice, [-1, 1]), 0, 249) + 1 - is_night[:, None]
    rng = np.random.default_rng(0)
    next_states = np.concatenate([moves[..., None].repeat(3, 2), 500 + rng.integers(40_000, size=(40_000, 2, 3))])
    rewards = np.concatenate([((cell == 249) - is_night)[:, None].repeat(2, 1), rng.random((40_000, 2))])
    mdp = fq.MDP.from_successors(next_states, np.full(next_states.shape, 1 / 3), rewards, gamma=0.9)
    within_250_steps = slice(0 if moves_at_night else 250, 500)
    assert (fq.solve(mdp, method="value_iteration").policy[within_250_steps] == has_choice[within_250_steps]).all()
