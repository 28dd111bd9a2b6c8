"""Copying a caller's arrays into storage. Shapes are checked here, and values in rows.py."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import flags, floats, indices, is_sparse, numbers, probabilities, require, successors
from fastq.io.tables import MAX_STATES, Outcomes
from fastq.model.names import Names
from fastq.model.options import in_order
from fastq.model.rows import BANNED
from fastq.model.storage import Dense, Sparse
from fastq.runtime.memory import require_memory

SPARSE_BELOW = 0.25  # the share of nonzero entries under which following indices beats streaming the tensor
BYTES_A_PAIR, BYTES_AN_OUTCOME = 32, 40  # while a model is built, when the input and its copy both exist
TOOLBOX_HINT = "for P[a, s, s'], or one matrix for each action, use MDP.from_mdptoolbox"


class Dynamics(NamedTuple):
    """A model's arrays, before they meet its options."""

    storage: Dense | Sparse
    rewards: np.ndarray  # [S, A]; where the storage has one for each outcome, 0, or -inf for a forbidden pair
    notes: np.ndarray | None = None  # what rows.inspect found, if these arrays have been through it
    ended: np.ndarray | None = None  # bool [S]: states that are terminal whatever the options say
    locate: Callable[[int, int], str] | None = None  # where in its file a state and action are, for an error
    inferred: np.ndarray | None = None  # bool [S]: states in the option `terminal` that nobody called terminal
    by_state: bool = False  # whether the rewards of the model's only action were given as [S]
    given_successors: np.ndarray | None = None  # before they were narrowed to int32, for an error

    def rewards_with_bans(self) -> np.ndarray:
        """A copy of the rewards as they were before inspection, with -inf where that forbids a pair."""
        return self.rewards.copy() if self.notes is None else np.where(self.notes & BANNED, -np.inf, self.rewards)


def from_transitions(transitions: Any, rewards: Any, state_names: Sequence[Hashable] | None) -> Dynamics:
    if isinstance(transitions, Mapping) and not is_sparse(transitions):
        raise ValueError(
            "transitions must be an array [S, A, S], not a dict; MDP.from_mdptoolbox takes a matrix for each action, "
            "and MDP.from_gymnasium a table P[state][action] of outcomes"
        )
    if is_sparse(transitions):
        return _from_matrix(transitions, _listed(rewards, state_names, transitions.shape[-1]))
    is_cells = isinstance(transitions, np.ndarray) and transitions.dtype == object and transitions.ndim < 3
    if is_cells and any(np.ndim(cell) == 2 for cell in transitions.flat):
        raise ValueError(f"transitions must be one array [S, A, S], not an array of matrices; {TOOLBOX_HINT}")
    if isinstance(transitions, list | tuple) and any(map(is_sparse, transitions)):
        raise ValueError(f"sparse transitions must be one matrix of shape (S*A, S); {TOOLBOX_HINT}")
    tensor = numbers("transitions", transitions)
    if tensor.ndim != 3 or tensor.shape[0] != tensor.shape[2]:
        hint = f"; {TOOLBOX_HINT}" if tensor.ndim == 3 and tensor.shape[1] == tensor.shape[2] else ""
        raise ValueError(f"transitions must have shape [S, A, S], not {list(tensor.shape)}{hint}")
    n_states, n_actions, _ = tensor.shape
    check_size(n_states, n_actions)
    rewards = _listed(rewards, state_names, n_states)
    by_pair, by_outcome = _split_rewards(rewards, tensor.shape, "[S, A, S]")

    kept = tensor != 0
    if by_outcome is not None:
        empty = ~kept.any(axis=2)  # a terminal state's own reward may stand in a row that has no outcomes
        unused = by_outcome[empty]
        by_pair[empty] = np.where((unused == unused[:, :1]).all(axis=1), unused[:, 0], 0)
        kept |= by_outcome == -np.inf
    by_state = _is_by_state(rewards, n_actions)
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


def _from_matrix(matrix: Any, rewards: Any) -> Dynamics:
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.shape[0] % matrix.shape[1]:
        raise ValueError(f"sparse transitions must have shape (S*A, S), with row s*A + a, not {matrix.shape}")
    n_states, n_actions = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
    check_size(n_states, n_actions)
    matrix = matrix.tocsr()
    offsets, next_states = matrix.indptr.astype(np.int64), indices("transitions.indices", matrix.indices)
    storage = Sparse(offsets, next_states, probabilities("transitions", matrix.data), None, None)
    check_offsets(storage, n_states * n_actions)

    if is_sparse(rewards):
        if rewards.shape != matrix.shape:
            raise ValueError(f"sparse rewards must have the shape of transitions, {matrix.shape}, not {rewards.shape}")
        by_pair, by_outcome = np.zeros((n_states, n_actions)), rewards.tocsr()
    else:
        by_pair, by_outcome = _split_rewards(rewards, (n_states, n_actions, n_states), "[S, A, S]")
    if by_outcome is not None and len(next_states):
        paid = by_outcome.reshape(matrix.shape)[storage.pairs(), next_states.clip(0, n_states - 1)]
        storage = storage._replace(rewards=floats("rewards", paid).ravel())
    return Dynamics(storage, by_pair, by_state=_is_by_state(rewards, n_actions))


