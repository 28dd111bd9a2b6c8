"""Users' agents, written through the public interface alone, against the same rules in plain Python."""

import math
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.agents.reference import assert_same_run, first_q, random_model, steps_of

MDP = random_model(masked=True)
POTENTIAL, GOALS, LISTED = np.linspace(-1, 1, 6), {1, 4}, np.array([0, 5])


class Hysteretic(fq.Agent):
    alpha: float = 0.1
    beta: float = 0.01

    def update(self, q, step):
        target = step.reward + step.discount * q.max(step.next_state)
        error = target - q[step.state, step.action]
        q[step.state, step.action] += fq.where(error > 0, self.alpha, self.beta) * error


class HystereticByIf(Hysteretic):
    def update(self, q, step):
        error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
        if error > 0:
            q[step.state, step.action] += self.alpha * error
            return
        q[step.state, step.action] += self.beta * error


class SpeedyQ(fq.Agent):
    previous = fq.Table(0.0)

    def update(self, q, step):
        pair, alpha = (step.state, step.action), 1 / step.visits
        old = step.reward + step.discount * self.previous.max(step.next_state)
        new = step.reward + step.discount * q.max(step.next_state)
        self.previous[pair] = q[pair]
        q[pair] += alpha * (old - q[pair]) + (1 - alpha) * (new - old)


class MaxminQ(fq.Agent):
    alpha: float = 0.1
    first = fq.Table(0.0)
    second = fq.Table(0.0)

    def update(self, q, step):
        pair, table = (step.state, step.action), fq.where(step.random() < 0.5, self.first, self.second)
        table[pair] += self.alpha * (step.reward + step.discount * q.max(step.next_state) - table[pair])
        q[pair] = fq.minimum(self.first[pair], self.second[pair])


@numba.njit
def squash(x):
    return x / (1 + x) if x > 0 else x / 2


class Shaped(fq.Agent):
    """Helpers, globals and library functions."""

    bonuses: tuple = (0.1, 0.2, 0.3)

    def shaping(self, step):
        return step.discount * POTENTIAL[step.next_state] - POTENTIAL[step.state] + self.bonuses[step.action]

    def update(self, q, step):
        reward = squash(step.reward) + self.shaping(step) + np.tanh(step.t / 50) + math.sqrt(step.episode)
        q[step.state, step.action] = min(reward + 0.5 * q[step.next_state, q.argmax(step.next_state)], 20)


class InASet(fq.Agent):
    def update(self, q, step):
        q[step.state, step.action] += step.next_state in GOALS


class InAnArray(fq.Agent):
    def update(self, q, step):
        q[step.state, step.action] += step.next_state in LISTED


class Repeating(fq.Agent):
    times: int = 3

    def update(self, q, step):
        for _ in range(self.times):
            error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
            while abs(error) > 0.3:
                error /= 2
            q[step.state, step.action] += error


class AccumulatingTraces(fq.Agent):
    e = fq.Table(0.0)

    def update(self, q, step):
        error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
        self.e[step.state, step.action] += 1
        for s in range(q.n_states):
            for a in range(q.n_actions):
                q[s, a] += 0.05 * error * self.e[s, a]
                self.e[s, a] *= fq.where(step.terminated | step.truncated, 0, 0.7)


class Awkward(fq.Agent):
    """Names that the training loop has its own uses for."""

    cap: float = 2.0
    model: float = 0.5
    time_limit: float = 3.0
    q = fq.Table(1.0)
    visits = fq.Table(-1.0)

    def update(self, q, step):
        pair = step.state, step.action
        self.q[pair] += self.cap + step.truncated
        q[pair] = self.q[pair] * self.model + self.time_limit * self.visits[pair] + step.first


class PlainTable(np.ndarray):
    n_states, n_actions = MDP.rewards.shape

    def argmax(self, state):
        return np.where(MDP.allowed[state], np.asarray(self)[state], -np.inf).argmax()

    def max(self, state):
        return self[state, self.argmax(state)]


