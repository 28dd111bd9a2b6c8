"""Checking the row of outcomes of every state and action, in one pass over the model."""

import math

import numpy as np

from fastq.compiler.jit import kernel
from fastq.io.numbers import BELOW_ZERO
from fastq.model.names import Names
from fastq.model.storage import Dense, Sparse

SUM_TOLERANCE = 1e-5
# A rescaled row sums to 1 within this, so checking a model twice changes no bit of it.
ROUNDING = 2 * np.finfo(float).eps

# What the pass notes about a row, as bits.
BROKEN = 1  # it is not a distribution over states with finite rewards
BANNED = 2  # it pays -inf, which forbids the action
IDLE = 4  # it stays put and pays exactly 0
VARIED = 8  # its outcomes pay different rewards


def redirect_endings(storage: Dense | Sparse, n_states: int, n_actions: int) -> np.ndarray:
    """In place, point terminated outcomes whose successor is no state at their own state. Gives their rows."""
    if isinstance(storage, Dense) or storage.terminated is None:
        return np.empty(0, np.int64)
    places = np.flatnonzero(storage.next_states.view(np.uint32) >= n_states)
    places = places[storage.terminated[places]]
    pairs = np.searchsorted(storage.offsets, places, side="right") - 1
    storage.next_states[places] = pairs // n_actions
    return pairs


def inspect(storage: Dense | Sparse, rewards: np.ndarray) -> np.ndarray:
    """The notes [S, A] on each row. In place, rows are rescaled to sum to 1 and `rewards` become expected rewards."""
    if isinstance(storage, Dense):
        offsets, next_states = np.arange(0, storage.probabilities.size + 1, len(rewards)), np.empty(0, np.int32)
    else:
        offsets, next_states = storage.offsets, storage.next_states
    paid = np.empty(0) if storage.rewards is None else storage.rewards.ravel()
    notes = np.empty(rewards.shape, np.uint8)
    _inspect(offsets, next_states, storage.probabilities.ravel(), paid, rewards, notes)
    return notes


@kernel
def _inspect(
    offsets: np.ndarray,
    next_states: np.ndarray,
    probabilities: np.ndarray,
    paid: np.ndarray,
    rewards: np.ndarray,
    notes: np.ndarray,
) -> None:
    """An empty `next_states` means dense rows, and an empty `paid` one reward a row: one compilation serves all."""
    n_states, n_actions = rewards.shape
    for s in range(n_states):
        for a in range(n_actions):
            first, end = offsets[s * n_actions + a], offsets[s * n_actions + a + 1]
            total, lost, sound, stays = 0.0, 0.0, True, True
            for i in range(first, end):
                p, successor = probabilities[i], next_states[i] if next_states.size else i - first
                if not ((p >= 0) & (successor >= 0) & (successor < n_states)):
                    if -BELOW_ZERO <= p <= 0:
                        p = probabilities[i] = 0.0
                    else:
                        sound = False
                stays &= (p == 0) | (successor == s)
                rounded = total + p
                added = rounded - total
                lost += (total - (rounded - added)) + (p - added)  # Knuth's two-sum keeps long rows exact
                total = rounded
            total += lost
            sound &= abs(total - 1) <= SUM_TOLERANCE
            if sound and abs(total - 1) > ROUNDING:
                for i in range(first, end):
                    probabilities[i] /= total

            reward, varied = rewards[s, a], False
            if paid.size and reward != -math.inf:
                mean, seen = 0.0, False
                for i in range(first, end):
                    if probabilities[i] > 0:
                        sound &= paid[i] < math.inf
                        varied |= seen & (paid[i] != reward)
                        reward, seen = paid[i], True
                        mean += probabilities[i] * reward
                    elif total == 0 and paid[i] == -math.inf:
                        reward = -math.inf
                if varied:
                    reward = mean

            sound &= reward < math.inf
            idle = sound & stays & (reward == 0) & (not varied)
            rewards[s, a] = reward
            notes[s, a] = BROKEN * (not sound) + BANNED * (reward == -math.inf) + IDLE * idle + VARIED * varied


def describe_fault(storage: Dense | Sparse, rewards: np.ndarray, state: int, action: int, states: Names) -> str:
    """What is wrong with a broken row, and the likely fix."""
    n_states, n_actions = rewards.shape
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


def tidy(storage: Dense | Sparse, rewards: np.ndarray, notes: np.ndarray) -> Dense | Sparse:
    """The storage less its broken rows, impossible outcomes and needless columns. It is changed in place."""
    noted = int(np.bitwise_or.reduce(notes, axis=None))
    if noted & (BROKEN | BANNED):
        rewards[~np.isfinite(rewards)] = 0
    if noted & BROKEN:
        broken = notes & BROKEN > 0
        if isinstance(storage, Sparse):
            broken = np.repeat(broken.ravel(), np.diff(storage.offsets))
        storage.probabilities[broken] = 0

    if storage.rewards is not None and noted & VARIED:
        storage.rewards[~np.isfinite(storage.rewards)] = 0
    else:
        storage = storage._replace(rewards=None)
    if isinstance(storage, Dense):
        return storage

    impossible = storage.probabilities == 0
    if impossible.any():
        offsets, kept = storage.offsets, ~impossible
        offsets -= np.searchsorted(np.flatnonzero(impossible), offsets)
        storage = Sparse._make([offsets, *(None if column is None else column[kept] for column in storage[1:])])
    return storage if storage.terminated is None or storage.terminated.any() else storage._replace(terminated=None)
