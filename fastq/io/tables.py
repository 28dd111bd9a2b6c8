"""The plain shapes in which models pass between fastq and everything else."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MAX_STATES = 2**31 - 1  # successors are held as int32
STEPS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}  # rows and columns moved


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
    ended: np.ndarray | None = None  # bool [S]: states that are terminal whatever the options say
    locate: Callable[[int, int], str] | None = None  # where in its file a state and action are, for an error
    inferred: np.ndarray | None = None  # bool [S]: states in the option `terminal` that nobody called terminal


class Grid(NamedTuple):
    """How to draw a model whose states are the cells of a map, row by row."""

    rows: tuple[str, ...]  # S start, G goal, H hole, # wall, . floor
    moves: tuple[str, ...] = tuple(STEPS)  # the way that each action points

    def cells(self) -> np.ndarray:
        """The letters, as an array [rows, columns]."""
        return np.array(self.rows).view("U1").reshape(len(self.rows), -1)

    def fits(self, n_states: int, n_actions: int) -> bool:
        """Whether this is a rectangle with a cell for each state, and a known move for each action."""
        return (
            all(isinstance(row, str) and not row.strip("SGH#.") and len(row) == len(self.rows[0]) for row in self.rows)
            and (sum(map(len, self.rows)), len(self.moves)) == (n_states, n_actions)
            and all(move in STEPS for move in self.moves)
        )

    def steps(self) -> list[tuple[int, int]]:
        return [STEPS[move] for move in self.moves]
