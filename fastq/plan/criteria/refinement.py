"""Making values accurate at each state's own scale, for the states whose best action a bound on the error leaves open.

Far from a reward, the values of all actions lie within `tol` of each other, though float64 tells them apart with ease.
Gauss-Seidel carries the values outward, and policy iteration with direct solves finishes what that leaves.
"""

import numpy as np

from fastq.plan.bounds import ROUNDOFF, TINY
from fastq.plan.chain import policy_chain, rows_of
from fastq.plan.criteria.episodic import Episodic, Evaluated
from fastq.plan.graph.search import Search, extend_policy, predecessors
from fastq.plan.linear.elimination import WIDEST
from fastq.plan.linear.solvers import narrow_values
from fastq.plan.methods.gauss_seidel import FEW_LEVELS, SETTLING_PASSES, OrderedSweeps, flow_order
from fastq.plan.methods.run import Run
from fastq.plan.methods.small import EVALUATIONS, SWEEPS, is_small, iterate
from fastq.plan.problem import Problem
from fastq.plan.sweeps import Sweep, action_values, myopic_sweep
from fastq.plan.ties import NONE, Margins, relative_losses, review, tie_tolerance, tied_actions, value_scales

SETTLED = 2 * ROUNDOFF  # a value that a backup moves by no more than this share of itself
SMALL_SHARE = 1e-3  # of the largest value; above this, an error of rounding in that one hides next to nothing


def refined_values(run: Run, v: np.ndarray, error: float) -> np.ndarray:
    """V* for γ < 1, from values within `error` of it."""
    if run.backward_values is not None:
        return run.backward_values
    if is_small(run.problem):
        step, _ = iterate(run.problem, v, SWEEPS // 2, EVALUATIONS, 0.0)
        if (np.abs(step.after - step.before) <= SETTLED * np.abs(step.after)).all():
            return _past_stalling(run, step.after)
    problem = run.forms.sparse
    is_unknown = np.abs(v) <= error
    if ordered := run.ordered:
        ordered.restart(np.where(is_unknown, 0.0, ordered.values))
    else:
        floor = np.maximum(v - error, run.myopic.after.min() / (1 - problem.gamma))
        ordered = _ordered(problem, run.myopic.after, np.where(is_unknown, 0.0, floor), run.threads)
    v = _settle(ordered)
    if ordered.is_settled:
        return _past_stalling(run, v)
    rows = rows_of(problem, _policy_towards_known_values(problem, v, run.threads))
    return Episodic(problem, run.threads).best(rows, v, at_own_scale=True).v


def _past_stalling(run: Run, v: np.ndarray) -> np.ndarray:
    """Rounding can stop sweeps 1/(1 − γ) roundings short of V*. Where that may hide a tie, elimination goes on."""
    losses = relative_losses(run.problem, v, v, run.threads)
    if not ((losses > 1) & (losses <= 1 + 0.25 / (1 - run.problem.gamma))).any():
        return v
    policy = losses.argmin(axis=1)
    exact = narrow_values(policy_chain(run.forms.sparse, policy, run.threads))
    # Along a long path elimination gathers rounding too, which shows as a change that stalling cannot explain.
    stalling = 4 * SETTLED / (1 - run.problem.gamma) * value_scales(run.problem, policy, v, run.threads)
    return exact if exact is not None and (np.abs(exact - v) <= stalling + TINY).all() else v


def _policy_towards_known_values(problem: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """The greedy policy. Where values are still level, it heads for where they are not, which saves improvements."""
    tied = tied_actions(problem, v, threads)
    policy = tied.argmax(axis=1)
    search = Search((tied.sum(axis=1) == 1) & (v != 0))
    extend_policy(problem.but(allowed=tied), search, policy)
    return policy


def refined_policy(episodic: Episodic, best: Evaluated) -> Evaluated:
    """The best policy for γ = 1, from one that is best but for the rounding of the largest values."""
    problem = episodic.problem
    threads = episodic.threads
    v = best.v
    small = ~problem.terminal & (np.abs(v) < SMALL_SHARE * np.abs(v).max())
    if not small.any():
        return best
    step = Sweep(v, v, np.zeros(len(v), np.int64), 0.0, 0.0, 0.0)
    if review(problem, step, small, Margins(v, 4 * best.noise, 0.0), threads).doubt == NONE:
        return best

    # The larger values are accurate, so their states may as well end the episode and pay them.
    rewards = action_values(problem, np.where(small, 0.0, v), threads)
    part = problem.but(rewards=rewards, terminal=~small, can_end=True)
    start = np.where(small & (np.abs(v) > 16 * best.noise), v, 0.0)
    guess = np.where(small, _settle(_ordered(part, myopic_sweep(part, threads).after, start, threads)), v)
    if (np.abs(guess - v) <= tie_tolerance(problem) * np.abs(v)).all():
        return best
    rows = np.where(small, episodic.greedy(episodic.collapsed, guess)[0], best.rows)
    rows = np.where(episodic.ending(rows).seen, rows, best.rows)
    return episodic.best(rows, guess, at_own_scale=True)


def _ordered(problem: Problem, best_rewards: np.ndarray, v: np.ndarray, threads: int) -> OrderedSweeps:
    return OrderedSweeps(problem, flow_order(predecessors(problem), best_rewards, problem.terminal), v, threads)


def _settle(ordered: OrderedSweeps) -> np.ndarray:
    """The values after a limited number of Gauss-Seidel passes."""
    is_broad = FEW_LEVELS <= ordered.order.levels < len(ordered.v) / WIDEST  # like a large grid, dear to solve exactly
    ordered.run_while_settling(SETTLED, patience=SETTLING_PASSES * (16 if is_broad else 1), is_relative=True)
    return ordered.values
