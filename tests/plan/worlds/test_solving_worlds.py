"""Sweeps that store nothing, against linear algebra on the arrays that plain Python finds.

`python -m tests.plan.worlds.test_solving_worlds 0 100` checks many more random worlds.
"""

import math
import os
import pickle
import signal
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastq as fq
from fastq.plan.worlds import backups, storing
from tests.model.random_worlds import cells, chances_of, plain_arrays, random_world
from tests.model.test_listing import FAULTS, Faulty, assert_reported


def policy_values(T, R, policy, gamma):
    states = np.arange(len(T))
    return np.linalg.solve(np.eye(len(T)) - gamma * T[states, policy], R[states, policy])


def optimal_values(T, R, gamma, policy):
    """By policy iteration."""
    for _ in range(30):
        v = policy_values(T, R, policy, gamma)
        policy = (R + gamma * T @ v).argmax(axis=1)
    return v


def assert_proven(world, solution, tol=1e-6):
    T, R = plain_arrays(world)
    v = optimal_values(T, R, world.gamma, solution.policy)
    slack = solution.error_bound + 1e-13 * abs(v).max() / max(1 - world.gamma, 0.01)
    assert solution.error_bound <= tol
    assert_allclose(solution.v, v, rtol=0, atol=slack)
    assert_allclose(policy_values(T, R, solution.policy, world.gamma), solution.v, rtol=0, atol=slack)
    assert_allclose(solution.q, R + world.gamma * T @ v, rtol=0, atol=slack)


def assert_horizon_exact(world):
    T, R = plain_arrays(world)
    v = np.sin(np.arange(len(T)))
    assert_allclose(fq.bellman(world, v), (R + world.gamma * T @ v).max(axis=1), atol=1e-13)
    solution = fq.solve(world, horizon=6, final=v)
    for t in reversed(range(6)):
        q = R + world.gamma * T @ v
        v = q.max(axis=1)
        assert_allclose(solution.q[t], q, atol=1e-12)
        assert_allclose(solution.v[t], v, rtol=0, atol=solution.error_bound + 1e-14)
        assert_array_equal(solution.policy[t], (q > v[:, None] - 1e-13).argmax(axis=1))


@pytest.mark.parametrize("seed", range(2))
def test_a_random_world_is_solved_within_its_bound(seed, never_stored):
    assert_proven(random_world(seed), fq.solve(random_world(seed)))
    assert_horizon_exact(random_world(seed))


def test_policies_of_every_kind_are_evaluated(never_stored):
    world = random_world(1)
    T, R = plain_arrays(world)
    chances = np.random.default_rng(0).random(R.shape) * np.isfinite(R)
    chances /= chances.sum(axis=1, keepdims=True)
    mixed_T = np.einsum("sa,sat->st", chances, T)[:, None]
    mixed_R = np.sum(chances * np.where(chances > 0, R, 0), axis=1, keepdims=True)
    mixed = policy_values(mixed_T, mixed_R, 0, world.gamma)
    assert_allclose(fq.evaluate(world, chances), mixed, rtol=0, atol=1e-11)
    assert_allclose(fq.evaluate(world, chances, horizon=2), (mixed_R + 0.9 * mixed_T @ mixed_R[:, 0])[:, 0], atol=1e-13)
    assert_allclose(fq.solve(storing.Storing(world, 1, None).model_under(chances), tol=1e-11).v, mixed, atol=1e-10)

    batch = np.stack([R.argmax(axis=1), chances.argmax(axis=1)])
    expected = [policy_values(T, R, policy, world.gamma) for policy in batch]
    assert_allclose(fq.evaluate(world, batch), expected, rtol=0, atol=1e-11)
    by_state = {state: fq.Index(action) for state, action in zip(cells(world.states), batch[0], strict=True)}
    assert_allclose(fq.evaluate(world, by_state), expected[0])
    plan = fq.solve(world, horizon=3)
    assert_allclose(fq.evaluate(world, plan.policy, horizon=3, by_time=True), plan.v, atol=1e-13)
    with pytest.raises(ValueError, match=r"the policy takes action .* in state \(.*\), where it is not allowed"):
        fq.evaluate(world, R.argmin(axis=1))


JOBS = stats.poisson(1.5).pmf(np.arange(30))


