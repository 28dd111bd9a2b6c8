"""Solving for γ = 1 by strongly connected components: the values, their proof, and then the policy."""

from functools import partial

import numpy as np

from fastq.plan.chain import chain_of, rows_of
from fastq.plan.compiling import kernel
from fastq.plan.criteria.margins import Proven, check_margins
from fastq.plan.graph.idle import lowest_allowed, with_idle_states_merged
from fastq.plan.graph.lowest import Ties, heading_straight, lowest_that_end
from fastq.plan.linear.solvers import LONG_EPISODE, narrow_values
from fastq.plan.methods.run import Run
from fastq.plan.problem import Forms, Problem
from fastq.plan.solution import Solution
from fastq.plan.sweeps import action_values, expectation
from fastq.plan.ties import value_scales
from fastq.plan.topological.part import Answer
from fastq.plan.topological.solver import solve_components

SEARCH_WORK = 10_000  # outcomes that the search for lower actions may read, beside a quarter of a sweep's
LEAVING_SWEEPS = 24
FAIR_CHANCE = 1e-3
LINGERING = 1e-9  # of the largest value; a wider bound shows that some good policy takes very long to end


def solve_by_components(run: Run, tol: float, must_end: bool) -> Solution | None:
    """None where the proof fails: some loop pays, some state is a dead end, or good policies may linger too long."""
    problem = run.forms.sparse
    merged = None if must_end else with_idle_states_merged(problem, run.threads)
    if merged is None:
        return _solve(run, tol, must_end)
    rest = Run(Forms(merged.problem), run.asked, run.left, run.threads)
    if (found := _solve(rest, tol, must_end)) is None:
        return None
    v = np.zeros(problem.n_states)
    v[merged.states] = found.v
    policy = lowest_allowed(problem)
    policy[merged.states] = found.policy
    return _solution(run, v, policy, found.error_bound, found.iterations, found.method)


def _solution(run: Run, v: np.ndarray, policy: np.ndarray, bound: float, iterations: int, method: str) -> Solution:
    find_q = partial(action_values, run.problem, v, run.threads)
    return Solution(v.copy(), policy, bound, run.iterations + iterations, method, find_q)


def _solve(run: Run, tol: float, must_end: bool) -> Solution | None:
    problem = run.forms.sparse
    threads = run.threads
    solved = solve_components(problem, run.components, threads, must_end)
    if solved is None or solved.rounds >= run.left:
        return None
    answer = Answer(solved.v, solved.margins, bool(must_end))
    bound = float(answer.margins.max())
    if not (bound <= tol or bound <= LINGERING * np.abs(answer.v).max()):
        return None
    proven = check_margins(problem, answer, answer.v, threads)
    if proven and proven.may_cancel:
        proven = check_margins(problem, answer, value_scales(problem, proven.lowest, answer.v, threads), threads)
    policy = proven and _policy_that_ends(run, answer, proven)
    if policy is None:
        return None
    method = "policy_iteration" if solved.rounds else "gauss_seidel"
    return _solution(run, answer.v, policy, bound, solved.rounds + 1, method)


def _policy_that_ends(run: Run, answer: Answer, proven: Proven) -> np.ndarray | None:
    if not proven.is_level.any():
        return proven.lowest
    problem = run.forms.sparse
    may_rest = (answer.v == 0) & (not answer.must_end)
    ties = Ties(proven.tied, proven.lowest, may_rest, proven.is_level, may_rest & (answer.margins == 0))
    ending = lowest_that_end(problem, run.components, ties, SEARCH_WORK + problem.work // 4)
    if ending and _may_linger(run, ending.policy, proven.is_level & ~may_rest):
        return heading_straight(problem, ties, ending, run.threads)
    return ending.policy if ending else None


def _may_linger(run: Run, policy: np.ndarray, is_level: np.ndarray) -> bool:
    """False if the policy is seen to leave these states soon enough. Moving among them by chance can take ages."""
    problem = run.forms.sparse
    order = run.components.order
    if _soon_leaves(problem, policy, order[is_level[order]], 1.0 - is_level):
        return False
    chain = chain_of(problem, np.where(is_level, rows_of(problem, policy), -1), run.threads)
    steps = narrow_values(chain.but(rewards=1.0 * is_level))
    return steps is None or not steps.max() < LONG_EPISODE


@kernel
def _soon_leaves(problem: Problem, policy: np.ndarray, states: np.ndarray, chances: np.ndarray) -> bool:
    """Whether a few sweeps find a fair chance of leaving these states from each. `chances` is 1 in all others."""
    for _ in range(LEAVING_SWEEPS):
        least = 1.0
        for state in states:
            row = state * problem.n_actions + policy[state]
            chances[state] = expectation(problem, row, chances)
            least = min(least, chances[state])
        if least > FAIR_CHANCE:
            return True
    return False
