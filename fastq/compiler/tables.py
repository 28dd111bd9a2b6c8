"""Tables as a rule sees them: `q[state, action]`, `q[state]`, `q.max(state)`. Every index is checked."""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from fastq.compiler.arrays import constant_array
from fastq.compiler.errors import checked_index
from fastq.compiler.lanes import BOOL, NUMBERS, Lanes, Number, compiling, emitter
from fastq.compiler.masks import only_where
from fastq.compiler.row_operators import Arithmetic
from fastq.compiler.rows import Row
from fastq.compiler.stored_rows import Memory, StoredRow, scaled
from fastq.compiler.values import (
    cast,
    index_below,
    key_of,
    kind_of,
    maximum,
    minimum,
    negation,
    where,
    within,
)

Indices = tuple[Number, ...]


class TableView(Arithmetic):
    """One agent's table in each lane. An index that leaves out the last axis gives a `Row`.

    >>> def td_error(q: fq.TableView, step):
    ...     return step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
    """

    shape: tuple[Any, ...]
    name = "a table"

    def entry(self, indices: Indices) -> Lanes:
        raise NotImplementedError

    def row(self, indices: Indices) -> Row:
        raise NotImplementedError

    def write(self, indices: Indices, value: object) -> None:
        raise TypeError("a table that is computed from others can only be read")

    def write_row(self, indices: Indices, value: object) -> None:
        self.write(indices, value)

    @property
    def flat(self) -> "TableView":
        raise TypeError("a table that is computed from others has no flat view")

    def flat_index(self, key: Any) -> Lanes:
        """The place in `flat` of the entry with these indices."""
        place: Number = 0
        for index, size in zip(self._checked(key), self.shape, strict=True):
            place = scaled(place, size) + scaled(index, 1)
        return index_below(place, self._n_entries)

    @property
    def _n_entries(self) -> Lanes:
        return within(math.prod(self.shape), 1, 2**31 - 1)

    def part(self, indices: Indices) -> "TableView":
        raise TypeError("a table that is computed from others takes all its indices, or all but the last, at once")

    @property
    def n_states(self) -> Any:
        return self.shape[0]

    @property
    def n_actions(self) -> Any:
        return self.shape[1]

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def _checked(self, key: Any) -> Indices:
        indices = key if isinstance(key, tuple) else (key,)
        while indices and isinstance(indices[-1], slice) and indices[-1] == slice(None):
            indices = indices[:-1]
        if any(isinstance(index, slice) for index in indices):
            raise TypeError("only the last axis of a table makes a row; loop over any other")
        if len(indices) > len(self.shape):
            raise TypeError(f"{self.name} takes at most {len(self.shape)} indices, not {len(indices)}")
        written, shape = (", ".join(["{}"] * len(x)) for x in (indices, self.shape))
        message = f"the index [{written}] is out of range for {self.name}, whose shape is [{shape}]"
        pairs = zip(indices, self.shape, strict=False)
        return tuple(checked_index(index, size, message, *indices, *self.shape) for index, size in pairs)

    def __getitem__(self, key: Any) -> Any:
        if (last := self._last_slice(key)) is not None:
            return self[key[:-1] if isinstance(key, tuple) else ()][last]
        indices = self._checked(key)
        left_out = len(self.shape) - len(indices)
        return self.entry(indices) if left_out == 0 else self.row(indices) if left_out == 1 else self.part(indices)

    def __setitem__(self, key: Any, value: object) -> None:
        if self._last_slice(key) is not None:
            return self[key].assign(value)
        indices = self._checked(key)
        if len(indices) < len(self.shape) - 1:
            self._refuse_whole()
        (self.write if len(indices) == len(self.shape) else self.write_row)(indices, value)

    def _last_slice(self, key: object) -> slice | None:
        """Of part of the last axis."""
        *first, last = key if isinstance(key, tuple) and key else (key,)
        return last if isinstance(last, slice) and last != slice(None) and len(first) == len(self.shape) - 1 else None

    def _refuse_whole(self) -> NoReturn:
        raise TypeError("a table changes one entry at a time, or one row; loop over range(q.n_states)")

    def _in_place(self, function: Callable[..., Number], other: object) -> Self:
        if len(self.shape) > 1:
            self._refuse_whole()
        self.write_row((), self.map(function, self, other))
        return self

    def __matmul__(self, other: object) -> Lanes:
        return self.row(()) @ other

    __rmatmul__ = __matmul__

    def _row_at(self, indices: Indices) -> Row:
        if len(indices) != len(self.shape) - 1:
            raise TypeError(f"this takes every index of {self.name} but the last, as in q.max(state)")
        return self[indices]

    def copy(self) -> Row:
        """Of a table with one axis."""
        return self.row(()).copy()

    def _is_open_ended(self, indices: Indices) -> bool:
        """Whether all of it is meant, and its one axis has a length that only the kernel knows, as an episode's has."""
        return len(self.shape) == 1 and not indices and isinstance(self.shape[0], Lanes)

    def max(self, *indices: Number) -> Lanes:
        """The largest value in a row, among the allowed actions."""
        return emitter().interpret(max, self) if self._is_open_ended(indices) else self._row_at(indices).max()

    def min(self, *indices: Number) -> Lanes:
        return emitter().interpret(min, self) if self._is_open_ended(indices) else self._row_at(indices).min()

    def argmax(self, *indices: Number) -> Lanes:
        """The first allowed action that has a row's largest value."""
        return self._row_at(indices).argmax()

    def argmin(self, *indices: Number) -> Lanes:
        return self._row_at(indices).argmin()

    def sum(self, *indices: Number) -> Lanes:
        return emitter().interpret(sum, self) if self._is_open_ended(indices) else self._row_at(indices).sum()

    def mean(self, *indices: Number) -> Lanes:
        return self.sum() / self.shape[0] if self._is_open_ended(indices) else self._row_at(indices).mean()

    def map(self, function: Callable[..., Number], *operands: Any) -> Any:
        if len(self.shape) == 1:
            return self.row(()).map(function, *operands)
        tables = [x for x in operands if not isinstance(x, NUMBERS)]
        if not all(isinstance(x, TableView) and _keys(x.shape) == _keys(self.shape) for x in tables):
            raise TypeError("a table combines with a number, or with a table of its own shape")
        if function is where and len(tables) == 2 and isinstance(operands[0], NUMBERS):
            return _either_table(*operands)
        return ComputedTable(function, operands, self.shape)

    def plus(self, weights: "TableView", factor: Callable[[], Number]) -> "TableView":
        """A table that reads as `self + weights * factor()`, and stores what it is given less that product."""
        return SumTable(self, weights, factor)


