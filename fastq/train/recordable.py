"""What `record` and `until` take."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastq.model import MDP
from fastq.model.base_world import action_box, state_box
from fastq.model.boxes import Box
from fastq.model.names import Names
from fastq.model.outlines import AnyModel, outline_of
from fastq.model.world import World
from fastq.runtime.checks import one_of, whole_number
from fastq.simulate.learner_spec import MAX_COUNT
from fastq.simulate.sampled_world import index_type

ALWAYS_RECORDED = "reward", "total_reward", "episode_return", "episode_length"
ON_REQUEST = "q_error", "policy_value", "regret", "optimal_action"


@dataclass(frozen=True)
class Visits:
    """For `record`: the curve of how often this pair is taken in each window.

    `state` and `action` are names or indices. An integer that could be either must be written
    `fq.Name(x)` or `fq.Index(i)`.

    >>> left = fq.Visits("A", 0)
    >>> result = fq.train(fq.envs.maximization_bias(), fq.QLearning(), episodes=30, record=[left])
    >>> curve = result.curves[left]
    """

    state: Hashable
    action: Hashable

    def __str__(self) -> str:
        return f"visits({self.state}, {self.action})"

    def places(self, models: Sequence[AnyModel]) -> tuple[np.ndarray, np.ndarray]:
        """The state's number in each model, and the action's, as models may number the same names differently."""
        states, actions = np.array([self._numbers(model) for model in models], np.int64).T
        return states.astype(index_type(outline_of(models[0]).n_states)), actions.astype(np.int32)

    def _numbers(self, model: AnyModel) -> tuple[int, int]:
        if isinstance(model, World):
            return _cell_number(self.state, state_box(model)), _cell_number(self.action, action_box(model))
        actions = model._actions if isinstance(model, MDP) else Names("action", None, max(model.actions))
        return model._states.resolve("Visits", self.state), actions.resolve("Visits", self.action)


def _cell_number(cell: object, box: Box) -> int:
    return box.number_of(cell) if isinstance(cell, tuple) else whole_number("a number in Visits", cell, 0, box.size - 1)


@dataclass(frozen=True)
class Measure:
    """For `record`: a curve of your own, which is `result.curves[name]`.

    At each point `function(agents)` gets some of the seeds' `q`, `policy`, `probabilities`, `tables` and `seeds` as
    NumPy arrays, with the seeds first, and returns a number for each. It may be called from several threads at once.

    >>> largest = fq.Measure("largest", lambda agents: agents.q.max((1, 2)))
    >>> result = fq.train(fq.envs.farm(), fq.QLearning(), steps=100, points=5, record=[largest])
    >>> result.curves["largest"].values.shape
    (1, 5)
    """

    name: str
    function: Callable[[Any], ArrayLike] = field(hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not callable(self.function):
            raise TypeError("Measure takes a name, and then a function of the agents")
        if self.name in ALWAYS_RECORDED + ON_REQUEST:
            raise ValueError(f"{self.name!r} is the name of a built-in curve; give the Measure another")


@dataclass(frozen=True)
class Stable:
    """For `until`: stop a seed once its policy's most likely action has not changed, anywhere, for `steps` steps.

    >>> result = fq.train(fq.envs.farm(), fq.QLearning(), until=fq.Stable(50), steps=1000)
    >>> has_stopped = result.converged
    """

    steps: int

    def __post_init__(self) -> None:
        vars(self)["steps"] = whole_number("steps", self.steps, 1, MAX_COUNT)


Recordable: TypeAlias = str | Visits | Measure


def checked_record(
    record: Iterable[Recordable] | Recordable | None,
) -> tuple[tuple[str | Visits, ...], tuple[Measure, ...]]:
    is_list = isinstance(record, Iterable) and not isinstance(record, str)
    items: list[Any] = list(record) if is_list else [] if record is None else [record]  # type: ignore[arg-type]
    measures = tuple(dict.fromkeys(x for x in items if isinstance(x, Measure)))
    if len({x.name for x in measures}) < len(measures):
        raise ValueError("two measures in record have one name")
    return tuple(key for key in dict.fromkeys(map(_key_of, items)) if key not in ALWAYS_RECORDED), measures


def _key_of(item: Recordable) -> str | Visits:
    if isinstance(item, Measure):
        return item.name
    return item if isinstance(item, Visits) else one_of("a curve in record", item, ON_REQUEST + ALWAYS_RECORDED)
