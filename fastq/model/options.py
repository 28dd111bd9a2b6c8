"""Checking a model's options, and working out those that were left to their defaults."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastq.formats.numbers import flags, floats, indices, numbers, require
from fastq.formats.tables import STEPS, Grid
from fastq.model.names import Names
from fastq.model.rows import BANNED, IDLE, ROUNDING, SUM_TOLERANCE
from fastq.runtime.checks import whole_number

OPTIONS = (
    "start",
    "terminal",
    "allowed",
    "time_limit",
    "reward_std",
    "observations",
    "state_names",
    "action_names",
    "grid",
)


def checked(options: dict[str, Any], states: Names, actions: Names) -> dict[str, Any]:
    """The options that were given, as copies in one standard form each."""
    if unknown := options.keys() - set(OPTIONS):
        raise TypeError(f"a model has no option {min(unknown)!r}; its options are gamma, {', '.join(OPTIONS)}")
    shape = len(states.labels), len(actions.labels)
    checks = {
        "start": lambda value: _start(value, states),
        "terminal": lambda value: _terminal(value, states),
        "allowed": lambda value: _shaped("allowed", flags("allowed", value), shape),
        "time_limit": lambda value: whole_number("time_limit", value, 1),
        "reward_std": lambda value: _reward_std(value, shape),
        "observations": lambda value: _observations(value, states),
        "state_names": lambda _: states.labels,
        "action_names": lambda _: actions.labels,
        "grid": lambda value: _grid(value, shape),
    }
    given = {name: checks[name](value) for name, value in options.items() if value is not None}
    return {name: value for name, value in given.items() if value is not None}


def allowed_and_terminal(given: dict[str, Any], notes: np.ndarray, states: Names) -> tuple[np.ndarray, np.ndarray]:
    allowed = notes & BANNED == 0
    if "allowed" in given:
        allowed &= given["allowed"]

    terminal = given.get("terminal")
    if terminal is None:
        idle = (notes & IDLE > 0) & allowed
        if "reward_std" in given:
            idle &= given["reward_std"] == 0
        candidates = np.flatnonzero(idle) // notes.shape[1]
        candidates = candidates[np.diff(candidates, prepend=-1) > 0]
        terminal = np.zeros(len(notes), bool)
        terminal[candidates] = (idle[candidates] == allowed[candidates]).all(axis=1)

    if not allowed.all():
        stuck = ~allowed.any(axis=1)
        if len(refused := np.flatnonzero(stuck & ~terminal)):
            raise ValueError(
                f"{states.describe(refused[0])} has no allowed action: each is masked, pays -inf or has no outcomes; "
                "allow one, or list the state in terminal="
            )
        allowed[stuck] = True  # so that every state has a greedy action
    return allowed, terminal


def default_start(terminal: np.ndarray) -> np.ndarray:
    possible = terminal if terminal.all() else ~terminal
    return possible / np.count_nonzero(possible)


def _start(value: Any, states: Names) -> np.ndarray:
    n_states = len(states.labels)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if _is_one_state(value, states):
        start = np.zeros(n_states)
        start[states.resolve("start", value)] = 1
        return start
    start = floats("start", value)
    if start.shape != (n_states,):
        raise ValueError(f"start must be one state, or a distribution of shape [{n_states}], not {list(start.shape)}")
    return _distributions("start", start)


def _terminal(value: Any, states: Names) -> np.ndarray:
    terminal = np.zeros(len(states.labels), bool)
    if isinstance(value, np.ndarray):
        if value.dtype == bool:
            return _shaped("terminal", value.copy(), terminal.shape)
        value = value.tolist()
    items = [value] if _is_one_state(value, states) else list(value)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return _shaped("terminal", np.array(items), terminal.shape)
    listed = [states.resolve("terminal", item) for item in items]
    if len(listed) == len(terminal) > len(set(listed)) and max(listed) <= 1:
        raise ValueError("terminal looks like a mask of 0s and 1s; give it as bools, or list the terminal states")
    terminal[listed] = True
    return terminal


def _is_one_state(value: Any, states: Names) -> bool:
    return isinstance(value, str) or not isinstance(value, Iterable) or value in states


def _reward_std(value: Any, shape: tuple[int, int]) -> np.ndarray | None:
    std = floats("reward_std", value)
    require("reward_std", std, np.isfinite(std) & (std >= 0), "finite and not negative")
    std = np.full(shape, std) if std.ndim == 0 else _shaped("reward_std", std, shape)
    return std if std.any() else None


def _observations(value: Any, states: Names) -> np.ndarray:
    seen = numbers("observations", value)
    if seen.ndim not in (1, 2) or len(seen) != len(states.labels):
        raise ValueError(
            f"observations must be ints [S] or probabilities [S, O] with S = {len(states.labels)}, "
            f"not of shape {list(seen.shape)}"
        )
    if seen.ndim == 2:
        return _distributions("observations", floats("observations", seen))
    require("observations", seen, seen >= 0, "a whole number of at least 0")
    return indices("observations", seen)


def _grid(value: Any, shape: tuple[int, int]) -> Grid:
    if not (
        isinstance(value, Grid)
        and all(isinstance(text, str) for text in (*value.rows, *value.moves))
        and len(widths := set(map(len, value.rows))) == 1
        and (len(value.rows) * widths.pop(), len(value.moves)) == shape
        and set(value.moves) <= set(STEPS)
    ):
        raise ValueError(
            "grid must be a Grid with one cell for each state, and up, right, down or left for each action"
        )
    return Grid(tuple(value.rows), tuple(value.moves))


def _distributions(name: str, array: np.ndarray) -> np.ndarray:
    """`array`, rescaled in place to sum to 1 along its last axis."""
    require(name, array, array >= 0, "a probability")
    sums = array.sum(axis=-1)
    require(f"the sum of {name}", sums, abs(sums - 1) <= SUM_TOLERANCE, "1; divide the probabilities by their sum")
    array /= np.where(abs(sums - 1) > 32 * ROUNDING, sums, 1)[..., None]  # no bit changes when checked again
    return array


def _shaped(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(array.shape)}")
    return array
