"""BiCGSTAB where the solvers turn to it: in evaluating a policy exactly, and within "auto"."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import spsolve

import fastq as fq
from bench.models import dense_drift
from fastq.plan import cost_model
from fastq.plan.linear import series, solvers
from fastq.plan.methods import auto
from fastq.plan.problem import problem_of


@pytest.fixture
def calls(monkeypatch):
    """The chains that are given to BiCGSTAB, where elimination is out of reach, as it is in a very large model."""
    chains = []

    def krylov_sum(chain, *arguments):
        chains.append(chain)
        return series.krylov_sum(chain, *arguments)

    for module in solvers, auto:
        monkeypatch.setattr(module, "krylov_sum", krylov_sum)
    monkeypatch.setattr(cost_model, "dense_elimination", lambda n_states: math.inf)
    monkeypatch.setattr(solvers, "fits_in_memory", lambda plan: False)
    monkeypatch.setattr(auto.ExactEvaluation, "__call__", lambda *arguments: None)
    return chains


def torus(side, terminal):
    """A slow random walk, in which each of two actions leans a little its own way."""
    row, column = np.divmod(np.arange(side**2), side)
    moves = (0, 1), (0, -1), (1, 0), (-1, 0)
    neighbours = np.stack([(row + down) % side * side + (column + right) % side for down, right in moves], axis=1)
    next_states = np.stack([neighbours] * 2, axis=1)
    chances = np.broadcast_to([[0.26, 0.24, 0.25, 0.25], [0.25, 0.25, 0.26, 0.24]], next_states.shape)
    rewards = np.random.default_rng(0).random((side**2, 2))
    return fq.MDP.from_successors(next_states, chances, rewards, gamma=0.9999, terminal=terminal)


def discounted_rows(mdp):
    """γT as a sparse matrix with row s*A + a."""
    table = mdp.outcomes()
    cells = table["state"] * mdp.n_actions + table["action"], table["next_state"]
    chances = table["probability"] * ~mdp.terminal[table["next_state"]]
    return mdp.gamma * csr_array((chances, cells), (mdp.rewards.size, mdp.n_states))


def exact_values(mdp, policy):
    pairs = np.arange(mdp.n_states) * mdp.n_actions + policy
    system = eye_array(mdp.n_states, format="csr") - discounted_rows(mdp)[pairs]
    return spsolve(system, mdp.rewards.ravel()[pairs] * ~mdp.terminal)


@pytest.mark.parametrize("terminal", [[], [0]])
def test_evaluating_a_policy(calls, terminal):
    mdp = torus(70, terminal)  # too wide for banded elimination
    policy = np.arange(mdp.n_states) % 2
    assert_allclose(fq.evaluate(mdp, policy), exact_values(mdp, policy), rtol=1e-10, atol=1e-9)
    assert calls


@pytest.mark.parametrize("terminal", [[], [0]])
def test_solving(calls, terminal):
    mdp = torus(40, terminal)
    solution = fq.solve(mdp, tol=1e-6)
    values = exact_values(mdp, solution.policy)
    q = mdp.rewards + (discounted_rows(mdp) @ values).reshape(mdp.rewards.shape)
    assert calls
    assert_allclose(solution.v, values, rtol=0, atol=1e-6)
    assert_allclose(q.max(axis=1) * ~mdp.terminal, values, rtol=0, atol=1e-6)


@pytest.mark.parametrize("n_states", [1, 2, 8, 9, 300])
def test_a_breakdown_leaves_an_answer_that_is_no_worse(n_states):
    """The eigenvalues of a cycle lie on a circle, and the eighth power of a short one is the identity."""
    rewards = np.random.default_rng(0).random(n_states)
    successors = np.roll(np.arange(n_states), -1)
    chain = problem_of(fq.MDP.deterministic(successors[:, None], rewards[:, None], gamma=0.999))
    total, reduction, _ = series.krylov_sum(chain, rewards, 1e-9, 200, 1)
    assert np.ptp(rewards + 0.999 * total[successors] - total) <= (reduction + 1e-9) * np.ptp(rewards)
    assert reduction <= 1


def test_the_series_of_many_closed_classes_is_extrapolated():
    rng = np.random.default_rng(0)
    successors = (np.arange(2000) // 20 * 20)[:, None, None] + np.argsort(rng.random((2000, 1, 20)))[..., :8]
    mdp = fq.MDP.from_successors(successors, np.full(successors.shape, 1 / 8), rng.random((2000, 1)), gamma=0.999)
    total, _, steps = series.sum_series(problem_of(mdp), mdp.rewards[:, 0], 1e-9, 1000, 1)
    assert steps < 1000  # which shrink the classes' constants by only 0.999 each
    assert np.ptp(total - exact_values(mdp, 0)) < 1e-5


def test_solving_a_dense_model(calls):
    T, R = dense_drift(300, 3)
    solution = fq.solve(fq.MDP(T, R, gamma=0.9999))
    states = np.arange(300)
    values = np.linalg.solve(np.eye(300) - 0.9999 * T[states, solution.policy], R[states, solution.policy])
    assert any(chain.is_dense for chain in calls)
    assert_allclose(solution.v, values, rtol=0, atol=1e-6)
    assert_allclose((R + 0.9999 * T @ values).max(1), values, rtol=0, atol=1e-6)
