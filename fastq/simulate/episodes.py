"""The episode that is under way, for agents that learn at its end."""

from dataclasses import replace
from typing import NamedTuple

from fastq.compiler import Lanes, TableView
from fastq.compiler.tables import ComputedTable, StoredTable
from fastq.compiler.values import within
from fastq.simulate.learner_spec import EPISODE_ROOM, Role
from fastq.simulate.views import MAX_ENTRIES, Views


class StoredEpisode(NamedTuple):
    """The loop stops an agent before its episode outgrows the room. Discounts are stored only in a game of turns."""

    views: Views
    role: Role

    def _tables(self) -> list[StoredTable]:
        return [self.views.plain_table(name, self.views.sizes[EPISODE_ROOM]) for name in self.role.episode_dtypes]

    def add(self, place: Lanes, state: Lanes, action: Lanes, reward: Lanes, discount: Lanes) -> None:
        for table, value in zip(self._tables(), (state, action, reward, discount), strict=False):
            table.write((place,), value)

    def closed(self, last: Lanes, last_state: Lanes, gamma: Lanes) -> tuple[TableView, TableView, TableView, TableView]:
        """Its states, actions, rewards and discounts, which can only be read. `last` is the place of its last step."""
        length = within(last + 1, 1, MAX_ENTRIES - 1)
        self._tables()[0].write((length,), last_state)
        states, actions, rewards, *stored = [
            StoredTable(replace(table.memory, is_constant=True), 0, (size,), table.name.replace(" ", "."))
            for table, size in zip(self._tables(), (length + 1, length, length, length), strict=False)
        ]
        discounts = stored[0] if stored else ComputedTable(lambda _: gamma, (rewards,), rewards.shape)
        return states, actions, rewards, discounts
