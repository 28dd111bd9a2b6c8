"""Copying a caller's afterstates, rows and rewards, with whatever repeats held once."""

from collections.abc import Mapping

import numpy as np
from numba import uint64

from fastq.compiler.jit import kernel
from fastq.io.numbers import floats, is_sparse, numbers, probabilities, require, successors, unrepeated
from fastq.model import arrays
from fastq.model.options import distributions
from fastq.model.pairs import Lists, Pairs, all_pairs
from fastq.model.pairs.pair_arrays import (
    BYTES_A_STATE,
    PairDynamics,
    check_counts,
    copied_rows,
    few_allowed,
    of_allowed,
    reward_table,
)
from fastq.model.shared_rows import Blocks, Rows, find_blocks, one_block
from fastq.model.storage import Sparse, offsets_of
from fastq.runtime.memory import read_only, require_memory

CHUNK = 32  # rewards that are compared as a few vectors
BYTES_A_GIVEN_PAIR = 18  # its reward and mark, and the copy of the reward


def from_afterstates(
    afterstates: object, transitions: object, rewards: object, options: Mapping[str, object]
) -> PairDynamics:
    given = numbers("afterstates", afterstates)
    if given.ndim != 2:
        raise ValueError(f"afterstates must have shape [S, A], not {list(given.shape)}")
    n_states, n_actions = given.shape
    check_counts(n_states, n_actions)
    paid, by_state = reward_table(rewards, options.get("state_names"), given.shape)
    allowed = few_allowed(options, n_states, n_actions)
    if allowed is None:
        require_room(n_states, n_actions)
    rows = shared_rows(transitions, n_states)
    table = afterstate_table(given)
    if allowed is None:
        pairs = finite_pairs(paid, rows, table)
    else:
        pairs = of_allowed(allowed, floats("rewards", paid[allowed.nonzero()]), rows, table).pairs
    return PairDynamics(pairs, by_state=by_state, given_afterstates=given)


