"""Watching an agent's policy for changes, so that a run can stop once there have been none for long enough."""

from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, Mask, Number, branching, minimum, where
from fastq.compiler.errors import checked_index
from fastq.compiler.masks import Variable
from fastq.compiler.values import index_below, key_of, spread, width_of
from fastq.simulate.learner import Learner

MOST_TOUCHED = 64  # states whose rows one step may write before every state is looked at instead


class PolicyReads(NamedTuple):
    """What an agent's policy in one state depends on."""

    tables: tuple[str, ...]
    is_local: bool  # only on that state's rows of them
    is_learnt: bool
    follows_ranks: bool = False  # it is the best of a ranked `q`, which a step writes to once at most


class PolicyWatch:
    """Keeps each state's most likely action, and in `changed_at` the step after which one last changed."""

    def __init__(self, learner: Learner, reads: PolicyReads) -> None:
        self.learner = learner
        self.reads = reads
        self.greedy = learner.views.table_by_state("greedy")
        self.touched = learner.views.plain_table("touched", MOST_TOUCHED)
        self.n_touched = Variable(spread(0, width_of(learner.me.t)), np.int32)
        self.writes_elsewhere = False
        if reads.follows_ranks and learner.views.ranking:
            learner.views.ranking.on_new_best.append(self._note_new_best)
        else:
            learner.on_write = self._note_write
            if learner.views.rows:
                learner.views.rows.on_new_row.append(self._note_new_state)

    def _note_new_best(self, is_new: Mask) -> None:
        me = self.learner.me
        me.changed_at = where(is_new, me.t + 1, me.changed_at)

    def _note_new_state(self, state: Lanes) -> None:
        self.greedy[state] = self.learner.most_likely_action(state)

    def _note_write(self, name: str, state: Number | None) -> None:
        if not self.reads.is_local or not set(name.split(" or ")) & set(self.reads.tables):
            return
        if state is None or key_of(state) != key_of(self.learner.state):  # the step's own state is looked at anyway
            self.writes_elsewhere = True
            count = self.n_touched.get()
            self.touched.write((minimum(count, MOST_TOUCHED - 1),), 0 if state is None else state)
            self.n_touched.set(MOST_TOUCHED if state is None else minimum(count + 1, MOST_TOUCHED))

    @branching
    def end_step(self) -> None:
        learner = self.learner
        if self.reads.follows_ranks:
            return
        if not self.reads.is_local or (self.writes_elsewhere and self.n_touched.get() == MOST_TOUCHED):
            self.look_everywhere()
        else:
            self._look_at(index_below(learner.state, learner.n_states))
            for place in range(self.n_touched.get() if self.writes_elsewhere else 0):
                self._look_at(checked_index(self.touched[place], learner.n_states, "a state is out of range"))
        self.n_touched.set(0)

    @branching
    def look_everywhere(self) -> None:
        for place in range(0 if self.reads.follows_ranks else self.learner.known_states.count):
            self._look_at(self.learner.known_states.at(place))

    @branching
    def _look_at(self, state: Number) -> None:
        action = self.learner.most_likely_action(state)
        if action != self.greedy[state]:
            self.greedy[state] = action
            self.learner.me.changed_at = self.learner.me.t
