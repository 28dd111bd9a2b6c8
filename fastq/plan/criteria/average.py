"""The best long-run reward per step.

For any h, the best gain lies between the least and the greatest of Th − h. To make those meet, each round adds to h the
solution of a barely discounted problem whose rewards are the advantages under h. That shrinks their spread by about
(1 − γ) times the mixing time, minds no periodicity, and has every discounted method at its service.
"""

import math
from collections.abc import Callable

import numpy as np

from fastq.model import MDP
from fastq.plan.bounds import aim, rounding
from fastq.plan.chain import policy_chain
from fastq.plan.criteria.discounted import converge
from fastq.plan.criteria.gains import improved
from fastq.plan.graph.search import reachable_from
from fastq.plan.methods.run import Run
from fastq.plan.problem import Forms, Problem, forms_of, make_problem, offsets_of, problem_of
from fastq.plan.solution import AverageSolution, ConvergenceError, LingeringError
from fastq.plan.sweeps import Sweep, action_values, myopic_sweep, sweep
from fastq.plan.ties import Margins, review
from fastq.runtime.checks import real_number
from fastq.runtime.threads import thread_count

MAX_ROUNDS = 60
PRECISE = 1e-13  # a bound below this share of the gain cannot be bettered
ROUGH = 1e-6  # a bound above this share of the gain is worth bettering, whatever tol is
CERTAIN = 1e-9  # the share of the mean |reward| within which a gain must be known, if not within tol
REDUCTION = 3e-6  # of the gap in a round. Its values are 1e8 times the gap, so rounding allows little more
PATIENCE = 1000  # sweeps without a narrower gap; it stays wide for as long as a better loop is still gathering states


class UnequalGainsError(ValueError):
    """The best gain depends on the start."""


def solve_average(mdp: MDP, *, tol: float = 1e-9, threads: int | None = None) -> AverageSolution:
    """The best long-run reward per step, to within `tol`. `gamma` is ignored.

    The end of an episode restarts from `mdp.start`, and takes no step. A state that was only inferred to be terminal
    is no such end: it stays put and pays 0. The result satisfies
    gain + bias(s) = max over a of R(s, a) + Σ T(s, a, s') bias(s').

    `gain` is the policy's own, even where huge biases leave `error_bound` above `tol`. Raises ConvergenceError if
    float64 cannot find that gain, and ValueError if the best gain depends on the state that one starts in.
    """
    forms = forms_of(mdp)
    tol = real_number("tol", tol, 0)
    threads = thread_count(threads)
    absorbing = _absorbing_states(mdp)
    if absorbing.any():
        forms = Forms(problem_of(mdp, absorbing))
    states = np.flatnonzero(~mdp.terminal | absorbing)
    if not mdp.start[states].any():
        raise ValueError("every episode starts in a terminal state, so no step is ever taken; choose another start")
    start = mdp.start[states] / mdp.start[states].sum()
    problem = (restarting(forms.sparse, start) if forms.stored.can_end else forms.stored).but(gamma=1.0)
    tol = aim(tol, myopic_sweep(problem, threads).size)
    try:
        found = _solve(problem, start, tol, threads, lambda state: mdp._states.describe(int(states[state])))
    except UnequalGainsError as error:
        advice = "solve each closed part on its own, or use fq.solve with gamma < 1"
        if absorbing.any():
            advice = (
                f"{mdp._states.describe(int(absorbing.argmax()))} stays put and pays 0 for ever, but nobody called it "
                "terminal. If episodes restart from such states, say so with mdp.replace(terminal=mdp.terminal)"
            )
        raise ValueError(f"{error}; {advice}") from None

    doubt = 0.0
    size = abs(found.gain)
    if found.error_bound > max(tol, PRECISE * size) or ROUGH * size < found.error_bound < size:
        found, doubt = _with_own_gain(problem, start, found, threads)
    bias = np.zeros(mdp.n_states)
    bias[states] = found.bias[: len(states)]
    policy = mdp.allowed.argmax(axis=1)
    policy[states] = found.policy[: len(states)]
    solution = AverageSolution(found.gain, bias, policy, found.error_bound)
    if doubt > tol:
        raise ConvergenceError(
            f"even the policy's own gain is known only to within {doubt:.3g}: the model mixes too slowly for float64, "
            "or its gain depends on the start",
            solution,
        )
    return solution


def _absorbing_states(mdp: MDP) -> np.ndarray:
    """The states that were only inferred to be terminal, without those that nothing leads to, such as walls."""
    if not mdp.inferred_terminal.any():
        return mdp.inferred_terminal
    problem = Forms(problem_of(mdp, mdp.inferred_terminal)).sparse
    return mdp.inferred_terminal & reachable_from(problem, ~mdp.terminal | (mdp.start > 0))


