"""The built-in agents, one family to a file."""

from fastq.agents.differential_q import DifferentialQ
from fastq.agents.double_q import DoubleQ
from fastq.agents.dyna import DynaQ
from fastq.agents.model_based import ModelBased
from fastq.agents.monte_carlo import MonteCarlo
from fastq.agents.policy_gradient import ActorCritic, Reinforce
from fastq.agents.prioritized_sweeping import PrioritizedSweeping
from fastq.agents.psrl import PSRL
from fastq.agents.q_learning import QLearning
from fastq.agents.r_max import RMax
from fastq.agents.sarsa import ExpectedSarsa, Sarsa
from fastq.agents.td import TD
from fastq.agents.ucrl2 import UCRL2

__all__ = [
    "PSRL",
    "TD",
    "UCRL2",
    "ActorCritic",
    "DifferentialQ",
    "DoubleQ",
    "DynaQ",
    "ExpectedSarsa",
    "ModelBased",
    "MonteCarlo",
    "PrioritizedSweeping",
    "QLearning",
    "RMax",
    "Reinforce",
    "Sarsa",
]
