"""Every public name has a docstring that names its arguments, and an example that runs.

The examples run in a process of their own, as plain Python, so that none waits for a kernel to compile.
"""

import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastq as fq

ROOT = Path(__file__).parents[1]
NAMES = {name: getattr(fq, name) for name in [*fq.__all__, "VectorEnv"]}
NAMES |= {f"envs.{name}": getattr(fq.envs, name) for name in fq.envs.__all__}
PUBLIC = {name: value for name, value in NAMES.items() if inspect.isclass(value) or inspect.isfunction(value)}
MADE_BY_FASTQ = {"Chain", "Comparison", "ConvergenceError", "Curve", "GameResult", "Result", "RuleError", "Solution"}
GIVEN_TO_RULES = {"Episode", "Now", "Rng", "Row", "Step", "TableView"}


def test_every_public_name_has_an_example():
    assert [name for name, value in PUBLIC.items() if ">>>" not in (value.__doc__ or "")] == []


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - MADE_BY_FASTQ - GIVEN_TO_RULES))
def test_a_docstring_names_every_argument(name):
    value = PUBLIC[name]
    owners = value.__mro__ if inspect.isclass(value) else [value]
    words = set(re.findall(r"\w+", " ".join(owner.__doc__ or "" for owner in owners)))
    assert set(inspect.signature(value).parameters) - words == set()


def test_the_examples_run(tmp_path):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "utf-8"}
    run = subprocess.run([sys.executable, __file__], cwd=tmp_path, env=environment, capture_output=True)
    assert run.returncode == 0, (run.stdout + run.stderr).decode()


def run_examples():
    """The examples of a class's methods go on from those of the class. Gives the number that failed."""
    runner = doctest.DocTestRunner()
    for name, value in PUBLIC.items():
        members = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
        methods = [method for key, method in members if not key.startswith("_") and is_own(value, key)]
        text = "\n\n".join(inspect.cleandoc(owner.__doc__ or "") for owner in [value, *methods])
        names = {"fq": fq, "np": np, "__name__": "__main__"}
        runner.run(doctest.DocTestParser().get_doctest(text, names, name, None, None))
    return runner.failures


def is_own(cls, method):
    """Whether this is the first public class to have the method."""
    return not any(hasattr(base, method) for base in cls.__mro__[1:] if base in PUBLIC.values())


if __name__ == "__main__":
    sys.exit(run_examples() > 0)
