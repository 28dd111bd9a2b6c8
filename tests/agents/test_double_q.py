"""Double Q-learning on rows that are too long for a few vectors, and so are searched another way."""

import numpy as np
from numpy.testing import assert_allclose

import fastq as fq

N_STATES = 4
N_ACTIONS = 19
ALPHA = 0.5
GAMMA = 0.9


def both_tables(result, allowed):
    """[N, 2, S, A], with 0 for a forbidden action."""
    second = np.where(allowed, result.tables["second"], 0)
    return np.stack([2 * np.where(allowed, result.q, 0) - second, second], axis=1)


def test_each_step_moves_one_table_towards_the_others_value_of_its_best_action():
    rng = np.random.default_rng(0)
    shape = N_STATES, N_ACTIONS
    next_states = rng.integers(N_STATES, size=shape)
    rewards = rng.normal(size=shape)
    allowed = rng.random(shape) < 0.8
    mdp = fq.MDP.deterministic(next_states, rewards, gamma=GAMMA, allowed=allowed)
    agent = fq.DoubleQ(ALPHA, explore=fq.Uniform(), q0=rng.normal(size=shape))
    result = fq.train(mdp, agent, seeds=20, steps=300)

    updated_tables = []
    best_actions = []
    for _ in range(10):
        before = both_tables(result, allowed)
        result = result.resume(1)
        for old, new in zip(before, both_tables(result, allowed), strict=True):
            ((table, state, action),) = np.argwhere(abs(new - old) > 1e-12)
            after = next_states[state, action]
            best = np.where(allowed[after], old[table, after], -np.inf).argmax()
            target = rewards[state, action] + GAMMA * old[1 - table, after, best]
            assert_allclose(new[table, state, action], (1 - ALPHA) * old[table, state, action] + ALPHA * target)
            updated_tables.append(table)
            best_actions.append(best)
    assert 0.35 < np.mean(updated_tables) < 0.65
    assert max(best_actions) >= 16
