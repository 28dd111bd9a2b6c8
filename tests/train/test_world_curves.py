"""Sampling and enumeration are of one world: its steps, its exact curves and its scale in a suite."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastq as fq
from fastq.plan.worlds import answers, storing
from tests.model.random_worlds import random_world

CURVES = ["q_error", "policy_value", "optimal_action", "regret"]
WANDERER = fq.QLearning(explore=fq.Uniform())


def chance_of_such_a_sample(world, steps):
    """By a chi-square test of each step's outcome against the listed chances for its state and action."""
    run = fq.train(world.replace(time_limit=4), WANDERER, steps=steps, seeds=1).trajectory(0)
    after = np.where(run.terminated, -1, run.next_states)
    seen = collections.Counter(zip(run.states, run.actions, after, run.rewards, strict=True))
    tries = collections.Counter(zip(run.states, run.actions, strict=True))
    listed = fq.MDP.from_world(world).outcomes()
    after = np.where(listed.terminated, -1, listed.next_state)
    outcomes = list(zip(listed.state, listed.action, after, listed.reward, strict=True))
    assert seen.keys() <= set(outcomes)
    observed = np.array([seen[outcome] for outcome in outcomes])
    expected = listed.probability * [tries[outcome[:2]] for outcome in outcomes]

    # Each pair's rare outcomes are pooled.
    pairs = listed.state * world.n_actions + listed.action
    _, pools = np.unique(np.where(expected < 5, -1 - pairs, np.arange(len(pairs))), return_inverse=True)
    observed, expected = (np.bincount(pools, counts) for counts in (observed, expected))
    is_tried = expected > 0
    return stats.chisquare(observed[is_tried], expected[is_tried], ddof=len(tries) - 1).pvalue


@pytest.mark.parametrize("seed", range(2))
def test_a_random_world_is_sampled_with_the_chances_that_are_listed(seed):
    assert chance_of_such_a_sample(random_world(seed), 200_000) > 1e-3


@pytest.mark.parametrize(("seed", "time_limit"), [(0, 4), (1, None), (1, 4)])
def test_the_exact_curves_are_the_same_without_stored_transitions(seed, time_limit, monkeypatch):
    world = random_world(seed).replace(time_limit=time_limit)
    stored = fq.train(world, fq.QLearning(), seeds=2, steps=300, points=2, record=CURVES)
    for module, name in (answers, "MODEST_BYTES"), (storing, "FEW_PAIRS"), (storing, "MEMORY_SHARE"):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.delattr(storing.Storing, "model")
    swept = fq.train(world, fq.QLearning(), seeds=2, steps=300, points=2, record=CURVES)
    for name in CURVES:
        assert_allclose(swept.curves[name].values, stored.curves[name].values, rtol=0, atol=1e-6)


def test_a_suite_scales_a_world_from_its_uniform_policy_to_its_best():
    world = random_world(1)
    suite = fq.sweep({"random": world}, [fq.QLearning()], seeds=2, steps=300, points=2, record=CURVES)
    allowed = fq.MDP.from_world(world).allowed
    start = fq.MDP.from_world(world).start
    uniform = start @ fq.evaluate(world, allowed / allowed.sum(axis=1, keepdims=True))
    learnt = suite["random"][0].final("policy_value")
    (scores,) = suite.scores("policy_value").values()
    assert_allclose(scores.ravel(), (learnt - uniform) / (start @ fq.solve(world).v - uniform))
