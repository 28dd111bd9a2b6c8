"""Random rules with branches, loops, helpers, lists and draws, and their answers in plain Python.

`python -m tests.compiler.random_rules FIRST STOP` tries those of many more seeds than the tests do.
"""

import math
import random
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

import fastq as fq
from fastq.compiler.streams import seed_streams

WIDTHS = 1, 2, 4, 8, 16, 32, 64
SEEDS, STEPS = 11, 6
WHOLES, REALS = ("i", "j", "k"), ("x", "y")
CONSTANTS = {
    "PRIMES": [2, 3, 5, 7, 11, 13],
    "GRID": np.arange(12).reshape(3, 4) - 5,
    "MOVES": ((0, 1), (-1, 2), (3, 3)),
}


class Writer:
    """Every whole number stays small, and every real one is the result of exact operations."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.helpers = []
        self.counters = 0

    def fill(self, templates, depth):
        parts = self.rng.choice(templates).split("$")
        kinds = {"W": self.whole, "R": self.real, "C": self.condition}
        return parts[0] + "".join(kinds[part[0]](depth - 1) + part[1:] for part in parts[1:])

    def whole(self, depth):
        if depth <= 0:
            return self.rng.choice([*WHOLES, *WHOLES, "t", "xs[0]", "xs[-1]", str(self.rng.randint(-3, 9))])
        templates = [
            *("($W + $W)", "($W - $W)", "($W * $W % 97)", "($W // 3)", "($W % 4)", "($W // (2 * $W + 1))", "(-$W)"),
            *("($W % (2 * $W + 1))", "abs($W)", "min($W, $W)", "max($W, $W, 2)", "($W if $C else $W)", "($W & $W)"),
            *("($W ^ $W)", "($W >> $W % 70)", "(($W << $W % 9) % 1001)", "(($W % 5) ** ($W % 4))", "divmod($W, -7)[1]"),
            *("rng.integers(5)", "rng.integers(-2, 1 + $W % 6)", "xs[$W % 6 - 3]", "PRIMES[$W % 12 - 6]", "int($C)"),
            *("int(GRID[$W % 3, $W % 4])", "MOVES[$W % 3][$W % 2]", "($W and $W)", "($W or $W)", "int(m[$W % 5])"),
            *("int(max(min($R, 99), -99))", "round(max(min($R, 99), -99))", "sum(n * $W for n in xs)", "($C + $C)"),
            *("max(range(3), key=lambda n: xs[n] * $W % 5)", "sum(n for n in range($W % 4))", "sorted(xs)[1]"),
            *(
                "sum(n for n in xs if n > $W)",
                "len([n for n in xs if n % 2])",
                "sum(a * b for a, b in zip(xs, PRIMES))",
            ),
            *("next((n for n, v in enumerate(xs) if v > $W), -1)", "xs.count($W)", "{0: 5, 1: $W}.get($W % 3, 7)"),
            *[f"{name}($W, $R, xs, m, w, rng, t)" for name in self.helpers] * 3,
        ]
        return self.fill(templates, depth)

    def real(self, depth):
        if depth <= 0:
            return self.rng.choice([*REALS, *REALS, "0.5", "-1.25", "0.1"])
        templates = [
            *("($R + $R)", "($R - $W)", "($R * 0.75)", "($W / 4)", "($R / (1 + abs($R)))", "min($R, $R)", "abs($R)"),
            *("max($R, $W)", "($R if $C else $R)", "rng.random()", "rng.uniform(-2, 3)", "($R % 0.3)", "($R // 2)"),
            *("float(w[$W % 4 - 2])", "math.sqrt(abs($R))", "round($R, 1)", "float(w[:].max())"),
        ]
        return self.fill(templates, depth)

    def condition(self, depth):
        if depth <= 0:
            return self.rng.choice(["(i < j)", "(x > 0.3)", "(k % 2 == 0)", "(t > 2)", "True", "False"])
        templates = [
            *("($W < $W)", "($W == $W)", "bool($R >= $R)", "bool($W <= $R)", "($C and $C)", "($C or $C)", "(not $C)"),
            *(
                "rng.bernoulli(0.4)",
                "(0 <= $W < $W)",
                "($W in (1, 4, $W))",
                "any(n == $W for n in xs)",
                "($W in {0, 2})",
            ),
            *("all(rng.bernoulli(0.7) for _ in range(2))", "(($W, $W) < ($W, $W))", "($W not in xs)"),
        ]
        return self.fill(templates, depth)

    def statement(self, depth, in_loop):
        rng = self.rng
        simple = [
            *[f"{rng.choice(WHOLES)} = $W % 50 - 20", f"{rng.choice(REALS)} = $R"] * 2,
            *("xs[$W % 3] = $W % 20", "xs[1] += 1", "xs[:] = [($W + n) % 30 for n in xs]", "i, j = j, $W % 9"),
            *("m[$W % 5] += $W % 100", "w[$W % 4] = $R", "w[0] += $R", "m[:] = (m[:] + $W) % 1000"),
            *(
                "if $C: w[1] += $R",
                "if $C: w[1] += w[$W % 4] / 2",
                "if i < j: m[2] += 1",
                "if not i < j: m[2] += m[k % 5] % 7",
            ),
            *("i, k = MOVES[$W % 3]", "if $C: return $W % 100", "(xs if $C else ys)[0] += 1", "xs[2] = ys[0]"),
            *(["if $C: break", "if $C: continue"] * 2 if in_loop else []),
            *(["m[$W] += 1", "j = 7 // $W", "assert $C or $C"] if rng.random() < 0.1 else []),
        ]
        if depth <= 0 or rng.random() < 0.45:
            return [self.fill(simple, 3)]
        self.counters += 1
        n = f"n{self.counters}"
        headers = [
            *["if $C:"] * 4,
            *(f"for {n} in range(3):", f"for {n} in range($W % 4):", f"for {n} in range($W % 5, 0, -2):"),
            *(f"for {n} in xs:", f"for {n}, _ in enumerate(PRIMES[:2]):", f"for {n} in reversed(range($W % 3)):"),
            *(f"while {n} < 3 and $C:", "while True:", f"for {n} in range(18):"),
        ]
        header = self.fill(headers, 2)
        is_loop = not header.startswith("if")
        before = [f"{n} = 0"] if header.startswith("while") else []
        first = [f"{n} += 1", f"if {n} > 2 + i % 2: break"] if before else [f"k = (k + {n}) % 40"] if is_loop else []
        lines = [*before, header, *indented(first + self.block(depth - 1, in_loop or is_loop))]
        if not is_loop and rng.random() < 0.3:
            lines += [self.fill(["elif $C:"], 2), *indented(self.block(depth - 1, in_loop))]
        return lines + (["else:", *indented(self.block(depth - 1, in_loop))] if rng.random() < 0.3 else [])

    def block(self, depth, in_loop=False):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, in_loop)]

    def function(self, name, depth):
        start = ["i, j, k, y, ys = i % 30, t - 2, 1, 0.25, [0]"]
        body = [*start, *self.block(depth), *self.block(depth - 1), "w[3] += x + y", "return (i + 3 * j + 7 * k) % 100"]
        self.helpers.append(name)
        return [f"def {name}(i, x, xs, m, w, rng, t):", *indented(body)]


def indented(lines):
    return ["    " + line for line in lines]


def source_of(seed, depth):
    writer = Writer(seed)
    return "\n".join([*writer.function("helper", 1), *writer.function("rule", depth)])


class PlainRng:
    """xoshiro128++ on Python's integers."""

    def __init__(self, seed):
        self.state = seed_streams(np.array([seed]))[0, :4].tolist()

    def word(self):
        def rotate(x, bits):
            return (x << bits | x % 2**32 >> 32 - bits) % 2**32

        a, b, c, d = self.state
        self.state = a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 9) % 2**32, rotate(d ^ b, 11)
        return (rotate((a + d) % 2**32, 7) + a) % 2**32

    def random(self):
        return self.word() / 2**32

    def uniform(self, low, high):
        return low + (high - low) * self.random()

    def integers(self, low, high=None):
        low, high = (0, low) if high is None else (low, high)
        return low + (self.word() * (high - low) >> 32)

    def bernoulli(self, p):
        return self.random() < p


