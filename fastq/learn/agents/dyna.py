"""Dyna-Q and Dyna-Q+ (Sutton, 1990)."""

import math
from typing import Any, ClassVar

import numpy as np

from fastq.learn.agent import Sizes, SteppingAgent
from fastq.learn.settings import Limit
from fastq.runtime.lanes import Value, any_lane, branching, cast, sqrt, where
from fastq.runtime.streams import below


class DynaQ(SteppingAgent):
    """Q-learning from each real step, and then from `planning_steps` remembered ones.

    It remembers the last outcome of each pair, and replays pairs uniformly at random. With `bonus` κ above 0 it is
    Dyna-Q+: a replayed pair pays κ √(steps since it was last taken) more, and an untried action of a visited state is
    replayed as if it stayed put for nothing.
    """

    planning_steps: int = 5
    bonus: float = 0.0

    _limits: ClassVar = SteppingAgent._limits | {"planning_steps": Limit(0, 10**6), "bonus": Limit(0)}
    _off_at_zero: ClassVar = ("bonus",)

    @branching
    def update(self, q: Any, step: Any) -> None:
        self._learn(q, step.state, step.action, step.reward, step.discount, step.next_state)
        memory = _Memory(self, step._learner)
        memory.note(q, step)
        for _ in range(self.planning_steps):
            state, action, next_state, discount, reward, taken_at = memory.recall()
            if self.bonus is not None:
                reward += self.bonus * sqrt(cast(step.t + 1 - taken_at, reward.dtype))
            step._learner.at(state, action)._learn(q, state, action, reward, discount, next_state)

    def _learn(self, q: Any, state: Value, action: Value, reward: Value, discount: Value, next_state: Value) -> None:
        target = reward + discount * q.max(next_state)
        q[state, action] += self.alpha * (target - q[state, action])

    def _slabs(self, sizes: Sizes) -> dict[str, tuple[Any, int]]:
        pairs = sizes.states * sizes.actions
        places = pairs + 1
        slabs = {"_place": (np.int32, pairs), "_moves": (np.int32, 2 * places), "_rewards": (sizes.dtype, places)}
        return slabs | ({"_taken_at": (np.int64, places)} if self.bonus else {})

    def _notes(self, dtype: np.dtype) -> dict[str, Any]:
        return {"n_remembered": np.int32}


class _Memory:
    """A list of the pairs seen, from place 1 on, with the last outcome of each. Place 0 takes writes that don't count."""

    def __init__(self, agent: Any, learner: Any) -> None:
        self.agent, self.learner, self.notes, self.n_actions = agent, learner, learner.me, learner.space.n_actions

    @branching
    def note(self, q: Any, step: Any) -> None:
        if self.agent.bonus is not None and any_lane(self.agent._place[step.state * self.n_actions + step.action] == 0):
            for action in range(self.n_actions):
                pair = step.state * self.n_actions + cast(action, np.int32)
                untried = (self.agent._place[pair] == 0) & (q.entry(step.state, action) > -math.inf)
                self._write(pair, where(untried, self._place(pair, untried), 0), step.state, np.False_, 0, 0)
        pair = step.state * self.n_actions + step.action
        self._write(pair, self._place(pair, np.True_), step.next_state, step.terminated, step.reward, step.t + 1)

    def _place(self, pair: Value, wanted: Value) -> Value:
        place = self.agent._place[pair]
        is_new = wanted & (place == 0)
        self.notes.n_remembered = where(is_new, self.notes.n_remembered + 1, self.notes.n_remembered)
        place = where(is_new, self.notes.n_remembered, place)
        self.agent._place[pair] = place
        return place

    def _write(self, pair: Value, place: Value, next_state: Value, terminated: Value, reward: Value, t: Value) -> None:
        self.agent._moves[2 * place] = pair
        self.agent._moves[2 * place + 1] = where(terminated, ~next_state, next_state)
        self.agent._rewards[place] = reward
        if self.agent.bonus is not None:
            self.agent._taken_at[place] = t

    def recall(self) -> tuple:
        place = below(self.learner.stream.word(), self.notes.n_remembered) + 1
        pair, landing = self.agent._moves.columns(2 * place, 2)
        state = cast(cast(pair, np.uint32) // self.n_actions, np.int32)
        action, next_state = pair - state * self.n_actions, where(landing < 0, ~landing, landing)
        self.learner.space.trust(state, action)
        self.learner.space.trust(next_state)
        taken_at = None if self.agent.bonus is None else self.agent._taken_at[place]
        return state, action, next_state, where(landing < 0, 0, self.agent.gamma), self.agent._rewards[place], taken_at
