"""Turning a function over lanes into a Numba kernel."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numba import config, types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from fastq.compiler.jit import kernel
from fastq.runtime.lanes.arrays import Array
from fastq.runtime.lanes.emitter import emitting
from fastq.runtime.lanes.values import Lanes

Arguments = dict[str, Any]  # flat, contiguous arrays and scalars, by name
Body = Callable[[Arguments], None]


def typed_body(body: Body, names: Sequence[str], cuda: bool) -> Callable[..., Any]:
    """The definition of a Numba intrinsic that runs `body` on a tuple of arguments."""

    def run_body(typing_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given: Arguments = {}
            for position, (name, kind) in enumerate(zip(names, arguments, strict=True)):
                value = builder.extract_value(values[0], position)
                if isinstance(kind, types.Array):
                    dtype = np.uint8 if kind.dtype == types.boolean else as_dtype(kind.dtype)  # a truth takes a byte
                    given[name] = Array(context.make_array(kind)(context, builder, value).data, dtype)
                else:
                    given[name] = Lanes(value, as_dtype(kind))
            with emitting(builder, cuda):
                body(given)
            return context.get_dummy_value()

        return types.none(arguments), generate

    return run_body


def plain_body(body: Body, names: Sequence[str]) -> Callable[[tuple], None]:
    """The same call as plain Python, for one lane."""

    def run_body(arguments: tuple) -> None:
        with np.errstate(all="ignore"):  # random streams overflow on purpose
            body(dict(zip(names, arguments, strict=True)))

    return run_body


def lane_kernel(body: Body, names: Sequence[str], variant: Hashable) -> Callable[[tuple], None]:
    """Compile `body` for the CPU. The kernel takes a tuple of the arguments in `names`.

    `variant` must tell apart all bodies that emit different code, in any process.
    """
    if config.DISABLE_JIT:
        return plain_body(body, names)
    run_body = intrinsic(typed_body(body, names, cuda=False))

    def run_lanes(arguments: tuple) -> None:
        run_body(arguments)

    return kernel(run_lanes, variant=(variant, tuple(names)), _nrt=False)
