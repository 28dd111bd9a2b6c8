"""The model-based agents and their components, beside plain Python and published figures."""

import gc
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fastq as fq
from tests.agents import reference
from tests.agents.reference import random_model, steps_of

RIVER = fq.envs.river_swim(variant="osband")
EPISODIC = random_model(masked=True)
ENDLESS = EPISODIC.replace(time_limit=None)
WIDE_UCRL2 = fq.UCRL2(r_min=-3, r_max=3)
CASES = {
    "sweeping": (EPISODIC, fq.PrioritizedSweeping()),
    "r-max": (EPISODIC, fq.RMax(r_max=3)),
    "no prior": (EPISODIC, fq.ModelBased(prior=0)),
    "psrl, episodes": (EPISODIC, fq.PSRL()),
    "psrl": (ENDLESS, fq.PSRL()),
    "ucrl2, episodes": (EPISODIC, WIDE_UCRL2),
    "ucrl2": (ENDLESS, WIDE_UCRL2),
}


def train_one(mdp, agent, steps):
    result = fq.train(mdp, agent, steps=steps)
    return result, steps_of(result.trajectory(0))


def tally(mdp, steps):
    """Counts [S, A, S + 1], with terminations last, and mean rewards."""
    counts = np.zeros((mdp.n_states, mdp.n_actions, mdp.n_states + 1))
    paid = np.zeros(counts.shape[:2])
    for state, action, reward, next_state, terminated, _ in steps:
        counts[state, action, -1 if terminated else next_state] += 1
        paid[state, action] += reward
    return counts, paid / np.maximum(counts.sum(2), 1)


def ring(n_states, gamma):
    """Every policy that keeps one direction is periodic."""
    next_states = (np.arange(n_states)[:, None] + [1, -1]) % n_states
    rewards = np.random.default_rng(0).random((n_states, 2)) * [1, 0.2]
    return fq.MDP.deterministic(next_states, rewards, gamma=gamma, start=0)


@pytest.mark.parametrize("name", CASES)
def test_a_seed_runs_the_same_alone_among_others_and_through_a_file(name, tmp_path):
    mdp, agent = CASES[name]
    together = fq.train(mdp, agent, seeds=4, steps=500, threads=1)
    fq.train(mdp, agent, seeds=[2], steps=203).save(tmp_path / "run.npz")
    alone = fq.load(tmp_path / "run.npz").resume(297)
    assert_array_equal(alone.q[0], together.q[2])
    assert alone.total_reward[0] == together.total_reward[2]
    assert_array_equal(np.isfinite(alone.q[0]), mdp.allowed)


@pytest.mark.parametrize(("alpha", "threshold"), [(0.8, 1e-4), (0.3, 0.05)])  # at 1, priorities tie
def test_prioritized_sweeping(alpha, threshold):
    result, steps = train_one(EPISODIC, fq.PrioritizedSweeping(alpha, threshold=threshold), 300)
    q, model, queue = reference.first_q(EPISODIC), {}, {}

    def error(pair):
        reward, next_state, terminated = model[pair]
        return reward + (0 if terminated else 0.9 * q[next_state].max()) - q[pair]

    def consider(pair):
        if abs(error(pair)) > threshold:
            queue[pair] = max(queue.get(pair, 0), abs(error(pair)))

    for state, action, *outcome, _ in steps:
        model[state, action] = outcome
        consider((state, action))
        for _ in range(5):
            if queue:
                del queue[top := max(queue, key=queue.get)]
                q[top] += alpha * error(top)
                for pair in (x for x, (_, after, ended) in model.items() if after == top[0] and not ended):
                    consider(pair)
    assert_allclose(result.q[0], q, atol=1e-12)


