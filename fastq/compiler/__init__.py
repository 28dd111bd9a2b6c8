"""Plain Python as kernels that run many agents side by side, one in each lane of the processor's vectors.

While a kernel is being compiled, a function's numbers are `Lanes`, and each operation on them emits a vector
instruction. Called with NumPy's numbers and arrays, the same function is ordinary Python for one agent. This package is
the only importer of LLVM and of Numba's internals.
"""

from fastq.compiler.control_flow import one_at_a_time, run
from fastq.compiler.errors import RuleError, require
from fastq.compiler.lanes import Lanes, Mask, Number
from fastq.compiler.masks import branching
from fastq.compiler.maths import exp, log, sqrt
from fastq.compiler.rng import Rng
from fastq.compiler.rows import Row, one_hot, softmax
from fastq.compiler.tables import TableView
from fastq.compiler.values import cast, maximum, minimum, where

__all__ = [
    "Lanes",
    "Mask",
    "Number",
    "Rng",
    "Row",
    "RuleError",
    "TableView",
    "branching",
    "cast",
    "exp",
    "log",
    "maximum",
    "minimum",
    "one_at_a_time",
    "one_hot",
    "require",
    "run",
    "softmax",
    "sqrt",
    "where",
]
