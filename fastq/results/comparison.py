"""Whether one agent does better than another, with each seed as a pair."""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.report import Report, Reported, counted
from fastq.results import statistics
from fastq.results.curves import CurveKey, name_of
from fastq.results.result import Result
from fastq.results.statistics import Estimate
from fastq.results.summary import extent, interval_title, last_points_note, require_comparable


@dataclass(frozen=True, repr=False)
class Comparison(Reported):
    """`a` less `b`, paired by seed.

    Attributes
    ----------
    difference, interval
        The mean difference, and Student's t interval for it as (low, high).
    p_value
        Two-sided, of the paired t test. Where a difference is infinite it is that of the sign test.
    higher, lower, ties, missing
        The seeds in which `a` is above `b`, below it, equal to it, and in which either is NaN, which are left out.

    Examples
    --------
    >>> comparison = fq.compare([3.0, 4.0, 5.5], [1.0, 2.5, 3.0])
    >>> comparison.difference, comparison.higher
    (2.0, 3)
    """

    difference: float
    interval: tuple[float, float]
    p_value: float
    higher: int
    lower: int
    ties: int
    missing: int
    _report: Report = field(compare=False)


def compare(
    a: Result | ArrayLike,
    b: Result | ArrayLike,
    curve: CurveKey | None = None,
    *,
    level: float = 0.95,
    last: int = 1,
) -> Comparison:
    """Whether `a` does better than `b`, by a t test on their differences seed by seed.

    Agents with one seed get the same random draws from the world, so pairing them finds a difference with fewer seeds.

    Parameters
    ----------
    a, b
        Two results with the same seeds, or two arrays that pair up by place. An array has a number for each seed, [N],
        or a curve's values, [N, P].
    curve, last
        The figure to compare, as for `Result.final`. Of an array [N, P], the `last` points are averaged.
    level
        The confidence level of the interval.

    Examples
    --------
    >>> study = fq.sweep(fq.envs.bandit(), [fq.QLearning(q0=5), fq.QLearning()], seeds=3, steps=20)
    >>> p_value = fq.compare(study[0], study[1], "reward", last=10).p_value
    """
    notes = []
    if isinstance(a, Result) and isinstance(b, Result):
        ours, theirs = _paired_results(a, b, curve, last)
        heading = f"a: {a.agent!r}\nb: {b.agent!r}"
        measure = name_of(curve)
        if extent(a._job) != extent(b._job):
            notes.append(f"The runs differ in extent: a has {extent(a._job)}, and b has {extent(b._job)}.")
    else:
        ours, theirs = _paired_arrays(a, b, curve, last)
        heading = f"{counted(len(ours), 'pair')} of values"
        measure = "value"

    with np.errstate(invalid="ignore"):
        differences = np.where(ours == theirs, 0, ours - theirs)  # equal infinities tie
    estimate = Estimate.of(differences, level)
    higher, lower, ties = (int(x.sum()) for x in (differences > 0, differences < 0, differences == 0))
    p_value = _p_value(differences, higher, lower)

    caveats = [estimate.caveat] if estimate.caveat else []
    if both := int((np.isinf(ours) & (ours == theirs)).sum()):
        caveats.append(f"{both:,} of {len(ours):,} seeds not finite: infinite in both, and counted as ties")
    if ties and not higher + lower:
        caveats.append("every seed ties, so this measure does not tell the two apart")
    for caveat in caveats:
        warnings.warn(caveat, RuntimeWarning, stacklevel=2)

    tally = f"a is higher in {counted(higher, 'seed')}, lower in {lower:,} and equal in {ties:,}."
    notes = [*last_points_note(last), tally, *caveats, *notes]
    if len(ours) == 1:
        notes.append("One seed gives no interval and no p value; train with more seeds.")
    if estimate.infinite:
        notes.append("The p value is that of the sign test.")
    rows = [
        (measure, "mean", interval_title(level), "p"),
        ("a", *Estimate.of(ours, level).figures(), ""),
        ("b", *Estimate.of(theirs, level).figures(), ""),
        ("a - b", *estimate.figures(), "< 1e-12" if p_value < 1e-12 else f"{p_value:.2g}"),
    ]
    bounds = estimate.low, estimate.high
    report = Report(heading, rows, notes)
    return Comparison(estimate.mean, bounds, p_value, higher, lower, ties, estimate.missing, report)


def _paired_results(a: Result, b: Result, curve: CurveKey | None, last: int) -> list[np.ndarray]:
    for result in a, b:
        require_comparable(result._job, curve)
    if len(unpaired := np.setxor1d(a.seeds, b.seeds)):
        raise ValueError(
            f"compare pairs runs by seed, but only one of these has seed {unpaired[0]}; use the same seeds"
        )
    return [statistics.one_row_a_seed(x.final(curve, last=last)[x.seeds.argsort()], np.sort(x.seeds)) for x in (a, b)]


def _paired_arrays(a: object, b: object, curve: CurveKey | None, last: int) -> list[np.ndarray]:
    ours = _closing_means(a, last)
    theirs = _closing_means(b, last)
    if curve is not None:
        raise ValueError(f"arrays have no curve {curve!r}; compare two results, or leave the curve out")
    if len(ours) != len(theirs):
        raise ValueError(f"compare pairs values by place, but a has {len(ours):,} and b has {len(theirs):,}")
    return [ours, theirs]


def _closing_means(given: object, last: int) -> np.ndarray:
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise TypeError(
            "compare takes two results, such as study[0] and study[1], or two arrays of numbers, such as "
            f"result.final(); not {type(given).__name__} here"
        )
    if values.ndim > 2 or not values.size:
        raise ValueError(f"an array to compare must have shape [seeds] or [seeds, points], not {list(values.shape)}")
    return statistics.closing_mean(values.reshape(len(values), -1).astype(float), last)


def _p_value(differences: np.ndarray, higher: int, lower: int) -> float:
    from scipy.special import bdtr, stdtr

    n = int(statistics.count(differences))
    if n and not higher + lower:
        return 1.0
    if n < 2:
        return math.nan
    if np.isinf(differences).any():
        return min(1.0, 2 * float(bdtr(min(higher, lower), higher + lower, 0.5)))
    with np.errstate(divide="ignore"):
        t = statistics.mean(differences) / statistics.standard_error(differences)
    return 2 * float(stdtr(n - 1, -abs(t)))
