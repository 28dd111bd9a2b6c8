"""Running a function over lanes on NumPy arrays, as a compiled kernel."""

import uuid
from types import FunctionType

import numpy as np

from fastq.compiler import cast, maximum, run
from fastq.compiler.errors import error_from_alarm
from fastq.compiler.kernels import CPU, Options, new_alarm, try_compiling
from fastq.compiler.lanes import NeedsConstantError, emitter
from fastq.compiler.masks import with_idle_lanes
from fastq.compiler.values import spread
from fastq.simulate.loop import NOBODY, LaneScheduler


def uninterpreted(function):
    """The function as if it were part of fastq's loop, and not a rule."""
    return FunctionType(function.__code__, globals() | {"__name__": "fastq.simulate"}, closure=function.__closure__)


def repeat(condition, work):
    while condition():
        work()


def run_kernel(body, width, count, real="float64", **arrays):
    """Call `body(arrays, index)` in a kernel, with `index` covering range(count), `width` lanes at a time."""
    checks = {}

    def whole(arrays, first, stop):
        scheduler = LaneScheduler(first, stop)

        def for_lanes():
            rows = scheduler.rows.get()
            with_idle_lanes(rows != NOBODY, body, arrays, maximum(rows, 0))
            scheduler.rows.set(NOBODY)

        run(repeat, scheduler.fill, uninterpreted(for_lanes))
        checks.update(emitter().checks)

    options, alarm = Options(width, real), new_alarm()
    try:
        try_compiling(lambda arrays, row: body(arrays, spread(row, width)), options, arrays, np.int32(0))
    except NeedsConstantError:
        options = options._replace(copies_rows=True)
    CPU.run(whole, uuid.uuid4(), options, arrays, count, alarm)
    if alarm[0]:
        raise error_from_alarm(alarm, checks, "the test")


def on_lanes(function, *inputs, width, interpreted=False, real="float64"):
    """`function` takes a number from each input, and gives a dict of numbers. This gives a dict of arrays."""
    count, kinds = len(inputs[0]), {}

    def body(arrays, index):
        numbers = [arrays[f"in {i}"][index] for i in range(len(inputs))]
        found = run(function, *numbers) if interpreted else function(*numbers)
        for row, (name, value) in enumerate(found.items()):
            value = spread(value, width)
            kinds[name] = value.dtype
            arrays["reals" if value.dtype.kind == "f" else "wholes"][cast(index, np.int64) + row * count] = value

    out = {"reals": np.zeros(200 * count), "wholes": np.zeros(200 * count, np.int64)}
    run_kernel(body, width, count, real, **{f"in {i}": np.ascontiguousarray(x) for i, x in enumerate(inputs)}, **out)
    return {
        name: out["reals" if dtype.kind == "f" else "wholes"][row * count :][:count].astype(dtype)
        for row, (name, dtype) in enumerate(kinds.items())
    }
