"""What an agent remembers. Its declarations drive allocation, the checks on indices, saving and `result.tables`."""

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastq.compiler import Number, TableView
from fastq.model.settings import Declaration, Settings, assign_memory, is_off
from fastq.runtime.checks import real_number, whole_number

Shape = tuple[str | int, ...]
PAIRS: Shape = "S", "A"
SYMBOLS = "S", "A", "H", "T"
_DTYPES = {float: "real", int: "int64", np.int64: "int64", np.int32: "int32", np.float64: "float64"}


def _dtype_name(dtype: type) -> str:
    if not isinstance(dtype, type) or dtype not in _DTYPES:
        raise ValueError(f"dtype must be float, int, np.float64 or np.int32, not {dtype!r}")
    return _DTYPES[dtype]


def _checked_fill(fill: float | str, dtype: str) -> float | str:
    if isinstance(fill, str):
        return fill
    if isinstance(fill, tuple):
        raise ValueError(f'fill is a number to start at, not {fill}; give a shape as in shape=("S", "A", "S")')
    most = 2**31 - 1 if dtype == "int32" else 2**63 - 1
    return whole_number("fill", fill, -most, most) if "int" in dtype else real_number("fill", fill)


# In a rule a view stands in a declaration's place, and type checkers are to see that.
if TYPE_CHECKING:
    _SeenInRules = TableView
else:
    _SeenInRules = object


class Table(Declaration, _SeenInRules):
    """Declares a table of an agent, which comes back in `result.tables`, with the seeds first.

    Parameters
    ----------
    fill
        What it starts at: a number, the name of a setting, or None for the agent's `q0`. With either of the last two,
        terminal states start at 0.
    shape
        An entry for each axis: "S", "A", an int, the name of an `int` setting, or a sum of products such as "S*A+1".
        "H" is the time limit, or 1 without one, and "T" the most distinct transitions that an agent can have seen.
    dtype
        `float` is the run's dtype, and `int` is exact in any run. `np.float64` and `np.int32` are what they say.

    Examples
    --------
    >>> class Counting(fq.Agent):
    ...     visits = fq.Table(shape="S", dtype=int)
    ...
    ...     def update(self, q, step):
    ...         self.visits[step.state] += 1
    >>> fq.train(fq.envs.farm(), Counting(), steps=100).tables["visits"].sum(axis=1)
    array([100])
    """

    def __init__(
        self, fill: float | str | None = 0.0, *, shape: str | int | Shape = PAIRS, dtype: type = float
    ) -> None:
        self.dtype = _dtype_name(dtype)
        self.fill = None if fill is None else _checked_fill(fill, self.dtype)
        axes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        self.shape: Shape = tuple(x if isinstance(x, str) else whole_number("an axis of shape", x, 1) for x in axes)
        if not 1 <= len(self.shape) <= 8:
            raise ValueError("a table has 1 to 8 axes; for one number, use fq.Scalar")
        if fill is None and (self.shape != PAIRS or "int" in self.dtype):
            raise ValueError("only a table of floats, of the default shape, can start from q0")

    def __repr__(self) -> str:
        return f"Table({self.fill!r}, shape={self.shape}, dtype={self.dtype})"


class Scalar(Declaration):
    """Declares one number that an agent remembers, as in `self.gain += x`. `fill` and `dtype` are a `Table`'s.

    >>> class Averaging(fq.Agent):
    ...     mean_reward = fq.Scalar()
    ...
    ...     def update(self, q, step):
    ...         self.mean_reward += (step.reward - self.mean_reward) / (step.t + 1)
    >>> means = fq.train(fq.envs.farm(), Averaging(), steps=100).tables["mean_reward"]
    """

    _name: str

    def __init__(self, fill: float | str = 0.0, *, dtype: type = float) -> None:
        self.dtype = _dtype_name(dtype)
        self.fill = _checked_fill(fill, self.dtype)

    def __repr__(self) -> str:
        return f"Scalar({self.fill!r}, dtype={self.dtype})"

    def __set_name__(self, owner: type, name: str) -> None:
        own = copy.copy(self)  # as `mean = variance = fq.Scalar()` declares two
        own._name = name
        setattr(owner, name, own)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        held = self if instance is None else vars(instance).get(self._name, self)
        return held if isinstance(held, Scalar) else held.read_scalar()

    def __set__(self, instance: object, value: Number) -> None:
        vars(instance)[self._name] = value


