"""What one Bellman sweep proves about V*, however its starting values were found.

If every change Tv − v lies in [low, high], then V* − Tv lies in γ/(1−γ)·[low, high], and so does the value of the
greedy policy less Tv (MacQueen's bounds). Rounding adds the error of one backup, over 1 − γ.
"""

import dataclasses
import math
import sys
from typing import NamedTuple

import numpy as np

from fastq.plan.problem import Problem
from fastq.plan.solution import Solution
from fastq.plan.sweeps import Sweep, action_values, chances_of

ROUNDOFF = 2.0**-53  # the relative error of one operation
TINY = sys.float_info.min  # below this, float64 has a fixed absolute precision


class Proof(NamedTuple):
    """V* is within `bound` of Tv + shift."""

    shift: float
    gap: float  # how far a step's changes lie from their centre; sweeps shrink it
    noise: float  # the most that rounding adds in a step; sweeps do not shrink it
    bound: float


def rounding(problem: Problem, size: float) -> float:
    """The most that rounding moves one backup of values no larger than `size`, in any order of summing."""
    if not math.isfinite(4 * size):
        raise ValueError("the values of this model overflow float64; divide its rewards by a constant")
    return (problem.width + 4) * (ROUNDOFF * size + math.ulp(0.0) * (size > 0))


def centre_and_gap(problem: Problem, low: float, high: float) -> tuple[float, float]:
    """The part of a sweep's changes that all states share, and the most that any state departs from it."""
    # Where episodes end, 0 is among the changes, so centring would gain a factor 2 at most and spoil exact values.
    centre = 0.0 if problem.can_end else (low + high) / 2
    return centre, max(high - centre, centre - low)


def prove(problem: Problem, sweep: Sweep) -> Proof:
    """The bound for γ < 1."""
    gamma = problem.gamma
    centre, gap = centre_and_gap(problem, sweep.low, sweep.high)
    shift = centre * gamma / (1 - gamma)
    noise = rounding(problem, sweep.size + abs(shift) + gamma * sweep.change)
    return Proof(shift, gap, noise, (gamma * gap + noise) / (1 - gamma) * (1 + 8 * ROUNDOFF))


def aim(tol: float, size: float) -> float:
    """The error to work towards. It is below `tol` where the values are so small that `tol` would fit any policy."""
    return tol * min(1.0, 10 * size)


def _value_range(problem: Problem, threads: int) -> tuple[float, float]:
    """The least and the most that any policy is worth in a live state.

    A value is a weighted mean of what rows would be worth if repeated until the end: r / (1 − γ + γ·P(end)).
    """
    live = problem.live
    rewards = problem.rewards[live]
    leaks = (1 - problem.gamma) + problem.gamma * chances_of(problem.terminal, problem, threads)[live]
    with np.errstate(divide="ignore", over="ignore"):
        totals = np.divide(rewards, leaks, out=np.zeros(len(rewards)), where=rewards != 0)
    return float(totals.min(initial=math.inf)), float(totals.max(initial=-math.inf))


def capped(solution: Solution, problem: Problem, threads: int) -> Solution:
    """The solution with its values moved into the range that the rewards allow, if that gives a smaller bound."""
    low, high = _value_range(problem, threads)
    if not 0 <= high - low < 1e307:
        return solution
    v = np.where(problem.terminal, 0.0, np.clip(solution.v, low, high))
    live = v[~problem.terminal]
    bound = max(high - float(live.min()), float(live.max()) - low) * (1 + 4 * ROUNDOFF)
    bound += (problem.width + 4) * ROUNDOFF * 2 * max(abs(low), abs(high))
    if bound >= solution.error_bound:
        return solution
    return dataclasses.replace(solution, v=v, error_bound=bound, _find_q=lambda: action_values(problem, v, threads))
