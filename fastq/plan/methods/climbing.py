"""Improving a policy by trying only the actions next to its own, for models whose many actions are amounts.

Where the action is how much to save or to order, its value mostly has one peak, which moves a little from sweep to
sweep. Climbing to it reads a few rows in each state. That proves nothing, so a full sweep always follows.
"""

from collections.abc import Callable

import numpy as np
from numba import uint64

from fastq.plan.bounds import centre_and_gap
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem
from fastq.plan.sweeps import Extremes, Sweep, action_value, run_sweep, threads_for, widened

MOST_CLIMBS = 32  # between full sweeps
MOST_MISSES = 2
BLOCK = 64  # states that one thread climbs in turn, so that the number of threads changes nothing
ROWS_READ = 4  # in a state, typically


def has_ordered_actions(problem: Problem) -> bool:
    """Whether the rewards have one peak along the actions, in each of a sample of states."""
    sample = slice(None, None, 1 + problem.n_states // 16)
    allowed = problem.by_state(problem.allowed)[sample]
    rewards = problem.by_state(problem.rewards)[sample]
    slopes = np.diff(rewards) * (allowed[:, 1:] & allowed[:, :-1])
    slopes[np.abs(slopes) <= 1e-9 * np.abs(rewards[:, 1:])] = 0  # rounding
    has_fallen = np.logical_or.accumulate(slopes < 0, axis=1)
    return bool(slopes.any() and not (has_fallen & (slopes > 0)).any())


class Climber:
    """Gives climbs in the place of sweeps, until one would end the solve or a full sweep is due."""

    def __init__(self, problem: Problem, policy: np.ndarray, threads: int) -> None:
        self.problem = problem
        self.policy = policy
        self.threads = threads_for(problem.work * ROWS_READ // problem.n_actions, threads)
        self.n_climbs = 0  # since the last full sweep
        self.n_misses = 0  # full sweeps that found much that climbing had not

    def __call__(self, v: np.ndarray, goal: float, full_sweep: Callable[[np.ndarray], Sweep]) -> Sweep:
        if self.n_misses == MOST_MISSES:
            return full_sweep(v)
        step = run_sweep(_climb_states, self.problem, v, self.policy.copy(), self.threads)
        self.n_climbs += 1
        self.policy = step.policy
        gap = centre_and_gap(self.problem, step.low, step.high)[1]
        if gap > goal and self.n_climbs < MOST_CLIMBS:
            return step._replace(is_full=False)
        step = full_sweep(v)
        self.n_misses += centre_and_gap(self.problem, step.low, step.high)[1] > 2 * gap
        self.n_climbs = 0
        self.policy = step.policy
        return step


@inline
def _value_of(problem: Problem, state: int, action: int, v: np.ndarray) -> float:
    row = state * problem.n_actions + action
    return (
        action_value(problem, row, v) if 0 <= action < problem.n_actions and problem.allowed[uint64(row)] else -np.inf
    )


@kernel
def _climb_states(
    first: int, last: int, problem: Problem, v: np.ndarray, after: np.ndarray, policy: np.ndarray
) -> Extremes:
    """Move each action to one that beats both its neighbours. The stride doubles for as long as the value rises.

    A state first tries the action of the one before it, which has often found a nearer start or a higher peak.
    """
    extremes = np.inf, -np.inf, 0.0
    for state in range(-(-first // BLOCK) * BLOCK, min(-(-last // BLOCK) * BLOCK, len(v))):
        best = 0.0
        choice = policy[state]
        if not problem.terminal[state]:
            best = _value_of(problem, state, choice, v)
            hint = policy[state - 1] if state % BLOCK else choice
            q = _value_of(problem, state, hint, v) if abs(hint - choice) > 1 else best
            if q > best:
                best = q
                choice = hint
        stride = 1
        direction = 1
        n_failures = 2 * problem.terminal[state]  # with a stride of 1, since the last rise
        while n_failures < 2:  # each round but a few raises the value
            q = _value_of(problem, state, choice + direction * stride, v)
            if q > best:
                best = q
                choice += direction * stride
                n_failures = stride == 1  # the action just left is one neighbour
                stride = 2 * stride
            elif stride > 1:
                n_failures = 0
                stride = 1
            else:
                n_failures += 1
                direction = -direction
        after[state] = best
        policy[state] = choice
        extremes = widened(extremes, best, v[state])
    return extremes
