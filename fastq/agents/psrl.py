"""Posterior sampling (Strens, 2000; Osband, Russo and Van Roy, 2013)."""

import math
from typing import ClassVar

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.counts import Counts
from fastq.agents.exploration import Exploration, Greedy
from fastq.agents.memory import Component, Table
from fastq.agents.step import Now, Step
from fastq.agents.undiscounted_planner import NextValues, UndiscountedPlanner
from fastq.compiler import Number, Rng, Row, TableView, maximum, minimum, one_at_a_time, sqrt
from fastq.model.settings import setting

FEW_STATES = 16
NEGLIGIBLE = 1e-7  # as a share of the prior's chance
PRECISION = 0.01  # of a plan's average reward, as a share of the span of the rewards over √t


class _SampledModel(Component):
    chances = Table(shape=("S", "A", "S"), dtype=np.float64)
    ends = Table(shape=("S", "A", 1), dtype=np.float64)
    rewards = Table(shape=("S", "A", 1), dtype=np.float64)

    def backup(self, state: Number, action: Number, after: NextValues) -> Number:
        goes_on = (self.chances[state, action] * after.v).sum()
        return self.rewards[state, action, 0] + goes_on + self.ends[state, action, 0] * after.at_end


class PSRL(Agent):
    """Draws a model from its posterior, and acts optimally for that model, with no discount.

    With a time limit it draws before each episode, and plans for that horizon. Without one it draws whenever a pair's
    tries have doubled, and plans for the average reward.

    Parameters
    ----------
    prior
        The Dirichlet prior's count for each next state; None is 1/S. Endings have no prior, only their count.
    reward_mean, reward_variance, reward_count
        The normal-gamma prior of each pair's rewards: their mean, their variance, and how many tries it is worth.
    explore
        As for every `Agent`. It is greedy by default.

    Examples
    --------
    >>> agent = fq.PSRL(prior=0.1, reward_mean=0.5, reward_variance=0.25)
    """

    prior: float = setting(None, low=1e-12, high=1e12, fixed=True)
    reward_mean: float = setting(1.0, low=-1e15, high=1e15, fixed=True)
    reward_variance: float = setting(1.0, low=1e-30, high=1e30, fixed=True)
    reward_count: float = setting(1.0, low=1e-6, high=1e12, fixed=True)
    explore: Exploration = Greedy()
    gamma: ClassVar[None] = None  # type: ignore[assignment,misc]
    q0: ClassVar[float] = 0.0  # type: ignore[misc]

    seen = Counts()
    _squares = Table(dtype=np.float64)  # of the rewards' deviations from their mean
    sample = _SampledModel()
    planner = UndiscountedPlanner()

    def begin_episode(self, q: TableView, now: Now) -> None:
        self.planner.begin_episode(now)

    def act(self, q: TableView, now: Now) -> Number:
        if now.time_limit is None:
            if self.planner.is_due(now):
                self._plan_alone(q, now)
        elif now.h == 0:
            self._plan(q, now)
        return now.explore(self.planner.values(q, now))

    def update(self, q: TableView, step: Step) -> None:
        pair = step.state, step.action
        deviation = step.reward - self.seen.rewards[pair]
        self.seen.add(step)
        self._squares[pair] += deviation * (step.reward - self.seen.rewards[pair])
        self.planner.update(self.seen, step)

    @one_at_a_time
    def _plan_alone(self, q: TableView, now: Now) -> None:
        """Agents' tries double at different steps, whereas their episodes mostly begin together."""
        self._plan(q, now)

    def _plan(self, q: TableView, now: Now) -> None:
        least = math.inf
        most = -math.inf
        for pair in range(q.n_states * q.n_actions):
            state, action = divmod(pair, q.n_actions)
            self._draw_chances(state, action, now.rng)
            reward = self.sample.rewards[state, action, 0] = self._draw_reward(state, action, now.rng)
            least = minimum(least, reward)
            most = maximum(most, reward)
        self.planner.solve(q, now, self.seen, self.sample.backup, PRECISION * (most - least) / sqrt(now.t + 1))

    def _draw_chances(self, state: Number, action: Number, rng: Rng) -> None:
        """A Dirichlet draw is a row of gamma draws, divided by its sum."""
        weights = self.sample.chances[state, action]
        if self.prior is None and len(weights) > FEW_STATES:
            ends = self._draw_sparsely(weights, self.seen.places(state, action), rng)
        else:
            ends = self._draw_densely(weights, self.seen.places(state, action), rng)
        total = weights.sum() + ends
        if total == 0:  # a tiny prior has underflowed, and would have put all the chance on one state
            total = weights[rng.integers(len(weights))] = 1
        weights /= total
        self.sample.ends[state, action, 0] = ends / total

    def _draw_densely(self, weights: Row, places: range, rng: Rng) -> Number:
        """Fills in the weight of each next state, and gives that of ending."""
        weights[:] = 1 / len(weights) if self.prior is None else self.prior
        ends: Number = 0.0
        for place in places:
            next_state, terminated, count = self.seen.outcome(place)
            weights[next_state] += 0 if terminated else count
            ends += count if terminated else 0
        for next_state in range(len(weights)):
            weights[next_state] = rng.gamma(weights[next_state])
        return rng.gamma(ends) if ends > 0 else 0.0

    def _draw_sparsely(self, weights: Row, places: range, rng: Rng) -> Number:
        """The same in fewer draws. Gamma draws add, and the prior's are one stick broken at random (Sethuraman)."""
        weights[:] = 0
        stick = rng.gamma(1.0)
        shortest = stick * NEGLIGIBLE
        while stick > shortest:
            piece = stick * rng.random()
            weights[rng.integers(len(weights))] += piece
            stick -= piece
        ends: Number = 0.0
        for place in places:
            next_state, terminated, count = self.seen.outcome(place)
            weight = rng.gamma(count)
            weights[next_state] += 0 if terminated else weight
            ends += weight if terminated else 0
        return ends

    def _draw_reward(self, state: Number, action: Number, rng: Rng) -> Number:
        tries = self.seen.tries[state, action]
        surprise = self.seen.rewards[state, action] - self.reward_mean
        count = self.reward_count + tries
        squares = self._squares[state, action] + surprise**2 * self.reward_count * tries / count
        variance = (self.reward_variance + squares / 2) / rng.gamma(1 + tries / 2)
        return self.reward_mean + surprise * tries / count + sqrt(variance / count) * rng.normal()
