"""Checking the row of outcomes of every state and action, in one pass over the model."""

import math
from typing import TypeVar

import numpy as np

from fastq.compiler.jit import kernel
from fastq.io.numbers import BELOW_ZERO
from fastq.model.names import Names
from fastq.model.storage import Dense, Sparse

Storage = TypeVar("Storage", Dense, Sparse)
SUM_TOLERANCE = 1e-5
# A rescaled row sums to 1 within this, so checking a model twice changes no bit of it.
ROUNDING = 2 * np.finfo(float).eps

# The flags of a row, which are bits.
BROKEN = 1  # it is not a distribution over states with finite rewards
FORBIDDEN = 2  # it pays -inf, which forbids the action
IDLE = 4  # it stays put and pays exactly 0
VARIED = 8  # its outcomes pay different rewards
STAYS = 16  # it stays put


def inspect(
    storage: Dense | Sparse, rewards: np.ndarray, n_states: int, owners: np.ndarray | None = None
) -> tuple[np.ndarray, bool]:
    """The flags [S, A] of each row, and whether a row only seems idle, its successor having been a placeholder.

    In place, rows are rescaled to sum to 1, `rewards` become expected rewards, and a terminated outcome whose successor
    is no state is pointed at its own state. That is s for row [s, a], or else `owners[s]`.
    """
    n_actions = rewards.shape[1]
    owners = np.arange(n_states, dtype=np.int32) if owners is None else owners
    redirected = np.empty(0, np.int64)
    if isinstance(storage, Dense):
        offsets = np.arange(0, storage.probabilities.size + 1, n_states)
        next_states = np.empty(0, np.int32)
    else:
        offsets = storage.offsets
        next_states = storage.next_states
        if storage.terminated is not None:
            places = np.flatnonzero(next_states.view(np.uint32) >= n_states)
            places = places[storage.terminated[places]]
            redirected = storage.pairs_at(places)
            next_states[places] = owners[redirected // n_actions]
    paid = np.empty(0) if storage.rewards is None else storage.rewards.ravel()
    row_flags = np.empty(rewards.shape, np.uint8)
    _inspect(offsets, next_states, storage.probabilities.ravel(), paid, rewards, owners, n_states, row_flags)
    seems_idle = (row_flags.ravel()[redirected] & IDLE).any()
    row_flags.ravel()[redirected] &= ~np.uint8(IDLE)
    return row_flags, bool(seems_idle)


@kernel
def _inspect(
    offsets: np.ndarray,
    next_states: np.ndarray,
    probabilities: np.ndarray,
    paid: np.ndarray,
    rewards: np.ndarray,
    owners: np.ndarray,
    n_states: int,
    row_flags: np.ndarray,
) -> None:
    """An empty `next_states` means dense rows, and an empty `paid` one reward a row: one compilation serves all."""
    n_actions = rewards.shape[1]
    for s in range(len(rewards)):
        owner = owners[s]
        for a in range(n_actions):
            first = offsets[s * n_actions + a]
            end = offsets[s * n_actions + a + 1]
            total = 0.0
            lost = 0.0
            sound = True
            stays = True
            for i in range(first, end):
                p = probabilities[i]
                successor = next_states[i] if next_states.size else i - first
                if not ((p >= 0) & (successor >= 0) & (successor < n_states)):
                    if -BELOW_ZERO <= p <= 0:
                        p = probabilities[i] = 0.0
                    else:
                        sound = False
                stays &= (p == 0) | (successor == owner)
                rounded = total + p
                added = rounded - total
                lost += (total - (rounded - added)) + (p - added)  # Knuth's two-sum keeps long rows exact
                total = rounded
            total += lost
            sound &= abs(total - 1) <= SUM_TOLERANCE
            if sound and abs(total - 1) > ROUNDING:
                for i in range(first, end):
                    probabilities[i] /= total

            reward = rewards[s, a]
            varied = False
            if paid.size and reward != -math.inf:
                mean = 0.0
                seen = False
                alike = first < end
                for i in range(first, end):
                    if probabilities[i] > 0:
                        sound &= paid[i] < math.inf
                        varied |= seen & (paid[i] != reward)
                        reward = paid[i]
                        seen = True
                        mean += probabilities[i] * reward
                    elif total == 0 and paid[i] == -math.inf:
                        reward = -math.inf
                    else:
                        alike &= paid[i] == paid[first]
                if varied:
                    reward = mean
                elif alike and not seen and reward == 0:  # a terminal state's own reward may stand in such a row
                    reward = paid[first]

            sound &= reward < math.inf
            idle = sound & stays & (reward == 0) & (not varied)
            rewards[s, a] = reward
            faults = BROKEN * (not sound) + FORBIDDEN * (reward == -math.inf)
            row_flags[s, a] = faults + IDLE * idle + VARIED * varied + STAYS * stays


def describe_fault(storage: Dense | Sparse, rewards: np.ndarray, state: int, action: int, states: Names) -> str:
    """What is wrong with a broken row, and the likely fix."""
    n_states = len(states.labels)
    n_actions = rewards.shape[1]
    if isinstance(storage, Dense):
        row: tuple[int, int] | slice = (state, action)
        successors = np.arange(n_states)
    else:
        row = slice(*storage.offsets[state * n_actions + action :][:2])
        successors = storage.next_states[row]
    chances = storage.probabilities[row]
    paid = rewards[state, action, None] if storage.rewards is None else storage.rewards[row]

    is_outside = ~((successors >= 0) & (successors < n_states)) & (chances != 0)
    if isinstance(storage, Sparse) and storage.terminated is not None:
        is_outside &= ~storage.terminated[row]
    if len(outside := successors[is_outside]):
        return f"leads to state {outside[0]}, but the {n_states} states are numbered from 0 to {n_states - 1}"
    if len(wrong := np.flatnonzero(~(np.isfinite(chances) & (chances >= 0)))):
        chance = chances[wrong[0]]
        fix = "it must not be negative" if chance < 0 else "look for a division by zero, or a missing value"
        successor = successors[wrong[0]]
        target = states.describe(int(successor)) if 0 <= successor < n_states else "an end"
        return f"has probability {chance} of reaching {target}; {fix}"
    if not chances.any():
        return (
            "has no transitions: its probabilities sum to 0; "
            "forbid the action with allowed=, or list the state in terminal="
        )
    if len(wrong := paid[~(paid < np.inf) & (storage.rewards is None or chances > 0)]):
        return f"has reward {wrong[0]}; a reward must be finite, or -inf to forbid the action"
    return f"has probabilities that sum to {chances.sum():.9g}, not 1; correct them, or divide them by their sum"


def with_rewards(row_flags: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """The flags of the same rows if each paid one reward, which is finite or -inf."""
    kept = row_flags & (BROKEN | STAYS)
    return kept + np.uint8(IDLE) * ((kept == STAYS) & (rewards == 0)) + np.uint8(FORBIDDEN) * (rewards == -np.inf)


def tidy(storage: Storage, rewards: np.ndarray, row_flags: np.ndarray) -> Storage:
    """The storage less its broken rows, impossible outcomes and needless columns. It is changed in place."""
    present = int(np.bitwise_or.reduce(row_flags, axis=None))
    if present & (BROKEN | FORBIDDEN):
        rewards[~np.isfinite(rewards)] = 0
    if present & BROKEN:
        broken = row_flags & BROKEN > 0
        if isinstance(storage, Sparse):
            broken = np.repeat(broken.ravel(), np.diff(storage.offsets))
        storage.probabilities[broken] = 0

    if storage.rewards is not None and present & VARIED:
        storage.rewards[~np.isfinite(storage.rewards)] = 0
    else:
        storage = storage._replace(rewards=None)
    if isinstance(storage, Dense):
        return storage

    impossible = storage.probabilities == 0
    if impossible.any():
        offsets = storage.offsets
        kept: np.ndarray = ~impossible
        offsets -= np.searchsorted(np.flatnonzero(impossible), offsets)
        storage = Sparse._make([offsets, *(None if column is None else column[kept] for column in storage[1:])])
    return storage if storage.terminated is None or storage.terminated.any() else storage._replace(terminated=None)
