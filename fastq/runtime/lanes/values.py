"""The lane type: one number for each of several agents, with NumPy's arithmetic and promotion."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NoReturn, TypeAlias

import numpy as np
from llvmlite import ir

from fastq.runtime.lanes.emitter import INDEX, NeedsBranchesError, compiling, emitter, llvm_type

Value: TypeAlias = Any  # `Lanes` in a kernel, a NumPy or Python number outside
BOOL = np.dtype(bool)


class Lanes:
    """An LLVM vector of `width` numbers. At width 1 it is a scalar, which mixes with any width."""

    __slots__ = "dtype", "llvm", "width"
    __array_ufunc__ = None  # NumPy's numbers defer to the operators below

    def __init__(self, llvm: ir.Value, dtype: Any) -> None:
        self.llvm, self.dtype = llvm, np.dtype(dtype)
        self.width = llvm.type.count if isinstance(llvm.type, ir.VectorType) else 1

    def __repr__(self) -> str:
        return f"<{self.dtype} for each agent>"

    def __bool__(self) -> NoReturn:
        raise NeedsBranchesError("this needs a plain number, and was given one that is known only as the agent runs")

    __index__ = __float__ = __hash__ = __round__ = __bool__  # a set or dict would never find a hash of the object

    def __neg__(self) -> Value:
        return self * -1 if self.dtype.kind == "f" else 0 - self  # type: ignore

    def __pos__(self) -> Value:
        return self

    def __invert__(self) -> Value:
        return self ^ ~self.dtype.type(0)  # type: ignore

    def __abs__(self) -> Value:
        if self.dtype.kind != "f":
            return maximum(self, -self) if self.dtype.kind == "i" else self
        whole = np.dtype(f"i{self.dtype.itemsize}")
        return bitcast(bitcast(self, whole) & np.iinfo(whole).max, self.dtype)


NUMBERS = Lanes, bool, int, float, np.number, np.bool_


def width_of(*values: Value) -> int:
    return max(getattr(value, "width", 1) for value in values)


def common_dtype(*values: Value) -> np.dtype:
    """NumPy's rule, by which a Python literal takes the type of the lanes that it meets."""
    return np.result_type(*(getattr(value, "dtype", value) for value in values))


def identity(value: Value) -> Any:
    """A key that tells values apart without comparing lanes."""
    return value.llvm if isinstance(value, Lanes) else (type(value), repr(value))


def lower(value: Value, dtype: np.dtype, width: int) -> ir.Value:
    """`value` as an LLVM value of this type and width."""
    if not isinstance(value, Lanes):
        return _constant(dtype.type(value).tobytes(), dtype, width)
    return spread(cast(value, dtype), width).llvm


@lru_cache(maxsize=4096)
def _constant(raw: bytes, dtype: np.dtype, width: int) -> ir.Constant:
    number = ir.Constant(llvm_type(dtype), np.frombuffer(raw, dtype).item())
    return number if width == 1 else ir.Constant(llvm_type(dtype, width), [number] * width)


def operation(name: Any, dtype: Any, emit: Callable[..., ir.Value], *operands: ir.Value) -> Lanes:
    """The lanes that `emit(*operands)` computes."""
    return emitter().once((name, dtype, *operands), lambda: Lanes(emit(*operands), dtype))


def unary_intrinsic(name: str, x: Lanes) -> Lanes:
    suffix = f"v{x.width}" * (x.width > 1) + f"{'f' if x.dtype.kind == 'f' else 'i'}{8 * x.dtype.itemsize}"
    symbol = f"llvm.nvvm.floor.{x.dtype.char}" if name == "floor" and emitter().cuda else f"llvm.{name}.{suffix}"
    return operation(name, x.dtype, partial(emitter().call, symbol, x.llvm.type), x.llvm)


def spread(value: Value, width: int) -> Value:
    """The same number in each of `width` lanes."""
    if not compiling():
        return value
    if not isinstance(value, Lanes):
        return Lanes(lower(value, common_dtype(value), width), common_dtype(value))
    if value.width == width:
        return value

    def broadcast(scalar: ir.Value) -> ir.Value:
        single = emitter().builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INDEX(0))
        return emitter().shuffle(single, single, [0] * width)

    return operation(width, value.dtype, broadcast, value.llvm)


def cast(value: Value, dtype: Any) -> Value:
    """`value` converted to `dtype`. A float that is cast to an integer must fit."""
    dtype = np.dtype(dtype)
    if not isinstance(value, Lanes):
        return np.asarray(value).astype(dtype)[()]
    if value.dtype == dtype:
        return value
    if dtype == BOOL:
        return value != 0
    builder, signed, grows = emitter().builder, value.dtype.kind == "i", dtype.itemsize > value.dtype.itemsize
    if value.dtype.kind == "f":
        convert = {"f": builder.fpext if grows else builder.fptrunc, "i": builder.fptosi, "u": builder.fptoui}[
            dtype.kind
        ]
    elif dtype.kind == "f":
        convert = builder.sitofp if signed else builder.uitofp
    else:
        convert = builder.trunc if dtype.itemsize < value.dtype.itemsize else builder.sext if signed else builder.zext
    return operation("cast", dtype, lambda x: convert(x, llvm_type(dtype, value.width)), value.llvm)


def bitcast(value: Value, dtype: Any) -> Value:
    """The same bits, read as `dtype`."""
    if not isinstance(value, Lanes):
        return value.view(dtype)
    target = llvm_type(np.dtype(dtype), value.width)
    return operation("bitcast", np.dtype(dtype), lambda x: emitter().builder.bitcast(x, target), value.llvm)


