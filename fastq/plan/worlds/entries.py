"""`solve`, `solve_average`, `bellman` and `evaluate` for a world. `if_stored` does the same job on arrays."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from fastq.model import MDP
from fastq.model.base_world import action_box, state_box
from fastq.model.enumeration import start_of
from fastq.plan.solution import AverageSolution, Solution
from fastq.plan.worlds import criteria
from fastq.plan.worlds.backups import Backups, Sweep
from fastq.plan.worlds.criteria import Request
from fastq.plan.worlds.iteration import Iteration
from fastq.plan.worlds.kernel import Backup
from fastq.plan.worlds.plateaus import LEAST_SHARE, hides_a_choice
from fastq.plan.worlds.progress import Advance, Gauge, shares_done
from fastq.plan.worlds.storing import A_CALL, A_LANE, Storing, WorthStoring
from fastq.runtime.memory import require_memory

METHODS = "auto", "value_iteration", "modified_policy_iteration"  # that need no stored transitions


def solve_endless(
    storing: Storing,
    method: str,
    request: Request,
    v0: np.ndarray | None,
    if_stored: Callable[[MDP, np.ndarray | None, float], Solution],
) -> Solution:
    """`if_stored` takes the model, a first guess and the iterations that are left."""
    if method not in METHODS or storing.is_small():
        return if_stored(storing.model(), v0, request.max_iter)
    try:
        with shares_done(storing.progress) as advance:
            backups = Backups(storing.tried, storing.threads)
            evaluates = method != "value_iteration"
            iteration = Iteration(backups, storing, storing.world.gamma, Gauge(advance), evaluates=evaluates)
            solution = _iterate(iteration, _first_guess(backups, v0), request)
            if iteration.iterations < request.max_iter and hides_a_choice(
                storing, solution.v, 2 * solution.error_bound
            ):
                iteration.store_if_it_fits(solution.v)
            iteration.gauge.finish()
            return solution
    except WorthStoring as switch:
        guess = switch.v
        done = switch.iterations
    del backups, iteration
    solution = if_stored(storing.model(), guess, max(request.max_iter - done, 1))
    solution.iterations += done
    return solution


def _iterate(iteration: Iteration, v: np.ndarray, request: Request) -> Solution:
    return (criteria.solve_discounted if iteration.gamma < 1 else criteria.solve_undiscounted)(iteration, v, request)


def _first_guess(backups: Backups, v0: np.ndarray | None) -> np.ndarray:
    """Cut down to what the rewards could add up to, so that a wild guess cannot drown them in rounding."""
    if v0 is None:
        return backups.padded(0.0)
    backups.sweep(Backup(0.0), backups.padded(0.0))
    most = backups.survey.gross_reward / max(1 - backups.world.gamma, 1e-4)
    return backups.padded(np.clip(np.where(v0 == -np.inf, 0.0, v0), -most, most))


def solve_horizon(
    storing: Storing, horizon: int, final: np.ndarray | None, if_stored: Callable[[MDP], Solution]
) -> Solution:
    what = f"a horizon of {horizon:,} steps"
    require_memory(16 * horizon * storing.n_states, what, "shorten it, or leave it out to solve for an endless one")
    if not storing.is_small():
        with shares_done(storing.progress) as advance:
            backups = Backups(storing.tried, storing.threads)
            backups.on_work = lambda share: advance(share / horizon)
            first = backups.sweep(Backup(storing.world.gamma), backups.padded(0.0 if final is None else final))
            if not pays_for_sweeps(storing, backups, horizon - 1):
                return criteria.solve_horizon(backups, horizon, first)
    return if_stored(storing.model())


def pays_for_sweeps(storing: Storing, backups: Backups, n_sweeps: int) -> bool:
    work = n_sweeps * (A_LANE * backups.lanes * backups.survey.runs + A_CALL)
    return storing.pays(work, backups.survey.paths, None if backups.policy is None else backups.n_states, n_sweeps)


def solve_average(storing: Storing, tol: float, if_stored: Callable[[MDP], AverageSolution]) -> AverageSolution:
    start = start_of(storing.world)
    if not storing.is_small():
        with suppress(WorthStoring), shares_done(storing.progress) as advance:
            iteration = Iteration(Backups(storing.tried, storing.threads), storing, 1.0, Gauge(advance), start)
            solution = criteria.solve_average(iteration, tol)
            iteration.gauge.finish()
            return solution
        del iteration  # its vectors make room for the rows
    return if_stored(storing.model(start))


def bellman(storing: Storing, v: np.ndarray) -> np.ndarray:
    backups = Backups(storing.tried, storing.threads)
    with shares_done(storing.progress) as backups.on_work:
        return backups.sweep(Backup(storing.world.gamma), backups.padded(v)).after[: backups.n_states]


def evaluate(
    storing: Storing, policies: np.ndarray, horizon: int | None, if_stored: Callable[[MDP], np.ndarray]
) -> np.ndarray:
    """The values [N, S] of policies, ints [N, S] or chances [N, S, A]. `if_stored` takes a model with one action."""
    backups = Backups(storing.tried, storing.threads)
    values = _room_for(policies)
    with shares_done(storing.progress) as advance:

        def advance_one(share: float) -> None:
            advance(share / len(policies))

        for index, policy in enumerate(policies):
            backups.on_work = lambda share: None
            first = _first_step(backups, policy, backups.padded(0.0), index if len(policies) > 1 else None)
            try:
                values[index] = _policy_values(storing, backups, first, horizon, advance_one)[: backups.n_states]
            except WorthStoring:
                values[index] = if_stored(storing.model_under(policy))
    return values


def _policy_values(
    storing: Storing, backups: Backups, first: Sweep, horizon: int | None, advance: Advance
) -> np.ndarray:
    gamma = storing.world.gamma
    if horizon is None:
        iteration = Iteration(backups, storing, gamma, Gauge(advance))
        solution = _iterate(iteration, first.after, Request(tol=0.0, is_exact=True))
        if np.mean(np.abs(solution.v) <= solution.error_bound) > LEAST_SHARE:  # values that rounding may hide
            iteration.store_if_it_fits(solution.v)
        iteration.gauge.finish()
        return solution.v
    if pays_for_sweeps(storing, backups, horizon - 1):
        raise WorthStoring
    backups.on_work = lambda share: advance(share / horizon)
    sweep = first
    for _ in range(horizon - 1):
        if sweep.change == 0:
            break
        sweep = backups.sweep(Backup(gamma), sweep.after)
    return sweep.after


def evaluate_by_time(storing: Storing, policies: np.ndarray) -> np.ndarray:
    """Values [H, S] of following policy t at time step t."""
    backups = Backups(storing.tried, storing.threads)
    values = _room_for(policies)
    v = backups.padded(0.0)
    with shares_done(storing.progress) as advance:
        backups.on_work = lambda share: advance(share / len(policies))
        for t in reversed(range(len(policies))):
            v = _first_step(backups, policies[t], v, t).after
            values[t] = v[: backups.n_states]
    return values


def _room_for(policies: np.ndarray) -> np.ndarray:
    shape = policies.shape[:2]
    require_memory(8 * math.prod(shape), f"the values of {len(policies):,} policies", "pass fewer at a time")
    return np.empty(shape)


def _first_step(backups: Backups, policy: np.ndarray, v: np.ndarray, index: int | None) -> Sweep:
    """Under a new policy, which is refused if it takes a forbidden action."""
    world = backups.world
    backups.follow(policy)
    sweep = backups.sweep(Backup(world.gamma), v)
    state = int(sweep.after.argmin())
    if sweep.after[state] == -math.inf:
        chosen = [int(policy[state])] if policy.ndim == 1 else np.flatnonzero(policy[state]).tolist()
        cell = state_box(world).cell(state)
        action = next(x for x in map(action_box(world).cell, chosen) if not world.allowed(cell, x))  # type: ignore[operator]
        whose = "the policy" if index is None else f"policy {index}"
        raise ValueError(f"{whose} takes action {action!r} in state {cell!r}, where it is not allowed")
    return sweep
