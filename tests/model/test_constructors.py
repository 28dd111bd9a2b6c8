import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from fastq.model.storage import Dense, Sparse
from tests.model.reference import optimal_v, random_tensors, tensor_v


def every_way(T, R, gamma, folder):
    """The one model, through every constructor and file format."""
    S, A, _ = T.shape
    mean = (T * R).sum(axis=2)
    matrix = sp.csr_array(T.reshape(S * A, S))
    yield fq.MDP(T, mean, gamma=gamma)
    yield fq.MDP(T.tolist(), R.tolist(), gamma=gamma)
    yield fq.MDP(np.asfortranarray(T), np.asfortranarray(R), gamma=gamma)
    yield fq.MDP(matrix, R, gamma=gamma)
    yield fq.MDP(sp.coo_matrix(matrix), sp.csr_matrix(R.reshape(S * A, S)), gamma=gamma)
    yield fq.MDP.from_successors(np.broadcast_to(np.arange(S), T.shape), T, R, gamma=gamma)
    yield fq.MDP.from_mdptoolbox(T.swapaxes(0, 1), R.swapaxes(0, 1), gamma=gamma)
    yield fq.MDP.from_mdptoolbox([sp.csr_matrix(T[:, a]) for a in range(A)], mean, gamma=gamma)
    yield fq.MDP.from_function(lambda s, a: zip(T[s, a], range(S), R[s, a], strict=True), 0, range(A), gamma=gamma)
    for name in "model.npz", "model.csv":
        fq.MDP(T, R, gamma=gamma).save(folder / name)
        yield fq.load(folder / name)


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 4), st.sampled_from([0.0, 0.2, 1.0]))
def test_one_model_has_the_same_values_by_every_route(tmp_path_factory, seed, n_states, n_actions, density):
    T, R = random_tensors(seed, n_states, n_actions, density)
    expected = tensor_v(T, (T * R).sum(axis=2), 0.6)
    for mdp in every_way(T, R, 0.6, tmp_path_factory.getbasetemp()):
        order = [mdp.index(s) for s in range(n_states)]
        assert_allclose(optimal_v(mdp)[order], expected, atol=1e-9)
        assert_allclose(mdp.transitions[order][:, :, order], T, atol=1e-15)
        assert_allclose(mdp.rewards[order], (T * R).sum(axis=2), atol=1e-14)


def test_a_reward_by_state_belongs_to_the_step_taken_from_it():
    mdp = fq.MDP([[[0.6, 0.4]], [[0.4, 0.6]]], [1, 0], gamma=0.9)
    assert_allclose(optimal_v(mdp), [5.6098, 4.3902], atol=1e-4)


def test_deterministic_models_take_each_shape_of_rewards():
    next_states = [[1, 2], [2, 0], [0, 1]]
    by_successor = np.arange(18.0).reshape(3, 2, 3)
    assert_array_equal(fq.MDP.deterministic(next_states, by_successor, gamma=0).rewards, [[1, 5], [8, 9], [12, 16]])
    assert_array_equal(fq.MDP.deterministic(next_states, [1, 2, 3], gamma=0).rewards, [[1, 1], [2, 2], [3, 3]])
    assert optimal_v(fq.MDP.deterministic([[0]], [1], gamma=1, terminated=[[True]])) == 1


def test_storage_follows_density_but_sparse_input_stays_sparse():
    full = np.full((8, 1, 8), 1 / 8)
    assert isinstance(fq.MDP(full, np.ones(8), gamma=0.9).storage, Dense)
    assert isinstance(fq.MDP(np.eye(8)[:, None], np.ones(8), gamma=0.9).storage, Sparse)
    assert isinstance(fq.MDP(sp.csr_array(full[:, 0]), np.ones(8), gamma=0.9).storage, Sparse)


def test_a_sparse_ring_takes_a_few_megabytes():
    n = 200_000
    ring = sp.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))
    fq.envs.farm()  # compile
    tracemalloc.start()
    mdp = fq.MDP(ring, np.ones(n), gamma=0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6
    assert_allclose(optimal_v(mdp, sweeps=2), 1.9)
    with pytest.raises(MemoryError, match=r"mdp\.outcomes"):
        fq.envs.forest(10**6).transitions  # noqa: B018


def test_a_successor_keeps_each_of_its_rewards():
    mdp = fq.MDP.from_successors([[[0, 0]]], [[[0.75, 0.25]]], [[[1, -3]]], gamma=0.9)
    assert_array_equal(mdp.outcomes().reward, [1, -3])
    assert mdp.rewards == 0
    assert not mdp.terminal.any()  # it pays 0 only on average


def test_a_reward_that_every_outcome_shares_stays_exact():
    mdp = fq.MDP.from_successors(np.zeros((1, 1, 7)), np.full((1, 1, 7), 1 / 7), np.full((1, 1, 7), 0.1), gamma=0.9)
    assert mdp.rewards == 0.1


@given(st.integers(0, 10**6), st.sampled_from([2, 3, 500]), st.floats(-9e-6, 9e-6))
def test_rows_are_rescaled_to_the_last_bit_and_only_once(seed, width, excess):
    chances = np.random.default_rng(seed).dirichlet(np.ones(width), (1, 4)) * (1 + excess)
    successors = np.zeros(chances.shape)
    once = fq.MDP.from_successors(successors, chances, [1], gamma=0.9).storage.probabilities.reshape(chances.shape)
    assert max(abs(math.fsum(row) - 1) for row in once[0]) <= 2 * np.finfo(float).eps
    assert_array_equal(fq.MDP.from_successors(successors, once, [1], gamma=0.9).storage.probabilities, once.ravel())


@pytest.mark.parametrize("row", [[1 + 2e-16, 0, 0], np.full(3, 1 / 3, np.float32)])
def test_rounding_in_a_row_is_accepted(row):
    assert_allclose(optimal_v(fq.MDP([[row]] * 3, [1, 1, 1], gamma=0.9)), 10, atol=1e-9)
