"""Dead ends, policies that must end, terminal and final values, plans that depend on the time, and capped bounds."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import linalg

import fastq as fq
from bench import models as large
from tests.plan.reference import METHODS, continuing, corridor, models

every_method = pytest.mark.parametrize("method", METHODS)


def swamp():
    """State 0 can pay 5 to leave, or pay 1 and risk state 1, which costs for ever. State 2 can only risk it."""
    T = np.zeros((4, 2, 4))
    T[[0, 2], 0] = T[2, 1] = 0, 0.01, 0, 0.99
    T[1, :, 1] = T[3, :, 3] = T[0, 1, 3] = 1
    return fq.MDP(T, [[-1, -5], [-1, -2], [3, 4], [0, 0]], gamma=1)


@every_method
def test_a_dead_end_spoils_nothing_else(method):
    mdp = swamp()
    expected = [-5, -np.inf, -np.inf, 0]
    for options in {}, {"max_iter": 300}, {"v0": expected}, {"must_end": True}:
        solution = pickle.loads(pickle.dumps(fq.solve([mdp], method=method, **options)[0]))
        assert solution.v.tolist() == expected and solution.error_bound < 1e-9
        assert solution.q.tolist() == [[-np.inf, -5], [-np.inf] * 2, [-np.inf] * 2, [0, 0]]
        assert fq.evaluate(mdp, solution.policy).tolist() == fq.bellman(mdp, solution.v).tolist() == expected


@every_method
def test_dead_ends_in_a_large_grid(method):
    T, R = large.slippery_grid(60).matrices()
    pits = np.random.default_rng(0).random(3600) < 0.01
    T = T.tolil()
    for row in np.flatnonzero(np.repeat(pits, 4)):
        T[row] = 0
        T[row, row // 4] = 1
    mdp = fq.MDP(T.tocsr(), R, gamma=1)
    solution = fq.solve(mdp, method=method)
    assert np.isinf(solution.v[pits]).all() and np.isfinite(solution.v).mean() > 0.9 and solution.error_bound <= 1e-6
    np.testing.assert_allclose(fq.evaluate(mdp, solution.policy), solution.v, rtol=0, atol=1e-6)
    np.testing.assert_allclose(fq.bellman(mdp, solution.v), solution.v, rtol=0, atol=1e-6)


@every_method
@pytest.mark.parametrize("slip", [0.0, 0.2])
def test_shaping_by_a_potential_changes_no_policy_that_must_end(method, slip):
    """Every loop's gains match its losses, but for rounding."""
    grid = large.slippery_grid(15)
    potential = np.append(np.random.default_rng(1).normal(size=224), 0)
    rewards = (grid.next_states == 224) + potential[grid.next_states] - potential[:, None, None]
    chances = np.broadcast_to([1 - slip, slip / 2, slip / 2], rewards.shape)
    mdp = fq.MDP.from_successors(grid.next_states, chances, rewards, gamma=1, terminal=[224])
    solution = fq.solve(mdp, method=method, must_end=True)
    assert abs(solution.v - (1 - potential))[:-1].max() <= solution.error_bound <= 1e-6
    np.testing.assert_allclose(fq.evaluate(mdp, solution.policy), solution.v, rtol=0, atol=1e-6)
    with pytest.raises(ValueError, match="must_end"):
        fq.solve(mdp, method=method)


@given(models([0.0, 0.9, 1.0], scale=st.just(1.0)), st.integers(1, 4), st.integers(0, 100), st.booleans())
def test_final_and_terminal_values_against_numpy(mdp, horizon, seed, forbids):
    rng = np.random.default_rng(seed)
    worth = rng.normal(size=mdp.n_states) * mdp.terminal
    final = np.where(forbids & (rng.random(mdp.n_states) < 0.3), -np.inf, rng.normal(size=mdp.n_states))
    mdp = mdp.replace(terminal_values=worth)
    T, _ = continuing(mdp)
    R = np.where(mdp.terminal[:, None], worth[:, None], mdp.with_terminal_values_as_rewards().rewards)
    plan = fq.solve([mdp, mdp], horizon=horizon, final=[0 * worth, final])[1]
    v = final
    for t in reversed(range(horizon)):
        is_lost = (mdp.gamma * T @ np.isinf(v) > 0) | ~mdp.allowed
        q = np.where(is_lost, -np.inf, R + mdp.gamma * T @ np.where(np.isinf(v), 0, v))
        np.testing.assert_allclose(fq.bellman(mdp, v), q.max(axis=1), atol=1e-13)
        v = q.max(axis=1)
        np.testing.assert_allclose(plan.q[t], q, atol=1e-13)
        np.testing.assert_allclose(plan.v[t], v, atol=1e-13)
        np.testing.assert_allclose(q[np.arange(len(v)), plan.policy[t]], v, atol=1e-13)


def test_a_state_that_only_stays_put_collects_its_final_value():
    mdp = fq.MDP([[[0.5, 0.5]], [[0, 1]]], [0, 0], gamma=1)
    assert fq.solve(mdp, horizon=2, final=[0, 8]).v.tolist() == [[6, 8], [4, 8]]
    assert not fq.solve(mdp.replace(terminal=[1]), horizon=2, final=[0, 8]).v.any()


