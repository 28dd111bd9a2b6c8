"""A model that is written as a step: fastq samples it for learning, and enumerates it for planning."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler import Lanes, Number, cast, maximum, minimum, require
from fastq.compiler.values import common_dtype, kind_of, within
from fastq.model.base_world import BaseWorld, action_box, state_box
from fastq.model.heat_maps import draw_box
from fastq.model.mdp import MDP
from fastq.model.world_games import game_of
from fastq.runtime.checks import whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class World(BaseWorld):
    """A subclass gives its `states`, `actions` and `gamma`, lists its settings, and writes `reset` and `step`.

    The constructor takes the settings, and `gamma=` and `time_limit=`.

    Attributes
    ----------
    states, actions
        Each is a count, or a box: a tuple of counts, whose cells are tuples and are numbered row by row. They may be
        properties, as may `gamma` and `time_limit`. With `observe`, `states` is the box of what agents see.
    players
        A number makes it a game. `step` then gets a tuple of actions and returns a tuple of rewards, and `observe` and
        `allowed` take a last argument, `player`.

    Examples
    --------
    >>> class Walk(fq.World):
    ...     states = 11
    ...     actions = 2
    ...     gamma = 0.95
    ...     slip: float = 0.1
    ...
    ...     def reset(self, rng):
    ...         return 5
    ...
    ...     def step(self, state, action, rng):
    ...         goes_right = (action == 1) != rng.bernoulli(self.slip)
    ...         state += 1 if goes_right else -1
    ...         return state, float(state == 10), state in (0, 10)
    >>> result = fq.train(Walk(slip=0.2), fq.QLearning(), steps=100)
    """

    def replace(self, **changes: object) -> Self:
        """A copy with other settings, or another `gamma` or `time_limit`.

        >>> fq.envs.MountainCar().replace(position_bins=40).states
        (40, 20)
        """
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def index(self, state: int | Sequence[int]) -> int:
        """The number of a cell of `states`, which is what an agent sees.

        >>> fq.envs.MountainCar().index((1, 2))
        22
        """
        return state_box(self).number_of(state)

    def state(self, index: int) -> int | tuple[int, ...]:
        """The cell of `states` that has this number.

        >>> fq.envs.MountainCar().state(22)
        (1, 2)
        """
        box = state_box(self)
        return box.cell(whole_number("index", index, 0, box.size - 1))

    def show(
        self,
        policy: ArrayLike,
        v: ArrayLike | None = None,
        ax: "Axes | None" = None,
        *,
        parts: tuple[int, int] | None = None,
        at: Mapping[int, int] | None = None,
    ) -> "Axes":
        """A heat map of a policy, or of values with the policy written on them. Returns the Matplotlib axes.

        Two `parts` of the state go across and up, by default the first two. `at` holds the others, by default at 0.

        >>> car = fq.envs.MountainCar(position_bins=4, speed_bins=4)
        >>> ax = car.show(np.zeros(car.n_states, int))
        """
        return draw_box(state_box(self).sizes, action_box(self).sizes, policy, v, ax, parts, at)

    def faced_by(self, player: int, policies: Sequence[ArrayLike | None]) -> MDP:
        """In a game whose draws can be listed: the `MDP` that the others' policies leave to a player.

        See `Game.faced_by`. Where it is another's turn, the player has only action 0.
        """
        return game_of(self).faced_by(player, policies)


def bin(x: Number, low: Number, high: Number, bins: Number) -> Lanes:
    """Which of `bins` equal cells from `low` to `high` holds `x`. A number beyond either end is in the cell there.

    >>> int(fq.bin(0.3, low=0.0, high=1.0, bins=4))
    1
    """
    if kind_of(bins) == "f":
        raise TypeError("bins must be a whole number")
    require((bins >= 1) & (bins <= 2**24), "bins is {}, and must be from 1 to 16,777,216", bins)
    require((low < high) & (high - low < math.inf), "fq.bin needs low < high, both finite, not {} and {}", low, high)
    require(x == x, "fq.bin is given {}", x)
    in_kernel = any(isinstance(number, Lanes) for number in (x, low, high, bins))
    real = common_dtype(x, low, high, 1.0) if in_kernel else np.result_type(x, 1.0)
    # A product is quicker than a quotient. Its factor is rounded up, so that an edge lies in the cell that it begins.
    place = (x - low) * (bins / (high - low) * (1 + 2 * float(np.finfo(real).eps)))
    cell = cast(minimum(maximum(place, 0.0), bins - 1.0), np.int32)
    return within(cell, 0, max(bins.high if isinstance(bins, Lanes) else int(bins), 1) - 1)
