"""The checks of a device. They run on a GPU, or in the simulator when `test_without_a_gpu.py` starts them there."""

import numpy as np
import pytest

import fastq as fq
from tests.cuda import cases

pytest.importorskip("numba_cuda", reason="needs the cuda extra")
cuda = pytest.importorskip("numba.cuda")
pytestmark = pytest.mark.skipif(not cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("name", cases.LEARNING)
def test_learning_gives_the_bits_of_the_cpu(name):
    cases.check_learning(name)


@pytest.mark.parametrize("name", cases.PLANNING)
def test_planning_keeps_its_bound(name):
    cases.check_planning(name)


def test_whole_blocks_share_long_dense_rows_and_many_sparse_ones():
    rng = np.random.default_rng(0)
    dense = fq.MDP(rng.dirichlet(np.ones(131), (131, 1)), rng.random(131), gamma=0.9, terminal=[3], terminal_values=0)
    for mdp in dense, fq.envs.garnet(131, 2, 3):
        v = rng.random(131)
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
