"""Solving by components, and its proof, against exact arithmetic and against the solvers for a whole model."""

import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastq as fq
from bench import models as large
from bench import verification_models as shapes
from fastq.plan.criteria import undiscounted
from fastq.plan.criteria.margins import check_margins
from fastq.plan.graph.components import model_components
from fastq.plan.problem import forms_of
from fastq.plan.topological.part import Answer
from fastq.plan.topological.solver import solve_components
from tests.plan.criteria.test_undiscounted import PAYS, check_against_all_policies
from tests.plan.reference import all_policies, corridor, distance, fate, models, optimum

EPISODIC = models(
    [1.0], max_states=4, dense=st.just(False), ends=st.sampled_from([0.0, 0.1, 0.4]), pay=st.sampled_from(PAYS)
)


def however_small():
    return mock.patch.object(undiscounted, "MANY_STATES", 0)


def with_nothing_else():
    """Fail if the solver for a whole model has to step in."""
    return mock.patch.object(undiscounted, "Episodic", side_effect=AssertionError)


def solved(mdp, must_end=False):
    problem = forms_of(mdp).sparse
    return problem, solve_components(problem, model_components(problem), 1, must_end)


@settings(max_examples=120)
@given(EPISODIC, st.booleans())
def test_the_best_total_is_found_or_refused(mdp, must_end):
    with however_small():
        check_against_all_policies(mdp, "auto", must_end)


@settings(max_examples=120)
@given(EPISODIC, st.booleans(), st.integers(0, 10**6), st.sampled_from([1e-14, 1e-3, 1.0]))
def test_whatever_passes_the_proof_is_true(mdp, must_end, seed, error):
    """The values are spoilt at random, and some margins are widened by about as much."""
    problem, found = solved(mdp, must_end)
    rng = np.random.default_rng(seed)
    v = found.v if found else np.zeros(problem.n_states)
    live = ~problem.terminal
    for _ in range(20):
        guess = v + error * rng.integers(-1, 2, len(v)) * live
        margins = error * rng.integers(0, 9, len(v)) * live + 1e-200
        if check_margins(problem, Answer(guess, margins, must_end), guess, 1):
            fates = [fate(mdp, policy) for policy in all_policies(mdp)]
            best = np.max([np.where(x.surely_ends | (not must_end), x.total, -math.inf) for x in fates], axis=0)
            assert all(best[state] <= guess[state] + margins[state] for state in range(mdp.n_states))
            assert all(sign < 0 for x in fates for _, sign in x.loops)
            return


@given(models([0.0, 0.5, 0.99, 1 - 1e-9], max_states=8))
def test_discounted_values_are_exact_but_for_rounding(mdp):
    v = solved(mdp)[1].v[: mdp.n_states]
    size = abs(mdp.rewards).max() + abs(v).max()
    assert distance(v, optimum(mdp)[0]) <= 1e-14 * size / (1 - mdp.gamma)


QUERIES = {
    "deadline": lambda: shapes.deadline(30, 50),
    "deadline, least": lambda: shapes.deadline(30, 50, -1),
    "retries": lambda: shapes.retries(30, 50),
    "retries, longest": lambda: shapes.retries(30, 50, is_timed=True),
    "retries, least": lambda: shapes.retries(30, 50, -1),
    "coin": lambda: shapes.shared_coin(4, 8),
    "errands": lambda: shapes.errands(6, 40),
    "tyres": lambda: shapes.spare_tyres(12, 7),
    "fragile parts": lambda: shapes.fragile_parts(12, 7),
    "philosophers": lambda: shapes.philosophers(4),
    "tokens": lambda: shapes.token_ring(10),
}


@pytest.mark.parametrize("name", QUERIES)
def test_verification_queries_agree_with_policy_iteration(name):
    T, R, goal, *_ = QUERIES[name]()
    mdp = fq.MDP(T, R, gamma=1, terminal=goal)
    with with_nothing_else():
        solution = fq.solve(mdp)
    other = fq.solve(mdp, method="policy_iteration")
    assert abs(solution.v - other.v).max() <= solution.error_bound + other.error_bound <= 1e-7
    np.testing.assert_allclose(solution.v, other.v, rtol=1e-11, atol=1e-300)
    np.testing.assert_allclose(fq.evaluate(mdp, solution.policy), solution.v, rtol=1e-11, atol=1e-300)
    np.testing.assert_allclose(solution.q, other.q, atol=1e-7)


