"""Sampling games that are given as arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, Mask, Number, cast
from fastq.compiler.arrays import Flat, columns
from fastq.compiler.masks import Variables
from fastq.compiler.rows import ListedRow
from fastq.compiler.streams import Stream
from fastq.compiler.values import index_below
from fastq.model.game import Game, RepeatedGame
from fastq.simulate.alias import AliasTables, draw, join_tables
from fastq.simulate.sampled_mdp import MDPArrays, SampledMDP, pack_mdps, pack_starts
from fastq.simulate.sampler import Packed, Sampler

FEW_PAYOFFS = 4  # joint actions, among whose payoffs choosing is quicker than loading


class GameArrays(NamedTuple):
    actions: tuple[int, ...]
    rewards: np.ndarray  # by model, state and joint action, and then by player
    joint: MDPArrays


class RepeatedArrays(NamedTuple):
    actions: tuple[int, ...]
    payoffs: np.ndarray  # by model and joint action, and then by player
    n_states: int
    starts: AliasTables
    several: bool


def pack_games(games: Sequence[Game]) -> Packed:
    first = games[0]
    if any(isinstance(game, RepeatedGame) != isinstance(first, RepeatedGame) for game in games):
        raise ValueError("the games of a run must all be repeated games, or none")
    paid = np.concatenate([x.payoffs if isinstance(x, RepeatedGame) else x.rewards for x in games], axis=None)
    if paid.size >= 2**31:
        raise ValueError(f"the games of a run may hold fewer than 2³¹ rewards, and these hold {paid.size:,}")
    largest = float(np.abs(paid).max())
    if not isinstance(first, RepeatedGame):
        joint = pack_mdps([game.joint for game in games])
        return Packed(GameArrays(first.actions, paid, joint.arrays), SampledGame, joint.can_end, largest)
    starts = [pack_starts(game.start, game.terminal) for game in games]
    several = len(games) > 1
    arrays = RepeatedArrays(first.actions, paid, first.n_states, join_tables(starts) if several else starts[0], several)
    return Packed(arrays, SampledRepeatedGame, all(game.time_limit for game in games), largest)


def _joint_action(actions: Sequence[Number], counts: Sequence[int]) -> Lanes:
    joint = cast(actions[0], np.uint32)
    for action, count in zip(actions[1:], counts[1:], strict=True):
        joint = joint * count + cast(action, np.uint32)
    return joint


class SampledGame(SampledMDP):
    """The model of its joint actions, with a reward for each player."""

    def __init__(self, arrays: GameArrays, streams: Flat, row: Number, me: Variables, model: Number) -> None:
        super().__init__(arrays.joint, streams, row, me, model)
        self.game = arrays

    def step(self, actions: Sequence[Number]) -> tuple[Sequence[Lanes], Mask]:
        joint = _joint_action(actions, self.game.actions)
        rewards = columns(self.game.rewards, self.pair(self.me.state, joint) * len(actions), len(actions))
        return rewards, super().step([joint])[1]


class SampledRepeatedGame(Sampler):
    def __init__(self, arrays: RepeatedArrays, streams: Flat, row: Number, me: Variables, model: Number) -> None:
        self.arrays = arrays
        self.me = me
        self.model = cast(model if arrays.several else 0, np.uint32)
        self.streams = {} if arrays.starts.kind == "sure" else {"start": Stream(streams, row, "start")}

    def start(self) -> None:
        self.me.state = draw(self.arrays.starts, self.model, self.streams.get("start"))[0]

    def step(self, actions: Sequence[Number]) -> tuple[Sequence[Lanes], Mask]:
        arrays = self.arrays
        n_joint = math.prod(arrays.actions)
        joint = _joint_action(actions, arrays.actions)
        if arrays.n_states == 1:
            self.me.state = 0
        elif arrays.n_states == n_joint:
            self.me.state = joint
        else:
            kept = index_below(self.me.state, arrays.n_states) % (arrays.n_states // n_joint)
            self.me.state = cast(kept, np.uint32) * n_joint + joint
        if n_joint <= FEW_PAYOFFS and not arrays.several:
            each = (
                [arrays.payoffs[i * len(actions) + player] for i in range(n_joint)] for player in range(len(actions))
            )
            return [ListedRow(payoffs).entry(joint) for payoffs in each], False
        return columns(arrays.payoffs, (self.model * n_joint + joint) * len(actions), len(actions)), False
