"""The base of agents, worlds and their parts: a few named, checked settings that never change."""

import copy
import dataclasses
import functools
import hashlib
import inspect
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler.values import key_of
from fastq.runtime.checks import one_of, real_number, whole_number
from fastq.runtime.memory import read_only

Bindable = TypeVar("Bindable")
BOOKKEEPING = "_frozen", "_leaves", "_derived"  # attributes that are not a subclass's own


class Declaration:
    """Of memory, which is no setting even if it is annotated."""


class Limits(NamedTuple):
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    fixed: bool = False
    off: float | None = None
    shared: bool = True


def setting(
    default: Any = dataclasses.MISSING,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
    fixed: bool = False,
    off: float | None = None,
    shared: bool = True,
    kw_only: bool = False,
) -> Any:
    """A setting of an agent or a world: its `default`, with limits.

    Parameters
    ----------
    low, high, choices
        What it may be: a number in this range, or one of these strings.
    fixed
        It cannot follow a schedule.
    off
        The value at which a feature is switched off. That value is compiled in, so that `if self.bonus:` costs nothing.
    shared
        An `int` is the same for all the agents in a kernel. With False, a sweep runs many values side by side.
    kw_only
        The constructor takes it only by keyword.

    Examples
    --------
    >>> class Cautious(fq.QLearning):
    ...     risk: float = fq.setting(0.5, low=0, high=1)
    >>> Cautious(risk=0.2).risk
    0.2
    """
    limits = Limits(low, high, choices, fixed, off, shared)
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"limits": limits})


def limits_of(field: dataclasses.Field[Any]) -> Limits:
    return field.metadata.get("limits", Limits())


def _is_int(field: dataclasses.Field[Any]) -> bool:
    return field.type in (int, "int")


def _is_schedule(value: object) -> bool:
    return isinstance(value, Settings) and hasattr(value, "extremes")


