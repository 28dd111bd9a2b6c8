"""Errors in a rule, at the user's line: those found while compiling, and those that a running kernel reports.

Every kernel has an *alarm*, a short array that all its threads share. The first check that fails writes its number and
the values at fault there. The kernel goes on with harmless values, but a rule's loops end as soon as the alarm is set,
which is also how Ctrl-C stops them.
"""

import hashlib
import linecache
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fastq.compiler.lanes import INT64, NUMBERS, Lanes, Line, Mask, Number, compiling, emitter, full_range, llvm_type
from fastq.compiler.masks import Variable, active_lanes, any_active, only_where
from fastq.compiler.values import (
    any_lane,
    bitcast,
    both,
    bounds_of,
    cast,
    common_dtype,
    index_below,
    key_of,
    kind_of,
    mask_bits,
    negation,
    spread,
    where,
    width_of,
)

ALARM_SIZE = 256
INTERRUPTED = -1
WORD = llvm_type(INT64)


class RuleError(TypeError, ValueError):
    """A rule cannot be compiled, or did what would have raised in Python. The message shows the line.

    >>> class OffTheTable(fq.Agent):
    ...     def update(self, q, step):
    ...         q[step.state, 5] = step.reward
    >>> fq.train(fq.envs.farm(), OffTheTable(), steps=100)  # doctest: +SKIP
    Traceback (most recent call last):
    RuleError: in the rule of OffTheTable, ...
    """

    @classmethod
    def at(cls, line: Line | None, owner: str, reason: str) -> "RuleError":
        if line is None:
            return cls(f"in the rule of {owner}\n{reason}")
        source = linecache.getline(line.file, line.number).strip()
        place = f'in the rule of {owner}, file "{line.file}", line {line.number}'
        return cls("\n".join([place, f"    {source}", reason] if source else [place, reason]))


class Check(NamedTuple):
    """Something that a kernel tests as it runs."""

    line: Line | None
    message: str  # with {} for each value
    dtypes: tuple[str, ...]
    is_described: bool = False  # see `describing`


def require(holds: Mask, message: str, *values: Number, error: type[Exception] = ValueError) -> None:
    """Fail, with `values` put into `message`, for any agent that takes this code and for which it does not hold."""
    if isinstance(holds, Lanes):
        _report(negation(holds), message, values)
    elif not holds and any(isinstance(value, Lanes) for value in (*values, *_circumstances())):
        _report(True, message, values)
    elif not holds:
        raise error(message.format(*values))


def _circumstances() -> tuple[Number, ...]:
    return emitter().circumstances[1] if compiling() else ()


def fail(reason: str) -> None:
    """Fail for any agent that takes this code."""
    _report(True, reason.replace("{", "{{").replace("}", "}}"), ())


@contextmanager
def describing(text: str, *values: Number) -> Iterator[None]:
    """A check that fails in this block adds `text` to its message, with `values` put in."""
    if not compiling() or len(values) > ALARM_SIZE // 3:
        yield
        return
    code = emitter()
    outer = code.circumstances
    code.circumstances = f"\n{text}", values
    try:
        yield
    finally:
        code.circumstances = outer


@contextmanager
def unchecked() -> Iterator[None]:
    """For code that has already passed its checks, on the very same numbers."""
    if not compiling():
        yield
        return
    emitter().makes_checks = False
    try:
        yield
    finally:
        emitter().makes_checks = True


def _report(failed: Mask, message: str, values: tuple[Number, ...]) -> None:
    code = emitter()
    if not code.makes_checks:
        return
    builder = code.builder
    message += code.circumstances[0]
    values += code.circumstances[1]
    dtypes = tuple("float64" if kind_of(value) == "f" else "int64" for value in values)
    digest = hashlib.sha256(repr((code.line and code.line.label, message, dtypes)).encode()).digest()
    number = int.from_bytes(digest[:7]) + 1
    code.checks[number] = Check(code.line, message, dtypes, bool(code.circumstances[0]))

    if code.is_trial:  # whose instructions only have to tell one check from another
        operands = [spread(x, width_of(x)).llvm for x in (any_active(failed), *values)]
        code.call(f"check {number} {[str(x.type) for x in operands]}", ir.VoidType(), *operands)
        return
    with rarely(any_active(failed)):
        at_fault = active_lanes(both(failed, negation(code.excused())))
        at_fault = spread(at_fault, width_of(at_fault))
        with only_where(any_lane(at_fault)):
            first = builder.cttz(mask_bits(at_fault).llvm, ir.IntType(1)(1))
            words = [bitcast(spread(x, width_of(x), dtype), INT64) for x, dtype in zip(values, dtypes, strict=True)]
            numbers = [x.llvm if x.width == 1 else builder.extract_element(x.llvm, first) for x in words]
            exchange = builder.cmpxchg(code.alarm, WORD(0), WORD(number), "monotonic")
            with builder.if_then(builder.extract_value(exchange, 1)):
                for place, value in enumerate(numbers, 1):
                    builder.store(value, builder.gep(code.alarm, [WORD(place)]))


