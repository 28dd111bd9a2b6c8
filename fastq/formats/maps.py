"""Reading a grid world's map from text."""

import re
from collections.abc import Sequence

from fastq.formats.tables import Grid

CLIFF = Grid(("." * 12,) * 3 + ("S" + "H" * 10 + "G",))
LEGEND = "S start, G goal, H hole, # wall, . or F floor"
_NOT_A_CELL = re.compile(r"[^SGHF#.sghf]")
_SPACED = re.compile(r"\S(?:[ \t,;]\S)*+")


def read_map(text: str | Sequence[str]) -> Grid:
    """The map in `text`, which is one string or one for each row. Cells may be spaced out, and in either case."""
    lines = text.splitlines() if isinstance(text, str) else text
    if not isinstance(lines, Sequence) or not all(isinstance(line, str) for line in lines):
        raise ValueError(f"a map must be a string, or a list of strings ({LEGEND}), not {type(text).__name__}")
    rows = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if not rows:
        raise ValueError(f"the map is empty; draw it with {LEGEND}")
    if all(map(_SPACED.fullmatch, rows.values())):
        rows = {number: row[::2] for number, row in rows.items()}

    first = min(rows)
    for expected, (number, row) in enumerate(rows.items(), first):
        if wrong := _NOT_A_CELL.search(row):
            raise ValueError(f"line {number} of the map has {wrong[0]!r} as cell {wrong.start() + 1}; use {LEGEND}")
        if number != expected:
            raise ValueError(f"line {expected} of the map is empty, as if a second map began; remove it")
        if len(row) != len(rows[first]):
            raise ValueError(f"line {number} of the map has {len(row)} cells, but line {first} has {len(rows[first])}")
    grid = Grid(tuple(row.upper().replace("F", ".") for row in rows.values()))
    if not any("S" in row or "." in row for row in grid.rows):
        raise ValueError(f"the map has no cell to stand on; use {LEGEND}")
    return grid
