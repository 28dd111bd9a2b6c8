"""fastq: tabular reinforcement learning at the speed of the hardware."""

from fastq.runtime.version import __version__

__all__ = ["__version__"]
