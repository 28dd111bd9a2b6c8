"""Checking a model's options."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.labels import true_keys
from fastq.io.maps import Grid
from fastq.io.numbers import (
    BELOW_ZERO,
    Matrix,
    flags,
    floats,
    indices,
    is_sparse,
    numbers,
    probabilities,
    require,
    unrepeated,
)
from fastq.io.tables import CheckedOptions
from fastq.model.names import Names
from fastq.model.pairs import Pairs
from fastq.model.rows import ROUNDING, SUM_TOLERANCE
from fastq.model.storage import offsets_of
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import require_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TOO_MANY_PAIRS = 2**28  # S·A, from which a dict `allowed` is never made into an array

# A dict's keys and a function's argument are the user's own names, of whatever type.
ByState = ArrayLike | Mapping[Any, ArrayLike] | None


class OptionsWithoutStart(TypedDict, total=False):
    terminal: Hashable | Iterable[Hashable] | Callable[[Any], bool]
    terminal_values: ByState | Callable[[Any], float]
    allowed: "Matrix | Mapping[Any, Iterable[Hashable]] | None"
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


class Changes(OptionsWithGamma, total=False):
    """What `replace` takes."""

    rewards: "Matrix | ByState"


OPTIONS = tuple(CheckedOptions.__annotations__)


def require_known(options: Iterable[str]) -> None:
    if unknown := set(options) - set(OPTIONS):
        raise TypeError(f"a model has no option {min(unknown)!r}; its options are gamma, {', '.join(OPTIONS)}")


def checked(options: Mapping[str, object], states: Names, actions: Names, are_sparse: bool = False) -> CheckedOptions:
    """The options that were given, as copies in one standard form each.

    If they `are_sparse`, those over [S, A] take no more memory than they were given in, and may be SciPy matrices.
    """
    require_known(options)
    shape = len(states.labels), len(actions.labels)
    checks = {
        "start": lambda value: _start(value, states),
        "terminal": lambda value: _mask("terminal", value, states),
        "terminal_values": lambda value: _terminal_values(value, states),
        "allowed": lambda value: _allowed(value, states, actions, are_sparse),
        "time_limit": lambda value: whole_number("time_limit", value, 1),
        "reward_std": lambda value: _reward_std(states.in_order("reward_std", value), shape, are_sparse),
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


def _allowed(value: object, states: Names, actions: Names, may_be_sparse: bool) -> np.ndarray:
    """In a dict, each state lists its actions or has a row of bools. A state that is left out allows all."""
    shape = len(states.labels), len(actions.labels)
    if is_sparse(value):
        matrix = allowed_matrix(value, states, actions)
        return matrix if may_be_sparse else matrix.toarray()
    if not isinstance(value, Mapping):
        return flags("allowed", _shaped("allowed", numbers("allowed", value), shape))
    allowed = np.ones(shape, bool)
    for state, listed in states.by_index("allowed", value).items():
        allowed[state] = _mask("allowed", listed, actions)
    return allowed


def allowed_matrix(value: object, states: Names, actions: Names, pairs: Pairs | None = None) -> "csr_array":
    """The option `allowed`, given as a sparse matrix or a dict, as a matrix whose entries are the allowed pairs.

    A state that a dict leaves out allows all its `pairs`, or without those all actions.
    """
    from scipy.sparse import csr_array

    n_states = len(states.labels)
    n_actions = len(actions.labels)
    shape = n_states, n_actions
    if is_sparse(value):
        matrix = csr_array(_shaped("allowed", value, shape), copy=True)
        matrix.sum_duplicates()
        matrix.data = flags("the entries of allowed", matrix.data)
        matrix.eliminate_zeros()
        return matrix
    assert isinstance(value, Mapping)
    given = states.by_index("allowed", value)
    if pairs is None:
        n_left_out = n_states - len(given)
        what = f"allowing all {n_actions:,} actions in the {n_left_out:,} states that allowed leaves out"
        require_memory(16 * n_left_out * n_actions, what, "list the actions of every state")
        lists = [np.arange(n_actions)] * n_states
    else:
        lists = np.split(pairs.all_of(pairs.actions), pairs.offsets[1:-1])
    for state, listed in given.items():
        lists[state] = np.flatnonzero(_mask("allowed", listed, actions))
    offsets = offsets_of(np.fromiter(map(len, lists), np.int64))
    return csr_array((np.ones(offsets[-1], bool), np.concatenate(lists), offsets), shape)


def _reward_std(value: object, shape: tuple[int, int], may_be_sparse: bool) -> np.ndarray | None:
    if is_sparse(value):
        from scipy.sparse import csr_array

        matrix = csr_array(_shaped("reward_std", value, shape), copy=True)
        matrix.data = _deviations("the entries of reward_std", matrix.data)
        if not matrix.data.any():
            return None
        return matrix if may_be_sparse else matrix.toarray()
    given = numbers("reward_std", value)
    std = _deviations("reward_std", unrepeated(_shaped("reward_std", given, shape)) if given.ndim else given)
    if not std.any():
        return None
    return np.broadcast_to(std, shape) if may_be_sparse or std.shape == shape else np.full(shape, std)


def _deviations(name: str, value: np.ndarray) -> np.ndarray:
    std = floats(name, value)
    require(name, std, np.isfinite(std) & (std >= 0), "finite and not negative")
    return std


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
