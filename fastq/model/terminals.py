"""Which states are terminal, who said so, and what they are worth."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fastq.model import rows
from fastq.model.names import Names
from fastq.model.storage import Dense, Sparse


class TerminalRewardError(ValueError):
    """A terminal state has a reward of its own, and nothing says whether it counts."""


def idle_states(notes: np.ndarray, allowed: np.ndarray, reward_std: np.ndarray | None) -> np.ndarray:
    """The states in which every allowed action stays put and pays exactly 0."""
    idle = (notes & rows.IDLE > 0) & allowed
    if reward_std is not None:
        idle &= reward_std == 0
    candidates = np.flatnonzero(idle) // notes.shape[1]  # few, as a rule, and NumPy is slow along short rows
    candidates = candidates[np.diff(candidates, prepend=-1) > 0]
    states = np.zeros(len(notes), bool)
    states[candidates] = (idle[candidates] == allowed[candidates]).all(axis=1)
    return states


def flagged_states(storage: Dense | Sparse, allowed: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The candidates that `terminated` flags call an ending: on all their own outcomes, or on all that enter them."""
    n_states, n_actions = allowed.shape
    if isinstance(storage, Dense) or storage.terminated is None or not candidates.any():
        return np.zeros(n_states, bool)
    places = np.flatnonzero(candidates.take(storage.next_states, mode="clip") & (storage.probabilities > 0))
    pairs = np.searchsorted(storage.offsets, places, side="right") - 1
    successors = storage.next_states[places]
    ends = storage.terminated[places]
    counts = allowed.ravel()[pairs] & (successors >= 0) & (successors < n_states)
    stays = pairs // n_actions == successors

    def all_flagged(chosen: np.ndarray) -> np.ndarray:
        states = np.zeros(n_states, bool)
        states[successors[chosen & ends]] = True
        states[successors[chosen & ~ends]] = False
        return states

    return all_flagged(counts & stays) | all_flagged(counts & ~stays)


def require_no_own_reward(
    rewards: np.ndarray, notes: np.ndarray, allowed: np.ndarray, terminal: np.ndarray, states: Names
) -> None:
    """Where rewards go by state, refuse a terminal state's that is neither 0 nor that of any live state."""
    ends = np.flatnonzero(terminal)
    paid = rewards[ends]
    counts = np.isfinite(paid) & allowed[ends]
    if not paid[counts].any():
        return
    own = _state_rewards(paid, counts, notes[ends])
    live = _state_rewards(rewards[~terminal], allowed[~terminal], notes[~terminal])
    if own is None or live is None:
        return
    if len(lost := np.flatnonzero((own != 0) & ~np.isin(own, live))):
        raise TerminalRewardError(
            f"terminal {states.describe(ends[lost[0]])} has a reward of its own, {own[lost[0]]:g}, but no step is "
            "taken from it; give terminal_values= the reward of each state to count it, or terminal_values=0 to drop it"
        )


def _state_rewards(rewards: np.ndarray, counts: np.ndarray, notes: np.ndarray) -> np.ndarray | None:
    """Each state's one reward, 0 if none counts; or None if some reward depends on the action or the outcome."""
    highest = rewards.max(axis=1, where=counts, initial=-np.inf)
    if (counts & ((rewards != highest[:, None]) | (notes & rows.VARIED > 0))).any():
        return None
    return np.where(highest > -np.inf, highest, 0)


def worth(values: np.ndarray, terminal: np.ndarray, states: Names) -> np.ndarray | None:
    """The option `terminal_values` with 0 at live states, or None if it is 0 everywhere."""
    values = np.where(terminal, values, 0.0)
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(f"terminal_values is {values[wrong[0]]} for {states.describe(wrong[0])}, but must be finite")
    return values if values.any() else None


def require_some_effect(values: ArrayLike | Mapping, storage: Dense | Sparse, terminal: np.ndarray) -> None:
    """Refuse values that reach no terminal state, where they are evidently meant for states that are not terminal."""
    if isinstance(values, Mapping):
        is_misplaced = len(values) < len(terminal)
    else:
        has_flags = isinstance(storage, Sparse) and storage.terminated is not None and storage.terminated.any()
        is_misplaced = bool(has_flags) and not terminal.any()
    if is_misplaced:
        raise ValueError("terminal_values gives a value only to states that are not terminal; list them in terminal=")


def with_entry_rewards(
    storage: Dense | Sparse, rewards: np.ndarray, terminal: np.ndarray, extra: np.ndarray
) -> Dense | Sparse:
    """A copy of the storage in which each outcome of a live state pays `extra[successor]` more, and the rest pay 0."""
    if isinstance(storage, Dense):
        paid = (rewards[..., None] if storage.rewards is None else storage.rewards) + extra
        paid[terminal] = 0
        return Dense(storage.probabilities.copy(), paid)
    pairs = storage.pairs()
    paid = (rewards.ravel()[pairs] if storage.rewards is None else storage.rewards) + extra[storage.next_states]
    paid[terminal[pairs // rewards.shape[1]]] = 0
    return Sparse._make(None if column is None else column.copy() for column in storage)._replace(rewards=paid)
