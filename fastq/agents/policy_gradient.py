"""Policy gradients with a softmax policy: REINFORCE (Williams, 1992) and the one-step actor-critic."""

from typing import ClassVar

from fastq.agents.base import Agent
from fastq.agents.episodic import EpisodicAgent
from fastq.agents.exploration import Boltzmann, Exploration
from fastq.agents.memory import Table
from fastq.agents.step import Episode, Now, Step
from fastq.compiler import Number, Row, TableView, one_hot, softmax
from fastq.model.settings import setting


class _PolicyGradient(Agent):
    """`q` holds the preferences, whose softmax is both how it acts and what it has learnt."""

    alpha: float = setting(0.1, low=0)
    beta: float = setting(0.1, low=0, high=1)
    explore: ClassVar[Exploration] = Boltzmann(1.0)  # type: ignore[misc]

    v = Table(shape="S")

    def policy(self, q: TableView, state: Number) -> Row:
        return softmax(q[state])

    def __init_subclass__(cls) -> None:
        if "policy" in vars(cls) and cls.act is Agent.act:  # Boltzmann draws from the softmax only, but quicker
            cls.act = cls._draw_from_policy  # type: ignore[method-assign,assignment]
        super().__init_subclass__()

    def _draw_from_policy(self, q: TableView, now: Now) -> Number:
        return now.rng.choice(q.n_actions, p=self.policy(q, now.state))


class Reinforce(_PolicyGradient, EpisodicAgent):
    """q(s, ·) ← q(s, ·) + α [G − V(s)] ∇ log π(a | s);  V(s) ← V(s) + β [G − V(s)]

    When an episode ends it learns from each step. G is the discounted return from there, which a time limit cuts
    short. The gradient takes π and the baseline V as they were during the episode, which keeps it unbiased. V is in
    `tables["v"]`, and with `beta=0` there is no baseline.

    Parameters
    ----------
    alpha, beta
        The step sizes of the preferences, which are in `q`, and of the baseline.
    gamma, q0
        As for every `Agent`. It acts by the softmax of `q`.

    Examples
    --------
    >>> result = fq.train(fq.envs.short_corridor(), fq.Reinforce(alpha=0.002, beta=0.02), episodes=5)
    >>> chances = result.probabilities
    """

    _chances = Table()
    _baseline = Table(shape="S")

    def update(self, q: TableView, step: Step) -> None:
        self._chances[step.state] = self.policy(q, step.state)
        self._baseline[step.state] = self.v[step.state]

    def end_episode(self, q: TableView, episode: Episode) -> None:
        return_ = 0.0
        for h in reversed(range(episode.length)):
            state = episode.states[h]
            rates = self.for_state(state)
            return_ = episode.rewards[h] + episode.discounts[h] * return_
            gradient = one_hot(episode.actions[h], q.n_actions) - self._chances[state]
            q[state] += rates.alpha * (return_ - self._baseline[state]) * gradient
            self.v[state] += rates.beta * (return_ - self.v[state])


class ActorCritic(_PolicyGradient):
    """δ = r + γ V(s') − V(s);  q(s, ·) ← q(s, ·) + α δ ∇ log π(a | s);  V(s) ← V(s) + β δ

    The critic V is in `tables["v"]`. On a bandit with γ = 0 this is the gradient bandit, and V is its baseline.

    Parameters
    ----------
    alpha, beta
        The step sizes of the actor, whose preferences are in `q`, and of the critic.
    gamma, q0
        As for every `Agent`. It acts by the softmax of `q`.

    Examples
    --------
    >>> result = fq.train(fq.envs.bandit(), fq.ActorCritic(alpha=0.1, beta=0.1), steps=100)
    """

    def update(self, q: TableView, step: Step) -> None:
        rates = self.for_state(step.state)
        error = step.reward + step.discount * self.v[step.next_state] - self.v[step.state]
        gradient = one_hot(step.action, q.n_actions) - self.policy(q, step.state)
        q[step.state] += rates.alpha * error * gradient
        self.v[step.state] += rates.beta * error
