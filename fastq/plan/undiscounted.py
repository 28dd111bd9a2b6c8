"""Solving for γ = 1. Sweeps are enough where every step costs something; elsewhere they are a warm start."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastq.plan import methods
from fastq.plan.auto import while_it_mixes
from fastq.plan.discounted import METHODS
from fastq.plan.episodic import EndlessError, Episodic, Evaluated
from fastq.plan.problem import Problem
from fastq.plan.proof import Sweep, aim, rounding
from fastq.plan.run import Run
from fastq.plan.small import is_small
from fastq.plan.solution import Solution
from fastq.plan.sweeps import action_values

WARM_UP = 100  # sweeps drawn from a method before exact policy iteration takes over


class Costs(NamedTuple):
    """Every row pays at most prize·P(end) − step. So an episode worth V lasts at most (prize − V)/step steps."""

    step: float
    prize: float

    def error_bound(self, problem: Problem, v: np.ndarray, residual: float) -> float:
        """How far v may be from V* and from a policy's value, if the backups of both move it by at most `residual`."""
        error = residual + rounding(problem, float(np.abs(v).max()) + residual)
        if error >= self.step / 2:
            return math.inf
        return error * (1 + max(self.prize - float(v.min()), 0) / (self.step - error)) * (1 + 1e-9)


def solve_undiscounted(run: Run, v0: np.ndarray | None, tol: float, describe: Callable[[int], str]) -> Solution:
    problem, threads, method = run.problem, run.threads, run.method
    costs = _costs(problem, threads)

    def solution(v: np.ndarray, policy: np.ndarray, bound: float) -> Solution:
        return Solution(v.copy(), policy, bound, run.iterations, run.method, lambda: action_values(problem, v, threads))

    run.goal = 0.0
    for sweep in islice(_warm_up(run, v0), WARM_UP):
        bound = costs.error_bound(problem, sweep.before, sweep.change) if costs else math.inf
        if bound <= aim(tol, sweep.size) or (bound <= tol and run.left <= 0):
            return solution(sweep.before, sweep.policy, bound)
        if run.left <= 0:
            raise run.unfinished(solution(sweep.before, sweep.policy, bound), tol)
        noise = rounding(problem, sweep.size)
        if sweep.change <= noise:
            break
        run.goal = noise

    run.method = "policy_iteration" if method == "auto" else method
    episodic = Episodic(run.forms.sparse, threads, describe)
    for best in episodic.improvements(episodic.collapsed, episodic.first_policy(sweep.after), sweep.after, 0.0):
        if run.left <= 0:
            raise run.unfinished(solution(best.v, episodic.actions(best), math.inf), tol)
        run.iterations += 1
    if costs:
        sweep = run.sweeper(best.v)
        if (bound := costs.error_bound(problem, best.v, sweep.change)) < math.inf:
            return solution(best.v, sweep.policy, bound)
    return solution(best.v, episodic.actions(best), _error_bound(episodic, best))


def _warm_up(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    if run.method == "policy_iteration":
        yield run.sweep(v)
    elif run.method != "auto":
        yield from METHODS[run.method](run, v)
    elif is_small(run.problem):
        run.method = "value_iteration"
        yield methods.compiled(run, v, WARM_UP, 0, 0.0)
    else:
        run.method = "modified_policy_iteration"
        sweep = yield from while_it_mixes(run, v, methods.PartialEvaluation(run))
        run.method = "gauss_seidel"
        yield from methods.gauss_seidel_while_it_settles(run, sweep, despite_hubs=True)


def _costs(problem: Problem, threads: int) -> Costs | None:
    live = problem.live
    unpaid = problem.but(rewards=np.zeros(len(live)))
    ends = action_values(unpaid, problem.terminal.astype(float), threads).ravel()[live]
    rewards, may_end = problem.rewards[live], ends > 0
    step = -float(rewards.max(where=~may_end, initial=-np.inf))
    if not 0 < step < math.inf:
        return None
    with np.errstate(over="ignore"):
        return Costs(step, float(((rewards[may_end] + step) / ends[may_end]).max(initial=0)))


def _error_bound(episodic: Episodic, best: Evaluated) -> float:
    try:
        return episodic.error_bound(best)
    except EndlessError:
        # A loop that costs less than rounding looks as if it paid. With such costs waived, V* can only be higher.
        problem = episodic.problem
        faint = problem.live & (problem.rewards < 0) & (problem.rewards > -1e6 * best.noise)
        if not faint.any():
            raise
    waived = Episodic(problem.but(rewards=np.where(faint, 0, problem.rewards)), episodic.threads, episodic.describe)
    for upper in waived.improvements(waived.collapsed, waived.first_policy(best.v), best.v, 0.0):
        above = float((upper.v - best.v).max())
    return max(above + _error_bound(waived, upper), episodic.evaluation_error(best))
