"""The best long-run reward a step of a world as it is simulated, which is what regret is measured against.

Each ending restarts the world. So with a time limit, a policy's gain is an episode's mean reward over its mean length.
The best such ratio is the g at which an episode whose steps each cost g is worth exactly 0 (Dinkelbach, 1967), and
backward induction gives that worth.
"""

import math
from contextlib import suppress

import numpy as np

from fastq.model import MDP
from fastq.plan.compiling import kernel
from fastq.plan.criteria.average import restarting, solve_average
from fastq.plan.criteria.undiscounted import solve_undiscounted
from fastq.plan.graph.components import free_loops
from fastq.plan.graph.endings import with_option_to_stop
from fastq.plan.graph.search import reachable
from fastq.plan.methods.run import Run
from fastq.plan.problem import Forms, Problem, forms_of
from fastq.plan.solution import ConvergenceError
from fastq.plan.sweeps import SLICE_WORK, chances_of

PRECISION = 1e-12  # of the gain, relative
NEWTON_ROUNDS = 30  # after which the search only bisects
ROUNDING = 2.0**-48  # of the numbers behind a state's value, within which two of its increments are the same
DRIFT = 1e-4  # of the largest increment, within which a step may be guessed to begin a new period


def best_gain(mdp: MDP, threads: int) -> float:
    """From `mdp.start`, with its time limit, among policies that may depend on the time within the episode."""
    forms = forms_of(mdp)
    if forms.best_gain is None:
        forms.best_gain = _gain_from_start(mdp, threads) if mdp.time_limit is None else _best_ratio(mdp, mdp.time_limit)
    return forms.best_gain


def _world(mdp: MDP) -> tuple[Problem, np.ndarray]:
    """The states that can be reached, then one that stands for every ending; and the chances of starting in them."""
    problem = forms_of(mdp).sparse
    live = reachable(mdp)
    start = mdp.start[live] / mdp.start[live].sum()
    return restarting(problem.but(terminal=~np.pad(live, (0, problem.n_states - len(live)))), start), start


def _gain_from_start(mdp: MDP, threads: int) -> float:
    """Every ending restarts, also at a state that was only inferred to be terminal.

    Where the gain differs among states, a run ends up for ever in one end component, and each of those has one best
    gain. What remains is to choose where to settle, which is a problem of total reward.
    """
    live = reachable(mdp)
    mdp = mdp.with_terminal_values_as_rewards().replace(terminal=~live, terminal_values=0, start=mdp.start)
    with suppress(ValueError, ConvergenceError):
        return solve_average(mdp, threads=threads).gain
    world, _ = _world(mdp)
    world = world.but(rewards=np.zeros(len(world.rewards)))
    loops = free_loops(world)
    gains = np.full(world.n_states, -np.inf)
    for leader in np.unique(loops.leader[loops.members]):
        inside = loops.leader == leader
        members = live.copy()
        members[live] = inside[:-1]
        allowed = mdp.allowed.copy()
        allowed[members] = world.by_state(loops.inner)[:-1][inside[:-1]]
        part = mdp.replace(
            allowed=allowed, terminal=~members, start=mdp.start if inside[-1] else members / inside.sum()
        )
        gains[inside] = solve_average(part, threads=threads).gain
    worst = gains[loops.members].min()
    pay = np.maximum(gains - worst, 0)  # so that settling is never worse than wandering for ever
    run = Run(Forms(with_option_to_stop(world, pay)), "auto", math.inf, threads)
    return float(worst + solve_undiscounted(run, None, PRECISION * (pay.max() or 1), False, str).v[len(gains) - 1])


def _best_ratio(mdp: MDP, limit: int) -> float:
    """Newton's method on the worth of an episode, whose slope is minus its length, kept within a bracket."""
    world, start = _world(mdp)
    if not chances_of(np.arange(world.n_states) == len(start), world, 1).any():  # no episode ends early
        return _worth(world, start, limit, 0.0)[0] / limit
    rewards = world.rewards[world.allowed][:-1]
    low = float(rewards.min())
    high = float(rewards.max())
    smallest = float(np.abs(rewards).min(initial=1, where=rewards != 0))
    floor = smallest * PRECISION**2  # a gain of 0 has no relative precision
    cost = min(max(0.0, low), high)
    n_rounds = 0
    while True:
        worth, length = _worth(world, start, limit, cost)
        if worth >= 0:
            low = cost
        else:
            high = cost
        estimate = min(max(cost + worth / length, low), high)
        margin = PRECISION * abs(estimate) + floor
        if worth == 0 or high - low <= 4 * margin:
            return estimate
        n_rounds += 1
        # Newton's estimates never pass the root, so only a cost just beyond one can close the bracket.
        cost = estimate + (margin if worth > 0 else -margin)
        if n_rounds > NEWTON_ROUNDS or not low < cost < high:
            cost = (low + high) / 2
        if not low < cost < high:
            return estimate


