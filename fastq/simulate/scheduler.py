"""Dealing agents to lanes."""

import numpy as np

from fastq.runtime.lanes import (
    Value,
    Variables,
    any_lane,
    by_lane,
    cast,
    spread,
    where,
)

NOBODY = -1


class Seats:
    """Which agent is in each lane. One that finishes gives its lane to the next in line.

    When the line is empty, idle lanes repeat a busy lane's agent. They compute and store the very same numbers, which
    does no harm and spares every operation a mask.
    """

    def __init__(self, first: Value, stop: Value, width: int) -> None:
        self.stop, self.now = stop, Variables(next=cast(first, np.int32), agent=spread(np.int32(NOBODY), width))

    def fill(self) -> Value:
        """Seat agents in the free lanes, and say whether any lane is busy."""
        (self.now.agent,) = by_lane(self._seat, self.now.agent)
        return any_lane(self.now.agent != NOBODY)

    def _seat(self, agent: Value) -> tuple[Value]:
        takes, candidate = (agent == NOBODY) & (self.now.next < self.stop), self.now.next
        self.now.next = where(takes, candidate + 1, candidate)
        return (where(takes, candidate, agent),)

    def vacate(self, finished: Value) -> None:
        self.now.agent = where(finished, NOBODY, self.now.agent)
