"""State that outlasts a branch, and the scalar loop that moves it between lanes and memory."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numba.core import cgutils

from fastq.runtime.lanes.arrays import Array
from fastq.runtime.lanes.emitter import compiling, emitter, llvm_type
from fastq.runtime.lanes.values import Lanes, Value, bitcast, cast, common_dtype, lower, mask_bits, spread, width_of


class Variables:
    """Named values that may be changed inside branches and loops. Each keeps the type and width that it starts with."""

    def __init__(self, **initial: Value) -> None:
        vars(self).update(_kinds={name: (common_dtype(x), width_of(x)) for name, x in initial.items()}, _slots={})
        for name, value in initial.items():
            if compiling():
                self._slots[name] = emitter().stack_slot(llvm_type(*self._kinds[name]))
            self[name] = value

    def __getitem__(self, name: str) -> Value:
        slot = self._slots[name]
        if not compiling():
            return slot
        builder, dtype = emitter().builder, self._kinds[name][0]
        return emitter().once(slot, lambda: Lanes(builder.load(slot, align=slot.align), dtype))

    def __setitem__(self, name: str, value: Value) -> None:
        dtype, width = self._kinds[name]
        if compiling():
            slot, value = self._slots[name], Lanes(lower(value, dtype, width), dtype)
            emitter().builder.store(value.llvm, slot, align=slot.align)
            emitter().known[slot] = value
        else:
            self._slots[name] = cast(value, dtype)

    def __getattr__(self, name: str) -> Value:
        if name not in vars(self).get("_slots", ()):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Value) -> None:
        self[name] = value


class Record(Variables):
    """Each lane's row of a structured array, as variables of the types in `fields`.

    The array has the dtype `Record.dtype(fields)`, and reaches the kernel viewed as flat int64.
    """

    def __init__(self, array: Any, row: Value, fields: Mapping[str, Any]) -> None:
        stored, first = self.dtype(fields), cast(row, np.int64) * len(fields)

        def load(first: Value) -> tuple:
            return tuple(cast(bitcast(array[first + i], stored[i]), kind) for i, kind in enumerate(fields.values()))

        def store(first: Value, *values: Value) -> None:
            for i, value in enumerate(values):
                array[first + i] = bitcast(cast(value, stored[i]), np.int64)

        super().__init__(**dict(zip(fields, by_lane(load, first), strict=True)))
        vars(self)["put_back"] = lambda: by_lane(store, first, *(self[name] for name in fields))

    @staticmethod
    def dtype(fields: Mapping[str, Any]) -> np.dtype:
        return np.dtype([(name, "f8" if np.dtype(kind).kind == "f" else "i8") for name, kind in fields.items()])


def by_lane(function: Callable[..., tuple | None], *values: Value, only: Value = np.True_) -> Any:
    """Call `function` on one lane's numbers at a time, in order, and collect the tuples that it returns, if any.

    Lanes outside the mask `only` are skipped, and their results are arbitrary.
    """
    width = width_of(only, *values)
    if width == 1 and not isinstance(only, Lanes):
        return function(*values) if only else None
    builder = emitter().builder
    sources = [_spilled(value) if width_of(value) > 1 else None for value in values]
    left = Variables(bits=mask_bits(spread(only, width)))
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch((left.bits != 0).llvm, body, after)

    builder.position_at_end(body)
    lane = Lanes(builder.cttz(left.bits.llvm, cgutils.true_bit), np.int64) if width > 1 else 0
    left.bits = left.bits & (left.bits - 1) if width > 1 else 0
    results = function(*(source[lane] if source else value for source, value in zip(sources, values, strict=True)))
    slots = [(emitter().stack_slot(llvm_type(result.dtype, width)), result) for result in results or ()]
    for slot, result in slots:
        _by_number(slot, result.dtype)[lane] = result
    builder.branch(test)

    builder.position_at_end(after)
    return results and tuple(Lanes(builder.load(slot, align=slot.align), result.dtype) for slot, result in slots)


def _spilled(value: Lanes) -> Array:
    slot = emitter().stack_slot(value.llvm.type)
    emitter().builder.store(value.llvm, slot, align=slot.align)
    return _by_number(slot, value.dtype)


def _by_number(slot: Any, dtype: np.dtype) -> Array:
    return Array(emitter().builder.bitcast(slot, llvm_type(dtype).as_pointer()), dtype)
