"""Rearranging the arrays of pymdptoolbox, MATLAB and QuantEcon into those that `MDP` takes."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fastq.io.numbers import Matrix, is_dict, is_sparse, numbers
from fastq.io.tables import Imported, Outcomes
from fastq.runtime.memory import require_memory

if TYPE_CHECKING:
    from quantecon.markov import DiscreteDP

Matrices: TypeAlias = "Matrix | Sequence[Matrix] | Mapping[Hashable, Matrix]"


def read_mdptoolbox(P: Matrices, R: Matrices) -> tuple[Matrix, Matrices, list[Hashable] | None]:
    """Transitions and rewards with the state first, where pymdptoolbox has the action; and the actions' names."""
    actions = None
    if is_dict(P):
        actions = sorted(P) if all(isinstance(key, Integral) for key in P) else list(P)  # type: ignore[type-var]
        P = [P[action] for action in actions]
    P = _action_first(P)
    expected = "P must be an array [A, S, S], or a list, dict or cell array of A matrices [S, S]"
    if not _is_list(P) and (is_sparse(P) or len(_shape(P)) != 3):
        raise ValueError(f"{expected}, not of shape {list(_shape(P))}")
    matrices = _items("P", P)
    shapes = {matrix.shape for matrix in matrices}
    if len(shapes) != 1 or matrices[0].shape != matrices[0].shape[:1] * 2 or not matrices[0].ndim:
        raise ValueError(f"{expected}, but its items have shapes {sorted(shapes)[:3]}; T[s, a, s'] goes to MDP itself")
    sparse = any(map(is_sparse, matrices))
    if is_dict(R):
        R = _from_dict(R, actions, len(matrices))
    rewards = _rewards(_action_first(R), matrices[0].shape[0], len(matrices), sparse)
    action_names = None if actions == list(range(len(matrices))) else actions
    return _interleaved(matrices, sparse), rewards, action_names


def _from_dict(R: Mapping[Hashable, Matrix], actions: list[Hashable] | None, n_actions: int) -> Matrices:
    """A dict of numbers goes by state, and stays. One of arrays with the keys of P goes by action."""
    if all(np.ndim(item) == 0 for item in R.values()):
        return R
    if actions is not None and R.keys() == set(actions):
        return [R[action] if is_sparse(R[action]) else np.atleast_2d(R[action]) for action in actions]
    if R.keys() == set(range(len(R))):
        return [R[key] for key in range(len(R))]
    raise ValueError(f"R is a dict of arrays, so it needs the keys of P, one for each of its {n_actions} actions")


def _action_first(value: Matrices) -> Matrices:
    """MATLAB's forms as pymdptoolbox's: a row or column of cells as a list, and [S, S, A] as [A, S, S]."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object and value.size and np.ndim(value.flat[0]):
        return list(value.flat) if value.size in value.shape else value
    if value.ndim == 3 and value.shape[0] == value.shape[1] != value.shape[2]:
        return np.moveaxis(value, 2, 0)
    return value


def _rewards(R: Matrices, n_states: int, n_actions: int, sparse: bool) -> Matrices:
    expected = f"R must have shape [S], [S, A] or [A, S, S], with S = {n_states} and A = {n_actions}"
    if is_dict(R):
        return R
    if not _is_list(R) and len(shape := _shape(R)) < 3:
        if shape == (n_states, n_actions):
            return _dense(R)
        if shape in ((n_states,), (n_states, 1), (1, n_states)):
            return _dense(R).ravel()
        raise ValueError(f"{expected}, not {list(shape)}")

    items = _items("R", R)
    shapes = {item.shape for item in items}
    if len(items) == n_actions and shapes == {(n_states, n_states)}:
        return _interleaved(items, sparse)
    if len(items) == n_actions and shapes <= {(n_states,), (n_states, 1), (1, n_states)}:
        rewards = np.stack([_dense(item).ravel() for item in items], axis=1)
        if shapes == {(n_actions,)} and not np.array_equal(rewards, rewards.T):
            raise ValueError(
                "with as many states as actions, a list of lists R could be [S, A] or [A, S]; give an array [S, A]"
            )
        return rewards
    if len(items) == n_states and shapes in ({()}, {(n_actions,)}):
        return np.array(items)
    raise ValueError(f"{expected}, but it has {len(items)} items of shapes {sorted(shapes)[:3]}")


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)


def _items(name: str, value: Matrices) -> list[np.ndarray]:
    """Some may be SciPy's sparse arrays."""
    return [item if is_sparse(item) else numbers(name, item) for item in value]  # type: ignore[union-attr]


