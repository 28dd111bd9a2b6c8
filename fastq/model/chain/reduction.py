"""The long run of a chain by state reduction (Grassmann, Taksar and Heyman), which never subtracts.

States are removed, and the paths through them become transitions among the rest, until only one state of each closed
class is left. Going back, each state's share is the flow into it over its chance of leaving. So every share has a small
relative error, however periodic the chain is and however rarely it passes from one part to another.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from fastq.runtime.memory import require_memory

STUCK = 1e-280  # a chance of leaving that counts as none, so that its reciprocal cannot overflow
FEW_STATES = 150  # which are removed as a dense matrix, whatever its entries
DENSE_FROM = 1 / 16  # the share of nonzero entries
PANEL = 64  # states whose removal is applied to the others as one product of matrices
MANY_STATES = 600  # above which a dense matrix is not cheap
CHEAP_ROUNDS = 8  # the work that counts as cheap, in passes over the matrix


class _Round(NamedTuple):
    """Some states, with no transitions among them, that were removed together."""

    removed: np.ndarray
    kept: np.ndarray
    inflow: csr_array  # [kept, removed]: the chance of entering, over that of leaving


def reduced_limit(matrix: csr_array, start: np.ndarray, classes: np.ndarray, if_cheap: bool) -> np.ndarray | None:
    """The long-run shares from `start`, given each state's strongly connected component.

    With `if_cheap`, gives None as soon as removing states fills the matrix in, or has taken long.
    """
    states = np.arange(len(start))
    moves = vstack([_without_loops(matrix), csr_array(start[None])], format="csr")  # the last row is the start
    order = np.random.default_rng(0).random(len(start))
    rounds: list[_Round] = []
    budget = CHEAP_ROUNDS * moves.nnz if if_cheap else np.inf
    while len(states) > FEW_STATES:
        is_dense = moves.nnz >= DENSE_FROM * len(states) ** 2
        if is_dense and not (if_cheap and len(states) > MANY_STATES):
            break
        leaving = moves.sum(axis=1)[:-1]
        is_removed = _independent_states(moves[:-1], leaving > STUCK, order[states])
        if not is_removed.any():
            break
        removed = np.flatnonzero(is_removed)
        kept = np.flatnonzero(~is_removed)
        onward = diags_array(1 / leaving[removed]) @ moves[removed][:, kept]
        others = moves[np.append(kept, len(states))]
        entering = others[:, removed]
        n_paths = int(np.diff(onward.indptr)[entering.indices].sum())
        budget -= moves.nnz + n_paths
        is_shrinking = n_paths < entering.nnz + onward.nnz or moves.nnz < matrix.nnz / 4
        if budget < 0 or (if_cheap and not is_shrinking):
            return None
        require_memory(64 * (moves.nnz + n_paths), "the long run of this chain", "it mixes too slowly to iterate")
        moves = _without_loops(others[:, kept] + entering @ onward)
        rounds.append(_Round(states[removed], states[kept], entering[:-1] @ diags_array(1 / leaving[removed])))
        states = states[kept]

    shares = np.zeros(len(start))
    if (moves.sum(axis=1)[:-1] > STUCK).any():
        require_memory(20 * len(states) ** 2, "the long run of this chain", "it mixes too slowly to iterate")
        last, arrivals, shares[states] = _reduce_dense(moves.toarray(), classes[states])
    else:
        last = np.arange(len(states))
        arrivals = moves[[-1]].toarray()[0]
        shares[states] = 1
    if len(np.unique(classes[states[last]])) < len(last):
        raise ValueError("this chain passes between its parts too rarely for float64 to tell how it shares its time")
    for removed, kept, inflow in reversed(rounds):
        shares[removed] = shares[kept] @ inflow
        _keep_in_range(shares, classes, shares[removed].max())
    weights = np.zeros(classes.max() + 1)
    closed = classes[states[last]]
    weights[closed] = arrivals / np.bincount(classes, shares)[closed]
    return shares * weights[classes]


def _without_loops(matrix: csr_array) -> csr_array:
    """Staying put changes how long a visit lasts, which the chance of leaving already tells."""
    sources = np.arange(matrix.shape[0], dtype=matrix.indices.dtype).repeat(np.diff(matrix.indptr))
    chances = matrix.data * (sources != matrix.indices)
    matrix = csr_array((chances, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)
    matrix.eliminate_zeros()
    return matrix


def _independent_states(moves: csr_array, can_leave: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The states, as bool [S], whose removal adds fewer paths than that of any neighbour. `order` breaks ties."""
    n_out = np.diff(moves.indptr)
    n_in = np.bincount(moves.indices, minlength=len(order))
    costs = np.where(can_leave, n_in * n_out.astype(float) + order, np.inf)
    sources = np.arange(len(order)).repeat(n_out)
    chosen = can_leave.copy()
    chosen[np.where(costs[sources] > costs[moves.indices], sources, moves.indices)] = False
    return chosen


def _keep_in_range(shares: np.ndarray, classes: np.ndarray, newest: float) -> None:
    """Rescale each class in place, before its shares can overflow. Those that vanish are negligible."""
    if newest > 1e10:
        largest = np.ones(classes.max() + 1)
        np.maximum.at(largest, classes, shares)
        shares /= largest[classes]


def _reduce_dense(moves: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states that are left, the chance of arriving in each from the last row, and all shares, not yet scaled.

    As in an LU factorisation, row k comes to hold where state k leads among later ones, and column k the flow into it.
    """
    n_states = moves.shape[1]
    states = np.arange(n_states)
    leaving = np.empty(n_states)
    n_removable = n_states
    k = first = 0
    while k < n_removable:  # each round removes a state, or puts one that cannot leave at the end
        panel = slice(first, k)
        later = slice(k + 1, None)
        row = moves[k, later] + moves[k, panel] @ moves[panel, later]
        leaving[k] = row.sum()
        if leaving[k] > STUCK:
            moves[later, k] += moves[later, panel] @ moves[panel, k]
            moves[k, later] = row / leaving[k]
            k += 1
        else:
            n_removable -= 1
            swapped = [k, n_removable]
            moves[swapped] = moves[swapped[::-1]]
            moves[:, swapped] = moves[:, swapped[::-1]]
            states[swapped] = states[swapped[::-1]]
        if k - first == PANEL or k == n_removable:
            moves[k:, k:] += moves[k:, first:k] @ moves[first:k, k:]
            first = k

    shares = np.ones(n_states)
    labels = classes[states]
    for k in reversed(range(n_removable)):
        shares[k] = shares[k + 1 :] @ moves[k + 1 : -1, k] / leaving[k]
        _keep_in_range(shares[k:], labels[k:], shares[k])
    return states[n_removable:], moves[-1, n_removable:], shares[np.argsort(states)]
