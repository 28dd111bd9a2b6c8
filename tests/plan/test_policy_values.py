"""The values of learners' policies from the start, against SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import fastq as fq
from bench import models as large
from fastq.plan import PolicyValues
from tests.plan.reference import continuing, random_model


def grid(gamma, step=-1.0, goal=0.0, **options):
    transitions, rewards = large.slippery_grid(24).matrices()
    ends = {"terminal": [575], "terminal_values": goal}
    return fq.MDP(transitions, step * np.ones_like(rewards), gamma=gamma, **ends, **options)


MODELS = {
    "small": lambda: random_model(0, 20, 3, 3, 0.9, ends=0.1),
    "garnet": lambda: random_model(1, 400, 3, 3, 0.99),
    "flagged ends": lambda: random_model(2, 400, 3, 4, 0.99, ends=0.05),
    "tiny rewards": lambda: random_model(3, 400, 3, 3, 0.95, scale=1e-200),
    "dense": lambda: random_model(4, 150, 3, 100, 0.9, dense=True),
    "gamma next to 1": lambda: random_model(5, 400, 3, 3, 1 - 1e-6),
    "gamma 0": lambda: random_model(6, 400, 3, 3, 0.0),
    "grid": lambda: grid(0.99, start=0),
    "grid that may start at its goal": lambda: grid(0.99, goal=50.0, start=np.full(576, 1 / 576)),
    "distant goal": lambda: grid(0.5, step=0.0, goal=1.0, start=0),
    "observations": lambda: grid(0.95, start=0, observations=np.arange(576) // 2),
}


def start_value(mdp, chances):
    moves, rewards = continuing(mdp.with_terminal_values_as_rewards())
    chances = chances if mdp.observations is None else chances[mdp.observations]
    system = sp.csc_array(np.eye(mdp.n_states) - mdp.gamma * np.einsum("sa,sat->st", chances, moves))
    ended = 0 if mdp.terminal_values is None else mdp.terminal_values
    return mdp.start @ (spsolve(system, (chances * rewards).sum(axis=1), permc_spec="NATURAL") + ended)


@pytest.mark.parametrize("epsilon", [0, 0.2])
@pytest.mark.parametrize("name", MODELS)
def test_policies_that_change_a_little_at_a_time(name, epsilon):
    mdp = MODELS[name]()
    rng = np.random.default_rng(0)
    policies = rng.integers(0, mdp.n_actions, (3, mdp.n_observations))
    policies[2] = fq.solve(mdp).policy[: mdp.n_observations]
    values = PolicyValues(mdp, 3)
    for rows in [0, 1, 2], [2, 0], [], [2]:
        rows = np.array(rows, int)
        policies[rng.random(policies.shape) < 0.1] = 1
        chances = (1 - epsilon) * np.eye(mdp.n_actions)[policies[rows]] + epsilon / mdp.n_actions
        found = values.update(rows, chances if epsilon else policies[rows])
        scale = 0.5**46 if name == "distant goal" else np.abs(mdp.rewards).max()  # the goal is 46 steps away
        np.testing.assert_allclose(found, [start_value(mdp, x) for x in chances], rtol=2e-9, atol=1e-9 * scale)


def test_a_policy_that_never_ends_is_worth_minus_infinity():
    mdp = fq.MDP.deterministic([[0, 1], [1, 1]], [[-1, -5], [0, 0]], gamma=1, terminal=[1], start=0)
    assert PolicyValues(mdp, 2).update(np.arange(2), np.array([[0, 0], [1, 0]])).tolist() == [-np.inf, -5]
