"""The rows of successors that afterstates lead to, and their products with vectors.

Where the afterstate fixes one part of the next state and the rest follows a chain of its own, as assets and income do,
the rows are one small matrix repeated over groups of states. It is then held once, and a product is a dense one.
"""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numba import uint64

from fastq.compiler.jit import inline, kernel
from fastq.model.storage import Sparse, offsets_of, ranges
from fastq.runtime.memory import read_only, require_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DENSE_SPEEDUP = 8  # of an entry in a product of dense matrices, over one in a sparse product
LEAST_ROUGH_CHANCE = 1e-12  # in float32 a smaller one would add only denormals, which are slow
# The multiplications in one call of BLAS. For more it wakes its own threads, and on a busy machine each call then
# takes milliseconds.
ONE_THREAD_WORK = 2**18
BYTES_A_COPIED_OUTCOME = 40  # with the indices that copying takes


class Blocks(NamedTuple):
    """Afterstate u, with g, z = divmod(places[u], Z), moves to states[g, k] with the chance matrix[z, k]."""

    matrix: np.ndarray  # float64 [Z, K]
    states: np.ndarray  # int32 [G, K]; none is listed twice
    places: np.ndarray  # int64 [U]; each of the G·Z is listed once


Rows: TypeAlias = Sparse | Blocks


def one_block(matrix: np.ndarray) -> Blocks:
    """Dense rows [U, S]."""
    return Blocks(matrix, np.arange(matrix.shape[1], dtype=np.int32)[None], np.arange(len(matrix)))


def row_lengths(rows: Rows) -> np.ndarray:
    """The number of outcomes of each afterstate."""
    if isinstance(rows, Sparse):
        return np.diff(rows.offsets)
    return np.count_nonzero(rows.matrix, axis=1)[rows.places % len(rows.matrix)]


def count_rows(rows: Rows) -> int:
    return len(rows.offsets) - 1 if isinstance(rows, Sparse) else len(rows.places)


def rows_at(rows: Rows, afterstates: np.ndarray) -> Sparse:
    """A copy of the rows of these afterstates."""
    lengths = row_lengths(rows)[afterstates]
    n_outcomes = int(lengths.sum())
    what = f"listing {n_outcomes:,} outcomes pair by pair"
    require_memory(BYTES_A_COPIED_OUTCOME * n_outcomes, what, "this model is too large for what was asked of it")
    if isinstance(rows, Sparse):
        places = ranges(rows.offsets[afterstates], lengths)
        return Sparse._make([offsets_of(lengths), *(None if column is None else column[places] for column in rows[1:])])
    groups, kinds = np.divmod(rows.places[afterstates], len(rows.matrix))
    chances = rows.matrix[kinds]
    possible = chances != 0
    return Sparse(offsets_of(lengths), rows.states[groups][possible], chances[possible], None, None)


def as_sparse(rows: Rows) -> Sparse:
    return rows if isinstance(rows, Sparse) else rows_at(rows, np.arange(len(rows.places)))


def as_matrix(rows: Sparse, n_states: int) -> "csr_array":
    """The rows as a SciPy matrix over the same arrays."""
    from scipy.sparse import csr_array

    offsets = rows.offsets.astype(np.int32) if rows.offsets[-1] < 2**31 else rows.offsets  # or the indices are widened
    return csr_array((rows.probabilities, rows.next_states, offsets), (len(offsets) - 1, n_states))


