"""What only a whole process shows: the compile cache, Ctrl-C, threads, forks and missing extras."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastq as fq
from fastq.compiler import jit

PACKAGE = Path(fq.__file__).parent
TRAIN = """
import fastq as fq
from numba.core import event

with event.install_recorder("numba:compile") as compiles:
    total = fq.train(fq.envs.grid_2x3(), fq.QLearning(), steps=500).total_reward[0]
print(total, len(compiles.buffer))
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def start(code, home=PACKAGE.parent, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen([sys.executable, "-c", code], cwd=home, env=environment, stdout=subprocess.PIPE, text=True)


def output_of(process):
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output


def train_afresh(cache, home=PACKAGE.parent):
    """The total reward, and whether anything was compiled."""
    total, compiles = output_of(start(TRAIN, home, NUMBA_CACHE_DIR=cache)).split()
    return float(total), int(compiles) > 0


@pytest.fixture(scope="module")
def total():
    return fq.train(fq.envs.grid_2x3(), fq.QLearning(), steps=500).total_reward[0]


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory, total):
    folder = tmp_path_factory.mktemp("cache")
    assert train_afresh(folder) == (total, True)
    return folder


def test_a_second_process_compiles_nothing(warm_cache, total):
    assert train_afresh(warm_cache) == (total, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"\x7fELF", b"\0\0\0\0").replace(b"numba", b"nimba"),
    ],
    ids=["cut off", "overwritten"],
)
def test_a_damaged_cache_is_compiled_again(damage, warm_cache, total, tmp_path):
    for file in shutil.copytree(warm_cache, tmp_path / "cache").glob("fastq/*"):
        file.write_bytes(damage(file.read_bytes()))
    assert train_afresh(tmp_path / "cache") == (total, True)


def test_no_folder_for_the_cache(total, tmp_path):
    (tmp_path / "file").touch()
    assert train_afresh(tmp_path / "file" / "cache") == (total, True)


def test_an_edit_to_the_package_is_not_served_from_the_cache(warm_cache, total, tmp_path):
    rule = shutil.copytree(PACKAGE, tmp_path / "fastq") / "agents" / "q_learning.py"
    rule.write_text(rule.read_text().replace("step.reward", "-step.reward"))
    earned, compiled = train_afresh(warm_cache, home=tmp_path)
    assert compiled and earned < total


@posix_only
def test_ctrl_c_stops_a_run_that_would_take_years():
    code = """
import signal, fastq as fq
signal.signal(signal.SIGINT, signal.default_int_handler)
mdp, agent = fq.envs.farm(), fq.QLearning()
before = fq.train(mdp, agent, seeds=256, steps=1000, threads=2).q
try:
    signal.signal(signal.SIGALRM, lambda *_: print(flush=True))
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    fq.train(mdp, agent, seeds=256, steps=10**15, threads=2)
except KeyboardInterrupt:
    print((fq.train(mdp, agent, seeds=256, steps=1000, threads=2).q == before).all())
"""
    process = start(code)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "True\n"


@posix_only
def test_a_forked_child_trains_on_threads():
    code = """
import os, fastq as fq
def train():
    return fq.train(fq.envs.farm(), fq.QLearning(), seeds=256, steps=1000, threads=2).q
before = train()
if child := os.fork():
    print(os.waitpid(child, 0)[1])
else:
    os._exit(int((train() != before).any()))
"""
    assert output_of(start(code, PYTHONWARNINGS="ignore")) == "0\n"


def test_several_threads_compile_and_train_at_once():
    mdp, agents = fq.envs.garnet(9, 7, 2), [fq.QLearning(0.1), fq.QLearning(0.5), fq.Sarsa(0.1), fq.Sarsa(0.5)] * 2

    def train(agent):
        return fq.train(mdp, agent, seeds=100, steps=5000, threads=2).q

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(train, agents)), list(map(train, agents)))


def test_without_the_extras():
    code = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "gymnasium", "pandas", "dask", "distributed"]))
from fastq import *
import fastq as fq
result = train(envs.farm(), QLearning(), seeds=256, steps=1000, threads=2)
for call in result.plot, result.to_frame, lambda: fq.VectorEnv, lambda: MDP.from_gymnasium("Taxi-v4", gamma=1):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    for line, extra in zip(output_of(start(code)).splitlines(), ["plot", "pandas", *["gymnasium"] * 2], strict=True):
        assert f"fastq-rl[{extra}]" in line


def test_without_wide_registers_a_run_gives_the_same_bits():
    call = "fq.train(fq.envs.grid_2x3(), fq.QLearning(), seeds=8, steps=500, threads=1).q.tolist()"
    assert output_of(start(f"import fastq as fq; print({call})", NUMBA_ENABLE_AVX=0)) == f"{eval(call)}\n"


def test_without_compiling_a_run_gives_the_same_bits(total):
    assert output_of(start(TRAIN, NUMBA_DISABLE_JIT=1)).split() == [str(total), "0"]


@posix_only
def test_ctrl_c_stops_a_rule_that_loops_for_ever():
    code = """
import signal, threading, time, fastq as fq
signal.signal(signal.SIGINT, signal.default_int_handler)
class Endless(fq.Agent):
    stuck_at: int = 10**9
    def update(self, q, step):
        while step.t >= self.stuck_at:
            q[0, 0] = 1 - q[0, 0]
fq.train(fq.envs.farm(), Endless(), seeds=64, steps=10, threads=2)
try:
    signal.signal(signal.SIGALRM, lambda *_: print(flush=True))
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    fq.train(fq.envs.farm(), Endless(5), seeds=64, steps=10, threads=2)
except KeyboardInterrupt:
    print("stopped")
"""
    process = start(code)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "stopped\n"  # the process could not end while a thread of its pool still ran


def test_without_the_hooks_of_the_cache_kernels_are_simply_compiled(total, tmp_path):
    code = "import numba.core.compiler as c; del c.CompileResult._rebuild, c.CompileResult._reduce" + TRAIN
    assert float(output_of(start(code, NUMBA_CACHE_DIR=tmp_path)).split()[0]) == total
    assert not list(tmp_path.rglob("fastq/*"))


def test_the_cache_drops_what_has_gone_unused_for_longest(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "CACHE_FOLDER", tmp_path)
    files = [tmp_path / "old" / ("0" * 20), tmp_path / ("1" * 20), tmp_path / ("2" * 20), tmp_path / "notes.txt"]
    files[0].parent.mkdir()
    for age, file in enumerate(files):
        file.write_bytes(bytes(100))
        os.utime(file, (age, age))
    jit.trim_cache(most_bytes=150)
    assert sorted(tmp_path.rglob("*")) == files[2:]
