"""Names of states and actions: telling them from indices, comparing them, and writing them as JSON values."""

import operator
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex, TypeAlias

import numpy as np

Json: TypeAlias = "str | float | list[Json] | dict[str, Json] | None"
_PLAIN = (str, int, float, type(None))


class Index(int):
    """An `index`: the position of a state or an action, even where another has that integer as its name.

    >>> countdown = fq.MDP.deterministic([[1], [1]], [1, 0], gamma=1, state_names=[1, 0], start=fq.Index(0))
    >>> countdown.start
    array([1., 0.])
    """

    __slots__ = ()

    def __new__(cls, index: SupportsIndex) -> Self:
        return super().__new__(cls, operator.index(index))


@dataclass(frozen=True)
class Name:
    """A `value` that is the name of a state or an action, even where it is an integer that could be an index.

    >>> countdown = fq.MDP.deterministic([[1], [1]], [1, 0], gamma=1, state_names=[1, 0], start=fq.Name(1))
    >>> countdown.start
    array([1., 0.])
    """

    value: Hashable

    def __repr__(self) -> str:
        return f"Name({self.value!r})"


def composed(name: Hashable) -> Hashable:
    """The name with its text in Unicode's composed form, so that the two spellings of an accent are equal."""
    if isinstance(name, str):
        return unicodedata.normalize("NFC", name)
    return tuple(map(composed, name)) if isinstance(name, tuple) else name


def true_keys(terminal: Mapping[Hashable, object]) -> list[Hashable]:
    """The states that a dict given as `terminal` marks."""
    if not all(isinstance(ends, bool | np.bool_) for ends in terminal.values()):
        raise ValueError("terminal lists states, or maps them to bools; what they are worth goes in terminal_values=")
    return [state for state, ends in terminal.items() if ends]


def encode_names(names: Sequence[Hashable]) -> list[Json]:
    """A name that is not built from strings, numbers, None, bytes, tuples and frozensets becomes its repr."""
    encoded = []
    described = []
    for name in names:
        try:
            encoded.append(_encode(name))
        except TypeError:
            encoded.append(repr(name))
            described.append(repr(name))
    if described and len(set(map(decode_name, encoded))) < len(encoded):
        raise ValueError(f"names such as {described[0]} are saved as their repr, which two of them share; rename them")
    return encoded


def decode_name(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(decode_name, value))
    if isinstance(value, dict):
        return bytes.fromhex(value["bytes"]) if "bytes" in value else frozenset(map(decode_name, value["frozenset"]))
    return value


def _encode(name: Hashable) -> Json:
    if isinstance(name, _PLAIN):
        return name
    if isinstance(name, tuple):
        return [_encode(part) for part in name]
    if isinstance(name, frozenset):
        return {"frozenset": sorted(map(_encode, name), key=repr)}
    if isinstance(name, bytes):
        return {"bytes": name.hex()}
    if isinstance(name, np.generic) and isinstance(name.item(), _PLAIN):
        return name.item()
    raise TypeError(name)
