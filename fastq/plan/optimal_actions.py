"""All the actions that are optimal, for the curve that judges a learner's choices."""

import math

import numpy as np

from fastq.model import MDP
from fastq.plan.criteria.horizon import avoiding
from fastq.plan.methods.run import Run
from fastq.plan.pairs.iteration import converge
from fastq.plan.pairs.plain import is_small_written, plain_model
from fastq.plan.pairs.problem import PairProblem
from fastq.plan.problem import forms_of
from fastq.plan.solve import solve_endless
from fastq.plan.ties import relative_losses, value_scales
from fastq.runtime.threads import thread_count

TIE_SLACK = 16  # times rounding: to miss a tie would call an optimal action wrong


def optimal_actions(mdp: MDP, threads: int | None = None) -> np.ndarray:
    """The allowed actions that tie for best within rounding, each state being judged at its own scale, as bool [S, A].

    They all do in a terminal state, in a dead end, and wherever float64 cannot tell them apart.
    """
    if mdp.lists_pairs and mdp.gamma < 1 and not is_small_written(mdp):
        return _optimal_pairs(mdp, thread_count(threads))
    run = Run(forms_of(mdp), "auto", math.inf, thread_count(threads))
    run.resolves_all = True
    solution = solve_endless(run, mdp, None, 1e-9, must_end=False)
    problem, v, _ = avoiding(run.problem, solution.v, run.threads)
    scales = value_scales(problem, solution.policy, v, run.threads)
    return relative_losses(problem, v, scales, run.threads)[: mdp.n_states] <= TIE_SLACK


def _optimal_pairs(mdp: MDP, threads: int) -> np.ndarray:
    """Only the pairs that a solution cannot rule out are written out and judged."""
    problem = PairProblem.of(mdp, threads)
    found = converge(problem, None, "auto", 1e-9, math.inf)
    margin = 2 * found.proof.bound + TIE_SLACK * problem.tie_tolerance * 3 * (found.sweep.size + found.sweep.change)
    places = problem.contenders(found.sweep, margin)
    pairs = problem.only(places[~mdp.terminal[problem.pairs.states_at(places)]])
    is_optimal = optimal_actions(plain_model(mdp, pairs).mdp, threads)[pairs.all_states(), pairs.all_positions()]
    return pairs.spread(is_optimal, False, "the optimal actions") | (mdp.terminal[:, None] & mdp.allowed)