def from_successors(
    next_states: Any, chances: Any, rewards: Any, terminated: Any, state_names: Sequence[Hashable] | None
) -> Dynamics:
    given = numbers("next_states", next_states)
    targets = successors("next_states", given)
    shape = targets.shape
    if len(shape) != 3 or shape[2] == 0:
        raise ValueError(f"next_states must have shape [S, A, K], not {list(shape)}; for [S, A] use MDP.deterministic")
    check_size(*shape[:2])
    rewards = _listed(rewards, state_names, shape[0])
    by_pair, by_outcome = _split_rewards(rewards, shape, "[S, A, K]")
    chances = _flat("probabilities", probabilities("probabilities", chances), shape)
    if terminated is not None:
        terminated = numbers("terminated", terminated)
        if terminated.dtype != bool and terminated.shape == shape:
            terminated = np.where(chances.reshape(shape) == 0, 0, terminated)
        terminated = _flat("terminated", flags("terminated", terminated), shape)
    paid = None if by_outcome is None else floats("rewards", by_outcome).ravel()
    storage = Sparse(np.arange(0, targets.size + 1, shape[2]), targets.ravel(), chances, paid, terminated)
    return Dynamics(storage, by_pair, by_state=_is_by_state(rewards, shape[1]), given_successors=given)


def from_next_states(
    next_states: Any, rewards: Any, terminated: Any, state_names: Sequence[Hashable] | None
) -> Dynamics:
    targets = numbers("next_states", next_states)
    if targets.ndim != 2:
        raise ValueError(f"next_states must have shape [S, A], not {list(targets.shape)}")
    n_states, n_actions = targets.shape
    paid = numbers("rewards", _listed(rewards, state_names, n_states))
    if paid.shape == (n_states, n_actions, n_states):
        places = successors("next_states", targets)[..., None]
        is_state = (places >= 0) & (places < n_states)
        paid = np.where(is_state, np.take_along_axis(paid, places * is_state, 2), np.nan)
    ends = None if terminated is None else numbers("terminated", terminated)[..., None]
    return from_successors(targets[..., None], np.broadcast_to(1.0, (n_states, n_actions, 1)), paid, ends, None)


def from_outcomes(outcomes: Outcomes, n_states: int, n_actions: int) -> Dynamics:
    check_size(n_states, n_actions)
    for name, count in ("state", n_states), ("action", n_actions):
        require(name, outcomes[name], (outcomes[name] >= 0) & (outcomes[name] < count), f"from 0 to {count - 1}")
    pairs = outcomes.state.astype(np.int64) * n_actions + outcomes.action
    order: Any = slice(None) if (pairs[:-1] <= pairs[1:]).all() else np.argsort(pairs, kind="stable")
    counts = np.bincount(pairs, minlength=n_states * n_actions)
    storage = Sparse(
        np.cumulative_sum(counts, include_initial=True),
        successors("next_state", outcomes.next_state[order]),
        probabilities("probability", outcomes.probability[order]),
        floats("reward", outcomes.reward[order]),
        flags("terminated", outcomes.terminated[order]),
    )
    return Dynamics(storage, np.where(counts > 0, 0, -np.inf).reshape(n_states, n_actions))


def check_size(n_states: int, n_actions: int, outcomes_a_pair: float = 0) -> None:
    """Refuse a model that cannot be built, before anything is allocated for it."""
    if not (0 < n_states <= MAX_STATES and n_actions > 0):
        raise ValueError(
            f"a model needs 1 to {MAX_STATES:,} states and at least one action, not {n_states:,} and {n_actions:,}"
        )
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


def _split_rewards(rewards: Any, shape: tuple[int, ...], shape_name: str) -> tuple[np.ndarray, np.ndarray | None]:
    if is_sparse(rewards):
        raise ValueError("rewards may be a sparse matrix only where transitions are; use rewards.toarray()")
    given, by_pair = numbers("rewards", rewards), np.zeros(shape[:2])
    if given.shape == shape:
        return by_pair, given
    if given.shape not in (shape[:1], shape[:2]):
        hint = "; it may need transposing" if given.shape == shape[1::-1] else ""
        raise ValueError(
            f"rewards must have shape [S] = {list(shape[:1])}, [S, A] = {list(shape[:2])} or "
            f"{shape_name} = {list(shape)}, not {list(given.shape)}{hint}"
        )
    by_pair[:] = given.reshape(shape[0], -1)
    return by_pair, None


def _listed(rewards: ArrayLike | Mapping, state_names: Sequence[Hashable] | None, n_states: int) -> ArrayLike:
    """Rewards in a dict by state, as a list."""
    if isinstance(rewards, Mapping) and not is_sparse(rewards):
        return in_order("rewards", rewards, Names("state", state_names, n_states))
    return rewards  # type: ignore[return-value]


def _is_by_state(rewards: ArrayLike, n_actions: int) -> bool:
    """With several actions the rewards themselves show whether they go by state; with one, only their shape does."""
    return n_actions == 1 and np.ndim(rewards) == 1


def _flat(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape of next_states, {list(shape)}, not {list(array.shape)}")
    return array.ravel()
