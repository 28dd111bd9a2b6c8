"""Code that only some lanes take: under a mask, or for one lane at a time. And variables, which honour both."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from fastq.compiler.lanes import BOOL, INT32, NUMBERS, Lanes, Mask, Number, compiling, emitter, llvm_type
from fastq.compiler.values import any_lane, both, cast, filler, lower, mask_bits, spread, where, width_of

WORTH_SKIPPING = 100  # instructions, from which a test whether any lane takes them costs less than it saves
Parameters = ParamSpec("Parameters")
Results = TypeVar("Results")


def branching(function: Callable[Parameters, Results]) -> Callable[Parameters, Results]:
    """Mark a function of fastq whose `if`, `for` or `while` depends on the run. A rule needs no mark."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (
            emitter().interpret(function, *arguments, **keywords) if compiling() else function(*arguments, **keywords)
        )

    call.branches = function.is_interpreted = True  # type: ignore[attr-defined]
    return call


def active_lanes(among: Mask = True) -> Mask:
    """The lanes that hold an agent and take the code being emitted."""
    return both(both(emitter().mask, emitter().busy), among) if compiling() else among


def any_active(among: Mask) -> Mask:
    return any_lane(active_lanes(among))


@contextmanager
def only_where(mask: Mask) -> Iterator[None]:
    """The code in this block has its effects only in these lanes. It is skipped if it is long and no lane takes it."""
    if not isinstance(mask, Lanes):
        yield
        return
    code = emitter()
    is_shared = mask.width == 1
    narrowed = code.mask if is_shared else both(code.mask, mask)
    before = code.builder.block
    cost = code.cost
    first = code.new_block()
    with code.new_region(mask=narrowed) as region:
        region.condition = mask
        yield
    last = code.builder.block
    if not is_shared and (region.is_never_skipped or code.cost - cost < WORTH_SKIPPING):
        ir.IRBuilder(before).branch(first)
        code.region.known |= region.known
        for action in region.if_never_skipped:
            action()
        return

    meeting = code.next_block()
    after = code.next_block()
    code.builder.position_at_end(before)
    code.builder.cbranch(lower(mask if is_shared else any_active(mask), BOOL, 1), first, meeting)
    code.builder.position_at_end(after)

    def export(value: Lanes) -> ir.Value:
        phi = new_phi(meeting, value._llvm.type)
        phi.add_incoming(value._llvm, last)
        phi.add_incoming(filler(value, value._width), before)
        return phi

    region.export = export


def new_phi(block: ir.Block, kind: ir.Type) -> ir.PhiInstr:
    builder = ir.IRBuilder()
    builder.position_at_start(block)
    return builder.phi(kind)


def with_idle_lanes(busy: Mask, function: Callable[..., Results], *arguments: object) -> Results:
    """Call `function` with the other lanes idle. They compute, but write no memory and keep no loop going."""
    if not compiling() or emitter().width == 1:
        return function(*arguments)
    emitter().busy = busy
    try:
        return function(*arguments)
    finally:
        emitter().busy = True


def by_lane(function: Callable[[], Results], only: Mask = True) -> Results:
    """Call `function` for each active lane in turn. It sees that lane's share of every number from outside.

    It may return a number or a tuple of numbers, which are put together as lanes again.
    """
    if not compiling():
        return function() if only else None  # type: ignore[return-value]
    code = emitter()
    if code.width == 1 or code.region.lane_loop:
        with only_where(only):
            return function()
    return _LaneLoop(mask_bits(spread(active_lanes(only), code.width))).run(function)


