"""Trying an agent's rule out before any kernel runs, to find its slips and what it needs."""

import hashlib
import linecache
import traceback
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from fastq.agents.base import Agent, Sizes
from fastq.agents.step import Outcome
from fastq.runtime.lanes import Variables
from fastq.runtime.lanes.arrays import Array
from fastq.runtime.lanes.emitter import Emitter, emitting, llvm_type
from fastq.runtime.lanes.slips import line_of_outside_draw, users_line, watch_indices
from fastq.runtime.lanes.standins import DivergentError
from fastq.runtime.lanes.values import Lanes
from fastq.simulate.learner import Learner, Rule

UNROLL_ALLOWANCE = 3000  # lane operations; a rule with longer Python loops is compiled with real ones
_BUILT_IN: dict[Rule, Rule] = {}
_REPEATABLE: set[Rule] = set()


class RuleError(TypeError, ValueError):
    """A slip in a user's agent."""


def rule_of(agent: Agent, sizes: Sizes, masked: bool) -> Rule:
    """How this agent is compiled.

    A user's code is rehearsed every time, and known by the instructions that it emits. So whatever it depends on, be it
    a helper, a global or a method edited in a notebook, a kernel for an older version is never taken for it.
    """
    leaves = agent._kernel_settings
    structure = tuple((leaf.path, repr(leaf.value)) for leaf in leaves if leaf.kind == "compiled")
    lanes, shared = (tuple(leaf.path for leaf in leaves if leaf.kind == kind) for kind in ("lane", "shared"))
    memory = tuple(agent._tables()), tuple(agent._slabs(sizes))
    rule = Rule(
        structure, lanes, shared, *memory, sizes.actions, sizes.dtype.name, masked, one_lane=agent._one_at_a_time
    )
    if not is_built_in(agent):
        return _settle_users(agent, rule, sizes)
    if rule not in _BUILT_IN:
        _BUILT_IN[rule] = _settle(agent, rule, sizes)
    return _BUILT_IN[rule]


def is_built_in(agent: Agent) -> bool:
    """Whether its class, its exploration strategy and its schedules are all fastq's own."""
    return all(leaf.value.startswith("fastq.") for leaf in agent._kernel_settings if leaf.path[-1:] in ("", "."))


def _settle_users(agent: Agent, rule: Rule, sizes: Sizes) -> Rule:
    """Code that differs from one rehearsal to the next would have one of its outcomes fixed for the whole run."""
    settled, line = _settle(agent, rule, sizes), line_of_outside_draw(type(agent).update)
    if line or (settled not in _REPEATABLE and _settle(agent, rule, sizes) != settled):
        reason = "a rule's Python runs only as it is compiled; draw with step.random(), and count in an fq.Table"
        raise _slip(agent, reason, line)
    _REPEATABLE.add(settled)
    return settled


def _settle(agent: Agent, rule: Rule, sizes: Sizes) -> Rule:
    """The fastest way that works: straight-line code, then branches that all lanes share, then one lane."""
    while True:
        with _stage() as emitter:
            try:
                needs, code = _rehearse(agent, rule, sizes, emitter), str(emitter.builder.module).encode()
                return rule._replace(needs=needs, fingerprint=hashlib.sha256(code).hexdigest())
            except Exception as error:
                if isinstance(error, TypeError | IndexError | NumbaError) and not rule.branches:
                    rule = rule._replace(branches=True)
                elif isinstance(error, DivergentError) and not rule.one_lane:
                    rule = rule._replace(one_lane=True)
                else:
                    raise _as_slip(agent, error) from None


def _stage() -> AbstractContextManager[Emitter]:
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer()]), "rehearsal")
    return emitting(ir.IRBuilder(function.append_basic_block()))


def bad_index(agent: Agent, rule: Rule, sizes: Sizes, line: int) -> RuleError:
    """The error for an index that a kernel found out of range. It gives the line, and a rehearsal the file."""
    with _stage() as emitter:
        _rehearse(agent, rule._replace(needs=()), sizes, emitter)
    return _slip(agent, "an index is out of range", line, emitter.checked_files.get(line))


def _rehearse(agent: Agent, rule: Rule, sizes: Sizes, emitter: Emitter) -> tuple[str, ...]:
    builder, width = emitter.builder, 1 if rule.one_lane else 2

    def pointer(dtype: Any, width: int = 1) -> ir.Value:
        return builder.bitcast(builder.function.args[0], llvm_type(np.dtype(dtype), width).as_pointer())

    def unknown(dtype: Any, width: int = width) -> Lanes:
        return Lanes(builder.load(pointer(dtype, width)), dtype)

    arrays = {"streams": np.uint32, "tables": sizes.dtype, "visits": np.float64}
    arrays |= {name: dtype for name, (dtype, _) in agent._slabs(sizes).items()}
    scalars: dict[str, Any] = dict.fromkeys(
        ["learning", *(f"setting {path}" for path in rule.shared_settings)], np.int64
    )
    scalars |= dict.fromkeys(["n_observations", *(f"length {name}" for name in rule.slabs)], np.int32)
    given: dict[str, Any] = {name: Array(pointer(dtype), dtype) for name, dtype in arrays.items()}
    given |= {name: unknown(dtype, 1) for name, dtype in scalars.items()}
    fields = dict.fromkeys(("t", "episodes", "began"), np.int64) | agent._notes(sizes.dtype)
    me = Variables(**{name: unknown(dtype) for name, dtype in fields.items()})
    settings = {path: unknown(sizes.dtype) for path in ("gamma", *rule.lane_settings)}

    watch_indices()
    learner, state = Learner(agent, rule, given, unknown(np.int32), me, settings, unknown(bool)), unknown(np.int32)
    action = learner.act(state)
    if not rule.branches:
        emitter.allowance = UNROLL_ALLOWANCE
    learner.learn(state, action, Outcome(*map(unknown, (np.int32, np.float64, bool, bool))))
    return tuple(sorted(learner.needs))


def _as_slip(agent: Agent, error: Exception) -> RuleError:
    file, line = users_line(reversed(list(traceback.walk_tb(error.__traceback__)))) or (None, None)
    reason = str(error)
    if isinstance(error, NumbaError | UnsupportedBytecodeError):
        reason = "a rule that branches cannot use this part of Python: " + reason.strip().splitlines()[0]
    if "super" in str(error).lower():
        reason = "a rule that branches cannot use super(); name the class, as in fq.QLearning.update(self, q, step)"
    return _slip(agent, reason, line, file)


def _slip(agent: Agent, reason: str, line: int | None = None, file: str | None = None) -> RuleError:
    """An error that shows the user's line: by default the first, and in the file, of their `update`."""
    code = type(agent).update.__code__
    file, line = file or code.co_filename, line or code.co_firstlineno
    where, source = f'in the rule of {type(agent).__name__}, file "{file}", line {line}', linecache.getline(file, line)
    return RuleError("\n".join(filter(None, [where, source.strip() and "    " + source.strip(), reason])))
