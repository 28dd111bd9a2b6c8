"""One step of a model under a policy, as a matrix to multiply by. Shared rows are multiplied once."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numba import uint32, uint64

from fastq.compiler.jit import kernel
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
    """The matrix P[s, s'], as the chances of afterstates [S, U] times the rows [U, S]. `terminated` leads nowhere.

    As in `Products`, vectors may be of the type `rough_dtype`.
    """

    def __init__(self, pairs: Pairs, products: Products, choices: Choices) -> None:
        states, self._places, chances = choices
        afterstates = pairs.at(pairs.afterstates, states, self._places)
        products, afterstates = products.for_only(afterstates)
        self._pairs = pairs
        self._offsets = offsets_of(np.bincount(states, minlength=pairs.n_states))
        self._is_sure = bool((np.diff(self._offsets) == 1).all() and (chances == 1).all())
        self._states = states.astype(np.int32)
        self._afterstates = afterstates
        self._chances = chances
        self.products = products
        self.most_entries = min(int(products.lengths[afterstates].sum()), pairs.n_states**2)  # of P
        self.is_factored = products.work + len(states) < self.most_entries  # whether two products beat one
        self.rough_dtype = products.rough_dtype if self.is_factored else np.float64
        self._by_size = {x.itemsize: x for x in (chances.astype(self.rough_dtype, copy=False), chances)}

    @cached_property
    def rewards(self) -> np.ndarray:
        """The mean reward of a step from each state."""
        return np.bincount(self._states, self._chances * self._pairs.rewards[self._places], self.products.n_states)

    def ending(self, states: np.ndarray) -> np.ndarray:
        """Each state's chance of an outcome that is `terminated` or enters a state of a bool [S].

        It is a sum, since one less a sum would lose a small chance.
        """
        return self._mean_of(self.products.ending(states), 1.0)

    def _mean_of(self, values: np.ndarray, scale: float) -> np.ndarray:
        """From a value for each afterstate, `scale` times the mean for each state."""
        means = np.empty(self.products.n_states, values.dtype)
        _gather(self._offsets, self._afterstates, self._by_size[values.itemsize], self._is_sure, scale, values, means)
        return means

    @cached_property
    def matrix(self) -> "csr_array":
        from scipy.sparse import csr_array

        rows = self.products.rows
        n_states = self.products.n_states
        what = f"the {self.most_entries:,} transitions of this policy"
        require_memory(24 * self.most_entries, what, "use a policy that takes fewer actions")
        to_afterstates = csr_array((self._chances, self._afterstates, self._offsets), (n_states, self.products.n_rows))
        if isinstance(rows, Blocks) and len(rows.states) == 1:
            return csr_array(to_afterstates @ rows.matrix)
        if not isinstance(rows, Blocks):
            return to_afterstates @ self.products.matrix
        used = np.unique(self._afterstates)
        return to_afterstates[:, used] @ as_matrix(rows_at(rows, used), n_states)

    @cached_property
    def _transposed(self) -> "csr_array":
        return self.matrix.T

    def expected(self, v: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """scale·P·v."""
        return self._mean_of(self.products.expected(v), scale) if self.is_factored else scale * (self.matrix @ v)

    def moved(self, mass: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """scale·mass·P."""
        if not self.is_factored:
            return scale * (self._transposed @ mass)
        on_afterstates = np.zeros(self.products.n_rows, mass.dtype)
        _scatter(self._states, self._afterstates, self._by_size[mass.itemsize], scale, mass, on_afterstates)
        return self.products.moved(on_afterstates)


@partial(kernel, fastmath={"reassoc", "contract"})
def _gather(
    offsets: np.ndarray,
    afterstates: np.ndarray,
    chances: np.ndarray,
    is_sure: bool,
    scale: float,
    values: np.ndarray,
    means: np.ndarray,
) -> None:
    """If the policy `is_sure`, each state has one afterstate."""
    factor = means.dtype.type(scale)
    if is_sure:
        for state in range(len(means)):
            means[state] = factor * values[uint32(afterstates[state])]
        return
    for state in range(len(means)):
        total = means.dtype.type(0)
        for k in range(uint64(offsets[state]), uint64(offsets[state + 1])):
            total += chances[k] * values[uint32(afterstates[k])]
        means[state] = factor * total


@kernel
def _scatter(
    sources: np.ndarray, targets: np.ndarray, chances: np.ndarray, scale: float, given: np.ndarray, sums: np.ndarray
) -> None:
    factor = sums.dtype.type(scale)
    for k in range(len(chances)):
        sums[uint32(targets[k])] += factor * chances[k] * given[uint32(sources[k])]
