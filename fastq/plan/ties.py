"""Which actions tie. Each state is judged at its own scale, so that tiny values far from a reward keep their meaning.

The scale of an action's value is the size of the terms that were added to make it: |r| + γ Σ p·|v|.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import int64

from fastq.plan.backup import action_value, backup
from fastq.plan.chain import chain_of, rows_of
from fastq.plan.compiling import inline, kernel
from fastq.plan.linear import narrow_values
from fastq.plan.problem import Problem
from fastq.plan.proof import ROUNDOFF, TINY, Sweep
from fastq.plan.sweeps import over_states, sweep, work_of

SCALE_SWEEPS = 32  # how many steps ahead a wide chain is searched for gains and losses that cancel


class Doubt(IntEnum):
    """What the error in the values leaves open about the best actions."""

    NONE = 0
    CLOSE = 1  # in some state, an action with other successors is within the error of the best
    FLAT = 2  # and there the values show no way forward, so a distant reward may have gone unnoticed


class Review(NamedTuple):
    policy: np.ndarray  # with the lowest of the actions that tie
    loss: float  # the most that this gives up in one step
    doubt: Doubt


@inline
def tie_tolerance(problem: Problem) -> float:
    """The share of their scale by which rounding can part two equal values. Errors add like a random walk."""
    return 8 * ROUNDOFF * math.sqrt(problem.width + 4)


def value_scales(problem: Problem, policy: np.ndarray, v: np.ndarray, threads: int) -> np.ndarray:
    """The size of the terms behind each of a policy's values. It exceeds |v| where gains and losses cancel."""
    scales = np.abs(v)
    rows = rows_of(problem, policy)
    rewards = problem.rewards[rows[rows >= 0]]
    if not rewards.min(initial=0) < 0 < rewards.max(initial=0):
        return scales
    chain = chain_of(problem, rows, threads)
    chain = chain.but(rewards=np.abs(chain.rewards))
    gross = None if chain.successors is None else narrow_values(chain)
    if gross is not None:
        return np.minimum(gross, scales.max() + np.abs(rewards).max())
    unpaid = chain.but(rewards=np.zeros(len(v)))
    for _ in range(SCALE_SWEEPS):
        scales = np.maximum(scales, sweep(unpaid, scales, threads).after)
    return scales


def tied_actions(
    problem: Problem, v: np.ndarray, scales: np.ndarray, threads: int, slack: float = 1.0, most: float = math.inf
) -> np.ndarray:
    """The allowed actions, as bool [S, A], within `slack` times rounding of the best, and no more than `most` below."""
    tied = np.zeros((len(v), problem.n_actions), bool)
    tolerance = slack * tie_tolerance(problem)
    over_states(_mark_ties, len(v), 3 * work_of(problem), threads, problem, v, scales, tolerance, most, tied.ravel())
    return tied


def review(
    problem: Problem, step: Sweep, scales: np.ndarray, states: np.ndarray, error: float, most: float, threads: int
) -> Review:
    """Look again at a sweep's choices in the states of a bool [S].

    `error` is how wrong a difference between two action values may be, and `most` what a tie may give up.
    """
    policy = step.policy.copy()
    work = work_of(problem) * int(np.count_nonzero(states)) // len(states)
    arguments = problem, step.before, scales, states, error, most, policy
    losses, doubts, undecided = zip(*over_states(_review_states, len(states), work, threads, *arguments), strict=True)
    # Shaped rewards make a plateau look uneven. It shows as more states with nothing to choose than chance would give.
    is_flat = sum(undecided) > len(states) // 10_000 + 8
    return Review(policy, max(losses), Doubt.FLAT if is_flat else Doubt(max(doubts)))


def sweep_breaking_ties(
    problem: Problem, v: np.ndarray, size: float, after: np.ndarray, policy: np.ndarray, threads: int
) -> tuple[float, float]:
    """Back up values no larger than `size` into `after` and `policy`. Gives the new size, and the ties' loss."""
    pieces = over_states(_sweep_breaking_ties, len(v), work_of(problem), threads, problem, v, size, after, policy)
    sizes, losses = zip(*pieces, strict=True)
    return max(sizes), max(losses)


@inline
def _successor(successors: np.ndarray | None, first: int, k: int) -> int:
    return k - first if successors is None else int64(successors[k])


@inline
def _scale(problem: Problem, row: int, scales: np.ndarray) -> float:
    first = problem.offsets[row]
    future = 0.0
    for k in range(first, problem.offsets[row + 1]):
        future += problem.probabilities[k] * abs(scales[_successor(problem.successors, first, k)])
    return abs(problem.rewards[row]) + problem.gamma * future


