"""Which actions tie. Each state is judged at its own scale, so that tiny values far from a reward keep their meaning.

The scale of an action's value is the size of the terms that were added to make it: |r| + γ Σ p·|v|.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from fastq.plan.bounds import ROUNDOFF, TINY
from fastq.plan.chain import chain_of, rows_of
from fastq.plan.compiling import inline, kernel
from fastq.plan.linear.solvers import narrow_values
from fastq.plan.problem import Problem
from fastq.plan.sweeps import Sweep, action_value, backup, over_states, successor_at, sweep

SCALE_SWEEPS = 32  # how many steps ahead a wide chain is searched for gains and losses that cancel

# The doubt: what the error in the values leaves open about the best actions.
NONE = 0
CLOSE = 1  # in some state, an action with other successors is within the error of the best
FLAT = 2  # and there the values show no way forward, so a distant reward may have gone unnoticed


class Margins(NamedTuple):
    scales: np.ndarray  # [S]: the size of the terms behind each value
    error: float  # how wrong a difference between two action values may be
    most: float  # what a tie may give up


class Review(NamedTuple):
    policy: np.ndarray  # with the lowest of the actions that tie
    loss: float  # the most that this gives up in one step
    doubt: int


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
    gross = None if chain.is_dense else narrow_values(chain)
    if gross is not None:
        return np.minimum(gross, scales.max() + np.abs(rewards).max())
    unpaid = chain.but(rewards=np.zeros(len(v)))
    for _ in range(SCALE_SWEEPS):
        scales = np.maximum(scales, sweep(unpaid, scales, threads).after)
    return scales


def relative_losses(
    problem: Problem, v: np.ndarray, scales: np.ndarray, threads: int, most: float = math.inf
) -> np.ndarray:
    """What each action gives up, [S, A], in units of rounding. It is inf if forbidden or more than `most`."""
    losses = np.empty(len(problem.rewards))
    over_states(_relative_losses, len(v), 3 * problem.work, threads, problem, v, scales, most, losses)
    return problem.by_state(losses)


def tied_actions(problem: Problem, v: np.ndarray, threads: int, slack: float = 1.0) -> np.ndarray:
    """The allowed actions, as bool [S, A], within `slack` times rounding of the best, where no terms cancel."""
    return relative_losses(problem, v, v, threads) <= slack


def review(problem: Problem, step: Sweep, states: np.ndarray, margins: Margins, threads: int) -> Review:
    """Look again at a sweep's choices in the states of a bool [S]."""
    policy = step.policy.copy()
    work = problem.work * int(np.count_nonzero(states)) // len(states)
    pieces = over_states(_review_states, len(states), work, threads, problem, step.before, states, margins, policy)
    losses, doubts, undecided = zip(*pieces, strict=True)
    # Shaped rewards make a plateau look uneven. It shows as more states with nothing to choose than chance would give.
    is_flat = sum(undecided) > len(states) // 10_000 + 8
    return Review(policy, max(losses), FLAT if is_flat else max(doubts))


def sweep_breaking_ties(
    problem: Problem, v: np.ndarray, size: float, after: np.ndarray, policy: np.ndarray, threads: int
) -> tuple[float, float]:
    """Back up values no larger than `size` into `after` and `policy`. Gives the new size, and the ties' loss."""
    pieces = over_states(_sweep_breaking_ties, len(v), problem.work, threads, problem, v, size, after, policy)
    sizes, losses = zip(*pieces, strict=True)
    return max(sizes), max(losses)


@inline
def _scale(problem: Problem, row: int, scales: np.ndarray) -> float:
    first = problem.offsets[row]
    future = 0.0
    for k in range(first, problem.offsets[row + 1]):
        future += problem.probabilities[k] * abs(scales[successor_at(problem.successors, first, k)])
    return abs(problem.rewards[row]) + problem.gamma * future


