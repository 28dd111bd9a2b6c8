"""Rearranging pymdptoolbox's arrays, which put the action first, into fastq's, which put the state first."""

from typing import Any

import numpy as np

from fastq.formats.numbers import is_sparse, numbers


def read_mdptoolbox(P: Any, R: Any) -> tuple[Any, Any]:
    """Transitions and rewards as `MDP` takes them."""
    expected = "P must be an array [A, S, S], or a list of A matrices [S, S]"
    if not _is_list(P) and (is_sparse(P) or np.ndim(P) != 3):
        raise ValueError(f"{expected}, not of shape {list(np.shape(P))}")
    matrices = _items("P", P)
    shapes = {matrix.shape for matrix in matrices}
    if len(shapes) != 1 or matrices[0].shape != matrices[0].shape[:1] * 2 or not matrices[0].ndim:
        raise ValueError(f"{expected}, but its items have shapes {sorted(shapes)}; T[s, a, s'] goes to MDP itself")
    sparse = any(map(is_sparse, matrices))
    return _interleaved(matrices, sparse), _rewards(R, matrices[0].shape[0], len(matrices), sparse)


def _rewards(R: Any, n_states: int, n_actions: int, sparse: bool) -> Any:
    expected = f"R must have shape [S], [S, A] or [A, S, S], with S = {n_states} and A = {n_actions}"
    if not _is_list(R) and np.ndim(R) < 3:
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
    raise ValueError(f"{expected}, but it has {len(items)} items of shapes {sorted(shapes)}")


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
