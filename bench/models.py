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


def job_search(n_wages: int, n_offers: int = 30) -> Model:
    """McCall's worker, whose offers persist and whose jobs may end. The first half of the states are out of work."""
    wage, step = np.arange(n_wages), np.arange(n_offers) - n_offers // 2
    offers = np.clip(wage[:, None] + step * max(1, n_wages // 200), 0, n_wages - 1)
    chances = np.exp(-((4 * step / n_offers) ** 2))
    chances /= chances.sum()
    successors = np.broadcast_to(np.column_stack([offers, wage + n_wages])[:, None], (2, n_wages, 2, n_offers + 1))
    pay = np.stack([np.full(n_wages, 0.3), wage / n_wages], 1)
    by_action = [np.append(chances, 0), np.append(0.02 * chances, 0.98)]
    return continuing(successors.reshape(2 * n_wages, 2, -1), by_action, np.tile(pay, (2, 1)))


def replacement(S: int) -> Model:
    """Rust's bus engine: it wears by up to four states a step, and costs more to run until it is replaced."""
    wear = np.arange(S)
    successors = np.minimum(np.stack([wear, 0 * wear], 1)[..., None] + np.arange(5), S - 1)
    return continuing(successors, [0.1, 0.3, 0.3, 0.2, 0.1], -np.stack([10 * wear / S, np.full(S, 30)], 1))


def shocked_growth(S: int, A: int, K: int = 9) -> Model:
    """Optimal growth in which a share of output is saved, and a shock multiplies what it yields."""
    output, share, shock = np.linspace(0.01, 4, S), np.linspace(0.01, 0.99, A), np.linspace(-2, 2, K)
    following = (output[:, None] * share)[..., None] ** 0.4 * np.exp(0.1 * shock)
    chances = np.exp(-(shock**2) / 2)
    return continuing(
        np.searchsorted(output, following), chances / chances.sum(), np.log(output[:, None] * (1 - share))
    )


def admission(n: int) -> Model:
    """Two classes of calls share up to n - 1 lines each, and either may be turned away."""
    first, second = (x[:, None] for x in np.divmod(np.arange(n * n), n))
    admit = np.array([0, 1, 0, 1]) * (first < n - 1), np.array([0, 0, 1, 1]) * (second < n - 1)
    moves = n * admit[0], admit[1], -n * (first > 0), -1 * (second > 0), 0
    rates = 0.2, 0.2, 0.3 * first / n, 0.3 * second / n, 0.6 - 0.3 * (first + second) / n
    successors = np.stack(np.broadcast_arrays(*moves), 2) + np.arange(n * n)[:, None, None]
    profit = 0.4 * admit[0] + 0.2 * admit[1] - 0.4 * ((first + second) / n) ** 2
    return continuing(successors, np.stack(np.broadcast_arrays(*rates), 2), profit)


def cube(n: int) -> Model:
    """A slippery grid in three dimensions: 0.8 ahead, or else any way, -1 a step, one absorbing goal."""
    place, steps = np.indices((n, n, n)).reshape(3, -1), np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    moves = np.stack([np.ravel_multi_index(place + step[:, None], (n, n, n), "clip") for step in steps], 1)
    successors, rewards = np.repeat(moves[:, None], 6, 1), -np.ones((n**3, 6))
    successors[-1], rewards[-1] = n**3 - 1, 0
    return continuing(successors, 0.04 + 0.76 * np.eye(6), rewards)


def river(S: int) -> Model:
    """River swim: drift left to a small reward, or struggle right to a large one."""
    rewards = np.zeros((S, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return continuing(queue(S).next_states[:, :2], [[1, 0, 0], [0.05, 0.6, 0.35]], rewards)


def lake(n: int, holes: float = 0.05) -> Model:
    """A slippery grid with holes, in which only reaching the goal pays."""
    grid = slippery_grid(n)
    rewards = (grid.probabilities * (grid.next_states == n * n - 1)).sum(2)
    rewards[-1] = 0
    return with_terminals(continuing(grid.next_states, grid.probabilities, rewards), holes)


def car_rental(n: int = 21, most_moved: int = 5) -> tuple[np.ndarray, np.ndarray]:
    """Jack's two car parks, of up to n - 1 cars each."""
    from scipy.stats import poisson

    cars, count, moved = np.arange(n), np.arange(4 * n), np.arange(-most_moved, most_moved + 1)
    first, second = (x[:, None] for x in np.divmod(np.arange(n * n), n))
    days, income = [], -2.0 * abs(moved)
    for morning, asked, returned in (first - moved, 3, 3), (second + moved, 4, 2):
        renting, returning = (
            np.einsum("k,skt->st", poisson.pmf(count, mean), np.clip(cars[:, None] + step, 0, n - 1)[..., None] == cars)
            for mean, step in ((asked, -count), (returned, count))
        )
        days.append((renting @ returning)[morning.clip(0, n - 1)])
        income = income + np.where(morning < 0, -np.inf, 10 * (cars - renting @ cars)[morning.clip(0, n - 1)])
    return np.einsum("sai,saj->saij", *days).reshape(n * n, len(moved), n * n), income


def dense_drift(S: int, A: int, spread: float = 0.02) -> tuple[np.ndarray, np.ndarray]:
    """A dense model that mixes slowly: a point on a line is pushed at a cost, and jumps with heavy tails."""
    place, push = np.linspace(0, 1, S), np.linspace(-spread, spread, A)
    T = 1 / (1 + (((place[:, None] + push)[..., None] - place) / spread) ** 2) ** 2
    return T / T.sum(2, keepdims=True), np.sin(9 * place)[:, None] * place[:, None] - (push / spread) ** 2
