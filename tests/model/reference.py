"""Plain NumPy answers, and random models, for checking that a model means what it was given."""

import numpy as np
from numpy.testing import assert_array_equal


def optimal_q(mdp, sweeps=20_000):
    """Value iteration on `mdp.outcomes()`."""
    o = mdp.outcomes()
    v = np.zeros(mdp.n_states)
    for _ in range(sweeps):
        gains = o.probability * (o.reward + mdp.gamma * ~o.terminated * v[o.next_state])
        q = np.bincount(o.state * mdp.n_actions + o.action, gains, mdp.allowed.size).reshape(mdp.allowed.shape)
        q = np.where(mdp.allowed, q, -np.inf)
        previous = v
        v = q.max(axis=1)
        if abs(v - previous).max() < 1e-12:
            break
    return q


def optimal_v(mdp, sweeps=20_000):
    return optimal_q(mdp, sweeps).max(axis=1)


def tensor_v(T, R, gamma):
    """Value iteration on arrays [S, A, S] and [S, A] that fastq has never seen."""
    v = np.zeros(len(T))
    for _ in range(400):
        v = (R + gamma * T @ v).max(axis=1)
    return v


def random_tensors(seed, n_states=5, n_actions=3, density=0.6):
    """T and R, both [S, A, S], in which action 0 leads round all the states."""
    rng = np.random.default_rng(seed)
    shape = n_states, n_actions, n_states
    T = rng.random(shape) * (rng.random(shape) < density)
    T[np.arange(n_states), :, (np.arange(n_states) + 1) % n_states] += 0.1
    return T / T.sum(axis=2, keepdims=True), rng.normal(size=shape)


def assert_same_model(found, expected):
    """Every outcome and every option is equal, to the bit."""
    for name in "gamma", "n_states", "n_actions", "n_observations", "time_limit", "grid":
        assert getattr(found, name) == getattr(expected, name), name
    for name in "start", "terminal", "allowed", "observations":
        assert_array_equal(getattr(found, name), getattr(expected, name), name)
    assert (found.reward_std is None) == (expected.reward_std is None)
    if expected.reward_std is not None:
        assert_array_equal(found.reward_std[found.allowed], expected.reward_std[found.allowed])
    for name in "state_names", "action_names":
        assert list(getattr(found, name)) == list(getattr(expected, name)), name
    for name, column in expected.outcomes().items():
        assert_array_equal(found.outcomes()[name], column, name)
