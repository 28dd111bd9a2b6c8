"""Agents that learn the values of the policy that they follow, exploration included."""

from fastq.agents.base import Agent
from fastq.agents.buffer import Buffer
from fastq.agents.step import Step
from fastq.agents.traces import Traces
from fastq.compiler import TableView, one_at_a_time
from fastq.model.settings import setting


class Sarsa(Agent):
    """Q(s, a) ← Q(s, a) + α [r + γ Q(s', a') − Q(s, a)], where a' is the action that it takes next.

    With `trace` above 0 it is Sarsa(λ). With `n` above 1 the target is the n-step return.
    """

    alpha: float = setting(0.1, low=0, high=1)
    trace: float = setting(0.0, low=0, high=1, fixed=True, off=0)
    n: int = setting(1, low=1, high=10**6, off=1)

    traces = Traces(when="trace")
    waiting = Buffer("n", when="n")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n > 1 and self.trace:
            raise ValueError("n and trace are two ways to look further ahead; set only one of them")

    def update(self, q: TableView, step: Step) -> None:
        if self.waiting:
            self._update_n_steps(q, step)
            return
        pair = step.state, step.action
        if self.traces:
            self.traces.decay(0 if step.first else self.gamma * self.trace)
        error = step.reward + step.discount * q[step.next_state, step.next_action] - q[pair]
        if self.traces:
            self.traces.add(pair, self.alpha * error)
        else:
            q[pair] += self.alpha * error

    def _update_n_steps(self, q: TableView, step: Step) -> None:
        if step.first:
            self.waiting.clear()  # of an episode that a change of world broke off
        self.waiting.add(step)
        if self.waiting.is_full():
            self._update_oldest(q, step)
        if step.terminated or step.truncated:
            self._update_the_rest(q, step)

    def _update_oldest(self, q: TableView, step: Step) -> None:
        target = self.waiting.discounted_return(self.gamma, step.discount * q[step.next_state, step.next_action])
        oldest = self.waiting.pop()
        pair = oldest.state, oldest.action
        q[pair] += self.for_pair(*pair).alpha * (target - q[pair])

    @one_at_a_time
    def _update_the_rest(self, q: TableView, step: Step) -> None:
        while self.waiting.count:
            self._update_oldest(q, step)


class ExpectedSarsa(Agent):
    """Q(s, a) ← Q(s, a) + α [r + γ Σ π(a' | s') Q(s', a') − Q(s, a)], where π is its exploration strategy."""

    alpha: float = setting(0.1, low=0, high=1)

    def update(self, q: TableView, step: Step) -> None:
        target = step.reward + step.discount * step.expected(q)
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])
