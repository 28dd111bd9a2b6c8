"""What people write without a second thought must mean what it does in Python, or be refused."""

import functools
import math
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.agents.plain import assert_as_in_python
from tests.agents.reference import random_model

MDP = random_model()
MASKED = random_model(masked=True)


def test_a_draw_with_a_row_is_a_draw_for_each_entry():
    class Rows(fq.Agent):
        def update(self, q, step):
            row = step.rng.normal(q[step.state], scale=[1, 2, 3])
            q[step.state] = row + step.rng.gamma(1 + abs(row)) - step.rng.random(size=3)

    class Entries(fq.Agent):
        def update(self, q, step):
            row = [step.rng.normal(q[step.state, a], a + 1) for a in range(3)]
            row = [x + step.rng.gamma(1 + abs(x)) for x in row]
            q[step.state] = [x - step.rng.random() for x in row]

    assert_array_equal(*(fq.train(MDP, agent, seeds=3, steps=20).q for agent in (Rows(), Entries())))
    assert not fq.train(MASKED, Rows(), seeds=3, steps=20).diverged.any()


def test_memory_may_be_annotated_or_declared_in_a_chain_and_settings_may_have_any_name():
    class Names(fq.Agent):
        episode: int = 3
        S: int = 2
        A: int = 7
        ones = twos = fq.Scalar()
        total: fq.Scalar = fq.Scalar()
        values: fq.Table = fq.Table(1.0, shape="S")

        def update(self, q, step):
            self.ones += 1
            self.twos += 2
            self.total += self.episode + self.S + self.A
            self.values = self.values * 0.5

    tables = fq.train(MDP, Names(), steps=10).tables
    assert (tables["ones"], tables["twos"], tables["total"]) == (10, 20, 120)
    assert_array_equal(tables["values"], np.full((1, MDP.n_states), 0.5**10))


def test_an_episode_can_be_sliced_and_summed_up():
    class Returns(fq.Agent):
        spread = fq.Scalar()

        def end_episode(self, q, episode):
            self.spread += max(episode.rewards) - episode.rewards.min() + episode.rewards.mean()
            self.spread += sum(episode.states[-3:-1]) + len(episode.actions[2:])
            for i in range(episode.length):
                q[episode.states[i], episode.actions[i]] += episode.rewards[i:].sum() + episode.rewards[: i + 1].max()

    assert_as_in_python(fq.train(MDP, Returns(), seeds=5, steps=200))


def test_a_cached_property_must_be_constant():
    class Cached(fq.Agent):
        count = fq.Scalar()

        @functools.cached_property
        def first_count(self):
            return self.count + 1

        def update(self, q, step):
            self.count += self.first_count

    with pytest.raises(fq.RuleError, match="use @property"):
        fq.train(MDP, Cached(), steps=10)


def test_a_result_keeps_its_policy_when_a_global_is_edited():
    chances = np.array([1.0, 0, 0])

    class Fixed(fq.QLearning):
        def policy(self, q, state):
            return chances

    result = fq.train(MDP, Fixed(), steps=10)
    chances[:] = 0, 1, 0
    assert not result.policy.any()


def test_a_policy_to_follow_may_be_a_list():
    result = fq.train(MDP, fq.QLearning(explore=fq.Follow([1] * MDP.n_states)), steps=20)
    assert set(result.trajectory(0).actions) == {1}


class Optimist(fq.QLearning):
    bonus: float = 1.0
    tries = fq.Table()

    def act(self, q, now):
        action = now.explore(q[now.state] + self.bonus / fq.sqrt(self.tries[now.state]))
        self.tries[now.state, action] += 1
        return action


@pytest.mark.parametrize("bonus", [1, -1])
@pytest.mark.parametrize("explore", [fq.Greedy(), fq.Boltzmann()], ids=repr)
def test_infinite_values_are_explored_among_the_allowed_actions(explore, bonus):
    result = fq.train(MASKED, Optimist(bonus=bonus, explore=explore), seeds=4, steps=400)
    tried = result.tables["tries"] > 0
    assert not (tried & ~MASKED.allowed).any()
    is_visited = result.tables["tries"].sum(2) >= 3
    expected = np.broadcast_to(MASKED.allowed.sum(1), is_visited.shape)[is_visited] if bonus > 0 else 1
    assert_allclose(tried.sum(2)[is_visited], expected)


def test_nan_cannot_be_explored_on():
    with pytest.raises(fq.RuleError, match="is NaN"):
        fq.train(MDP, Optimist(bonus=0.0), steps=10)