@dataclass_transform(field_specifiers=(dataclasses.field,))
@dataclasses.dataclass(eq=False, repr=False)
class Settings:
    """Each annotated attribute of a subclass is an argument of its constructor."""

    def __init_subclass__(cls) -> None:
        annotations = {
            name: x
            for name, x in inspect.get_annotations(cls).items()
            if not isinstance(vars(cls).get(name), Declaration)
        }
        for field in dataclasses.fields(cls):  # a new default keeps the setting's limits, and needs no annotation
            default = vars(cls).get(field.name, field)
            if not isinstance(default, dataclasses.Field) and "ClassVar" not in str(annotations.get(field.name)):
                annotations.setdefault(field.name, field.type)
                setattr(
                    cls, field.name, dataclasses.field(default=default, kw_only=field.kw_only, metadata=field.metadata)
                )
        for name in (name for name in annotations if "ClassVar" not in str(annotations[name])):
            _allow_mutable_default(cls, name)
        cls.__annotations__ = annotations
        has_own_init = "__init__" in vars(cls)
        dataclasses.dataclass(eq=False, repr=False)(cls)
        if not has_own_init:
            cls.__init__ = _with_advice(cls)  # type: ignore[method-assign]

    def _finish(self) -> None:
        """Called once the constructor has returned."""

    def __post_init__(self) -> None:
        self._check_settings()
        vars(self)["_frozen"] = True

    def _check_settings(self, skipped: Collection[str] = ()) -> None:
        for field in dataclasses.fields(type(self)):
            if field.name not in skipped:
                vars(self)[field.name] = _checked(field, getattr(self, field.name))

    def check_model(self, mdp: Any) -> None:
        """Raise ValueError if it cannot be used with this `MDP`, `World` or `Game`. It is called before training."""

    def __setattr__(self, name: str, value: object) -> None:
        if "_frozen" not in vars(self):
            vars(self)[name] = value
        elif not assign_memory(self, name, value):
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed; dataclasses.replace gives a changed copy, "
                "and a rule keeps what it must remember in an fq.Table or an fq.Scalar"
            )

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        fields = sorted(dataclasses.fields(type(self)), key=lambda field: bool(field.kw_only))
        return {field.name: getattr(self, field.name) for field in fields}

    def __repr__(self) -> str:
        shown = [
            f"{name}=<array {list(value.shape)}>" if isinstance(value, np.ndarray) else f"{name}={value!r}"
            for name, value in self.settings().items()
            if isinstance(value, np.ndarray) or not _goes_without_saying(type(self).__dataclass_fields__[name], value)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and all(
            map(np.array_equal, self.settings().values(), other.settings().values())
        )

    def __hash__(self) -> int:
        return hash(type(self))


def _with_advice(cls: type[Settings]) -> Callable[..., None]:
    """The class's constructor, with a better message for a keyword that is no setting."""
    initialise = cls.__init__

    @functools.wraps(initialise)
    def checked(self: Settings, *arguments: object, **keywords: object) -> None:
        known = cls.__dataclass_fields__
        for name in (name for name in keywords if name not in known):
            advice = f"its settings are {', '.join(x.name for x in dataclasses.fields(cls))}"
            if isinstance(getattr(cls, name, None), Real):
                advice = f"to make it one, annotate it, as in `{name}: {type(getattr(cls, name)).__name__} = ...`"
            elif name == "epsilon" and "explore" in known:
                advice = "write explore=fq.EpsilonGreedy(epsilon)"
            raise TypeError(f"{cls.__name__} got an unexpected keyword argument {name!r}; {advice}")
        initialise(self, *arguments, **keywords)
        self._finish()

    return checked


def takes(method: object, n_arguments: int) -> bool:
    try:
        inspect.signature(method).bind(*range(n_arguments))  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def _allow_mutable_default(cls: type, name: str) -> None:
    """`dataclasses` refuses a list or an array as a default, but each object gets a copy of its own anyway."""
    given = vars(cls).get(name)
    field: Any = given if isinstance(given, dataclasses.Field) else dataclasses.field(default=given)
    default = field.default
    if type(default).__hash__ is None:
        field.default = dataclasses.MISSING
        field.default_factory = lambda: default
        setattr(cls, name, field)


def _checked(field: dataclasses.Field[Any], value: Any) -> object:
    limits = limits_of(field)
    if limits.choices:
        return one_of(field.name, value, limits.choices)
    if value is None and field.default is None:
        return None
    if _is_int(field):
        return whole_number(field.name, value, max(limits.low, -(2**62)), min(limits.high, 2**62))
    if _is_schedule(value) and not limits.fixed:
        for extreme in value.extremes():
            real_number(f"{field.name}, all through {value!r},", extreme, limits.low, limits.high)
        return value
    may_be_array = field.type == ArrayLike or "ArrayLike" in str(field.type) or field.name == "q0"
    if may_be_array and np.ndim(value):
        return read_only(np.array(value))
    if limits != Limits() or field.type in (float, "float") or isinstance(field.default, float):
        number = real_number(field.name, value, limits.low, limits.high)
        return value if type(value) is int else number
    if isinstance(value, list | dict | set):
        return copy.deepcopy(value)
    return read_only(value.copy()) if isinstance(value, np.ndarray) else value


def _goes_without_saying(field: dataclasses.Field[Any], value: object) -> bool:
    return value == field.default and (is_off(field, value) or (bool(field.kw_only) and value in (None, 0)))


def is_off(field: dataclasses.Field[Any], value: object) -> bool:
    return isinstance(value, Real) and value == limits_of(field).off


class Leaf(NamedTuple):
    """One setting, and how it reaches a kernel."""

    path: str  # such as "explore.epsilon.start"
    kind: Literal["real", "whole", "shared", "compiled", "part"]  # the first two have a value for each agent
    value: Any
    limits: Limits = Limits()


def leaves(owner: Settings) -> tuple[Leaf, ...]:
    """An object, as a "part", and then its settings, with those of its own parts."""
    if "_leaves" not in vars(owner):
        vars(owner)["_leaves"] = tuple(_leaves(owner, ""))[1:]
    return Leaf("", "part", owner), *vars(owner)["_leaves"]


def _leaves(owner: Settings, prefix: str) -> Iterator[Leaf]:
    yield Leaf(prefix, "part", owner)
    for field in dataclasses.fields(type(owner)):
        path = prefix + field.name
        value = getattr(owner, field.name)
        if isinstance(value, Settings):
            yield from _leaves(value, path + ".")
        elif isinstance(value, bool) or not isinstance(value, Real) or is_off(field, value):
            yield Leaf(path, "compiled", value)
        elif _is_int(field):
            is_shared = limits_of(field).shared and path not in (
                "S",
                "A",
            )  # a shared one is a size, and those are taken
            yield Leaf(path, "shared" if is_shared else "whole", value, limits_of(field))
        else:
            yield Leaf(path, "real", value)


def token_of(value: object) -> Hashable:
    """Tells apart values that would be compiled differently."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype.str, value.shape, hashlib.sha256(np.ascontiguousarray(value).data).digest()
    if isinstance(value, tuple | list | dict):
        return type(value), *map(token_of, value.items() if isinstance(value, dict) else value)
    if isinstance(value, type):  # which is kept alive, so that a later class cannot be taken for it
        return value
    return key_of(value) if isinstance(value, str | float | int | np.number | None) else id(value)


def bound(
    owner: Bindable,
    numbers: Mapping[str, object],
    read: Callable[[Any, str, Limits], object] | None,
    prefix: str = "",
    unread: str = "",
) -> Bindable:
    """The `self` that a rule sees. Each number is the kernel's, and each schedule is what `read` makes of it.

    Schedules within the setting named `unread` stay schedules.
    """
    attributes = {}
    for name, value in owner.settings().items():  # type: ignore[attr-defined]
        if isinstance(value, Settings):
            part = bound(value, numbers, None if name == unread else read, f"{prefix}{name}.")
            limits = limits_of(type(owner).__dataclass_fields__[name])  # type: ignore[attr-defined]
            attributes[name] = read(part, name, limits) if read and _is_schedule(value) else part
        elif prefix + name in numbers:
            attributes[name] = numbers[prefix + name]
    return with_attributes(owner, attributes)


def with_attributes(owner: Bindable, attributes: Mapping[str, object]) -> Bindable:
    changed = object.__new__(type(owner))
    vars(changed).update(vars(owner), _frozen=True, **attributes)
    return changed


def assign_memory(owner: object, name: str, value: object) -> bool:
    """Carry out `self.name = value` in a rule, if it sets a scalar or a table."""
    held = vars(owner).get(name)
    if hasattr(held, "assign_scalar"):
        held.assign_scalar(value)  # type: ignore[union-attr]
        return True
    if not hasattr(held, "write_row"):
        return False
    if held is not value:
        held[()] = value  # type: ignore[index]
    return True
