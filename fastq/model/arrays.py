"""Copying a caller's arrays into storage. Shapes are checked here, and values in rows.py."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastq.io.numbers import (
    flags,
    floats,
    indices,
    is_dict,
    is_sparse,
    numbers,
    probabilities,
    require,
    successors,
    unrepeated,
)
from fastq.io.tables import MAX_STATES, Outcomes
from fastq.model.names import Names
from fastq.model.rows import FORBIDDEN
from fastq.model.storage import Dense, Sparse, offsets_of
from fastq.runtime.memory import require_memory

if TYPE_CHECKING:
    from scipy.sparse import sparray

SPARSE_BELOW = 0.25  # the share of nonzero entries under which following indices beats streaming the tensor
BYTES_A_PAIR = 32  # at the peak of building, when the input and its copy both exist
BYTES_AN_OUTCOME = 40
BYTES_A_COPIED_OUTCOME = 14  # its successor and its chance, and the marks of the checks
SHARING_HINT = "where pairs share their outcomes, MDP.from_afterstates holds those once"
TOOLBOX_HINT = "for P[a, s, s'], or one matrix for each action, use MDP.from_mdptoolbox"


class Dynamics(NamedTuple):
    """A model's arrays, before they meet its options."""

    storage: Dense | Sparse
    rewards: np.ndarray  # [S, A]; where the storage has one for each outcome, 0, or -inf for a forbidden pair
    row_flags: np.ndarray | None = None  # what rows.inspect found, if these arrays have been through it
    ended: np.ndarray | None = None  # bool [S]: states that are terminal whatever the options say
    locate: Callable[[int, int], str] | None = None  # where in its file a state and action are, for an error
    inferred: np.ndarray | None = None  # bool [S]: states in the option `terminal` that nobody called terminal
    by_state: bool = False  # whether the rewards were given as [S]
    given_successors: np.ndarray | None = None  # before they were narrowed to int32, for an error

    def marked_rewards(self) -> np.ndarray:
        """A copy of the rewards as they were before inspection, with -inf where that forbids a pair."""
        if self.row_flags is None:
            return self.rewards.copy()
        return np.where(self.row_flags & FORBIDDEN, -np.inf, self.rewards)


def from_transitions(transitions: object, rewards: object, state_names: object) -> Dynamics:
    if is_dict(transitions):
        raise ValueError(
            "transitions must be an array [S, A, S], not a dict; MDP.from_mdptoolbox takes a matrix for each action, "
            "and MDP.from_gymnasium a table P[state][action] of outcomes"
        )
    if is_sparse(transitions):
        return _from_matrix(transitions, rewards, state_names)
    is_cells = isinstance(transitions, np.ndarray) and transitions.dtype == object and transitions.ndim < 3
    if is_cells and any(np.ndim(cell) == 2 for cell in np.asarray(transitions).flat):
        raise ValueError(f"transitions must be one array [S, A, S], not an array of matrices; {TOOLBOX_HINT}")
    if isinstance(transitions, list | tuple) and any(map(is_sparse, transitions)):
        raise ValueError(f"sparse transitions must be one matrix of shape (S*A, S); {TOOLBOX_HINT}")
    tensor = numbers("transitions", transitions)
    if tensor.ndim != 3 or tensor.shape[0] != tensor.shape[2]:
        hint = f"; {TOOLBOX_HINT}" if tensor.ndim == 3 and tensor.shape[1] == tensor.shape[2] else ""
        raise ValueError(f"transitions must have shape [S, A, S], not {list(tensor.shape)}{hint}")
    n_states, n_actions, _ = tensor.shape
    check_size(n_states, n_actions)
    if 0 in tensor.strides:  # a broadcast tensor takes no memory until it is copied
        n_entries = np.count_nonzero(unrepeated(tensor)) * (tensor.size / unrepeated(tensor).size)
        n_bytes = tensor.size + min(8 * tensor.size, BYTES_AN_OUTCOME * n_entries)
        require_memory(n_bytes, f"transitions of shape {list(tensor.shape)}", SHARING_HINT)
    by_pair, by_outcome, by_state = _split_rewards(rewards, state_names, tensor.shape, "[S, A, S]")

    kept = tensor != 0
    if by_outcome is not None:
        _keep_own_rewards(by_pair, by_outcome, ~kept.any(axis=2))
        kept |= by_outcome == -np.inf
    if np.count_nonzero(kept) >= SPARSE_BELOW * kept.size:
        paid = None if by_outcome is None else floats("rewards", by_outcome)
        return Dynamics(Dense(probabilities("transitions", tensor), paid), by_pair, by_state=by_state)
    return Dynamics(sparse_from_tensor(tensor, by_outcome, kept), by_pair, by_state=by_state)


def sparse_from_tensor(tensor: np.ndarray, rewards: np.ndarray | None, kept: np.ndarray) -> Sparse:
    places = np.flatnonzero(kept)
    return Sparse(
        np.searchsorted(places, np.arange(0, tensor.size + 1, len(tensor))),
        (places % len(tensor)).astype(np.int32),
        probabilities("transitions", tensor[kept]),
        None if rewards is None else rewards[kept].astype(np.float64, copy=False),
        None,
    )


