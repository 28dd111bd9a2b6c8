"""The types of numbers in a kernel: converting them, choosing between them, and looking across their lanes."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from fastq.compiler.lanes import (
    BOOL,
    INT32,
    INT64,
    LANE_INDEX,
    NUMBERS,
    Lanes,
    Mask,
    Number,
    compiling,
    emitter,
    full_range,
    llvm_type,
)

Bounds = tuple[int, int]


def width_of(*values: Number) -> int:
    return max(value.width if isinstance(value, Lanes) else 1 for value in values)


def key_of(value: object) -> Hashable:
    """Tells numbers apart without comparing their lanes."""
    return value.key if isinstance(value, Lanes) else f"{type(value).__name__} {value!r}"


def kind_of(value: Number) -> str:
    """NumPy's letter for a truth, a whole number, a machine word or a real: b, i, u or f."""
    if isinstance(value, Lanes):
        return value.dtype.kind
    return "b" if isinstance(value, bool | np.bool_) else "f" if isinstance(value, float | np.floating) else "i"


def bounds_of(*values: Number) -> Bounds:
    """The least and the greatest that any of these whole numbers can be."""
    lows = [value.low if isinstance(value, Lanes) else int(value) for value in values]
    highs = [value.high if isinstance(value, Lanes) else int(value) for value in values]
    return min(lows), max(highs)


def fits(bounds: Bounds, dtype: np.dtype) -> bool:
    low, high = full_range(dtype)
    return low <= bounds[0] and bounds[1] <= high


def common_dtype(*values: Number) -> np.dtype:
    """The type in which numbers meet. A constant or a whole number takes the type of a real or a word that it meets."""
    kinds = set(map(kind_of, values))
    for kind in "fu":
        if kind in kinds:
            dtypes = [value.dtype for value in values if isinstance(value, Lanes) and value.dtype.kind == kind]
            return max(dtypes, key=lambda dtype: dtype.itemsize, default=emitter().real)
    if kinds == {"b"}:
        return BOOL
    return INT32 if fits(bounds_of(*values), INT32) else INT64


def lower(value: Number, dtype: np.dtype, width: int) -> ir.Value:
    """`value` as an LLVM value of this type and width."""
    if isinstance(value, Lanes):
        return spread(cast(value, dtype), width).llvm
    return _constant(np.asarray(cast(value, dtype)).tobytes(), dtype, width)


@lru_cache(maxsize=4096)
def _constant(raw: bytes, dtype: np.dtype, width: int) -> ir.Constant:
    number = ir.Constant(llvm_type(dtype), np.frombuffer(raw, dtype).item())
    return number if width == 1 else ir.Constant(llvm_type(dtype, width), [number] * width)


def filler(like: Lanes, width: int) -> ir.Value:
    """What stands for a number in the lanes that never computed it. It keeps within the number's bounds."""
    return lower(min(max(0, like.low), like.high), like.dtype, width)


def operation(
    name: Hashable, dtype: np.dtype, emit: Callable[..., ir.Value], *operands: Number, bounds: Bounds | None = None
) -> Lanes:
    """The lanes that `emit()` computes from `operands`."""
    return emitter().once((name, dtype, *map(key_of, operands)), lambda: Lanes(emit(), dtype, bounds))


def unary_intrinsic(name: str, x: Lanes) -> Lanes:
    """One of LLVM's own functions, such as sqrt or floor."""
    suffix = f"v{x.width}" * (x.width > 1) + f"{'f' if x.dtype.kind == 'f' else 'i'}{8 * x.dtype.itemsize}"
    symbol = f"llvm.nvvm.floor.{x.dtype.char}" if name == "floor" and emitter().cuda else f"llvm.{name}.{suffix}"
    return operation(name, x.dtype, lambda: emitter().call(symbol, x.llvm.type, x.llvm), x)


def spread(value: Number, width: int, dtype: DTypeLike | None = None) -> Lanes:
    """The same number in each of `width` lanes."""
    if not compiling():
        return value if dtype is None else cast(value, dtype)  # type: ignore[return-value]
    if not isinstance(value, Lanes):
        kind = common_dtype(value) if dtype is None else np.dtype(dtype)
        return Lanes(lower(value, kind, width), kind, bounds_of(cast(value, kind)) if kind.kind == "i" else None)
    scalar = value if dtype is None else cast(value, dtype)
    if scalar.width == width:
        return scalar

    def broadcast() -> ir.Value:
        single = emitter().builder.insert_element(ir.VectorType(scalar.llvm.type, 1)(None), scalar.llvm, LANE_INDEX(0))
        return emitter().shuffle(single, single, [0] * width)

    name = "spread", width, emitter().region.lane_loop  # in a loop over lanes, a vector runs along a row instead
    return operation(name, scalar.dtype, broadcast, scalar, bounds=(scalar.low, scalar.high))


