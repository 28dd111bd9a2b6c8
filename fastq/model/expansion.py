"""A model's rows written out: as a table of outcomes, or with a row for every state and action."""

import numpy as np

from fastq.io.tables import Outcomes
from fastq.model.arrays import BYTES_A_PAIR, Dynamics
from fastq.model.pairs import Pairs, listed_pairs
from fastq.model.storage import Sparse, offsets_of
from fastq.runtime.memory import require_memory


def rectangular(pairs: Pairs, columns: np.ndarray, n_columns: int) -> Dynamics:
    """Arrays [S, n_columns] with each pair in its column, and with a row of its own. Other entries are forbidden."""
    require_memory(
        BYTES_A_PAIR * pairs.n_states * n_columns,
        f"writing out all {pairs.n_states:,} states by {n_columns:,} actions",
        "this model holds only its allowed pairs, and is too large for what was asked of it",
    )
    rows = pairs.own_rows()
    cells = pairs.all_states(), columns
    lengths = np.zeros((pairs.n_states, n_columns), np.int32)
    lengths[cells] = np.diff(rows.offsets)
    rewards = np.full(lengths.shape, -np.inf)
    rewards[cells] = pairs.rewards
    return Dynamics(rows._replace(offsets=offsets_of(lengths.ravel())), rewards)


def with_own_rows(pairs: Pairs) -> Pairs:
    """A copy in which no row is shared."""
    actions = pairs.all_of(pairs.actions)
    return listed_pairs(pairs.counts, actions, pairs.rewards.copy(), pairs.own_rows(), pairs.n_actions)


def outcome_columns(pairs: Pairs, terminal: np.ndarray, flagged: np.ndarray) -> Outcomes:
    """Every outcome that can happen, in order of state and action. A terminal state stays put and pays 0.

    Outcomes into the `flagged` states are marked as terminated.
    """
    states = pairs.all_states().astype(np.int64)
    is_live = ~terminal[states]
    live = pairs if is_live.all() else pairs.subset(is_live)
    rows: Sparse = live.own_rows()
    lengths = np.diff(rows.offsets)
    counts = np.ones(len(states), np.int64)
    counts[is_live] = lengths
    empty = np.flatnonzero(pairs.counts == 0)  # terminal states, which get action 0
    counts = np.insert(counts, pairs.offsets[empty], 1)
    state = np.insert(states, pairs.offsets[empty], empty).repeat(counts)
    action = np.insert(pairs.all_of(pairs.actions).astype(np.int64), pairs.offsets[empty], 0).repeat(counts)
    outcomes = Outcomes.of(state, action, state.copy(), np.ones(len(state)), np.zeros(len(state)), flagged[state])

    target = ~terminal[state]
    outcomes.next_state[target] = rows.next_states
    outcomes.probability[target] = rows.probabilities
    outcomes.reward[target] = live.rewards.repeat(lengths) if rows.rewards is None else rows.rewards
    if rows.terminated is not None:
        outcomes.terminated[target] = rows.terminated
    outcomes["terminated"] |= flagged[outcomes.next_state]
    return outcomes
