"""A policy and its values: arrows on the map of a grid, a heat map of states that are tuples, or a plot by state."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from fastq.io.figures import axes, plain_text, value_colours
from fastq.io.numbers import floats
from fastq.model.building import Model
from fastq.model.heat_maps import INK, Parts, are_points, draw_slice, slice_of_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

VALUE_INK = "#2a6fb0"
CELL_COLOURS = {".": "#ffffff", "S": "#ffffff", "G": "#f6c445", "H": "#9cc3e6", "#": "#4d4d4d"}
MAX_LABELLED_SIDE = 16  # cells; beyond it numbers no longer fit
MAX_ARROWS_A_SIDE = 40
MAX_NAMED_TICKS = 25
NUMBERED_TICKS = 9


def draw_policy(
    mdp: Model, chances: np.ndarray, v: object, ax: Axes | None, parts: Parts | None, at: Mapping[int, Hashable] | None
) -> Axes:
    """`chances` [S, A] says how often each action is taken."""
    values = None if v is None else floats("v", mdp._states.in_order("v", v))
    if values is not None and values.shape != (mdp.n_states,):
        raise ValueError(f"v must have shape [{mdp.n_states}], not {list(values.shape)}")
    grid = mdp.grid
    if parts is not None or at is not None or (grid is None and are_points(mdp.state_names)):
        cut = slice_of_names(mdp.state_names, parts, at)
        cut.states[mdp.terminal[cut.states]] = -1
        return draw_slice(cut, chances.argmax(axis=1), mdp.n_actions, mdp.action_names.__getitem__, values, ax)
    if grid is None:
        return _by_state(axes(ax), mdp, chances * ~mdp.terminal[:, None], values)

    cells = grid.cells()
    height, width = shape = cells.shape
    inches_per_cell = min(0.9, 9 / max(shape))
    inches_across = max(width * inches_per_cell, 1) + (0.6 if v is None else 1.8)
    inches_up = max(height * inches_per_cell, 1) + 0.6
    ax = axes(ax, (inches_across, inches_up))
    is_open = np.isin(cells, [".", "S"]) & ~mdp.terminal.reshape(shape)
    is_labelled = max(shape) <= MAX_LABELLED_SIDE
    values = None if values is None else values.reshape(shape)
    _colour_cells(ax, cells, is_open, values)
    if is_labelled:
        _label(ax, cells, is_open, values)
    shown = chances.reshape(*shape, -1) * is_open[..., None]
    _draw_arrows(ax, shown, grid.steps(), leave_room=is_labelled and values is not None)
    return ax


def _colour_cells(ax: Axes, cells: np.ndarray, is_open: np.ndarray, values: np.ndarray | None) -> None:
    from matplotlib import colors, ticker

    background = np.ones((*cells.shape, 3), np.float32)
    for letter, colour in CELL_COLOURS.items():
        background[cells == letter] = colors.to_rgb(colour)
    ax.imshow(background, interpolation="nearest")
    if values is not None:
        image = ax.imshow(np.ma.masked_where(~is_open, values), cmap=value_colours(), interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label="value", aspect=min(3 * len(cells) + 4, 30), pad=0.02)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(ticker.MaxNLocator(MAX_LABELLED_SIDE, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.tick_params(length=0, labelsize=8)


def _label(ax: Axes, cells: np.ndarray, is_open: np.ndarray, values: np.ndarray | None) -> None:
    height, width = cells.shape
    ax.hlines(np.arange(1, height) - 0.5, -0.5, width - 0.5, "#999999", linewidth=0.5)
    ax.vlines(np.arange(1, width) - 0.5, -0.5, height - 0.5, "#999999", linewidth=0.5)
    write = partial(ax.text, ha="center", va="center", color=INK)
    for (row, column), letter in np.ndenumerate(cells):
        if letter in "GH":
            write(column, row, letter, fontsize=12, fontweight="bold")
        elif letter == "S":
            write(column - 0.35, row - 0.33, letter, fontsize=8, fontweight="bold")
        if values is not None and is_open[row, column]:
            write(column, row + 0.34, _short(values.item(row, column)), fontsize=8)


def _draw_arrows(ax: Axes, chances: np.ndarray, steps: list[tuple[int, int]], leave_room: bool) -> None:
    """A sure action is an arrow across its cell; others leave the centre, as long as they are likely."""
    stride = -(-max(chances.shape[:2]) // MAX_ARROWS_A_SIDE)
    sample = chances[::stride, ::stride]
    row, column, action = np.nonzero(sample > 0.01)
    if not len(row):
        return
    chance = sample[row, column, action]
    is_sure = chance > 0.99
    share = chance / sample.max(axis=2)[row, column]
    down, right = np.array(steps)[action].T * stride * np.where(is_sure, 0.5, 0.3 * share)
    x = column * stride - is_sure * right / 2
    y = row * stride - is_sure * down / 2 - 0.1 * leave_room
    in_cells = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "x", "width": 0.04 * stride}
    ax.quiver(x, y, right, down, color=INK, headwidth=4, headlength=4, headaxislength=3.6, zorder=3, **in_cells)


def _by_state(ax: Axes, mdp: Model, chances: np.ndarray, values: np.ndarray | None) -> Axes:
    states = mdp.state_names
    state, action = np.nonzero(chances > 0.01)
    area = np.clip(1500 / len(states), 2, 60) * chances[state, action]
    ax.scatter(state, action, area, INK, linewidths=0, rasterized=len(state) > 10_000)
    ax.set(xlabel="state", ylabel="action", ylim=(-0.5, mdp.n_actions - 0.5))
    for axis, names in (ax.xaxis, states), (ax.yaxis, mdp.action_names):
        if len(names) <= MAX_NAMED_TICKS:
            axis.set_ticks(range(len(names)), [plain_text(name) for name in names])
        elif names != range(len(names)) and isinstance(names[0], Integral):  # an index would pass for a name
            places = np.linspace(0, len(names) - 1, NUMBERED_TICKS).round().astype(int)
            axis.set_ticks(places, [plain_text(names[place]) for place in places])
    if len(states) <= MAX_NAMED_TICKS and sum(len(str(name)) + 1 for name in states) > 60:
        ax.tick_params("x", labelrotation=90)
    if values is not None:
        twin = ax.twinx()
        twin.plot(values, "x" if len(states) <= MAX_NAMED_TICKS else "-", color=VALUE_INK, linewidth=1.2)
        twin.set_ylabel("value", color=VALUE_INK)
        twin.tick_params("y", labelcolor=VALUE_INK)
    return ax


def _short(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0:.3g}"
