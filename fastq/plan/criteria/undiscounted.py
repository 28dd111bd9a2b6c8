"""Solving for γ = 1. Sweeps are enough where every step costs something; elsewhere they are a warm start."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from fastq.plan.bounds import aim, capped, rounding
from fastq.plan.criteria.by_components import solve_by_components
from fastq.plan.criteria.episodic import DeadEndError, Episodic, Evaluated, PayingLoopError
from fastq.plan.criteria.refinement import refined_policy
from fastq.plan.graph.components import free_loops, surely_reaching
from fastq.plan.graph.endings import with_option_to_stop, without_dead_ends
from fastq.plan.methods.auto import METHODS, iterate_while_it_mixes
from fastq.plan.methods.iteration import PartialEvaluation, compiled_sweeps, gauss_seidel_while_it_settles
from fastq.plan.methods.run import Run
from fastq.plan.methods.small import is_small
from fastq.plan.problem import Forms, Problem
from fastq.plan.solution import ConvergenceError, LingeringError, Solution
from fastq.plan.sweeps import Sweep, action_values, advantages, chances_of
from fastq.plan.ties import FLAT, NONE, Margins, review

MANY_STATES = 1000
WARM_UP = 100  # sweeps drawn from a method before exact policy iteration takes over


class Costs(NamedTuple):
    """Every row pays at most ceiling·P(end) − step. So an episode worth V lasts at most (ceiling − V)/step steps."""

    step: float
    ceiling: float

    def error_bound(self, problem: Problem, v: np.ndarray, residual: float) -> float:
        """How far v may be from V* and from a policy's value, if the backups of both move it by at most `residual`."""
        error = residual + rounding(problem, float(np.abs(v).max()) + residual)
        if error >= self.step / 2:
            return math.inf
        return error * (1 + max(self.ceiling - float(v.min()), 0) / (self.step - error)) * (1 + 1e-9)


def solve_undiscounted(
    run: Run, v0: np.ndarray | None, tol: float, must_end: bool, describe: Callable[[int], str]
) -> Solution:
    """A dead end is a state from which every policy may lose for ever or, with `must_end`, may never end."""
    try:
        if run.max_iter == math.inf:  # few models have dead ends, and looking for them first would slow the others
            with suppress(DeadEndError):
                return _solve(run, v0, tol, must_end, may_have_dead_ends=True)
        return _solve_around_dead_ends(run, v0, tol, must_end)
    except PayingLoopError as error:
        cause = "that exceed its losses" if must_end else "that match or exceed its losses"
        advice = "" if must_end else ". If they only match, must_end=True gives the best policy that ends"
        raise ValueError(
            f"with gamma=1 the best total reward from {describe(error.state)} is infinite or undefined: a policy can "
            f"loop for ever with gains {cause}; use gamma < 1, a horizon, or fq.solve_average{advice}"
        ) from None


def _solve_around_dead_ends(run: Run, v0: np.ndarray | None, tol: float, must_end: bool) -> Solution:
    problem = run.forms.sparse
    stops = problem.terminal.copy()
    if not must_end:
        stops[free_loops(problem).members] = True
    dead = ~surely_reaching(problem, stops)[0]
    if not dead.any():
        return _solve(run, v0, tol, must_end)
    if not must_end:
        _require_losing(problem, dead, run.threads)

    def marked(solution: Solution) -> Solution:
        find_q = solution._find_q
        solution.v = np.where(dead, -np.inf, solution.v)
        solution._find_q = lambda: np.where(dead[:, None], -np.inf, find_q())
        return solution

    rest = Run(Forms(without_dead_ends(problem, dead, run.threads)[0]), run.asked, run.max_iter, run.threads)
    rest.resolves_all = run.resolves_all
    try:
        return marked(_solve(rest, None if v0 is None else np.where(dead, 0, v0), tol, must_end))
    except ConvergenceError as error:
        marked(cast(Solution, error.solution))
        raise


def _require_losing(problem: Problem, dead: np.ndarray, threads: int) -> None:
    """Raise unless every loop among the `dead` states loses. Just then the total is finite if any state may stop."""
    if (problem.rewards[problem.allowed & np.repeat(dead, problem.n_actions)] > 0).any():
        episodic = Episodic(with_option_to_stop(problem.but(terminal=~dead), 0.0), threads)
        _error_bound(episodic, episodic.best(np.full(len(dead) + 1, -1), np.zeros(len(dead) + 1)))


