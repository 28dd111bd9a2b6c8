"""Finite horizons, by backward induction."""

import numpy as np

from fastq.plan.problem import Problem
from fastq.plan.proof import rounding
from fastq.plan.pruning import Sweeper
from fastq.plan.solution import Solution
from fastq.plan.sweeps import action_values
from fastq.runtime.memory import require_memory


def solve_horizon(problem: Problem, horizon: int, threads: int) -> Solution:
    """Row t of each array is for time step t, with `horizon` − t steps to go."""
    n_states, what = problem.n_states, f"a horizon of {horizon:,} steps"
    require_memory(24 * horizon * n_states, what, "shorten it, or leave it out to solve for an endless one")
    v, policy = np.zeros((horizon + 1, n_states)), np.empty((horizon, n_states), np.int64)
    sweeper, error, bound, size = Sweeper(problem, threads), 0.0, 0.0, 0.0
    for t in reversed(range(horizon)):
        sweep = sweeper(v[t + 1])
        v[t], policy[t] = sweep.after, sweep.policy
        error, size = problem.gamma * error + rounding(problem, max(size, sweep.size)), sweep.size
        bound = max(bound, error)

    def find_q() -> np.ndarray:
        require_memory(8 * horizon * len(problem.rewards), f"q for {what}", "use v and policy")
        q, following = np.empty((horizon, n_states, problem.n_actions)), np.zeros(n_states)
        for t in reversed(range(horizon)):
            q[t] = action_values(problem, following, threads)
            following = q[t].max(axis=1)
        return q

    return Solution(v[:-1], policy, bound, horizon, "backward_induction", find_q)
