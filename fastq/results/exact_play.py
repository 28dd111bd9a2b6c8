"""Exact answers about the play of many seeds at once, whose policies are frozen."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastq import plan
from fastq.model.game import Game
from fastq.model.joint_play import Play, model_faced, play_of, without_choice

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_OUTCOMES = 2**21  # that are listed at a time
BY_CHANCE = -1  # in place of the node that follows another
NEGLIGIBLE = 1e-30  # a chance that an episode is still going on
TOLERANCE = 1e-9


class FrozenPlay(NamedTuple):
    """Some seeds of one game. Each player has ints [seeds, S] or chances [seeds, S, A]."""

    game: Game
    policies: Sequence[np.ndarray]
    states: np.ndarray  # in which each seed ended

    @property
    def firsts(self) -> np.ndarray:
        """The node at which each seed's play begins."""
        return np.arange(len(self.states)) * self.game.n_states + self.states

    @property
    def start(self) -> np.ndarray:
        """Of an episode that has any step."""
        start = np.where(self.game.terminal, 0, self.game.start)
        return start / start.sum()

    def in_chunks(self, free: int | None = None) -> Iterator["FrozenPlay"]:
        game = self.game
        choices = [count for i, count in enumerate(game.actions) if i == free or self.policies[i].ndim == 3]
        outcomes_per_seed = game.n_states * np.prod(choices, dtype=float) * game.mean_outcomes
        size = max(1, int(MOST_OUTCOMES / outcomes_per_seed))
        for seeds in (slice(first, first + size) for first in range(0, len(self.states), size)):
            policies = [without_choice(game, i, policy[seeds]) for i, policy in enumerate(self.policies)]
            yield FrozenPlay(game, policies, self.states[seeds])


def long_run(seeds: FrozenPlay) -> np.ndarray:
    """Each player's mean reward a step, [seeds, n]."""
    play = play_of(seeds.game, seeds.policies)
    n_nodes = len(seeds.states) * seeds.game.n_states
    rewards = np.stack([np.bincount(play.nodes, play.probabilities * paid, n_nodes) for paid in play.rewards.T], 1)
    if seeds.game.time_limit:
        totals, lengths = _episodes(seeds, play, rewards)
    elif cycles := _cycles(seeds, play, rewards):
        totals, lengths = cycles
    else:
        totals, lengths = _weighted(_long_run_shares(seeds, play).reshape(len(seeds.states), -1), rewards)
    return totals / lengths[:, None]


def cycle_lengths(seeds: FrozenPlay) -> np.ndarray:
    play = play_of(seeds.game, seeds.policies)
    no_rewards = np.zeros((len(seeds.states) * seeds.game.n_states, 0))
    if seeds.game.time_limit:
        if seeds.start.max() == 1 and (play.probabilities == 1).all():
            return _episodes(seeds, play, no_rewards)[1].astype(np.int64)
    elif cycles := _cycles(seeds, play, no_rewards):
        return cycles[1]
    raise ValueError(
        "cycle_lengths is for deterministic play, and here a policy, a transition or a new start is random"
    )


def _cycles(seeds: FrozenPlay, play: Play, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The rewards and the steps of the cycle that each seed comes to, unless any meets with chance."""
    n_states = seeds.game.n_states
    restarts = play.nodes - play.nodes % n_states + seeds.start.argmax() if seeds.start.max() == 1 else BY_CHANCE
    leads_to = np.where(play.terminated, restarts, play.next_nodes)
    following = np.full(len(rewards) + 1, BY_CHANCE)  # of which the last follows BY_CHANCE itself
    following[play.nodes] = leads_to
    is_random = (following[play.nodes] != leads_to) | (leads_to == BY_CHANCE)
    following[play.nodes[is_random]] = BY_CHANCE

    slow = following[seeds.firsts]  # Floyd's method
    fast = following[slow]
    while (is_apart := slow != fast).any():
        slow = np.where(is_apart, following[slow], slow)
        fast = np.where(is_apart, following[following[fast]], fast)
    if (slow == BY_CHANCE).any():
        return None
    totals = rewards[slow]
    lengths = np.ones(len(slow), np.int64)
    while (goes_on := following[fast] != slow).any():
        fast = np.where(goes_on, following[fast], fast)
        totals += goes_on[:, None] * rewards[fast]
        lengths += goes_on
    return totals, lengths


def _matrix(play: Play, columns: np.ndarray, size: int) -> "csr_array":
    from scipy.sparse import csr_array

    return csr_array((play.probabilities, (play.nodes, columns)), shape=(size, size))


def _episodes(seeds: FrozenPlay, play: Play, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The expected rewards and steps of an episode with a time limit."""
    n_seeds = len(seeds.states)
    continuing = play._replace(probabilities=play.probabilities * ~play.terminated)
    going_on = _matrix(continuing, play.next_nodes, len(rewards))
    here = np.tile(seeds.start, n_seeds)
    visits = np.zeros(len(rewards))
    for _ in range(seeds.game.time_limit or 0):
        visits += here
        here = going_on.T @ here
        if here.max() < NEGLIGIBLE:
            break
    return _weighted(visits.reshape(n_seeds, -1), rewards)


def _weighted(steps: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rewards and the count of these steps, [seeds, S], for each seed."""
    return np.einsum("cs,csn->cn", steps, rewards.reshape(*steps.shape, rewards.shape[1])), steps.sum(1)


def _long_run_shares(seeds: FrozenPlay, play: Play) -> np.ndarray:
    """Of the steps at each node. An ending leads to one more node of its seed, which takes no time and restarts."""
    from scipy.sparse import csgraph, csr_array

    from fastq.model.chain.long_run import long_run

    n_seeds = len(seeds.states)
    n_states = seeds.game.n_states
    n_nodes = n_seeds * n_states
    size = n_nodes + n_seeds
    matrix = _matrix(play, np.where(play.terminated, n_nodes + play.nodes // n_states, play.next_nodes), size)
    (nodes,) = np.nonzero(np.tile(seeds.start, n_seeds))
    matrix += csr_array((seeds.start[nodes % n_states], (n_nodes + nodes // n_states, nodes)), shape=(size, size))
    shares = long_run(matrix, np.zeros(size), np.bincount(seeds.firsts, minlength=size) / n_seeds)

    n_classes, classes = csgraph.connected_components(matrix, connection="strong")
    in_steps = np.bincount(classes[:n_nodes], shares[:n_nodes], n_classes)
    scales = np.divide(np.bincount(classes, shares), in_steps, out=np.zeros(n_classes), where=in_steps > 0)
    return shares[:n_nodes] * scales[classes[:n_nodes]]


def best_response_gaps(seeds: FrozenPlay, player: int) -> np.ndarray:
    """The discounted value that the player could gain. A gap that the solver's error could explain is 0."""
    # This method is much quicker to compile than "auto", and as quick to run unless the horizon is long.
    method = "modified_policy_iteration" if seeds.game.gamma <= 0.99 else "auto"
    best, own = (
        plan.solve(model_faced(seeds.game, player, seeds.policies, is_free), method=method, tol=TOLERANCE)
        for is_free in (True, False)
    )
    with np.errstate(invalid="ignore"):  # both may be -inf
        gaps = (best.v - own.v)[seeds.firsts]
    return np.where(gaps > best.error_bound + own.error_bound, gaps, 0.0)
