"""Modified policy iteration in one compiled call, for models so small that Python would take longer than the sums."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.plan.compiling import kernel
from fastq.plan.problem import Problem
from fastq.plan.sweeps import Sweep, action_value, backup, sweep_states

SWEEPS = 80  # the most full sweeps in a call
EVALUATIONS = 6  # the even number of evaluation steps after each
REVIEWED = 12  # the sweep at which a model that never ends is given up, if its pace is far too slow
SPARE = 8  # the goal is beaten by this factor, since another digit costs a small model next to nothing


class _Batch(NamedTuple):
    states: np.ndarray  # where each problem's states begin
    rows: np.ndarray  # and its rows
    gammas: np.ndarray
    can_end: np.ndarray
    spans: np.ndarray


def is_small(problem: Problem) -> bool:
    return problem.work < 20_000


def iterate(problem: Problem, v: np.ndarray, sweeps: int, evaluations: int, span: float) -> tuple[Sweep, int]:
    """Stops after `sweeps` full sweeps, or once one's changes lie within `span`. Gives that sweep, and their number."""
    before = v.copy()
    after = np.empty(len(v))
    policy = np.empty(len(v), np.int64)
    low, high, size, lead, done = _iterate(problem, before, after, policy, sweeps, evaluations, span)
    return Sweep(before, after, policy, low, high, size, lead), done


def iterate_together(problems: list[Problem], spans: list[float]) -> list[tuple[Sweep, int]]:
    """`iterate` from v = 0 for problems that are all dense or all sparse, laid end to end."""
    # Joining bytes is several times quicker than concatenating so many small arrays.
    fields = dict(zip(Problem._fields[:6], zip(*problems, strict=True), strict=False))
    arrays = {name: np.frombuffer(b"".join(x), x[0].dtype) for name, x in fields.items() if x[0] is not None}
    states, rows, outcomes = (
        np.array([0, *accumulate(map(len, fields[name]))]) for name in ("terminal", "rewards", "probabilities")
    )
    arrays["offsets"] = arrays["offsets"] + np.repeat(outcomes[:-1], np.diff(rows) + 1)
    gammas = np.array([problem.gamma for problem in problems])
    batch = _Batch(states, rows, gammas, np.array([problem.can_end for problem in problems]), np.array(spans))
    before, after = np.zeros((2, states[-1]))
    policy = np.empty(len(after), np.int64)
    results = np.empty((len(problems), 5))
    _iterate_each(problems[0].but(**arrays), batch, before, after, policy, results)
    return [
        (Sweep(before[a:b], after[a:b], policy[a:b], low, high, size, lead), int(done))
        for (a, b), (low, high, size, lead, done) in zip(pairwise(states.tolist()), results.tolist(), strict=True)
    ]


@kernel
def _iterate(
    problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray, sweeps: int, evaluations: int, span: float
) -> tuple[float, float, float, float, int]:
    done = 0
    earlier = np.inf
    while True:  # for `sweeps` rounds at most
        low, high, size = sweep_states(np.int64(0), len(v), problem, v, after, policy)
        done += 1
        is_hopeless = done == REVIEWED and not problem.can_end and high - low > earlier / 2 and span > 0
        earlier = high - low if done == REVIEWED // 2 else earlier
        if done >= sweeps or is_hopeless or not high - low > span:
            lead = np.inf
            for state in range(len(v)):
                best, _, second = backup(problem, state, v)
                lead = min(lead, best - second)
            return low, high, size, lead, done
        for state in range(len(v)):
            v[state] = after[state]
        # Updating in place is twice as quick, but in a model that never ends it would spoil the span's fast decay.
        source = v
        target = v if problem.can_end else after
        for step in range(evaluations):
            for i in range(len(v)):
                state = i if step % 2 else len(v) - 1 - i
                if not problem.terminal[uint64(state)]:
                    row = state * problem.n_actions + policy[uint64(state)]
                    target[uint64(state)] = action_value(problem, row, source)
            source, target = target, source


@kernel
def _iterate_each(
    joined: Problem, batch: _Batch, before: np.ndarray, after: np.ndarray, policy: np.ndarray, results: np.ndarray
) -> None:
    for i in range(len(results)):
        states = slice(batch.states[i], batch.states[i + 1])
        row = batch.rows[i]
        n_actions = (batch.rows[i + 1] - row) // len(policy[states])
        rows = joined.offsets[row + i :], joined.successors, joined.probabilities, joined.rewards[row:]
        masks = joined.allowed[row:], joined.terminal[states]
        problem = Problem(*rows, *masks, n_actions, batch.gammas[i], 0, batch.can_end[i], None)
        settings = np.int64(SWEEPS), np.int64(EVALUATIONS), batch.spans[i]
        found = _iterate(problem, before[states], after[states], policy[states], *settings)
        results[i, 0], results[i, 1], results[i, 2], results[i, 3], results[i, 4] = found
