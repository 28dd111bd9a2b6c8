"""fastq: tabular reinforcement learning at the speed of the hardware."""

from fastq import envs
from fastq.loading import load
from fastq.model import MDP
from fastq.runtime.version import __version__

__all__ = ["MDP", "__version__", "envs", "load"]
