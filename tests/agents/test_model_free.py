"""TD, n-step Sarsa, Monte Carlo, differential Q-learning and the policy gradients: against plain Python and theory."""

from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import fastq as fq
from tests.agents.reference import assert_drawn_from, assert_same_run, first_q, random_model, steps_of

MASKED = random_model(masked=True)
OTHER_WORLD = random_model(seed=1, masked=True, gamma=0.8)


def episodes_of(steps):
    episode = []
    for step in steps:
        episode.append(step)
        if step[4] or step[5]:
            yield episode
            episode = []


def n_step(table, episodes, n, alpha, gamma):
    """Each episode is (the keys of its table, one more than its steps; its rewards; whether it terminated)."""
    for keys, rewards, terminated in episodes:
        for start in range(len(rewards)):
            stop = min(start + n, len(rewards))
            target = sum(gamma**i * reward for i, reward in enumerate(rewards[start:stop]))
            if not (terminated and stop == len(rewards)):
                target += gamma ** (stop - start) * table[keys[stop]]
            table[keys[start]] += alpha * (target - table[keys[start]])
    return table


def td(mdp, agent, steps):
    v = np.full(mdp.n_observations, float(agent.v0))
    if not agent.trace:
        episodes = [([x[0] for x in e] + [e[-1][3]], [x[2] for x in e], e[-1][4]) for e in episodes_of(steps)]
        return {"v": n_step(v, episodes, agent.n, agent.alpha, mdp.gamma)}
    for episode in episodes_of(steps):
        traces = np.zeros_like(v)
        for s, _, r, s2, terminated, _ in episode:
            traces = mdp.gamma * agent.trace * traces + (np.arange(len(v)) == s)
            v += agent.alpha * (r + (0 if terminated else mdp.gamma * v[s2]) - v[s]) * traces
    return {"v": v}


def sarsa(mdp, agent, steps):
    """It must follow a deterministic policy, since no trajectory shows the action that a time limit cuts off."""
    episodes = [
        ([x[:2] for x in e] + [(e[-1][3], agent.explore.policy[e[-1][3]])], [x[2] for x in e], e[-1][4])
        for e in episodes_of(steps)
    ]
    return {"q": n_step(first_q(mdp, agent.q0), episodes, agent.n, agent.alpha, mdp.gamma)}


def returns_of(episode, gamma):
    return [sum(gamma**i * step[2] for i, step in enumerate(episode[h:])) for h in range(len(episode))]


def monte_carlo(mdp, agent, steps):
    q = first_q(mdp, agent.q0)
    seen = {}
    for episode in episodes_of(steps):
        pairs = [step[:2] for step in episode]
        for h, return_ in reversed(list(enumerate(returns_of(episode, mdp.gamma)))):
            if not (agent.first_visit and pairs[h] in pairs[:h]):
                seen.setdefault(pairs[h], []).append(return_)
                old = q[pairs[h]]
                q[pairs[h]] = np.mean(seen[pairs[h]]) if agent.alpha is None else old + agent.alpha * (return_ - old)
    return {"q": q}


def differential_q(mdp, agent, steps):
    q = first_q(mdp, agent.q0)
    gain = 0.0
    for t, (s, a, r, s2, terminated, _) in enumerate(steps):
        if terminated and t + 1 == len(steps):
            break
        error = r - gain + q[steps[t + 1][0] if terminated else s2].max() - q[s, a]
        q[s, a] += agent.alpha * error
        gain += agent.eta * agent.alpha * error
    return {"q": q, "gain": gain}


def policy_gradient(mdp, agent, steps):
    q = first_q(mdp, agent.q0)
    v = np.zeros(mdp.n_states)

    def gradient(q, s, a):
        return (np.arange(mdp.n_actions) == a) - softmax(q[s])

    for episode in episodes_of(steps):
        if isinstance(agent, fq.ActorCritic):
            for s, a, r, s2, terminated, _ in episode:
                error = r + (0 if terminated else mdp.gamma * v[s2]) - v[s]
                q[s] += agent.alpha * error * gradient(q, s, a)
                v[s] += agent.beta * error
        else:
            old_q = q.copy()
            old_v = v.copy()
            for (s, a, *_), return_ in reversed(list(zip(episode, returns_of(episode, mdp.gamma), strict=True))):
                q[s] += agent.alpha * (return_ - old_v[s]) * gradient(old_q, s, a)
                v[s] += agent.beta * (return_ - v[s])
    return {"q": q, "v": v}