def _solve(run: Run, v0: np.ndarray | None, tol: float, must_end: bool, may_have_dead_ends: bool = False) -> Solution:
    """By components if the model is large, but by sweeps first if it is all of a piece and they can prove the bound."""
    problem = run.problem
    threads = run.threads

    def by_components() -> Solution | None:
        if not _suits_components(run) or run.components_failed:
            return None
        found = solve_by_components(run, tol, must_end)
        run.components_failed = found is None
        if found is None and may_have_dead_ends:
            raise DeadEndError
        return found

    if _suits_components(run) and not _suits_sweeps(run) and (found := by_components()):
        return found
    costs = _costs(problem, threads)

    def solution(v: np.ndarray, policy: np.ndarray, bound: float) -> Solution:
        found = Solution(
            v.copy(), policy, bound, run.iterations, run.method, lambda: action_values(problem, v, threads)
        )
        return found if bound <= tol else capped(found, problem, threads)

    run.goal = 0.0
    for sweep in islice(_warm_up(run, v0), WARM_UP):
        bound = costs.error_bound(problem, sweep.before, sweep.change) if costs else math.inf
        if costs and (bound <= aim(tol, sweep.size) or (bound <= tol and run.left <= 0)):
            policy, bound, doubt = _reviewed(run, sweep, costs, tol)
            if run.left <= 0 or not run.is_doubtful(doubt):
                return solution(sweep.before, policy, bound)
            break
        if run.left <= 0:
            raise run.unfinished(solution(sweep.before, sweep.policy, bound), tol)
        noise = rounding(problem, sweep.size)
        if sweep.change <= noise:
            break
        run.goal = noise

    if found := by_components():
        return found
    run.method = "policy_iteration" if run.asked == "auto" else run.asked
    episodic = Episodic(run.forms.sparse, threads, must_end)
    for best in episodic.improvements_from(sweep.after):
        if run.left <= 0:
            raise run.unfinished(solution(best.v, episodic.actions(best), math.inf), tol)
        run.iterations += 1
    best = refined_policy(episodic, best)
    size = float(np.abs(best.v).max())
    bound = _best_bound(run, episodic, best, costs, tol)
    if bound > max(tol, 1e-9 * size):  # among ties, the policy may be one that lingers, and rounding adds up
        with suppress(LingeringError):
            other = episodic.best(episodic.quick_policy(best), best.v)
            if episodic.evaluation_error(other) < episodic.evaluation_error(best) / 16:
                best = refined_policy(episodic, other)
                bound = _best_bound(run, episodic, best, costs, tol)
    limit = max(aim(tol, size), min(tol if bound <= tol else 16 * bound, 1e-9 * size))
    policy, error = episodic.settled_actions(best, limit)
    return solution(best.v, policy, max(bound, error))


def _suits_components(run: Run) -> bool:
    """A small model takes no time either way, and has less to compile without them."""
    problem = run.problem
    return run.asked == "auto" and not problem.is_dense and (problem.n_states >= MANY_STATES or not is_small(problem))


