"""The values that a model's rewards allow, which cap any bound on the error."""

import dataclasses
import math

import numpy as np

from fastq.plan.problem import Problem
from fastq.plan.proof import ROUNDOFF
from fastq.plan.solution import Solution
from fastq.plan.sweeps import action_values, chances_of


def value_range(problem: Problem, threads: int) -> tuple[float, float]:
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
    low, high = value_range(problem, threads)
    if not 0 <= high - low < 1e307:
        return solution
    v = np.where(problem.terminal, 0.0, np.clip(solution.v, low, high))
    live = v[~problem.terminal]
    bound = max(high - float(live.min()), float(live.max()) - low) * (1 + 4 * ROUNDOFF)
    bound += (problem.width + 4) * ROUNDOFF * 2 * max(abs(low), abs(high))
    if bound >= solution.error_bound:
        return solution
    return dataclasses.replace(solution, v=v, error_bound=bound, _find_q=lambda: action_values(problem, v, threads))
