"""What follows when the players of a game act by fixed policies, for many sets of policies at once.

Copy c of state s is the *node* c·S + s, so that all the sets make one chain, or one model.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import floats, numbers, require
from fastq.model.mdp import MDP
from fastq.model.options import distributions


class Successors(NamedTuple):
    """What may follow some joint actions. `cause` is the place of each outcome's joint action among them."""

    cause: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    terminated: np.ndarray


class Playable(Protocol):
    """A `Game`."""

    actions: tuple[int, ...]
    allowed: tuple[np.ndarray, ...]
    gamma: float
    n_states: int
    terminal: np.ndarray

    @property
    def strides(self) -> tuple[int, ...]: ...
    def rewards_of(self, states: np.ndarray, joint_actions: np.ndarray) -> np.ndarray: ...
    def successors(self, states: np.ndarray, joint_actions: np.ndarray) -> Successors: ...


class Play(NamedTuple):
    """An entry for each outcome."""

    nodes: np.ndarray
    actions: np.ndarray  # of the player who is free, if one is
    next_nodes: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray  # [outcomes, n]
    terminated: np.ndarray


def play_of(game: Playable, policies: Sequence[np.ndarray], free: int | None = None) -> Play:
    """Each player has ints [copies, S] or chances [copies, S, A]. One that is `free` takes each allowed action."""
    n_states = game.n_states
    nodes = np.arange(len(policies[0]) * n_states)
    chances = np.ones(len(nodes))
    joint = np.zeros(len(nodes), np.int64)
    own = joint
    for player, (policy, stride) in enumerate(zip(policies, game.strides, strict=True)):
        if policy.ndim == 2 and player != free:
            joint = joint + stride * policy.reshape(-1)[nodes]
            continue
        options = (
            game.allowed[player][nodes % n_states] if player == free else policy.reshape(-1, policy.shape[2])[nodes]
        )
        kept, actions = np.nonzero(options)
        nodes = nodes[kept]
        chances = chances[kept] * options[kept, actions]
        joint = joint[kept] + stride * actions
        own = actions if player == free else own[kept]

    states = nodes % n_states
    cause, next_states, probabilities, terminated = game.successors(states, joint)
    rewards = game.rewards_of(states, joint)[cause]
    next_nodes = (nodes - states)[cause] + next_states
    return Play(nodes[cause], own[cause], next_nodes, chances[cause] * probabilities, rewards, terminated)


def model_faced(
    game: Playable, player: int, policies: Sequence[np.ndarray], is_free: bool = True, **options: object
) -> MDP:
    """Over the nodes. Unless the player is free, it has one action: to follow its own policy."""
    play = play_of(game, policies, free=player if is_free else None)
    columns = {"state": play.nodes, "action": play.actions, "next_state": play.next_nodes}
    columns |= {"probability": play.probabilities, "reward": play.rewards[:, player], "terminated": play.terminated}
    terminal = np.tile(game.terminal, len(policies[0]))
    sizes = {"n_states": len(terminal), "n_actions": game.actions[player] if is_free else 1}
    return MDP.from_outcomes(columns, gamma=game.gamma, terminal=terminal, terminal_values=0, **sizes, **options)  # type: ignore[arg-type]


def without_choice(game: Playable, player: int, policy: np.ndarray) -> np.ndarray:
    """The policy [copies, S, ...], with the only action wherever the player has just one, as it has out of turn."""
    allowed = game.allowed[player]
    has_one = np.count_nonzero(allowed, axis=1) == 1
    if not has_one.any():
        return policy
    return (
        np.where(has_one, allowed.argmax(1), policy)
        if policy.ndim == 2
        else np.where(has_one[:, None], allowed, policy)
    )


def checked_policy(game: Playable, player: int, given: ArrayLike) -> np.ndarray:
    """As ints [1, S] or chances [1, S, A]. What it says where the player has no choice is ignored."""
    name = f"the policy of player {player}"
    policy = numbers(name, given)
    shape = game.allowed[player].shape
    if policy.shape not in (shape, shape[:1]):
        raise ValueError(f"{name} must be ints [{shape[0]}] or probabilities {list(shape)}, not {list(policy.shape)}")
    policy = without_choice(game, player, policy[None])[0]
    if policy.ndim == 1:
        policy = np.where(game.terminal, 0, policy)
        require(name, policy, np.isin(policy, range(shape[1])), f"an action from 0 to {shape[1] - 1}")
        policy = policy.astype(np.int64)
        is_forbidden = ~game.allowed[player][np.arange(shape[0]), policy]
    else:
        policy = distributions(name, np.where(game.terminal[:, None], 1 / shape[1], floats(name, policy)))
        is_forbidden = ((policy > 0) & ~game.allowed[player]).any(1)
    if is_forbidden.any():
        raise ValueError(f"{name} takes a forbidden action in state {is_forbidden.argmax()}")
    return policy[None]
