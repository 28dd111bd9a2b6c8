import json
import types

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_array_equal

import fastq as fq
from tests.model.reference import optimal_v


@pytest.mark.parametrize(
    ("name", "gamma", "value"),
    [
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake-v1", 1, 0.823529),
        ("Taxi-v4", 0.9, -1.263323),
        ("Taxi-v4", 1, 7.93),
        ("CliffWalking-v1", 0.9, -7.458134),
    ],
)
def test_known_values_from_the_start(name, gamma, value):
    mdp = fq.MDP.from_gymnasium(name, gamma=gamma)
    assert mdp.start @ optimal_v(mdp) == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("FrozenLake8x8-v1", {}), ("Taxi-v4", {"is_rainy": True}), ("CliffWalking-v1", {"is_slippery": True})],
)
def test_every_step_of_the_environment_is_an_outcome_of_the_model(name, settings):
    mdp = fq.MDP.from_gymnasium(name, gamma=0.9, **settings)
    o = mdp.outcomes()
    possible = set(zip(o.state, o.action, o.next_state, o.reward, o.terminated, strict=True))
    env = gymnasium.make(name, **settings)
    assert mdp.time_limit == env.spec.max_episode_steps
    state, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(0, mdp.n_actions, 1000):
        following, reward, terminated, _, _ = env.step(action)
        assert (state, action, following, reward, terminated) in possible
        state = env.reset()[0] if terminated else following


def test_one_successor_keeps_both_of_its_rewards():
    o = fq.MDP.from_gymnasium("CliffWalking-v1", gamma=1, is_slippery=True).outcomes()
    assert set(o.reward[(o.state == 36) & (o.action == 0) & (o.next_state == 36)]) == {-1, -100}


def test_time_limits_come_from_wrappers_and_yield_to_options():
    assert fq.MDP.from_gymnasium("FrozenLake-v1", gamma=1, max_episode_steps=7).time_limit == 7
    assert fq.MDP.from_gymnasium("FrozenLake-v1", gamma=1, time_limit=None).time_limit is None
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.TimeLimit(FrozenLakeEnv(), 9))
    assert fq.MDP.from_gymnasium(env, gamma=1).time_limit == 9


class Pair(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2, start=1)
    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, starts):
        self.P = {1: [[(1.0, 2, 3, True)]], 2: [[(1.0, 1, 1, False)]]}
        self.starts = starts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.choice(self.starts)
        return self.state, {}


def test_a_users_environment_is_read_without_being_disturbed():
    env = Pair([2])
    mdp = fq.MDP.from_gymnasium(env, gamma=1)
    assert_array_equal(mdp.start, [0, 1])
    assert optimal_v(mdp)[mdp.index(2)] == 4
    assert not hasattr(env, "state")
    assert fq.MDP.from_gymnasium(Pair([1, 2]), gamma=1, start=0).start[0] == 1


class Tolled(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.01, *rest


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Taxi-v4", {"fickle_passenger": True}, "fickle_passenger"),
        ("Blackjack-v1", {}, "no table P"),
        ("NoSuchThing-v0", {}, "cannot make 'NoSuchThing-v0'"),
        (gymnasium.wrappers.TransformReward(FrozenLakeEnv(), abs), {}, "wrapper TransformReward"),
        (Tolled(), {}, "Tolled overrides step"),
        (Pair([1, 2]), {}, "give start="),
        (None, {}, "one Gymnasium environment"),
    ],
)
def test_what_the_table_does_not_tell_is_refused(env, settings, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_gymnasium(env, gamma=0.9, **settings)


CHAIN = {0: {0: [(1.0, 1, 2, False)]}, 1: {0: [(1.0, 2, 4, True)]}, 2: {0: [(1.0, 2, 0, True)]}}


class Tabulated(gymnasium.Wrapper):
    """It keeps a table for an environment that has none, and numbers its observations."""

    P = property(lambda self: CHAIN)

    def reset(self, *, seed=None, options=None):
        return 0, {}


class Legacy:
    P = CHAIN
    nS = 3
    nA = 1

    def reset(self):
        return np.int64(0)


@pytest.mark.parametrize(
    "source",
    [
        CHAIN,
        dict(reversed(CHAIN.items())),
        [[row[0]] for row in CHAIN.values()],
        np.array([[row[0]] for row in CHAIN.values()]),
        CHAIN | {2: {}},
        CHAIN | {2: {0: []}},
        CHAIN | {1: {0: [(1, -1, 4, True), (0, None, None, None)]}},
        {0: CHAIN[0], 1: CHAIN[1]},
        {"a": {"go": [(1, (0, 1), 2)]}, (0, 1): {"go": [(1, "end", 4, True)]}},
        types.SimpleNamespace(P=CHAIN, isd=[1, 0, 0]),
        types.SimpleNamespace(env=Legacy()),
        gymnasium.wrappers.TimeLimit(Tabulated(gymnasium.make("Blackjack-v1")), 5),
    ],
)
def test_a_table_in_any_form_and_place(source):
    mdp = fq.MDP.from_gymnasium(source, gamma=0.5)
    assert_array_equal(optimal_v(mdp), [4, 4, 0])
    assert mdp.start[0] == (1 if hasattr(source, "P") or hasattr(source, "env") else 0.5)
    assert not mdp.inferred_terminal.any()


def test_a_table_keeps_its_own_numbers_and_forbids_what_it_leaves_out():
    table = {1: {1: [(1, 2, 1)], 2: [(1, 1, 0)]}, 2: {2: [(1, 3, 1)]}}
    mdp = fq.MDP.from_gymnasium(table, gamma=1, terminal=[3])
    assert (mdp.state_names, mdp.action_names) == (range(1, 4), range(1, 3))
    assert_array_equal(mdp.allowed[1], [False, True])
    assert_array_equal(optimal_v(mdp), [2, 1, 0])


class Forwarding(gymnasium.wrappers.TransformReward):
    P = property(lambda self: self.unwrapped.P)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Forwarding(FrozenLakeEnv(), abs), "wrapper Forwarding"),
        ({0: {0: [(1, 7, 0, False)]}}, r"P\[0\]\[0\], whose next state 7 is not in P"),
        ({0: {0: (1, 0, 0, False)}}, r"P\[0\]\[0\] must be a list of"),
        ({0: {0: [(1, 0, 1)], 1: []}}, "no transitions"),
        (types.SimpleNamespace(P=np.ones((1, 1, 1))), r"fq\.MDP"),
        ({}, "no outcomes"),
    ],
)
def test_a_faulty_table_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_gymnasium(source, gamma=0.9)


def test_values_for_states_that_only_flags_end_in_are_not_ignored():
    with pytest.raises(ValueError, match="list them in terminal="):
        fq.MDP.from_gymnasium("CliffWalking-v1", gamma=1, terminal_values=5)


def test_a_table_that_went_through_json_is_the_same_model():
    table = gymnasium.make("FrozenLake-v1").unwrapped.P
    mdp = fq.MDP.from_gymnasium(json.loads(json.dumps(table)), gamma=0.9)
    assert (mdp.state_names, mdp.action_names) == (range(16), range(4))
    np.testing.assert_equal(mdp.outcomes(), fq.MDP.from_gymnasium(table, gamma=0.9).outcomes())
