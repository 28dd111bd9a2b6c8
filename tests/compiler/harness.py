"""Running a function over lanes on NumPy arrays, as a compiled kernel."""

import numpy as np
from numba.extending import intrinsic

from fastq.compiler.jit import kernel
from fastq.runtime.lanes import Variables, branching, by_lane, cast, spread
from fastq.runtime.lanes.kernels import typed_body


def lane_numbers(width):
    """0, 1, 2, ... across the lanes."""
    counter = Variables(next=np.int32(0))

    def number(_):
        counter.next += 1
        return (counter.next - 1,)

    return by_lane(number, spread(np.int32(0), width))[0]


def run_kernel(body, width, count, **arrays):
    """Call `body(given, index)` in a kernel, with `index` covering range(count), `width` lanes at a time."""

    @branching
    def whole(given):
        lanes = lane_numbers(width)
        for first in range(0, count, width):
            body(given, lanes + cast(first, np.int32))

    assert count % width == 0
    run_body = intrinsic(typed_body(whole, tuple(arrays), cuda=False))
    kernel(lambda arguments: run_body(arguments), cache=False, _nrt=False)(tuple(arrays.values()))


def on_lanes(function, *inputs, width):
    """`function` takes a number from each input, and gives a dict of numbers. This gives a dict of arrays."""
    count, kinds = len(inputs[0]), {}
    padded = -(-count // width) * width

    def body(given, index):
        for row, (name, value) in enumerate(function(*(given[f"in {i}"][index] for i in range(len(inputs)))).items()):
            kinds[name] = dtype = np.dtype(value.dtype)
            given["real" if dtype.kind == "f" else "whole"][index + row * padded] = value

    out = {"real": np.zeros(200 * padded), "whole": np.zeros(200 * padded, np.int64)}
    run_kernel(body, width, padded, **{f"in {i}": np.resize(x, padded) for i, x in enumerate(inputs)}, **out)
    return {
        name: out["real" if dtype.kind == "f" else "whole"][row * padded :][:count].astype(dtype)
        for row, (name, dtype) in enumerate(kinds.items())
    }
