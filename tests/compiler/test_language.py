"""A function with control flow gives in a kernel what it gives in Python."""

import dataclasses
import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastq as fq
from fastq.compiler.bytecode import decode
from tests.compiler import random_rules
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


def lists(n, x):
    counts, left = [0] * 4, []
    for i in range(n):
        counts[i * i % 4] += 1
    for count in counts:
        left.append(count - 1 if count else x)
    first, *middle, last = left
    left.sort(key=abs, reverse=True)
    return first + 10 * sum(middle) + 100 * last + 1000 * left[-(n % 4)] + counts.index(max(counts))


def lists_that_alias(n, x):
    rows = [[0, 0], [1, 1]]
    chosen = rows[n % 2]
    chosen[x > 0] += 5
    return rows[0][0] + 10 * rows[0][1] + 100 * rows[1][0] + 1000 * rows[1][1]


def comprehensions(n, x):
    ties = [a for a in range(4) if (a + n) % 3 == 0]
    table = {name: n * i for i, name in enumerate("abc")}
    grid = [a * b for a, b in itertools.product(range(2), (x, n))]
    return ties[n % len(ties)] + 10 * table["c"] + sum(grid) + math.prod(i + 1 for i in range(n % 5))


def generators(n, x):
    def countdown(i):
        while i > 0:
            yield i
            i -= 3

    pairs = sum(a * b for a, b in zip(countdown(n), itertools.count(2), strict=False))
    return pairs + max(countdown(n), default=-1) + 100 * any(i == 4 for i in countdown(n)) + sum(map(abs, (x, -n)))


def closures(n, x):
    total = 0

    def add(amount, scale=x):
        nonlocal total
        total += amount * scale

    for i in range(n):
        if i % 2:
            add(i)
    return total + functools.reduce(operator.add, [n, 2 * n]) + functools.partial(split, scale=n)(x)[0]


class Point(NamedTuple):
    row: int
    column: float

    def moved(self, by):
        return self._replace(row=self.row + by) if by > 2 else self


@dataclasses.dataclass
class Tally:
    total: float = 0.0

    @property
    def twice(self):
        return 2 * self.total

    def __add__(self, amount):
        return Tally(self.total + amount)


class Halved(Tally):
    @property
    def twice(self):
        return super().twice / 2


def classes(n, x):
    tally = Halved()
    for i in range(n):
        tally.total += Point(i, x).moved(i).row
    return tally.twice + (tally + x).twice + (Point(n, 1) == (3, 1))


def other_kinds_of_value(n, x):
    best, name = None, "low" if n < 5 else "high"
    for value in (x, n, 3):
        if best is None or value > best:
            best = value
    match n % 3:
        case 0:
            best += 10
        case 1 | 2 if x > 0:
            best += 20
    return best + {"low": 100, "high": 200}[name] + (abs, math.cos, operator.neg)[n % 3](x)


def whole_numbers(n, x):
    large = n * 2**40 + (n << 33) - (-n) ** 9 + 3**n + (-5 >> n) + (n - 8) // -3 + (n - 8) % -3 + (n * 2**31 >> 70)
    return large % 1_000_003 + 2 ** -(n % 16) + (n < 10**30) + (1 << n + 40) // 2**39


def real_division(n, x):
    return 1 % (0.1 + n) + x // 0.3 + x % -0.7 + divmod(x, 2)[1] + (n + 0.5) // 1 + round(x * n / 8, 1)


def long_loop(n, x):
    total = 0
    for i in range(5000):
        total += i % (n + 1)
    return total + sum([x * i for i in range(100)][::7])


def exact_powers(n, x):
    return (2.0**n == 2**n) + (float(n) ** 11 == n**11) + (10.0 ** (n % 9) == 10 ** (n % 9)) + (4 ** (n / 2) == 2**n)


CASES = [
    *(chain_of_ifs, collatz, nested_loops, return_from_a_loop, endless_loop_with_a_break, swapping, helpers),
    *(loops_over_items, built_ins, maths, numpy_calls, arrays, short_circuits, lists, lists_that_alias),
    *(comprehensions, generators, closures, classes, other_kinds_of_value, whole_numbers, real_division, long_loop),
    exact_powers,
]
N, X = np.arange(61) % 16, np.append(np.random.default_rng(0).normal(0, 2, 57), [0.5, 1.5, -2.5, 0])


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("function", CASES)
def test_python_and_a_kernel_agree(function, width):
    found = on_lanes(lambda n, x: {"result": function(n, x)}, N, X, width=width, interpreted=True)["result"]
    np.testing.assert_allclose(found, list(map(function, N.tolist(), X.tolist())), rtol=1e-13)


def test_a_for_loop_with_a_long_body_is_still_a_for_loop():
    namespace = {}
    exec("def long(n):\n for i in range(3):\n" + "  n += i\n" * 100 + " return n", namespace)
    bytecode = decode(namespace["long"].__code__, "")
    assert [bytecode.instructions[header].name for header in bytecode.loops] == ["FOR_ITER"]


def test_whole_numbers_wrap_at_64_bits_and_no_sooner():
    def compute(n):
        return {"square": n * n, "hash": n * 0x9E3779B97F4A7C15, "shift": n << 40, "sum": n + n, "negated": -n}

    numbers = np.array([2**31 - 1, -(2**31), 70_000, 0], np.int32)
    for name, found in on_lanes(compute, numbers, width=4, interpreted=True).items():
        assert found.tolist() == [(compute(n)[name] + 2**63) % 2**64 - 2**63 for n in numbers.tolist()]


def test_reals_have_the_dtype_of_the_run_and_never_raise():
    def compute(n, x):
        return {"ratio": n / (n - 1), "root": math.sqrt(x - 1), "large": math.exp(99 * x), "mixed": 0.1 * n}

    found = on_lanes(compute, np.arange(3), np.arange(3, dtype=np.float32), width=2, interpreted=True, real="float32")
    expected = {"ratio": [0, np.inf, 2], "root": [np.nan, 0, 1], "large": [1, np.inf, np.inf], "mixed": [0, 0.1, 0.2]}
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], np.float32(values), strict=True)


@pytest.mark.parametrize("width", random_rules.WIDTHS)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_random_rules_give_the_answers_of_plain_python(seed, width):
    random_rules.check(seed + width, [width], depth=2)


def test_an_int_setting_can_size_a_list():
    class Listed(fq.Agent):
        n: int = 2

        def update(self, q, step):
            q[0, 0] = (
                sum([step.reward] * self.n) + len([i for i in range(self.n)]) + len(q[:, :][0]) * len([0] * q.n_states)
            )

    study = fq.sweep(fq.envs.bandit([1.0], std=0), [Listed(2), Listed(5)], seeds=4, steps=2)
    assert [result.q[0, 0, 0] for result in study] == [5, 11]
