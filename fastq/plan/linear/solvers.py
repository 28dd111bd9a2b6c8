"""The exact values of a chain, v = r + γPv, by the cheapest means that suits it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from fastq.plan import cost_model
from fastq.plan.bounds import ROUNDOFF, prove, rounding
from fastq.plan.chain import chain_of
from fastq.plan.graph.components import components_of, edges_of
from fastq.plan.linear.dissection import dissect
from fastq.plan.linear.elimination import WIDEST, eliminate, workspace
from fastq.plan.linear.fronts import fits_in_memory, frontal_values
from fastq.plan.linear.series import krylov_sum, steps_to, sum_series
from fastq.plan.problem import Problem, listed
from fastq.plan.solution import LingeringError
from fastq.plan.sweeps import sweep
from fastq.runtime.memory import TooLargeError
from fastq.runtime.threads import interruptibly

Solver = Callable[[np.ndarray, float], np.ndarray]  # from d, the x that solves x = d + γPx, to that share of d
WideSolver = Callable[[Problem, int, np.ndarray | None], np.ndarray]  # from a chain, the threads and a guess
SMALL_VALUE = 1e-5  # of the largest; below this, an error of rounding in that one costs too many digits
FEW_STATES = 100  # up to here, elimination beats iteration even on a chain that mixes at once
SERIES_STEPS = 24  # enough to see how fast a series converges
KRYLOV_STEPS = 400
MOST_KRYLOV_STEPS = 2**10 * KRYLOV_STEPS
LONG_EPISODE = 1e9  # steps
MOST_ELIMINATION = 10**11  # operations, which take about a minute
MOST_PRODUCTS = 1e14  # of frontal elimination, which take some hours
VISITS_DISCOUNT = 1 - 1e-9
DIRECT_STEPS = 20_000  # of a series
DIRECT_WORK = 3e9  # outcomes, which take a few seconds


def chain_values(chain: Problem, threads: int, guess: np.ndarray | None = None) -> np.ndarray:
    """The values, to rounding. At γ = 1 a total that diverges is ±inf, and one that has no limit is NaN."""
    if chain.is_dense:
        return _solve_wide(chain, threads, guess)
    if chain.gamma < 1 and chain.n_states > FEW_STATES and chain.width > 1:
        v, done = _sum_while_quick(chain, np.zeros(chain.n_states) if guess is None else guess, 300, threads)
        if done:
            return v
    return component_values(chain, threads, guess)


def component_values(chain: Problem, threads: int, guess: np.ndarray | None = None) -> np.ndarray:
    """The values of a sparse chain, each strongly connected component being solved on its own."""
    return _by_components(chain, _solve_wide, threads, guess)


def direct_values(chain: Problem, threads: int) -> np.ndarray:
    """The values of a sparse chain, each accurate at its own scale. Iteration errs at the scale of the largest."""
    return _by_components(chain, _solve_directly, threads)


def total_rewards(chain: Problem, threads: int) -> np.ndarray:
    """The values of a sparse chain for γ = 1, where no proof follows: they are right however long episodes last."""
    return _by_components(chain, _solve_however_long, threads)


def with_small_values_refined(chain: Problem, v: np.ndarray, threads: int) -> np.ndarray:
    """From values with an error at the scale of the largest, values that are each accurate at their own."""
    v = np.where(chain.terminal, 0.0, v)
    sizes = np.abs(v)
    small = ~chain.terminal & (sizes < SMALL_VALUE * sizes.max(where=sizes < math.inf, initial=0))
    if small.any():
        members = np.flatnonzero(small)
        v[members] = direct_values(_part(chain, members, v, threads), threads)[:-1]
    return v


def narrow_values(chain: Problem, width: int = WIDEST) -> np.ndarray | None:
    """The values of a sparse chain, if elimination alone can find them within this bandwidth."""
    v = np.zeros(chain.n_states)
    return v if next(_wide_components(chain, v, width), None) is None else None


def _wide_components(chain: Problem, v: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Fill in v by elimination. Each component that is too wide is yielded, and the caller fills in its values."""
    edges = edges_of(chain)
    work = workspace(len(v), len(chain.successors), width)
    is_long = len(v) > 200_000 or width > WIDEST
    found = interruptibly(partial(components_of, edges), is_long)
    done = 0
    while (done := interruptibly(partial(eliminate, edges, found, done, len(v), work, v), is_long)) < len(v):
        members = np.sort(found.order[done : found.end[found.order[done]]]).astype(np.int64)
        yield members
        done += len(members)