def shape_of_matrix(matrix: "sparray") -> tuple[int, int]:
    """The states and the actions of sparse transitions."""
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.shape[0] % matrix.shape[1]:
        raise ValueError(f"sparse transitions must have shape (S*A, S), with row s*A + a, not {matrix.shape}")
    return matrix.shape[1], matrix.shape[0] // matrix.shape[1]


def _from_matrix(matrix: "sparray", rewards: object, state_names: object) -> Dynamics:
    n_states, n_actions = shape_of_matrix(matrix)
    check_size(n_states, n_actions)
    matrix = matrix.tocsr()
    offsets = matrix.indptr.astype(np.int64)
    next_states = indices("transitions.indices", matrix.indices)
    storage = Sparse(offsets, next_states, probabilities("transitions", matrix.data), None, None)
    check_offsets(storage, n_states * n_actions)

    shape = n_states, n_actions, n_states
    if is_sparse(rewards):
        if rewards.shape != matrix.shape:
            raise ValueError(f"sparse rewards must have the shape of transitions, {matrix.shape}, not {rewards.shape}")
        by_pair, by_outcome, by_state = _Rewards(np.zeros(shape[:2]), rewards.tocsr())
    else:
        by_pair, by_outcome, by_state = _split_rewards(rewards, state_names, shape, "[S, A, S]")
        if by_outcome is not None:
            _keep_own_rewards(by_pair, by_outcome, np.diff(offsets).reshape(by_pair.shape) == 0)
    if by_outcome is not None and len(next_states):
        storage = storage._replace(rewards=rewards_of_outcomes(storage, by_outcome))
    return Dynamics(storage, by_pair, by_state=by_state)


def rewards_of_outcomes(storage: Sparse, by_outcome: np.ndarray) -> np.ndarray:
    """Each outcome's entry in an array [S, A, S], or in a sparse matrix (S*A, S)."""
    pairs = (storage.pairs(),) if is_sparse(by_outcome) else np.divmod(storage.pairs(), by_outcome.shape[1])
    return floats("rewards", by_outcome[*pairs, storage.next_states.clip(0, by_outcome.shape[-1] - 1)]).ravel()


def from_successors(
    next_states: object, chances: object, rewards: object, terminated: object, state_names: object
) -> Dynamics:
    given = numbers("next_states", next_states)
    shape = given.shape
    if len(shape) != 3 or shape[2] == 0:
        raise ValueError(f"next_states must have shape [S, A, K], not {list(shape)}; for [S, A] use MDP.deterministic")
    check_size(*shape[:2])
    by_pair, by_outcome, by_state = _split_rewards(rewards, state_names, shape, "[S, A, K]")
    bytes_per_outcome = BYTES_A_COPIED_OUTCOME + (0 if by_outcome is None else 8)
    n_bytes = given.size * bytes_per_outcome + shape[0] * shape[1] * BYTES_A_PAIR
    require_memory(n_bytes, f"{shape[0]:,} states by {shape[1]:,} actions by {shape[2]:,} outcomes", SHARING_HINT)
    targets = successors("next_states", given)
    flat_chances = _flat("probabilities", chances, probabilities, shape)
    ends = None
    if terminated is not None:
        ends = numbers("terminated", terminated)
        if ends.dtype != bool and ends.shape == shape:
            ends = np.where(flat_chances.reshape(shape) == 0, 0, ends)
        ends = _flat("terminated", ends, flags, shape)
    paid = None if by_outcome is None else floats("rewards", by_outcome).ravel()
    storage = Sparse(np.arange(0, targets.size + 1, shape[2]), targets.ravel(), flat_chances, paid, ends)
    return Dynamics(storage, by_pair, by_state=by_state, given_successors=given)


def from_next_states(next_states: object, rewards: object, terminated: object, state_names: object) -> Dynamics:
    targets = numbers("next_states", next_states)
    if targets.ndim != 2:
        raise ValueError(f"next_states must have shape [S, A], not {list(targets.shape)}")
    n_states, n_actions = targets.shape
    check_size(n_states, n_actions)
    if is_sparse(rewards) and rewards.shape == targets.shape:
        rewards = rewards.toarray()
    paid = numbers("rewards", listed(rewards, state_names, n_states))
    if paid.shape == (n_states, n_actions, n_states):
        places = successors("next_states", targets)[..., None]
        is_state = (places >= 0) & (places < n_states)
        common = np.full((n_states, n_actions), np.nan)
        _keep_own_rewards(common, paid, ~is_state[..., 0])
        paid = np.where(is_state, np.take_along_axis(paid, places * is_state, 2), common[..., None])
    ends = None if terminated is None else numbers("terminated", terminated)[..., None]
    return from_successors(targets[..., None], np.broadcast_to(1.0, (n_states, n_actions, 1)), paid, ends, None)


