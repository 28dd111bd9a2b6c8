"""The best long-run reward per step of a list of pairs.

For any h, the best gain lies between the least and the greatest of Th − h. Policy iteration makes those meet where the
model mixes well. The ordinary solver gets any other model.
"""

import math
from typing import cast

import numpy as np

from fastq.model import MDP
from fastq.model.krylov import geometric_sum
from fastq.model.steps import Steps
from fastq.plan.bounds import aim
from fastq.plan.criteria import average
from fastq.plan.pairs.iteration import FINEST, IDLE_SWEEPS, MOST_STEPS, ROUGH
from fastq.plan.pairs.plain import Extras, is_worth_writing_out, plain_of
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.solution import AverageSolution, ConvergenceError

MOST_ROUNDS = 200
DISCOUNT = 1 - 1e-6  # in evaluations, so that a policy with several closed classes still has finite values


def solve_average(mdp: MDP, tol: float, threads: int) -> AverageSolution:
    problem = PairProblem(mdp.paying_pairs, mdp.products, mdp.terminal, 1.0, threads)
    may_iterate = mdp.start[~mdp.terminal].any() and not mdp.inferred_terminal.any()
    if may_iterate and not is_worth_writing_out(problem) and (found := _iterate(problem, mdp.start, tol)):
        return found
    plain = plain_of(mdp, Extras.EVEN)

    def restore(solution: AverageSolution) -> AverageSolution:
        solution.gain *= plain.steps
        solution.error_bound *= plain.steps
        solution.bias = solution.bias[: mdp.n_states]
        solution.policy = plain.actions(solution.policy)
        return solution

    try:
        return restore(average.solve_average(plain.mdp, tol=tol / plain.steps, threads=threads))
    except ConvergenceError as error:
        restore(cast(AverageSolution, error.solution))
        raise


def _iterate(problem: PairProblem, start: np.ndarray, tol: float) -> AverageSolution | None:
    """None if the bounds on the gain do not meet."""
    live = ~problem.terminal
    start = live * start / start[live].sum()
    h = np.zeros(problem.n_states)
    best = last_gap = math.inf
    idle = 0
    for iteration in range(MOST_ROUNDS):
        h = live * (h - start @ h)  # so that an ending, which restarts, is worth 0
        step = problem.sweep(h)
        tol = tol if iteration else aim(tol, step.size)
        gains = (step.after - h)[live]
        gain = float(gains.max() + gains.min()) / 2
        gap = float(np.ptp(gains)) / 2
        noise = problem.rounding(step.size + step.change) + problem.loss
        if gap + noise <= tol:
            return AverageSolution(gain, h, problem.actions(step.policy), gap + noise)
        idle = 0 if gap < best else idle + 1
        best = min(best, gap)
        if gap <= noise / 2 or idle > IDLE_SWEEPS:
            break
        reduction = max(tol / gap / 8, FINEST, min(ROUGH, (gap / last_gap) ** 2 or ROUGH))
        h = h + _correction(problem, problem.steps(step), start, live * (step.after - h - gain), reduction)
        last_gap = gap
    return None


def _correction(problem: PairProblem, steps: Steps, start: np.ndarray, d: np.ndarray, reduction: float) -> np.ndarray:
    """The x with x = d + Px, but for a constant, where P restarts at each ending."""
    ending = steps.ending(problem.terminal) + problem.terminal

    def product(v: np.ndarray) -> np.ndarray:
        return DISCOUNT * (steps.expected(v * ~problem.terminal) + ending * (start @ v))

    return geometric_sum(product, d, reduction, MOST_STEPS, ignores_constant=True).total
