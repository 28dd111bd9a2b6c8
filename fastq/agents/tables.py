"""Tables as a rule sees them: `q[state, action]`, `q.max(state)` and `q.argmax(state)`."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

from fastq.agents.long_rows import stored_row
from fastq.agents.rows import Elementwise, Row
from fastq.runtime.checks import real_number
from fastq.runtime.lanes import Value, cast, columns, remembered, where
from fastq.runtime.lanes.emitter import compiling
from fastq.runtime.lanes.slips import checked
from fastq.runtime.lanes.values import NUMBERS, Lanes, identity


class Table:
    """Declares one more [S, A] table of an agent, which starts at `fill`, or at the agent's `q0` if that is None."""

    def __init__(self, fill: float | None = 0.0) -> None:
        self.fill = None if fill is None else real_number("a table's fill", fill)

    def __repr__(self) -> str:
        return f"Table({self.fill})"


class Space:
    """The states and actions that index an agent's tables."""

    def __init__(self, n_states: Value, n_actions: int) -> None:
        self.n_states, self.n_actions = n_states, n_actions
        self.mask: TableView | None = None  # -inf at forbidden pairs, where the model has any
        self.on_write: Callable[[Value], None] | None = None  # hears of each value that a rule gives an allowed pair
        self._states, self._actions = set[Any](), set[Any]()

    def trust(self, state: Value = None, action: Value = None) -> None:
        """Spare these very values the check on their range."""
        if compiling():
            self._states.add(identity(state))
            self._actions.add(identity(action))

    def state(self, index: Value) -> Value:
        return index if isinstance(index, Lanes) and identity(index) in self._states else checked(index, self.n_states)

    def action(self, index: Value) -> Value:
        return (
            index if isinstance(index, Lanes) and identity(index) in self._actions else checked(index, self.n_actions)
        )

    def pair(self, key: Any) -> tuple[Value, Value]:
        if not isinstance(key, tuple) or len(key) != 2:
            raise TypeError("a table takes [state, action]; for a whole row there are max(state) and argmax(state)")
        return self.state(key[0]), self.action(key[1])


class TableView(Elementwise):
    """One agent's [S, A] table in each lane. Arithmetic on tables gives a view that is computed where it is read."""

    def __init__(self, space: Space) -> None:
        self.space, self.n_states, self.n_actions = space, space.n_states, space.n_actions

    def __iadd__(self, other: Any) -> NoReturn:
        raise TypeError("a table changes one entry at a time; loop over range(q.n_states) and range(q.n_actions)")

    __isub__ = __imul__ = __iadd__

    def __getitem__(self, key: Any) -> Value:
        return self.entry(*self.space.pair(key))

    def entry(self, state: Value, action: Value) -> Value:
        raise NotImplementedError

    def row(self, state: Value) -> Row:
        raise NotImplementedError

    def options(self, state: Value) -> Row:
        """The row, with -inf for each forbidden action."""
        state, mask = self.space.state(state), self.space.mask
        if mask is None or mask is self:
            return self.row(state)
        return Row.map(lambda x, m: where(m == -math.inf, m, x), self.row(state), mask.row(state))

    def max(self, state: Value) -> Value:
        """The largest value among the state's allowed actions."""
        return self.options(state).max()

    def argmax(self, state: Value) -> Value:
        """The first allowed action with the largest value."""
        action = self.options(state).argmax()
        self.space.trust(action=action)
        return action

    @classmethod
    def map(cls, function: Callable[..., Value], *operands: Any) -> "TableView":
        return _Computed(function, operands)


class _Computed(TableView):
    def __init__(self, function: Callable[..., Value], operands: tuple) -> None:
        super().__init__(operands[0].space)
        self.function, self.operands = function, operands

    def entry(self, state: Value, action: Value) -> Value:
        return self.function(*(x.entry(state, action) if isinstance(x, TableView) else x for x in self.operands))

    def row(self, state: Value) -> Row:
        return Row.map(self.function, *(x.row(state) if isinstance(x, TableView) else x for x in self.operands))


class StoredTable(TableView):
    """A table that lies in a flat array, from `base` on."""

    def __init__(self, space: Space, array: Any, base: Value, watched: bool = True) -> None:
        super().__init__(space)
        self.array, self.base = array, base
        self.watched = watched

    def _row_start(self, state: Value) -> Value:
        return self.base + state * self.n_actions

    def row(self, state: Value) -> Row:
        start = self._row_start(state)

        def read(first: Value, count: int) -> list[Value]:
            return columns(self.array, start, count, first)

        return remembered(
            self.array, ("row", identity(start)), lambda: stored_row(self.n_actions, read, self.array, start)
        )

    def entry(self, state: Value, action: Value) -> Value:
        start = self._row_start(state)
        row = remembered(self.array, ("row", identity(start)))
        return row.at(action) if row and self.n_actions <= 8 else self.array[start + action]

    def __setitem__(self, key: Any, value: Value) -> None:
        state, action = self.space.pair(key)
        if not isinstance(value, NUMBERS):
            raise TypeError(f"a table holds numbers, not {type(value).__name__}")
        value = written = cast(value, self.array.dtype)
        on_write = self.space.on_write if self.watched else None
        if self.space.mask is not None:  # what is forbidden stays so, whatever a rule writes
            is_forbidden = self.space.mask.entry(state, action) == -math.inf
            value = where(is_forbidden, self.entry(state, action), value)
            written = where(is_forbidden, 0, written) if on_write else written
        if on_write:
            on_write(written)
        self.array[self._row_start(state) + action] = value

    def or_else(self, other: "StoredTable", unless: Value) -> "StoredTable":
        if not isinstance(other, StoredTable):
            raise TypeError("where chooses between two numbers or between two tables")
        return StoredTable(self.space, self.array, where(unless, self.base, other.base))


class Slab:
    """One agent's stretch of a flat array, for the lists and models that built-in agents keep. Nothing is checked."""

    def __init__(self, array: Any, base: Value) -> None:
        self.array, self.base = array, base

    def __getitem__(self, index: Value) -> Value:
        return self.array[self.base + index]

    def __setitem__(self, index: Value, value: Value) -> None:
        self.array[self.base + index] = value

    def columns(self, start: Value, count: int) -> list[Value]:
        return columns(self.array, self.base + start, count)
