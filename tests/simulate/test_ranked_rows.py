"""Keeping each row's best action changes no bit, ties included."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastq as fq
from fastq.simulate import rule
from fastq.train.job import Job
from fastq.train.learners import Learners


def tied_model(n_actions, masked):
    """Rewards of 0 and -1, so that with a step size of 1 values tie all the time."""
    rng = np.random.default_rng(n_actions)
    allowed = (rng.random((5, n_actions)) < 0.6) | (np.arange(n_actions) == 3) if masked else None
    return fq.MDP(
        rng.dirichlet(np.ones(5), (5, n_actions)), -rng.integers(2, size=(5, n_actions, 5)), gamma=0.5, allowed=allowed
    )


@pytest.mark.parametrize(
    ("n_actions", "masked", "agent", "options"),
    [
        (15, False, fq.QLearning(1.0), {"seeds": 4, "until": fq.Stable(6)}),
        (70, True, fq.DynaQ(1.0, planning_steps=2, explore=fq.Greedy()), {"seeds": 2, "dtype": "float32"}),
    ],
)
def test_a_run_is_that_of_searching_every_row(n_actions, masked, agent, options, monkeypatch):
    def run():
        rule._rules_of_built_in.cache_clear()
        result = fq.train(tied_model(n_actions, masked), agent, steps=1500, threads=1, **options).resume(500, threads=1)
        return result, Learners(result._job).rule.spec.memory.is_ranked

    ranked, is_ranked = run()
    monkeypatch.setattr(rule, "FEWEST_ACTIONS", 10**6)
    searched, is_still_ranked = run()
    rule._rules_of_built_in.cache_clear()
    assert is_ranked and not is_still_ranked
    for name in "q", "total_reward", "steps":
        assert_array_equal(getattr(ranked, name), getattr(searched, name))


class WritesRows(fq.QLearning):
    def update(self, q, step):
        super().update(q, step)
        q[step.state] *= 0.5


@pytest.mark.parametrize("agent", [WritesRows(), fq.DoubleQ(), fq.QLearning(trace=0.5)], ids=repr)
def test_a_rule_that_writes_q_in_another_way_keeps_no_ranks(agent):
    job = Job.checked([agent], 1, (), float, True).extended(tied_model(15, False), 1, None, 1)
    assert not Learners(job).rule.spec.memory.is_ranked