class _LaneLoop:
    """A loop over the lanes whose bit is set. Vectors from outside reach it through the stack."""

    def __init__(self, bits: Lanes) -> None:
        self.code = emitter()
        self.bits = bits.llvm
        self.spilled: dict[int, ir.Value] = {}
        self.copied: dict[Variable, ir.Value] = {}
        self.setup = ir.IRBuilder(self.code.next_block())

    def run(self, function: Callable[[], Any]) -> Any:
        code = self.code
        builder = self.code.builder
        test = code.new_block()
        left = builder.phi(self.bits.type)
        left.add_incoming(self.bits, self.setup.block)
        body = code.new_block()
        code.lane = builder.cttz(left, ir.IntType(1)(1))
        code.this_lane_of = self._share_of
        code.lane_copy_of = self._copy_of
        busy = code.busy
        code.busy = True
        try:
            with code.new_region(repeats=True, mask=True) as region:
                region.lane_loop = region
                region.export = refuse_export
                returned = function()
                results = [self._collect(x) for x in (returned if isinstance(returned, tuple) else (returned,))]
        finally:
            code.busy = busy
        left.add_incoming(builder.and_(left, builder.sub(left, left.type(1))), builder.block)
        builder.branch(test)
        self.setup.branch(test)
        after = code.new_block()
        testing = ir.IRBuilder(test)
        testing.cbranch(testing.icmp_unsigned("!=", left, left.type(0)), body, after)

        code.cost += WORTH_SKIPPING
        for variable, copy in self.copied.items():
            variable.overwrite(Lanes(builder.load(copy), variable.dtype))
        gathered = tuple(result() for result in results)
        return gathered if isinstance(returned, tuple) else gathered[0]

    def _spill(self, vector: ir.Value) -> ir.Value:
        if vector.type.element == llvm_type(BOOL):  # a vector of truths has no address for each
            vector = self.setup.zext(vector, llvm_type(INT32, vector.type.count))
        slot = self.code.stack_slot(vector.type)
        self.setup.store(vector, slot)
        return slot

    def _share_of(self, vector: Lanes) -> ir.Value:
        if vector.key not in self.spilled:
            self.spilled[vector.key] = self._spill(vector._llvm)
        number = self.code.builder.load(_this_lane(self.spilled[vector.key]))
        return self.code.builder.trunc(number, llvm_type(BOOL)) if vector.dtype == BOOL else number

    def _copy_of(self, variable: "Variable") -> ir.Value:
        """Indexing the variable itself would keep it out of registers in the rest of the kernel."""
        if variable not in self.copied:
            self.copied[variable] = self._spill(self.setup.load(variable.slot))
        return _this_lane(self.copied[variable])

    def _collect(self, result: object) -> Callable[[], object]:
        """Store one lane's result. The function that is returned loads all of them, after the loop."""
        if not isinstance(result, Lanes):
            if not (result is None or isinstance(result, NUMBERS)):
                raise TypeError("a function that runs one agent at a time may return only numbers")
            return lambda: result
        stored = cast(result, INT32) if result.dtype == BOOL else result
        slot = self._spill(filler(stored, self.code.width))
        self.code.builder.store(stored.llvm, _this_lane(slot))
        return lambda: cast(Lanes(self.code.builder.load(slot), stored.dtype, (stored.low, stored.high)), result.dtype)


def _this_lane(slot: ir.Value) -> ir.Value:
    builder = emitter().builder
    return builder.gep(builder.bitcast(slot, slot.type.pointee.element.as_pointer()), [emitter().lane])


def refuse_export(value: Lanes) -> ir.Value:
    raise TypeError("only numbers, rows, tables and containers of them can be carried out of this loop or function")


class Variable:
    """A number that may be changed inside branches and loops. It keeps the type and width that it starts with."""

    def __init__(self, initial: Number | None, dtype: DTypeLike, name: str = "") -> None:
        """Without an initial value, as in a trial, it holds anything."""
        self.dtype = np.dtype(dtype)
        self.width = emitter().width if initial is None else width_of(initial)
        self.version = 0
        self.times_read = 0
        if compiling():
            self.slot = emitter().stack_slot(llvm_type(self.dtype, self.width), name)
        if initial is not None:
            self.overwrite(initial)

    def _address(self) -> tuple[ir.Value, int]:
        code = emitter()
        if self.width > 1 and code.region.lane_loop:
            return code.lane_copy_of(self), 1  # type: ignore[misc]
        return self.slot, self.width

    def get(self) -> Lanes:
        if not compiling():
            return self.value
        code = emitter()
        self.times_read += 1
        return code.once((self, self.version), lambda: Lanes(code.builder.load(self._address()[0]), self.dtype), True)

    def set(self, value: Number) -> None:
        """In the lanes that take this code."""
        if compiling() and emitter().mask is not True:
            value = where(emitter().mask, cast(value, self.dtype), self.get())
        self.overwrite(value)

    def overwrite(self, value: Number) -> None:
        if not compiling():
            self.value = cast(value, self.dtype)
            return
        address, width = self._address()
        stored = Lanes(lower(value, self.dtype, width), self.dtype)
        emitter().builder.store(stored.llvm, address)
        self.version += 1
        emitter().region.known[self, self.version] = stored


class Variables:
    """Several variables, read and set as attributes or by name."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        vars(self)["variables"] = variables

    def __getitem__(self, name: str) -> Lanes:
        return self.variables[name].get()

    def __setitem__(self, name: str, value: Number) -> None:
        self.variables[name].set(value)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("variables", ()):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Number) -> None:
        self[name] = value


class UnknownVariables(dict[str, Variable]):
    """For a trial: variables of these types, each made when it is first used."""

    def __init__(self, fields: Mapping[str, DTypeLike]) -> None:
        self.fields = fields

    def __contains__(self, name: object) -> bool:
        return name in self.fields or super().__contains__(name)

    def __missing__(self, name: str) -> Variable:
        return self.setdefault(name, Variable(None, self.fields[name], name))