def _keys(shape: tuple[Number, ...]) -> list[object]:
    return list(map(key_of, shape))


class StoredTable(TableView):
    """A table that lies in `memory`, from `offset` on. `marks` holds -inf at each forbidden pair, if any is."""

    varying = "offset", "marks"

    def __init__(
        self, memory: Memory, offset: Number, shape: tuple[Number, ...], name: str, marks: "StoredTable | None" = None
    ) -> None:
        self.memory = memory
        self.offset = offset
        self.shape = shape
        self.name = name
        self.marks = marks
        self.is_whole = True  # its first axis is the table's own

    def _reshaped(self, offset: Number, shape: tuple[Number, ...], marks: "StoredTable | None") -> "StoredTable":
        view = StoredTable(self.memory, offset, shape, self.name, marks)
        view.is_whole = False
        return view

    def _offset(self, indices: Indices) -> Number:
        """Of the first entry that begins with these indices."""
        total: Number = 0
        for axis, size in enumerate(self.shape):
            total = scaled(total, size)
            if axis < len(indices):
                total = total + scaled(indices[axis], 1) if axis else scaled(indices[axis], 1)
        return total if not isinstance(self.offset, Lanes) and self.offset == 0 else total + scaled(self.offset, 1)

    def _stretch(self, indices: Indices, size: Number) -> StoredRow:
        marks = None if self.marks is None else self.marks._stretch(indices, size)
        first_index = indices[0] if indices and self.is_whole else None
        if self.memory.on_use:
            self.memory.on_use(self.name, first_index)
        return StoredRow(self.memory, self._offset(indices), size, self.name, marks, first_index)

    def _holding(self, indices: Indices) -> tuple[StoredRow, Number]:
        """A row that holds this entry, and its place there. The last axis's length may not be known yet."""
        if isinstance(self.shape[-1], Lanes):
            return self._stretch(indices, 1), 0
        return self.row(indices[:-1]), indices[-1]

    def row(self, indices: Indices) -> StoredRow:
        if len(indices) != len(self.shape) - 1:
            raise TypeError(f"a row is needed here, and {self.name} has {len(self.shape)} axes; index it first")
        return self._stretch(indices, self.shape[-1])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.step is None and len(self.shape) == 1 and self.marks is None:
            (size,) = self.shape
            if self.memory.is_constant and any(isinstance(x, Lanes) for x in (key.start, key.stop, size)):
                first = _bound_of_slice(key.start, size, 0)
                stop = _bound_of_slice(key.stop, size, size)
                return self._reshaped(self._offset((first,)), (maximum(stop - first, 0),), None)
        return super().__getitem__(key)

    def entry(self, indices: Indices) -> Lanes:
        row, place = self._holding(indices)
        return row.entry(place)

    def write(self, indices: Indices, value: object) -> None:
        row, place = self._holding(indices)
        row.write(place, value)

    def write_row(self, indices: Indices, value: object) -> None:
        self.row(indices).assign(value)

    def part(self, indices: Indices) -> TableView:
        return self._reshaped(self._offset(indices), self.shape[len(indices) :], None) if indices else self

    @property
    def flat(self) -> "StoredTable":
        """The same entries along one axis, row after row."""
        return self._reshaped(self.offset, (self._n_entries,), None if self.marks is None else self.marks.flat)