def sorted_outcomes(outcomes: Outcomes, n_states: int, n_actions: int) -> tuple[np.ndarray, Sparse]:
    """The row, s*A + a, of each outcome in rising order, and a copy of the outcomes as one long row."""
    for name, count in ("state", n_states), ("action", n_actions):
        require(name, outcomes[name], (outcomes[name] >= 0) & (outcomes[name] < count), f"from 0 to {count - 1}")
    pairs = outcomes.state.astype(np.int64) * n_actions + outcomes.action
    order = slice(None) if (pairs[:-1] <= pairs[1:]).all() else _stable_order(pairs)
    return pairs[order], Sparse(
        np.array([0, len(pairs)]),
        successors("next_state", outcomes.next_state[order]),
        probabilities("probability", outcomes.probability[order]),
        floats("reward", outcomes.reward[order]),
        flags("terminated", outcomes.terminated[order]),
    )


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """Sorting the keys with their places in the low bits is ten times as quick as a stable `argsort`."""
    place_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + place_bits > 63:
        return np.argsort(keys, kind="stable")
    packed = keys << place_bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << place_bits) - 1
    return packed


def from_sorted_outcomes(pairs: np.ndarray, storage: Sparse, n_states: int, n_actions: int) -> Dynamics:
    check_size(n_states, n_actions)
    counts = np.bincount(pairs, minlength=n_states * n_actions)
    rewards = np.where(counts > 0, 0, -np.inf).reshape(n_states, n_actions)
    return Dynamics(storage._replace(offsets=offsets_of(counts)), rewards)


def check_counts(n_states: int, n_actions: int) -> None:
    if not (0 < n_states <= MAX_STATES and n_actions > 0):
        raise ValueError(
            f"a model needs 1 to {MAX_STATES:,} states and at least one action, not {n_states:,} and {n_actions:,}"
        )


def check_size(n_states: int, n_actions: int, outcomes_a_pair: float = 0) -> None:
    """Refuse a model that cannot be built, before anything is allocated for it."""
    check_counts(n_states, n_actions)
    what = f"a model of {n_states:,} states and {n_actions:,} actions"
    n_bytes = n_states * n_actions * (BYTES_A_PAIR + BYTES_AN_OUTCOME * outcomes_a_pair)
    require_memory(n_bytes, what, "make it smaller, and number both from 0 without gaps")


def check_offsets(storage: Sparse, n_pairs: int) -> None:
    """Kernels follow offsets unchecked, so those from outside must stay within the columns."""
    offsets, *columns = storage
    if not (
        offsets.shape == (n_pairs + 1,)
        and offsets[0] == 0
        and (offsets[:-1] <= offsets[1:]).all()
        and all(column is None or column.shape == (offsets[-1],) for column in columns)
    ):
        raise ValueError("the sparse transitions are damaged: their row offsets do not fit their entries")


class _Rewards(NamedTuple):
    by_pair: np.ndarray
    by_outcome: np.ndarray | None = None
    by_state: bool = False


def _split_rewards(rewards: object, state_names: object, shape: tuple[int, ...], shape_name: str) -> _Rewards:
    if is_sparse(rewards):
        raise ValueError("rewards may be a sparse matrix only where transitions are; use rewards.toarray()")
    given = numbers("rewards", listed(rewards, state_names, shape[0]))
    by_pair = np.zeros(shape[:2])
    if given.shape == shape:
        return _Rewards(by_pair, given)
    if given.shape not in (shape[:1], shape[:2]):
        hint = "; it may need transposing" if given.shape == shape[1::-1] else ""
        raise ValueError(
            f"rewards must have shape [S] = {list(shape[:1])}, [S, A] = {list(shape[:2])} or "
            f"{shape_name} = {list(shape)}, not {list(given.shape)}{hint}"
        )
    by_pair[:] = given.reshape(shape[0], -1)
    return _Rewards(by_pair, by_state=given.ndim == 1)


def listed(rewards: object, state_names: object, n_states: int) -> object:
    """Rewards that are a dict by state as a list, and others as they are."""
    return Names("state", state_names, n_states).in_order("rewards", rewards) if is_dict(rewards) else rewards


def _keep_own_rewards(by_pair: np.ndarray, by_outcome: np.ndarray, is_empty: np.ndarray) -> None:
    """A terminal state's own reward may stand in a row that has no outcomes, the same for every successor."""
    unused = by_outcome[..., : unrepeated(by_outcome).shape[-1]][is_empty]
    by_pair[is_empty] = np.where((unused == unused[:, :1]).all(axis=1), unused[:, 0], by_pair[is_empty])


def require_shape_of_successors(name: str, array: np.ndarray, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape of next_states, {list(shape)}, not {list(array.shape)}")


def _flat(name: str, given: object, convert: Callable[[str, object], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    array = numbers(name, given)
    require_shape_of_successors(name, array, shape)
    return convert(name, array).ravel()
