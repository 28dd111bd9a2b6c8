"""Value iteration without a discount: for the time limit if there is one, and otherwise for the average reward."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastq.agents.counts import Counts
from fastq.agents.memory import Component, Scalar, Table
from fastq.agents.step import Now, Step
from fastq.compiler import Number, Row, TableView, maximum, minimum, sqrt

STEP_SIZE = 0.9  # below 1, so that sweeps of a periodic model converge


class NextValues(NamedTuple):
    """What each outcome of a step is worth.

    `v` has each next state's value, `at_end` that of terminating, and `best` the largest of them all.

    >>> def optimistic_backup(state, action, after: fq.NextValues):
    ...     return 1.0 + after.best
    """

    v: TableView  # of each next state
    at_end: Number  # of terminating: 0 with a time limit, and otherwise the mean over the starts that have been seen
    best: Number  # the largest of them all


Backup = Callable[[Number, Number, NextValues], Number]


def _always(state: Number) -> bool:
    return True


class UndiscountedPlanner(Component):
    """Plans on any model that a function `backup(state, action, next_values)` describes, which gives a pair's value.

    An agent calls `begin_episode` and `update` from its own, and acts on `values`.

    >>> class MeanModel(fq.Agent):
    ...     seen = fq.Counts()
    ...     planner = fq.UndiscountedPlanner()
    ...
    ...     def begin_episode(self, q, now):
    ...         self.planner.begin_episode(now)
    ...
    ...     def act(self, q, now):
    ...         if self.planner.is_due(now):
    ...             self.planner.solve(q, now, self.seen, self.backup, tolerance=0.1)
    ...         return now.explore(self.planner.values(q, now))
    ...
    ...     def update(self, q, step):
    ...         self.seen.add(step)
    ...         self.planner.update(self.seen, step)
    ...
    ...     def backup(self, state, action, after):
    ...         value = self.seen.rewards[state, action]
    ...         for place in self.seen.places(state, action):
    ...             next_state, terminated, count = self.seen.outcome(place)
    ...             ahead = after.at_end if terminated else after.v[next_state]
    ...             value += ahead * count / self.seen.tries[state, action]
    ...         return value
    >>> result = fq.train(fq.envs.farm().replace(time_limit=5), MeanModel(), episodes=5)
    """

    v = Table(shape="S", dtype=np.float64)
    new_v = Table(shape="S", dtype=np.float64)
    by_time = Table(shape=("H", "S", "A"))
    starts = Table(shape="S", dtype=np.float64)
    due_at = Table(shape="S*A", dtype=np.float64)  # twice each pair's tries at the last plan
    has_doubled = Scalar(dtype=np.int32)
    horizon = Scalar(-1, dtype=int)  # of the last plan; 0 for the average reward

    def begin_episode(self, now: Now) -> None:
        """Count `now.state` as a start, to which a step that terminates leads under the average reward."""
        if now.time_limit is None:
            self.starts[now.state] += 1

    def update(self, counts: Counts, step: Step) -> None:
        """Call it after `counts.add(step)`."""
        pair = step.state, step.action
        self.has_doubled |= counts.tries[pair] >= self.due_at[counts.tries.flat_index(pair)]

    def is_due(self, now: Now) -> Number:
        """Whether a pair's tries have doubled since the last plan. With a time limit, it waits for the next episode."""
        if now.time_limit is None:
            return (self.has_doubled != 0) | (self.horizon != 0)
        return (now.h == 0) & ((self.has_doubled != 0) | (self.horizon != now.time_limit))

    def values(self, q: TableView, now: Now) -> Row:
        """The value of each action at this moment."""
        return q[now.state] if now.time_limit is None else self.by_time[now.h, now.state]

    def solve(
        self,
        q: TableView,
        now: Now,
        counts: Counts,
        backup: Backup,
        tolerance: Number,
        includes: Callable[[Number], Number] = _always,
    ) -> None:
        """With a time limit, `q` gets the values of an episode's first step. Otherwise it gets relative values.

        The policy's average reward is then within `tolerance` of the best, among the states that `includes` holds for,
        which must lead to no others.
        """
        for state in range(q.n_states):
            self.v[state] = 0
            for action in range(q.n_actions):
                self.due_at[counts.tries.flat_index((state, action))] = 2 * counts.tries[state, action]
        self.has_doubled = 0
        if now.time_limit is None:
            self.horizon = 0
            self._relative_value_iteration(q, now, backup, tolerance, includes)
        else:
            self.horizon = now.time_limit
            self._backward_induction(q, now.time_limit, backup)

    def _backward_induction(self, q: TableView, horizon: Number, backup: Backup) -> None:
        best = np.float64(0)
        for h in range(int(horizon) - 1, -1, -1):
            after = NextValues(self.v, 0.0, best)
            for state in range(q.n_states):
                self.new_v[state] = _back_up(q, state, backup, after, self.by_time[h, state])
            self.v[:] = self.new_v[:]
            best = maximum(self.v.max(), 0)
        for state in range(q.n_states):
            q[state] = self.by_time[0, state]

    def _relative_value_iteration(
        self, q: TableView, now: Now, backup: Backup, tolerance: Number, includes: Callable[[Number], Number]
    ) -> None:
        """Where states differ in their best average reward, the last sweep's long horizon stands in for it."""
        n_starts = self.starts.sum()
        for _ in range(1000 + 10 * q.n_states + int(sqrt(now.t))):
            after = NextValues(self.v, (self.starts * self.v).sum() / n_starts, 0.0)
            least = math.inf
            most = best = -math.inf
            for state in range(q.n_states):
                gain = _back_up(q, state, backup, after, q[state]) - self.v[state]
                new = self.new_v[state] = self.v[state] + STEP_SIZE * gain
                if includes(state):
                    least = minimum(least, gain)
                    most = maximum(most, gain)
                    best = maximum(best, new)
            self.v[:] = self.new_v - best
            if not most - least > tolerance:
                break
        for state in range(q.n_states):  # no value is above 0, where an action that a new world allows will start
            q[state] -= most


def _back_up(q: TableView, state: Number, backup: Backup, after: NextValues, values: Row) -> Number:
    """Write each action's value to `values`, and give the best of those that are allowed."""
    best = -math.inf
    for action in range(q.n_actions):
        value = values[action] = backup(state, action, after)
        best = maximum(best, -math.inf if q[state, action] == -math.inf else value)
    return best
