"""Finite horizons, by backward induction."""

import numpy as np

from fastq.plan.bounds import rounding
from fastq.plan.graph.endings import without_dead_ends
from fastq.plan.methods.pruning import Sweeper
from fastq.plan.problem import Problem
from fastq.plan.solution import Solution
from fastq.plan.sweeps import action_values
from fastq.plan.ties import Margins, review, sweep_breaking_ties, tie_tolerance
from fastq.runtime.memory import require_memory


def solve_horizon(problem: Problem, horizon: int, final: np.ndarray | None, threads: int) -> Solution:
    """Row t of each array is for time step t, with `horizon` − t steps to go. `final` follows the last; None is 0."""
    n_states = problem.n_states
    what = f"a horizon of {horizon:,} steps"
    require_memory(24 * horizon * n_states, what, "shorten it, or leave it out to solve for an endless one")
    final = np.zeros(n_states) if final is None else final
    v = np.empty((horizon + 1, n_states))
    v[horizon] = final
    policy = np.empty((horizon, n_states), np.int64)
    sweeper = Sweeper(problem, threads)
    error = bound = 0.0
    size = float(np.abs(final).max(where=final > -np.inf, initial=0))
    has_dead_ends = bool(final.min() == -np.inf)
    for t in reversed(range(horizon)):
        previous = size
        if has_dead_ends:
            safe, following, stuck = avoiding(problem, v[t + 1], threads)
            size, loss = sweep_breaking_ties(safe, following, size, v[t], policy[t], threads)
            v[t, stuck] = -np.inf
            has_dead_ends = bool(stuck.any())
        elif sweeper.prunes:
            sweep = sweeper(v[t + 1])
            size = sweep.size
            most = tie_tolerance(problem) * (size + 2 * previous)
            policy[t], loss, _ = review(
                problem, sweep, sweeper.close_calls(sweep, most), Margins(v[t + 1], 0.0, most), threads
            )
            v[t] = sweep.after
        else:
            size, loss = sweep_breaking_ties(problem, v[t + 1], size, v[t], policy[t], threads)
        error = problem.gamma * error + rounding(problem, max(previous, size)) + loss
        bound = max(bound, error)

    def find_q() -> np.ndarray:
        require_memory(8 * horizon * len(problem.rewards), f"q for {what}", "use v and policy")
        q = np.empty((horizon, n_states, problem.n_actions))
        values = final
        for t in reversed(range(horizon)):
            safe, following, stuck = avoiding(problem, values, threads)
            q[t] = action_values(safe, following, threads)
            q[t, stuck] = -np.inf
            values = q[t].max(axis=1)
        return q

    return Solution(v[:-1], policy, bound, horizon, "backward_induction", find_q)


def avoiding(problem: Problem, v: np.ndarray, threads: int) -> tuple[Problem, np.ndarray, np.ndarray]:
    """For a backup of values that may be −inf: a problem and finite values to back up, and the states that get −inf."""
    dead = v == -np.inf
    if problem.gamma == 0 or not dead.any():
        return problem, np.where(dead, 0.0, v), np.zeros(len(v), bool)
    safe, stuck = without_dead_ends(problem, dead, threads)
    return safe, np.where(dead, 0.0, v), stuck
