"""Tables as a rule sees them: `q[state, action]`, `q[state]`, `q.max(state)`. Every index is checked."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from fastq.compiler.arrays import Array, Flat, columns, constant_array, load_run, powers_of_two, store_run
from fastq.compiler.errors import checked_index, require
from fastq.compiler.lanes import BOOL, INT32, NUMBERS, Lanes, Number, compiling, emitter, full_range
from fastq.compiler.masks import by_lane, only_where
from fastq.compiler.rows import SHORT, WORD, Arithmetic, ListedRow, Positions, Row, StaleRowError
from fastq.compiler.values import (
    all_lanes,
    bounds_of,
    cast,
    fits,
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
SELECTED_FROM = 8  # entries, up to which choosing among a row that has been read beats another load


@dataclass(eq=False)
class Memory:
    """Each agent's stretch of a flat array, which holds one table or several."""

    array: Flat
    start: Number  # a word, so that indices stay narrow
    watch: Callable[[Lanes], None] | None = None  # is told whether each value that is written is finite
    # These are told of each use of a table: its name, and the first index, or None where that is not known.
    on_use: Callable[[str, Number | None], None] | None = None
    on_write: Callable[[str, Number | None], None] | None = None
    holds_truths: bool = False
    is_constant: bool = False

    def loaded(self, value: Lanes) -> Lanes:
        if self.holds_truths:
            return value != 0
        return value if isinstance(value, Lanes) or kind_of(value) == "f" else int(value)  # type: ignore[return-value]

    def to_store(self, value: object, name: str) -> Lanes:
        if self.is_constant:
            raise TypeError("a rule can change only its tables and its own lists; declare an fq.Table")
        return storable(value, self.array.dtype, name)


def storable(value: object, dtype: np.dtype, name: str) -> Lanes:
    """`value` as a number of this type, to which it must convert without a surprise."""
    if not isinstance(value, NUMBERS):
        raise TypeError(f"{name} holds numbers, not {type(value).__name__}")
    if dtype.kind == "i" and kind_of(value) == "f":
        raise TypeError(f"{name} holds whole numbers, and is given a real one; use int() or round()")
    if dtype == INT32 and not fits(bounds_of(value), INT32):
        low, high = full_range(INT32)
        require((value >= low) & (value <= high), f"{{}} is too large for {name}, which holds int32", value)
    return cast(value, dtype)


def _scaled(index: Number, size: Number) -> Number:
    if isinstance(index, Lanes) or isinstance(size, Lanes):
        word = cast(index, np.uint32)
        return word if not isinstance(size, Lanes) and size == 1 else word * cast(size, np.uint32)
    return int(index) * int(size)


