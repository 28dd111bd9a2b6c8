"""Python's operators on lanes. Whole numbers carry their bounds, and so take 64 bits only where they may need them."""

import itertools
import math
import operator
from functools import partial

import numpy as np
from llvmlite import ir

from fastq.compiler.errors import require
from fastq.compiler.lanes import BOOL, INT32, INT64, OPERATORS, Lanes, Mask, Number, emitter, llvm_type
from fastq.compiler.masks import by_lane
from fastq.compiler.values import (
    Bounds,
    bitcast,
    bounds_of,
    cast,
    common_dtype,
    fits,
    kind_of,
    lower,
    maximum,
    minimum,
    operation,
    spread,
    unary_intrinsic,
    where,
    width_of,
    within,
)

FLOAT64 = np.dtype(np.float64)
_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def _instruction(name: str, dtype: np.dtype, a: Number, b: Number, bounds: Bounds | None = None) -> Lanes:
    width = width_of(a, b)
    emit = getattr(emitter().builder, name)
    if name in ("fmul", "fdiv") and emitter().cuda:  # a plain product would be fused with a sum, and round differently
        emit = partial(emitter().call, f"llvm.nvvm.{name[1:]}.rn.{dtype.char}", llvm_type(dtype))
    return operation(name, dtype, lambda: emit(lower(a, dtype, width), lower(b, dtype, width)), a, b, bounds=bounds)


def _whole(name: str, a: Number, b: Number, bounds: Bounds) -> Lanes:
    """An instruction whose low bits depend only on its operands' low bits, in as few bits as hold its result."""
    if not fits(bounds, INT64):
        return _instruction(name, INT64, a, b)
    return _instruction(name, INT32 if fits(bounds, INT32) else INT64, a, b, bounds)


def _ring_operation(name: str, a: Number, b: Number) -> Lanes:
    dtype = common_dtype(a, b)
    if dtype.kind in "fu":
        return _instruction("f" + name if dtype.kind == "f" else name, dtype, a, b)
    corners = list(itertools.starmap(_OPERATORS[name], itertools.product(bounds_of(a), bounds_of(b))))
    return _whole(name, a, b, (min(corners), max(corners)))


def _require_whole(symbol: str, *operands: Number) -> None:
    if "f" in map(kind_of, operands):
        raise TypeError(f"{symbol} needs whole numbers or truths; put comparisons in brackets")


def _bitwise(symbol: str, name: str, a: Number, b: Number) -> Lanes:
    _require_whole(symbol, a, b)
    dtype = common_dtype(a, b)
    if dtype.kind != "i":
        return _instruction(name, dtype, a, b)
    low, high = bounds_of(a, b)
    span = 1 << max(high, ~low).bit_length()
    positive = [bounds_of(x)[1] for x in (a, b) if bounds_of(x)[0] >= 0]
    if symbol == "&" and positive:
        return _whole(name, a, b, (0, min(positive)))
    return _whole(name, a, b, (0 if low >= 0 else -span, span - 1))


def _shift_count(symbol: str, a: Number, count: Number) -> Number:
    _require_whole(symbol, a, count)
    if bounds_of(count)[0] < 0:
        require(count >= 0, "the count of a shift is {}, and must not be negative", count)
        return maximum(count, 0)
    return +count


def _shift_left(a: Number, count: Number) -> Lanes:
    dtype = common_dtype(a, count)
    if dtype.kind == "u":
        return _instruction("shl", dtype, a, count)
    count = _shift_count("<<", a, count)
    most = min(bounds_of(count)[1], 64)
    low, high = bounds_of(a)
    # The processor ignores the high bits of a count, so the type must be wide enough for the count too.
    bounds = min(low << most, low), max(high << most, high, 1 << most)
    shifted = _whole("shl", a, minimum(count, 63), bounds)
    return shifted if most < 64 else where(count < 64, shifted, 0)


def _shift_right(a: Number, count: Number) -> Lanes:
    dtype = common_dtype(a, count)
    if dtype.kind == "u":
        return _instruction("lshr", dtype, a, count)
    count = _shift_count(">>", a, count)
    _require_64_bits(a)
    dtype = common_dtype(a, 0)
    count = minimum(count, 8 * dtype.itemsize - 1)
    corners = [x >> n for x in bounds_of(a) for n in bounds_of(count)]
    return within(_instruction("ashr", dtype, a, count), min(corners), max(corners))


def _require_64_bits(*operands: Number) -> None:
    if not fits(bounds_of(*operands), INT64):
        raise OverflowError("a rule's whole numbers have 64 bits, and a constant here needs more")


def _compare(symbol: str, a: Number, b: Number) -> Lanes:
    dtype = common_dtype(a, b)
    builder = emitter().builder
    has_whole_lanes = any(isinstance(x, Lanes) and x.dtype.kind == "i" for x in (a, b))
    if (dtype.kind == "f" and has_whole_lanes) or (dtype.kind == "i" and not fits(bounds_of(a, b), INT64)):
        dtype = FLOAT64  # float32 would confuse neighbouring steps, and a constant may pass 64 bits
    real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    emit = {"f": real, "i": builder.icmp_signed}.get(dtype.kind, builder.icmp_unsigned)
    width = width_of(a, b)
    return operation((symbol, dtype), BOOL, lambda: emit(symbol, lower(a, dtype, width), lower(b, dtype, width)), a, b)


def _divide(a: Number, b: Number) -> Lanes:
    return _instruction("fdiv", common_dtype(a, b, 1.0), a, b)


def floor(x: Lanes) -> Lanes:
    """Of a real, as a real."""
    return unary_intrinsic("floor", x) if isinstance(x, Lanes) else np.floor(x)


