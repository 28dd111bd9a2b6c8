"""New rewards or a new gamma over the same transitions, and models from columns."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from fastq.plan.problem import forms_of
from fastq.simulate.sampled_mdp import pack_mdps
from tests.model.test_pairs import assert_same
from tests.model.twins import sixteenths


def builders(seed, dense):
    rng = np.random.default_rng(seed)
    rows = sixteenths(rng, 4, 5) if dense else np.eye(5)[rng.integers(0, 5, 4)]
    afterstates = rng.integers(0, 4, (5, 3))
    return [
        lambda rewards: fq.MDP(rows[afterstates], rewards, gamma=0.9),
        lambda rewards: fq.MDP.from_afterstates(afterstates, rows, rewards, gamma=0.9),
    ]


def some_rewards(rng, shape):
    rewards = rng.choice([0, 0, 1, -np.inf], shape)
    rewards[:, 0] = rng.choice([0, 2])
    rewards[0, 1] = -np.inf
    return rewards


@given(st.integers(0, 999), st.booleans())
def test_new_rewards_give_the_model_that_building_anew_would(seed, dense):
    rng = np.random.default_rng(seed)
    for build in builders(seed, dense):
        mdp = build(some_rewards(rng, (5, 3)))
        for rewards in some_rewards(rng, (5, 3)), rng.random((5, 3)), rng.random(5):
            assert_same(mdp.replace(rewards=rewards), build(rewards))
    ordinary, _ = builders(seed, dense)
    by_outcome = rng.random((5, 3, 5))
    for rewards in by_outcome, sp.csr_array(by_outcome.reshape(15, 5)):
        changed = ordinary(np.ones(5)).replace(rewards=rewards).outcomes()
        np.testing.assert_equal(dict(changed), dict(ordinary(by_outcome).outcomes()))


def test_a_sparse_mask_does_not_keep_an_action_forbidden_that_new_rewards_allow():
    mask = sp.csr_array([[True, True], [True, False]])
    mdp = fq.MDP.from_afterstates([[0, 1], [0, 1]], np.eye(2), [[1, -np.inf], [2, 3]], gamma=0.9, allowed=mask)
    assert np.array_equal(mdp.replace(rewards=[[1, 5], [2, 3]]).allowed, mask.toarray())


def test_rewards_made_from_the_models_own_keep_its_forbidden_actions():
    for build in builders(0, dense=True):
        mdp = build(some_rewards(np.random.default_rng(0), (5, 3)))
        for rewards in mdp.rewards, 2 * mdp.rewards, mdp.rewards - 0.1:
            assert np.array_equal(mdp.replace(rewards=rewards).allowed, mdp.allowed)


def test_a_pair_without_outcomes_stays_forbidden():
    gambler = fq.MDP.from_outcomes(fq.envs.gambler(8).outcomes(), gamma=1)
    assert np.array_equal(gambler.replace(rewards=np.full(9, -1.0)).allowed, gambler.allowed)


def test_transitions_and_packing_are_shared():
    lake = fq.envs.frozen_lake()
    assert lake.replace(rewards=np.ones(16)).storage.probabilities is lake.storage.probabilities
    patient = lake.replace(gamma=0.999)
    assert pack_mdps([patient]) is pack_mdps([lake])
    assert forms_of(patient).sparse.successors.base is forms_of(lake).sparse.successors.base
    for mdp in patient, lake:
        assert np.array_equal(fq.solve(mdp).v, fq.solve(fq.envs.frozen_lake(gamma=mdp.gamma)).v)


def test_terminal_values_are_discounted_by_the_new_gamma():
    mdp = fq.MDP.deterministic([[1], [1]], [[0], [0]], gamma=0.5, terminal_values=[0, 8])
    for gamma in 0.5, 0.25:
        mdp = mdp.replace(gamma=gamma)
        assert fq.solve(mdp).v[0] == mdp.under([0, 0]).rewards[0] == mdp.outcomes().reward[0] == 8 * gamma


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        ([1, 2, 3], "rewards must have shape"),
        ([[1, np.nan], [0, 0]], "nan"),
        (None, "not None"),
        ([1, -np.inf], "no allowed"),
    ],
)
def test_bad_rewards_are_refused(rewards, message):
    for mdp in fq.envs.farm(), fq.MDP.from_afterstates([[0, 1], [1, 0]], np.eye(2), [1, 2], gamma=0.9):
        with pytest.raises(ValueError, match=message):
            mdp.replace(rewards=rewards)


MACHINE = {
    "state": ["good", "good", "worn", "worn"],
    "action": ["run", "run", "run", "sell"],
    "next_state": ["good", "worn", "worn", None],
    "probability": [0.5, 0.5, 1, 1],
    "reward": [10, 10, 1, 50],
    "terminated": [False, False, False, True],
}


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_columns_may_hold_names(container):
    mdp = fq.MDP.from_outcomes(container(MACHINE), gamma=0.5, state_names=["worn", "good"])
    assert mdp.action_names == ("run", "sell")
    assert fq.solve(mdp).v == pytest.approx([50, 30])


@pytest.mark.parametrize("name", fq.envs.MODELS)
def test_from_outcomes_inverts_outcomes(name):
    mdp = fq.envs.MODELS[name]()
    again = fq.MDP.from_outcomes(mdp.outcomes(), gamma=mdp.gamma)
    assert_same(again.replace(start=mdp.start), mdp)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([(0, 0, 0, 1, 0)], "a dict of columns or a DataFrame"),
        ({"state": [0]}, "no column 'action'"),
        (MACHINE | {"reward": [1]}, "equally long"),
        (MACHINE | {"state": ["good", None, "worn", "worn"]}, r"state\[1\] is None"),
        (MACHINE | {"probability": [0.5, 0.4, 1, 1]}, r"'good'.*'run'.*sum to 0\.9"),
        (MACHINE | {"next_state": ["good", "wron", "worn", None]}, r"'wron'\) has no allowed action"),
        (MACHINE | {"action": [0, 0, 0, -1]}, r"action\[3\] is -1"),
        (MACHINE | {"state": [0, 0, 1, 1]}, "next_state must"),
    ],
)
def test_bad_columns_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_outcomes(columns, gamma=0.9)
