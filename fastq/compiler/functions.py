"""What the numerical functions of Python, `math` and NumPy mean for lanes."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastq.compiler import maths
from fastq.compiler.arithmetic import divide_with_remainder, floor, library_function
from fastq.compiler.errors import require
from fastq.compiler.lanes import NUMBERS, Lanes, Number
from fastq.compiler.maths import as_real, to_whole
from fastq.compiler.objects import Range, RangeIterator, own
from fastq.compiler.tables import TableView
from fastq.compiler.values import (
    bitcast,
    cast,
    common_dtype,
    elementwise,
    kind_of,
    maximum,
    minimum,
    negation,
    spread,
    truth,
    where,
    width_of,
)


def larger(first: object, second: object) -> Lanes | None:
    """Python's max of two numbers, which is the first unless the second is greater. None for anything else."""
    return maximum(second, first) if _are_numbers_of_a_kernel(first, second) else None  # type: ignore[arg-type]


def smaller(first: object, second: object) -> Lanes | None:
    return minimum(second, first) if _are_numbers_of_a_kernel(first, second) else None  # type: ignore[arg-type]


def _are_numbers_of_a_kernel(*values: object) -> bool:
    return all(isinstance(x, NUMBERS) for x in values) and any(isinstance(x, Lanes) for x in values)


def _range(*ends: Number) -> Range:
    if "f" in map(kind_of, ends):
        raise TypeError("range takes whole numbers; annotate the setting as int")
    start, stop, step = (0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]
    require(step != 0, "the step of a range must not be zero")
    return Range(+start, +stop, +step)


def length(items: Any) -> Number:
    """What `len` gives. That of a table or a range may be known only as the kernel runs."""
    if isinstance(items, Range):
        return maximum(0, (items.stop - items.start - where(items.step > 0, 1, -1)) // items.step + 1)
    return items.shape[0] if isinstance(items, TableView) else len(items)


def _reversed(items: Any) -> object:
    if not isinstance(items, Range):
        return own(RangeIterator(Range(length(items) - 1, -1, -1), items))
    last = items.start + (length(items) - 1) * items.step
    return Range(last, items.start - items.step, -items.step)


def _is_instance(value: object, classes: Any) -> bool:
    if not isinstance(value, Lanes):
        return isinstance(value, classes)
    answers = {isinstance(x, classes) for x in (0, False, 0.0, np.int64(0), np.float32(0), np.float64(0), np.False_)}
    if len(answers) > 1:
        raise TypeError("a rule cannot ask for the type of a number")
    return answers.pop()


def _floor(x: Lanes) -> Lanes:
    return floor(x) if x.dtype.kind == "f" else +x


def _copy_sign(size: Number, sign: Number) -> Lanes:
    is_negative = bitcast(spread(sign, width_of(sign), np.float64), np.int64) < 0
    return where(is_negative, -abs(as_real(size)), abs(as_real(size)))


def _keeping_nan(extreme: Callable[[Number, Number], Lanes], a: Number, b: Number) -> Lanes:
    return where(a != a, a, extreme(a, b)) if kind_of(a) == "f" else extreme(a, b)


def _clip(x: Number, low: Number | None, high: Number | None) -> Number:
    x = x if low is None else _keeping_nan(maximum, x, low)
    return x if high is None else _keeping_nan(minimum, x, high)


def _is_close(a: Lanes, b: Lanes, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Lanes:
    gap = abs(a - b)
    return (a == b) | ((gap < math.inf) & (gap <= maximum(rel_tol * maximum(abs(a), abs(b)), abs_tol)))


_OF_EACH_NUMBER: dict[tuple[object, ...], Callable[..., Any]] = {
    (np.float64,): partial(cast, dtype=np.float64),
    (np.float32,): lambda x: cast(cast(x, np.float32), common_dtype(1.0)),
    (np.floor,): _floor,
    (np.ceil,): lambda x: -_floor(-x),
    (np.rint, np.round): lambda x: maths.nearest(x) if x.dtype.kind == "f" else +x,
    (np.square,): lambda x: x * x,
    (np.sign,): lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    (np.clip,): _clip,
    (np.where,): where,
    (np.minimum,): partial(_keeping_nan, minimum),
    (np.maximum,): partial(_keeping_nan, maximum),
    (np.logical_not,): negation,
    (np.logical_and,): lambda a, b: truth(a) & truth(b),
    (np.logical_or,): lambda a, b: truth(a) | truth(b),
    (np.abs,): abs,
    (np.power,): operator.pow,
    (np.log,): maths.log,
    (math.fabs, np.fabs): lambda x: abs(as_real(x)),
    (math.sqrt, np.sqrt): maths.sqrt,
    (math.exp, np.exp): maths.exp,
    (math.sin, np.sin): maths.sin,
    (math.cos, np.cos): maths.cos,
    (math.tanh, np.tanh): maths.tanh,
    (math.isnan, np.isnan): lambda x: x != x,
    (math.isinf, np.isinf): lambda x: abs(x) == math.inf,
    (math.isfinite, np.isfinite): lambda x: abs(x) < math.inf,
    (math.copysign, np.copysign): _copy_sign,
    (math.radians, np.radians): lambda x: x * (math.pi / 180),
    (math.degrees, np.degrees): lambda x: x * (180 / math.pi),
    **{
        (getattr(math, name), getattr(np, name)): partial(library_function, name)
        for name in "tan asin acos atan atan2 sinh cosh log2 log10 log1p expm1 fmod hypot".split()  # noqa: SIM905
    },
    **{(getattr(math, name),): partial(library_function, name) for name in ("erf", "erfc", "lgamma")},
}

FUNCTIONS: dict[object, Callable[..., Any]] = {
    bool: truth,
    operator.truth: truth,
    operator.not_: negation,
    **dict.fromkeys((int, math.trunc, np.int64), to_whole),
    float: as_real,
    round: lambda number, ndigits=None: maths.rounded(number, ndigits),
    divmod: divide_with_remainder,
    range: _range,
    len: length,
    reversed: _reversed,
    isinstance: _is_instance,
    math.floor: lambda x: to_whole(_floor(x)),
    math.ceil: lambda x: -to_whole(_floor(-x)),
    math.pow: lambda base, exponent: (base * 1.0) ** exponent,
    math.log: lambda x, base=None: maths.log(x) if base is None else _exact_log(x) / _exact_log(base),
    math.isclose: _is_close,
    **{theirs: elementwise(ours) for names, ours in _OF_EACH_NUMBER.items() for theirs in names},
}


def _exact_log(x: Number) -> Number:
    """Python's own, as `int(math.log(x, 2))` turns on its last bit."""
    return library_function("log", x) if isinstance(x, Lanes) else math.log(x)
