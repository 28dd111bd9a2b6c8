"""Asking the processor for memory before it is needed."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from fastq.compiler.jit import inline


@inline
def prefetch(array: np.ndarray, index: int) -> None:
    """A hint that `array[index]` will soon be read. It changes no result, and the index may lie outside the array.

    Only kernels for the CPU act on it.
    """


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every cache, as data

    return types.void(array, types.int64), lower


@overload(prefetch, target="cpu", jit_options={"forceinline": True, "_nrt": False})
def _compiled_prefetch(array, index):  # type: ignore[no-untyped-def]
    return lambda array, index: _prefetch(array, index)
