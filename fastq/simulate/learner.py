"""The agent's half of the training loop: its tables, its choice of action, and the call of its rule."""

from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.exploration import Choice, ExploreThenCommit
from fastq.agents.rows import Row
from fastq.agents.schedules import Clock
from fastq.agents.step import Outcome, Step
from fastq.agents.tables import Slab, Space, StoredTable, TableView
from fastq.compiler.streams import Stream
from fastq.runtime.lanes import Value, any_lane, branching, where
from fastq.runtime.lanes.branching import call_with_branches
from fastq.runtime.lanes.emitter import compiling

UNDECIDED = -1  # in place of an action that was chosen a step ahead


class Rule(NamedTuple):
    """All that the compiled code of a learner depends on. Agents with equal rules can share a kernel."""

    structure: tuple  # the classes, and the settings that are compiled in
    lane_settings: tuple[str, ...]
    shared_settings: tuple[str, ...]
    tables: tuple[str, ...]
    slabs: tuple[str, ...]
    n_actions: int
    dtype: str
    masked: bool  # some action is forbidden
    needs: tuple[str, ...] = ()  # of "visits" and "next_action"
    branches: bool = False  # `update` has control flow that depends on the run
    one_lane: bool = False
    fingerprint: str = ""  # of the code that a user's classes emit


class Learner:
    """One agent in each lane. `me` is its state, and `given` holds the kernel's arguments."""

    def __init__(self, agent: Agent, rule: Rule, given: dict, row: Value, me: Any, settings: Any, distinct: Value):
        self.agent, self.rule, self.me, self.dtype = agent, rule, me, np.dtype(rule.dtype)
        self.distinct = distinct  # false in lanes that repeat another lane's agent
        self.needs: set[str] = set()
        self.stream = Stream(given["streams"], row, "agent")
        self.learning = given["learning"] != 0 if isinstance(agent.explore, ExploreThenCommit) else np.True_
        self.numbers = {path: settings[path] for path in ("gamma", *rule.lane_settings)}
        self.numbers |= {path: given["setting " + path] for path in rule.shared_settings}

        self.space = Space(given["n_observations"], rule.n_actions)
        size, names = given["n_observations"] * rule.n_actions, ("the q", *rule.tables)
        self.memory: dict[str, Any] = {
            name: StoredTable(self.space, given["tables"], (row * len(names) + i) * size)
            for i, name in enumerate(names)
        }
        self.memory |= {name: Slab(given[name], row * given["length " + name]) for name in rule.slabs}
        self.q = self.memory.pop("the q")
        self.space.mask = self.q if rule.masked else None
        self._visits = StoredTable(self.space, given["visits"], row * size, watched=False)

    def visits(self) -> StoredTable:
        self.needs.add("visits")
        return self._visits

    def at(self, state: Value, action: Value) -> Agent:
        """The agent as its rule sees it, with its schedules read for this pair."""
        clock = Clock(self.me.t, self.me.episodes, lambda: self.visits()[state, action])
        return self.agent._bound(self.numbers, clock, **self.memory)

    def acting_values(self) -> TableView:
        return self.agent._with(**self.memory)._values(self.q, self.me)

    def choice(self, values: Any, state: Value, t: Value) -> tuple[Any, Choice]:
        def visits() -> Row:
            return self.visits().row(state)

        clock = Clock(t, self.me.episodes, lambda: visits().sum() + 1)
        explore = self.agent.explore._bound(self.numbers, clock, "explore.")
        return explore, Choice(values.options(state), visits, self.learning, self.dtype)

    def _choose(self, state: Value, t: Value, word: Value) -> Value:
        self.space.trust(state)
        explore, choice = self.choice(self.acting_values(), state, t)
        return explore.choose(choice, word)

    @branching
    def act(self, state: Value) -> Value:
        word = self.stream.word()
        if "next_action" not in self.rule.needs:
            return self._choose(state, self.me.t, word)
        action = self.me.next_action
        undecided = (action == UNDECIDED) | ~self.learning
        if any_lane(undecided):
            action = where(undecided, self._choose(state, self.me.t, word), action)
        return action

    def unless_forbidden(self, state: Value, action: Value, reward: Value) -> Value:
        """Only an agent that has diverged can take a forbidden action, which has no reward."""
        return where(self.q.entry(state, action) == -np.inf, np.nan, reward) if self.rule.masked else reward

    @branching
    def learn(self, state: Value, action: Value, outcome: Outcome) -> None:
        if self.learning:
            self._update(state, action, outcome)

    def _update(self, state: Value, action: Value, outcome: Outcome) -> None:
        self.space.trust(state, action)
        if "visits" in self.rule.needs:
            self._visits[state, action] += 1
        next_action = action
        if "next_action" in self.rule.needs:
            next_action = self._choose(outcome.next_state, self.me.t + 1, self.stream.word())
            self.me.next_action = where(outcome.terminated | outcome.truncated, UNDECIDED, next_action)
        self.space.trust(outcome.next_state, next_action)

        agent, step = self.at(state, action), Step(self, state, action, outcome, next_action)
        q, update = agent._table_to_update(self.q, step), agent.update
        returned = call_with_branches(update, q, step) if self.rule.branches and compiling() else update(q, step)
        if returned is not None:
            raise TypeError("update returned a value; it must write to q instead: q[step.state, step.action] = ...")
