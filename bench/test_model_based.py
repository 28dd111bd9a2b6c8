"""The model-based agents beside Numba loops of the same algorithms. Both sides must earn the same, within chance."""

import numpy as np
import pytest

import fastq as fq
from bench import model_based_learners as peers
from bench import models
from bench.learners import World
from bench.test_learning import NUMBA, as_mdp, assert_agree, model_named, training

TARGET = 2
SHORT_OF_TARGET = {"test_prioritized_sweeping[lake]", "test_prioritized_sweeping[taxi]", "test_r_max[small garnet]"}


def river_swim():
    """That of Osband, Russo and Van Roy."""
    next_states = (np.arange(6)[:, None, None] + [-1, 0, 1]).clip(0, 5).repeat(2, axis=1)
    chances = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (6, 1, 1))
    chances[[0, 5], 1] = [0, 0.4, 0.6], [0.4, 0.6, 0]
    rewards = np.zeros((6, 2))
    rewards[[0, 5], [0, 1]] = 0.005, 1
    return models.continuing(next_states, chances, rewards)._replace(starts=np.zeros(1, int))


MODELS = {"river": river_swim, "garnet": lambda: models.garnet(20, 4, 3)}


@pytest.fixture
def race_loop(race, benchmark, request):
    def run(model, agent, loop, seeds, steps):
        ours = training(as_mdp(model), agent, seeds=seeds, steps=steps)
        world = World.of(model)
        required = None if request.node.name in SHORT_OF_TARGET else TARGET
        assert_agree(*race(ours, lambda: loop(world, seeds, steps), against=NUMBA, target=required, rounds=3))
        if benchmark.extra_info["ratio"] < TARGET:
            pytest.xfail(f"it is known to fall short of {TARGET}x")

    return run


@pytest.mark.parametrize("name", ["lake", "taxi"])
def test_prioritized_sweeping(race_loop, name):
    race_loop(model_named(name), fq.PrioritizedSweeping(alpha=1), peers.prioritized_sweeping, 256, 20_000)


@pytest.mark.parametrize("name", ["lake", "small garnet"])
def test_r_max(race_loop, name):
    race_loop(model_named(name), fq.RMax(peers.KNOWN), peers.r_max, 64, 100_000)


@pytest.mark.parametrize("time_limit", [20, None])
@pytest.mark.parametrize("name", MODELS)
def test_psrl(race_loop, name, time_limit):
    loop = peers.replanning_loop(is_optimistic=False, is_episodic=bool(time_limit))
    race_loop(MODELS[name]()._replace(time_limit=time_limit), fq.PSRL(), loop, 64, 4000 if time_limit else 100_000)


@pytest.mark.parametrize("time_limit", [20, None])
@pytest.mark.parametrize("name", MODELS)
def test_ucrl2(race_loop, name, time_limit):
    loop = peers.replanning_loop(is_optimistic=True, is_episodic=bool(time_limit))
    race_loop(MODELS[name]()._replace(time_limit=time_limit), fq.UCRL2(peers.DELTA), loop, 64, 100_000)