def where(condition: Value, yes: Value, no: Value) -> Value:
    """`yes` for the agents whose `condition` holds and `no` for the rest. Both are computed; they may be tables."""
    if hasattr(yes, "or_else"):
        return yes.or_else(no, unless=condition)
    if not any(isinstance(value, Lanes) for value in (condition, yes, no)):
        return np.asarray(np.where(condition, yes, no))[()]
    dtype, width = common_dtype(yes, no), width_of(condition, yes, no)
    operands = lower(condition, BOOL, width), lower(yes, dtype, width), lower(no, dtype, width)
    return operation("where", dtype, emitter().builder.select, *operands)


def minimum(a: Value, b: Value) -> Value:
    """The smaller of two numbers, for each agent."""
    return where(a < b, a, b)


def maximum(a: Value, b: Value) -> Value:
    """The larger of two numbers, for each agent."""
    return where(a > b, a, b)


def across(combine: Callable[[Value, Value], Value], value: Value, down_to: int = 1) -> Value:
    """One scalar from all the lanes, such as their `minimum`; or `down_to` lanes, by combining halves."""
    if width_of(value) <= down_to:
        return value
    half = value.width // 2
    if half == 1:
        halves = [emitter().builder.extract_element(value.llvm, INDEX(lane)) for lane in (0, 1)]
    else:
        halves = [emitter().shuffle(value.llvm, value.llvm, range(start, start + half)) for start in (0, half)]
    return across(combine, combine(*(Lanes(part, value.dtype) for part in halves)), down_to)


def mask_bits(mask: Lanes) -> Value:
    """A scalar with one bit for each lane."""
    builder = emitter().builder
    return Lanes(builder.zext(builder.bitcast(mask.llvm, ir.IntType(mask.width)), ir.IntType(64)), np.uint64)


def count_bits(value: Lanes) -> Value:
    return unary_intrinsic("ctpop", value)


def any_lane(mask: Value) -> Value:
    return mask if width_of(mask) == 1 else mask_bits(mask) != 0


def all_lanes(mask: Value) -> Value:
    return ~any_lane(~mask)


def _arithmetic(instructions: dict[str, str], a: Value, b: Value) -> Lanes:
    """`instructions` names the one for each kind of dtype."""
    dtype, width = common_dtype(a, b), width_of(a, b)
    if dtype == BOOL and "b" not in instructions:
        dtype = np.dtype(np.int32)  # truths add up, as Python's do
    if instructions.keys() == {"f"} and dtype.kind != "f":
        dtype = np.dtype(np.float64)
    if dtype.kind not in instructions:
        raise TypeError("&, |, ^, ~ and shifts need whole numbers or truths; put comparisons in brackets")
    name = instructions[dtype.kind]
    emit = getattr(emitter().builder, name)
    if name in ("fmul", "fdiv") and emitter().cuda:  # a plain product would be fused with a sum, and round differently
        emit = partial(emitter().call, f"llvm.nvvm.{name[1:]}.rn.{dtype.char}", llvm_type(dtype))
    return operation(name, dtype, emit, lower(a, dtype, width), lower(b, dtype, width))


def _compare(symbol: str, a: Value, b: Value) -> Lanes:
    dtype, width, builder = common_dtype(a, b), width_of(a, b), emitter().builder
    real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    emit = {"f": real, "i": builder.icmp_signed}.get(dtype.kind, builder.icmp_unsigned)
    return operation((symbol, dtype), BOOL, partial(emit, symbol), lower(a, dtype, width), lower(b, dtype, width))


def _floor_divide(a: Value, b: Value) -> Value:
    if common_dtype(a, b).kind == "f":
        return unary_intrinsic("floor", a / b)
    # Dividing by 0, or the lowest integer by -1, would stop the process.
    b = spread(cast(b, common_dtype(a, b)), width_of(b))
    traps = (b == 0) | (b + 1 == 0) if b.dtype.kind == "i" else b == 0
    toward_zero = where(traps, a * b, _arithmetic({"i": "sdiv", "u": "udiv"}, a, where(traps, 1, b)))
    return toward_zero - (~traps & (toward_zero * b != a) & ((a < 0) != (b < 0)))


def _remainder(a: Value, b: Value) -> Value:
    remainder = a - a // b * b
    return remainder if remainder.dtype.kind == "f" else where(b == 0, 0, remainder)


def define_operator(name: str, compute: Callable[[Value, Value], Value]) -> None:
    """Give `Lanes` the operator with this special name, with the lanes on either side."""

    def forward(self: Lanes, other: Value) -> Value:
        if isinstance(other, np.ndarray):  # or `x in array` would be plain False
            raise NeedsBranchesError("a rule works on one number at a time, so an array needs an index")
        return compute(self, other) if isinstance(other, NUMBERS) else NotImplemented

    def reflected(self: Lanes, other: Value) -> Value:
        return compute(other, self) if isinstance(other, NUMBERS) else NotImplemented

    setattr(Lanes, f"__{name}__", forward)
    setattr(Lanes, f"__r{name}__", reflected)


for _name in "add", "sub", "mul":
    define_operator(_name, partial(_arithmetic, {"f": "f" + _name, "i": _name, "u": _name}))
for _name, _instruction in ("and", "and_"), ("or", "or_"), ("xor", "xor"):
    define_operator(_name, partial(_arithmetic, dict.fromkeys("biu", _instruction)))
for _name, _symbol in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!="):
    define_operator(_name, partial(_compare, _symbol))
define_operator("truediv", partial(_arithmetic, {"f": "fdiv"}))
define_operator("lshift", partial(_arithmetic, {"i": "shl", "u": "shl"}))
define_operator("rshift", partial(_arithmetic, {"i": "ashr", "u": "lshr"}))
define_operator("floordiv", _floor_divide)
define_operator("mod", _remainder)