def _shape(value: object) -> tuple[int, ...]:
    return value.shape if is_sparse(value) else np.asarray(value).shape


def _dense(matrix: object) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else numbers("R", matrix)


def _interleaved(matrices: list[np.ndarray], sparse: bool) -> Matrix:
    """One matrix for each action, as a sparse matrix with row s*A + a or as an array [S, A, S]."""
    if not sparse:
        shape = [len(matrices), *matrices[0].shape]
        require_memory(16 * math.prod(shape), f"matrices of shape {shape}", "give them as sparse matrices")
        return np.stack([_dense(matrix) for matrix in matrices], axis=1)
    import scipy.sparse

    stacked = scipy.sparse.vstack([scipy.sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]


def read_quantecon(
    ddp: "DiscreteDP", is_mostly_empty: Callable[[int, int, int], bool]
) -> tuple[Matrix, np.ndarray, dict[str, object]] | Imported:
    """Transitions, rewards and names; or outcomes, if so many pairs of so many states and actions are few."""
    if not all(hasattr(ddp, name) for name in ("R", "Q", "beta", "s_indices", "a_indices")):
        raise ValueError(f"expected a quantecon.markov.DiscreteDP, not {type(ddp).__name__}")
    action_values = getattr(ddp, "action_values", None)
    options: dict[str, object] = {
        "state_names": _names(getattr(ddp, "state_values", None)),
        "action_names": _names(action_values),
    }
    if ddp.s_indices is None:
        return ddp.Q, ddp.R, options

    import scipy.sparse

    n_states = ddp.Q.shape[1]
    n_actions = int(ddp.a_indices.max()) + 1 if action_values is None else len(action_values)
    if is_mostly_empty(len(ddp.s_indices), n_states, n_actions):
        return Imported(_outcomes_of_pairs(ddp), n_states, n_actions, options)
    require_memory(48 * n_states * n_actions, f"{n_states:,} states by {n_actions:,} actions", "number actions from 0")
    rewards = np.full((n_states, n_actions), -np.inf)
    rewards[ddp.s_indices, ddp.a_indices] = ddp.R
    listed = scipy.sparse.coo_array(ddp.Q)
    pairs = ddp.s_indices.astype(np.int64) * n_actions + ddp.a_indices
    transitions = scipy.sparse.csr_array((listed.data, (pairs[listed.row], listed.col)), (rewards.size, n_states))
    return transitions, rewards, options


def _outcomes_of_pairs(ddp: "DiscreteDP") -> Outcomes:
    import scipy.sparse

    listed = scipy.sparse.csr_array(ddp.Q)
    lengths = np.diff(listed.indptr)
    # A pair with no successor keeps one of chance 0, so that it is a fault and not a forbidden action.
    places = listed.indptr[:-1][lengths == 0]
    next_states, chances = (np.insert(column, places, 0) for column in (listed.indices, listed.data))
    state, action, reward = (np.repeat(x, np.maximum(lengths, 1)) for x in (ddp.s_indices, ddp.a_indices, ddp.R))
    return Outcomes.of(state, action, next_states, chances, reward, np.zeros(len(state), bool))


def _names(values: np.ndarray | None) -> list[Hashable] | None:
    """The values as names, if they can serve: QuantEcon lets them repeat."""
    if values is None:
        return None
    names = values.tolist() if values.ndim == 1 else list(map(tuple, values.reshape(len(values), -1).tolist()))
    return names if len(set(names)) == len(names) else None
