"""The built-in agents, one family to a file."""

from fastq.agents.double_q import DoubleQ
from fastq.agents.dyna import DynaQ
from fastq.agents.model_based import ModelBased
from fastq.agents.q_learning import QLearning
from fastq.agents.sarsa import ExpectedSarsa, Sarsa

__all__ = ["DoubleQ", "DynaQ", "ExpectedSarsa", "ModelBased", "QLearning", "Sarsa"]
