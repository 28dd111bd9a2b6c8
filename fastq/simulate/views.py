"""An agent's declared memory in a kernel: the arrays that hold it, and the views that its rule is given."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.memory import PAIRS, Component, Declared, Shape, axis_length, declarations
from fastq.compiler import Lanes, Number, TableView, cast
from fastq.compiler.arrays import Flat, tail
from fastq.compiler.masks import Variable, Variables
from fastq.compiler.ranked_rows import RANKS, RankedTable, Ranking
from fastq.compiler.stored_rows import Memory, storable
from fastq.compiler.tables import StoredTable
from fastq.compiler.values import within
from fastq.model.settings import with_attributes
from fastq.simulate.state_map import SLOTS, STATES, MappedTable, MapSpec, StateMap

MAX_ENTRIES = 2**31 - 1  # of one array in one call of a kernel, so that 32 bits index it
BY_PAIR = "tables"  # the array [1 + T, S, A] that holds `q` and then the other tables of reals by pair


def array_name(table: Declared) -> str:
    return BY_PAIR if table.is_by_pair else f"table {table.name}"


def field_name(scalar: Declared) -> str:
    """In an agent's record."""
    return f"scalar {scalar.name}"


def own_memory(
    arrays: Mapping[str, Flat], strides: Mapping[str, Number] | None, row: Number
) -> tuple[Mapping[str, Flat], Number]:
    """The arrays and the row to give `Views`.

    A GPU's thread has one lane, so its arrays can begin at its own row, and `MAX_ENTRIES` limits only that row.
    """
    if strides is None:
        return arrays, row
    return {name: tail(array, cast(row, np.int64) * strides[name]) for name, array in arrays.items()}, 0


class ScalarView(NamedTuple):
    """What `self.gain` reads and `self.gain = x` sets."""

    variable: Variable
    name: str
    watch: Callable[[Lanes], None] | None

    def read_scalar(self) -> Lanes:
        value = self.variable.get()
        return value if isinstance(value, Lanes) or value.dtype.kind == "f" else int(value)

    def assign_scalar(self, value: object) -> None:
        number = storable(value, self.variable.dtype, self.name)
        if self.watch and self.variable.dtype.kind == "f":
            self.watch(abs(number) < math.inf)
        self.variable.set(number)


class MemorySpec(NamedTuple):
    """What the views of an agent's memory depend on."""

    declared: tuple[Declared, ...]
    is_masked: bool  # some action is forbidden
    state_map: MapSpec | None = None  # with `max_states`. "S" then stands for the number of rows
    is_ranked: bool = False  # see compiler/ranked_rows.py
    has_turns: bool = False  # see `Component.only_with_turns`


