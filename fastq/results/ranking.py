"""Putting a study's agents in order of merit."""

import numpy as np

from fastq.results import statistics

LOWER_IS_BETTER = "q_error", "regret", "episode_length"


def ranked(finals: np.ndarray, lowest: bool) -> list[int]:
    """The places of the agents, the best first, from their values [seeds, agents]. Agents that tie keep their order.

    So that no agent wins by its survivors alone, a seed with no value counts as its agent's worst, and agents that have
    none in half their seeds come last. Those whose means are infinite go by how many seeds are, and then by the rest.
    """
    scores = -finals if lowest else finals
    finite, missing = np.where(np.isfinite(scores), scores, np.nan), np.isnan(scores).mean(0)
    means = statistics.mean(np.where(np.isnan(scores), np.fmin.reduce(finite), finite))
    keys = np.where(missing >= 0.5, missing, 0), (scores == -np.inf).sum(0), -(scores == np.inf).sum(0), -means, missing
    return np.lexsort(keys[::-1]).tolist()


def tied(finals: np.ndarray, place: int) -> list[int]:
    """The other agents that equal this one in every seed."""
    return [i for i, x in enumerate(finals.T) if i != place and np.array_equal(x, finals[:, place], equal_nan=True)]
