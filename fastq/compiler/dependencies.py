"""All that a user's code can read, as one value. While that stays the same, the code need not be tried again.

This errs on the side of trying: where it meets an object whose contents it cannot list, it gives no value.
"""

import dis
import enum
import functools
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from fastq.compiler.objects import cell_value
from fastq.compiler.origins import is_editable, is_ours, is_users, is_users_module, module_of

Found = TypeVar("Found")
MOST_OBJECTS = 20_000  # and bytes of an array, beyond which a trial is quicker than the listing
MOST_BYTES = 2**24
MOST_REMEMBERED = 256
IMPORT = dis.opmap["IMPORT_NAME"]
_ATOMS = bool, int, float, complex, str, bytes, range, slice, type(None), type(...), np.dtype
_VOLATILE = {"os", "sys"}  # libraries whose contents change as a program runs
_LOOKING_UP = {"getattr", "hasattr", "attrgetter", "__dict__", "__getattr__"}  # which may name anything in a module

_remembered: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


class _UnlistedError(Exception):
    pass


def remembered(find: Callable[[], Found], *depends_on: object) -> Found:
    """What `find` gives, or gave when all that can be reached from `depends_on` was as it is now."""
    try:
        key = _Listing().of_all(depends_on)
    except (_UnlistedError, RecursionError):
        return find()
    with _lock:
        found = _remembered.pop(key, None)
    found = find() if found is None else found
    with _lock:
        _remembered[key] = found
        if len(_remembered) > MOST_REMEMBERED:
            _remembered.popitem(last=False)
    return found


class _Listing:
    def __init__(self) -> None:
        self.places: dict[int, int] = {}
        self.kept: list[object] = []  # so that no id is used twice
        self.names: set[str] = set()  # that any of the code mentions
        self.modules: list[ModuleType] = []  # the user's own

    def of_all(self, roots: object) -> Hashable:
        listed = [self.of(roots)]
        done: set[tuple[int, str]] = set()
        while left := [(i, x) for i, m in enumerate(self.modules) for x in self._used_in(m) if (i, x) not in done]:
            done.update(left)
            listed += [(i, name, self.of(vars(self.modules[i])[name])) for i, name in left]
        return tuple(listed)

    def _used_in(self, module: ModuleType) -> list[str]:
        if self.names & _LOOKING_UP or "__getattr__" in vars(module):
            raise _UnlistedError
        return sorted(self.names & vars(module).keys())

    def of(self, value: Any) -> Any:
        if type(value) in _ATOMS or isinstance(value, np.number | np.bool_ | np.dtype):
            return type(value), repr(value)
        if id(value) in self.places:
            return self.places[id(value)]
        self.places[id(value)] = len(self.kept)
        self.kept.append(value)
        if len(self.kept) > MOST_OBJECTS:
            raise _UnlistedError
        if isinstance(value, type):
            return self._of_class(value) if is_editable(value) else value
        if isinstance(value, ModuleType):
            if value.__name__ in _VOLATILE:
                raise _UnlistedError
            self.modules += [value] if is_users_module(value.__name__) else []
            return value
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, np.ufunc | type(np.sum)):
            return value
        if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.nbytes <= MOST_BYTES:
            return value.dtype, value.shape, hashlib.sha256(np.ascontiguousarray(value).data).digest()
        return self.of(type(value)), *map(self.of, self._parts(value))

    def _parts(self, value: Any) -> list[object]:
        attributes = list(getattr(value, "__dict__", {}).items())
        if isinstance(value, tuple | list | set | frozenset | dict):
            if len(value) > MOST_OBJECTS:
                raise _UnlistedError
            return [*(value.items() if isinstance(value, dict) else value), *attributes]
        match value:
            case MethodType():
                return [value.__func__, value.__self__]
            case BuiltinFunctionType():
                return [value.__qualname__, value.__self__]
            case property():
                return [value.fget]
            case functools.cached_property():
                return [value.func]
            case functools.partial():
                return [value.func, value.args, value.keywords]
            case staticmethod() | classmethod():
                return [value.__func__]
            case enum.Enum():
                return [item for item in attributes if item[0] != "__objclass__"]
        is_plain = all((is_users(x) or is_ours(x)) and not vars(x).get("__slots__") for x in type(value).__mro__[:-1])
        if not (is_plain and hasattr(value, "__dict__")):
            raise _UnlistedError
        return [item for item in attributes if item[0] != "_leaves"]  # which repeats the rest

    def _of_class(self, cls: type) -> Hashable:
        def may_be_used(name: str, value: object) -> bool:
            if isinstance(value, FunctionType):  # a rule cannot construct an agent or a world
                return not (hasattr(cls, "check_model") and name in ("__init__", "__replace__"))
            return not name.startswith("__") and type(value).__name__ != "_tuplegetter"

        attributes = [item for item in vars(cls).items() if may_be_used(*item)]
        return cls.__qualname__, self.of(cls.__bases__), self.of(attributes)

    def _of_function(self, function: FunctionType) -> Hashable:
        if module_of(function) in _VOLATILE:
            raise _UnlistedError
        cells = [cell_value(cell) for cell in function.__closure__ or ()]
        if not is_editable(function):  # it may be a decorator's wrapper of the user's
            return function.__code__, self.of(cells)
        if _imports(function.__code__):  # and so reaches a module that is among no globals
            raise _UnlistedError
        names = names_in(function.__code__)
        self.names |= names
        used = [(name, function.__globals__[name]) for name in sorted(names & function.__globals__.keys())]
        parts = cells, used, function.__defaults__, function.__kwdefaults__, vars(function)
        return function.__code__, function.__code__.co_qualname, self.of(parts)


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(x) for x in code.co_consts if isinstance(x, CodeType)))


def _imports(code: CodeType) -> bool:
    return IMPORT in code.co_code[::2] or any(_imports(x) for x in code.co_consts if isinstance(x, CodeType))
