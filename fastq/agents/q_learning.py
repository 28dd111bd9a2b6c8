"""Q-learning (Watkins, 1989)."""

from typing import Any, ClassVar

from fastq.agents.traces import TracingAgent


class QLearning(TracingAgent):
    """Q(s, a) ← Q(s, a) + α [r + γ max Q(s', ·) − Q(s, a)]

    `alpha=1` is the rule for deterministic worlds. With `trace` above 0 it is Watkins's Q(λ), whose traces are cut
    by an action that is not greedy.
    """

    _off_policy: ClassVar = True

    def update(self, q: Any, step: Any) -> None:
        target = step.reward + step.discount * q.max(step.next_state)
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])
