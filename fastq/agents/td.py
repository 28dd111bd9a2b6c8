"""Temporal-difference prediction: TD(0), n-step TD and TD(λ) (Sutton, 1988)."""

from fastq.agents.base import Agent
from fastq.agents.buffer import Buffer
from fastq.agents.memory import Table
from fastq.agents.step import Step
from fastq.agents.traces import Traces
from fastq.compiler import TableView, one_at_a_time
from fastq.model.settings import setting


class TD(Agent):
    """V(s) ← V(s) + α [r + γ V(s') − V(s)], which predicts the value of how it acts, in `tables["v"]`.

    It acts by `explore` on `q0`, which it never changes: uniformly by default, and by any policy with `fq.Follow`.
    With `n` above 1 the target is the n-step return. With `trace` above 0 it is TD(λ), with accumulating traces.
    """

    alpha: float = setting(0.1, low=0, high=1)
    n: int = setting(1, low=1, high=10**6, off=1)
    trace: float = setting(0.0, low=0, high=1, fixed=True, off=0)
    v0: float = setting(0.0, fixed=True)

    v = Table("v0", shape="S")
    traces = Traces("v", shape="S", accumulating=True, when="trace")
    waiting = Buffer("n", when="n")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n > 1 and self.trace:
            raise ValueError("n and trace are two ways to look further ahead; set only one of them")

    def update(self, q: TableView, step: Step) -> None:
        if self.waiting:
            self._update_n_steps(step)
            return
        if self.traces:
            self.traces.decay(0 if step.first else self.gamma * self.trace)
        error = step.reward + step.discount * self.v[step.next_state] - self.v[step.state]
        change = self.for_state(step.state).alpha * error
        if self.traces:
            self.traces.add(step.state, change)
        else:
            self.v[step.state] += change

    def _update_n_steps(self, step: Step) -> None:
        if step.first:
            self.waiting.clear()  # of an episode that a change of world broke off
        self.waiting.add(step)
        if self.waiting.is_full():
            self._update_oldest(step)
        if step.terminated or step.truncated:
            self._update_the_rest(step)

    def _update_oldest(self, step: Step) -> None:
        target = self.waiting.discounted_return(self.gamma, step.discount * self.v[step.next_state])
        state = self.waiting.pop().state
        self.v[state] += self.for_state(state).alpha * (target - self.v[state])

    @one_at_a_time
    def _update_the_rest(self, step: Step) -> None:
        while self.waiting.count:
            self._update_oldest(step)
