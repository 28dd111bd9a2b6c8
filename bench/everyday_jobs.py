"""A job for each function that the other benchmarks leave out, on a tiny and on a large input.

A job builds its input, and gives fastq's call and a peer's. Those that start from arrays include building the model.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import fastq as fq
from bench import everyday_peers as peers
from bench.world_peers import ALPHA, EPSILON, GAMMA

AGENT = fq.QLearning(alpha=ALPHA, explore=fq.EpsilonGreedy(EPSILON))
ARRIVALS = np.array([0.35, 0.35, 0.2, 0.1])
DISCOUNT = 0.97
HORIZON = 40
LOOP = "Numba loop"


class Race(NamedTuple):
    ours: Callable
    peer: Callable
    against: str
    agree: Callable | None = None  # asserts, given both answers


JOBS = {}


def job(tiny, large):
    def register(function):
        JOBS[function.__name__.replace("_", " ")] = {"tiny": partial(function, tiny), "large": partial(function, large)}
        return function

    return register


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-5)


def same_mean(ours, theirs):
    assert abs(ours.mean() - theirs.mean()) <= 5 * np.sqrt((ours.var() + theirs.var()) / len(ours)) + 1e-9


def network(n_states, n_actions=5, branching=4):
    """T and R of a small-world graph: most moves are to neighbours on a ring, and one in ten is to anywhere."""
    rng = np.random.default_rng(n_states)
    shape = n_states, n_actions, branching
    near = (np.arange(n_states)[:, None, None] + rng.integers(-8, 9, shape)) % n_states
    successors = np.where(rng.random(shape) < 0.1, rng.integers(n_states, size=shape), near)
    successors[..., 0] = np.roll(np.arange(n_states), -1)[:, None]  # so that every policy reaches every state
    chances = rng.dirichlet(np.ones(branching), shape[:2])
    rows = np.arange(0, chances.size + 1, branching)
    T = sp.csr_matrix((chances.ravel(), successors.ravel(), rows), (n_states * n_actions, n_states))
    T.sum_duplicates()
    return T, rng.normal(size=shape[:2])


def network_and_policy(n_states):
    T, R = network(n_states)
    return T, R, fq.MDP(T, R, gamma=DISCOUNT), np.random.default_rng(0).integers(5, size=n_states)


class Junction(fq.World):
    """A traffic light. Three cars pass on green, and none while it switches."""

    room: int = 10
    actions = 2
    gamma = GAMMA

    @property
    def states(self):
        return self.room, self.room, 2

    def reset(self, rng):
        return 0, 0, 0

    def step(self, state, switch, rng):
        north, east, green = state
        if switch:
            green = 1 - green
        elif green == 0:
            north = max(north - 3, 0)
        else:
            east = max(east - 3, 0)
        reward = -(north + east) / self.room
        north = min(north + rng.choice(4, p=ARRIVALS), self.room - 1)
        east = min(east + rng.choice(4, p=ARRIVALS), self.room - 1)
        return (north, east, green), reward, False


class Pendulum(fq.World):
    states = (25, 25)
    actions = 3
    gamma = GAMMA
    time_limit = 200

    def reset(self, rng):
        return rng.uniform(-np.pi, np.pi), 0.0

    def step(self, state, push, rng):
        angle, speed = state
        speed = min(max(speed + 0.75 * np.sin(angle) + 0.3 * (push - 1), -8), 8)
        angle = (angle + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi
        return (angle, speed), -angle * angle, False

    def observe(self, state):
        return fq.bin(state[0], -np.pi, np.pi, 25), fq.bin(state[1], -8, 8, 25)


class Nim(fq.World):
    """Take one to three of 21 stones. Whoever takes the last wins."""

    players = 2
    states = (22, 2)
    actions = 3
    gamma = 1.0

    def reset(self, rng):
        return 21, 0

    def turn(self, state):
        return state[1]

    def allowed(self, state, action, player):
        return action < max(state[0], 1)

    def step(self, state, action, rng):
        left = state[0] - action - 1
        prize = 0 if left > 0 else 1 - 2 * state[1]
        return (left, 1 - state[1]), (prize, -prize), left <= 0


# Models


@job(20, 200_000)
def from_outcomes(n_states):
    columns = network_and_policy(n_states)[2].outcomes()
    order = np.random.default_rng(0).permutation(len(columns["state"]))
    columns = {name: column[order] for name, column in columns.items()}

    def peer():
        pairs = columns["state"] * 5 + columns["action"]
        T = sp.csr_matrix((columns["probability"], (pairs, columns["next_state"])))
        return T, np.bincount(pairs, columns["probability"] * columns["reward"]).reshape(-1, 5)

    ours = partial(fq.MDP.from_outcomes, columns, gamma=DISCOUNT)
    return Race(ours, peer, "SciPy, with no checks", lambda mdp, arrays: close(mdp.rewards, arrays[1]))


@job(20, 200_000)
def replace_rewards(n_states):
    T, R, mdp, _ = network_and_policy(n_states)
    return Race(partial(mdp.replace, rewards=2 * R), partial(fq.MDP, T, 2 * R, gamma=DISCOUNT), "a new model")


@job(20, 200_000)
def replace_gamma_and_train(n_states):
    mdp = network_and_policy(n_states)[2]
    train = partial(fq.train, agent=AGENT, seeds=2, steps=1000)
    return Race(lambda: train(mdp.replace(gamma=0.5)), lambda: train(mdp), "training alone")


@job(4, 300)
def from_world(room):
    ours = partial(fq.MDP.from_world, Junction(room=room))
    return Race(ours, partial(peers.junction, room, ARRIVALS), "NumPy", lambda a, b: close(a.rewards, b[1]))


@job(20, 200_000)
def save_and_load_a_model(n_states):
    T, R, mdp, _ = network_and_policy(n_states)
    arrays = {"data": T.data, "indices": T.indices, "indptr": T.indptr, "R": R}
    return Race(partial(round_trip, mdp), partial(numpy_round_trip, arrays), "numpy.savez and load")


def round_trip(thing):
    with tempfile.TemporaryDirectory() as folder:
        thing.save(Path(folder, "saved.npz"))
        return fq.load(Path(folder, "saved.npz"))


def numpy_round_trip(arrays):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "saved.npz"), **arrays)
        with np.load(Path(folder, "saved.npz")) as saved:
            return dict(saved)


# Planning


@job(20, 100_000)
def soft_values(n_states):
    T, R = network(n_states)
    peer = partial(peers.soft_value_iteration, T, R, DISCOUNT, 0.3)
    return Race(lambda: fq.solve(fq.MDP(T, R, gamma=DISCOUNT), temperature=0.3).v, peer, "SciPy", close)


@job(20, 100_000)
def horizon_with_final_values(n_states):
    T, R = network(n_states)
    peer = partial(peers.backward_induction, T, R, 1, R[:, 0], HORIZON)

    def ours():
        return fq.solve(fq.MDP(T, R, gamma=1), horizon=HORIZON, final=R[:, 0]).v[:HORIZON]

    return Race(ours, peer, "SciPy", close)


@job(20, 100_000)
def evaluate_by_time(n_states):
    T, R, mdp, _ = network_and_policy(n_states)
    policy = np.random.default_rng(0).integers(5, size=(HORIZON, n_states))
    peer = partial(peers.backward_induction, T, R, DISCOUNT, np.zeros(n_states), HORIZON, policy)
    return Race(lambda: fq.evaluate(mdp, policy, horizon=HORIZON, by_time=True)[:HORIZON], peer, "SciPy", close)


@job(20, 100_000)
def must_end_with_terminal_values(n_states):
    T, R = network(n_states)
    costs = -abs(R)
    is_exit = np.arange(n_states) % 500 == 0

    def ours():
        mdp = fq.MDP(T, costs, gamma=1, terminal=is_exit, terminal_values=5.0)
        return fq.solve(mdp, must_end=True).v

    def peer():
        v = np.zeros(n_states)
        while True:
            old = v
            v = np.where(is_exit, 5.0, np.ascontiguousarray(peers.backup(T, costs, 1, v).T).max(0))
            if abs(v - old).max() < 1e-8:
                return v

    return Race(ours, peer, "value iteration in SciPy", close)


@job(20, 200_000)
def stationary(n_states):
    T, R, mdp, policy = network_and_policy(n_states)

    def peer():
        return peers.power_iteration(peers.chain_of(T, R, policy)[0])

    return Race(lambda: mdp.under(policy).stationary(), peer, "power iteration in SciPy", close)


@job(20, 200_000)
def occupancy(n_states):
    T, R, mdp, policy = network_and_policy(n_states)

    def peer():
        return peers.discounted_sum(peers.chain_of(T, R, policy)[0].T, DISCOUNT, mdp.start)

    return Race(lambda: mdp.under(policy).occupancy(), peer, "SciPy's BiCGSTAB", close)


@job((20, 2, 100), (50_000, 1000, 10_000))
def simulate(size):
    n_states, seeds, steps = size
    T, R, mdp, policy = network_and_policy(n_states)

    def peer():
        P, rewards = peers.chain_of(T, R, policy)
        return peers.sample_paths(P.indptr, P.indices, P.data, rewards, seeds, steps)[1].sum(1)

    return Race(lambda: mdp.under(policy).simulate(seeds=seeds, steps=steps).rewards.sum(1), peer, LOOP)


@job(4, 300)
def solve_a_world(room):
    def peer():
        return peers.modified_policy_iteration(*peers.junction(room, ARRIVALS), GAMMA)

    return Race(lambda: fq.solve(Junction(room=room)).v, peer, "NumPy and SciPy", close)


@job(4, 300)
def evaluate_in_a_world(room):
    policy = np.random.default_rng(0).integers(2, size=2 * room**2)

    def peer():
        P, rewards = peers.chain_of(*peers.junction(room, ARRIVALS), policy)
        return peers.discounted_sum(P, GAMMA, rewards)

    return Race(partial(fq.evaluate, Junction(room=room), policy), peer, "NumPy and BiCGSTAB", close)


@job(4, 300)
def one_sweep_of_a_world(room):
    v = np.random.default_rng(0).random(2 * room**2)

    def peer():
        return peers.backup(*peers.junction(room, ARRIVALS), GAMMA, v).max(1)

    return Race(partial(fq.bellman, Junction(room=room), v), peer, "NumPy and SciPy")


@job(4, 150)
def average_reward_of_a_world(room):
    def peer():
        return peers.relative_value_iteration(*peers.junction(room, ARRIVALS), 1e-9)

    return Race(lambda: fq.solve_average(Junction(room=room)).gain, peer, "NumPy and SciPy", close)


# Learning

TINY_RUN = {"seeds": 8, "steps": 2000}
LARGE_RUN = {"seeds": 500, "steps": 60_000}


def total_reward(*arguments, **size):
    result = fq.train(*arguments, **size)
    return getattr(result, "players", [result])[0].total_reward


@job(TINY_RUN, LARGE_RUN)
def learn_in_a_discrete_world(size):
    peer = partial(peers.junction_learning, 30, ARRIVALS.cumsum(), *size.values())
    return Race(partial(total_reward, Junction(room=30), AGENT, **size), peer, LOOP, same_mean)


@job(TINY_RUN, LARGE_RUN)
def learn_in_a_continuous_world(size):
    peer = partial(peers.pendulum_learning, 25, *size.values())
    return Race(partial(total_reward, Pendulum(), AGENT, **size), peer, LOOP, same_mean)


@job(TINY_RUN, LARGE_RUN)
def learn_a_game_with_turns(size):
    peer = partial(peers.nim_learning, 21, *size.values())
    return Race(partial(total_reward, Nim(), AGENT, **size), peer, LOOP, same_mean)


def markov_game(n_states, n_actions=4, branching=3):
    rng = np.random.default_rng(0)
    shape = n_states, n_actions, n_actions, branching
    successors = rng.integers(n_states, size=shape)
    chances = rng.dirichlet(np.ones(branching), shape[:3])
    T = sp.csr_matrix((chances.ravel(), successors.ravel(), np.arange(0, chances.size + 1, branching)))
    rewards = rng.random((*shape[:3], 2))
    return fq.Game(T, rewards, gamma=GAMMA), (successors, chances.cumsum(3), rewards)


@job(TINY_RUN, LARGE_RUN)
def learn_a_Markov_game(size):
    game, arrays = markov_game(200)
    peer = partial(peers.markov_game_learning, *arrays, *size.values())
    return Race(partial(total_reward, game, AGENT, **size), peer, LOOP, same_mean)


def option(size, **options):
    train = partial(fq.train, Junction(room=30), AGENT, **size)
    return Race(partial(train, **options), train, "the run without it")


@job(TINY_RUN, LARGE_RUN)
def until_stable(size):
    return option(size, until=fq.Stable(size["steps"]))


@job(TINY_RUN, LARGE_RUN)
def max_states(size):
    return option(size, max_states=1800)


@job(TINY_RUN, LARGE_RUN)
def max_states_to_spare(size):
    return option(size, max_states=100_000)


@job(TINY_RUN, LARGE_RUN)
def record_a_measure(size):
    return option(size, record=[fq.Measure("first value", lambda agents: agents.q[:, 0, 0])])


@job(TINY_RUN, LARGE_RUN)
def a_world_for_each_seed(size):
    worlds = [Junction(room=30) for _ in range(size["seeds"])]
    return Race(partial(fq.train, worlds, AGENT, **size), partial(fq.train, worlds[0], AGENT, **size), "one world")


def after_training(size, call, model=None, agent=AGENT):
    """Each turn has a new result, which has nothing cached."""
    train = partial(fq.train, model or Junction(room=30), agent, **size)
    return Race(lambda: call(train()), train, "the training alone")


@job(TINY_RUN, LARGE_RUN)
def probabilities(size):
    return after_training(size, lambda result: result.probabilities, agent=fq.ActorCritic())


@job(TINY_RUN, LARGE_RUN)
def trajectory(size):
    return after_training(size, lambda result: result.trajectory(1))


@job(TINY_RUN, LARGE_RUN)
def resume(size):
    return after_training(size, lambda result: result.resume(steps=size["steps"] // 100))


@job(TINY_RUN, LARGE_RUN)
def save_and_load_a_result(size):
    result = fq.train(Junction(room=30), AGENT, **size)
    arrays = {name: curve.values for name, curve in result.curves.items()} | {"q": result.q}
    return Race(partial(round_trip, result), partial(numpy_round_trip, arrays), "numpy.savez and load")


@job(TINY_RUN, LARGE_RUN)
def long_run_of_a_game(size):
    return after_training(size, lambda result: result.long_run(), markov_game(200)[0])


@job(TINY_RUN, LARGE_RUN)
def best_response_gaps(size):
    return after_training(size, lambda result: result.best_response_gaps(), markov_game(200)[0])


@job(TINY_RUN, LARGE_RUN)
def analyses_of_a_game_with_turns(size):
    return after_training(size, lambda x: (x.long_run(), x.best_response_gaps(), x.cycle_lengths(), x.play(100)), Nim())


@job(10, 50_000)
def faced_by(n_states):
    game, (successors, edges, rewards) = markov_game(n_states)
    policy = np.random.default_rng(0).integers(4, size=n_states)

    def peer():
        chosen = np.arange(n_states), slice(None), policy
        chances = np.diff(edges[chosen], prepend=0)
        T = sp.csr_matrix((chances.ravel(), successors[chosen].ravel(), np.arange(0, chances.size + 1, 3)))
        return fq.MDP(T, rewards[chosen][..., 0], gamma=GAMMA)

    return Race(partial(game.faced_by, 0, [policy]), peer, "NumPy and MDP", lambda a, b: close(a.rewards, b.rewards))


@job(4, 4096)
def step_a_vector_env(copies):
    world = Junction(room=30)
    actions = np.random.default_rng(0).integers(2, size=(100, copies))

    def stepping(model):
        env = fq.VectorEnv(model, copies)
        env.reset(seed=0)
        return lambda: [env.step(row) for row in actions]

    return Race(stepping(world), stepping(fq.MDP.from_world(world)), "its MDP")


# Statistics


def suite_sweep(n_tasks, seeds):
    tasks = {f"task {i}": fq.MDP(*network(30 + 20 * i), gamma=DISCOUNT) for i in range(n_tasks)}
    return partial(fq.sweep, tasks, fq.grid(fq.QLearning, alpha=[0.05, 0.1, 0.3, 0.5]), seeds=seeds, steps=20_000)


@job((2, 10), (20, 200))
def sweep_and_score_a_suite(size):
    sweep = suite_sweep(*size)
    return Race(lambda: sweep().scores(), sweep, "the sweep alone")


@job((2, 10), (20, 200))
def aggregate(size):
    suite = suite_sweep(*size)()

    def agree(ours, theirs):
        close([ours[label].mean for label in ours], [mean for mean, _, _ in theirs])

    return Race(suite.aggregate, lambda: [peers.bootstrapped_iqm(x) for x in suite.scores().values()], "NumPy", agree)


@job((2, 10), (20, 200))
def plot_profile(size):
    from matplotlib.figure import Figure

    suite = suite_sweep(*size)()
    return Race(lambda: suite.plot_profile(ax=Figure().subplots()), lambda: Figure().subplots().plot([]), "empty axes")


@job(10, 1_000_000)
def compare_arrays(n_seeds):
    from scipy import stats

    a, b = np.random.default_rng(0).normal(size=(2, n_seeds))
    return Race(partial(fq.compare, a, b), lambda: stats.ttest_rel(a, b).confidence_interval(), "SciPy")