def agent_with(rule):
    class Random(fq.Agent):
        m = fq.Table(0, shape=5, dtype=int)
        w = fq.Table(0.5, shape=4)
        total = fq.Scalar(dtype=int)

        def act(self, q, now):
            return 0

        def update(self, q, step):
            xs = [step.rng.integers(7), 2, step.t]
            returned = rule(step.rng.integers(20), step.rng.random(), xs, self.m, self.w, step.rng, step.t)
            self.total = (31 * self.total + returned + 5 * xs[0] + 11 * xs[1] + 17 * xs[2]) % 1_000_003

    return Random


def in_python(agent, seed):
    me, rng = SimpleNamespace(m=np.zeros(5, object), w=np.full(4, 0.5, object), total=0), PlainRng(seed)
    for t in range(STEPS):
        agent.update(me, None, SimpleNamespace(rng=rng, t=t))
    return vars(me)


def check(seed, widths, depth=3, device="cpu"):
    names = CONSTANTS | {"math": math, "__name__": "random_rule"}
    exec(source_of(seed, depth), names)
    agent = agent_with(names["rule"])
    try:
        expected = [in_python(agent, i) for i in range(SEEDS)]
    except (IndexError, ZeroDivisionError, AssertionError):
        expected = None
    for width in widths:
        try:
            with mock.patch.object(sys.modules["fastq.train.trainer"], "lanes_for", return_value=width):
                mdp = fq.envs.bandit([0.0], std=0)
                tables = fq.train(mdp, agent(), seeds=SEEDS, steps=STEPS, threads=1, device=device).tables
        except fq.RuleError:
            assert expected is None
            continue
        assert expected is not None
        for name, found in tables.items():
            assert found.tolist() == [np.asarray(each[name]).tolist() for each in expected], (name, width)
    return expected is not None


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            print(seed, "agrees" if check(seed, [WIDTHS[seed % len(WIDTHS)]]) else "raises, as Python does", flush=True)
        except Exception as error:
            print(seed, "FAILS", repr(error.__context__ or error)[:300], flush=True)
