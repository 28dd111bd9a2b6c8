"""Checks on single arguments, whose errors name the argument, the value and what would do."""

import math
from collections.abc import Collection
from numbers import Real
from typing import TypeGuard

import numpy as np


def real_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float in [low, high]."""
    if _is_number(value) and low <= value <= high and math.isfinite(value):
        return float(value)
    raise ValueError(f"{name} must be a finite number{_span(low, high)}, not {value!r}")


def whole_number(name: str, value: object, low: float = 0, high: float = 2**62) -> int:
    """`value` as an int in [low, high]. A whole float such as 1e6 will do."""
    if _is_number(value) and abs(value) < math.inf and value % 1 == 0:
        number = int(value)
        if low <= number <= high:
            return number
        if number > high:
            raise ValueError(f"{name} must be at most {high:,}, not {value!r}")
    raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}")


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """`value`, which must be among `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _is_number(value: object) -> TypeGuard[float]:
    if isinstance(value, np.ndarray):  # `np.load` gives a number as an array with no axes
        return value.ndim == 0 and value.dtype.kind in "iuf"
    return type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:g} to {high:g}"
    return f" of at least {low:g}" if low > -math.inf else ""
