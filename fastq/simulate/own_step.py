"""A player's own step in a game of turns, which lasts from its action until its next turn, or the end."""

import numpy as np

from fastq.compiler import Lanes, Number, cast, require, where
from fastq.compiler.masks import Variables
from fastq.simulate.learner_spec import NO_ACTION, UNDECIDED


class OwnStep:
    """The one that is under way, in the `TURN_STATE` of the player's record `me`."""

    def __init__(self, me: Variables, gamma: Number, dtype: np.dtype, reuses_gamma: bool) -> None:
        self.me = me
        self.gamma = gamma
        self.dtype = dtype
        self.reuses_gamma = reuses_gamma

    @property
    def action(self) -> Lanes:
        return self.me["turn action"]

    @property
    def reward(self) -> Lanes:
        return self.me["turn reward"]

    @property
    def discount(self) -> Lanes:
        return cast(self.me["turn discount"], self.dtype)

    @property
    def previous_discount(self) -> Lanes:
        return cast(self.me["turn gamma"], self.dtype)

    @property
    def number(self) -> Lanes:
        """How many came before it in this episode."""
        return self.me["turn count"]

    def enter_world(self) -> None:
        self.me["turn gamma"] = 0

    def begin_episode(self) -> None:
        self.me["turn action"] = NO_ACTION
        self.me["turn count"] = 0
        self.me.next_action = UNDECIDED

    def begin(self, action: Lanes) -> None:
        self.me["turn action"] = action
        self.me["turn reward"] = 0
        self.me["turn discount"] = 1

    def add(self, reward: Lanes) -> None:
        """Take in one step of the game."""
        self.me["turn reward"] += self.me["turn discount"] * reward
        self.me["turn discount"] *= self.gamma

    def end(self) -> None:
        self.me["turn count"] += 1

    def agents_gamma(self) -> Number:
        """What its rule reads as `self.gamma`. See `Component.reuses_gamma`."""
        if not self.reuses_gamma:
            return self.gamma
        known = self.previous_discount
        return where(known == 0, self.gamma, known)

    def require_same_discount(self) -> None:
        known = self.me["turn gamma"]
        message = (
            "this agent takes one discount for all its steps, and its player waits unevenly for its turns; "
            "use an agent that keeps each step's discount, such as DynaQ or PrioritizedSweeping"
        )
        require((known == 0) | (known == self.me["turn discount"]), message)
        self.keep_discount()

    def keep_discount(self) -> None:
        self.me["turn gamma"] = self.me["turn discount"]
