"""The exact values of one policy after another, by the cheapest elimination that fits their chains."""

import math

import numpy as np

from fastq.plan import cost_model
from fastq.plan.chain import policy_chain
from fastq.plan.linear.dissection import Dissection, dissect
from fastq.plan.linear.elimination import WIDEST
from fastq.plan.linear.fronts import fits_in_memory, frontal_values
from fastq.plan.linear.solvers import chain_values, narrow_values
from fastq.plan.methods.run import Run
from fastq.plan.methods.small import is_small
from fastq.plan.sweeps import Sweep

NARROW = 16  # the bandwidth, beyond that of the rows themselves, past which frontal elimination is quicker
WORSE_THAN_PLANAR = 8  # times the products of a grid, up to which one order serves the whole model


class ExactEvaluation:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.cost = 0.0  # of the latest evaluation
        self.n_calls = 0
        self.next_narrow_try = math.inf if run.problem.is_dense else 0  # the call at which a chain may be narrow
        self.plan: Dissection | None = None  # for all policies, once it has been found
        self.is_dissected = run.problem.is_dense

    def __call__(self, sweep: Sweep, budget: float, spent: float) -> np.ndarray | None:
        """The values of the sweep's policy, if its chain is narrow or they cost no more than the budget.

        `spent` is what iteration has cost so far.
        """
        run = self.run
        problem = run.problem
        n_states = problem.n_states
        self.n_calls += 1
        if self.n_calls >= self.next_narrow_try:
            self.cost = cost_model.narrow_elimination(problem)
            width = WIDEST if is_small(problem) else min(NARROW + 2 * problem.width, WIDEST)
            if (v := narrow_values(policy_chain(problem, sweep.policy, run.threads), width)) is not None:
                return v
            self.next_narrow_try = 6 * self.n_calls  # a failure costs time, and the next chain is much like this one

        dense = cost_model.dense_elimination(n_states)
        planar = cost_model.planar_products(n_states)
        likely = (
            cost_model.frontal_elimination(n_states, planar) + cost_model.dissection(problem) / cost_model.EVALUATIONS
        )
        if not self.is_dissected and likely <= min(budget, dense):
            self.is_dissected = True
            self.plan = dissect(problem, WORSE_THAN_PLANAR * planar)
        if self.plan and fits_in_memory(self.plan):
            self.cost = cost_model.frontal_elimination(n_states, self.plan.products)
            return (
                frontal_values(policy_chain(problem, sweep.policy, run.threads), self.plan)
                if self.cost <= budget
                else None
            )

        # All actions together connect the states too widely for one order, but a policy's own chain may have one.
        own = cost_model.dissection(problem) + cost_model.frontal_elimination(n_states, WORSE_THAN_PLANAR * planar)
        self.cost = dense if problem.is_dense else min(dense, own)
        # Where states drift, iteration seems to stall and then ends all at once. So it gets as long as two of these.
        if self.cost > budget or (self.cost == own and spent < 2 * own):
            return None
        return chain_values(policy_chain(problem, sweep.policy, run.threads), run.threads, guess=sweep.after)
