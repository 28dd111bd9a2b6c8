"""Copying a caller's arrays into a list of pairs. Shapes are checked here, and values in pair_building.py."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastq.io.numbers import floats, indices, is_sparse, numbers, probabilities
from fastq.io.tables import MAX_STATES, Outcomes
from fastq.model import arrays
from fastq.model.names import Names
from fastq.model.options import TOO_MANY_PAIRS, allowed_matrix
from fastq.model.pairs import Inspected, Lists, Pairs, listed_pairs
from fastq.model.shared_rows import Rows
from fastq.model.storage import Sparse
from fastq.runtime.memory import require_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

MANY_PAIRS = 2**22  # S·A, below which a table of all pairs costs little
FEW_LISTED = 1 / 8  # the share of all pairs below which only those that exist are held
BYTES_A_STATE = 64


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
    n_bytes = BYTES_A_STATE * n_states + 4 * n_actions
    require_memory(n_bytes, what, "make it smaller, and number both from 0 without gaps")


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
    rows = copied_rows(chances)
    if is_sparse(rewards) and rewards.shape == matrix.shape:
        paid = _rows_numbered(rewards, keys)[rows.pairs(), rows.next_states]
        return of_allowed(allowed, np.zeros(len(keys)), rows._replace(rewards=floats("rewards", paid)))
    table, by_state = reward_table(rewards, state_names, allowed.shape)
    return of_allowed(allowed, floats("rewards", table[states, actions]), rows)._replace(by_state=by_state)


def _rows_numbered(matrix: "sparray", keys: np.ndarray) -> "csr_array":
    """The rows with these rising numbers, of a matrix that may have too many rows for an offset each."""
    from scipy.sparse import csr_array

    entries = matrix.tocoo()
    is_wanted = np.isin(entries.row, keys)
    cells = np.searchsorted(keys, entries.row[is_wanted]), entries.col[is_wanted]
    return csr_array((entries.data[is_wanted], cells), (len(keys), matrix.shape[1]))


def of_allowed(allowed: "csr_array", rewards: np.ndarray, rows: Rows, table: Lists | None = None) -> PairDynamics:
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
    return of_allowed(allowed, found.rewards.ravel(), found.storage)._replace(by_state=by_state)


def from_next_states(
    next_states: object, rewards: object, terminated: object, options: Mapping[str, object]
) -> arrays.Dynamics | PairDynamics:
    targets = numbers("next_states", next_states)
    if targets.ndim != 2 or (allowed := few_allowed(options, *targets.shape)) is None:
        return arrays.from_next_states(targets, rewards, terminated, options.get("state_names"))
    ends = None if terminated is None else numbers("terminated", terminated)[..., None]
    sure = np.broadcast_to(1.0, (*targets.shape, 1))
    return from_successors(targets[..., None], sure, rewards, ends, {**options, "allowed": allowed})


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


def copied_rows(matrix: "csr_array") -> Sparse:
    next_states = indices("transitions.indices", matrix.indices)
    return Sparse(matrix.indptr.astype(np.int64), next_states, probabilities("transitions", matrix.data), None, None)
