"""The long run and the visits of a chain whose matrix is written out. It may be periodic, and have several classes.

State reduction is the most accurate, and is tried first while it is cheap. Then come iteration, for a chain that mixes
quickly, and factorising, for one that is thin. If neither proves its answer, state reduction is carried through.

SciPy's graphs take a while to import, so this module is loaded only when needed.
"""

import numpy as np
from scipy.sparse import block_array, csgraph, csr_array

from fastq.model.chain.factorising import factorised_limit, factorised_visits
from fastq.model.chain.iteration import Operator, iterated_limit, iterated_visits
from fastq.model.chain.reduction import reduced_limit

FEW_STATES = 600  # up to here, state reduction is quick on any chain
LEAST_STEPS = 1000  # that iteration may take, before the chain is taken to be thin enough to factorise
STEPS_A_STATE = 0.01  # that it may take besides


def long_run(matrix: csr_array, ending: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The long-run share of steps in each state. With its chance of `ending`, a state moves as `start` says."""
    n_states = len(start)
    restarting = _with_restart(matrix, ending, start)
    states = csgraph.breadth_first_order(restarting, n_states, return_predecessors=False)
    states.sort()
    restarting = _among(restarting, states)
    classes, is_closed = _classes(restarting)
    first = np.append(start, 0)[states]
    recurrent = np.flatnonzero(is_closed)
    if np.ptp(classes[recurrent]) == 0 and len(recurrent) < n_states:  # every path ends up there, however long it takes
        found = np.zeros(len(states))
        uniform = np.full(len(recurrent), 1 / len(recurrent))
        one_class = np.zeros(len(recurrent), classes.dtype)
        found[recurrent] = _limit(_among(restarting, recurrent), uniform, one_class, is_closed[recurrent])
    else:
        found = _limit(restarting, first, classes, is_closed)
    # A restart takes no step, so the other states of its class share its time.
    with_restart = classes[:-1] == classes[-1]
    if found[-1] > 0:
        found[:-1][with_restart] *= 1 + found[-1] / found[:-1][with_restart].sum()
    shares = np.zeros(n_states)
    shares[states[:-1]] = found[:-1]
    return shares


def _limit(matrix: csr_array, start: np.ndarray, classes: np.ndarray, is_closed: np.ndarray) -> np.ndarray:
    found = _reduced(matrix, start, classes)
    if found is None:
        labels = np.where(is_closed, classes + 1, 0)
        found = iterated_limit(_operator(matrix), start, labels)
        found = factorised_limit(matrix, start, labels) if found is None else found
    if found is None:
        found = reduced_limit(matrix, start, classes, if_cheap=False)
    assert found is not None
    return found


def visits(matrix: csr_array, ending: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The mean number of visits to each state before the end. It is inf in a class that is reached and never left."""
    n_states = len(start)
    restarting = _with_restart(matrix, ending, start)
    is_reached = np.zeros(n_states + 1, bool)
    is_reached[csgraph.breadth_first_order(restarting, n_states, return_predecessors=False)] = True
    classes, is_closed = _classes(restarting)
    is_endless = (is_reached & is_closed & (classes != classes[-1]))[:-1]
    counts = np.where(is_endless, np.inf, 0.0)
    states = np.flatnonzero(is_reached[:-1] & ~is_endless)
    if not len(states):
        return counts

    # Between two restarts, a state is visited as often as its long-run share exceeds theirs.
    ending = (ending + matrix @ is_endless.astype(float))[states]
    matrix = _among(matrix, states)
    mass = start[states].sum()
    restarting = _with_restart(matrix, ending, start[states] / mass)
    first = np.append(np.zeros(len(states)), 1)
    one_class = np.zeros(len(first), np.int64)
    shares = _reduced(restarting, first, one_class)
    if shares is None:
        found = iterated_visits(_operator(matrix), start[states])
        found = factorised_visits(matrix, start[states]) if found is None else found
        if found is not None:
            counts[states] = found
            return counts
        shares = reduced_limit(restarting, first, one_class, if_cheap=False)
    assert shares is not None
    if shares[-1] == 0:
        raise ValueError("this policy's episodes last too long for float64 to count their visits; lower gamma")
    counts[states] = shares[:-1] * (mass / shares[-1])
    return counts


def _reduced(matrix: csr_array, start: np.ndarray, classes: np.ndarray) -> np.ndarray | None:
    """By state reduction, if the chain is small or thin."""
    return reduced_limit(matrix, start, classes, if_cheap=len(start) > FEW_STATES)


def _operator(matrix: csr_array) -> Operator:
    return Operator(matrix.T.__matmul__, matrix.__matmul__, LEAST_STEPS + STEPS_A_STATE * matrix.shape[0])


def _with_restart(matrix: csr_array, ending: np.ndarray, start: np.ndarray) -> csr_array:
    """A stochastic matrix with one more state, which endings lead to and which leads to the start."""
    return block_array(
        [[matrix, csr_array(ending[:, None])], [csr_array(start[None]), csr_array((1, 1))]], format="csr"
    )


def _among(matrix: csr_array, states: np.ndarray) -> csr_array:
    return matrix if len(states) == matrix.shape[0] else matrix[states][:, states]


def _classes(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each state's strongly connected component, and whether that is never left."""
    n_classes, classes = csgraph.connected_components(matrix, connection="strong")
    sources = classes.repeat(np.diff(matrix.indptr))
    is_left = np.zeros(n_classes, bool)
    is_left[sources[sources != classes[matrix.indices]]] = True
    return classes, ~is_left[classes]
