"""Copying a caller's arrays into a list of pairs. Shapes are checked here, and values in pair_building.py."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numba import uint64

from fastq.compiler.jit import kernel
from fastq.io.numbers import floats, indices, is_sparse, numbers, probabilities, require, successors, unrepeated
from fastq.io.tables import MAX_STATES, Outcomes
from fastq.model import arrays
from fastq.model.names import Names
from fastq.model.options import TOO_MANY_PAIRS, allowed_matrix, distributions
from fastq.model.pairs import Inspected, Lists, Pairs, all_pairs, listed_pairs
from fastq.model.shared_rows import Blocks, Rows, find_blocks, one_block
from fastq.model.storage import Sparse, offsets_of
from fastq.runtime.memory import read_only, require_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

MANY_PAIRS = 2**22  # S·A, below which a table of all pairs costs little
FEW_LISTED = 1 / 8  # the share of all pairs below which only those that exist are held
CHUNK = 32  # rewards that are compared as a few vectors
BYTES_A_STATE = 64
BYTES_A_GIVEN_PAIR = 18  # its reward and mark, and the copy of the reward


class PairDynamics(NamedTuple):
    """As `arrays.Dynamics`, for a list of pairs. A reward of -inf forbids its pair."""

    pairs: Pairs
    inspected: Inspected | None = None
    ended: np.ndarray | None = None
    locate: Callable[[int, int], str] | None = None
    inferred: np.ndarray | None = None
    by_state: bool = False
    given_afterstates: np.ndarray | None = None  # before they were narrowed to int32, for an error


def is_mostly_empty(n_pairs: int, n_states: int, n_actions: int) -> bool:
    """Whether a model with so few pairs is better held as a list of them."""
    return n_states * n_actions >= MANY_PAIRS and n_pairs < FEW_LISTED * n_states * n_actions


def from_outcomes(outcomes: Outcomes, n_states: int, n_actions: int) -> arrays.Dynamics | PairDynamics:
    """A pair with no outcome is forbidden."""
    check_counts(n_states, n_actions)
    keys, storage = arrays.sorted_outcomes(outcomes, n_states, n_actions)
    if n_states * n_actions >= MANY_PAIRS:
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        if is_mostly_empty(len(firsts), n_states, n_actions):
            states, actions = np.divmod(keys[firsts], n_actions)
            rows = storage._replace(offsets=np.append(firsts, len(keys)))
            counts = np.bincount(states, minlength=n_states)
            return PairDynamics(listed_pairs(counts, actions, np.zeros(len(firsts)), rows, n_actions))
    return arrays.from_sorted_outcomes(keys, storage, n_states, n_actions)


def check_counts(n_states: int, n_actions: int) -> None:
    arrays.check_counts(n_states, n_actions)
    if n_actions > MAX_STATES:
        raise ValueError(f"a model may have at most {MAX_STATES:,} actions, not {n_actions:,}")
    what = f"a model of {n_states:,} states and {n_actions:,} actions"
    require_memory(
        BYTES_A_STATE * n_states + 4 * n_actions, what, "make it smaller, and number both from 0 without gaps"
    )


def few_allowed(options: Mapping[str, object], n_states: int, n_actions: int) -> "csr_array | None":
    """The option `allowed` as a sparse matrix, if only the few pairs that it lists should be read."""
    allowed = options.get("allowed")
    if not (is_sparse(allowed) or (isinstance(allowed, Mapping) and n_states * n_actions >= TOO_MANY_PAIRS)):
        return None
    check_counts(n_states, n_actions)
    states = Names("state", options.get("state_names"), n_states)
    matrix = allowed_matrix(allowed, states, Names("action", options.get("action_names"), n_actions))
    return matrix if is_mostly_empty(matrix.nnz, n_states, n_actions) else None


def from_transitions(
    transitions: object, rewards: object, options: Mapping[str, object]
) -> arrays.Dynamics | PairDynamics:
    if is_sparse(transitions):
        n_states, n_actions = arrays.shape_of_matrix(transitions)
        if (allowed := few_allowed(options, n_states, n_actions)) is not None:
            return _from_few_rows(transitions, rewards, allowed, options.get("state_names"))
    return arrays.from_transitions(transitions, rewards, options.get("state_names"))


def _from_few_rows(matrix: "sparray", rewards: object, allowed: "csr_array", state_names: object) -> PairDynamics:
    states, actions = allowed.nonzero()
    keys = states.astype(np.int64) * allowed.shape[1] + actions
    chances = _rows_numbered(matrix, keys)
    rows = _copied_rows(chances)
    if is_sparse(rewards) and rewards.shape == matrix.shape:
        paid = _rows_numbered(rewards, keys)[rows.pairs(), rows.next_states]
        return _of_allowed(allowed, np.zeros(len(keys)), rows._replace(rewards=floats("rewards", paid)))
    table, by_state = reward_table(rewards, state_names, allowed.shape)
    return _of_allowed(allowed, floats("rewards", table[states, actions]), rows)._replace(by_state=by_state)


def _rows_numbered(matrix: "sparray", keys: np.ndarray) -> "csr_array":
    """The rows with these rising numbers, of a matrix that may have too many rows for an offset each."""
    from scipy.sparse import csr_array

    entries = matrix.tocoo()
    is_wanted = np.isin(entries.row, keys)
    cells = np.searchsorted(keys, entries.row[is_wanted]), entries.col[is_wanted]
    return csr_array((entries.data[is_wanted], cells), (len(keys), matrix.shape[1]))


def _of_allowed(allowed: "csr_array", rewards: np.ndarray, rows: Rows, table: Lists | None = None) -> PairDynamics:
    return PairDynamics(listed_pairs(np.diff(allowed.indptr), allowed.indices, rewards, rows, allowed.shape[1], table))


def from_successors(
    next_states: object, chances: object, rewards: object, terminated: object, options: Mapping[str, object]
) -> arrays.Dynamics | PairDynamics:
    """Where few pairs are allowed only those are read, so the arrays may be broadcast to any size."""
    targets = numbers("next_states", next_states)
    state_names = options.get("state_names")
    if targets.ndim != 3 or (allowed := few_allowed(options, *targets.shape[:2])) is None:
        return arrays.from_successors(targets, chances, rewards, terminated, state_names)
    pairs = allowed.nonzero()
    arrays.check_size(allowed.nnz, 1, targets.shape[2])

    def read(name: str, given: object) -> np.ndarray:
        """As the arrays of a model with a state for each pair."""
        array = numbers(name, given)
        arrays.require_shape_of_successors(name, array, targets.shape)
        return array[pairs][:, None]

    by_state = False
    if not is_sparse(rewards) and np.ndim(rewards) == 3:  # type: ignore[arg-type]
        paid = read("rewards", rewards)
    else:
        table, by_state = reward_table(rewards, state_names, allowed.shape)
        paid = table[pairs][:, None]
    ends = None if terminated is None else read("terminated", terminated)
    found = arrays.from_successors(read("next_states", targets), read("probabilities", chances), paid, ends, None)
    assert isinstance(found.storage, Sparse)
    return _of_allowed(allowed, found.rewards.ravel(), found.storage)._replace(by_state=by_state)


def from_next_states(
    next_states: object, rewards: object, terminated: object, options: Mapping[str, object]
) -> arrays.Dynamics | PairDynamics:
    targets = numbers("next_states", next_states)
    if targets.ndim != 2 or (allowed := few_allowed(options, *targets.shape)) is None:
        return arrays.from_next_states(targets, rewards, terminated, options.get("state_names"))
    ends = None if terminated is None else numbers("terminated", terminated)[..., None]
    sure = np.broadcast_to(1.0, (*targets.shape, 1))
    return from_successors(targets[..., None], sure, rewards, ends, {**options, "allowed": allowed})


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
        pairs = _of_allowed(allowed, floats("rewards", paid[allowed.nonzero()]), rows, table).pairs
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


def reward_table(rewards: object, state_names: object, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """The rewards as an array or a sparse matrix [S, A], not copied; and whether they were given by state."""
    if is_sparse(rewards):
        from scipy.sparse import csr_array

        given = csr_array(rewards) if rewards.shape == shape else rewards
        numbers("rewards", np.zeros(0, given.dtype))
    else:
        given = numbers("rewards", arrays.listed(rewards, state_names, shape[0]))
        if given.shape == shape[:1]:
            return np.broadcast_to(given[:, None], shape), True
    if given.shape != shape:
        hint = "; it may need transposing" if given.shape == shape[::-1] else ""
        raise ValueError(
            f"rewards must have shape [S] = {list(shape[:1])} or [S, A] = {list(shape)}, not {list(given.shape)}{hint}"
        )
    return given, False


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
    return find_blocks(offsets, matrix.indices, chances, n_states) or _copied_rows(matrix)


def _copied_rows(matrix: "csr_array") -> Sparse:
    next_states = indices("transitions.indices", matrix.indices)
    return Sparse(matrix.indptr.astype(np.int64), next_states, probabilities("transitions", matrix.data), None, None)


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
