import mdptoolbox.example
import mdptoolbox.mdp
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from quantecon.markov import DiscreteDP

import fastq as fq
from tests.model.reference import optimal_q, optimal_v, random_tensors


def objects(items):
    array = np.empty(len(items), object)
    for i, item in enumerate(items):
        array[i] = item
    return array


def sparse(matrices):
    return [sp.csr_matrix(matrix) for matrix in matrices]


# Each gives a form that fastq is handed, and the same rewards in a form that pymdptoolbox itself still runs.
REWARDS = {
    "[S]": lambda R: (R[0, :, 0], R[[0] * len(R), :, 0].T),
    "[S] as a list": lambda R: (R[0, :, 0].tolist(), R[[0] * len(R), :, 0].T),
    "[S, A]": lambda R: (R[..., 0].T, R[..., 0].T),
    "[S, A] sparse": lambda R: (sp.csr_matrix(R[..., 0].T), R[..., 0].T),
    "columns": lambda R: (list(R[..., :1]), R[..., 0].T),
    "[A, S, S]": lambda R: (R, R),
    "matrices": lambda R: (tuple(R), R),
    "sparse matrices": lambda R: (objects(sparse(R)), R),
}


@pytest.mark.parametrize("shape", [(4, 2), (3, 3)])
@pytest.mark.parametrize("transitions", [np.asarray, list, objects, sparse])
@pytest.mark.parametrize("rewards", REWARDS.values(), ids=REWARDS)
def test_pymdptoolbox_agrees(shape, transitions, rewards):
    P, R = (tensor.swapaxes(0, 1) for tensor in random_tensors(2, *shape))
    ours, theirs = rewards(R)
    peer = mdptoolbox.mdp.PolicyIteration(P, theirs, 0.7)
    peer.run()
    q = optimal_q(fq.MDP.from_mdptoolbox(transitions(P), ours, gamma=0.7))
    assert_allclose(q.max(axis=1), peer.V, atol=1e-9)
    assert_array_equal(q.argmax(axis=1), peer.policy)


def test_lists_of_reward_vectors_are_read_only_where_their_shape_tells_how():
    P, R = mdptoolbox.example.forest()
    for rewards in R.tolist(), R.T.tolist(), list(R.T):
        assert_allclose(optimal_v(fq.MDP.from_mdptoolbox(P, rewards, gamma=0.9)), [26.244, 29.484, 33.484])
    P, R = mdptoolbox.example.small()
    with pytest.raises(ValueError, match=r"could be \[S, A\] or \[A, S\]"):
        fq.MDP.from_mdptoolbox(P, R.tolist(), gamma=0.9)


def test_a_large_sparse_forest_is_the_built_in_one():
    theirs = fq.MDP.from_mdptoolbox(*mdptoolbox.example.forest(100_000, is_sparse=True), gamma=0.9)
    for name, column in fq.envs.forest(100_000).outcomes().items():
        assert_array_equal(theirs.outcomes()[name], column)


