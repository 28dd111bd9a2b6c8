"""A world with players as a `Game`, for exact answers about it."""

import numpy as np

from fastq.model.base_world import BaseWorld, action_box, overrides
from fastq.model.game import Game
from fastq.model.joint_world import MOVER, JointWorld
from fastq.model.mdp import MDP


class _GameOfTurns(Game):
    """For analysis. Out of turn a player has only action 0, so the joint action is the sum of all."""

    @property
    def strides(self) -> tuple[int, ...]:
        return (1,) * self.players


def game_of(world: BaseWorld) -> Game:
    """The arrays of a world with players, whose draws can be listed."""
    if world.players is None:
        raise TypeError(f"{type(world).__name__} has no `players`, so it is no game")
    if overrides(world, "observe"):
        raise ValueError(f"{type(world).__name__} has `observe`, so its states cannot be listed for an exact answer")

    def paying(player: float) -> MDP:
        return MDP.from_world(JointWorld(game=world, player=player, gamma=world.gamma, time_limit=world.time_limit))

    # An enumeration carries one reward, so each player takes a pass. Only the first one's transitions are kept.
    joint = paying(0)
    by_player = [joint.rewards, *(paying(player).rewards for player in range(1, world.players))]
    rewards = np.where(joint.allowed[..., None], np.stack(by_player, -1), 0)
    count = action_box(world).size
    if overrides(world, "turn"):
        movers = np.where(joint.allowed, paying(MOVER).rewards, 0).max(1, keepdims=True)
        allowed = [np.where(movers == i, joint.allowed, np.arange(count) == 0) for i in range(world.players)]
        return _GameOfTurns._from_joint(joint, rewards, allowed)
    box = joint.allowed.reshape(-1, *[count] * world.players)
    allowed = [np.moveaxis(box, 1 + i, 1).reshape(len(box), count, -1).max(2) for i in range(world.players)]
    return Game._from_joint(joint, rewards.reshape(*box.shape, -1), allowed)
