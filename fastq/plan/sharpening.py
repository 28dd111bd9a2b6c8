"""Making values accurate at each state's own scale, for the states whose best action a bound on the error leaves open.

Far from a reward, the values of all actions lie within `tol` of each other, though float64 tells them apart with ease.
Gauss-Seidel carries the news outward, and policy iteration with direct solves finishes what that leaves.
"""

import numpy as np

from fastq.plan.chain import chain_of, rows_of
from fastq.plan.elimination import WIDEST
from fastq.plan.episodic import Episodic, Evaluated
from fastq.plan.graph import Search, predecessors
from fastq.plan.linear import narrow_values
from fastq.plan.loops import extend_policy
from fastq.plan.ordered import FEW_LEVELS, SETTLING_PASSES, OrderedSweeps, flow_order
from fastq.plan.problem import Forms, Problem
from fastq.plan.proof import ROUNDOFF, Sweep
from fastq.plan.small import EVALUATIONS, SWEEPS, is_small, iterate
from fastq.plan.sweeps import action_values, sweep
from fastq.plan.ties import Doubt, review, tie_tolerance, tied_actions

SETTLED = 2 * ROUNDOFF  # a value that a backup moves by no more than this share of itself
SMALL_SHARE = 1e-3  # of the largest value; above this, an error of rounding in that one hides next to nothing


def sharpened_values(forms: Forms, v: np.ndarray, error: float, threads: int) -> np.ndarray:
    """V* for γ < 1, from values within `error` of it."""
    if is_small(forms.stored):
        step, _ = iterate(forms.stored, v, SWEEPS // 2, EVALUATIONS, 0.0)
        if (np.abs(step.after - step.before) <= SETTLED * np.abs(step.after)).all():
            return _unstuck(forms, step.after, threads)
    problem = forms.sparse
    best_rewards = _best_rewards(problem, threads)
    floor = np.maximum(v - error, best_rewards.min() / (1 - problem.gamma))
    v, is_settled = _spread(problem, best_rewards, np.where(np.abs(v) <= error, 0.0, floor), threads)
    if is_settled:
        return _unstuck(forms, v, threads)
    rows = rows_of(problem, _hopeful_policy(problem, v, threads))
    return Episodic(problem, threads).best(rows, v, at_own_scale=True).v


def _unstuck(forms: Forms, v: np.ndarray, threads: int) -> np.ndarray:
    """Rounding can stop sweeps 1/(1 − γ) roundings short of V*. Where that may hide a tie, elimination goes on."""
    problem = forms.stored
    tied = tied_actions(problem, v, v, threads)
    if np.array_equal(tied, tied_actions(problem, v, v, threads, slack=1 + 0.25 / (1 - problem.gamma))):
        return v
    greedy = rows_of(problem, sweep(problem, v, threads).policy)
    exact = narrow_values(chain_of(forms.sparse, greedy, threads))
    return v if exact is None else exact


def _hopeful_policy(problem: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """The greedy policy. Where no news has arrived, it heads for where some has, which saves many improvements."""
    tied = tied_actions(problem, v, v, threads)
    policy = tied.argmax(axis=1)
    search = Search(problem.n_states)
    search.add((tied.sum(axis=1) == 1) & (v != 0))
    extend_policy(problem.but(allowed=tied), search, policy)
    return policy


def sharpened_policy(episodic: Episodic, best: Evaluated) -> Evaluated:
    """The best policy for γ = 1, from one that is best but for the rounding of the largest values."""
    problem = episodic.problem
    threads = episodic.threads
    v = best.v
    small = ~problem.terminal & (np.abs(v) < SMALL_SHARE * np.abs(v).max())
    if not small.any():
        return best
    step = Sweep(v, v, np.zeros(len(v), np.int64), 0.0, 0.0, 0.0)
    if review(problem, step, v, small, 4 * best.noise, 0.0, threads).doubt == Doubt.NONE:
        return best

    # The larger values are accurate, so their states may as well end the episode and pay them.
    rewards = action_values(problem, np.where(small, 0.0, v), threads)
    part = problem.but(rewards=rewards, terminal=~small, can_end=True)
    start = np.where(small & (np.abs(v) > 16 * best.noise), v, 0.0)
    guess = np.where(small, _spread(part, _best_rewards(part, threads), start, threads)[0], v)
    if (np.abs(guess - v) <= tie_tolerance(problem) * np.abs(v)).all():
        return best
    rows = np.where(small, episodic.greedy(episodic.collapsed, guess)[0], best.rows)
    rows = np.where(episodic.ending(rows).seen, rows, best.rows)
    return episodic.best(rows, guess, at_own_scale=True)


def _best_rewards(problem: Problem, threads: int) -> np.ndarray:
    return sweep(problem.but(gamma=0.0), np.zeros(problem.n_states), threads).after


def _spread(problem: Problem, best_rewards: np.ndarray, v: np.ndarray, threads: int) -> tuple[np.ndarray, bool]:
    """The values after a limited number of Gauss-Seidel passes, and whether they all settled."""
    search, levels = flow_order(problem, predecessors(problem), best_rewards)
    ordered = OrderedSweeps(problem, search, levels, v, threads, is_relative=True)
    is_broad = FEW_LEVELS <= levels < problem.n_states / WIDEST  # like a large grid, whose exact values are dear
    ordered.run_while_settling(SETTLED, patience=SETTLING_PASSES * (16 if is_broad else 1))
    return ordered.values, ordered.settled == ordered.n_blocks
