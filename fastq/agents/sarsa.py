"""Agents that learn the values of the policy that they follow, exploration included."""

from typing import Any

from fastq.agents.base import SteppingAgent
from fastq.agents.traces import TracingAgent


class Sarsa(TracingAgent):
    """Q(s, a) ← Q(s, a) + α [r + γ Q(s', a') − Q(s, a)], where a' is the action that it takes next.

    With `trace` above 0 it is Sarsa(λ).
    """

    def update(self, q: Any, step: Any) -> None:
        target = step.reward + step.discount * q[step.next_state, step.next_action]
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])


class ExpectedSarsa(SteppingAgent):
    """Q(s, a) ← Q(s, a) + α [r + γ Σ π(a' | s') Q(s', a') − Q(s, a)], where π is its way of exploring."""

    def update(self, q: Any, step: Any) -> None:
        target = step.reward + step.discount * step.expected(q)
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])
