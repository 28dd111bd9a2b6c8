"""Drawing from chances that are known while compiling, with one load however many there are.

The unit interval is cut into equal buckets. Nearly every bucket lies within one outcome, which its entry in the guide
table names. Only a draw that falls in another searches the running sums.
"""

import numpy as np

from fastq.compiler.arrays import constant_array
from fastq.compiler.lanes import Lanes, Number
from fastq.compiler.masks import branching
from fastq.compiler.rows import ListedRow, Row
from fastq.compiler.stored_rows import StoredRow
from fastq.compiler.values import cast, index_below

FEW_OUTCOMES = 8  # up to which comparing with each running sum is quicker
BUCKETS_FOR_AN_OUTCOME = 32
MOST_BUCKETS = 2**17  # of all rows together, unless the rows themselves are larger


def constant_rows(row: Row) -> tuple[np.ndarray, Number] | None:
    """Constant rows [N, len(row)] and which of them this is, if it is worth a guide table."""
    if isinstance(row, ListedRow) and len(row) > FEW_OUTCOMES and not any(isinstance(x, Lanes) for x in row.entries):
        return np.array([row.entries]), 0
    if isinstance(row, StoredRow) and (values := row.memory.constants) is not None and not row.is_slice:
        return values.reshape(-1, len(row)), cast(row.offset, np.uint32) // len(row)
    return None


class GuideTable:
    """For rows of chances [N, n]. Every draw from a row that `is_valid` denies is left to `search`."""

    def __init__(self, rows: np.ndarray, is_valid: np.ndarray) -> None:
        n_rows, self.n_outcomes = rows.shape
        wanted = min(BUCKETS_FOR_AN_OUTCOME * self.n_outcomes, max(MOST_BUCKETS // n_rows, self.n_outcomes, 2))
        self.bits = (wanted - 1).bit_length()
        sums = rows.cumsum(axis=1).astype(float)
        edges = np.linspace(0, 1, 2**self.bits + 1)
        firsts = np.array([np.searchsorted(row[:-1], edges * row[-1], side="right") for row in sums])
        is_sure = (firsts[:, :-1] == firsts[:, 1:]) & is_valid[:, None]
        self.guide = constant_array(np.where(is_sure, firsts[:, :-1], ~firsts[:, :-1]))
        self.sums = constant_array(sums, np.float64)

    def look_up(self, row: Number, word: Lanes) -> Lanes:
        """The outcome of a draw that begins with these 32 bits, or `~` the first that it can be if that is unsure."""
        return self.guide[cast(row, np.uint32) << self.bits | word >> (32 - self.bits)]

    @branching
    def search(self, row: Number, first: Lanes, fraction: Lanes) -> Lanes:
        """The first outcome, from `first` on, whose running sum passes this fraction of the total."""
        start = cast(row, np.int64) * self.n_outcomes
        last = self.n_outcomes - 1
        mark = fraction * self.sums[start + last]
        place = first
        while place < last and self.sums[start + place] <= mark:
            place += 1
        return index_below(place, self.n_outcomes)
