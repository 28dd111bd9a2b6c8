"""Solving for γ < 1: draw sweeps from a method until one proves the bound."""

import math
import sys
from collections.abc import Callable, Iterator

import numpy as np

from fastq.plan import methods
from fastq.plan.auto import auto
from fastq.plan.problem import Forms, Problem
from fastq.plan.proof import ROUNDOFF, Proof, Sweep, aim, prove, rounding
from fastq.plan.run import Run
from fastq.plan.small import SPARE, iterate_together
from fastq.plan.solution import Solution
from fastq.plan.sweeps import action_values, advantages

METHODS: dict[str, Callable[[Run, np.ndarray | None], Iterator[Sweep]]] = {
    "auto": auto,
    "value_iteration": methods.value_iteration,
    "gauss_seidel": methods.gauss_seidel,
    "policy_iteration": methods.policy_iteration,
    "modified_policy_iteration": methods.modified_policy_iteration,
}


def converge(run: Run, v0: np.ndarray | None, tol: float, patience: int = 4) -> tuple[Sweep, Proof]:
    """The first sweep that proves `tol`, is the last allowed, or has met the limit of rounding."""
    problem, best, stalled = run.problem, math.inf, 0
    slack = 1 - problem.gamma
    run.goal = tol * slack
    for sweep in run.sweeps(METHODS, v0):
        proof = prove(problem, sweep)
        target = aim(tol, sweep.size + abs(proof.shift))
        # Rounding can hold a periodic chain in a cycle whose gap is 1/(1 − γ) times the noise.
        # The shift is never swept, so its own rounding, which is vast while γ ≈ 1 and the gap is wide, plays no part.
        stalled = stalled + 1 if best <= proof.gap <= 4 * rounding(problem, sweep.size + sweep.change) / slack else 0
        best = min(best, proof.gap)
        is_at_limit = proof.gap <= proof.noise / 2 or stalled >= patience
        if proof.bound <= target or is_at_limit or run.left <= 0:
            break
        run.goal = max(target * slack - proof.noise, proof.noise / 2)
    return run.fetched(sweep), proof


def solve_discounted(run: Run, v0: np.ndarray | None, tol: float) -> Solution:
    """Where rounding stands between the sweeps and `tol`, a second solve finds the small correction that is left."""
    problem, method, patience = run.problem, run.method, 4
    sweep, proof = converge(run, v0, tol)
    solution = _solution(problem, sweep, proof, run.iterations, run.method, run.threads)
    while solution.error_bound > tol:
        # Four roundings in each precise advantage, and one in adding the correction.
        floor = (4 / (1 - problem.gamma) + 1) * (ROUNDOFF * float(np.abs(solution.v).max()) + sys.float_info.min)
        if solution.error_bound <= 2 * floor and tol < 1.1 * floor:
            break
        if run.left <= 0:
            raise run.unfinished(solution, tol)
        # With each reward replaced by its advantage under v, the optimal values are V* − v.
        shaped = Forms(problem.but(rewards=advantages(problem, solution.v, run.threads)))
        run = type(run)(shaped, method, run.max_iter, run.threads)
        run.iterations, patience = solution.iterations, 2 * patience
        sweep, proof = converge(run, None, max(tol - floor, floor / 16), patience)
        previous = solution
        solution = _solution(run.problem, sweep, proof, run.iterations, run.method, run.threads, base=previous.v)
        solution.error_bound += floor + 2 * ROUNDOFF * (sweep.size + abs(proof.shift))
        if proof.gap <= proof.noise and solution.error_bound > previous.error_bound / 2:
            break
    return solution


def solve_small_together(problems: list[Problem], tol: float) -> list[Solution | None]:
    """The first stage of "auto" for many small problems at once. None stands for one that needs the later stages."""
    solutions: list[Solution | None] = []
    spans = [tol * (1 - problem.gamma) / SPARE for problem in problems]
    for problem, (sweep, done) in zip(problems, iterate_together(problems, spans), strict=True):
        proof = prove(problem, sweep)
        is_proven = proof.bound <= aim(tol, sweep.size + abs(proof.shift))
        solutions.append(_solution(problem, sweep, proof, done, "modified_policy_iteration", 1) if is_proven else None)
    return solutions


def _solution(
    problem: Problem,
    sweep: Sweep,
    proof: Proof,
    iterations: int,
    method: str,
    threads: int,
    base: np.ndarray | None = None,
) -> Solution:
    before, shift = sweep.before, proof.shift

    def find_q() -> np.ndarray:
        q = action_values(problem, before, threads)
        q += shift
        return q if base is None else q + base[:, None]

    v = sweep.after + shift
    return Solution(v if base is None else v + base, sweep.policy, proof.bound, iterations, method, find_q)
