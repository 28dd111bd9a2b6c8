"""What has followed each pair so far."""

import numpy as np

from fastq.agents.memory import Component, Table
from fastq.agents.step import Step
from fastq.compiler import Number, one_at_a_time


class Counts(Component):
    """How often each outcome has followed each pair. Only outcomes that have been seen take memory.

    An agent that declares one has `result.model(i)`.

    Attributes
    ----------
    tries, rewards
        How often each pair has been taken, and its mean reward, [S, A].
    successors, counts
        At each of `places(state, action)`: an outcome, as 2 s' + terminated, and how often it has followed.

    Examples
    --------
    >>> class Surveyor(fq.Agent):
    ...     seen = fq.Counts()
    ...
    ...     def update(self, q, step):
    ...         self.seen.add(step)
    >>> estimate = fq.train(fq.envs.farm(), Surveyor(), steps=100).model(0)
    """

    first = Table(shape="S*A+1", dtype=np.int32)  # each pair's first place
    successors = Table(shape="T", dtype=np.int32)
    counts = Table(shape="T", dtype=np.float64)
    tries = Table(dtype=np.float64)
    rewards = Table(dtype=np.float64)

    def add(self, step: Step, *, last_reward: bool = False) -> None:
        """Count a step. With `last_reward`, its reward replaces the pair's mean."""
        pair = step.state, step.action
        successor = 2 * step.next_state + step.terminated
        place, stop = self.span(*pair)
        while place < stop and self.successors[place] != successor:
            place += 1
        if place == stop:
            self._insert(self.tries.flat_index(pair), place, successor)
        self.counts[place] += 1
        tries = self.tries[pair] + 1
        mean = self.rewards[pair]
        self.tries[pair] = tries
        self.rewards[pair] = step.reward if last_reward else mean + (step.reward - mean) / tries

    def span(self, state: Number, action: Number) -> tuple[int, int]:
        """The first place of a pair's outcomes, and the one after its last."""
        pair = self.tries.flat_index((state, action))
        return self.first[pair], self.first[pair + 1]

    def places(self, state: Number, action: Number) -> range:
        """Where the outcomes that have followed `state` and `action` are kept. `outcome(place)` reads each."""
        return range(*self.span(state, action))

    def outcome(self, place: Number) -> tuple[Number, Number, Number]:
        """The next state, whether the episode terminated, and the count."""
        successor = self.successors[place]
        return successor >> 1, successor & 1 == 1, self.counts[place]

    @one_at_a_time
    def _insert(self, pair: Number, place: int, successor: Number) -> None:
        for later in range(self.first[-1], place, -1):
            self.successors[later] = self.successors[later - 1]
            self.counts[later] = self.counts[later - 1]
        for later in range(int(pair) + 1, len(self.first)):
            self.first[later] += 1
        self.successors[place] = successor
        self.counts[place] = 0
