"""Many agents on one model: sweeps, and comparisons between their results."""

from fastq.study.comparison import Comparison, compare
from fastq.study.settings import grid
from fastq.study.study import Study, sweep

__all__ = ["Comparison", "Study", "compare", "grid", "sweep"]