@inline
def _fingerprint(problem: Problem, row: int) -> float:
    """A number that two rows share if they lead to the same live states with the same chances."""
    first = problem.offsets[row]
    total = 0.0
    for k in range(first, problem.offsets[row + 1]):
        successor = _successor(problem.successors, first, k)
        if not problem.terminal[successor]:
            scrambled = (successor * 2654435761) & 0xFFFFFFFF
            total += problem.probabilities[k] / (1 + scrambled / 2**30)
    return total


@inline
def _is_tie(problem: Problem, row: int, best_row: int, loss: float, scales: np.ndarray, tolerance: float) -> bool:
    if loss <= 0:
        return True
    own = abs(scales[row // problem.n_actions])
    return loss <= tolerance * max(TINY, own, _scale(problem, row, scales), _scale(problem, best_row, scales))


@inline
def _lowest_tied(
    problem: Problem, state: int, best: float, choice: int, v: np.ndarray, scales: np.ndarray, most: float
) -> tuple[int, float]:
    """The lowest action that ties with `choice`, and what it gives up."""
    base = state * problem.n_actions
    for action in range(choice):
        if problem.allowed[base + action]:
            loss = best - action_value(problem, base + action, v)
            if loss <= most and _is_tie(problem, base + action, base + choice, loss, scales, tie_tolerance(problem)):
                return action, loss
    return choice, 0.0


@inline
def _doubt(problem: Problem, state: int, best: float, choice: int, v: np.ndarray, error: float) -> tuple[int, bool]:
    """The doubt in one state, and whether all its actions are close."""
    base = state * problem.n_actions
    reward = problem.rewards[base + choice]
    fingerprint = _fingerprint(problem, base + choice)
    is_close = pays_alike = is_any_worse = False
    for row in range(base, base + problem.n_actions):
        if row == base + choice or not problem.allowed[row]:
            continue
        if best - action_value(problem, row, v) > error:
            is_any_worse = True
        elif abs(_fingerprint(problem, row) - fingerprint) > tie_tolerance(problem) * fingerprint:
            is_close = True
            pays_alike |= abs(problem.rewards[row] - reward) <= error / 1024
    is_level = abs(best - reward - problem.gamma * v[state]) <= error  # the best action leads to no other value
    if pays_alike and (is_level or not is_any_worse):
        return Doubt.FLAT.value, not is_any_worse
    return Doubt.CLOSE.value if is_close else Doubt.NONE.value, is_close and not is_any_worse


@kernel
def _review_states(
    first: int,
    last: int,
    problem: Problem,
    v: np.ndarray,
    scales: np.ndarray,
    states: np.ndarray,
    error: float,
    most: float,
    policy: np.ndarray,
) -> tuple[float, int, int]:
    largest_loss = 0.0
    doubt = undecided = 0
    for state in range(first, last):
        if states[state]:
            best, choice, second = backup(problem, state, v)
            if best - second <= max(error, most):
                policy[state], loss = _lowest_tied(problem, state, best, choice, v, scales, most)
                largest_loss = max(largest_loss, loss)
                if error > 0 and doubt < Doubt.FLAT.value:
                    here, is_undecided = _doubt(problem, state, best, choice, v, error)
                    doubt = max(doubt, here)
                    undecided += is_undecided
    return largest_loss, doubt, undecided


@kernel
def _sweep_breaking_ties(
    first: int, last: int, problem: Problem, v: np.ndarray, size: float, after: np.ndarray, policy: np.ndarray
) -> tuple[float, float]:
    new_size = largest_loss = 0.0
    tolerance = tie_tolerance(problem)
    for state in range(first, last):
        best, choice, second = backup(problem, state, v)
        most = tolerance * (abs(best) + 2 * size)
        if best - second <= most:
            choice, loss = _lowest_tied(problem, state, best, choice, v, v, most)
            largest_loss = max(largest_loss, loss)
        after[state] = best
        policy[state] = choice
        new_size = max(new_size, abs(best))
    return new_size, largest_loss


@kernel
def _mark_ties(
    first: int,
    last: int,
    problem: Problem,
    v: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
    most: float,
    tied: np.ndarray,
) -> None:
    for state in range(first, last):
        base = state * problem.n_actions
        best, choice, _ = backup(problem, state, v)
        for row in range(base, base + problem.n_actions):
            if problem.allowed[row]:
                loss = 0.0 if problem.terminal[state] else best - action_value(problem, row, v)
                tied[row] = loss <= most and _is_tie(problem, row, base + choice, loss, scales, tolerance)
