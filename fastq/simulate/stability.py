"""Watching an agent's policy for changes, so that a run can stop once there have been none for long enough."""

from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, Number, branching, minimum
from fastq.compiler.errors import checked_index
from fastq.compiler.masks import Variable
from fastq.compiler.values import index_below, key_of, spread, width_of
from fastq.simulate.learner import Learner

MOST_TOUCHED = 64  # states whose rows one step may write before every state is looked at instead
ARRAYS = "greedy", "touched"


class PolicyReads(NamedTuple):
    """What an agent's policy in one state depends on."""

    tables: tuple[str, ...]
    is_local: bool  # only on that state's rows of them
    is_learnt: bool


class PolicyWatch:
    """Keeps each state's most likely action, and in `changed_at` the step after which one last changed."""

    def __init__(self, learner: Learner, reads: PolicyReads) -> None:
        self.learner = learner
        self.reads = reads
        self.greedy = learner.views.plain_table("greedy", learner.n_states)
        self.touched = learner.views.plain_table("touched", MOST_TOUCHED)
        self.n_touched = Variable(spread(0, width_of(learner.me.t)), np.int32)
        self.state: Number = 0
        self.writes_elsewhere = False
        learner.on_write = self._note_write

    def begin_step(self, state: Lanes) -> None:
        self.state = state

    def _note_write(self, name: str, state: Number | None) -> None:
        if not self.reads.is_local or not set(name.split(" or ")) & set(self.reads.tables):
            return
        if state is None or key_of(state) != key_of(self.state):  # the step's own state is looked at anyway
            self.writes_elsewhere = True
            count = self.n_touched.get()
            self.touched.write((minimum(count, MOST_TOUCHED - 1),), 0 if state is None else state)
            self.n_touched.set(MOST_TOUCHED if state is None else minimum(count + 1, MOST_TOUCHED))

    @branching
    def end_step(self) -> None:
        if not self.reads.is_local or (self.writes_elsewhere and self.n_touched.get() == MOST_TOUCHED):
            self.look_everywhere()
        else:
            self._look_at(index_below(self.state, self.learner.n_states))
            for place in range(self.n_touched.get() if self.writes_elsewhere else 0):
                self._look_at(checked_index(self.touched[place], self.learner.n_states, "a state is out of range"))
        self.n_touched.set(0)

    @branching
    def look_everywhere(self) -> None:
        for state in range(self.learner.n_states):  # type: ignore[arg-type]
            self._look_at(state)

    @branching
    def _look_at(self, state: Number) -> None:
        action = self.learner.most_likely_action(state)
        if action != self.greedy[state]:
            self.greedy[state] = action
            self.learner.me.changed_at = self.learner.me.t
