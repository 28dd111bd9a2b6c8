"""Rows: one number for each action, or for each entry along a table's last axis.

A short row is read once, so that each of its entries is a vector of agents. A long one is computed only as it is used,
a chunk at a time, or for one agent at a time with vectors along the row.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np
from llvmlite import ir

from fastq.compiler.arrays import Array
from fastq.compiler.errors import checked_index
from fastq.compiler.lanes import INT32, NUMBERS, Lanes, NeedsConstantError, Number, compiling, emitter, llvm_type
from fastq.compiler.maths import exp
from fastq.compiler.reductions import Reducible
from fastq.compiler.values import (
    cast,
    kind_of,
    maximum,
    minimum,
    where,
)


class StaleRowError(NeedsConstantError):
    """A long row is used after what it is computed from may have changed. It must be computed where it is made."""


class Row(Reducible):
    """Numbers side by side, such as `q[state]`. It has arithmetic, `row[i]`, `max`, `argmax`, `sum` and their like.

    >>> def advantages(row: fq.Row) -> fq.Row:
    ...     return row - row.max()
    """

    marks: "Row | None"

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Number | slice) -> Any:
        self.require_fresh()
        if isinstance(index, slice):
            if not (places := range(self.size)[index]):
                raise IndexError("this slice of a row is empty")
            return self if places == range(self.size) else self.sliced(places)
        return self.entry(self._checked(index))

    def sliced(self, places: range) -> "Row":
        entries = self.read(0, self.size)
        kind = SpacedEntries if self.is_stored else ListedRow
        return kind([entries[i] for i in places], None if self.marks is None else self.marks.sliced(places))

    def reads_a_slice(self) -> bool:
        return False

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    def _checked(self, index: Number) -> Lanes:
        message = f"the index {{}} is out of range for {self.name}, which has {self.size} entries"
        return checked_index(index, self.size, message, index)

    def __setitem__(self, index: Number | slice, value: object) -> None:
        self.assign(value)

    def assign(self, value: object) -> None:
        raise TypeError("only a table's own row can be changed; for a computed one use fq.where or fq.one_hot")

    def map(self, function: Callable[..., Number], *operands: Any) -> "Row":
        operands = tuple(x if isinstance(x, NUMBERS) else as_row(x) for x in operands)
        rows = [x for x in operands if isinstance(x, Row)]
        if len({row.size for row in rows}) > 1:
            raise ValueError(f"rows of {' and '.join(str(row.size) for row in rows)} entries cannot be combined")
        computed = ComputedRow(function, operands, marks_of(function, operands))
        return computed if all(row.is_lazy for row in rows) else ListedRow(computed.read(0, self.size), computed.marks)

    def copy(self) -> "Row":
        return self.map(lambda x: x, self)

    def identity(self) -> Hashable:
        return id(self)

    def unmarked(self) -> "Row":
        """The same entries, whether forbidden or not."""
        row = self.copy()
        row.marks = None
        return row

    def allowed(self, otherwise: Number) -> "Row":
        """The row with `otherwise` for each forbidden action, of which it then knows no more."""
        if self.marks is None:
            return self
        filled = self.map(lambda x, mark: where(mark == -math.inf, otherwise, x), self, self.marks)
        filled.marks = None
        return filled

    def mean(self, weights: "Row | None" = None) -> Lanes:
        """Over the allowed actions, or weighted. An entry with no weight may be anything, even -inf."""
        weights = self.map(lambda _: True, self) if weights is None else as_row(weights)
        total = self.map(lambda w, x: where(w > 0, _like(w, x) * x, 0), weights, self).sum()
        return total / _like(weights.sum(), total)

    def __matmul__(self, other: object) -> Lanes:
        return (self * other).sum()

    __rmatmul__ = __matmul__


class ListedRow(Row):
    """A row whose entries have been worked out."""

    varying = "entries", "marks"

    def __init__(self, entries: Sequence[Any], marks: Row | None = None) -> None:
        self.entries = tuple(entries)
        self.size = len(entries)
        self.marks = marks

    is_lazy = False

    def read(self, first: Any, count: int) -> list[Lanes]:
        return list(self.entries[first : first + count])

    def entry(self, index: Any) -> Lanes:
        if not isinstance(index, Lanes):
            return self.entries[index]
        return reduce(lambda found, i: where(index == i, self.entries[i], found), range(1, self.size), self.entries[0])


class SpacedEntries(ListedRow):
    """A slice with a step, of a stored row. NumPy's would be a view."""

    def _in_place(self, function: Callable[..., Number], other: object) -> NoReturn:
        raise TypeError("a slice with a step cannot be changed; loop over its places")