class Sorter(fq.Agent):
    """Pushes items at random, keeps their priorities in a plain table too, and counts the pops that disagree."""

    push_chance: float = 0.5
    queue = fq.PriorityQueue(13)
    waiting = fq.Table(shape=13)
    pops = fq.Scalar(dtype=int)
    mistakes = fq.Scalar(dtype=int)

    def update(self, q, step):
        if step.rng.bernoulli(self.push_chance):
            item = step.rng.integers(13)
            priority = step.rng.integers(1, 9)
            self.queue.push(item, priority)
            self.waiting[item] = max(self.waiting[item], priority)
        elif self.waiting.max() > 0:
            item = self.queue.pop()
            self.pops += 1
            self.mistakes += self.waiting[item] != self.waiting.max()
            self.waiting[item] = 0
        self.mistakes += self.queue.count != (self.waiting > 0).sum()


@pytest.mark.parametrize("push_chance", [0.4, 0.9])
def test_the_queue_gives_the_highest_priority_first(push_chance):
    tables = fq.train(RIVER, Sorter(push_chance), seeds=8, steps=3000, threads=1).tables
    assert tables["pops"].min() > 200 and not tables["mistakes"].any()


@pytest.mark.parametrize(("known", "length"), [(10, 3), (10, 150), (2, 15), (1, 12), (2, 40), (5, 2000)])
def test_r_max(known, length):
    result, steps = train_one(EPISODIC, fq.RMax(known, r_max=3), length)
    pairs = [step[:2] for step in steps]
    counts, rewards = tally(EPISODIC, [x for i, x in enumerate(steps) if pairs[:i].count(x[:2]) < known])
    q = reference.first_q(EPISODIC)
    for _ in range(300):
        q = np.where(counts.sum(2) < known, 30, rewards + 0.9 * counts[..., :-1] @ q.max(1) / known)
        q[~EPISODIC.allowed] = -np.inf
    assert_allclose(result.q[0], q, atol=1e-6, rtol=0)
    tried = counts.sum(2) > 0
    assert_allclose(result.model(0).rewards[tried], rewards[tried], atol=1e-12)


def test_r_max_explores_where_every_step_costs():
    costs = fq.MDP.from_successors(
        np.zeros((1, 2, 1)), np.ones((1, 2, 1)), [[[-3], [-2]]], terminated=np.ones((1, 2, 1), bool), gamma=0.9
    )
    assert (fq.train(costs, fq.RMax(1, r_max=-1), seeds=8, steps=2, threads=1).q == [-3, -2]).all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    n_outcomes=st.integers(1, 2),
    gamma=st.sampled_from([0.9, 0.999, 0.99999]),
    prior=st.sampled_from([0, 1e-9, 1e-3]),
    length=st.integers(1, 600),
)
def test_model_based_finds_its_estimates_values_with_little_prior(seed, n_outcomes, gamma, prior, length):
    rng = np.random.default_rng(seed)
    shape = 12, 2, n_outcomes
    outcomes = rng.integers(0, 12, shape), np.full(shape, 1 / n_outcomes), rng.normal(size=shape) * (1 - gamma)
    mdp = fq.MDP.from_successors(*outcomes, gamma=gamma, time_limit=9, terminal=())
    result = fq.train(mdp, fq.ModelBased(prior, explore=fq.Uniform()), steps=length)
    assert_allclose(result.q[0], fq.solve(result.model(0), tol=1e-8).q, atol=1e-6, rtol=0)


@pytest.mark.parametrize("mdp", [ring(30, 0.9), RIVER, fq.envs.garnet(30, 2, 3)], ids=["ring", "river", "garnet"])
def test_model_based_without_a_prior_takes_no_longer_as_gamma_nears_1(mdp):
    def seconds(gamma):
        began = time.process_time()
        fq.train(mdp, fq.ModelBased(0, gamma=gamma, explore=fq.Uniform()), steps=2000)
        return time.process_time() - began

    assert min(seconds(1 - 1e-6) for _ in range(2)) < 10 * min(seconds(0.9) for _ in range(2))


@pytest.mark.parametrize("prior", [0, 0.1])
def test_model_based_ends_where_rounding_outweighs_the_tolerance(prior):
    result = fq.train(fq.envs.river_swim(), fq.ModelBased(prior, gamma=0.999), steps=300)
    assert_allclose(result.q[0], fq.solve(result.model(0)).q, rtol=1e-9)


