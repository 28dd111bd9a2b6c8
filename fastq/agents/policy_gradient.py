"""Policy gradients with a softmax policy: REINFORCE (Williams, 1992) and the one-step actor-critic."""

from typing import ClassVar

from fastq.agents.base import Agent
from fastq.agents.episodic import EpisodicAgent
from fastq.agents.exploration import Boltzmann, Exploration
from fastq.agents.memory import Table
from fastq.agents.settings import setting
from fastq.agents.step import Episode, Step
from fastq.compiler import Number, Row, TableView, one_hot, softmax


class _PolicyGradient(Agent):
    """`q` holds the preferences, whose softmax is both how it acts and what it has learnt."""

    alpha: float = setting(0.1, low=0)
    beta: float = setting(0.1, low=0, high=1)
    explore: ClassVar[Exploration] = Boltzmann(1.0)  # type: ignore[misc]

    v = Table(shape="S")

    def policy(self, q: TableView, state: Number) -> Row:
        return softmax(q[state])

    def _learn(self, q: TableView, state: Number, action: Number, target: Number) -> None:
        error = target - self.v[state]
        gradient = one_hot(action, q.n_actions) - self.policy(q, state)  # of log π(action | state)
        rates = self.for_state(state)
        self.v[state] += rates.beta * error
        q[state] += rates.alpha * error * gradient


class Reinforce(_PolicyGradient, EpisodicAgent):
    """δ = G − V(s);  V(s) ← V(s) + β δ;  q(s, ·) ← q(s, ·) + α δ ∇ log π(a | s)

    When an episode ends it learns from each step, the last first. G is the discounted return from there, which a time
    limit cuts short. The baseline V is in `tables["v"]`, and with `beta=0` there is none.
    """

    def end_episode(self, q: TableView, episode: Episode) -> None:
        return_ = 0.0
        for h in reversed(range(episode.length)):
            return_ = episode.rewards[h] + self.gamma * return_
            self._learn(q, episode.states[h], episode.actions[h], return_)


class ActorCritic(_PolicyGradient):
    """δ = r + γ V(s') − V(s);  V(s) ← V(s) + β δ;  q(s, ·) ← q(s, ·) + α δ ∇ log π(a | s)

    The critic V is in `tables["v"]`. On a bandit with γ = 0 this is the gradient bandit, and V is its baseline.
    """

    def update(self, q: TableView, step: Step) -> None:
        self._learn(q, step.state, step.action, step.reward + step.discount * self.v[step.next_state])
