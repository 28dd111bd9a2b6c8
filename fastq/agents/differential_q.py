"""Differential Q-learning, for the average reward (Wan, Naik and Sutton, 2021)."""

import math
from typing import ClassVar

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.memory import Component, Scalar
from fastq.agents.step import Now, Step
from fastq.compiler import Number, TableView
from fastq.model.settings import setting


class _LastStep(Component):
    terminated = Scalar(dtype=np.int32)
    state = Scalar(dtype=np.int32)
    action = Scalar(dtype=np.int32)
    reward = Scalar()


class DifferentialQ(Agent):
    """δ = r − gain + max Q(s', ·) − Q(s, a);  Q(s, a) ← Q(s, a) + α δ;  gain ← gain + η α δ

    `tables["gain"]` estimates the best reward a step, and nothing is discounted. As in `solve_average`, a step that
    terminates leads to the next episode's first state, and a time limit is ignored.

    Parameters
    ----------
    alpha, eta
        The step size α of the values, and the multiple η of it that the gain takes.
    explore, q0
        As for every `Agent`.

    Examples
    --------
    >>> result = fq.train(fq.envs.access_control(), fq.DifferentialQ(alpha=0.1, eta=0.1), steps=100)
    >>> gains = result.tables["gain"]
    """

    alpha: float = setting(0.1, low=0, high=1)
    eta: float = setting(0.1, low=0)
    gamma: ClassVar[None] = None  # type: ignore[assignment,misc]

    gain = Scalar()
    last = _LastStep()

    def update(self, q: TableView, step: Step) -> None:
        self.last.terminated = step.terminated
        self.last.state = step.state
        self.last.action = step.action
        self.last.reward = step.reward
        if not step.terminated:
            self._learn(q, step.state, step.action, step.reward, step.next_state)

    def begin_episode(self, q: TableView, now: Now) -> None:
        last = self.last
        if last.terminated and q[last.state, last.action] > -math.inf:  # a new world may forbid it
            self._learn(q, last.state, last.action, last.reward, now.state)
        last.terminated = False

    def _learn(self, q: TableView, state: Number, action: Number, reward: Number, next_state: Number) -> None:
        rates = self.for_pair(state, action)
        error = reward - self.gain + q.max(next_state) - q[state, action]
        q[state, action] += rates.alpha * error
        self.gain += rates.eta * rates.alpha * error