def cast(value: Any, dtype: DTypeLike) -> Lanes:
    """`value` converted to `dtype`. A whole number wraps; a real that is cast to an integer must fit."""
    dtype = np.dtype(dtype)
    if not isinstance(value, Lanes):
        with np.errstate(over="ignore"):
            if isinstance(value, int) and dtype.kind in "iu":
                value = np.uint64(value % 2**64)
            return value.astype(dtype) if isinstance(value, np.generic | np.ndarray) else dtype.type(value)  # type: ignore[return-value]
    if value.dtype == dtype:
        return value
    if dtype == BOOL:
        return value != 0
    if value.is_inverted:
        raise TypeError("~ makes -1 or -2 of a truth in Python; write `not x` to count with its opposite")
    builder = emitter().builder
    is_signed = value.dtype.kind == "i"
    if value.dtype.kind == "f" and dtype.kind == "f":
        convert = builder.fpext if dtype.itemsize > value.dtype.itemsize else builder.fptrunc
    elif value.dtype.kind == "f":
        convert = builder.fptosi if dtype.kind == "i" else builder.fptoui
    elif dtype.kind == "f":
        convert = builder.sitofp if is_signed else builder.uitofp
    elif dtype.itemsize < value.dtype.itemsize:
        convert = builder.trunc
    else:
        convert = builder.sext if is_signed else builder.zext
    keeps_bounds = "f" not in (value.dtype.kind, dtype.kind) and dtype.kind == "i" and fits(bounds_of(value), dtype)
    target = llvm_type(dtype, value.width)
    bounds = bounds_of(value) if keeps_bounds else None
    return operation("cast", dtype, lambda: convert(value.llvm, target), value, bounds=bounds)


def bitcast(value: Lanes, dtype: DTypeLike) -> Lanes:
    """The same bits, read as `dtype`."""
    if not isinstance(value, Lanes):
        return value.view(dtype)
    target = llvm_type(np.dtype(dtype), value.width)
    return operation("bitcast", np.dtype(dtype), lambda: emitter().builder.bitcast(value.llvm, target), value)


def within(value: Number, low: int, high: int, below: Number | None = None) -> Lanes:
    """`value` as a whole number that is known, in every lane, to lie from `low` to `high`, and under `below`."""
    if not isinstance(value, Lanes):
        return int(value)  # type: ignore[return-value]
    value = cast(value, INT32 if fits((low, high), INT32) else INT64)
    is_shared = emitter().sees_one_lane_of(value)
    known = Lanes(value.llvm, value.dtype, (low, high))
    if not is_shared:
        known.key = value.key  # so that what was computed from the one serves for the other
    known.below = None if below is None else key_of(below)
    return known


def index_below(value: Number, size: Number) -> Lanes:
    """`value` as an index that is known to lie in range(size), and so needs no check."""
    return within(value, 0, max(bounds_of(size)[1] - 1, 0), size)


class Elementwise:
    """A row or a table, to each entry of which a function of numbers can be applied."""

    __array_ufunc__ = None

    def map(self, function: Callable[..., Number], *operands: Any) -> Any:
        """`function` of `operands`, entry by entry. This is one of them."""
        raise NotImplementedError


def elementwise(function: Callable[..., Number]) -> Callable[..., Any]:
    """Let a function of numbers take rows and tables too."""

    @wraps(function)
    def apply(*operands: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Elementwise):
                return operand.map(apply, *operands)
        return function(*operands)

    return apply


