"""Trying an agent's methods out before any kernel runs, to find their errors and what they need."""

import hashlib
from collections.abc import Hashable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastq.agents.base import Agent, defines
from fastq.agents.memory import SYMBOLS, Declared, declared_memory
from fastq.agents.step import Outcome
from fastq.compiler import Lanes, RuleError
from fastq.compiler.calls import explain
from fastq.compiler.dependencies import remembered
from fastq.compiler.errors import excuse
from fastq.compiler.kernels import Options, try_compiling
from fastq.compiler.lanes import NeedsConstantError
from fastq.compiler.masks import UnknownVariables, Variables
from fastq.compiler.origins import is_users
from fastq.compiler.ranked_rows import FEWEST_ACTIONS, RANKS
from fastq.compiler.rows import StaleRowError
from fastq.compiler.values import index_below, key_of
from fastq.model.settings import BOOKKEEPING, leaves, token_of
from fastq.simulate import state_map
from fastq.simulate.learner import Learner
from fastq.simulate.learner_spec import EPISODE_ROOM, LearnerArrays, LearnerSpec, Role
from fastq.simulate.records import STATE, TURN_STATE, log_fields
from fastq.simulate.sampler import Fields
from fastq.simulate.stability import PolicyReads
from fastq.simulate.state_map import MapSpec
from fastq.simulate.views import BY_PAIR, MemorySpec, ScalarView, array_name, field_name

_GIVEN = {"row": "int32", "reward": "float64", "terminated": "bool", "truncated": "bool"}


class Situation(NamedTuple):
    """What an agent's code may depend on in the models that it meets."""

    sizes: tuple[int, ...]  # one for each of `SYMBOLS`
    role: Role
    is_masked: bool
    state_map: MapSpec | None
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

    def options(self, width: int) -> Options:
        return Options(width, self.spec.role.dtype, self.copies_rows)


def is_built_in(agent: Agent) -> bool:
    """Whether its class, its exploration strategy and its schedules are all fastq's own."""
    return not any(is_users(type(leaf.value)) for leaf in leaves(agent) if leaf.kind == "part")


def structure_of(agent: Agent) -> Hashable:
    """Agents of one structure differ only in numbers that each lane has for itself, and so can run side by side."""
    return token_of(_compiled_in(agent))


def _compiled_in(agent: Agent) -> list[tuple[object, ...]]:
    parts: list[tuple[object, ...]] = []
    for path, kind, value, _ in leaves(agent):
        if kind == "part":  # with whatever its constructor has worked out
            derived = {name: x for name, x in vars(value).items() if name not in (*value.settings(), *BOOKKEEPING)}
            parts.append((path, type(value), derived))
        elif kind == "shared" or (kind == "compiled" and path != "gamma" and (path != "q0" or is_users(type(agent)))):
            parts.append((path, value))
    return parts


def kernel_sizes(agent: Agent, sizes: tuple[int, ...], are_constant: bool) -> dict[str, object]:
    """The sizes and `int` settings. A Python int is compiled in, and a NumPy one is not."""
    named = dict(zip(SYMBOLS, sizes, strict=True))
    named |= {leaf.path: leaf.value for leaf in leaves(agent) if leaf.kind == "shared"}
    is_constant = {name: name == "A" or (are_constant and name != "T") for name in named}
    return {
        name: x if is_constant[name] else (np.int32 if name in SYMBOLS else np.int64)(x) for name, x in named.items()
    }


def rule_of(agent: Agent, situation: Situation) -> Rule:
    """A user's code is known by the instructions that it emits, and tried again whenever anything in its reach changes.

    So whatever it depends on, be it a helper, a global or a method edited in a notebook, a kernel for an older version
    is never taken for it.
    """
    if not is_built_in(agent):
        return remembered(partial(_find_rule, agent, situation), _compiled_in(agent), situation)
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
    is_ranked = situation.sizes[1] >= FEWEST_ACTIONS and not situation.role.marks_late
    while True:
        try:
            if rule := _try(agent, situation, constant_sizes, copies_rows, is_ranked):
                return rule
            is_ranked = False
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


def memory_of(agent: Agent, role: Role) -> tuple[Declared, ...]:
    """What it declares. A component may keep states in its int32 tables, which are widened where those need it."""
    is_wide = role.state_type == "int64"
    return tuple(
        x._replace(dtype="int64") if is_wide and x.dtype == "int32" and x.shape and "." in x.name else x
        for x in declared_memory(agent, role.has_turns)
    )


def _record_fields(agent: Agent, spec: LearnerSpec) -> tuple[dict[str, str], dict[str, str]]:
    """Of its state, and of its settings."""
    role = spec.role
    real = np.dtype(role.dtype)
    state = STATE | dict.fromkeys(("state", "seen"), role.state_type)
    state |= {field_name(x): x.numpy_dtype(real).name for x in spec.memory.declared if not x.shape}
    state |= (TURN_STATE if role.has_turns else {}) | (state_map.FIELDS if spec.memory.state_map else {})
    # The spaces keep these apart from any setting of a user's agent.
    settings = {
        "which model": "int32",
        "time limit": "int64",
        "last step": "int64",
        "gamma": real.name,
        "q0": real.name,
    }
    own = {x.path: real.name if x.kind == "real" else "int64" for x in leaves(agent) if x.kind in ("real", "whole")}
    return state, settings | own


