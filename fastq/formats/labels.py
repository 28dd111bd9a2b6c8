"""Names of states and actions as JSON values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_PLAIN = (str, int, float, type(None))


def encode_names(names: Sequence[Any]) -> list[Any]:
    """A name that is not built from strings, numbers, None, bytes, tuples and frozensets becomes its repr."""
    encoded, described = [], []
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


def _encode(name: Any) -> Any:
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
