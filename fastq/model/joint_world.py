"""A world of several players as a world of one, who takes their joint actions. That can be enumerated."""

from functools import cached_property
from typing import Any

from fastq.compiler import Mask, Number, Rng, branching, where
from fastq.model.base_world import BaseWorld, action_box, overrides, state_box
from fastq.model.boxes import Box
from fastq.model.world_rules import State, WorldRules, bind

MOVER = -1.0


class JointWorld(BaseWorld):
    """It pays the reward of `player`, or with `MOVER` the number of the player whose turn it is.

    A state that allows nothing, such as a full board, allows action 0 here, which ends the episode.
    """

    game: Any = None
    player: float = 0.0  # a real, so that one kernel serves all

    @property
    def states(self) -> Any:  # type: ignore[override]
        return state_box(self.game).written

    @property
    def actions(self) -> int:  # type: ignore[override]
        return self.joint_actions.size

    @cached_property
    def joint_actions(self) -> Box:
        movers = 1 if overrides(self.game, "turn") else self.game.players
        return Box((action_box(self.game).size,) * movers, is_plain=False)

    @cached_property
    def rules(self) -> WorldRules:
        return WorldRules(bind([self.game], compile_reals=True), {})

    @branching
    def reset(self, rng: Rng) -> State:
        return self.rules.reset(rng)

    @branching
    def step(self, state: State, action: Number, rng: Rng) -> tuple[State, Number, Mask]:
        if self.player == MOVER:
            return state, self.rules.turn(state) if self.rules.has_turns else 0, True
        if not self._is_legal(state, action):
            return state, 0.0, True
        after, rewards, terminated = self.rules.step(state, self.joint_actions.cell(action), rng)
        reward: Number = 0.0
        for player, paid in enumerate(rewards):
            reward = where(self.player == player, paid, reward)
        return after, reward, terminated

    @branching
    def allowed(self, state: State, action: Number) -> Mask:
        if action == 0 and self.rules.forbids:
            for other in range(1, self.joint_actions.size):
                if self._is_legal(state, other):
                    return self._is_legal(state, action)
            return True
        return self._is_legal(state, action)

    @branching
    def _is_legal(self, state: State, action: Number) -> Mask:
        rules = self.rules
        actions = self.joint_actions.cell(action)
        for player in range(rules.players or 1):
            if not rules.has_turns:
                if not rules.allowed(state, actions[player], player):
                    return False
            elif rules.turn(state) == player and not rules.allowed(state, actions[0], player):
                return False
        return True
