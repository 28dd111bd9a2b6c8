"""Trying an agent's methods out before any kernel runs, to find their errors and what they need."""

import hashlib
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastq.agents.base import Agent, defines
from fastq.agents.memory import SYMBOLS, declared_memory
from fastq.agents.step import Outcome
from fastq.compiler import Lanes, RuleError
from fastq.compiler.calls import explain, is_users
from fastq.compiler.errors import Check
from fastq.compiler.kernels import Options, try_compiling
from fastq.compiler.lanes import NeedsConstantError
from fastq.compiler.masks import UnknownVariables, Variables
from fastq.compiler.rows import StaleRowError
from fastq.compiler.values import index_below, key_of
from fastq.model.settings import BOOKKEEPING, leaves, token_of
from fastq.simulate.learner import EPISODE_ROOM, Learner, LearnerArrays, LearnerSpec, episode_dtypes
from fastq.simulate.loop import Fields
from fastq.simulate.recorder import STATE, log_fields
from fastq.simulate.stability import PolicyReads
from fastq.simulate.views import BY_PAIR, ScalarView, array_name, field_name

_GIVEN = {"row": "int32", "next": "int32", "reward": "float64", "terminated": "bool", "truncated": "bool"}


class Situation(NamedTuple):
    """What an agent's code may depend on in the models that it meets."""

    sizes: tuple[int, ...]  # one for each of `SYMBOLS`
    dtype: str
    is_masked: bool
    time_limits: str
    watches_policy: bool


class Rule(NamedTuple):
    """How an agent is compiled. Agents whose rules have one fingerprint can share a kernel."""

    spec: LearnerSpec
    state: Fields
    settings: Fields
    constant_sizes: bool  # a list's length, or the like, needs the sizes and `int` settings compiled in
    copies_rows: bool
    policy_reads: PolicyReads | None
    can_loop: bool
    cost: int
    fingerprint: str
    checks: Mapping[int, Check]

    def options(self, width: int) -> Options:
        return Options(width, self.spec.dtype, self.copies_rows)


def is_built_in(agent: Agent) -> bool:
    """Whether its class, its exploration strategy and its schedules are all fastq's own."""
    return not any(is_users(type(leaf.value)) for leaf in leaves(agent) if leaf.kind == "part")


def structure_of(agent: Agent) -> Hashable:
    """Agents of one structure differ only in numbers that each lane has for itself, and so can run side by side."""
    parts: list[object] = []
    for path, kind, value, _ in leaves(agent):
        if kind == "part":  # with whatever its constructor has worked out
            derived = {name: x for name, x in vars(value).items() if name not in (*value.settings(), *BOOKKEEPING)}
            parts.append((path, type(value), token_of(derived)))
        elif kind == "shared" or (kind == "compiled" and path != "gamma" and (path != "q0" or is_users(type(agent)))):
            parts.append((path, token_of(value)))
    return tuple(parts)


def kernel_sizes(agent: Agent, sizes: tuple[int, ...], are_constant: bool) -> dict[str, object]:
    """The sizes and `int` settings. A Python int is compiled in, and a NumPy one is not."""
    named = dict(zip(SYMBOLS, sizes, strict=True))
    named |= {leaf.path: leaf.value for leaf in leaves(agent) if leaf.kind == "shared"}
    is_constant = {name: name == "A" or (are_constant and name != "T") for name in named}
    return {
        name: x if is_constant[name] else (np.int32 if name in SYMBOLS else np.int64)(x) for name, x in named.items()
    }


def rule_of(agent: Agent, situation: Situation) -> Rule:
    """A user's code is tried every time, and known by the instructions that it emits.

    So whatever it depends on, be it a helper, a global or a method edited in a notebook, a kernel for an older version
    is never taken for it.
    """
    if not is_built_in(agent):
        return _find_rule(agent, situation)
    general = situation._replace(
        sizes=tuple(x * (name == "A") for name, x in zip(SYMBOLS, situation.sizes, strict=True))
    )
    known = _rules_of_built_in(structure_of(agent), general)
    if (rule := known.get(None) or known.get(situation.sizes[:-1])) is None:
        rule = _find_rule(agent, situation)
        known.clear()
        known[situation.sizes[:-1] if rule.constant_sizes else None] = rule
    return rule


@lru_cache(maxsize=256)
def _rules_of_built_in(structure: Hashable, situation: Situation) -> dict[tuple[int, ...] | None, Rule]:
    """The last rule that was found, under the sizes that it has compiled in, if it has."""
    return {}


