"""Memory as lanes see it: flat arrays that each lane indexes for itself, by the number or by the row.

Hardware gathers are no faster than a load for each lane. The indices go through the stack, at one load each, where
taking them out of a register costs several instructions. Every such load is volatile, which keeps it next to its use:
left to itself, LLVM loads all the indices first and runs out of registers.
"""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import codegen, config

from fastq.runtime.lanes.emitter import INDEX, emitter, llvm_type
from fastq.runtime.lanes.values import Lanes, Value, cast, identity, spread, width_of


class Array:
    """A flat array in a kernel. Indices are not checked."""

    def __init__(self, pointer: ir.Value, dtype: Any) -> None:
        self.pointer, self.dtype = pointer, np.dtype(dtype)
        self.stores = 0

    def __getitem__(self, index: Value) -> Lanes:
        def gather() -> Lanes:
            if width_of(index) > 1:
                return columns(self, index, 1)[0]
            return Lanes(emitter().builder.load(_address(self.pointer, index, 0)), self.dtype)

        return remembered(self, identity(index), gather)

    def __setitem__(self, index: Value, value: Value) -> None:
        value = spread(cast(value, self.dtype), width_of(index))
        for lane in range(value.width):
            emitter().builder.store(_scalar(value, lane), _address(self.pointer, index, lane))
        self.stores += 1
        remembered(self, identity(index), lambda: value)


def remembered(array: Any, key: Hashable, compute: Callable[[], Any] | None = None) -> Any:
    """What was read from `array` under `key`, if nothing has changed it since; else what `compute` gives, or None."""
    if not isinstance(array, Array):
        return compute and compute()
    key = array, array.stores, key
    return emitter().once(key, compute) if compute else emitter().known.get(key)


def spill(value: Lanes) -> ir.Value:
    """A pointer to a copy of the lanes on the stack."""
    slot = emitter().stack_slot(value.llvm.type)
    emitter().builder.store(value.llvm, slot, align=slot.align)
    return emitter().builder.bitcast(slot, llvm_type(value.dtype).as_pointer())


def _scalar(value: Value, lane: int) -> ir.Value:
    if width_of(value) == 1:
        return spread(value, 1).llvm
    first = emitter().once(("spill", identity(value)), partial(spill, value))
    return emitter().load_in_order(emitter().builder.gep(first, [INDEX(lane)]))


def _address(pointer: ir.Value, index: Value, lane: int) -> ir.Value:
    return emitter().builder.gep(pointer, [_scalar(index, lane)])


@cache
def _register_bytes() -> int:
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


def columns(array: Any, start: Value, count: int, skip: Value = 0) -> list[Value]:
    """`[array[start + skip + j] for j in range(count)]`, by loading each lane's run as vectors and transposing them.

    `skip` is the same in every lane.
    """
    if width_of(start) == 1:
        return [array[cast(start, np.int64) + skip + j] for j in range(count)]
    itemsize, found = array.dtype.itemsize, list[Value]()
    piece = max(16, _register_bytes() // 2)  # longer pieces need fewer loads, but dearer shuffles
    while len(found) < count:
        size = min(piece // itemsize, start.width, 1 << (count - len(found)).bit_length() - 1)
        group = min(start.width, max(size, _register_bytes() // itemsize))
        load = partial(_load_piece, _address(array.pointer, skip + len(found), 0), array.dtype, size, start)
        groups = [_transposed(load, range(first, first + group), size) for first in range(0, start.width, group)]
        found += [Lanes(emitter().join(parts), array.dtype) for parts in zip(*groups, strict=True)]
    return found


def consecutive(array: Array, start: Value, count: int) -> Lanes:
    """`array[start : start + count]` as lanes, for a scalar `start`."""
    builder, vector = emitter().builder, llvm_type(array.dtype, count).as_pointer()
    address = builder.bitcast(_address(array.pointer, start, 0), vector)
    return Lanes(builder.load(address, align=array.dtype.itemsize), array.dtype)


def _load_piece(pointer: ir.Value, dtype: np.dtype, size: int, start: Lanes, lane: int) -> ir.Value:
    piece = ir.VectorType(llvm_type(dtype), size).as_pointer()
    return emitter().load_in_order(emitter().builder.bitcast(_address(pointer, start, lane), piece), dtype.itemsize)


def _transposed(load: Callable[[int], ir.Value], lanes: range, size: int) -> list[ir.Value]:
    """From a short vector for each of a register's worth of lanes to a vector of lanes for each position."""
    registers = [emitter().join([load(lane) for lane in lanes[j::size]]) for j in range(size)]
    low = [start + i // 2 + len(lanes) * (i % 2) for start in range(0, len(lanes), size) for i in range(size)]
    high = [pick + size // 2 for pick in low]
    for _ in range(size.bit_length() - 1):
        pairs = zip(registers[: size // 2], registers[size // 2 :], strict=True)
        registers = [emitter().shuffle(left, right, picks) for left, right in pairs for picks in (low, high)]
    return registers
