"""Whose code a function is: a user's, fastq's or a library's. That decides whether it is interpreted."""

import contextlib
import sys
from collections.abc import Iterator
from types import FunctionType

from fastq.compiler.lanes import Line, compiling, emitter
from fastq.compiler.objects import is_owned

_LIBRARIES = frozenset({"fastq", "numpy", "scipy", "numba", "pandas", *sys.stdlib_module_names})
_WRITTEN_AS_RULES = "fastq.agents", "fastq.envs", "fastq.compiler.overloads"


def module_of(function: object) -> str:
    if isinstance(function, FunctionType):
        return function.__globals__.get("__name__", "")
    owner = getattr(function, "__objclass__", function)
    return getattr(owner, "__module__", None) or type(function).__module__


def is_users(function: object) -> bool:
    return is_users_module(module_of(function))


def is_users_module(name: str) -> bool:
    return name.partition(".")[0] not in _LIBRARIES


def is_editable(function: object) -> bool:
    """A user may also set the constants of a built-in world."""
    return is_users(function) or module_of(function).startswith("fastq.envs")


def is_ours(function: object) -> bool:
    return module_of(function).partition(".")[0] == "fastq"


def is_part_of_kernel(function: FunctionType) -> bool:
    return is_ours(function) and not module_of(function).startswith(_WRITTEN_AS_RULES)


def is_interpreted(function: object) -> bool:
    if not isinstance(function, FunctionType):
        return False
    is_marked = is_owned(function) or hasattr(function, "is_interpreted")
    return is_marked or is_users(function) or module_of(function).startswith(_WRITTEN_AS_RULES)


@contextlib.contextmanager
def line_of(function: FunctionType) -> Iterator[None]:
    """A check that fails in this block points at the first line of this function, if it is a user's."""
    if not (compiling() and is_users(function)):
        yield
        return
    code = emitter()
    outer = code.line
    code.line = Line(function.__code__.co_filename, function.__code__.co_firstlineno, function.__qualname__)
    try:
        yield
    finally:
        code.line = outer


def special_method(value: object, name: str) -> FunctionType | None:
    method = getattr(type(value), f"__{name}__", None)
    is_rule = is_interpreted(method) and (is_users(method) or name == "getitem")  # a built-in component may be indexed
    return method if is_rule else None
