"""All that can be checked of the CUDA back end on any machine. Numba picks its simulator at import, hence processes."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastq as fq
from tests.cuda import cases

needs_extra = pytest.mark.skipif(importlib.util.find_spec("numba_cuda") is None, reason="needs the cuda extra")


def python(*arguments, **environment):
    root = Path(__file__).parents[2]
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)


@needs_extra
def test_the_simulator_passes_the_checks_of_a_device():
    done = python(
        "-m", "pytest", "-q", "tests/cuda/test_on_a_device.py", "-k", "not real_gpu", NUMBA_ENABLE_CUDASIM="1"
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout


@needs_extra
def test_every_kernel_compiles_for_sm_90_and_learning_fuses_nothing():
    done = python("-m", "tests.cuda.compile_all")
    assert done.returncode == 0, done.stderr
    kernels = json.loads(done.stdout)
    assert kernels.keys() == {*cases.LEARNING, "sparse_row_values", "dense_row_values", "back_up_states"}
    assert all(kernel["sm_90"] for kernel in kernels.values())
    assert {name: kernels[name]["fusable"] for name in cases.LEARNING} == {name: [] for name in cases.LEARNING}
    assert kernels["dense_row_values"]["fusable"]  # planning may fuse, which shows that the search can find one


CALLS = "fq.train(fq.envs.farm(), fq.QLearning(), steps=1, device='cuda')", "fq.solve(fq.envs.farm(), device='cuda')"


@pytest.mark.parametrize("call", CALLS)
def test_a_missing_extra_is_named(call):
    done = python("-c", f"import sys; sys.modules['numba_cuda'] = None; import fastq as fq; {call}")
    assert "fastq-rl[cuda]" in done.stderr.splitlines()[-1]


@needs_extra
@pytest.mark.parametrize("call", CALLS)
def test_a_missing_gpu_is_named(call):
    done = python("-c", f"import fastq as fq; {call}", CUDA_VISIBLE_DEVICES="")
    assert "needs an NVIDIA GPU" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("gamma", "options", "name"),
    [(1, {}, "gamma=1"), (0.9, {"horizon": 3}, "horizon="), (0.9, {"method": "gauss_seidel"}, "gauss_seidel")],
)
def test_what_a_gpu_cannot_do_is_refused_by_name(gamma, options, name):
    with pytest.raises(ValueError, match=f"{name}.* does not run on device='cuda'"):
        fq.solve(fq.envs.grid_2x3(gamma=gamma), device="cuda", **options)
