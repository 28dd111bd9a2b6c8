"""Modified policy iteration in one compiled call, for models so small that Python would take longer than the sums."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numba import uint64

from fastq.plan.backup import action_value, backup
from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem
from fastq.plan.proof import Sweep
from fastq.plan.sweeps import sweep_states, work_of

SWEEPS, EVALUATIONS = 80, 6  # the most full sweeps in a call, and the even number of evaluation steps after each
SPARE = 8  # the goal is beaten by this factor, since another digit costs a small model next to nothing


def is_small(problem: Problem) -> bool:
    return work_of(problem) < 20_000


def iterate(problem: Problem, v: np.ndarray, sweeps: int, evaluations: int, span: float) -> tuple[Sweep, int]:
    """Stops after `sweeps` full sweeps, or once one's changes lie within `span`. Gives that sweep, and their number."""
    before, after, policy = v.copy(), np.empty(len(v)), np.empty(len(v), np.int64)
    low, high, size, done = _iterate(problem, before, after, policy, sweeps, evaluations, span)
    return Sweep(before, after, policy, low, high, size), done


def iterate_together(problems: list[Problem], spans: list[float]) -> list[tuple[Sweep, int, float]]:
    """`iterate` from v = 0 for problems that are all dense or all sparse, laid end to end.

    Each result ends in the least lead that a state's best action has over its second best.
    """
    columns = Problem._make(zip(*problems, strict=True))  # each field, for all the problems
    # Joining bytes is several times quicker than concatenating so many small arrays.
    arrays: list[Any] = [None if c[0] is None else np.frombuffer(b"".join(c), c[0].dtype) for c in columns[:6]]
    # Where each problem's states, rows and outcomes begin.
    starts = np.array(
        [[0, *accumulate(map(len, c))] for c in (columns.terminal, columns.rewards, columns.probabilities)]
    )
    offsets = arrays[0] + np.repeat(starts[2, :-1], np.diff(starts[1]) + 1)
    joined = Problem._make([*arrays, *problems[0][6:]]).but(offsets=offsets)
    before, after = np.zeros((2, starts[0, -1]))
    policy, results = np.empty(len(after), np.int64), np.empty((len(problems), 5))
    settings = np.array(columns.gamma), np.array(columns.can_end), np.array(spans)
    _iterate_each(joined, starts, *settings, before, after, policy, results)
    return [
        (Sweep(before[a:b], after[a:b], policy[a:b], low, high, size), int(done), lead)
        for (a, b), (low, high, size, done, lead) in zip(pairwise(starts[0].tolist()), results.tolist(), strict=True)
    ]


@kernel
def _iterate(
    problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray, sweeps: int, evaluations: int, span: float
) -> tuple[float, float, float, int]:
    done = 0
    while True:  # for `sweeps` rounds at most
        low, high, size = sweep_states(np.int64(0), len(v), problem, v, after, policy)
        done += 1
        if done >= sweeps or not high - low > span:
            return low, high, size, done
        for state in range(len(v)):
            v[state] = after[state]
        # Updating in place is twice as quick, but in a model that never ends it would spoil the span's fast decay.
        source, target = v, v if problem.can_end else after
        for step in range(evaluations):
            for i in range(len(v)):
                state = i if step % 2 else len(v) - 1 - i
                if not problem.terminal[uint64(state)]:
                    row = state * problem.n_actions + policy[uint64(state)]
                    target[uint64(state)] = action_value(problem, row, source)
            source, target = target, source


@kernel
def _iterate_each(
    joined: Problem,
    starts: np.ndarray,
    gammas: np.ndarray,
    ends: np.ndarray,
    spans: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    policy: np.ndarray,
    results: np.ndarray,
) -> None:
    for i in range(len(gammas)):
        state, end, row = starts[0, i], starts[0, i + 1], starts[1, i]
        n_actions = (starts[1, i + 1] - row) // (end - state)
        rows = joined.offsets[row + i :], joined.successors, joined.probabilities, joined.rewards[row:]
        masks = joined.allowed[row:], joined.terminal[state:]
        problem = Problem(*rows, *masks, n_actions, gammas[i], 0, ends[i], None)
        settings = np.int64(SWEEPS), np.int64(EVALUATIONS), spans[i]
        found = _iterate(problem, before[state:end], after[state:end], policy[state:end], *settings)
        results[i, 0], results[i, 1], results[i, 2], results[i, 3] = found
        results[i, 4] = np.inf
        for index in range(end - state):
            best, _, second = backup(problem, index, before[state:end])
            results[i, 4] = min(results[i, 4], best - second)
