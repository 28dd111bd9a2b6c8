"""The agent's half of the training loop: it calls the agent's methods, and is what they can reach of the loop."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastq.agents.base import Agent, defines
from fastq.agents.exploration import Choice, Exploration
from fastq.agents.memory import PAIRS, Declared
from fastq.agents.schedules import Clock, Schedule
from fastq.agents.step import Episode, Now, Outcome, Position, Step
from fastq.compiler import (
    Lanes,
    Mask,
    Number,
    Rng,
    Row,
    TableView,
    branching,
    cast,
    maximum,
    minimum,
    require,
    run,
    where,
)
from fastq.compiler.arrays import Flat
from fastq.compiler.calls import is_users
from fastq.compiler.control_flow import run_and_check
from fastq.compiler.errors import excuse
from fastq.compiler.lanes import NUMBERS
from fastq.compiler.masks import Variable, Variables, any_active, by_lane
from fastq.compiler.rng import require_chances
from fastq.compiler.rows import as_row
from fastq.compiler.stored_rows import Memory, storable
from fastq.compiler.streams import Stream
from fastq.compiler.tables import StoredTable
from fastq.compiler.values import index_below, kind_of, spread, width_of, within
from fastq.model.settings import Limits, bound, leaves, with_attributes
from fastq.simulate.views import MAX_ENTRIES, Views

UNDECIDED = -1  # in place of an action that was chosen a step ahead
EPISODE_ARRAYS = "episode states", "episode actions", "episode rewards"
EPISODE_ROOM = "episode room"  # the length of those arrays; the space keeps it apart from any setting
MAX_COUNT = 2**53  # of steps or episodes, which curves hold as float64


def episode_dtypes(real: np.dtype) -> dict[str, np.dtype]:
    return dict(zip(EPISODE_ARRAYS, (np.dtype(np.int32), np.dtype(np.int32), real), strict=True))


class LearnerSpec(NamedTuple):
    """What a learner's code depends on, besides the agent's methods."""

    memory: tuple[Declared, ...]
    dtype: str
    is_masked: bool  # some action is forbidden
    time_limits: str  # "all" the models have one, "none" do, or "some"
    counts_visits: bool = False
    chooses_ahead: bool = False  # its rule reads `step.next_action`
    logs: tuple[str, ...] = ()


class LearnerArrays(NamedTuple):
    streams: Flat
    memory: dict[str, Flat]
    sizes: dict[str, Number]  # the symbols of shapes, the `int` settings by path, and `EPISODE_ROOM`


@dataclass
class Uses:
    """What an agent's methods turn out to do, as they are compiled."""

    visits: bool = False
    next_action: bool = False
    logs: dict[str, None] = field(default_factory=dict)
    tables: list[tuple[str, Number | None]] = field(default_factory=list)  # each use, with its first index
    written: list[str] = field(default_factory=list)


