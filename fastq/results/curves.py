"""Learning curves: one value for each seed at each point, and statistics with the seed as the unit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastq.results import statistics
from fastq.results.plots import draw_curve
from fastq.runtime.checks import one_of
from fastq.runtime.memory import read_only

_TITLES = {"reward": "reward per step", "q_error": "largest error of Q", "optimal_action": "share of optimal actions"}


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """One measure over a run: `values` [N, P] at `x` [P], where each window ends, counted in `unit`.

    A NaN is a seed with no value at a point, as when none of its episodes ended in the window. Statistics leave it out
    and warn. An infinite value makes the mean infinite. `not_finite` counts both kinds.
    """

    name: str
    unit: str  # "steps" or "episodes"
    x: np.ndarray
    values: np.ndarray
    seeds: np.ndarray

    def __post_init__(self) -> None:
        self.x.flags.writeable = self.values.flags.writeable = False

    @cached_property
    def _samples(self) -> np.ndarray:
        return statistics.one_row_a_seed(self.values, self.seeds)

    @property
    def title(self) -> str:
        """What it measures, in words."""
        return _TITLES.get(self.name, self.name.replace("_", " "))

    @property
    def not_finite(self) -> np.ndarray:
        """How many seeds are NaN or infinite at each point, [P]."""
        return (~np.isfinite(self._samples)).sum(0)

    @property
    def mean(self) -> np.ndarray:
        """Over seeds, [P]."""
        self._warn()
        return self._mean

    @cached_property
    def _mean(self) -> np.ndarray:
        return read_only(statistics.mean(self._samples))

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Where the true mean lies, by Student's t at each point: (low, high), each [P]. One seed gives NaN."""
        self._warn()
        return statistics.interval(self._samples, level)

    def quantile(self, p: float | Sequence[float]) -> np.ndarray:
        """The value that a share `p` of the seeds lie below, [P]; for several shares, a row for each."""
        self._warn()
        return self._quantiles(np.ravel(p).tolist()).reshape(*np.shape(p), -1)

    def _quantiles(self, shares: Sequence[float]) -> np.ndarray:
        return np.array([statistics.quantile(self._samples, share) for share in shares])

    @cached_property
    def _left_out(self) -> np.ndarray:
        """A point that no seed has is NaN for all to see, so it does not count."""
        return np.isnan(self._samples).sum(0) % len(self._samples)

    def _warn(self) -> None:
        if self._left_out.any():
            warnings.warn(
                f"{self.name}: at {np.count_nonzero(self._left_out):,} of {len(self.x):,} points, up to "
                f"{self._left_out.max():,} of {len(self._samples):,} seeds are NaN and left out; see .not_finite",
                RuntimeWarning,
                stacklevel=3,
            )

    def plot(
        self,
        ax: Any = None,
        *,
        label: str | None = None,
        band: str | None = "interval",
        level: float = 0.95,
        **style: Any,
    ) -> Any:
        """Draw the curve, and return the Matplotlib axes. `style` goes to the line.

        With `band="interval"` it is the mean and its interval at `level`. With "spread" it is the median, in a band
        that holds that share of the seeds. With None it is the mean alone.
        """
        n, line, caption = len(self._samples), self._mean, f"mean and {100 * level:g}% interval"
        edges: Sequence[np.ndarray] = statistics.interval(self._samples, level)
        if band is None:
            edges, caption = (), "mean"
        elif one_of("band", band, ("interval", "spread")) == "spread":
            line, *edges = self._quantiles([0.5, (1 - level) / 2, (1 + level) / 2])
            caption = f"median and middle {100 * level:g}%"
        if band != "spread" and np.isinf(line).mean() > 0.5:
            advice = f"{self.name}: the mean is infinite at most points; the band 'spread' draws the median instead"
            warnings.warn(advice, RuntimeWarning, stacklevel=2)
        caption, not_finite = f"{caption} of {n:,} seeds" if n > 1 else "one seed", (self.not_finite.max(), n)
        return draw_curve(ax, self.x, line, edges, (self.unit, self.title), caption, label, not_finite, style)

    def __repr__(self) -> str:
        return f"<Curve {self.name}: {len(self.values):,} seeds at {len(self.x):,} points, by {self.unit}>"
