"""What one Bellman sweep proves about V*, however its starting values were found.

If every change Tv − v lies in [low, high], then V* − Tv lies in γ/(1−γ)·[low, high], and so does the value of the
greedy policy less Tv (MacQueen's bounds). Rounding adds the error of one backup, over 1 − γ.
"""

import math
import sys
from typing import Any, NamedTuple

from fastq.plan.problem import Problem

ROUNDOFF = 2.0**-53  # the relative error of one operation
TINY = sys.float_info.min  # below this, float64 has a fixed absolute precision


class Sweep(NamedTuple):
    """One backup of every state. The arrays lie wherever the sweep ran."""

    before: Any  # v
    after: Any  # Tv
    policy: Any  # greedy for v
    low: float  # the least of Tv − v, which is 0 in terminal states
    high: float  # the greatest
    size: float  # the greatest of abs(Tv)

    @property
    def change(self) -> float:
        return max(self.high, -self.low)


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
