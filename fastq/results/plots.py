"""A line in a band: against time for a learning curve, against a setting for its sensitivity, or against a score.

And a heat map over two settings.
"""

from __future__ import annotations

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

import numpy as np

from fastq.io.figures import axes, plain_text
from fastq.results.labels import Row, Value, phrases
from fastq.results.statistics import Estimate
from fastq.runtime.checks import one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.text import Text

MAX_TICKS = 10  # for each study that is drawn
MAX_INSIDE = 6  # entries of a legend that lies within the axes
LEGEND_ROWS = 20
LETTER_WIDTH = 0.56  # on average, as a share of the font's size
_DASHES = "-", "--", ":", "-."
_NOTE = "fastq note"  # the label of the child axes that hold it
_AWAITING_LEGEND: set[Axes] = set()  # it is made after their last line, since making one for each is slow
_SENSITIVITY_LINES: WeakSet[Line2D] = WeakSet()


class Band(NamedTuple):
    """A line, and what a reader must know of it."""

    x: np.ndarray
    line: np.ndarray
    edges: Sequence[np.ndarray]  # two, or none
    label: str | None
    caveat: str  # follows the label in the legend


def not_finite_caveat(most: int, n_seeds: int) -> str:
    return f"up to {most:,} of {n_seeds:,} seeds not finite" if most else ""


def describe_band(what: str, n_seeds: int) -> str:
    return f"{what} of {n_seeds:,} seeds" if n_seeds > 1 else "one seed"


def draw_band(ax: Axes, band: Band, style: Mapping[str, object]) -> Line2D:
    from matplotlib import cbook, lines, rcParams

    # Once the colours repeat, dashes tell lines apart.
    colour_cycles = len(ax.lines) // len(rcParams["axes.prop_cycle"])
    defaults = {"linewidth": 1.6, "linestyle": _DASHES[colour_cycles % len(_DASHES)]}
    finite = np.pad(np.isfinite(band.line), 1)
    alone = finite[1:-1] & ~finite[:-2] & ~finite[2:]
    given = cbook.normalize_kwargs(dict(style), lines.Line2D)
    if alone.any() and "marker" not in given:  # a line shows nothing of a point that has no neighbour
        defaults |= {"marker": ".", "markevery": alone.tolist()}
    text = f"{band.label} ({band.caveat})" if band.label and band.caveat else band.label or band.caveat
    text = plain_text(text)
    if text.startswith("_"):  # a legend skips a label that starts so
        text = f"\u200b{text}"
    (line,) = ax.plot(band.x, band.line, label=text or None, **(defaults | given))  # type: ignore[arg-type]
    if len(band.edges):
        low, high = band.edges
        step = {"steps-post": "post"}.get(line.get_drawstyle())
        ax.fill_between(band.x, low, high, step=step, color=line.get_color(), alpha=0.2, linewidth=0)  # type: ignore[arg-type]
        if alone.any():
            ax.vlines(band.x[alone], low[alone], high[alone], color=line.get_color(), alpha=0.4)
    ax.update_datalim(np.c_[band.x, band.x], updatey=False)  # the whole run shows, also where the line is not finite
    if text and ax not in _AWAITING_LEGEND:
        ax.legend(frameon=False, fontsize="small")
    return line


def label_axes(ax: Axes, x_title: str, y_title: str, note: str | None) -> None:
    """`note` says what line and band are."""
    ax.set(xlabel=plain_text(x_title), ylabel=plain_text(y_title))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.6)
    if note:
        _add_note(ax, note)


def _add_note(ax: Axes, note: str) -> None:
    """Curves that share axes may differ in their bands or seeds, and then each kind is named."""
    text = _note_of(ax)
    earlier = text.get_text().replace("\n", " ").split("; ")
    notes = dict.fromkeys(filter(None, [*earlier, *map(plain_text, note.split("; "))]))
    points_across = 72 * ax.bbox.width / ax.figure.dpi
    letters_across = max(12, int(points_across / (LETTER_WIDTH * float(text.get_fontsize()))))
    text.set_text(textwrap.fill("; ".join(notes), letters_across, break_on_hyphens=False))


def _note_of(ax: Axes) -> Text:
    """The note is the label of a bare axis along the top, because Matplotlib lifts any title clear of such a label."""
    for child in ax.child_axes:  # type: ignore[attr-defined]
        if child.get_label() == _NOTE:
            return child.xaxis.label
    top = ax.inset_axes((0, 1, 1, 1e-4), label=_NOTE, frame_on=False, xticks=[], yticks=[], navigate=False)
    top.xaxis.set_label_position("top")
    return top.set_xlabel("", loc="right", fontsize="x-small", color="0.4", labelpad=3)


def abbreviate_counts(ax: Axes, x: np.ndarray) -> None:
    """Write the x axis's numbers as 20k or 1M."""
    from matplotlib import ticker

    if ax.get_xscale() == "linear" and 1000 <= np.nanmax(x, initial=0) < 1e12:
        ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))


