"""The plain shapes in which models pass between fastq and everything else."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from fastq.io.maps import Grid

MAX_STATES = 2**31 - 1  # successors are held as int32


class Outcomes(dict[str, np.ndarray]):
    """A model as equally long columns, one outcome a row. A column is both an item and an attribute."""

    COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")

    @classmethod
    def of(cls, *columns: np.ndarray) -> "Outcomes":
        return cls(zip(cls.COLUMNS, columns, strict=True))

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in self:
            raise AttributeError(f"no column {name!r}; there are {', '.join(self)}")
        return self[name]


class Imported(NamedTuple):
    """A model as read from elsewhere, not yet validated. A pair with no outcome is forbidden."""

    outcomes: Outcomes
    n_states: int
    n_actions: int
    options: dict[str, object]
    ended: np.ndarray | None = None  # bool [S]: states that are terminal whatever the options say
    locate: Callable[[int, int], str] | None = None  # where in its file a state and action are, for an error
    inferred: np.ndarray | None = None  # bool [S]: states in the option `terminal` that nobody called terminal


class CheckedOptions(TypedDict, total=False):
    """The options that a model was given, in the form of its attributes."""

    start: np.ndarray
    terminal: np.ndarray
    terminal_values: np.ndarray  # entries of live states are kept, whatever they are, for a later `replace(terminal=)`
    allowed: np.ndarray
    time_limit: int
    reward_std: np.ndarray
    observations: np.ndarray
    state_names: Sequence[Hashable]
    action_names: Sequence[Hashable]
    grid: Grid
