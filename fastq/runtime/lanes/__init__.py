"""Plain Python that runs many agents side by side, one in each lane of the processor's vectors.

Code written over these operations has two lives. Called with NumPy numbers and arrays, it is ordinary Python for one
agent. Called while a kernel is being compiled, its numbers are `Lanes`, and each operation on them emits a vector
instruction. Both give the same bits. An `if` on a plain Python value is settled at compile time and costs nothing; a
function whose `if`, `for` or `while` depends on the run is marked `@branching`.
"""

from fastq.runtime.lanes.arrays import columns, remembered
from fastq.runtime.lanes.branching import branching
from fastq.runtime.lanes.maths import exp, log, ordinary_log, polynomial, sqrt
from fastq.runtime.lanes.values import (
    Value,
    across,
    all_lanes,
    any_lane,
    bitcast,
    cast,
    maximum,
    minimum,
    spread,
    where,
)
from fastq.runtime.lanes.variables import Record, Variables, by_lane

__all__ = [
    "Record",
    "Value",
    "Variables",
    "across",
    "all_lanes",
    "any_lane",
    "bitcast",
    "branching",
    "by_lane",
    "cast",
    "columns",
    "exp",
    "log",
    "maximum",
    "minimum",
    "ordinary_log",
    "polynomial",
    "remembered",
    "spread",
    "sqrt",
    "where",
]