@contextmanager
def rarely(condition: Mask) -> Iterator[None]:
    """For code that stays out of the way of the rest."""
    code = emitter()
    scalar = spread(condition, 1)
    cost = code.cost
    before = code.builder.block
    with only_where(scalar):
        yield
    before.terminator.set_weights([1, 10_000])
    code.cost = cost + 1


def excuse(agents: Callable[[], Mask]) -> None:
    """From here on, a check that fails for these agents stops nothing, and they keep no `while` going."""
    if compiling():
        emitter().excused = agents


def alarm_is_quiet() -> Lanes:
    """Read afresh each time, as another thread may set it."""
    builder = emitter().builder
    if emitter().cuda:
        address = builder.ptrtoint(emitter().alarm, WORD)
        read = builder.asm(ir.FunctionType(WORD, [WORD]), "ld.volatile.u64 $0, [$1];", "=l,l", [address], True)
    else:
        read = builder.load_atomic(emitter().alarm, "monotonic", 8)
    return Lanes(read, INT64) == 0


def error_from_alarm(alarm: np.ndarray, checks: Mapping[int, Check], owner: str) -> RuleError:
    line, message, dtypes, _ = checks.get(int(alarm[0]), Check(None, "a check failed as it ran", ()))
    values = [alarm[place : place + 1].view(dtype).item() for place, dtype in enumerate(dtypes, 1)]
    return RuleError.at(line, owner, message.format(*values))


def checked_index(index: Number, size: Number, message: str, *values: Number) -> Lanes:
    """`index` as Python takes it, in range(size). A bad one fails with `message`, and 0 stands in for it."""
    if not isinstance(index, NUMBERS) or kind_of(index) == "f":
        found = "a real number" if isinstance(index, NUMBERS) else type(index).__name__
        raise TypeError(f"an index must be a whole number, not {found}")
    if isinstance(index, Lanes) and index.below == key_of(size):
        return index
    index = +index if isinstance(index, Lanes) else int(index)
    low, high = bounds_of(index)
    if low >= 0 and high < bounds_of(size)[0]:
        return index  # type: ignore[return-value]
    if not isinstance(index, Lanes):
        counted = index + size if index < 0 else index
        is_inside = both(counted >= 0, counted < size)
        require(is_inside, message, *values, error=IndexError)
        return index_below(where(is_inside, counted, 0), size)

    code = emitter()
    key = "checked", index.key, key_of(size)
    known = code.recall((*key, key_of(True)))
    return (
        code.once((*key, key_of(code.mask)), lambda: _checked(index, size, message, values)) if known is None else known
    )


def _checked(index: Lanes, size: Number, message: str, values: tuple[Number, ...]) -> Lanes:
    word = np.dtype(f"u{common_dtype(index, size).itemsize}")  # as which a negative number is too large
    narrow = np.uint32 if bounds_of(size)[1] <= 2**32 or isinstance(size, Lanes) else np.int64

    def mended() -> Lanes:
        counted = where(index < 0, index + size, index) if index.low < 0 else index
        is_inside = cast(counted, word) < cast(size, word)
        require(is_inside, message, *values)
        return cast(where(is_inside, counted, 0), narrow)

    if index.width > 1 and index.low != full_range(index.dtype)[0]:
        return index_below(mended(), size)
    # An index from memory is nearly sure to be in range as it is. For a single agent, so is any, at one comparison.
    safe = Variable(cast(index, narrow), narrow)
    with rarely(any_lane(cast(index, word) >= cast(size, word))):
        safe.overwrite(mended())
    return index_below(safe.get(), size)
