"""fastq: tabular reinforcement learning at the speed of the hardware."""

from fastq import envs
from fastq.loading import load
from fastq.model import MDP
from fastq.plan import ConvergenceError, Solution, bellman, evaluate, solve, solve_average
from fastq.runtime.version import __version__

__all__ = [
    "MDP",
    "ConvergenceError",
    "Solution",
    "__version__",
    "bellman",
    "envs",
    "evaluate",
    "load",
    "solve",
    "solve_average",
]
