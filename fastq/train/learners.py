"""A job's agents as a kernel takes them: their rule, settings and memory, and what can be read out of that memory."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastq.agents.base import Agent, defines
from fastq.agents.counts import Counts
from fastq.agents.exploration import Follow
from fastq.agents.memory import Component, Declared, axis_length, declarations, declared_memory
from fastq.agents.priority_queue import PriorityQueue
from fastq.compiler.arrays import record_dtype
from fastq.compiler.calls import is_users
from fastq.compiler.errors import RuleError, error_from_alarm
from fastq.compiler.kernels import CPU, checks_in, map_leaves, new_alarm
from fastq.compiler.ranked_rows import RANKS, rank_rows
from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.settings import leaves
from fastq.model.world import World
from fastq.model.world_rules import NO_LIMIT
from fastq.runtime.memory import aligned_zeros, read_only, require_memory
from fastq.simulate import state_map
from fastq.simulate.learner import EPISODE_ROOM, EPISODE_STATES, LearnerArrays, Role
from fastq.simulate.marking import MET
from fastq.simulate.readout import POLICY, VALUES, ReadoutArguments, read_out
from fastq.simulate.rule import Rule, Situation, is_built_in, kernel_sizes, rule_of
from fastq.simulate.sampled_world import allowed_actions, index_type
from fastq.simulate.stability import MOST_TOUCHED
from fastq.simulate.views import BY_PAIR, MAX_ENTRIES, array_name, field_name
from fastq.train.job import Job
from fastq.train.population import Population

Layout = dict[str, tuple[np.dtype, tuple[int, ...]]]  # the type and shape of each of an agent's arrays


class Observed(NamedTuple):
    """What a learner is told of its models, by observation: one model's, or each seed's."""

    forbidden: np.ndarray | None  # bool [models, O, A]
    terminal: np.ndarray | None  # bool [models, O]

    @classmethod
    def of(cls, models: Sequence[Any], player: int = 0, dtype: DTypeLike = float) -> "Observed":
        if isinstance(models[0], World):
            allowed = allowed_actions(models, player, np.dtype(dtype))
            allowed |= ~allowed.any(2, keepdims=True)  # such a state fails only if an agent must act in it
            return cls(~allowed, None)
        each = ((x.allowed[player], x.terminal) if isinstance(x, Game) else as_observed(x) for x in models)
        allowed, terminal = (np.stack(x) for x in zip(*each, strict=True))
        return cls(None if allowed.all() else ~allowed, terminal if terminal.any() else None)


def as_observed(mdp: MDP) -> tuple[np.ndarray, np.ndarray]:
    """The allowed actions of each observation, and whether it is only ever made in a terminal state."""
    if mdp.observations is None:
        return mdp.allowed, mdp.terminal
    states, seen = (
        (np.arange(mdp.n_states), mdp.observations) if mdp.observations.ndim == 1 else mdp.observations.nonzero()
    )
    is_live = ~mdp.terminal[states]
    states, seen = states[is_live], seen[is_live]
    allowed = np.ones((mdp.n_observations, mdp.n_actions), bool)
    allowed[seen] = mdp.allowed[states]
    if len(clashes := np.flatnonzero((allowed[seen] != mdp.allowed[states]).any(1))):
        other = states[seen == seen[clashes[0]]][-1]
        raise ValueError(
            f"states {states[clashes[0]]} and {other} can both be seen as {seen[clashes[0]]} but allow different "
            "actions, so a learner could not tell what it may do; give them the same allowed actions or different "
            "observations"
        )
    return allowed, np.bincount(seen, minlength=mdp.n_observations) == 0


def names_by_pair(agent: Agent) -> list[str]:
    return [x.name for x in declared_memory(agent) if x.is_by_pair]


class Learners:
    """The agents of a job, or of one of its players, in its last segment."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.agent = job.agents[0]
        self.models = job.segments[-1].models
        self.sizes = _sizes(job)
        outline = job.outline
        limited = {model.time_limit is not None for model in self.models}
        self.role = Role(
            dtype=job.dtype.name,
            time_limits="some" if len(limited) > 1 else "all" if True in limited else "none",
            state_type=index_type(outline.n_observations),
            marks_late=outline.has_allowed and bool(outline.has_observations or job.max_states),
            player=job.player or 0,
            actions=outline.actions,
            has_turns=outline.has_turns,
        )

    @cached_property
    def observed(self) -> Observed:
        outline = self.job.outline
        if outline.is_world and (self.role.marks_late or not outline.has_allowed):
            return Observed(None, None)
        observed = Observed.of(self.models, self.role.player, self.job.dtype)
        return observed._replace(terminal=None) if self.job.max_states else observed

    @cached_property
    def rule(self) -> Rule:
        job = self.job
        is_masked = job.outline.has_allowed if job.outline.is_world else self.observed.forbidden is not None
        rows = state_map.MapSpec.of(job.outline.n_observations, job.max_states) if job.max_states else None
        return rule_of(self.agent, Situation(self.sizes, self.role, is_masked, rows, bool(self._needs_policy)))

    @property
    def _needs_policy(self) -> list[str]:
        """What the job asks for that means nothing if an agent only predicts. A user's may be a fixed baseline."""
        curves = [x for x in ("policy_value", "q_error") if x in self.job.record and is_built_in(self.agent)]
        return ["until="] * bool(self.job.until) + curves

    @cached_property
    def layout(self) -> Layout:
        """Without the episode that is under way, which each batch makes room for."""
        spec, pairs = self.rule.spec, self.sizes[:2]
        sizes = {name: int(x) for name, x in kernel_sizes(self.agent, self.sizes, True).items()}  # type: ignore[call-overload]
        layout: Layout = {BY_PAIR: (self.job.dtype, (1 + sum(x.is_by_pair for x in spec.memory.declared), *pairs))}
        for table in (x for x in spec.memory.declared if x.shape and not x.is_by_pair):
            shape = tuple(axis_length(axis, sizes) for axis in table.shape)
            if min(shape) < 1:
                raise ValueError(f"the table {table.name} would have the shape {list(shape)}; each axis needs an entry")
            layout[array_name(table)] = table.numpy_dtype(self.job.dtype), shape
        if spec.counts_visits:
            layout["visits"] = np.dtype(np.int64), pairs
        if self.job.until:
            layout["greedy"] = np.dtype(np.int32), pairs[:1]
            layout["touched"] = np.dtype(self.role.state_type), (MOST_TOUCHED,)
        if self.role.marks_late:
            layout[MET] = np.dtype(np.int32), pairs[:1]
        if self.job.max_states:
            layout[state_map.SLOTS] = np.dtype(np.int64), (state_map.n_slots(self.job.max_states),)
            layout[state_map.STATES] = np.dtype(np.int64), pairs[:1]
        return layout

    @cached_property
    def viewed(self) -> set[str | None]:
        """The tables that a rule sees through a component."""
        return {x.of for x in declarations(self.agent, self.agent).values() if isinstance(x, Component)}

    @cached_property
    def n_bytes(self) -> int:
        """Of one agent's arrays."""
        return sum(dtype.itemsize * math.prod(shape) for dtype, shape in self.layout.values())

    @cached_property
    def most_entries(self) -> int:
        return max(math.prod(shape) for _, shape in self.layout.values())

    def check(self, is_fresh: bool) -> None:
        """Raise unless every agent can be trained in these models."""
        if self.job.max_states:
            self._check_needs_only_met_states()
        elif self.job.outline.is_world:
            self._check_box()
        for agent in self.job.agents:
            for part in (leaf.value for leaf in leaves(agent) if leaf.kind == "part"):
                for mdp in dict.fromkeys(self.models):
                    part.check_model(mdp)
            if is_fresh:
                self._check_q0(np.asarray(agent.q0))
        require_memory(self.n_bytes, f"the memory of one {type(self.agent).__name__}", "declare smaller tables")
        if self.most_entries > MAX_ENTRIES:
            raise ValueError(
                f"one agent's tables may hold {MAX_ENTRIES:,} numbers, and these would hold {self.most_entries:,}"
            )
        if self._needs_policy and self.rule.policy_reads and not self.rule.policy_reads.is_learnt:
            raise ValueError(f"{self._needs_policy[0]} needs a policy, and {type(self.agent).__name__} learns none")

    def _check_box(self) -> None:
        n_states, n_actions = self.sizes[:2]
        advice = "train with max_states=, which gives an agent rows only for the states that it meets"
        require_memory(n_states * n_actions * self.job.dtype.itemsize, f"a table for {n_states:,} states", advice)
        if n_states * n_actions > MAX_ENTRIES:
            raise ValueError(f"a table may hold {MAX_ENTRIES:,} numbers, too few for {n_states:,} states; {advice}")

    def _check_needs_only_met_states(self) -> None:
        for agent in self.job.agents:
            memory = declared_memory(agent)
            plans = any(isinstance(x, Counts | PriorityQueue) for x in declarations(agent, agent).values())
            if plans or any("T" in x.shape for x in memory):
                raise ValueError(f"{type(agent).__name__} plans over every state, so it cannot be used with max_states")
            fills = [getattr(agent, x.fill) for x in memory if isinstance(x.fill, str) and "S" in x.shape]
            if isinstance(agent.explore, Follow) or any(map(np.ndim, (agent.q0, *fills))):
                raise ValueError("an array by state, as for q0 or Follow, cannot be used with max_states")
        if self.observed.forbidden is not None:
            raise ValueError(
                "max_states takes forbidden actions only from a World; this model lists every state anyway"
            )

    def _check_q0(self, q0: np.ndarray) -> None:
        shape = len(self.job.seeds), *self.sizes[:2]
        if q0.ndim and q0.shape not in (shape, shape[1:]):
            raise ValueError(f"q0 has shape {list(q0.shape)}; this run needs {list(shape[1:])} or {list(shape)}")
        too_large = np.abs(q0) > float(np.finfo(self.job.dtype).max)
        if too_large.any() and (self.observed.forbidden is None or (too_large & ~self.observed.forbidden).any()):
            raise ValueError(f"q0 must be finite in {self.job.dtype}; only a forbidden action may have -inf")

    def fits(self, memory: Mapping[str, np.ndarray]) -> bool:
        """Whether the arrays of an earlier segment are of the kind that the agent keeps."""
        declared = self.rule.spec.memory.declared
        growing = {array_name(x) for x in declared if {"T", "H"} & set("".join(map(str, x.shape)))}

        def is_alike(name: str) -> bool:
            kind, shape = self.layout[name]
            old = memory[name].shape[1:]
            is_within = name in growing and len(old) == len(shape) and all(np.less_equal(old, shape))
            return memory[name].dtype == kind and (old == shape or is_within)

        passing = {MET, *self.role.episode_dtypes}
        return memory.keys() - passing == self.layout.keys() - passing and all(
            map(is_alike, self.layout.keys() & memory)
        )

    def settings(self) -> np.ndarray:
        """A record for each row."""
        job = self.job
        settings = np.zeros((len(job.line_ups), len(job.seeds)), record_dtype(dict(self.rule.settings)))
        settings["which model"] = range(len(self.models))
        settings["time limit"] = [mdp.time_limit or NO_LIMIT for mdp in self.models]
        for rows, agent in zip(settings, job.agents, strict=True):
            rows["gamma"] = [mdp.gamma for mdp in self.models]
            for path, kind, value, _ in leaves(agent):
                if kind in ("real", "whole"):
                    rows[path] = _within_range(value, job.dtype) if kind == "real" else value
        return settings.ravel()

    def arrays(self, agents: Population) -> LearnerArrays:
        room = agents.memory[EPISODE_STATES].shape[1] if EPISODE_STATES in agents.memory else 1
        sizes = kernel_sizes(self.agent, self.sizes, self.rule.constant_sizes) | {EPISODE_ROOM: np.int32(room)}
        if self.job.max_states:
            sizes[state_map.SLOTS] = np.int32(state_map.n_slots(self.job.max_states))
        memory = {name: agents.memory[name].reshape(-1) for name in sorted(agents.memory)}
        return LearnerArrays(None, memory, sizes)  # type: ignore[arg-type]

    def ranks(self, agents: Population, is_fresh: bool) -> dict[str, np.ndarray]:
        """The array that is kept beside `q` during a run, if the rule has one."""
        if not self.rule.spec.memory.is_ranked:
            return {}
        by_pair = agents.memory[BY_PAIR]
        ranks = aligned_zeros((len(by_pair), self.sizes[0], 4), by_pair.dtype)
        if not is_fresh or self.observed.forbidden is not None or any(np.any(x.q0) for x in self.job.agents):
            rank_rows(by_pair, ranks)
        return {RANKS: ranks.reshape(-1)}

    def fill(self, agents: Population, agent: Agent, seeds: slice) -> None:
        """Give some seeds of one agent, whose memory is all zeros, the values that they start with."""
        by_pair = agents.memory[BY_PAIR]
        if not self.job.max_states:  # whose rows are used from the first on, and perhaps never all
            by_pair.reshape(-1)[::512] = 0  # a page that is read before it is written faults twice
        places = iter(range(by_pair.shape[1]))
        for table in Declared("q", ("S", "A"), "real", None), *self.rule.spec.memory.declared:
            if table.is_by_pair:
                self._fill(by_pair[:, next(places)], table, agent, seeds)
            else:
                self._fill(
                    agents.memory[array_name(table)] if table.shape else agents.state[field_name(table)],
                    table,
                    agent,
                    seeds,
                )
        self._forbid(by_pair[:, 0], seeds)

    def _fill(self, array: np.ndarray, table: Declared, agent: Agent, seeds: slice) -> None:
        values = (
            _q0(agent, seeds)
            if table.fill is None
            else getattr(agent, table.fill)
            if isinstance(table.fill, str)
            else table.fill
        )
        if not np.any(values):
            return
        try:
            array[:] = values
        except (TypeError, ValueError):
            raise ValueError(
                f"{table.name} is {list(array.shape[1:])}, and cannot be filled with {table.fill}"
            ) from None
        is_value = table.shape[:1] == ("S",) and (table.fill is None or isinstance(table.fill, str))
        if is_value and self.observed.terminal is not None:
            terminal = _of_seeds(self.observed.terminal, seeds)
            np.copyto(array, 0, where=terminal.reshape(terminal.shape + (1,) * (array.ndim - 2)))

    def reopen(self, agents: Population, agent: Agent, seeds: slice) -> None:
        """In a new world, an action that has become allowed starts from `q0`, and a forbidden one is forgotten."""
        q = agents.memory[BY_PAIR][:, 0]
        np.copyto(q, _q0(agent, seeds), where=q == -np.inf, casting="same_kind")
        if MET in agents.memory:
            agents.memory[MET][:] = 0
        self._forbid(q, seeds)

    def _forbid(self, q: np.ndarray, seeds: slice) -> None:
        if self.observed.forbidden is not None:
            np.copyto(q, -np.inf, where=_of_seeds(self.observed.forbidden, seeds))

    def read_out(self, agents: Population, settings: np.ndarray, what: str, like: np.ndarray) -> np.ndarray:
        """Their VALUES, their POLICY, or the table of this name as their rules see it."""
        out = np.array(like if what != POLICY else np.full(like.shape, 1 / like.shape[-1], like.dtype), order="C")
        alarm = new_alarm()
        body = partial(read_out, self.agent, self.rule)
        options = self.rule.options(1)
        state = agents.state[[name for name, _ in self.rule.state]].astype(record_dtype(dict(self.rule.state)))
        tables = {name: x for name, x in agents.memory.items() if name in self.layout}
        size = MAX_ENTRIES // self.most_entries
        for rows in (slice(first, first + size) for first in range(0, len(out), size)):
            some = agents._replace(memory=tables).rows(rows)
            learner = map_leaves(_flat, self.arrays(some)._replace(streams=some.streams.reshape(-1)))
            records = state[rows].view(np.int64), settings[rows].view(np.int64)
            arguments = ReadoutArguments(learner, *records, what, out[rows].reshape(-1))
            variant = "readout", self.rule.fingerprint, self.rule.spec, self.rule.state, self.rule.settings
            CPU.run(body, variant, options, arguments, len(out[rows]), alarm)
            if alarm[0]:
                raise error_from_alarm(alarm, checks_in(body, options, arguments), type(self.agent).__name__)
        return out


