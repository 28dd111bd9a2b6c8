"""The base of every agent, built in or a user's own."""

from dataclasses import Field, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastq.agents.exploration import EpsilonGreedy, Exploration
from fastq.agents.schedules import Rate
from fastq.agents.settings import Leaf, Limit, Settings
from fastq.agents.tables import Table
from fastq.runtime.checks import real_number
from fastq.runtime.memory import read_only


class Sizes(NamedTuple):
    """What an agent's memory must have room for."""

    states: int
    actions: int
    transitions: int  # the most distinct ones that it can have seen by the end of the run
    dtype: np.dtype


class Agent(Settings):
    """An update rule and its settings. A subclass lists its settings and writes `update`:

        class Hysteretic(fq.Agent):
            alpha: float = 0.1
            beta: float = 0.01

            def update(self, q, step):
                error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
                q[step.state, step.action] += fq.where(error > 0, self.alpha, self.beta) * error

    Every agent also takes these, by keyword.

    explore
        How it picks actions.
    gamma
        Its discount; None means the model's.
    q0
        The values that it starts with: a number, [S, A] or [N, S, A].
    """

    explore: Exploration = field(default=EpsilonGreedy(0.1), kw_only=True)
    gamma: float | None = field(default=None, kw_only=True)
    q0: Any = field(default=0.0, kw_only=True)

    _limits: ClassVar = {"gamma": Limit(0, 1, fixed=True)}
    _one_at_a_time: ClassVar = False

    def update(self, q: Any, step: Any) -> None:
        """Learn from one `Step`, by writing to `q` and to any tables that the class declares."""
        raise NotImplementedError(f"{type(self).__name__} needs a method update(self, q, step)")

    def _checked(self, field: Field, value: Any) -> Any:
        if field.name == "explore" and not isinstance(value, Exploration):
            raise TypeError(f"explore must be a way of exploring, such as fq.EpsilonGreedy(0.1), not {value!r}")
        return _checked_q0(value) if field.name == "q0" else super()._checked(field, value)

    @cached_property
    def _kernel_settings(self) -> list[Leaf]:
        """`q0` is in the tables before a kernel runs, and `gamma` always has a lane."""
        return [leaf for leaf in self._leaves() if leaf.path not in ("q0", "gamma")]

    # Built-in agents that keep more than tables override what follows.

    def _tables(self) -> dict[str, Table]:
        classes = [x for x in reversed(type(self).__mro__) if x not in Agent.__mro__]
        attributes = {name: x for owner in (*classes, self) for name, x in vars(owner).items()}
        return {name: x for name, x in attributes.items() if isinstance(x, Table)}

    def _slabs(self, sizes: Sizes) -> dict[str, tuple[Any, int]]:
        """The type and length of each flat array that it keeps. They start at 0."""
        return {}

    def _notes(self, dtype: np.dtype) -> dict[str, Any]:
        """The type of each single number that it keeps in its record. They start at 0."""
        return {}

    def _values(self, q: Any, notes: Any) -> Any:
        """The values that it acts on and reports. Tables are views in a kernel, and arrays [N, S, A] outside."""
        return q

    def _table_to_update(self, q: Any, step: Any) -> Any:
        return q

    def _check_discount(self, gamma: float) -> None:
        """Raise if it cannot learn with this discount."""


class SteppingAgent(Agent):
    """An agent that moves each value a share `alpha` of the way to its target."""

    alpha: Rate = 0.1

    _limits: ClassVar = Agent._limits | {"alpha": Limit(0, 1)}


def _checked_q0(q0: Any) -> float | np.ndarray:
    if np.ndim(q0) == 0:
        return real_number("q0", q0)
    array = np.array(q0)
    if array.dtype.kind not in "iuf" or array.ndim not in (2, 3):
        raise ValueError(f"q0 must be a number, or numbers [S, A] or [N, S, A], not {array.dtype} {list(array.shape)}")
    if not (array < np.inf).all():
        raise ValueError(f"q0 must be finite, but has {array[~(array < np.inf)][0]}")
    return read_only(array)
