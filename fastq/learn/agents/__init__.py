"""The built-in agents, one family to a file."""

from fastq.learn.agents.double_q import DoubleQ
from fastq.learn.agents.dyna import DynaQ
from fastq.learn.agents.model_based import ModelBased
from fastq.learn.agents.q_learning import QLearning
from fastq.learn.agents.sarsa import ExpectedSarsa, Sarsa

__all__ = ["DoubleQ", "DynaQ", "ExpectedSarsa", "ModelBased", "QLearning", "Sarsa"]
