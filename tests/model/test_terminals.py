"""What terminal states are worth, and who called them terminal."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import fastq as fq
from fastq.io.archive import read_archive, write_archive

# From state 1 one can reach a pit, 0, or a prize, 2.
NEXT = np.array([[0, 0], [0, 2], [2, 2]])
T = np.eye(3)[NEXT]
R = np.array([-5.0, -1, 7])
BY_PAIR = np.repeat(R[:, None], 2, axis=1)
LIVE = np.array([0, 1, 0])[:, None, None]
ENDS = {"gamma": 0.5, "terminal": [0, 2]}
BUILDERS = {
    "by state": lambda **options: fq.MDP(T, R, **options),
    "by pair": lambda **options: fq.MDP(T, BY_PAIR, **options),
    "by outcome": lambda **options: fq.MDP(T, BY_PAIR[..., None] + 0 * T, **options),
    "no rows": lambda **options: fq.MDP(T * LIVE, R, **options),
    "no rows, by outcome": lambda **options: fq.MDP(T * LIVE, BY_PAIR[..., None] + 0 * T, **options),
    "sparse": lambda **options: fq.MDP(scipy.sparse.csr_array(T.reshape(6, 3)), R, **options),
    "padded rows": lambda **options: fq.MDP.from_successors(
        NEXT[..., None], np.ones((3, 2, 1)) * LIVE, BY_PAIR[..., None], **options
    ),
    "rows of NaN": lambda **options: fq.MDP(np.where(LIVE, T, np.nan), BY_PAIR[..., None] + 0 * T, **options),
    "sparse, no rows": lambda **options: fq.MDP(
        scipy.sparse.csr_array((T * LIVE).reshape(6, 3)), BY_PAIR[..., None] + 0 * T, **options
    ),
    "no successors": lambda **options: fq.MDP.deterministic(
        np.where(LIVE[:, 0], NEXT, -1), BY_PAIR[..., None] + 0 * T, **options
    ),
    "rounded": lambda **options: fq.MDP(T, BY_PAIR * [1 + 2**-52, 1], **options),
    "one action": lambda **options: fq.MDP.deterministic(NEXT[:, 1:], R, **options),
    "toolbox": lambda **options: fq.MDP.from_mdptoolbox(T.swapaxes(0, 1), R, **options),
    "replace": lambda **options: fq.MDP(T, R, gamma=0.5).replace(**options),
    "replace, one action": lambda **options: fq.MDP(T[:, 1:], R, gamma=0.5).replace(**options),
}


def copies(mdp, folder):
    yield mdp.replace(time_limit=9)
    yield pickle.loads(pickle.dumps(mdp))
    for name in "m.npz", "m.csv":
        mdp.save(folder / name)
        yield fq.load(folder / name)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_terminal_reward_counts_or_is_dropped_on_request(build):
    with pytest.raises(ValueError, match=r"state 0 has a reward of its own, -5.*terminal_values"):
        build(**ENDS)
    assert build(**ENDS, terminal_values=0).terminal_values is None
    mdp = build(**ENDS, terminal_values=R)
    assert mdp.terminal_values.tolist() == [-5, 0, 7]
    assert mdp.with_terminal_values_as_rewards().rewards[1, -1] == -1 + 0.5 * 7
    assert mdp.outcomes().reward.max() == -1 + 0.5 * 7


@pytest.mark.parametrize(
    "rewards", [[-1, -1, -1], [0, -1, 0], [np.nan, -1, None], [[3, 3], [1, 2], [4, 4]], [0.3, 0.1 + 0.2, 0]]
)
def test_terminal_rewards_that_say_nothing_need_no_option(rewards):
    mdp = fq.MDP(T, rewards, **ENDS)
    assert mdp.with_terminal_values_as_rewards() is mdp


def test_a_state_that_stays_put_and_is_entered_only_by_endings_does_not_lose_its_reward():
    with pytest.raises(ValueError, match=r"state 0 has a reward of its own.*list it in terminal="):
        fq.MDP.deterministic(NEXT, R, gamma=0.5, terminated=NEXT != 1)
    restarting = fq.MDP.deterministic([[1], [0]], [5, 1], gamma=1, terminated=[[False], [True]])
    assert fq.solve(restarting).v == pytest.approx([6, 1])


def test_terminal_states_as_numpy_gives_them():
    for terminal in np.where(R != -1), np.array([0.0, 2.0]):
        mdp = fq.MDP(T, R, gamma=1, terminal=terminal, terminal_values={0: 4, 2: 6}.__getitem__)
        assert mdp.terminal_values.tolist() == [4, 0, 6]


def test_terminal_values_by_name_and_their_faults():
    names = {"state_names": ["pit", "road", "prize"]}
    assert fq.MDP(T, R, **ENDS, **names, terminal_values={"prize": 2}).terminal_values.tolist() == [0, 0, 2]
    assert fq.MDP(T, R, **ENDS, terminal_values=[1, None, 2]).terminal_values.tolist() == [1, 0, 2]
    with pytest.raises(ValueError, match="terminal_values is nan for state 2"):
        fq.MDP(T, R, **ENDS, terminal_values=[1, 1, np.nan])
    with pytest.raises(ValueError, match=r"terminal_values must have shape \[3\]"):
        fq.MDP(T, R, **ENDS, terminal_values=[1, 2])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([0.1, 0.9]), st.booleans())
def test_values_as_rewards_add_the_discounted_expectation(seed, density, by_outcome):
    rng = np.random.default_rng(seed)
    chances = rng.random((9, 2, 9)) * (rng.random((9, 2, 9)) < density) + np.eye(9)[rng.integers(9, size=(9, 2))]
    chances /= chances.sum(axis=2, keepdims=True)
    rewards = rng.normal(size=(9, 2, 9) if by_outcome else (9, 2))
    values = rng.normal(size=9)
    mdp = fq.MDP(chances, rewards, gamma=0.7, terminal=[7, 8], terminal_values=values)
    paying = mdp.with_terminal_values_as_rewards()
    assert paying.terminal_values is None
    assert paying is mdp.with_terminal_values_as_rewards()
    assert paying.rewards[:7] == pytest.approx((mdp.rewards + 0.7 * chances[..., 7:] @ values[7:])[:7])


def test_terminal_values_survive(tmp_path):
    for copy in copies(fq.MDP(T, R, **ENDS, terminal_values=R), tmp_path):
        assert copy.terminal_values.tolist() == [-5, 0, 7]


def test_a_file_of_version_1_drops_terminal_rewards_as_it_did(tmp_path):
    archive = fq.MDP(T, R, **ENDS, terminal_values=0).to_archive()
    del archive.arrays["terminal_values"]
    write_archive(tmp_path / "old.npz", archive._replace(version=1))
    assert read_archive(tmp_path / "old.npz").version == 1
    assert fq.solve(fq.load(tmp_path / "old.npz")).v.tolist() == [0, -1, 0]


def wreck_or_sale(state, action):
    if state == "new":
        return [(0.5, "wreck", 1), (0.5, "sold", 2, True)]
    return [(1, state, 0)]


@pytest.mark.parametrize(
    ("mdp", "inferred"),
    [
        (fq.MDP(T, [0, 1, 0], gamma=1), [True, False, True]),
        (fq.MDP(T, [0, 1, 0], gamma=1, terminal=[0]), [False] * 3),
        (fq.MDP.deterministic(NEXT, [0, 1, 0], gamma=1, terminated=[[0, 0], [0, 1], [0, 0]]), [True, False, False]),
        (fq.MDP.deterministic(NEXT, [0, 1, 0], gamma=1, terminated=[[1, 1], [0, 0], [0, 0]]), [False, False, True]),
        (fq.MDP.from_function(wreck_or_sale, "new", [0], gamma=1), [False, True, False]),
    ],
)
def test_who_called_a_state_terminal_survives(mdp, inferred, tmp_path):
    for copy in mdp, mdp.replace(terminal_values=1).with_terminal_values_as_rewards(), *copies(mdp, tmp_path):
        assert copy.inferred_terminal.tolist() == inferred
        assert copy.terminal.tolist() == mdp.terminal.tolist()
    assert not mdp.replace(terminal=mdp.terminal).inferred_terminal.any()


@pytest.mark.parametrize("name", fq.envs.MODELS)
def test_built_in_models_name_their_terminal_states(name):
    assert not fq.envs.MODELS[name]().inferred_terminal.any()
