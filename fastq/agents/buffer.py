"""A ring buffer of recent steps, for n-step methods and for experience replay."""

from typing import NamedTuple

import numpy as np

from fastq.agents.memory import Component, Scalar, Table
from fastq.agents.step import Step
from fastq.compiler import Number, Rng


class StoredStep(NamedTuple):
    """A step in a `Buffer`. Its fields mean what a `Step`'s do, so one rule can learn from both."""

    state: Number
    action: Number
    reward: Number
    next_state: Number
    discount: Number


class Buffer(Component):
    """The last `size` steps that were added, where `size` is an int or the name of an `int` setting.

    `buffer[0]` is the oldest step, `buffer[-1]` the newest, and `buffer.count` how many there are. See `Component` for
    `when`.
    """

    count = Scalar(dtype=np.int32)
    oldest = Scalar(dtype=np.int32)  # its place in the tables

    def __init__(self, size: int | str, *, when: str | None = None) -> None:
        self.when = when
        self.states = Table(shape=size, dtype=np.int32)
        self.actions = Table(shape=size, dtype=np.int32)
        self.rewards = Table(shape=size)
        self.next_states = Table(shape=size, dtype=np.int32)
        self.discounts = Table(shape=size)

    def is_full(self) -> Number:
        return self.count == len(self.states)

    def add(self, step: Step | StoredStep) -> None:
        """Keep a step. In a full buffer it takes the place of the oldest."""
        place = self._place(self.count)
        self.states[place] = step.state
        self.actions[place] = step.action
        self.rewards[place] = step.reward
        self.next_states[place] = step.next_state
        self.discounts[place] = step.discount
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
        self.count = 0

    def discounted_return(self, gamma: Number, beyond: Number) -> Number:
        """r₁ + γ r₂ + … + γᵏ⁻¹ (rₖ + beyond), from the oldest of its k steps."""
        total = beyond + self.rewards[self._place(self.count - 1)]
        for index in range(self.count - 2, -1, -1):
            total = self.rewards[self._place(index)] + gamma * total
        return total

    def _place(self, index: Number) -> Number:
        place = self.oldest + index
        return place - len(self.states) if place >= len(self.states) else place

    def _step_at(self, place: Number) -> StoredStep:
        return StoredStep(
            self.states[place], self.actions[place], self.rewards[place], self.next_states[place], self.discounts[place]
        )
