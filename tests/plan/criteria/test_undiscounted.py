"""γ = 1, against the best of all deterministic policies in exact arithmetic."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from bench import models as large
from tests.plan.reference import METHODS, all_policies, continuing, corridor, distance, exact, fate, models, renumbered

# Few distinct rewards and short rows make ties, free loops, loops whose gains and losses cancel, and dead ends common.
PAYS = [(0, 0, -1), (0, 0, 0, 1), (-1, -3), (0,), (0, -0.375, -0.125), (0, 0, 0, -2, 1), (-1, -1, 1), (-1, 0, 1), None]
EPISODIC = models([1.0], max_states=4, ends=st.sampled_from([0.0, 0.1, 0.4]), pay=st.sampled_from(PAYS))


def check_against_all_policies(mdp, method, must_end):
    policies = all_policies(mdp)
    fates = [fate(mdp, policy) for policy in policies]
    totals = np.array([np.where(x.surely_ends | (not must_end), x.total, -math.inf) for x in fates])
    best = totals.max(axis=0)
    live = best > -math.inf
    loops = [loop for x in fates for loop in x.loops]
    if any(sign > 0 and live[members].all() if must_end else sign >= 0 for members, sign in loops):
        with pytest.raises(ValueError, match="infinite or undefined"):
            fq.solve(mdp, method=method, must_end=must_end)
        return

    solution = fq.solve(mdp, method=method, must_end=must_end)
    own = fate(mdp, solution.policy)
    size = abs(solution.v[live]).max(initial=0) + abs(mdp.rewards).max()
    assert distance(solution.v, best) <= solution.error_bound <= max(1e-6, 1e-9 * size)
    assert distance(solution.v[live], own.total[live]) <= solution.error_bound
    T, R = continuing(mdp)
    q = np.where(
        mdp.allowed & ~(T @ ~live > 0) & live[:, None], exact(R) + exact(T) @ np.where(live, best, 0), -math.inf
    )
    assert distance(solution.q, q) <= solution.error_bound + 1e-15 * size

    # No optimal policy ends more surely, and none that ends as surely differs only in one lower action.
    for policy, other, total in zip(policies, fates, totals, strict=True):
        if (total == best).all():
            assert (own.surely_ends >= other.surely_ends).all() and (own.may_end >= other.may_end)[live].all()
            ends_alike = (own.surely_ends == other.surely_ends).all() and (own.may_end == other.may_end)[live].all()
            change = policy - solution.policy
            assert not (ends_alike and np.count_nonzero(change) == 1 and change.min() < 0)


@pytest.mark.parametrize("method", METHODS)
@given(EPISODIC, st.booleans())
def test_the_best_total_is_found_or_refused(method, mdp, must_end):
    check_against_all_policies(mdp, method, must_end)


@given(EPISODIC, st.randoms())
def test_renumbering_states_changes_nothing(mdp, random):
    order = random.sample(range(mdp.n_states), mdp.n_states)
    try:
        solution = fq.solve(mdp)
    except ValueError:
        with pytest.raises(ValueError, match="infinite or undefined"):
            fq.solve(renumbered(mdp, order))
        return
    other = fq.solve(renumbered(mdp, order))
    np.testing.assert_allclose(solution.v[order], other.v[:-1], rtol=0, atol=solution.error_bound + other.error_bound)


def stay_or_exit(stay, leave):
    return fq.MDP.deterministic([[0, 1], [1, 1]], [[stay, leave], [0, 0]], gamma=1)


@pytest.mark.parametrize(
    ("stay", "leave", "value", "action"),
    [(-1, -5, -5, 1), (0, -5, 0, 0), (0, 0, 0, 1), (0, 5, 5, 1), (-1e-30, 1, 1, 1)],
)
@pytest.mark.parametrize("method", METHODS)
def test_staying_against_leaving(method, stay, leave, value, action):
    solution = fq.solve(stay_or_exit(stay, leave), method=method)
    assert (solution.v[0], solution.policy[0]) == (value, action)
    assert solution.error_bound < 1e-9


@pytest.mark.parametrize("rewards", [(1, -1), (2, -1), (1e-9, 0)])
def test_a_loop_that_pays_or_balances_is_refused(rewards):
    mdp = fq.MDP.deterministic([[1, 2], [0, 2], [2, 2]], [[rewards[0], 0], [rewards[1], 0], [0, 0]], gamma=1)
    with pytest.raises(ValueError, match="infinite or undefined"):
        fq.solve(mdp)


def garnet_with_gains_and_losses():
    T, R = large.garnet(4000, 3, 4).matrices()
    return fq.MDP(T, R - 0.85, gamma=1, terminal=range(40))


@pytest.mark.parametrize(
    "make",
    [
        lambda: fq.MDP(*large.slippery_grid(90).matrices(), gamma=1),
        garnet_with_gains_and_losses,
        lambda: fq.MDP(*large.maze(100).matrices(), gamma=1),
        lambda: fq.envs.frozen_lake(30, gamma=1),
        lambda: fq.envs.gambler(gamma=1),
    ],
)
def test_larger_models_meet_the_bellman_equation_with_a_policy_that_attains_it(make):
    mdp = make()
    solution = fq.solve(mdp)
    assert solution.error_bound <= 1e-6
    np.testing.assert_allclose(fq.bellman(mdp, solution.v), solution.v, rtol=0, atol=2e-6)
    np.testing.assert_allclose(fq.evaluate(mdp, solution.policy), solution.v, rtol=0, atol=1e-6)


def test_a_long_fair_walk_with_free_pauses():
    n = 20_000
    states = np.arange(n + 1)
    successors = np.stack([np.stack([states, states], 1), np.clip(states[:, None] + [-1, 1], 0, n)], 1)
    chances, rewards = np.full(successors.shape, 0.5), (successors == n) * 1.0
    solution = fq.solve(fq.MDP.from_successors(successors, chances, rewards, gamma=1, terminal=[0, n]))
    assert abs(solution.v[:-1] - states[:-1] / n).max() <= solution.error_bound < 1e-5
    assert solution.policy[1:-1].all()


@pytest.mark.parametrize("method", METHODS)
def test_max_iter(method):
    with pytest.raises(fq.ConvergenceError) as caught:
        fq.solve(fq.MDP.from_gymnasium("FrozenLake8x8-v1", gamma=1), method=method, max_iter=2)
    assert caught.value.solution.v.shape == (64,) and caught.value.solution.iterations == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "holes", "provable"), [(80, 0.05, 1e-6), (40, 0.15, 1.001)])
def test_a_lake_in_which_a_policy_can_linger_for_longer_than_float64_can_count(size, holes, provable):
    mdp = fq.MDP(*large.lake(size, holes).matrices(), gamma=1)
    solution = fq.solve(mdp)
    assert solution.error_bound <= provable
    np.testing.assert_allclose(fq.evaluate(mdp, solution.policy), solution.v, rtol=0, atol=1e-6)
    assert (solution.v >= fq.solve(mdp.replace(gamma=1 - 1e-9)).v - 1e-5).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_first_policy_that_drifts_away_from_the_end_does_no_harm(method):
    solution = fq.solve(corridor(3000, 1.0, slip=0.25, step=-1.0, prize=0.0), method=method)
    assert solution.policy[:-2].all()
    assert solution.v[0] == pytest.approx(-2 * 2999 + 1)  # a drift of half a cell a step, helped by the wall
