"""fastq: tabular reinforcement learning at the speed of the hardware."""

from typing import TYPE_CHECKING

from fastq import envs
from fastq.agents import (
    PSRL,
    TD,
    UCRL2,
    ActorCritic,
    DifferentialQ,
    DoubleQ,
    DynaQ,
    ExpectedSarsa,
    ModelBased,
    MonteCarlo,
    PrioritizedSweeping,
    QLearning,
    Reinforce,
    RMax,
    Sarsa,
)
from fastq.agents.base import Agent
from fastq.agents.buffer import Buffer, StoredStep
from fastq.agents.counts import Counts
from fastq.agents.discounted_planner import DiscountedPlanner, EstimatedModel
from fastq.agents.episodic import EpisodicAgent
from fastq.agents.exploration import (
    UCB,
    Boltzmann,
    EpsilonGreedy,
    Exploration,
    ExploreThenCommit,
    ExploringStarts,
    Follow,
    Greedy,
    Uniform,
)
from fastq.agents.memory import Component, Scalar, Table
from fastq.agents.n_step import NStepAgent
from fastq.agents.priority_queue import PriorityQueue
from fastq.agents.schedules import Exponential, Linear, Schedule, VisitDecay
from fastq.agents.step import Episode, Now, Step
from fastq.agents.traces import Traces
from fastq.agents.undiscounted_planner import NextValues, UndiscountedPlanner
from fastq.compiler import (
    Number,
    Rng,
    Row,
    RuleError,
    TableView,
    exp,
    log,
    maximum,
    minimum,
    one_at_a_time,
    one_hot,
    softmax,
    sqrt,
    where,
)
from fastq.io.labels import Index, Name
from fastq.model import MDP, Chain
from fastq.model.game import Game
from fastq.model.settings import setting
from fastq.model.world import World, bin
from fastq.plan import ConvergenceError, Solution, bellman, endless_states, evaluate, solve, solve_average
from fastq.results.comparison import Comparison, compare
from fastq.results.curves import Curve
from fastq.results.game_result import GameResult
from fastq.results.labels import grid
from fastq.results.loading import load
from fastq.results.result import Result
from fastq.results.study import Study
from fastq.results.suite import Suite
from fastq.runtime.version import __version__
from fastq.simulate.updates import q_update
from fastq.train.recordable import Measure, Stable, Visits
from fastq.train.sweep import sweep
from fastq.train.train import train

__all__ = [
    "MDP",
    "PSRL",
    "TD",
    "UCB",
    "UCRL2",
    "ActorCritic",
    "Agent",
    "Boltzmann",
    "Buffer",
    "Chain",
    "Comparison",
    "Component",
    "ConvergenceError",
    "Counts",
    "Curve",
    "DifferentialQ",
    "DiscountedPlanner",
    "DoubleQ",
    "DynaQ",
    "Episode",
    "EpisodicAgent",
    "EpsilonGreedy",
    "EstimatedModel",
    "ExpectedSarsa",
    "Exploration",
    "ExploreThenCommit",
    "ExploringStarts",
    "Exponential",
    "Follow",
    "Game",
    "GameResult",
    "Greedy",
    "Index",
    "Linear",
    "Measure",
    "ModelBased",
    "MonteCarlo",
    "NStepAgent",
    "Name",
    "NextValues",
    "Now",
    "Number",
    "PrioritizedSweeping",
    "PriorityQueue",
    "QLearning",
    "RMax",
    "Reinforce",
    "Result",
    "Rng",
    "Row",
    "RuleError",
    "Sarsa",
    "Scalar",
    "Schedule",
    "Solution",
    "Stable",
    "Step",
    "StoredStep",
    "Study",
    "Suite",
    "Table",
    "TableView",
    "Traces",
    "UndiscountedPlanner",
    "Uniform",
    "VisitDecay",
    "Visits",
    "World",
    "__version__",
    "bellman",
    "bin",
    "compare",
    "endless_states",
    "envs",
    "evaluate",
    "exp",
    "grid",
    "load",
    "log",
    "maximum",
    "minimum",
    "one_at_a_time",
    "one_hot",
    "q_update",
    "setting",
    "softmax",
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
