"""Reading a model from columns in memory, with one outcome a row."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import flags, indices, last_before_gap, numbers, require, successors
from fastq.io.tables import Imported, Outcomes
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import require_memory

NEEDED = Outcomes.COLUMNS[:-1]
BYTES_AN_OUTCOME = 60  # at the peak of building


class Columns(Protocol):
    """A dict of columns, or a DataFrame."""

    def __contains__(self, name: str, /) -> bool: ...
    def __getitem__(self, name: str, /) -> ArrayLike: ...


def read_columns(
    columns: Columns, n_states: int | None, n_actions: int | None, options: Mapping[str, object]
) -> Imported:
    """Numbers are indices. Anything else is a name, numbered as in the options, or else as first seen."""
    if not hasattr(columns, "keys") and not hasattr(columns, "columns"):
        raise ValueError(f"columns must be a dict of columns or a DataFrame, not {type(columns).__name__}")
    if missing := [name for name in NEEDED if name not in columns]:
        raise ValueError(
            f"there is no column {missing[0]!r}; {', '.join(NEEDED)} are needed, and terminated is optional"
        )
    table = {name: _column(name, columns[name]) for name in Outcomes.COLUMNS if name in columns}
    if len({len(column) for column in table.values()}) > 1 or not len(table["state"]):
        lengths = ", ".join(f"{name} has {len(column):,}" for name, column in table.items())
        raise ValueError(f"the columns must be equally long and not empty, but {lengths}")
    n_outcomes = len(table["state"])
    require_memory(BYTES_AN_OUTCOME * n_outcomes, f"{n_outcomes:,} outcomes", "make the model smaller")
    chance = numbers("probability", table["probability"])
    reward = numbers("reward", table["reward"])
    ends = flags("terminated", table["terminated"]) if "terminated" in table else np.zeros(len(chance), bool)
    matters = ~ends & (chance != 0) & (reward != -np.inf)

    found: dict[str, object] = {}
    if _are_numbers(table["state"]):
        state = indices("state", table["state"])
        next_state = successors("next_state", table["next_state"])
        n_states = _count("state", n_states, options, _states_needed(state, next_state, matters))
    else:
        (state, next_state), names = _numbered("state", options, table["state"], table["next_state"])
        found["state_names"] = names
        n_states = _count("state", n_states, found, len(names))
    if _are_numbers(table["action"]):
        action = indices("action", table["action"])
        n_actions = _count("action", n_actions, options, int(action.max()) + 1)
    else:
        (action,), names = _numbered("action", options, table["action"])
        found["action_names"] = names
        n_actions = _count("action", n_actions, found, len(names))
    return Imported(Outcomes.of(state, action, next_state, chance, reward, ends), n_states, n_actions, found)


def _column(name: str, given: ArrayLike) -> np.ndarray:
    """A list of tuples, or of numbers among strings, keeps its items as they are."""
    if isinstance(given, list | tuple) and not all(isinstance(item, Real | np.bool_) for item in given):
        return np.fromiter(given, object)
    column = np.asarray(given)
    if column.ndim != 1:
        raise ValueError(f"the column {name!r} must have one entry for each outcome, not shape {list(column.shape)}")
    return column


def _are_numbers(column: np.ndarray) -> bool:
    return column.dtype.kind in "biuf" or all(isinstance(item, Real) for item in column)


def _states_needed(state: np.ndarray, next_state: np.ndarray, matters: np.ndarray) -> int:
    """Beyond a gap, a next state that cannot matter is a placeholder."""
    last = int(max(state.max(), next_state.max(where=matters, initial=0)))
    return int(last_before_gap(last, next_state)) + 1


def _count(kind: str, given: int | None, options: Mapping[str, object], needed: int) -> int:
    """The number of states or actions: as given, as the names say, or the fewest that the columns need."""
    if given is not None:
        return whole_number(f"n_{kind}s", given, 1)
    names = options.get(f"{kind}_names")
    return len(names) if hasattr(names, "__len__") else needed


def _numbered(
    kind: str, options: Mapping[str, object], *columns: np.ndarray
) -> tuple[list[np.ndarray], Sequence[Hashable]]:
    """The indices that columns of names hold, with -1 for a missing name; and the names."""
    given = options.get(f"{kind}_names")
    items = [column.tolist() for column in columns]
    try:
        seen = dict.fromkeys(item for column in items for item in column)
    except TypeError as error:
        raise ValueError(f"the names of {kind}s must be hashable, such as strings or tuples: {error}") from None
    named = [name for name in seen if name is not None and not (isinstance(name, float) and name != name)]
    names = named if given is None else list(given)  # type: ignore[call-overload]
    index = {name: number for number, name in enumerate(names)}
    if unknown := [name for name in named if name not in index]:
        raise ValueError(f"the columns have the {kind} {unknown[0]!r}, which is not in {kind}_names")
    ids = [np.array([index.get(item, -1) for item in column], np.int32) for column in items]
    require(kind, columns[0], ids[0] >= 0, "a name")
    return ids, names
