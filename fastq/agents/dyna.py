"""Dyna-Q and Dyna-Q+ (Sutton, 1990)."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastq.agents.base import Sizes, SteppingAgent
from fastq.agents.settings import Limit
from fastq.agents.tables import Slab
from fastq.compiler.streams import below
from fastq.runtime.lanes import Value, bitcast, branching, by_lane, cast, sqrt, where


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
        return {"_place": (np.int32, pairs), "_entries": (np.int64, _entry_size(bool(self.bonus)) * pairs)}

    def _notes(self, dtype: np.dtype) -> dict[str, Any]:
        return {"n_remembered": np.int32}


def _entry_size(timed: bool) -> int:
    return 3 if timed else 2


class _Memory:
    """A list of the pairs seen. `place` has each pair's place in it, counted from 1.

    An entry is two or three words, so that a replay is one load: the pair above its landing, 2 s' + terminated; the
    reward's bits; and for Dyna-Q+ the steps up to the pair's last turn.
    """

    def __init__(self, agent: Any, learner: Any) -> None:
        self.agent, self.learner, self.notes, self.n_actions = agent, learner, learner.me, learner.space.n_actions
        self.place, self.entries, self.size = agent._place, agent._entries, _entry_size(agent.bonus is not None)

    def note(self, q: Any, step: Any) -> None:
        pair, count = step.state * self.n_actions + step.action, self.notes.n_remembered
        if self.agent.bonus is not None:
            is_new, bases = self.place[pair] == 0, (q.base, self.place.base, self.entries.base)
            grown = by_lane(partial(self._add_untried, q.array), step.state, count, *bases, only=is_new)
            count = where(is_new, grown[0], count) if grown else count
        place = self.place[pair]
        self.notes.n_remembered = count = where(place == 0, count + 1, count)
        self.place[pair] = place = where(place == 0, count, place)
        self._write(self.entries, place, pair, 2 * step.next_state + step.terminated, step.reward, step.t + 1)

    @branching
    def _add_untried(
        self, tables: Any, state: Value, count: Value, q_at: Value, place_at: Value, entries_at: Value
    ) -> tuple:
        q, place, entries = Slab(tables, q_at), Slab(self.place.array, place_at), Slab(self.entries.array, entries_at)
        for pair in range(state * self.n_actions, (state + 1) * self.n_actions):
            # A place past the count was given just now, to the same agent in another lane.
            if (place[pair] == 0 or place[pair] > count) and q[pair] > -math.inf:
                count += 1
                place[pair] = count
                self._write(entries, count, pair, 2 * state, 0.0, 0)
        return (count,)

    def _write(self, entries: Slab, place: Value, pair: Value, landing: Value, reward: Value, t: Value) -> None:
        words = cast(pair, np.int64) << 32 | landing, bitcast(cast(reward, np.float64), np.int64), t
        for i in range(self.size):
            entries[self.size * (place - 1) + i] = words[i]

    def recall(self) -> tuple:
        """A remembered state, action, next state, discount, reward, and for Dyna-Q+ when it was taken."""
        first = self.size * below(self.learner.stream.word(), self.notes.n_remembered)
        move, reward, *timed = self.entries.columns(first, self.size)
        pair, landing = cast(move >> 32, np.int32), cast(move, np.int32)
        state = cast(cast(pair, np.uint32) // self.n_actions, np.int32)
        action, next_state = pair - state * self.n_actions, landing >> 1
        self.learner.space.trust(state, action)
        self.learner.space.trust(next_state)
        discount = where(landing & 1 != 0, 0, self.agent.gamma)
        return (
            state,
            action,
            next_state,
            discount,
            cast(bitcast(reward, np.float64), self.learner.dtype),
            timed[0] if timed else None,
        )
