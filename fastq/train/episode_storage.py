"""The arrays that hold the episodes under way, for agents that learn at their end. They grow as needed."""

import numpy as np

from fastq.agents.base import defines
from fastq.compiler.kernels import Device
from fastq.model.world_rules import NO_LIMIT
from fastq.runtime.memory import TooLargeError, require_memory
from fastq.simulate.records import full_name
from fastq.simulate.views import MAX_ENTRIES
from fastq.train.players import Players
from fastq.train.population import Population, copy_into

FIRST_ROOM = 271  # steps of a stored episode. With its last state, no power of two, so lanes keep apart in the cache
STEP_BYTES = 32  # of a stored step, at most


class EpisodeStorage:
    """Of one batch. The arrays lie in the memory of its `agents`, under the names in `dtypes`."""

    def __init__(self, players: Players, agents: Population, device: Device) -> None:
        self.agents = agents
        self.device = device
        self.dtypes = {
            full_name(player, name): dtype
            for player, own in enumerate(players)
            for name, dtype in own.role.episode_dtypes.items()
            if defines(own.agent, "end_episode")
        }
        self.room = NO_LIMIT  # steps of an episode

    def _lengths(self) -> np.ndarray:
        return self.agents.state["t"] - self.agents.state["began"]

    def make_first_room(self) -> None:
        if self.dtypes:
            self.make_room(max(FIRST_ROOM, int(self._lengths().max()) + 1))

    def make_room(self, steps: int) -> None:
        """For episodes of up to this many steps."""
        memory = self.agents.memory
        device = self.device
        shape = len(self.agents.state), steps + 1
        what = f"storing episodes of {steps:,} steps"
        advice = "give the model a time_limit, or use fewer seeds"
        n_bytes = STEP_BYTES * shape[0] * shape[1]
        require_memory(n_bytes, what, advice)
        if device.name != "cpu" and n_bytes > device.free_bytes():
            raise TooLargeError(f"{what} for {shape[0]:,} agents does not fit on the GPU; {advice}")
        if (shape[0] if device.name == "cpu" else 1) * shape[1] > MAX_ENTRIES:
            raise ValueError(f"{what} for {shape[0]:,} agents at once needs too many numbers; {advice}")
        for name, dtype in self.dtypes.items():
            old = memory.get(name)
            memory[name] = np.zeros(shape, dtype)
            if old is not None:
                copy_into(memory[name], old[:, : steps + 1])
        self.room = steps

    def unfinished(self) -> dict[str, np.ndarray]:
        """The stored steps of the episodes that are under way."""
        if not self.dtypes:
            return {}
        lengths = self._lengths()[:, None]
        longest = int(lengths.max())
        is_taken = np.arange(longest) < lengths
        return {name: np.where(is_taken, self.agents.memory[name][:, :longest], 0) for name in self.dtypes}