@every_method
@pytest.mark.parametrize("gamma", [0.5, 1.0])
def test_terminal_values_count_everywhere(method, gamma):
    mdp = fq.MDP.deterministic(
        [[1, 2], [1, 1], [2, 2]], [-1, -1, -1], gamma=gamma, terminal=[1, 2], terminal_values=[0, -6, 4], start=0
    )
    v = [4 * gamma - 1, -6, 4]
    for solution in fq.solve(mdp, method=method, v0=100), *fq.solve([mdp], method=method):
        assert solution.v == pytest.approx(v)
        assert solution.q == pytest.approx(np.array([[-6 * gamma - 1, v[0]], [-6, -6], [4, 4]]))
    assert fq.evaluate(mdp, [1, 0, 0]).tolist() == fq.evaluate(mdp, [1, 0, 0], horizon=5).tolist() == v
    assert fq.evaluate(mdp, [[1, 0, 0]] * 2, horizon=2, by_time=True).tolist() == [v, v]
    assert fq.solve_average(mdp).gain == pytest.approx(v[0])


@given(models([0.9, 1.0], scale=st.just(1.0)), st.integers(1, 5))
def test_a_plan_is_worth_its_values(mdp, horizon):
    plan = fq.solve(mdp, horizon=horizon)
    for policy in plan.policy, np.eye(mdp.n_actions)[plan.policy]:
        np.testing.assert_allclose(fq.evaluate(mdp, policy, horizon=horizon, by_time=True), plan.v, atol=1e-13)
        with pytest.raises(ValueError, match="by_time"):
            fq.evaluate(mdp, policy, horizon=horizon)
    batch = fq.evaluate(mdp, plan.policy, horizon=horizon, by_time=False)
    assert np.array_equal(batch[-1], fq.evaluate(mdp, plan.policy[-1], horizon=horizon))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda farm: fq.solve(farm, must_end=True), "needs gamma=1"),
        (lambda farm: fq.solve(farm, must_end="yes"), "True or False"),
        (lambda farm: fq.solve(farm, must_end=True, horizon=2), "endless horizon"),
        (lambda farm: fq.solve(farm, final=1), "needs a horizon"),
        (lambda farm: fq.solve(farm, horizon=2, final=[1, np.nan]), r"final\[1\] is nan"),
        (lambda farm: fq.solve([farm], horizon=2, final=np.ones((3, 2))), "3 rows for 1 models"),
        (lambda farm: fq.evaluate(farm, [[0, 1]], by_time=True), "needs a horizon"),
        (lambda farm: fq.evaluate(farm, [[0, 1]], horizon=3, by_time=True), "each of the 3 steps"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(fq.envs.farm())


@pytest.mark.parametrize("gamma", [0.9999, 1.0])
def test_no_bound_exceeds_what_the_rewards_allow(gamma):
    mdp = corridor(500, gamma, slip=0.3, death=0.01)
    with pytest.raises(fq.ConvergenceError) as caught:
        fq.solve(mdp, method="value_iteration", max_iter=2)
    rough = caught.value.solution
    assert abs(rough.v - fq.solve(mdp).v).max() <= rough.error_bound <= 1


@pytest.mark.parametrize("failure", [RuntimeError("SUPERLU_MALLOC fails for buf in intCalloc()"), MemoryError()])
def test_running_out_of_memory_is_called_that(monkeypatch, failure):
    def fail(*arguments, **options):
        raise failure

    monkeypatch.setattr(linalg, "splu", fail)
    grid = large.slippery_grid(30)
    successors = np.where(grid.next_states == 899, 0, grid.next_states)
    mdp = fq.MDP.from_successors(successors, grid.probabilities, np.cos(np.arange(900)), gamma=1)
    with pytest.raises(MemoryError, match="out of memory") as caught:
        fq.evaluate(mdp, np.full((mdp.n_states, 4), 0.25))
    assert "gamma" not in str(caught.value)


@pytest.mark.parametrize("step", [0.0, -1.0])
def test_a_policy_that_lingers_in_a_wide_grid_is_evaluated_rightly(step):
    """It drifts away from the only way out, and takes some 1e130 steps to find it."""
    grid = large.slippery_grid(100)
    rewards = step + (grid.next_states == 9999)
    mdp = fq.MDP.from_successors(grid.next_states, grid.probabilities, rewards, gamma=1, terminal=[9999])
    v = fq.evaluate(mdp, np.tile([0.5, 0.05, 0.05, 0.4], (10_000, 1)))[:-1]
    assert (v < -1e100).all() if step else v == pytest.approx(1, rel=1e-9)


@pytest.mark.parametrize(("left", "total"), [(0.9, -np.inf), (0.1, np.inf)])
def test_an_endless_walk_takes_the_sign_of_the_side_that_it_drifts_to(left, total):
    cells = np.arange(3000)
    successors = np.clip(cells[:, None, None] + [-1, 1], 0, 2999)
    chances = np.broadcast_to([left, 1 - left], successors.shape)
    mdp = fq.MDP.from_successors(successors, chances, np.where(cells > 1500, 1.0, -1.0), gamma=1)
    assert (fq.evaluate(mdp, 0 * cells) == total).all()
