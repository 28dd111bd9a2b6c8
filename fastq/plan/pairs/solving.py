"""Solving a list of pairs for the total reward. Values are those of a `PairProblem`, with 0 in terminal states."""

from collections.abc import Callable
from typing import cast

import numpy as np

from fastq.model import MDP
from fastq.plan.bounds import aim
from fastq.plan.pairs.iteration import Converged, converge
from fastq.plan.pairs.plain import Extras, Plain, fits_written, is_worth_writing_out, plain_model, plain_of
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.solution import ConvergenceError, Solution
from fastq.runtime.memory import require_memory

MANY_ITERATIONS = 60  # after which improvements are creeping from state to state, which the graph methods do better
Solver = Callable[[MDP, np.ndarray | None, float], Solution]  # of an ordinary model, from a guess and within max_iter


def solve_endless(
    mdp: MDP, problem: PairProblem, guess: np.ndarray | None, method: str, tol: float, max_iter: float, solver: Solver
) -> Solution:
    """Sweeps of the list rule out nearly all pairs. If they leave anything open, the ordinary solvers get the rest."""
    if mdp.gamma == 1 or method == "gauss_seidel" or is_worth_writing_out(problem):
        plain = plain_of(mdp, Extras.ANY if mdp.gamma == 1 else Extras.NONE)
        return solve_written(plain, problem, guess, max_iter, solver)
    problem.margin = 2 * tol
    may_hand_over = method == "auto" and fits_written(problem.pairs)
    found = converge(problem, guess, method, tol, min(max_iter, MANY_ITERATIONS) if may_hand_over else max_iter)
    solution = as_solution(problem, found)
    if found.iterations >= max_iter:
        return require_finished(solution, tol, max_iter)

    margin = 2 * found.proof.bound
    contenders = problem.contenders(found.sweep, margin)
    is_proven = solution.error_bound <= aim(tol, found.sweep.size + abs(found.proof.shift))
    if is_proven and not _has_rivals_that_pay_alike(problem, found, contenders, margin):
        return solution
    pairs = problem.only(contenders)
    if not fits_written(pairs):
        return solution
    try:
        return solve_written(plain_model(mdp, pairs), problem, solution.v, max_iter, solver, found.iterations)
    except ConvergenceError:
        return require_finished(solution, tol, max_iter)


def as_solution(problem: PairProblem, found: Converged) -> Solution:
    step, proof, iterations, method = found

    def find_q() -> np.ndarray:
        q = problem.action_values(step.before)
        q += proof.shift
        return q

    return Solution(step.after + proof.shift, problem.actions(step.policy), proof.bound, iterations, method, find_q)


def require_finished(solution: Solution, tol: float, max_iter: float) -> Solution:
    if solution.error_bound > tol:
        raise ConvergenceError.after(max_iter, tol, solution)
    return solution


def _has_rivals_that_pay_alike(problem: PairProblem, found: Converged, places: np.ndarray, margin: float) -> bool:
    """Whether only the values of their afterstates, which are within the error of each other, part two actions."""
    pairs = problem.pairs
    states = pairs.states_at(places)
    is_live = ~problem.terminal[states]
    states = states[is_live]
    places = places[is_live]
    chosen = found.sweep.policy[states]
    leads_elsewhere = pairs.at(pairs.afterstates, states, places) != pairs.at(pairs.afterstates, states, chosen)
    return bool((leads_elsewhere & (np.abs(pairs.rewards[places] - pairs.rewards[chosen]) <= margin / 1024)).any())


def solve_written(
    plain: Plain, problem: PairProblem, guess: np.ndarray | None, max_iter: float, solver: Solver, done: int = 0
) -> Solution:
    """By the ordinary solvers, after `done` iterations."""

    def restore(solution: Solution) -> Solution:
        v = solution.v[: problem.n_states].copy()
        solution.v = v.copy()
        solution.policy = plain.actions(solution.policy)
        solution.iterations += done
        solution._find_q = lambda: np.where(v[:, None] == -np.inf, -np.inf, problem.action_values(v))
        return solution

    try:
        return restore(solver(plain.mdp, plain.padded(guess), max_iter - done))
    except ConvergenceError as error:
        restore(cast(Solution, error.solution))
        raise


def solve_horizon(problem: PairProblem, horizon: int, final: np.ndarray) -> Solution:
    """Backward induction. Row t of each array is for time step t."""
    what = f"a horizon of {horizon:,} steps"
    require_memory(24 * horizon * problem.n_states, what, "shorten it, or leave it out to solve for an endless one")
    v = np.empty((horizon + 1, problem.n_states))
    v[horizon] = final
    policy = np.empty((horizon, problem.n_states), np.int64)
    error = bound = 0.0
    previous = float(np.abs(final).max(where=final > -np.inf, initial=0))
    for t in reversed(range(horizon)):
        step = problem.sweep(v[t + 1])
        v[t] = step.after
        policy[t] = problem.actions(step.policy)
        error = problem.gamma * error + problem.rounding(max(previous, step.size)) + problem.loss
        bound = max(bound, error)
        previous = step.size

    def find_q() -> np.ndarray:
        require_memory(16 * horizon * problem.n_states * problem.pairs.n_actions, f"q for {what}", "use v and policy")
        return np.stack([problem.action_values(following) for following in v[1:]])

    return Solution(v[:-1].copy(), policy, bound, horizon, "backward_induction", find_q)
