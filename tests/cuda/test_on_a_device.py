"""The checks of a device. They run on a GPU, or in the simulator when `test_without_a_gpu.py` starts them there."""

import _thread
import threading

import numpy as np
import pytest
from numba import config

import fastq as fq
from tests.compiler import random_rules
from tests.cuda import cases

pytest.importorskip("numba_cuda", reason="needs the cuda extra")
cuda = pytest.importorskip("numba.cuda")
pytestmark = pytest.mark.skipif(not cuda.is_available(), reason="needs an NVIDIA GPU")
not_simulated = pytest.mark.skipif(config.ENABLE_CUDASIM, reason="needs a real GPU")
BASES = fq.Agent, fq.EpisodicAgent, fq.NStepAgent
BUILT_IN = [x for x in vars(fq).values() if isinstance(x, type) and issubclass(x, fq.Agent) and x not in BASES]


@pytest.mark.parametrize("name", cases.LEARNING)
def test_learning_gives_the_bits_of_the_cpu(name):
    cases.check_learning(name)


@not_simulated
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", BUILT_IN)
def test_every_agent_gives_the_bits_of_the_cpu_on_a_real_gpu(kind, dtype):
    run = {"seeds": 300, "steps": 2000, "dtype": dtype}
    cases.assert_same(*(fq.train(cases.models()["masked"], kind(), **run, device=x) for x in ("cuda", "cpu")))


@not_simulated
@pytest.mark.parametrize("seed", range(120))
def test_a_real_gpu_runs_random_rules_as_python_does(seed):
    random_rules.check(seed, [1], device="cuda")


@not_simulated
def test_a_real_gpu_reports_a_bad_index_at_its_line():
    class Beyond(fq.Agent):
        def update(self, q, step):
            q[step.state + 1, step.action] = 1

    with pytest.raises(fq.RuleError, match=r"(?s)step.state \+ 1.*index \[12, \d\] is out of range"):
        fq.train(cases.models()["garnet"], Beyond(), seeds=1000, steps=1000, device="cuda")


@not_simulated
def test_ctrl_c_stops_an_endless_rule_on_a_real_gpu():
    class Endless(fq.Agent):
        least: float = 0.5

        def update(self, q, step):
            while step.random() >= self.least:
                q[step.state, step.action] += 1

    def train(least):
        return fq.train(cases.models()["garnet"], Endless(least), seeds=100, steps=10, device="cuda")

    before = train(0.5)
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        train(0.0)
    cases.assert_same(train(0.5), before)


@pytest.mark.parametrize("name", cases.PLANNING)
def test_planning_keeps_its_bound(name):
    cases.check_planning(name)


def test_a_world_is_stored_and_solved_within_its_bound():
    world = cases.models()["world"].replace(gamma=0.5)
    exact = fq.solve(world, tol=1e-12)
    found = fq.solve(world, tol=1e-4, device="cuda")
    assert np.abs(found.v - exact.v).max() - exact.error_bound <= found.error_bound <= 1e-4
    np.testing.assert_array_equal(found.policy, exact.policy)
    np.testing.assert_allclose(fq.bellman(world, exact.v, device="cuda"), exact.v, atol=1e-11)
    np.testing.assert_allclose(fq.evaluate(world, exact.policy, device="cuda"), exact.v, atol=1e-8)


def test_whole_blocks_share_long_dense_rows_and_many_sparse_ones(monkeypatch):
    from fastq.plan.methods import cuda as planning

    if config.ENABLE_CUDASIM:  # which starts a Python thread for each of a block's
        monkeypatch.setattr(planning, "THREADS_PER_BLOCK", 16)
    n = planning.THREADS_PER_BLOCK + 3
    rng = np.random.default_rng(0)
    dense = fq.MDP(rng.dirichlet(np.ones(n), (n, 1)), rng.random(n), gamma=0.9, terminal=[3], terminal_values=0)
    for mdp in dense, fq.envs.garnet(n, 2, 3):
        v = rng.random(n)
        np.testing.assert_allclose(fq.bellman(mdp, v, device="cuda"), fq.bellman(mdp, v), rtol=1e-14)


def test_a_sweep_gives_the_bits_of_the_cpu():
    cases.check_sweep()


def test_seeds_that_do_not_fit_run_in_batches(monkeypatch):
    from fastq.compiler.cuda import Gpu

    sizes, launch = set(), Gpu._launch
    monkeypatch.setattr(Gpu, "free_bytes", lambda self: 5000)
    monkeypatch.setattr(Gpu, "_launch", lambda *arguments: (sizes.add(arguments[-1]), launch(*arguments)))
    cases.assert_same(cases.train("q", "cuda"), cases.train("q", "cpu"))
    assert sizes == {1, 2}


def test_what_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("fastq.compiler.cuda.Gpu.free_bytes", lambda self: 100)
    with pytest.raises(MemoryError, match="not fit on the GPU"):
        cases.train("q", "cuda")
    with pytest.raises(MemoryError, match="not fit on the GPU"):
        fq.solve(fq.envs.farm(), device="cuda")


def test_an_unfinished_solve_raises_with_a_true_bound():
    with pytest.raises(fq.ConvergenceError) as caught:
        fq.solve(fq.envs.grid_2x3(), method="value_iteration", max_iter=1, device="cuda")
    solution = caught.value.solution
    assert 0 < abs(solution.v - [90, 100, 0, 81, 90, 100]).max() <= solution.error_bound
