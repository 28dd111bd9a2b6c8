"""What a world's sweeps prove: for a discount, for a total, for the average reward and for a horizon."""

import math
from typing import NamedTuple

import numpy as np

from fastq.model.base_world import state_box
from fastq.plan.bounds import ROUNDOFF, aim
from fastq.plan.solution import AverageSolution, ConvergenceError, LingeringError, Solution
from fastq.plan.worlds.backups import Backups, Sweep
from fastq.plan.worlds.iteration import Iteration
from fastq.plan.worlds.kernel import Backup
from fastq.runtime.memory import require_memory

STALLS = 4  # sweeps without a narrower gap, once rounding may be what holds it
LIKELY_LENGTH = 250  # of an episode, until the bounds show better
MOST_PATIENCE = 2000  # sweeps
TOO_LARGE = "Telling which needs its stored transitions, and they do not fit in memory"


class Request(NamedTuple):
    tol: float
    max_iter: float = math.inf
    is_exact: bool = False  # rounding is expected to stop it short of `tol`


def solve_discounted(iteration: Iteration, v: np.ndarray, request: Request) -> Solution:
    """By MacQueen's bounds, as in `bounds.prove`."""
    gamma = iteration.gamma
    slack = 1 - gamma
    # This ends: rounding allows only finitely many narrower gaps, and without one it turns to value iteration.
    for sweep in iteration.sweeps(v):
        centre, gap = iteration.centre_and_gap(sweep.low, sweep.high)
        shift = centre * gamma / slack
        size = sweep.size + abs(shift)
        bound = ((gamma * gap + sweep.error) / slack + 8 * ROUNDOFF * size) * (1 + 8 * ROUNDOFF)
        target = aim(request.tol, size)
        iteration.goal = max(target * slack - sweep.noise, sweep.noise / 2)
        is_stalled = iteration.idle >= STALLS and gap <= 4 * sweep.noise / slack
        is_at_limit = is_stalled or gamma * gap + sweep.error <= 2 * sweep.noise
        if bound <= target or is_at_limit or iteration.iterations >= request.max_iter:
            break
        iteration.evaluates &= iteration.idle < _patience(iteration.backups)
    solution = _solution(iteration, sweep, sweep.after + shift, bound, sweep.before, shift)
    return _checked(iteration, solution, request, is_at_limit)


def solve_undiscounted(iteration: Iteration, v: np.ndarray, request: Request) -> Solution:
    """Solve it twice, with each step paying δ more and δ less.

    The first gives U with TU < U. Then a policy that never ends loses without limit, and V* ≤ U. The second gives L and
    a policy whose backup of L exceeds L. That policy must end, and so is worth at least L.
    """
    survey = next(iteration.sweeps(v))
    if not iteration.backups.can_end:
        iteration.store_if_it_fits(v)
        raise LingeringError("with gamma=1 no episode ever ends; use gamma < 1, a horizon, or fq.solve_average")
    noise = survey.noise
    bonus = aim(request.tol, survey.size or 1.0) / (4 * LIKELY_LENGTH)
    while True:  # each round at least halves the bonus, down to what rounding allows
        upper = _with_bonus(iteration, v, max(bonus, 8 * noise), request)
        lower = _with_bonus(iteration, upper.before, -max(bonus, 8 * upper.noise), request)
        v = (upper.before + lower.before) / 2
        noise = lower.noise
        bound = float((upper.before - lower.before).max()) / 2 + 2 * noise
        target = aim(request.tol, lower.size)
        is_at_limit = bonus <= 16 * noise
        if bound <= target or is_at_limit:
            return _checked(iteration, _solution(iteration, lower, v, bound, v, 0.0), request, is_at_limit)
        bonus *= target / bound / 2


def _with_bonus(iteration: Iteration, v: np.ndarray, bonus: float, request: Request) -> Sweep:
    """A sweep that moves the values by less than the bonus, which grows if rounding comes near it."""
    while True:
        iteration.goal = abs(bonus) / 2
        for sweep in iteration.sweeps(v, bonus):
            if sweep.change + sweep.error < 0.9 * abs(bonus):
                return sweep
            if iteration.iterations >= request.max_iter:
                raise _unfinished(_solution(iteration, sweep, sweep.after, math.inf, sweep.before, 0.0), request)
            if iteration.idle > _patience(iteration.backups):
                iteration.store_if_it_fits(v)
                raise ConvergenceError(
                    "with gamma=1 the values of this world do not settle: a policy may loop for ever at no loss, or a "
                    f"state may have no way to end. {TOO_LARGE}; use gamma < 1, a horizon, or fq.solve_average"
                )
            if 4 * sweep.noise > abs(bonus):
                break
        v = sweep.after
        bonus = math.copysign(8 * sweep.noise, bonus)