@pytest.mark.parametrize(("value", "reason"), [(5.0, "epsilon the value 5.0"), (math.nan, "nan"), (None, "a number")])
def test_a_schedule_is_held_to_the_limits_of_its_setting(value, reason):
    class Late(fq.Schedule):
        def at(self, clock):
            return value if value is None or clock.step > 5 else 0.1

    with pytest.raises(fq.RuleError, match=reason):
        fq.train(MDP, fq.QLearning(explore=fq.EpsilonGreedy(Late())), steps=10)


def test_branches_that_write_one_entry_see_each_others_writes():
    class Twice(fq.Agent):
        a, b, c, d = (fq.Table(shape="S") for _ in range(4))

        def update(self, q, step):
            here, there, is_even = step.state, step.next_state, step.action % 2 == 0
            if is_even:
                self.a[here] += 1
            else:
                self.a[here] += self.a[there] / 2
            if is_even:  # the lanes of the first branch come back, and may read what it wrote
                self.a[here] += self.a[there] / 4

            if is_even:
                self.b[here] += 1
            if step.t % 2:
                self.b[here] += self.b[there] / 2

            if is_even:
                self.c[here] += 1
            elif step.t % 2:
                self.c[here] += 2
            else:
                self.c[here] += self.c[there] / 2

            if is_even:
                self.d[here] += 1
            else:  # long enough to be skipped where no lane takes it
                self.d[here] += math.sin(step.t) + math.exp(math.cos(step.reward))

    for seeds in 3, 32:
        assert_as_in_python(fq.train(MDP, Twice(), seeds=seeds, steps=300, threads=1))


@pytest.mark.parametrize("curve", ["policy_value", "q_error"])
def test_an_agent_that_only_predicts_has_no_curves_of_control(curve):
    with pytest.raises(ValueError, match=f"{curve} needs a policy, and TD learns none"):
        fq.train(MDP, fq.TD(), steps=10, record=[curve])


@pytest.mark.parametrize("n_actions", [3, 20])
def test_rows_of_two_states_keep_the_right_actions_forbidden(n_actions):
    q0 = np.zeros((2, n_actions))
    q0[:, :3] = [-np.inf, 1, 2], [9, 4, -np.inf]
    mdp = fq.envs.garnet(2, n_actions, 2).replace(allowed=q0 > -np.inf)

    class Mixes(fq.Agent):
        found = fq.Table(shape=5)
        ones = fq.Table(1.0)

        def act(self, q, now):
            return now.explore(self.ones[0])

        def update(self, q, step):
            picked = fq.where(step.t < 0, q[0], q[1])
            larger = fq.maximum(q[0], q[1])
            self.found[:] = picked.max(), picked.sum(), larger.sum(), (q[0] + q[1]).sum(), (self.ones[0] * q[1]).max()

    result = fq.train(mdp, Mixes(q0=q0), steps=1000)
    assert_array_equal(result.tables["found"][0], [9, 13, 15, 5, 4])
    steps = result.trajectory(0)
    assert set(zip(steps.states, steps.actions, strict=True)) == set(map(tuple, np.argwhere(mdp.allowed)))


def test_nan_shows_through_the_extremes_of_a_computed_row():
    class Divides(fq.Agent):
        found = fq.Table(shape=3)

        def update(self, q, step):
            row = (q[0] + fq.one_hot(0, 3)) / (1 - fq.one_hot(1, 3) + q[0])
            self.found[:] = math.isnan(row.max()), math.isnan(row.min()), row.argmax()

    assert_array_equal(fq.train(MDP, Divides(), steps=1).tables["found"][0], [1, 1, 1])


def test_a_slice_with_a_step_cannot_be_changed():
    class Strides(fq.Agent):
        def update(self, q, step):
            every_other = q[0][::2]
            every_other += 1

    with pytest.raises(fq.RuleError, match="slice with a step"):
        fq.train(MDP, Strides(), steps=1)


def test_a_policy_gradient_acts_by_the_policy_of_its_subclass():
    class Stubborn(fq.ActorCritic):
        def policy(self, q, state):
            return fq.one_hot(2, 3)

    assert set(fq.train(MDP, Stubborn(), steps=50).trajectory(0).actions) == {2}


def test_agents_that_differ_in_what_their_constructor_works_out_share_no_kernel():
    class Derived(fq.Agent):
        level: float = 0.0
        is_high: ClassVar[bool]
        found = fq.Scalar(dtype=np.float64)

        def __post_init__(self):
            self.is_high = self.level > 1
            super().__post_init__()

        def update(self, q, step):
            self.found = self.is_high

    study = fq.sweep(MDP, [Derived(0.0), Derived(2.0)], steps=1, dtype="float32")
    assert_array_equal([x.tables["found"][0] for x in study], [0.0, 1.0], strict=True)
