"""A ring buffer of recent steps, for n-step methods and for experience replay."""

from typing import NamedTuple

import numpy as np

from fastq.agents.memory import Component, Scalar, Table
from fastq.agents.step import Step
from fastq.compiler import Number, Rng


class StoredStep(NamedTuple):
    """A step in a `Buffer`. Its fields mean what a `Step`'s do, so one rule can learn from both.

    Parameters
    ----------
    state, action, reward, next_state, discount
        As in a `Step`.

    Examples
    --------
    >>> imagined = fq.StoredStep(state=0, action=1, reward=1.0, next_state=2, discount=0.9)
    """

    state: Number
    action: Number
    reward: Number
    next_state: Number
    discount: Number


class Buffer(Component):
    """The last `size` steps that were added, where `size` is an int or the name of an `int` setting.

    `buffer[0]` is the oldest step, `buffer[-1]` the newest, and `buffer.count` how many there are. See `Component` for
    `when`.

    >>> class Replay(fq.Agent):
    ...     recent = fq.Buffer(50)
    ...
    ...     def update(self, q, step):
    ...         self.recent.add(step)
    ...         old = self.recent.sample(step.rng)
    ...         target = old.reward + old.discount * q.max(old.next_state)
    ...         q[old.state, old.action] += 0.1 * (target - q[old.state, old.action])
    >>> result = fq.train(fq.envs.farm(), Replay(), steps=100)
    """

    count = Scalar(dtype=np.int32)
    oldest = Scalar(dtype=np.int32)  # its place in the tables

    def __init__(self, size: int | str, *, when: str | None = None) -> None:
        self.when = when
        # A row whose length is a power of two is read or written as one vector.
        self.moves = Table(shape=(size, 4), dtype=np.int32)
        self.amounts = Table(shape=(size, 2))

    def is_full(self) -> Number:
        """Whether it holds `size` steps, so that the next one replaces the oldest."""
        return self.count == len(self.moves)

    def add(self, step: Step | StoredStep) -> None:
        """Keep a step. In a full buffer it takes the place of the oldest."""
        place = self._place(self.count)
        self.moves[place] = step.state, step.action, step.next_state, 0
        self.amounts[place] = step.reward, step.discount
        if self.is_full():
            self.oldest = self._place(1)
        else:
            self.count += 1

    def __getitem__(self, index: Number) -> StoredStep:
        assert -self.count <= index < self.count, "the buffer holds no such step"
        return self._step_at(self._place(index + self.count if index < 0 else index))

    def sample(self, rng: Rng) -> StoredStep:
        """One of the steps, each as likely as any other."""
        return self._step_at(self._place(rng.integers(self.count)))

    def pop(self) -> StoredStep:
        """Take out the oldest step."""
        step = self[0]
        self.oldest = self._place(1)
        self.count -= 1
        return step

    def clear(self) -> None:
        """Forget every step."""
        self.count = 0

    def discounted_return(self, beyond: Number) -> Number:
        """r₁ + γ₁ (r₂ + … + γₖ beyond), from the oldest of its k steps, each with its own reward and discount."""
        total = beyond
        for index in range(self.count - 1, -1, -1):
            reward, discount = self.amounts[self._place(index)].copy()
            total = reward + discount * total
        return total

    def _place(self, index: Number) -> Number:
        place = self.oldest + index
        return place - len(self.moves) if place >= len(self.moves) else place

    def _step_at(self, place: Number) -> StoredStep:
        state, action, next_state, _ = self.moves[place].copy()
        reward, discount = self.amounts[place].copy()
        return StoredStep(state, action, reward, next_state, discount)
