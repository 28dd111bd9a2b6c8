"""Planning: the exact values and best policies of a known model, each answer with a proven bound."""

from fastq.plan.as_simulated import best_gain, endless_states, reachable
from fastq.plan.bellman import bellman
from fastq.plan.evaluate import evaluate
from fastq.plan.methods.auto import METHODS
from fastq.plan.optimal_actions import optimal_actions
from fastq.plan.policy_values import PolicyValues, start_values
from fastq.plan.solution import AverageSolution, ConvergenceError, Solution
from fastq.plan.solve import solve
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
