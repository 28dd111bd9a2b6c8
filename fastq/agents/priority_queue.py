"""A priority queue, as a binary heap that knows where each item is."""

import numpy as np

from fastq.agents.memory import Component, Scalar, Table
from fastq.compiler import Number


class PriorityQueue(Component):
    """Holds whole numbers below `size`, each at most once. `size` is as an axis of a `Table`, such as "S" or "S*A".

    >>> class Surprised(fq.Agent):
    ...     queue = fq.PriorityQueue("S")
    ...
    ...     def update(self, q, step):
    ...         self.queue.push(step.state, abs(step.reward))
    ...         if step.t % 10 == 9:
    ...             step.log("most surprising state", self.queue.pop())
    >>> result = fq.train(fq.envs.farm(), Surprised(), steps=100)
    """

    count = Scalar(dtype=np.int32)

    def __init__(self, size: str | int = "S*A") -> None:
        self.items = Table(shape=size, dtype=np.int32)
        self.priorities = Table(shape=size)
        self.places = Table(-1, shape=size, dtype=np.int32)

    def push(self, item: Number, priority: Number) -> None:
        """Add an item. One that is waiting already keeps the higher of its two priorities."""
        place = self.places[item]
        if place < 0:
            place = self.count
            self.count += 1
        elif self.priorities[place] >= priority:
            return
        self._rise(place, item, priority)

    def pop(self) -> Number:
        """Take out an item with the highest priority. `count` must be above 0."""
        if self.count == 0:
            raise IndexError("pop from an empty PriorityQueue")
        top = self.items[0]
        last = self.count - 1
        self.count = last
        # The gap sinks to the bottom, where the last item mostly belongs. That spares a branch at each level.
        place = 0
        while 2 * place + 2 <= last:
            child = 2 * place + 1
            child += self.priorities[child + 1] > self.priorities[child]
            self._put(place, self.items[child], self.priorities[child])
            place = child
        if place < last:
            self._rise(place, self.items[last], self.priorities[last])
        self.places[top] = -1
        return top

    def _rise(self, place: int, item: Number, priority: Number) -> None:
        while place > 0:
            parent = (place - 1) >> 1
            if self.priorities[parent] >= priority:
                break
            self._put(place, self.items[parent], self.priorities[parent])
            place = parent
        self._put(place, item, priority)

    def _put(self, place: Number, item: Number, priority: Number) -> None:
        self.items[place] = item
        self.priorities[place] = priority
        self.places[item] = place
