"""What a world's class must define, and the checks on it."""

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from fastq.compiler import Number, Rng
from fastq.model.boxes import Box
from fastq.model.settings import BOOKKEEPING, Settings, leaves, setting, takes, token_of
from fastq.runtime.checks import real_number, whole_number

MAX_ACTIONS = 2**24
MAX_PLAYERS = 16


class _GivenFields(NamedTuple):
    """A class's dataclass fields. A world has only those that it did not work out from a property.

    `dataclasses.replace` passes a world's fields on to the constructor, so the copy works the others out afresh.
    """

    fields: dict[str, dataclasses.Field[Any]]

    def __get__(self, world: "BaseWorld | None", owner: type) -> dict[str, dataclasses.Field[Any]]:
        derived = () if world is None else vars(world).get("_derived", ())
        return {name: field for name, field in self.fields.items() if name not in derived}


class BaseWorld(Settings):
    """All of a `World` that sampling and enumeration need. Its other methods build on those, and so lie above."""

    if TYPE_CHECKING:
        states: ClassVar[Any]
        actions: ClassVar[Any]
        players: ClassVar[int | None]
    players = None
    gamma: float = setting(None, low=0, high=1, fixed=True, kw_only=True)
    time_limit: int | None = setting(None, kw_only=True)

    _properties: ClassVar[dict[str, property]] = {}  # that give `gamma` and `time_limit`, unless the constructor does

    def reset(self, rng: Rng) -> Any:
        """The first state of an episode."""
        raise NotImplementedError

    def step(self, state: Any, action: Any, rng: Rng) -> tuple[Any, Any, Any]:
        """The next state, the reward, and whether the episode terminated. If it did, the state is ignored."""
        raise NotImplementedError

    if not TYPE_CHECKING:  # in a game they take one more argument

        def allowed(self, state, action):
            """Whether the action may be taken in this state."""
            return True

        def observe(self, state):
            """The cell of `states` that an agent sees. The state may then be any fixed nest of tuples of numbers."""
            return state

    def turn(self, state: Any) -> Number:
        """In a game of turns, the player who acts. `step` then gets that player's action alone."""
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} cannot have an __init__. Write each argument as a setting, such as `size: int = 5`, "
                "and work anything else out in a cached_property"
            )
        cls._properties = dict(cls._properties)
        for name in {"gamma", "time_limit"} & vars(cls).keys():
            cls._properties.pop(name, None)
            if isinstance(vars(cls)[name], property):
                cls._properties[name] = vars(cls)[name]
                setattr(cls, name, ...)
        super().__init_subclass__()
        if cls._properties:
            cls.__dataclass_fields__ = _GivenFields(cls.__dataclass_fields__)  # type: ignore[assignment]

    def _finish(self) -> None:
        BaseWorld.__post_init__(self)  # even if the class has one of its own, which does not call this
        vars(self)["_frozen"] = True

    def __post_init__(self) -> None:
        if "_derived" in vars(self):
            return
        name = type(self).__name__
        if type(self).__hash__ is None:
            raise TypeError(f"{name} is a dataclass already, as every world is; leave out @dataclass and __eq__")
        for key, value in self.settings().items():
            if hasattr(value, "extremes"):
                raise TypeError(f"{key} cannot follow a schedule in a world; count the time in its state instead")
        given = {key: vars(self)[key] for key in ("gamma", "time_limit")}
        vars(self)["_derived"] = tuple(key for key, value in given.items() if value is ...)
        self._check_settings(skipped=given)
        for key in self._derived:
            given[key] = self._properties[key].__get__(self)
        if given["gamma"] is None:
            raise ValueError(f"{name} needs a discount: give its class a gamma, or call {name}(gamma=...)")
        vars(self)["gamma"] = real_number("gamma", given["gamma"], 0, 1)
        limit = given["time_limit"]
        vars(self)["time_limit"] = None if limit is None else whole_number("time_limit", limit, 1)

        self._check_methods()
        if self.players is not None:
            whole_number("players", self.players, 1, MAX_PLAYERS)
        elif overrides(self, "turn"):
            raise TypeError(f"{name} has a method turn, so it needs `players`; if it is a helper of yours, rename it")
        state_box(self)
        if (count := action_box(self).size) > MAX_ACTIONS:
            raise ValueError(f"a world may have at most {MAX_ACTIONS:,} actions, and {name} has {count:,}")

    def _check_methods(self) -> None:
        player = () if self.players is None else ("player",)
        needed = {"reset": ("rng",), "step": ("state", "action", "rng")}
        optional = {"allowed": ("state", "action", *player), "observe": ("state", *player), "turn": ("state",)}
        for method, arguments in (needed | optional).items():
            is_wrong = not takes(getattr(self, method), len(arguments)) if overrides(self, method) else method in needed
            if is_wrong:
                raise TypeError(f"{type(self).__name__} needs a method {method}(self, {', '.join(arguments)})")

    if TYPE_CHECKING:
        _derived: ClassVar[tuple[str, ...]]

    def __getattr__(self, name: str) -> int:
        """The sizes that an `MDP` has too. They are no properties, so that a setting may have such a name."""
        if name in ("n_states", "n_observations", "n_actions"):
            return (action_box if name == "n_actions" else state_box)(self).size
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if "_frozen" in vars(self):
            raise AttributeError(
                f"a world never changes; world.replace({name}=...) gives a changed copy, and what a step must remember "
                "belongs in the state"
            )
        vars(self)[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and token_of(attributes_of(self)) == token_of(attributes_of(other))  # type: ignore[arg-type]

    def __hash__(self) -> int:
        values = self.settings().values()
        return hash((type(self), *(float(np.sum(x)) for x in values if _is_numeric(x))))


def attributes_of(world: BaseWorld) -> dict[str, Any]:
    """Its settings, and what its constructor and its cached properties work out from them."""
    for cls in type(world).__mro__:
        for name, value in vars(cls).items():
            if isinstance(value, cached_property):
                getattr(world, name)
    reals = {leaf.path for leaf in leaves(world) if leaf.kind == "real"} - {"time_limit"}
    attributes = sorted(item for item in vars(world).items() if item[0] not in BOOKKEEPING)
    return {name: float(value) if name in reals else value for name, value in attributes}


def _is_numeric(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def overrides(world: BaseWorld, method: str) -> bool:
    """Whether the world's class has its own version of one of the methods."""
    return getattr(type(world), method) is not getattr(BaseWorld, method)


def state_box(world: BaseWorld) -> Box:
    return _box(world, "states")


def action_box(world: BaseWorld) -> Box:
    return _box(world, "actions")


def _box(world: BaseWorld, name: str) -> Box:
    if name not in vars(world) and not hasattr(type(world), name):
        raise TypeError(f"{type(world).__name__} needs `{name}`: a count, or a tuple of counts")
    return Box.checked(name, getattr(world, name))
