"""Rows only for the states that an agent meets."""

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import fastq as fq
from tests.results.common import assert_same_bits

RUN = {"seeds": 2, "steps": 3000, "threads": 1}


class Walk(fq.World):
    """In a patch of 15 by 15 cells at the far corner of the box."""

    side: int = 15
    actions = 4
    gamma = 0.9
    time_limit = 60

    @property
    def states(self):
        return self.side, 2**31 if self.side > 15 else 15

    def reset(self, rng):
        return self.states[0] - 8, self.states[1] - 8

    def allowed(self, state, action):
        return 1 <= self.states[action % 2] - state[action % 2] + (1 if action < 2 else -1) <= 15

    def step(self, state, action, rng):
        move = -1 if action < 2 else 1
        x, y = state[0] + move * (action % 2 == 0), state[1] + move * (action % 2)
        return (x, y), rng.normal(x - self.states[0]), rng.bernoulli(0.01)


class Peeking(fq.Agent):
    """It reads a state that it may not have met, keeps tables of other shapes, and has a policy of its own."""

    v = fq.Table(1.0, shape="S")
    counts = fq.Table(shape=(2, "S", "A"), dtype=int)

    def update(self, q, step):
        self.counts[step.t % 2, step.state, step.action] += 1
        self.v[step.state] += 0.5 * (q.max(max(step.state - 1, 0)) - self.v[step.state])
        q[step.state] += 0.1 * (step.reward + self.v[step.next_state]) * fq.one_hot(step.action, q.n_actions)

    def policy(self, q, state):
        return fq.softmax(q[state])


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (fq.QLearning(q0=1), {"until": fq.Stable(25)}),
        (fq.Sarsa(fq.VisitDecay(), trace=0.8), {}),
        (Peeking(), {}),
    ],
    ids=["until", "traces and visits", "own"],
)
def test_a_run_has_the_bits_that_it_would_have_without(agent, options):
    dense = fq.train(Walk(), agent, **RUN, **options)
    mapped = fq.train(Walk(), agent, max_states=230, **RUN, **options)
    assert_array_equal(mapped.total_reward, dense.total_reward)
    assert_array_equal(mapped.steps, dense.steps)
    for i, states in enumerate(mapped.states):
        met = states[states >= 0]
        assert len(set(met)) == len(met) > 40 and (states[len(met) :] == -1).all()
        for name in "q", "policy", "probabilities":
            assert_array_equal(getattr(mapped, name)[i, : len(met)], getattr(dense, name)[i, met])
        if mapped.tables:
            assert_array_equal(mapped.tables["v"][i, : len(met)], dense.tables["v"][i, met])
            assert_array_equal(mapped.tables["counts"][i, :, : len(met)], dense.tables["counts"][i][:, met])
    assert dense.states is None


def test_the_last_cells_of_the_largest_box_are_learnt_as_a_small_box_is(tmp_path):
    agent = fq.DynaQ(planning_steps=2)
    small = fq.train(Walk(), agent, **RUN | {"steps": 1000})
    huge = fq.train(Walk(2**32), agent, max_states=225, **RUN | {"steps": 1000})
    assert Walk(2**32).n_states == 2**63
    assert_array_equal(huge.total_reward, small.total_reward)
    met = huge.states[0][huge.states[0] >= 0]
    x, y = np.divmod(met, 2**31)
    assert_array_equal(huge.q[0, : len(met)], small.q[0, (x - 2**32 + 15) * 15 + y - 2**31 + 15])
    assert set(huge.trajectory(0).states) <= set(met)

    huge.save(tmp_path / "run.npz")
    loaded = fq.load(tmp_path / "run.npz")
    assert_array_equal(loaded.states, huge.states)
    assert_same_bits(loaded.resume(500, threads=1), huge.resume(500, threads=1))


def test_lanes_change_no_bit():
    agent = fq.QLearning(q0=1)
    options = {"max_states": 230, "steps": 3000, "until": fq.Stable(25), "threads": 1}
    many = fq.train(Walk(), agent, seeds=11, **options)
    few = fq.train(Walk(), agent, seeds=[9, 10], **options)
    assert_array_equal(many.q[9:], few.q)
    assert_array_equal(many.states[9:], few.states)


def test_resuming_can_give_more_rows():
    agent = fq.Sarsa(fq.VisitDecay(), trace=0.8)
    grown = fq.train(Walk(), agent, max_states=40, points=1, **RUN | {"steps": 30}).resume(2970, max_states=230)
    whole = fq.train(Walk(), agent, max_states=230, **RUN)
    for name in "q", "states", "total_reward":
        assert_array_equal(getattr(grown, name), getattr(whole, name))
    with pytest.raises(ValueError, match="at least 230"):
        grown.resume(1, max_states=229)


def test_rows_that_are_never_used_take_no_memory():
    fq.train(Walk(), fq.Sarsa(fq.VisitDecay(), trace=0.8), max_states=230, **RUN)
    before = psutil.Process().memory_info().rss
    result = fq.train(Walk(), fq.Sarsa(fq.VisitDecay(), trace=0.8), max_states=10**6, **RUN)
    assert psutil.Process().memory_info().rss - before < 8 * 2**20 and result.total_reward.all()


def test_meeting_too_many_states_names_the_step():
    with pytest.raises(
        fq.RuleError, match=r"def step.*\n.*more than max_states=9 .*\nin the state \(.*, with the action"
    ):
        fq.train(Walk(), fq.QLearning(q0=1), max_states=9, until=fq.Stable(25), **RUN)


class Summing(fq.Agent):
    v = fq.Table(shape="S")

    def update(self, q, step):
        q[step.state, step.action] = self.v.sum()


@pytest.mark.parametrize(
    ("agent", "options", "reason"),
    [
        (Summing(), {}, "no row over every state"),
        (fq.QLearning(q0=np.ones((225, 4))), {}, "an array by state"),
        (fq.TD(explore=fq.Follow(np.zeros(225, int))), {}, "an array by state"),
        (fq.ModelBased(), {}, "plans over every state"),
        (fq.PrioritizedSweeping(), {}, "plans over every state"),
        (fq.QLearning(), {"record": ["regret"]}, "needs every state"),
    ],
)
def test_what_needs_every_state_is_refused(agent, options, reason):
    with pytest.raises(ValueError, match=reason):
        fq.train(Walk(), agent, max_states=50, **RUN, **options)


def test_a_box_too_large_for_a_table_points_to_max_states():
    with pytest.raises(ValueError, match="train with max_states="):
        fq.train(Walk(2**32), fq.QLearning(), **RUN)


def test_a_suite_gains_rows_as_it_resumes():
    tasks = {"small": fq.envs.garnet(30), "large": fq.envs.garnet(60)}
    resumed = fq.sweep(tasks, [fq.QLearning()], seeds=2, steps=5, max_states=8).resume(steps=500, max_states=60)
    for task, mdp in tasks.items():
        whole = fq.train(mdp, fq.QLearning(), seeds=2, steps=505, max_states=60)
        np.testing.assert_array_equal(resumed[task][0].q, whole.q)
