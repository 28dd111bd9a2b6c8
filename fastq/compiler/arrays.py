"""Memory as lanes see it: flat arrays that each lane indexes for itself, by the number or by the row.

Each lane gets its own load or store, since hardware gathers are no faster. Loads ignore the mask, so an index must be
safe in every lane. Stores honour it.
"""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar

import numpy as np
from llvmlite import ir
from numba import config
from numba.core.codegen import get_host_cpu_features
from numpy.typing import DTypeLike

from fastq.compiler.lanes import BOOL, INT32, INT64, LANE_INDEX, Lanes, Number, Region, emitter, llvm_type
from fastq.compiler.masks import Variable, Variables, active_lanes, by_lane, only_where
from fastq.compiler.values import (
    Bounds,
    all_lanes,
    bitcast,
    cast,
    fits,
    key_of,
    negation,
    spread,
    where,
    width_of,
)

Found = TypeVar("Found")


class _MaskedStore:
    """A store in one branch of an `if`. It is left out if a later branch stores all its lanes again, as `else` may."""

    def __init__(self, start: Lanes, holds_earlier: bool) -> None:
        self.place = key_of(start)
        self.region = emitter().region
        self.lanes = True if holds_earlier else self.region.condition  # that would miss it
        self.readers: list[Region] = []  # where the array has been read since
        self.is_needed = emitter().builder.or_(llvm_type(BOOL)(0), llvm_type(BOOL)(1))  # until its operand is changed

    def drop_for(self, start: Lanes) -> bool:
        """Whether it may be left out for this store, which writes back what it does not change."""
        later = emitter().region
        if key_of(start) != self.place or later.parent is not self.region.parent:
            return False
        pair = self.lanes, later.condition
        are_disjoint = any(key_of(negation(one)) == key_of(other) for one, other in (pair, pair[::-1]))
        is_unread = all(are_disjoint and reader.lies_in(later) for reader in self.readers)
        if is_unread:
            later.if_never_skipped.append(lambda: self.is_needed.replace_usage(*self.is_needed.operands[::-1]))
        return is_unread


