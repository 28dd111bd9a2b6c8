"""Double Q-learning (van Hasselt, 2010)."""

from fastq.agents.base import Agent
from fastq.agents.memory import Table
from fastq.agents.step import Step
from fastq.compiler import TableView, where
from fastq.model.settings import setting


class DoubleQ(Agent):
    """A(s, a) ← A(s, a) + α [r + γ B(s', argmax A(s', ·)) − A(s, a)], where a coin says which table is A.

    It acts on the mean of the two tables, and reports that mean as `q`.

    Parameters
    ----------
    alpha
        The step size α: a number or a `Schedule`.
    explore, gamma, q0
        As for every `Agent`. Both tables start at `q0`.

    Examples
    --------
    >>> result = fq.train(fq.envs.maximization_bias(), fq.DoubleQ(alpha=0.1), episodes=30)
    """

    alpha: float = setting(0.1, low=0, high=1)

    second = Table(None)
    can_overflow = False

    def action_values(self, q: TableView) -> TableView:
        return (q + self.second) * 0.5

    def update(self, q: TableView, step: Step) -> None:
        heads = step.rng.random() < 0.5
        a = where(heads, q, self.second)
        b = where(heads, self.second, q)
        target = step.reward + step.discount * b[step.next_state, a.argmax(step.next_state)]
        a[step.state, step.action] += self.alpha * (target - a[step.state, step.action])
