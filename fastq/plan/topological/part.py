"""One strongly connected component as a small model of its own, given the values of the states that it leads to.

Its states are numbered from 1, and 0 stands for leaving it. Each row has γ, its return to its own state and the values
of its exits folded in, so that it reads: x[state] = gain + Σ weight·x[successor].
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.plan.bounds import ROUNDOFF
from fastq.plan.compiling import inline, kernel
from fastq.plan.graph.components import prefetch_ahead
from fastq.plan.problem import Problem

OUTSIDE = 0
LEAST_MARGIN = 1e-250  # far enough above the denormals, whose rounding it covers
ALLOWANCE = 4  # roundings of a backup: one each for the solver, the proof, its own allowance and the sum of a row


class Answer(NamedTuple):
    """The values so far, and the margin of error that the proof for γ = 1 will check around each."""

    v: np.ndarray  # NaN until the state is solved
    margins: np.ndarray
    must_end: bool


class Part(NamedTuple):
    position: np.ndarray  # [S]: the number here of each state of the model; the states of a free loop share one
    rows: np.ndarray  # the rows of state i are rows[i] : rows[i + 1]
    offsets: np.ndarray  # and the outcomes of row r are offsets[r] : offsets[r + 1], with any way out coming last
    successors: np.ndarray
    weights: np.ndarray
    gains: np.ndarray
    margins: np.ndarray  # for each row, the margin that its exits bring
    durations: np.ndarray  # for each row, the mean number of steps until it moves on
    x: np.ndarray  # each state's value, or later its margin
    policy: np.ndarray  # each state's row


def empty_part(problem: Problem, n_states: int) -> Part:
    """Room for a component of this many states."""
    n_rows = n_states * problem.n_actions + 1
    n_outcomes = min(n_rows * problem.width, len(problem.probabilities)) + n_rows
    return Part(
        position=np.zeros(problem.n_states, np.uint32),
        rows=np.zeros(n_states + 2, np.uint32),
        offsets=np.zeros(n_rows + 1, np.uint32),
        successors=np.empty(n_outcomes, np.uint32),
        weights=np.empty(n_outcomes),
        gains=np.empty(n_rows),
        margins=np.empty(n_rows),
        durations=np.empty(n_rows, np.float32),
        x=np.zeros(n_states + 1),
        policy=np.zeros(n_states + 1, np.uint32),
    )


@inline
def allowance(n_outcomes: int, size: float) -> float:
    """The margin that a step needs for the rounding of a backup whose terms add up to this size."""
    return ALLOWANCE * (n_outcomes + 3) * ROUNDOFF * size + ALLOWANCE * LEAST_MARGIN


@inline
def may_rest(reward: float, answer: Answer) -> bool:
    """Whether a row that never moves on is an option, which is then worth 0."""
    return reward == 0 and not answer.must_end


@inline
def row_value(part: Part, row: int) -> float:
    total = part.gains[row]
    for k in range(uint64(part.offsets[row]), uint64(part.offsets[row + uint64(1)])):
        total += part.weights[k] * part.x[part.successors[k]]
    return total


@inline
def rows_of_state(part: Part, state: int) -> range:
    return range(uint64(part.rows[uint64(state)]), uint64(part.rows[uint64(state + 1)]))


@inline
def outcomes_of_row(part: Part, row: int) -> range:
    return range(uint64(part.offsets[row]), uint64(part.offsets[row + uint64(1)]))


@inline
def leaves(part: Part, row: int) -> bool:
    return part.successors[uint64(part.offsets[row + uint64(1)] - 1)] == OUTSIDE


@inline
def exit_value(part: Part, row: int) -> float:
    """What a row that may leave would be worth if it could be repeated until it does."""
    return part.gains[row] / part.weights[uint64(part.offsets[row + uint64(1)] - 1)]


@kernel
def load(problem: Problem, members: np.ndarray, answer: Answer, part: Part) -> None:
    """Copy the rows of the members, whose positions are set, and rise along `members`."""
    one = uint64(1)
    n_rows = end = uint64(0)
    for index in range(len(members)):
        prefetch_ahead(problem, members, index)
        state = members[index]
        own = part.position[state]
        for row in range(uint64(state * problem.n_actions), uint64((state + 1) * problem.n_actions)):
            if not problem.allowed[row]:
                continue
            first = end
            future = size = margin = within = away = 0.0
            stays = False
            for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + one])):
                chance = problem.gamma * problem.probabilities[k]
                successor = problem.successors[k]
                position = part.position[successor]
                if chance == 0:
                    continue
                if position == OUTSIDE:
                    future += chance * answer.v[successor]
                    size += chance * abs(answer.v[successor])
                    margin += chance * answer.margins[successor]
                    away += chance
                elif position == own:
                    stays = True
                else:
                    part.successors[end] = position
                    part.weights[end] = chance
                    within += chance
                    end += one
            away += 1 - problem.gamma
            reward = problem.rewards[row]
            if within + away == 0:
                if not may_rest(reward, answer):
                    continue
                away = 1.0
            if away > 0:
                part.successors[end] = OUTSIDE
                part.weights[end] = away
                end += one
            duration = 1.0
            if stays:
                duration = 1 / (within + away)
                for k in range(first, end):
                    part.weights[k] *= duration
            part.gains[n_rows] = (reward + future) * duration
            part.margins[n_rows] = (margin + allowance(problem.width, abs(reward) + size)) * duration
            part.durations[n_rows] = duration
            n_rows += one
            part.offsets[n_rows] = end
        part.rows[own + 1] = n_rows
