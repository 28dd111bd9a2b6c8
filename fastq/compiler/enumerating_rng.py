"""An `rng` that gives the outcomes of one path through a rule's draws."""

import math
from collections.abc import Sequence

import numpy as np

from fastq.compiler.arrays import constant_array
from fastq.compiler.enumerating import FLOAT64, Paths
from fastq.compiler.errors import require
from fastq.compiler.lanes import Lanes, Number, compiling
from fastq.compiler.rng import SUM_TOLERANCE, Rng, for_each_entry, require_chances
from fastq.compiler.rows import Row, as_row
from fastq.compiler.tables import constant_table
from fastq.compiler.values import index_below, spread, where, width_of


class EnumeratingRng(Rng):
    """Gives the outcomes of the present path."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths

    def _below(self, count: Number) -> Lanes:
        if width_of(count) == 1:
            return self._paths.draw(count, lambda digit: 1 / count)
        return self._paths.draw(count, lambda digit: where(digit < count, 1 / count, 0.0))

    def _with_chance(self, p: Number) -> Lanes:
        return self._paths.draw(2, lambda digit: where(digit == 1, p, 1.0 - p)) == 1

    def _with_chances(self, given: Row | Sequence[Number] | np.ndarray, row: Row) -> Lanes:
        if isinstance(given, np.ndarray | tuple | list) and not any(isinstance(x, Lanes) for x in given):
            values = np.array(given, float)
            if values.min() >= 0 and abs(values.sum() - 1) <= SUM_TOLERANCE["float64"]:
                return self._from_constants(np.trim_zeros(values, "b") / math.fsum(values))
            row = as_row(constant_table(values))  # so that the error comes as the kernel runs, and names the state

        def find_total() -> Lanes:
            return require_chances(row, "of rng.choice", FLOAT64)

        return self._paths.draw(len(row), lambda digit: row.entry(index_below(digit, len(row))), find_total)

    def _from_constants(self, values: np.ndarray) -> Lanes:
        chances = constant_array(values) if compiling() else values
        return self._paths.draw(len(values), lambda digit: chances[digit])

    def _refuse(self, name: str) -> Lanes:
        require(
            spread(False, 1),
            f"rng.{name} draws a float, so the outcomes cannot be listed; draw with rng.integers, rng.choice or "
            "rng.bernoulli, as in rng.bernoulli(p) for rng.random() < p, or learn in this world with fq.train",
        )
        return spread(0.5, 1)

    @for_each_entry
    def random(self) -> Lanes:
        return self._refuse("random")

    @for_each_entry
    def uniform(self, low: Number = 0.0, high: Number = 1.0) -> Lanes:
        return self._refuse("uniform")

    @for_each_entry
    def normal(self, loc: Number = 0.0, scale: Number = 1.0) -> Lanes:
        return self._refuse("normal")

    @for_each_entry
    def gamma(self, shape: Number, scale: Number = 1.0) -> Lanes:
        return self._refuse("gamma")
