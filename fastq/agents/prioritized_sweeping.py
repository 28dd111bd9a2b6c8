"""Prioritized sweeping (Moore and Atkeson, 1993), as Sutton and Barto give it for deterministic worlds."""

import math

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.memory import Component, Table
from fastq.agents.priority_queue import PriorityQueue
from fastq.agents.step import Step
from fastq.compiler import Number, TableView, one_at_a_time
from fastq.model.settings import setting

NONE = -1


class _Model(Component):
    """The last outcome of each pair, s·A + a, and for each state a linked list of the pairs that lead to it."""

    amounts = Table(shape=("S*A", 2))  # the reward and the discount
    next_states = Table(NONE, shape="S*A", dtype=np.int32)  # NONE if the episode terminated
    first = Table(NONE, shape="S", dtype=np.int32)
    later = Table(shape="S*A", dtype=np.int32)
    earlier = Table(shape="S*A", dtype=np.int32)

    def remember(self, pair: Number, step: Step) -> None:
        self.amounts[pair] = step.reward, step.discount
        next_state: Number = NONE if step.terminated else step.next_state
        if next_state != self.next_states[pair]:
            self._relink(pair, next_state)

    def target(self, pair: Number, next_value: Number) -> Number:
        reward, discount = self.amounts[pair].copy()
        return reward + discount * next_value

    @one_at_a_time
    def _relink(self, pair: Number, next_state: Number) -> None:
        if self.next_states[pair] != NONE:
            earlier = self.earlier[pair]
            later = self.later[pair]
            if earlier == NONE:
                self.first[self.next_states[pair]] = later
            else:
                self.later[earlier] = later
            if later != NONE:
                self.earlier[later] = earlier
        self.next_states[pair] = next_state
        if next_state != NONE:
            later = self.later[pair] = self.first[next_state]
            self.earlier[pair] = NONE
            self.first[next_state] = pair
            if later != NONE:
                self.earlier[later] = pair


class PrioritizedSweeping(Agent):
    """Q-learning from remembered steps, the largest error first.

    It remembers the last outcome of each pair. A pair whose error is above `threshold` waits in a queue. After each
    real step it updates up to `planning_steps` pairs from the queue, and looks again at the pairs that lead to them.

    Parameters
    ----------
    alpha
        The step size: a number or a `Schedule`.
    planning_steps, threshold
        The most updates after a real step, and the absolute error above which a pair is queued.
    explore, gamma, q0
        As for every `Agent`.

    Examples
    --------
    >>> agent = fq.PrioritizedSweeping(alpha=0.5)
    """

    alpha: float = setting(0.1, low=0, high=1)
    planning_steps: int = setting(5, low=1, high=10**6)
    threshold: float = setting(1e-4, low=0)

    model = _Model()
    queue = PriorityQueue("S*A")

    def update(self, q: TableView, step: Step) -> None:
        pair = q.flat_index((step.state, step.action))
        self.model.remember(pair, step)
        error = abs(step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action])
        if error > self.threshold or self.queue.count > 0:
            self._sweep(q, pair, error)

    @one_at_a_time
    def _sweep(self, q: TableView, taken: Number, error: Number) -> None:
        model = self.model
        self._consider(taken, error)
        for _ in range(self.planning_steps):
            if self.queue.count == 0:
                break
            pair = self.queue.pop()
            state, action = divmod(pair, q.n_actions)
            next_state = model.next_states[pair]
            target = model.target(pair, 0 if next_state == NONE else q.max(next_state))
            q[state, action] += self.for_pair(state, action).alpha * (target - q[state, action])

            value = q.max(state)
            predecessor = model.first[state]
            while predecessor != NONE:
                self._consider(predecessor, abs(model.target(predecessor, value) - q.flat[predecessor]))
                predecessor = model.later[predecessor]

    def _consider(self, pair: Number, error: Number) -> None:
        if self.threshold < error < math.inf:  # a pair that a new world forbids has no finite error
            self.queue.push(pair, error)
