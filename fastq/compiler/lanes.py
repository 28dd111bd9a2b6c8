"""The number type of a kernel, and the emitter to which operations on it append LLVM instructions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

BOOL = np.dtype(bool)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
LANE_INDEX = ir.IntType(32)

Known = TypeVar("Known")
OPERATORS: dict[str, Callable[..., Lanes]] = {}  # filled in by arithmetic.py and maths.py, which build on this module
_serial_numbers = itertools.count()


class NeedsConstantError(TypeError):
    """Python needs a number while compiling, such as a list's length, that is known only as the kernel runs."""


def _binary(name: str, swapped: bool = False) -> Callable[[Lanes, Number], Lanes]:
    def apply(self: Lanes, other: Number) -> Lanes:
        if isinstance(other, np.ndarray) and other.ndim == 0:
            other = other[()]
        if not isinstance(other, NUMBERS):
            return NotImplemented
        return OPERATORS[name](other, self) if swapped else OPERATORS[name](self, other)

    return apply


def _unary(name: str) -> Callable[[Lanes], Lanes]:
    return lambda self: OPERATORS[name](self)


class Lanes:
    """One number for each of `width` agents. At width 1 it is a scalar, which mixes with any width.

    A signed integer stands for Python's `int`. It lies from `low` to `high` in every lane, and takes 32 bits where
    that range allows. An unsigned integer is a machine word, which wraps at its own size.

    Code that is written for lanes also runs outside a kernel, for one agent, with NumPy's numbers in their place.
    """

    __slots__ = "_llvm", "_width", "below", "dtype", "high", "is_inverted", "key", "low", "region"
    __array_ufunc__ = None  # NumPy's numbers defer to the operators below

    def __init__(self, llvm: ir.Value, dtype: DTypeLike, bounds: tuple[int, int] | None = None) -> None:
        self._llvm = llvm
        self._width = llvm.type.count if isinstance(llvm.type, ir.VectorType) else 1
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.low, self.high = bounds or full_range(self.dtype)
        self.below: Hashable = None  # the key of a size, if this is known to be an index below it
        self.is_inverted = False  # it is ~truth, of which Python and NumPy make different numbers
        self.key = next(_serial_numbers)
        self.region = emitter().region

    @property
    def width(self) -> int:
        return 1 if self._width > 1 and emitter().sees_one_lane_of(self) else self._width

    @property
    def llvm(self) -> ir.Value:
        """The LLVM value, as the code that is being emitted can use it."""
        self._leave_closed_regions()
        if self._width > 1 and emitter().sees_one_lane_of(self):
            return emitter().this_lane_of(self)  # type: ignore[misc]
        return self._llvm

    def _leave_closed_regions(self) -> None:
        while not self.region.is_open:
            if self.region.parent is None:
                raise RuntimeError("a number from inside a rule cannot be used outside it; keep it in an fq.Table")
            if self.region.export:
                self._llvm = self.region.export(self)
            self.region = self.region.parent

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise NeedsConstantError("this needs a plain number, and was given one that is known only as the agent runs")

    def _refuse_text(self, *arguments: object) -> NoReturn:
        raise TypeError("a rule cannot turn a number into text")

    def __repr__(self) -> str:
        return self._refuse_text() if compiling() else f"<{self.dtype} for each agent>"

    __bool__ = __index__ = __float__ = __hash__ = __round__ = __array__ = _refuse
    __format__ = _refuse_text
    __add__, __radd__ = _binary("+"), _binary("+", swapped=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", swapped=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", swapped=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", swapped=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", swapped=True)
    __pow__, __rpow__ = _binary("**"), _binary("**", swapped=True)
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", swapped=True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", swapped=True)
    __and__, __rand__ = _binary("&"), _binary("&", swapped=True)
    __or__, __ror__ = _binary("|"), _binary("|", swapped=True)
    __xor__, __rxor__ = _binary("^"), _binary("^", swapped=True)
    __lt__, __le__ = _binary("<"), _binary("<=")
    __gt__, __ge__ = _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negate"), _unary("plus")
    __invert__, __abs__ = _unary("invert"), _unary("abs")


Number: TypeAlias = Lanes | float
Mask: TypeAlias = Lanes | bool
NUMBERS: tuple[type[Lanes], type[float]] = Lanes, bool, int, float, np.integer, np.floating, np.bool_  # type: ignore[assignment]


class Line(NamedTuple):
    """A line of a user's code."""

    file: str
    number: int
    label: str  # which stays the same when its function moves


@dataclass(eq=False)
class Region:
    """A stretch of code that may be skipped, repeated or thrown away."""

    parent: Region | None
    repeats: bool = False
    lane_loop: Region | None = None  # the loop over single lanes that it lies in, if any
    is_attempt: bool = False  # it may be thrown away, but is never skipped
    is_never_skipped: bool = False  # a loop begins in it that goes on after it
    is_open: bool = True
    known: dict[Hashable, Any] = field(default_factory=dict)  # what it has computed
    condition: Mask = True  # by which it narrows the mask
    if_never_skipped: list[Callable[[], None]] = field(default_factory=list)  # are called as it closes
    export: Callable[[Lanes], ir.Value] | None = None  # makes one of its values usable after it, if that takes work

    def lies_in(self, other: Region) -> bool:
        return self is other or (self.parent is not None and self.parent.lies_in(other))


