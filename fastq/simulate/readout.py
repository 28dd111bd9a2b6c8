"""What agents have learnt, where that has to be worked out from their memory: their values, and their policies."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.compiler import Lanes, Number, branching, cast
from fastq.compiler.arrays import Flat, Record
from fastq.compiler.errors import excuse
from fastq.compiler.stored_rows import Memory
from fastq.compiler.tables import StoredTable
from fastq.compiler.values import key_of
from fastq.simulate.learner import Learner
from fastq.simulate.learner_spec import LearnerArrays
from fastq.simulate.rule import Rule

VALUES, POLICY = "the values", "the policy"  # in place of a table's name


class ReadoutArguments(NamedTuple):
    learner: LearnerArrays
    state: Flat
    settings: Flat
    what: str
    out: Flat  # with the agents first


@branching
def read_out(agent: Agent, rule: Rule, arguments: ReadoutArguments, first: Lanes, stop: Lanes) -> None:
    spec = rule.spec._replace(memory=rule.spec.memory._replace(is_ranked=False))
    for row in range(first, stop):
        me = Record(arguments.state, row, dict(rule.state))
        settings = Record(arguments.settings, row, dict(rule.settings))
        learner = Learner(agent, spec, arguments.learner, row, row, me, settings, may_diverge=True)
        excuse(learner.has_diverged)
        if learner.views.rows:
            learner.views.rows.freeze()
        table: Any = learner.action_values() if arguments.what in (VALUES, POLICY) else learner.memory[arguments.what]
        is_by_state = key_of(table.shape[0]) == key_of(learner.n_states)
        out = _output(arguments.out, row, (learner.views.pairs[0], *table.shape[1:]) if is_by_state else table.shape)
        for place in range(learner.known_states.count if is_by_state else table.shape[0]):
            index = learner.known_states.at(place) if is_by_state else place
            out[place] = learner.policy(index) if arguments.what == POLICY else table[index]


def _output(array: Flat, row: Number, shape: tuple[Number, ...]) -> StoredTable:
    return StoredTable(Memory(array, cast(row, np.uint32) * cast(math.prod(shape), np.uint32)), 0, shape, "the result")
