"""Models from economics and operations research, and random ones."""

import itertools
import math

import numpy as np

from fastq.model import MDP
from fastq.model.arrays import check_size
from fastq.model.options import Options
from fastq.runtime.checks import real_number, whole_number


def farm(*, gamma: float = 0.9) -> MDP:
    """Planting pays but wears out the soil; lying fallow restores it.

    `gamma` is the discount.

    >>> fq.envs.farm().action_names
    ('plant', 'fallow')
    """
    after_planting = [0.1, 0.9]
    after_fallow = [0.9, 0.1]
    names = Options(state_names=("rich", "poor"), action_names=("plant", "fallow"))
    return MDP([[after_planting, after_fallow]] * 2, [[100, 0], [10, 0]], gamma=gamma, **names)


def forest(
    n_states: int = 3, *, fire: float = 0.1, wait_reward: float = 4.0, cut_reward: float = 2.0, gamma: float = 0.9
) -> MDP:
    """Let a forest age and risk a fire, or cut it for its wood.

    The state is the age. Cutting pays 1, but nothing at age 0.

    Parameters
    ----------
    n_states
        How many ages there are.
    fire
        The chance that a forest which is left to grow burns down.
    wait_reward, cut_reward
        What each action pays at the oldest age.
    gamma
        The discount.

    Examples
    --------
    >>> mdp = fq.envs.forest(n_states=100, fire=0.05)
    """
    n_states = whole_number("n_states", n_states, 2)
    fire = real_number("fire", fire, 0, 1)
    check_size(n_states, 2, 2)
    ages = np.zeros((n_states, 2, 2), np.int32)
    rewards = np.zeros((n_states, 2))
    ages[:, 0, 1] = np.minimum(np.arange(n_states) + 1, n_states - 1)
    rewards[1:, 1] = 1
    rewards[-1] = wait_reward, cut_reward
    chances = np.broadcast_to([[fire, 1 - fire], [1, 0]], ages.shape)
    return MDP.from_successors(ages, chances, rewards, gamma=gamma, terminal=(), action_names=("wait", "cut"))