def _by_components(chain: Problem, solve: WideSolver, threads: int, guess: np.ndarray | None = None) -> np.ndarray:
    v = np.zeros(chain.n_states)
    for members in _wide_components(chain, v, WIDEST):
        part = _part(chain, members, v, threads)
        if chain.gamma == 1 and not part.probabilities[part.successors == len(members)].any():
            v[members] = _endless_total(part, threads)
        elif part.rewards.any():
            v[members] = solve(part, threads, None if guess is None else np.append(guess[members], 0))[:-1]
    return v


def _part(chain: Problem, members: np.ndarray, v: np.ndarray, threads: int) -> Problem:
    """Some states as a sparse chain of their own, which ends on leaving them and then pays the value in `v`."""
    size = len(members)
    part = chain_of(chain, np.append(members, -1), threads)
    part = listed(part, chain.n_states) if part.is_dense else part
    numbers = np.empty(chain.n_states, np.uint32)  # only the entries that are read are set, as parts may be many
    numbers[part.successors] = size
    numbers[members] = np.arange(size)
    successors = numbers[part.successors]
    leaves = (successors == size) & (part.probabilities > 0)
    sources = np.repeat(np.arange(size + 1), np.diff(part.offsets))[leaves]
    future = np.bincount(sources, part.probabilities[leaves] * v[part.successors[leaves]], size + 1)
    return part.but(successors=successors, rewards=part.rewards + chain.gamma * future)


def _endless_total(part: Problem, threads: int) -> float:
    """The total in a closed class with gains and losses: the sign of one round trip decides it."""
    # A trip from a state that is hardly ever visited is too long for float64.
    home = 0 if part.n_states <= FEW_STATES else int(visit_counts(part)[:-1].argmax())
    trip = part.but(successors=np.where(part.successors == home, np.uint32(part.n_states - 1), part.successors))
    net, gross = (total_rewards(trip.but(rewards=r), threads)[home] for r in (trip.rewards, abs(trip.rewards)))
    return math.copysign(math.inf, net) if abs(net) > 1e-12 * gross else math.nan


def _residual(chain: Problem, v: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray, float]:
    """v with the constant that a series leaves out, its residual, and how many times rounding's share that is."""
    step = sweep(chain, v, threads)
    if not chain.can_end:
        step = sweep(chain, step.after + prove(chain, step).shift, threads)
    noise = rounding(chain, step.size) / math.sqrt(chain.width + 4)  # errors add like a random walk
    return step.before, step.after - step.before, step.change / noise if noise else float(step.change > 0) / ROUNDOFF


def _sum_while_quick(
    chain: Problem, v: np.ndarray, patience: float, threads: int, steps: int = SERIES_STEPS
) -> tuple[np.ndarray, bool]:
    """Improve v by series for as long as the end is within `patience` steps. Gives v, and whether it is exact."""
    last = math.inf
    while True:  # it goes on only while the residual falls, at a pace that ends within `patience` steps
        v, d, excess = _residual(chain, v, threads)
        if excess <= 1 or last <= excess <= chain.width + 4:
            return v, True
        if steps > patience or not excess < last:
            return v, False
        total, reduction, taken = sum_series(chain, d, max(0.25 / excess, 1e-16), steps, threads)
        v = v + total
        last = excess
        steps = math.ceil(steps_to(0.25 / (excess * reduction + 0.25), reduction, taken)) + SERIES_STEPS


def _solve_wide(chain: Problem, threads: int, guess: np.ndarray | None) -> np.ndarray:
    """Iterate where that is quick, and eliminate where that costs less than the iterations that are left."""
    v = np.zeros(chain.n_states) if guess is None else guess
    step = cost_model.step(chain)
    dense = cost_model.dense_elimination(chain.n_states)
    planar = cost_model.frontal_elimination(chain.n_states, cost_model.planar_products(chain.n_states))
    least = dense if chain.is_dense else min(dense, cost_model.dissection(chain) + planar)
    if least > 2 * SERIES_STEPS * step:
        v, done = _sum_while_quick(chain, v, least / step, threads)
        if done:
            return v
    if least == dense < math.inf or chain.is_dense:
        return _refine(chain, v, _dense_solver(chain), threads)[0]

    plan = dissect(chain, MOST_PRODUCTS)
    frontal = math.inf
    if plan and fits_in_memory(plan):
        frontal = cost_model.frontal_elimination(chain.n_states, plan.products)
    cost = min(dense, frontal) / step
    done = False
    steps = KRYLOV_STEPS
    # Unless γ shrinks it, a residual stays until values have spread, so the series gets a longer trial.
    if cost > 10 * steps and chain.gamma**steps > 0.25:
        v, done = _sum_while_quick(chain, v, min(cost / 2, 4000), threads, int(min(cost / 4, 2000)))
    while not done and cost > 10 * steps:  # the steps double, up to a limit
        if steps > MOST_KRYLOV_STEPS:
            if cost < math.inf:
                break
            raise TooLargeError(
                f"there is too little memory to eliminate a policy's equations over {chain.n_states:,} states, and "
                "iteration does not solve them"
            )
        v, done = _refine(chain, v, partial(_krylov, chain, int(min(4 * steps, cost / 10)), threads), threads)
        steps *= 2
    if done:
        return v
    return (
        frontal_values(chain, plan) if plan and frontal < dense else _refine(chain, v, _dense_solver(chain), threads)[0]
    )


