import copy
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastq as fq
from tests.model.reference import assert_same_model, optimal_v, random_tensors


def chain(**options):
    """0 -> 1 -> 2, which stays put for nothing."""
    return fq.MDP.deterministic([[1, 0], [2, 0], [2, 2]], [[1, 0], [1, 0], [0, 0]], gamma=0.5, **options)


def test_defaults():
    mdp = chain()
    assert_array_equal(mdp.terminal, [False, False, True])
    assert_array_equal(mdp.start, [0.5, 0.5, 0])
    assert mdp.allowed.all()
    assert (mdp.time_limit, mdp.reward_std, mdp.observations, mdp.n_observations) == (None, None, None, 3)
    assert (list(mdp.state_names), mdp.index(2)) == ([0, 1, 2], 2)


def test_only_allowed_actions_without_noise_decide_what_is_terminal():
    assert not chain(reward_std=0.1).terminal.any()
    assert_array_equal(chain(allowed=[[0, 1], [1, 1], [1, 1]]).terminal, [True, False, True])


@pytest.mark.parametrize("terminal", [1, np.int64(1), [1], {1}, np.array([1]), "b", ["b"], [False, True, False]])
def test_ways_to_give_terminal_states(terminal):
    mdp = chain(terminal=terminal, state_names=["a", "b", "c"])
    assert_array_equal(mdp.terminal, [False, True, False])
    assert_array_equal(optimal_v(mdp), [1, 0, 0])


@pytest.mark.parametrize("start", [1, np.array(1), (0, 1), [0, 1, 0], np.array([0, 1 + 1e-7, 0])])
def test_ways_to_give_the_start(start):
    assert_array_equal(chain(start=start, state_names=[(0, 0), (0, 1), (0, 2)]).start, [0, 1, 0])


def test_a_terminal_state_needs_no_actions():
    mdp = fq.MDP([[[0, 1]], [[0, 0]]], [1, -np.inf], gamma=1, terminal=1)
    assert mdp.allowed.all()
    assert_array_equal(mdp.transitions[:, 0], [[0, 1], [0, 1]])


def test_observations():
    assert chain(observations=[0, 4, 0]).n_observations == 5
    assert chain(observations=[[0.5, 0.5], [1, 0], [0, 1]]).n_observations == 2


def test_replace_works_out_the_defaults_again_and_keeps_what_was_given():
    mdp = chain(time_limit=7)
    changed = mdp.replace(terminal=[1, 2], gamma=0.25)
    assert_same_model(changed, chain(time_limit=7, terminal=[1, 2]).replace(gamma=0.25))
    assert_array_equal(changed.start, [1, 0, 0])
    assert changed.storage is mdp.storage
    assert changed.replace(time_limit=None).time_limit is None
    assert_same_model(mdp, chain(time_limit=7))


def test_outcomes_are_the_whole_model():
    outcomes = chain(allowed=[[1, 0], [1, 1], [1, 0]]).outcomes()
    assert list(outcomes) == ["state", "action", "next_state", "probability", "reward", "terminated"]
    assert list(zip(*outcomes.values(), strict=True)) == [
        (0, 0, 1, 1, 1, False),
        (1, 0, 2, 1, 1, True),
        (1, 1, 0, 1, 0, False),
        (2, 0, 2, 1, 0, True),
    ]


def test_an_unknown_name_shows_some_that_exist():
    with pytest.raises(ValueError, match="no state 'Rich'; the states are 'rich', 'poor'"):
        fq.envs.farm().index("Rich")


def test_repr():
    assert repr(fq.envs.farm()) == "<MDP: 2 states, 2 actions, gamma=0.9, dense>"
    assert repr(fq.envs.bandit([1, 2])) == "<MDP: 1 state, 2 actions, gamma=0.0, 2 outcomes, noisy rewards>"
    assert "4 x 4 grid, 5 terminal, time_limit=100" in repr(fq.envs.frozen_lake(4))


@pytest.mark.parametrize("density", [0.0, 1.0])
@pytest.mark.parametrize("travel", [lambda mdp: mdp, copy.deepcopy, lambda mdp: pickle.loads(pickle.dumps(mdp))])
def test_a_model_never_changes(density, travel):
    def inputs():
        T, R = random_tensors(1, 6, 2, density)
        options = {"start": np.full(6, 1 / 6), "terminal": np.arange(6) == 2, "allowed": np.ones((6, 2), bool)}
        return options | {"transitions": T, "rewards": R, "reward_std": np.ones((6, 2)), "observations": np.eye(6)}

    given = inputs()
    mdp = travel(fq.MDP(gamma=0.9, **given))
    for array in given.values():
        array[...] = 0
    assert_same_model(mdp, fq.MDP(gamma=0.9, **inputs()))
    held = [*(getattr(mdp, name) for name in given), *mdp.storage, *mdp.sparse_storage()]
    assert all(array.flags.c_contiguous and not array.flags.writeable for array in held if array is not None)
    with pytest.raises(AttributeError, match="replace"):
        mdp.gamma = 0.5
    assert weakref.WeakKeyDictionary({mdp: 1})[mdp] == 1


def test_slow_imports_wait_until_they_are_needed():
    slow = {"scipy.sparse", "scipy.stats", "gymnasium", "matplotlib", "pandas"}
    subprocess.run([sys.executable, "-c", f"import sys, fastq; assert not {slow} & set(sys.modules)"], check=True)
