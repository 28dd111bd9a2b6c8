"""Compiling a function's `if`, `for` and `while` as branches of the kernel.

Numba's front end turns the function into blocks of simple statements. They are executed here as Python would, on
lanes. Where a condition is a plain value, one side is followed; where it is a scalar of the kernel, both are. A
condition that differs among lanes has no answer, and raises `DivergentError`.
"""

import inspect
import operator
from collections import defaultdict
from collections.abc import Callable
from functools import cache, wraps
from types import CellType, FunctionType
from typing import Any, NamedTuple, TypeVar, cast

from llvmlite import ir as llvm
from numba.core import analysis, ir

from fastq.runtime.lanes import standins
from fastq.runtime.lanes.emitter import compiling, emitter, llvm_type
from fastq.runtime.lanes.slips import is_users
from fastq.runtime.lanes.values import NUMBERS, Lanes, common_dtype, identity, lower, width_of

Function = TypeVar("Function", bound=Callable[..., Any])
Scope = dict[str, Any]
RETURN = 2**62  # the label of the block that every return jumps to
MAX_BLOCKS = 5000


class Parsed(NamedTuple):
    signature: inspect.Signature
    globals: dict[str, Any]
    blocks: dict[int, ir.Block]
    live: dict[int, set[str]]  # the variables that each block, or a later one, may read
    changed_in_loop: dict[int, set[str]]  # for the first block of each loop


class Arrival(NamedTuple):
    """One way into a block: the unfinished LLVM block that leads there, and the variables on that way."""

    block: llvm.Block
    scope: Scope


def branching(function: Function) -> Function:
    """Mark a function whose control flow depends on values of the kernel."""
    parse_once = cache(lambda: _parse(function))

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return _Walk(parse_once(), False).run(arguments, keywords) if compiling() else function(*arguments, **keywords)

    return cast(Function, call)


