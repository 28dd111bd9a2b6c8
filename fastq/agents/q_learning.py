"""Q-learning (Watkins, 1989)."""

from fastq.agents.base import Agent
from fastq.agents.step import Step
from fastq.agents.traces import Traces
from fastq.compiler import Number, TableView
from fastq.model.settings import setting


class QLearning(Agent):
    """Q(s, a) ← Q(s, a) + α [r + γ max Q(s', ·) − Q(s, a)]

    Parameters
    ----------
    alpha
        The step size α: a number or a `Schedule`. 1 is the rule for deterministic worlds.
    trace
        λ. Above 0 it is Watkins's Q(λ), whose traces are cut by an action that is not greedy.
    explore, gamma, q0
        As for every `Agent`.

    Examples
    --------
    >>> agent = fq.QLearning(alpha=0.5, explore=fq.EpsilonGreedy(0.2))
    >>> result = fq.train(fq.envs.cliff_walking(), agent, steps=100)
    """

    alpha: float = setting(0.1, low=0, high=1)
    trace: float = setting(0.0, low=0, high=1, fixed=True, off=0)

    traces = Traces(when="trace", reuses_gamma=False)

    @property
    def can_overflow(self) -> bool:
        return bool(self.trace)

    def update(self, q: TableView, step: Step) -> None:
        pair = step.state, step.action
        if self.traces:
            is_cut: Number = step.first or q[pair] < q.max(step.state)
            self.traces.decay(0 if is_cut else step.previous_discount * self.trace)
        error = step.reward + step.discount * q.max(step.next_state) - q[pair]
        if self.traces:
            self.traces.add(pair, self.alpha * error)
        else:
            q[pair] += self.alpha * error