def test_a_component_too_wide_for_elimination_with_gains_and_losses():
    T, R = large.random_reward_grid(40).matrices()
    mdp = fq.MDP(
        T,
        np.where(np.arange(1600)[:, None] % 40 == 7, R - 0.9, R - 1.5),
        gamma=1,
        terminal=[820, 1599],
        terminal_values=30,
    )
    with with_nothing_else():
        solution = fq.solve(mdp)
    assert abs(solution.v - fq.solve(mdp, method="policy_iteration").v).max() <= 1e-9


def test_values_far_from_the_reward_are_right_at_their_own_scale():
    with with_nothing_else():
        solution = fq.solve(corridor(2000, 1.0, death=0.1))
    assert solution.policy[:-2].all()
    np.testing.assert_allclose(solution.v[:-2], 0.9 ** np.arange(1999, 0, -1), rtol=1e-11)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_of_the_actions_that_tie_none_is_taken_that_lingers_for_ever(order):
    """One action drifts away from the prize, and would still reach it after some 4**2000 steps."""
    cells = np.arange(2000)
    successors = np.clip(cells[:, None, None] + np.array([[-1, 1], [1, -1]])[order], 0, 1999)
    chances = np.broadcast_to([0.8, 0.2], successors.shape)
    mdp = fq.MDP.from_successors(successors, chances, 1.0 * (successors == 1999), gamma=1, terminal=[1999])
    with with_nothing_else():
        solution = fq.solve(mdp)
    steps = fq.evaluate(
        fq.MDP.from_successors(successors, chances, np.ones(2000), gamma=1, terminal=[1999]), solution.policy
    )
    assert solution.v[:-1] == pytest.approx(1) and steps.max() < 4000


def test_sure_winners_are_proven_though_a_policy_could_linger_among_them():
    """Action 1 leads back to the start, so a policy that always takes it ends after some 2**2000 steps."""
    cells = np.arange(2002)
    successors = np.stack([np.stack([cells + 1, cells + 1], 1), np.stack([cells + 1, 0 * cells], 1)], 1).clip(0, 2001)
    successors[5, 1] = 2001, 6  # the one way to lose
    successors[1999] = 2000
    mdp = fq.MDP.from_successors(
        successors, np.full(successors.shape, 0.5), 1.0 * (successors == 2000), gamma=1, terminal=[2000, 2001]
    )
    with with_nothing_else():
        solution = fq.solve(mdp)
    assert abs(solution.v[:2000] - 1).max() <= solution.error_bound < 1e-9 and not solution.policy.any()


def test_a_chance_that_can_be_kept_at_0_is_exactly_0():
    mdp = fq.MDP(
        [[[0, 0.1, 0.9], [0, 1, 0]], [[0.1, 0, 0.9], [0, 0, 1]], [[0, 0, 1]] * 2], [[0, -1], [0, -1], [0, 0]], gamma=1
    )
    assert not solved(mdp)[1].v.any()


def test_a_discounted_model_whose_stock_only_falls_is_solved_at_once():
    T, R, *_ = shapes.errands(5, 300)
    mdp = fq.MDP(T, R * np.random.default_rng(0).random(R.shape), gamma=0.9999, terminal=range(7500, 7525))
    solution = fq.solve(mdp)
    assert solution.iterations < 8
    assert abs(fq.bellman(mdp, solution.v) - solution.v).max() <= 1e-10


def test_threads_change_no_bit():
    T, R, goal, *_ = shapes.retries(100, 600)
    mdp = fq.MDP(T, R, gamma=1, terminal=goal)
    one = fq.solve(mdp, threads=1)
    three = fq.solve(mdp, threads=3)
    assert np.array_equal(one.v, three.v) and np.array_equal(one.policy, three.policy)
