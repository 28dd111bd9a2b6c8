"""The method "auto": a list of strategies, each of which takes over when the one before it stops paying.

A strategy is a generator of sweeps, as a method is, that gets the last sweep and returns its own last. It returns at
once if the model does not suit it. To add one, write it and put it in `STRATEGIES`. What each choice costs is estimated
in `cost_model.py`. The caller stops drawing sweeps once one proves the bound, so most solves end part way.
"""

import math
from collections.abc import Callable, Generator, Iterator

import numpy as np

from fastq.plan import cost_model
from fastq.plan.graph.components import largest_component, seems_one_way
from fastq.plan.linear.series import krylov_sum
from fastq.plan.methods.climbing import ROWS_READ, Climber, has_ordered_actions
from fastq.plan.methods.exact import ExactEvaluation
from fastq.plan.methods.gauss_seidel import there_and_back
from fastq.plan.methods.iteration import (
    PartialEvaluation,
    compiled_sweeps,
    gauss_seidel,
    gauss_seidel_while_it_settles,
    modified_policy_iteration,
    policy_iteration,
    value_iteration,
)
from fastq.plan.methods.plateau import spread_changes
from fastq.plan.methods.run import Method, Run
from fastq.plan.methods.small import EVALUATIONS, SPARE, SWEEPS, is_small
from fastq.plan.sweeps import Sweep
from fastq.plan.topological.solver import solve_components

Stage = Generator[Sweep, None, Sweep]
Strategy = Callable[[Run, Sweep, PartialEvaluation], Stage]
SHORT_STEPS = 24  # of evaluation after a sweep, while the policy is young
LONG_STEPS = 100  # and once nothing else has helped
LAST_RESORT = 400  # iterations, after which even one large component may do better in the order of its search
CREEPING = 12  # exact evaluations, after which improvements are taken to creep from state to state
SHORT_SIGHT = 0.8  # the γ up to which a reward's reach is short
PLATEAU = 0.98  # the share of states that must pay alike
MANY_OUTCOMES = 32  # and rows, in a state

# What climbing saves on each sweep, in steps of evaluation.
SMALL_SAVING = 2
FAIR_SAVING = 32
HUGE_SAVING = 1000


