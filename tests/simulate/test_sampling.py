"""What the world and the ways of exploring draw, by chi-square tests."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastq as fq
from fastq.simulate.alias import build_tables
from tests.agents.reference import assert_drawn_from, chances, random_model


def wander(mdp, steps=60_000):
    return fq.train(mdp, fq.QLearning(explore=fq.Uniform()), steps=steps).trajectory(0)


def one_wide_row():
    rng, transitions = np.random.default_rng(0), np.roll(np.eye(100), 1, axis=1)[:, None].repeat(2, 1)
    transitions[0, 0], transitions[1:, 1] = rng.dirichlet(np.full(100, 20)), np.eye(100)[0]
    return fq.MDP(transitions, rng.random((100, 2, 100)), gamma=0.9)


def dense():
    rng = np.random.default_rng(0)
    return fq.MDP(rng.dirichlet(np.full(7, 3), (7, 2)), rng.random((7, 2)), gamma=0.9)


@pytest.mark.parametrize("build", [random_model, one_wide_row, dense, fq.envs.frozen_lake, fq.envs.grid_2x3])
def test_outcomes_follow_the_model(build):
    mdp = build()
    run, table = wander(mdp), mdp.outcomes()
    for s, a in np.argwhere(mdp.allowed & np.isin(np.arange(mdp.n_states), run.states)[:, None]):
        rows, taken = (table.state == s) & (table.action == a), (run.states == s) & (run.actions == a)
        matches = run.next_states[taken, None] == table.next_state[rows]
        matches &= np.isclose(run.rewards[taken, None], table.reward[rows], rtol=1e-14, atol=0)
        matches &= run.terminated[taken, None] == (table.terminated | mdp.terminal[table.next_state])[rows]
        assert matches.any(1).all()
        first_alike = matches.argmax(1)[matches.argmax(0)]  # a model may list one outcome twice
        assert_drawn_from(matches.argmax(1), np.bincount(first_alike, table.probability[rows]))


@given(st.lists(st.lists(st.sampled_from([1e-12, 1e-3, 0.1, 1, 1, 3, 7]), min_size=2, max_size=9), min_size=1))
def test_alias_slots_add_up_to_the_chances(rows):
    rows = [np.divide(row, sum(row)) for row in rows]
    offsets, values = np.cumsum([0, *map(len, rows)]), np.concatenate([np.arange(len(x), dtype="i4") for x in rows])
    tables = build_tables(offsets, np.concatenate(rows), values, np.ones(len(rows), bool))
    for row, slots in zip(rows, tables.slots[:-1].reshape(len(rows), -1, 3), strict=True):
        own = slots[:, 0].astype(np.uint32) / 2**32
        mass = np.bincount(slots[:, 1:].T.ravel(), np.append(own, 1 - own), len(row))
        np.testing.assert_allclose(mass / len(slots), row, atol=2**-31)


def test_starts_and_observations():
    start, seen = np.array([0.5, 0, 0.1, 0.15, 0, 0.25]), np.random.default_rng(0).dirichlet([3, 3, 3], 6)
    seen[0] = 0.3, 0, 0.7
    run = wander(random_model(start=start, observations=seen))
    over = (run.terminated | run.truncated)[:-1]
    assert_drawn_from(run.states[1:][over], start)
    assert (run.states[1:] == run.next_states[:-1])[~over].all()
    for state in range(6):
        assert_drawn_from(run.observations[run.states == state], seen[state])


def test_reward_noise():
    means, deviations = np.array([1, -2, 5]), np.array([0.5, 3, 0])
    run = wander(fq.envs.bandit(means, deviations))
    for arm in 0, 1:
        assert stats.kstest((run.rewards[run.actions == arm] - means[arm]) / deviations[arm], "norm").pvalue > 1e-3
    assert (run.rewards[run.actions == 2] == 5).all()


def test_both_rewards_of_one_successor_are_sampled():
    run = wander(fq.MDP.from_gymnasium("CliffWalking-v1", is_slippery=True, gamma=0.9))
    assert set(run.rewards[(run.states == 36) & (run.actions == 0) & (run.next_states == 36)]) == {-1, -100}


def actions_taken(explore, row, steps=20_000, seeds=1, dtype="float64"):
    """[seeds, steps] actions of agents whose values stay at `row`. Each arm pays its own number."""
    mdp = fq.envs.bandit(np.arange(len(row)), 0).replace(allowed=np.isfinite([row]))
    agent = fq.QLearning(alpha=0, q0=np.array([row]), explore=explore)
    return fq.train(mdp, agent, seeds=seeds, steps=steps, points=steps, dtype=dtype).curves["reward"].values.astype(int)


SHORT, LONG = np.array([1, -np.inf, 0.5, 1, -1]), np.resize([0, 1, -np.inf, 0.5, 1, -1, 0.25], 71)


@pytest.mark.parametrize(("row", "dtype"), [(SHORT, "float64"), (LONG, "float32")], ids=["short", "long"])
@pytest.mark.parametrize(
    "explore",
    [fq.Uniform(), fq.Greedy(), *map(fq.EpsilonGreedy, (0, 0.3, 1)), *map(fq.Boltzmann, (0, 1e-30, 0.8, 1e30))],
    ids=repr,
)
def test_chances_of_each_action(explore, row, dtype):
    assert_drawn_from(actions_taken(explore, row, dtype=dtype)[0], chances(explore, row, None))


def test_a_rare_exploration_is_still_uniform():
    actions = actions_taken(fq.EpsilonGreedy(0.001), SHORT, steps=2_000_000)[0]
    assert_drawn_from(actions, chances(fq.EpsilonGreedy(0.001), SHORT, None))


def test_ties_do_not_favour_the_first_action():
    assert_drawn_from(actions_taken(fq.Greedy(), np.zeros(4), steps=1, seeds=8000)[:, 0], [0.25] * 4)


@pytest.mark.parametrize("row", [SHORT, LONG], ids=["short", "long"])
def test_ucb_takes_a_best_score(row):
    tries = np.zeros(len(row))
    for action in actions_taken(fq.UCB(1.5), row, steps=500)[0]:
        assert chances(fq.UCB(1.5), row, tries)[action] > 0
        tries[action] += 1


@pytest.mark.parametrize(
    ("explore", "at"),
    [
        (fq.EpsilonGreedy(fq.Linear(1, 0, 4)), lambda t: fq.EpsilonGreedy(max(0, 1 - t / 4))),
        (fq.EpsilonGreedy(fq.VisitDecay(0.5)), lambda t: fq.EpsilonGreedy((t + 1) ** -0.5)),
        (fq.Boltzmann(fq.Exponential(4, 0.5, 3)), lambda t: fq.Boltzmann(max(0.5, 4 / 2**t))),
        (fq.ExploreThenCommit(2), lambda t: fq.Uniform() if t < 2 else fq.Greedy()),
    ],
    ids=["linear", "visits", "exponential", "commit"],
)
def test_exploration_follows_its_schedule(explore, at):
    for t, actions in enumerate(actions_taken(explore, SHORT, steps=6, seeds=10_000).T):
        assert_drawn_from(actions, chances(at(t), SHORT, None))


def test_neighbouring_seeds_are_uncorrelated_at_small_lags():
    agent = fq.QLearning(explore=fq.Uniform())
    for mdp in fq.envs.bandit([0], 1), fq.envs.bandit([-1, 1], 0):
        rewards = fq.train(mdp, agent, seeds=10_000, steps=24).curves["reward"].values
        for apart, lag in np.ndindex(5, 17):
            products = rewards[:-4, 8:16] * rewards[apart:][:9996, lag : lag + 8]
            assert (apart, lag) == (0, 8) or abs(products.mean()) < 4.5 / products.size**0.5


def test_two_agents_with_one_seed_meet_the_same_luck():
    mdp, agents = fq.envs.bandit([0, 0]), (fq.QLearning(explore=fq.Uniform()), fq.DoubleQ())
    np.testing.assert_array_equal(*(fq.train(mdp, agent, steps=100).total_reward for agent in agents))
