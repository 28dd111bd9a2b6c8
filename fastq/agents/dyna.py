"""Dyna-Q and Dyna-Q+ (Sutton, 1990)."""

import math
from typing import NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.memory import Component, Scalar, Table
from fastq.agents.step import Step
from fastq.compiler import Number, Rng, TableView, one_at_a_time, sqrt
from fastq.model.settings import setting


class Transition(NamedTuple):
    state: Number
    action: Number
    reward: Number
    next_state: Number
    terminated: Number


class LastOutcomes(Component):
    """The last outcome of each pair that has been seen, in the order in which the pairs were first seen."""

    count = Scalar(dtype=np.int32)
    place = Table(-1, dtype=np.int32)
    moves = Table(shape=("S*A", 4), dtype=np.int32)
    rewards = Table(shape="S*A")

    def remember(self, seen: Transition) -> Number:
        """Gives the pair's place."""
        place = self.place[seen.state, seen.action]
        is_new = place < 0
        place = self.count if is_new else place
        self.count += is_new
        self.place[seen.state, seen.action] = place
        self.moves[place] = seen.state, seen.action, seen.next_state, seen.terminated
        self.rewards[place] = seen.reward
        return place

    def knows(self, state: Number, action: Number) -> Number:
        return self.place[state, action] >= 0

    def random_place(self, rng: Rng) -> Number:
        return rng.integers(self.count)

    def recall(self, place: Number) -> Transition:
        state, action, next_state, terminated = self.moves[place].copy()
        return Transition(state, action, self.rewards[place], next_state, terminated != 0)


class _LastTimes(Component):
    when = "bonus"
    steps = Table(shape="S*A", dtype=int)  # up to the last turn of the pair at each place of the model


class _LastDiscounts(Component):
    """In a game of turns each step has a discount of its own, γᵏ."""

    only_with_turns = True
    entries = Table(shape=("S*A", 2))  # at each place of the model: the discount, and 1 once there is one

    def remember(self, place: Number, discount: Number) -> None:
        self.entries[place] = discount, 1

    def recall(self, place: Number, default: Number) -> Number:
        discount, is_known = self.entries[place].copy()
        return discount if is_known else default


class DynaQ(Agent):
    """Q-learning from each real step, and then from remembered ones.

    It remembers the last outcome of each pair, and replays pairs uniformly at random.

    Parameters
    ----------
    alpha
        The step size: a number or a `Schedule`.
    planning_steps
        How many pairs are replayed after each real step.
    bonus
        κ. Above 0 it is Dyna-Q+: a replayed pair pays κ √(steps since it was last taken) more, and an untried action of
        a visited state is replayed as if it stayed put for nothing.
    explore, gamma, q0
        As for every `Agent`.

    Examples
    --------
    >>> agent = fq.DynaQ(alpha=0.1, planning_steps=5)
    """

    alpha: float = setting(0.1, low=0, high=1)
    planning_steps: int = setting(5, low=0, high=10**6)
    bonus: float = setting(0.0, low=0, off=0)

    model = LastOutcomes()
    taken = _LastTimes()
    discounts = _LastDiscounts()

    @property
    def can_overflow(self) -> bool:
        return bool(self.bonus)

    def update(self, q: TableView, step: Step) -> None:
        seen = Transition(step.state, step.action, step.reward, step.next_state, step.terminated)
        self._learn(q, seen, step.discount if self.discounts else self.gamma)
        if self.taken and not self.model.knows(step.state, step.action):
            self._imagine_untried_actions(q, step.state)
        place = self.model.remember(seen)
        if self.taken:
            self.taken.steps[place] = step.t + 1
        if self.discounts:
            self.discounts.remember(place, step.discount)

        for _ in range(self.planning_steps):
            place = self.model.random_place(step.rng)
            seen = self.model.recall(place)
            if self.taken:
                seen = seen._replace(reward=seen.reward + self.bonus * sqrt(step.t + 1 - self.taken.steps[place]))
            self.for_pair(seen.state, seen.action)._learn(q, seen, self._discount_at(place, step))

    def _discount_at(self, place: Number, step: Step) -> Number:
        """An imagined step lasts as long as the latest real one that did not terminate."""
        if not self.discounts:
            return self.gamma
        latest = (step.previous_discount or self.gamma) if step.terminated else step.discount
        return self.discounts.recall(place, latest)

    def _learn(self, q: TableView, seen: Transition, discount: Number) -> None:
        target = seen.reward + (0 if seen.terminated else discount) * q.max(seen.next_state)
        q[seen.state, seen.action] += self.alpha * (target - q[seen.state, seen.action])

    @one_at_a_time
    def _imagine_untried_actions(self, q: TableView, state: Number) -> None:
        for action in range(q.n_actions):
            if not self.model.knows(state, action) and q[state, action] > -math.inf:
                self.model.remember(Transition(state, action, 0.0, state, False))
