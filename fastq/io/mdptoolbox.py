"""Rearranging pymdptoolbox's arrays, which put the action first, into fastq's, which put the state first."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from fastq.io.numbers import is_sparse, numbers


def read_mdptoolbox(P: Any, R: Any) -> tuple[Any, Any, dict[str, list[Hashable]]]:
    """Transitions, rewards and options as `MDP` takes them."""
    options = {}
    actions = _ordered_keys(P) if _is_dict(P) else None
    if actions is not None:
        P = [P[action] for action in actions]
        options = {} if actions == list(range(len(actions))) else {"action_names": actions}
    P = _action_first(P)
    expected = "P must be an array [A, S, S], or a list, dict or cell array of A matrices [S, S]"
    if not _is_list(P) and (is_sparse(P) or np.ndim(P) != 3):
        raise ValueError(f"{expected}, not of shape {list(np.shape(P))}")
    matrices = _items("P", P)
    shapes = {matrix.shape for matrix in matrices}
    if len(shapes) != 1 or matrices[0].shape != matrices[0].shape[:1] * 2 or not matrices[0].ndim:
        raise ValueError(f"{expected}, but its items have shapes {sorted(shapes)[:3]}; T[s, a, s'] goes to MDP itself")
    sparse = any(map(is_sparse, matrices))
    if _is_dict(R):
        R = _from_dict(R, actions, len(matrices))
    rewards = _rewards(_action_first(R), matrices[0].shape[0], len(matrices), sparse)
    return _interleaved(matrices, sparse), rewards, options


def _ordered_keys(mapping: Mapping) -> list[Hashable]:
    return sorted(mapping) if all(isinstance(key, Integral) for key in mapping) else list(mapping)


def _from_dict(R: Mapping, actions: list[Hashable] | None, n_actions: int) -> Mapping | list[Any]:
    """A dict of numbers goes by state, and stays. One of arrays with the keys of P goes by action."""
    if all(np.ndim(item) == 0 for item in R.values()):
        return R
    if actions is not None and R.keys() == set(actions):
        return [R[action] if is_sparse(R[action]) else np.atleast_2d(R[action]) for action in actions]
    if R.keys() == set(range(len(R))):
        return [R[key] for key in range(len(R))]
    raise ValueError(f"R is a dict of arrays, so it needs the keys of P, one for each of its {n_actions} actions")


def _action_first(value: Any) -> Any:
    """MATLAB's forms as pymdptoolbox's: a row or column of cells as a list, and [S, S, A] as [A, S, S]."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object and value.size and np.ndim(value.flat[0]):
        return list(value.flat) if value.size in value.shape else value
    if value.ndim == 3 and value.shape[0] == value.shape[1] != value.shape[2]:
        return np.moveaxis(value, 2, 0)
    return value


def _rewards(R: Any, n_states: int, n_actions: int, sparse: bool) -> Any:
    expected = f"R must have shape [S], [S, A] or [A, S, S], with S = {n_states} and A = {n_actions}"
    if _is_dict(R):
        return R
    if not _is_list(R) and np.ndim(R) < 3:
        if np.shape(R) in ((n_states, 1), (1, n_states)) and np.shape(R) != (n_states, n_actions):
            return np.ravel(_dense(R))
        if np.shape(R) not in ((n_states,), (n_states, n_actions)):
            raise ValueError(f"{expected}, not {list(np.shape(R))}")
        return R.toarray() if is_sparse(R) else R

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


def _is_dict(value: object) -> bool:
    return isinstance(value, Mapping) and not is_sparse(value)  # SciPy's DOK matrices are dicts


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)


def _items(name: str, value: Any) -> list[Any]:
    return [item if is_sparse(item) else numbers(name, item) for item in value]


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else matrix


def _interleaved(matrices: list[Any], sparse: bool) -> Any:
    """One matrix for each action, as a sparse matrix with row s*A + a or as an array [S, A, S]."""
    if not sparse:
        return np.stack([_dense(matrix) for matrix in matrices], axis=1)
    import scipy.sparse

    stacked = scipy.sparse.vstack([scipy.sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]
