"""One number for each action, and the few things that an agent does with such a row."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from fastq.compiler.streams import below, uniform
from fastq.runtime.lanes import Value, branching, cast, maximum, where

SHORT = 16  # a row up to this long is read once; a longer one is read again by each pass, a chunk at a time
CHUNK = 8

Read = Callable[[Value, int], list[Value]]


class Elementwise:
    """Arithmetic that applies to each entry, with a plain number or with another of the same kind."""

    __array_ufunc__ = None

    @classmethod
    def map(cls, function: Callable[..., Value], *operands: Any) -> Any:
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return self.map(operator.add, self, other)

    def __sub__(self, other: Any) -> Self:
        return self.map(operator.sub, self, other)

    def __mul__(self, other: Any) -> Self:
        return self.map(operator.mul, self, other)

    def __ge__(self, other: Any) -> Self:
        return self.map(operator.ge, self, other)


class Row(Elementwise):
    """`read(first, count)` gives the numbers of `count` actions. Sums run in one order on any lanes or device."""

    def __init__(self, size: int, read: Read) -> None:
        self.size, self.read = size, read
        if size <= SHORT:
            whole = read(0, size)
            self.read = lambda first, count: whole

    @classmethod
    def map(cls, function: Callable[..., Value], *operands: Any) -> "Row":
        """`function` must take all the lanes' values that it uses as operands."""

        def read(first: Value, count: int) -> list[Value]:
            chunks = [x.read(first, count) if isinstance(x, Row) else [x] * count for x in operands]
            return list(map(function, *chunks))

        return next(x for x in operands if isinstance(x, Row)).mapped(read, function, operands)

    def mapped(self, read: Read, function: Callable[..., Value], operands: tuple) -> "Row":
        """A row of this kind that holds `function` of `operands`."""
        return Row(self.size, read)

    def fold(self, absorb: Callable[[Any, list[Value]], Any], carry: Any = None) -> Any:
        """Pass `carry` through `absorb(carry, chunk)` for each chunk in turn."""
        head = self.size if self.size <= SHORT else (self.size - 1) % CHUNK + 1
        carry = absorb(carry, self.read(0, head))
        return carry if head == self.size else self._fold_from(head, absorb, carry)

    @branching
    def _fold_from(self, head: int, absorb: Callable[[Any, list[Value]], Any], carry: Any) -> Any:
        for first in range(head, self.size, CHUNK):
            carry = absorb(carry, self.read(first, CHUNK))
        return carry

    def max(self) -> Value:
        return self.fold(lambda top, chunk: _in_pairs(maximum, chunk if top is None else [*chunk, top]))

    def sum(self) -> Value:
        return self.fold(lambda total, chunk: reduce(_add, chunk, total))

    def argmax(self) -> Value:
        """The first action with the largest number."""

        def absorb(carry: tuple, value: Value) -> tuple:
            top, best, action = carry
            if top is None:
                return value, best, action + 1
            return maximum(value, top), where(value > top, action, best), action + 1

        return self.fold(lambda carry, chunk: reduce(absorb, chunk, carry), (None, np.int32(0), np.int32(0)))[1]

    def pick(self, word: Value) -> Value:
        """A random action, with chances in proportion to these numbers or truths."""
        total = self.sum()
        mark = uniform(word, total.dtype) * total if total.dtype.kind == "f" else below(word, total)

        def absorb(carry: tuple, weight: Value) -> tuple:
            passed, action = carry
            return _add(passed, weight), action if passed is None else where(passed > mark, action, action + 1)

        return self.fold(lambda carry, chunk: reduce(absorb, chunk, carry), (None, np.int32(0)))[1]

    def at(self, action: Value) -> Value:
        """One action's number, from a row that is in registers."""
        values = self.read(0, self.size)
        return reduce(lambda found, a: where(action == a, values[a], found), range(1, self.size), values[0])

    def mean(self, weights: "Row") -> Value:
        """The weighted mean. An action with no weight may hold anything, such as the -inf of a forbidden one."""
        total = Row.map(lambda w, x: where(w > 0, cast(w, x.dtype) * x, 0), Row.map(_number, weights), self).sum()
        return total / cast(weights.sum(), total.dtype)


def _number(x: Value) -> Value:
    return cast(x, np.int32) if x.dtype == bool else x


def _add(total: Value, x: Value) -> Value:
    if total is None:
        return _number(x)
    return where(x, total + 1, total) if x.dtype == bool else total + x


def _in_pairs(combine: Callable[[Value, Value], Value], values: list[Value]) -> Value:
    half, recurse = len(values) // 2, partial(_in_pairs, combine)
    return combine(recurse(values[:half]), recurse(values[half:])) if half else values[0]