def gambler(target: int = 100, win_chance: float = 0.4, *, gamma: float = 1.0) -> MDP:
    """Stake coins on unfair flips, and get 1 for reaching the target before ruin.

    The state is the capital and the action is the stake, so action 0 is never allowed.

    A flip is won with `win_chance`, and `gamma` is the discount.

    >>> mdp = fq.envs.gambler(target=10, win_chance=0.25)
    """
    target = whole_number("target", target, 2)
    win_chance = real_number("win_chance", win_chance, 0, 1)
    check_size(target + 1, target // 2 + 1, 2)
    capital = np.arange(target + 1)[:, None]
    stake = np.arange(target // 2 + 1)
    allowed = (stake > 0) & (stake <= np.minimum(capital, target - capital))
    after = np.stack([capital + stake * allowed, capital - stake * allowed], axis=2)
    chances = np.broadcast_to([win_chance, 1 - win_chance], after.shape)
    wins = (after == target) & allowed[..., None]
    return MDP.from_successors(after, chances, wins, gamma=gamma, allowed=allowed, terminal=(0, target))


def inventory(
    capacity: int = 20,
    max_order: int = 10,
    mean_demand: float = 4.0,
    *,
    price: float = 5.0,
    unit_cost: float = 2.0,
    order_cost: float = 4.0,
    holding_cost: float = 0.1,
    gamma: float = 0.95,
) -> MDP:
    """Order stock against Poisson demand, weighing lost sales against the costs of ordering and holding.

    The state is the stock and the action is the order, which arrives at once and must fit within `capacity`. Demand is
    capped eight standard deviations above its mean.

    Parameters
    ----------
    capacity, max_order, mean_demand
        The most stock, the largest order, and the mean demand in a step.
    price, unit_cost, holding_cost
        For each unit that is sold, that is ordered, and that is left over after a step.
    order_cost
        The fixed cost of placing an order.
    gamma
        The discount.

    Examples
    --------
    >>> mdp = fq.envs.inventory(capacity=10, max_order=5, mean_demand=2)
    """
    capacity = whole_number("capacity", capacity, 1)
    max_order = whole_number("max_order", max_order, 1)
    mean_demand = real_number("mean_demand", mean_demand, 1e-6)
    n_demands = min(capacity, int(mean_demand + 8 * mean_demand**0.5) + 1) + 1
    check_size(capacity + 1, max_order + 1, n_demands)
    demand = np.arange(n_demands, dtype=np.int32)
    order = np.arange(max_order + 1, dtype=np.int32)
    chances = np.exp(demand * np.log(mean_demand) - mean_demand - np.log(demand.clip(1)).cumsum())
    chances[-1] = max(0, 1 - chances[:-1].sum())

    stock = np.arange(capacity + 1, dtype=np.int32)[:, None] + order
    shelved = stock.clip(max=capacity)[..., None]
    left = (shelved - demand).clip(0)
    purchase_cost = unit_cost * order + order_cost * (order > 0)
    profit = price * (shelved - left) - holding_cost * left - purchase_cost[:, None]
    chances = np.broadcast_to(chances, left.shape)
    return MDP.from_successors(left, chances, profit, gamma=gamma, allowed=stock <= capacity, start=0, terminal=())


def access_control(n_servers: int = 10, free_chance: float = 0.06, *, gamma: float = 0.99) -> MDP:
    """Reject the customer at the head of an endless queue, or give them a server; a task for the average reward.

    A state is named (free servers, priority). The priorities 1, 2, 4 and 8 come equally often, and accepting pays the
    priority. Then each busy server, one just filled included, is freed with `free_chance`. All begin free.

    There are `n_servers` servers, and `gamma` is the discount.

    >>> mdp = fq.envs.access_control(n_servers=3)
    """
    n_servers = whole_number("n_servers", n_servers, 1, 1000)
    free_chance = real_number("free_chance", free_chance, 0, 1)
    counts = range(n_servers + 1)
    freeing = np.zeros((len(counts), len(counts)))  # [free before, free after]
    for before, after in itertools.combinations_with_replacement(counts, 2):
        ways = math.comb(n_servers - before, after - before)
        freeing[before, after] = ways * free_chance ** (after - before) * (1 - free_chance) ** (n_servers - after)

    priorities = (1, 2, 4, 8)
    names = list(itertools.product(counts, priorities))
    free, priority = np.array(names).T[..., None]
    accepts = np.array([0, 1])
    transitions = freeing[(free - accepts).clip(0)].repeat(len(priorities), axis=2) / len(priorities)
    return MDP(
        transitions,
        priority * accepts,
        gamma=gamma,
        allowed=free >= accepts,
        start=(free[:, 0] == n_servers) / len(priorities),
        state_names=names,
        action_names=("reject", "accept"),
    )


def garnet(n_states: int = 100, n_actions: int = 4, branching: int = 3, seed: int = 0, *, gamma: float = 0.95) -> MDP:
    """A random model in which every action leads to `branching` different states.

    Their probabilities are uniform on the simplex, and rewards are uniform from 0 to 1.

    It has `n_states` states and `n_actions` actions, is drawn from `seed`, and has the discount `gamma`.

    >>> mdp = fq.envs.garnet(n_states=50, n_actions=2, seed=7)
    """
    n_states = whole_number("n_states", n_states, 1)
    n_actions = whole_number("n_actions", n_actions, 1)
    branching = whole_number("branching", branching, 1, n_states)
    check_size(n_states, n_actions, branching)
    rng = np.random.default_rng(whole_number("seed", seed))
    shape = n_states, n_actions
    successors = _subsets(rng, n_states * n_actions, n_states, branching).reshape(*shape, branching)
    probabilities = rng.dirichlet(np.ones(branching), shape)
    rewards = rng.random(shape)
    return MDP.from_successors(successors, probabilities, rewards, gamma=gamma)


def _subsets(rng: np.random.Generator, count: int, population: int, size: int) -> np.ndarray:
    """`count` uniformly random subsets of range(population), one a row."""
    if size > 100:
        return np.array([rng.choice(population, size, replace=False) for _ in range(count)])
    # Floyd's algorithm on all rows at once, which costs size² a row.
    chosen = np.empty((size, count), np.int32)
    for k, largest in enumerate(range(population - size, population)):
        draw = rng.integers(0, largest + 1, count, np.int32)
        chosen[k] = np.where((chosen[:k] == draw).any(axis=0), largest, draw)
    return chosen.T
