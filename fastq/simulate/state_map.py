"""Tables with rows only for the states that an agent has met. Its rule still indexes them by true state numbers."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastq.compiler import Lanes, Number, Row, TableView, branching, cast, minimum, one_at_a_time, require, where
from fastq.compiler.arrays import columns
from fastq.compiler.errors import checked_index
from fastq.compiler.lanes import Region, compiling, emitter
from fastq.compiler.masks import Variables
from fastq.compiler.tables import Indices, StoredTable
from fastq.compiler.values import index_below, key_of, spread, width_of, within

SLOTS, STATES = "map slots", "map states"  # the names of its arrays
# In the record: the rows given out, that of the present state, and the slots in use less 1.
FIELDS = {"map count": "int32", "map row": "int32", "map mask": "int32"}
FEWEST_SLOTS = 64


class MapSpec(NamedTuple):
    """What the code of a map depends on."""

    n_states: int
    is_exact: bool  # a state and a row fit in one slot

    @classmethod
    def of(cls, n_states: int, max_states: int) -> "MapSpec":
        return cls(n_states, n_states <= 2**40 and max_states < 2**23)

    @property
    def row_bits(self) -> int:
        return min(32, 63 - (self.n_states - 1).bit_length()) if self.is_exact else 32


def n_slots(max_states: int) -> int:
    return max(FEWEST_SLOTS, 1 << (2 * max_states - 1).bit_length())


class StateMap:
    """Each agent's hash table from states to rows, with open addressing. Rows are given out in order.

    A slot holds a *tag* and then a row + 1, or 0 if it is free. The tag is the state if that fits, and else part of its
    hash. `states` holds each row's state. The slots in use double when half are taken, so they stay in the cache.
    """

    def __init__(self, slots: StoredTable, states: StoredTable, me: Variables, spec: MapSpec) -> None:
        self.slots = slots
        self.states = states
        self.me = me
        self.spec = spec
        self.n_states = spec.n_states
        self.may_add = True
        self.on_new_row: list[Callable[[Lanes], None]] = []  # each is given the state
        self._state_of: dict[Hashable, Number] = {}
        self._rows: dict[Hashable, tuple[Lanes | None, Region | None]] = {}  # that have been found, and where
        self._in_hand: dict[Hashable, Lanes] = {}  # the row of a state that is being added

    @property
    def count(self) -> Lanes:
        return minimum(self.me["map count"], self.states.shape[0])

    def freeze(self) -> None:
        """From now on a state that has no row is an error."""
        self.may_add = False

    def state_at(self, row: Number) -> Lanes:
        """The state of a row that has been given out."""
        return checked_index(self.states[row], self.n_states, "a state is out of range")

    def state_behind(self, index: Number | None) -> Number | None:
        """The state that was put through the map to give this index, if any was."""
        return self._state_of.get(key_of(index), index)

    def row_of(self, state: Number) -> Lanes:
        """A state that has no row yet is given the next."""
        if key_of(state) in self._in_hand:
            return self._in_hand[key_of(state)]
        row, region = self._rows.get(key_of(state), (None, None))
        if row is None or region is None or not region.is_open:  # else it was found for all the lanes that are here
            row = self._look_up(state)
            self._keep(state, row)
        return row

    def know(self, state: Lanes, row: Lanes) -> None:
        """Spare the search for a state whose row has been kept in the record."""
        self._keep(state, self._row_in(row + 1))

    def _keep(self, state: Number, row: Lanes) -> None:
        self._state_of[key_of(row)] = state
        if compiling():
            self._rows[key_of(state)] = row, emitter().region

    def _look_up(self, state: Number) -> Lanes:
        return index_below(self._find(state, *self._hashed(state)), self.states.shape[0])

    def _hashed(self, state: Number) -> tuple[Lanes, Lanes]:
        """Its first slot, which is even, and its tag."""
        wide = spread(state, width_of(state), np.int64)
        mixed = cast(wide, np.uint64) * 0x9E3779B97F4A7C15
        mixed = (mixed ^ (mixed >> 32)) * 0xBF58476D1CE4E5B9
        first = self._wrapped(cast(mixed >> 32, np.uint32) & 0xFFFFFFFE)
        return first, wide if self.spec.is_exact else cast((mixed >> 1) & (2**31 - 1), np.int64)

    def _wrapped(self, place: Number) -> Lanes:
        n_slots = self.slots.shape[0]
        in_use = (cast(self.me["map mask"], np.uint32) | FEWEST_SLOTS - 1) & cast(n_slots - 1, np.uint32)
        return index_below(cast(place, np.uint32) & in_use, n_slots)

    def _row_in(self, slot: Lanes) -> Lanes:
        """Any row, if the slot is free or damaged."""
        row = (cast(slot, np.uint32) & (1 << self.spec.row_bits) - 1) - 1
        return index_below(minimum(row, cast(self.states.shape[0] - 1, np.uint32)), self.states.shape[0])

    def _holds(self, slot: Lanes, tag: Lanes, state: Number) -> Lanes:
        is_likely = (slot >> self.spec.row_bits == tag) & (slot != 0)
        if self.spec.is_exact:
            return is_likely
        row = index_below(where(is_likely, self._row_in(slot), 0), self.states.shape[0])  # no miss for another's row
        return is_likely & (self.states[row] == state)

    @branching
    def _find(self, state: Number, first: Lanes, tag: Lanes) -> Lanes:
        """The lanes try their first two slots side by side, so that their cache misses overlap."""
        memory = self.slots.memory
        one, other = columns(memory.array, memory.start + cast(first, np.uint32), 2)
        slot = where(one >> self.spec.row_bits == tag, one, other)
        row = self._row_in(slot)
        if not self._holds(slot, tag, state):
            count = self.me["map count"]
            row = self._search(state, first, tag)
            if self.on_new_row and self.me["map count"] != count:
                self._announce(state, index_below(row, self.states.shape[0]))
        return row

    @one_at_a_time
    @branching
    def _search(self, state: Number, first: Lanes, tag: Lanes) -> Lanes:
        place = self._place_for(state, first, tag)
        slot = self.slots[place]
        return self._add(state, place, tag) if slot == 0 else self._row_in(slot)

    @branching
    def _place_for(self, state: Number, place: Lanes, tag: Lanes) -> Lanes:
        """The slot that holds the state, or else the free one where it belongs."""
        for _ in range(self.slots.shape[0]):
            slot = self.slots[self._wrapped(place)]
            if slot == 0 or self._holds(slot, tag, state):
                break
            place += 1
        return self._wrapped(place)

    @branching
    def _add(self, state: Number, place: Lanes, tag: Lanes) -> Lanes:
        most = self.states.shape[0]
        count = self.me["map count"]
        has_room = (count < most) & self.may_add
        if self.may_add:
            require(has_room, "an agent has met more than max_states={} states; give a larger one", most)
        else:
            require(has_room, "the rule reads the state {}, which the agent has not met", state)
        row = index_below(where(has_room, count, 0), most)
        if has_room:
            self.slots[place] = tag << self.spec.row_bits | row + 1
            self.states[row] = state
            self.me["map count"] = count + 1
            if 2 * count > self._wrapped(-1):
                self._grow()
        return row

    @branching
    def _grow(self) -> None:
        for place in range(self._wrapped(-1) + 1):
            self.slots[index_below(place, self.slots.shape[0])] = 0
        self.me["map mask"] = 2 * self._wrapped(-1) + 1
        for row in range(self.count):
            state = self.states[row]
            first, tag = self._hashed(state)
            self.slots[self._place_for(state, first, tag)] = tag << self.spec.row_bits | row + 1

    def _announce(self, state: Lanes, row: Lanes) -> None:
        self._in_hand[key_of(state)] = row
        self._state_of[key_of(row)] = state
        try:
            for listener in self.on_new_row:
                listener(state)
        finally:
            del self._in_hand[key_of(state)]


class MappedTable(TableView):
    """`stored`, with the index along each axis in `by_state` put through the map."""

    varying = ("stored",)

    def __init__(self, stored: TableView, by_state: tuple[bool, ...], rows: StateMap) -> None:
        self.stored = stored
        self.by_state = by_state
        self.rows = rows
        self.name = stored.name
        self.shape = tuple(rows.n_states if x else size for x, size in zip(by_state, stored.shape, strict=True))

    def _translated(self, indices: Indices) -> Indices:
        return tuple(self.rows.row_of(i) if x else i for i, x in zip(indices, self.by_state, strict=False))

    def _to_row(self, indices: Indices) -> Indices:
        if self.by_state[-1]:
            self._refuse("a row over every state")
        return self._translated(indices)

    def _refuse(self, what: str) -> NoReturn:
        raise TypeError(f"with max_states, {self.name} holds only the states that were met, so there is no {what[2:]}")

    def entry(self, indices: Indices) -> Lanes:
        return self.stored.entry(self._translated(indices))

    def row(self, indices: Indices) -> Row:
        return self.stored.row(self._to_row(indices))

    def write(self, indices: Indices, value: object) -> None:
        self.stored.write(self._translated(indices), value)

    def write_row(self, indices: Indices, value: object) -> None:
        self.stored.write_row(self._to_row(indices), value)

    def part(self, indices: Indices) -> TableView:
        return MappedTable(self.stored.part(self._translated(indices)), self.by_state[len(indices) :], self.rows)

    @property
    def _n_entries(self) -> Any:
        if any(isinstance(size, Lanes) for size in self.shape) or math.prod(self.shape) > 2**63:
            self._refuse("a flat view of it")
        return math.prod(self.shape)

    def flat_index(self, key: Any) -> Lanes:
        place: Number = 0
        for index, size in zip(self._checked(key), self.shape, strict=True):
            place = place * size + index
        return index_below(place, self._n_entries)

    @property
    def flat(self) -> TableView:
        return _FlatTable(self)


class _FlatTable(TableView):
    """The entries of a mapped table by their true places, row after row."""

    varying = ("table",)

    def __init__(self, table: MappedTable) -> None:
        self.table = table
        self.name = table.name
        self.shape = (table._n_entries,)

    def _unravelled(self, indices: Indices) -> Indices:
        rest = within(indices[0], 0, self.shape[0] - 1)
        parts = []
        for size in reversed(self.table.shape[1:]):
            parts.append(rest % size)
            rest = rest // size
        return rest, *reversed(parts)

    def entry(self, indices: Indices) -> Lanes:
        return self.table.entry(self._unravelled(indices))

    def row(self, indices: Indices) -> Row:
        self.table._refuse("a row over every state")

    def write(self, indices: Indices, value: object) -> None:
        self.table.write(self._unravelled(indices), value)
