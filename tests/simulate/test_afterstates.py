"""Learning in models whose pairs share their rows."""

import numpy as np
import pytest

import fastq as fq
from fastq import plan
from fastq.simulate.sampled_mdp import pack_mdps
from tests.model.twins import household, twins

AGENT = fq.QLearning(alpha=0.1, explore=fq.EpsilonGreedy(1.0))


def test_a_learner_meets_the_same_steps_as_in_the_ordinary_model_alone_or_in_a_list():
    listed, ordinary = twins(5, "sparse", 3, 0.5, ends=0.4, masks=0.3, worth=True)
    other, _ = twins(5, "sparse", 3, 0.5, ends=0.4, masks=0.3)
    assert listed.terminal_values is not None
    alone = fq.train(listed, AGENT, seeds=3, steps=3000)
    mixed = fq.train([ordinary, other, listed], AGENT, seeds=3, steps=3000)
    assert np.array_equal(mixed.q[2], alone.q[2])
    np.testing.assert_allclose(mixed.q[0], alone.q[0], 1e-12)


def test_a_large_model_is_sampled_and_judged_without_writing_it_out():
    mdp, _, _ = household(150, np.linspace(0.1, 2, 10), np.full((10, 10), 0.05) + np.eye(10) / 2)
    assert pack_mdps([mdp]).arrays.outcomes.n_slots == 1500 * 10
    assert np.array_equal(plan.optimal_actions(mdp).argmax(axis=1), fq.solve(mdp, tol=1e-10).policy)
    fq.train(mdp, AGENT, seeds=2, steps=2000, points=2, record=["q_error"])
    assert "storage" not in vars(mdp)
    result = fq.train(mdp, AGENT, seeds=2, steps=2000, points=2, record=["policy_value"])
    assert result.curves["policy_value"].values[:, -1] == pytest.approx(fq.evaluate(mdp, result.policy) @ mdp.start)
