"""Models that each expose one difficulty of learning."""

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import floats
from fastq.model import MDP
from fastq.model.arrays import check_size
from fastq.model.options import Options
from fastq.runtime.checks import one_of, real_number, whole_number

LEFT_RIGHT = ("left", "right")
LEFT, RIGHT = range(2)


def bandit(means: ArrayLike = (0.0, 0.5, 1.0), std: ArrayLike = 1.0, *, gamma: float = 0.0) -> MDP:
    """One state, and an arm for each mean, with Gaussian rewards.

    `means` has a number for each arm. `std` is one number, or one for each arm. `gamma` is the discount.

    >>> mdp = fq.envs.bandit([0.2, 0.5, 0.9], std=0.1)
    """
    arms = floats("means", means)
    noise = floats("std", std)
    if arms.ndim != 1 or noise.shape not in ((), arms.shape):
        raise ValueError(f"means must be [A], and std a number or [A], not {list(arms.shape)} and {list(noise.shape)}")
    noise = np.broadcast_to(noise, (1, len(arms)))
    return MDP.deterministic(np.zeros(noise.shape), arms[None], gamma=gamma, reward_std=noise, terminal=())


def maximization_bias(n_actions: int = 10, *, gamma: float = 1.0) -> MDP:
    """Noisy actions that lose on average lure Q-learning to the left.

    From A, right (action 1) ends the episode and left (action 0) leads to B, where every action pays N(-0.1, 1) and
    ends it. B has `n_actions` actions, and `gamma` is the discount.

    >>> mdp = fq.envs.maximization_bias(n_actions=4)
    """
    shape = 3, whole_number("n_actions", n_actions, 2)
    check_size(*shape)
    next_states = np.full(shape, 2)
    in_b = np.zeros(shape)
    allowed = np.ones(shape, bool)
    next_states[0, 0] = 1
    in_b[1] = 1
    allowed[0, 2:] = False
    options = Options(start=0, terminal=2, allowed=allowed, reward_std=in_b, state_names=("A", "B", "end"))
    return MDP.deterministic(next_states, [0, -0.1, 0], gamma=gamma, **options)


def short_corridor(*, gamma: float = 1.0) -> MDP:
    """Three states that look alike, with the actions swapped in the second; the best policy is random.

    `gamma` is the discount.

    >>> fq.envs.short_corridor().n_observations
    1
    """
    next_states = [[0, 1], [2, 0], [1, 3], [3, 3]]
    options = Options(start=0, terminal=3, observations=[0, 0, 0, 0], action_names=LEFT_RIGHT)
    return MDP.deterministic(next_states, [-1, -1, -1, 0], gamma=gamma, **options)


def random_walk(n_states: int = 5, *, left_reward: float = 0.0, gamma: float = 1.0) -> MDP:
    """A walk from the middle of a line, half to each side, that pays 1 for leaving on the right.

    There is one action. States 1 to `n_states` lie between the two ends, which are terminal. Leaving on the left pays
    `left_reward`. `gamma` is the discount.

    >>> mdp = fq.envs.random_walk(19, left_reward=-1)
    """
    n_states = whole_number("n_states", n_states, 1)
    right_end = n_states + 1
    check_size(right_end + 1, 1, 2)
    next_states = (np.arange(right_end + 1)[:, None, None] + [-1, 1]).clip(0, right_end)
    rewards = np.zeros(next_states.shape)
    rewards[1, 0, 0] = real_number("left_reward", left_reward)
    rewards[n_states, 0, 1] = 1
    chances = np.full(next_states.shape, 0.5)
    return MDP.from_successors(
        next_states, chances, rewards, gamma=gamma, start=right_end // 2, terminal=(0, right_end)
    )


def river_swim(n_states: int = 6, *, variant: str = "strehl", gamma: float = 0.95) -> MDP:
    """A small reward on the near bank, and a large one at the end of a hard swim upstream.

    Left always works. In the variant "strehl" it pays 5 in the first state. Right advances with chance 0.3 and drifts
    back with 0.1; in the last state it holds on with 0.3, which pays 10,000.

    In the variant "osband" left pays 0.005 in the first state. Right advances with 0.35 and drifts back with 0.05; it
    leaves the first state with 0.6, and in the last it holds on with 0.6, and every try pays 1.

    The river is `n_states` long, and `gamma` is the discount.

    >>> mdp = fq.envs.river_swim(n_states=12, variant="osband")
    """
    n_states = whole_number("n_states", n_states, 2)
    check_size(n_states, 2, 3)
    back_stay_on = (np.arange(n_states)[:, None, None] + [-1, 0, 1]).clip(0, n_states - 1).repeat(2, axis=1)
    chances = np.zeros(back_stay_on.shape)
    rewards = np.zeros(back_stay_on.shape)
    chances[:, LEFT] = 1, 0, 0
    if one_of("variant", variant, ("strehl", "osband")) == "strehl":
        chances[:, RIGHT] = 0.1, 0.6, 0.3
        chances[0, RIGHT] = 0, 0.7, 0.3
        chances[-1, RIGHT] = 0.7, 0, 0.3
        rewards[0, LEFT] = 5
        rewards[-1, RIGHT] = 0, 0, 10_000
    else:
        chances[:, RIGHT] = 0.05, 0.6, 0.35
        chances[0, RIGHT] = 0, 0.4, 0.6
        chances[-1, RIGHT] = 0.4, 0.6, 0
        rewards[0, LEFT] = 0.005
        rewards[-1, RIGHT] = 1
    return MDP.from_successors(back_stay_on, chances, rewards, gamma=gamma, start=0, action_names=LEFT_RIGHT)


def deep_sea(size: int = 10, seed: int | None = 0, *, gamma: float = 1.0) -> MDP:
    """A dive of `size` steps in which only going right every time finds the treasure.

    States are the cells of a square, row by row, and then the end. Each step sinks one row; going right costs
    0.01 / size, and pays 1 more in the bottom right cell. `seed` draws which action goes right in each cell; with
    None, it is action 1 everywhere. `gamma` is the discount.

    >>> mdp = fq.envs.deep_sea(size=20, seed=1)
    """
    size = whole_number("size", size, 1)
    end = size * size
    check_size(end + 1, 2)
    row, column = np.divmod(np.arange(end + 1, dtype=np.int32)[:, None], size)
    next_columns = (column + np.array([-1, 1], np.int32)).clip(0, size - 1)
    next_states = np.minimum((row + 1) * size + next_columns, end)
    rewards = np.zeros((end + 1, 2))
    rewards[:end, 1] = -0.01 / size
    rewards[end - 1, 1] += 1
    if seed is not None:
        is_swapped = np.random.default_rng(whole_number("seed", seed)).integers(2, size=end + 1, dtype=bool)
        places = np.arange(rewards.size) ^ is_swapped.repeat(2)  # a cell's two actions differ in the last bit
        next_states = next_states.take(places).reshape(-1, 2)
        rewards = rewards.take(places).reshape(-1, 2)
    action_names = LEFT_RIGHT if seed is None else None
    return MDP.deterministic(next_states, rewards, gamma=gamma, start=0, terminal=end, action_names=action_names)
