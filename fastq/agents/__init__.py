"""The built-in agents, one family to a file."""

from fastq.agents.differential_q import DifferentialQ
from fastq.agents.double_q import DoubleQ
from fastq.agents.dyna import DynaQ
from fastq.agents.model_based import ModelBased
from fastq.agents.monte_carlo import MonteCarlo
from fastq.agents.policy_gradient import ActorCritic, Reinforce
from fastq.agents.q_learning import QLearning
from fastq.agents.sarsa import ExpectedSarsa, Sarsa
from fastq.agents.td import TD

__all__ = [
    "TD",
    "ActorCritic",
    "DifferentialQ",
    "DoubleQ",
    "DynaQ",
    "ExpectedSarsa",
    "ModelBased",
    "MonteCarlo",
    "QLearning",
    "Reinforce",
    "Sarsa",
]
