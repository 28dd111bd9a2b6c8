"""A function with control flow gives in a kernel what it gives in Python."""

import math

import numpy as np
import pytest

from fastq.runtime.lanes import cast
from fastq.runtime.lanes.branching import call_with_branches
from fastq.runtime.lanes.slips import watch_indices
from fastq.runtime.lanes.standins import DivergentError
from tests.compiler.harness import on_lanes

TABLE, GRID, WEIGHTS = np.arange(20.0) ** 2, np.arange(12).reshape(3, 4), [0.5, 1.5, 2.5]


def chain_of_ifs(n, x):
    if n < 3:
        y = x
    elif n < 6 and x > 0:
        y = 2
    elif not (n == 7 or x < -1):
        y = n
    else:
        y = -x
    return y if 2 < n <= 9 else y + 1


def collatz(n, x):
    steps, n = 0, n + 1
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def nested_loops(n, x):
    total = 0
    for i in range(n):
        if i == 2:
            continue
        for j in range(i, 0, -2):
            total += j * x
            if total > 20:
                break
        else:
            total -= 1
    return total


def return_from_a_loop(n, x):
    for i in range(100):
        if i * i > n:
            return i + x
    return -1


def endless_loop_with_a_break(n, x):
    while True:
        x = x / 2
        if abs(x) < 0.01:
            break
    return x


def swapping(n, x):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def split(x, scale=2):
    if x > 0:
        return x * scale, 1
    return 0, -1


def helpers(n, x):
    size, sign = split(x, scale=3)
    return size * sign + split(n)[0]


def loops_over_items(n, x):
    total = 0.0
    for i, weight in enumerate(WEIGHTS):
        if n > i:
            total += weight * x
    return total + (n in (2, 5)) + 10 * (n not in [3, 4]) + 100 * (n in {1, 9}) + 1000 * (n in TABLE)


def built_ins(n, x):
    rounded = int(x) + math.floor(x) + math.ceil(x) + round(x)
    return rounded + max(x, 0, n - 5) + min(x, 1) + float(n) + bool(n) + abs(x) + pow(x, 2) + sum((x, n))


def maths(n, x):
    size = math.sqrt(n) + math.exp(x) + math.log(n + 1) + math.tanh(x) + math.pow(n, 1.5) + math.fabs(x)
    return size + math.log(n + 1, 2) + math.isnan(x) + math.isfinite(x)


def numpy_calls(n, x):
    size = np.sqrt(n) + np.exp(x) + np.log(n + 1) + np.tanh(x) + np.abs(x) + np.sign(x) + np.square(x) + np.floor(x)
    return size + np.clip(x, -1, 1) + np.where(x > 0, n, x) + np.maximum(x, 0) + np.minimum(x, 0) + np.power(x, 2)


def arrays(n, x):
    return TABLE[n] + TABLE[-n] + GRID[n % 3, n % 4] + WEIGHTS[n % 3] + (x, 2 * x)[n % 2]


def short_circuits(n, x):
    return (n and x) + (n > 5 or x > 0) + (n < 20 and TABLE[n] > 9)


CASES = [
    *(chain_of_ifs, collatz, nested_loops, return_from_a_loop, endless_loop_with_a_break, swapping, helpers),
    *(loops_over_items, built_ins, maths, numpy_calls, arrays, short_circuits),
]
N, X = np.arange(64) % 16, np.append(np.random.default_rng(0).normal(0, 2, 60), [0.5, 1.5, -2.5, 0])


def compiled(function, width):
    def compute(n, x):
        watch_indices()
        return {"result": cast(call_with_branches(function, n, x), float)}

    return on_lanes(compute, N, X, width=width)["result"]


@pytest.mark.parametrize("function", CASES)
def test_one_lane(function):
    np.testing.assert_allclose(compiled(function, 1), list(map(function, N.tolist(), X.tolist())), rtol=1e-13)


@pytest.mark.parametrize("function", [built_ins, numpy_calls, arrays])
def test_many_lanes(function):
    np.testing.assert_allclose(compiled(function, 8), list(map(function, N.tolist(), X.tolist())), rtol=1e-13)


def test_lanes_cannot_part_ways():
    with pytest.raises(DivergentError):
        compiled(collatz, 8)
