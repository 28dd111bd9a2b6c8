import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.model.reference import optimal_v, random_tensors

NAMES = {"state_names": ["a", "b", "c"], "action_names": ["stay", "go"]}
FORMS = {
    "dense": lambda T, R, **options: fq.MDP(T, R, gamma=0.9, **options),
    "sparse": lambda T, R, **options: fq.MDP(sp.csr_array(T.reshape(-1, len(T))), R, gamma=0.9, **options),
    "successors": lambda T, R, **options: fq.MDP.from_successors(np.indices(T.shape)[2], T, R, gamma=0.9, **options),
}
forms = pytest.mark.parametrize("build", FORMS.values(), ids=FORMS)
faults = pytest.mark.parametrize(
    ("row", "reward", "message"),
    [
        ([0.5, 0.55, 0], 1, r"sum to 1\.05"),
        ([0.5, 0.49998, 0], 1, r"sum to 0\.99998"),
        ([0, 0, 0], 1, "no transitions.*allowed="),
        ([1.5, -0.5, 0], 1, r"probability -0\.5 of reaching state 1"),
        ([0.5, np.nan, 0.5], 1, "probability nan"),
        ([0.5, np.inf, 0.5], 1, "probability inf"),
        ([1, 0, 0], np.nan, "reward nan"),
        ([1, 0, 0], np.inf, "reward inf"),
    ],
)


def with_row(row, reward, by_outcome):
    T, R = random_tensors(0, 3, 2)
    R = R if by_outcome else R[..., 0].copy()
    T[2, 1] = row
    R[2, 1] = reward
    return T, R


@forms
@faults
@pytest.mark.parametrize("by_outcome", [False, True])
def test_a_bad_row_is_named_with_its_value(build, row, reward, message, by_outcome):
    with pytest.raises(ValueError, match=rf"state 2 \('c'\), action 1 \('go'\) .*{message}"):
        build(*with_row(row, reward, by_outcome), **NAMES)


@forms
@faults
@pytest.mark.parametrize("option", [{"terminal": 2}, {"allowed": [[1, 1], [1, 1], [1, 0]]}])
def test_a_row_that_is_never_used_may_hold_anything(build, row, reward, message, option):
    mdp = build(*with_row(row, reward, True), **option)
    assert all(np.isfinite(array).all() for array in (mdp.rewards, *mdp.storage) if array is not None)
    assert_allclose(optimal_v(mdp), optimal_v(build(*with_row([1, 0, 0], 0, True), **option)))
    with pytest.raises(ValueError, match="state 2, action 1"):
        mdp.replace(**dict.fromkeys(option))


@forms
@pytest.mark.parametrize("by_outcome", [False, True])
def test_minus_infinity_forbids_an_action_for_good(build, by_outcome):
    mdp = build(*with_row([0.5, 0.5, 0], -np.inf, by_outcome))
    for model in mdp, mdp.replace(allowed=np.ones((3, 2), bool)):
        assert_array_equal(model.allowed, [[True, True], [True, True], [True, False]])
    assert np.isfinite(mdp.rewards).all()


def test_minus_infinity_on_an_impossible_outcome_forbids_nothing():
    mdp = FORMS["dense"](*with_row([0.5, 0.5, 0], [1, 3, -np.inf], True))
    assert mdp.allowed.all()
    assert mdp.rewards[2, 1] == 2


def test_an_empty_row_is_never_worth_zero():
    assert_allclose(optimal_v(fq.MDP([[[1], [0]]], [[-1, 0]], gamma=0.9, allowed=[[True, False]])), -10)


@pytest.mark.parametrize(
    ("successor", "message"),
    [(5, "state 1, action 0 leads to state 5"), (-1, "state -1"), (2**32, "4294967296"), (0.5, "0.5"), (np.nan, "nan")],
)
def test_a_bad_successor_is_refused(successor, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.deterministic([[0], [successor], [1]], [1, 1, 1], gamma=0.9)


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        (np.full((2, 3, 3), 1 / 3), np.ones((3, 2)), "from_mdptoolbox"),
        ([sp.eye(3), sp.eye(3)], np.ones((3, 2)), "from_mdptoolbox"),
        (np.eye(3), np.ones(3), r"shape \[S, A, S\]"),
        (sp.eye(4, 3), np.ones(3), r"\(S\*A, S\)"),
        (np.full((3, 2, 3), 1 / 3), np.ones((2, 3)), "transposing"),
        (np.full((3, 2, 3), 1 / 3), 1.0, "rewards must have shape"),
        (np.ones((0, 1, 0)), np.ones(0), "needs 1 to"),
        (np.ones((2, 0, 2)), np.ones(2), "at least one action"),
        ([[[1, 0]], [[1]]], [1, 1], "equally long"),
        ([[["1"]]], [1], "real numbers"),
        ([[[1j]]], [1], "real numbers"),
        ([[[1]]], [None], "reward nan"),
        ([[[1]]], np.ma.array([1], mask=True), "masked"),
        ([[[1]]], [-np.inf], "state 0 has no allowed action"),
        (sp.coo_array((10**9 * 4000, 10**9)), [1], "GiB"),
    ],
)
def test_malformed_arrays_are_refused(transitions, rewards, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP(transitions, rewards, gamma=0.9)


def test_a_damaged_sparse_matrix_never_reaches_a_kernel():
    matrix = sp.csr_array(np.eye(3))
    matrix.indptr[1] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        fq.MDP(matrix, np.ones(3), gamma=0.9)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        *(({"gamma": gamma}, "gamma must be") for gamma in (-0.1, 1.01, np.nan, None, "0.9")),
        ({"start": 3}, "start has state 3"),
        ({"start": -1}, "start has state -1"),
        ({"start": "z"}, "no state 'z'"),
        ({"start": [0, 1]}, "one state, or a distribution"),
        ({"start": [0.5, 0.6, 0]}, "sum of start is 1.1"),
        ({"start": [1.5, -0.5, 0]}, r"start\[1\] is -0.5"),
        ({"terminal": [7]}, "terminal has state 7"),
        ({"terminal": [True, False]}, "shape"),
        ({"terminal": [0, 0, 1]}, "looks like a mask"),
        ({"allowed": np.ones((2, 3), bool)}, "shape"),
        ({"allowed": np.full((3, 2), 0.5)}, "True or False"),
        ({"allowed": [[1, 1], [0, 0], [1, 1]]}, "state 1 .*no allowed action"),
        *(({"time_limit": limit}, "time_limit") for limit in (0, 2.5, True, 10**30)),
        *(({"reward_std": std}, "reward_std") for std in (-1, np.nan, np.inf, [1, 2, 3])),
        *(({"observations": seen}, "observations") for seen in ([0, 1], [0, -1, 1], [0, 0.5, 1], np.ones((3, 2)))),
        ({"state_names": ["a", "b"]}, "2 names"),
        ({"state_names": ["a", "b", "a"]}, "'a' more than once"),
        ({"state_names": [[0], [1], [2]]}, "hashable"),
        ({"action_names": {"x", "y"}}, "sequence"),
        ({"grid": "..."}, "grid must be"),
    ],
)
def test_a_bad_option_is_refused(option, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP(*random_tensors(0, 3, 2), **({"gamma": 0.9} | NAMES | option))


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="no option 'terminals'"):
        fq.MDP([[[1]]], [1], gamma=0.9, terminals=[0])
