"""The proof for γ = 1: one pass that checks a margin w around the values v, however the two were found.

If a backup by any row strictly lowers v + w, then no policy is worth more than v + w, and every endless loop loses.
If a backup by each row of a policy strictly raises v − w, then that policy ends, and is worth at least v − w.

A *level* row pays 0 and leads only to states of the same value and no wider margin. It moves neither bound the wrong
way, with no rounding at all, so it need not be strict. But a policy may loop for ever on such rows, which is worth 0.
So they count only where v ≥ 0, and the policy must be seen to end, or to come to rest where v = 0.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.plan.bounds import ROUNDOFF, TINY
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem
from fastq.plan.sweeps import over_states
from fastq.plan.ties import tie_tolerance
from fastq.plan.topological.part import LEAST_MARGIN, Answer


class Proven(NamedTuple):
    """Any policy that keeps to the tied rows, and ends or rests where v = 0, is within the margins."""

    tied: np.ndarray  # bool [S*A]: the rows that are the best but for rounding, at the state's own scale
    lowest: np.ndarray  # [S]: the lowest tied action
    is_level: np.ndarray  # bool [S]: whether a tied row is not strict
    may_cancel: bool  # whether the tied rows have both gains and losses


def check_margins(problem: Problem, answer: Answer, scales: np.ndarray, threads: int) -> Proven | None:
    """None if the margins do not hold. Ties are judged by `scales`, the size of the terms behind each value."""
    n_states = problem.n_states
    found = Proven(np.zeros(len(problem.rewards), bool), np.empty(n_states, np.int64), np.zeros(n_states, bool), False)
    pieces = over_states(_check_states, n_states, 2 * problem.work, threads, problem, answer, scales, found)
    holds, least, most = zip(*pieces, strict=True)
    return found._replace(may_cancel=min(least) < 0 < max(most)) if all(holds) else None


@kernel
def _check_states(
    first: int, last: int, problem: Problem, answer: Answer, scales: np.ndarray, proven: Proven
) -> tuple[bool, float, float]:
    """Whether the margins hold in these states, and the least and the most that a tied row pays."""
    v, margins, must_end = answer
    least = most = 0.0
    for state in range(uint64(first), uint64(last)):
        value = v[state]
        margin = margins[state]
        is_terminal = problem.terminal[state]
        # A margin of 0 marks the states from which the episode cannot end.
        if not (0 < margin < np.inf or (margin == 0 == value and not is_terminal)) or (is_terminal and value != 0):
            return False, least, most
        lowest = problem.n_actions
        best = -np.inf
        for is_retry in range(2):  # if rounding has left v above every action's value, ties go by the best of those
            top = best if is_retry else 0.0
            for action in range(problem.n_actions):
                row = state * uint64(problem.n_actions) + uint64(action)
                if not problem.allowed[row]:
                    continue
                is_tied = True
                if not is_terminal:
                    advantage, room, scale = _backed_up(problem, row, value, margin, answer, scales)
                    is_tied = abs(advantage) < room
                    if not is_tied and problem.rewards[row] == 0 and _is_level(problem, row, value, margin, answer):
                        if value < 0 and not must_end:
                            return False, least, most
                        is_tied = proven.is_level[state] = True
                    elif not advantage < room:
                        return False, least, most
                    else:
                        is_tied &= top - advantage <= tie_tolerance(problem) * max(scale, abs(scales[state]), TINY)
                    best = max(best, advantage)
                    least = min(least, problem.rewards[row] * is_tied)
                    most = max(most, problem.rewards[row] * is_tied)
                proven.tied[row] = is_tied
                lowest = min(lowest, action if is_tied else lowest)
            if lowest < problem.n_actions:
                break
        if lowest == problem.n_actions:
            return False, least, most
        proven.lowest[state] = lowest
    return True, least, most


@inline
def _backed_up(
    problem: Problem, row: int, value: float, margin: float, answer: Answer, scales: np.ndarray
) -> tuple[float, float, float]:
    """What a row's backup adds to v; the least that it takes from the margin, rounding counted; and its scale."""
    begin = problem.offsets[row]
    end = problem.offsets[row + uint64(1)]
    future = size = scale = inherited = 0.0
    for k in range(uint64(begin), uint64(end)):
        successor = problem.successors[k]
        future += problem.probabilities[k] * answer.v[successor]
        size += problem.probabilities[k] * abs(answer.v[successor])
        scale += problem.probabilities[k] * abs(scales[successor])
        inherited += problem.probabilities[k] * answer.margins[successor]
    reward = problem.rewards[row]
    noise = (end - begin + 3) * ROUNDOFF * (abs(reward) + size + margin + inherited) + LEAST_MARGIN
    return (reward + future) - value, margin - inherited - noise, abs(reward) + scale


@inline
def _is_level(problem: Problem, row: int, value: float, margin: float, answer: Answer) -> bool:
    for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + uint64(1)])):
        successor = problem.successors[k]
        if (answer.v[successor] != value or answer.margins[successor] > margin) and problem.probabilities[k] > 0:
            return False
    return True