def call_with_branches(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call a user's function as if it, and each function of theirs that it calls, were marked `@branching`."""
    if inspect.ismethod(function):
        function, arguments = function.__func__, (function.__self__, *arguments)
    function = getattr(function, "py_func", function)  # the source of a Numba function
    if inspect.isgeneratorfunction(function):  # its loop is unrolled
        return tuple(function(*map(standins.as_python, arguments), **keywords))
    if not (inspect.isfunction(function) and is_users(function.__globals__)):
        return standins.call(function, arguments, keywords)
    return _Walk(_parse(function), True).run(arguments, keywords)


def _parse(function: Callable[..., Any]) -> Parsed:
    from numba.core.compiler import run_frontend

    blocks = run_frontend(function).blocks
    graph, (uses, definitions) = analysis.compute_cfg_from_blocks(blocks), analysis.compute_use_defs(blocks)
    changed = {}
    for header, loop in graph.loops().items():
        body = [blocks[label] for label in loop.body]
        changed[header] = {statement.target.name for block in body for statement in block.find_insts(ir.Assign)}
        changed[header] |= {step.value.name for block in body for step in block.find_exprs("iternext")}
    live = analysis.compute_live_map(graph, blocks, uses, definitions) | {RETURN: {"return"}}
    return Parsed(inspect.signature(function), function.__globals__, blocks, live, changed)


def _shape(value: Any) -> Any:
    """Values of one shape can share a variable of the kernel. For any others, what follows is compiled once each."""
    if isinstance(value, tuple):
        return type(value), *(_shape(item) for item in value)
    if isinstance(value, NUMBERS):
        return Lanes
    return value if isinstance(value, str | range) else id(value)


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [number for item in value for number in _numbers(item)]
    return [value] if isinstance(value, NUMBERS) else []


class _Walk:
    """One call of one function."""

    def __init__(self, parsed: Parsed, users: bool) -> None:
        self.parsed, self.users, self.builder = parsed, users, emitter().builder
        self.waiting: dict[int, list[Arrival]] = defaultdict(list)
        self.loops: dict[int, list[Arrival]] = defaultdict(list)  # the heads of loops that have been compiled

    def run(self, arguments: tuple, keywords: dict[str, Any]) -> Any:
        bound, callers_line = self.parsed.signature.bind(*arguments, **keywords), emitter().line
        bound.apply_defaults()
        self.arguments = list(bound.arguments.values())
        self.jump(min(self.parsed.blocks), {})
        for _ in range(MAX_BLOCKS):
            if not self.waiting:
                raise TypeError("this loop never ends")
            label = min(self.waiting)  # in the order of the source, so that all ways into a block are known by then
            groups = defaultdict(list)
            for arrival in self.waiting.pop(label):
                groups[tuple((name, _shape(x)) for name, x in arrival.scope.items())].append(arrival)
            if label == RETURN:
                if len(groups) > 1:
                    raise TypeError("a function must return the same kind of value on every path")
                emitter().line = callers_line
                return self.enter(label, *groups.values())["return"]
            for arrivals in groups.values():
                self.execute(self.parsed.blocks[label], self.enter(label, arrivals))
        raise TypeError("only numbers, and tuples of them, can change from one turn of a loop to the next")

    def jump(self, label: int, scope: Scope) -> None:
        scope = {name: scope[name] for name in sorted(self.parsed.live[label]) if name in scope}
        changed = self.parsed.changed_in_loop.get(label, set())
        for head in self.loops[label]:
            if head.scope.keys() == scope.keys() and all(
                self.fits(scope[n], head.scope[n], n in changed) for n in scope
            ):
                for name in sorted(changed & scope.keys()):
                    for number, phi in zip(_numbers(scope[name]), _numbers(head.scope[name]), strict=True):
                        phi.llvm.add_incoming(lower(number, phi.dtype, phi.width), self.builder.block)
                self.builder.branch(head.block)
                return
        self.waiting[label].append(Arrival(self.builder.block, scope))

    @staticmethod
    def fits(value: Any, at_head: Any, changes: bool) -> bool:
        """Whether a loop can go round again with this value. If not, as when an int turns float, it is copied."""
        if _shape(value) != _shape(at_head):
            return False
        return all(
            (common_dtype(old, new), width_of(old, new)) == (old.dtype, old.width)
            if changes
            else identity(old) == identity(new)
            for new, old in zip(_numbers(value), _numbers(at_head), strict=True)
        )

    def enter(self, label: int, arrivals: list[Arrival]) -> Scope:
        """Join the ways into a block, and give its variables."""
        changed = self.parsed.changed_in_loop.get(label, set())
        if len(arrivals) == 1 and not changed:
            self.builder.position_at_end(arrivals[0].block)
            return arrivals[0].scope
        block = self.builder.append_basic_block()

        def merge(values: list[Any], changes: bool) -> Any:
            first = values[0]
            if isinstance(first, tuple):
                return tuple.__new__(type(first), [merge(list(items), changes) for items in zip(*values, strict=True)])
            if not isinstance(first, NUMBERS) or not (changes or len(set(map(identity, values))) > 1):
                return first
            dtype, width = common_dtype(*values), width_of(*values)
            self.builder.position_at_end(block)
            phi = self.builder.phi(llvm_type(dtype, width))
            for value, arrival in zip(values, arrivals, strict=True):
                self.builder.position_at_end(arrival.block)
                phi.add_incoming(lower(value, dtype, width), arrival.block)
            return Lanes(phi, dtype)

        scope = {name: merge([way.scope[name] for way in arrivals], name in changed) for name in arrivals[0].scope}
        for arrival in arrivals:
            self.builder.position_at_end(arrival.block)
            self.builder.branch(block)
        self.builder.position_at_end(block)
        if changed:
            self.loops[label].append(Arrival(block, dict(scope)))
        return scope

    def execute(self, block: ir.Block, scope: Scope) -> None:
        def read(variable: ir.Var) -> Any:
            if variable.name not in scope:
                raise NameError(f"{variable.name.partition('.')[0]!r} may not have a value here")
            return scope[variable.name]

        for statement in block.body:
            if self.users:
                emitter().line = statement.loc.filename, statement.loc.line
            match statement:
                case ir.Assign():
                    scope[statement.target.name] = self.evaluate(statement.value, read, scope)
                case ir.SetItem():
                    standins.set_item(read(statement.target), read(statement.index), read(statement.value))
                case ir.SetAttr():
                    setattr(read(statement.target), statement.attr, read(statement.value))
                case ir.Jump():
                    self.jump(statement.target, scope)
                case ir.Branch():
                    self.branch(standins.truth(read(statement.cond)), (statement.truebr, statement.falsebr), scope)
                case ir.Return():
                    self.jump(RETURN, {"return": read(statement.value)})
                case _:
                    raise TypeError("a rule cannot use raise, assert, with, try or del")

    def branch(self, condition: Any, labels: tuple[int, int], scope: Scope) -> None:
        if not isinstance(condition, Lanes):
            self.jump(labels[0 if condition else 1], scope)
            return
        sides = [self.builder.append_basic_block() for _ in labels]
        self.builder.cbranch(standins.scalar(condition).llvm, *sides)
        for side, label in zip(sides, labels, strict=True):
            self.builder.position_at_end(side)
            self.jump(label, scope)

    def evaluate(self, node: Any, read: Callable[[ir.Var], Any], scope: Scope) -> Any:
        match node:
            case ir.Var():
                return read(node)
            case ir.Arg():
                return self.arguments[node.index]
            case ir.Global() | ir.FreeVar() if node.value is ir.UNDEFINED:
                raise NameError(f"name {node.name!r} is not defined")
            case ir.Const() | ir.Global() | ir.FreeVar():
                return node.value
        match node.op:
            case "binop" | "inplace_binop":
                return standins.call(node.fn, (read(node.lhs), read(node.rhs)), {})
            case "unary":
                return standins.call(node.fn, (read(node.value),), {})
            case "call":
                arguments = *map(read, node.args), *(read(node.vararg) if node.vararg else ())
                keywords = {name: read(value) for name, value in node.kws}
                if self.users:
                    return call_with_branches(read(node.func), *arguments, **keywords)
                return standins.call(read(node.func), arguments, keywords)
            case "getattr":
                return getattr(read(node.value), node.attr)
            case "getitem":
                return standins.get_item(read(node.value), read(node.index))
            case "static_getitem":
                return operator.getitem(read(node.value), node.index)
            case "build_tuple" | "build_list" | "build_set":
                return tuple(map(read, node.items))
            case "make_function":
                cells = tuple(map(CellType, read(node.closure))) if node.closure else None
                return FunctionType(node.code, self.parsed.globals, None, node.defaults and read(node.defaults), cells)
            case "exhaust_iter":
                return standins.unpack(read(node.value), node.count)
            case "cast":
                return read(node.value)
            case "getiter":
                return standins.iterate(read(node.value))
            case "iternext":
                item, valid, scope[node.value.name] = read(node.value).advance()
                return item, valid
            case "pair_first" | "pair_second":
                return read(node.value)[node.op == "pair_second"]
        raise TypeError("a rule that branches cannot build a dict, set or list; use a generator or a for loop")
