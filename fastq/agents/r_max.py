"""R-max (Brafman and Tennenholtz, 2002), in its discounted form."""

import math
from typing import ClassVar

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.counts import Counts
from fastq.agents.discounted_planner import DiscountedPlanner, EstimatedModel
from fastq.agents.exploration import Exploration, Greedy
from fastq.agents.step import Step
from fastq.compiler import Number, TableView, maximum, one_at_a_time, where
from fastq.model import MDP
from fastq.model.settings import setting

ROUNDING = 1e-6  # relative, by which a reward may pass r_max. It covers float32


class RMax(Agent):
    """Takes a pair to pay `r_max` for ever until it has been tried `known` times, and then trusts those tries.

    Q is Q* of that model, to 1e-6, and is planned anew whenever a pair becomes known. It needs γ < 1, and refuses a
    model in which a pair's mean reward is above `r_max`. In a world or a game, where the means are not known
    beforehand, it raises at the first reward above `r_max`.

    Parameters
    ----------
    known
        The tries after which a pair's estimate is trusted.
    r_max
        A bound on the mean reward of every pair.
    explore, gamma
        As for every `Agent`. It is greedy by default.

    Examples
    --------
    >>> agent = fq.RMax(known=5, r_max=100)
    """

    known: int = setting(10, low=1, shared=False)
    r_max: float = setting(1.0, low=-1e15, high=1e15, fixed=True)
    explore: Exploration = Greedy()
    q0: ClassVar[float] = 0.0  # type: ignore[misc]

    seen = Counts()
    planner = DiscountedPlanner()

    def check_model(self, mdp: MDP) -> None:
        if np.float32(mdp.gamma if self.gamma is None else self.gamma) >= 1:
            raise ValueError("RMax needs gamma < 1, as it values an unknown pair for ever; try RMax(gamma=0.99)")
        if not isinstance(mdp, MDP):  # whose rewards alone are listed
            return
        rewards = mdp.with_terminal_values_as_rewards().rewards
        largest = rewards[mdp.allowed & ~mdp.terminal[:, None]].max(initial=-math.inf)
        if largest > self.r_max and not math.isclose(largest, self.r_max):
            raise ValueError(f"a pair pays {largest:.12g} on average, above r_max; try RMax(r_max={largest:.12g})")

    def action_values(self, q: TableView) -> TableView:
        is_unknown = (self.seen.tries < self.known) & (q > -math.inf)
        return where(is_unknown, self._best_value(), q)

    def update(self, q: TableView, step: Step) -> None:
        if not step.in_mdp and step.reward > self.r_max + ROUNDING * abs(self.r_max):
            raise ValueError("a step has paid more than r_max; give RMax an r_max that no reward is above")
        if self.seen.tries[step.state, step.action] < self.known:
            self.seen.add(step)
            if self.seen.tries[step.state, step.action] == self.known:
                self._replan(q, step.state, step.action)

    @one_at_a_time
    def _replan(self, q: TableView, state: Number, action: Number) -> None:
        """While the state has another unknown action its value stands, and so does the rest of the plan."""
        values = self.action_values(q)
        ahead: Number = 0.0
        for place in self.seen.places(state, action):
            next_state, terminated, count = self.seen.outcome(place)
            if not terminated:
                ahead += count * (self._best_value() if next_state == state else values.max(next_state))
        q[state, action] = self.seen.rewards[state, action] + self.gamma * ahead / self.known

        model = EstimatedModel(self.seen, self.gamma, known=self.known, unknown_value=self._best_value())
        self.planner.include(model, state, values.argmax(state), overrule=True)
        if values.max(state) != self._best_value():
            self.planner.solve(model, q)

    def _best_value(self) -> Number:
        """If every step costs, the best is to end after one."""
        return maximum(self.r_max, self.r_max / (1 - self.gamma))
