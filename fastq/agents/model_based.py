"""An agent that estimates the model, and acts on the estimate's optimal values."""

from numbers import Real
from typing import ClassVar

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.counts import Counts
from fastq.agents.discounted_planner import DiscountedPlanner, EstimatedModel
from fastq.agents.step import Step
from fastq.compiler import TableView
from fastq.model import MDP
from fastq.model.settings import setting

MIXING_PRIOR = 0.1


class ModelBased(Agent):
    """T(s, a, s') = (prior + n(s, a, s')) / (prior · S + n(s, a)), and Q is that estimate's Q*, to 1e-6.

    A pair that was never tried has T = 1/S and R = 0.

    Parameters
    ----------
    prior
        What is added to the count of each next state.
    replan_every
        The steps between plans.
    reward
        Whether R is the "mean" of a pair's rewards, or the "last" one.
    explore, gamma
        As for every `Agent`. It needs γ < 1.

    Examples
    --------
    >>> result = fq.train(fq.envs.farm(), fq.ModelBased(replan_every=50), steps=100)
    >>> estimate = result.model(0)
    """

    prior: float = setting(1.0, low=0, high=1e12, fixed=True)
    replan_every: int = setting(1, low=1)
    reward: str = setting("mean", choices=("mean", "last"))
    q0: ClassVar[float] = 0.0  # type: ignore[misc]

    seen = Counts()
    planner = DiscountedPlanner()
    can_overflow = False

    def __post_init__(self) -> None:
        # This is compiled in, so that only a small prior pays for the planner's longer code.
        self._mixes = isinstance(self.prior, Real) and float(self.prior) >= MIXING_PRIOR
        super().__post_init__()

    def check_model(self, mdp: MDP) -> None:
        if np.float32(mdp.gamma if self.gamma is None else self.gamma) >= 1:
            raise ValueError("ModelBased needs gamma < 1, as its estimate may never end; try ModelBased(gamma=0.99)")

    def update(self, q: TableView, step: Step) -> None:
        model = EstimatedModel(self.seen, self.gamma, self.prior, mixes=self._mixes)
        self.seen.add(step, last_reward=self.reward == "last")
        self.planner.include(model, step.state, step.action)
        if (step.t + 1) % self.replan_every == 0:
            self.planner.solve(model, q)