CASES = [
    (fq.TD(0.3, v0=2), td),
    (fq.TD(0.3, n=4, v0=2), td),
    (fq.TD(0.1, trace=0.8, v0=-1), td),
    (fq.Sarsa(0.3, n=3, q0=1, explore=fq.Follow(MASKED.allowed.argmax(1))), sarsa),
    (fq.MonteCarlo(q0=1), monte_carlo),
    (fq.MonteCarlo(0.2, first_visit=False), monte_carlo),
    (fq.DifferentialQ(0.3, 0.5, q0=1), differential_q),
    (fq.Reinforce(0.05, 0.2), policy_gradient),
    (fq.ActorCritic(0.2, 0.3, q0=np.arange(18.0).reshape(6, 3) / 10), policy_gradient),
]
AGENTS = [agent for agent, _ in CASES]


def learnt(result):
    return {"q": result.q, **result.tables}


def assert_learnt(result, i, expected, tolerance=1e-9):
    for name, values in expected.items():
        assert_allclose(learnt(result)[name][i], values, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("agent", "in_python"), CASES, ids=map(repr, AGENTS))
def test_against_plain_python(agent, in_python):
    result = fq.train(MASKED, agent, seeds=[3], episodes=80)
    assert_learnt(result, 0, in_python(MASKED, agent, steps_of(result.trajectory(0))))


@pytest.mark.parametrize(("agent", "in_python"), [CASES[1], CASES[4], CASES[8]], ids=["td", "mc", "actor-critic"])
def test_float32(agent, in_python):
    result = fq.train(MASKED, agent, episodes=80, dtype="float32")
    assert_learnt(result, 0, in_python(MASKED, agent, steps_of(result.trajectory(0))), 1e-4)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(n=st.integers(2, 15), time_limit=st.integers(1, 14), gamma=st.sampled_from([0, 0.5, 1]))
def test_n_steps_longer_or_shorter_than_an_episode(n, time_limit, gamma):
    mdp = MASKED.replace(time_limit=time_limit, gamma=gamma)
    result = fq.train(mdp, fq.TD(0.3, n=n), episodes=20)
    assert_learnt(result, 0, td(mdp, result.agent, steps_of(result.trajectory(0))))


def test_n_step_sarsa_bootstraps_from_the_action_that_it_takes():
    mdp = MASKED.replace(time_limit=None)
    result = fq.train(mdp, fq.Sarsa(0.3, n=3, explore=fq.EpsilonGreedy(0.5)), episodes=60)
    episodes = [([x[:2] for x in e], [x[2] for x in e], True) for e in episodes_of(steps_of(result.trajectory(0)))]
    assert_learnt(result, 0, {"q": n_step(first_q(mdp), episodes, 3, 0.3, mdp.gamma)})


@pytest.mark.parametrize("agent", AGENTS[1:5] + AGENTS[6:], ids=repr)
def test_the_same_bits_alone_among_others_and_after_a_pause(agent, tmp_path):
    whole = fq.train(MASKED, agent, seeds=9, steps=200, points=2, threads=1)
    fq.train(MASKED, agent, seeds=[7], steps=100, points=1).save(tmp_path / "run.npz")
    resumed = fq.load(tmp_path / "run.npz").resume(100)
    assert_same_run(resumed, whole, slice(7, 8))
    for name, table in resumed.tables.items():
        assert_array_equal(table, whole.tables[name][7:8])


def test_a_new_world_drops_the_steps_that_were_waiting():
    line = fq.MDP.deterministic([[1], [2], [3], [3]], [1, 1, 1, 0], gamma=1, start=0, terminal=3)
    result = fq.train(line, fq.TD(1, n=3), steps=2).resume(1, mdp=line.replace(start=2))
    assert_array_equal(result.tables["v"][0], [0, 0, 1, 0])
    for agent in fq.Sarsa(1, n=3), fq.MonteCarlo():
        assert_array_equal(fq.train(line, agent, steps=2).resume(1, mdp=line.replace(start=2)).q[0, :, 0], [0, 0, 1, 0])


