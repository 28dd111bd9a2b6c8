"""The states or the actions of a world: a box of whole numbers, whose cells are numbered row by row."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastq.compiler import Lanes, Mask, Number, Row, cast, require, where
from fastq.compiler.lanes import NUMBERS
from fastq.compiler.values import both, bounds_of, either, kind_of, within
from fastq.runtime.checks import whole_number

MAX_CELLS = 2**63


class Box(NamedTuple):
    """`sizes` has the count along each axis. A cell of a plain box is one number, and of any other a tuple."""

    sizes: tuple[int, ...]
    is_plain: bool

    @classmethod
    def checked(cls, name: str, given: Any) -> "Box":
        is_plain = not isinstance(given, tuple | list)
        counts = [given] if is_plain else given
        box = cls(tuple(whole_number(f"each count in {name}", count, 1, MAX_CELLS) for count in counts), is_plain)
        if not box.sizes or box.size > MAX_CELLS:
            raise ValueError(f"{name} must have from 1 to 2⁶³ cells, and {given!r} has {box.size * bool(counts):,}")
        return box

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def written(self) -> int | tuple[int, ...]:
        """As a world's class gives it."""
        return self.packed(self.sizes)

    def packed(self, parts: Sequence[Any]) -> Any:
        """The cell with these parts, as a rule sees it."""
        return parts[0] if self.is_plain else tuple(parts)

    def parts(self, cell: object, what: str) -> list[Number]:
        """The whole numbers of a cell that a rule has made. They may lie outside the box."""
        is_sequence = isinstance(cell, tuple | list | np.ndarray | Row)
        parts: list[Any] = [cell[i] for i in range(len(cell))] if is_sequence else [cell]  # type: ignore[index,arg-type]
        if is_sequence == self.is_plain or len(parts) != len(self.sizes) or not _are_numbers(parts):
            form = "one whole number" if self.is_plain else f"a tuple of {len(self.sizes)} whole numbers"
            raise TypeError(f"{what} must be {form}, as the box is {self.written}")
        if "f" in map(kind_of, parts):
            raise TypeError(f"{what} must be made of whole numbers; use int() or fq.bin, or give the world `observe`")
        return [+part if isinstance(part, Lanes) else int(part) for part in parts]

    def inside(self, parts: Sequence[Number], what: str, ignored: Mask = False) -> list[Lanes]:
        """The parts, checked to be in the box unless they are `ignored`. A 0 stands in for one that is not."""
        fits = [_is_below(part, size) for part, size in zip(parts, self.sizes, strict=True)]
        all_fit: Mask = True
        for fit in fits:
            all_fit = both(all_fit, fit)
        shown = repr(self.packed(["{}"] * len(parts))).replace("'", "")
        require(either(all_fit, ignored), f"{what} {shown}, which is outside the box {self.written}", *parts)
        return [within(where(fit, x, 0), 0, size - 1) for x, fit, size in zip(parts, fits, self.sizes, strict=True)]

    def number(self, parts: Sequence[Number]) -> Lanes:
        """Of the cell with these parts, which are in the box."""
        number = parts[0]
        for part, size in zip(parts[1:], self.sizes[1:], strict=True):
            number = number * size + part
        return within(number, 0, self.size - 1)

    def cell(self, number: Number) -> Any:
        """The inverse of `number`."""
        rest = within(number, 0, self.size - 1)
        parts = []
        for size in reversed(self.sizes[1:]):
            parts.append(rest % size)
            rest = rest // size
        return self.packed([rest, *reversed(parts)])

    def number_of(self, cell: object) -> int:
        """The number of a cell that a user gives."""
        return self.number(self.inside(self.parts(cell, "a state"), "the state is"))  # type: ignore[return-value]


def _are_numbers(parts: Sequence[object]) -> bool:
    return all(isinstance(part, NUMBERS) for part in parts)


def _is_below(part: Number, size: int) -> Mask:
    low, high = bounds_of(part)
    if not isinstance(part, Lanes) or (low >= 0 and high < size):
        return low >= 0 and high < size
    if high < size:
        return part >= 0
    word = np.dtype(f"u{part.dtype.itemsize}")  # as which a negative number is too large
    return cast(part, word) < size
