"""Choosing the method as the solve goes. It begins with the cheapest, and turns to another only on seeing it stall.

As in `iteration`, every round of every loop yields a sweep, and the caller sees to it that the solve ends.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from fastq.plan.chain import policy_chain
from fastq.plan.linear.series import krylov_sum
from fastq.plan.linear.solvers import dense_cost, narrow_values
from fastq.plan.methods.iteration import (
    PartialEvaluation,
    compiled_sweeps,
    exact_evaluation,
    gauss_seidel,
    gauss_seidel_while_it_settles,
    modified_policy_iteration,
    policy_iteration,
    value_iteration,
)
from fastq.plan.methods.run import Method, Run
from fastq.plan.methods.small import EVALUATIONS, SPARE, SWEEPS, is_small
from fastq.plan.sweeps import Sweep

Stage = Generator[Sweep, None, Sweep]  # gives sweeps while it makes good progress, and returns the last
SLOW_STEPS = 200.0  # evaluation steps still to go, past which the graph is worth a look
FEW_STEPS = 50.0  # the same for a dense model, where GMRES is worth a try that much sooner
FACTORISING_STEPS = 2500  # what a sparse LU of a wide chain typically costs, in evaluation steps
ELIMINATION_WORK = 60  # what eliminating a state of a narrow chain costs, in outcomes swept


def auto(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    """Modified policy iteration, then perhaps Gauss-Seidel, then exact evaluations. Most solves end part way."""
    run.method = "modified_policy_iteration"
    if is_small(run.problem):
        yield (sweep := compiled_sweeps(run, v, SWEEPS, EVALUATIONS, run.goal / SPARE))
        evaluation = PartialEvaluation(run)
    else:
        evaluation = PartialEvaluation(run)
        sweep = yield from while_it_mixes(run, v, evaluation)
        if _has_a_source(run):
            evaluation.forget()
            sweep = yield from _gauss_seidel(run, sweep, despite_hubs=False)
    yield from _exact_evaluations(run, sweep, evaluation)


def while_it_mixes(run: Run, v: np.ndarray | None, evaluation: PartialEvaluation) -> Stage:
    """Modified policy iteration, which nothing beats on a model that soon forgets where it began."""
    yield (sweep := run.sweep(v))
    gaps = [run.gap(sweep)]
    gamma = run.problem.gamma
    while run.problem.is_dense and (len(gaps) == 1 or gaps[-1] < gaps[-2] / 8):
        yield (sweep := run.sweep(sweep.after))  # so quick that copying out a policy's rows would not pay
        gaps.append(run.gap(sweep))
    while evaluation.remaining < _slow_steps(run) and (len(gaps) < 5 or gaps[-1] < max(gaps[-5:-1]) / 4):
        # A sweep alone shrinks the gap by γ. Where that is quick and evaluating added little, sweeps go on alone.
        is_futile = gamma < 0.7 and len(gaps) > 2 and gaps[-1] > 0.75 * gamma * gaps[-2]
        yield (sweep := run.sweep(sweep.after if is_futile else evaluation(sweep, max_steps=24)))
        gaps.append(run.gap(sweep))
    return sweep


def _slow_steps(run: Run) -> float:
    return FEW_STEPS if run.problem.is_dense else SLOW_STEPS


def _has_a_source(run: Run) -> bool:
    """Whether value spreads from a few places: episodes end, or most states pay alike."""
    sample = run.myopic.after[:: 1 + run.problem.n_states // 1000]
    return run.problem.can_end or bool(np.mean(sample == np.median(sample)) > 0.5)


def _gauss_seidel(run: Run, sweep: Sweep, despite_hubs: bool) -> Stage:
    if run.problem.is_dense:  # a model that is held dense has too many edges to be thin
        return sweep
    run.method = "gauss_seidel"
    return (yield from gauss_seidel_while_it_settles(run, sweep, despite_hubs))


def _look_ahead(run: Run, v: np.ndarray, work: float) -> Stage:
    """Sweep while that changes the policy, up to an evaluation's `work`. Each sweep carries values a step further."""
    yield (sweep := run.sweep(v))
    for _ in range(int(work / run.problem.work)):
        previous = sweep
        yield (sweep := run.sweep(sweep.after))
        if np.array_equal(sweep.policy, previous.policy):
            break
    return sweep


def _exact_evaluations(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Iterator[Sweep]:
    """Policy iteration while the policy's chain is narrow. A wide one is solved exactly only if iteration is dearer."""
    problem = run.problem
    rounds = 0
    patience = SLOW_STEPS
    solved_at = evaluation.steps
    krylov_steps = int(min(12 / math.sqrt(1 - problem.gamma), 600))
    krylov_helps: bool | None = None  # until it has been tried
    while True:
        chain = None if problem.is_dense else policy_chain(problem, sweep.policy, run.threads)
        if chain and (v := narrow_values(chain)) is not None:
            run.method = "policy_iteration"
            rounds += 1
            sweep = yield from _look_ahead(run, v, ELIMINATION_WORK * problem.n_states)
            if rounds % 12 == 0:  # improvements are creeping from state to state
                sweep = yield from _gauss_seidel(run, sweep, despite_hubs=True)
            continue

        step_work = chain.work if chain else problem.n_states**2
        cost = min(dense_cost(problem.n_states, step_work), FACTORISING_STEPS)
        spent = evaluation.steps - solved_at
        solves = 2 if evaluation.is_settled else 5  # that policy iteration is likely to take from here
        awaits_krylov = problem.is_dense and krylov_helps is None and cost > FEW_STEPS
        if max(0 if awaits_krylov else evaluation.remaining, spent) > solves * cost:
            run.method = "policy_iteration"
            solved_at = evaluation.steps
            krylov_helps = False
            v = exact_evaluation(run, sweep)
            sweep = yield from _look_ahead(run, v, cost * step_work / 2)
        run.method = "modified_policy_iteration"
        patience = min(2 * patience, cost / 2)
        until = evaluation.steps + patience
        while evaluation.steps < until:
            if krylov_helps or (krylov_helps is None and evaluation.remaining > _slow_steps(run)):
                v = evaluation(sweep, krylov_steps, krylov_sum)
                if not (krylov_helps := evaluation.remaining < max(cost, 4 * krylov_steps)):
                    until = evaluation.steps + 1  # so that plain steps set the pace that is judged next
            else:
                v = evaluation(sweep, 100)
                if evaluation.is_settled and evaluation.remaining > 2 * cost:
                    until = evaluation.steps
            yield (sweep := run.sweep(v))


_ALL = auto, value_iteration, gauss_seidel, policy_iteration, modified_policy_iteration
METHODS: dict[str, Method] = {method.__name__: method for method in _ALL}
