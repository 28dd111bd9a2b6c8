"""The plain shapes in which models pass between fastq and everything else."""

from typing import Any, NamedTuple

import numpy as np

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
    options: dict[str, Any]


class Grid(NamedTuple):
    """How to draw a model whose states are the cells of a map, row by row."""

    rows: tuple[str, ...]  # S start, G goal, H hole, # wall, . floor
    moves: tuple[str, ...] = ("up", "right", "down", "left")  # the way that each action points
