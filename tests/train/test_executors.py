import importlib.util
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client, LocalCluster

import fastq as fq
from tests.results.common import CHILD_ENV, LAKE, Hysteretic, assert_same_bits


class Watched(Executor):
    """Passes tasks on, and tells `watch` of each first."""

    def __init__(self, inner, watch):
        self.inner, self.watch = inner, watch

    def submit(self, function, *arguments):
        self.watch(arguments)
        return self.inner.submit(function, *arguments)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_dask_gives_the_local_bits(client):
    class Local(Hysteretic):
        beta: float = 0.05

    agents, executor = [Local(), fq.QLearning(), Local(alpha=0.5)], client.get_executor()
    assert_same_bits(*(fq.sweep(LAKE, agents, seeds=64, steps=5000, executor=x) for x in (executor, None)))
    result = fq.train(LAKE, agents[1], seeds=64, steps=2000, executor=executor).resume(2000, executor=executor)
    assert_same_bits(result, fq.train(LAKE, agents[1], seeds=64, steps=4000, points=200))


def test_a_worker_never_runs_a_stale_rule(client):
    class Constant(fq.Agent):
        def update(self, q, step):
            q[step.state, step.action] = value

    for value in 2.0, 3.0:
        result = fq.train(LAKE, Constant(), seeds=16, steps=5, executor=client.get_executor())
        assert (result.q.max((1, 2)) == value).all()


HELPERS = """
import fastq as fq

TOLLS = [0.0, 0.25]

def toll(action):
    return TOLLS[action]

def largest(agents):
    return agents.q.max((1, 2))
"""
BASES = """
import fastq as fq

class Discounted(fq.World):
    gamma = 0.9
"""
NOTEBOOK = """
import fastq as fq
import my_helpers
from my_bases import Discounted

class Ring(Discounted):
    states = 5
    actions = 2
    slip: float = 0.1

    def reset(self, rng):
        return 0

    def step(self, state, action, rng):
        moves = action and not rng.bernoulli(self.slip)
        return (state + moves) % 5, (state == 4) - my_helpers.toll(action), False

class Leaky(Ring):
    def step(self, state, action, rng):
        return state + 1, 0.0, False

class Matching(Discounted):
    states = 2
    actions = 2
    players = 2

    def reset(self, rng):
        return 0

    def step(self, state, actions, rng):
        return actions[0], (actions[0] == actions[1], my_helpers.toll(actions[1])), False

class Mine(fq.Agent):
    def update(self, q, step):
        target = step.reward + step.discount * q.max(step.next_state)
        q[step.state, step.action] += 0.5 * (target - q[step.state, step.action])
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """What its cells define. They import two modules that no worker can find."""
    for name, source in {"my_helpers": HELPERS, "my_bases": BASES}.items():
        (tmp_path / f"{name}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(name, tmp_path / f"{name}.py")
        monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[name])
    cells = {"__name__": "__main__"}
    exec(compile(NOTEBOOK, "<cell>", "exec"), cells)
    return SimpleNamespace(**cells)


@pytest.mark.parametrize("model", ["Ring", "Matching"])
def test_a_notebooks_world_or_game_gives_the_local_bits_when_a_worker_is_killed(client, notebook, model):
    client.wait_for_workers(2)
    victim = min(client.run(os.getpid).values())
    tasks = []

    def kill_in_the_middle(task):
        tasks.append(task)
        if len(tasks) == 8:
            psutil.Process(victim).kill()

    record = [fq.Measure("largest", notebook.my_helpers.largest)]
    run = partial(fq.train, getattr(notebook, model)(), notebook.Mine(), seeds=512, steps=200_000, points=2)
    result = run(record=record, executor=Watched(client.get_executor(), kill_in_the_middle))
    assert len(tasks) > 8 and victim not in client.run(os.getpid, on_error="ignore").values()
    assert_same_bits(result.resume(10, executor=client.get_executor()), run(record=record).resume(10))


def test_a_worlds_error_comes_back_from_a_worker(client, notebook):
    with pytest.raises(fq.RuleError, match="Leaky"):
        fq.train(notebook.Leaky(), notebook.Mine(), steps=10, executor=client.get_executor())


def test_a_module_that_cannot_be_sent_is_left_for_workers_to_import(client, notebook):
    notebook.my_helpers.lock = threading.Lock()
    with pytest.raises(ModuleNotFoundError, match="my_"):
        fq.train(notebook.Ring(), notebook.Mine(), steps=10, executor=client.get_executor())


def test_an_agent_in_a_script_reaches_spawned_processes(tmp_path):
    script = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import fastq as fq

SHRINK = 0.5

class Mine(fq.Agent):
    seen = fq.Table(1.0)
    def update(self, q, step):
        if step.reward > 0:
            self.seen[step.state, step.action] *= SHRINK
        q[step.state, step.action] += step.reward

with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
    far, near = (fq.train(fq.envs.farm(), Mine(), seeds=4, steps=9, executor=x) for x in (pool, None))
print((far.tables["seen"] == near.tables["seen"]).all(), far.tables["seen"].min() < 1)
"""
    done = subprocess.run([sys.executable, "-c", script], env=CHILD_ENV, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["True", "True"], done.stderr


def test_a_large_model_goes_to_each_worker_and_not_with_each_task(client):
    mdp, tasks = fq.envs.garnet(20_000), []
    agents = fq.grid(fq.DynaQ, planning_steps=range(24))
    fq.sweep(mdp, agents, seeds=4, steps=10, keep_q=False, executor=Watched(client.get_executor(), tasks.append))
    assert len(tasks) >= 48 and sum(len(pickle.dumps(task)) for task in tasks) < 8 * len(pickle.dumps(mdp))
    assert {task[0].threads for task in tasks} == {1}


def test_each_seed_keeps_its_own_model():
    models = [fq.envs.garnet(5, seed=seed) for seed in range(5)]
    with ThreadPoolExecutor(2) as pool:
        assert_same_bits(*(fq.train(models, fq.QLearning(), seeds=5, steps=99, executor=x) for x in (pool, None)))


def test_ctrl_c_cancels_what_is_pending():
    futures = []

    class Interrupted(Executor):
        def submit(self, *task):
            futures.append(Future())
            if len(futures) == 2:
                futures[0].set_exception(KeyboardInterrupt())
            return futures[-1]

    with pytest.raises(KeyboardInterrupt):
        fq.train(LAKE, fq.QLearning(), seeds=1000, steps=10**6, executor=Interrupted())
    assert len(futures) == 2 and futures[1].cancelled()


def test_bad_input_is_refused_before_any_task(client):
    with pytest.raises(TypeError, match="get_executor"):
        fq.train(LAKE, fq.QLearning(), steps=1, executor=client)
    with pytest.raises(ValueError, match="never end"):
        fq.train(fq.envs.farm(), fq.QLearning(), episodes=1, executor=Executor())
