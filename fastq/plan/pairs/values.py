"""The values of a policy in a model that is a list of pairs."""

import math

import numpy as np

from fastq.model import MDP
from fastq.model.policies import choices_of
from fastq.model.steps import Steps
from fastq.plan.linear.solvers import SMALL_VALUE
from fastq.plan.pairs.iteration import FINEST, corrected
from fastq.plan.pairs.problem import PairProblem


def steps_under(mdp: MDP, policy: np.ndarray) -> Steps:
    return Steps(mdp.paying_pairs, mdp.products, choices_of(mdp, policy))


def values_by_time(mdp: MDP, policies: np.ndarray) -> np.ndarray:
    """Values [H, S] of following policy t at time step t."""
    problem = PairProblem.of(mdp, 1)
    values = np.zeros((len(policies) + 1, mdp.n_states))
    for t in reversed(range(len(policies))):
        values[t] = after_steps(problem, steps_under(mdp, policies[t]), values[t + 1], 1)
    return values[:-1]


def after_steps(problem: PairProblem, steps: Steps, v: np.ndarray, count: int) -> np.ndarray:
    """The values of following the policy so many times, and then getting v."""
    for _ in range(count):
        after = steps.rewards + steps.expected(v, problem.gamma)
        problem.rounding(float(np.abs(after).max()))  # refuses an overflow
        if np.array_equal(after, v):
            break
        v = after
    return v


def iterated_values(problem: PairProblem, steps: Steps) -> np.ndarray | None:
    """The values for γ < 1, to rounding. None if iteration is slow, or some value is too small to be accurate."""
    v = np.zeros(problem.n_states)
    last = math.inf
    while True:  # it goes on only while the residual falls tenfold
        step = problem.as_sweep(v, after_steps(problem, steps, v, 1), v)
        proof = problem.prove(step)
        if proof.gap <= proof.noise / math.sqrt(problem.width + 4) or not proof.gap < last / 10:
            break
        last = proof.gap
        reduction = max(proof.noise / proof.gap / (problem.width + 4), FINEST)
        v = v + corrected(problem, steps, step.after - v, reduction, np.float64)[0]
    v = step.after + proof.shift
    sizes = np.abs(v[~problem.terminal])
    return v if proof.gap <= proof.noise and sizes.min(initial=math.inf) >= SMALL_VALUE * np.abs(v).max() else None
