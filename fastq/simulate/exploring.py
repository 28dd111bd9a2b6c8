"""Applying an agent's exploration strategy to a row of values."""

import math
from typing import NamedTuple

from fastq.agents.exploration import Choice, Exploration
from fastq.compiler import Lanes, Row, cast, maximum, minimum, require, run, where
from fastq.compiler.control_flow import run_and_check
from fastq.compiler.origins import is_users
from fastq.compiler.rows import as_row
from fastq.compiler.values import index_below


class Explorer(NamedTuple):
    """A strategy, with its settings read for one choice. `marks` holds -inf at each forbidden action, if any is."""

    strategy: Exploration
    choice: Choice
    marks: Row | None

    def on(self, values: Row, is_doubtful: bool) -> "Explorer":
        """Choosing by these values. They are doubtful if a user has worked them out, and so need not be finite."""
        values = self.options(values)
        if is_doubtful:
            lowest = self.choice.lowest
            require((values == values).all(), "one of the values to explore on is NaN, in state {}", self.choice.state)
            floor = cast(where(values.max() == -math.inf, lowest, -math.inf), self.choice.dtype)
            values = self.options(maximum(minimum(values, -lowest), floor))
        allows_all = self.marks is None and values.is_stored
        return self._replace(choice=self.choice._replace(values=values, allows_all=allows_all))

    def options(self, row: Row) -> Row:
        """The row with -inf for each action that is forbidden."""
        if self.marks is None:
            return row
        if row.marks is not None and row.marks.identity() == self.marks.identity():
            return row.allowed(-math.inf)
        return where(self.marks == -math.inf, -math.inf, row.unmarked())

    def choose(self, word: Lanes) -> Lanes:
        if is_users(type(self.strategy).weights):
            return self._weights().pick(word)
        return index_below(run(self.strategy.choose, self.choice, word), len(self.choice.values))

    def expected(self, values: Row) -> Lanes:
        if is_users(type(self.strategy).weights):
            return values.mean(self._weights())
        return run(self.strategy.expected, self.choice, values)

    def _weights(self) -> Row:
        """Those of a user's strategy, checked."""
        values = self.choice.values

        def check(returned: object) -> Row:
            weights = as_row(returned)
            if len(weights) != len(values):
                raise TypeError(f"weights returned {len(weights)} numbers for {len(values)} actions")
            weights = where(values == -math.inf, False, weights.allowed(False))
            total = weights.sum()
            least = weights.min()
            require(least >= 0, "one of the weights is {}", least)
            require((total > 0) & (total < math.inf), "the weights of the allowed actions sum to {}", total)
            return weights

        return run_and_check(check, self.strategy.weights, self.choice)