def _worth(world: Problem, start: np.ndarray, limit: int, cost: float) -> tuple[float, float]:
    """The best mean reward of an episode whose steps each cost this much, and that episode's mean length.

    In the end, backward induction adds the same to the values in each period of some steps. Brent's search for a cycle
    finds that period, and the rest of a long time limit is then skipped.
    """
    now = np.zeros((world.n_states, 2))  # each state's value, and the mean number of steps left
    left = limit
    patience = 1
    is_loose = False
    while left:
        first, _ = _induct(world, cost, now, 1)
        increments = first[:, 0] - now[:, 0]
        # Increments drift where values grow at another rate in each phase of a period, so every other search allows it.
        slack = DRIFT * np.abs(increments).max() if is_loose else 0.0
        is_loose = not is_loose
        now, period = _induct(world, cost, first, min(patience, left - 1), increments, slack)
        left -= 1 + period
        if 0 < period < patience:
            now, done = _skip(world, cost, now, now - first, period, patience, left)
            left -= done
        patience = 2 * patience + 1
    worth, length = start @ now[:-1]
    return float(worth), min(max(float(length), 1), limit)


def _skip(
    world: Problem, cost: float, now: np.ndarray, change: np.ndarray, period: int, patience: int, left: int
) -> tuple[np.ndarray, int]:
    """The values after as many periods that each add `change` as hold, within `left` steps; and the steps done.

    The backup is convex, so if a period adds `change` both before and after a skip, no better action turns up between.
    A skip multiplies rounding errors, and so some true steps let those die down before it is judged.
    """
    noise = 2 * period * ROUNDING * (np.abs(now[:, 0]) + abs(cost))
    change[np.abs(change[:, 0]) <= noise] = 0
    settling = (patience // period + 1) * period
    n_periods = (left - settling) // period - 1
    done = 0
    wasted = 0
    while n_periods * period > settling:
        length = (n_periods + 1) * period + settling
        if done + length <= left:
            settled, _ = _induct(world, cost, now + n_periods * change, settling)
            beyond, _ = _induct(world, cost, settled, period)
            allowance = 2 * (noise + period * ROUNDING * np.abs(beyond[:, 0]))
            if (np.abs(beyond[:, 0] - settled[:, 0] - change[:, 0]) <= allowance).all():
                now = beyond
                done += length
            else:
                wasted += settling
        n_periods //= 2
    # As many true steps as were spent in vain keep failed skips from taking most of the time.
    now, plain = _induct(world, cost, now, min(wasted, left - done))
    return now, done + plain


def _induct(
    world: Problem, cost: float, now: np.ndarray, n_steps: int, until: np.ndarray | None = None, slack: float = 0.0
) -> tuple[np.ndarray, int]:
    """The values after `n_steps` more steps, or after the first that adds `until` to them; and the steps taken."""
    both = np.stack([now, now])
    until = np.full(len(now), np.nan) if until is None else until
    steps_a_call = 2 * (1 + SLICE_WORK // world.work)
    done = 0
    while done < n_steps:
        count = min(steps_a_call, n_steps - done)
        found = _backups(world, cost, both, count, until, slack)
        done += found or count
        if found:
            break
    return both[done % 2], done


@kernel
def _backups(world: Problem, cost: float, both: np.ndarray, n_steps: int, until: np.ndarray, slack: float) -> int:
    """Back up from both[0] to both[1] and back again. Gives the number of the step that added `until`, or 0."""
    for step in range(n_steps):
        old = both[step % 2]
        new = both[1 - step % 2]
        repeats = True
        for state in range(len(until) - 1):
            best = -np.inf
            best_length = 0.0
            for row in range(state * world.n_actions, (state + 1) * world.n_actions):
                value = world.rewards[row] - cost
                length = 1.0
                for k in range(world.offsets[row], world.offsets[row + 1]):
                    value += world.probabilities[k] * old[world.successors[k], 0]
                    length += world.probabilities[k] * old[world.successors[k], 1]
                if value > best and world.allowed[row]:
                    best = value
                    best_length = length
            new[state, 0] = best
            new[state, 1] = best_length
            repeats &= abs(best - old[state, 0] - until[state]) <= slack + ROUNDING * (abs(best) + abs(cost))
        if repeats:
            return step + 1
    return 0
