"""A slip in a user's rule gets a short error that shows their line."""

import runpy

import pytest

import fastq as fq
from tests.agents.reference import random_model

SCRIPT = """import math, random
import numpy as np
import fastq as fq

RNG, ARRAY, DICT, CALLS = np.random.default_rng(0), np.zeros(6), {{0: 1.0}}, []

def forgets_to_return(x):
    x + 1

def count():
    CALLS.append(1)
    return len(CALLS)

class Mine(fq.Agent):
    alpha: float = 0.1
    e = fq.Table(0.0)

    def update(self, q, step):
        s, a, r = step.state, step.action, step.reward
        {line}
"""
SLIPS = {
    "q[s, a] = step.rewrd": "no 'rewrd'.*reward",
    "q[s, a] = self.alfa": "alfa",
    "q[s, a] = undefined": "undefined",
    "q[s, a] = undefined if r > 0 else 0": "undefined",
    "q[s, a] = q[s].max()": r"max\(state\)",
    "q[s, a] = q.max()": "state",
    "q[s, r] = 1": "whole number",
    "q[s, 3] = 1": "out of range",
    "q[s + 1, a] = 1": "out of range",
    "q[s, a] = q.max(s - 10**9)": "out of range",
    "q[s, a] = ARRAY[s + a]": "out of range",
    "q[s, a] = forgets_to_return(r)": "numbers, not None",
    "q += self.e * r": "one entry at a time",
    "if r > 0: q -= self.e": "one entry at a time",
    "self.alpha *= 0.99": "fq.Table",
    "ARRAY[s] += 1": "fq.Table",
    "q[s, a] = DICT[s]": "dict",
    "q[s, a] = DICT.get(s, 0)": "plain number",
    "q[s, a] = math.sin(r)": "cannot call sin",
    "q[s, a] = np.arctan(r)": "cannot call arctan",
    "q[s, a] += np.random.rand()": r"step.random\(\)",
    "if random.random() < 1e-9: q[s, a] = 1": r"step.random\(\)",
    "if RNG.random() < 1e-9: q[s, a] = 1": r"step.random\(\)",
    "for _ in range(self.alpha): q[s, a] += 1": "annotate the setting as int",
    "while True: q[s, a] += 1": "never ends",
}


def error_from(line, folder):
    (folder / "mine.py").write_text(SCRIPT.format(line=line))
    with pytest.raises(fq.RuleError) as caught:
        fq.train(random_model(), runpy.run_path(str(folder / "mine.py"))["Mine"](), steps=200)
    assert len(str(caught.value).splitlines()) == 3
    return caught


@pytest.mark.parametrize("line", SLIPS)
def test_a_slip_shows_its_line(line, tmp_path):
    caught = error_from(line, tmp_path)
    assert f'mine.py", line 20\n    {line}\n' in str(caught.value)
    caught.match(f"\n.*\n.*{SLIPS[line]}")


@pytest.mark.parametrize(("line", "reason"), [("return r", "must write to q"), ("q[s, a] = count()", "compiled")])
def test_a_slip_of_the_whole_rule_shows_its_first_line(line, reason, tmp_path):
    error_from(line, tmp_path).match(f"(?s)line 18.*{reason}")


def test_an_agent_needs_a_rule():
    class Idle(fq.Agent):
        pass

    with pytest.raises(fq.RuleError, match="Idle needs a method update"):
        fq.train(random_model(), Idle(), steps=1)
