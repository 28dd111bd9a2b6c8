"""The Markov chain that a policy makes of a model: its long run, its visits and its sample paths."""

from fastq.model.chain.chain import Chain
from fastq.model.chain.paths import Paths

__all__ = ["Chain", "Paths"]
