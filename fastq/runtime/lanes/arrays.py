"""Memory as lanes see it: flat arrays that each lane indexes for itself, by the number or by the row.

Each lane gets its own load or store, since hardware gathers are no faster.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import codegen, config

from fastq.compiler.prefetch import emit_prefetch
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


def prefetch(array: Any, index: Value) -> None:
    """A hint to the CPU that this number will soon be read. The index is a scalar, and may be out of range."""
    if isinstance(array, Array):
        emit_prefetch(emitter().builder, array.pointer, _scalar(index, 0))


def remembered(array: Any, key: Hashable, compute: Callable[[], Any] | None = None) -> Any:
    """What was read from `array` under `key`, if nothing has changed it since; else what `compute` gives, or None."""
    if not isinstance(array, Array):
        return compute and compute()
    key = array, array.stores, key
    return emitter().once(key, compute) if compute else emitter().known.get(key)


def _scalar(value: Value, lane: int) -> ir.Value:
    if width_of(value) == 1:
        return spread(value, 1).llvm
    return emitter().once((identity(value), lane), lambda: emitter().builder.extract_element(value.llvm, INDEX(lane)))


def _address(pointer: ir.Value, index: Value, lane: int) -> ir.Value:
    builder = emitter().builder
    if width_of(index) == 1 or index.dtype.itemsize == 8:
        return builder.gep(pointer, [_scalar(index, lane)])
    # Moving a number out of a vector is the dearest part of a step, so 32-bit indices are moved two at a time. The
    # empty assembly keeps LLVM from undoing that.
    word = llvm_type(np.dtype(np.int64))

    def move_two() -> ir.Value:
        words = builder.bitcast(index.llvm, ir.VectorType(word, index.width // 2))
        two = builder.extract_element(words, INDEX(lane // 2))
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [two], side_effect=False)

    two = emitter().once((identity(index), "two", lane // 2), move_two)
    return builder.gep(pointer, [builder.lshr(two, word(32)) if lane % 2 else builder.and_(two, word(2**32 - 1))])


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
    itemsize, pieces, first = array.dtype.itemsize, [], 0
    longest = min(start.width, max(16, _register_bytes() // 2) // itemsize)  # longer ones need dearer shuffles
    while first < count:
        size = min(longest, 1 << (count - first).bit_length() - 1)
        pieces.append((_address(array.pointer, skip + first, 0), size))
        first += size
    group, groups = min(start.width, _register_bytes() // itemsize), []
    for lane in range(0, start.width, group):
        loads = [[_load_piece(*piece, array.dtype, start, lane + i) for piece in pieces] for i in range(group)]
        groups.append([column for vectors in zip(*loads, strict=True) for column in _transposed(vectors)])
    return [Lanes(emitter().join(parts), array.dtype) for parts in zip(*groups, strict=True)]


def consecutive(array: Array, start: Value, count: int) -> Lanes:
    """`array[start : start + count]` as lanes, for a scalar `start`."""
    builder, vector = emitter().builder, llvm_type(array.dtype, count).as_pointer()
    address = builder.bitcast(_address(array.pointer, start, 0), vector)
    return Lanes(builder.load(address, align=array.dtype.itemsize), array.dtype)


def _load_piece(pointer: ir.Value, size: int, dtype: np.dtype, start: Lanes, lane: int) -> ir.Value:
    piece = ir.VectorType(llvm_type(dtype), size).as_pointer()
    return emitter().builder.load(
        emitter().builder.bitcast(_address(pointer, start, lane), piece), align=dtype.itemsize
    )


def _transposed(lanes: Sequence[ir.Value]) -> list[ir.Value]:
    """From a short vector for each of a register's worth of lanes to a vector of lanes for each position."""
    size = lanes[0].type.count
    registers = [emitter().join(lanes[j::size]) for j in range(size)]
    low = [start + i // 2 + len(lanes) * (i % 2) for start in range(0, len(lanes), size) for i in range(size)]
    high = [pick + size // 2 for pick in low]
    for _ in range(size.bit_length() - 1):
        pairs = zip(registers[: size // 2], registers[size // 2 :], strict=True)
        registers = [emitter().shuffle(left, right, picks) for left, right in pairs for picks in (low, high)]
    return registers