def test_differential_q_forgets_a_last_step_that_a_new_world_forbids():
    before = fq.MDP.deterministic([[1, 1], [1, 1]], [[1, 2], [0, 0]], gamma=1, start=0, terminal=1)
    after = before.replace(allowed=[[False, True], [True, True]])
    result = fq.train(before, fq.DifferentialQ(1, 1, explore=fq.Greedy(), q0=[[1, 0], [0, 0]]), steps=1)
    assert result.resume(2, mdp=after).tables["gain"][0] == 2


def test_td_learns_from_what_it_sees():
    seen = np.array([0, 1, 0, 1, 2, 2])
    mdp = random_model(observations=seen)
    result = fq.train(mdp, fq.TD(0.3, n=2), episodes=40)
    as_seen = [(seen[s], a, r, seen[s2], *ends) for s, a, r, s2, *ends in steps_of(result.trajectory(0))]
    assert_learnt(result, 0, td(mdp, result.agent, as_seen))


def test_a_visit_decay_of_state_values_counts_the_visits_to_the_state():
    agent = fq.TD(fq.VisitDecay(), explore=fq.Follow(np.array([[0.9, 0.1]])))
    result = fq.train(fq.envs.bandit([0, 1]), agent, steps=500)
    assert result.tables["v"][0, 0] == pytest.approx(result.total_reward[0] / 500)


def test_a_visit_decay_of_n_step_sarsa_is_read_for_the_pair_that_it_updates():
    result = fq.train(fq.envs.bandit([1, 2], 0), fq.Sarsa(fq.VisitDecay(), n=2, explore=fq.Uniform()), steps=30)
    actions = result.trajectory(0).actions.tolist()
    q = np.zeros(2)
    for t, action in enumerate(actions[:-1]):
        q[action] += (1 + action - q[action]) / Counter(actions[: t + 2])[action]
    assert_allclose(result.q[0, 0], q)


def test_a_softmax_agent_acts_by_its_policy():
    preferences = np.array([[0.0, 1.0, -1.0, 5.0]])
    mdp = fq.envs.bandit([0, 0, 0, 0]).replace(allowed=[[True, True, True, False]])
    result = fq.train(mdp, fq.ActorCritic(0, q0=preferences), steps=5000)
    assert_allclose(result.probabilities[0, 0], [*softmax(preferences[0, :3]), 0])
    assert_drawn_from(result.trajectory(0).actions, result.probabilities[0, 0])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fq.TD(n=2, trace=0.5), ValueError, "only one"),
        (lambda: fq.Sarsa(0.1, 0.5, 2), ValueError, "only one"),
        (lambda: fq.Sarsa(n=0), ValueError, "n must"),
        (lambda: fq.MonteCarlo(first_visit="no"), TypeError, "first_visit"),
        (lambda: fq.Reinforce(explore=fq.Greedy()), TypeError, "explore"),
        (lambda: fq.ActorCritic(explore=fq.Greedy()), TypeError, "explore"),
        (lambda: fq.DifferentialQ(gamma=0.9), TypeError, "gamma"),
    ],
)
def test_settings_that_mean_nothing_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("agent", [fq.MonteCarlo(), fq.Reinforce()], ids=repr)
def test_episodes_that_cannot_end_are_refused(agent):
    trap = fq.MDP.deterministic([[1, 2], [1, 1], [2, 2]], [0, -1, 0], gamma=0.9, start=0, terminal=2)
    for mdp, state in (fq.envs.bandit(), 0), (trap, 1):
        with pytest.raises(ValueError, match=f"none can end from state {state}.*time_limit"):
            fq.train(mdp, agent, steps=10)
    for mdp in trap.replace(allowed=[[False, True], [True, True], [True, True]]), MASKED.replace(time_limit=None):
        agent.check_model(mdp)


# Known answers


def test_the_random_walk():
    v = fq.train(fq.envs.random_walk(5), fq.TD(0.01), seeds=64, episodes=3000).tables["v"]
    assert_allclose(v.mean(0)[1:6], np.arange(1, 6) / 6, atol=0.015)


