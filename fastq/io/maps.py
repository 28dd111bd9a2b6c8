"""The map of a grid world, and reading one from text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

STEPS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}  # rows and columns moved
LEGEND = "S start, G goal, H hole, # or X wall, and . F or a blank floor"
_NOT_A_CELL = re.compile(r"[^SGHFX#. sghfx]")
_STANDARD = str.maketrans("F X", "..#")
_SPACED = re.compile(r"\S(?:[ \t,;]\S)*+")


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


CLIFF = Grid(("." * 12,) * 3 + ("S" + "H" * 10 + "G",))


def read_map(text: str | Sequence[str]) -> Grid:
    """The map in `text`, which is one string or one for each row. Cells may be spaced out, and in either case."""
    lines = text.splitlines() if isinstance(text, str) else text
    if not isinstance(lines, Sequence) or not all(isinstance(line, str) for line in lines):
        raise ValueError(f"a map must be a string, or a list of strings ({LEGEND}), not {type(text).__name__}")
    if not "".join(lines).strip():
        raise ValueError(f"the map is empty; draw it with {LEGEND}")
    rows = _with_blank_edges(lines, has_margins=isinstance(text, str)) or _stripped(lines)

    first = min(rows)
    for expected, (number, row) in enumerate(rows.items(), first):
        if wrong := _NOT_A_CELL.search(row):
            raise ValueError(f"line {number} of the map has {wrong[0]!r} as cell {wrong.start() + 1}; use {LEGEND}")
        if number != expected:
            raise ValueError(f"line {expected} of the map is empty, as if a second map began; remove it")
        if len(row) != len(rows[first]):
            raise ValueError(f"line {number} of the map has {len(row)} cells, but line {first} has {len(rows[first])}")
    if {"#", "X"} <= set("".join(rows.values()).upper()):
        raise ValueError("the map has both # and X, as if X were no wall; draw walls with one, and hazards with H")
    grid = Grid(tuple(row.upper().translate(_STANDARD) for row in rows.values()))
    if not any("S" in row or "." in row for row in grid.rows):
        raise ValueError(f"the map has no cell to stand on; use {LEGEND}")
    return grid


def _stripped(lines: Sequence[str]) -> dict[int, str]:
    """The rows by line number, without the space around them or, if all are spaced out, between their cells."""
    rows = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if all(map(_SPACED.fullmatch, rows.values())):
        return {number: row[::2] for number, row in rows.items()}
    return rows


def _with_blank_edges(lines: Sequence[str], has_margins: bool) -> dict[int, str] | None:
    """The rows of a rectangle whose only floor is blanks, some of them on its edge; or None for any other map.

    With `has_margins`, the columns at either side that are blank from top to bottom are left out.
    """
    lines = [line.rstrip("\r\n") for line in lines]
    drawn = [line for line in lines if line.strip()]
    width = len(drawn[0])
    if any(len(line) != width or re.search(r"[.Ff,;\t]", line) for line in drawn):
        return None
    left = min(width - len(line.lstrip()) for line in drawn) if has_margins else 0
    right = max(len(line.rstrip()) for line in drawn) if has_margins else width
    rows = {number: line[left:right] for number, line in enumerate(lines, 1) if len(line) == width}
    return rows if any(row != row.strip() for row in rows.values()) else None
