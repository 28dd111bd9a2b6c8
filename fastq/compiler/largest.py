"""The largest of some neighbouring entries, in a Numba kernel. LLVM would compare them one at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

WIDEST = 8  # entries of a vector


def largest(array: np.ndarray, first: int, count: int) -> float:
    """Of `array.flat[first : first + count]`. The array is contiguous, and in a kernel `count` is a constant."""
    return array.flat[first : first + count].max()


@intrinsic(prefer_literal=True)
def _largest(typing_context: Any, array: Any, first: Any, count: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        start = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        n = count.literal_value
        width = min(WIDEST, 1 << n.bit_length() - 1)
        vector = ir.VectorType(context.get_value_type(array.dtype), width)

        def load(offset: ir.Value) -> ir.Value:
            address = builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())
            return builder.load(address, align=array.dtype.bitwidth // 8)

        def larger(one: ir.Value, other: ir.Value) -> ir.Value:
            return builder.select(builder.fcmp_ordered(">", one, other), one, other)

        def part(whole: ir.Value, places: range) -> ir.Value:
            return builder.shuffle_vector(whole, whole, ir.VectorType(cgutils.int32_t, len(places))(list(places)))

        whole_number = cgutils.intp_t
        tops = cgutils.alloca_once_value(builder, load(whole_number(n - width)))  # which may overlap the one before
        with cgutils.for_range(builder, whole_number((n - 1) // width)) as loop:
            builder.store(larger(load(builder.mul(loop.index, whole_number(width))), builder.load(tops)), tops)
        top = builder.load(tops)
        while width := width // 2:
            top = larger(part(top, range(width, 2 * width)), part(top, range(width)))
        return builder.extract_element(top, cgutils.int32_t(0))

    return array.dtype(array, types.intp, count), lower


@overload(largest, prefer_literal=True, jit_options={"forceinline": True, "_nrt": False})
def _compiled_largest(array, first, count) -> Callable[..., float]:  # type: ignore[no-untyped-def]
    return lambda array, first, count: _largest(array, first, count)
