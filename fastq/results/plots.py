"""A line in a band: against time for a learning curve, and against a setting for its sensitivity."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastq.io.figures import axes, plain_text

MAX_TICKS = 10
MAX_INSIDE, LEGEND_ROWS = 6, 20  # entries of a legend
_DRAWING: set[Any] = set()  # axes whose legend waits for their last line, since making one for each is slow
_DASHES = "-", "--", ":", "-."


def draw_curve(
    ax: Any,
    x: np.ndarray,
    line: np.ndarray,
    edges: Sequence[np.ndarray],
    titles: tuple[str, str],
    caption: str,
    label: str | None,
    not_finite: tuple[int, int],
    style: dict[str, Any],
) -> Any:
    """`edges` are the band's two, or none. `caption` says what line and band are.

    `not_finite` is the most seeds that are so at any point, and the number of seeds. The legend reports it.
    """
    ax = axes(ax)
    from matplotlib import cbook, lines, rcParams, ticker

    laps = len(ax.lines) // len(rcParams["axes.prop_cycle"])  # once the colours repeat, dashes tell lines apart
    defaults = {"linewidth": 1.6, "linestyle": _DASHES[laps % len(_DASHES)]}
    seen = np.pad(np.isfinite(line), 1)
    alone = seen[1:-1] & ~seen[:-2] & ~seen[2:]
    style = cbook.normalize_kwargs(style, lines.Line2D)
    if alone.any() and "marker" not in style:  # a line shows nothing of a point that has no neighbour
        defaults |= {"marker": ".", "markevery": alone.tolist()}
    caveat = "up to {:,} of {:,} seeds not finite".format(*not_finite) if not_finite[0] else ""
    text = f"{label} ({caveat})" if label and caveat else label or caveat
    text = plain_text(f"\u200b{text}" if str(text).startswith("_") else text)  # a legend skips a leading underscore
    (drawn,) = ax.plot(x, line, label=text or None, **(defaults | style))
    if len(edges):
        ax.fill_between(x, *edges, color=drawn.get_color(), alpha=0.2, linewidth=0)
    if len(edges) and alone.any():
        ax.vlines(x[alone], *(edge[alone] for edge in edges), color=drawn.get_color(), alpha=0.4)
    ax.update_datalim(np.c_[x, x], updatey=False)  # the whole run shows, also where the line is not finite

    ax.set(xlabel=plain_text(titles[0]), ylabel=plain_text(titles[1]))
    _caption(ax, caption)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25, linewidth=0.6)
    if ax.get_xscale() == "linear" and 1000 <= np.nanmax(x, initial=0) < 1e12:
        ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    if text and ax not in _DRAWING:
        ax.legend(frameon=False, fontsize="small")
    return ax


@contextmanager
def wide_axes(ax: Any, labels: Sequence[str]) -> Iterator[Any]:
    """Axes for a line with each label, which get one legend at the end: beside them, if it would hide the lines."""
    is_beside, columns = len(labels) > MAX_INSIDE, math.ceil(len(labels) / LEGEND_ROWS)
    room = is_beside * columns * (0.6 + 0.07 * max(len(label) for label in labels))
    ax = axes(ax, (6.4 + room, 4.0))
    _DRAWING.add(ax)
    try:
        yield ax
    finally:
        _DRAWING.remove(ax)
    if ax.get_legend_handles_labels()[1]:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": columns} if is_beside else {}
        ax.legend(frameon=False, fontsize="small", **place)


def mark_settings(ax: Any, values: Sequence[Any], is_scale: bool) -> None:
    """Put a tick at each value that was tried. Values that are no numbers were drawn at 0, 1, 2..."""
    if is_scale and min(values) > 0 and _looks_geometric(np.array(values, float)):
        ax.set_xscale("log")
        ax.minorticks_off()
    if not is_scale:
        ax.set_xticks(range(len(values)), [plain_text(value) for value in values], rotation=20, ha="right")
    elif len(values) <= MAX_TICKS:
        ax.set_xticks(values, [f"{value:.3g}" for value in values], fontsize="small")


def _looks_geometric(values: np.ndarray) -> bool:
    """Whether these sorted values lie more evenly on a logarithmic axis."""
    gaps, ratios = np.diff(values), np.diff(np.log(values))
    return len(values) > 2 and bool(ratios.max() / ratios.sum() < gaps.max() / gaps.sum())


def _caption(ax: Any, caption: str) -> None:
    """Curves that share axes may differ in their bands or seeds, and then each kind is named."""
    captions = dict.fromkeys([*filter(None, ax.get_title("right").split("; ")), caption])
    ax.set_title("; ".join(captions), loc="right", fontsize="x-small", color="0.4")
