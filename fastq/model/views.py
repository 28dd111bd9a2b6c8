"""A model's dynamics, and a policy for it, in forms other than those that hold them."""

from typing import Any

import numpy as np

from fastq.io.numbers import floats, numbers, require
from fastq.io.tables import Outcomes
from fastq.model.options import distributions
from fastq.model.storage import Dense, Sparse
from fastq.runtime.memory import require_memory


def tensor(storage: Dense | Sparse, terminal: np.ndarray, n_actions: int) -> np.ndarray:
    """T[s, a, s'], in which a terminal state that was given no outcomes stays put."""
    n_states = len(terminal)
    if isinstance(storage, Dense):
        dense = storage.probabilities
    else:
        size = n_states * n_actions * n_states
        require_memory(8 * size, f"the dense transitions of {n_states:,} states", "use mdp.outcomes()")
        places = storage.pairs() * n_states + storage.next_states
        dense = np.bincount(places, storage.probabilities, size).astype(float, copy=False)
        dense = dense.reshape(n_states, n_actions, n_states)
    ends = np.flatnonzero(terminal)
    which, actions = np.nonzero(~dense[ends].any(axis=2))
    if len(which):
        dense = np.require(dense, requirements="W")
        dense[ends[which], actions, ends[which]] = 1
    return dense


def outcome_columns(
    storage: Sparse, rewards: np.ndarray, allowed: np.ndarray, terminal: np.ndarray, flagged: np.ndarray
) -> Outcomes:
    """Every outcome that can happen, in order of state and action. A terminal state stays put and pays 0.

    Outcomes into the `flagged` states are marked as terminated.
    """
    is_live = allowed & ~terminal[:, None]
    counts = np.where(is_live, np.diff(storage.offsets).reshape(allowed.shape), allowed).ravel()
    pairs = np.repeat(np.arange(allowed.size), counts)
    state, action = np.divmod(pairs, allowed.shape[1])
    outcomes = Outcomes.of(state, action, state.copy(), np.ones(len(pairs)), np.zeros(len(pairs)), flagged[state])

    source = np.repeat(is_live.ravel(), np.diff(storage.offsets))
    target = ~terminal[state]
    outcomes.next_state[target] = storage.next_states[source]
    outcomes.probability[target] = storage.probabilities[source]
    outcomes.reward[target] = rewards.ravel()[pairs[target]] if storage.rewards is None else storage.rewards[source]
    if storage.terminated is not None:
        outcomes.terminated[target] = storage.terminated[source]
    outcomes["terminated"] |= flagged[outcomes.next_state]
    return outcomes


def action_chances(
    policy: Any, observations: np.ndarray | None, n_observations: int, allowed: np.ndarray
) -> np.ndarray:
    """A policy over observations, or over states, as the chance [S, A] of each action in each state."""
    given, (n_states, n_actions) = numbers("policy", policy), allowed.shape
    if given.shape[:1] not in ((n_states,), (n_observations,)) or given.shape[1:] not in ((), (n_actions,)):
        raise ValueError(
            f"policy must be ints [{n_observations}] or probabilities [{n_observations}, {n_actions}], not of shape "
            f"{list(given.shape)}; from a batch, pick one"
        )
    if given.ndim == 1:
        require("policy", given, np.isin(given, range(n_actions)), f"an action from 0 to {n_actions - 1}")
        chances = given[:, None] == np.arange(n_actions)
    else:
        chances = distributions("policy", floats("policy", given))
    if observations is None or len(given) != n_observations:
        return chances
    return chances[observations] if observations.ndim == 1 else observations @ chances
