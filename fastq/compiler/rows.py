"""Rows: one number for each action, or for each entry along a table's last axis.

A short row is read once, so that each of its entries is a vector of agents. A long one is computed only as it is used,
a chunk at a time, or where the order does not matter, for one agent at a time with vectors along the row. Sums always
run from the first entry to the last, so the result is the same in any lanes and on any device.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NoReturn, TypeVar

import numpy as np
from llvmlite import ir

from fastq.compiler.arrays import Array, powers_of_two
from fastq.compiler.errors import checked_index
from fastq.compiler.lanes import INT32, NUMBERS, Lanes, NeedsConstantError, Number, compiling, emitter, llvm_type
from fastq.compiler.masks import branching, by_lane
from fastq.compiler.maths import exp
from fastq.compiler.objects import Structure
from fastq.compiler.streams import below, uniform
from fastq.compiler.values import (
    Elementwise,
    across,
    cast,
    count_bits,
    index_below,
    kind_of,
    mask_bits,
    maximum,
    minimum,
    negation,
    spread,
    truth,
    where,
)

SHORT = 16
CHUNK = 8
LONGEST_ALONG = 4096  # longer rows would be slow to compile as vectors
WORD = 64
Carried = TypeVar("Carried")


class StaleRowError(NeedsConstantError):
    """A long row is used after what it is computed from may have changed. It must be computed where it is made."""


def _operator(function: Callable[..., Number], swapped: bool = False) -> Callable[..., Any]:
    return lambda self, *other: self.map(function, *other, self) if swapped else self.map(function, self, *other)


def _in_place(function: Callable[..., Number]) -> Callable[..., Any]:
    return lambda self, other: self._in_place(function, other)


class Arithmetic(Elementwise, Structure):
    """Operators that apply to each entry."""

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, swapped=True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, swapped=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, swapped=True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, swapped=True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, swapped=True)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)  # type: ignore[assignment]
    __iadd__, __isub__, __imul__ = _in_place(operator.add), _in_place(operator.sub), _in_place(operator.mul)
    __itruediv__, __ifloordiv__ = _in_place(operator.truediv), _in_place(operator.floordiv)
    __imod__, __ipow__ = _in_place(operator.mod), _in_place(operator.pow)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __neg__, __abs__ = _operator(operator.neg), _operator(abs)
    __invert__ = _operator(lambda x: negation(x) if kind_of(x) == "b" else ~x)

    def _in_place(self, function: Callable[..., Number], other: object) -> Any:
        """What is computed is a value, as a number is: `x += 1` makes a new one."""
        return self.map(function, self, other)

    def __matmul__(self, other: object) -> Lanes:
        return (as_row(self) * other).sum()

    __rmatmul__ = __matmul__

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a row or a table has no {name!r}; it has max, min, argmax, argmin, sum and mean")

    def __bool__(self) -> NoReturn:
        raise TypeError("a row or a table has no one truth; use .any() or .all() on a row")

    def __repr__(self) -> str:
        if compiling():
            raise TypeError("a rule cannot turn a row or a table into text")
        return f"<{type(self).__name__}>"


class Row(Arithmetic):
    """Numbers side by side, such as `q[state]`. It has arithmetic, `row[i]`, `max`, `argmax`, `sum` and their like."""

    size: int
    marks: "Row | None" = None  # -inf at each forbidden action, where there are any
    name = "a row"
    is_stored = False

    def read(self, first: Number, count: int) -> list[Lanes]:
        """Some of its entries. In a long row `first` may be a scalar of the kernel."""
        raise NotImplementedError

    def entry(self, index: Number) -> Lanes:
        """One entry, at an index that is in range."""
        raise NotImplementedError

    def along(self, first: int, count: int) -> Lanes:
        """Some of one agent's entries, as a vector."""
        raise NotImplementedError

    def sources(self) -> Iterator[Array]:
        """The arrays that it reads when it is used."""
        return iter(())

    def require_fresh(self) -> None:
        pass

    @property
    def kind(self) -> str:
        """That of its first entry, as `kind_of` has it. LLVM drops the code that finds it."""
        return kind_of(self.entry(0))

    @property
    def is_lazy(self) -> bool:
        return self.size > SHORT and compiling() and not emitter().copies_rows

    @property
    def goes_along(self) -> bool:
        return self.is_lazy and self.size <= LONGEST_ALONG and not emitter().cuda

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
        computed = ComputedRow(function, operands, _marks_of(function, operands))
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

    def fold(self, absorb: Callable[[Any, list[Lanes]], Carried], carried: Any = None) -> Carried:
        """Pass `carried` through `absorb(carried, chunk)` for each chunk in turn."""
        self.require_fresh()
        if not self.is_lazy:
            return absorb(carried, self.read(0, self.size))
        head = (self.size - 1) % CHUNK + 1
        return self._fold_from(spread(head, 1), absorb, absorb(carried, self.read(0, head)))

    @branching
    def _fold_from(self, head: Lanes, absorb: Callable[[Any, list[Lanes]], Carried], carried: Carried) -> Carried:
        for first in range(head, self.size, CHUNK):
            carried = absorb(carried, self.read(first, CHUNK))
        return carried

    def vectors(self) -> Iterator[tuple[int, Lanes]]:
        """One agent's row as vectors whose lengths are falling powers of two, each with its first place."""
        return ((first, spread(self.along(first, n), n)) for first, n in powers_of_two(self.size, WORD))

    def _extreme(self, choose: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        def of_one_agent() -> Lanes:
            vectors = (vector for _, vector in self.vectors())
            return across(choose, reduce(lambda top, x: choose(across(choose, top, down_to=x.width), x), vectors))

        if self.goes_along:
            self.require_fresh()
            return by_lane(of_one_agent)
        return self.fold(lambda top, chunk: _in_pairs(choose, chunk if top is None else [*chunk, top]))

    def _beyond(self, sign: int) -> Number:
        """What a forbidden action counts as, so that it is never the extreme. It keeps a whole number whole."""
        return sign * (math.inf if self.marks is None or self.kind == "f" else 2**62)

    @property
    def _may_hide_nan(self) -> bool:
        """A comparison passes over NaN, which NumPy does not. Only a user's computed row can hold one unnoticed."""
        return not self.is_stored and not (compiling() and emitter().line is None) and self.kind == "f"

    def max(self) -> Lanes:
        """The largest entry, among the allowed actions."""
        top = self.allowed(self._beyond(-1))._extreme(maximum)
        return where((self != self).any(), math.nan, top) if self._may_hide_nan else top

    def min(self) -> Lanes:
        least = self.allowed(self._beyond(1))._extreme(minimum)
        return where((self != self).any(), math.nan, least) if self._may_hide_nan else least

    def sum(self) -> Lanes:
        """Of the allowed actions' entries."""
        return self.allowed(0).fold(lambda total, chunk: reduce(_add, chunk, total))

    def mean(self, weights: "Row | None" = None) -> Lanes:
        """Over the allowed actions, or weighted. An entry with no weight may be anything, even -inf."""
        weights = self.map(lambda _: True, self) if weights is None else as_row(weights)
        total = self.map(lambda w, x: where(w > 0, _like(w, x) * x, 0), weights, self).sum()
        return total / _like(weights.sum(), total)

    def any(self) -> Lanes:
        return self.map(truth, self).sum() > 0

    def all(self) -> Lanes:
        return self.map(negation, self).sum() == 0

    def argmax(self) -> Lanes:
        """The first place that has the largest entry, among the allowed actions."""
        options = (where(self != self, math.inf, self) if self._may_hide_nan else self).allowed(self._beyond(-1))
        if options.goes_along:
            return (options >= options.max()).pick(np.uint32(0))

        def absorb(carried: tuple[Lanes | None, Lanes, Lanes], value: Lanes) -> tuple[Lanes, Lanes, Lanes]:
            top, best, place = carried
            if top is None:
                return value, best, place + 1
            return maximum(value, top), where(value > top, place, best), place + 1

        first = None, _counter(), _counter()
        return index_below(options.fold(lambda carried, chunk: reduce(absorb, chunk, carried), first)[1], self.size)

    def argmin(self) -> Lanes:
        return (0 - self).argmax()

    def pick(self, word: Lanes) -> Lanes:
        """A place drawn by 32 random bits, with chances in proportion to these numbers or truths."""
        if self.goes_along and self.kind == "b":
            return self._pick_among_truths(word)
        total = self.fold(lambda total, chunk: reduce(_count, chunk, total))
        return self.place_of(uniform(word, total.dtype) * total if kind_of(total) == "f" else below(word, total))

    def place_of(self, mark: Lanes) -> Lanes:
        """The first place at which the running sum passes `mark`, or else the last."""

        def absorb(carried: tuple[Lanes | None, Lanes], weight: Lanes) -> tuple[Lanes, Lanes]:
            passed, place = carried
            return _count(passed, weight), place if passed is None else where(passed > mark, place, place + 1)

        first = None, _counter()
        return index_below(self.fold(lambda carried, chunk: reduce(absorb, chunk, carried), first)[1], self.size)

    def _pick_among_truths(self, word: Lanes) -> Lanes:
        self.require_fresh()
        bits, rank, place = by_lane(partial(self._word_with_the_pick, word))
        span = min(WORD, 1 << (self.size - 1).bit_length())
        while span := span // 2:  # a binary search for the set bit of that rank
            lower = count_bits(bits & (1 << span) - 1)
            is_higher = rank >= lower
            bits = where(is_higher, bits >> span, bits)
            rank = where(is_higher, rank - lower, rank)
            place = where(is_higher, place + span, place)
        return index_below(minimum(place, self.size - 1), self.size)

    def _word_with_the_pick(self, word: Lanes) -> tuple[Lanes, ...]:
        """A bit for each of 64 places, how many of those set come before the pick, and the first of the places."""
        words: dict[int, Any] = {}
        for first, truths in self.vectors():
            words[first // WORD] = words.get(first // WORD, 0) | mask_bits(truths) << first % WORD
        rank = cast(below(word, sum(map(count_bits, words.values()))), np.uint64)
        found: tuple[Lanes, ...] = words[0], rank, rank * 0
        passed = count_bits(words[0])
        for i in range(1, len(words)):
            found = tuple(map(partial(where, rank >= passed), (words[i], rank - passed, WORD * i), found))
            passed += count_bits(words[i])
        return found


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


def _marks_of(function: Callable[..., Number], operands: tuple[Row | Number, ...]) -> Row | None:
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
    """A row of `size` entries that is 1 at `index` and 0 elsewhere."""
    positions = Positions(size)
    return positions.map(lambda place, hot: where(place == hot, 1, 0), positions, positions._checked(index))


def softmax(preferences: Row | Sequence[Number]) -> Row:
    """Chances in proportion to exp(preferences). A forbidden action has none."""
    row = as_row(preferences)
    weights = exp(row.allowed(-math.inf) - row.max())
    chances = weights / weights.sum()
    chances.marks = row.marks
    return chances


def _counter() -> Lanes:
    return spread(0, 1, np.uint32)  # a word stays narrow in a loop, where a whole number would take 64 bits


def _like(number: Lanes, other: Lanes) -> Lanes:
    return cast(number, other.dtype) if kind_of(other) == "f" and hasattr(other, "dtype") else number


def _add(total: Lanes | None, x: Lanes) -> Lanes:
    if kind_of(x) == "b":
        return where(x, 1, 0) if total is None else where(x, total + 1, total)
    return x if total is None else total + x


def _count(total: Lanes | None, x: Lanes) -> Lanes:
    return _add(_counter() if total is None and kind_of(x) == "b" else total, x)


def _in_pairs(combine: Callable[[Lanes, Lanes], Lanes], values: list[Lanes]) -> Lanes:
    half = len(values) // 2
    return combine(_in_pairs(combine, values[:half]), _in_pairs(combine, values[half:])) if half else values[0]