class Emitter:
    """Appends instructions to one LLVM function, and never the same one twice."""

    def __init__(
        self, builder: ir.IRBuilder, width: int, real: DTypeLike, cuda: bool, interpret: Callable[..., Any]
    ) -> None:
        self.builder = builder
        self.interpret = interpret  # see control_flow.py
        self.width = width
        self.real = np.dtype(real)  # what Python's `float` stands for
        self.cuda = cuda
        self.region = Region(None)
        self.mask: Mask = True  # the lanes that take the code being emitted
        self.busy: Mask = True  # the lanes that hold an agent
        self.cost = 0  # roughly, the vector instructions so far
        self.line: Line | None = None
        self.makes_checks = True  # see errors.py
        self.circumstances: tuple[str, tuple[Number, ...]] = "", ()  # see errors.py
        self.alarm: ir.Value | None = None  # see errors.py
        self.excused: Callable[[], Mask] = lambda: False  # the agents that have diverged, whose checks do not count
        self.copies_rows = False  # see rows.py
        self.is_trial = False  # the code is only inspected, and will never run
        self.checks: dict[int, Any] = {}  # see errors.py
        self.can_loop = False  # a rule has a loop that might never end
        self.n_loops = 0  # that have been begun
        self.owned: dict[int, object] = {}  # see objects.py
        self.rule_region: Region | None = None  # where the rule that is being compiled began
        self.depth = 0  # of calls within that rule
        # In a loop over single lanes: the lane's number, and its share of a vector or of a variable from outside.
        self.lane: ir.Value | None = None
        self.this_lane_of: Callable[[Lanes], ir.Value] | None = None
        self.lane_copy_of: Callable[[Any], ir.Value] | None = None

    def recall(self, key: Hashable, from_memory: bool = False) -> Any:
        """What was computed under `key`, or None. What memory held before a loop may have changed within it."""
        region: Region | None = self.region
        while region and key not in region.known:
            region = None if from_memory and region.repeats else region.parent
        return region and region.known[key]

    def once(self, key: Hashable, compute: Callable[[], Known], from_memory: bool = False) -> Known:
        found = self.recall(key, from_memory)
        if found is None:
            self.cost += 1
            found = self.region.known[key] = compute()
        return found

    @property
    def is_for_one_agent(self) -> bool:
        """Whether the code being emitted is scalar, or has vectors only along a row."""
        return self.width == 1 or self.region.lane_loop is not None

    def sees_one_lane_of(self, vector: Lanes) -> bool:
        return self.region.lane_loop is not None and vector.region.lane_loop is not self.region.lane_loop

    @contextmanager
    def new_region(self, repeats: bool = False, mask: Mask | None = None) -> Iterator[Region]:
        outer = self.region
        outer_mask = self.mask
        self.region = region = Region(outer, repeats, outer.lane_loop)
        self.mask = outer_mask if mask is None else mask
        try:
            yield region
        finally:
            region.is_open = False
            self.region = outer
            self.mask = outer_mask

    def new_block(self) -> ir.Block:
        """Begin a block. Nothing leads to it yet."""
        block = self.builder.append_basic_block()
        self.builder.position_at_end(block)
        return block

    def next_block(self) -> ir.Block:
        """Begin a block that follows the present one."""
        block = self.builder.append_basic_block()
        self.builder.branch(block)
        self.builder.position_at_end(block)
        return block

    def stack_slot(self, llvm_type: ir.Type, name: str = "") -> ir.Value:
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(llvm_type, name=name)
        slot.align = 64 if isinstance(llvm_type, ir.VectorType) else 8
        return slot

    def call(self, name: str, returns: ir.Type, *operands: ir.Value) -> ir.Value:
        module = self.builder.module
        signature = ir.FunctionType(returns, [operand.type for operand in operands])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), operands)

    def shuffle(self, left: ir.Value, right: ir.Value, picks: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(left, right, _picks(tuple(picks)))

    def join(self, vectors: Sequence[ir.Value]) -> ir.Value:
        """A power of two of equal vectors, end to end."""
        if len(vectors) == 1:
            return vectors[0]
        left = self.join(vectors[: len(vectors) // 2])
        right = self.join(vectors[len(vectors) // 2 :])
        return self.shuffle(left, right, range(2 * left.type.count))


@lru_cache(maxsize=256)
def _picks(picks: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(ir.VectorType(LANE_INDEX, len(picks)), list(picks))


@lru_cache(maxsize=256)
def llvm_type(dtype: np.dtype, width: int = 1) -> ir.Type:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    element = {32: ir.FloatType(), 64: ir.DoubleType()}[bits] if dtype.kind == "f" else ir.IntType(bits)
    return element if width == 1 else ir.VectorType(element, width)


@lru_cache(maxsize=16)
def full_range(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype.kind in "bf" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


_current: ContextVar[Emitter | None] = ContextVar("emitter", default=None)


def compiling() -> bool:
    return _current.get() is not None


def emitter() -> Emitter:
    current = _current.get()
    if current is None:
        raise RuntimeError("a number from inside a rule cannot be used outside it; keep it in an fq.Table")
    return current


@contextmanager
def emitting(new: Emitter) -> Iterator[Emitter]:
    token = _current.set(new)
    new.next_block()  # the entry block is left to the stack slots
    try:
        yield new
    finally:
        _current.reset(token)
