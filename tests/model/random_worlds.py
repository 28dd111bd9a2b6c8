"""Random worlds, and their outcomes as plain Python finds them.

`python -m tests.model.random_worlds 0 100` checks many more than the tests do.
"""

import collections
import functools
import itertools
import random
import sys

import numpy as np
from numpy.testing import assert_allclose

import fastq as fq

NUMBERS = "x", "y", "a", "d", "e"


class Replay:
    """Gives the outcomes of `prefix`, and then each draw's first. It notes the prefixes that branch off."""

    def __init__(self, prefix, waiting):
        self.prefix = prefix
        self.waiting = waiting
        self.taken = []
        self.chance = 1.0

    def choice(self, n, p=None):
        p = np.full(n, 1 / n) if p is None else np.array(p, float) / sum(p)
        first, *others = np.flatnonzero(p).tolist()
        if len(self.taken) < len(self.prefix):
            first = self.prefix[len(self.taken)]
        else:
            self.waiting += [[*self.taken, other] for other in others]
        self.taken.append(first)
        self.chance *= p[first]
        return first

    def integers(self, low, high=None):
        return self.choice(low) if high is None else low + self.choice(high - low)

    def bernoulli(self, p):
        return self.choice(2, [1 - p, p]) == 1


def chances_of(function):
    """The chance of each thing that `function(rng)` may return."""
    found = collections.defaultdict(float)
    waiting = [[]]
    while waiting:
        rng = Replay(waiting.pop(), waiting)
        returned = function(rng)
        found[returned] += rng.chance
    return found


def cells(box):
    return list(itertools.product(*map(range, box))) if isinstance(box, tuple) else list(range(box))


def plain_outcomes(world):
    """The chance of each (state, action, next state or None, reward), in numbers."""
    found = collections.defaultdict(float)
    for (s, state), (a, action) in itertools.product(enumerate(cells(world.states)), enumerate(cells(world.actions))):
        if world.allowed(state, action):
            for (after, reward, ends), chance in chances_of(functools.partial(world.step, state, action)).items():
                found[s, a, None if ends else world.index(after), float(reward)] += chance
    return found


def plain_arrays(world):
    """T[s, a, s'], whose rows lack the chance of ending, and R[s, a], which is -inf where forbidden."""
    T = np.zeros((world.n_states, world.n_actions, world.n_states))
    R = np.zeros(T.shape[:2])
    is_allowed = np.zeros(R.shape, bool)
    for (s, a, after, reward), chance in plain_outcomes(world).items():
        is_allowed[s, a] = True
        R[s, a] += chance * reward
        if after is not None:
            T[s, a, after] += chance
    return T, np.where(is_allowed, R, -np.inf)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.draws_left = 4
        self.forbids = seed % 2 == 1

    def number(self):
        first, second = self.random.sample(NUMBERS, 2)
        return self.random.choice([first, f"({first} + {second})", f"abs({first} - 2 * {second})"])

    def draw(self):
        self.draws_left -= 1
        return self.random.choice(
            [
                "rng.integers(3)",
                f"rng.integers(1, 2 + {self.number()} % 3)",
                "int(rng.bernoulli(self.slip))",
                f"int(rng.bernoulli({self.number()} % 3 / 2))",
                "rng.choice(5, p=FIXED)",
                f"rng.choice(3, p=ROWS[{self.number()} % 4])",
                "rng.choice(3, p=(self.slip, 0, 1 - self.slip))",
            ]
        )

    def statement(self, depth):
        target = self.random.choice("xyde")
        kind = self.random.choice(["draw", "draw", "if", "while", "for", "return"][: 6 if depth < 2 else 2])
        condition = f"{self.number()} % {self.random.randint(2, 3)} == 1"
        if self.draws_left <= 0:
            return [f"{target} = {self.number()}"]
        if kind == "if":
            return [f"if {condition}:", *self.block(depth + 1), "else:", *self.block(depth + 1)]
        if kind == "while":
            self.draws_left -= 1
            return [f"{target} %= 4", f"while {target} < 3:", f"    {target} += 1 + {self.draw()}"]
        if kind == "for":
            self.draws_left -= 1
            return [f"for _ in range({self.number()} % 3):", f"    {target} += {self.draw()}"]
        if kind == "return":
            return [f"if {condition} and {self.draw()} == 1:", f"    return (-1, 99), {self.number()}, True"]
        return [f"{target} = {self.number()} + {self.draw()}"]

    def block(self, depth, length=1):
        return ["    " + line for _ in range(length) for line in self.statement(depth)]

    def world(self):
        height, width = self.random.randint(2, 7), self.random.randint(2, 6)
        has_box = self.random.random() < 0.4
        a = "2 * action[0] + action[1]" if has_box else "action"
        forbidding = ["def allowed(self, state, action):", f"    return (sum(state) + {a}) % 3 != 0"]
        lines = [
            f"states = ({height}, {width})",
            f"actions = {(2, 2) if has_box else 3}",
            "gamma = 0.9",
            "slip: float = 0.25",
            "def reset(self, rng):",
            f"    x = rng.integers({height})",
            f"    return x, rng.integers(1 + x) % {width}",
            *(forbidding if self.forbids else []),
            "def step(self, state, action, rng):",
            "    x, y = state",
            f"    a = {a}",
            "    d = e = 0",
            *self.block(0, length=4),
            f"    return ((x + a + d) % {height}, (y + e) % {width}), (x + 2 * d) % 5 - y % 3 * 0.5 - a % 2, False",
        ]
        return "class Random(fq.World):\n" + "".join(f"    {line}\n" for line in lines)


@functools.cache
def random_world(seed):
    names = {
        "__name__": "random_world",
        "fq": fq,
        "FIXED": np.array([0, 0.5, 0.125, 0.375, 0]),
        "ROWS": np.array([[1, 0, 0], [0, 0.3, 0.7], [0.2, 0.8 + 4e-7, 0], [0, 0, 1]]),
    }
    exec(_Writer(seed).world(), names)
    return names["Random"]()


def assert_listed_as_in_python(world):
    mdp = fq.MDP.from_world(world)
    columns = mdp.outcomes()
    after = [None if ends else state for state, ends in zip(columns.next_state, columns.terminated, strict=True)]
    keys = list(zip(columns.state, columns.action, after, columns.reward, strict=True))
    expected = plain_outcomes(world)
    assert len(keys) == len(expected) and set(keys) == set(expected)
    assert_allclose(columns.probability, [expected[key] for key in keys], rtol=1e-13)
    start = chances_of(world.reset)
    assert_allclose(mdp.start, [start[state] for state in cells(world.states)], rtol=1e-13)
    assert not mdp.terminal.any()


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, flush=True)
        assert_listed_as_in_python(random_world(seed))
