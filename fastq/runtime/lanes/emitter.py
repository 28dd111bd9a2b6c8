"""The kernel that this thread is compiling, if any, and the LLVM chores that lane operations share."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

INDEX = ir.IntType(32)
_current: ContextVar["Emitter | None"] = ContextVar("emitter", default=None)


class NeedsBranchesError(TypeError):
    """Python asked for a value that is known only when the kernel runs, as an `if` does."""


class Emitter:
    """Appends instructions to one LLVM function, and never the same one twice in a block."""

    def __init__(self, builder: ir.IRBuilder, cuda: bool = False) -> None:
        self.builder, self.cuda = builder, cuda
        self.allowance = math.inf  # operations left before a Python loop counts as too long to unroll
        self.line: tuple[str, int] | None = (
            None  # the file and line being compiled by `branching`, if they are a user's
        )
        self.checked_files: dict[int, str] = {}  # of each line with an index that is checked as the kernel runs
        self.faults: Any = None  # see `watch_indices`
        self._block, self._known = None, dict[Hashable, Any]()

    @property
    def known(self) -> dict[Hashable, Any]:
        """What the current block has computed so far."""
        if self._block is not self.builder.block:
            self._block, self._known = self.builder.block, {}
        return self._known

    def once(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        self.allowance -= 1
        if self.allowance < 0:
            raise NeedsBranchesError("the rule is too long to compile")
        if key not in self.known:
            result = compute()
            self.known[key] = result
        return self.known[key]

    def stack_slot(self, llvm_type: ir.Type) -> ir.Value:
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(llvm_type)
        slot.align = 64 if isinstance(llvm_type, ir.VectorType) else 8
        return slot

    def call(self, name: str, returns: ir.Type, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(returns, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), operands)

    def shuffle(self, left: ir.Value, right: ir.Value, picks: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(left, right, _picks(tuple(picks)))

    def join(self, vectors: Sequence[ir.Value]) -> ir.Value:
        """A power of two of equal vectors, end to end."""
        if len(vectors) == 1:
            return vectors[0]
        left, right = self.join(vectors[: len(vectors) // 2]), self.join(vectors[len(vectors) // 2 :])
        return self.shuffle(left, right, range(2 * left.type.count))


@cache
def _picks(picks: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(ir.VectorType(INDEX, len(picks)), list(picks))


@cache
def llvm_type(dtype: np.dtype, width: int = 1) -> ir.Type:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    element = {32: ir.FloatType(), 64: ir.DoubleType()}[bits] if dtype.kind == "f" else ir.IntType(bits)
    return element if width == 1 else ir.VectorType(element, width)


def compiling() -> bool:
    return _current.get() is not None


def emitter() -> Emitter:
    current = _current.get()
    if current is None:
        raise RuntimeError("a value from inside a rule cannot be used outside it; keep it in an fq.Table")
    return current


@contextmanager
def emitting(builder: ir.IRBuilder, cuda: bool = False) -> Iterator[Emitter]:
    token = _current.set(Emitter(builder, cuda))
    try:
        yield emitter()
    finally:
        _current.reset(token)
