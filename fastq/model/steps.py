"""One step of a model under a policy, as a matrix to multiply by. Shared rows are multiplied once."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastq.model.pairs import Pairs
from fastq.model.shared_rows import Blocks, Products, as_matrix, rows_at
from fastq.model.storage import offsets_of
from fastq.runtime.memory import require_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Choices(NamedTuple):
    """The pairs that a policy takes, in rising order. A state that takes none ends the episode."""

    states: np.ndarray
    places: np.ndarray  # among the model's pairs
    chances: np.ndarray


class Steps:
    """The matrix P[s, s'], as the chances of afterstates [S, U] times the rows [U, S]. `terminated` leads nowhere."""

    def __init__(self, pairs: Pairs, products: Products, choices: Choices) -> None:
        from scipy.sparse import csr_array

        states, places, chances = choices
        n_states = pairs.n_states
        self.products = products
        self.rewards = np.bincount(states, chances * pairs.rewards[places], n_states)
        afterstates = pairs.at(pairs.afterstates, states, places)
        offsets = offsets_of(np.bincount(states, minlength=n_states))
        self.to_afterstates = csr_array((chances, afterstates, offsets), (n_states, products.n_rows))
        self.most_entries = min(int(products.lengths[afterstates].sum()), n_states**2)  # of P
        self.is_factored = products.work + len(places) < self.most_entries  # whether two products beat one
        self.width = products.width + int(np.diff(offsets).max())

    @cached_property
    def matrix(self) -> "csr_array":
        from scipy.sparse import csr_array

        rows = self.products.rows
        n_states = self.products.n_states
        what = f"the {self.most_entries:,} transitions of this policy"
        require_memory(24 * self.most_entries, what, "use a policy that takes fewer actions")
        if isinstance(rows, Blocks) and len(rows.states) == 1:
            return csr_array(self.to_afterstates @ rows.matrix)
        if not isinstance(rows, Blocks):
            return self.to_afterstates @ self.products.matrix
        used = np.unique(self.to_afterstates.indices)
        return self.to_afterstates[:, used] @ as_matrix(rows_at(rows, used), n_states)

    @cached_property
    def _transposed(self) -> "csr_array":
        return (self.to_afterstates if self.is_factored else self.matrix).T

    def expected(self, v: np.ndarray) -> np.ndarray:
        """P·v."""
        return self.to_afterstates @ self.products.expected(v) if self.is_factored else self.matrix @ v

    def moved(self, mass: np.ndarray) -> np.ndarray:
        """mass·P."""
        moved = self._transposed @ mass
        return self.products.moved(moved) if self.is_factored else moved
