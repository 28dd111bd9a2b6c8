"""fastq: tabular reinforcement learning at the speed of the hardware."""

from typing import TYPE_CHECKING, Any

from fastq import envs
from fastq.formats.labels import Index, Name
from fastq.learn.agents import DoubleQ, DynaQ, ExpectedSarsa, ModelBased, QLearning, Sarsa
from fastq.learn.kernel.rehearsal import RuleError
from fastq.learn.results.curves import Curve
from fastq.learn.results.result import Result, train
from fastq.learn.rules.agent import Agent
from fastq.learn.rules.exploration import UCB, Boltzmann, EpsilonGreedy, ExploreThenCommit, Greedy, Uniform
from fastq.learn.rules.schedules import Exponential, Linear, VisitDecay
from fastq.learn.rules.step import Step
from fastq.learn.rules.tables import Table
from fastq.learn.training.job import Visits
from fastq.learn.updates import q_update
from fastq.loading import load
from fastq.model import MDP
from fastq.plan import ConvergenceError, Solution, bellman, evaluate, solve, solve_average
from fastq.runtime.lanes import exp, log, maximum, minimum, sqrt, where
from fastq.runtime.version import __version__
from fastq.study import Comparison, Study, compare, grid, sweep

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
    from fastq.learn.vector_env import VectorEnv as VectorEnv


def __getattr__(name: str) -> Any:
    if name == "VectorEnv":  # its base class comes with an extra
        from fastq.learn.vector_env import VectorEnv

        return VectorEnv
    raise AttributeError(f"module 'fastq' has no attribute {name!r}")
