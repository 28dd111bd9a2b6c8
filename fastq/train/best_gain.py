"""The best long-run reward a step of a world as it is simulated, which is what regret is measured against.

Each ending restarts the world. So with a time limit, a policy's gain is an episode's mean reward over its mean length.
The best such ratio is the g at which an episode whose steps each cost g is worth exactly 0 (Dinkelbach, 1967), and
backward induction gives that worth.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastq import plan
from fastq.compiler.jit import kernel
from fastq.model import MDP
from fastq.train.multichain import gain_from_start

PRECISION = 1e-12  # of the gain, relative
NEWTON_ROUNDS = 30  # after which the search only bisects
ROUNDING = 2.0**-48  # of the numbers behind a state's value, within which two of its increments are the same
DRIFT = 1e-4  # of the largest increment, within which a step may be guessed to begin a new period
OUTCOMES_A_CALL = 10**7  # so that Ctrl-C is heard

_KNOWN: WeakKeyDictionary[MDP, float] = WeakKeyDictionary()  # each stage and each piece of a sweep asks again


def best_gain(mdp: MDP, threads: int) -> float:
    """From `mdp.start`, with its time limit, among policies that may depend on the time within the episode."""
    if mdp not in _KNOWN:
        if mdp.time_limit is None:
            _KNOWN[mdp] = gain_from_start(mdp, threads)
        else:
            _KNOWN[mdp] = _best_ratio(_Episode.of(mdp), mdp.time_limit)
    return _KNOWN[mdp]


class _Episode(NamedTuple):
    """The states that can be reached, with only the outcomes that do not end the episode."""

    offsets: np.ndarray  # [S*A + 1]
    next_states: np.ndarray
    chances: np.ndarray
    rewards: np.ndarray  # [S, A]; -inf where forbidden
    start: np.ndarray
    can_end: bool

    @classmethod
    def of(cls, mdp: MDP) -> "_Episode":
        live = plan.reachable(mdp)
        sparse = mdp.sparse_storage()
        pairs = sparse.pairs()
        possible = (live[:, None] & mdp.allowed).ravel()[pairs] & (sparse.probabilities > 0)
        kept = possible & live[sparse.next_states]
        if sparse.terminated is not None:
            kept &= ~sparse.terminated
        sizes = np.bincount(pairs[kept], minlength=mdp.allowed.size).reshape(mdp.allowed.shape)[live]
        return cls(
            offsets=np.append(0, sizes.cumsum()),
            next_states=(live.cumsum() - 1).astype(np.uint32)[sparse.next_states[kept]],
            chances=sparse.probabilities[kept],
            rewards=np.where(mdp.allowed, mdp.rewards, -np.inf)[live],
            start=mdp.start[live] / mdp.start[live].sum(),
            can_end=bool((kept != possible).any()),
        )


def _best_ratio(episode: _Episode, limit: int) -> float:
    """Newton's method on the worth of an episode, whose slope is minus its length, kept within a bracket."""
    if not episode.can_end:
        return _worth(episode, limit, 0.0)[0] / limit
    low = float(episode.rewards[episode.rewards > -np.inf].min())
    high = float(episode.rewards.max())
    smallest = float(np.abs(episode.rewards).min(initial=1, where=episode.rewards != 0))
    floor = smallest * PRECISION**2  # a gain of 0 has no relative precision
    cost = min(max(0.0, low), high)
    n_rounds = 0
    while True:
        worth, length = _worth(episode, limit, cost)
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


def _worth(episode: _Episode, limit: int, cost: float) -> tuple[float, float]:
    """The best mean reward of an episode whose steps each cost this much, and that episode's mean length.

    In the end, backward induction adds the same to the values in each period of some steps. Brent's search for a cycle
    finds that period, and the rest of a long time limit is then skipped.
    """
    now = np.zeros((len(episode.start), 2))  # each state's value, and the mean number of steps left
    left = limit
    patience = 1
    is_loose = False
    while left:
        first, _ = _induct(episode, cost, now, 1)
        increments = first[:, 0] - now[:, 0]
        # Increments drift where values grow at another rate in each phase of a period, so every other search allows it.
        slack = DRIFT * np.abs(increments).max() if is_loose else 0.0
        is_loose = not is_loose
        now, period = _induct(episode, cost, first, min(patience, left - 1), increments, slack)
        left -= 1 + period
        if 0 < period < patience:
            now, done = _skip(episode, cost, now, now - first, period, patience, left)
            left -= done
        patience = 2 * patience + 1
    worth, length = episode.start @ now
    return float(worth), min(max(float(length), 1), limit)


def _skip(
    episode: _Episode, cost: float, now: np.ndarray, change: np.ndarray, period: int, patience: int, left: int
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
            settled, _ = _induct(episode, cost, now + n_periods * change, settling)
            beyond, _ = _induct(episode, cost, settled, period)
            allowance = 2 * (noise + period * ROUNDING * np.abs(beyond[:, 0]))
            if (np.abs(beyond[:, 0] - settled[:, 0] - change[:, 0]) <= allowance).all():
                now = beyond
                done += length
            else:
                wasted += settling
        n_periods //= 2
    # As many true steps as were spent in vain keep failed skips from taking most of the time.
    now, plain = _induct(episode, cost, now, min(wasted, left - done))
    return now, done + plain


def _induct(
    episode: _Episode, cost: float, now: np.ndarray, n_steps: int, until: np.ndarray | None = None, slack: float = 0.0
) -> tuple[np.ndarray, int]:
    """The values after `n_steps` more steps, or after the first that adds `until` to them; and the steps taken."""
    both = np.stack([now, now])
    until = np.full(len(now), np.nan) if until is None else until
    steps_a_call = 2 * (1 + OUTCOMES_A_CALL // (len(episode.chances) + episode.rewards.size))
    done = 0
    while done < n_steps:
        count = min(steps_a_call, n_steps - done)
        found = _backups(*episode[:4], cost, both, count, until, slack)
        done += found or count
        if found:
            break
    return both[done % 2], done


@kernel
def _backups(
    offsets: np.ndarray,
    next_states: np.ndarray,
    chances: np.ndarray,
    rewards: np.ndarray,
    cost: float,
    both: np.ndarray,
    n_steps: int,
    until: np.ndarray,
    slack: float,
) -> int:
    """Back up from both[0] to both[1] and back again. Gives the number of the step that added `until`, or 0."""
    n_states, n_actions = rewards.shape
    for step in range(n_steps):
        old = both[step % 2]
        new = both[1 - step % 2]
        repeats = True
        for state in range(n_states):
            best = -np.inf
            best_length = 0.0
            for action in range(n_actions):
                pair = state * n_actions + action
                value = rewards[state, action] - cost
                length = 1.0
                for k in range(offsets[pair], offsets[pair + 1]):
                    value += chances[k] * old[next_states[k], 0]
                    length += chances[k] * old[next_states[k], 1]
                if value > best:
                    best = value
                    best_length = length
            new[state, 0] = best
            new[state, 1] = best_length
            repeats &= abs(best - old[state, 0] - until[state]) <= slack + ROUNDING * (abs(best) + abs(cost))
        if repeats:
            return step + 1
    return 0
