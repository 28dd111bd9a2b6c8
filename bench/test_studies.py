"""What a sweep and a cluster cost beside the plain run that does the same work."""

import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

import fastq as fq

WITHIN_A_FIFTH = 1 / 1.2
LAKE = fq.envs.frozen_lake(8)


def hundred_settings():
    explore = fq.grid(fq.EpsilonGreedy, epsilon=np.linspace(0.05, 0.5, 10))
    return fq.grid(fq.QLearning, alpha=np.linspace(0.05, 0.5, 10), explore=explore)


@pytest.fixture(scope="module")
def ten_seconds():
    """The steps that 4096 seeds take in ten seconds on two threads."""
    for _ in range(2):
        began = time.perf_counter()
        fq.train(LAKE, fq.QLearning(), seeds=4096, steps=100_000, threads=2)
    return round(10 * 100_000 / (time.perf_counter() - began))


@pytest.mark.parametrize("steps", [10_000, 100_000])
def test_sweep_of_100_settings_by_40_seeds(race, steps):
    agents = hundred_settings()
    study, result = race(
        lambda: fq.sweep(LAKE, agents, seeds=40, steps=steps),
        lambda: fq.train(LAKE, agents[11], seeds=4000, steps=steps),
        against="one run of 4000 seeds",
        target=WITHIN_A_FIFTH,
    )
    assert np.array_equal(study[11].q, result.q[:40])


def test_sweep_with_a_checkpoint(race, tmp_path, ten_seconds):
    agents, path = hundred_settings(), tmp_path / "sweep.npz"
    saved, plain = race(
        lambda: fq.sweep(LAKE, agents, seeds=40, steps=ten_seconds // 2, threads=2, checkpoint=path),
        lambda: fq.sweep(LAKE, agents, seeds=40, steps=ten_seconds // 2, threads=2),
        against="the same sweep without one",
        rounds=1,
        once=True,
        setup=lambda: path.unlink(missing_ok=True),
    )
    assert np.array_equal(saved[-1].q, plain[-1].q)


def test_two_dask_workers_of_one_thread(race, ten_seconds):
    def train(**where):
        return fq.train(LAKE, fq.QLearning(), seeds=4096, steps=ten_seconds, **where)

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        far, near = race(
            lambda: train(executor=client.get_executor()),
            lambda: train(threads=2),
            against="two local threads",
            target=WITHIN_A_FIFTH,
            rounds=1,
            once=True,
        )
    assert np.array_equal(far.q, near.q)
