"""Eligibility traces, at a constant cost a step (after Wiering and Schmidhuber's fast online Q(λ), 1998).

Each step should add `change · e` to every entry and then shrink every trace e by γλ. Both are the same for all entries,
so they are kept as two numbers, and no entry is touched:

    e = weight · fade        value = stored + weight · owed

As `fade` shrinks the sum cancels ever more digits, so from time to time the entries that have a trace are settled:
`stored` becomes the value again, and traces too faint to matter are dropped.
"""

import numpy as np

from fastq.agents.memory import Component, Scalar, Table
from fastq.compiler import Number, TableView, one_at_a_time

SETTLE_BELOW = {"float64": 2.0**-14, "float32": 2.0**-5}
NEGLIGIBLE = {"float64": 1e-12, "float32": 1e-6}


class Traces(Component):
    """A trace for each entry of the table named `of`, whose shape is `shape`: "S" or ("S", "A").

    A visit sets an entry's trace to 1, or with `accumulating` adds 1 to it. See `Component` for `when` and
    `reuses_gamma`. A rule that decays its traces by `step.previous_discount`, and not by `self.gamma`, can set the
    latter to False, and so play games in which it waits unevenly for its turns.

    >>> class NaiveQLambda(fq.Agent):
    ...     traces = fq.Traces(reuses_gamma=False)
    ...
    ...     def update(self, q, step):
    ...         self.traces.decay(0 if step.first else step.previous_discount * 0.8)
    ...         error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
    ...         self.traces.add((step.state, step.action), 0.1 * error)
    >>> result = fq.train(fq.envs.farm(), NaiveQLambda(), steps=100)
    """

    fade = Scalar(1.0)
    owed = Scalar()
    count = Scalar(dtype=np.int32)

    def __init__(
        self,
        of: str = "q",
        *,
        shape: str | tuple[str, ...] = ("S", "A"),
        accumulating: bool = False,
        when: str | None = None,
        reuses_gamma: bool = True,
    ) -> None:
        self.of = of
        self.when = when
        self.reuses_gamma = reuses_gamma
        self.accumulating = accumulating
        self.weight = Table(shape=shape)
        self.traced = Table(shape="*".join(map(str, self.weight.shape)) + "+1", dtype=np.int32)  # flat places

    def view(self, table: TableView) -> TableView:
        return table.plus(self.weight, lambda: self.owed)

    def decay(self, factor: Number) -> None:
        """Multiply every trace by `factor`: γλ as a step begins, or 0 to clear them."""
        self.fade *= factor
        if self.fade < SETTLE_BELOW[self.fade.dtype.name]:
            self._settle()

    def add(self, index: Number | tuple[Number, Number], change: Number) -> None:
        """Visit the entry at `index`, and then add `change` times its trace to every entry."""
        old_weight = self.weight[index]
        weight = old_weight + 1 / self.fade if self.accumulating else 1 / self.fade
        old = self.table[index] + old_weight * self.owed
        new = old + (change * weight * self.fade if self.accumulating else change)
        self.owed += (change if self.accumulating else new - old) * self.fade
        self.weight[index] = weight
        self.traced[self.count] = self.weight.flat_index(index)
        self.count += old_weight == 0 and self.weight[index] != 0  # a forbidden pair takes no trace
        self.table[index] = new - weight * self.owed

    @one_at_a_time
    def _settle(self) -> None:
        stored = self.table.flat
        weights = self.weight.flat
        fade = self.fade
        owed = self.owed
        kept = 0
        for place in range(self.count):
            entry = self.traced[place]
            weight = weights[entry]
            stored[entry] += weight * owed
            matters = weight * fade > NEGLIGIBLE[fade.dtype.name]
            weights[entry] = weight * fade if matters else 0
            self.traced[kept] = entry
            kept += matters
        self.count = kept
        self.fade = 1
        self.owed = 0
