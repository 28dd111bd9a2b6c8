"""What Python's own functions, loops and containers mean for lanes, in a function that branches."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from fastq.runtime.lanes import maths
from fastq.runtime.lanes.arrays import Array
from fastq.runtime.lanes.emitter import emitter, llvm_type
from fastq.runtime.lanes.slips import checked
from fastq.runtime.lanes.values import Lanes, Value, cast, maximum, minimum, where


class DivergentError(TypeError):
    """Lanes would take different ways through the code, so it must run one lane at a time."""


def scalar(value: Value) -> Value:
    if isinstance(value, Lanes) and value.width > 1:
        raise DivergentError
    return value


def truth(value: Any) -> Any:
    return cast(value, bool) if isinstance(value, Lanes) else bool(value)


class Count(NamedTuple):
    """A `range` and its iterator. Being a tuple of numbers, it can go round a loop of the kernel."""

    position: Value
    stop: Value
    step: Value

    def advance(self) -> tuple[Value, Value, "Count"]:
        valid = where(self.step > 0, self.position < self.stop, (self.step < 0) & (self.position > self.stop))
        return self.position, valid, self._replace(position=self.position + self.step)


class Items:
    """An iterator over anything else. Its loop is compiled once for each item."""

    def __init__(self, items: tuple) -> None:
        self.items = items
        self.rest: Items | None = None

    def advance(self) -> tuple[Any, bool, Any]:
        self.rest = self.rest or Items(self.items[1:])
        return self.items[0] if self.items else None, bool(self.items), self.rest


def iterate(iterable: Any) -> Count | Items:
    if isinstance(iterable, range):
        return Count(iterable.start, iterable.stop, iterable.step)
    return iterable if isinstance(iterable, Count) else Items(tuple(iterable))


def as_python(value: Any) -> Any:
    """An iterator from `iterate` as one of Python's."""
    return iter(range(*value)) if isinstance(value, Count) else iter(value.items) if isinstance(value, Items) else value


def unpack(iterable: Any, count: int) -> tuple:
    if len(items := tuple(iterable)) != count:
        raise ValueError(f"cannot unpack {len(items)} values into {count}")
    return items


def set_item(container: Any, index: Any, value: Value) -> None:
    if isinstance(container, tuple | list | dict | np.ndarray):
        raise TypeError("a rule can write only to its tables; declare one with fq.Table")
    container[index] = value


def get_item(container: Any, index: Any) -> Any:
    indices = index if isinstance(index, tuple) else (index,)
    if not isinstance(container, tuple | list | dict | np.ndarray) or not any(isinstance(i, Lanes) for i in indices):
        return container[index]
    if isinstance(container, dict):
        raise TypeError("a rule cannot look a state or action up in a dict; use a list or an array")
    if not isinstance(container, np.ndarray) and any(isinstance(item, Lanes) for item in container):
        return reduce(lambda found, j: where(index == j, container[j], found), range(len(container)), container[0])
    return _look_up(np.asarray(container), indices)


def _look_up(constants: np.ndarray, indices: tuple) -> Value:
    """Index an array of the user's, such as a potential for each state, which is copied into the kernel."""
    if constants.dtype.kind not in "biuf" or constants.ndim != len(indices) or not constants.size:
        raise TypeError("an array in a rule must hold numbers, and takes all its indices at once: x[state, action]")
    stored = constants.astype(np.float64 if constants.dtype.kind == "f" else np.int64)
    module, data = emitter().builder.module, bytearray(stored.tobytes())
    variable = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(data)), module.get_unique_name("constants"))
    variable.initializer, variable.linkage, variable.align = variable.value_type(data), "internal", 8
    flat = 0
    for index, size in zip(indices, constants.shape, strict=True):
        flat = flat * size + checked(where(index < 0, index + size, index), size)
    array = Array(emitter().builder.bitcast(variable, llvm_type(stored.dtype).as_pointer()), stored.dtype)
    return cast(array[flat], bool if constants.dtype == bool else stored.dtype)


def _range(*bounds: Value) -> Count:
    if any(np.dtype(getattr(bound, "dtype", type(bound))).kind == "f" for bound in bounds):
        raise TypeError("range takes whole numbers; annotate the setting as int")
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return Count(*(scalar(cast(bound, np.int64)) for bound in (start, stop, step)))


def _extreme(choose: Callable[[Value, Value], Value], *values: Value) -> Value:
    return reduce(choose, values if len(values) > 1 else values[0])


def _whole(x: Lanes) -> Value:
    return cast(maximum(minimum(x, 2.0**62), -(2.0**62)) if x.dtype.kind == "f" else x, np.int64)


def _contains(items: Any, x: Value) -> Value:
    return reduce(operator.or_, [x == item for item in items], False)


def _round(x: Value) -> Value:
    below = x // 1
    return _whole(below + ((x - below > 0.5) | ((x - below == 0.5) & (below % 2 == 1))))


_STAND_INS: dict[Any, Callable[..., Any]] = {
    bool: truth,
    int: _whole,
    round: _round,
    range: _range,
    operator.not_: lambda x: ~truth(x),
    operator.contains: _contains,
    math.floor: lambda x: _whole(x // 1),
    math.ceil: lambda x: -_whole(-x // 1),
    math.log: lambda x, base=None: maths.log(x) if base is None else maths.log(x) / maths.log(base),
    np.log: maths.log,
    np.floor: lambda x: x // 1,
    np.square: lambda x: x * x,
    np.where: where,
    np.sign: lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    np.clip: lambda x, low, high: minimum(maximum(x, low), high),
    **dict.fromkeys((min, np.minimum), partial(_extreme, minimum)),
    **dict.fromkeys((max, np.maximum), partial(_extreme, maximum)),
    **dict.fromkeys((math.fabs, np.abs), abs),
    **dict.fromkeys((math.pow, np.power), maths.power),
    **dict.fromkeys((math.sqrt, np.sqrt), maths.sqrt),
    **dict.fromkeys((math.exp, np.exp), maths.exp),
    **dict.fromkeys((math.isnan, np.isnan), lambda x: x != x),
    **dict.fromkeys((math.isfinite, np.isfinite), lambda x: abs(x) < math.inf),
    **dict.fromkeys((float, np.float64), partial(cast, dtype=np.float64)),
    **dict.fromkeys((math.tanh, np.tanh), lambda x: 1 - 2 / (maths.exp(2 * x) + 1)),
}


def call(function: Any, arguments: tuple, keywords: dict[str, Any]) -> Any:
    """Call `function`, or the version of it for lanes if it is given any."""
    given = (x for argument in arguments for x in (argument if isinstance(argument, tuple) else (argument,)))
    if any(isinstance(x, Lanes) for x in given):
        function = next((ours for theirs, ours in _STAND_INS.items() if theirs is function), function)
        if isinstance(function, np.ufunc) or getattr(function, "__self__", None) is math:
            raise TypeError(f"a rule cannot call {function.__name__}; it has arithmetic, sqrt, exp, log and tanh")
    return function(*arguments, **keywords)
