"""The agents that are in the lanes: where each stands, what it has earned, and the points of its curves."""

from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.step import Outcome
from fastq.runtime.lanes import (
    Record,
    Value,
    Variables,
    across,
    any_lane,
    branching,
    by_lane,
    cast,
    maximum,
    minimum,
    where,
)
from fastq.simulate.learner import Learner, Rule
from fastq.simulate.scheduler import NOBODY, Seats
from fastq.simulate.world import Physics, World

UNSTARTED = -1  # in place of a state
UNFINISHED, BAD_INDEX_LINE, STUCK = range(3)  # the places of the kernel's `status`
SUBOPTIMAL, OPTIMAL, NO_CHOICE = range(3)  # what optimal_action makes of a pair; in the last, all of its state's tie


class Program(NamedTuple):
    """All that a training kernel's code depends on."""

    rule: Rule
    physics: Physics
    state: tuple[tuple[str, str], ...]  # the fields of each agent's record, with their types in the kernel
    settings: tuple[tuple[str, str], ...]
    history: tuple[str, ...]  # the fields of a point on the curves
    by_episodes: bool
    n_counted: int  # pairs whose visits are a curve
    logs: bool  # every step is written down
    width: int
    may_diverge: bool  # every value written to a table is checked


class Run:
    """The seated agents, with their worlds and their accounts."""

    def __init__(self, agent: Agent, program: Program, given: dict, seats: Seats) -> None:
        self.program, self.given, busy = program, given, seats.now.agent != NOBODY
        self.row = where(busy, seats.now.agent, across(maximum, seats.now.agent))
        self.me = me = Record(given["state"], self.row, dict(program.state))
        self.settings = Record(given["settings"], self.row, dict(program.settings))
        self.learner = Learner(agent, program.rule, given, self.row, me, self.settings, busy)
        if program.may_diverge:
            self.learner.space.on_write = self._check_value
        self.world = World(program.physics, given, self.row, self.settings["which model"])
        self.counted = [given[f"counted {i}"][self.world.model] for i in range(program.n_counted)]
        self.next = Variables(mark=self._mark())
        me.state, me.seen = self.world.restart(me.state == UNSTARTED, me.state, me.seen)

    def _check_value(self, value: Value) -> None:
        """A total of NaN marks an agent that has diverged."""
        self.me.total = where(abs(value) < np.inf, self.me.total, np.nan)

    def _mark(self) -> Value:
        return self.me.origin + self.given["marks"][self.me.point]

    def _last_step(self) -> Value:
        return minimum(self.settings["last step"], self.me.began + self.given["longest episode"])

    def unfinished(self) -> Value:
        return (self.me.point < self.given["points"]) & (self.me.t < self._last_step())

    def steps_to_next_stop(self) -> Value:
        stop = self._last_step() if self.program.by_episodes else minimum(self._last_step(), self.next.mark)
        return across(minimum, stop - self.me.t)

    def count(self, state: Value, action: Value, seen: Value, outcome: Outcome) -> None:
        me, given, over = self.me, self.given, outcome.terminated | outcome.truncated
        if self.program.logs:
            for name, value in {"state": state, "action": action, "seen": seen, **outcome._asdict()}.items():
                given["log " + name][me.t] = value
        if "optimal" in self.program.history:
            verdict = given["verdicts"][self.world.pair(state, action)]
            me.judged = _one_more(me.judged, verdict != NO_CHOICE)
            me.optimal = _one_more(me.optimal, verdict == OPTIMAL)
        for i, pair in enumerate(self.counted):
            taken = state * self.program.rule.n_actions + action == pair
            me[f"visits {i}"] = _one_more(me[f"visits {i}"], taken)
        me.t += 1
        me.total += outcome.reward
        me.episodes, me.cutoffs = _one_more(me.episodes, over), _one_more(me.cutoffs, outcome.truncated)
        me.began = where(over, me.t, me.began)
        # A window has sums of its own, as a difference of two totals would lose small rewards after large ones.
        earned = me.open_reward + outcome.reward
        me.closed_reward = where(over, me.closed_reward + earned, me.closed_reward)
        me.open_reward = where(over, 0, earned)

    @branching
    def record(self) -> Value:
        """Add a point to the history of each agent that has reached its mark. Says whether it was the last for any."""
        me, finished = self.me, np.False_
        due = (me.episodes if self.program.by_episodes else me.t) >= self.next.mark
        if any_lane(due):
            self._write_points(due)
            self._begin_windows(due)
            me.point = _one_more(me.point, due)
            self.next.mark = self._mark()
            finished = any_lane(me.point >= self.given["points"])
        return finished

    def _write_points(self, due: Value) -> None:
        me, given, fields = self.me, self.given, self.program.history
        derived = {
            "window_reward": me.dropped_reward + me.closed_reward + me.open_reward,
            "window_returns": me.carried_reward + me.closed_reward,  # means nothing if no episode ended
            "lengths": me.began - me.dropped_steps,
        }
        values = {
            i: derived[name] if name in derived else me[name]
            for i, name in enumerate(fields)
            if name in derived or name in dict(self.program.state)
        }

        def write(row: Value, point: Value, *numbers: Value) -> None:
            first = (cast(row, np.int64) * given["history points"] + point) * len(fields)
            for i, number in zip(values, numbers, strict=True):
                given["history"][first + i] = number

        by_lane(write, self.row, me.point, *values.values(), only=due)

    def _begin_windows(self, due: Value) -> None:
        me = self.me
        carried = where(me.episodes > me.earlier_episodes, 0, me.carried_reward) + me.open_reward
        me.carried_reward = where(due, carried, me.carried_reward)
        me.earlier_episodes = where(due, me.episodes, me.earlier_episodes)
        for name in "open_reward", "closed_reward", "dropped_reward":
            me[name] = where(due, 0, me[name])

    @branching
    def put_back(self) -> None:
        self.me.put_back()
        self.learner.stream.put_back()
        self.world.put_back()
        if any_lane(self.me.t - self.me.began >= self.given["longest episode"]):
            self.given["status"][STUCK] = 1


def _one_more(count: Any, condition: Value) -> Value:
    return where(condition, count + 1, count)
