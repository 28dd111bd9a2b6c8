"""Small models, and each agent in plain Python, learning from a recorded trajectory."""

import numpy as np
from scipy import stats

import fastq as fq


def random_model(n_states=6, n_actions=3, seed=0, masked=False, **options):
    """Three outcomes a pair, each with its own reward; some end the episode, and so does a time limit."""
    rng, shape = np.random.default_rng(seed), (n_states, n_actions, 3)
    arrays = rng.integers(0, n_states, shape), rng.dirichlet(np.full(3, 3), shape[:2]), rng.normal(size=shape)
    options = {"gamma": 0.9, "time_limit": 12, "terminated": rng.random(shape) < 0.1} | options
    if masked:
        options["allowed"] = (rng.random(shape[:2]) < 0.6) | (np.arange(n_actions) == n_actions - 2)
    return fq.MDP.from_successors(*arrays, **options)


def steps_of(trajectory):
    """(state, action, reward, next_state, terminated, truncated) for each step."""
    t = trajectory
    columns = t.states, t.actions, t.rewards, t.next_states, t.terminated, t.truncated
    return list(zip(*(column.tolist() for column in columns), strict=True))


def first_q(mdp, q0=0.0):
    return np.where(mdp.allowed, q0, -np.inf)


def chances(explore, row, tries):
    """The chance of each action, given its value and how often it has been taken."""
    allowed = row > -np.inf
    uniform, greedy = allowed / allowed.sum(), (row == row.max()) / (row == row.max()).sum()
    match explore:
        case fq.EpsilonGreedy(epsilon):
            return epsilon * uniform + (1 - epsilon) * greedy
        case fq.Boltzmann(temperature) if temperature:
            weights = np.exp((row - row.max()) / temperature)
            return weights / weights.sum()
        case fq.UCB(c):
            scores = row + c * np.sqrt(np.log(tries.sum() + 1) / np.maximum(tries, 1))
            return chances(fq.Greedy(), np.where(allowed & (tries == 0), np.inf, scores), tries)
    return uniform if isinstance(explore, fq.Uniform) else greedy


def temporal_difference(mdp, agent, steps, alpha=None):
    """Q after Q-learning, Sarsa or Expected Sarsa, with dense replacing traces. `alpha` is of (t, episode, visits).

    Sarsa's next action is read from the trajectory, so its episodes must all terminate.
    """
    q, traces, tries = first_q(mdp, agent.q0), np.zeros(mdp.rewards.shape), np.zeros(mdp.rewards.shape)
    gamma, episode = mdp.gamma if agent.gamma is None else agent.gamma, 0
    for t, (s, a, r, s2, terminated, truncated) in enumerate(steps):
        tries[s, a] += 1
        if terminated:
            ahead = 0
        elif isinstance(agent, fq.Sarsa):
            ahead = q[s2, steps[t + 1][1]]
        elif isinstance(agent, fq.ExpectedSarsa):
            ahead = chances(agent.explore, q[s2], tries[s2]) @ np.where(mdp.allowed[s2], q[s2], 0)
        else:
            ahead = q[s2].max()
        if isinstance(agent, fq.QLearning):
            traces *= q[s, a] == q[s].max()
        traces[s, a] = 1
        q += (alpha(t, episode, tries[s, a]) if alpha else agent.alpha) * (r + gamma * ahead - q[s, a]) * traces
        traces *= 0 if terminated or truncated else gamma * getattr(agent, "trace", 0)
        episode += terminated or truncated
    return q


def double_q(mdp, agent, steps, rng):
    tables = [first_q(mdp), first_q(mdp)]
    for s, a, r, s2, terminated, _ in steps:
        own, other = tables if rng.random() < 0.5 else tables[::-1]
        own[s, a] += agent.alpha * (r + (0 if terminated else mdp.gamma * other[s2, own[s2].argmax()]) - own[s, a])
    return (tables[0] + tables[1]) / 2


def dyna_q(mdp, agent, steps, rng):
    q, memory = first_q(mdp), {}
    for t, (s, a, r, s2, terminated, _) in enumerate(steps, 1):
        for untried in np.flatnonzero(mdp.allowed[s]) if agent.bonus else ():
            memory.setdefault((s, untried), (0, s, False, 0))
        memory[s, a], pairs = (r, s2, terminated, t), list(memory | {(s, a): None})
        for pair in [(s, a)] + [pairs[i] for i in rng.integers(0, len(pairs), agent.planning_steps)]:
            reward, landing, ends, when = memory[pair]
            target = reward + agent.bonus * (t - when) ** 0.5 + (0 if ends else mdp.gamma * q[landing].max())
            q[pair] += agent.alpha * (target - q[pair])
    return q


def model_based(mdp, agent, steps):
    """The estimate's Q*, and its T and R."""
    S, A = mdp.rewards.shape
    counts, pay = np.zeros((2, S, A, S)), np.zeros((S, A))
    for s, a, r, s2, terminated, _ in steps:
        counts[int(terminated), s, a, s2] += 1
        pay[s, a] += (r - pay[s, a]) / (counts[:, s, a].sum() if agent.reward == "mean" else 1)
    tries = counts.sum((0, 3))[..., None]
    prior = np.where(tries == 0, 1, agent.prior)
    q = first_q(mdp)
    for _ in range(int(30 / (1 - mdp.gamma))):
        q = first_q(mdp, pay + mdp.gamma * (prior + counts[0]) / (prior * S + tries) @ q.max(1))
    return q, (prior + counts.sum(0)) / (prior * S + tries), pay


def assert_drawn_from(draws, probabilities):
    """By a chi-square test. What has no chance must never be drawn."""
    counts, possible = np.bincount(draws, minlength=len(probabilities)), np.asarray(probabilities) > 0
    assert not counts[~possible].any()
    if possible.sum() > 1:
        assert stats.chisquare(counts[possible], np.asarray(probabilities)[possible] * len(draws)).pvalue > 1e-4


def assert_same_run(a, b, rows=slice(None)):
    """`a` has the bits of these rows of `b`."""
    np.testing.assert_array_equal(a.total_reward, b.total_reward[rows])
    if a.q is not None:
        np.testing.assert_array_equal(a.q, b.q[rows])
    for name, curve in a.curves.items():
        np.testing.assert_array_equal(curve.x, b.curves[name].x)
        np.testing.assert_array_equal(curve.values, b.curves[name].values[rows], err_msg=str(name))