class Learner:
    """One agent in each lane. `me` is its record, and `settings` holds those that differ among agents."""

    def __init__(
        self,
        agent: Agent,
        spec: LearnerSpec,
        arrays: LearnerArrays,
        row: Number,
        me: Variables,
        settings: Variables,
        may_diverge: bool,
    ) -> None:
        self.agent = agent
        self.spec = spec
        self.me = me
        self.settings = settings
        self.dtype = np.dtype(spec.dtype)
        self.uses = Uses()
        self.on_write: Callable[[str, Number | None], None] | None = None
        self.stream = Stream(arrays.streams, row, "agent")
        self.rng = Rng(self.stream, self.dtype)
        self.word: Lanes | None = None  # that the next call of `explore` is to use
        self.numbers = _numbers(agent, arrays.sizes, settings)
        sizes = {
            name: within(x, 1, MAX_ENTRIES) if isinstance(x, Lanes | np.integer) else x
            for name, x in arrays.sizes.items()
        }
        sizes |= {name: x for name, x in self.numbers.items() if name in sizes and name not in PAIRS}
        self.n_states, self.n_actions = sizes["S"], sizes["A"]

        hooks = Memory(arrays.streams, 0, self._watch if may_diverge else None, self._note_use, self._note_write)
        self.views = Views(spec.memory, arrays.memory, sizes, row, me, spec.is_masked, hooks)
        self.q, self.memory = self.views.attributes(agent)
        if may_diverge:
            excuse(self.has_diverged)

    def has_diverged(self) -> Lanes:
        return self.me.total != self.me.total

    def _watch(self, is_finite: Mask) -> None:
        """A total of NaN marks an agent that has diverged."""
        self.me.total = where(is_finite, self.me.total, math.nan)

    def _note_use(self, name: str, first_index: Number | None) -> None:
        self.uses.tables.append((name, first_index))

    def _note_write(self, name: str, first_index: Number | None) -> None:
        self.uses.written += name.split(" or ")
        if self.on_write:
            self.on_write(name, first_index)

    # The agent as its methods see it

    def position(self, state: Number) -> Position:
        me = self.me
        t, episode, h = (within(x, 0, MAX_COUNT) for x in (me.t, me.episodes, me.t - me.began))
        return Position(index_below(state, self.n_states), t, episode, h)

    def _clock(self, position: Position, action: Number | None = None) -> Clock:
        if action is None:
            return Clock(position.t, position.episode, lambda: self.visits().sum(position.state) + 1)
        return Clock(position.t, position.episode, lambda: self.visits()[position.state, action])

    def _bound(self, position: Position | None, action: Number | None = None, clock: Clock | None = None) -> Agent:
        """With its schedules read for this pair or state, or by `clock`; without a position, they are not read."""

        def for_pair(state: Lanes, action: Number) -> Agent:
            return self._bound(self.position(0)._replace(state=state), action)

        def for_state(state: Number) -> Agent:
            now = self.position(0)
            return self._bound(now, clock=Clock(now.t, now.episode, lambda: self.visits().sum(state)))

        read = partial(_read, clock or self._clock(position, action)) if position else None
        agent = bound(self.agent, self.numbers, read, unread="explore")
        return with_attributes(agent, self.memory | {"_for_pair": for_pair, "_for_state": for_state})

    def action_values(self) -> TableView:
        return run(self._bound(None).action_values, self.q) if defines(self.agent, "action_values") else self.q

    def policy(self, state: Number) -> Row:
        def check(chances: object) -> Row:
            if isinstance(chances, NUMBERS) or chances is None:
                raise TypeError("policy must return a row of chances; if it is a helper of yours, give it another name")
            row = as_row(chances)
            if len(row) != self.n_actions:
                raise TypeError(f"policy returned {len(row)} chances for {self.n_actions} actions")
            require_chances(row.allowed(0) if row.marks is not None else row, "that policy returns", self.dtype)
            self._require_no_forbidden(row, state, "policy gives a chance to a forbidden action in state {}")
            return row.allowed(0)

        return run_and_check(check, self._bound(self.position(state)).policy, self.q, state)

    def _require_no_forbidden(self, weights: Row, state: Number, message: str) -> None:
        if self.views.marks is not None and weights.marks is None:
            require(where(self.views.marks.row((state,)) == -math.inf, weights, 0).sum() == 0, message, state)

    def most_likely_action(self, state: Number) -> Lanes:
        return (self.policy(state) if defines(self.agent, "policy") else self.action_values()[state]).argmax()

    # What its methods can ask for

    def visits(self) -> StoredTable:
        self.uses.visits = True
        return self.views.plain_table("visits", self.n_states, self.n_actions)

    def next_action(self) -> Lanes:
        self.uses.next_action = True
        return self._next_action

    def time_limit(self) -> Lanes | None:
        if self.spec.time_limits == "some":
            raise TypeError("this agent reads the time limit, so all its models must have one, or none")
        return within(self.settings["time limit"], 1, 2**62) if self.spec.time_limits == "all" else None

    def log(self, name: str, value: Number) -> None:
        if not isinstance(name, str):
            raise TypeError("log takes the name of a curve, and then a number")
        self.uses.logs[name] = None
        for part, amount in ("sum", storable(value, np.dtype(float), f"the curve {name}")), ("count", 1):
            if f"log {part} {name}" not in self.me.variables:  # in a trial
                self.me.variables[f"log {part} {name}"] = Variable(None, float)
            self.me[f"log {part} {name}"] += amount

    def _choice(self, values: object, position: Position) -> tuple[Exploration, Choice]:
        row = as_row(values)
        if len(row) != self.n_actions:
            raise TypeError(f"explore needs a value for each of the {self.n_actions} actions, and is given {len(row)}")
        if row.kind != "f":
            row = row.map(lambda x: spread(x, width_of(x), self.dtype), row)
        clock = self._clock(position)
        explore = bound(self.agent.explore, self.numbers, partial(_read, clock), "explore.")

        def visits() -> Row:
            return self.visits().row((position.state,))

        options = self._options(row, position.state)
        choice = Choice(options, visits, position.state, position.t, position.h, self.is_learning(), self.dtype)
        is_from_user = is_users(type(self.agent).act) or is_users(type(self.agent).action_values)
        if is_from_user and not row.is_stored:  # a table's values are finite, or its agent has diverged
            choice = choice._replace(values=self._comparable(choice))
        return explore, choice

    def _comparable(self, choice: Choice) -> Row:
        """Values that a user has worked out, with a finite best one among the allowed actions."""
        values = choice.values
        require((values == values).all(), "one of the values to explore on is NaN, in state {}", choice.state)
        floor = where(values.max() == -math.inf, choice.lowest, -math.inf)
        return self._options(maximum(minimum(values, -choice.lowest), cast(floor, self.dtype)), choice.state)

    def _options(self, row: Row, state: Number) -> Row:
        """The row with -inf for each action that is forbidden in this state."""
        if self.views.marks is None:
            return row
        marks = self.views.marks.row((state,))
        if row.marks is not None and row.marks.identity() == marks.identity():
            return row.allowed(-math.inf)
        return where(marks == -math.inf, -math.inf, row.unmarked())

    def _weights(self, explore: Exploration, choice: Choice) -> Row:
        """Those of a user's strategy, checked."""

        def check(returned: object) -> Row:
            weights = as_row(returned)
            if len(weights) != self.n_actions:
                raise TypeError(f"weights returned {len(weights)} numbers for {self.n_actions} actions")
            weights = where(choice.values == -math.inf, False, weights.allowed(False))
            total, least = weights.sum(), weights.min()
            require(least >= 0, "one of the weights is {}", least)
            require((total > 0) & (total < math.inf), "the weights of the allowed actions sum to {}", total)
            return weights

        return run_and_check(check, explore.weights, choice)

    def explore(self, values: Row, position: Position) -> Lanes:
        explore, choice = self._choice(values, position)
        word = self.stream.word() if self.word is None else self.word
        if is_users(type(explore).weights):
            return self._weights(explore, choice).pick(word)
        return index_below(run(explore.choose, choice, word), self.n_actions)

    def expected(self, table: TableView, position: Position) -> Lanes:
        if defines(self.agent, "act"):
            raise TypeError("step.expected follows the exploration strategy, and this agent has its own act")
        acting = self.action_values()
        explore, choice = self._choice(acting[position.state], position)
        values = choice.values if table is acting else self._options(table[position.state], position.state)
        if is_users(type(explore).weights):
            return values.mean(self._weights(explore, choice))
        return run(explore.expected, choice, values)

    # The steps of the loop

    def is_learning(self) -> Mask:
        return run(bound(self.agent.explore, self.numbers, None, "explore.").learns, self.me.t)

    def _choose(self, position: Position) -> Lanes:
        if not defines(self.agent, "act"):
            return self.explore(self.action_values().row((position.state,)), position)

        def check(action: object) -> Lanes:
            if not isinstance(action, NUMBERS) or kind_of(action) == "f":
                raise TypeError("act must return the number of an action; if it is a helper of yours, rename it")
            is_action = (action >= 0) & (action < self.n_actions)
            require(is_action, f"act returned {{}}, and the actions run from 0 to {self.n_actions - 1}", action)
            safe = index_below(where(is_action, action, 0), self.n_actions)
            require(
                self.allows(position.state, safe),
                "act returned {}, which is forbidden in state {}",
                safe,
                position.state,
            )
            return safe

        return run_and_check(check, self._bound(position).act, self.q, Now(self, position))

    def allows(self, state: Number, action: Number) -> Mask:
        return self.views.marks is None or self.views.marks.entry((state, action)) != -math.inf

    def _draw_ahead(self, wanted: bool) -> None:
        self.word = self.stream.word() if wanted and not defines(self.agent, "act") else None

    @branching
    def act(self, state: Lanes) -> Lanes:
        position = self.position(state)
        if defines(self.agent, "begin_episode") and position.h == 0:
            run_and_check(_returns_nothing, self._bound(position).begin_episode, self.q, Now(self, position))
        if not self.spec.chooses_ahead:
            return self._choose(position)
        self._draw_ahead(True)  # whether or not it is needed, so that each step uses as many numbers as any other
        action = self.me.next_action
        is_undecided = (action == UNDECIDED) | (not self.is_learning())
        if any_active(is_undecided) and is_undecided:
            action = self._choose(position)
        self._draw_ahead(False)
        return index_below(maximum(action, 0), self.n_actions)  # an idle lane may still be undecided

    @branching
    def learn(self, state: Lanes, action: Lanes, outcome: Outcome) -> None:
        if self.is_learning():
            position = self.position(state)
            outcome = outcome._replace(
                next_state=index_below(outcome.next_state, self.n_states), reward=cast(outcome.reward, self.dtype)
            )
            if self.spec.counts_visits:
                self.visits()[position.state, action] += 1
            self._update(position, action, outcome, self._choose_ahead(position, outcome))
            if defines(self.agent, "end_episode"):
                self._store(position, action, outcome)
                if outcome.terminated or outcome.truncated:
                    by_lane(lambda: self._end_episode(position, action, outcome))

    @branching
    def _choose_ahead(self, position: Position, outcome: Outcome) -> Number:
        if not self.spec.chooses_ahead:
            return self.me.next_action  # which only a trial reads
        action: Number = 0
        if not (defines(self.agent, "act") and outcome.terminated):
            action = self._choose(Position(outcome.next_state, position.t + 1, position.episode, position.h + 1))
        self.me.next_action = UNDECIDED if outcome.terminated or outcome.truncated else action
        return action

    def _update(self, position: Position, action: Lanes, outcome: Outcome, next_action: Number) -> None:
        self._next_action = index_below(next_action, self.n_actions)
        step = Step(self, position, action, outcome, where(outcome.terminated, 0, self.numbers["gamma"]))
        run_and_check(_returns_nothing, self._bound(position, action).update, self.q, step)

    def _episode_tables(self) -> list[StoredTable]:
        return [self.views.plain_table(name, self.views.sizes[EPISODE_ROOM]) for name in EPISODE_ARRAYS]

    def _store(self, position: Position, action: Lanes, outcome: Outcome) -> None:
        """The loop stops an agent before its episode outgrows the room."""
        states, actions, rewards = self._episode_tables()
        states.write((position.h,), position.state)
        actions.write((position.h,), action)
        rewards.write((position.h,), outcome.reward)

    def _end_episode(self, position: Position, action: Lanes, outcome: Outcome) -> None:
        length = within(position.h + 1, 1, MAX_ENTRIES - 1)
        self._episode_tables()[0].write((length,), outcome.next_state)
        states, actions, rewards = [
            StoredTable(replace(table.memory, is_constant=True), 0, (size,), table.name.replace(" ", "."))
            for table, size in zip(self._episode_tables(), (length + 1, length, length), strict=True)
        ]
        episode = Episode(self, states, actions, rewards, outcome.terminated)
        run_and_check(_returns_nothing, self._bound(position, action).end_episode, self.q, episode)


