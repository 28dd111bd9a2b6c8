"""Whether one agent does better than another, with each seed as a pair."""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np

from fastq.io.report import Report, counted
from fastq.results import statistics
from fastq.results.result import Result
from fastq.results.statistics import Estimate
from fastq.results.summary import extent
from fastq.train.job import Visits


@dataclass(frozen=True, repr=False)
class Comparison:
    """`a` less `b`, paired by seed.

    Attributes
    ----------
    difference, interval
        The mean difference, and Student's t interval for it as (low, high).
    p_value
        Two-sided, of the paired t test. Where a difference is infinite it is that of the sign test.
    higher, lower, ties, missing
        The seeds in which `a` is above `b`, below it, equal to it, and in which either is NaN, which are left out.
    """

    difference: float
    interval: tuple[float, float]
    p_value: float
    higher: int
    lower: int
    ties: int
    missing: int
    _report: Report = field(compare=False)

    def __repr__(self) -> str:
        return str(self._report)

    def _repr_html_(self) -> str:
        return self._report._repr_html_()


def compare(a: Result, b: Result, curve: str | Visits | None = None, *, level: float = 0.95) -> Comparison:
    """Compare two results with the same seeds, by their total reward or by the last point of `curve`.

    Agents with one seed meet the same noise in the world, so pairing them finds a difference with fewer seeds.
    """
    ours, theirs = _paired(a, b, curve)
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

    notes = [f"a is higher in {counted(higher, 'seed')}, lower in {lower:,} and equal in {ties:,}.", *caveats]
    if extent(a._job) != extent(b._job):
        notes.append(f"The runs differ in extent: a has {extent(a._job)}, and b has {extent(b._job)}.")
    notes += ["One seed gives no interval and no p value; train with more seeds."] * (len(ours) == 1)
    notes += ["The p value is that of the sign test."] * bool(estimate.infinite)
    rows = [
        (str(curve or "total_reward"), "mean", f"{100 * level:g}% interval", "p"),
        *((name, *Estimate.of(values, level).figures(), "") for name, values in (("a", ours), ("b", theirs))),
        ("a - b", *estimate.figures(), f"{p_value:.2g}" if not p_value < 1e-12 else "< 1e-12"),
    ]
    report = Report(f"a: {a.agent!r}\nb: {b.agent!r}", rows, notes)
    bounds = estimate.low, estimate.high
    return Comparison(estimate.mean, bounds, p_value, higher, lower, ties, estimate.missing, report)


def _paired(a: Result, b: Result, curve: str | Visits | None) -> list[np.ndarray]:
    for result in a, b:
        if not isinstance(result, Result):
            raise TypeError(f"compare takes two results, such as study[0] and study[1], not {result!r}")
    if len(unpaired := np.setxor1d(a.seeds, b.seeds)):
        raise ValueError(
            f"compare pairs runs by seed, but only one of these has seed {unpaired[0]}; use the same seeds"
        )
    return [statistics.one_row_a_seed(x.final(curve)[x.seeds.argsort()], np.sort(x.seeds)) for x in (a, b)]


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