def _solve_however_long(chain: Problem, threads: int, guess: np.ndarray | None) -> np.ndarray:
    """The quick solvers lose a digit for each factor of 10 in an episode's length. Elimination loses none."""
    with suppress(LingeringError):
        plan = dissect(chain, 2 * cost_model.planar_products(chain.n_states))
        if plan and fits_in_memory(plan):
            return frontal_values(chain, plan)
        v = _solve_wide(chain, threads, guess)
        rewards = chain.rewards[~chain.terminal]
        least = max(rewards.min(), -rewards.max())  # if this is positive, the values show the episodes' length
        if np.abs(v).max() < LONG_EPISODE * least or not rewards.any():
            return v
        if np.abs(_solve_wide(chain.but(rewards=1.0 - chain.terminal), threads, None)).max() < LONG_EPISODE:
            return v
    values = narrow_values(chain, min(chain.n_states, math.isqrt(MOST_ELIMINATION // chain.n_states)))
    if values is None:
        raise LingeringError
    return values


def visit_counts(chain: Problem) -> np.ndarray:
    """For each state of a sparse chain, a rough measure of how often it is visited in the long run."""
    from fastq.plan.linear.factorising import factorising_cost, system_matrix, visits

    matrix = system_matrix(chain.but(gamma=VISITS_DISCOUNT))
    if factorising_cost(matrix) <= _direct_budget(chain):
        return visits(matrix, np.ones(chain.n_states))
    return np.bincount(chain.successors, chain.probabilities, chain.n_states)  # so wide a chain mixes quickly


def _direct_budget(chain: Problem) -> float:
    """The most that a factorisation may cost, in outcomes swept, when only its accuracy calls for it."""
    return max(DIRECT_STEPS * chain.work, DIRECT_WORK)


def _solve_directly(chain: Problem, threads: int, guess: np.ndarray | None) -> np.ndarray:
    plan = dissect(chain, _direct_budget(chain) / cost_model.PRODUCT / 8)
    if plan and fits_in_memory(plan):
        return frontal_values(chain, plan)
    return with_small_values_refined(chain, _solve_wide(chain, threads, guess), threads)


def _krylov(chain: Problem, steps: int, threads: int, d: np.ndarray, reduction: float) -> np.ndarray:
    return krylov_sum(chain, d, max(reduction, 1e-9), steps, threads).total


def _refine(chain: Problem, v: np.ndarray, solver: Solver, threads: int) -> tuple[np.ndarray, bool]:
    """Correct v by the solver for as long as that halves the residual. Gives v, and whether it is exact."""
    v, d, excess = _residual(chain, v, threads)
    while excess > 1:  # it at least halves in each round
        scale = np.abs(d).max()
        with np.errstate(all="ignore"):
            corrected = v + scale * solver(d / scale, 0.25 / excess)
        if not np.abs(corrected).max() < 1e307:
            break
        corrected, d, left = _residual(chain, corrected, threads)
        if not left < excess / 2:
            break
        v = corrected
        excess = left
    return v, excess <= chain.width + 4


def _dense_solver(chain: Problem) -> Solver:
    n = chain.n_states
    if chain.is_dense:
        matrix = chain.probabilities.reshape(n, n) * -chain.gamma
    else:
        cells = np.repeat(np.arange(0, n * n, n), np.diff(chain.offsets)) + chain.successors
        matrix = np.bincount(cells, chain.probabilities, n * n).reshape(n, n) * -chain.gamma
    matrix.flat[:: n + 1] += 1

    def solve(d: np.ndarray, reduction: float) -> np.ndarray:
        try:
            return np.where(chain.terminal, 0, interruptibly(lambda: np.linalg.solve(matrix, d), n > 2000))
        except np.linalg.LinAlgError as error:
            raise LingeringError from error

    return solve
