"""Elementary functions from lane arithmetic. A library's would be one call for each lane, and differ among devices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastq.compiler.arithmetic import FLOAT64, floor, library_function
from fastq.compiler.errors import require
from fastq.compiler.lanes import INT64, OPERATORS, Lanes, Number
from fastq.compiler.masks import only_where
from fastq.compiler.values import (
    any_lane,
    bitcast,
    cast,
    common_dtype,
    elementwise,
    kind_of,
    maximum,
    minimum,
    spread,
    unary_intrinsic,
    where,
    width_of,
)

# Each constant is split into short leading parts, whose products with whole numbers are exact, and the rest.
LOG_2 = 0.693359375, -2.1219444005469058e-4
HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32
TWO_OVER_LOG_2 = 2.8853900817779268, 4.0710547481862066e-17
LARGEST_ANGLE = 1e6  # that those parts can reduce
FEW_FACTORS = 8  # a power of at most so many is multiplied out


def as_real(x: Any) -> Lanes:
    if isinstance(x, Lanes):
        return cast(x, common_dtype(x, 1.0))
    return x if isinstance(x, np.floating | np.ndarray) and x.dtype.kind == "f" else np.float64(x)  # type: ignore[return-value]


def polynomial(coefficients: Sequence[float], x: Lanes) -> Lanes:
    """c0 + c1 x + c2 x² + ..., by pairs, so that the processor can overlap the products."""
    terms: list[Any] = list(coefficients)
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] * x if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def _whole_type(x: Lanes) -> np.dtype:
    return np.dtype(f"u{x.dtype.itemsize}")


@elementwise
def sqrt(x: Number) -> Lanes:
    """The square root, for each agent.

    `x` is a number or a row.

    >>> float(fq.sqrt(9.0))
    3.0
    """
    return unary_intrinsic("sqrt", as_real(x)) if isinstance(x, Lanes) else np.sqrt(as_real(x))  # type: ignore[return-value]


@elementwise
def exp(x: Number) -> Lanes:
    """e to the power x, for each agent, to a few roundings. Results below about 3e-308 (2e-38 in float32) are 0.

    `x` is a number or a row.

    >>> float(fq.exp(0.0))
    1.0
    """
    x = as_real(x)
    info = np.finfo(x.dtype)
    lowest = (info.minexp + 0.6) * math.log(2)
    highest = (info.maxexp + 0.4) * math.log(2)
    inside = minimum(highest, maximum(lowest, x))
    # x = k log 2 + r. Adding 1.5 · 2^mantissa rounds k to a whole number and leaves it in the low bits.
    shift = 1.5 * 2.0**info.nmant
    shifted = inside * (1 / math.log(2)) + shift
    k = shifted - shift
    r = inside - k * LOG_2[0] - k * LOG_2[1]
    half_scale = bitcast((bitcast(shifted, _whole_type(x)) + (info.maxexp - 2)) << info.nmant, x.dtype)  # 2^(k-1)
    twice = polynomial([2 / math.factorial(n) for n in range(8 if x.dtype == np.float32 else 14)], r)
    return where(x < lowest, 0.0, twice * half_scale)


@elementwise
def log(x: Number) -> Lanes:
    """The natural logarithm, for each agent, to a few roundings.

    `x` is a number or a row.

    >>> float(fq.log(1.0))
    0.0
    """
    x = as_real(x)
    is_tiny = x < np.finfo(x.dtype).tiny
    ordinary = ordinary_log(where(is_tiny, x * 2.0**64, x)) - cast(is_tiny, x.dtype) * (64 * math.log(2))
    return where((x > 0) & (x < math.inf), ordinary, where(x == 0, -math.inf, where(x < 0, math.nan, x)))


def _split_exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and m such that x = 2^k m, with m between √½ and √2. `x` is positive, finite and not subnormal."""
    info = np.finfo(x.dtype)
    word = _whole_type(x)
    bias = info.maxexp - 1
    start = int(x.dtype.type(math.sqrt(0.5)).view(word))
    biased = (bitcast(x, word) + ((bias << info.nmant) - start)) >> info.nmant  # k + bias, which is not negative
    m = bitcast(bitcast(x, word) + (bias << info.nmant) - (biased << info.nmant), x.dtype)
    shift = x.dtype.type(1.5 * 2.0**info.nmant)  # whole numbers count up in its low bits
    return bitcast(biased + (int(shift.view(word)) - bias), x.dtype) - shift, m


