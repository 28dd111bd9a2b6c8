"""The base of agents, ways of exploring and schedules: a few named, checked settings that never change."""

import dataclasses
import inspect
import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from fastq.runtime.checks import one_of, real_number, whole_number
from fastq.runtime.memory import read_only


class Limit(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    fixed: bool = False  # it cannot follow a schedule


class Leaf(NamedTuple):
    """One setting, and how it reaches a kernel."""

    path: str  # such as "explore.epsilon.start"
    kind: str  # "lane": each agent has its own; "shared": an int that a whole run shares; "compiled": part of the code
    value: Any


@dataclass_transform(field_specifiers=(dataclasses.field,))
@dataclasses.dataclass(eq=False, repr=False)
class Settings:
    """Each annotated attribute of a subclass is an argument of its constructor."""

    _limits: ClassVar[dict[str, Limit]] = {}
    _choices: ClassVar[dict[str, tuple[str, ...]]] = {}
    _off_at_zero: ClassVar[tuple[str, ...]] = ()  # at 0 these are compiled out, and a rule sees None

    def __init_subclass__(cls) -> None:
        annotations = inspect.get_annotations(cls)
        for field in dataclasses.fields(cls):  # a dataclass would ignore a new default that has no annotation
            if field.name in vars(cls) and field.name not in annotations:
                annotations[field.name] = field.type
                setattr(cls, field.name, dataclasses.field(default=vars(cls)[field.name], kw_only=field.kw_only))
        cls.__annotations__ = annotations
        dataclasses.dataclass(eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            vars(self)[field.name] = self._checked(field, getattr(self, field.name))
        vars(self)["_frozen"] = True

    def _checked(self, field: dataclasses.Field, value: Any) -> Any:
        low, high, fixed = self._limits.get(field.name, Limit())
        if field.name in self._choices:
            return one_of(field.name, value, self._choices[field.name])
        if value is None and field.default is None:
            return None
        if _is_int(field):
            return whole_number(field.name, value, max(low, -(2**62)), min(high, 2**62))
        if hasattr(value, "extremes") and not fixed:
            for extreme in value.extremes():
                real_number(f"{field.name}, all through {value!r},", extreme, low, high)
        elif field.name in self._limits or field.type in (float, "float") or isinstance(field.default, float):
            number = real_number(field.name, value, low, high)
            return value if type(value) is int else number
        elif isinstance(value, np.ndarray):
            return read_only(value.copy())
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if "_frozen" in vars(self):
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed; dataclasses.replace gives a changed copy, "
                "and a rule keeps what it must remember in an fq.Table"
            )
        vars(self)[name] = value

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
        return {field.name: getattr(self, field.name) for field in fields}

    def __repr__(self) -> str:
        shown = [
            f"{name}=<array {list(value.shape)}>" if isinstance(value, np.ndarray) else f"{name}={value!r}"
            for name, value in self.settings().items()
            if isinstance(value, np.ndarray) or not self._goes_without_saying(name, value)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _goes_without_saying(self, name: str, value: Any) -> bool:
        field = self.__dataclass_fields__[name]
        return value == field.default and ((value in (None, 0) and bool(field.kw_only)) or name in self._off_at_zero)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and all(
            map(np.array_equal, self.settings().values(), other.settings().values())
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def _leaves(self, prefix: str = "") -> Iterator[Leaf]:
        yield Leaf(prefix, "compiled", f"{type(self).__module__}.{type(self).__qualname__}")
        for field in dataclasses.fields(self):
            path, value = prefix + field.name, getattr(self, field.name)
            if isinstance(value, Settings):
                yield from value._leaves(path + ".")
            elif field.name in self._off_at_zero and value == 0:
                yield Leaf(path, "compiled", None)
            elif isinstance(value, Real) and not isinstance(value, bool):
                yield Leaf(path, "shared" if _is_int(field) else "lane", value)
            else:
                yield Leaf(path, "compiled", value)

    def _bound(self, numbers: dict[str, Any], clock: Any, prefix: str = "", **attributes: Any) -> Self:
        """The `self` that a rule sees: each number is a value of the kernel, and each schedule is read off `clock`."""
        for name, value in self.settings().items():
            if hasattr(value, "extremes"):
                attributes[name] = value._bound(numbers, clock, f"{prefix}{name}.").at(clock)
            elif prefix + name in numbers or name in self._off_at_zero:
                attributes[name] = numbers.get(prefix + name)
        return self._with(**attributes)

    def _with(self, **attributes: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _frozen=True, **attributes)
        return copy


def _is_int(field: dataclasses.Field) -> bool:
    return field.type in (int, "int")