class ComputedRow(Row):
    """A function of other rows and of numbers."""

    varying = "operands", "marks"

    def __init__(self, function: Callable[..., Any], operands: tuple[Row | Number, ...], marks: Row | None) -> None:
        self.function = function
        self.operands = operands
        self.marks = marks
        rows = [x for x in operands if isinstance(x, Row)]
        self.size = rows[0].size
        for row in rows:
            row.require_fresh()
        self.made_at = self._moment()

    def _moment(self) -> Hashable:
        region = emitter().region if compiling() else None
        while region and not region.repeats:
            region = region.parent
        return region, tuple(array.version for array in self.sources() if isinstance(array, Array))

    def require_fresh(self) -> None:
        if self._moment() != self.made_at:
            raise StaleRowError("a long row is used after its tables may have changed")

    def sources(self) -> Iterator[Array]:
        return (array for x in self.operands if isinstance(x, Row) for array in x.sources())

    def reads_a_slice(self) -> bool:
        return any(x.reads_a_slice() for x in self.operands if isinstance(x, Row))

    def read(self, first: Number, count: int) -> list[Lanes]:
        chunks = [x.read(first, count) if isinstance(x, Row) else [x] * count for x in self.operands]
        return list(map(self.function, *chunks))

    def entry(self, index: Number) -> Lanes:
        return self.function(*(x.entry(index) if isinstance(x, Row) else x for x in self.operands))

    def along(self, first: int, count: int) -> Lanes:
        return self.function(*(x.along(first, count) if isinstance(x, Row) else x for x in self.operands))


class Positions(Row):
    """0, 1, 2 and so on."""

    def __init__(self, size: int) -> None:
        self.size = operator.index(size)

    def read(self, first: Any, count: int) -> list[Lanes]:
        return [first + i for i in range(count)]

    def entry(self, index: Any) -> Lanes:
        return index

    def along(self, first: int, count: int) -> Lanes:
        numbers = list(range(first, first + count))
        constant = ir.Constant(llvm_type(INT32, count), numbers if count > 1 else first)
        return Lanes(constant, INT32, (first, numbers[-1]))


def marks_of(function: Callable[..., Number], operands: tuple[Row | Number, ...]) -> Row | None:
    """Those of a function of rows. An action stays forbidden where its -inf would show through."""
    each = [x.marks if isinstance(x, Row) else None for x in operands]
    distinct = list({marks.identity(): marks for marks in each if marks is not None}.values())
    if len(distinct) < 2:  # as nearly always: the rows are of one state
        return next(iter(distinct), None)
    if function is where:
        condition = operands[0].unmarked() if isinstance(operands[0], Row) else operands[0]
        return distinct[0].map(
            lambda _, *x: where(*x), distinct[0], condition, *(0.0 if x is None else x for x in each[1:])
        )
    return reduce(maximum if function is maximum else minimum, distinct)


def as_row(value: Any) -> Row:
    """A row, from a row, a table of one axis, or a sequence of numbers."""
    if isinstance(value, Row):
        return value
    if hasattr(value, "row"):
        return value.row(())
    is_sequence = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    if not (is_sequence and len(value) and all(isinstance(x, NUMBERS) for x in value)):
        raise TypeError(f"a row of numbers is needed here, not {type(value).__name__}")
    return ListedRow(value.tolist() if isinstance(value, np.ndarray) else value)


def one_hot(index: Number, size: int) -> Row:
    """A row of `size` entries that is 1 at `index` and 0 elsewhere.

    >>> def greedy_policy(self, q, state):
    ...     return fq.one_hot(q.argmax(state), q.n_actions)
    """
    positions = Positions(size)
    return positions.map(lambda place, hot: where(place == hot, 1, 0), positions, positions._checked(index))


def softmax(preferences: Row | Sequence[Number]) -> Row:
    """Chances in proportion to exp(preferences). A forbidden action has none.

    >>> def softmax_policy(self, q, state):
    ...     return fq.softmax(q[state])
    """
    row = as_row(preferences)
    weights = exp(row.allowed(-math.inf) - row.max())
    chances = weights / weights.sum()
    chances.marks = row.marks
    return chances


def _like(number: Lanes, other: Lanes) -> Lanes:
    return cast(number, other.dtype) if kind_of(other) == "f" and hasattr(other, "dtype") else number
