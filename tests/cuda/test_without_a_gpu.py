"""All that can be checked of the CUDA back end on any machine. Numba picks its simulator at import, hence processes."""

import importlib.util
import json
import os
import shutil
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


@pytest.fixture(scope="module")
def host_code(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("gcc") or importlib.util.find_spec("numba_cuda") is None:
        pytest.skip("needs the cuda extra, Linux and gcc")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("fake_driver.c")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    libraries = [f"{x}/cu13/lib" for x in importlib.util.find_spec("nvidia").submodule_search_locations]
    done = python("-m", "tests.cuda.on_the_fake_driver", LD_LIBRARY_PATH=":".join([str(folder), *libraries]))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_every_kernel_compiles_and_links_and_learning_fuses_nothing(host_code):
    assert host_code["fusable"] == {name: [] for name in cases.LEARNING}
    assert host_code["fusable in planning"]  # planning may fuse, which shows that the search can find one


def test_large_tables_fill_the_device_and_are_made_there(host_code):
    table_bytes = 100_000 * 8 * 8  # of which 80 GiB hold 13,421, so that 20,000 seeds need two batches
    assert 10_000 <= host_code["large tables"]["threads"] < 10_128
    assert host_code["large tables"]["bytes sent"] < 20 * table_bytes


def test_a_small_solve_has_a_thread_for_each_state(host_code):
    for name in "masked", "dense":
        assert host_code[name]["threads"] >= cases.models()[name].n_states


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