def test_a_small_prior_is_planned_for_in_its_own_way_beside_a_large_one():
    study = fq.sweep(EPISODIC, [fq.ModelBased(1), fq.ModelBased(0)], steps=300, threads=1, keep_q=True)
    assert [result._population.memory["table planner.search.rank"].any() for result in study] == [False, True]


def test_model_based_hears_ctrl_c_while_it_plans():
    mdp = ring(3, 1 - 1e-7)
    fq.train(mdp, fq.ModelBased(replan_every=10**6), steps=1)
    began = time.perf_counter()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it
    gc.disable()  # Hypothesis has a callback there, which would swallow the interrupt
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        fq.train(mdp, fq.ModelBased(replan_every=10**6), steps=10**9)
    gc.enable()
    signal.signal(signal.SIGINT, previous)
    assert time.perf_counter() - began < 3


def test_a_released_run_without_a_prior_resumes_and_says_why_it_cannot_replay():
    result = fq.load(Path(__file__).parents[1] / "released" / "no_prior.npz")
    longer = result.resume(50)
    assert_allclose(longer.q[0], fq.solve(longer.model(0), tol=1e-9).q, atol=1e-6, rtol=0)
    with pytest.raises(ValueError, match="earlier fastq, which planned by another method"):
        result.trajectory(0)


def last_plan_of_ucrl2(mdp, steps):
    """How many steps came before it."""
    tries = np.zeros(mdp.allowed.shape)
    planned, at = tries.copy(), 0
    for t, (state, action, *_, terminated, truncated) in enumerate(steps[:-1], 1):
        tries[state, action] += 1
        if (tries >= np.maximum(2 * planned, 1)).any() and (terminated or truncated or not mdp.time_limit):
            planned, at = tries.copy(), t
    return at


def optimistic_backup(mdp, steps, span):
    """Q as a function of the outcomes' values, with the best chances found by linear programming."""
    counts, rewards = tally(mdp, steps)
    n, t = np.maximum(counts.sum(2), 1), len(steps) + 1
    rewards = rewards + span * np.sqrt(7 * np.log(2 * n.size * t / 0.05) / (2 * n))
    radii = np.sqrt(14 * mdp.n_states * np.log(2 * mdp.n_actions * t / 0.05) / n)

    def backup(values):
        q, ones = reference.first_q(mdp), np.ones(len(values))
        for pair in zip(*mdp.allowed.nonzero(), strict=True):
            chances = counts[pair] / n[pair]
            bounds = [(0, None)] * len(values) + [(0, chance) for chance in chances]  # of what is added, and taken
            limits = [np.r_[ones, ones]], [radii[pair]], [np.r_[ones, -ones]], [0], bounds
            q[pair] = rewards[pair] + chances @ values - optimize.linprog(np.r_[-values, values], *limits).fun
        return q

    return backup


def test_ucrl2_plans_for_the_time_limit():
    result, steps = train_one(EPISODIC, WIDE_UCRL2, 30_000)
    backup = optimistic_backup(EPISODIC, steps[: last_plan_of_ucrl2(EPISODIC, steps)], span=6)
    q = np.zeros(EPISODIC.allowed.shape)
    for _ in range(EPISODIC.time_limit):
        q = backup(np.append(q.max(1), 0))
    assert_allclose(result.q[0], q, atol=1e-6)


def test_ucrl2_plans_for_the_average_reward_and_restarts_at_an_ending():
    result, steps = train_one(ENDLESS, WIDE_UCRL2, 30_000)
    at = last_plan_of_ucrl2(ENDLESS, steps)
    starts = [steps[0][0]] + [steps[t + 1][0] for t in range(at) if steps[t][4]]
    v = result.q[0].max(1)
    q = optimistic_backup(ENDLESS, steps[:at], span=6)(np.append(v, v[starts].mean()))
    assert np.ptp(q[ENDLESS.allowed] - result.q[0][ENDLESS.allowed]) < 6 / np.sqrt(at)


def test_ucrl2_gives_up_on_states_that_cannot_be_reached():
    exit_pays = fq.MDP.deterministic([[0, 1], [1, 1]], [[0, 0.5], [0, 0]], gamma=1, start=0, terminal=1)
    assert fq.train(exit_pays, fq.UCRL2(), steps=200_000).total_reward[0] > 0.95 * 0.5 * 200_000