class Array:
    """A flat array in a kernel. Indices are not checked."""

    def __init__(self, pointer: ir.Value, dtype: DTypeLike, bounds: Bounds | None = None) -> None:
        self.pointer = pointer
        self.dtype = np.dtype(dtype)
        self.bounds = bounds  # of its whole numbers, where they are known
        self.version = 0
        self.last_store: _MaskedStore | None = None  # if nothing else has been stored since

    def to_read(self) -> ir.Value:
        """Its pointer, for a load."""
        if self.last_store:
            self.last_store.readers.append(emitter().region)
        return self.pointer

    def __getitem__(self, index: Number) -> Lanes:
        def gather() -> Lanes:
            if width_of(index) > 1:
                return columns(self, index, 1)[0]
            return Lanes(emitter().builder.load(_address(self.to_read(), index, 0)), self.dtype, self.bounds)

        return self.remember(key_of(index), gather)

    def __setitem__(self, index: Number, value: Number) -> None:
        self.store_columns(index, [value])

    def store_columns(self, start: Number, values: Sequence[Number], olds: Sequence[Lanes] | None = None) -> None:
        """Each lane's `values`, side by side from its `start` on. `olds` are what is there now, if that is at hand."""
        code = emitter()
        numbers = [cast(value, self.dtype) for value in values]
        start = spread(start, width_of(start, *numbers, active_lanes()))
        holds_earlier = False
        if len(numbers) == 1 and (old := self.recall(key_of(start))) is not None:
            olds = [old]
            holds_earlier = self.last_store is not None and self.last_store.drop_for(start)
        cost = code.cost + start.width // 2  # only one of the ways below is taken
        writes_all = code.mask is True or olds is not None
        if code.mask is not True and olds is not None:  # writing back is quicker than passing over those lanes
            numbers = [where(code.mask, new, old) for new, old in zip(numbers, olds, strict=True)]
        vectors = [spread(number, start.width, self.dtype) for number in numbers]

        may_be_dropped = writes_all and len(vectors) == 1 and width_of(code.region.condition) > 1
        self.last_store = _MaskedStore(start, holds_earlier) if may_be_dropped else None
        with only_where(Lanes(self.last_store.is_needed, BOOL) if self.last_store else True):
            self._store_lanes(start, vectors, writes_all)
        self.version += 1
        code.cost = cost
        if writes_all and len(vectors) == 1:
            self.remember(key_of(start), lambda: vectors[0])

    def _store_lanes(self, start: Lanes, values: Sequence[Lanes], writes_all: bool) -> None:
        is_full = writes_all and (emitter().busy is True or all_lanes(emitter().busy))
        if is_full is not False:
            with only_where(is_full):
                self._store(start, values)
        if is_full is not True:
            with only_where(negation(is_full)), emitter().new_region(mask=True if writes_all else None):
                by_lane(lambda: self._store(start, values))

    def _store(self, start: Lanes, values: Sequence[Lanes]) -> None:
        code = emitter()
        itemsize = self.dtype.itemsize
        group = min(start.width, _register_bytes() // itemsize)
        for first, size in powers_of_two(len(values), 1 if start.width == 1 else _longest_piece(self, start)):
            pointer = _address(self.pointer, first, 0)
            for lane in range(start.width):
                if size == 1:
                    code.builder.store(_scalar(values[first], lane), _address(pointer, start, lane))
                    continue
                if lane % group == 0:
                    side_by_side = _interleaved(
                        [x.llvm for x in values[first : first + size]], range(lane, lane + group)
                    )
                piece = code.shuffle(side_by_side, side_by_side, range(lane % group * size, (lane % group + 1) * size))
                address = code.builder.bitcast(_address(pointer, start, lane), piece.type.as_pointer())
                code.builder.store(piece, address, align=itemsize)

    def remember(self, key: Hashable, read: Callable[[], Found]) -> Found:
        """What `read` gives, which need not be read again until the array changes."""
        return emitter().once((self, self.version, key), read, from_memory=True)

    def recall(self, key: Hashable) -> Found | None:
        return emitter().recall((self, self.version, key), from_memory=True)


class Flat(Protocol):
    """An `Array` in a kernel, and NumPy's outside one."""

    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...


def tail(array: Flat, start: Number) -> Flat:
    """`array[start:]`, for a single lane."""
    if not isinstance(array, Array):
        return array[start:]
    return Array(_address(array.pointer, start, 0), array.dtype, array.bounds)


def constant_array(values: np.ndarray, real: DTypeLike | None = None) -> Array:
    """A copy that is part of the kernel's code. Its reals are of the type `real`, or else the kernel's."""
    code = emitter()
    bounds = None if values.dtype.kind == "f" else (int(values.min()), int(values.max()))
    dtype = np.dtype(real or code.real) if bounds is None else INT32 if fits(bounds, INT32) else INT64
    with np.errstate(over="ignore"):
        data = values.astype(dtype).tobytes()
    name = f"constants_{dtype}_{hashlib.sha256(data).hexdigest()}"
    variable = code.builder.module.globals.get(name)
    if variable is None:
        variable = ir.GlobalVariable(code.builder.module, ir.ArrayType(ir.IntType(8), len(data)), name)
        variable.align = 64
        if not code.is_trial:  # for which the name says enough
            variable.initializer = variable.value_type(bytearray(data))
            variable.linkage = "internal"
    pointer = code.builder.bitcast(variable, llvm_type(dtype).as_pointer())
    return Array(pointer, dtype, bounds if bounds and fits(bounds, INT64) else None)


def _scalar(value: Number, lane: int) -> ir.Value:
    lanes = spread(value, width_of(value))
    if lanes.width == 1:
        return lanes.llvm
    return _uncounted((lanes.key, lane), lambda: emitter().builder.extract_element(lanes.llvm, LANE_INDEX(lane)))


def _uncounted(key: Hashable, compute: Callable[[], ir.Value]) -> ir.Value:
    cost = emitter().cost
    value = emitter().once(key, compute)
    emitter().cost = cost
    return value


def _address(pointer: ir.Value, index: Number, lane: int) -> ir.Value:
    builder = emitter().builder
    if not isinstance(index, Lanes) or index.width == 1 or index.dtype.itemsize == 8:
        return builder.gep(pointer, [_scalar(index, lane)])
    # Moving a number out of a vector is the dearest part of a step, so 32-bit indices are moved two at a time. The
    # empty assembly keeps LLVM from undoing that.
    word = llvm_type(INT64)

    def move_two() -> ir.Value:
        words = builder.bitcast(index.llvm, ir.VectorType(word, index.width // 2))
        two = builder.extract_element(words, LANE_INDEX(lane // 2))
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [two], side_effect=False)

    two = _uncounted((index.key, "two", lane // 2), move_two)
    return builder.gep(pointer, [builder.lshr(two, word(32)) if lane % 2 else builder.and_(two, word(2**32 - 1))])


@cache
def _register_bytes() -> int:
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


def columns(array: Flat, start: Number, count: int, skip: Number = 0) -> list[Lanes]:
    """`[array[start + skip + j] for j in range(count)]`, by loading each lane's run as vectors and transposing them.

    `skip` is the same in every lane.
    """
    if not isinstance(start, Lanes) or start.width == 1:
        return [array[cast(start, INT64) + skip + j] for j in range(count)]
    assert isinstance(array, Array)
    itemsize = array.dtype.itemsize
    pieces = [
        (_address(array.to_read(), skip + first, 0), size)
        for first, size in powers_of_two(count, _longest_piece(array, start))
    ]
    group = min(start.width, _register_bytes() // itemsize)
    groups = []
    for lane in range(0, start.width, group):
        loads = [[_load_piece(*piece, array.dtype, start, lane + i) for piece in pieces] for i in range(group)]
        groups.append([_pinned(x, array.dtype) for vectors in zip(*loads, strict=True) for x in _transposed(vectors)])
    emitter().cost += start.width * len(pieces)
    return [Lanes(emitter().join(parts), array.dtype, array.bounds) for parts in zip(*groups, strict=True)]


def _pinned(vector: ir.Value, dtype: np.dtype) -> ir.Value:
    """The same vector, which LLVM must put together here.

    It would otherwise move the shuffles past the next index check, and spill every lane's load on the way.
    """
    has_register = _register_bytes() >= 32 and vector.type.count * dtype.itemsize >= 16
    if emitter().is_trial or not has_register:
        return vector
    return emitter().builder.asm(ir.FunctionType(vector.type, [vector.type]), "", "=v,0", [vector], side_effect=False)


def _longest_piece(array: Array, start: Lanes) -> int:
    return min(start.width, max(16, _register_bytes() // 2) // array.dtype.itemsize)  # longer need dearer shuffles


def _interleaved(vectors: Sequence[ir.Value], lanes: range) -> ir.Value:
    """One vector, which holds the first lane's entry of each of these, then the next lane's, and so on."""
    whole = emitter().join([emitter().shuffle(vector, vector, lanes) for vector in vectors])
    return emitter().shuffle(
        whole, whole, [i * len(lanes) + lane for lane in range(len(lanes)) for i in range(len(vectors))]
    )


def powers_of_two(count: int, longest: int) -> list[tuple[int, int]]:
    """range(count), cut into pieces whose lengths are falling powers of two: the start and length of each."""
    pieces = []
    first = 0
    while first < count:
        size = min(longest, 1 << (count - first).bit_length() - 1)
        pieces.append((first, size))
        first += size
    return pieces


def _load_piece(pointer: ir.Value, size: int, dtype: np.dtype, start: Lanes, lane: int) -> ir.Value:
    builder = emitter().builder
    piece = ir.VectorType(llvm_type(dtype), size).as_pointer()
    return builder.load(builder.bitcast(_address(pointer, start, lane), piece), align=dtype.itemsize)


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


def _run_address(array: Array, start: Number, count: int) -> ir.Value:
    array.last_store = None
    return emitter().builder.bitcast(_address(array.pointer, start, 0), llvm_type(array.dtype, count).as_pointer())


def load_run(array: Array, start: Number, count: int) -> Lanes:
    """`array[start : start + count]` as one vector, for a single agent."""
    vector = emitter().builder.load(_run_address(array, start, count), align=array.dtype.itemsize)
    return Lanes(vector, array.dtype, array.bounds)


def store_run(array: Array, start: Number, count: int, values: Number) -> None:
    vector = spread(values, count, array.dtype).llvm
    emitter().builder.store(vector, _run_address(array, start, count), align=array.dtype.itemsize)
    array.version += 1


def record_dtype(fields: Mapping[str, DTypeLike]) -> np.dtype:
    """That of a structured array that `Record` can read. It reaches the kernel viewed as flat int64."""
    return np.dtype([(name, "f8" if np.dtype(kind).kind == "f" else "i8") for name, kind in fields.items()])


class Record(Variables):
    """Each lane's row of a structured array, as variables of the types in `fields`."""

    def __init__(self, array: Flat, row: Number, fields: Mapping[str, DTypeLike]) -> None:
        stored = record_dtype(fields)
        first = cast(row, INT64) * len(fields)
        loaded = by_lane(lambda: tuple(bitcast(array[first + i], stored[i]) for i in range(len(fields))))
        super().__init__({name: Variable(x, fields[name]) for name, x in zip(fields, loaded, strict=True)})
        vars(self).update(_array=array, _first=first, _stored=stored)

    def put_back(self) -> None:
        values = [self[name] for name in self.variables]

        def store() -> None:
            for i, value in enumerate(values):
                self._array[self._first + i] = bitcast(cast(value, self._stored[i]), INT64)

        by_lane(store)
