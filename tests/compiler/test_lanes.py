"""Lane arithmetic and memory, against NumPy."""

import itertools
import math
import operator

import numpy as np
import pytest

import fastq as fq
from fastq.compiler import cast, maximum, minimum, where
from fastq.compiler.arrays import columns
from fastq.compiler.masks import by_lane, only_where
from fastq.compiler.values import across, all_lanes, any_lane, bitcast
from tests.compiler.harness import on_lanes, run_kernel

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS, INTEGERS = ["float32", "float64"], ["int32", "int64", "uint32", "uint64"]
ARITHMETIC = "add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne"


def awkward(dtype):
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        return np.array([0, -0.0, 1, -1, 0.1, -2.5, 7, 1e9, info.max, info.tiny / 4, np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 3, 7, -1, -2, -7, 100_003, info.max // 2 + 1, info.max // 2]).astype(dtype)


def every_pair(first, second):
    extremes = [np.iinfo(x).min if x in INTEGERS else 3 for x in (first, second)]
    values = [np.append(awkward(x), np.array(low, x)) for x, low in zip((first, second), extremes, strict=True)]
    return [grid.ravel() for grid in np.meshgrid(*values)]


def assert_as_numpy(function, *inputs, width):
    got = on_lanes(function, *inputs, width=width)
    for name, expected in function(*inputs).items():
        np.testing.assert_array_equal(got[name], expected, err_msg=name)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("dtype", [*FLOATS, "int64", "uint32", "uint64"])
def test_operators(dtype, width):
    def compute(a, b):
        names = ARITHMETIC + (("and_", "or_", "xor") if dtype in INTEGERS else ())
        found = {name: getattr(operator, name)(a, b) for name in names}
        found |= {"neg": -a, "abs": abs(a), "square": a**2, "literals": 3 - a * 2, "real literal": 0.5 * a}
        found |= {"where": where(a < b, a, 5), "logic": ((a < b) & ~(a == 1)) | ((b == 2) ^ (a > 0))}
        if dtype in INTEGERS:
            divisor = where(b == 0, 5, b)
            found |= {"not": ~a, "left": a << 3, "right": a >> (b & 15), "floor": a // divisor, "mod": a % divisor}
        return found

    assert_as_numpy(compute, *every_pair(dtype, dtype), width=width)


def test_narrow_whole_numbers_compute_as_wide_ones():
    def compute(a, b):
        found = {name: getattr(operator, name)(a, b) for name in (*ARITHMETIC, "and_", "or_", "xor")}
        return found | {"neg": -a, "abs": abs(a), "left": a << (b & 31), "floor": a // (b | 1), "mod": a % (b | 1)}

    narrow = every_pair("int32", "int32")
    got = on_lanes(compute, *narrow, width=8)
    for name, expected in compute(*(x.astype(np.int64) for x in narrow)).items():
        np.testing.assert_array_equal(got[name], expected, err_msg=name)


def test_truths_add_up_as_in_python():
    got = on_lanes(lambda a: {"sum": (a > 0) + (a > 1), "negated": -(a > 0)}, np.arange(4), width=4)
    assert got["sum"].tolist() == [0, 1, 2, 2]
    assert got["negated"].tolist() == [0, -1, -1, -1]


def test_remainder_and_floor_of_floats():
    a, b = (grid.ravel() for grid in np.meshgrid([-7.5, -2.0, 0.0, 0.25, 1, 9.0, 1e300], [-2.0, 0.1, 0.5, 4.0]))
    assert_as_numpy(lambda a, b: {"floor": a // b, "mod": a % b}, a, b, width=4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_remainder_is_exact_next_to_a_multiple_and_at_any_size(dtype):
    rng = np.random.default_rng(0)
    b = (rng.normal(size=4000) * 10.0 ** rng.integers(-8, 8, 4000)).astype(dtype)
    multiples = b * np.round(rng.normal(size=4000) * 2.0 ** rng.integers(60, size=4000)).astype(dtype)
    a = np.nextafter(multiples, multiples * rng.integers(3, size=4000).astype(dtype))
    a, b = (np.append(x, odd) for x, odd in zip((a, b), every_pair(dtype, dtype), strict=True))
    with np.errstate(all="ignore"):
        assert_as_numpy(lambda a, b: {"floor": a // b, "mod": a % b}, a, b, width=4)


def test_casts():
    def compute(x):
        kinds = FLOATS + INTEGERS + ["bool"]
        found = {(old, new): cast(cast(x, old), new) for old, new in itertools.product(kinds, kinds)}
        found |= {("negative", new): cast(-x, new) for new in ("int32", "int64", "float32")}
        return found | {"bits": bitcast(x, np.int64), "wrap": cast(cast(-x, np.int32), np.uint32)}

    assert_as_numpy(compute, np.array([0, 0.4, 1, 2.9, 16_777_217, 2e9]), width=2)


@pytest.mark.parametrize("width", [1, 2, 8, 32, 64])
def test_reductions_across_lanes(width):
    x = np.random.default_rng(0).normal(size=256)

    def compute(x):
        limits = {"any": any_lane(x > 1.5), "all": all_lanes(x > -1.5)}
        return {"low": across(minimum, x), "high": across(maximum, x)} | limits

    got, blocks = on_lanes(compute, x, width=width), x.reshape(-1, width)
    expected = blocks.min(1), blocks.max(1), (blocks > 1.5).any(1), (blocks > -1.5).all(1)
    for found, wanted in zip(got.values(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted.repeat(width))


@pytest.mark.parametrize("width", [1, 2, 8, 32])
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_columns_are_each_lanes_run_of_memory(dtype, width):
    rng, counts = np.random.default_rng(1), (1, 3, 8)
    table, starts = rng.permutation(500).astype(dtype), rng.integers(0, 490, 64, dtype=np.int32)
    out = np.zeros((sum(counts), 64), dtype)

    def body(given, index):
        found = [x for count in counts for x in columns(given["table"], given["starts"][index], count, 2)]
        for row, column in enumerate(found):
            given["out"][index + 64 * row] = column

    run_kernel(body, width, 64, table=table, starts=starts, out=out.reshape(-1))
    np.testing.assert_array_equal(out, [table[starts + 2 + j] for count in counts for j in range(count)])


@pytest.mark.parametrize("width", [1, 8])
def test_a_read_sees_an_earlier_write_by_another_index(width):
    table, other, out = np.zeros(32), np.where(np.arange(16) % 2, np.arange(16), np.arange(16) + 16), np.zeros(16)

    def body(given, index):
        given["table"][index] = 1
        given["table"][given["other"][index]] += 10
        given["out"][index] = given["table"][index]

    run_kernel(body, width, 16, table=table, other=other, out=out)
    assert out.tolist() == [1, 11] * 8
    assert table[16:].tolist() == [10, 0] * 8


@pytest.mark.parametrize("width", [1, 8])
def test_by_lane_takes_the_chosen_lanes_in_order(width):
    x = np.random.default_rng(2).normal(size=32)
    kept, count = np.zeros(32), np.zeros(1, np.int64)

    def body(given, index):
        value = given["x"][index]

        def keep():
            given["kept"][given["size"][0]] = value
            given["size"][0] += 1

        by_lane(keep, only=value > 0)

    run_kernel(body, width, 32, x=x, kept=kept, size=count)
    np.testing.assert_array_equal(kept[: count[0]], x[x > 0])


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions(dtype):
    rng, info = np.random.default_rng(3), np.finfo(dtype)
    exponents = np.append(rng.uniform(np.log(info.tiny) + 1, np.log(info.max), 4000), rng.normal(size=4000))
    x = np.append(exponents, [0, -np.inf, np.inf, np.nan, 1e4, -1e4, 1e30, -1e30]).astype(dtype)
    y = np.append(np.exp(exponents), [1, 0, -1, np.inf, -np.inf, np.nan, info.smallest_subnormal, info.max]).astype(
        dtype
    )

    def compute(x, y):
        return {"exp": fq.exp(x), "log": fq.log(y), "sqrt": fq.sqrt(y)}

    got = on_lanes(compute, x, y, width=8)
    for name, argument in ("exp", x), ("log", y), ("sqrt", y):
        np.testing.assert_allclose(
            got[name], getattr(np, name)(argument.astype(float)).astype(dtype), rtol=4 * info.eps
        )
        in_python = [getattr(fq, name)(number) for number in argument[::-40]]
        np.testing.assert_array_equal(got[name][::-40], in_python, strict=True)


def test_powers():
    bases, exponents = [0, 0.3, 1, 2, 1e5, -1, -2, np.inf], [0, 1, -1, 2, 3, 0.5, -0.7, 20]

    def compute(a, b):
        return {"both": a**b, "cube": a**3, "inverse": a**-2, "root": a**0.5, "decay": a**-0.7, "base": 0.9**b}

    a, b = (grid.ravel() for grid in np.meshgrid(bases, exponents))
    got = on_lanes(compute, a, b, width=8)
    for name, expected in compute(a, b).items():
        np.testing.assert_allclose(got[name], expected, rtol=1e-13, err_msg=name)


def test_functions_are_right_to_a_few_roundings():
    rng = np.random.default_rng(4)
    x = np.concatenate([rng.normal(size=500) * 10.0 ** rng.integers(-9, 12, 500), np.arange(1, 501) * (np.pi / 2)])
    base = np.exp(rng.normal(0, 3, 1000))
    exponent = rng.uniform(-700, 700, 1000) / np.log(base)

    def compute(x, base, exponent):
        return {
            "sin": math.sin(x),
            "cos": math.cos(x),
            "tanh": math.tanh(x),
            "atan": math.atan(x),
            "**": base**exponent,
        }

    got = on_lanes(compute, x, base, exponent, width=8, interpreted=True)
    expected = list(map(compute, x.tolist(), base.tolist(), exponent.tolist()))
    for name, values in got.items():
        np.testing.assert_allclose(values, [each[name] for each in expected], rtol=3e-15, atol=0, err_msg=name)


@pytest.mark.parametrize("width", [1, 8])
def test_idle_and_masked_lanes_write_nothing(width):
    out = np.zeros((2, 16))

    def body(given, index):
        given["out"][index] += 1
        with only_where(index % 2 == 1):
            given["out"][index] += 10
            given["out"][index + 16] = 5

    run_kernel(body, width, 11, out=out.reshape(-1))
    assert out.tolist() == [[1, 11] * 5 + [1] + [0] * 5, [0, 5] * 5 + [0] * 6]
