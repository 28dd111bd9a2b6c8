"""Policy iteration over a list of pairs for γ < 1, with each policy evaluated only as far as is worth while."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastq.model.krylov import Sum, geometric_sum
from fastq.model.steps import Steps
from fastq.plan.bounds import Proof, aim
from fastq.plan.linear.solvers import chain_values
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.sweeps import Sweep

ROUGH = 0.1  # the share of its residual that an evaluation may leave while the policy still changes much
FINEST = 1e-9  # and the least that it works towards
MOST_STEPS = 600  # of one evaluation by GMRES
STALLED_SWEEPS = 4  # at the limit of rounding, without a narrower gap
IDLE_SWEEPS = 25  # anywhere, without a narrower gap, after which evaluations are exact


class Converged(NamedTuple):
    sweep: Sweep
    proof: Proof
    iterations: int
    method: str


def converge(problem: PairProblem, v: np.ndarray | None, method: str, tol: float, max_iter: float) -> Converged:
    """The first sweep that proves `tol`, is the last allowed, or has met the limit of rounding."""
    slack = 1 - problem.gamma
    may_switch = method == "auto"
    method = "modified_policy_iteration" if may_switch else method
    v = np.zeros(problem.n_states) if v is None else v
    best = last_gap = math.inf
    iterations = idle = 0
    step = None
    goal = 0.0  # the gap that proves `tol`
    is_rough = True  # whether evaluations may be in float32
    # This ends. Floats allow only finitely many new bests, and a method that finds none for long gives way to value
    # iteration. That shrinks the gap by γ a sweep until rounding holds it, where sweeps count as stalled.
    while True:
        iterations += 1
        may_climb = may_switch and idle < STALLED_SWEEPS and iterations < max_iter
        nearby = problem.nearby_sweep(v, step) if may_climb else None
        if nearby and problem.prove(nearby).gap <= goal:
            nearby = None
        step = nearby or problem.sweep(v)
        proof = problem.prove(step)
        target = aim(tol, step.size + abs(proof.shift))
        idle = 0 if proof.gap < best else idle + 1
        best = min(best, proof.gap)
        is_stalled = idle >= STALLED_SWEEPS and proof.gap <= 4 * problem.rounding(step.size + step.change) / slack
        is_done = proof.bound <= target or proof.gap <= proof.noise / 2 or is_stalled or iterations >= max_iter
        if is_done and not nearby:
            return Converged(step, proof, iterations, method)

        goal = max(target * slack - proof.noise, proof.noise / 2)
        if method == "value_iteration" or idle > IDLE_SWEEPS + 2 * problem.n_states:
            v = step.after
        elif method == "policy_iteration" or idle > IDLE_SWEEPS:
            chain = problem.chain(problem.steps(step), step.after - v)
            v = v + chain_values(chain, problem.threads)[: problem.n_states]
        else:
            steps = problem.steps(step)
            dtype = steps.rough_dtype if is_rough else np.float64
            reduction = max(
                goal / (proof.gap or math.inf) / 4, FINEST, min(ROUGH, (proof.gap / last_gap) ** 2 or ROUGH)
            )
            correction, reached = corrected(problem, steps, step.after - v, reduction, dtype)
            v = v + correction
            if may_switch and reached > 0.5 and dtype is np.float64:
                method = "policy_iteration"
            is_rough = is_rough and reached <= 0.5 and idle < STALLED_SWEEPS - 1
        last_gap = proof.gap or math.inf


def corrected(problem: PairProblem, steps: Steps, d: np.ndarray, reduction: float, dtype: type) -> Sum:
    """The x with x = d + γPx. If no episode ends, it is right but for a constant."""
    product = partial(steps.expected, scale=problem.gamma)
    return geometric_sum(product, d, reduction, MOST_STEPS, dtype, ignores_constant=not problem.can_end)