def _suits_sweeps(run: Run) -> bool:
    """Whether one component is nearly the whole model, and steps seem to cost something everywhere."""
    problem = run.problem
    sample = slice(None, None, 1 + problem.n_states // 256)
    is_unpaid = problem.by_state(problem.allowed)[sample] & (problem.by_state(problem.rewards)[sample] >= 0)
    if np.mean(is_unpaid.any(axis=1) & ~problem.terminal[sample]) > 0.02:
        return False
    return run.has_large_component(0.9)


def _best_bound(run: Run, episodic: Episodic, best: Evaluated, costs: Costs | None, tol: float) -> float:
    bound = math.inf
    if costs and costs.step:
        bound = costs.error_bound(run.problem, best.v, max(run.sweeper(best.v).change, episodic.residual(best)))
    if bound == math.inf:
        bound = _error_bound(episodic, best)
    if bound > tol and costs and costs.ceiling < 1e300:
        bound = min(bound, _bound_by_ceiling(episodic, best, costs.ceiling, tol))
    return bound


def _reviewed(run: Run, sweep: Sweep, costs: Costs, tol: float) -> tuple[np.ndarray, float, int]:
    """The policy of a sweep that proves `tol`, with the lowest of tied actions; its bound; and the doubt left."""
    problem = run.problem
    v = sweep.before
    bound = costs.error_bound(problem, v, sweep.change)
    if not sweep.change and is_small(problem):  # as in a maze, whose exact ties need none of the kernels below
        losses = v[:, None] - action_values(problem, v, run.threads)
        if not ((losses != 0) & (losses <= 2 * bound)).any():
            return sweep.policy, bound, NONE
    found = review(
        problem, sweep, run.sweeper.close_calls(sweep, 2 * bound), Margins(v, 2 * bound, 2 * bound), run.threads
    )
    wider = costs.error_bound(problem, v, sweep.change + found.loss)
    return (found.policy, wider, found.doubt) if wider <= tol else (sweep.policy, bound, FLAT)


def _warm_up(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    if run.method == "policy_iteration":
        yield run.sweep(v)
    elif run.method != "auto":
        yield from METHODS[run.method](run, v)
    elif is_small(run.problem):
        run.method = "value_iteration"
        yield compiled_sweeps(run, v, WARM_UP, 0, 0.0)
    else:
        run.method = "modified_policy_iteration"
        yield (sweep := run.sweep(v))
        sweep = yield from iterate_while_it_mixes(run, sweep, PartialEvaluation(run))
        yield from gauss_seidel_while_it_settles(run, sweep, despite_hubs=True)


def _costs(problem: Problem, threads: int) -> Costs | None:
    """None if some step that cannot end the episode pays."""
    live = problem.live
    rewards = problem.rewards[live]
    ends = chances_of(problem.terminal, problem, threads)[live]
    may_end = ends > 0
    step = -float(rewards.max(where=~may_end, initial=-np.inf))
    if not 0 <= step < math.inf:
        return None
    with np.errstate(over="ignore"):
        return Costs(step, float(((rewards[may_end] + step) / ends[may_end]).max(initial=0)))


def _error_bound(episodic: Episodic, best: Evaluated) -> float:
    try:
        try:
            return episodic.error_bound(best)
        except PayingLoopError:
            if episodic.must_end:
                return _bound_despite_even_loops(episodic, best)
            # A loop that costs less than rounding looks as if it paid. With such costs waived, V* can only be higher.
            problem = episodic.problem
            negligible = problem.live & (problem.rewards < 0) & (problem.rewards > -1e6 * best.noise)
            if not negligible.any():
                raise
        above = _shortfall(episodic, problem.but(rewards=np.where(negligible, 0, problem.rewards)), best.v)
        return max(above, episodic.evaluation_error(best))
    except LingeringError:
        return math.inf


def _bound_despite_even_loops(episodic: Episodic, best: Evaluated) -> float:
    """With advantages for rewards, the optimal values are V* − v, and a loop whose gains match its losses is free."""
    problem = episodic.problem
    gains = advantages(problem, best.v, episodic.threads)
    shaped = Episodic(problem.but(rewards=np.where(gains > -1e3 * best.noise, 0, gains)), episodic.threads, True)
    zeros = np.zeros(len(best.v))
    upper = shaped.best(shaped.first_policy(zeros), zeros)
    try:
        above = shaped.error_bound(upper._replace(noise=best.noise + max(float(gains.max()), 0)))
    except PayingLoopError:
        return math.inf
    return above + episodic.evaluation_error(best)


def _bound_by_ceiling(episodic: Episodic, best: Evaluated, ceiling: float, tol: float) -> float:
    """No state is worth more than the ceiling. Those that all but reach it may end there, and so cannot linger."""
    problem = episodic.problem
    error = rounding(episodic.problem, 2 * ceiling)
    sure = ~problem.terminal & (best.v >= ceiling - tol / 4)
    above = ceiling - float(best.v.min(where=sure, initial=ceiling))
    if sure.any():
        rewards = problem.rewards + ceiling * chances_of(sure, problem, episodic.threads)
        relaxed = problem.but(rewards=rewards, terminal=problem.terminal | sure, can_end=True)
        with suppress(PayingLoopError, LingeringError):
            above = max(above, _shortfall(episodic, relaxed, np.where(sure, 0, best.v)))
            return max(min(above, ceiling - float(best.v.min())) + error, episodic.evaluation_error(best))
    return max(ceiling - float(best.v.min()) + error, episodic.evaluation_error(best))


def _shortfall(episodic: Episodic, relaxed: Problem, v: np.ndarray) -> float:
    """The most that v lies below the optimal values of an easier problem."""
    easier = Episodic(relaxed, episodic.threads, episodic.must_end)
    upper = easier.best(easier.first_policy(v), v)
    return float((upper.v - v).max()) + _error_bound(easier, upper)
