"""Solving for γ < 1: draw sweeps from a method until one proves the bound."""

import dataclasses
import math

import numpy as np

from fastq.plan.bounds import ROUNDOFF, TINY, Proof, aim, capped, prove, rounding
from fastq.plan.criteria.refinement import refined_values
from fastq.plan.methods.auto import METHODS
from fastq.plan.methods.run import Run
from fastq.plan.methods.small import SPARE, iterate_together
from fastq.plan.problem import Forms, Problem
from fastq.plan.solution import Solution
from fastq.plan.sweeps import Sweep, action_values, advantages
from fastq.plan.ties import Margins, relative_losses, review, value_scales

MOST_PATIENCE = 1024  # sweeps without a narrower gap


def converge(run: Run, v0: np.ndarray | None, tol: float, patience: int = 4) -> tuple[Sweep, Proof]:
    """The first sweep that proves `tol`, is the last allowed, or has met the limit of rounding."""
    problem = run.problem
    slack = 1 - problem.gamma
    best = math.inf
    stalled = idle = 0
    run.goal = tol * slack
    sweeps = run.sweeps(METHODS[run.method], v0)
    # This ends. Floats allow only finitely many new bests, and a method that finds none for long gives way to value
    # iteration. That shrinks the gap by γ a sweep until rounding holds it, where sweeps count as stalled.
    while True:
        sweep = next(sweeps)
        proof = prove(problem, sweep)
        target = aim(tol, sweep.size + abs(proof.shift))
        # Rounding can hold a periodic chain in a cycle whose gap is 1/(1 − γ) times the noise.
        # The shift is never swept, so its own rounding, which is vast while γ ≈ 1 and the gap is wide, plays no part.
        stalled = stalled + 1 if best <= proof.gap <= 4 * rounding(problem, sweep.size + sweep.change) / slack else 0
        idle = 0 if proof.gap < best else idle + 1
        best = min(best, proof.gap)
        is_at_limit = proof.gap <= proof.noise / 2 or stalled >= patience
        if proof.bound <= target or is_at_limit or run.left <= 0:
            return run.fetched(sweep), proof
        run.goal = max(target * slack - proof.noise, proof.noise / 2)
        if idle == MOST_PATIENCE + 2 * problem.n_states:  # long enough for values to cross any model
            sweeps = run.alternate(sweep.after, lambda sweep: sweep.after)


def solve_discounted(run: Run, v0: np.ndarray | None, tol: float) -> Solution:
    """Where rounding stands between the sweeps and `tol`, a second solve finds the small correction that is left."""
    first = run
    problem = run.problem
    patience = 4
    sweep, proof = converge(run, v0, tol)
    solution = _solution(problem, sweep, proof, run.iterations, run.method, run.threads)
    while solution.error_bound > tol:  # the patience doubles, and once it is spent each round must halve the bound
        floor = _floor(problem, solution.v)
        if solution.error_bound <= 2 * floor and tol < 1.1 * floor:
            break
        if run.left <= 0:
            solution = capped(solution, problem, run.threads)
            if solution.error_bound <= tol:
                return solution
            raise run.unfinished(solution, tol)
        # With each reward replaced by its advantage under v, the optimal values are V* − v.
        shaped = Forms(problem.but(rewards=advantages(problem, solution.v, run.threads)))
        run = type(run)(shaped, run.asked, run.max_iter, run.threads)
        run.iterations = solution.iterations
        patience = min(2 * patience, MOST_PATIENCE)
        sweep, proof = converge(run, None, max(tol - floor, floor / 16), patience)
        previous = solution
        solution = _corrected(previous.v, _solution(run.problem, sweep, proof, run.iterations, run.method, run.threads))
        solution.error_bound += floor + 2 * ROUNDOFF * (sweep.size + abs(proof.shift))
        is_spent = proof.gap <= proof.noise or patience == MOST_PATIENCE
        if is_spent and not solution.error_bound < previous.error_bound / 2:
            break
    solution = _settled(first, run, sweep, solution, tol)
    return solution if solution.error_bound <= tol else capped(solution, problem, run.threads)


