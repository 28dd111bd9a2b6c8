"""One small model, so that these tests share their kernels, and ways to compare and to fake results."""

import os
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import fastq as fq

LAKE = fq.envs.frozen_lake(step_reward=-0.01)
CHILD_ENV = os.environ | {"PYTHONPATH": str(Path(fq.__file__).parents[1])}


class Hysteretic(fq.Agent):
    alpha: float = 0.1
    beta: float = 0.01

    def update(self, q, step):
        error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
        q[step.state, step.action] += fq.where(error > 0, self.alpha, self.beta) * error


def assert_same_bits(ours, theirs):
    """Of two results, or two studies."""
    if isinstance(ours, fq.GameResult):
        ours, theirs = ours.players, theirs.players
    if not isinstance(ours, fq.Result):
        for pair in zip(ours, theirs, strict=True):
            assert_same_bits(*pair)
        return
    for name in "seeds", "q", "policy", "total_reward", "steps", "episodes":
        assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    assert list(ours.curves) == list(theirs.curves)
    for key, curve in ours.curves.items():
        assert_array_equal(curve.x, theirs.curves[key].x)
        assert_array_equal(curve.values, theirs.curves[key].values, str(key))


def curve_of(values, seeds=None):
    values = np.array(values, float).reshape(len(values), -1)
    seeds = np.arange(len(values)) if seeds is None else np.array(seeds)
    return fq.Curve("reward", "steps", np.arange(values.shape[1]) + 1, values, seeds)


def study_with_totals(*totals):
    """A real study whose agents' total rewards are then set."""
    study = fq.sweep(LAKE, [fq.QLearning()] * len(totals), seeds=len(totals[0]), steps=1, threads=1)
    for result, values in zip(study, totals, strict=True):
        result.total_reward = np.array(values, float)
    return study