def solve_average(iteration: Iteration, tol: float) -> AverageSolution:
    """For any h, the best gain and the greedy policy's lie between the least and the greatest of Th − h."""
    backups = iteration.backups
    for sweep in iteration.sweeps(backups.padded(0.0)):
        if iteration.iterations == 1:
            tol = aim(tol, sweep.size)
        gain, gap = iteration.centre_and_gap(sweep.low, sweep.high)
        iteration.goal = max(tol - sweep.noise, sweep.noise / 2)
        if gap + sweep.error <= max(tol, 2 * sweep.noise) or iteration.idle > _patience(backups):
            break
    bias = (sweep.before - iteration.at_start(sweep.before))[: backups.n_states]
    solution = AverageSolution(gain, bias, sweep.policy[: backups.n_states].astype(np.int64), gap + sweep.error)
    if solution.error_bound > tol:
        iteration.store_if_it_fits(sweep.after)
    if solution.error_bound > max(tol, 16 * sweep.noise):
        raise ConvergenceError(
            f"the best gain is known only to lie from {sweep.low:.6g} to {sweep.high:.6g}: it depends on the start, or "
            f"the world mixes very slowly. {TOO_LARGE}; use fq.solve with gamma < 1",
            solution,
        )
    return solution


def solve_horizon(backups: Backups, horizon: int, first: Sweep) -> Solution:
    """Backward induction, from the sweep of the final values."""
    n_states = backups.n_states
    backup = Backup(backups.world.gamma)
    v = np.empty((horizon, n_states))
    policy = np.empty((horizon, n_states), np.int64)
    error = bound = 0.0
    sweep = first
    for t in reversed(range(horizon)):
        v[t] = sweep.after[:n_states]
        policy[t] = sweep.policy[:n_states]
        error = backups.world.gamma * error + sweep.error
        bound = max(bound, error)
        if t:
            sweep = backups.sweep(backup, sweep.after)
    final = first.before

    def find_q() -> np.ndarray:
        require_memory(8 * v.size * backups.n_actions, f"q for a horizon of {horizon:,} steps", "use v and policy")
        q = np.empty((horizon, n_states, backups.n_actions))
        for t in reversed(range(horizon)):
            q[t] = backups.action_values(backup, backups.padded(q[t + 1].max(axis=1)) if t + 1 < horizon else final)
        return q

    return Solution(v, policy, bound, horizon, "backward_induction", find_q)


def _patience(backups: Backups) -> int:
    """Sweeps enough for values to cross the box and come back."""
    return min(100 + 2 * sum(state_box(backups.world).sizes), MOST_PATIENCE)


def _solution(
    iteration: Iteration, sweep: Sweep, v: np.ndarray, bound: float, next_values: np.ndarray, shift: float
) -> Solution:
    """Its q is the backup of `next_values`, plus `shift`."""
    backups = iteration.backups
    backup = Backup(iteration.gamma, bonus=shift)
    method = "modified_policy_iteration" if iteration.evaluates else "value_iteration"
    policy = sweep.policy[: backups.n_states].astype(np.int64)
    return Solution(
        v[: backups.n_states],
        policy,
        bound,
        iteration.iterations,
        method,
        lambda: backups.action_values(backup, next_values),
    )


def _checked(iteration: Iteration, solution: Solution, request: Request, is_at_limit: bool) -> Solution:
    """The solvers for arrays can prove a little more than sweeps, as they sum merged rows with compensation."""
    if solution.error_bound <= request.tol or (is_at_limit and request.is_exact):
        return solution
    if not is_at_limit:
        raise _unfinished(solution, request)
    if iteration.iterations < request.max_iter:
        iteration.store_if_it_fits(solution.v)
    return solution


def _unfinished(solution: Solution, request: Request) -> ConvergenceError:
    return ConvergenceError(
        f"after max_iter={request.max_iter} iterations the error may be {solution.error_bound:.3g}, above "
        f"tol={request.tol:g}; raise max_iter or leave it out. The error's .solution holds the values so far",
        solution,
    )
