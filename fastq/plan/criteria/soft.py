"""Soft values, V = τ log Σ exp(Q/τ): the best total of rewards plus τ times the entropy of each choice.

The soft backup is monotone and passes constants through, as the hard one does, so the same bounds hold. Its policy
iteration is Newton's method.
"""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from fastq.model.pairs import Pairs
from fastq.model.shared_rows import Products
from fastq.model.steps import Choices, Steps
from fastq.plan.bounds import ROUNDOFF, Proof, aim
from fastq.plan.compiling import kernel
from fastq.plan.linear.solvers import chain_values
from fastq.plan.pairs.iteration import FINEST, converge, corrected
from fastq.plan.pairs.problem import PairProblem, Table, best_value, parts
from fastq.plan.pairs.solving import as_solution, require_finished
from fastq.plan.solution import LingeringError, Solution
from fastq.plan.sweeps import Sweep, over_states

NEGLIGIBLE = -40.0  # an exponent whose term is below the rounding of a sum that is at least 1
EXPONENTIAL_WORK = 10  # what an exponential costs, in outcomes
MOST_ROUNDS = 100  # of Newton's method for γ = 1, which needs more only where the values grow without limit


class SoftProblem(PairProblem):
    """A sweep's policy has each state's likeliest pair, and `loss` is what the exponentials add to rounding."""

    def __init__(
        self, pairs: Pairs, products: Products, terminal: np.ndarray, gamma: float, threads: int, temperature: float
    ) -> None:
        super().__init__(pairs, products, terminal, gamma, threads)
        self.temperature = temperature
        self.chances = np.zeros(len(pairs.rewards))  # of each pair, in the last sweep
        count = max(int(pairs.counts.max()), 1)
        self.own_rounding = temperature * ROUNDOFF * (2 * count + (self.width + 12) * (1 + math.log(count)))

    @property
    def largest_reward(self) -> float:
        """With the most that entropy can add."""
        return super().largest_reward + self.temperature * math.log(self.pairs.n_actions)

    def sweep(self, v: np.ndarray) -> Sweep:
        after = np.empty(self.n_states)
        places = np.empty(self.n_states, np.int64)
        arguments = self.table(v), self.terminal, self.temperature, after, places, self.chances
        over_states(_soft_sweep, self.n_states, EXPONENTIAL_WORK * self.work, self.threads, *arguments)
        self.loss = self.own_rounding
        return self.as_sweep(v, after, places)

    def nearby_sweep(self, v: np.ndarray, last: Sweep | None) -> None:
        """Every action counts towards a soft value."""

    def prove(self, step: Sweep) -> Proof:
        proof = super().prove(step)
        return proof._replace(noise=proof.noise + self.loss)

    def choices(self, step: Sweep) -> Choices:
        places = np.flatnonzero(self.chances)
        return Choices(self.pairs.all_states()[places], places, self.chances[places])


def solve_discounted(
    problem: SoftProblem, guess: np.ndarray | None, method: str, tol: float, max_iter: float
) -> Solution:
    solution = as_solution(problem, converge(problem, guess, method, tol, max_iter))
    return require_finished(solution, tol, max_iter) if solution.iterations >= max_iter else solution


def solve_undiscounted(problem: SoftProblem, hard: np.ndarray, tol: float, max_iter: float) -> Solution:
    """For γ = 1, from the best values among policies that surely end, which are −inf where there is none."""
    dead = hard == -np.inf
    whole = problem
    if dead.any():
        pairs = problem.pairs
        safe = pairs.subset(problem.futures(hard)[pairs.all_of(pairs.afterstates)] > -np.inf)
        problem = SoftProblem(safe, problem.products, problem.terminal | dead, 1, problem.threads, problem.temperature)
    v = np.where(dead, 0, hard)
    last = math.inf
    for iterations in range(1, MOST_ROUNDS + 1):
        step = problem.sweep(v)
        steps = problem.steps(step)
        noise = problem.rounding(step.size + step.change) + problem.loss
        is_at_limit = step.change <= noise or last / 2 < step.change <= 100 * noise
        if step.change <= tol or is_at_limit or iterations >= max_iter:
            bound = _bound(problem, steps, v, step.change + noise)
            if bound <= aim(tol, step.size) or iterations >= max_iter or (is_at_limit and bound < math.inf):
                values = np.where(dead, -np.inf, v)
                policy = np.where(dead, whole.pairs.first_actions(), problem.actions(step.policy))
                find_q = partial(whole.action_values, values)
                found = Solution(values.copy(), policy, bound, iterations, "policy_iteration", find_q)
                return require_finished(found, tol, max_iter) if iterations >= max_iter else found
        correction = _totals(problem, steps, step.after - v)
        if correction is None or is_at_limit:
            break
        last = step.change
        v = v + correction
    raise ValueError(
        f"with gamma=1 the soft values at temperature={problem.temperature:g} are infinite: a policy can loop for ever "
        "with an entropy that makes up for its costs; lower the temperature, or use gamma < 1 or a horizon"
    )


def _totals(problem: SoftProblem, steps: Steps, rewards: np.ndarray) -> np.ndarray | None:
    """The sum of these rewards over an episode, if it is finite."""
    if steps.is_factored:
        totals, reached = corrected(problem, steps, rewards, FINEST, np.float64)
        if reached <= FINEST:
            return totals
    with suppress(LingeringError):
        totals = chain_values(problem.chain(steps, rewards), problem.threads)[: problem.n_states]
        if np.abs(totals).max() < 1e300:
            return totals
    return None


def _bound(problem: SoftProblem, steps: Steps, v: np.ndarray, residual: float) -> float:
    """How far v may be from the soft values. Those lie below any u with Tu < u, and then above any with Tu > u.

    The u that are tried are v, moved by a few residuals for each step that an episode has left.
    """
    lengths = _totals(problem, steps, 1.0 - problem.terminal)
    if lengths is None:
        return math.inf
    live = ~problem.terminal

    def is_pulled_back(shift: np.ndarray, sign: int) -> bool:
        step = problem.sweep(v + sign * shift)
        noise = problem.rounding(step.size + step.change) + problem.loss
        return bool((sign * (step.before - step.after)[live] > noise).all())

    for factor in 3, 10, 100:
        shift = factor * residual * lengths
        if is_pulled_back(shift, 1) and is_pulled_back(shift, -1):
            return float(shift.max()) + residual
    return math.inf


@kernel
def _soft_sweep(
    first: int,
    last: int,
    table: Table,
    terminal: np.ndarray,
    temperature: float,
    after: np.ndarray,
    places: np.ndarray,
    chances: np.ndarray,
) -> None:
    offsets = table[0]
    for state in range(first, last):
        own = chances[offsets[state] : offsets[state + 1]]
        after[state] = best = 0.0 if terminal[state] else best_value(table, state, np.int64(0), len(own))
        places[state] = -1 if terminal[state] else offsets[state]
        if terminal[state] or best == -np.inf:
            continue
        total = 0.0
        for k in range(len(own) - 1, -1, -1):
            reward, future = parts(table, state, k)
            exponent = (reward + future - best) / temperature
            own[k] = math.exp(exponent) if exponent > NEGLIGIBLE else 0.0
            total += own[k]
            if reward + future == best:
                places[state] = offsets[state] + k
        for k in range(len(own)):
            own[k] /= total
        after[state] = best + temperature * math.log(total)