def ordinary_log(x: Lanes) -> Lanes:
    """The quicker logarithm of a real that is known to be positive, finite and not subnormal."""
    k, m = _split_exponent(x)
    s = (m - 1) / (m + 1)  # log m = 2 atanh s
    log_m = s * polynomial([2 / (2 * n + 1) for n in range(5 if x.dtype == np.float32 else 10)], s * s)
    return k * LOG_2[0] + (log_m + k * LOG_2[1])


def _exact_product(a: Lanes, b: Number) -> tuple[Lanes, Lanes]:
    """a · b, rounded, and what the rounding lost (Dekker, 1971)."""

    def halves(x: Any) -> tuple[Lanes, Lanes]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    a_high, a_low = halves(a)
    b_high, b_low = halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _exact_sum(large: Lanes, small: Lanes) -> tuple[Lanes, Lanes]:
    total = large + small
    return total, small - (total - large)


def _positive_power(base: Lanes, exponent: Lanes) -> Lanes:
    """2^(exponent · log2 base) in float64. The logarithm has twice the digits, as the product magnifies its error."""
    is_tiny = base < np.finfo(np.float64).tiny
    k, m = _split_exponent(where(is_tiny, base * 2.0**64, base))
    k = where(is_tiny, k - 64, k)
    s = (m - 1) / (m + 1)
    back, back_lost = _exact_product(s, m - 1)
    s_lost = ((m - 1) - 2 * s - back - back_lost) / (m + 1)
    s, s_lost = _exact_sum(s, s_lost + s * s * s * polynomial([1 / (2 * n + 3) for n in range(11)], s * s))
    log_m, log_m_lost = _exact_product(s, TWO_OVER_LOG_2[0])
    log2, log2_lost = _exact_sum(k, log_m)
    log2_lost += log_m_lost + s_lost * TWO_OVER_LOG_2[0] + s * TWO_OVER_LOG_2[1]

    exponent = maximum(-1e30, minimum(1e30, exponent))
    product, lost = _exact_product(exponent, log2)
    whole = maximum(-2000.0, minimum(2000.0, floor(product + 0.5)))
    rest = where(abs(product) < 2000, product - whole + (lost + exponent * log2_lost), 0.0)
    half = floor(whole * 0.5)  # in two factors, so that subnormal results are right
    return exp(rest * math.log(2)) * _power_of_two(half) * _power_of_two(whole - half)


def _power_of_two(k: Lanes) -> Lanes:
    return bitcast(bitcast(k + (1.5 * 2.0**52 + 1023), np.uint64) << 52, FLOAT64)


def _real_power(base: Number, exponent: Number) -> Lanes:
    dtype = common_dtype(base, exponent, 1.0)
    base = spread(base, width_of(base), FLOAT64)
    exponent = spread(exponent, width_of(exponent), FLOAT64)
    size = _positive_power(abs(base), exponent)
    is_whole = floor(exponent) == exponent
    is_exact = is_whole & (exponent > 0) & (floor(base) == base) & (size < 2.0**50)
    size = where(is_exact, floor(size + 0.5), size)
    is_extreme = (base == 0) | (abs(base) == math.inf)
    size = where(is_extreme, where((base == 0) == (exponent < 0), math.inf, cast(0, FLOAT64) * is_whole), size)
    signed = where(floor(exponent * 0.5) * 2 == exponent, size, where(is_whole, -size, math.nan))
    result = where((base != base) | (exponent != exponent), math.nan, where(base < 0, signed, size))
    return cast(where((exponent == 0) | (base == 1), 1.0, result), dtype)


