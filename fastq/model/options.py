"""Checking a model's options."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.labels import true_keys
from fastq.io.maps import Grid
from fastq.io.numbers import BELOW_ZERO, flags, floats, indices, numbers, probabilities, require
from fastq.io.tables import CheckedOptions
from fastq.model.names import Names
from fastq.model.rows import ROUNDING, SUM_TOLERANCE
from fastq.runtime.checks import whole_number

# A dict's keys and a function's argument are the user's own names, of whatever type.
ByState = ArrayLike | Mapping[Any, ArrayLike] | None


class OptionsWithoutStart(TypedDict, total=False):
    terminal: Hashable | Iterable[Hashable] | Callable[[Any], bool]
    terminal_values: ByState | Callable[[Any], float]
    allowed: ArrayLike | Mapping[Any, Iterable[Hashable]] | None
    time_limit: int | None
    reward_std: ByState
    observations: ByState
    state_names: Iterable[Hashable] | None
    action_names: Iterable[Hashable] | None
    grid: Grid | None


class Options(OptionsWithoutStart, total=False):
    """What every constructor takes. `MDP` describes each."""

    start: Hashable | ByState


class OptionsWithGamma(Options, total=False):
    gamma: float


OPTIONS = tuple(CheckedOptions.__annotations__)


def require_known(options: Mapping[str, object]) -> None:
    if unknown := options.keys() - set(OPTIONS):
        raise TypeError(f"a model has no option {min(unknown)!r}; its options are gamma, {', '.join(OPTIONS)}")


def checked(options: Mapping[str, object], states: Names, actions: Names) -> CheckedOptions:
    """The options that were given, as copies in one standard form each."""
    require_known(options)
    shape = len(states.labels), len(actions.labels)
    checks = {
        "start": lambda value: _start(value, states),
        "terminal": lambda value: _mask("terminal", value, states),
        "terminal_values": lambda value: _terminal_values(value, states),
        "allowed": lambda value: _allowed(value, states, actions),
        "time_limit": lambda value: whole_number("time_limit", value, 1),
        "reward_std": lambda value: _reward_std(states.in_order("reward_std", value), shape),
        "observations": lambda value: _observations(states.in_order("observations", value), states),
        "state_names": lambda _: states.labels,
        "action_names": lambda _: actions.labels,
        "grid": lambda value: _grid(value, shape),
    }
    given = {name: checks[name](value) for name, value in options.items() if value is not None}
    return cast(CheckedOptions, {name: value for name, value in given.items() if value is not None})


def _start(value: object, states: Names) -> np.ndarray:
    n_states = len(states.labels)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if states.is_one(value):
        start = np.zeros(n_states)
        start[states.resolve("start", value)] = 1
        return start
    start = states.spread("start", value) if isinstance(value, Mapping) else probabilities("start", value)
    if start.shape != (n_states,):
        raise ValueError(f"start must be one state, or a distribution of shape [{n_states}], not {list(start.shape)}")
    return distributions("start", start)


def _mask(option: str, value: object, names: Names) -> np.ndarray:
    """The states or actions that are listed, marked by bools, or picked by a test of their names."""
    mask = np.zeros(len(names.labels), bool)
    if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], np.ndarray):  # as np.where gives
        value = value[0]
    if isinstance(value, np.ndarray):
        if value.dtype == bool:
            return _shaped(option, value.copy(), mask.shape)
        value = value.tolist()
    if isinstance(value, Mapping):
        value = true_keys(value)
    elif callable(value) and value not in names:
        return np.array([bool(value(name)) for name in names.labels])
    items = list(value) if isinstance(value, Iterable) and not names.is_one(value) else [value]
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return _shaped(option, np.array(items), mask.shape)
    are_bits = all(isinstance(item, Integral) and item in (0, 1) for item in items)
    if are_bits and len(items) == len(mask) > len(set(items)):
        raise ValueError(f"{option} looks like a mask of 0s and 1s; give it as bools, or list the {names.kind}s")
    mask[[names.resolve(option, item) for item in items]] = True
    return mask


def _terminal_values(value: object, states: Names) -> np.ndarray | None:
    if callable(value):  # it is called once the terminal states are known
        return None
    if isinstance(value, Mapping):
        return states.spread("terminal_values", value)
    values = floats("terminal_values", value)
    shape = (len(states.labels),)
    return np.full(shape, values) if values.ndim == 0 else _shaped("terminal_values", values, shape)


def _allowed(value: object, states: Names, actions: Names) -> np.ndarray:
    """In a dict, each state lists its actions or has a row of bools. A state that is left out allows all."""
    shape = len(states.labels), len(actions.labels)
    if not isinstance(value, Mapping):
        return _shaped("allowed", flags("allowed", value), shape)
    allowed = np.ones(shape, bool)
    for state, listed in states.by_index("allowed", value).items():
        allowed[state] = _mask("allowed", listed, actions)
    return allowed


def _reward_std(value: object, shape: tuple[int, int]) -> np.ndarray | None:
    std = floats("reward_std", value)
    require("reward_std", std, np.isfinite(std) & (std >= 0), "finite and not negative")
    std = np.full(shape, std) if std.ndim == 0 else _shaped("reward_std", std, shape)
    return std if std.any() else None


def _observations(value: object, states: Names) -> np.ndarray:
    seen = numbers("observations", value)
    if seen.ndim not in (1, 2) or len(seen) != len(states.labels):
        raise ValueError(
            f"observations must be ints [S] or probabilities [S, O] with S = {len(states.labels)}, "
            f"not of shape {list(seen.shape)}"
        )
    if seen.ndim == 2:
        return distributions("observations", probabilities("observations", seen))
    require("observations", seen, seen >= 0, "a whole number of at least 0")
    return indices("observations", seen)


def _grid(value: object, shape: tuple[int, int]) -> Grid:
    if not (isinstance(value, Grid) and value.fits(*shape)):
        raise ValueError(
            "grid must be a Grid with one cell for each state, and up, right, down or left for each action"
        )
    return Grid(tuple(value.rows), tuple(value.moves))


def distributions(name: str, array: np.ndarray) -> np.ndarray:
    """`array`, rescaled in place to sum to 1 along its last axis."""
    require(name, array, array >= -BELOW_ZERO, "a probability")
    array[array < 0] = 0
    sums = array.sum(axis=-1)
    require(f"the sum of {name}", sums, abs(sums - 1) <= SUM_TOLERANCE, "1; divide the probabilities by their sum")
    array /= np.where(abs(sums - 1) > 32 * ROUNDING, sums, 1)[..., None]  # no bit changes when checked again
    return array


def _shaped(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(array.shape)}")
    return array
