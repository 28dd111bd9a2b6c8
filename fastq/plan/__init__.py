"""Planning: the exact values and best policies of a known model, each answer with a proven bound."""

from fastq.plan.criteria.best_gain import best_gain
from fastq.plan.evaluate import evaluate
from fastq.plan.methods.auto import METHODS
from fastq.plan.policy_values import PolicyValues, start_values
from fastq.plan.reach import endless_states, reachable
from fastq.plan.solution import AverageSolution, ConvergenceError, Solution
from fastq.plan.solve import bellman, optimal_actions, solve
from fastq.plan.solve_average import solve_average

__all__ = [
    "METHODS",
    "AverageSolution",
    "ConvergenceError",
    "PolicyValues",
    "Solution",
    "bellman",
    "best_gain",
    "endless_states",
    "evaluate",
    "optimal_actions",
    "reachable",
    "solve",
    "solve_average",
    "start_values",
]