def _find_rule(agent: Agent, situation: Situation) -> Rule:
    """Sizes are compiled in, and long rows copied, only for a rule that cannot do without."""
    if not any(defines(agent, name) for name in ("update", "act", "begin_episode", "end_episode", "policy")):
        raise RuleError(f"{type(agent).__name__} needs a method update(self, q, step), or act or end_episode")
    constant_sizes = copies_rows = False
    while True:
        try:
            return _try(agent, situation, constant_sizes, copies_rows)
        except Exception as error:
            if isinstance(error, StaleRowError) and not copies_rows:
                copies_rows = True
            elif isinstance(error, NeedsConstantError) and not constant_sizes:
                constant_sizes = True
            elif isinstance(error, NeedsConstantError) and not copies_rows:
                copies_rows = True
            elif "line" not in vars(error):
                raise
            else:
                raise RuleError.at(vars(error)["line"], type(agent).__name__, explain(error)) from error


def _try(agent: Agent, situation: Situation, constant_sizes: bool, copies_rows: bool) -> Rule:
    memory, real = declared_memory(agent), np.dtype(situation.dtype)
    spec = LearnerSpec(memory, situation.dtype, situation.is_masked, situation.time_limits)
    state = STATE | {field_name(x): x.numpy_dtype(real).name for x in memory if not x.shape}
    # The spaces keep these apart from any setting of a user's agent.
    settings = {
        "which model": "int32",
        "time limit": "int64",
        "last step": "int64",
        "gamma": real.name,
        "q0": real.name,
    }
    settings |= {
        x.path: real.name if x.kind == "real" else "int64" for x in leaves(agent) if x.kind in ("real", "whole")
    }
    dtypes: dict[str, np.dtype] = {BY_PAIR: real, "visits": np.dtype(np.int64)}
    dtypes |= {array_name(x): x.numpy_dtype(real) for x in memory if x.shape}
    dtypes |= episode_dtypes(real)
    arrays = LearnerArrays(
        np.zeros(1, np.uint32),
        {name: np.zeros(1, dtype) for name, dtype in dtypes.items()},
        kernel_sizes(agent, situation.sizes, constant_sizes) | {EPISODE_ROOM: np.int32(0)},  # type: ignore[arg-type]
    )
    found: list[tuple[Learner, PolicyReads | None]] = []

    def body(arrays: LearnerArrays) -> None:
        me, own, given = (Variables(UnknownVariables(fields)) for fields in (state, settings, _GIVEN))
        learner = Learner(agent, spec, arrays, given.row, me, own, may_diverge=True)
        action = learner.act(me.seen)
        learner.learn(me.seen, action, Outcome(given.next, given.reward, given.terminated, given.truncated))
        is_needed = situation.watches_policy or defines(agent, "policy")
        found.append((learner, _try_policy(learner, index_below(me.state, learner.n_states)) if is_needed else None))

    trial = try_compiling(body, Options(2, situation.dtype, copies_rows), arrays)
    ((learner, policy_reads),) = found
    uses = learner.uses
    spec = spec._replace(counts_visits=uses.visits, chooses_ahead=uses.next_action, logs=tuple(uses.logs))
    state |= dict.fromkeys(log_fields(uses.logs), "float64")
    methods = [defines(agent, name) for name in ("begin_episode", "act", "end_episode", "policy")]
    fingerprint = hashlib.sha256(repr((trial.fingerprint, methods, spec.logs)).encode()).hexdigest()
    fields = tuple(state.items()), tuple(settings.items())
    return Rule(
        spec, *fields, constant_sizes, copies_rows, policy_reads, trial.can_loop, trial.cost, fingerprint, trial.checks
    )


def _try_policy(learner: Learner, state: Lanes) -> PolicyReads:
    uses, agent = learner.uses, learner.agent
    written = set(uses.written)
    scalars = [x.variable for x in learner.views.by_name.values() if isinstance(x, ScalarView)]
    counted = [*scalars, *learner.stream.state]
    before = len(uses.tables), len(uses.written), [x.version for x in counted], [x.times_read for x in scalars]
    learner.most_likely_action(state)
    if (len(uses.written), [x.version for x in counted]) != before[1:3]:
        raise RuleError(f"{type(agent).__name__}.policy and action_values must only read its memory")
    used = uses.tables[before[0] :]
    names = tuple(sorted({name for names, _ in used for name in names.split(" or ")}))
    reads_scalars = [x.times_read for x in scalars] != before[3]
    has_schedule = defines(agent, "policy") and any(hasattr(x, "extremes") for x in agent.settings().values())
    is_local = not (reads_scalars or has_schedule) and all(key_of(index) == key_of(state) for _, index in used)
    return PolicyReads(names, is_local, reads_scalars or bool(written & set(names)))
