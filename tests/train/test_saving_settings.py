"""Settings that are lists or tables come back from a file as they were."""

import numpy as np
from numpy.testing import assert_array_equal

import fastq as fq


class Weighted(fq.Agent):
    weights: list
    tries: fq.Table

    def update(self, q, step):
        self.tries[step.state] += 1
        q[step.state, step.action] += self.weights[0] * self.weights[1][1] * step.reward


def test_settings_that_are_lists_and_tables_are_saved_and_resumed(tmp_path):
    weights = [0.5, [1, 0.25], (2, "text"), np.arange(3.0)]
    agent = Weighted(weights, fq.Table(7, shape="S", dtype=np.int32))
    result = fq.train(fq.envs.farm(), agent, seeds=2, steps=30)
    result.save(tmp_path / "run.npz")
    loaded = fq.load(tmp_path / "run.npz")

    *plain, array = loaded.agent.settings()["weights"]
    assert plain == [0.5, [1, 0.25], (2, "text")]
    assert_array_equal(array, [0, 1, 2])
    table = loaded.agent.settings()["tries"]
    assert (table.fill, table.shape, table.dtype) == (7, ("S",), "int32")

    resumed = loaded.resume(20)
    assert_array_equal(resumed.tables["tries"].sum(axis=1), [2 * 7 + 50] * 2)
    assert_array_equal(resumed.q, result.resume(20).q)
    assert_array_equal(resumed.q.sum(axis=(1, 2)), 0.5 * 0.25 * resumed.total_reward)
