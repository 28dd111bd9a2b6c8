"""Rows of many actions, searched a lane at a time with vectors along the row, which needs no transposing.

Only what cannot depend on the order of the search is done this way, so the bits are those of any other `Row`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastq.learn.rules.rows import SHORT, Row
from fastq.runtime.lanes import Value, across, by_lane, cast, maximum, where
from fastq.runtime.lanes.arrays import consecutive
from fastq.runtime.lanes.emitter import compiling, emitter
from fastq.runtime.lanes.values import count_bits, mask_bits
from fastq.runtime.streams import below

SIZES = range(SHORT + 1, 4097)  # shorter rows are quicker transposed, and longer ones would be slow to compile unrolled
WORD = 64


def stored_row(size: int, read: Callable[[Value, int], list[Value]], array: Any, start: Value) -> Row:
    """The row of `size` numbers that begins at `array[start]`."""
    if size in SIZES and compiling() and not emitter().cuda:
        return _LongRow(size, read, array, start)
    return Row(size, read)


class _LongRow(Row):
    def __init__(self, size: int, read: Callable[[Value, int], list[Value]], array: Any, start: Value) -> None:
        super().__init__(size, read)
        self.array, self.start = array, start

    def vectors(self, start: Value) -> Iterator[tuple[int, Value]]:
        """One lane's row as vectors whose lengths are falling powers of two, each with its first action."""
        first = 0
        while first < self.size:
            length = min(WORD, 1 << (self.size - first).bit_length() - 1)
            yield first, consecutive(self.array, cast(start, np.int64) + first, length)
            first += length

    def max(self) -> Value:
        def one_lane(start: Value) -> tuple:
            top = None
            for _, vector in self.vectors(start):
                top = vector if top is None else maximum(across(maximum, top, down_to=vector.width), vector)
            return (across(maximum, top),)

        return by_lane(one_lane, self.start)[0]

    def __ge__(self, bar: Value) -> Row:  # type: ignore[override]
        return _AtLeast(self, bar)


class _AtLeast(Row):
    def __init__(self, values: _LongRow, bar: Value) -> None:
        super().__init__(values.size, Row.__ge__(values, bar).read)
        self.values, self.bar = values, bar

    def pick(self, word: Value) -> Value:
        bits, rank, action = by_lane(self._word_with_the_pick, self.values.start, self.bar, word)
        span = min(WORD, 1 << (self.size - 1).bit_length())
        while span := span // 2:  # a binary search for the set bit of that rank
            lower = count_bits(bits & (1 << span) - 1)
            is_higher = rank >= lower
            bits, rank = where(is_higher, bits >> span, bits), where(is_higher, rank - lower, rank)
            action = where(is_higher, action + span, action)
        return cast(where(action < self.size, action, self.size - 1), np.int32)

    def _word_with_the_pick(self, start: Value, bar: Value, word: Value) -> tuple:
        """A bit for each of 64 actions, how many of those set come before the pick, and the first of the actions."""
        words: dict[int, Value] = {}
        for first, vector in self.values.vectors(start):
            words[first // WORD] = words.get(first // WORD, 0) | mask_bits(vector >= bar) << first % WORD
        rank = cast(below(word, sum(map(count_bits, words.values()))), np.uint64)
        found, passed = (words[0], rank, rank * 0), count_bits(words[0])
        for i in range(1, len(words)):
            here = words[i], rank - passed, WORD * i
            found = tuple(where(rank >= passed, *pair) for pair in zip(here, found, strict=True))  # type: ignore
            passed += count_bits(words[i])
        return found