def _floor(problem: Problem, v: np.ndarray) -> float:
    """The least bound that advantages can prove: four roundings in each, and one in adding a correction."""
    return (4 / (1 - problem.gamma) + 1) * (ROUNDOFF * float(np.abs(v).max()) + TINY)


def _spare(problem: Problem, bound: float, tol: float) -> float:
    """What ties may give up in a step, so that a bound which meets `tol` still does."""
    return 0.99 * (1 - problem.gamma) * (tol - bound if bound <= tol else bound)


def _settled(first: Run, last: Run, sweep: Sweep, solution: Solution, tol: float) -> Solution:
    """The solution with the lowest of tied actions, and with refined values if these leave its policy in doubt.

    `first` is the run on the model's own rewards, and `last` the one whose sweep gave the solution.
    """
    problem = first.problem
    error = 0.0 if last is first and first.is_at_rest and not sweep.change else 2 * solution.error_bound
    most = _spare(problem, solution.error_bound, tol)
    if problem.n_actions == 1 or sweep.lead > max(error, most):
        return solution
    close = last.sweeper.close_calls(sweep, max(error, most))
    found = review(last.problem, sweep, close, Margins(solution.v, error, most), last.threads)
    if first.is_doubtful(found.doubt) and (refined := _refined(first, solution, tol)):
        return refined
    solution.policy = found.policy
    solution.error_bound += found.loss / (1 - problem.gamma)
    return solution


def _refined(run: Run, rough: Solution, tol: float) -> Solution | None:
    """The solution at each state's own scale, unless its bound would be worse."""
    problem = run.problem
    slack = 1 - problem.gamma
    v = refined_values(run, rough.v, rough.error_bound)
    gains = problem.by_state(np.where(problem.allowed, advantages(problem, v, run.threads), -np.inf))
    states = np.arange(len(v))
    greedy = gains.argmax(axis=1)
    floor = _floor(problem, v)
    bound = float(np.abs(gains[states, greedy]).max()) / slack + floor
    if not bound <= max(tol, rough.error_bound, 4 * floor):
        return None
    scales = value_scales(problem, greedy, v, run.threads)
    policy = (relative_losses(problem, v, scales, run.threads, _spare(problem, bound, tol)) <= 1).argmax(axis=1)
    bound = max(bound, float(np.abs(gains[states, policy]).max()) / slack + floor)
    return Solution(v.copy(), policy, bound, rough.iterations, rough.method, lambda: gains + v[:, None])


def solve_small_together(problems: list[Problem], tol: float) -> list[Solution | None]:
    """The first stage of "auto" for many small problems at once. None stands for one that needs the later stages."""
    solutions: list[Solution | None] = []
    spans = [tol * (1 - problem.gamma) / SPARE for problem in problems]
    for problem, (sweep, done) in zip(problems, iterate_together(problems, spans), strict=True):
        proof = prove(problem, sweep)
        is_proven = proof.bound <= aim(tol, sweep.size + abs(proof.shift))
        solution = _solution(problem, sweep, proof, done, "modified_policy_iteration", 1)
        if is_proven and sweep.lead <= 2 * tol:
            run = Run(Forms(problem), "auto", math.inf, 1)
            solution = _settled(run, run, sweep, solution, tol)
        solutions.append(solution if is_proven else None)
    return solutions


def _solution(problem: Problem, sweep: Sweep, proof: Proof, iterations: int, method: str, threads: int) -> Solution:
    v = sweep.before

    def find_q() -> np.ndarray:
        q = action_values(problem, v, threads)
        q += proof.shift
        return q

    return Solution(sweep.after + proof.shift, sweep.policy, proof.bound, iterations, method, find_q)


def _corrected(base: np.ndarray, correction: Solution) -> Solution:
    return dataclasses.replace(correction, v=correction.v + base, _find_q=lambda: correction.q + base[:, None])
