"""Replacing eligibility traces, at a constant cost a step (after Wiering and Schmidhuber's fast online Q(λ), 1998).

Each step should add `change · e` to every pair's value and then shrink every trace e by γλ. Both are the same for all
pairs, so they are kept as two numbers, and no pair is touched:

    e = weight · fade        Q = stored + weight · owed

As `fade` shrinks the sum cancels ever more digits, so from time to time the pairs that have a trace are settled:
`stored` becomes Q again, and traces too faint to matter are dropped.
"""

from typing import Any, ClassVar

import numpy as np

from fastq.agents.base import Sizes, SteppingAgent
from fastq.agents.rows import Row
from fastq.agents.settings import Limit
from fastq.agents.tables import Slab, Table, TableView
from fastq.runtime.lanes import Value, any_lane, branching, by_lane, where

SETTLE_BELOW = {"float64": 2.0**-14, "float32": 2.0**-5}
NEGLIGIBLE = {"float64": 1e-12, "float32": 1e-6}


class TracingAgent(SteppingAgent):
    """An agent whose one-step rule, with `trace` (λ) above 0, also credits the pairs that led to the step."""

    trace: float = 0.0

    _limits: ClassVar = SteppingAgent._limits | {"trace": Limit(0, 1, fixed=True)}
    _off_at_zero: ClassVar = ("trace",)
    _off_policy: ClassVar = False

    def _tables(self) -> dict[str, Table]:
        return super()._tables() | ({"_weight": Table(0.0)} if self.trace else {})

    def _slabs(self, sizes: Sizes) -> dict[str, tuple[Any, int]]:
        return {"_traced": (np.int32, sizes.states * sizes.actions + 2)} if self.trace else {}

    def _notes(self, dtype: np.dtype) -> dict[str, Any]:
        return {"fade": dtype, "owed": dtype, "n_traced": np.int32} if self.trace else {}

    def _values(self, q: Any, notes: Any) -> Any:
        return q + vars(self)["_weight"] * notes["owed"] if "_weight" in vars(self) else q

    def _table_to_update(self, q: Any, step: Any) -> Any:
        if self.trace is None:
            return q
        table, cut = TracedTable(self, q, step._learner), step.first
        if self._off_policy:
            cut |= table[step.state, step.action] < table.max(step.state)
        table.fade(where(cut, 0, self.gamma * self.trace))  # type: ignore[operator]
        return table


class TracedTable(TableView):
    """A table on which a change to one pair also reaches every pair that has a trace."""

    def __init__(self, agent: Any, stored: Any, learner: Any) -> None:
        super().__init__(stored.space)
        self.agent, self.stored, self.weight = agent, stored, agent._weight
        self.traced = agent._traced  # the pairs with a trace, from place 1 on; `_settle` leaves their count at 0
        self.notes, self.distinct, self.dtype = learner.me, learner.distinct, learner.dtype.name

    def entry(self, state: Value, action: Value) -> Value:
        return self.agent._values(self.stored, self.notes).entry(state, action)

    def row(self, state: Value) -> Row:
        return self.agent._values(self.stored, self.notes).row(state)

    def __setitem__(self, key: Any, value: Value) -> None:
        notes, (state, action) = self.notes, self.space.pair(key)
        had_none, weight = self.weight[key] == 0, 1 / notes.fade
        notes.owed += (value - self[key]) * notes.fade
        self.weight[key] = weight
        is_new = had_none & (self.weight[key] != 0)  # a forbidden pair takes no trace
        self.traced[notes.n_traced + 1] = state * self.n_actions + action
        notes.n_traced = where(is_new, notes.n_traced + 1, notes.n_traced)
        self.stored[key] = value - weight * notes.owed

    @branching
    def fade(self, factor: Value) -> None:
        notes = self.notes
        notes.fade *= factor
        due = notes.fade < SETTLE_BELOW[self.dtype]
        if any_lane(due):
            stored, weight, traced, only = self.stored.base, self.weight.base, self.traced.base, due & self.distinct
            by_lane(self._settle, stored, weight, traced, notes.n_traced, notes.fade, notes.owed, only=only)
            notes.n_traced = where(due, self.traced[0], notes.n_traced)
            notes.fade, notes.owed = where(due, 1, notes.fade), where(due, 0, notes.owed)

    @branching
    def _settle(
        self, stored_at: Value, weight_at: Value, traced_at: Value, count: Value, fade: Value, owed: Value
    ) -> None:
        stored, weight = Slab(self.stored.array, stored_at), Slab(self.weight.array, weight_at)
        traced, kept = Slab(self.traced.array, traced_at), 0
        for place in range(1, count + 1):
            pair = traced[place]
            old = weight[pair]
            stored[pair] += old * owed
            matters = old * fade > NEGLIGIBLE[self.dtype]
            weight[pair] = where(matters, old * fade, 0)
            traced[kept + 1] = pair
            kept += matters
        traced[0] = kept
