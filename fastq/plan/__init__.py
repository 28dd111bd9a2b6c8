"""Planning: the exact values and best policies of a known model, each answer with a proven bound."""

from fastq.plan.average import solve_average
from fastq.plan.evaluation import evaluate, start_values
from fastq.plan.solution import AverageSolution, ConvergenceError, Solution
from fastq.plan.solving import bellman, optimal_actions, reachable, solve

__all__ = [
    "AverageSolution",
    "ConvergenceError",
    "Solution",
    "bellman",
    "evaluate",
    "optimal_actions",
    "reachable",
    "solve",
    "solve_average",
    "start_values",
]
