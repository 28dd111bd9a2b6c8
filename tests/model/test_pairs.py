"""Models that are held as lists of pairs: building, looking at, changing and saving them."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP

import fastq as fq
from fastq.io.archive import read_archive, write_archive
from fastq.model.shared_rows import Blocks
from tests.model.twins import always_listing_pairs, any_twins, twins
from tests.plan.reference import continuing

WIDE = 3000  # states, each of which may move to the next two


def assert_same(mdp, other):
    for name in "terminal", "start", "gamma":
        np.testing.assert_allclose(getattr(mdp, name), getattr(other, name), 1e-15)
    assert np.array_equal(mdp.allowed[~mdp.terminal], other.allowed[~mdp.terminal])
    paying = (continuing(model.with_terminal_values_as_rewards()) for model in (mdp, other))
    for ours, theirs in zip(*paying, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-14, 1e-14)


@given(any_twins([0.9], worth=st.booleans()), st.sampled_from([None, 0.5]))
def test_a_list_of_pairs_means_what_its_ordinary_model_does_however_it_is_kept(tmp_path_factory, models, noise):
    listed, ordinary = (mdp.replace(reward_std=noise) for mdp in models)
    folder = tmp_path_factory.mktemp("saved")
    assert listed.lists_pairs
    assert_same(listed, ordinary)
    assert_same(pickle.loads(pickle.dumps(listed)), ordinary)
    for name in "model.npz", "model.csv":
        listed.save(folder / name)
        with always_listing_pairs():
            loaded = fq.load(folder / name)
        assert_same(loaded, ordinary)
        assert (loaded.reward_std is None) if noise is None else (loaded.reward_std[loaded.allowed] == noise).all()
    assert repr(fq.load(folder / "model.npz")) == repr(listed)
    for mdp in listed, ordinary:
        table = pd.DataFrame(mdp.outcomes()).sample(frac=1, random_state=0)
        assert_same(fq.MDP.from_outcomes(table, gamma=0.9, n_actions=mdp.n_actions, terminal=mdp.terminal), ordinary)


@pytest.mark.parametrize("layout", ["blocks", "interleaved"])
def test_a_matrix_that_repeats_is_held_once_unless_one_entry_differs(layout):
    chances = np.array([[0.5, 0.5, 0], [0.25, 0.5, 0.25], [0, 0.5, 0.5]])
    rows = np.kron(np.eye(4), chances) if layout == "blocks" else np.kron(chances, np.eye(4))
    altered = rows.copy()
    altered[-1, np.flatnonzero(rows[-1])] = 0.75, 0.25
    afterstates = np.arange(12)[::-1, None]
    for given_rows, repeats in (rows, True), (altered, False):
        mdp = fq.MDP.from_afterstates(afterstates, sp.coo_array(given_rows), np.ones(12), gamma=0.9)
        assert isinstance(mdp.pairs.rows, Blocks) == repeats
        assert np.array_equal(mdp.transitions, given_rows[afterstates])


def test_the_model_keeps_copies():
    arrays = np.array([[0, 1], [1, 1]], np.int32), np.array([[0.5, 0.5], [0.0, 1.0]]), np.ones((2, 2))
    for rows in arrays[1], sp.csr_array(arrays[1]):
        given_arrays = arrays[0].copy(), rows.copy(), arrays[2].copy()
        mdp = fq.MDP.from_afterstates(*given_arrays, gamma=0.9)
        for array in given_arrays:
            array *= 0
        assert np.array_equal(mdp.transitions, arrays[1][arrays[0]]) and (mdp.rewards == 1).all()


def test_placeholders_are_ignored_and_terminal_states_are_inferred():
    rows = [[0, 0.5, 0.5], [np.nan] * 3, [0, 0, 1]]
    afterstates = [[0, None, 1], [-1, 99, 1], [2, 2, -1]]
    rewards = [[1, -np.inf, -np.inf], [np.nan] * 3, [0, 0, -np.inf]]
    mdp = fq.MDP.from_afterstates(afterstates, rows, rewards, gamma=1, terminal=[1, 2])
    assert fq.solve(mdp).v.tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="state 1, action 0 leads to afterstate -1"):
        mdp.replace(terminal=None)
    sound = fq.MDP.from_afterstates([[0, 2], [2, 2], [2, 2]], rows, [[1, 0], [0, 0], [0, 0]], gamma=1)
    assert sound.inferred_terminal.tolist() == [False, False, True]
    assert not sound.replace(reward_std=1).terminal.any()
    assert fq.solve(sound, horizon=1, final=[0, 0, 7]).v.tolist() == [[7, 7, 7]]


ROWS = [[0.5, 0.5], [0, 1]]


@pytest.mark.parametrize(
    ("afterstates", "rows", "rewards", "message"),
    [
        ([0, 1], ROWS, [1, 1], r"afterstates must have shape \[S, A\]"),
        ([[0], [2]], ROWS, [1, 1], "state 1, action 0 leads to afterstate 2, but the 2 rows"),
        ([[0], [2**32]], ROWS, [1, 1], "afterstate 4294967296"),
        ([[0], [0.5]], ROWS, [1, 1], r"afterstates\[1, 0\] is 0.5"),
        ([[0], [1]], [[1, 0, 0]], [1, 1], r"transitions must have shape \[U, S\]"),
        ([[0], [1]], [[1, 0], [0.5, 0.4]], [1, 1], "afterstate 1, which has probabilities that sum to 0.9"),
        ([[0], [1]], sp.csr_array([[1, 0], [1.5, -0.5]]), [1, 1], "probability -0.5 of reaching state 1"),
        ([[0], [1]], sp.csr_array([[1, 0], [0, 0]]), [1, 1], "afterstate 1, which has no transitions"),
        ([[0], [1]], sp.csr_array((2, 2)), [1, 1], "afterstate 0, which has no transitions"),
        ([[0], [1]], ROWS, [[1, 1]], "it may need transposing"),
        ([[0], [1]], ROWS, [1, np.nan], "state 1, action 0 has reward nan"),
        ([[0], [1]], ROWS, [1, -np.inf], "state 1 has no allowed action"),
    ],
)
def test_bad_arrays_are_refused(afterstates, rows, rewards, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_afterstates(afterstates, rows, rewards, gamma=0.9)


def test_the_next_endogenous_state_may_depend_on_anything():
    rng = np.random.default_rng(0)
    chances = np.array([[0.25, 0.75], [0.5, 0.5]])
    for shape in (), (4,), (2, 1), (3, 1, 4), (3, 2, 4):
        following = rng.integers(0, 3, shape)
        mdp = fq.MDP.from_exogenous(following, chances, np.ones((3, 2, 4)), gamma=0.9)
        expected = np.einsum("xzay,zw->xzayw", np.eye(3)[np.broadcast_to(following, (3, 2, 4))], chances)
        assert np.array_equal(mdp.transitions, expected.reshape(6, 4, 6))


@pytest.mark.parametrize(
    ("following", "chances", "shape", "message"),
    [
        ([0, 1], ROWS, (2, 2), r"rewards must have shape \[X, Z, A\]"),
        ([0, 1], np.eye(3), (2, 2, 2), r"exogenous must have shape \[Z, Z\]"),
        ([0, 1, 1], ROWS, (2, 2, 2), "must broadcast"),
        ([0, 2], ROWS, (2, 2, 2), r"next_endogenous\[0, 0, 1\] is 2"),
        ([0, 1], [[1, 0], [0.5, 0.4]], (2, 2, 2), r"the sum of exogenous\[1\] is 0\.9"),
    ],
)
def test_bad_arrays_for_an_exogenous_chain_are_refused(following, chances, shape, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_exogenous(following, chances, np.ones(shape), gamma=0.9)


def test_a_terminal_states_own_reward_is_not_dropped():
    with pytest.raises(ValueError, match="terminal state 1 has a reward of its own, 5"):
        fq.MDP.from_afterstates([[0, 1], [1, 1]], ROWS, [-1, 5], gamma=0.9, terminal=[1])


@pytest.mark.parametrize("name", ["pair_offsets", "pair_actions", "afterstate_rows", "outcome_next_states"])
def test_a_damaged_file_is_refused(tmp_path, name):
    twins(0, "blocks", 2, 0.9)[0].save(tmp_path / "model.npz")
    archive = read_archive(tmp_path / "model.npz")
    archive.arrays[name][:] += 50
    write_archive(tmp_path / "model.npz", archive)
    with pytest.raises(ValueError, match="corrupt"):
        fq.load(tmp_path / "model.npz")


def wide_models(path):
    """The ways to write one model, in which a step to the next state costs 1, and one to the state after it 3."""
    state = np.arange(WIDE - 1).repeat(2)[:-1]
    action = state + 1 + np.arange(len(state)) % 2
    reward = 1.0 - 2 * (action - state)
    costs = sp.csr_array((reward, (state, action)), (WIDE, WIDE))
    numbers = np.broadcast_to(np.arange(WIDE), costs.shape)
    sure = np.ones(len(state))
    options = {"gamma": 1, "terminal": [WIDE - 1]}
    arrays = {"allowed": costs < 0, **options}
    columns = {"state": state, "action": action, "next_state": action, "probability": sure, "reward": reward}
    pd.DataFrame(columns).to_csv(path, index=False)
    rows = sp.coo_array((sure, (state * WIDE + action, action)), (WIDE**2, WIDE))
    last = [WIDE - 1]
    ddp = DiscreteDP(
        np.append(reward, 0),
        sp.eye_array(WIDE, format="csr")[np.append(action, last)],
        0.5,
        np.append(state, last),
        np.append(action, last),
    )

    def moves(s):
        return range(s + 1, min(s + 3, WIDE))

    def outcomes(s, a):
        return [(1, a, 1 - 2 * (a - s))]

    table = {s: {a: outcomes(s, a) for a in moves(s)} for s in range(WIDE)}
    return {
        "outcomes": lambda: fq.MDP.from_outcomes(columns, **options),
        "csv": lambda: fq.load(path, **options),
        "function": lambda: fq.MDP.from_function(outcomes, 0, moves, gamma=1),
        "table": lambda: fq.MDP.from_gymnasium(table, **options),
        "quantecon": lambda: fq.MDP.from_quantecon(ddp, **options),
        "experience": lambda: fq.MDP.from_experience(state, action, reward, action, gamma=1),
        "deterministic": lambda: fq.MDP.deterministic(numbers, costs, **arrays),
        "afterstates": lambda: fq.MDP.from_afterstates(numbers, sp.eye_array(WIDE), costs, **arrays),
        "matrix": lambda: fq.MDP(rows, costs, **arrays),
    }


def test_each_constructor_holds_only_the_few_pairs_that_are_allowed(tmp_path):
    for name, build in wide_models(tmp_path / "wide.csv").items():
        build()  # compiles
        tracemalloc.start()
        mdp = build()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < WIDE**2 * 0.7, name
        mdp.replace(reward_std=0.5).save(tmp_path / "wide.npz")
        solution = fq.solve(fq.load(tmp_path / "wide.npz"))
        np.testing.assert_allclose(solution.v, np.arange(1 - WIDE, 1), 0, 1e-6)
        assert [int(mdp.action_names[a]) for a in solution.policy[:-1]] == list(range(1, WIDE)), name
        assert fq.solve(mdp.replace(rewards=-np.ones(WIDE), terminal_values=0)).v[0] == pytest.approx(-WIDE / 2), name
        with pytest.raises(ValueError, match="where it is not allowed"):
            fq.evaluate(mdp, solution.policy[::-1])


def test_a_dict_of_allowed_actions_spares_reading_broadcast_arrays():
    n_states = 2**14
    allowed = {state: [state // 2] for state in range(n_states)}
    next_states = np.broadcast_to(np.arange(n_states), (n_states, n_states))
    mdp = fq.MDP.deterministic(next_states, -np.ones(n_states), gamma=1, allowed=allowed, terminal=[0])
    assert mdp.lists_pairs and fq.solve(mdp).v[-1] == -14
    assert fq.solve(mdp.replace(allowed={4: [2]}, rewards=np.full(n_states, -2))).v[-1] == -28


def huge(value, *shape):
    return np.broadcast_to(value, shape)


N = 10**6


@pytest.mark.parametrize(
    "build",
    [
        lambda: fq.MDP(huge(1 / N, N, 2, N), huge(1.0, N), gamma=0.9),
        lambda: fq.MDP.deterministic(huge(0, N, N), huge(1.0, N), gamma=0.9),
        lambda: fq.MDP.from_successors(huge(0, N, 2, N), huge(1 / N, N, 2, N), huge(1.0, N), gamma=0.9),
        lambda: fq.MDP.from_afterstates(huge(0, N, N), huge(1 / N, 1, N), huge(1.0, N), gamma=0.9),
        lambda: fq.MDP.from_afterstates(huge(0, N, 1), huge(1 / N, N, N), huge(1.0, N), gamma=0.9),
        lambda: fq.MDP.from_mdptoolbox(huge(1 / N, 2, N, N), huge(1.0, N), gamma=0.9),
        lambda: fq.MDP.from_experience(*[huge(0, N * N)] * 4, gamma=0.9),
        lambda: fq.MDP.from_outcomes(dict.fromkeys(fq.envs.farm().outcomes(), huge(0, N * N)), gamma=0.9),
        lambda: fq.evaluate(fq.envs.farm(), huge(0, N * N, 2)),
        lambda: fq.envs.farm().replace(observations=huge(0.0, 2, N * N)),
    ],
)
def test_broadcast_input_is_refused_before_it_is_copied(build):
    tracemalloc.start()
    with pytest.raises(ValueError, match="GiB of memory"):
        build()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * N
