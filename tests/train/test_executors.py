import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import Executor, Future, ThreadPoolExecutor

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


def test_dask_gives_the_local_bits_when_a_worker_is_killed(client):
    victim, tasks = min(client.run(os.getpid).values()), []

    def kill_in_the_middle(task):
        tasks.append(task)
        if len(tasks) == 10:
            os.kill(victim, signal.SIGKILL)

    arguments = {"seeds": 1024, "steps": 300_000}
    result = fq.train(LAKE, fq.QLearning(), executor=Watched(client.get_executor(), kill_in_the_middle), **arguments)
    assert len(tasks) > 12 and victim not in client.run(os.getpid, on_error="ignore").values()
    assert_same_bits(result, fq.train(LAKE, fq.QLearning(), **arguments))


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
