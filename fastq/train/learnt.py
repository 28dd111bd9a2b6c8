"""What agents have learnt, as arrays that are read out of their memory."""

from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from fastq.agents.base import defines
from fastq.agents.memory import Component, declarations, declared_memory
from fastq.compiler.arrays import record_dtype
from fastq.compiler.errors import RuleError
from fastq.compiler.kernels import map_leaves, run_checked
from fastq.compiler.origins import is_users
from fastq.runtime.memory import read_only
from fastq.simulate import state_map
from fastq.simulate.readout import POLICY, VALUES, ReadoutArguments, read_out
from fastq.simulate.views import BY_PAIR, MAX_ENTRIES
from fastq.train.learners import Learners, names_by_pair
from fastq.train.population import Population


class Learnt:
    """What some agents have learnt, as read-only arrays with the seeds first. Each is worked out on demand."""

    def __init__(self, learners: Learners, agents: Population, rows: slice = slice(None)) -> None:
        self._learners = learners
        self._agents = agents
        self._rows = rows
        self.seeds = read_only(np.tile(learners.job.seeds, len(learners.job.line_ups))[rows])

    def _read_out(self, what: str, like: np.ndarray) -> np.ndarray:
        return read_only(_read_out(self._learners, self._agents, self._learners.settings()[self._rows], what, like))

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


def _read_out(learners: Learners, agents: Population, settings: np.ndarray, what: str, like: np.ndarray) -> np.ndarray:
    """Their VALUES, their POLICY, or the table of this name as their rules see it."""
    out = np.array(like if what != POLICY else np.full(like.shape, 1 / like.shape[-1], like.dtype), order="C")
    body = partial(read_out, learners.agent, learners.rule)
    options = learners.rule.options(1)
    state = agents.state[[name for name, _ in learners.rule.state]].astype(record_dtype(dict(learners.rule.state)))
    tables = {name: x for name, x in agents.memory.items() if name in learners.layout}
    size = MAX_ENTRIES // learners.most_entries
    for rows in (slice(first, first + size) for first in range(0, len(out), size)):
        some = agents._replace(memory=tables).rows(rows)
        learner = map_leaves(_flat, learners.arrays(some)._replace(streams=some.streams.reshape(-1)))
        records = state[rows].view(np.int64), settings[rows].view(np.int64)
        arguments = ReadoutArguments(learner, *records, what, out[rows].reshape(-1))
        variant = "readout", learners.rule.fingerprint, learners.rule.spec, learners.rule.state, learners.rule.settings
        run_checked(body, variant, options, arguments, len(out[rows]), learners.agent, learners.rule.can_loop)
    return out


def _flat(leaf: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(leaf) if np.ndim(leaf) else leaf
