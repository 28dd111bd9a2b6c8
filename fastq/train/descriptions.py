"""Agents as names and settings in a file, and back.

Nothing is imported or unpickled for a file: a name is only looked up among the classes that the process has defined.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastq.agents.memory import Table
from fastq.io.labels import decode_name, encode_names
from fastq.model.settings import Settings

BUILT_IN = "fastq"  # stands for any of its modules, so that a class may move between releases
Arrays = dict[str, np.ndarray]


def module_of(cls: type) -> str:
    return BUILT_IN if cls.__module__.startswith("fastq.") else cls.__module__


def classes_in(value: Any) -> list[type]:
    """Those of an agent, its exploration strategy and its schedules."""
    if not isinstance(value, Settings):
        return []
    return [type(value), *(cls for part in value.settings().values() for cls in classes_in(part))]


def describe(value: Any, arrays: Arrays, path: str = "setting") -> dict[str, Any]:
    """An agent or one of its settings, as JSON. Arrays are put in `arrays`."""
    if isinstance(value, Saved):
        arrays |= value.arrays
        return value.description
    if isinstance(value, Settings):
        settings = {name: describe(x, arrays, f"{path}.{name}") for name, x in value.settings().items()}
        names = {"class": type(value).__qualname__, "module": module_of(type(value)), "text": repr(value)}
        return names | {"settings": settings}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[path] = value
        return {"array": path}
    if isinstance(value, Table):
        return {"table": value.fill, "shape": list(value.shape), "dtype": value.dtype}
    if isinstance(value, list):
        return {"list": [describe(x, arrays, f"{path}.{i}") for i, x in enumerate(value)]}
    if isinstance(value, dict):
        return {"dict": describe([[*item] for item in value.items()], arrays, path)}
    (encoded,) = encode_names([value])
    if isinstance(encoded, str) and not isinstance(value, str):
        return {"unsaved": getattr(value, "__qualname__", type(value).__qualname__)}
    return {"value": encoded}


@dataclass(frozen=True, eq=False, repr=False)
class Saved:
    """Stands in for a user's agent, exploration strategy or schedule that a file names and this process cannot make."""

    description: dict[str, Any]
    arrays: Arrays = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(isinstance(self.description[name], str) for name in ("class", "module", "text")):
            raise ValueError("an agent's names must be text")

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: _read(part, self.arrays) for name, part in self.description["settings"].items()}

    def __repr__(self) -> str:
        return self.description["text"]

    def revived(self) -> Iterator[Any]:
        """What each class of this name makes of the settings, the likeliest first."""
        module = self.description["module"]
        name = self.description["class"]
        namesakes = [
            cls
            for cls in reversed(_subclasses(Settings))  # a notebook's latest definition comes first
            if cls.__qualname__ == name and (module_of(cls) == BUILT_IN) == (module == BUILT_IN)
        ]
        settings = {
            name: x for name, x in self.settings().items() if "unsaved" not in self.description["settings"][name]
        }
        if any(isinstance(x, Saved) for x in settings.values()):
            return
        for cls in sorted(namesakes, key=lambda cls: cls.__module__ != module):
            if module == BUILT_IN:
                yield cls(**settings)
                continue
            with contextlib.suppress(TypeError, ValueError):  # it is another class of that name
                yield cls(**settings)


def _read(description: dict[str, Any], arrays: Arrays) -> Any:
    match description:
        case {"class": _}:
            saved = Saved(description, arrays)
            return next(saved.revived(), saved)
        case {"array": path}:
            return arrays[path]
        case {"table": fill}:
            dtype = {"real": float, "int64": int, "int32": np.int32, "float64": np.float64}[
                description.get("dtype", "real")
            ]
            return Table(fill, shape=description.get("shape", ("S", "A")), dtype=dtype)
        case {"list": items}:
            return [_read(item, arrays) for item in items]
        case {"dict": items}:
            return dict(_read(items, arrays))
        case {"unsaved": name}:
            return name
    return decode_name(description["value"])


def class_name(value: Any) -> str:
    return value.description["class"].rpartition(".")[2] if isinstance(value, Saved) else type(value).__name__


def _subclasses(cls: Any) -> list[type]:
    return [descendant for child in cls.__subclasses__() for descendant in (child, *_subclasses(child))]
