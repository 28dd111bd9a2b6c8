"""Memory as lanes see it: arrays that each lane indexes for itself, by the number or by the row."""

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import codegen, config

from fastq.runtime.lanes.emitter import INDEX, emitter, llvm_type
from fastq.runtime.lanes.values import (
    Lanes,
    Value,
    cast,
    identity,
    spread,
    width_of,
)

PIECE = 16  # bytes that are loaded at a time from a lane's row; shuffles within this span are the cheap ones


class Array:
    """A flat array in a kernel. Indices are not checked."""

    def __init__(self, pointer: ir.Value, dtype: Any) -> None:
        self.pointer, self.dtype = pointer, np.dtype(dtype)
        self.stores = 0

    def _addresses(self, index: Value) -> list[ir.Value]:
        return [emitter().builder.gep(self.pointer, [offset]) for offset in _offsets(index)]

    def __getitem__(self, index: Value) -> Lanes:
        def gather() -> Lanes:
            builder = emitter().builder
            return _from_scalars([builder.load(address) for address in self._addresses(index)], self.dtype)

        return remembered(self, identity(index), gather)

    def __setitem__(self, index: Value, value: Value) -> None:
        value = spread(cast(value, self.dtype), width_of(index))
        for scalar, address in zip(_scalars(value), self._addresses(index), strict=True):
            emitter().builder.store(scalar, address)
        self.stores += 1
        remembered(self, identity(index), lambda: value)


def remembered(array: Any, key: Hashable, compute: Callable[[], Any] | None = None) -> Any:
    """What was read from `array` under `key`, if nothing has changed it since; else what `compute` gives, or None."""
    if not isinstance(array, Array):
        return compute and compute()
    key = array, array.stores, key
    return emitter().once(key, compute) if compute else emitter().known.get(key)


def spill(value: Lanes) -> ir.Value:
    slot = emitter().stack_slot(value.llvm.type)
    emitter().builder.store(value.llvm, slot, align=64)
    return emitter().builder.bitcast(slot, llvm_type(value.dtype).as_pointer())


def _scalars(value: Lanes) -> list[ir.Value]:
    """Each lane's number. Going through memory takes one load a lane, where extracting takes several instructions."""
    if value.width == 1:
        return [value.llvm]
    first, builder = emitter().once(("spill", identity(value)), partial(spill, value)), emitter().builder
    return [emitter().load_for_certain(builder.gep(first, [INDEX(lane)])) for lane in range(value.width)]


def _offsets(index: Value) -> list[ir.Value]:
    return _scalars(spread(index, width_of(index)))


def _from_scalars(scalars: list[ir.Value], dtype: np.dtype) -> Lanes:
    if len(scalars) == 1:
        return Lanes(scalars[0], dtype)
    vector = llvm_type(dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = emitter().builder.insert_element(vector, scalar, INDEX(lane))
    return Lanes(vector, dtype)


@cache
def register_bytes() -> int:
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


def columns(array: Any, start: Value, count: int, skip: Value = 0) -> list[Value]:
    """`[array[start + skip + j] for j in range(count)]`, by loading each lane's run as vectors and transposing them.

    `skip` is the same in every lane.
    """
    if width_of(start) == 1:
        return [array[cast(start, np.int64) + skip + j] for j in range(count)]
    builder, found = emitter().builder, list[Value]()
    skipped = builder.gep(array.pointer, [spread(skip, 1).llvm])
    addresses = [builder.gep(skipped, [offset]) for offset in _offsets(start)]
    while len(found) < count:
        size = min(PIECE // array.dtype.itemsize, len(addresses), 1 << (count - len(found)).bit_length() - 1)
        pointers = [builder.gep(address, [INDEX(len(found))]) for address in addresses]
        if size == 1:
            found.append(_from_scalars([builder.load(pointer) for pointer in pointers], array.dtype))
        else:
            piece, align = llvm_type(array.dtype, size).as_pointer(), array.dtype.itemsize
            pieces = [builder.load(builder.bitcast(pointer, piece), align=align) for pointer in pointers]
            found += [Lanes(column, array.dtype) for column in _transpose(pieces, array.dtype.itemsize)]
    return found


def _transpose(pieces: list[ir.Value], itemsize: int) -> list[ir.Value]:
    """From a short vector for each lane to a vector of lanes for each position, a register at a time."""
    size, join, shuffle = pieces[0].type.count, emitter().join, emitter().shuffle
    group = min(len(pieces), max(size, register_bytes() // itemsize))
    low = [start + i // 2 + group * (i % 2) for start in range(0, group, size) for i in range(size)]
    high = [pick + size // 2 for pick in low]
    groups = []
    for first in range(0, len(pieces), group):
        registers = [join(pieces[first + j : first + group : size]) for j in range(size)]
        for _ in range(size.bit_length() - 1):
            pairs = zip(registers[: size // 2], registers[size // 2 :], strict=True)
            registers = [shuffle(left, right, picks) for left, right in pairs for picks in (low, high)]
        groups.append(registers)
    return [join(parts) for parts in zip(*groups, strict=True)]
