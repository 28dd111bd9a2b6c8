"""The world's half of the training loop: what it asks of an `MDP`, a `World` or a `Game`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastq.compiler import Lanes, Mask, Number
from fastq.compiler.arrays import Flat
from fastq.compiler.masks import Variables
from fastq.compiler.streams import Stream

Fields = tuple[tuple[str, str], ...]  # of a record, with their types in a kernel


def safe_reward(dtype: DTypeLike) -> float:
    """No run is long enough for a sum of rewards up to this to overflow."""
    return float(np.finfo(dtype).max) ** 0.5


class Sampler:
    """In a kernel: the model of each lane. It keeps its state in the record `me`, with that state's number in `state`.

    Its constructor takes the packed arrays, the random streams and their row, `me`, and the model's place.
    """

    has_observations = False  # a player may see another number than the state's
    has_hidden_state = False  # it is a world with `observe`, whose states have no numbers
    has_turns = False
    starts_at_once = False  # beginning an episode costs less than asking if any lane needs it
    streams: Mapping[str, Stream]
    me: Variables
    model: Lanes

    def start(self) -> None:
        """Begin an episode."""
        raise NotImplementedError

    def step(self, actions: Sequence[Number]) -> tuple[Sequence[Lanes], Mask]:
        """Move on, by each player's action or by the one whose turn it is. Gives float64 rewards, and if it ended."""
        raise NotImplementedError

    def observe(self, player: int) -> Lanes:
        return self.me.state

    def true_state(self) -> list[Lanes]:
        """The state's number, or all the numbers of a hidden state."""
        return [self.me.state]

    def pair(self, state: Lanes, action: Number) -> Lanes:
        """The place of a state and an action among those of all the models."""
        raise NotImplementedError

    def turn(self) -> Lanes:
        raise NotImplementedError

    def allows(self, action: Number, player: int, number: Number | None = None) -> Mask:
        """In a world: whether the action is allowed in the present state, or in the one with this number."""
        return True

    def require_allowed(self, action: Number, player: int) -> None:
        """In a world: fail if the state allows no action, which shows in that a forbidden one was chosen."""

    def require_same_actions(self, are_same: Mask) -> None:
        """In a world with `observe`: fail if the state allows other actions than one that looked the same."""

    def blaming_last_move(self) -> AbstractContextManager[None]:
        """In a world: a check that fails in this block points at the call that led to the present state."""
        return nullcontext()

    def put_back(self) -> None:
        for stream in self.streams.values():
            stream.put_back()


class Packed(NamedTuple):
    """Some models of one shape, as a kernel takes them."""

    arrays: Any  # a nest of the kernel's arguments
    sampler: Callable[[Any, Flat, Number, Variables, Number], Sampler]
    can_end: bool
    largest_reward: float  # that a step can pay or cost, noise included
    state: Fields = ()  # what it keeps in the record
    variant: Hashable = None  # with the outline of `arrays`, it tells apart the code of any two
    can_loop: bool = False  # perhaps for ever
    checks: frozenset[int] = frozenset()  # the numbers of those in its own methods