def library_function(name: str, *operands: Number, only: Mask = True) -> Lanes:
    """A function of the C library, in float64. It takes one call for each lane in `only`."""
    symbol = "__nv_" + name if emitter().cuda else name

    def call() -> Lanes:
        numbers = [lower(x, FLOAT64, 1) for x in operands]
        return Lanes(emitter().call(symbol, ir.DoubleType(), *numbers), FLOAT64)

    return cast(call() if width_of(*operands) == 1 else by_lane(call, only), common_dtype(*operands, 1.0))


def _truncated_remainder(a: Lanes, b: Lanes) -> Lanes:
    """C's `fmod`, which is exact. So is a fused multiply-add, if a float holds the whole quotient."""
    width = width_of(a, b)
    if width == 1:
        return library_function("fmod", a, b)
    dtype = a.dtype
    quotient = floor(abs(a) / abs(b))  # one too large, if it was rounded up to a whole number
    operands = [lower(x, dtype, width) for x in (-quotient, abs(b), abs(a))]
    rest = Lanes(emitter().call(f"llvm.fma.v{width}f{8 * dtype.itemsize}", operands[0].type, *operands), dtype)
    rest = where(rest < 0, rest + abs(b), rest)
    is_unusual = ~((quotient < 2.0 ** np.finfo(dtype).nmant) & (abs(b) < math.inf)) | (a == 0)
    return where(is_unusual, library_function("fmod", a, b, only=is_unusual), where(a < 0, -rest, rest))


def _divide_reals(a: Number, b: Number) -> tuple[Lanes, Lanes]:
    """As Python does it: from the exact remainder, which `a - floor(a / b) * b` is not."""
    dtype = common_dtype(a, b)
    a = spread(a, width_of(a), dtype)
    if not isinstance(b, Lanes) and b >= 1 and math.frexp(b)[0] == 0.5:  # a power of two divides exactly
        quotient = where((a < 0) & (a > -b), -1.0, floor(a / b))
        return quotient + (a - a), a - quotient * b
    rest = _truncated_remainder(a, spread(b, width_of(b), dtype))
    wrong_sign = (rest != 0) & ((rest < 0) != (b < 0))
    nearly_whole = (a - rest) / b - wrong_sign
    quotient = floor(nearly_whole) + (nearly_whole - floor(nearly_whole) > 0.5)
    return where(b == 0, a / b, quotient), where(wrong_sign, rest + b, rest)


def _divide_wholes(a: Number, b: Number) -> tuple[Lanes, Lanes]:
    dtype = common_dtype(a, b, 0)
    if dtype.kind == "u":
        quotient = _instruction("udiv", dtype, a, b)
        return quotient, a - quotient * b
    _require_64_bits(a, b)
    low, high = bounds_of(b)
    if low <= 0 <= high:
        require(b != 0, "a whole number is divided by zero", error=ZeroDivisionError)
        b = where(b == 0, 1, b)
    if low == high > 0 and low.bit_count() == 1:
        return _shift_right(+a, low.bit_length() - 1), _bitwise("&", "and_", a, low - 1)
    least, most = bounds_of(a)
    if least >= 0 and low >= 0:
        quotient = within(_instruction("udiv", dtype, a, b), least // max(high, 1), most // max(low, 1))
        return quotient, within(a - quotient * b, 0, min(most, max(high - 1, 0)), b)
    negates = b == -1  # dividing the lowest integer by -1 would stop the process
    toward_zero = where(negates, 0 - a, _instruction("sdiv", dtype, a, where(negates, 1, b)))
    rest = a - toward_zero * b
    wrong_sign = (rest != 0) & ((rest < 0) != (b < 0))
    rest = within(where(wrong_sign, rest + b, rest), min(low + 1, 0), max(high - 1, 0), b if low >= 0 else None)
    return toward_zero - wrong_sign, rest


def divide_with_remainder(a: Number, b: Number) -> tuple[Lanes, Lanes]:
    """What `divmod` gives."""
    return (_divide_reals if common_dtype(a, b).kind == "f" else _divide_wholes)(a, b)


def _negate(x: Lanes) -> Lanes:
    return x * -1 if x.dtype.kind == "f" else 0 - x


def _invert(x: Lanes) -> Lanes:
    if x.dtype != BOOL:
        return x ^ -1
    opposite = Lanes((x ^ True).llvm, BOOL)
    opposite.is_inverted = True
    return opposite


def _absolute(x: Lanes) -> Lanes:
    if x.dtype.kind == "f":
        word = np.dtype(f"u{x.dtype.itemsize}")
        return bitcast(bitcast(x, word) & np.iinfo(word).max >> 1, x.dtype)
    if x.low >= 0:
        return +x
    size = where(x < 0, -x, +x)
    return size if x.low == -(2**63) else within(size, 0, max(-x.low, x.high))


OPERATORS.update({symbol: partial(_compare, symbol) for symbol in ("<", "<=", ">", ">=", "==", "!=")})
OPERATORS.update(
    {
        "+": partial(_ring_operation, "add"),
        "-": partial(_ring_operation, "sub"),
        "*": partial(_ring_operation, "mul"),
        "/": _divide,
        "//": lambda a, b: divide_with_remainder(a, b)[0],
        "%": lambda a, b: divide_with_remainder(a, b)[1],
        "<<": _shift_left,
        ">>": _shift_right,
        "&": partial(_bitwise, "&", "and_"),
        "|": partial(_bitwise, "|", "or_"),
        "^": partial(_bitwise, "^", "xor"),
        "negate": _negate,
        "plus": lambda x: cast(x, INT32) if x.dtype == BOOL else x,
        "invert": _invert,
        "abs": _absolute,
    }
)