def _bound_of_slice(bound: Number | None, size: Number, default: Number) -> Number:
    if bound is None:
        return default
    if kind_of(bound) == "f":
        raise TypeError("a slice takes whole numbers")
    return minimum(where(bound < 0, maximum(bound + size, 0), bound), size)


class ComputedTable(TableView):
    """A function of other tables, which is worked out where it is read."""

    varying = ("operands",)

    def __init__(self, function: Callable[..., Any], operands: tuple[Any, ...], shape: tuple[Number, ...]) -> None:
        self.function = function
        self.operands = operands
        self.shape = shape

    def entry(self, indices: Indices) -> Lanes:
        return self.function(*(x.entry(indices) if isinstance(x, TableView) else x for x in self.operands))

    def row(self, indices: Indices) -> Row:
        operands = [x.row(indices) if isinstance(x, TableView) else x for x in self.operands]
        return next(x for x in operands if isinstance(x, Row)).map(self.function, *operands)


class _ChosenTable(ComputedTable):
    def _write_each(self, write: Callable[[TableView], None]) -> None:
        condition, yes, no = self.operands
        for mask, table in (cast(condition, BOOL), yes), (negation(condition), no):
            with only_where(mask):
                write(table)

    def write(self, indices: Indices, value: object) -> None:
        self._write_each(lambda table: table.write(indices, value))

    def write_row(self, indices: Indices, value: object) -> None:
        self._write_each(lambda table: table.write_row(indices, value))


def _either_table(condition: Number, yes: TableView, no: TableView) -> TableView:
    if not isinstance(condition, Lanes):
        return yes if condition else no
    if isinstance(yes, StoredTable) and isinstance(no, StoredTable) and yes.memory is no.memory:
        name = " or ".join(sorted({yes.name, no.name}))
        return StoredTable(yes.memory, where(condition, yes.offset, no.offset), yes.shape, name, yes.marks)
    return _ChosenTable(where, (condition, yes, no), yes.shape)


class SumTable(TableView):
    def __init__(self, stored: TableView, weights: TableView, factor: Callable[[], Number]) -> None:
        self.stored = stored
        self.weights = weights
        self.factor = factor
        self.shape = stored.shape
        self.name = stored.name

    def entry(self, indices: Indices) -> Lanes:
        return self.stored.entry(indices) + self.weights.entry(indices) * self.factor()

    def row(self, indices: Indices) -> Row:
        return self.stored.row(indices) + self.weights.row(indices) * self.factor()

    def write(self, indices: Indices, value: Any) -> None:
        self.stored.write(indices, value - self.weights.entry(indices) * self.factor())

    def write_row(self, indices: Indices, value: Any) -> None:
        self.stored.write_row(indices, value - self.weights.row(indices) * self.factor())


def constant_table(values: np.ndarray) -> TableView:
    """An array of the user's, such as a potential for each state, which is copied into the kernel."""
    if values.dtype.kind not in "biuf" or not 0 < values.size < 2**31 or not values.ndim:
        raise TypeError("an array that a rule indexes must hold numbers, at least one and fewer than 2³¹")
    array = constant_array(values) if compiling() else values.ravel()
    memory = Memory(array, 0, holds_truths=values.dtype == bool, is_constant=True, constants=values)
    return StoredTable(memory, 0, values.shape, "an array")
