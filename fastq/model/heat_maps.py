"""A policy and its values over two parts of a state that is a tuple, with the other parts held fixed."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.figures import axes, plain_text, value_colours
from fastq.io.numbers import floats, numbers, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK = "#1b1b1b"
FEW_ACTIONS = "#dfe7ee", "#2a6fb0", "#f6c445", "#c8553d"
MAX_NAMED_ACTIONS = 16
MAX_LABELS_A_SIDE = 22
Parts = tuple[int, int]


class Slice(NamedTuple):
    """The states that a heat map shows."""

    states: np.ndarray  # int [up, across], with -1 where there is none
    parts: Parts
    across: Sequence[Hashable]  # the first part's values
    up: Sequence[Hashable]
    fixed: Mapping[int, Hashable]  # the other parts' values


def are_points(names: Sequence[Hashable]) -> bool:
    """Whether these are tuples of two or more numbers, all of one length."""
    return _are_alike_tuples(names) and all(isinstance(x, Real) for name in names for x in name)  # type: ignore[attr-defined]


def _are_alike_tuples(names: Sequence[Hashable]) -> bool:
    first = names[0]
    is_long = isinstance(first, tuple) and len(first) > 1
    return is_long and all(isinstance(name, tuple) and len(name) == len(first) for name in names)  # type: ignore[arg-type]


def slice_of_names(names: Sequence[Hashable], parts: Parts | None, at: Mapping[int, Hashable] | None) -> Slice:
    """By default the other parts are as in the first state."""
    if not _are_alike_tuples(names):
        raise ValueError("parts and at are for states that are tuples, all of one length and with at least two parts")
    states: Sequence[tuple[Hashable, ...]] = names  # type: ignore[assignment]
    parts, fixed = _checked(parts, at, states[0])
    shown = [(number, state) for number, state in enumerate(states) if all(state[i] == fixed[i] for i in fixed)]
    if not shown:
        raise ValueError(f"no state has {_describe(fixed)}; choose others with at=")
    across, up = (_places({state[part]: None for _, state in shown}) for part in parts)
    cells = np.full((len(up), len(across)), -1)
    for number, state in shown:
        cells[up[state[parts[1]]], across[state[parts[0]]]] = number
    return Slice(cells, parts, list(across), list(up), fixed)


def _places(values: Mapping[Hashable, None]) -> dict[Hashable, int]:
    """Numbers go in rising order, and anything else in the order in which it is met."""
    ordered = sorted(values) if all(isinstance(x, Real) for x in values) else values  # type: ignore[type-var]
    return {value: place for place, value in enumerate(ordered)}


def slice_of_box(box: tuple[int, ...], parts: Parts | None, at: Mapping[int, Hashable] | None) -> Slice:
    """By default the other parts are 0. A box of one part makes a single row."""
    if len(box) == 1 and parts is None and at is None:
        return Slice(np.arange(box[0])[None], (0, 0), range(box[0]), [""], {})
    parts, fixed = _checked(parts, at, (0,) * len(box))
    if any(value not in range(box[part]) for part, value in fixed.items()):
        raise ValueError(f"no state has {_describe(fixed)}, as the states are a box of {box}")
    up, across = np.indices((box[parts[1]], box[parts[0]]))
    cell = {**fixed, parts[0]: across, parts[1]: up}
    states = np.ravel_multi_index([np.asarray(cell[part], int) for part in range(len(box))], box)
    return Slice(np.asarray(states), parts, range(box[parts[0]]), range(box[parts[1]]), fixed)


def _checked(
    parts: Parts | None, at: Mapping[int, Hashable] | None, first: tuple[Hashable, ...]
) -> tuple[Parts, dict[int, Hashable]]:
    known = range(len(first))
    chosen = (0, 1) if parts is None else parts
    if np.shape(chosen) != (2,) or chosen[0] == chosen[1] or not all(part in known for part in chosen):
        raise ValueError(f"parts must be two different numbers from 0 to {len(first) - 1}, not {parts!r}")
    fixed = {part: first[part] for part in known if part not in chosen}
    if at is not None and not (isinstance(at, Mapping) and at.keys() <= fixed.keys()):
        raise ValueError(f"at must be a dict of values for the parts that are not drawn, {list(fixed)}, not {at!r}")
    return (int(chosen[0]), int(chosen[1])), {**fixed, **(at or {})}


def _describe(fixed: Mapping[int, Hashable]) -> str:
    return ", ".join(f"state[{part}] = {value}" for part, value in fixed.items())


def draw_box(
    box: tuple[int, ...],
    action_box: tuple[int, ...],
    policy: ArrayLike,
    v: ArrayLike | None,
    ax: Axes | None,
    parts: Parts | None,
    at: Mapping[int, int] | None,
) -> Axes:
    """The heat map of a world, whose states and actions are boxes."""
    shown = slice_of_box(box, parts, at)
    n_states = math.prod(box)
    n_actions = math.prod(action_box)
    given = numbers("policy", policy)
    if given.shape not in ((n_states,), (n_states, n_actions)):
        raise ValueError(
            f"policy must be ints [{n_states}] or probabilities [{n_states}, {n_actions}], not of shape "
            f"{list(given.shape)}; from a batch, pick one"
        )
    actions = given if given.ndim == 1 else given.argmax(axis=1)
    require("policy", actions, np.isin(actions, range(n_actions)), f"an action from 0 to {n_actions - 1}")
    values = None if v is None else floats("v", v)
    if values is not None and values.shape != (n_states,):
        raise ValueError(f"v must have shape [{n_states}], not {list(values.shape)}")

    def name(action: int) -> Hashable:
        return action if len(action_box) == 1 else ",".join(map(str, np.unravel_index(action, action_box)))

    return draw_slice(shown, actions.astype(int), n_actions, name, values, ax)


def draw_slice(
    shown: Slice,
    actions: np.ndarray,
    n_actions: int,
    action_name: Callable[[int], Hashable],
    values: np.ndarray | None,
    ax: Axes | None,
) -> Axes:
    """The colours are the `values`, with the actions written on them; or without values, the actions."""
    ax = axes(ax, (6.4, 4.8))
    from matplotlib import colormaps, colors, ticker

    is_missing = shown.states < 0
    chosen = np.ma.masked_where(is_missing, actions[shown.states])
    if values is None:
        is_few = n_actions <= len(FEW_ACTIONS)
        palette = colors.ListedColormap(FEW_ACTIONS[:n_actions]) if is_few else colormaps["YlGnBu"].resampled(n_actions)
        image = ax.imshow(chosen, palette, vmin=-0.5, vmax=n_actions - 0.5)
        bar = ax.figure.colorbar(image, ax=ax, label="action", pad=0.02)
        ticks = range(0, n_actions, math.ceil(n_actions / MAX_NAMED_ACTIONS))
        bar.set_ticks(ticks, labels=[plain_text(action_name(action)) for action in ticks])
    else:
        image = ax.imshow(np.ma.masked_where(is_missing, values[shown.states]), value_colours())
        ax.figure.colorbar(image, ax=ax, label="value", pad=0.02)
        _write_actions(ax, chosen, action_name)
    image.set_interpolation("nearest")

    for axis, labels in (ax.xaxis, shown.across), (ax.yaxis, shown.up):
        n_ticks = MAX_LABELS_A_SIDE if isinstance(labels[0], str) else 12
        axis.set_major_locator(ticker.MaxNLocator(n_ticks, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(_tick_text(labels))
    across, up = (f"state[{part}]" for part in shown.parts)
    ax.set(xlabel="state" if across == up else across, ylabel="" if across == up else up)
    ax.set(title=plain_text(_describe(shown.fixed)), aspect="auto", ylim=(-0.5, len(shown.up) - 0.5))
    return ax


def _tick_text(labels: Sequence[Hashable]) -> Callable[[float, float], str]:
    def text(place: float, _: float) -> str:
        label = labels[round(place)] if 0 <= round(place) < len(labels) else ""
        return f"{label:g}" if isinstance(label, float) else plain_text(label)

    return text


def _write_actions(ax: Axes, chosen: np.ma.MaskedArray, action_name: Callable[[int], Hashable]) -> None:
    """In every cell, or where those are too many, in evenly spaced ones."""
    rows, columns = (range(0, side, math.ceil(side / MAX_LABELS_A_SIDE)) for side in chosen.shape)
    for row in rows:
        for column in columns:
            if chosen[row, column] is not np.ma.masked:
                text = plain_text(action_name(int(chosen[row, column])))
                ax.text(column, row, text, ha="center", va="center", color=INK, fontsize=8, clip_on=True)
