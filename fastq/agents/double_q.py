"""Double Q-learning (van Hasselt, 2010)."""

from typing import Any, ClassVar

from fastq.agents.base import SteppingAgent
from fastq.agents.tables import Table
from fastq.runtime.lanes import where


class DoubleQ(SteppingAgent):
    """A(s, a) ← A(s, a) + α [r + γ B(s', argmax A(s', ·)) − A(s, a)], where a coin says which table is A.

    It acts on the mean of the two tables, and reports that mean as `q`.
    """

    second: ClassVar = Table(None)

    def update(self, q: Any, step: Any) -> None:
        heads = step.random() < 0.5
        a, b = where(heads, q, self.second), where(heads, self.second, q)
        target = step.reward + step.discount * b[step.next_state, a.argmax(step.next_state)]
        a[step.state, step.action] += self.alpha * (target - a[step.state, step.action])

    def _values(self, q: Any, notes: Any) -> Any:
        return (q + self.second) * 0.5
