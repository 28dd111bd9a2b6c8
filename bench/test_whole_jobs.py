"""Savings models from parameters to the long-run distribution, beside NumPy that multiplies each row once."""

import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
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


def with_fastq(model):
    mdp = fq.MDP.from_exogenous(np.arange(len(model.assets)), model.chances, model.utility(), gamma=model.gamma)
    solution = fq.solve(mdp, tol=TOL)
    return solution.v, mdp.under(solution.policy).stationary()


def with_numpy(model, evaluations=50):
    """Modified policy iteration to the same proven error, and then the distribution's own iteration."""
    utility = model.utility()
    n_assets, n_incomes, _ = utility.shape
    discounted = model.gamma * model.chances
    factor = model.gamma / (1 - model.gamma)
    q = np.empty_like(utility)
    v = np.zeros((n_assets, n_incomes))
    while True:
        np.add(utility, discounted @ v.T, out=q)
        policy = q.argmax(axis=2)
        after = np.take_along_axis(q, policy[..., None], 2)[..., 0]
        change = after - v
        afterstates = policy * n_incomes + np.arange(n_incomes)
        if factor * np.ptp(change) / 2 <= TOL:
            break
        rewards = np.take_along_axis(utility, policy[..., None], 2)[..., 0]
        v = after
        for _ in range(evaluations):
            v = rewards + (v @ discounted.T).take(afterstates)

    shares = np.full(v.shape, 1 / v.size)
    while True:
        previous = shares
        shares = np.bincount(afterstates.ravel(), shares.ravel(), v.size).reshape(v.shape) @ model.chances
        if np.abs(shares - previous).sum() < 1e-12:
            return (after + factor * (change.max() + change.min()) / 2).ravel(), shares.ravel()


@pytest.mark.parametrize("name", MODELS)
def test_whole_job(race, name):
    model = MODELS[name]
    ours, theirs = race(lambda: with_fastq(model), lambda: with_numpy(model), against="NumPy, sharing rows", target=2)
    np.testing.assert_allclose(ours[0], theirs[0], 0, 2 * TOL)
    assert np.abs(ours[1] - theirs[1]).sum() < 1e-3  # two choices that are within TOL of each other may differ


@pytest.mark.parametrize("name", MODELS)
def test_whole_job_memory(name, capsys):
    def peak_bytes(job):
        job(MODELS[name])  # compile
        tracemalloc.start()
        job(MODELS[name])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    ours = peak_bytes(with_fastq)
    theirs = peak_bytes(with_numpy)
    with capsys.disabled():
        print(f"\n{name}: peak {ours / 1e6:.0f} MB, and NumPy's {theirs / 1e6:.0f} MB")
    assert ours <= theirs
