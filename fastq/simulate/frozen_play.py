"""Playing a game on with fixed policies."""

from typing import Any, NamedTuple

import numpy as np

from fastq.compiler import Lanes, Number, Rng, branching, cast, maximum, require, where
from fastq.compiler.arrays import Flat, Record
from fastq.compiler.masks import Variable
from fastq.compiler.stored_rows import Memory
from fastq.compiler.streams import Stream
from fastq.compiler.tables import StoredTable
from fastq.compiler.values import index_below, spread
from fastq.simulate.learner_spec import NO_ACTION
from fastq.simulate.sampler import Packed, Sampler


class FrozenPlay(NamedTuple):
    world: Any
    records: Flat  # the world's fields, and "age", "time limit" and "model"
    streams: Flat
    n_observations: Any
    actions: tuple[int, ...]
    policies: tuple[Flat, ...]  # for each player, ints [seeds, observations] or floats [seeds, observations, actions]
    forced: Flat  # [seeds, players]: each one's first action, or NO_ACTION
    steps: Any
    played: Flat  # [seeds, steps, players]


@branching
def play_on(packed: Packed, fields: dict[str, str], play: FrozenPlay, first: Lanes, stop: Lanes) -> None:
    for seed in range(first, stop):
        game = _Game(packed, fields, play, seed)
        for step in range(play.steps):
            actions = game.choose(step)
            terminated = game.world.step([max(actions)] if game.world.has_turns else actions)[1]
            game.me.age += 1
            if terminated or game.me.age >= game.me["time limit"]:
                game.world.start()
                game.me.age = 0


class _Game:
    """One seed's game and its players."""

    def __init__(self, packed: Packed, fields: dict[str, str], play: FrozenPlay, seed: Number) -> None:
        players = len(play.actions)
        self.play = play
        self.seed = cast(seed, np.int64)
        self.me = Record(play.records, seed, fields)
        self.world: Sampler = packed.sampler(play.world, play.streams, seed * players, self.me, self.me.model)
        self.rngs = [Rng(Stream(play.streams, seed * players + i, "agent"), np.dtype(float)) for i in range(players)]
        self.forced = [Variable(play.forced[seed * players + i], np.int32) for i in range(players)]

    def choose(self, step: Number) -> tuple[Number, ...]:
        actions = tuple(map(self._action, range(len(self.rngs))))
        for player, action in enumerate(actions):
            self.play.played[(self.seed * self.play.steps + step) * len(actions) + player] = action
        return actions

    @branching
    def _action(self, player: int) -> Number:
        world = self.world
        if world.has_turns and world.turn() != player:
            return NO_ACTION
        forced = self.forced[player].get()
        self.forced[player].set(NO_ACTION)
        count = self.play.actions[player]
        action = index_below(self._by_policy(player), count)
        if forced != NO_ACTION:
            action = index_below(maximum(forced, 0), count)
        elif not world.allows(action, player):  # it has never seen this, so it takes the first allowed action
            for other in range(spread(count - 1, 1), -1, -1):
                action = where(world.allows(other, player), other, action)
        require(world.allows(action, player), f"player {player} would take the forbidden action {{}}", action)
        return index_below(action, count)

    def _by_policy(self, player: int) -> Lanes:
        policy = self.play.policies[player]
        row = self.seed * self.play.n_observations + self.world.observe(player)
        if policy.dtype.kind == "i":
            return policy[row]
        count = self.play.actions[player]
        chances = StoredTable(Memory(policy, cast(row * count, np.uint32)), 0, (count,), "a policy").row(())
        return chances.place_of(self.rngs[player].random() * chances.sum())
