"""From a row to one number: its largest entry, its sum, or a place drawn at random.

Where the order does not matter, a long row is searched for one agent at a time, with vectors along the row. Sums always
run from the first entry to the last, so the result is the same in any lanes and on any device.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from fastq.compiler.arrays import Array, powers_of_two
from fastq.compiler.lanes import Lanes, Number, compiling, emitter
from fastq.compiler.masks import branching, by_lane
from fastq.compiler.row_operators import Arithmetic
from fastq.compiler.streams import below, uniform
from fastq.compiler.values import (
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


class Reducible(Arithmetic):
    """The reductions of a row, in terms of the ways in which each kind of row can be read."""

    size: int
    marks: "Reducible | None" = None  # -inf at each forbidden action, where there are any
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

    def allowed(self, otherwise: Number) -> "Reducible":
        raise NotImplementedError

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


def _counter() -> Lanes:
    return spread(0, 1, np.uint32)  # a word stays narrow in a loop, where a whole number would take 64 bits


def _add(total: Lanes | None, x: Lanes) -> Lanes:
    if kind_of(x) == "b":
        return where(x, 1, 0) if total is None else where(x, total + 1, total)
    return x if total is None else total + x


def _count(total: Lanes | None, x: Lanes) -> Lanes:
    return _add(_counter() if total is None and kind_of(x) == "b" else total, x)


def _in_pairs(combine: Callable[[Lanes, Lanes], Lanes], values: list[Lanes]) -> Lanes:
    half = len(values) // 2
    return combine(_in_pairs(combine, values[:half]), _in_pairs(combine, values[half:])) if half else values[0]