def _trial_arrays(agent: Agent, spec: LearnerSpec, sizes: tuple[int, ...], constant_sizes: bool) -> LearnerArrays:
    real = np.dtype(spec.role.dtype)
    dtypes: dict[str, DTypeLike] = {BY_PAIR: real, RANKS: np.float64}
    dtypes |= dict.fromkeys(("visits", state_map.SLOTS, state_map.STATES), np.int64)
    dtypes |= {array_name(x): x.numpy_dtype(real) for x in spec.memory.declared if x.shape}
    dtypes |= spec.role.episode_dtypes
    return LearnerArrays(
        np.zeros(1, np.uint32),
        {name: np.zeros(1, dtype) for name, dtype in dtypes.items()},
        kernel_sizes(agent, sizes, constant_sizes) | dict.fromkeys((EPISODE_ROOM, state_map.SLOTS), np.int32(0)),  # type: ignore[arg-type]
    )


def _try(agent: Agent, situation: Situation, constant_sizes: bool, copies_rows: bool, is_ranked: bool) -> Rule | None:
    """None if the rule cannot keep ranks, or has no use for them."""
    role = situation.role
    memory = MemorySpec(memory_of(agent, role), situation.is_masked, situation.state_map, is_ranked, role.has_turns)
    spec = LearnerSpec(memory, role)
    state, settings = _record_fields(agent, spec)
    others = {f"action {player}": "int32" for player in range(len(role.actions))}
    found: list[tuple[Learner, PolicyReads | None]] = []

    def body(arrays: LearnerArrays) -> None:
        given_fields = _GIVEN | others | {"next": role.state_type}
        me, own, given = (Variables(UnknownVariables(fields)) for fields in (state, settings, given_fields))
        learner = Learner(agent, spec, arrays, given.row, given.row, me, own, may_diverge=True)
        excuse(learner.has_diverged)
        action = learner.act(me.seen)
        joint_action = [action if player == role.player else given[name] for player, name in enumerate(others)]
        outcome = Outcome(given.next, given.reward, given.terminated, given.truncated)
        learner.learn(me.seen, action, outcome, joint_action)
        is_needed = situation.watches_policy or defines(agent, "policy")
        found.append((learner, _try_policy(learner, index_below(me.state, learner.n_states)) if is_needed else None))

    arrays = _trial_arrays(agent, spec, situation.sizes, constant_sizes)
    trial = try_compiling(body, Options(2, role.dtype, copies_rows), arrays)
    ((learner, policy_reads),) = found
    uses = learner.uses
    if ranking := learner.views.ranking:
        if not (ranking.n_picks and ranking.n_writes) or ranking.n_writes != uses.written.count("q"):
            return None
        is_greedy_in_q = learner.q is learner.views.q and not any(
            defines(agent, x) for x in ("policy", "action_values")
        )
        if policy_reads and is_greedy_in_q and ranking.n_writes == 1 and not trial.can_loop:
            policy_reads = policy_reads._replace(follows_ranks=True)
    spec = spec._replace(counts_visits=uses.visits, chooses_ahead=uses.next_action, logs=tuple(uses.logs))
    spec = spec._replace(keeps_discount=uses.previous_discount)
    state |= dict.fromkeys(log_fields(uses.logs), "float64")
    methods = [defines(agent, name) for name in ("begin_episode", "act", "end_episode", "policy")]
    fingerprint = hashlib.sha256(repr((trial.fingerprint, methods, spec.logs)).encode()).hexdigest()
    fields = tuple(state.items()), tuple(settings.items())
    return Rule(spec, *fields, constant_sizes, copies_rows, policy_reads, trial.can_loop, trial.cost, fingerprint)


def _try_policy(learner: Learner, state: Lanes) -> PolicyReads:
    uses = learner.uses
    agent = learner.agent
    written = set(uses.written)
    scalars = [x.variable for x in learner.views.by_name.values() if isinstance(x, ScalarView)]
    counted = [*scalars, *learner.stream.state]
    n_used = len(uses.tables)
    n_written = len(uses.written)
    versions = [x.version for x in counted]
    reads = [x.times_read for x in scalars]
    learner.most_likely_action(state)
    if len(uses.written) != n_written or [x.version for x in counted] != versions:
        raise RuleError(f"{type(agent).__name__}.policy and action_values must only read its memory")
    used = uses.tables[n_used:]
    names = tuple(sorted({name for names, _ in used for name in names.split(" or ")}))
    reads_scalars = [x.times_read for x in scalars] != reads
    has_schedule = defines(agent, "policy") and any(hasattr(x, "extremes") for x in agent.settings().values())
    is_local = not (reads_scalars or has_schedule) and all(key_of(index) == key_of(state) for _, index in used)
    return PolicyReads(names, is_local, reads_scalars or bool(written & set(names)))
