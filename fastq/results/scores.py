"""Statistics of an agent's scores [seeds, tasks]: their interquartile mean, and their performance profile."""

from collections.abc import Mapping

import numpy as np

from fastq.results import plots
from fastq.results.statistics import Estimate, bootstrap_interval, interquartile_mean, interquartile_means

PROFILE_POINTS = 400


def worst_if_missing(scores: np.ndarray) -> np.ndarray:
    """Leaving such runs out would judge an agent by its survivors."""
    return np.where(np.isnan(scores), -np.inf, scores)


def estimate(scores: np.ndarray, level: float) -> Estimate:
    """Each resample has as many runs of each task as the suite has.

    One seed has the same random draws in every task, so its scores may be correlated, and they are resampled together.
    """
    filled = worst_if_missing(scores)
    low, high = bootstrap_interval(
        lambda seeds: interquartile_means(filled[seeds].reshape(len(seeds), -1)), len(scores), level
    )
    missing = int(np.isnan(scores).sum())
    infinite = int(np.isinf(scores).sum())
    return Estimate(interquartile_mean(filled), float(low), float(high), scores.size, missing, infinite)


def best_first(scores: Mapping[str, np.ndarray]) -> list[str]:
    return sorted(scores, key=lambda label: -interquartile_mean(worst_if_missing(scores[label])))


def caveats_of(scores: Mapping[str, np.ndarray]) -> list[str]:
    caveats = []
    for label, values in scores.items():
        if n := np.isinf(values).sum():
            caveats.append(f"{label}: {n:,} of {values.size:,} runs diverged or are infinite, and count as infinite")
        if n := np.isnan(values).sum():
            caveats.append(
                f"{label}: {n:,} of {values.size:,} runs have no value, and count as infinitely bad; "
                "if their last window is empty, a larger last= helps"
            )
    return caveats


def profile_thresholds(scores: np.ndarray) -> np.ndarray:
    """They span 0, 1 and every finite score. The profiles fall only at scores, so those are among them."""
    steps = np.unique(np.append(scores[np.isfinite(scores)], [0, 1]))
    margin = 0.02 * (steps[-1] - steps[0])
    evenly = np.linspace(steps[0] - margin, steps[-1] + margin, PROFILE_POINTS)
    return np.union1d(evenly, steps[:: 1 + len(steps) // PROFILE_POINTS])


def profile(label: str, scores: np.ndarray, thresholds: np.ndarray, level: float) -> plots.Band:
    n_seeds = len(scores)
    shares = (scores[:, :, None] > thresholds).mean(1)  # [seeds, thresholds]; a NaN is above none

    def mean_shares(resamples: np.ndarray) -> np.ndarray:
        cells = resamples + n_seeds * np.arange(len(resamples))[:, None]
        return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape) @ shares / n_seeds

    edges = bootstrap_interval(mean_shares, n_seeds, level)
    not_finite = np.count_nonzero(~np.isfinite(scores))
    caveat = f"{not_finite:,} of {scores.size:,} runs not finite" if not_finite else ""
    return plots.Band(thresholds, shares.mean(0), [edge.clip(0, 1) for edge in edges], label, caveat)
