"""The agent's half of the training loop: it calls the agent's methods, and is what they can reach of the loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastq.agents.base import Agent, defines
from fastq.agents.exploration import Choice
from fastq.agents.memory import PAIRS, declarations
from fastq.agents.schedules import Clock
from fastq.agents.step import Episode, Now, Outcome, Position, Step
from fastq.compiler import Lanes, Mask, Number, Rng, Row, TableView, branching, maximum, require, run, where
from fastq.compiler.control_flow import run_and_check
from fastq.compiler.lanes import NUMBERS
from fastq.compiler.masks import Variable, Variables, any_active, by_lane
from fastq.compiler.origins import is_users
from fastq.compiler.rng import require_chances
from fastq.compiler.rows import as_row
from fastq.compiler.stored_rows import Memory, storable
from fastq.compiler.streams import Stream
from fastq.compiler.values import index_below, kind_of, spread, width_of, within
from fastq.model.settings import bound, with_attributes
from fastq.simulate.agent_settings import kernel_numbers, read_schedule
from fastq.simulate.episodes import StoredEpisode
from fastq.simulate.exploring import Explorer
from fastq.simulate.known_states import KnownStates
from fastq.simulate.learner_spec import MAX_COUNT, NO_ACTION, UNDECIDED, LearnerArrays, LearnerSpec
from fastq.simulate.own_step import OwnStep
from fastq.simulate.sampler import Sampler
from fastq.simulate.views import MAX_ENTRIES, Views, own_memory


@dataclass
class Uses:
    """What an agent's methods turn out to do, as they are compiled."""

    visits: bool = False
    next_action: bool = False
    previous_discount: bool = False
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
        stream_row: Number,
        me: Variables,
        settings: Variables,
        may_diverge: bool,
    ) -> None:
        self.agent = agent
        self.spec = spec
        self.me = me
        self.settings = settings
        self.dtype = np.dtype(spec.role.dtype)
        self.player = spec.role.player
        self.has_turns = spec.role.has_turns
        self.in_mdp = spec.role.in_mdp
        self.world: Sampler | None = None  # there is none in a trial
        self.state: Number = 0  # in which this step began
        self.uses = Uses()
        self.on_write: Callable[[str, Number | None], None] | None = None
        self.stream = Stream(arrays.streams, stream_row, "agent")
        self.rng = Rng(self.stream, self.dtype)
        self.word: Lanes | None = None  # that the next call of `explore` is to use
        self.numbers = kernel_numbers(agent, arrays.sizes, settings)
        sizes = {
            name: within(x, 1, MAX_ENTRIES) if isinstance(x, Lanes | np.integer) else x
            for name, x in arrays.sizes.items()
        }
        sizes |= {name: x for name, x in self.numbers.items() if name in sizes and name not in PAIRS}
        declared = declarations(agent, agent).values()
        reuses_gamma = any(getattr(x, "reuses_gamma", False) for x in declared)
        self.gamma: Any = self.numbers["gamma"]
        self.own_step = OwnStep(me, self.gamma, self.dtype, reuses_gamma)  # used only in a game of turns

        hooks = Memory(arrays.streams, 0, self._watch if may_diverge else None, self._note_use, self._note_write)
        self.views = Views(*own_memory(arrays.memory, arrays.strides, row), sizes, me, spec.memory, hooks)
        self.known_states = KnownStates(self.views, me, spec.role)
        self.episode = StoredEpisode(self.views, spec.role)
        self.n_states = self.views.n_states
        self.n_actions: Any = sizes["A"]
        self.q, self.memory = self.views.attributes(agent)

    def has_diverged(self) -> Lanes:
        return self.me.total != self.me.total

    def _watch(self, is_finite: Mask) -> None:
        """A total of NaN marks an agent that has diverged."""
        self.me.total = where(is_finite, self.me.total, math.nan)

    def _note_use(self, name: str, first_index: Number | None) -> None:
        self.uses.tables.append((name, self.known_states.behind(first_index)))

    def _note_write(self, name: str, first_index: Number | None) -> None:
        self.uses.written += name.split(" or ")
        if self.on_write:
            self.on_write(name, self.known_states.behind(first_index))

    # The agent as its methods see it

    def position(self, state: Number) -> Position:
        me = self.me
        steps = self.own_step.number if self.has_turns else me.t - me.began
        t, episode, h = (within(x, 0, MAX_COUNT) for x in (me.t, me.episodes, steps))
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

        read = partial(read_schedule, clock or self._clock(position, action)) if position else None
        numbers = self.numbers | {"gamma": self.own_step.agents_gamma()} if self.has_turns else self.numbers
        agent = bound(self.agent, numbers, read, unread="explore")
        return with_attributes(agent, self.memory | {"_for_pair": for_pair, "_for_state": for_state})

    def action_values(self) -> TableView:
        return run(self._bound(None).action_values, self.q) if defines(self.agent, "action_values") else self.q

    def policy(self, state: Number) -> Row:
        def check(chances: object) -> Row:
            if isinstance(chances, NUMBERS) or chances is None:
                raise TypeError("policy must return a row of probabilities; if it is a helper of yours, rename it")
            row = as_row(chances)
            if len(row) != self.n_actions:
                raise TypeError(f"policy returned {len(row)} probabilities for {self.n_actions} actions")
            require_chances(row.allowed(0) if row.marks is not None else row, "that policy returns", self.dtype)
            self._require_no_forbidden(row, state, "policy may take a forbidden action in state {}")
            return row.allowed(0)

        return run_and_check(check, self._bound(self.position(state)).policy, self.q, state)

    def _require_no_forbidden(self, weights: Row, state: Number, message: str) -> None:
        if self.views.marks is not None and weights.marks is None:
            require(where(self.views.marks.row((state,)) == -math.inf, weights, 0).sum() == 0, message, state)

    def most_likely_action(self, state: Number) -> Lanes:
        return (self.policy(state) if defines(self.agent, "policy") else self.action_values()[state]).argmax()

    # What its methods can ask for

    def visits(self) -> TableView:
        self.uses.visits = True
        return self.views.table_by_state("visits", self.n_actions)

    def next_action(self) -> Lanes:
        self.uses.next_action = True
        return self._next_action

    def previous_discount(self) -> Lanes:
        self.uses.previous_discount = self.has_turns
        return self.own_step.previous_discount if self.has_turns else self.gamma

    def time_limit(self) -> Lanes | None:
        if self.spec.role.time_limits == "some":
            raise TypeError("this agent reads the time limit, so all its models must have one, or none")
        return within(self.settings["time limit"], 1, 2**62) if self.spec.role.time_limits == "all" else None

    def log(self, name: str, value: Number) -> None:
        if not isinstance(name, str):
            raise TypeError("log takes the name of a curve, and then a number")
        self.uses.logs[name] = None
        for part, amount in ("sum", storable(value, np.dtype(float), f"the curve {name}")), ("count", 1):
            if f"log {part} {name}" not in self.me.variables:  # in a trial
                self.me.variables[f"log {part} {name}"] = Variable(None, float)
            self.me[f"log {part} {name}"] += amount

    def _explorer(self, values: object, position: Position) -> Explorer:
        row = as_row(values)
        if len(row) != self.n_actions:
            raise TypeError(f"explore needs a value for each of the {self.n_actions} actions, and is given {len(row)}")
        if row.kind != "f":
            row = row.map(lambda x: spread(x, width_of(x), self.dtype), row)
        strategy = bound(self.agent.explore, self.numbers, partial(read_schedule, self._clock(position)), "explore.")

        def visits() -> Row:
            return self.visits().row((position.state,))

        marks = None if self.views.marks is None else self.views.marks.row((position.state,))
        choice = Choice(row, visits, position.state, position.t, position.h, self.is_learning(), self.dtype)
        is_from_user = is_users(type(self.agent).act) or is_users(type(self.agent).action_values)
        # A table's values are finite, or its agent has diverged.
        return Explorer(strategy, choice, marks).on(row, is_doubtful=is_from_user and not row.is_stored)

    def explore(self, values: Row, position: Position) -> Lanes:
        return self._explorer(values, position).choose(self.stream.word() if self.word is None else self.word)

    def expected(self, table: TableView, position: Position) -> Lanes:
        if defines(self.agent, "act"):
            raise TypeError("step.expected follows the exploration strategy, and this agent has its own act")
        acting = self.action_values()
        explorer = self._explorer(acting[position.state], position)
        return explorer.expected(explorer.choice.values if table is acting else explorer.options(table[position.state]))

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

    def enter(self, world: Sampler) -> None:
        self.world = world
        self.known_states.enter(world)

    def begin_step(self, state: Lanes) -> None:
        self.state = state
        self.known_states.recall_row(state)

    def act(self, state: Lanes) -> Lanes:
        action = self._act(self.position(state))
        if self.world and self.views.marks is not None:
            self.world.require_allowed(action, self.player)
        return action

    @branching
    def _act(self, position: Position) -> Lanes:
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

    def read_ahead(self, action: Lanes, next_state: Lanes) -> None:
        """Load what `update` is likely to read, so that the players' cache misses overlap. LLVM drops the rest."""
        if self.views.ranking and len(self.spec.role.actions) > 1:
            self.views.q.entry((index_below(self.state, self.n_states), index_below(action, self.n_actions)))
            self.views.q.row((index_below(next_state, self.n_states),)).max()

    @branching
    def learn(
        self, state: Lanes, action: Lanes, outcome: Outcome, joint_action: Sequence[Lanes], is_whole: Mask = True
    ) -> None:
        """A step that is not whole was cut off before the player's next turn, so it has no value to bootstrap from."""
        if self.is_learning():
            position = self.position(state)
            action = index_below(action, self.n_actions)
            outcome = self._as_seen(outcome)
            if self.has_turns and self.own_step.reuses_gamma and is_whole and not outcome.terminated:
                self.own_step.require_same_discount()
            if is_whole:
                if self.spec.counts_visits:
                    self.visits()[position.state, action] += 1
                self._update(position, action, outcome, self._choose_ahead(position, outcome), joint_action)
                if self.spec.keeps_discount and not outcome.terminated:
                    self.own_step.keep_discount()
            if defines(self.agent, "end_episode"):
                self.episode.add(position.h, position.state, action, outcome.reward, self._step_discount())
                if outcome.terminated or outcome.truncated:
                    by_lane(lambda: self._end_episode(position, action, outcome))

    def _as_seen(self, outcome: Outcome) -> Outcome:
        """With the numbers that the rule had in its trial, even where the world's are constants."""
        width = width_of(self.me.t)
        return Outcome(
            index_below(outcome.next_state, self.n_states),
            spread(outcome.reward, width, self.dtype),
            *(spread(flag, width_of(flag), bool) for flag in (outcome.terminated, outcome.truncated)),
        )

    @branching
    def _choose_ahead(self, position: Position, outcome: Outcome) -> Number:
        if not self.spec.chooses_ahead:
            return self.me.next_action  # which only a trial reads
        action: Number = 0
        if not (defines(self.agent, "act") and outcome.terminated):
            action = self._choose(Position(outcome.next_state, position.t + 1, position.episode, position.h + 1))
        self.me.next_action = UNDECIDED if outcome.terminated or outcome.truncated else action
        return action

    def _step_discount(self) -> Lanes:
        return self.own_step.discount if self.has_turns else self.gamma

    def _update(
        self, position: Position, action: Lanes, outcome: Outcome, next_action: Number, joint_action: Sequence[Lanes]
    ) -> None:
        self._next_action = index_below(next_action, self.n_actions)
        least = NO_ACTION if self.has_turns else 0
        joint = tuple(within(x, least, n - 1) for x, n in zip(joint_action, self.spec.role.actions, strict=True))
        step = Step(self, position, action, outcome, where(outcome.terminated, 0, self._step_discount()), joint)
        run_and_check(_returns_nothing, self._bound(position, action).update, self.q, step)

    def _end_episode(self, position: Position, action: Lanes, outcome: Outcome) -> None:
        tables = self.episode.closed(position.h, outcome.next_state, self.gamma)
        episode = Episode(self, *tables, outcome.terminated)
        run_and_check(_returns_nothing, self._bound(position, action).end_episode, self.q, episode)


def _returns_nothing(returned: object) -> None:
    if returned is not None:
        raise TypeError("this method returned a value; it must write to q instead: q[step.state, step.action] = ...")
