"""How long a user waits: for the import, for a first answer, and for a tiny call. Run with -s to see the times."""

import os
import subprocess
import sys
import timeit

import pytest

import fastq as fq

FIRST_ANSWERS = (
    "import fastq as fq; m = fq.envs.cliff_walking(); fq.solve(m); fq.train(m, fq.QLearning(), seeds=100, episodes=500)"
)


def process(code, **environment):
    return lambda: subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)


def test_import(race):
    race(process("import fastq"), process("import numba"), against="import numba", target=1 / 1.5)


def test_cold_and_warm_process(tmp_path):
    cold, *warm = timeit.repeat(process(FIRST_ANSWERS, NUMBA_CACHE_DIR=str(tmp_path)), number=1, repeat=4)
    print(f"\nsolving and training cliff_walking: {cold:.2f} s cold, {min(warm):.2f} s warm")
    assert cold < 5 and min(warm) < 1


@pytest.mark.parametrize("verb", ["solve", "train"])
def test_tiny_call(verb):
    mdp, agent = fq.envs.cliff_walking(), fq.QLearning()
    call = (lambda: fq.solve(mdp)) if verb == "solve" else lambda: fq.train(mdp, agent, steps=100)
    seconds = min(timeit.repeat(call, number=100, repeat=5)) / 100
    print(f"\na tiny {verb}: {seconds * 1e3:.3f} ms")
    assert seconds < 1e-3


@pytest.mark.parametrize("what", ["states", "seeds", "steps"])
def test_ten_times_the(race, what):
    """Ten times the states is the same work, on tables that fit the caches less well."""
    usual = {"states": 10_000, "seeds": 256, "steps": 20_000}

    def training(states, **size):
        mdp = fq.envs.garnet(states, 4, 3)
        return lambda: fq.train(mdp, fq.QLearning(), **size)

    race(training(**usual | {what: 10 * usual[what]}), training(**usual), against="the usual size", target=1 / 12)