def from_exogenous(next_endogenous: object, exogenous: object, rewards: object) -> PairDynamics:
    """State x·Z + z has the afterstate x'·Z + z, so the rows are the exogenous chain, once for each x'."""
    paid = numbers("rewards", rewards)
    if paid.ndim != 3:
        raise ValueError(f"rewards must have shape [X, Z, A], not {list(paid.shape)}")
    n_endogenous, n_exogenous, n_actions = paid.shape
    n_states = n_endogenous * n_exogenous
    check_counts(n_states, n_actions)
    require_room(n_states, n_actions)
    chances = numbers("exogenous", exogenous.toarray() if is_sparse(exogenous) else exogenous)
    if chances.shape != (n_exogenous, n_exogenous):
        raise ValueError(f"exogenous must have shape [Z, Z] = {[n_exogenous] * 2}, not {list(chances.shape)}")
    given = numbers("next_endogenous", next_endogenous)
    if given.ndim > 3 or any(n not in (1, size) for n, size in zip(given.shape[::-1], paid.shape[::-1], strict=False)):
        raise ValueError(
            f"next_endogenous must broadcast to [X, Z, A] = {list(paid.shape)}, not be {list(given.shape)}"
        )
    given = np.broadcast_to(given, paid.shape)
    targets = successors("next_endogenous", unrepeated(given))
    is_valid = (targets >= 0) & (targets < n_endogenous)
    if not is_valid.all():
        require("next_endogenous", given, is_valid | ~(paid > -np.inf), f"from 0 to {n_endogenous - 1}")
    afterstates = np.where(is_valid, targets * n_exogenous + np.arange(n_exogenous, dtype=np.int32)[:, None], -1)
    distinct = np.broadcast_to(afterstates, (*afterstates.shape[:2], n_actions)).reshape(-1, n_actions)
    table = afterstate_table(distinct)
    states = np.arange(n_states, dtype=np.int32).reshape(n_endogenous, n_exogenous)
    rows = Blocks(distributions("exogenous", probabilities("exogenous", chances)), states, np.arange(n_states))
    table = table._replace(starts=np.tile(table.starts, n_states // len(distinct)))
    return PairDynamics(finite_pairs(paid.reshape(n_states, n_actions), rows, table))


def require_room(n_states: int, n_actions: int) -> None:
    what = f"a model of {n_states:,} states and {n_actions:,} actions"
    advice = "make it smaller or, if few pairs are allowed, give allowed= as a sparse matrix"
    require_memory(BYTES_A_GIVEN_PAIR * n_states * n_actions, what, advice)


def finite_pairs(rewards: np.ndarray, rows: Rows, table: Lists) -> Pairs:
    """The pairs whose reward, in an array or a sparse matrix [S, A], is not -inf."""
    dense = np.ascontiguousarray(rewards.toarray() if is_sparse(rewards) else rewards, np.float64)
    pairs = all_pairs(dense, rows, table)
    # Most often each state can afford one run of actions, which is found from both ends and copied whole.
    firsts, stops = np.empty((2, len(dense)), np.int64)
    _find_runs(read_only(dense), firsts, stops)
    offsets = offsets_of(stops - firsts)
    packed = np.empty(offsets[-1])
    if _copy_runs(read_only(dense), firsts, offsets, packed):
        return pairs.in_runs(firsts, offsets, packed)
    del packed
    return pairs.subset(pairs.rewards != -np.inf)


@kernel
def _find_runs(rewards: np.ndarray, firsts: np.ndarray, stops: np.ndarray) -> None:
    """For each state, the shortest range of actions that leaves out only rewards of -inf."""
    for state in range(len(rewards)):
        first = 0
        stop = rewards.shape[1]
        while stop >= CHUNK:
            n_finite = 0
            for k in range(CHUNK):
                n_finite += rewards[state, uint64(stop - CHUNK + k)] != -np.inf
            if n_finite:
                break
            stop -= CHUNK
        while first < stop and rewards[state, uint64(stop - 1)] == -np.inf:
            stop -= 1
        while first < stop and rewards[state, uint64(first)] == -np.inf:
            first += 1
        firsts[state] = first
        stops[state] = stop


@kernel
def _copy_runs(rewards: np.ndarray, firsts: np.ndarray, offsets: np.ndarray, packed: np.ndarray) -> bool:
    """False, with the copy unfinished, if a run has a gap."""
    for state in range(len(rewards)):
        first = firsts[state]
        target = offsets[state]
        n_gaps = 0
        for k in range(offsets[state + 1] - target):
            reward = packed[uint64(target + k)] = rewards[state, uint64(first + k)]
            n_gaps += reward == -np.inf
        if n_gaps:
            return False
    return True


def shared_rows(transitions: object, n_states: int) -> Rows:
    """A copy of a matrix [U, S], in the form whose products are quickest."""
    matrix = transitions if is_sparse(transitions) else numbers("transitions", transitions)
    if matrix.ndim != 2 or matrix.shape[1] != n_states or not 0 < matrix.shape[0] < 2**31:
        raise ValueError(
            f"transitions must have shape [U, S], a row for each afterstate and a column for each of the {n_states:,} "
            f"states, not {list(matrix.shape)}"
        )
    what = f"the transitions of {matrix.shape[0]:,} afterstates"
    if is_sparse(matrix):
        require_memory(BYTES_A_STATE * matrix.shape[0], what, "number them from 0 without gaps")
        matrix = matrix.tocsr()
    else:
        from scipy.sparse import csr_array

        is_entry = np.broadcast_to(unrepeated(matrix) != 0, matrix.shape)
        n_entries = int(np.count_nonzero(unrepeated(is_entry))) * (matrix.size // unrepeated(is_entry).size)
        is_dense = n_entries >= arrays.SPARSE_BELOW * matrix.size
        n_bytes = 10 * matrix.size if is_dense else matrix.size + arrays.BYTES_AN_OUTCOME * n_entries
        require_memory(n_bytes, what, "give equal rows one afterstate")
        if is_dense:
            return one_block(probabilities("transitions", matrix))
        cells = np.divmod(np.flatnonzero(is_entry), n_states)
        matrix = csr_array((probabilities("transitions", matrix[cells]), cells), matrix.shape)
    offsets = matrix.indptr.astype(np.int64)
    arrays.check_offsets(Sparse(offsets, matrix.indices, matrix.data, None, None), matrix.shape[0])
    is_wide = matrix.data.dtype == np.float64
    chances = matrix.data if is_wide else probabilities("transitions", matrix.data)
    return find_blocks(offsets, matrix.indices, chances, n_states) or copied_rows(matrix)


def afterstate_table(given: np.ndarray) -> Lists:
    """The afterstates [S, A] with each repeated row held once, and -1 for a placeholder such as NaN."""
    n_states, n_actions = given.shape
    distinct = given[:1] if given.strides[0] == 0 else given
    require_memory(4 * distinct.size, f"the afterstates of {distinct.size:,} pairs", "make the model smaller")
    if distinct.dtype != np.int64 or not distinct.flags.c_contiguous:
        is_ready = distinct.dtype == np.int32 and distinct.flags.c_contiguous
        distinct = distinct if is_ready else successors("afterstates", distinct)
    firsts = np.empty(len(distinct), np.int64)
    _find_equal_rows(read_only(distinct), np.full(4 * len(distinct), -1), firsts)
    kept, kinds = np.unique(firsts, return_inverse=True)
    values = successors("afterstates", distinct if len(kept) == len(distinct) else distinct[kept])
    return Lists(np.broadcast_to(kinds, n_states) * n_actions, values.ravel())


@kernel
def _find_equal_rows(table: np.ndarray, seen: np.ndarray, firsts: np.ndarray) -> None:
    """For each row, an earlier equal one or else itself. `seen` is a hash table, keyed by a sample of a row."""
    n_columns = table.shape[1]
    for row in range(len(table)):
        key = uint64(0)
        for part in range(4):
            key = (key + uint64(table[row, (n_columns - 1) * part // 3])) * uint64(0x9E3779B97F4A7C15)
        firsts[row] = row
        for attempt in range(4):
            slot = ((key >> uint64(32)) + uint64(attempt)) % uint64(len(seen))
            other = seen[slot]
            if other < 0:
                seen[slot] = row
                break
            differences = 0
            for column in range(n_columns):
                differences += table[row, column] != table[other, column]
            if differences == 0:
                firsts[row] = other
                break