def _multiplied_out(base: Lanes, n: int) -> Lanes:
    if n <= 1:
        return +base if n else spread(1, 1, common_dtype(base, 0))
    root = _multiplied_out(base * base, n // 2)
    return root * base if n % 2 else root


def _whole_power(base: Number, exponent: Lanes) -> Lanes:
    if exponent.low < 0:
        require(
            exponent >= 0, "a whole number is raised to the power {}; write the base as a float, as in 2.0", exponent
        )
    exponent = maximum(exponent, 0)
    if not isinstance(base, Lanes) and base == 2:
        return 1 << exponent
    result: Lanes = where(exponent & 1, +base, 1)
    for bit in range(1, exponent.high.bit_length()):
        base = base * base if isinstance(base, Lanes) else int(cast(int(base) ** 2, INT64))
        result = where(exponent >> bit & 1, result * base, result)
    return result


def power(base: Number, exponent: Number) -> Lanes:
    """`base ** exponent`, which is exact for whole numbers."""
    is_real = "f" in (kind_of(base), kind_of(exponent))
    if isinstance(exponent, Lanes):
        if is_real or (exponent.low < 0 and exponent.high <= 0):
            return _real_power(base, exponent)
        return _whole_power(base, +exponent)
    assert isinstance(base, Lanes)
    if not is_real and exponent >= 0:
        return _multiplied_out(base, int(exponent))
    if exponent % 1 == 0 and abs(exponent) <= FEW_FACTORS:
        product = _multiplied_out(as_real(base), abs(int(exponent)))
        return product if exponent >= 0 else 1 / product
    return sqrt(base) if exponent == 0.5 else _real_power(base, exponent)


def _sine(angle: Number, quarter_turns: int, name: str) -> Lanes:
    """sin(angle + quarter_turns · π/2), by polynomials within π/4 of a multiple of π/2."""
    x = cast(angle, FLOAT64)
    shift = 1.5 * 2.0**52
    shifted = x * (2 / math.pi) + shift
    k = shifted - shift
    r = x - k * HALF_PI[0] - k * HALF_PI[1] - k * HALF_PI[2] - k * HALF_PI[3]
    sine = r + r * r * r * polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)], r * r)
    cosine = 1 + r * r * polynomial([(-1) ** n / math.factorial(2 * n) for n in range(1, 9)], r * r)
    quadrant = bitcast(shifted, np.uint64) + quarter_turns
    size = where(quadrant & 1, cosine, sine)
    result = where(quadrant & 2, -size, size)

    is_large = abs(x) > LARGEST_ANGLE
    with only_where(any_lane(is_large)):
        from_library = library_function(name, x)
    return cast(where(is_large, from_library, result), common_dtype(angle, 1.0))


def sin(x: Number) -> Lanes:
    return _sine(x, 0, "sin")


def cos(x: Number) -> Lanes:
    return _sine(x, 1, "cos")


def tanh(x: Number) -> Lanes:
    twice = minimum(80.0, 2 * abs(as_real(x)))
    series = twice * polynomial([1 / math.factorial(n + 1) for n in range(17)], twice)
    grown = where(twice < 0.7, series, exp(twice) - 1)  # exp(twice) - 1 loses its digits near 0
    size = grown / (grown + 2)
    return where(x < 0, -size, size)


def to_whole(x: Lanes) -> Lanes:
    """What `int` gives."""
    if x.dtype.kind != "f":
        return +x
    is_inside = abs(x) < 2.0**63
    require(is_inside, "{} cannot be made a whole number of 64 bits", x)
    return cast(where(is_inside, x, 0), INT64)


def nearest(x: Lanes) -> Lanes:
    """The nearest whole real, and of two the even one."""
    shift = 2.0 ** np.finfo(x.dtype).nmant
    size = where(abs(x) < shift, abs(x) + shift - shift, abs(x))
    return where(x < 0, -size, size)


def rounded(x: Lanes, digits: int | None = None) -> Lanes:
    """What `round` gives."""
    if x.dtype.kind != "f":
        if digits is not None and digits < 0:
            raise TypeError("a rule cannot round a whole number to tens; use //")
        return +x
    if digits is None:
        return to_whole(nearest(x))
    if not 0 <= range(digits, digits + 1)[0] <= 22:
        raise TypeError("a rule rounds to 0 to 22 digits")
    # Python rounds the exact product, which may lie just beside the half that the rounded one hits.
    scaled, lost = _exact_product(cast(x, FLOAT64), 10.0**digits)
    is_false_tie = (abs(scaled - nearest(scaled)) == 0.5) & (lost != 0)
    whole = where(is_false_tie, floor(scaled) + (lost > 0), nearest(scaled))
    return where(abs(scaled) < 2.0**52, cast(whole / 10.0**digits, x.dtype), x)


OPERATORS["**"] = power
