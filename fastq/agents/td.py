"""Temporal-difference prediction: TD(0), n-step TD and TD(λ) (Sutton, 1988)."""

from fastq.agents.buffer import StoredStep
from fastq.agents.exploration import Exploration, Uniform
from fastq.agents.memory import Table
from fastq.agents.n_step import NStepAgent
from fastq.agents.step import Step
from fastq.agents.traces import Traces
from fastq.compiler import Number, TableView
from fastq.model.settings import setting


class TD(NStepAgent):
    """V(s) ← V(s) + α [r + γ V(s') − V(s)], which predicts the value of how it acts, in `tables["v"]`.

    Parameters
    ----------
    alpha
        The step size α: a number or a `Schedule`.
    n
        Above 1, the target is the n-step return.
    trace
        λ. Above 0 it is TD(λ), with accumulating traces. Set only one of `n` and `trace`.
    v0
        The value that V starts at.
    explore, gamma, q0
        It acts by `explore` on `q0`, which it never changes: uniformly by default, and by any policy with `fq.Follow`.

    Examples
    --------
    >>> result = fq.train(fq.envs.random_walk(), fq.TD(alpha=0.1, v0=0.5), episodes=10)
    >>> result.tables["v"].shape
    (1, 7)
    """

    alpha: float = setting(0.1, low=0, high=1)
    n: int = setting(1, low=1, high=10**6, off=1)
    trace: float = setting(0.0, low=0, high=1, fixed=True, off=0)
    v0: float = setting(0.0, fixed=True)
    explore: Exploration = Uniform()

    v = Table("v0", shape="S")
    traces = Traces("v", shape="S", accumulating=True, when="trace", reuses_gamma=False)

    def update(self, q: TableView, step: Step) -> None:
        if self.waiting:
            self.update_n_steps(q, step)
            return
        if self.traces:
            self.traces.decay(0 if step.first else step.previous_discount * self.trace)
        error = step.reward + step.discount * self.v[step.next_state] - self.v[step.state]
        change = self.for_state(step.state).alpha * error
        if self.traces:
            self.traces.add(step.state, change)
        else:
            self.v[step.state] += change

    def value_ahead(self, q: TableView, step: Step) -> Number:
        return self.v[step.next_state]

    def move_towards(self, q: TableView, old: StoredStep, target: Number) -> None:
        self.v[old.state] += self.for_state(old.state).alpha * (target - self.v[old.state])
