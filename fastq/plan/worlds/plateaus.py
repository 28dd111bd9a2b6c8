"""Noticing values that a bound leaves level, as they are far from any reward.

Sweeps stop at the bound, and so leave the policy there to chance. The solvers for arrays go on until each value is
accurate at its own scale.
"""

import numpy as np

from fastq.plan.worlds.storing import Storing

SAMPLE = 4096  # states
LEAST_SHARE = 0.005  # of the states, that makes a plateau
PAIRS_TRIED = 1024


def _plateau(v: np.ndarray, error: float) -> np.ndarray:
    """A sample of the largest set of states whose values lie within `error` of each other, if that set is large."""
    states = np.unique(np.random.default_rng(0).integers(len(v), size=SAMPLE))
    states = states[np.argsort(v[states], kind="stable")]
    ends = np.searchsorted(v[states], v[states] + error, side="right")
    first = int((ends - np.arange(len(states))).argmax())
    level = states[first : ends[first]]
    return level if len(level) > max(LEAST_SHARE * len(states), 1) else level[:0]


def hides_a_choice(storing: Storing, v: np.ndarray, error: float) -> bool:
    """Whether, on a plateau, some state's actions all look alike although they lead to different states."""
    n_actions = storing.n_actions
    level = _plateau(v, error)
    states = level[:: 1 + len(level) * n_actions // PAIRS_TRIED]
    if not len(states):
        return False
    rows = storing.lister.rows((states[:, None] * n_actions + np.arange(n_actions)).ravel())
    pairs = np.repeat(np.arange(len(rows.lengths)), rows.lengths)
    chances = np.where(rows.successors >= 0, rows.chances, 0.0)  # of going on
    is_allowed = rows.lengths.reshape(-1, n_actions) > 0

    def spread_of(by_pair: np.ndarray) -> np.ndarray:
        table = by_pair.reshape(is_allowed.shape)
        return table.max(1, where=is_allowed, initial=-np.inf) - table.min(1, where=is_allowed, initial=np.inf)

    def means_of(by_outcome: np.ndarray) -> np.ndarray:
        return np.bincount(pairs, chances * by_outcome, len(rows.lengths))

    q = rows.mean_rewards + storing.world.gamma * means_of(v[rows.successors])
    fingerprints = means_of(np.sin(rows.successors))
    return bool(((spread_of(q) <= error) & (spread_of(fingerprints) > 1e-9)).any())
