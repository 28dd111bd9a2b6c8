"""With many actions, the best of each row of `q` is kept beside it, so that a step need not search the row.

Each state has its largest value, the first action that has it, and a *ceiling* that no other action's value is
above. A write keeps those true, and searches the row only if the best value falls to the ceiling. Where it is not above
the ceiling there may be a tie, and a greedy choice reads the whole row.

The three take two float64s. The action lies in the lowest bits of the ceiling, which is raised by more than those bits
are worth.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastq.compiler import Lanes, Mask, Number, Row, branching, cast, maximum, minimum, where
from fastq.compiler.jit import kernel
from fastq.compiler.lanes import compiling, emitter
from fastq.compiler.masks import by_lane
from fastq.compiler.reductions import LONGEST_ALONG
from fastq.compiler.rows import ListedRow, Positions
from fastq.compiler.stored_rows import StoredRow
from fastq.compiler.streams import below
from fastq.compiler.tables import Indices, StoredTable
from fastq.compiler.values import bitcast, count_bits, halves, index_below, mask_bits, spread

RANKS = "ranks"  # the array [S, 2]
FEWEST_ACTIONS = 9
VECTOR = 16


@dataclass(eq=False)
class Ranking:
    """The ranks of each lane's agent, and what its rule turns out to do with them."""

    table: StoredTable
    n_actions: int
    n_picks: int = 0
    n_writes: int = 0  # any other write to `q` would leave the ranks stale
    on_new_best: list[Callable[[Mask], None]] = field(default_factory=list)

    def read(self, state: Number) -> tuple[Lanes, Lanes, Lanes]:
        """The top, the ceiling and the best action."""
        top, ceiling = self.table.row((state,)).read(0, 2)
        return top, ceiling, bitcast(ceiling, np.int64) & _action_bits(self.n_actions)

    def write(self, state: Number, top: Lanes, ceiling: Lanes, best: Lanes) -> None:
        self.table.write_row((state,), ListedRow([top, _with_action(ceiling, best, self.n_actions)]))


def _action_bits(n_actions: int) -> int:
    return (1 << (n_actions - 1).bit_length()) - 1


def _raised(value: Any, n_actions: int) -> Any:
    """A ceiling for this value, whatever action is put into it."""
    finite = maximum(cast(value, np.float64), np.finfo(float).min)
    return finite + (abs(finite) * (2.0**-50 * _action_bits(n_actions)) + 1e-300)


def _with_action(ceiling: Any, action: Any, n_actions: int) -> Any:
    return bitcast(bitcast(ceiling, np.int64) & ~_action_bits(n_actions) | cast(action, np.int64), np.float64)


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

    def _ranks(self) -> tuple[Lanes, Lanes, Lanes]:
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
        return cast(self._ranks()[0], self.memory.array.dtype)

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
        if is_open:
            action = by_search()
        return action

    def write(self, index: Number, value: object) -> None:
        self.ranking.n_writes += 1
        ranks = self.ranking.read(self.first_index)  # type: ignore[arg-type]
        super().write(index, value)
        new = cast(value, self.memory.array.dtype) if self.marks is None else self.entry(index)
        self._rerank(cast(index, np.int64), cast(new, np.float64), *ranks)

    def _rerank(self, action: Lanes, new: Lanes, top: Lanes, ceiling: Lanes, best: Lanes) -> None:
        was_best = action == best
        is_in_doubt = was_best & (new <= ceiling) & (new != top)
        overtakes = (new > top) | ((new == top) & (action < best))
        ceiling = where(was_best, ceiling, maximum(_raised(minimum(new, top), self.size), ceiling))
        top = where(was_best, new, maximum(new, top))
        self._set_ranks(top, ceiling, where(overtakes, action, best), best)
        by_lane(lambda: self._search(best), only=is_in_doubt)

    def _set_ranks(self, top: Lanes, ceiling: Lanes, best: Lanes, old_best: Lanes) -> None:
        self.ranking.write(self.first_index, top, ceiling, best)  # type: ignore[arg-type]
        for listener in self.ranking.on_new_best:
            listener(best != old_best)

    def _search(self, old_best: Lanes) -> None:
        has_vectors = compiling() and not emitter().cuda and self.size <= LONGEST_ALONG
        top, second, best = (_search_as_vectors if has_vectors else _search_in_turn)(self._plain)
        self._set_ranks(top, _raised(second, self.size), best, old_best)


def _search_in_turn(row: Row) -> tuple[Lanes, Lanes, Lanes]:
    """The top, the largest of the other values, and the best action."""
    best = row.argmax()
    others = where(Positions(len(row)) == best, -math.inf, row)
    return row[best], others.max(), best


def _search_as_vectors(row: Row) -> tuple[Lanes, Lanes, Lanes]:
    """The same for one agent, without a branch. The last vector may overlap the one before it."""
    size = len(row)
    width = min(VECTOR, 1 << size.bit_length() - 1)
    firsts = range(0, size, width)
    pieces = []
    for first in firsts:
        start = min(first, size - width)
        values = row.along(start, width)
        is_new = start == first or Positions(size).along(start, width) >= first
        pieces.append(where(is_new, values, -math.inf))

    top = pieces[0]
    second = spread(-math.inf, width, pieces[0].dtype)
    for values in pieces[1:]:
        top, second = maximum(top, values), maximum(minimum(top, values), second)
    while top.width > 1:
        (top, other) = halves(top)
        seconds = halves(second)
        top, second = maximum(top, other), maximum(minimum(top, other), maximum(*seconds))

    best: Number = size - 1  # if all are NaN
    for first, values in reversed(list(zip(firsts, pieces, strict=True))):
        bits = mask_bits(values == top)
        best = where(bits != 0, cast(count_bits(~bits & (bits - 1)), np.int32) + min(first, size - width), best)
    return top, second, cast(best, np.int32)


def rank_rows(q: np.ndarray, ranks: np.ndarray) -> None:
    """`q` is [N, tables, S, A], with the values first, and `ranks` [N, S, 2]."""
    best = np.empty(ranks.shape[:2], np.int64)
    _find_best_two(q, ranks, best)
    ranks[..., 1] = _with_action(_raised(ranks[..., 1], q.shape[3]), best, q.shape[3])


@kernel
def _find_best_two(q: np.ndarray, values: np.ndarray, actions: np.ndarray) -> None:
    for agent in range(len(q)):
        for state in range(q.shape[2]):
            top = second = -np.inf
            best = 0
            for action in range(q.shape[3]):
                value = q[agent, 0, state, action]
                best = action if value > top else best
                second = max(second, min(top, value))
                top = max(top, value)
            values[agent, state, 0] = top
            values[agent, state, 1] = second
            actions[agent, state] = best