def _numbers(agent: Agent, sizes: Mapping[str, Number], settings: Variables) -> dict[str, Number]:
    """The kernel's number for each setting that is not compiled in."""
    numbers: dict[str, Number] = {"gamma": settings["gamma"]}
    for path, kind, _, limits in leaves(agent):
        if kind == "real":
            numbers[path] = settings[path]
        elif kind in ("whole", "shared"):
            low, high = int(max(limits.low, -(2**62))), int(min(limits.high, 2**62))
            numbers[path] = within(settings[path] if kind == "whole" else sizes[path], low, high)
    return numbers


def _read(clock: Clock, schedule: Schedule, name: str, limits: Limits) -> Number:
    """A schedule's value for the setting `name`. A built-in one has been held to its limits already."""

    def check(value: object) -> Number:
        if not isinstance(value, NUMBERS):
            raise TypeError(f"a schedule must return a number, not {type(value).__name__}")
        message = f"the schedule gives {name} the value {{}}, and it must be from {limits.low:g} to {limits.high:g}"
        require((value >= limits.low) & (value <= limits.high), message, value)
        return value

    return run_and_check(check, schedule.at, clock) if is_users(type(schedule).at) else run(schedule.at, clock)


def _returns_nothing(returned: object) -> None:
    if returned is not None:
        raise TypeError("this method returned a value; it must write to q instead: q[step.state, step.action] = ...")
