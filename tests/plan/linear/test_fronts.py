"""Elimination in the order of a nested dissection, against exact arithmetic and SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from scipy.sparse.linalg import spsolve

import fastq as fq
from bench import models as large
from fastq.plan.chain import policy_chain
from fastq.plan.linear.dissection import dissect
from fastq.plan.linear.fronts import frontal_values
from fastq.plan.problem import forms_of
from tests.plan.reference import distance, models, policy_value


def values_in_the_models_order(mdp, policy):
    problem = forms_of(mdp).sparse
    chain = policy_chain(problem, np.pad(policy, (0, problem.n_states - mdp.n_states)), 1)
    return frontal_values(chain, dissect(problem, 1e12))[: mdp.n_states]


@given(models([0.0, 0.9, 1 - 2**-40], max_states=24))
def test_values_are_exact_but_for_rounding_however_near_gamma_is_to_one(mdp):
    mdp = mdp.replace(rewards=abs(mdp.rewards), terminal_values=0)
    policy = mdp.allowed.argmax(axis=1)
    v = values_in_the_models_order(mdp, policy)
    assert distance(v, policy_value(mdp, policy)) <= 1e-14 * v.max()


SHAPES = {
    "a grid, numbered at random": lambda: large.relabelled(large.slippery_grid(40)),
    "a cube": lambda: large.cube(9),
    "a hub": lambda: large.forest(2000),
    "many separate parts": lambda: large.with_terminals(large.slippery_grid(40), 0.5),
    "no structure": lambda: large.garnet(300, 2, 2),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_one_order_serves_every_policy(shape):
    T, R = SHAPES[shape]().matrices()
    policy = np.random.default_rng(0).integers(0, R.shape[1], len(R))
    rows = np.arange(len(R)) * R.shape[1] + policy
    expected = spsolve((sp.eye(len(R)) - 0.99 * T[rows]).tocsc(), R.ravel()[rows])
    np.testing.assert_allclose(values_in_the_models_order(fq.MDP(T, R, gamma=0.99), policy), expected, atol=1e-10)


def test_a_grid_takes_far_less_than_a_band_and_a_random_graph_is_refused():
    grid = forms_of(fq.MDP(*large.slippery_grid(200).matrices(), gamma=0.9)).stored
    assert dissect(grid, 1e12).products < 200**4 / 10
    assert dissect(forms_of(fq.envs.garnet(20_000, 2, 3)).stored, 1e9) is None
