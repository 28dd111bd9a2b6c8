"""A rule gives Python's answer, or a short error that shows the user's line."""

import runpy

import pytest

import fastq as fq
from tests.agents.reference import random_model

SCRIPT = """import collections, functools, itertools, math, os, random, time
import numpy as np
import fastq as fq

RNG, ARRAY, DICT, CALLS = np.random.default_rng(0), np.zeros(6), {{0: 1.0}}, []
COUNTER, TALLY, DRAW = itertools.count(), collections.defaultdict(int), functools.partial(random.uniform, 0, 1)

def forgets_to_return(x):
    x + 1

def calls(function):
    return function()

class Mine(fq.Agent):
    alpha: float = 0.1
    e = fq.Table(0.0)
    counts = fq.Table(0, shape=("S", 2, 4), dtype=int)

    def update(self, q, step):
        s, a, r = step.state, step.action, step.reward
        {line}
"""
ERRORS = {
    "q[s, a] = step.rewrd": "no 'rewrd'.*reward",
    "q[s, a] = self.alfa": "alfa",
    "q[s, a] = undefined": "undefined",
    "q[s, a] = undefined if r > 0 else 0": "undefined",
    "q[s, a] = q.max()": "state",
    "q[s, r] = 1": "whole number",
    "q[s, a] = forgets_to_return(r)": "numbers, not None",
    "q += self.e * r": "one entry at a time",
    "if r > 0: q -= self.e": "one entry at a time",
    "for _ in range(self.alpha): q[s, a] += 1": "annotate the setting as int",
    "while True: q[s, a] += 1": "never ends",
    "return r": "must write to q",
    "self.counts[s, 0, 0] = r": "whole numbers",
    "q[s] = q[s] + (1, 2)": "rows of 3 and 2",
    "if q[s] > 0: q[s, a] = 1": "no one truth",
    "CALLS = []\n        while step.random() < 0.5: CALLS += [r]": "length",
    # What would have raised in Python
    "q[s, 3] = 1": r"\[\d, 3\] is out of range for q, whose shape is \[6, 3\]",
    "q[s + 1, a] = 1": r"\[6, \d\] is out of range for q",
    "q[s, a] = q.max(s - 10**9)": "out of range",
    "self.counts[s, 0, a - 5] += 1": r"0, -5\] is out of range for counts, whose shape is \[6, 2, 4\]",
    "q[s, a] = ARRAY[s + a]": "out of range for an array",
    "q[s, a] = [r, r][a]": "index 2 is out of range for a list of length 2",
    "q[s, a] = DICT[s]": "KeyError",
    "q[s, a] = 1 // a": "divided by zero",
    "q[s, a] = int(r / (a * 0.0))": "inf cannot be made a whole number",
    "q[s, a] = 2 ** (a - 1)": "power -1",
    "assert s != 3, 'not three'": "AssertionError: not three",
    "if a == 1: raise RuntimeError('mine')": "RuntimeError: mine",
    "step.rng.bernoulli(1 + a)": "probability of rng.bernoulli is [23]",
    "step.rng.integers(a)": "0 numbers to choose from",
    "step.rng.choice(2, p=(0.5, 0.25 * a))": "sum to 0.[57]",
    # Python's own state
    "self.alpha *= 0.99": "fq.Table",
    "step.reward = 0": "cannot change",
    "ARRAY[s] += 1": "fq.Table",
    "ARRAY.fill(1)": "fq.Table",
    "np.add(ARRAY, 1, ARRAY)": "fq.Table",
    "CALLS.append(1)": "fq.Table",
    "x = CALLS; x += [1]": "fq.Table",
    "DICT.setdefault(1, 2)": "fq.Table",
    "DICT.get(2, CALLS).append(1)": "fq.Table",
    "q[s, a] = TALLY['n']": "fq.Table",
    "q[s, a] = next(COUNTER)": "outlives",
    "global N; N = 1": "global",
    # What varies outside
    "q[s, a] += np.random.rand()": "step.rng",
    "if random.random() < 1e-9: q[s, a] = 1": "step.rng",
    "if RNG.random() < 1e-9: q[s, a] = 1": "step.rng",
    "q[s, a] = calls(lambda: DRAW())": "step.rng",
    "q[s, a] = np.random.default_rng().normal()": "step.rng",
    "q[s, a] = max(map(random.randrange, (2, 3)))": "step.rng",
    "q[s, a] = os.urandom(1)[0]": "step.rng",
    "q[s, a] = time.time()": "cannot call time",
    "q[s, a] = hash(object())": "cannot call",
    # What a number cannot say of itself
    "q[s, a] = step.first is True": "`is`",
    "q[s, a] = isinstance(r, float)": "type of a number",
    "q[s, a] = type(a) is int": "cannot call type",
    "q[s, a] = len(str(s))": "text",
    "q[s, a] = len(f'{[s]}')": "text",
    "q[s, a] = len({s, a})": "plain number",
    "q[s, a] = r * ~step.first": "not x",
    "print(r)": "NUMBA_DISABLE_JIT",
    "try: q[s, a] = 1\n        except ValueError: pass": "try",
}


def agent_with(line, folder):
    (folder / "mine.py").write_text(SCRIPT.format(line=line))
    return runpy.run_path(str(folder / "mine.py"))["Mine"]()


@pytest.mark.parametrize("line", ERRORS)
def test_an_error_shows_its_line(line, tmp_path):
    with pytest.raises(fq.RuleError) as caught:
        fq.train(random_model(), agent_with(line, tmp_path), seeds=1 + len(line) % 2 * 4, steps=200)
    place, source, _ = str(caught.value).splitlines()
    assert place.endswith(f'mine.py", line {21 + line.startswith("CALLS =")}') and source.strip() in line
    caught.match(f"\n.*\n.*{ERRORS[line]}")


def test_the_first_bad_index_is_the_one_reported(tmp_path):
    agent = agent_with("x = ARRAY[6 * (step.t == 9)]\n        self.e[s, 7 * (step.t > 8)] = x", tmp_path)
    with pytest.raises(fq.RuleError, match=r"line 21\n.*\n.*\[6\]"):
        fq.train(random_model(), agent, seeds=8, steps=200)


def test_a_bad_index_that_no_agent_reaches_is_no_error(tmp_path):
    agent = agent_with("q[s, a] = ARRAY[s + 1] + 1 // (5 - s) if s < 5 else [][0] if s > 5 else -1", tmp_path)
    assert fq.train(random_model(), agent, seeds=7, steps=200).q[:, 4:].sum(2).any(0).all()


def test_an_agent_needs_a_rule():
    class Idle(fq.Agent):
        pass

    with pytest.raises(fq.RuleError, match="Idle needs a method update"):
        fq.train(random_model(), Idle(), steps=1)
