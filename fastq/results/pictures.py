"""A study's pictures: every agent's curve, and how the outcome depends on one setting."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from fastq.results.curves import Curve
from fastq.results.labels import phrases
from fastq.results.plots import draw_curve, mark_settings, wide_axes
from fastq.results.statistics import Estimate
from fastq.runtime.checks import one_of


def draw_curves(curves: Sequence[Curve], labels: Sequence[str], ax: Any, options: dict[str, Any]) -> Any:
    with wide_axes(ax, labels) as ax:
        for curve, name in zip(curves, labels, strict=True):
            curve.plot(ax, label=name, **options)
    return ax


def draw_sensitivity(
    rows: Sequence[dict[str, Any]], setting: str, estimates: Sequence[Estimate], title: str, level: float, ax: Any
) -> Any:
    """`rows` holds each agent's settings. Agents that lack `setting` are not drawn."""
    one_of("setting", setting, dict.fromkeys(name for row in rows for name in row))
    places = [i for i, row in enumerate(rows) if setting in row]
    names = dict(zip(places, phrases([rows[i] for i in places], but=setting), strict=True))
    values = list(dict.fromkeys(rows[i][setting] for i in places))
    is_scale = all(isinstance(value, Real) for value in values)
    values = sorted(values) if is_scale else values

    lines = defaultdict(list)
    for i in sorted(places, key=lambda i: values.index(rows[i][setting])):
        lines[names[i]].append(i)
    n = estimates[0].n_seeds
    caption = f"mean and {100 * level:g}% interval of {n:,} seeds" if n > 1 else "one seed"
    with wide_axes(ax, list(lines)) as ax:
        for name, members in lines.items():
            x = np.array([rows[i][setting] if is_scale else values.index(rows[i][setting]) for i in members], float)
            mean, low, high, _, missing, infinite = np.array([estimates[i] for i in members]).T
            worst = int((missing + infinite).max())
            draw_curve(ax, x, mean, (low, high), (setting, title), caption, name, (worst, n), {"marker": "o", "ms": 4})
    mark_settings(ax, values, is_scale)
    return ax
