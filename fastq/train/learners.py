"""A job's agents as a kernel takes them: their rule, settings and memory."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fastq.agents.base import Agent
from fastq.agents.counts import Counts
from fastq.agents.exploration import Follow
from fastq.agents.memory import Component, Declared, axis_length, declarations, declared_memory
from fastq.agents.priority_queue import PriorityQueue
from fastq.compiler.arrays import record_dtype
from fastq.compiler.ranked_rows import RANKS, rank_rows
from fastq.model.settings import leaves
from fastq.model.world_rules import NO_LIMIT
from fastq.runtime.memory import aligned_zeros, require_memory
from fastq.simulate import state_map
from fastq.simulate.learner_spec import EPISODE_ROOM, EPISODE_STATES, LearnerArrays, Role
from fastq.simulate.marking import MET
from fastq.simulate.rule import Rule, Situation, is_built_in, kernel_sizes, rule_of
from fastq.simulate.sampled_world import index_type
from fastq.simulate.stability import MOST_TOUCHED
from fastq.simulate.views import BY_PAIR, MAX_ENTRIES, array_name, field_name
from fastq.train.job import Job
from fastq.train.observed import Observed
from fastq.train.population import Population

Layout = dict[str, tuple[np.dtype, tuple[int, ...]]]  # the type and shape of each of an agent's arrays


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
            in_mdp=not (outline.is_world or outline.is_game),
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
        spec = self.rule.spec
        pairs = self.sizes[:2]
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
        distinct = {id(model): model for model in self.models}.values()  # comparing worlds takes far longer
        for agent in self.job.agents:
            for part in (leaf.value for leaf in leaves(agent) if leaf.kind == "part"):
                for mdp in distinct:
                    part.check_model(mdp)
            if is_fresh:
                self._check_q0(np.asarray(agent.q0))
        require_memory(self.n_bytes, f"the memory of one {type(self.agent).__name__}", "declare smaller tables")
        if self.most_entries > MAX_ENTRIES:
            raise ValueError(
                f"one agent's tables may hold {MAX_ENTRIES:,} numbers, and these would hold {self.most_entries:,}"
            )
        if self._needs_policy and not self.job.outline.is_game and not self.learns_policy:
            raise ValueError(f"{self._needs_policy[0]} needs a policy, and {type(self.agent).__name__} learns none")

    @property
    def learns_policy(self) -> bool:
        """It is known only where the job needs a policy."""
        return bool(self.rule.policy_reads and self.rule.policy_reads.is_learnt)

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
            is_within = (
                (name in growing or bool(self.job.max_states))
                and len(old) == len(shape)
                and all(np.less_equal(old, shape))
            )
            return memory[name].dtype == kind and (old == shape or is_within)

        # A run that was saved before DynaQ kept its discounts lacks their table, which may start from zeros.
        always = {x.name for x in declared_memory(self.agent)}
        for_turns = {array_name(x) for x in declared if x.name not in always}
        passing = {MET, *self.role.episode_dtypes, *for_turns}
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
        ranks = aligned_zeros((len(by_pair), self.sizes[0], 2), np.float64)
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
        values: ArrayLike
        if table.fill is None:
            values = _q0(agent, seeds)
        else:
            values = getattr(agent, table.fill) if isinstance(table.fill, str) else table.fill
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
    worlds = [segment for segment in job.segments if segment.new_world]
    horizon = max(x.time_limit or 1 for segment in worlds for x in segment.models)
    possible = 2 * n_states**2 * n_actions
    if all(segment.mdps for segment in worlds) and not outline.has_observations:
        possible = sum(max(x.storage_size for x in segment.mdps) for segment in worlds)
    episodes = sum(x.episodes or 0 for x in job.segments)  # a segment also does those that an earlier cap left undone
    longest = max((x.time_limit or NO_LIMIT for each in job.segments if not each.steps for x in each.models), default=0)
    steps = sum(x.steps or 0 for x in job.segments) + episodes * longest
    return n_states, n_actions, min(horizon, MAX_ENTRIES), min(possible, steps, MAX_ENTRIES)