def _with_own_gain(
    problem: Problem, start: np.ndarray, rough: AverageSolution, threads: int
) -> tuple[AverageSolution, float]:
    """A solution whose gain is its policy's own, and that gain's error, or 0 if it is negligible."""
    n = len(start)
    problem = Forms(problem).sparse
    is_step = np.arange(problem.n_states) < n
    try:
        own = improved(problem, is_step, rough.policy, threads)
    except LingeringError:
        return rough, rough.error_bound
    if not (own.error < math.inf and np.isfinite(own.bias).all()):
        return rough, rough.error_bound
    step = sweep(problem, own.bias, threads)
    gains = (step.after - own.bias)[:n]
    above = float(np.abs(gains - own.gain).max()) + 2 * rounding(problem, step.size + step.change)
    rows = slice(n * problem.n_actions)
    highest_reward = float(problem.rewards[rows][problem.allowed[rows]].max())
    bias = own.bias
    if (earlier := abs(rough.gain - own.gain) + rough.error_bound) < above:
        above = earlier
        bias = rough.bias
    bound = max(min(above, highest_reward - own.gain), 0) + own.error
    solution = AverageSolution(own.gain, bias - start @ bias[:n], own.policy, bound)
    return solution, 0.0 if own.error <= CERTAIN * own.scale else own.error


def restarting(problem: Problem, start: np.ndarray) -> Problem:
    """The problem with its terminal states replaced by one last state, which moves on to the start."""
    n_actions = problem.n_actions
    kept = np.repeat(~problem.terminal, n_actions)
    lengths = np.diff(problem.offsets)
    firsts = np.flatnonzero(start).astype(np.uint32)
    outcomes = np.repeat(kept, lengths)
    only_first = np.arange(n_actions) == 0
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
) -> AverageSolution:
    """The best solution that sweeps can prove in a limited number of rounds."""
    n = len(start)
    h = np.zeros(problem.n_states)
    slack = 1e-8
    last_gap = math.inf
    guess = last_excess = stride = 0.0
    for _ in range(MAX_ROUNDS):
        h -= (start * h[:n]).sum()
        h[n:] = 0  # a restart takes no step, so it is worth what the start is
        step = sweep(problem, h, threads)
        gains = (step.after - h)[:n]
        gain = float(gains.max() + gains.min()) / 2
        gap = float(np.ptp(gains)) / 2
        noise = rounding(problem, step.size + step.change)
        found = AverageSolution(gain, h, step.policy, gap + noise)
        if gap <= max(tol - noise, noise):
            spare = tol - found.error_bound if found.error_bound <= tol else noise
            lowest = review(problem, step, np.ones(len(h), bool), Margins(h, 0.0, spare), threads)
            return AverageSolution(gain, h, lowest.policy, found.error_bound + lowest.loss)
        if gap > last_gap / 2:
            _refuse_unequal_gains(problem, step, gains, noise, describe)
            slack = max(slack / 30, 1e-12)
        last_gap = gap

        # The restart does take a step here. Once the guess is the gain, paying the guess for it changes nothing.
        shaped = np.where(problem.allowed, (action_values(problem, h, threads) - (h + guess)[:, None]).ravel(), 0)
        shaped[n * problem.n_actions :] = 0
        run = Run(Forms(problem.but(rewards=shaped, gamma=1 - slack)), "auto", math.inf, threads)
        correction, _ = converge(run, None, max(tol / 4, gap * REDUCTION) / slack, PATIENCE)
        h = h + (correction.after - correction.after[0])
        excess = (correction.low + correction.high) / 2 + slack * float(correction.after.mean())
        # Restarts are at most half of all steps, so the guess is short by once to twice the excess.
        secant = stride / (last_excess - excess) if last_excess != excess else 1.0
        stride = excess * min(max(secant, 1), 2)
        last_excess = excess
        guess += stride
    return found


def _refuse_unequal_gains(
    problem: Problem, step: Sweep, gains: np.ndarray, noise: float, describe: Callable[[int], str]
) -> None:
    """The bounds on the gain hold within any set of states that is never left, and two such sets may disagree."""
    problem = Forms(problem).sparse
    states = np.arange(len(gains))
    poorest = int(gains.argmin())
    richest = int(gains.argmax())
    chain = policy_chain(problem, step.policy, 1)
    at_most = gains[reachable_from(problem, states == poorest)].max()
    at_least = gains[reachable_from(chain, states == richest)].min()
    if at_least - at_most > 2 * noise:
        raise UnequalGainsError(
            f"the best gain depends on the start: it is at least {at_least:.6g} from {describe(richest)}, and at most "
            f"{at_most:.6g} from {describe(poorest)}, which cannot reach it (the model is multichain)"
        )
