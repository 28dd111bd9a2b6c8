"""Estimating a model from logged steps."""

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import flags, floats, indices, numbers, require, successors
from fastq.io.tables import MAX_STATES, Outcomes
from fastq.model import arrays
from fastq.model.pairs import pair_arrays
from fastq.model.storage import Dense
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.memory import require_memory


def estimate(
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike | None,
    prior: float,
    n_states: int | None,
    n_actions: int | None,
) -> arrays.Dynamics | pair_arrays.PairDynamics:
    """T = (prior + n(s, a, s')) / (prior·S + n(s, a)), and R the mean reward."""
    prior = real_number("prior", prior, 0, 1e100)
    log = {
        "states": indices("states", states),
        "actions": indices("actions", actions),
        "rewards": floats("rewards", rewards),
        "next_states": successors("next_states", next_states),
    }
    log["terminated"] = np.zeros_like(log["states"]) if terminated is None else flags("terminated", terminated)
    if len({column.shape for column in log.values()}) > 1:
        shapes = ", ".join(f"{name} {list(column.shape)}" for name, column in log.items())
        raise ValueError(f"the log's arrays must have one shape, with an entry for each step, not {shapes}")
    if not log["states"].size and not (prior and n_states and n_actions):
        raise ValueError("the log has no steps; an estimate from none needs a prior, n_states and n_actions")
    require("rewards", log["rewards"], np.isfinite(log["rewards"]), "finite")
    # After a terminated step the next state does not matter, and one that is no state becomes -1.
    limit = MAX_STATES if n_states is None else whole_number("n_states", n_states, 1)
    is_placeholder = (log["terminated"] == 1) & ((log["next_states"] < 0) | (log["next_states"] >= limit))
    is_valid = is_placeholder | (log["next_states"] >= 0)
    require("next_states", numbers("next_states", next_states), is_valid, "a state, unless its step is terminated")
    log["next_states"][is_placeholder] = 0
    n_states = _count("n_states", n_states, log, "states", "next_states")
    log["next_states"][is_placeholder] = -1
    n_actions = _count("n_actions", n_actions, log, "actions")
    pair_arrays.check_counts(n_states, n_actions)

    state, action, reward, successor, ends = (column.ravel() for column in log.values())
    pairs = state.astype(np.int64) * n_actions + action
    # Numbering only the pairs that were seen keeps the key of an outcome within int64.
    seen, numbers_seen = _numbered(pairs, n_states * n_actions)
    visits = np.bincount(numbers_seen)
    means = np.bincount(numbers_seen, reward) / visits
    step_keys = (numbers_seen * (n_states + 1) + successor + 1) * 2 + ends  # one for each distinct outcome
    keys, counts = np.unique(step_keys, return_counts=True)
    del step_keys
    nth_seen, successor = np.divmod(keys // 2, n_states + 1)
    if not prior:
        columns = successor - 1, counts / visits[nth_seen], means[nth_seen], keys % 2 == 1
        return _of_seen_pairs(Outcomes.of(*np.divmod(seen[nth_seen], n_actions), *columns), n_states, n_actions)
    arrays.check_size(n_states, n_actions)
    mean_rewards = np.zeros((n_states, n_actions))
    mean_rewards.flat[seen] = means
    return from_counts(seen[nth_seen], successor - 1, keys % 2 == 1, counts, mean_rewards, prior)


def _numbered(pairs: np.ndarray, n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs, and the place of each among them. Counting beats sorting, unless few pairs are seen."""
    if n_pairs > 8 * len(pairs):
        return np.unique(pairs, return_inverse=True)
    is_seen = np.bincount(pairs, minlength=n_pairs) > 0
    return np.flatnonzero(is_seen), (np.cumsum(is_seen) - 1)[pairs]


def _of_seen_pairs(outcomes: Outcomes, n_states: int, n_actions: int) -> arrays.Dynamics | pair_arrays.PairDynamics:
    """A state that was never left is terminal."""
    never_left = np.bincount(outcomes.state, minlength=n_states) == 0
    return pair_arrays.from_outcomes(outcomes, n_states, n_actions)._replace(ended=never_left)


def from_counts(
    pairs: np.ndarray,
    successor: np.ndarray,
    ends: np.ndarray,
    counts: np.ndarray,
    mean_rewards: np.ndarray,
    prior: float,
) -> arrays.Dynamics | pair_arrays.PairDynamics:
    """The estimate from how often each distinct outcome followed its pair, s·A + a."""
    n_states, n_actions = mean_rewards.shape
    visits = np.bincount(pairs, counts, mean_rewards.size)
    totals = prior * n_states + visits
    chances = counts / totals[pairs]

    if prior:
        require_memory(
            (96 if ends.any() else 10) * n_states * len(visits),
            f"a prior, which gives each of {len(visits):,} pairs all {n_states:,} states as successors,",
            "use prior=0",
        )
        smoothed = np.repeat(prior / totals, n_states).reshape(len(visits), n_states)
        smoothed[pairs[~ends], successor[~ends]] += chances[~ends]
        if not ends.any():
            return arrays.Dynamics(Dense(smoothed.reshape(n_states, n_actions, n_states), None), mean_rewards)
        every_pair, every_successor = np.indices(smoothed.shape).reshape(2, -1)
        pairs = np.append(every_pair, pairs[ends])
        successor = np.append(every_successor, successor[ends])
        chances = np.append(smoothed, chances[ends])
        ends = np.arange(len(pairs)) >= smoothed.size

    outcomes = Outcomes.of(*np.divmod(pairs, n_actions), successor, chances, mean_rewards.ravel()[pairs], ends)
    return _of_seen_pairs(outcomes, n_states, n_actions)


def _count(option: str, given: int | None, log: dict[str, np.ndarray], *names: str) -> int:
    """The number of states or actions: as given, or the fewest that the log needs."""
    needed = 1 + max(int(log[name].max(initial=0)) for name in names)
    count = needed if given is None else whole_number(option, given, 1)
    for name in names:
        is_in_range = (log[name] >= 0) & (log[name] < count)
        require(name, log[name], is_in_range, f"from 0 to {count - 1}, as {option} is {count}")
    return count
