"""An agent's five methods and what they are shown, and users' exploration strategies and schedules."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastq as fq
from tests.agents.plain import assert_as_in_python
from tests.agents.reference import assert_drawn_from, assert_same_run, random_model, steps_of, temporal_difference

MDP = random_model()
MASKED = random_model(masked=True)


class Diary(fq.Agent):
    """Folds the order of the calls, and all that each is shown, into one number."""

    digest = fq.Scalar(dtype=int)
    rewards = fq.Scalar()

    def note(self, *numbers):
        for x in numbers:
            self.digest = (31 * self.digest + int(x)) % 1_000_003

    def begin_episode(self, q, now):
        self.note(1, now.state, now.t, now.episode, now.h)

    def act(self, q, now):
        self.note(2, now.state, now.t, now.episode, now.h, now.time_limit)
        return self.digest % q.n_actions

    def update(self, q, step):
        self.note(3, step.state, step.action, step.next_state, step.terminated, step.truncated, step.first)
        self.note(step.t, step.episode, step.h, step.visits)
        q[step.state, step.action] += step.reward + step.discount

    def end_episode(self, q, episode):
        self.note(4, episode.length, episode.terminated, episode.states[episode.length], episode.actions[-1])
        for i in reversed(range(episode.length)):
            self.note(episode.states[i], episode.actions[i])
            self.rewards = 0.5 * self.rewards + episode.rewards[i]
        self.rewards += sum(episode.rewards) + len(episode.states)


def test_the_methods_are_called_in_order_with_the_right_numbers():
    assert_as_in_python(fq.train(MDP, Diary(), seeds=7, steps=400))


def test_an_episode_grows_as_needed_and_outlasts_a_pause(tmp_path):
    mdp = random_model(terminated=np.arange(54).reshape(6, 3, 3) < 0, time_limit=1100)
    whole = fq.train(mdp, Diary(), seeds=7, steps=2400, points=8)
    assert_as_in_python(whole)
    fq.train(mdp, Diary(), seeds=7, steps=300, points=1).save(tmp_path / "run.npz")
    resumed = fq.load(tmp_path / "run.npz").resume(steps=2100)
    assert_same_run(resumed, whole)
    np.testing.assert_equal(resumed.tables, whole.tables)


def test_a_rule_that_reads_the_next_action_has_it_chosen_before_the_update():
    class Ahead(fq.Agent):
        n_updates = fq.Scalar(dtype=int)
        promised = fq.Table(shape=300, dtype=int)

        def act(self, q, now):
            return self.n_updates % 3

        def update(self, q, step):
            self.n_updates += 1
            self.promised[step.t] = step.next_action

    result = fq.train(MDP, Ahead(), seeds=3, steps=300)
    run = result.trajectory(2)
    follows = np.append(False, ~(run.terminated | run.truncated)[:-1])
    assert_array_equal(run.actions, (np.arange(300) - follows) % 3)
    assert_array_equal(result.tables["promised"][2, :-1][follows[1:]], run.actions[follows])


class ActorCritic(fq.Agent):
    alpha: float = 0.1
    v = fq.Table(0.0, shape="S")

    def policy(self, q, state):
        return fq.softmax(q[state])

    def act(self, q, now):
        return now.rng.choice(q.n_actions, p=self.policy(q, now.state))

    def update(self, q, step):
        error = step.reward + step.discount * self.v[step.next_state] - self.v[step.state]
        self.v[step.state] += 0.1 * error
        q[step.state] += self.alpha * error * (fq.one_hot(step.action, q.n_actions) - self.policy(q, step.state))


def test_a_policy_gives_the_probabilities_and_the_value():
    result = fq.train(MASKED, ActorCritic(), seeds=4, steps=500, record=["policy_value"], points=2)
    chances = special.softmax(result.q, axis=2)
    assert_allclose(result.probabilities, chances)
    assert_array_equal(result.policy, chances.argmax(2))
    assert_allclose(result.final("policy_value"), fq.evaluate(MASKED, chances) @ MASKED.start)


def test_the_default_policy_is_greedy():
    result = fq.train(MASKED, fq.QLearning(), seeds=4, steps=50)
    assert_array_equal(result.probabilities, np.eye(3)[result.q.argmax(2)])


def assert_acts_by(agent, chances, mdp=MASKED, where=lambda run: True):
    run = fq.train(mdp, agent, steps=20_000).trajectory(0)
    for state in range(mdp.n_states):
        assert_drawn_from(run.actions[(run.states == state) & where(run)], chances[state] / chances[state].sum())


VALUES = np.random.default_rng(1).normal(size=(6, 3))


def test_act_draws_by_its_policy():
    assert_acts_by(ActorCritic(alpha=0, q0=VALUES), np.exp(VALUES) * MASKED.allowed)


def test_explore_takes_any_values_and_keeps_to_the_allowed_actions():
    class Elsewhere(fq.Agent):
        def act(self, q, now):
            return now.explore(VALUES[now.state])

    assert_acts_by(Elsewhere(explore=fq.Boltzmann(2.0)), np.exp(VALUES / 2) * MASKED.allowed)


def test_follow_acts_by_its_policy():
    chances = np.exp(VALUES) * MASKED.allowed
    chances /= chances.sum(1, keepdims=True)
    assert_acts_by(fq.QLearning(explore=fq.Follow(chances)), chances)
    assert_acts_by(fq.QLearning(explore=fq.Follow(chances.argmax(1))), np.eye(3)[chances.argmax(1)])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 1], "this model needs"),
        ([3] * 6, "from 0 to 2"),
        ([0.5] * 6, "action's number"),
        (np.ones((6, 3)), "sum of a row"),
        (np.full((6, 3), 1 / 3), "forbidden"),
    ],
)
def test_follow_refuses_a_bad_policy(policy, message):
    with pytest.raises(ValueError, match=message):
        fq.train(MASKED, fq.QLearning(explore=fq.Follow(policy)), steps=1)


def test_exploring_starts():
    def is_first(run):
        return np.append(True, (run.terminated | run.truncated)[:-1])

    mdp = MASKED.replace(start=np.full(6, 1 / 6))
    agent = fq.QLearning(alpha=0, q0=VALUES, explore=fq.ExploringStarts())
    greedy = np.eye(3)[np.where(mdp.allowed, VALUES, -np.inf).argmax(1)]
    assert_acts_by(agent, mdp.allowed * 1.0, mdp, is_first)
    assert_acts_by(agent, greedy, mdp, lambda run: ~is_first(run))


class Tilted(fq.Exploration):
    power: float = 1.0

    def weights(self, choice):
        return (np.arange(3) + 1.0 + choice.state) ** self.power


class Harmonic(fq.Schedule):
    scale: float = 10.0

    def at(self, clock):
        return self.scale / (self.scale + clock.step + 2 * clock.episode + 3 * clock.visits())


def test_a_users_strategy_gives_actions_and_expectations():
    weights = (np.arange(3) + 1.0 + np.arange(6)[:, None]) ** 2 * MASKED.allowed
    agent = fq.ExpectedSarsa(0.5, explore=Tilted(2.0))
    assert_acts_by(agent, weights)
    result = fq.train(MASKED, agent, steps=200)
    q = np.zeros((6, 3))
    for state, action, reward, next_state, terminated, _ in steps_of(result.trajectory(0)):
        ahead = 0 if terminated else np.average(q[next_state], weights=weights[next_state])
        q[state, action] += 0.5 * (reward + 0.9 * ahead - q[state, action])
    assert_allclose(result.q[0], np.where(MASKED.allowed, q, -np.inf))


def test_a_users_schedule_is_swept_like_any_setting():
    study = fq.sweep(MDP, [fq.QLearning(Harmonic(scale)) for scale in (5.0, 50.0)], seeds=3, steps=300)
    for scale, result in zip((5, 50), study, strict=True):
        expected = temporal_difference(
            MDP,
            result.agent,
            steps_of(result.trajectory(2)),
            lambda t, episode, visits, scale=scale: scale / (scale + t + 2 * episode + 3 * visits),
        )
        assert_allclose(result.q[2], expected)


@pytest.mark.parametrize(
    ("base", "members", "name"),
    [
        (fq.Agent, {"__annotations__": {"policy": str}, "policy": "greedy"}, "policy"),
        (fq.Agent, {"policy": fq.Table()}, "policy"),
        (fq.Agent, {"act": lambda self, state: 0}, "act"),
        (fq.Agent, {"end_episode": lambda self: None}, "end_episode"),
        (fq.Agent, {"begin_episode": True}, "begin_episode"),
        (fq.QLearning, {"traces": fq.Table()}, "traces"),
    ],
)
def test_a_name_that_clashes_is_reported(base, members, name):
    with pytest.raises(TypeError, match=f"Mine.{name} clashes"):
        type("Mine", (base,), members)


class Forbidden(fq.Agent):
    def act(self, q, now):
        return 1 if now.t < 50 else now.t % 3


class Beyond(fq.Agent):
    def act(self, q, now):
        return 1 if now.t < 50 else -1


class RealAction(fq.Agent):
    def act(self, q, now):
        return q.max(now.state)


class ShortChances(fq.Agent):
    def act(self, q, now):
        return now.rng.choice(3, p=(0, 1 - now.t / 1000, 0))


class NaNChance(fq.Agent):
    def act(self, q, now):
        return 1 + 0 * now.rng.bernoulli(q[now.state, 1] / q[now.state, 1])


class ExpectsOfItsOwnAct(Forbidden):
    def update(self, q, step):
        q[step.state, step.action] = step.expected(q)


class BadPolicy(fq.QLearning):
    def policy(self, q, state):
        return 2 * fq.softmax(q[state])


class ForbiddenPolicy(fq.QLearning):
    def policy(self, q, state):
        return [0.25, 0.5, 0.25]


class PastTheEnd(fq.Agent):
    def end_episode(self, q, episode):
        q[0, 1] = episode.rewards[episode.length]


class RewritesHistory(fq.Agent):
    def end_episode(self, q, episode):
        episode.rewards[0] = 0.0


@pytest.mark.parametrize(
    ("agent", "method", "message"),
    [
        (Forbidden, "act", "forbidden in state"),
        (Beyond, "act", "returned -1"),
        (RealAction, "act", "number of an action"),
        (ShortChances, "act", "sum to 0.999"),
        (NaNChance, "act", "is nan"),
        (ExpectsOfItsOwnAct, "update", "its own act"),
        (BadPolicy, "policy", "sum to 2"),
        (ForbiddenPolicy, "policy", "forbidden action"),
        (PastTheEnd, "end_episode", "out of range for episode.rewards"),
        (RewritesHistory, "end_episode", "change only"),
    ],
)
def test_a_mistake_is_reported_at_its_line(agent, method, message):
    line = getattr(agent, method).__code__.co_firstlineno + 1
    with pytest.raises(fq.RuleError, match=rf"(?s)line {line}\b.*{message}"):
        fq.train(MASKED, agent(), seeds=3, steps=300, record=["policy_value"])


class Unlucky(ActorCritic):
    risk: float = 0.002

    def update(self, q, step):
        super().update(q, step)
        if step.rng.random() < self.risk:
            q[step.state] *= math.nan


def test_a_subclass_does_not_inherit_the_promise_not_to_overflow():
    class Doubling(fq.QLearning):
        def update(self, q, step):
            q[step.state, step.action] = 2 * q[step.state, step.action] + 1

    assert not Doubling().can_overflow
    arm = fq.MDP(np.ones((1, 1, 1)), [[1.0]], gamma=0.5)
    assert fq.train(arm, Doubling(), steps=1100).diverged.all()  # float64 ends at 2¹⁰²⁴


def test_a_diverged_seed_does_not_stop_the_others():
    options = {"steps": 300, "record": ["policy_value"], "points": 3}
    result = fq.train(MASKED, Unlucky(), seeds=8, **options)
    assert 0 < result.diverged.sum() < 8
    assert_array_equal(result.diverged, np.isnan(result.q).any((1, 2)))
    assert_array_equal(np.isnan(result.final("policy_value")), result.diverged)
    assert_array_equal(np.isfinite(result.probabilities).all((1, 2)), ~result.diverged)
    assert_same_run(
        fq.train(MASKED, Unlucky(risk=0.0), seeds=result.seeds[~result.diverged], **options), result, ~result.diverged
    )
