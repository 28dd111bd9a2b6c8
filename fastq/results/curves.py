"""Learning curves: one value for each seed at each point, and statistics with the seed as the unit."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fastq.io.figures import axes
from fastq.results import plots, statistics
from fastq.results.summary import interval_title
from fastq.runtime.checks import one_of, whole_number
from fastq.runtime.memory import read_only
from fastq.train.recordable import Visits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CurveKey = str | Visits
_TITLES = {
    "reward": "reward per step",
    "total_reward": "total reward",
    "episode_return": "episode return",
    "episode_length": "episode length",
    "q_error": "largest error of Q",
    "policy_value": "policy value",
    "optimal_action": "share of optimal actions",
}


def or_total_reward(curve: CurveKey | None) -> CurveKey:
    """Where a curve is optional, the default is the total reward."""
    return "total_reward" if curve is None else curve


def name_of(curve: CurveKey | None) -> str:
    return str(or_total_reward(curve))


def curve_and_axes(first: CurveKey | Axes | None, second: Axes | None) -> tuple[CurveKey | None, Axes | None]:
    """The two leading arguments of a plotting method, where the axes may come first, as in `Curve.plot`."""
    return (second, first) if hasattr(first, "figure") else (first, second)  # type: ignore[return-value]


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """One measure over a run: `values` [N, P] at `x` [P], where each window ends, counted in `unit`.

    A NaN is a seed with no value at a point, as when none of its episodes ended in the window. Statistics leave it out
    and warn. An infinite value makes the mean infinite. `not_finite` counts both kinds.

    >>> curve = fq.train(fq.envs.bandit(), fq.QLearning(), seeds=3, steps=20, points=5).curves["reward"]
    >>> curve.values.shape
    (3, 5)
    """

    name: str
    unit: str  # "steps" or "episodes"
    x: np.ndarray
    values: np.ndarray
    seeds: np.ndarray

    def __post_init__(self) -> None:
        self.x.flags.writeable = False
        self.values.flags.writeable = False

    @cached_property
    def _samples(self) -> np.ndarray:
        return statistics.one_row_a_seed(self.values, self.seeds)

    @property
    def title(self) -> str:
        """What it measures, in words."""
        return _TITLES.get(self.name, self.name)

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
        """Student's t interval for the mean at each point, with confidence `level`: (low, high), each [P].

        One seed gives NaN.

        >>> low, high = curve.interval(0.99)
        """
        self._warn()
        return statistics.interval(self._samples, level)

    def quantile(self, p: float | Sequence[float]) -> np.ndarray:
        """The value that a share `p` of the seeds lie below, [P]; for several shares, a row for each.

        >>> lower, median, upper = curve.quantile([0.25, 0.5, 0.75])
        """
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

    def smooth(self, points: int) -> Curve:
        """The curve whose every point is a seed's mean over that point and the ones before it, `points` in all.

        The first points have fewer before them. Gaps of NaN are skipped, but a seed stays NaN after its last value.

        >>> smoothed = curve.smooth(3)
        """
        width = min(whole_number("the points to smooth over", points, 1), len(self.x))
        if width == 1:
            return self

        def window_sums(values: np.ndarray) -> np.ndarray:
            # A difference of running sums would carry an infinite or a huge value into every later window.
            padded = np.pad(values, [(0, 0), (width - 1, 0)])
            return np.lib.stride_tricks.sliding_window_view(padded, width, axis=1).sum(2)

        has_value = ~np.isnan(self.values)
        goes_on = np.logical_or.accumulate(has_value[:, ::-1], axis=1)[:, ::-1]
        with np.errstate(invalid="ignore"):
            means = window_sums(np.where(has_value, self.values, 0)) / window_sums(has_value)
        return replace(self, values=np.where(goes_on, means, np.nan))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        label: str | None = None,
        band: str | None = "interval",
        level: float = 0.95,
        smooth: int = 1,
        note: bool = True,
        **style: object,
    ) -> Axes:
        """Draw the curve on `ax` or on new Matplotlib axes, and return those. `label` and `style` go to the line.

        With `band="interval"` it is the mean and its interval at `level`. With "spread" it is the median, in a band
        that holds that share of the seeds. With None it is the mean alone. `smooth` is the argument of `Curve.smooth`:
        each seed is smoothed before the band is found. A note above the axes says all this, unless `note` is False.

        >>> ax = curve.plot(label="Q-learning", band="spread", color="black")
        """
        curve = self.smooth(smooth)
        line, edges, meaning = curve._line_and_band(band, level)
        if band != "spread" and np.isinf(line).mean() > 0.5:
            advice = f"{self.name}: the mean is infinite at most points; the band 'spread' draws the median instead"
            warnings.warn(advice, RuntimeWarning, stacklevel=2)
        n_seeds = len(curve._samples)
        text = plots.describe_band(meaning, n_seeds)
        if curve is not self:
            text += f"; smoothed over {min(int(smooth), len(self.x)):,} points"
        caveat = plots.not_finite_caveat(curve.not_finite.max(), n_seeds)

        ax = axes(ax)
        plots.draw_band(ax, plots.Band(self.x, line, edges, label, caveat), style)
        plots.label_axes(ax, self.unit, self.title, text if note else None)
        plots.abbreviate_counts(ax, self.x)
        return ax

    def _line_and_band(self, band: str | None, level: float) -> tuple[np.ndarray, Sequence[np.ndarray], str]:
        """Also says in words what they are."""
        interval = statistics.interval(self._samples, level)  # this checks the level, whichever band it is for
        if band is None:
            return self._mean, (), "mean"
        if one_of("band", band, ("interval", "spread")) == "interval":
            return self._mean, interval, f"mean and {interval_title(level)}"
        median, *edges = self._quantiles([0.5, (1 - level) / 2, (1 + level) / 2])
        return median, edges, f"median and middle {100 * level:g}%"

    def __repr__(self) -> str:
        return f"<Curve {self.name}: {len(self.values):,} seeds at {len(self.x):,} points, by {self.unit}>"
