"""Which states are terminal, who said so, and what they are worth."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fastq.model import rows
from fastq.model.expansion import with_own_rows
from fastq.model.pairs import Pairs
from fastq.model.shared_rows import Rows
from fastq.model.storage import Dense, Sparse

SAME_WITHIN = 1e-12  # the relative rounding of a reward that was computed, as by summing over successors
QUICK_SAMPLE = 256  # states, which mostly settle that no reward is lost without a look at the rest


class TerminalRewardError(ValueError):
    """A terminal state has a reward of its own, and nothing says whether it counts."""


class Layout(NamedTuple):
    """Whose the rows of a storage are."""

    n_states: int
    states_of: Callable[[np.ndarray], np.ndarray]  # of some rows
    allowed: np.ndarray | None  # bool for each row; None where all are


def states_where(holds: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The states in which `holds` [S, A] is true of every allowed action, and of at least one."""
    holds = holds & allowed
    states = np.zeros(len(allowed), bool)
    states[np.flatnonzero(holds) // allowed.shape[1]] = True
    candidates = np.flatnonzero(states)  # few, as a rule, and NumPy is slow along short rows
    states[candidates] = (holds[candidates] == allowed[candidates]).all(axis=1)
    return states


def flagged_states(storage: Dense | Rows, layout: Layout, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The candidates with `terminated` on all outcomes that stay put, and those with it on all that enter them."""
    n_states = layout.n_states
    if not isinstance(storage, Sparse) or storage.terminated is None or not candidates.any():
        return np.zeros(n_states, bool), np.zeros(n_states, bool)
    places = np.flatnonzero(candidates.take(storage.next_states, mode="clip") & (storage.probabilities > 0))
    pairs = storage.pairs_at(places)
    successors = storage.next_states[places]
    ends = storage.terminated[places]
    counts = (successors >= 0) & (successors < n_states) & (True if layout.allowed is None else layout.allowed[pairs])
    stays = layout.states_of(pairs) == successors

    def all_flagged(chosen: np.ndarray) -> np.ndarray:
        states = np.zeros(n_states, bool)
        states[successors[chosen & ends]] = True
        states[successors[chosen & ~ends]] = False
        return states

    return all_flagged(counts & stays), all_flagged(counts & ~stays)


def rowless_endings(storage: Dense | Rows, layout: Layout) -> np.ndarray:
    """The states that have no outcomes, and that only `terminated` outcomes enter."""
    n_states = layout.n_states
    if not isinstance(storage, Sparse) or storage.terminated is None:
        return np.zeros(n_states, bool)
    can_happen = (storage.next_states.view(np.uint32) < n_states) & (storage.probabilities > 0)
    is_rowless = np.ones(n_states, bool)
    is_rowless[layout.states_of(storage.pairs()[can_happen])] = False
    return flagged_states(storage, layout, is_rowless)[1]


def own_reward(
    rewards: np.ndarray, row_flags: np.ndarray, allowed: np.ndarray, terminal: np.ndarray
) -> tuple[int, float] | None:
    """Where rewards go by state, the first terminal state whose reward is neither 0 nor a live state's, with it."""
    ends = np.flatnonzero(terminal)
    paid = rewards[ends]
    counts = np.isfinite(paid) & allowed[ends]
    if not paid[counts].any():
        return None
    own = _state_rewards(paid, counts, row_flags[ends])
    if own is None:
        return None
    margin = SAME_WITHIN * abs(own)
    for count in QUICK_SAMPLE, len(terminal):
        live = np.flatnonzero(~terminal[:count])
        by_state = _state_rewards(rewards[live], allowed[live], row_flags[live])
        if by_state is None:
            return None
        usual = np.unique(np.append(by_state, 0))
        lost = np.flatnonzero(usual.searchsorted(own - margin) == usual.searchsorted(own + margin, "right"))
        if not len(lost):
            return None
    return ends[lost[0]], own[lost[0]]


def _state_rewards(rewards: np.ndarray, counts: np.ndarray, row_flags: np.ndarray) -> np.ndarray | None:
    """Each state's one reward, 0 if none counts; or None if some reward depends on the action or the outcome."""
    highest = np.where(counts, rewards, -np.inf).max(axis=1)
    highest[highest == -np.inf] = 0
    differs = rewards < (highest - SAME_WITHIN * abs(highest))[:, None]
    return None if (counts & (differs | (row_flags & rows.VARIED > 0))).any() else highest


def require_some_effect(values: object, storage: Dense | Rows, terminal: np.ndarray) -> None:
    """Refuse values that reach no terminal state, where they are evidently meant for states that are not terminal."""
    if isinstance(values, Mapping):
        is_misplaced = len(values) < len(terminal)
    else:
        has_flags = isinstance(storage, Sparse) and storage.terminated is not None and storage.terminated.any()
        is_misplaced = bool(has_flags) and not terminal.any()
    if is_misplaced:
        raise ValueError("terminal_values gives a value only to states that are not terminal; list them in terminal=")


def pairs_with_entry_rewards(pairs: Pairs, terminal: np.ndarray, extra: np.ndarray) -> Pairs:
    """As `with_entry_rewards`, for a list of pairs, each of which gets a row of its own."""
    pairs = with_own_rows(pairs)
    rewards = pairs.rewards[:, None]
    assert isinstance(pairs.rows, Sparse)
    paying = with_entry_rewards(pairs.rows, rewards, terminal[pairs.all_states()], extra)
    assert isinstance(paying, Sparse)
    return pairs._replace(rows=paying)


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