@pytest.mark.parametrize(
    ("P", "R", "message"),
    [
        (np.full((3, 2, 3), 1 / 3), np.ones(3), "goes to MDP itself"),
        (np.eye(3), np.ones(3), "P must be"),
        ([], [], "P must be"),
        (np.full((2, 3, 3), 1 / 3), np.ones((2, 3)), "R must have shape"),
        (np.full((2, 3, 3), 1 / 3), np.ones((3, 2, 3)), "R must have shape"),
    ],
)
def test_other_shapes_are_refused(P, R, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_mdptoolbox(P, R, gamma=0.9)


def test_quantecons_two_state_example():
    ddp = DiscreteDP([[5, 10], [-1, -np.inf]], [[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]], 0.95)
    mdp = fq.MDP.from_quantecon(ddp)
    assert_array_equal(mdp.allowed, [[True, True], [True, False]])
    assert_allclose(optimal_v(mdp), [-8.571429, -20], atol=1e-6)
    assert fq.MDP.from_quantecon(ddp, gamma=0.5, start=1).gamma == 0.5


@pytest.mark.parametrize("matrix", [np.asarray, sp.csr_matrix])
def test_quantecon_agrees_on_shuffled_pairs(matrix):
    T, R = random_tensors(3, 6, 4)
    s, a = np.divmod(np.random.default_rng(0).permutation([pair for pair in range(24) if pair % 5]), 4)
    ddp = DiscreteDP(R[s, a, 0], matrix(T[s, a]), 0.8, s, a)
    mdp = fq.MDP.from_quantecon(ddp)
    peer = ddp.solve("pi")
    assert mdp.allowed.sum() == len(s)
    assert_allclose(optimal_v(mdp), peer.v, atol=1e-9)
    assert_array_equal(optimal_q(mdp).argmax(axis=1), peer.sigma)


def test_quantecons_values_become_names():
    ddp = DiscreteDP(np.ones((2, 1)), np.full((2, 1, 2), 0.5), 0.9)
    ddp.state_values = np.array([[0.5, 1], [0.5, 2]])
    assert fq.MDP.from_quantecon(ddp).index((0.5, 2)) == 1


def test_a_listed_pair_without_transitions_is_refused():
    with pytest.raises(ValueError, match="state 0, action 1 has no transitions"):
        fq.MDP.from_quantecon(DiscreteDP([-1, 0], [[1], [0]], 0.9, [0, 0], [0, 1]))


def cells(matrices, shape):
    array = np.empty(len(matrices), object)
    for i, matrix in enumerate(matrices):
        array[i] = matrix
    return array.reshape(shape)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
@pytest.mark.parametrize("form", ["cells", "sparse cells", "three axes", "by state"])
def test_a_model_saved_by_matlab(tmp_path, form, shape):
    rng = np.random.default_rng(0)
    P = rng.dirichlet(np.ones(3), (2, 3))
    R = rng.random((2, 3, 3))
    saved = {
        "cells": {"P": cells(P, shape), "R": cells(R, shape)},
        "sparse cells": {"P": cells([scipy.sparse.csc_array(p) for p in P], shape), "R": (P * R).sum(axis=2).T},
        "three axes": {"P": np.moveaxis(P, 0, 2), "R": np.moveaxis(R, 0, 2)},
        "by state": {"P": cells(P, shape), "R": R[0, 0].reshape(-1, 1)},
    }[form]
    scipy.io.savemat(tmp_path / "m.mat", saved | {"discount": 0.9})
    loaded = scipy.io.loadmat(tmp_path / "m.mat")
    mdp = fq.MDP.from_mdptoolbox(loaded["P"], loaded["R"], gamma=loaded["discount"])
    np.testing.assert_allclose(mdp.transitions, P.swapaxes(0, 1))
    np.testing.assert_allclose(mdp.rewards, np.c_[R[0, 0], R[0, 0]] if form == "by state" else (P * R).sum(axis=2).T)
    with pytest.raises(ValueError, match="loadmat"):
        fq.load(tmp_path / "m.mat")


@pytest.mark.parametrize("keys", [(0, 1), (1, 2), ("stay", "swap")])
def test_dicts_by_action_are_matched_by_key(keys):
    stay, swap = keys
    P = {stay: scipy.sparse.dok_array(np.eye(2)), swap: np.eye(2)[::-1]}
    mdp = fq.MDP.from_mdptoolbox(P, {swap: [3, 4], stay: [1, 2]}, gamma=0.5)
    assert tuple(mdp.action_names) == keys
    assert mdp.rewards.tolist() == [[1, 3], [2, 4]]
    assert mdp.transitions[0].tolist() == [[1, 0], [0, 1]]
    assert fq.MDP.from_mdptoolbox(P, {1: 6, 0: 5}, gamma=0.5).rewards.tolist() == [[5, 5], [6, 6]]
