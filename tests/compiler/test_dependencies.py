"""A trial is remembered only while nothing in a rule's reach has changed."""

import functools
import types
from dataclasses import dataclass

import numpy as np
import pytest

import fastq as fq
from fastq.compiler.dependencies import remembered

SOURCE = """
import functools, numpy as np, fastq as fq
number, listed, named, array = 1, [[1]], {"a": {1}}, np.ones(3)
class Holder:
    shared = 1
    def __init__(self): self.own = 1
    @property
    def derived(self): return 1
holder = Holder()
def helper(x=1, *, y=1): return x
@fq.one_at_a_time
def decorated(): return inner
inner = 1
bound = functools.partial(helper, 1)
def close(x): return lambda: x
closure = close(1)
def rule(): return [number, listed, named, array, holder, helper, decorated, bound, closure, other.value, lambda: deep]
deep = unused = 1
"""
EDITS = [
    "number = 1.0",
    "number = True",
    "listed[0].append(1)",
    "named['a'].add(2)",
    "array[1] = -1",
    "array = array.astype('f4')",
    "Holder.shared = 2",
    "holder.own = 2",
    "Holder.derived = property(lambda self: 2)",
    "helper.__defaults__ = (2,)",
    "helper.__kwdefaults__['y'] = 2",
    "helper.__code__ = (lambda x=1, *, y=1: y).__code__",
    "inner = 2",
    "bound.keywords['y'] = 2",
    "closure.__closure__[0].cell_contents = 2",
    "other.value = 2",
    "deep = 2",
]


def module():
    other = types.ModuleType("constants")
    other.value = 1
    namespace = {"__name__": "mine", "other": other}
    exec(SOURCE, namespace)
    return namespace


@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_in_reach_is_noticed(edit):
    namespace = module()
    first = remembered(object, namespace["rule"])
    exec("unused = 2", namespace)
    assert remembered(object, namespace["rule"]) is first
    exec(edit, namespace)
    assert remembered(object, namespace["rule"]) is not first


@dataclass(slots=True)
class Slotted:
    value: int


@pytest.mark.parametrize(
    "hidden",
    [Slotted(1), iter([1]), np.array([None]), functools.cache(abs), types.SimpleNamespace(a=1)],
    ids=lambda x: type(x).__name__,
)
def test_what_cannot_be_listed_is_never_remembered(hidden):
    assert remembered(object, lambda: hidden) is not remembered(object, lambda: hidden)


def test_a_module_that_is_searched_by_name_is_never_remembered():
    other = module()["other"]

    def rule(name):
        return getattr(other, name)

    assert remembered(object, rule) is not remembered(object, rule)


def test_a_rule_that_imports_is_never_remembered():
    def rule():
        import constants

        return constants

    assert remembered(object, rule) is not remembered(object, rule)


def test_one_at_a_time_may_wrap_a_function_within_a_rule():
    class Wrapping(fq.Agent):
        def update(self, q, step):
            q[0, 0] += fq.one_at_a_time(lambda x: x + 1)(step.t)

    assert fq.train(fq.envs.farm(), Wrapping(), steps=3).q[0, 0, 0] == 6
