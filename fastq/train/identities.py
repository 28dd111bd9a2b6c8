"""Digests of all that a study's results depend on, by which a checkpoint knows its own study in any process."""

import hashlib
import inspect
import json
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from fastq.agents.memory import declared_memory
from fastq.compiler.dependencies import names_in
from fastq.compiler.objects import cell_value
from fastq.compiler.origins import is_ours, is_users, is_users_module
from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.settings import Settings
from fastq.runtime.version import __version__
from fastq.train.descriptions import describe
from fastq.train.job import Job
from fastq.train.saving import pack_job

DEEPEST = 12  # functions and objects that are followed, one inside another


def identity_of(jobs: Sequence[Job], fingerprints: list[str]) -> dict[str, str]:
    """A digest of each thing that the results depend on, by the name that an error gives it."""
    job = jobs[0]
    segment = job.segments[-1]
    arrays: dict[str, np.ndarray] = {}
    agents = [
        [[describe(x, arrays, f"{i} {j}"), repr(declared_memory(x))] for j, x in enumerate(chain(*each.line_ups))]
        for i, each in enumerate(jobs)
    ]
    of_any_length = segment._replace(steps=1, episodes=1, window_ends=segment.window_ends[:0])
    model = pack_job("model", replace(job, segments=(of_any_length,)))
    facts = {name: model.header.pop(name) for name in ("record", "dtype", "keep_q")}
    facts |= {name: model.header.pop(name, None) for name in ("max_states", "until")}
    facts |= {
        "steps": segment.steps,
        "episodes": segment.episodes,
        "points": len(segment.window_ends),
        "fastq version": __version__,
        "measures": [_contents_of(x.function) for x in job.measures],
        "agents' rules": fingerprints,
    }
    identity = {"seeds": _digest(None, {"seeds": model.arrays.pop("seeds")})}
    identity |= {"model": _digest(model.header, model.arrays), "agents": _digest(agents, arrays)}
    return identity | {name: _digest(fact, {}) for name, fact in facts.items()}


def is_loose_module(name: str) -> bool:
    """Whether it is a notebook, a script or a Python file of the user's, and no part of an installed package."""
    if not is_users_module(name):
        return False
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if not isinstance(file, str):
        return name == "__main__" or name not in sys.modules
    return name == "__main__" or (file.endswith(".py") and "site-packages" not in file and "dist-packages" not in file)


def _contents_of(function: object) -> object:
    """Each pass may find more code, which names more attributes."""
    names = {"__call__"}
    while True:
        contents = _Contents(set(names))
        listed = contents.of(function)
        if contents.names == names:
            return listed
        names = contents.names


class _Contents:
    """A measure's function and all that it reads, as JSON.

    Of a module or another library's object, only the attributes that the code names count. The rest may hold a time or
    a cache, which differs from one process to the next.
    """

    def __init__(self, names: set[str]) -> None:
        self.names = names  # that the code mentions
        self.places: dict[int, int] = {}  # in `kept`, by id
        self.kept: list[object] = []  # so that no id is used twice
        self.depth = 0

    def of(self, value: object) -> object:
        if isinstance(value, Number | str | bytes | range | slice | PurePath | np.generic | np.dtype | None):
            return repr(value)
        if isinstance(value, np.ndarray):
            return self.of(value.tolist()) if value.dtype.hasobject else _digest(None, {"": value})
        if isinstance(value, MDP | Game):
            archive = value.to_archive()
            return _digest(archive.header, archive.arrays)
        if isinstance(value, Set):  # whose order differs between processes
            return sorted(json.dumps(self.of(item)) for item in value)
        name = getattr(value, "__name__", None) if callable(value) or isinstance(value, ModuleType) else None
        name = name if isinstance(name, str) else type(value).__name__
        if self.depth == DEEPEST or id(value) in self.places:
            return [name, self.places.get(id(value))]
        if not isinstance(value, tuple):  # Python shares equal ones as it likes
            self.places[id(value)] = len(self.kept)
            self.kept.append(value)
        is_container = isinstance(value, tuple | list | dict)
        self.depth += not is_container
        parts = [self.of(part) for part in self._parts(value)]
        self.depth -= not is_container
        return [name, *parts]

    def _parts(self, value: object) -> Iterable[object]:
        match value:
            case tuple() | list() | deque():
                return value
            case Mapping():
                return value.items()
            case CodeType():
                return value.co_code, value.co_names, value.co_consts
            case partial():
                return value.func, value.args, value.keywords
            case MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case FunctionType():
                return self._read_by(value)
            case Settings():
                return type(value), value.settings()
            case ModuleType():
                return [self._named(value)] if is_users_module(value.__name__) else ()
            case type():  # a library's methods may read a clock, as a progress bar's do
                return [self._named(cls) for cls in value.__mro__ if is_loose_module(cls.__module__)]
        if hasattr(value, "__wrapped__"):  # by `functools.cache` or `numba.njit`
            return [value.__wrapped__]
        if hasattr(type(value), "__array__") and not is_ours(type(value)):  # a table of pandas, say
            return [np.asarray(value)]
        if hasattr(value, "tocsr"):
            sparse = value.tocsr()
            return sparse.data, sparse.indices, sparse.indptr
        return type(value), *self._attributes(value)

    def _read_by(self, function: FunctionType) -> Iterable[object]:
        cells = [cell_value(cell) for cell in function.__closure__ or ()]
        if not is_users(function):
            return [x for x in cells if isinstance(x, FunctionType)]  # it may be a decorator's wrapper of the user's
        names = names_in(function.__code__)
        self.names |= names
        used = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
        return function.__code__, function.__defaults__, function.__kwdefaults__, cells, used

    def _named(self, owner: type | ModuleType) -> dict[str, object]:
        """Methods and constants, with no descriptor run."""
        return {name: vars(owner)[name] for name in sorted(self.names & vars(owner).keys())}

    def _attributes(self, value: object) -> Iterable[object]:
        for name in sorted(self.names):
            found = inspect.getattr_static(value, name, None)
            if found is not None and not name.startswith("__") and not inspect.isroutine(found):
                try:
                    yield name, getattr(value, name)
                except Exception:  # the code names it for some other object
                    continue


def _digest(header: object, arrays: Mapping[str, np.ndarray]) -> str:
    shapes = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([header, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
