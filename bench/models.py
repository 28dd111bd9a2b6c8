"""Seeded benchmark models as plain arrays, built without fastq."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Model(NamedTuple):
    """K outcomes for each state and action; the first four arrays are [S, A, K]."""

    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    starts: np.ndarray  # equally likely first states
    time_limit: int | None = None

    def matrices(self) -> tuple[sp.csr_matrix, np.ndarray]:
        """T as (S*A, S) and R as [S, A]. Terminal states must be absorbing."""
        S, A, K = self.next_states.shape
        rows = np.arange(0, S * A * K + 1, K)
        T = sp.csr_matrix((self.probabilities.ravel(), self.next_states.ravel(), rows), (S * A, S), copy=True)
        T.sum_duplicates()
        T.eliminate_zeros()
        return T, (self.probabilities * self.rewards).sum(2)


def continuing(next_states, probabilities, rewards) -> Model:
    shape = next_states.shape
    spread = [np.broadcast_to(x, shape).astype(float) for x in (probabilities, rewards[..., None])]
    return Model(next_states.astype(np.int32), *spread, np.zeros(shape, bool), np.arange(shape[0]))


def gymnasium_model(name: str, **kwargs) -> Model:
    import gymnasium

    env = gymnasium.make(name, **kwargs)
    P = env.unwrapped.P
    K = max(len(outcomes) for row in P.values() for outcomes in row.values())
    table = np.zeros((len(P), len(P[0]), K, 4))
    for s, row in P.items():
        for a, outcomes in row.items():
            table[s, a, : len(outcomes)] = outcomes
    p, successors, r, done = np.moveaxis(table, 3, 0).copy()
    starts = np.flatnonzero(env.unwrapped.initial_state_distrib)
    return Model(successors.astype(np.int32), p, r, done > 0, starts, env.spec.max_episode_steps)


def garnet(S: int, A: int, K: int, seed: int = 0) -> Model:
    rng = np.random.default_rng(seed)
    return continuing(rng.integers(0, S, (S, A, K)), rng.dirichlet(np.ones(K), (S, A)), rng.random((S, A)))


def slippery_grid(n: int, goal: int = -1) -> Model:
    """0.8 ahead and 0.1 to each side, -1 a step, one absorbing goal."""
    row, column = np.divmod(np.arange(n * n), n)
    steps = ((-1, 0), (0, 1), (1, 0), (0, -1))
    moves = [np.clip(row + dr, 0, n - 1) * n + np.clip(column + dc, 0, n - 1) for dr, dc in steps]
    successors = np.stack([np.stack([moves[a], moves[a - 1], moves[a - 3]], 1) for a in range(4)], 1)
    rewards = -np.ones((n * n, 4))
    successors[goal], rewards[goal] = goal % (n * n), 0
    return continuing(successors, [0.8, 0.1, 0.1], rewards)


def relabelled(model: Model, seed: int = 0) -> Model:
    """The same model with its states numbered at random."""
    old = np.random.default_rng(seed).permutation(len(model.next_states))
    new = np.argsort(old).astype(np.int32)
    return Model(new[model.next_states[old]], *(x[old] for x in model[1:4]), new[model.starts], model.time_limit)


def forest(S: int) -> Model:
    successors = np.zeros((S, 2, 2), int)
    successors[:, 0, 1] = np.minimum(np.arange(S) + 1, S - 1)
    rewards = np.zeros((S, 2))
    rewards[1:, 1], rewards[-1] = 1, (4, 2)
    return continuing(successors, [[0.1, 0.9], [1, 0]], rewards)


def inventory(S: int, A: int, mean_demand: float = 20, K: int = 50) -> Model:
    from scipy.stats import poisson

    demand, order = np.arange(K), np.arange(A)
    chance = poisson.pmf(demand, mean_demand) / poisson.cdf(K - 1, mean_demand)
    stock = np.minimum(np.arange(S)[:, None] + order, S - 1)[..., None]
    left = np.maximum(stock - demand, 0)
    profit = (5 * (stock - left) - 0.05 * left) @ chance - 2 * order - 20 * (order > 0)
    return continuing(left, chance, profit)


def dense(S: int, A: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    T = rng.random((S, A, S))
    return T / T.sum(2, keepdims=True), rng.random((S, A))


def with_terminals(model: Model, share: float, seed: int = 0) -> Model:
    """The same model with a random share of its states absorbing and unpaid."""
    ends = np.flatnonzero(np.random.default_rng(seed).random(len(model.next_states)) < share)
    successors, rewards = model.next_states.copy(), model.rewards.copy()
    successors[ends], rewards[ends] = ends[:, None, None], 0
    return model._replace(next_states=successors, rewards=rewards)


def random_reward_grid(n: int, seed: int = 0) -> Model:
    """A slippery grid whose best policy has many separate resting places."""
    grid = slippery_grid(n)
    return continuing(grid.next_states, grid.probabilities, np.random.default_rng(seed).random((n * n, 4)))


def cycle(S: int, seed: int = 0) -> Model:
    """A ring, to be walked one or two states at a time."""
    successors = (np.arange(S)[:, None] + [1, 2]) % S
    return continuing(successors[..., None], 1, np.random.default_rng(seed).random((S, 2)))


def queue(S: int, arrival: float = 0.35) -> Model:
    """One server with three speeds, which cost more the faster they are, and a cost for each customer waiting."""
    length, service = np.arange(S), np.array([0.2, 0.4, 0.6])
    successors = np.clip(length[:, None, None] + np.zeros((3, 1), int) + [-1, 0, 1], 0, S - 1)
    chances = np.stack([service, 1 - service - arrival, np.full(3, arrival)], 1)
    return continuing(successors, chances, -(length[:, None] / S + service**3))


def tandem_queue(n: int) -> Model:
    """Two queues in a row, of up to n - 1 each, that share one fast server."""
    first, second = np.divmod(np.arange(n * n), n)
    moved = (first > 0) & (second < n - 1)
    events = [np.minimum(first + 1, n - 1) * n + second, (first - moved) * n + second + moved]
    events.append(first * n + np.maximum(second - 1, 0))
    successors = np.broadcast_to(np.stack(events, 1)[:, None], (n * n, 2, 3))
    costs = np.repeat((first + 2 * second)[:, None] / n, 2, 1)
    return continuing(successors, [[0.28, 0.5, 0.22], [0.28, 0.22, 0.5]], -costs)


def growth(S: int) -> Model:
    """Deterministic optimal growth: the action is the next capital, and one that cannot be afforded pays -inf."""
    capital = np.linspace(1e-3, 2, S)
    consumed = capital[:, None] ** 0.65 - capital
    utility = np.log(consumed, where=consumed > 0, out=np.full((S, S), -np.inf))
    return continuing(np.broadcast_to(np.arange(S)[:, None], (S, S, 1)), 1, utility)


def savings(n_assets: int, n_incomes: int) -> Model:
    """A household with a persistent income chooses its next assets, as in Aiyagari's model."""
    assets, level = np.linspace(0, 20, n_assets), np.linspace(-0.6, 0.6, n_incomes)
    chances = np.exp(-(((level - 0.9 * level[:, None]) / 0.2) ** 2) / 2)
    chances /= chances.sum(1, keepdims=True)
    consumed = (1.02 * assets[:, None] + np.exp(level)).reshape(-1, 1) - assets
    utility = np.log(consumed, where=consumed > 0, out=np.full(consumed.shape, -np.inf))
    choices = np.arange(n_assets * n_incomes).reshape(n_assets, n_incomes)
    successors = np.broadcast_to(choices, (choices.size, n_assets, n_incomes))
    return continuing(successors, np.tile(chances, (n_assets, 1))[:, None], utility)


def maze(n: int, seed: int = 0) -> Model:
    """Sure moves on a grid with a random cost for each, and one absorbing goal."""
    successors = slippery_grid(n).next_states[..., :1]
    rewards = -np.random.default_rng(seed).uniform(0.5, 1.5, (n * n, 4))
    rewards[-1] = 0
    return continuing(successors, 1, rewards)
