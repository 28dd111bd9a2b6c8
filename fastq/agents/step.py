"""What a rule is shown of one step."""

from typing import Any, NamedTuple

import numpy as np

from fastq.agents.tables import TableView
from fastq.compiler.streams import uniform
from fastq.runtime.lanes import Value, cast, where


class Outcome(NamedTuple):
    next_state: Value
    reward: Value
    terminated: Value
    truncated: Value


class Step:
    """What an agent has just lived through. With `observations`, the states are what it saw.

    Attributes
    ----------
    state, action, reward, next_state
    discount
        The agent's γ, or 0 if the episode terminated. A time limit is no termination.
    terminated, truncated
        Whether the episode ended here of itself, or at the time limit.
    t, episode
        How many steps and episodes came before this one.
    first
        Whether this step began its episode.
    """

    def __init__(self, learner: Any, state: Value, action: Value, outcome: Outcome, next_action: Value) -> None:
        me, self._learner, self._next_action = learner.me, learner, next_action
        self.state, self.action = state, action
        self.next_state, _, self.terminated, self.truncated = outcome
        self.reward = cast(outcome.reward, learner.dtype)
        self.discount = where(outcome.terminated, 0, learner.numbers["gamma"])
        self.t, self.episode, self.first = me.t, me.episodes, me.t == me.began

    @property
    def visits(self) -> Value:
        """How often this action has been taken in this state, this time included."""
        return cast(self._learner.visits()[self.state, self.action], np.int64)

    @property
    def next_action(self) -> Value:
        """The action that the agent will take in `next_state`, chosen before this update."""
        self._learner.needs.add("next_action")
        return self._next_action

    def random(self) -> Value:
        """A fresh number in [0, 1), from the agent's own stream."""
        return uniform(self._learner.stream.word(), self._learner.dtype)

    def expected(self, q: TableView) -> Value:
        """The mean of any table in `next_state`, weighted by the chances that the agent takes each action there."""
        acting = self._learner.acting_values()
        explore, choice = self._learner.choice(acting, self.next_state, self.t + 1)
        return explore.expected(choice, choice.values if q is acting else q.options(self.next_state))

    def __getattr__(self, name: str) -> Any:
        known = ", ".join(x for x in (*vars(self), *vars(Step)) if not x.startswith("_"))
        raise AttributeError(f"a step has no {name!r}; it has {known}")