class Products:
    """The rows as a matrix [U, S] to multiply by. An outcome that is `terminated` leads nowhere.

    Vectors may be of the type `rough_dtype`, where a few digits will do and a narrower one is quicker.
    """

    def __init__(self, rows: Rows, n_states: int) -> None:
        self.rows = rows
        self.n_states = n_states
        self.n_rows = count_rows(rows)
        self.lengths = row_lengths(rows)
        self._terminated: np.ndarray = np.zeros(1)  # each row's chance of such an outcome
        self._blocks: _BlockProducts | None = None
        if isinstance(rows, Sparse):
            if rows.terminated is not None:
                self._terminated = np.bincount(rows.pairs(), rows.probabilities * rows.terminated, self.n_rows)
                self.rows = rows = rows._replace(probabilities=rows.probabilities * ~rows.terminated, terminated=None)
            self.matrix = as_matrix(rows, n_states)
            self._transposed = self.matrix.T
            self.width = int(self.lengths.max(initial=0))
            self.work = len(rows.probabilities)
        else:
            self._blocks = _BlockProducts(rows, n_states)
            self.width = rows.matrix.shape[1]
            self.work = len(rows.places) * self.width // (DENSE_SPEEDUP if len(rows.states) > 1 else 2)
        self.can_terminate = bool(self._terminated.any())
        self.rough_dtype: type = np.float32 if isinstance(rows, Blocks) and len(rows.states) > 1 else np.float64

    def for_only(self, afterstates: np.ndarray) -> tuple["Products", np.ndarray]:
        """Products with a copy of the rows that these use, if it spares most of the work; and their numbers there."""
        rows = self.rows
        if self.can_terminate or (isinstance(rows, Blocks) and len(rows.states) > 1):
            return self, afterstates
        is_used = np.zeros(self.n_rows, bool)
        is_used[afterstates] = True
        used = np.flatnonzero(is_used)
        if not 0 < 2 * len(used) <= min(self.n_rows, len(afterstates)):
            return self, afterstates
        if isinstance(rows, Blocks):
            fewer = Products(one_block(rows.matrix[used]), self.n_states)
        else:
            matrix = self.matrix[used]
            fewer = Products(Sparse(matrix.indptr, matrix.indices, matrix.data, None, None), self.n_states)
        return fewer, (np.cumsum(is_used, dtype=np.int32) - 1)[afterstates]

    def expected(self, v: np.ndarray) -> np.ndarray:
        """The mean of v after each afterstate, as [U]."""
        return self._blocks.expected(v) if self._blocks else self.matrix @ v

    def moved(self, mass: np.ndarray) -> np.ndarray:
        """Where this mass on the afterstates goes, as [S]."""
        return self._blocks.moved(mass) if self._blocks else self._transposed @ mass

    def ending(self, states: np.ndarray) -> np.ndarray:
        """After each afterstate, the chance of an outcome that is `terminated` or enters a state of a bool [S]."""
        return self.expected(states.astype(float)) + self._terminated


