"""Entries that cannot matter may hold anything, and those that can may not."""

import numpy as np
import pytest
import scipy.sparse

import fastq as fq
from tests.model.reference import optimal_v

PLACEHOLDERS = [-1, 99, 2**40, np.nan, None]


@pytest.mark.parametrize("x", PLACEHOLDERS)
def test_successors_that_cannot_matter(x):
    # State 0 has an outcome of chance 0 and a forbidden action, state 1 ends the episode, and state 2 is terminal.
    successors = [[[1, x], [x, x]], [[x, x], [x, x]], [[x, x], [x, x]]]
    chances = [[[1, 0], [0.5, 0.5]], [[0.5, 0.5], [1, 0]], [[x, x], [x, x]]]
    rewards = [[[1, x], [x, x]], [[2, 6], [3, x]], [[x, x], [x, 0]]]
    ends = [[[0, x], [0, 0]], [[1, 1], [1, x]], [[0, 0], [0, 0]]]
    options = {"gamma": 0.5, "terminal": 2, "allowed": [[1, 0], [1, 1], [1, 1]]}
    assert optimal_v(fq.MDP.from_successors(successors, chances, rewards, terminated=ends, **options)).tolist() == [
        3,
        4,
        0,
    ]
    with pytest.raises(ValueError, match="state 1, action 0 leads to state"):
        fq.MDP.from_successors(successors, chances, rewards, **options)


@pytest.mark.parametrize("x", PLACEHOLDERS)
def test_logged_steps_that_end(x):
    log = [0, 1], [0, 0], [1, 4], [1, x]
    assert optimal_v(fq.MDP.from_experience(*log, [0, 1], gamma=0.5, n_states=2)).tolist() == [3, 4]
    q = np.ones((2, 1))
    fq.q_update(q, *log, [False, True], alpha=1, gamma=0.5)
    assert q.ravel().tolist() == [1.5, 4]
    with pytest.raises(ValueError, match=r"next_states\[1\]"):
        fq.MDP.from_experience(*log, [1, 0], gamma=0.5, n_states=2)
    with pytest.raises(ValueError, match=r"next_states\[1\]"):
        fq.q_update(q, *log, [True, False], alpha=1, gamma=0.5)


@pytest.mark.parametrize("name", ["m.npz", "m.csv"])
def test_an_ending_that_pays_nothing_does_not_make_its_state_terminal(tmp_path, name):
    fq.MDP.deterministic([[1], [-1]], [1, 0], terminated=[[0], [1]], gamma=1).save(tmp_path / name)
    assert not fq.load(tmp_path / name).terminal.any()


def test_a_state_that_only_endings_enter_needs_no_rows():
    mdp = fq.MDP.from_successors([[[1]], [[0]]], [[[1]], [[0]]], [5, 0], terminated=[[[1]], [[0]]], gamma=1)
    assert mdp.terminal.tolist() == [False, True]


def test_a_reward_of_chance_zero():
    assert fq.MDP([[[1, 0]], [[0, 1]]], [[[2, np.nan]], [[np.inf, 1]]], gamma=0.5).rewards.tolist() == [[2], [1]]


@pytest.mark.parametrize("rest", [1 - 0.8 - 0.2, np.float32(1) - np.float32(0.8) - np.float32(0.2)])
def test_rounding_below_zero_is_zero(rest):
    assert rest < 0
    row = np.array([0.8, 0.2, rest], type(rest))
    T = np.tile(row, (3, 1, 1))
    for mdp in (
        fq.MDP(T, [1, 0, 0], gamma=0.5, start=row),
        fq.MDP(scipy.sparse.csr_array(T[:, 0]), [1, 0, 0], gamma=0.5, start=row),
        fq.MDP.from_successors([[[0, 1, 2]]] * 3, T, [1, 0, 0], gamma=0.5, start=row),
    ):
        assert mdp.transitions[0, 0, 2] == mdp.start[2] == 0
        assert optimal_v(mdp)[0] == pytest.approx(1.8)


def test_a_function_is_not_followed_where_it_cannot_go():
    mdp = fq.MDP.from_function(lambda n, _: [(1, n, 1), (1 - 0.8 - 0.2, n + 1, 0), (0, None, None)], 0, [0], gamma=0.5)
    assert mdp.rewards.tolist() == [[1]]


def test_a_negative_chance_beyond_rounding_is_refused():
    with pytest.raises(ValueError, match="must not be negative"):
        fq.MDP([[[1, -1e-9]], [[0, 1]]], [1, 0], gamma=0.5)