def _flat(leaf: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(leaf) if np.ndim(leaf) else leaf


def _of_seeds(array: np.ndarray, seeds: slice) -> np.ndarray:
    return array if len(array) == 1 else array[seeds]


def _q0(agent: Agent, seeds: slice) -> np.ndarray:
    q0 = np.asarray(agent.q0)
    return np.nan_to_num(q0[seeds] if q0.ndim == 3 else q0, neginf=0) if q0.ndim else q0


def _within_range(setting: float, dtype: np.dtype) -> float:
    """A setting that turned into infinity or 0 in `dtype` would make NaN of a schedule or of Boltzmann's chances."""
    info = np.finfo(dtype)
    return setting and math.copysign(min(max(abs(setting), float(info.tiny)), float(info.max)), setting)


def _sizes(job: Job) -> tuple[int, int, int, int]:
    """What "S", "A", "H" and "T" stand for in a shape."""
    outline = job.outline
    n_states = job.max_states or outline.n_observations
    n_actions = outline.actions[job.player or 0]
    worlds = [segment.models for segment in job.segments if segment.new_world]
    horizon = max(x.time_limit or 1 for models in worlds for x in models)
    possible = 2 * n_states**2 * n_actions
    if all(isinstance(models[0], MDP) for models in worlds) and not outline.has_observations:
        possible = sum(max(x.storage_size for x in models) for models in worlds)
    episodes = sum(x.episodes or 0 for x in job.segments)  # a segment also does those that an earlier cap left undone
    longest = max((x.time_limit or NO_LIMIT for each in job.segments if not each.steps for x in each.models), default=0)
    steps = sum(x.steps or 0 for x in job.segments) + episodes * longest
    return n_states, n_actions, min(horizon, MAX_ENTRIES), min(possible, steps, MAX_ENTRIES)


class Learnt:
    """What some agents have learnt, as read-only arrays with the seeds first. Each is worked out on demand."""

    def __init__(self, learners: Learners, agents: Population, rows: slice = slice(None)) -> None:
        self._learners = learners
        self._agents = agents
        self._rows = rows
        self.seeds = read_only(np.tile(learners.job.seeds, len(learners.job.line_ups))[rows])

    def _read_out(self, what: str, like: np.ndarray) -> np.ndarray:
        return read_only(self._learners.read_out(self._agents, self._learners.settings()[self._rows], what, like))

    @property
    def has_own_policy(self) -> bool:
        return defines(self._learners.agent, "policy")

    def settle(self, like: "Learnt | None") -> None:
        """Work out now what a user's code decides, as a global that it reads may be edited before it is asked for."""
        agent = self._learners.agent
        views = [type(x).view for x in declarations(agent, agent).values() if isinstance(x, Component) and x.of]
        if any(map(is_users, (type(agent).policy, type(agent).action_values, *views))):
            self._learners.rule = (like or self)._learners.rule
            for name in "q", "tables", "policy":
                with suppress(RuleError):  # which is raised again on use, and so does not cost the whole run
                    getattr(self, name)

    @cached_property
    def states(self) -> np.ndarray | None:
        """With `max_states`, the state of each row, or -1."""
        if (states := self._agents.memory.get(state_map.STATES)) is None:
            return None
        return read_only(np.where(np.arange(states.shape[1]) < self._agents.state["map count"][:, None], states, -1))

    @cached_property
    def q(self) -> np.ndarray:
        stored = read_only(self._agents.memory[BY_PAIR][:, 0])
        is_computed = "q" in self._learners.viewed or defines(self._learners.agent, "action_values")
        return self._read_out(VALUES, stored) if is_computed else stored

    @cached_property
    def probabilities(self) -> np.ndarray:
        if self.has_own_policy:
            return self._read_out(POLICY, self._agents.memory[BY_PAIR][:, 0])
        return read_only((self.policy[..., None] == np.arange(self.q.shape[2])).astype(self.q.dtype))

    @cached_property
    def policy(self) -> np.ndarray:
        return read_only((self.probabilities if self.has_own_policy else self.q).argmax(2))

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        stored = self._agents.tables(names_by_pair(self._learners.agent))
        wide = (x.name for x in declared_memory(self._learners.agent) if x.dtype == "float64" and x.name in stored)
        stored |= {name: read_only(stored[name].astype(float, copy=False)) for name in wide}
        return {name: self._read_out(name, x) if name in self._learners.viewed else x for name, x in stored.items()}