class StoredRow(Row):
    """A row that lies in memory. Like NumPy's, it is a view: it shows later writes, and can be written to."""

    varying = "offset", "marks", "first_index"

    def __init__(
        self, memory: Memory, offset: Number, size: Number, table: str, marks: Row | None, first_index: Number | None
    ) -> None:
        self.memory = memory
        self.table = table
        self.is_slice = False  # and so may overlap another row in part
        self.first_index = first_index
        self.offset = offset
        self.size = operator.index(size)  # type: ignore[arg-type]
        self.name = f"a row of {table}"
        self.marks = marks

    @property
    def start(self) -> Lanes:
        return self.memory.start + _scaled(self.offset, 1)  # type: ignore[return-value]

    @property
    def kind(self) -> str:
        return "b" if self.memory.holds_truths else self.memory.array.dtype.kind

    def sources(self) -> Iterator[Array]:
        return iter([self.memory.array])  # type: ignore[list-item]

    def read(self, first: Number, count: int) -> list[Lanes]:
        array = self.memory.array
        load = partial(columns, array, self.start, count, first)
        if isinstance(array, Array) and count == self.size <= SHORT:
            load = partial(array.remember, ("row", key_of(self.start), count), load)
        return list(map(self.memory.loaded, load()))

    def entry(self, index: Number) -> Lanes:
        array = self.memory.array
        if isinstance(array, Array) and self.size <= SELECTED_FROM:
            entries = array.recall(("row", key_of(self.start), self.size))
            if entries:
                return self.memory.loaded(
                    array.remember(key_of(self._place(index)), partial(ListedRow(entries).entry, index))
                )
        return self.memory.loaded(array[self._place(index)])

    def _place(self, index: Number) -> Number:
        return self.start + _scaled(index, 1)

    def along(self, first: int, count: int) -> Lanes:
        return self.memory.loaded(load_run(self.memory.array, cast(self.start, np.int64) + first, count))  # type: ignore[arg-type]

    def allowed(self, otherwise: Number) -> Row:
        if (
            isinstance(self.marks, StoredRow)
            and otherwise == -math.inf
            and key_of(self.marks.start) == key_of(self.start)
        ):
            return self.marks if self.marks.memory is self.memory else super().allowed(otherwise)  # it is q's own
        return super().allowed(otherwise)

    def sliced(self, places: range) -> Row:
        if places.step != 1:
            return super().sliced(places)
        marks = None if self.marks is None else self.marks.sliced(places)
        offset = _scaled(self.offset, 1) + places.start
        part = StoredRow(self.memory, offset, len(places), self.table, marks, self.first_index)
        part.is_slice = True
        return part

    def reads_a_slice(self) -> bool:
        return self.is_slice

    def __setitem__(self, index: Number | slice, value: object) -> None:
        if isinstance(index, slice):
            self[index].assign(value)
        else:
            self.write(self._checked(index), value)

    def write(self, index: Number, value: object) -> None:
        mark = None if self.marks is None else self.marks.entry(index)
        self.memory.array[self._place(index)] = self._new_value(value, mark, partial(self.entry, index))
        self._announce_write()

    def _announce_write(self) -> None:
        if self.memory.on_write:
            self.memory.on_write(self.table, self.first_index)

    def _new_value(self, value: object, mark: Lanes | None, old: Callable[[], Lanes]) -> Lanes:
        """What is forbidden stays so, whatever a rule writes."""
        new = self.memory.to_store(value, self.table)
        is_forbidden = False if mark is None else mark == -math.inf
        if self.memory.watch:
            is_finite = (abs(new) < math.inf) | is_forbidden
            is_along = isinstance(new, Lanes) and new.width > 1 and (emitter().width == 1 or emitter().region.lane_loop)
            self.memory.watch(all_lanes(is_finite) if is_along else is_finite)  # type: ignore[arg-type]
        return new if mark is None else where(is_forbidden, old(), new)

    def assign(self, value: object) -> None:
        if (
            isinstance(value, StoredRow)
            and value.memory is self.memory
            and (key_of(value.start), value.size) == (key_of(self.start), self.size)
        ):
            return  # as after `table[i] += row`
        values = Positions(self.size).map(lambda _, x: x, Positions(self.size), value)
        if values.is_lazy and (self.is_slice or values.reads_a_slice()):
            raise StaleRowError("a long row would be overwritten as it is read")
        if values.goes_along:
            by_lane(partial(self._assign_along, values))
        elif values.is_lazy:
            values.fold(self._assign_chunk, 0)
        else:
            self._assign_chunk(0, values.read(0, self.size))
        self._announce_write()

    def _assign_chunk(self, first: Number, values: list[Lanes]) -> Number:
        array, count = self.memory.array, len(values)
        is_at_hand = isinstance(array, Array) and array.recall(("row", key_of(self.start), count)) is not None
        olds = self.read(first, count) if is_at_hand or self.marks is not None else None
        marks = [None] * count if self.marks is None else self.marks.read(first, count)
        news = [self._new_value(values[i], marks[i], lambda i=i: olds[i]) for i in range(count)]  # type: ignore[index,misc]
        if isinstance(array, Array):
            array.store_columns(self._place(first), news, olds)
        else:
            for i, new in enumerate(news):
                array[self._place(first + i)] = new
        return first + count

    def _assign_along(self, values: Row) -> None:
        for first, count in powers_of_two(self.size, WORD):
            mark = None if self.marks is None else self.marks.along(first, count)
            new = self._new_value(values.along(first, count), mark, partial(self.along, first, count))
            store_run(self.memory.array, cast(self.start, np.int64) + first, count, new)  # type: ignore[arg-type]

    def _in_place(self, function: Callable[..., Number], other: object) -> Self:
        self.assign(self.map(function, self, other))
        return self


class TableView(Arithmetic):
    """One agent's table in each lane. An index that leaves out the last axis gives a `Row`."""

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
            place = _scaled(place, size) + _scaled(index, 1)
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

    def _row_at(self, indices: Indices) -> Row:
        if len(indices) != len(self.shape) - 1:
            raise TypeError(f"this takes every index of {self.name} but the last, as in q.max(state)")
        return self[indices]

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
            total = _scaled(total, size)
            if axis < len(indices):
                total = total + _scaled(indices[axis], 1) if axis else _scaled(indices[axis], 1)
        return total if not isinstance(self.offset, Lanes) and self.offset == 0 else total + _scaled(self.offset, 1)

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
                first, stop = _bound_of_slice(key.start, size, 0), _bound_of_slice(key.stop, size, size)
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
    memory = Memory(array, 0, holds_truths=values.dtype == bool, is_constant=True)
    return StoredTable(memory, 0, values.shape, "an array")