class Component(Declaration):
    """Memory with methods, which an agent declares as it does a table: `traces = fq.Traces()`.

    A subclass declares its scalars in its body, and its tables and components there or in `__init__`. Its methods are
    rules. Its memory is saved and resumed with the agent's, and stays out of `result.tables`.

    Attributes
    ----------
    when
        The name of a setting of the agent. Where that is 0, False or at its `off` value, the component takes
        no memory, and is None in a rule, so that `if self.traces:` costs nothing.
    only_with_turns
        It is switched off in the same way, unless the model is a game of turns. It can hold no reals of the default
        shape, which are saved with `q` in any model.
    of
        The name of a table of the agent, or "q". The component has it as `self.table`, and the agent sees it through
        `view`.
    reuses_gamma
        It is used to discount other steps than the present one by `self.gamma`. In a game of turns, where a player's
        step lasts k steps of the game, the agent's `self.gamma` is then γᵏ, and it is an error for that to vary.

    Examples
    --------
    >>> class MovingAverage(fq.Component):
    ...     value = fq.Scalar()
    ...
    ...     def add(self, x):
    ...         self.value += 0.01 * (x - self.value)
    >>> class Centred(fq.Agent):
    ...     baseline = MovingAverage()
    ...
    ...     def update(self, q, step):
    ...         self.baseline.add(step.reward)
    ...         q[step.state, step.action] += 0.1 * (step.reward - self.baseline.value - q[step.state, step.action])
    >>> result = fq.train(fq.envs.bandit(), Centred(), steps=100)
    """

    when: str | None = None
    only_with_turns = False
    of: str | None = None
    reuses_gamma = False
    table: TableView

    def view(self, table: TableView) -> TableView:
        """What the agent sees in place of the table that `of` names."""
        return table

    def __setattr__(self, name: str, value: object) -> None:
        if "_frozen" not in vars(self):
            vars(self)[name] = value
        elif not assign_memory(self, name, value):
            raise AttributeError(f"{type(self).__name__}.{name} cannot be changed; declare it as an fq.Scalar")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def declarations(
    owner: object, agent: Settings | None = None, has_turns: bool = False
) -> dict[str, Table | Scalar | Component]:
    """What an agent or one of its components declares, less the components that are switched off for `agent`."""
    attributes = {name: x for each in (*reversed(type(owner).__mro__), owner) for name, x in vars(each).items()}
    found = {name: x for name, x in attributes.items() if isinstance(x, Table | Scalar | Component)}
    if agent is None:
        return found
    return {name: x for name, x in found.items() if not isinstance(x, Component) or _is_on(x, agent, has_turns)}


def _is_on(component: Component, agent: Settings, has_turns: bool) -> bool:
    if component.only_with_turns and not has_turns:
        return False
    if component.when is None:
        return True
    value = _setting(agent, component.when, f"the `when` of {type(component).__name__}")
    return bool(value) and not is_off(agent.__dataclass_fields__[component.when], value)


def _setting(agent: Settings, name: str, user: str) -> Any:
    if name not in agent.settings():
        raise ValueError(f"{user} names {name!r}, which is no setting of {type(agent).__name__}")
    return getattr(agent, name)


class Declared(NamedTuple):
    """A table or a scalar, by its full name, such as "traces.weight". A scalar has no axes."""

    name: str
    shape: Shape
    dtype: str
    fill: float | str | None

    @property
    def is_by_pair(self) -> bool:
        """Such tables lie in one array with `q`, so that a rule can choose among them at no cost."""
        return self.shape == PAIRS and self.dtype == "real"

    def numpy_dtype(self, real: np.dtype) -> np.dtype:
        return real if self.dtype == "real" else np.dtype(self.dtype)


def declared_memory(agent: Settings, has_turns: bool = False) -> tuple[Declared, ...]:
    """The agent's own tables and scalars, and then its components'."""
    found = tuple(_declared(agent, agent, "", has_turns))
    if has_turns and (extra := {x.name for x in found if x.is_by_pair} - {x.name for x in declared_memory(agent)}):
        raise ValueError(f'{min(extra)} exists only with turns, so it cannot have the default shape; use "S*A"')
    whole = {x.name for x in dataclasses.fields(agent) if x.type in (int, "int")}
    for name, shape, _, fill in found:
        if isinstance(fill, str):
            _setting(agent, fill, f"the fill of {name}")
        for factor in (x for axis in shape for term in _terms(axis) for x in term):
            if not (factor.isdigit() or factor in SYMBOLS or factor in whole):
                raise ValueError(
                    f'the shape of {name} has {factor!r}; it takes "S", "A", ints and names of int settings'
                )
    return found


def _declared(owner: object, agent: Settings, prefix: str, has_turns: bool) -> Iterator[Declared]:
    found = declarations(owner, agent, has_turns)
    for name, x in found.items():
        if not isinstance(x, Component):
            yield Declared(prefix + name, x.shape if isinstance(x, Table) else (), x.dtype, x.fill)
    for name, x in found.items():
        if isinstance(x, Component):
            yield from _declared(x, agent, f"{prefix}{name}.", has_turns)


def _terms(axis: str | int) -> list[list[str]]:
    return [[factor.strip() for factor in term.split("*")] for term in str(axis).split("+")]


def axis_length(axis: str | int, sizes: Mapping[str, Any]) -> Any:
    """`sizes` has a number, plain or of a kernel, for each symbol and `int` setting."""
    if axis in sizes:
        return sizes[axis]  # type: ignore[index]
    return sum(math.prod(int(x) if x.isdigit() else sizes[x] for x in term) for term in _terms(axis))


def is_public(name: str) -> bool:
    """Whether a table or scalar is in `result.tables`."""
    return "." not in name and not name.startswith("_")
