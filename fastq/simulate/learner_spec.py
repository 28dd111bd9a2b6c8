"""What a learner is compiled from, and is given as it runs."""

from typing import NamedTuple

import numpy as np

from fastq.compiler import (
    Number,
)
from fastq.compiler.arrays import Flat
from fastq.simulate.views import MemorySpec

UNDECIDED = -1  # in place of an action that was chosen a step ahead
NO_ACTION = -1  # of a player that has not had its turn
EPISODE_STATES = "episode states"  # the first of the arrays that hold the episode under way
EPISODE_ROOM = "episode room"  # the length of those arrays; the space keeps it apart from any setting
MAX_COUNT = 2**53  # of steps or episodes, which curves hold as float64


class Role(NamedTuple):
    """What a learner's code depends on in the models that it meets."""

    dtype: str
    time_limits: str  # "all" the models have one, "none" do, or "some"
    state_type: str = "int32"  # that holds the number of a state
    marks_late: bool = False  # forbidden actions are marked as their states are met
    player: int = 0
    actions: tuple[int, ...] = ()  # how many each player has
    has_turns: bool = False
    in_mdp: bool = False  # and not in a world or a game

    @property
    def episode_dtypes(self) -> dict[str, np.dtype]:
        names = {EPISODE_STATES: self.state_type, "episode actions": "int32", "episode rewards": self.dtype}
        names |= {"episode discounts": self.dtype} if self.has_turns else {}
        return {name: np.dtype(kind) for name, kind in names.items()}


class LearnerSpec(NamedTuple):
    """What a learner's code depends on, besides the agent's methods."""

    memory: MemorySpec
    role: Role
    counts_visits: bool = False
    chooses_ahead: bool = False  # its rule reads `step.next_action`
    logs: tuple[str, ...] = ()
    keeps_discount: bool = False  # its rule reads `step.previous_discount`, in a game of turns


class LearnerArrays(NamedTuple):
    streams: Flat
    memory: dict[str, Flat]
    sizes: dict[str, Number]  # the symbols of shapes, the `int` settings by path, and `EPISODE_ROOM`
    strides: dict[str, Number] | None = None  # on a GPU, one row's entries in each array of `memory`
