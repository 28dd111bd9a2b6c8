"""Curves that are measured against the exact solution."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.optimize import linprog

import fastq as fq
from fastq.plan import best_gain

RANDOM = fq.QLearning(explore=fq.Uniform())


def small_model(seed, sure, **options):
    rng = np.random.default_rng(seed)
    successors = rng.integers(0, 5, (5, 2, 2))
    chances = np.tile([1.0, 0.0] if sure else [0.75, 0.25], (5, 2, 1))
    rewards = rng.integers(-3, 4, (5, 2)).astype(float)
    start = [0.5, 0.25, 0, 0, 0.25]
    return fq.MDP.from_successors(
        successors, chances, rewards, gamma=0.9, terminal=[4], terminal_values=0, start=start, **options
    )


def chain_of_steps(mdp):
    """T [4, A, 4] among the live states, the chance of ending [4, A], and the start."""
    return mdp.transitions[:4, :, :4], mdp.transitions[:4, :, 4], mdp.start[:4] / mdp.start[:4].sum()


def ratio_by_linear_program(mdp):
    """Over the long-run shares of (time, state, action), in which every episode begins from the start."""
    moves, _, start = chain_of_steps(mdp)
    limit = mdp.time_limit
    leaving = np.kron(np.eye(4 * limit), np.ones(2))
    arriving = np.kron(np.eye(limit, k=-1), moves.reshape(8, 4).T)
    restarts = np.append(start, np.zeros(4 * limit - 4))
    flows = np.vstack([np.column_stack([leaving - arriving, -restarts]), [1] * 8 * limit + [0]])
    rewards = np.append(np.tile(mdp.rewards[:4].ravel(), limit), 0)
    return -linprog(-rewards, A_eq=flows, b_eq=np.eye(len(flows))[-1]).fun


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([1, 2, 7, 90]))
def test_the_best_gain_under_a_time_limit(seed, sure, limit):
    mdp = small_model(seed, sure, time_limit=limit)
    assert best_gain(mdp, 1) == pytest.approx(ratio_by_linear_program(mdp), abs=1e-6)


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.booleans())
def test_the_best_gain_without_one_is_that_of_the_best_policy(seed, sure):
    mdp = small_model(seed, sure)
    moves, ends, start = chain_of_steps(mdp)
    gains = []
    for policy in itertools.product(range(2), repeat=4):
        lazy = (np.eye(4) + moves[range(4), policy] + np.outer(ends[range(4), policy], start)) / 2
        gains.append(start @ np.linalg.matrix_power(lazy, 2**20) @ mdp.rewards[range(4), policy])
    assert best_gain(mdp, 1) == pytest.approx(max(gains), abs=1e-7)


def test_episodic_river_swim():
    transitions = np.zeros((6, 2, 6))
    for state in range(6):
        transitions[state, 0, max(state - 1, 0)] = 1
    for state in range(1, 5):
        transitions[state, 1, state - 1 : state + 2] = 0.05, 0.6, 0.35
    transitions[0, 1, :2] = 0.4, 0.6
    transitions[5, 1, 4:] = 0.4, 0.6
    rewards = np.zeros((6, 2))
    rewards[0, 0] = 0.005
    rewards[5, 1] = 1
    river = fq.MDP(transitions, rewards, gamma=0.9, start=0, time_limit=20)
    run = fq.train(river, RANDOM, episodes=3, record=["regret"])
    assert run.final("regret") == pytest.approx(3 * 3.3972639592 - run.total_reward)
    assert best_gain(river.replace(time_limit=10**15), 1) == pytest.approx(0.4286224338)


@pytest.mark.parametrize("limit", [1000, 10**6 + 1, 10**12])
def test_a_huge_limit_with_a_cycle_and_a_last_step_that_ends(limit):
    """After a fee of 1000, a cycle pays 0 and 2 in turn. Leaving it pays 900, which is best kept for the last step."""
    rewards = [[-1000, -1000], [0, 900], [2, 900], [0, 0]]
    mdp = fq.MDP.deterministic([[1, 1], [2, 3], [1, 3], [3, 3]], rewards, gamma=1, start=0, time_limit=limit)
    laps = (limit - 2) // 2
    assert best_gain(mdp, 1) == pytest.approx((2 * laps - 100) / (2 * laps + 2), rel=1e-11)


def test_a_huge_penalty_that_is_avoided_costs_no_precision():
    rewards = [[-1e30, 1e-3], [2e-3, 5e-3], [0, 0]]
    mdp = fq.MDP.deterministic([[2, 1], [2, 0], [2, 2]], rewards, gamma=1, start=0, time_limit=5)
    assert best_gain(mdp, 1) == pytest.approx(13e-3 / 5, rel=1e-11)


def test_optimal_action_judges_each_state_at_its_own_scale():
    """Action 1 is better in states 0 and 1, by 1e-200 and by 1. In state 2 the actions tie."""
    moves = np.full((4, 2), 3)
    mdp = fq.MDP.deterministic(moves, [[0, 1e-200], [1e6, 1e6 + 1], [5, 5], [0, 0]], gamma=0.9)
    run = fq.train(mdp, RANDOM, steps=200, points=1, record=["optimal_action"])
    steps = run.trajectory(0)
    assert run.final("optimal_action") == steps.actions[steps.states < 2].mean()
    assert np.isnan(fq.train(mdp.replace(start=2), RANDOM, steps=9, record=["optimal_action"]).final("optimal_action"))


def test_a_dead_end_spoils_no_curve():
    """From state 0, action 0 ends for -1. Action 1 leads where every step costs 2 for ever."""
    mdp = fq.MDP.deterministic([[2, 1], [1, 1], [2, 2]], [[-1, -1], [-2, -2], [0, 0]], gamma=1, start=0)
    careful = fq.QLearning(alpha=1, explore=fq.Greedy(), q0=[[0, -9], [0, 0], [0, 0]])
    names = ["q_error", "policy_value", "regret", "optimal_action"]
    run = fq.train(mdp, careful, steps=10, record=names)
    assert [run.final(name)[0] for name in names] == pytest.approx([0, -1, 0, 1], abs=1e-7)


def test_learners_and_curves_honour_terminal_values():
    options = {"gamma": 0.5, "terminal": [1, 2], "terminal_values": [0, -10, 10], "start": [0.5, 0, 0.5]}
    mdp = fq.MDP.deterministic([[1, 2], [1, 1], [2, 2]], [[0, -1], [0, 0], [0, 0]], **options)
    agent = fq.QLearning(alpha=1, explore=fq.Uniform())
    run = fq.train(mdp, agent, steps=40, points=1, record=["q_error", "policy_value", "regret", "optimal_action"])
    assert_array_equal(run.q[0, 0], [-5, 4])
    assert [run.final("q_error")[0], run.final("policy_value")[0]] == pytest.approx([0, 7])
    assert run.final("regret") == pytest.approx(40 * 9 * (1 - run.final("optimal_action")))
    planner = fq.train(mdp, fq.ModelBased(prior=0, explore=fq.Uniform()), steps=40)
    assert planner.q[0, 0] == pytest.approx([-5, 4])


def test_visits_follow_each_models_own_names(tmp_path):
    stays = fq.MDP.deterministic([[0], [1]], [[1], [1]], gamma=0.9, start=fq.Index(0), state_names=[1, 0])
    with pytest.raises(ValueError, match="Name"):
        fq.train(stays, RANDOM, steps=5, record=[fq.Visits(1, 0)])
    keys = [fq.Visits(fq.Name(1), 0), fq.Visits(fq.Index(1), 0)]
    run = fq.train([stays, stays.replace(state_names=[0, 1])], RANDOM, seeds=2, steps=5, points=1, record=keys)
    run.save(tmp_path / "run.npz")
    loaded = fq.load(tmp_path / "run.npz").resume(5)
    assert [loaded.final(key).tolist() for key in keys] == [[5, 0], [0, 0]]


def test_regret_where_chance_decides_which_loop_an_agent_stays_in():
    successors = [[[1, 2]], [[1, 1]], [[2, 2]]]
    mdp = fq.MDP.from_successors(successors, [[[0.25, 0.75]]] * 3, [0, 4, 8], gamma=0.9, start=0)
    run = fq.train(mdp, RANDOM, seeds=4, steps=10, record=["regret"])
    assert run.final("regret") == pytest.approx(70 - run.total_reward)
