"""What people write without a second thought must mean what it does in Python, or be refused."""

import functools
import math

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