class Views:
    """The memory of the agent in each lane. `hooks` is a `Memory` whose callbacks all its tables take over."""

    def __init__(
        self,
        arrays: Mapping[str, Flat],
        row: Number,
        sizes: Mapping[str, Number],
        record: Variables,
        spec: MemorySpec,
        hooks: Memory,
    ) -> None:
        self.arrays = arrays
        self.sizes = dict(sizes)
        self.row = cast(row, np.uint32)
        self.hooks = hooks
        self.has_turns = spec.has_turns
        self.pairs = sizes["S"], sizes["A"]
        n_pairs = cast(sizes["S"], np.uint32) * sizes["A"]
        self.rows = None
        if spec.state_map:
            slots = self.plain_table(SLOTS, sizes[SLOTS])
            self.rows = StateMap(slots, self.plain_table(STATES, sizes["S"]), record, spec.state_map)
        self.n_states = self.rows.n_states if self.rows else sizes["S"]

        by_pair = ["q", *(x.name for x in spec.declared if x.is_by_pair)]
        memory = self._memory(BY_PAIR, n_pairs * len(by_pair), hooks)
        self._marks = StoredTable(memory, 0, self.pairs, "q") if spec.is_masked else None
        self.marks = None if self._marks is None else self._mapped(self._marks, PAIRS)
        self.unwatched_q = self._mapped(StoredTable(Memory(memory.array, memory.start), 0, self.pairs, "q"), PAIRS)
        n_actions: Any = sizes["A"]
        self.ranking = Ranking(self.plain_table(RANKS, sizes["S"], 2), n_actions) if spec.is_ranked else None
        q = StoredTable(memory, 0, self.pairs, "q", self._marks)
        self.q = self._mapped(RankedTable(q, self.ranking) if self.ranking else q, PAIRS)
        self.by_name: dict[str, TableView | ScalarView] = {}
        for x in spec.declared:
            if x.is_by_pair:
                offset = n_pairs * by_pair.index(x.name, 1)
                self.by_name[x.name] = self._mapped(StoredTable(memory, offset, self.pairs, x.name, self._marks), PAIRS)
            elif x.shape:
                self.by_name[x.name] = self._mapped(self._table(x), x.shape)
            else:
                self.by_name[x.name] = ScalarView(record.variables[field_name(x)], x.name, hooks.watch)

    def _mapped(self, table: StoredTable, shape: Shape) -> TableView:
        by_state = tuple(axis == "S" for axis in shape)
        return MappedTable(table, by_state, self.rows) if self.rows and any(by_state) else table

    def _memory(self, name: str, n_entries: Number, hooks: Memory | None = None) -> Memory:
        array = self.arrays[name]
        memory = replace(hooks or Memory(array, 0), array=array, start=self.row * cast(n_entries, np.uint32))
        return memory if array.dtype.kind == "f" else replace(memory, watch=None)

    def _length(self, axis: str | int) -> Number:
        """Worked out once, so that an index that is known to be below it is known so for every table."""
        if isinstance(axis, str) and axis not in self.sizes:
            self.sizes[axis] = within(axis_length(axis, self.sizes), 1, MAX_ENTRIES)
        return self.sizes[axis] if isinstance(axis, str) else axis

    def _table(self, table: Declared) -> StoredTable:
        shape = tuple(map(self._length, table.shape))
        memory = self._memory(array_name(table), math.prod(shape), self.hooks)
        is_masked = table.shape == PAIRS
        return StoredTable(memory, 0, shape, table.name, self._marks if is_masked else None)

    def plain_table(self, name: str, *shape: Number) -> StoredTable:
        """One that the loop keeps for itself."""
        return StoredTable(self._memory(name, math.prod(shape)), 0, shape, name)

    def table_by_state(self, name: str, *shape: Number) -> TableView:
        """A plain table with a first axis for the state."""
        return self._mapped(self.plain_table(name, self.pairs[0], *shape), PAIRS[: 1 + len(shape)])

    def attributes(self, agent: Agent) -> tuple[TableView, dict[str, object]]:
        """The `q` that the agent's methods are given, and what stands for each of its declarations."""
        attributes = self._attributes(agent, agent, "")
        q: TableView = self.q
        for name, component in list(attributes.items()):
            if isinstance(component, Component) and component.of:
                table = q if component.of == "q" else attributes.get(component.of)
                if not isinstance(table, TableView):
                    raise TypeError(f"{name} is of {component.of!r}, which is no table of {type(agent).__name__}")
                vars(component)["table"] = table
                if component.of == "q":
                    q = component.view(table)
                else:
                    attributes[component.of] = component.view(table)
        return q, attributes

    def _attributes(self, owner: object, agent: Agent, prefix: str) -> dict[str, object]:
        attributes: dict[str, object] = dict.fromkeys(declarations(owner))
        for name, x in declarations(owner, agent, self.has_turns).items():
            if isinstance(x, Component):
                attributes[name] = with_attributes(x, self._attributes(x, agent, f"{prefix}{name}."))
            else:
                attributes[name] = self.by_name[prefix + name]
        return attributes