def psrl_in_numpy(mdp, n_seeds, n_steps, prior=None, reward_mean=1, reward_variance=1, reward_count=1):
    """Each seed's last plan and total reward, in a model with a time limit and no other ending."""
    rng, seeds = np.random.default_rng(0), np.arange(n_seeds)
    counts = np.zeros((n_seeds, *mdp.transitions.shape))
    sums, squares = np.zeros((2, *counts.shape[:3]))
    for _ in range(n_steps // mdp.time_limit):
        chances = rng.gamma(counts + (prior or 1 / mdp.n_states))
        chances /= chances.sum(3, keepdims=True)
        n = counts.sum(3) + reward_count
        mean = (sums + reward_count * reward_mean) / n
        rate = reward_variance + (squares + reward_count * reward_mean**2 - n * mean**2) / 2
        rewards = rng.normal(mean, np.sqrt(rate / rng.gamma(1 + counts.sum(3) / 2) / n))
        plans = [np.zeros(rewards.shape)]
        for _ in range(mdp.time_limit):
            plans.append(rewards + np.einsum("nsat,nt->nsa", chances, plans[-1].max(2)))
        state = np.zeros(n_seeds, int)
        for q in plans[:0:-1]:
            action = q[seeds, state].argmax(1)
            next_state = (rng.random((n_seeds, 1)) > mdp.transitions[state, action].cumsum(1)).sum(1)
            counts[seeds, state, action, next_state] += 1
            sums[seeds, state, action] += mdp.rewards[state, action]
            squares[seeds, state, action] += mdp.rewards[state, action] ** 2
            state = next_state
    return plans[-1], sums.sum((1, 2))


@pytest.mark.parametrize(
    ("n_states", "priors"),
    [(6, {}), (17, {}), (6, {"prior": 2, "reward_mean": -1, "reward_variance": 0.1, "reward_count": 3})],
)
def test_psrl_plans_and_earns_as_plain_numpy_does(n_states, priors):
    mdp = fq.envs.river_swim(n_states, variant="osband").replace(time_limit=20)
    result = fq.train(mdp, fq.PSRL(**priors), seeds=1500, steps=200, threads=1)
    q, earned = psrl_in_numpy(mdp, 1500, 200, **priors)
    samples = zip([result.total_reward, *result.q.reshape(1500, -1).T], [earned, *q.reshape(1500, -1).T], strict=True)
    assert min(stats.ks_2samp(ours.round(9), theirs.round(9)).pvalue for ours, theirs in samples) > 1e-4


@pytest.mark.parametrize(
    ("agent", "time_limit", "regret", "within"),
    [(fq.PSRL(), 20, 56, 15), (fq.PSRL(), None, 90, 25), (fq.UCRL2(), 20, 1661, 30), (fq.UCRL2(), None, 4249, 30)],
)
def test_regret_on_river_swim(agent, time_limit, regret, within):
    mdp = RIVER.replace(time_limit=time_limit)
    result = fq.train(mdp, agent, seeds=256, steps=10_000, record=["regret"], threads=1)
    assert result.final("regret").mean() == pytest.approx(regret, abs=within)


def test_psrl_earns_the_best_average_reward_where_episodes_end():
    result = fq.train(ENDLESS, fq.PSRL(), seeds=4, steps=100_000, record=["regret"], threads=1)
    assert (abs(result.final("regret")) < 0.02 * 100_000).all()


@pytest.mark.parametrize("agent", [fq.PSRL(), fq.PSRL(prior=1e-12), fq.UCRL2()], ids=repr)
@pytest.mark.parametrize("is_periodic", [True, False])
def test_planning_for_the_average_reward_ends_in_any_model(agent, is_periodic):
    traps = fq.MDP.deterministic(np.maximum(np.arange(6)[:, None], [1, 2]), np.linspace(0.1, 1, 6), gamma=0.9)
    periodic = ring(6, 0.9).replace(start=traps.start)  # so that the two share their kernels
    result = fq.train(periodic if is_periodic else traps, agent, steps=5000)
    assert np.isfinite(result.q).all() and np.isfinite(result.total_reward).all()


@pytest.mark.parametrize("agent", [fq.PrioritizedSweeping(1), fq.RMax(1), fq.PSRL(), fq.UCRL2()], ids=repr)
def test_an_agent_takes_up_an_action_that_a_new_world_allows(agent):
    arms = fq.MDP.deterministic(np.zeros((1, 3)), [[0.3, 0.1, 0.9]], gamma=0.5, terminal=())
    result = fq.train(arms.replace(allowed=[[True, True, False]]), agent, steps=3000, dtype="float32")
    result = result.resume(3000, mdp=arms.replace(allowed=[[False, True, True]]))
    assert result.policy[0, 0] == 2 and result.curves["reward"].values[0, -5:].mean() > 0.7


@pytest.mark.parametrize("name", ["psrl", "ucrl2"])
def test_a_new_time_limit_brings_a_new_plan(name):
    result = fq.train(ENDLESS, CASES[name][1], steps=3000).resume(1, mdp=EPISODIC)
    longer = result.resume(1, mdp=EPISODIC.replace(time_limit=40))
    assert longer.q.max() > result.q.max() > 0 >= longer.resume(1, mdp=ENDLESS).q.max(2).min()


@pytest.mark.parametrize(
    ("fitting", "too_narrow"),
    [
        (fq.RMax(r_max=5), {"more than r_max": fq.RMax(r_max=4.9)}),
        (fq.UCRL2(r_max=5), {"more than r_max": fq.UCRL2(r_max=4.9), "less than r_min": fq.UCRL2(r_min=0.1, r_max=5)}),
    ],
    ids=["r-max", "ucrl2"],
)
def test_a_reward_out_of_range_is_refused_where_rewards_are_not_listed(fitting, too_narrow):
    game = fq.Game.repeated([[0.0], [5.0]], memory=0, gamma=0.5)  # of one player, who tries both actions
    assert 0 < fq.train(game, fitting, steps=100).total_reward[0] < 500
    for message, agent in too_narrow.items():
        with pytest.raises(fq.RuleError, match=message):
            fq.train(game, agent, steps=100)


def test_counts_are_of_what_an_agent_sees():
    seen = np.array([0, 1, 0, 1, 2, 2])
    result, steps = train_one(random_model(observations=seen), fq.UCRL2(r_min=-3, r_max=3), 2000)
    states, actions, rewards, next_states, terminated, _ = map(np.array, zip(*steps, strict=True))
    expected = fq.MDP.from_experience(seen[states], actions, rewards, seen[next_states], terminated, gamma=0.9, prior=0)
    assert_allclose(result.model(0).transitions, expected.transitions, atol=1e-12)
    assert_allclose(result.model(0).rewards, expected.rewards, atol=1e-12)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: fq.train(fq.envs.river_swim(), fq.UCRL2(), steps=1), r"UCRL2\(r_min=0, r_max=10000\)"),
        (lambda: fq.train(fq.envs.bandit(std=5), fq.UCRL2(), steps=1), r"UCRL2\(r_min=0, r_max=5\)"),
        (lambda: fq.UCRL2(r_min=1), "r_min must be below r_max"),
        (lambda: fq.train(fq.envs.river_swim(), fq.RMax(), steps=1), r"RMax\(r_max=3000\)"),
        (lambda: fq.train(RIVER, fq.RMax(gamma=1), steps=1), "needs gamma < 1"),
        (lambda: fq.train(fq.envs.river_swim(300_000), fq.PSRL(), steps=1), "memory of one PSRL"),
        (lambda: fq.PrioritizedSweeping(planning_steps=0), "planning_steps"),
        (lambda: fq.PSRL(gamma=0.9), "gamma"),
        (lambda: fq.UCRL2(gamma=0.9), "gamma"),
        (lambda: fq.RMax(q0=1), "q0"),
    ],
)
def test_what_would_go_wrong_or_be_ignored_is_refused(attempt, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        attempt()
