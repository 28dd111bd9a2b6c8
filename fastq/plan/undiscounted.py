"""Solving for γ = 1. Sweeps are enough where every step costs something; elsewhere they are a warm start."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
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
    if costs and costs.step:
        sweep = run.sweeper(best.v)
        if (bound := costs.error_bound(problem, best.v, sweep.change)) < math.inf:
            return solution(best.v, sweep.policy, bound)
    bound = _error_bound(episodic, best)
    if bound > tol and costs and costs.prize < 1e300:
        bound = min(bound, _bound_by_prize(episodic, best, costs.prize, tol))
    return solution(best.v, episodic.actions(best), bound)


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


def _chances_of(states: np.ndarray, problem: Problem, threads: int) -> np.ndarray:
    """For each row, the chance of moving to one of the states of a bool [S]."""
    unpaid = problem.but(rewards=np.zeros(len(problem.rewards)))
    return np.maximum(action_values(unpaid, states.astype(float), threads).ravel(), 0)


def _costs(problem: Problem, threads: int) -> Costs | None:
    """None if some step that cannot end the episode pays."""
    live = problem.live
    rewards, ends = problem.rewards[live], _chances_of(problem.terminal, problem, threads)[live]
    may_end = ends > 0
    step = -float(rewards.max(where=~may_end, initial=-np.inf))
    if not 0 <= step < math.inf:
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
    except ValueError:  # some policy lingers for so long that float64 cannot evaluate it
        return math.inf
    above = _shortfall(episodic, problem.but(rewards=np.where(faint, 0, problem.rewards)), best.v)
    return max(above, episodic.evaluation_error(best))


def _bound_by_prize(episodic: Episodic, best: Evaluated, prize: float, tol: float) -> float:
    """No state is worth more than the prize. So those that all but win it may as well end there, and cannot linger."""
    problem, error = episodic.problem, rounding(episodic.problem, 2 * prize)
    sure = ~problem.terminal & (best.v >= prize - tol / 4)
    above = prize - float(best.v.min(where=sure, initial=prize))
    if sure.any():
        rewards = problem.rewards + prize * _chances_of(sure, problem, episodic.threads)
        relaxed = problem.but(rewards=rewards, terminal=problem.terminal | sure, can_end=True)
        with suppress(ValueError):
            above = max(above, _shortfall(episodic, relaxed, np.where(sure, 0, best.v)))
            return max(min(above, prize - float(best.v.min())) + error, episodic.evaluation_error(best))
    return max(prize - float(best.v.min()) + error, episodic.evaluation_error(best))


def _shortfall(episodic: Episodic, relaxed: Problem, v: np.ndarray) -> float:
    """The most that v lies below the optimal values of an easier problem."""
    easier = Episodic(relaxed, episodic.threads, episodic.describe)
    for upper in easier.improvements(easier.collapsed, easier.first_policy(v), v, 0.0):
        above = float((upper.v - v).max())
    return above + _error_bound(easier, upper)
