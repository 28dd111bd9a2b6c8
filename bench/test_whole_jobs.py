"""Savings models from parameters to the long-run distribution, beside NumPy that multiplies each row once."""

import tracemalloc
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import ndtr

import fastq as fq

TOL = 1e-6


class Savings(NamedTuple):
    """A state is (assets, income), and the action is the next assets."""

    assets: np.ndarray
    incomes: np.ndarray
    chances: np.ndarray  # of the next income
    interest: float
    gamma: float
    risk_aversion: float

    def utility(self):
        """[assets, income, next assets], built in place, and -inf where nothing is left to consume."""
        cash = (1 + self.interest) * self.assets[:, None] + self.incomes
        utility = cash[..., None] - self.assets
        is_feasible = utility > 0
        if self.risk_aversion == 1:
            np.log(utility, out=utility, where=is_feasible)
        else:
            np.power(utility, 1 - self.risk_aversion, out=utility, where=is_feasible)
            utility /= 1 - self.risk_aversion
        utility[~is_feasible] = -np.inf
        return utility


def tauchen(n, persistence, deviation):
    """The levels of a log income that follows an AR(1) process, and their chances."""
    logs = np.linspace(-3, 3, n) * deviation / np.sqrt(1 - persistence**2)
    edges = np.concatenate([[-np.inf], (logs[1:] + logs[:-1]) / 2, [np.inf]])
    return np.exp(logs), np.diff(ndtr((edges - persistence * logs[:, None]) / deviation))


MODELS = {
    "aiyagari-1000x7": Savings(np.linspace(1e-10, 20, 1000), *tauchen(7, 0.9, 0.2), 0.03, 0.96, 1),
    "savings-150x100": Savings(np.linspace(0.01, 5, 150), *tauchen(100, 0.9, 0.1), 0.01, 0.98, 2),
    "savings-400x25": Savings(np.linspace(0.01, 40, 400), *tauchen(25, 0.95, 0.15), 0.005, 0.99, 2),
}


def solved(mdp):
    solution = fq.solve(mdp, tol=TOL)
    return solution.v, mdp.under(solution.policy).stationary()


def from_exogenous(model):
    choices = np.arange(len(model.assets))
    return solved(fq.MDP.from_exogenous(choices, model.chances, model.utility(), gamma=model.gamma))


def shared_rows(model):
    """The matrix [U, S], where afterstates and states are both numbered by assets and then income."""
    return sp.kron(sp.eye_array(len(model.assets)), model.chances, format="csr")


def from_afterstates(model):
    rows = shared_rows(model)
    n_assets = len(model.assets)
    rewards = model.utility().reshape(-1, n_assets)
    by_income = np.arange(len(rewards), dtype=np.int32).reshape(n_assets, -1).T
    return solved(fq.MDP.from_afterstates(np.tile(by_income, (n_assets, 1)), rows, rewards, gamma=model.gamma))


def with_numpy(model, is_sparse=False, evaluations=50):
    """Modified policy iteration to the same proven error, and then the distribution's own iteration.

    It multiplies by the incomes' own small matrix, or if it `is_sparse` by the matrix that `from_afterstates` takes.
    """
    utility = model.utility()
    rows = shared_rows(model) if is_sparse else None

    def expected(v):
        return (rows @ v.ravel()).reshape(v.shape) if is_sparse else v @ model.chances.T

    def moved(mass):
        return (mass.ravel() @ rows).reshape(mass.shape) if is_sparse else mass @ model.chances

    n_assets, n_incomes, _ = utility.shape
    factor = model.gamma / (1 - model.gamma)
    q = np.empty_like(utility)
    v = np.zeros((n_assets, n_incomes))
    while True:
        np.add(utility, np.ascontiguousarray(model.gamma * expected(v).T), out=q)
        policy = q.argmax(axis=2)
        after = np.take_along_axis(q, policy[..., None], 2)[..., 0]
        change = after - v
        afterstates = policy * n_incomes + np.arange(n_incomes)
        if factor * np.ptp(change) / 2 <= TOL:
            break
        rewards = np.take_along_axis(utility, policy[..., None], 2)[..., 0]
        v = after
        for _ in range(evaluations):
            v = rewards + model.gamma * expected(v).take(afterstates)

    shares = np.full(v.shape, 1 / v.size)
    while True:
        previous = shares
        shares = moved(np.bincount(afterstates.ravel(), shares.ravel(), v.size).reshape(v.shape))
        if np.abs(shares - previous).sum() < 1e-12:
            return (after + factor * (change.max() + change.min()) / 2).ravel(), shares.ravel()


JOBS = {
    "from_exogenous": (from_exogenous, with_numpy, "NumPy, with the incomes' matrix"),
    "from_afterstates": (from_afterstates, partial(with_numpy, is_sparse=True), "NumPy, with the same sparse rows"),
}


@pytest.mark.parametrize("form", JOBS)
@pytest.mark.parametrize("name", MODELS)
def test_whole_job(race, name, form):
    model = MODELS[name]
    job, peer, against = JOBS[form]
    ours, theirs = race(lambda: job(model), lambda: peer(model), against=against, target=2)
    np.testing.assert_allclose(ours[0], theirs[0], 0, 2 * TOL)
    assert np.abs(ours[1] - theirs[1]).sum() < 1e-3  # two choices that are within TOL of each other may differ


def peak_bytes(job, model):
    job(model)  # compile
    tracemalloc.start()
    job(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("form", JOBS)
@pytest.mark.parametrize("name", MODELS)
def test_whole_job_memory(capsys, name, form):
    ours, theirs = (peak_bytes(job, MODELS[name]) for job in JOBS[form][:2])
    with capsys.disabled():
        print(f"\n{name}, {form}: peak {ours / 1e6:.0f} MB, and NumPy's {theirs / 1e6:.0f} MB")
    afterstates = 4 * MODELS[name].utility().size * (form == "from_afterstates")  # an argument that NumPy does without
    assert ours <= theirs + afterstates


def test_100_000_states_whose_action_is_the_next_state(race):
    from quantecon.markov import DiscreteDP

    n_states = 100_000
    rng = np.random.default_rng(0)
    state = np.arange(n_states).repeat(5)
    action = np.clip(state + rng.integers(-50, 50, len(state)), 0, n_states - 1)
    state, action = np.divmod(np.unique(state * n_states + action), n_states)
    reward = rng.random(len(state))
    rows = sp.eye_array(n_states, format="csr")[action]
    columns = {"state": state, "action": action, "next_state": action, "probability": rows.data, "reward": reward}
    ours, theirs = race(
        lambda: fq.solve(fq.MDP.from_outcomes(columns, gamma=0.99), tol=TOL),
        lambda: DiscreteDP(reward, rows, 0.99, state, action).solve("policy_iteration"),
        against="QuantEcon's policy iteration",
        rounds=3,
    )
    np.testing.assert_allclose(ours.v, theirs.v, 0, 2 * TOL)
