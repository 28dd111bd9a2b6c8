"""The states that a learner knows, and what it needs on meeting one: a row under `max_states`, and marked actions."""

from typing import Any

from fastq.compiler import Lanes, Number
from fastq.compiler.masks import Variables
from fastq.compiler.values import index_below
from fastq.simulate.learner_spec import Role
from fastq.simulate.marking import MET, Marker
from fastq.simulate.sampler import Sampler
from fastq.simulate.views import Views


class KnownStates:
    """All the states, or with `max_states` those that the agent in each lane has met. `me` is its record."""

    def __init__(self, views: Views, me: Variables, role: Role) -> None:
        self.views = views
        self.rows = views.rows
        self.me = me
        self.role = role
        self.marker: Marker | None = None
        self.is_meeting = False

    @property
    def count(self) -> Any:
        return self.rows.count if self.rows else self.views.n_states

    def at(self, place: Number) -> Number:
        return self.rows.state_at(place) if self.rows else place

    def behind(self, index: Number | None) -> Number | None:
        """The state that a table's first index stands for."""
        return self.rows.state_behind(index) if self.rows else index

    def enter(self, world: Sampler) -> None:
        if self.role.marks_late:
            self.marker = Marker(self.views.unwatched_q, self.views.table_by_state(MET), world, self.role.player)
            if self.rows and not world.has_hidden_state:
                self.rows.on_new_row.append(self._mark_ahead)

    def _mark_ahead(self, state: Lanes) -> None:
        """A rule may look at a state before it comes to it."""
        if self.marker and not self.is_meeting:
            self.marker.meet(state)

    def meet(self, state: Lanes) -> None:
        """Make ready for a state that the agent has come to."""
        state = index_below(state, self.views.n_states)
        if self.rows:
            self.is_meeting = True
            self.me["map row"] = self.rows.row_of(state)
            self.is_meeting = False
        if self.marker:
            self.marker.meet(state)

    def recall_row(self, state: Lanes) -> None:
        """Of the state that it met last."""
        if self.rows:
            self.rows.know(index_below(state, self.views.n_states), self.me["map row"])