def auto(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    """The sweeps of the strategies, without the climbs, which prove nothing."""
    return (sweep for sweep in _by_strategies(run, v) if sweep.is_full)


def _by_strategies(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    """A small model gets one compiled call in place of all the strategies but the last, which never returns."""
    run.method = "modified_policy_iteration"
    small = is_small(run.problem)
    yield (sweep := compiled_sweeps(run, v, SWEEPS, EVALUATIONS, run.goal / SPARE) if small else run.sweep(v))
    evaluation = PartialEvaluation(run)
    for strategy in STRATEGIES[-1:] if small else STRATEGIES:
        sweep = yield from strategy(run, sweep, evaluation)


def induct_backwards(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Stage:
    """Where no state is ever returned to once it is left: one backup of each, after those that it leads to."""
    problem = run.problem
    if problem.is_dense or not seems_one_way(problem) or largest_component(run.components) > 1:
        return sweep
    if solved := solve_components(problem, run.components, run.threads):
        run.backward_values = solved.v
        run.method = "gauss_seidel"
        yield (sweep := run.sweep(solved.v))
    return sweep


def climb_among_amounts(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Stage:
    """Where many actions are amounts: from here on, most sweeps try only the neighbours of each state's action."""
    problem = run.problem
    saving = cost_model.sweep(problem) * (1 - ROWS_READ / problem.n_actions) / cost_model.step(problem)
    is_slow = evaluation.steps > 0  # it is on the list twice, and the second time iteration has stalled
    if run.climber or saving < (SMALL_SAVING if is_slow else FAIR_SAVING) or not has_ordered_actions(problem):
        return sweep
    if problem.n_actions < 2 * ROWS_READ and not problem.is_dense:  # it would save too little to make up for its misses
        return sweep
    if is_slow:
        run.climber = Climber(problem, sweep.policy, run.threads)
        return sweep
    v = evaluation(sweep, SHORT_STEPS // 2)
    if evaluation.remaining or saving > HUGE_SAVING:  # a model that mixes at once takes few sweeps in any case
        run.climber = Climber(problem, sweep.policy, run.threads)
    yield (sweep := run.sweep(v))
    return sweep


def start_from_a_plateau(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Stage:
    """Where γ is small and nearly all states pay alike: back up only those near the others."""
    problem = run.problem
    if problem.is_dense or run.climber or not 0 < problem.gamma <= SHORT_SIGHT:
        return sweep
    pay, share = _commonest_pay(run)
    if share < PLATEAU:
        return sweep
    yield (sweep := run.sweep(np.where(problem.terminal, 0.0, pay / (1 - problem.gamma))))
    n_sweeps = cost_model.changing_method(problem) / cost_model.sweep(problem) / 4
    v, run.is_at_rest = spread_changes(problem, sweep, n_sweeps)
    run.method = "gauss_seidel"
    yield (sweep := run.sweep(v))
    run.method = "modified_policy_iteration"
    return sweep


def _commonest_pay(run: Run) -> tuple[float, float]:
    """The median of the states' best rewards, and the share of states that have just that."""
    sample = np.sort(run.myopic.after[:: 1 + run.problem.n_states // 1000])
    median = float(sample[len(sample) // 2])
    return median, np.count_nonzero(sample == median) / len(sample)


def iterate_while_it_mixes(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Stage:
    """Modified policy iteration, which nothing beats on a model that soon forgets where it began."""
    gaps = [run.gap(sweep)]
    gamma = run.problem.gamma
    while run.problem.is_dense and not run.climber and (len(gaps) == 1 or gaps[-1] < gaps[-2] / 8):
        yield (sweep := run.sweep(sweep.after))  # so quick that copying out a policy's rows would not pay
        gaps.append(run.gap(sweep))
    while _is_mixing(run, gaps, evaluation):
        # A sweep alone shrinks the gap by γ. Where that is quick and evaluating added little, sweeps go on alone.
        is_futile = gamma < 0.7 and len(gaps) > 2 and gaps[-1] > 0.75 * gamma * gaps[-2]
        steps = SHORT_STEPS if evaluation.steps else SHORT_STEPS // 2
        yield (sweep := run.sweep(sweep.after if is_futile else evaluation(sweep, steps)))
        gaps.append(run.gap(sweep))
    return sweep


def _is_mixing(run: Run, gaps: list[float], evaluation: PartialEvaluation) -> bool:
    """Whether the gap keeps falling, and the steps that are left cost less than trying anything else."""
    is_falling = len(gaps) < (20 if run.climber else 5) or gaps[-1] < max(gaps[-5:-1]) / 4
    return is_falling and evaluation.remaining * cost_model.step(run.problem) < cost_model.changing_method(run.problem)


def solve_by_components(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Stage:
    """Where no strongly connected component holds a quarter of the states: each is solved once, in turn."""
    problem = run.problem
    if problem.is_dense or run.components_failed:
        return sweep
    is_young = run.iterations * cost_model.sweep(problem) < CREEPING * cost_model.search(problem)
    if is_young and problem.work > MANY_OUTCOMES * problem.n_states:
        return sweep  # a few exact evaluations of the whole cost less than copying each component
    if run.iterations < LAST_RESORT and run.has_large_component(0.25):
        return sweep
    run.components_failed = True  # unless the solve ends here
    if solved := solve_components(problem, run.components, run.threads):
        run.climber = None
        run.method = "policy_iteration" if solved.rounds else "gauss_seidel"
        yield (sweep := run.sweep(solved.v))
    return sweep


def spread_from_a_source(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Stage:
    """Where value flows from a few places, since episodes end or most states pay alike: Gauss-Seidel in that order."""
    if run.problem.can_end or _commonest_pay(run)[1] > 0.5:
        evaluation.forget()
        sweep = yield from gauss_seidel_while_it_settles(run, sweep, despite_hubs=False)
    return sweep


def evaluate_by_the_cheapest(run: Run, sweep: Sweep, evaluation: PartialEvaluation) -> Stage:
    """For any model: policy iteration, with each policy evaluated exactly, by BiCGSTAB or by plain steps."""
    problem = run.problem
    step = cost_model.step(problem)
    exact = ExactEvaluation(run)
    krylov_steps = int(min(12 / math.sqrt(1 - problem.gamma), 600))
    krylov_helps: bool | None = None  # until it has been tried
    rounds = 0
    solved_at = evaluation.steps
    while True:
        solves = 2 if evaluation.is_settled else cost_model.EVALUATIONS
        # A pace can mislead, so what iteration has already spent counts as well.
        ahead = max(evaluation.remaining, evaluation.steps - solved_at) * step
        tries_krylov = krylov_helps is None and ahead > cost_model.changing_method(problem)
        budget = ahead / solves
        if tries_krylov and problem.is_dense:
            budget = 0.0
        elif tries_krylov or krylov_helps:  # its pace is too uneven to go by
            two_rounds = min(2 * krylov_steps * step, ahead) if tries_krylov else 2 * evaluation.latest_steps * step
            budget = max(budget, two_rounds)
        if (v := exact(sweep, budget, evaluation.steps * step)) is not None:
            run.method = "policy_iteration"
            rounds += 1
            solved_at = evaluation.steps
            sweep = yield from _look_ahead(run, v, exact.cost)
            if rounds % CREEPING == 0 and run.climber:
                run.climber = None
            elif rounds % CREEPING == 0:
                sweep = yield from solve_by_components(run, sweep, evaluation)
                sweep = yield from gauss_seidel_while_it_settles(run, sweep, despite_hubs=True)
            continue
        run.method = "modified_policy_iteration"
        if tries_krylov or krylov_helps:
            v = evaluation(sweep, krylov_steps, krylov_sum)
            krylov_helps = evaluation.remaining < 4 * krylov_steps
        else:
            v = evaluation(sweep, LONG_STEPS)
        yield (sweep := run.sweep(v))


def _look_ahead(run: Run, v: np.ndarray, cost: float) -> Stage:
    """Sweep while that changes the policy, up to this cost. Sweeps in place carry values along a whole queue."""
    problem = run.problem
    in_place = not (problem.is_dense or run.sweeper.by_row or is_small(problem))
    yield (sweep := run.sweep(v))
    for _ in range(int(cost / cost_model.sweep(problem) / (4 if in_place else 1))):
        previous = sweep
        yield (sweep := run.sweep(there_and_back(problem, sweep.after) if in_place else sweep.after))
        if np.array_equal(sweep.policy, previous.policy):
            break
    return sweep


STRATEGIES: tuple[Strategy, ...] = (
    induct_backwards,
    climb_among_amounts,
    start_from_a_plateau,
    iterate_while_it_mixes,
    climb_among_amounts,
    solve_by_components,
    spread_from_a_source,
    evaluate_by_the_cheapest,
)
_ALL = auto, value_iteration, gauss_seidel, policy_iteration, modified_policy_iteration
METHODS: dict[str, Method] = {method.__name__: method for method in _ALL}
