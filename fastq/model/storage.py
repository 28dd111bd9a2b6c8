"""The two forms in which a model's dynamics are held: plain, contiguous, read-only arrays.

In both, every number is finite and every index valid, and the row of each allowed action in a state that is not
terminal sums to 1. Rows of forbidden actions and of terminal states mean nothing and may be empty: readers consult
`mdp.allowed` and `mdp.terminal`. An outcome ends the episode if it is flagged or if its successor is terminal.
"""

from typing import NamedTuple

import numpy as np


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
