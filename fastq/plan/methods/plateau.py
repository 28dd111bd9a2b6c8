"""Asynchronous value iteration from a plateau, for a small γ and a model in which nearly all states pay alike.

Far from the few others, a state is worth that pay for ever, to the last bit. So only the states near them are backed
up, each when a successor has changed, until none does.
"""

import numpy as np

from fastq.plan.compiling import kernel
from fastq.plan.graph.search import Graph, predecessors
from fastq.plan.problem import Problem
from fastq.plan.sweeps import SLICE_WORK, Sweep, backup


def spread_changes(problem: Problem, sweep: Sweep, n_sweeps: float) -> tuple[np.ndarray, bool]:
    """The values after up to this many sweeps' worth of backups, and whether no backup would change any of them."""
    graph = predecessors(problem)
    v = sweep.before.copy()
    is_queued = sweep.after != sweep.before
    queue = np.empty(len(v), np.uint32)
    n_queued = np.count_nonzero(is_queued)
    queue[:n_queued] = np.flatnonzero(is_queued)
    ends = np.array([0, n_queued])
    budget = int(n_sweeps * len(v))
    while ends[0] < min(ends[1], budget):  # each call backs up a state at least
        stop = min(budget, ends[0] + 1 + SLICE_WORK * len(v) // problem.work)
        _back_up_queued(problem, graph, v, queue, is_queued, ends, stop)
    return v, bool(ends[0] == ends[1])


@kernel
def _back_up_queued(
    problem: Problem, graph: Graph, v: np.ndarray, queue: np.ndarray, is_queued: np.ndarray, ends: np.ndarray, stop: int
) -> None:
    """The queue is a ring, and `ends` counts the states that have left it and those that have joined it."""
    while ends[0] < min(ends[1], stop):
        state = np.int64(queue[ends[0] % len(queue)])
        ends[0] += 1
        is_queued[state] = False
        value = backup(problem, state, v)[0]
        if value == v[state]:
            continue
        v[state] = value
        for k in range(graph.offsets[state] - 1, graph.offsets[state + 1]):
            reader = state if k < graph.offsets[state] else graph.states[k]  # a state may read itself
            if not is_queued[reader]:
                is_queued[reader] = True
                queue[ends[1] % len(queue)] = reader
                ends[1] += 1