@contextmanager
def axes_with_legend(ax: Axes | None, labels: Sequence[str]) -> Iterator[Axes]:
    """Axes for a line with each label, which get one legend at the end: beside them, if it would hide the lines."""
    columns = math.ceil(len(labels) / LEGEND_ROWS)
    room = columns * (0.6 + 0.07 * max(map(len, labels))) if len(labels) > MAX_INSIDE else 0
    ax = axes(ax, (6.4 + room, 4.0))
    _AWAITING_LEGEND.add(ax)
    try:
        yield ax
    finally:
        _AWAITING_LEGEND.remove(ax)
    if room:
        ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
    elif ax.get_legend_handles_labels()[1]:
        ax.legend(frameon=False, fontsize="small")


def draw_sensitivity(
    ax: Axes | None,
    rows: Sequence[Row],
    setting: str,
    estimates: Sequence[Estimate],
    label: str | None,
    style: Mapping[str, object],
) -> Axes:
    """`rows` holds each agent's settings. Agents that lack `setting` are not drawn."""
    one_of("setting", setting, dict.fromkeys(name for row in rows for name in row))
    drawn = [i for i, row in enumerate(rows) if setting in row]
    lines = defaultdict(list)
    for i, phrase in zip(drawn, phrases([rows[i] for i in drawn], but=setting), strict=True):
        lines[", ".join(str(part) for part in (label, phrase) if part)].append(i)

    with axes_with_legend(ax, list(lines)) as ax:
        is_overlay = any(line in _SENSITIVITY_LINES for line in ax.lines)
        positions = _positions(ax, setting, [rows[i][setting] for i in drawn], is_overlay)
        x_of = dict(zip(drawn, positions, strict=True))
        for name, members in lines.items():
            members.sort(key=x_of.__getitem__)
            mean, low, high, _, missing, infinite = np.array([estimates[i] for i in members]).T
            caveat = not_finite_caveat(int((missing + infinite).max()), estimates[0].n_seeds)
            band = Band(np.array([x_of[i] for i in members]), mean, (low, high), name, caveat)
            size = {} if {"ms", "markersize"} & style.keys() else {"markersize": 4}
            _SENSITIVITY_LINES.add(draw_band(ax, band, {"marker": "o", **size, **style}))
    _mark_settings(ax, is_overlay)
    return ax


def _positions(ax: Axes, setting: str, values: Sequence[Value], is_overlay: bool) -> np.ndarray:
    """Numbers lie at themselves. Anything else is a category, and the axis remembers those of earlier calls."""
    if not ax.xaxis.have_units():
        if all(isinstance(value, Real) for value in values):
            return np.array(values, float)
        if is_overlay:
            raise ValueError(f"these axes show {setting} as numbers, which not all of this study's are; draw it first")
    names = [plain_text(value) for value in values]
    ax.xaxis.update_units(names)
    return np.array(ax.xaxis.convert_units(names), float)


def _mark_settings(ax: Axes, is_overlay: bool) -> None:
    """Put a tick at each value that was tried, in any study on these axes."""
    if ax.xaxis.have_units():
        for tick in ax.get_xticklabels():
            tick.set(rotation=20, ha="right")
        return
    values = np.unique(np.concatenate([line.get_xdata() for line in ax.lines if line in _SENSITIVITY_LINES]))
    if values[0] <= 0 and ax.get_xscale() == "log":
        ax.set_xscale("linear")
    elif values[0] > 0 and _looks_geometric(values):
        ax.set_xscale("log")
        ax.minorticks_off()
    if len(values) <= MAX_TICKS * (1 + is_overlay):
        rotation = 90 if len(values) > MAX_TICKS else 0
        ax.set_xticks(values, [f"{value:.3g}" for value in values], fontsize="small", rotation=rotation)
    elif is_overlay:
        ax.set_xscale(ax.get_xscale())  # restores the automatic ticks


def _looks_geometric(values: np.ndarray) -> bool:
    """Whether these sorted values lie more evenly on a logarithmic axis."""
    gaps = np.diff(values)
    ratios = np.diff(np.log(values))
    return len(values) > 2 and bool(ratios.max() / ratios.sum() < gaps.max() / gaps.sum())


def draw_heat_map(
    ax: Axes | None,
    settings: tuple[str, str],
    cells: Sequence[tuple[Value, ...]],
    figures: Sequence[float],
    title: str,
    style: Mapping[str, object],
) -> Axes:
    """A cell for each pair of values that were tried, however they are spaced. One that has no figure stays blank."""
    ax = axes(ax, (5.6, 4.2))
    xs, ys = (sorted(set(tried), key=lambda x: (isinstance(x, str), x)) for tried in zip(*cells, strict=True))
    grid = np.full((len(ys), len(xs)), np.nan)
    for (x, y), figure in zip(cells, figures, strict=True):
        grid[ys.index(y), xs.index(x)] = figure
    mesh = ax.pcolormesh(np.arange(len(xs)), np.arange(len(ys)), grid, **{"shading": "nearest", **style})  # type: ignore[arg-type]
    ax.figure.colorbar(mesh, ax=ax, label=plain_text(title))
    for axis, name, values in (ax.xaxis, settings[0], xs), (ax.yaxis, settings[1], ys):
        shown = range(0, len(values), math.ceil(len(values) / MAX_TICKS))
        labels = [plain_text(x) if isinstance(x, str) else f"{x:.3g}" for x in (values[i] for i in shown)]
        axis.set_ticks(shown, labels, fontsize="small")
        axis.set_label_text(plain_text(name))
    return ax
