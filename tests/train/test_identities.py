"""A checkpoint belongs to one study, measures included, and knows it again in another process."""

import functools
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastq as fq
from fastq.train.identities import identity_of
from fastq.train.job import Job
from tests.results.common import CHILD_ENV, LAKE


def identity(function):
    job = Job.checked([fq.QLearning()], 1, [fq.Measure("mine", function)], "float64", True)
    return identity_of([job.extended(LAKE, 1, None, None)], [])["measures"]


@dataclass(frozen=True, slots=True)
class Scaled:
    weight: float

    def __call__(self, agents):
        return self.scale(agents.q.max((1, 2)))

    def scale(self, values):
        return self.weight * values


def module_with(weight):
    module = ModuleType("mine")
    module.weight = weight
    return module


def holding_itself(weight):
    items = [weight]
    items.append(items)
    return items


HOLDERS = {
    "list": lambda x: [0, x],
    "dict": lambda x: {"a": [{"b": x}]},
    "key": lambda x: {x: 0},
    "set": lambda x: {"a", x},
    "deque": lambda x: deque([x]),
    "range": range,
    "array of objects": lambda x: np.array([None, x]),
    "series": lambda x: pd.Series([x]),
    "sparse": lambda x: sparse.coo_array([[0, x]]),
    "namespace": lambda x: SimpleNamespace(weight=x),
    "instance": Scaled,
    "method": lambda x: Scaled(x).scale,
    "class": lambda x: type("Constants", (), {"weight": x}),
    "module": module_with,
    "cached function": lambda x: functools.cache(lambda: x),
    "keyword default": lambda x: lambda *, weight=x: weight,
    "model": lambda x: fq.envs.garnet(3, seed=x),
    "world": lambda x: fq.envs.logit_pricing(prices=x + 2),
    "cycle": holding_itself,
}


@pytest.mark.parametrize("name", HOLDERS)
def test_whatever_a_measure_closes_over_counts(name):
    def measure_with(number):
        held = HOLDERS[name](number)
        return lambda agents: held.weight

    assert identity(measure_with(1)) == identity(measure_with(1)) != identity(measure_with(2))


def test_a_callable_object_counts_with_what_its_methods_read():
    assert identity(Scaled(1)) == identity(Scaled(1)) != identity(Scaled(2))


def test_a_global_that_only_an_inner_function_reads_counts():
    def measure_with(weights):
        return eval(
            "lambda agents: list(map(lambda q: q @ weights, agents.q))", {"__name__": "mine", "weights": weights}
        )

    assert identity(measure_with([1, 2])) == identity(measure_with([1, 2])) != identity(measure_with([1, 3]))


def test_another_process_goes_on_from_the_checkpoint_of_the_same_measure(tmp_path):
    script = """
import logging, sys
import numpy as np
from tqdm import tqdm
import fastq as fq
from tests.results.common import LAKE

log = logging.getLogger("mine")
bar = tqdm()
earlier = fq.train(LAKE, fq.QLearning(), steps=100)
names = {"up", "down", "left", "right"}

def distance(agents):
    log.debug("measuring")
    bar.update()
    print("measured")
    return np.abs(agents.q - earlier.q).max((1, 2)) * len(names) * ("up" in {"up", "left", "down"})

fq.sweep(LAKE, [fq.QLearning()], steps=100, points=1, record=[fq.Measure("d", distance)], checkpoint=sys.argv[1])
"""
    command = [sys.executable, "-c", script, tmp_path]
    printed = [subprocess.check_output(command, env=CHILD_ENV | {"PYTHONHASHSEED": x}, text=True) for x in "12"]
    assert ["measured" in text for text in printed] == [True, False]