@elementwise
def where(condition: Number, yes: Number, no: Number) -> Lanes:
    """`yes` for the agents whose `condition` holds and `no` for the rest. Both are computed; they may be tables.

    >>> fq.where(np.array([1.0, -2.0]) > 0, 0.1, 0.01)
    array([0.1 , 0.01])
    """
    if not isinstance(condition, Lanes):
        if isinstance(yes, Lanes) or isinstance(no, Lanes) or (compiling() and np.ndim(condition) == 0):
            return yes if condition else no  # type: ignore[return-value]
        if type(yes) in (int, float) and type(no) in (int, float) and np.ndim(condition) == 0:
            return yes if condition else no  # type: ignore[return-value]
        return np.where(condition, yes, no)[()]  # type: ignore[return-value]
    if not (isinstance(yes, NUMBERS) and isinstance(no, NUMBERS)):
        raise TypeError("where chooses between two numbers, two rows or two tables; for anything else write an if")
    dtype = common_dtype(yes, no)
    width = width_of(condition, yes, no)

    def select() -> ir.Value:
        operands = lower(condition, BOOL, width), lower(yes, dtype, width), lower(no, dtype, width)
        return emitter().builder.select(*operands)

    is_whole = dtype.kind == "i" and fits(bounds_of(yes, no), INT64)
    chosen = operation("where", dtype, select, condition, yes, no, bounds=bounds_of(yes, no) if is_whole else None)
    if isinstance(yes, Lanes) and isinstance(no, Lanes):
        chosen.below = yes.below if yes.below == no.below else None
        chosen.is_inverted = yes.is_inverted or no.is_inverted
    return chosen


@elementwise
def minimum(a: Number, b: Number) -> Lanes:
    """The smaller of `a` and `b`, for each agent. Of rows, it is taken entry by entry.

    >>> float(fq.minimum(2.0, 3.0))
    2.0
    """
    return _with_bounds_of(min, where(a < b, a, b), a, b)


@elementwise
def maximum(a: Number, b: Number) -> Lanes:
    """The larger of `a` and `b`, for each agent. Of rows, it is taken entry by entry.

    >>> float(fq.maximum(2.0, 3.0))
    3.0
    """
    return _with_bounds_of(max, where(a > b, a, b), a, b)


def _with_bounds_of(extreme: Callable[[int, int], int], chosen: Lanes, a: Number, b: Number) -> Lanes:
    """`chosen` is the `extreme` of `a` and `b`, which bounds a whole number more tightly than `where` can know."""
    if not (isinstance(chosen, Lanes) and chosen.dtype.kind == "i" and fits(bounds_of(a, b), INT64)):
        return chosen
    return within(chosen, *map(extreme, bounds_of(a), bounds_of(b)))


def truth(value: object) -> Mask:
    """What `if value` asks."""
    return cast(value, BOOL) if isinstance(value, Lanes) else bool(value)


def negation(value: object) -> Mask:
    """What `not value` gives."""
    return cast(value, BOOL) ^ True if isinstance(value, Lanes) else not value


def both(first: Mask, second: Mask) -> Mask:
    if not isinstance(first, Lanes):
        return second if first else False
    return first & second if isinstance(second, Lanes) else first if second else False


def either(first: Mask, second: Mask) -> Mask:
    if not isinstance(first, Lanes):
        return True if first else second
    return first | second if isinstance(second, Lanes) else True if second else first


def across(combine: Callable[[Lanes, Lanes], Lanes], value: Lanes, down_to: int = 1) -> Lanes:
    """One scalar from all the lanes, such as their `minimum`; or `down_to` lanes, by combining halves."""
    if width_of(value) <= down_to:
        return value
    return across(combine, combine(*halves(value)), down_to)


def halves(value: Lanes) -> tuple[Lanes, Lanes]:
    half = value.width // 2
    if half == 1:
        parts = [emitter().builder.extract_element(value.llvm, LANE_INDEX(lane)) for lane in (0, 1)]
    else:
        parts = [emitter().shuffle(value.llvm, value.llvm, range(start, start + half)) for start in (0, half)]
    return Lanes(parts[0], value.dtype), Lanes(parts[1], value.dtype)


def mask_bits(mask: Lanes) -> Lanes:
    """A word with one bit for each lane."""

    def pack() -> ir.Value:
        builder = emitter().builder
        return builder.zext(builder.bitcast(mask.llvm, ir.IntType(mask.width)), ir.IntType(64))

    return operation(("bits", mask.width), np.dtype(np.uint64), pack, mask)


count_bits = partial(unary_intrinsic, "ctpop")


def any_lane(mask: Mask) -> Mask:
    return mask if width_of(mask) == 1 else mask_bits(mask) != 0  # type: ignore[arg-type]


def all_lanes(mask: Mask) -> Mask:
    return negation(any_lane(negation(mask)))
