"""Agents that learn the values of the policy that they follow, exploration included."""

from fastq.agents.base import Agent
from fastq.agents.buffer import StoredStep
from fastq.agents.n_step import NStepAgent
from fastq.agents.step import Step
from fastq.agents.traces import Traces
from fastq.compiler import Number, TableView
from fastq.model.settings import setting


class Sarsa(NStepAgent):
    """Q(s, a) ← Q(s, a) + α [r + γ Q(s', a') − Q(s, a)], where a' is the action that it takes next.

    Parameters
    ----------
    alpha
        The step size α: a number or a `Schedule`.
    trace
        λ. Above 0 it is Sarsa(λ).
    n
        Above 1, the target is the n-step return. Set only one of `n` and `trace`.
    explore, gamma, q0
        As for every `Agent`.

    Examples
    --------
    >>> agent = fq.Sarsa(alpha=0.5, trace=0.9)
    """

    alpha: float = setting(0.1, low=0, high=1)
    trace: float = setting(0.0, low=0, high=1, fixed=True, off=0)
    n: int = setting(1, low=1, high=10**6, off=1)

    traces = Traces(when="trace", reuses_gamma=False)

    @property
    def can_overflow(self) -> bool:
        return bool(self.trace)

    def update(self, q: TableView, step: Step) -> None:
        if self.waiting:
            self.update_n_steps(q, step)
            return
        pair = step.state, step.action
        if self.traces:
            self.traces.decay(0 if step.first else step.previous_discount * self.trace)
        error = step.reward + step.discount * q[step.next_state, step.next_action] - q[pair]
        if self.traces:
            self.traces.add(pair, self.alpha * error)
        else:
            q[pair] += self.alpha * error

    def value_ahead(self, q: TableView, step: Step) -> Number:
        return q[step.next_state, step.next_action]

    def move_towards(self, q: TableView, old: StoredStep, target: Number) -> None:
        pair = old.state, old.action
        q[pair] += self.for_pair(*pair).alpha * (target - q[pair])


class ExpectedSarsa(Agent):
    """Q(s, a) ← Q(s, a) + α [r + γ Σ π(a' | s') Q(s', a') − Q(s, a)], where π is its exploration strategy.

    Parameters
    ----------
    alpha
        The step size α: a number or a `Schedule`.
    explore, gamma, q0
        As for every `Agent`.

    Examples
    --------
    >>> agent = fq.ExpectedSarsa(alpha=1.0)
    """

    alpha: float = setting(0.1, low=0, high=1)

    can_overflow = False

    def update(self, q: TableView, step: Step) -> None:
        target = step.reward + step.discount * step.expected(q)
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])
