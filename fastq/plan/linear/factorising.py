"""SciPy's sparse LU, for the visits to each state. Importing it takes a while, so this is loaded only when needed."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from fastq.plan.problem import Problem
from fastq.plan.solution import LingeringError
from fastq.runtime.memory import TooLargeError, memory_limit
from fastq.runtime.threads import interruptibly


def system_matrix(chain: Problem) -> sparse.csr_array:
    n = chain.n_states
    transitions = sparse.csr_array((chain.probabilities, chain.successors.view(np.int32), chain.offsets), (n, n))
    moves = transitions @ sparse.diags_array(chain.gamma * ~chain.terminal)
    return sparse.eye_array(n, format="csr") - moves


def factorising_cost(matrix: sparse.csr_array) -> float:
    """Roughly what a sparse LU takes, in outcomes swept. It grows with the cube of the graph's widest cut."""
    n = matrix.shape[0]
    graph = (abs(matrix) + abs(matrix.T)).tocsr()
    ordinary = np.diff(graph.indptr) <= 10 * math.sqrt(n)  # hubs are eliminated last, and cause no other fill
    if not ordinary.all():
        graph = graph[ordinary][:, ordinary]
    cut = n - graph.shape[0]
    if graph.nnz:
        rank = np.argsort(csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True))
        cut += int(np.abs(np.repeat(rank, np.diff(graph.indptr)) - rank[graph.indices]).max())
    return 6000.0 * n + 30.0 * cut**3 if 100 * cut**2 < memory_limit() else math.inf


def visits(matrix: sparse.csr_array, start: np.ndarray) -> np.ndarray:
    """The discounted number of visits to each state: the x that solves x·matrix = start."""
    return _factors(matrix).solve(start)


def _factors(matrix: sparse.csr_array) -> linalg.SuperLU:
    # The matrix is diagonally dominant, so it needs no pivoting. Its transpose is already in SuperLU's layout.
    options = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}, "relax": 1, "panel_size": 4}
    try:
        return interruptibly(lambda: linalg.splu(matrix.T, **options))
    except (RuntimeError, MemoryError, SystemError) as error:  # SuperLU reports a failed allocation as any of these
        if "singular" in str(error):
            raise LingeringError from error
        raise TooLargeError(
            f"out of memory while factorising a policy's equations over {matrix.shape[0]:,} states; free some memory, "
            "or solve with method='value_iteration', which needs the least"
        ) from error
