"""Catching slips in users' code, and finding the line that they are on."""

import dis
import inspect
import random
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np

from fastq.runtime.lanes.emitter import compiling, emitter
from fastq.runtime.lanes.values import NUMBERS, Lanes, Value, any_lane, cast, common_dtype, where
from fastq.runtime.lanes.variables import Variables

_LIBRARIES = frozenset({"fastq", "numpy", "numba", "llvmlite", *sys.stdlib_module_names})


def is_users(module_globals: dict[str, Any]) -> bool:
    return module_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def users_line(frames: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
    """The file and line of the user's code that is being compiled, given the frames from the innermost out."""
    found = ((frame.f_code.co_filename, line) for frame, line in frames if is_users(frame.f_globals))
    return emitter().line or next(found, None)


def line_of_outside_draw(function: Callable[..., Any]) -> int | None:
    """Where `function` names Python's or NumPy's random numbers, which it would draw only once, as it is compiled."""
    scope, found = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals), None
    for instruction in dis.get_instructions(function):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(found):
            found = getattr(found, instruction.argval, None)
        else:
            found = scope.get(instruction.argval) if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else None
        source = getattr(found, "__self__", found)
        if isinstance(source, random.Random | np.random.Generator | np.random.RandomState):
            return instruction.positions and instruction.positions.lineno
    return None


def watch_indices() -> Variables:
    """Variables whose `line` becomes that of any index that `checked` finds out of range in this kernel."""
    faults = Variables(line=0)
    if compiling():
        emitter().faults = faults
    return faults


def checked(index: Value, size: Value) -> Value:
    """`index` as an int32 that is safe to use. A bad one raises, or in a kernel is reported and replaced by 0."""
    if not isinstance(index, NUMBERS) or common_dtype(index).kind == "f":
        raise TypeError(f"an index must be a whole number, not {index!r}")
    if not isinstance(index, Lanes) and not isinstance(size, Lanes):
        if not -size <= index < size:
            raise IndexError(f"the index {index} is out of range(0, {size})")
        return np.int32(index % size)
    bad, faults = cast(cast(index, np.int64), np.uint64) >= cast(size, np.uint64), emitter().faults
    file, line = users_line(traceback.walk_stack(inspect.currentframe())) or ("", -1)
    faults.line = where(any_lane(bad), line, faults.line)
    emitter().checked_files[line] = file
    return where(bad, 0, cast(index, np.int32))
