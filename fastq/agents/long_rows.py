"""Rows of many actions, searched a lane at a time with vectors along the row, which needs no transposing.

Only what cannot depend on the order of the search is done this way, so the bits are those of any other `Row`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastq.agents.rows import SHORT, Read, Row
from fastq.compiler.streams import below
from fastq.runtime.lanes import Value, across, by_lane, cast, maximum, minimum, where
from fastq.runtime.lanes.arrays import consecutive
from fastq.runtime.lanes.emitter import compiling, emitter
from fastq.runtime.lanes.values import count_bits, mask_bits

SIZES = range(SHORT + 1, 4097)  # shorter rows are quicker transposed, and longer ones would be slow to compile
WORD = 64

Along = Callable[[Iterator[Value], int, int], Value]  # from one lane's inputs, a first action and a count, to a vector


def stored_row(size: int, read: Read, array: Any, start: Value) -> Row:
    """The row of `size` numbers that begins at `array[start]`."""

    def along(inputs: Iterator[Value], first: int, count: int) -> Value:
        return consecutive(array, cast(next(inputs), np.int64) + first, count)

    is_long = size in SIZES and compiling() and not emitter().cuda
    return _LongRow(size, read, [start], along) if is_long else Row(size, read)


class _LongRow(Row):
    """`inputs` are the lanes' values that the row is made from: where stored rows begin, and other operands."""

    def __init__(self, size: int, read: Read, inputs: list[Value], along: Along) -> None:
        super().__init__(size, read)
        self.inputs, self.along = inputs, along

    def mapped(self, read: Read, function: Callable[..., Value], operands: tuple) -> Row:
        def along(inputs: Iterator[Value], first: int, count: int) -> Value:
            return function(
                *(x.along(inputs, first, count) if isinstance(x, _LongRow) else next(inputs) for x in operands)
            )

        inputs = [value for x in operands for value in (x.inputs if isinstance(x, _LongRow) else [x])]
        return _LongRow(self.size, read, inputs, along)

    def vectors(self, inputs: tuple) -> Iterator[tuple[int, Value]]:
        """One lane's row as vectors whose lengths are falling powers of two, each with its first action."""
        first = 0
        while first < self.size:
            count = min(WORD, 1 << (self.size - first).bit_length() - 1)
            yield first, self.along(iter(inputs), first, count)
            first += count

    def max(self) -> Value:
        def one_lane(*inputs: Value) -> tuple:
            top = None
            for _, vector in self.vectors(inputs):
                top = vector if top is None else maximum(across(maximum, top, down_to=vector.width), vector)
            return (across(maximum, top),)

        return by_lane(one_lane, *self.inputs)[0]

    def argmax(self) -> Value:
        return (self >= self.max()).pick(np.uint32(0))

    def __ge__(self, bar: Value) -> Any:
        row = super().__ge__(bar)
        return _LongTruths(row.size, row.read, row.inputs, row.along)


class _LongTruths(_LongRow):
    def pick(self, word: Value) -> Value:
        bits, rank, action = by_lane(self._word_with_the_pick, word, *self.inputs)
        span = min(WORD, 1 << (self.size - 1).bit_length())
        while span := span // 2:  # a binary search for the set bit of that rank
            lower = count_bits(bits & (1 << span) - 1)
            is_higher = rank >= lower
            bits, rank = where(is_higher, bits >> span, bits), where(is_higher, rank - lower, rank)
            action = where(is_higher, action + span, action)
        return cast(minimum(action, self.size - 1), np.int32)

    def _word_with_the_pick(self, word: Value, *inputs: Value) -> tuple:
        """A bit for each of 64 actions, how many of those set come before the pick, and the first of the actions."""
        words: dict[int, Value] = {}
        for first, truths in self.vectors(inputs):
            words[first // WORD] = words.get(first // WORD, 0) | mask_bits(truths) << first % WORD
        rank = cast(below(word, sum(map(count_bits, words.values()))), np.uint64)
        found: tuple = words[0], rank, rank * 0
        passed = count_bits(words[0])
        for i in range(1, len(words)):
            found = tuple(map(partial(where, rank >= passed), (words[i], rank - passed, WORD * i), found))
            passed += count_bits(words[i])
        return found
