"""The Markov decision process: plain arrays, validated once."""

from fastq.model.chain import Chain
from fastq.model.mdp import MDP

__all__ = ["MDP", "Chain"]
