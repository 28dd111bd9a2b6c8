"""Cells of the column `next_state` that stand for no state, in rows where the next state cannot matter."""

import numpy as np

from fastq.io.cells import MISSING, read_id
from fastq.io.sheet import Column
from fastq.io.spellings import Text


def find_placeholders(state: Column, next_state: Column, is_moot: np.ndarray, may_be_moot: np.ndarray) -> np.ndarray:
    """The rows that have one. Among names it is an empty cell; among numbers also -1, a word such as NA, and the like.

    In the rows that are sure to be moot, so is a number that lies beyond a gap.
    """
    if not may_be_moot.any():
        return may_be_moot
    states = _as_numbers(state)
    if np.isnan(states).any() or (isinstance(next_state, Text) and any(map(_is_name, next_state.spellings))):
        if not isinstance(next_state, Text):
            return np.zeros_like(may_be_moot)
        return may_be_moot & np.array([not cell.strip() for cell in next_state.spellings])[next_state.codes]

    successors = _as_numbers(next_state)
    is_missing = ~((successors >= 0) & (successors < np.inf))
    last = max(states.max(), successors.max(where=~is_missing & ~is_moot, initial=0))
    beyond = np.unique(successors[successors > last])
    last += np.count_nonzero(beyond == last + 1 + np.arange(len(beyond)))
    return may_be_moot & (is_missing | (successors > last))


def _is_name(cell: str) -> bool:
    return bool(cell.strip()) and cell.strip().lower() not in MISSING and read_id(cell) is None


def _as_numbers(column: Column) -> np.ndarray:
    """NaN where a cell holds no number."""
    if not isinstance(column, Text):
        return column
    if _is_name(column.spellings[0]):
        return np.full(len(column.codes), np.nan)  # names, of which there may be a million
    return np.array([read_id(cell) for cell in column.spellings], float)[column.codes]


def with_cells_of(column: Column, source: Column, rows: np.ndarray) -> Column:
    """`column` with the cells of `source` in these rows."""
    if not (isinstance(column, Text) and isinstance(source, Text)):
        return np.where(rows, _as_numbers(source), _as_numbers(column))
    spellings = column.spellings + source.spellings
    used, codes = np.unique(np.where(rows, source.codes + len(column.spellings), column.codes), return_inverse=True)
    return Text(codes, [spellings[code] for code in used])
