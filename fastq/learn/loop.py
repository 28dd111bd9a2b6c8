"""The training loop. Every agent, way of exploring and device runs this one."""

from typing import Any, NamedTuple

import numpy as np

from fastq.learn.agent import Agent
from fastq.learn.learner import Learner, Outcome, Rule
from fastq.learn.world import Physics, World
from fastq.runtime.lanes import (
    Record,
    Value,
    Variables,
    across,
    all_lanes,
    any_lane,
    branching,
    by_lane,
    cast,
    maximum,
    minimum,
    spread,
    where,
)
from fastq.runtime.lanes.slips import watch_indices

NOBODY = UNSTARTED = -1
UNFINISHED, BAD_INDEX_LINE, STUCK = range(3)  # the places of the kernel's `status`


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


def take_step(run: "Run") -> None:
    """One step of every lane's agent."""
    me, learner, world = run.me, run.learner, run.world
    state, seen = me.state, me.seen if world.physics.observations else me.state

    action = learner.act(seen)
    next_state, reward, terminated = world.step(state, action)
    next_seen = world.observe(next_state)
    truncated = ~terminated & (me.t + 1 - me.began >= run.settings["time limit"])
    learner.learn(seen, action, Outcome(next_seen, reward, terminated, truncated))

    run.count(state, action, seen, Outcome(next_state, reward, terminated, truncated))
    me.state, me.seen = world.restart(terminated | truncated, next_state, next_seen)


@branching
def train_agents(agent: Agent, program: Program, given: dict, first: Value, stop: Value) -> None:
    """Run the agents in range(first, stop) until all have finished, or the lanes have taken `budget` steps."""
    faults, seats, budget = watch_indices(), Seats(first, stop, program.width), given["budget"]
    while budget > 0 and seats.fill():
        run = Run(agent, program, given, seats)
        while budget > 0 and all_lanes(run.unfinished()):
            for _ in range(minimum(budget, run.steps_to_next_stop())):
                take_step(run)
                budget -= 1
                if program.by_episodes and run.record():
                    break
            if not program.by_episodes:
                run.record()
        run.put_back()
        seats.vacate(~run.unfinished())
    if budget <= 0:
        given["status"][UNFINISHED] = 1
    if faults.line != 0:
        given["status"][BAD_INDEX_LINE] = faults.line


class Seats:
    """Which agent is in each lane. One that finishes gives its lane to the next in line.

    When the line is empty, idle lanes repeat a busy lane's agent. They compute and store the very same numbers, which
    does no harm and spares every operation a mask.
    """

    def __init__(self, first: Value, stop: Value, width: int) -> None:
        self.stop, self.now = stop, Variables(next=cast(first, np.int32), agent=spread(np.int32(NOBODY), width))

    def fill(self) -> Value:
        """Seat agents in the free lanes, and say whether any lane is busy."""
        (self.now.agent,) = by_lane(self._seat, self.now.agent)
        return any_lane(self.now.agent != NOBODY)

    def _seat(self, agent: Value) -> tuple[Value]:
        takes, candidate = (agent == NOBODY) & (self.now.next < self.stop), self.now.next
        self.now.next = where(takes, candidate + 1, candidate)
        return (where(takes, candidate, agent),)

    def vacate(self, finished: Value) -> None:
        self.now.agent = where(finished, NOBODY, self.now.agent)


class Run:
    """The seated agents, with their worlds and their accounts."""

    def __init__(self, agent: Agent, program: Program, given: dict, seats: Seats) -> None:
        busy = seats.now.agent != NOBODY
        self.program, self.given, self.row = (
            program,
            given,
            where(busy, seats.now.agent, across(maximum, seats.now.agent)),
        )
        self.me = me = Record(given["state"], self.row, dict(program.state))
        self.settings = Record(given["settings"], self.row, dict(program.settings))
        self.learner = Learner(agent, program.rule, given, self.row, me, self.settings, busy)
        self.world = World(program.physics, given, self.row, self.settings["which model"])
        self.next = Variables(mark=self._mark())
        me.state, me.seen = self.world.restart(me.state == UNSTARTED, me.state, me.seen)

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
            me.optimal += given["optimal"][self.world.pair(state, action)]
        for i in range(self.program.n_counted):
            taken = state * self.program.rule.n_actions + action == given[f"counted {i}"]
            me[f"visits {i}"] = _one_more(me[f"visits {i}"], taken)
        me.t += 1
        me.total += outcome.reward
        me.episodes, me.cutoffs = _one_more(me.episodes, over), _one_more(me.cutoffs, outcome.truncated)
        me.began, me.total_then = where(over, me.t, me.began), where(over, me.total, me.total_then)

    @branching
    def record(self) -> Value:
        """Add a point to the history of each agent that has reached its mark. Says whether it was the last for any."""
        me, finished = self.me, np.False_
        due = (me.episodes if self.program.by_episodes else me.t) >= self.next.mark
        if any_lane(due):
            self._write_points(due)
            me.point = _one_more(me.point, due)
            self.next.mark = self._mark()
            finished = any_lane(me.point >= self.given["points"])
        return finished

    def _write_points(self, due: Value) -> None:
        me, given, fields = self.me, self.given, self.program.history
        ended = {"returns": me.total_then - me.dropped_total, "lengths": me.began - me.dropped_steps}
        values = {
            i: ended[name] if name in ended else me[name]
            for i, name in enumerate(fields)
            if name in ended or name in dict(self.program.state)
        }

        def write(row: Value, point: Value, *numbers: Value) -> None:
            first = (cast(row, np.int64) * given["history points"] + point) * len(fields)
            for i, number in zip(values, numbers, strict=True):
                given["history"][first + i] = number

        by_lane(write, self.row, me.point, *values.values(), only=due)

    @branching
    def put_back(self) -> None:
        self.me.put_back()
        self.learner.stream.put_back()
        self.world.put_back()
        if any_lane(self.me.t - self.me.began >= self.given["longest episode"]):
            self.given["status"][STUCK] = 1


def _one_more(count: Any, condition: Value) -> Value:
    return where(condition, count + 1, count)
