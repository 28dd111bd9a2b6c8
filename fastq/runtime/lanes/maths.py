"""Elementary functions from lane arithmetic. A library's would be one call for each lane, and differ among devices."""

import math
from collections.abc import Sequence

import numpy as np

from fastq.runtime.lanes.values import (
    Lanes,
    Value,
    bitcast,
    cast,
    common_dtype,
    define_operator,
    maximum,
    minimum,
    unary_intrinsic,
    where,
)

# log 2 as a short leading part, whose products with exponents are exact, and the rest
LOG2_HIGH, LOG2_LOW = 0.693359375, -2.1219444005469058e-4


def _real(x: Value) -> Value:
    return cast(x, np.float32 if common_dtype(x) == np.float32 else np.float64)


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """c0 + c1 x + c2 x² + ..., by pairs, so that the processor can overlap the products."""
    terms = list(coefficients)
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] * x if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def sqrt(x: Value) -> Value:
    """The square root, for each agent."""
    return unary_intrinsic("sqrt", _real(x)) if isinstance(x, Lanes) else np.sqrt(_real(x))


def exp(x: Value) -> Value:
    """e to the power x, for each agent, to a few roundings. Results below about 3e-308 (2e-38 in float32) are 0."""
    x = _real(x)
    info, whole = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    lowest, highest = (info.minexp + 0.6) * math.log(2), (info.maxexp + 0.4) * math.log(2)
    inside = minimum(highest, maximum(lowest, x))
    # x = k log 2 + r. Adding 1.5 · 2^mantissa rounds k to a whole number and leaves it in the low bits.
    shift = 1.5 * 2.0**info.nmant
    shifted = inside * (1 / math.log(2)) + shift
    k = shifted - shift
    r = inside - k * LOG2_HIGH - k * LOG2_LOW
    half_scale = bitcast((bitcast(shifted, whole) + (info.maxexp - 2)) << info.nmant, x.dtype)  # 2^(k-1)
    twice = polynomial([2 / math.factorial(n) for n in range(8 if x.dtype == np.float32 else 14)], r)
    return where(x < lowest, 0.0, twice * half_scale)


def log(x: Value) -> Value:
    """The natural logarithm, for each agent, to a few roundings."""
    x = _real(x)
    is_tiny = x < np.finfo(x.dtype).tiny
    ordinary = ordinary_log(where(is_tiny, x * 2.0**64, x)) - cast(is_tiny, x.dtype) * (64 * math.log(2))
    return where((x > 0) & (x < math.inf), ordinary, where(x == 0, -math.inf, where(x < 0, math.nan, x)))


def ordinary_log(x: Value) -> Value:
    """The quicker logarithm of a float that is known to be positive, finite and not subnormal."""
    info, whole = np.finfo(x.dtype), np.dtype(f"i{x.dtype.itemsize}")
    # x = 2^k m, with m between √½ and √2; then log m = 2 atanh s, with s = (m - 1) / (m + 1).
    k = (bitcast(x, whole) - x.dtype.type(math.sqrt(0.5)).view(whole)) >> info.nmant
    m = bitcast(bitcast(x, whole) - (k << info.nmant), x.dtype)
    shift = x.dtype.type(1.5 * 2.0**info.nmant)  # whole numbers count up in its low bits
    k = bitcast(k + shift.view(whole), x.dtype) - shift
    s = (m - 1) / (m + 1)
    log_m = s * polynomial([2 / (2 * n + 1) for n in range(5 if x.dtype == np.float32 else 10)], s * s)
    return k * LOG2_HIGH + (log_m + k * LOG2_LOW)


def power(base: Value, exponent: Value) -> Value:
    """`base ** exponent`: exact products for a whole exponent that is fixed, and by logarithms otherwise."""
    if not isinstance(exponent, Lanes) and exponent % 1 == 0:
        base, n = cast(base, common_dtype(base, exponent)), int(exponent)
        if n <= 0:
            return 1 / power(_real(base), -n) if n else common_dtype(base).type(1)
        return base if n == 1 else power(base * base, n // 2) * (base if n % 2 else 1)
    if not isinstance(exponent, Lanes) and exponent == 0.5:
        return sqrt(base)
    dtype = common_dtype(base, exponent, 1.0)
    base, exponent = cast(base, dtype), cast(exponent, dtype)
    size = where(exponent == 0, 1.0, exp(exponent * log(abs(base))))
    parity = exponent % 2
    return where((base >= 0) | (parity == 0), size, where(parity == 1, -size, math.nan))


define_operator("pow", power)
