"""On a GPU: check its results against the CPU, and measure it. Run with -s to see the rates."""

import os
import time

import numpy as np
import pytest

import fastq as fq
from bench import models
from bench.test_learning import as_mdp, assert_agree, model_named, training
from fastq.plan.problem import forms_of
from tests.cuda import cases

pytest.importorskip("numba_cuda", reason="needs the cuda extra")
cuda = pytest.importorskip("numba.cuda")
pytestmark = pytest.mark.skipif(not cuda.is_available(), reason="needs an NVIDIA GPU")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the card

AGENTS, STEPS, DENSE_STATES, REPEATS = 2**20, 2**18, 8000, 20


def test_results_are_the_cpus():
    for name in cases.LEARNING:
        cases.check_learning(name)
    for name in cases.PLANNING:
        cases.check_planning(name)
    cases.check_sweep()


def a_million_agents(steps):
    mdp = as_mdp(model_named("lake"))
    return training(mdp, seeds=AGENTS, steps=steps, dtype="float32", points=10, keep_q=False, device="cuda")


def test_a_million_agents():
    a_million_agents(10)()
    began = time.perf_counter()
    totals = a_million_agents(STEPS)()
    rate = AGENTS * STEPS / (time.perf_counter() - began)
    print(f"\n{rate / 1e9:.1f} billion steps a second (target 20)")
    on_cpu = training(as_mdp(model_named("lake")), seeds=np.arange(0, AGENTS, 4096), steps=STEPS, dtype="float32")
    np.testing.assert_array_equal(totals[::4096], on_cpu())
    assert rate >= 20e9


def test_a_million_agents_against_jax(race):
    if pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    from bench import jax_learner

    peer = jax_learner.build(model_named("lake"), AGENTS, STEPS, group=AGENTS)
    assert_agree(*race(a_million_agents(STEPS), peer, against="tuned JAX on the card", target=2, rounds=1))


def test_dense_sweep(race):
    """The ratio is the sweep's share of the bandwidth: copying half the tensor moves as many bytes as reading it."""
    from fastq.plan.methods.cuda import GpuSweeper

    sweeper = GpuSweeper(forms_of(fq.MDP(*models.dense(DENSE_STATES, 10), gamma=0.99)).stored)
    v, half = cuda.to_device(np.ones(DENSE_STATES)), sweeper.problem.probabilities[: 5 * DENSE_STATES**2]
    target = cuda.device_array_like(half)

    def copies():
        for _ in range(REPEATS):
            target.copy_to_device(half)
        cuda.synchronize()

    race(lambda: [sweeper(v) for _ in range(REPEATS)], copies, against="copying on the card", target=0.6)
