"""fastq: tabular reinforcement learning at the speed of the hardware."""

from typing import TYPE_CHECKING

from fastq import envs
from fastq.agents import DoubleQ, DynaQ, ExpectedSarsa, ModelBased, QLearning, Sarsa
from fastq.agents.base import Agent
from fastq.agents.exploration import UCB, Boltzmann, EpsilonGreedy, ExploreThenCommit, Greedy, Uniform
from fastq.agents.schedules import Exponential, Linear, VisitDecay
from fastq.agents.step import Step
from fastq.agents.tables import Table
from fastq.io.labels import Index, Name
from fastq.model import MDP
from fastq.plan import ConvergenceError, Solution, bellman, evaluate, solve, solve_average
from fastq.results.comparison import Comparison, compare
from fastq.results.curves import Curve
from fastq.results.labels import grid
from fastq.results.loading import load
from fastq.results.result import Result
from fastq.results.study import Study
from fastq.results.suite import Suite
from fastq.runtime.lanes import exp, log, maximum, minimum, sqrt, where
from fastq.runtime.version import __version__
from fastq.simulate.tracing import RuleError
from fastq.simulate.updates import q_update
from fastq.train.job import Visits
from fastq.train.sweep import sweep
from fastq.train.train import train

__all__ = [
    "MDP",
    "UCB",
    "Agent",
    "Boltzmann",
    "Comparison",
    "ConvergenceError",
    "Curve",
    "DoubleQ",
    "DynaQ",
    "EpsilonGreedy",
    "ExpectedSarsa",
    "ExploreThenCommit",
    "Exponential",
    "Greedy",
    "Index",
    "Linear",
    "ModelBased",
    "Name",
    "QLearning",
    "Result",
    "RuleError",
    "Sarsa",
    "Solution",
    "Step",
    "Study",
    "Suite",
    "Table",
    "Uniform",
    "VisitDecay",
    "Visits",
    "__version__",
    "bellman",
    "compare",
    "envs",
    "evaluate",
    "exp",
    "grid",
    "load",
    "log",
    "maximum",
    "minimum",
    "q_update",
    "solve",
    "solve_average",
    "sqrt",
    "sweep",
    "train",
    "where",
]

if TYPE_CHECKING:
    from fastq.simulate.vector_env import VectorEnv as VectorEnv


def __getattr__(name: str) -> type:
    if name == "VectorEnv":  # its base class comes with an extra
        from fastq.simulate.vector_env import VectorEnv

        return VectorEnv
    raise AttributeError(f"module 'fastq' has no attribute {name!r}")
