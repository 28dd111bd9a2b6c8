"""`q_update` and `VectorEnv`."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.agents.reference import assert_drawn_from, first_q, random_model

MDP = random_model()


def logged(shape, n_states=5, n_actions=3):
    rng = np.random.default_rng(0)
    states, actions, next_states = (rng.integers(0, n, shape) for n in (n_states, n_actions, n_states))
    return [states, actions, rng.normal(size=shape), next_states, rng.random(shape) < 0.2]


def by_hand(q, states, actions, rewards, next_states, terminated):
    q = q.astype(float)
    for s, a, r, s2, ends in zip(states, actions, rewards, next_states, terminated, strict=True):
        q[s, a] += 0.3 * (r + (0 if ends else 0.9 * q[s2].max()) - q[s, a])
    return q


def updated(q, *log):
    assert fq.q_update(q, *log, alpha=0.3, gamma=0.9) is None
    return q


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 4, st.booleans()), max_size=20))
def test_steps_apply_in_order_with_repeats(steps):
    log = [[step[i] for step in steps] for i in range(5)]
    assert_allclose(updated(np.eye(3), *log), by_hand(np.eye(3), *log), atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "n_actions", "dtype"),
    [((7,), 3, float), ((7, 0), 3, float), ((37, 3000), 3, float), ((7, 50), 1, float), ((7, 50), 21, np.float32)],
)
def test_many_tables(shape, n_actions, dtype):
    q, log = np.random.default_rng(1).normal(size=(shape[0], 5, n_actions)).astype(dtype), logged(shape, 5, n_actions)
    expected = [by_hand(q[i], *(np.atleast_1d(column[i]) for column in log)) for i in range(len(q))]
    assert_allclose(updated(q, *log), expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n_actions", [2, 7, 16, 300])
def test_the_best_action_is_found_wherever_it_lies(n_actions):
    q = np.eye(n_actions + 1, n_actions) - 2
    next_states = np.arange(n_actions)
    fq.q_update(q, [n_actions] * n_actions, next_states, 0.0 * next_states, next_states, alpha=1, gamma=1)
    assert (q[-1] == -1).all()


def test_strided_tables_and_columns_of_any_type():
    whole, (states, actions, rewards, next_states, terminated) = np.zeros((3, 10)), logged(100)
    log = states.astype("u1"), actions.astype(">i4"), rewards.astype("f4"), next_states * 1.0, terminated.astype(int)
    updated(whole.T[::2], *(column[::-2] for column in log))
    expected = by_hand(np.zeros((5, 3)), *(column[::-2] for column in logged(100)))
    assert_allclose(whole.T[::2], expected, atol=1e-6)
    assert not whole.T[1::2].any()


def test_without_terminated_every_step_bootstraps():
    log = logged(50)[:4]
    assert_allclose(updated(np.ones((5, 3)), *log), by_hand(np.ones((5, 3)), *log, [False] * 50))


def test_it_has_the_bits_of_training():
    mdp = random_model(masked=True)
    result = fq.train(mdp, fq.QLearning(0.3), steps=500)
    assert_array_equal(updated(first_q(mdp), *result.trajectory(0)[:5]), result.q[0])


def test_forbidden_actions_stay_forbidden():
    q = np.array([[0, -np.inf, 0], [-np.inf] * 3])
    updated(q, [0, 0], [0, 1], [1, 1], [1, 0], [True, False])
    assert q.tolist() == [[0.3, -np.inf, 0], [-np.inf] * 3]


@pytest.mark.parametrize("shape", [(4, 10), (40, 5000)], ids=["one thread", "several"])
@pytest.mark.parametrize(
    ("place", "value"),
    [(0, 5), (0, -1), (0, 2**32), (1, 3), (1, -1), (1, 0.5), (2, np.nan), (2, np.inf), (3, 5), (4, 2)],
)
def test_a_bad_last_step_leaves_every_table_as_it_was(place, value, shape):
    q, log = np.ones((shape[0], 5, 3)), logged(shape)
    log[place] = log[place].astype(np.result_type(log[place], value))
    log[place][-1, -1] = value
    with pytest.raises(ValueError, match=("states", "actions", "rewards", "next_states", "terminated")[place]):
        updated(q, *log)
    assert (q == 1).all()


@pytest.mark.parametrize(
    ("q", "log"),
    [
        (np.zeros((5, 3), int), logged(4)),
        ([[0.0] * 3] * 5, logged(4)),
        (np.zeros(5), logged(4)),
        (np.zeros((0, 3)), logged(4)),
        (np.broadcast_to(0.0, (5, 3)), logged(4)),
        (np.zeros((5, 3)), logged((4, 2))),
        (np.zeros((3, 5, 3)), logged(4)),
        (np.zeros((3, 5, 3)), logged((3, 2, 2))),
        (np.zeros((5, 3)), logged(4)[:4] + logged(3)[4:]),
    ],
)
def test_bad_tables_and_shapes(q, log):
    with pytest.raises(ValueError, match=r"must|read-only"):
        updated(q, *log)


def roll(env, steps, seed=0):
    """Arrays [steps, copies] of what random actions meet: seen, action, next seen, reward, terminated, truncated."""
    rng, (seen, _), rows = np.random.default_rng(0), env.reset(seed=seed), []
    for _ in range(steps):
        actions = rng.integers(0, env.single_action_space.n, env.num_envs)
        rows.append((seen, actions, *env.step(actions)[:4]))
        seen = rows[-1][2]
        assert seen in env.observation_space
    return [np.array(column) for column in zip(*rows, strict=True)]


def test_copies_follow_the_model_and_restart_on_the_next_step():
    states, actions, next_states, rewards, terminated, truncated = roll(fq.VectorEnv(MDP, 500), 100)
    restarts = np.vstack([np.zeros(500, bool), (terminated | truncated)[:-1]])
    assert not (rewards[restarts].any() or terminated[restarts].any() or truncated[restarts].any())
    assert_drawn_from(next_states[restarts], MDP.start)
    assert_array_equal(truncated[11], ~terminated[:12].any(0))
    for s, a in np.ndindex(6, 3):
        taken = (states == s) & (actions == a) & ~restarts
        assert_drawn_from(next_states[taken], MDP.transitions[s, a])
        assert rewards[taken].mean() == pytest.approx(MDP.rewards[s, a], abs=0.1)


def test_it_steps_as_gymnasiums_own_does():
    ours = fq.VectorEnv(fq.MDP.from_gymnasium("FrozenLake-v1", is_slippery=False, gamma=0.9, time_limit=9), 20)
    theirs = gymnasium.make_vec("FrozenLake-v1", 20, is_slippery=False, max_episode_steps=9)
    (*found, cut), (*expected, also_cut) = roll(ours, 200), roll(theirs, 200)
    assert_array_equal(found, expected)
    assert_array_equal(cut, also_cut & ~expected[-1])
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)


def test_a_copy_meets_the_luck_of_its_seed():
    mdp = MDP.replace(reward_std=1, observations=np.full((6, 2), 0.5))
    run, env = fq.train(mdp, fq.QLearning(), seeds=[42], steps=100).trajectory(0), fq.VectorEnv(mdp, 3)
    seen, _ = env.reset(seed=40)
    for t, action in enumerate(run.actions):
        assert seen[2] == run.observations[t]
        seen, rewards, terminated, truncated, _ = env.step([0, 0, action])
        assert rewards[2] == run.rewards[t]
        if terminated[2] or truncated[2]:
            seen = env.step([0, 0, 0])[0]


def test_seeds():
    env = fq.VectorEnv(MDP, 3)
    assert_array_equal(roll(env, 30, seed=5), roll(env, 30, seed=[5, 6, 7]))
    assert not np.array_equal(roll(env, 30, seed=None), roll(env, 30, seed=None))


def test_resetting_some_copies():
    env = fq.VectorEnv(fq.envs.cliff_walking(), 3)
    env.reset(seed=0)
    env.step([0, 0, 0])
    assert env.reset(options={"reset_mask": np.array([True, False, True])})[0].tolist() == [36, 24, 36]


def test_with_gymnasiums_wrappers():
    env = wrappers.RecordEpisodeStatistics(
        wrappers.ClipReward(fq.VectorEnv(fq.envs.grid_2x3().replace(start=0), 2), 0, 1)
    )
    env = wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.FlattenObservation(env)))
    seen, infos = env.reset(seed=0)
    assert seen.shape == (2, 6) and infos[0]["action_mask"].tolist() == [0, 1, 1, 0]
    env.step(np.array([1, 2]))
    first, second = env.step(np.array([1, 1]))[4]
    assert (first["episode"]["r"], first["episode"]["l"]) == (1, 2) and "episode" not in second
    env.close()


@pytest.mark.parametrize("actions", [[1], [1, 4], [1, -1], [1, 0.5], [1, 0], [[1, 1]], None])
def test_a_bad_action_moves_no_copy(actions):
    env = fq.VectorEnv(fq.envs.grid_2x3().replace(start=0), 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([1, 1])
    env.reset()
    with pytest.raises(ValueError, match="actions"):
        env.step(actions)
    assert env.step([1, 2])[0].tolist() == [1, 3]


def test_a_vector_env_pays_terminal_values_on_entry():
    mdp = fq.MDP.deterministic([[1], [1]], [-1, 8], gamma=0.5, terminal=1, terminal_values=8)
    env = fq.VectorEnv(mdp, 2)
    env.reset()
    assert env.step([0, 0])[1].tolist() == [3, 3]


def test_a_vector_env_refuses_an_option_that_it_does_not_know():
    with pytest.raises(ValueError, match="no option 'start'"):
        fq.VectorEnv(fq.envs.farm(), 2).reset(options={"start": 1})
