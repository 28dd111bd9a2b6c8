"""What agents have learnt, where that has to be worked out from their memory: their values, and their policies."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.compiler import Lanes, Number, branching, cast
from fastq.compiler.arrays import Flat, Record
from fastq.compiler.stored_rows import Memory
from fastq.compiler.tables import StoredTable
from fastq.simulate.learner import Learner, LearnerArrays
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
    for row in range(first, stop):
        me = Record(arguments.state, row, dict(rule.state))
        settings = Record(arguments.settings, row, dict(rule.settings))
        learner = Learner(agent, rule.spec, arguments.learner, row, me, settings, may_diverge=True)
        table: Any = learner.action_values() if arguments.what in (VALUES, POLICY) else learner.memory[arguments.what]
        out = _output(arguments.out, row, table.shape)
        for index in range(table.shape[0]):
            out[index] = learner.policy(index) if arguments.what == POLICY else table[index]


def _output(array: Flat, row: Number, shape: tuple[Lanes, ...]) -> StoredTable:
    return StoredTable(Memory(array, cast(row, np.uint32) * cast(math.prod(shape), np.uint32)), 0, shape, "the result")