@inline
def _fingerprint(problem: Problem, row: int) -> float:
    """A number that two rows share if they lead to the same live states with the same chances."""
    first = problem.offsets[row]
    total = 0.0
    for k in range(first, problem.offsets[row + 1]):
        successor = successor_at(problem.successors, first, k)
        if not problem.terminal[successor]:
            scrambled = (successor * 2654435761) & 0xFFFFFFFF
            total += problem.probabilities[k] / (1 + scrambled / 2**30)
    return total


@inline
def _in_roundings(problem: Problem, row: int, best_row: int, loss: float, scales: np.ndarray) -> float:
    if loss <= 0:
        return 0.0
    scale = max(TINY, abs(scales[row // problem.n_actions]), _scale(problem, row, scales))
    return loss / max(scale, _scale(problem, best_row, scales)) / tie_tolerance(problem)


@inline
def _lowest_tied(problem: Problem, best_row: int, best: float, v: np.ndarray, margins: Margins) -> tuple[int, float]:
    """The lowest action that ties with the best row, and what it gives up."""
    base = best_row - best_row % problem.n_actions
    for row in range(base, best_row):
        if problem.allowed[row]:
            loss = best - action_value(problem, row, v)
            if loss <= margins.most and _in_roundings(problem, row, best_row, loss, margins.scales) <= 1:
                return row - base, loss
    return best_row - base, 0.0


@inline
def _doubt(problem: Problem, state: int, choice: int, v: np.ndarray, error: float, known: int) -> tuple[int, bool]:
    """The doubt in one state, if it exceeds what is `known`, and whether all its actions are close."""
    base = state * problem.n_actions
    best = action_value(problem, base + choice, v)
    reward = problem.rewards[base + choice]
    is_level = abs(best - reward - problem.gamma * v[state]) <= error  # the best action leads to no other value
    is_close = pays_alike = is_any_worse = False
    for row in range(base, base + problem.n_actions):
        is_any_worse = is_any_worse or (problem.allowed[row] and best - action_value(problem, row, v) > error)
    if known == CLOSE and is_any_worse and not is_level:
        return CLOSE, False
    fingerprint = _fingerprint(problem, base + choice)
    for row in range(base, base + problem.n_actions):
        is_rival = row != base + choice and problem.allowed[row] and best - action_value(problem, row, v) <= error
        if is_rival and abs(_fingerprint(problem, row) - fingerprint) > tie_tolerance(problem) * fingerprint:
            is_close = True
            pays_alike |= abs(problem.rewards[row] - reward) <= error / 1024
    if pays_alike and (is_level or not is_any_worse):
        return FLAT, not is_any_worse
    return CLOSE if is_close else known, is_close and not is_any_worse


@kernel
def _review_states(
    first: int, last: int, problem: Problem, v: np.ndarray, states: np.ndarray, margins: Margins, policy: np.ndarray
) -> tuple[float, int, int]:
    largest_loss = 0.0
    doubt = undecided = int64(0)
    for state in range(first, last):
        if states[state]:
            best, choice, second = backup(problem, state, v)
            if best - second <= margins.most:
                policy[state], loss = _lowest_tied(problem, state * problem.n_actions + choice, best, v, margins)
                largest_loss = max(largest_loss, loss)
            if best - second <= margins.error and margins.error > 0 and doubt < FLAT:
                doubt, is_undecided = _doubt(problem, state, choice, v, margins.error, doubt)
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
            choice, loss = _lowest_tied(problem, state * problem.n_actions + choice, best, v, Margins(v, 0.0, most))
            largest_loss = max(largest_loss, loss)
        after[state] = best
        policy[state] = choice
        new_size = max(new_size, abs(best))
    return new_size, largest_loss


@kernel
def _relative_losses(
    first: int, last: int, problem: Problem, v: np.ndarray, scales: np.ndarray, most: float, losses: np.ndarray
) -> None:
    for state in range(first, last):
        base = state * problem.n_actions
        best, choice, _ = backup(problem, state, v)
        for row in range(base, base + problem.n_actions):
            losses[row] = np.inf
            if problem.allowed[row]:
                loss = 0.0 if problem.terminal[state] else best - action_value(problem, row, v)
                if loss <= most:
                    losses[row] = _in_roundings(problem, row, base + choice, loss, scales)