class _BlockProducts:
    """Vectors are laid out as [G, K] and [G, Z], or the other way round if that is the order of the states."""

    def __init__(self, blocks: Blocks, n_states: int) -> None:
        matrix, states, places = blocks
        self.n_states = n_states
        self.n_groups = len(states)
        self.is_group_first = len(states) > 1 and not isinstance(_index(states.T.ravel()), slice)
        if not self.is_group_first:
            groups, kinds = np.divmod(places, len(matrix))
            places = kinds * len(states) + groups
        together = max(ONE_THREAD_WORK // matrix.size // 8 * 8, 16)
        self.slices = [slice(first, first + together) for first in range(0, len(states), together)]
        self.states = _index((states if self.is_group_first else states.T).ravel())
        self.places = _index(places)
        self.by_place = self.places if isinstance(self.places, slice) else np.argsort(places)
        self.matrices = {8: (matrix, matrix.T)}  # by the bytes of a number
        if len(states) > 1:
            rough = np.where(matrix < LEAST_ROUGH_CHANCE, 0, matrix).astype(np.float32)
            self.matrices = {x.itemsize: (x, x.T.copy()) for x in (matrix, rough)}

    def _product(self, matrix: np.ndarray, transposed: np.ndarray, vector: np.ndarray) -> np.ndarray:
        product = np.empty(self.n_groups * len(matrix), vector.dtype)
        if self.is_group_first:
            given = vector.reshape(self.n_groups, -1)
            out = product.reshape(self.n_groups, -1)
            for groups in self.slices:
                np.matmul(given[groups], transposed, out=out[groups])
        else:
            given = vector.reshape(-1, self.n_groups)
            out = product.reshape(-1, self.n_groups)
            for groups in self.slices:
                np.matmul(matrix, given[:, groups], out=out[:, groups])
        return product

    def expected(self, v: np.ndarray) -> np.ndarray:
        matrix, transposed = self.matrices[v.itemsize]
        return self._product(matrix, transposed, v[self.states])[self.places]

    def moved(self, mass: np.ndarray) -> np.ndarray:
        matrix, transposed = self.matrices[mass.itemsize]
        arriving = self._product(transposed, matrix, mass[self.by_place])
        if isinstance(self.states, slice) and len(arriving) == self.n_states:
            return arriving
        moved = np.zeros(self.n_states, mass.dtype)
        moved[self.states] = arriving
        return moved


def _index(places: np.ndarray) -> np.ndarray | slice:
    """Places that are in order need no copy."""
    return slice(len(places)) if np.array_equal(places, np.arange(len(places))) else places.astype(np.intp)


def find_blocks(offsets: np.ndarray, successors: np.ndarray, chances: np.ndarray, n_states: int) -> Blocks | None:
    """The rows as one matrix that repeats, if they are such. The offsets are sound, and the rest is unchecked."""
    lengths = np.diff(offsets)
    if lengths.min() == 0 or lengths.max() == 1:
        return None
    arrays = [read_only(np.ascontiguousarray(array)) for array in (offsets, successors, chances)]
    roots = np.arange(n_states, dtype=np.int32)
    if not _join_successors(arrays[0], arrays[1], roots):
        return None
    row_roots = roots[successors[offsets[:-1]]]
    n_groups = len(np.unique(row_roots))
    reached = np.flatnonzero(np.isin(roots, row_roots))
    states = _in_equal_groups(roots[reached], n_groups)
    afterstates = _in_equal_groups(row_roots, n_groups)
    if n_groups == 1 or states is None or afterstates is None:
        return None
    states = reached[states].astype(np.int32)
    if len(lengths) * states.shape[1] > DENSE_SPEEDUP * len(chances):
        return None
    columns = np.zeros(n_states, np.int32)
    columns[states] = np.arange(states.shape[1])
    if not _repeats(*arrays, afterstates, columns):
        return None
    firsts = afterstates[0]
    entries = ranges(offsets[firsts], lengths[firsts])
    if not (chances[entries] >= 0).all():  # a negative one must not cancel in a sum
        return None
    matrix = np.zeros((len(firsts), states.shape[1]))
    np.add.at(matrix, (np.arange(len(firsts)).repeat(lengths[firsts]), columns[successors[entries]]), chances[entries])
    return Blocks(matrix, states, np.argsort(afterstates.ravel()))


def _in_equal_groups(labels: np.ndarray, n_groups: int) -> np.ndarray | None:
    """The places of each label, as a row, if all labels are equally common."""
    if len(labels) % n_groups:
        return None
    places = np.argsort(labels, kind="stable").reshape(n_groups, -1)
    return places if (labels[places[:, 0]] == labels[places[:, -1]]).all() else None


@kernel
def _join_successors(offsets: np.ndarray, successors: np.ndarray, roots: np.ndarray) -> bool:
    """Give one root to states that share a row, by union-find. False if some successor is no state."""
    for row in range(len(offsets) - 1):
        root = -1
        for k in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            state = uint64(successors[k])
            if state >= uint64(len(roots)):
                return False
            if roots[state] != root:
                other = _root(roots, np.int64(state))
                root = other if root < 0 else root
                roots[other] = roots[state] = root
    for member in range(len(roots)):
        roots[member] = _root(roots, member)
    return True


@inline
def _root(roots: np.ndarray, state: int) -> int:
    while roots[state] != state:
        roots[state] = roots[roots[state]]
        state = roots[state]
    return state


@kernel
def _repeats(
    offsets: np.ndarray, successors: np.ndarray, chances: np.ndarray, afterstates: np.ndarray, columns: np.ndarray
) -> bool:
    """Whether the rows of each group of afterstates [G, Z] are those of the first, entry by entry."""
    for group in range(1, len(afterstates)):
        for kind in range(afterstates.shape[1]):
            reference = offsets[afterstates[0, kind]]
            first = offsets[afterstates[group, kind]]
            length = offsets[afterstates[group, kind] + 1] - first
            if length != offsets[afterstates[0, kind] + 1] - reference:
                return False
            is_alike = True
            for k in range(length):
                ours = uint64(first + k)
                theirs = uint64(reference + k)
                is_alike &= chances[ours] == chances[theirs]
                is_alike &= columns[uint64(successors[ours])] == columns[uint64(successors[theirs])]
            if not is_alike:
                return False
    return True