def in_python(agent, steps):
    """Run the agent's own `update` on NumPy arrays."""
    fills = {name: x.fill for name, x in vars(type(agent)).items() if isinstance(x, fq.Table)}
    tables = {name: np.full((6, 3), fill).view(PlainTable) for name, fill in fills.items()}
    me, q = object.__new__(type(agent)), first_q(MDP).view(PlainTable)
    vars(me).update(agent.settings() | tables)
    visits, episode, first = np.zeros((6, 3), int), 0, True
    for t, (s, a, r, s2, terminated, truncated) in enumerate(steps):
        visits[s, a] += 1
        step = SimpleNamespace(state=s, action=a, reward=r, next_state=s2, discount=0 if terminated else 0.9, t=t)
        vars(step).update(terminated=terminated, truncated=truncated, visits=visits[s, a], episode=episode, first=first)
        me.update(q, step)
        first = terminated or truncated
        episode += first
    return q, tables


RULES = Hysteretic, SpeedyQ, Shaped, InASet, InAnArray, Repeating, AccumulatingTraces, Awkward


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_does_what_its_python_says(rule):
    result = fq.train(MDP, rule(explore=fq.EpsilonGreedy(0.5)), seeds=16, steps=300, threads=1)
    run = result.trajectory(11)
    q, tables = in_python(result.agent, steps_of(run))
    assert_allclose(result.q[11], np.asarray(q), atol=1e-10)
    assert np.diff(np.flatnonzero(run.terminated | run.truncated)).max() == MDP.time_limit
    assert result.tables.keys() == tables.keys()
    for name, table in tables.items():
        assert_allclose(result.tables[name][11], np.asarray(table), atol=1e-10)


def test_own_rules_have_the_bits_of_their_equals():
    def train(agent):
        return fq.train(MDP, agent, seeds=16, steps=300, threads=1)

    assert_same_run(train(Hysteretic(0.1, 0.1)), train(fq.QLearning(0.1)))
    assert_same_run(train(HystereticByIf(0.3)), train(Hysteretic(0.3)))


def test_maxmin_q_resists_maximization_bias():
    left = fq.Visits(0, 0)
    result = fq.train(fq.envs.maximization_bias(), MaxminQ(), seeds=2000, episodes=100, record=[left])
    first, second = result.tables["first"], result.tables["second"]
    assert result.curves[left].mean.max() < 0.7  # Q-learning's peak is 0.94
    assert_array_equal(result.q[:, 1], np.minimum(first, second)[:, 1])
    assert (first != 0).mean() == pytest.approx((second != 0).mean(), rel=0.05)


def test_an_own_setting_may_follow_a_schedule():
    own, built_in = Hysteretic(fq.VisitDecay(0.8), fq.VisitDecay(0.8)), fq.QLearning(fq.VisitDecay(0.8))
    assert_same_run(fq.train(MDP, own, steps=200), fq.train(MDP, built_in, steps=200))


def test_an_edited_rule_never_runs_stale():
    notebook = {"fq": fq, "np": np, "__name__": "__main__"}
    rule = "class Mine(fq.Agent):\n def update(self, q, step):\n  q[0, 0] = helper(SCALE) + ARRAY[step.state] + "
    cells = [
        (f"SCALE, ARRAY = 1, np.zeros(2000)\ndef helper(x): return x\n{rule}0", 1),
        (f"{rule}10", 11),
        ("SCALE = 2", 12),
        ("def helper(x): return 100 * x", 210),
        ("ARRAY[0] = 0.5", 210.5),
        ("Mine.update = lambda self, q, step: q.__setitem__((0, 0), 7)", 7),
    ]
    for cell, expected in cells:
        exec(cell, notebook)
        assert fq.train(fq.envs.bandit([0]), notebook["Mine"](), steps=1).q.item() == expected


def test_a_rule_that_branches_can_hold_a_generator_and_a_lambda():
    class Spelled(fq.Agent):
        def update(self, q, step):
            top = lambda state: max(q[state, b] for b in range(q.n_actions))  # noqa: E731
            if step.t >= 0:
                error = step.reward + step.discount * top(step.next_state) - q[step.state, step.action]
                q[step.state, step.action] += 0.1 * error

    mdp = fq.envs.garnet(10, 3, 2)
    np.testing.assert_array_equal(*(fq.train(mdp, x, seeds=8, steps=500).q for x in (Spelled(), fq.QLearning())))


def test_a_forbidden_action_taken_on_nan_values_makes_the_total_nan():
    class Diverged(fq.Agent):
        def update(self, q, step):
            q[step.state, step.action] = np.nan

    mdp = fq.MDP.deterministic([[0, 0]], [[1, 5]], gamma=0.5, allowed=[[True, False]])
    assert np.isnan(fq.train(mdp, Diverged(), steps=5).total_reward).all()
