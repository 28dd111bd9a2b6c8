"""Rows that lie in an agent's memory. Every read and write of a table comes down to one of these."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import numpy as np

from fastq.compiler.arrays import Array, Flat, columns, load_run, powers_of_two, store_run
from fastq.compiler.errors import rarely, require
from fastq.compiler.lanes import INT32, NUMBERS, Lanes, Number, compiling, emitter, full_range
from fastq.compiler.masks import by_lane
from fastq.compiler.reductions import SHORT, WORD
from fastq.compiler.rows import ListedRow, Positions, Row, StaleRowError
from fastq.compiler.values import (
    all_lanes,
    any_lane,
    bounds_of,
    cast,
    fits,
    key_of,
    kind_of,
    where,
)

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
    constants: np.ndarray | None = None  # what it holds, if that is known while compiling

    def loaded(self, value: Lanes) -> Lanes:
        if self.holds_truths:
            return value != 0
        return value if isinstance(value, Lanes) or kind_of(value) == "f" else int(value)  # type: ignore[return-value]

    def to_store(self, value: object, name: str) -> Lanes:
        if self.is_constant:
            raise TypeError("a rule can change only its tables and its own lists; declare an fq.Table")
        return storable(value, self.array.dtype, name)

    def look_at(self, written: Sequence[Lanes]) -> None:
        """Tell the watch whether these values are finite."""
        if not self.watch:
            return
        if not (compiling() and emitter().is_for_one_agent):
            self.watch(reduce(operator.and_, (abs(x) < math.inf for x in written)))
            return
        total = reduce(operator.add, written)  # which is finite only if they all are
        zero = total - total
        with rarely(any_lane(zero != zero)):
            self.watch(all_lanes(reduce(operator.and_, (abs(x) < math.inf for x in written))))  # type: ignore[arg-type]


def storable(value: object, dtype: np.dtype, name: str) -> Lanes:
    """`value` as a number of this type, to which it must convert without a surprise."""
    if not isinstance(value, NUMBERS):
        raise TypeError(f"{name} holds numbers, not {type(value).__name__}")
    if dtype.kind == "i" and kind_of(value) == "f":
        raise TypeError(f"{name} holds whole numbers, and is given a float; use int() or round()")
    if dtype == INT32 and not fits(bounds_of(value), INT32):
        low, high = full_range(INT32)
        require((value >= low) & (value <= high), f"{{}} is too large for {name}, which holds int32", value)
    return cast(value, dtype)


def scaled(index: Number, size: Number) -> Number:
    """`index * size`, as part of an address. Vectors are quickest in 32 bits, and a CPU's scalars in 64."""
    if not (isinstance(index, Lanes) or isinstance(size, Lanes)):
        return int(index) * int(size)
    word = _address_word(index)
    return word if not isinstance(size, Lanes) and size == 1 else word * _address_word(size)


def _address_word(number: Number) -> Lanes:
    if not emitter().is_for_one_agent or emitter().cuda:
        return cast(number, np.uint32)
    is_wide = isinstance(number, Lanes) and number.dtype.itemsize == 8
    return cast(number if is_wide else cast(number, np.uint32), np.uint64)


class StoredRow(Row):
    """A row that lies in memory. Like NumPy's, it is a view: it shows later writes, and can be written to."""

    varying = "offset", "marks", "first_index"
    is_stored = True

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
        return self.memory.start + scaled(self.offset, 1)  # type: ignore[return-value]

    @property
    def kind(self) -> str:
        return "b" if self.memory.holds_truths else self.memory.array.dtype.kind

    def identity(self) -> Hashable:
        return id(self.memory.array), key_of(self.start)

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
        return self.start + scaled(index, 1)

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
        offset = scaled(self.offset, 1) + places.start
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
        (new,) = self._new_values([value], [mark], lambda: [self.entry(index)])
        self.memory.array[self._place(index)] = new
        self._announce_write()

    def _announce_write(self) -> None:
        if self.memory.on_write:
            self.memory.on_write(self.table, self.first_index)

    def _new_values(
        self, values: Sequence[object], marks: Sequence[Lanes | None], olds: Callable[[], list[Lanes]]
    ) -> list[Lanes]:
        """What is forbidden stays so, whatever a rule writes."""
        news = [self.memory.to_store(value, self.table) for value in values]
        if self.marks is None:
            self.memory.look_at(news)
            return news
        are_forbidden = [mark == -math.inf for mark in marks]
        self.memory.look_at([where(no, 0, new) for no, new in zip(are_forbidden, news, strict=True)])
        return list(map(where, are_forbidden, olds(), news))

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
        array = self.memory.array
        count = len(values)
        is_at_hand = isinstance(array, Array) and array.recall(("row", key_of(self.start), count)) is not None
        olds = self.read(first, count) if is_at_hand or self.marks is not None else None
        marks = [None] * count if self.marks is None else self.marks.read(first, count)
        news = self._new_values(values, marks, lambda: olds or [])
        if isinstance(array, Array):
            array.store_columns(self._place(first), news, olds)
        else:
            for i, new in enumerate(news):
                array[self._place(first + i)] = new
        return first + count

    def _assign_along(self, values: Row) -> None:
        for first, count in powers_of_two(self.size, WORD):
            mark = None if self.marks is None else self.marks.along(first, count)
            (new,) = self._new_values([values.along(first, count)], [mark], lambda: [self.along(first, count)])  # noqa: B023
            store_run(self.memory.array, cast(self.start, np.int64) + first, count, new)  # type: ignore[arg-type]

    def _in_place(self, function: Callable[..., Number], other: object) -> Self:
        self.assign(self.map(function, self, other))
        return self
