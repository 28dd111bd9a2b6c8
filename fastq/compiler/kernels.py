"""Turning a function over lanes into a Numba kernel, and running it on a device.

A kernel takes one nest of named tuples and dicts. In it, arrays and NumPy's scalars are passed as the kernel runs.
Anything else, such as a Python int, a string or None, is compiled in.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from fastq.compiler.arrays import Array
from fastq.compiler.control_flow import run
from fastq.compiler.errors import ALARM_SIZE, INTERRUPTED, Check, error_from_alarm
from fastq.compiler.jit import kernel, optimise_once, without_collecting
from fastq.compiler.lanes import INT64, Emitter, Lanes, emitting, llvm_type
from fastq.runtime.memory import memory_limit
from fastq.runtime.threads import interruptibly

Nest = TypeVar("Nest")
MOST_KERNELS = 256  # that a device keeps at hand


class Options(NamedTuple):
    """How a kernel is compiled."""

    width: int = 1
    real: str = "float64"  # what Python's `float` stands for
    copies_rows: bool = False  # see rows.py


def _outline(nest: object, leaves: list[Any]) -> Hashable:
    """What is compiled in. The rest is appended to `leaves`."""
    if isinstance(nest, tuple):
        return type(nest), tuple([_outline(part, leaves) for part in nest])
    if isinstance(nest, dict):
        return tuple(nest), tuple([_outline(part, leaves) for part in nest.values()])
    if hasattr(nest, "dtype"):
        leaves.append(nest)
        return ...
    return nest


def _filled(outline: Any, leaves: Iterator[object]) -> Any:
    if not isinstance(outline, tuple):
        return next(leaves) if outline is ... else outline
    kind, parts = outline
    items = [_filled(part, leaves) for part in parts]
    return dict(zip(kind, items, strict=True)) if isinstance(kind, tuple) else tuple.__new__(kind, items)


def map_leaves(function: Callable[[Any], object], nest: Nest) -> Nest:
    leaves: list[object] = []
    return _filled(_outline(nest, leaves), map(function, leaves))


def _emit(
    code: Emitter, options: Options, body: Callable[..., None], outline: Hashable, leaves: Iterator[object]
) -> None:
    code.copies_rows = options.copies_rows
    # Constants follow IEEE in silence, as lanes do.
    with emitting(code), without_collecting(), np.errstate(all="ignore"):
        code.alarm = next(leaves).pointer  # type: ignore[attr-defined]
        body(*_filled(outline, leaves))


class Trial(NamedTuple):
    """What compiling some code shows of it."""

    fingerprint: str  # of the instructions that it emits
    checks: Mapping[int, Check]
    can_loop: bool  # perhaps for ever
    cost: int  # roughly, its vector instructions


def try_compiling(body: Callable[..., None], options: Options, *arguments: object) -> Trial:
    """Emit the instructions of `body(*arguments)`, and no machine code. Only the types of the arguments matter."""
    leaves: list[Any] = [np.zeros(0, INT64)]
    outline = _outline(arguments, leaves)
    kinds = [llvm_type(x.dtype).as_pointer() if np.ndim(x) else llvm_type(x.dtype) for x in leaves]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), kinds), "trial")
    code = Emitter(ir.IRBuilder(function.append_basic_block()), options.width, options.real, False, run)
    code.is_trial = True
    values = ((Array if np.ndim(x) else Lanes)(value, x.dtype) for x, value in zip(leaves, function.args, strict=True))
    _emit(code, options, body, outline, values)
    return Trial(hashlib.sha256(str(function.module).encode()).hexdigest(), code.checks, code.can_loop, code.cost)


def checks_in(body: Callable[..., None], options: Options, arguments: object) -> Mapping[int, Check]:
    """Those of a kernel that `Device.run` has run, which are wanted only once one of them has failed."""
    return try_compiling(body, options, arguments, np.int32(0), np.int32(0)).checks


def typed_body(body: Callable[..., None], options: Options, outline: Hashable, cuda: bool) -> Callable[..., Any]:
    """The definition of a Numba intrinsic that runs `body` on a tuple of leaves, the alarm first."""

    def run_body(typing_context: Any, leaves: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> Any:
            def leaf(place: int, kind: Any) -> Array | Lanes:
                value = builder.extract_value(values[0], place)
                if not isinstance(kind, types.Array):
                    return Lanes(value, as_dtype(kind))
                dtype = np.uint8 if kind.dtype == types.boolean else as_dtype(kind.dtype)  # a truth takes a byte
                return Array(context.make_array(kind)(context, builder, value).data, dtype)

            if not cuda:
                optimise_once(context)
            code = Emitter(builder, options.width, options.real, cuda, run)
            _emit(code, options, body, outline, map(leaf, range(len(leaves)), leaves))
            return context.get_dummy_value()

        return types.none(leaves), generate

    return run_body


def plain_body(body: Callable[..., None], outline: Hashable) -> Callable[[tuple[object, ...]], None]:
    """The same call as plain Python, for one lane."""

    def run_body(leaves: tuple[object, ...]) -> None:
        with np.errstate(all="ignore"):  # random streams overflow on purpose
            body(*_filled(outline, iter(leaves[1:])))

    return run_body


def new_alarm() -> np.ndarray:
    return np.zeros(ALARM_SIZE, INT64)


class Device:
    """The CPU, whose memory is the host's. One call of a kernel takes all its items, on the calling thread."""

    name = "cpu"

    def __init__(self) -> None:
        self._kernels: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.Lock()
        self._no_alarm = new_alarm()

    def free_bytes(self) -> float:
        return memory_limit()

    def put(self, nest: Any) -> Any:
        """Flat arrays and scalars, as kernels here take them."""
        return nest

    def put_rows(self, rows: np.ndarray, which: np.ndarray) -> Any:
        """`rows[which]` as a flat array, which a GPU makes without the host's holding it."""
        return rows[which].reshape(-1)

    def fetch(self, held: Any, into: np.ndarray) -> None:
        """Bring an array that was `put` up to date."""

    def interrupt(self, alarm: Any) -> None:
        """End the loops of the rules that are running with this alarm."""
        alarm[0] = alarm[0] or INTERRUPTED

    def run(
        self,
        body: Callable[[Any, Lanes, Lanes], None],
        variant: Hashable,
        options: Options,
        arguments: object,
        n_items: int,
        alarm: Any = None,
    ) -> None:
        """Call `body(arguments, first, stop)` on ranges of items that together make range(n_items).

        With the rest, `variant` must tell apart all bodies that emit different code, in any process.
        """
        leaves = [self.put(self._no_alarm) if alarm is None else alarm]
        outline = _outline((arguments, np.int32(0), np.int32(n_items)), leaves)
        key = variant, options, outline
        with self._lock:
            self._kernels[key] = compiled = self._kernels.pop(key, None) or self._compile(body, options, outline, key)
            if len(self._kernels) > MOST_KERNELS:
                self._kernels.popitem(last=False)
        self._launch(compiled, tuple(leaves), n_items)

    def _compile(self, body: Callable[..., None], options: Options, outline: Hashable, key: Hashable) -> Any:
        if config.DISABLE_JIT:
            return plain_body(body, outline)
        run_body = intrinsic(typed_body(body, options, outline, cuda=False))

        def run_lanes(leaves: tuple[object, ...]) -> None:
            run_body(leaves)

        return kernel(run_lanes, variant=key, _nrt=False)

    def _launch(self, compiled: Any, leaves: tuple[object, ...], n_items: int) -> None:
        compiled(leaves)


CPU = Device()
IS_COMPILING = not config.DISABLE_JIT


def run_checked(
    body: Callable[..., None],
    variant: Hashable,
    options: Options,
    arguments: object,
    n_items: int,
    owner: object,
    can_loop: bool,
) -> None:
    """`CPU.run`, for a body that calls the rules of `owner`. A failed check raises, and Ctrl-C ends a loop."""
    alarm = new_alarm()
    try:
        interruptibly(lambda: CPU.run(body, variant, options, arguments, n_items, alarm), can_loop)
    except KeyboardInterrupt:
        CPU.interrupt(alarm)
        raise
    if alarm[0]:
        raise error_from_alarm(alarm, checks_in(body, options, arguments), type(owner).__name__)
