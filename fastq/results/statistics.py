"""Statistics over seeds, which lie along the first axis.

NaN means that a seed has no value there. It is left out and counted, and callers report the count. An infinite value
is a value: it makes the mean infinite, and leaves no interval.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastq.runtime.checks import real_number, whole_number

RESAMPLES = 4000
DRAWS_TOGETHER = 4096  # of seeds, so that a batch of resamples stays in the cache


class Estimate(NamedTuple):
    """The mean over seeds with its interval, and how many seeds stand behind it."""

    mean: float
    low: float
    high: float
    n_seeds: int
    missing: int  # of them are NaN
    infinite: int

    @classmethod
    def of(cls, values: np.ndarray, level: float = 0.95) -> "Estimate":
        low, high = interval(values, level)
        missing = int(np.isnan(values).sum())
        infinite = int(np.isinf(values).sum())
        return cls(float(mean(values)), float(low), float(high), len(values), missing, infinite)

    @property
    def caveat(self) -> str:
        """What a reader must know about seeds that are not finite; empty if all are."""
        counts = {"NaN and left out": self.missing, "infinite": self.infinite}
        return "; ".join(f"{n:,} of {self.n_seeds:,} seeds not finite: {what}" for what, n in counts.items() if n)

    def figures(self) -> tuple[str, str]:
        """The mean and the interval as text, with enough digits to tell them apart."""
        digits = 4
        if 0 < self.high - self.low < np.inf and 0 < abs(self.mean) < np.inf:
            digits = int(np.clip(np.log10(abs(self.mean)) - np.log10(self.high - self.low) + 3, digits, 12))
        centre, low, high = (_figure(x, digits) for x in self[:3])
        return centre, "none" if np.isnan(self.low) else f"[{low}, {high}]"


def _figure(number: float, digits: int) -> str:
    return f"{number:,.0f}" if 10 ** (digits - 1) <= abs(number) < 1e15 else f"{number + 0:,.{digits}g}"


def one_row_a_seed(values: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """A seed that is listed twice is no new evidence, so its rows become their mean."""
    distinct = np.unique(seeds)
    return values if len(distinct) == len(seeds) else np.array([mean(values[seeds == seed]) for seed in distinct])


def count(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).sum(0)


def mean(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        average = np.nansum(values, 0) / count(values)
    largest = np.fmax.reduce(values)
    return np.where(largest == np.fmin.reduce(values), largest, average)  # rounding must not give a tie a spread


def closing_mean(values: np.ndarray, last: int) -> np.ndarray:
    """Each seed's mean over its `last` points, from values [seeds, points]."""
    last = whole_number("last, a number of points,", last, 1, values.shape[1])
    return mean(values[:, -last:].T)


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean. NaN with fewer than two values, or an infinite one."""
    n = count(values)
    with np.errstate(all="ignore"):
        deviations = np.where(np.isnan(values), 0, values - mean(values))
        return np.sqrt(np.square(deviations).sum(0) / (n * (n - 1)))


def interval(values: np.ndarray, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
    """Student's t interval for the mean."""
    centre = mean(values)
    half_width = _critical_t(count(values), level) * standard_error(values)
    with np.errstate(invalid="ignore"):
        return centre - half_width, centre + half_width


def _critical_t(n: np.ndarray | int, level: float) -> np.ndarray:
    from scipy.special import stdtrit

    if not 0 < real_number("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}")
    return stdtrit(n - 1, (1 + level) / 2)


def quantile(values: np.ndarray, p: float) -> np.ndarray:
    """As NumPy's, which gives NaN next to an infinite value where this gives that value."""
    ordered = np.sort(values, 0)
    place = real_number("p", p, 0, 1) * np.maximum(count(values) - 1, 0)
    below, above = (np.take_along_axis(ordered, edge(place).astype(int)[None], 0)[0] for edge in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(below) | np.isinf(above), below + above, below + (above - below) * (place % 1))


def interquartile_mean(values: np.ndarray) -> float:
    """The mean of all the values but the lowest and the highest quarter, each rounded down. None may be NaN."""
    return float(interquartile_means(values.reshape(1, -1))[0])


def interquartile_means(rows: np.ndarray) -> np.ndarray:
    cut = rows.shape[1] // 4
    return np.sort(rows)[:, cut : rows.shape[1] - cut].mean(1)


def bootstrap_interval(
    statistic: Callable[[np.ndarray], np.ndarray], n_seeds: int, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The percentile interval of a statistic, which is given rows of the seeds' places, and gives a result for each.

    Plain percentiles are too narrow for few seeds. So the interval is stretched about the estimate, by the factor that
    makes it Student's t interval for a mean of normal values. The resamples are the same at every call.
    """
    from scipy.special import ndtri

    critical = _critical_t(n_seeds, level)
    centre = statistic(np.arange(n_seeds)[None])[0]
    if n_seeds == 1:
        return np.full_like(centre, np.nan), np.full_like(centre, np.nan)
    stretch = np.sqrt(n_seeds / (n_seeds - 1)) * critical / ndtri((1 + level) / 2)
    rng = np.random.default_rng(0)
    together = max(1, DRAWS_TOGETHER // n_seeds)
    counts = [min(together, RESAMPLES - done) for done in range(0, RESAMPLES, together)]
    resampled = np.concatenate([statistic(rng.integers(n_seeds, size=(count, n_seeds))) for count in counts])

    def edge(share: float) -> np.ndarray:
        plain = quantile(resampled, share)
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(centre), centre + stretch * (plain - centre), plain)

    return edge((1 - level) / 2), edge((1 + level) / 2)


def ranked(scores: np.ndarray) -> list[int]:
    """The places of the agents, the highest first, from their scores [seeds, agents]. Agents that tie keep their order.

    So that no agent wins by its survivors alone, a seed with no value counts as its agent's worst, and agents that have
    none in half their seeds come last. Those whose means are infinite go by how many seeds are, and then by the rest.
    """
    finite = np.where(np.isfinite(scores), scores, np.nan)
    missing = np.isnan(scores).mean(0)
    means = mean(np.where(np.isnan(scores), np.fmin.reduce(finite), finite))
    mostly_missing = np.where(missing >= 0.5, missing, 0)
    n_infinitely_bad = (scores == -np.inf).sum(0)
    n_infinitely_good = (scores == np.inf).sum(0)
    keys = mostly_missing, n_infinitely_bad, -n_infinitely_good, -means, missing  # the first decides most
    return np.lexsort(keys[::-1]).tolist()


def tied(scores: np.ndarray, place: int) -> list[int]:
    """The other agents that equal this one in every seed."""
    return [i for i, x in enumerate(scores.T) if i != place and np.array_equal(x, scores[:, place], equal_nan=True)]
