"""The two forms in which a model's dynamics are held, as contiguous read-only arrays, and their public views.

In both, every number is finite and every index valid, and the row of each allowed action in a state that is not
terminal sums to 1. Rows of forbidden actions and of terminal states mean nothing and may be empty: readers consult
`mdp.allowed` and `mdp.terminal`. An outcome ends the episode if it is flagged or if its successor is terminal.
"""

from typing import NamedTuple

import numpy as np

from fastq.runtime.memory import require_memory


class Dense(NamedTuple):
    """The full tensor. No outcome is flagged."""

    probabilities: np.ndarray  # float64 [S, A, S]
    rewards: np.ndarray | None  # float64 [S, A, S]; None where every outcome pays `mdp.rewards[s, a]`


class Sparse(NamedTuple):
    """Outcomes row after row: those of state s and action a lie at offsets[s*A + a] : offsets[s*A + a + 1].

    Within a row, successors come in any order and may repeat, and a probability may be 0.
    """

    offsets: np.ndarray  # int64 [S*A + 1]
    next_states: np.ndarray  # int32
    probabilities: np.ndarray  # float64
    rewards: np.ndarray | None  # float64; None where every outcome pays `mdp.rewards[s, a]`
    terminated: np.ndarray | None  # bool; None where no outcome is flagged

    def pairs(self) -> np.ndarray:
        """The row, s*A + a, of each outcome."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def pairs_at(self, places: np.ndarray) -> np.ndarray:
        """The rows of a few outcomes."""
        return np.searchsorted(self.offsets, places, side="right") - 1


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where rows of these lengths begin, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """So many consecutive numbers from each start, end to end."""
    numbers = np.repeat(starts - offsets_of(lengths)[:-1], lengths)
    numbers += np.arange(len(numbers))
    return numbers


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
