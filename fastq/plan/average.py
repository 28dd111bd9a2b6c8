"""The best long-run reward per step.

For any h, the best gain lies between the least and the greatest of Th − h. To make those meet, each round adds to h the
solution of a barely discounted problem whose rewards are the advantages under h. That shrinks their spread by about
(1 − γ) times the mixing time, minds no periodicity, and has every discounted method at its service.
"""

import math
from collections.abc import Callable

import numpy as np

from fastq.model import MDP
from fastq.plan.chain import chain_of, rows_of
from fastq.plan.discounted import converge
from fastq.plan.graph import reachable_from
from fastq.plan.problem import Forms, Problem, forms_of, make_problem, offsets_of
from fastq.plan.proof import Sweep, aim, rounding
from fastq.plan.run import Run
from fastq.plan.solution import AverageSolution, ConvergenceError
from fastq.plan.sweeps import action_values, sweep
from fastq.runtime.checks import real_number
from fastq.runtime.threads import thread_count

MAX_ROUNDS = 60
PATIENCE = 1000  # sweeps without a narrower gap; it stays wide for as long as a better loop is still gathering states


def solve_average(mdp: MDP, *, tol: float = 1e-9, threads: int | None = None) -> AverageSolution:
    """The best long-run reward per step, to within `tol`. `gamma` is ignored.

    The end of an episode restarts from `mdp.start`, and takes no step. The result satisfies
    gain + bias(s) = max over a of R(s, a) + Σ T(s, a, s') bias(s').

    Raises ValueError if the best gain depends on the state that one starts in.
    """
    forms, tol, threads = forms_of(mdp), real_number("tol", tol, 0), thread_count(threads)
    states = np.flatnonzero(~mdp.terminal)
    if not mdp.start[states].any():
        raise ValueError("every episode starts in a terminal state, so no step is ever taken; choose another start")
    start = mdp.start[states] / mdp.start[states].sum()
    problem = (_restarting(forms.sparse, start) if forms.stored.can_end else forms.stored).but(gamma=1.0)
    found, is_done = _solve(problem, start, tol, threads, lambda state: mdp._states.describe(int(states[state])))
    bias, policy = np.zeros(mdp.n_states), mdp.allowed.argmax(axis=1)
    bias[states], policy[states] = found.bias, found.policy
    solution = AverageSolution(found.gain, bias, policy, found.error_bound)
    if not is_done:
        raise ConvergenceError(
            f"the gain is known only to within {solution.error_bound:.3g}: the model mixes too slowly for float64",
            solution,
        )
    return solution


def _restarting(problem: Problem, start: np.ndarray) -> Problem:
    """The problem with its terminal states replaced by one last state, which moves on to the start."""
    kept, n_actions = np.repeat(~problem.terminal, problem.n_actions), problem.n_actions
    lengths, firsts = np.diff(problem.offsets), np.flatnonzero(start).astype(np.uint32)
    outcomes, only_first = np.repeat(kept, lengths), np.arange(n_actions) == 0
    numbers = np.where(problem.terminal, len(start), np.cumsum(~problem.terminal) - 1).astype(np.uint32)
    return make_problem(
        offsets_of(np.append(lengths[kept], len(firsts) * only_first)),
        np.append(numbers[problem.successors[outcomes]], firsts),
        np.append(problem.probabilities[outcomes], start[firsts]),
        np.append(problem.rewards[kept], np.zeros(n_actions)),
        np.zeros(len(start) + 1, bool),
        1.0,
        np.append(problem.allowed[kept], only_first),
    )


def _solve(
    problem: Problem, start: np.ndarray, tol: float, threads: int, describe: Callable[[int], str]
) -> tuple[AverageSolution, bool]:
    """The solution over the states that are not terminal, and whether it was found before the rounds ran out."""
    n, h = len(start), np.zeros(problem.n_states)
    tol = aim(tol, sweep(problem, h, threads).size)
    slack, last_gap, guess, last_excess, stride = 1e-8, math.inf, 0.0, 0.0, 0.0
    for _ in range(MAX_ROUNDS):
        h -= (start * h[:n]).sum()
        h[n:] = 0  # a restart takes no step, so it is worth what the start is
        step = sweep(problem, h, threads)
        gains = (step.after - h)[:n]
        gain, gap = float(gains.max() + gains.min()) / 2, float(np.ptp(gains)) / 2
        noise = rounding(problem, step.size + step.change)
        found = AverageSolution(gain, h[:n], step.policy[:n], gap + noise)
        if gap <= max(tol - noise, noise):
            return found, True
        if gap > last_gap / 2:
            _refuse_unequal_gains(problem, step, gains, noise, describe)
            slack = max(slack / 30, 1e-12)
        last_gap = gap

        # The restart does take a step here. Once the guess is the gain, paying the guess for it changes nothing.
        shaped = np.where(problem.allowed, (action_values(problem, h, threads) - (h + guess)[:, None]).ravel(), 0)
        shaped[n * problem.n_actions :] = 0
        run = Run(Forms(problem.but(rewards=shaped, gamma=1 - slack)), "auto", math.inf, threads)
        correction, _ = converge(run, None, max(tol / 4, gap * 1e-7) / slack, PATIENCE)
        h = h + (correction.after - correction.after[0])
        excess = (correction.low + correction.high) / 2 + slack * float(correction.after.mean())
        # Restarts are at most half of all steps, so the guess is short by once to twice the excess.
        secant = stride / (last_excess - excess) if last_excess != excess else 1.0
        stride, last_excess = excess * min(max(secant, 1), 2), excess
        guess += stride
    return found, False


def _refuse_unequal_gains(
    problem: Problem, step: Sweep, gains: np.ndarray, noise: float, describe: Callable[[int], str]
) -> None:
    """The bounds on the gain hold within any set of states that is never left, and two such sets may disagree."""
    problem, states = Forms(problem).sparse, np.arange(problem.n_states)
    poorest, richest = int(gains.argmin()), int(gains.argmax())
    chain = chain_of(problem, rows_of(problem, step.policy), 1)
    at_most = gains[reachable_from(problem, states == poorest)[: len(gains)]].max()
    at_least = gains[reachable_from(chain, states == richest)[: len(gains)]].min()
    if at_least - at_most > 2 * noise:
        raise ValueError(
            f"the best gain depends on the start: it is at least {at_least:.6g} from {describe(richest)}, and at most "
            f"{at_most:.6g} from {describe(poorest)}, which cannot reach it (the model is multichain); solve each "
            "closed part on its own, or use fq.solve with gamma < 1"
        )
