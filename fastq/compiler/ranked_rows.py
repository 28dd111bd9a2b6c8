"""With many actions, the best of each row of `q` is kept beside it, so that a step need not search the row.

Each state has its largest value, the first action that has it, and a *ceiling* that no other action's value is above. A
write keeps those true, and searches the row only if the best value falls to the ceiling. Where the two are equal there
may be a tie, and a greedy choice reads the whole row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastq.compiler import Lanes, Mask, Number, Row, branching, cast, maximum, minimum, one_at_a_time, where
from fastq.compiler.jit import kernel
from fastq.compiler.masks import any_active
from fastq.compiler.rows import ListedRow, Positions
from fastq.compiler.stored_rows import StoredRow
from fastq.compiler.streams import below
from fastq.compiler.tables import Indices, StoredTable
from fastq.compiler.values import index_below

RANKS = "ranks"  # the array [S, 4]: the top, the ceiling, the best action, and a gap that makes a row one vector
FEWEST_ACTIONS = 9


@dataclass(eq=False)
class Ranking:
    """The ranks of each lane's agent, and what its rule turns out to do with them."""

    table: StoredTable
    n_picks: int = 0
    n_writes: int = 0  # any other write to `q` would leave the ranks stale
    on_new_best: list[Callable[[Mask], None]] = field(default_factory=list)

    def read(self, state: Number) -> list[Lanes]:
        return self.table.row((state,)).read(0, 4)[:3]


class RankedTable(StoredTable):
    def __init__(self, q: StoredTable, ranking: Ranking) -> None:
        vars(self).update(vars(q))
        self.ranking = ranking

    def row(self, indices: Indices) -> StoredRow:
        return RankedRow(super().row(indices), self.ranking)


class RankedRow(StoredRow):
    def __init__(self, row: StoredRow, ranking: Ranking) -> None:
        vars(self).update(vars(row))
        self.ranking = ranking
        self.may_forbid = row.marks is not None

    @property
    def _plain(self) -> StoredRow:
        """With -inf at each forbidden action."""
        return StoredRow(self.memory, self.offset, self.size, self.table, None, self.first_index)

    def _ranks(self) -> list[Lanes]:
        return self.ranking.read(self.first_index)  # type: ignore[arg-type]

    def _action(self, best: Lanes) -> Lanes:
        return index_below(cast(best, np.int32), self.size)

    def allowed(self, otherwise: Number) -> Row:
        if self.marks is None or isinstance(otherwise, Lanes) or otherwise != -math.inf:
            return super().allowed(otherwise)
        row = RankedRow(self._plain, self.ranking)
        row.may_forbid = True
        return row

    def max(self) -> Lanes:
        return self._ranks()[0]

    def argmax(self) -> Lanes:
        return self._action(self._ranks()[2])

    def pick_best_unless(self, exploring: Mask, word: Lanes, by_search: Callable[[], Lanes]) -> Lanes:
        """What `by_search` would give: one of the best actions or, if `exploring`, any allowed one."""
        self.ranking.n_picks += 1
        return self._pick(exploring, word, by_search)

    @branching
    def _pick(self, exploring: Mask, word: Lanes, by_search: Callable[[], Lanes]) -> Lanes:
        top, ceiling, best = self._ranks()
        action = where(exploring, index_below(below(word, self.size), self.size), self._action(best))
        is_open = self.may_forbid if exploring else not top > ceiling
        if any_active(is_open) and is_open:
            action = by_search()
        return action

    def write(self, index: Number, value: object) -> None:
        self.ranking.n_writes += 1
        ranks = self.ranking.read(self.first_index)  # type: ignore[arg-type]
        super().write(index, value)
        new = cast(value, self.memory.array.dtype) if self.marks is None else self.entry(index)
        self._rerank(cast(index, new.dtype), new, *ranks)

    @branching
    def _rerank(self, action: Lanes, new: Lanes, top: Lanes, ceiling: Lanes, best: Lanes) -> None:
        was_best = action == best
        is_in_doubt = was_best & (new <= ceiling) & (new != top)
        ceiling = where(was_best, ceiling, maximum(minimum(new, top), ceiling))
        leader = where((new > top) | ((new == top) & (action < best)), action, best)
        top = where(was_best, new, maximum(new, top))
        if any_active(is_in_doubt) and is_in_doubt:
            top, ceiling, leader = self._search()
        self.ranking.table.write_row((self.first_index,), ListedRow([top, ceiling, leader, leader]))  # type: ignore[arg-type]
        for listener in self.ranking.on_new_best:
            listener(leader != best)

    @one_at_a_time
    @branching
    def _search(self) -> tuple[Lanes, Lanes, Lanes]:
        row = self._plain
        best = row.argmax()
        top = row[best]
        return top, _largest_other(row, best), cast(best, top.dtype)


def _largest_other(row: Row, place: Lanes) -> Lanes:
    others = where(Positions(len(row)) == place, -math.inf, row)
    others.is_stored = True  # as its entries are, so it needs no search for NaN
    return others.max()


@kernel
def rank_rows(q: np.ndarray, ranks: np.ndarray) -> None:
    """`q` is [N, tables, S, A], with the values first, and `ranks` [N, S, 4]."""
    for agent in range(len(q)):
        for state in range(q.shape[2]):
            top = ceiling = -np.inf
            best = 0
            for action in range(q.shape[3]):
                value = q[agent, 0, state, action]
                best = action if value > top else best
                ceiling = max(ceiling, min(top, value))
                top = max(top, value)
            ranks[agent, state, 0] = top
            ranks[agent, state, 1] = ceiling
            ranks[agent, state, 2] = best
