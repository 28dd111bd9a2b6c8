"""Statistics over seeds, which lie along the first axis.

NaN means that a seed has no value there. It is left out and counted, and callers report the count. An infinite value
is a value: it makes the mean infinite, and leaves no interval.
"""

from typing import NamedTuple

import numpy as np

from fastq.runtime.checks import real_number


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
        counts = len(values), int(np.isnan(values).sum()), int(np.isinf(values).sum())
        return cls(float(mean(values)), float(low), float(high), *counts)

    @property
    def caveat(self) -> str:
        """What a reader must know about seeds that are not finite; empty if all are."""
        counts = {"NaN and left out": self.missing, "infinite": self.infinite}
        return "; ".join(f"{n:,} of {self.n_seeds:,} seeds not finite: {what}" for what, n in counts.items() if n)

    def figures(self) -> tuple[str, str]:
        """The mean and the interval as text, with enough digits to tell them apart."""
        digits = 4
        if self.high > self.low and self.mean:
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


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean. NaN with fewer than two values, or an infinite one."""
    n = count(values)
    with np.errstate(all="ignore"):
        deviations = np.where(np.isnan(values), 0, values - mean(values))
        return np.sqrt(np.square(deviations).sum(0) / (n * (n - 1)))


def interval(values: np.ndarray, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
    """Student's t interval for the mean."""
    from scipy.special import stdtrit

    if not 0 < real_number("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}")
    centre, reach = mean(values), stdtrit(count(values) - 1, (1 + level) / 2) * standard_error(values)
    with np.errstate(invalid="ignore"):
        return centre - reach, centre + reach


def quantile(values: np.ndarray, p: float) -> np.ndarray:
    """As NumPy's, which gives NaN next to an infinite value where this gives that value."""
    ordered, place = np.sort(values, 0), real_number("p", p, 0, 1) * np.maximum(count(values) - 1, 0)
    below, above = (np.take_along_axis(ordered, edge(place).astype(int)[None], 0)[0] for edge in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(below) | np.isinf(above), below + above, below + (above - below) * (place % 1))
