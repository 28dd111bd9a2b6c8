import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from fastq.model import listing
from fastq.runtime import memory
from tests.model.random_worlds import assert_listed_as_in_python, random_world
from tests.model.reference import assert_same_model


@pytest.mark.parametrize("seed", range(3))
def test_a_random_world_has_the_outcomes_that_plain_python_finds(seed):
    assert_listed_as_in_python(random_world(seed))


def test_a_float_setting_changes_the_model_and_compiles_nothing():
    fq.MDP.from_world(random_world(0))
    kernels = set(fq.compiler.kernels.CPU._kernels)
    assert_listed_as_in_python(random_world(0).replace(slip=1.0))
    assert set(fq.compiler.kernels.CPU._kernels) == kernels


def test_the_model_keeps_what_the_world_says_and_no_bit_depends_on_threads():
    world = random_world(0).replace(gamma=0.5, time_limit=7)
    mdp = fq.MDP.from_world(world, threads=1)
    assert (mdp.gamma, mdp.time_limit, mdp.index((1, 1))) == (0.5, 7, world.index((1, 1)))
    assert_same_model(fq.MDP.from_world(world, threads=3), mdp)
    assert fq.MDP.from_world(world, gamma=0.75, start=(1, 0)).start[world.index((1, 0))] == 1


class Faulty(fq.World):
    """The state (1, 2) has the fault that `fault` selects, under action 1. One kernel serves for all."""

    states = (3, 4)
    actions = 2
    gamma = 0.9
    fault: float = 0.0

    def reset(self, rng):
        return 0, 0

    def allowed(self, state, action):
        return self.fault != 1 or state != (1, 2)

    def step(self, state, action, rng):
        fault = self.fault if state == (1, 2) and action == 1 else 0
        heads = rng.choice(2, p=(0.5, 0.25 if fault == 2 else 0.5))
        if fault == 3:
            return (1, 3 + heads), 0.0, False
        if fault == 4:
            return state, math.nan if heads else 0.0, False
        if fault == 5:
            return state, rng.normal(), False
        while fault == 6 and rng.bernoulli(0.01):
            pass
        if fault == 7:
            return state, rng.integers(10**12), False
        if fault == 8:
            return (rng.integers(1000) % 3, rng.integers(1000) % 4), 0.1, False
        if fault == 9:
            return state, rng.integers(5000), False
        if rng.bernoulli(0.0):
            return (9, 9), math.nan, False
        return state, 0.0, False


FAULTS = [
    (1, "def allowed", "no action is allowed"),
    (2, "heads = rng.choice", "sum to 0.75, not 1"),
    (3, "return (1, 3 + heads)", "the state (1, 4), which is outside the box (3, 4)"),
    (4, "math.nan if heads", "the reward nan"),
    (5, "rng.normal()", "rng.normal draws a float"),
    (6, "rng.bernoulli(0.01)", "over 4,096 draws"),
    (7, "rng.integers(10**12)", "over 2,000,000 paths"),
]


def assert_reported(enumerate_world, fault, line, reason):
    with pytest.raises(fq.RuleError) as raised:
        enumerate_world(Faulty(fault))
    message = str(raised.value)
    assert line in message and reason in message and "in the state (1, 2)" in message
    assert fault == 1 or "with the action 1" in message


@pytest.mark.parametrize(("fault", "line", "reason"), FAULTS)
def test_a_fault_is_reported_with_its_line_its_state_and_its_action(fault, line, reason):
    assert_reported(fq.MDP.from_world, fault, line, reason)


def test_an_impossible_path_has_no_faults_and_a_state_that_stays_put_is_not_terminal():
    mdp = fq.MDP.from_world(Faulty())
    assert_array_equal(mdp.transitions[:, 0], np.eye(12))
    assert not mdp.terminal.any()


def test_a_million_paths_merge_with_no_loss_of_precision():
    row = fq.MDP.from_world(Faulty(8)).transitions[6, 1]
    assert_allclose(row, np.outer([0.334, 0.333, 0.333], [0.25] * 4).ravel(), rtol=1e-15)


def test_outcomes_that_pay_differently_stay_apart_however_many():
    columns = fq.MDP.from_world(Faulty(9)).outcomes()
    assert_array_equal(columns.reward[(columns.state == 6) & (columns.action == 1)], np.arange(5000))


def test_a_model_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 100_000)
    with pytest.raises(MemoryError, match="take the world itself"):
        listing.read_world(Faulty(9), 1, None)


@fq.one_at_a_time
def up_to(most, rng):
    return rng.integers(most + 1)


class OneAtATime(fq.World):
    states = 5
    actions = 1
    gamma = 0.5

    def reset(self, rng):
        return 0

    def step(self, state, action, rng):
        return up_to(state, rng), 1, False


def test_draws_may_be_made_one_lane_at_a_time():
    assert_listed_as_in_python(OneAtATime())


class Vast(Faulty):
    states = (10**6, 10**6)


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (fq.envs.CartPole(), "CartPole has a method observe"),
        (Vast(), "1,000,000,000,000 states"),
        (Faulty, r"as in Faulty\(\)"),
        (fq.envs.farm(), "must be an fq.World"),
    ],
)
def test_what_cannot_be_enumerated_is_refused(world, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fq.MDP.from_world(world)


def test_worlds_are_enumerated_with_the_compiler_off(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    subprocess.run([sys.executable, "-m", "tests.model.random_worlds", "0", "2"], check=True, capture_output=True)
