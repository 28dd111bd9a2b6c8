"""Marking a world's forbidden actions in `q` as their states are met, where they cannot be listed beforehand."""

import math
from typing import Any

from fastq.compiler import Lanes, Mask, Number, TableView, branching
from fastq.compiler.values import spread
from fastq.simulate.sampler import Sampler

MET = "met"  # the array that says of each state whether its actions are marked


class Marker:
    """`q` must be a view through which -inf can be written."""

    def __init__(self, q: TableView, met: TableView, world: Sampler, player: int) -> None:
        self.q = q
        self.met = met
        self.world = world
        self.player = player
        # A count that is no constant keeps a loop rolled, and so quick to compile.
        self.n_actions: Any = q.n_actions if q.n_actions <= 2 else spread(q.n_actions, 1)

    @branching
    def meet(self, state: Lanes) -> None:
        """`state` is what the player sees. One with no allowed action stays unmarked, and fails if it is acted in."""
        is_hidden = self.world.has_hidden_state
        if (is_hidden or self.met[state] == 0) and self._has_an_action(state):
            is_new = self.met[state] == 0
            self.met[state] = 1
            for action in range(self.n_actions):
                is_allowed = self._allows(state, action)
                if is_new and not is_allowed:
                    self.q[state, action] = -math.inf
                if is_hidden:
                    self.world.require_same_actions(is_allowed == (self.q[state, action] != -math.inf))

    def _allows(self, state: Lanes, action: Number) -> Mask:
        return self.world.allows(action, self.player, None if self.world.has_hidden_state else state)

    @branching
    def _has_an_action(self, state: Lanes) -> Mask:
        has_one: Mask = False
        for action in range(self.n_actions):
            has_one = has_one | self._allows(state, action)
        return has_one