def test_the_walk_of_19_states():
    truth = np.arange(-9, 10) / 10
    error = fq.Measure("error", lambda agents: np.sqrt(((agents.tables["v"][:, 1:20] - truth) ** 2).mean(1)))
    result = fq.train(fq.envs.random_walk(19, left_reward=-1), fq.TD(0.4, n=4), seeds=2000, episodes=10, record=[error])
    assert result.curves["error"].mean.mean() == pytest.approx(0.264, abs=0.004)  # as 2000 runs of plain Python give


class GradientBandit(fq.ActorCritic):
    """The textbook's, whose baseline already includes the reward that it is compared with."""

    def update(self, q, step):
        self.v[0] += (step.reward - self.v[0]) / (step.t + 1)
        q[0] += self.alpha * (step.reward - self.v[0]) * (fq.one_hot(step.action, q.n_actions) - self.policy(q, 0))


def test_the_ten_armed_testbed():
    means = np.random.default_rng(0).normal(4, 1, (2000, 10))
    bandits = [fq.envs.bandit(row) for row in means]
    for agent, expected in (GradientBandit(), 0.86), (fq.ActorCritic(0.1, beta=0), 0.48):
        chances = fq.train(bandits, agent, seeds=2000, steps=1000).probabilities[:, 0]
        assert chances[range(2000), means.argmax(1)].mean() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("beta", [0, fq.VisitDecay()], ids=repr)
def test_on_a_bandit_reinforce_is_the_actor_critic(beta):
    bandit = fq.envs.bandit([4, 5, 3]).replace(time_limit=1)
    assert_allclose(*(fq.train(bandit, kind(0.1, beta), steps=200).q for kind in (fq.Reinforce, fq.ActorCritic)))


def test_reinforce_finds_the_random_policy_of_the_short_corridor():
    agent = fq.Reinforce(2**-12, 2**-6, q0=[[1.47, -1.47]])
    result = fq.train(fq.envs.short_corridor(), agent, seeds=64, episodes=4000, points=4, record=["policy_value"])
    assert -11.8 < result.curves["policy_value"].mean[-1] < -11.656


def test_differential_q_finds_the_gain_of_access_control():
    agent = fq.DifferentialQ(fq.VisitDecay(0.7), explore=fq.Uniform())
    result = fq.train(fq.envs.access_control(), agent, seeds=32, steps=10**6)
    assert result.tables["gain"].mean() == pytest.approx(2.747642, abs=0.02)


def test_differential_q_finds_the_gain_of_a_model_that_restarts():
    agent = fq.DifferentialQ(fq.VisitDecay(0.7), explore=fq.Uniform())
    result = fq.train(MASKED, agent, seeds=64, steps=100_000)
    assert result.tables["gain"].mean() == pytest.approx(fq.solve_average(MASKED).gain, abs=0.01)


# The buffer


class Recent(fq.Agent):
    size: int = 5
    buffer = fq.Buffer("size")
    rewards = fq.Table(shape=2)
    drawn = fq.Table(shape=5, dtype=int)

    def update(self, q, step):
        self.buffer.add(step)
        self.rewards[0] = self.buffer[0].reward
        self.rewards[1] = self.buffer[-1].reward
        reward = self.buffer.sample(step.rng).reward
        for i in range(self.buffer.count):
            self.drawn[i] += self.buffer[i].reward == reward


@pytest.mark.parametrize("steps", [1, 4, 5, 6, 13])
def test_a_buffer_holds_the_last_steps(steps):
    result = fq.train(fq.envs.bandit(), Recent(), steps=steps)
    held = deque(result.trajectory(0).rewards, 5)
    assert_array_equal(result.tables["rewards"][0], [held[0], held[-1]])


def test_a_buffer_samples_evenly():
    drawn = fq.train(fq.envs.bandit(), Recent(), steps=20_000).tables["drawn"][0]
    assert drawn.sum() == 20_000
    assert_drawn_from(np.repeat(range(5), drawn), [0.2] * 5)


def test_a_step_that_a_buffer_does_not_hold_raises():
    class TooFar(fq.Agent):
        buffer = fq.Buffer(5)

        def update(self, q, step):
            self.buffer.add(step)
            q[step.state, step.action] = self.buffer[1].reward

    with pytest.raises(fq.RuleError, match="no such step"):
        fq.train(fq.envs.bandit(), TooFar(), steps=3)
