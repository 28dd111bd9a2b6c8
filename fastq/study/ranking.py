"""Putting a study's agents in order of merit."""

import numpy as np

from fastq.learn import statistics

LOWER_IS_BETTER = "q_error", "regret", "episode_length"


def ranked(finals: np.ndarray, lowest: bool) -> list[int]:
    """The places of the agents, the best first, from their values [seeds, agents]. Agents that tie keep their order.

    A seed with no value counts as the worst finite value in the study, so that no agent wins by its survivors alone.
    Agents whose means are infinite go by how many of their seeds are, and then by the others.
    """
    scores = -finals if lowest else finals
    worst = scores[np.isfinite(scores)].min(initial=np.finfo(float).max)
    finite = statistics.mean(np.where(np.isfinite(scores), scores, worst))
    missing = np.isnan(scores)
    keys = missing.all(0), (scores == -np.inf).sum(0), -(scores == np.inf).sum(0), -finite, missing.sum(0)
    return np.lexsort(keys[::-1]).tolist()


def tied(finals: np.ndarray, place: int) -> list[int]:
    """The other agents that equal this one in every seed."""
    return [i for i, x in enumerate(finals.T) if i != place and np.array_equal(x, finals[:, place], equal_nan=True)]