class Workshop(fq.World):
    """Long tails of draws, so that paths are left out, and many poor actions, so that some are passed over."""

    states = 40
    actions = 9
    gamma = 0.95
    closing: float = 0.0  # the chance at each step
    wage: float = 1.0
    rent: float = 0.0

    def reset(self, rng):
        return rng.integers(3)

    def step(self, waiting, staff, rng):
        left = max(waiting - staff // 2, 0) + rng.choice(30, p=JOBS)
        cost = self.wage * (staff // 2) ** 2 + 0.5 * waiting + 100 * max(left - 39, 0) + self.rent
        return min(left, 39), -cost, rng.bernoulli(self.closing)


@pytest.mark.parametrize("method", ["auto", "value_iteration"])
@pytest.mark.parametrize(
    ("world", "tol"),
    [
        (Workshop(), 1e-6),
        (Workshop(), 0.5),
        (Workshop(gamma=0), 1e-6),
        (Workshop(rent=1000, gamma=0.9999), 1e-4),
        (Workshop(closing=0.02, gamma=0.99), 1e-6),
        (Workshop(closing=0.05, gamma=1), 1e-6),
        (Workshop(closing=0.05, rent=-30, gamma=1), 1e-2),
    ],
    ids=repr,
)
def test_the_bound_holds_and_the_lowest_of_tied_actions_is_chosen(world, tol, method, never_stored):
    solution = fq.solve(world, tol=tol, method=method)
    assert_proven(world, solution, tol)
    assert not (solution.policy % 2).any()


def test_a_first_guess_changes_nothing_and_max_iter_leaves_a_true_bound(never_stored):
    world = Workshop()
    best = fq.solve(world)
    assert fq.solve(world, v0=best.v).iterations <= 2
    assert_allclose(fq.solve(world, v0=1e300).v, best.v, rtol=0, atol=2e-6)
    with pytest.raises(fq.ConvergenceError, match="max_iter=2") as raised:
        fq.solve(world, max_iter=2)
    assert_proven(world, raised.value.solution, math.inf)
    assert_array_equal(pickle.loads(pickle.dumps(best)).q, best.q)


def test_a_policys_total_reward_is_exact(never_stored):
    world = Workshop(closing=0.05, gamma=1)
    policy = np.arange(40) // 5
    assert_allclose(fq.evaluate(world, policy), policy_values(*plain_arrays(world), policy, 1), rtol=1e-10)


def test_no_bit_depends_on_the_threads(never_stored, monkeypatch):
    monkeypatch.setattr(backups, "THREAD_RUNS", 1)
    assert_array_equal(fq.solve(Workshop(), threads=1).v, fq.solve(Workshop(), threads=3).v)


def test_a_state_that_must_be_avoided_at_the_horizon_is_avoided(never_stored):
    final = np.where(np.arange(40) < 35, 0, -np.inf)
    found = fq.solve(Workshop(), horizon=2, final=final)
    expected = fq.solve(fq.MDP.from_world(Workshop()), horizon=2, final=final)
    assert np.isinf(found.v).any() and np.isfinite(found.v).any()
    assert_allclose(found.v, expected.v)
    assert_array_equal(found.policy[np.isfinite(found.v)], expected.policy[np.isfinite(found.v)])


@pytest.mark.parametrize("closing", [0, 0.1])
def test_the_average_reward_solves_its_equation_with_restarts(closing, never_stored):
    world = Workshop(closing=closing)
    T, R = plain_arrays(world)
    start = np.array([chances_of(world.reset)[state] for state in cells(world.states)])
    T += closing * start
    solution = fq.solve_average(world)
    assert solution.error_bound <= 1e-9 and start @ solution.bias == pytest.approx(0, abs=1e-10)
    q = R + T @ solution.bias
    for values in q.max(axis=1), q[np.arange(40), solution.policy]:
        assert_allclose(values - solution.bias, solution.gain, rtol=0, atol=solution.error_bound + 1e-11)


class Ring(fq.World):
    """Going on is periodic. Staying pays `idle` times the state."""

    states = 20
    actions = 2
    gamma = 1.0
    idle: float = -1.0
    moves: float = 1.0
    exit: float = -1.0

    def reset(self, rng):
        return 0

    def step(self, state, action, rng):
        if action == 1 and self.moves:
            return (state + 1) % 20, 1 + state % 2, state == self.exit
        return state, self.idle * state, False


def test_a_periodic_world_has_its_gain(never_stored):
    assert fq.solve_average(Ring()).gain == pytest.approx(1.5, abs=1e-9)


def test_what_sweeps_cannot_settle_is_an_error_where_nothing_can_be_stored(never_stored):
    with pytest.raises(fq.ConvergenceError, match="depends on the start"):
        fq.solve_average(Ring(moves=0))
    with pytest.raises(fq.ConvergenceError, match="loop for ever at no loss"):
        fq.solve(Ring(idle=0, exit=19))
    with pytest.raises(ValueError, match="no episode ever ends"):
        fq.solve(Ring())


def test_it_is_stored_and_settled_where_it_fits(monkeypatch):
    monkeypatch.setattr(storing, "FEW_PAIRS", 0)
    solution = fq.solve(Ring(idle=0, exit=19))
    assert solution.v[0] == pytest.approx(30) and solution.policy.all()


class Corridor(fq.World):
    states = 40_000
    actions = 2
    gamma = 0.5

    def reset(self, rng):
        return 0

    def step(self, place, action, rng):
        return max(place + 2 * action - 1, 0), place == 39_999, place == 39_999


def test_a_large_worlds_policy_heads_for_a_reward_that_is_far_below_the_bound():
    assert fq.solve(Corridor()).policy[-1000:-1].all()
    assert_allclose(fq.evaluate(Corridor(), np.ones(40_000, int))[-1000:], 0.5 ** np.arange(1000)[::-1], rtol=1e-12)


def test_the_greedy_rows_are_stored_where_only_they_fit(monkeypatch):
    monkeypatch.setattr(storing, "FEW_PAIRS", 0)
    monkeypatch.setattr(storing, "A_NEW_KERNEL", 0)
    monkeypatch.setattr(storing, "memory_limit", lambda: 400_000)
    models = []
    build = fq.MDP._build
    monkeypatch.setattr(fq.MDP, "_build", lambda *arguments: models.append(build(*arguments)) or models[-1])
    world = Workshop(wage=30, gamma=0.999)
    assert_proven(world, fq.solve(world, tol=1e-3), 1e-3)
    assert {model.n_actions for model in models} == {1}


def test_a_list_may_mix_worlds_and_models():
    solutions = fq.solve([Workshop(wage=2), fq.envs.farm(), Workshop(wage=3)])
    assert_proven(Workshop(wage=2), solutions[0])
    assert_proven(Workshop(wage=3), solutions[2])
    assert solutions[1].policy.tolist() == [0, 1]


@pytest.mark.parametrize(("fault", "line", "reason"), FAULTS)
def test_a_sweep_reports_a_fault_with_its_line_its_state_and_its_action(fault, line, reason, never_stored):
    assert_reported(fq.solve, fault, line, reason)


def test_an_edited_step_is_never_served_the_old_kernel(never_stored, monkeypatch):
    assert not fq.solve(Faulty()).v.any()
    monkeypatch.setattr(Faulty, "step", lambda self, state, action, rng: (state, 1.0, False))
    assert_allclose(fq.solve(Faulty()).v, 10)


class Endless(Ring):
    def step(self, state, action, rng):
        while self.moves:
            state = (state + 1) % 20
        return state, 0, True


def test_ctrl_c_stops_a_step_that_never_returns(never_stored):
    fq.solve(Endless(moves=0))
    threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        fq.solve(Endless())
    time.sleep(0.05)
    busy = time.process_time()
    time.sleep(0.1)
    assert time.process_time() - busy < 0.05


def test_progress_is_shown_on_request(never_stored, capsys):
    fq.solve(Workshop(), progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("world", "value"),
    [
        (fq.envs.PerishableStock(2), -1603.597427),
        (fq.envs.PerishableStock(3), -1542.698061),
        (fq.envs.PerishableStock(2, newest_first=False), -1510.470057),
        (fq.envs.PerishableStock(5), -1497.378276),
        (fq.envs.PerishableStock(4, 2, newest_first=False), -1501.964821),
    ],
    ids=lambda x: getattr(x, "life", ""),
)
def test_perishable_stock_has_its_known_values(world, value):
    solution = fq.solve(world)
    assert solution.v[0] == pytest.approx(value, abs=2e-6)
    assert solution.policy.reshape(world.states).ndim == len(world.states)


def test_a_large_world_takes_memory_only_for_its_values():
    tracemalloc.start()
    fq.solve(fq.envs.PerishableStock(5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 11**5  # its transitions would take 2,700 bytes a state


if __name__ == "__main__":
    storing.FEW_PAIRS = storing.MEMORY_SHARE = 0
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, flush=True)
        test_a_random_world_is_solved_within_its_bound(seed, None)


def test_a_world_that_reads_the_environment_is_read_again(monkeypatch):
    class Paid(fq.World):
        states = 1
        actions = 1
        gamma = 0.0

        def reset(self, rng):
            return 0

        def step(self, state, action, rng):
            return 0, float(os.environ["PAY"]), False

    for pay in 3, 7:
        monkeypatch.setenv("PAY", str(pay))
        assert fq.solve(Paid()).v[0] == pay
        assert fq.train(Paid(), fq.QLearning(), steps=1).total_reward[0] == pay
