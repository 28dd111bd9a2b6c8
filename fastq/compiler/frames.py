"""What each of Python's instructions does to the variables and stack of a function that is being compiled.

Jumps and calls are only announced here; control_flow.py carries them out.
"""

import builtins
import dis
import operator
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, MappingProxyType
from typing import Any, NamedTuple

from fastq.compiler import overloads
from fastq.compiler.bytecode import Instruction
from fastq.compiler.calls import get_attribute, plain_truth, set_attribute
from fastq.compiler.lanes import NUMBERS, Lanes, Mask
from fastq.compiler.objects import NULL, RuleIterator, cell_value, is_owned, own
from fastq.compiler.values import negation

_BINARY = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul"}
_BINARY |= {"<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor"}
_BINARY |= {f"{symbol}=": f"i{name}" for symbol, name in _BINARY.items()}
_BINARY |= {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne", "[]": "getitem"}
_UNARY: dict[str, Callable[..., Any]] = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_POSITIVE": operator.pos,
    "UNARY_INVERT": operator.invert,
    "INTRINSIC_UNARY_POSITIVE": operator.pos,
    "LIST_TO_TUPLE": tuple,
    "INTRINSIC_LIST_TO_TUPLE": tuple,
}
_REFUSALS = {
    "STORE_GLOBAL": "change a global; keep what it must remember in an fq.Table or an fq.Scalar",
    "LOAD_BUILD_CLASS": "define a class",
    "GET_YIELD_FROM_ITER": "use `yield from`; write a for loop",
    "SEND": "use `yield from`; write a for loop",
    **dict.fromkeys(["MATCH_CLASS", "MATCH_MAPPING"], "match on a class or a mapping"),
}


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any] = MappingProxyType({})
    then: Callable[[Any], None] | None = None  # takes the result, which is otherwise pushed


class Jump(NamedTuple):
    condition: Mask = True
    pops_otherwise: bool = False


def _discard(result: object) -> None:
    pass


class Frame:
    """One call of one function. Each instruction is the method of its name."""

    def __init__(self, function: FunctionType, variables: dict[str, Any]) -> None:
        self.function = function
        self.variables = variables
        self.stack: list[Any] = []

    def execute(self, op: Instruction) -> Call | Jump | None:
        unary = _UNARY.get(op.text if op.name == "CALL_INTRINSIC_1" else op.name)
        if unary:
            return Call(unary, (self.stack.pop(),))
        method = getattr(self, "_" + op.name.lower(), None)
        if method is None:
            raise TypeError("a rule cannot " + _REFUSALS.get(op.name, f"use this part of Python ({op.name})"))
        return method(op)

    def _take(self, count: int) -> list[Any]:
        taken = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return taken

    def _push_all(self, items: tuple[object, ...]) -> None:
        self.stack += reversed(items)

    def _pad(self, op: Instruction) -> None:
        """For instructions that push an empty slot beside their result, in some cases or versions."""
        self.stack += [NULL] * op.stack_effect

    # The stack, and variables

    def _nop(self, op: Instruction) -> None:
        pass

    def _pop(self, op: Instruction) -> None:
        self._take(-op.stack_effect)

    _push_null = _pad

    def _copy(self, op: Instruction) -> None:
        self.stack.append(self.stack[-op.number])

    def _swap(self, op: Instruction) -> None:
        self.stack[-1], self.stack[-op.number] = self.stack[-op.number], self.stack[-1]

    def _load_const(self, op: Instruction) -> None:
        self.stack.append(op.value)

    def _load_common_constant(self, op: Instruction) -> None:
        self.stack.append(dis._common_constants[op.number])  # type: ignore[attr-defined]

    def _load_assertion_error(self, op: Instruction) -> None:
        self.stack.append(AssertionError)

    def _push_variable(self, name: str, value: object) -> None:
        if value is NULL:
            raise UnboundLocalError(f"the variable {name!r} has no value here")
        self.stack.append(value)

    def _load_fast(self, op: Instruction) -> None:
        self._push_variable(op.value, self.variables.get(op.value, NULL))

    def _load_fast_and_clear(self, op: Instruction) -> None:
        self.stack.append(self.variables.pop(op.value, NULL))

    def _store_fast(self, op: Instruction) -> None:
        self.variables[op.value] = self.stack.pop()

    def _delete_fast(self, op: Instruction) -> None:
        self.variables[op.value] = NULL

    def _make_cell(self, op: Instruction) -> None:
        self.variables[op.value] = own(CellType(self.variables.get(op.value, NULL)))

    def _load_deref(self, op: Instruction) -> None:
        self._push_variable(op.value, cell_value(self.variables[op.value]))

    def _store_deref(self, op: Instruction) -> None:
        if not is_owned(self.variables[op.value]):
            raise TypeError(f"a rule cannot change {op.value!r}, which outlives it; use an fq.Table or an fq.Scalar")
        self.variables[op.value].cell_contents = self.stack.pop()

    def _load_global(self, op: Instruction) -> None:
        value = self.function.__globals__.get(op.value, vars(builtins).get(op.value, NULL))
        if value is NULL:
            raise NameError(f"name {op.value!r} is not defined")
        self.stack += [NULL] * (op.stack_effect - 1) + [value]

    def _import_name(self, op: Instruction) -> None:
        level, names = self._take(2)
        self.stack.append(__import__(op.value, self.function.__globals__, None, names, level))

    def _import_from(self, op: Instruction) -> None:
        self.stack.append(getattr(self.stack[-1], op.value))

    # Attributes, items and operators

    def _load_attr(self, op: Instruction) -> Call:
        owner = self.stack.pop()
        self._pad(op)
        return Call(*get_attribute(owner, op.value))

    _load_method = _load_attr

    def _load_super_attr(self, op: Instruction) -> Call:
        _, owner, instance = self._take(3)
        self.stack += [NULL] * (op.number & 1)
        return Call(*get_attribute(super(owner, instance), op.value))

    def _store_attr(self, op: Instruction) -> None:
        value, owner = self._take(2)
        set_attribute(owner, op.value, value)

    def _binary_op(self, op: Instruction) -> Call:
        symbol = op.value if op.name == "COMPARE_OP" else op.text
        return Call(getattr(operator, f"__{_BINARY[symbol]}__"), tuple(self._take(2)))

    _compare_op = _binary_op

    def _binary_subscr(self, op: Instruction) -> Call:
        return Call(operator.getitem, tuple(self._take(2)))

    def _binary_slice(self, op: Instruction) -> Call:
        container, start, stop = self._take(3)
        return Call(operator.getitem, (container, slice(start, stop)))

    def _store_subscr(self, op: Instruction) -> Call:
        value, container, index = self._take(3)
        return Call(operator.setitem, (container, index, value), then=_discard)

    def _store_slice(self, op: Instruction) -> Call:
        value, container, start, stop = self._take(4)
        return Call(operator.setitem, (container, slice(start, stop), value), then=_discard)

    def _delete_subscr(self, op: Instruction) -> Call:
        return Call(operator.delitem, tuple(self._take(2)), then=_discard)

    def _contains_op(self, op: Instruction) -> Call:
        item, container = self._take(2)
        then = (lambda found: self.stack.append(negation(found))) if op.number else None
        return Call(operator.contains, (container, item), then=then)

    def _is_op(self, op: Instruction) -> None:
        first, second = self._take(2)
        if isinstance(first, NUMBERS) and isinstance(second, NUMBERS) and Lanes in (type(first), type(second)):
            raise TypeError("a rule cannot use `is` on a number or a truth; use ==, or the truth itself")
        self.stack.append((first is second) != bool(op.number))

    def _to_bool(self, op: Instruction) -> None:
        self.stack.append(plain_truth(self.stack.pop()))

    def _unary_not(self, op: Instruction) -> None:
        self.stack.append(negation(plain_truth(self.stack.pop())))

    def _get_len(self, op: Instruction) -> Call:
        return Call(len, (self.stack[-1],))

    def _match_sequence(self, op: Instruction) -> None:
        self.stack.append(isinstance(self.stack[-1], tuple | list | range))

    # Containers and text

    def _build_tuple(self, op: Instruction) -> None:
        self.stack.append(tuple(self._take(op.number)))

    def _build_list(self, op: Instruction) -> None:
        self.stack.append(own(self._take(op.number)))

    def _build_set(self, op: Instruction) -> None:
        self.stack.append(own(set(self._take(op.number))))

    def _build_map(self, op: Instruction) -> None:
        items = self._take(2 * op.number)
        self.stack.append(own(dict(zip(items[::2], items[1::2], strict=True))))

    def _build_const_key_map(self, op: Instruction) -> None:
        *values, keys = self._take(op.number + 1)
        self.stack.append(own(dict(zip(keys, values, strict=True))))

    def _build_slice(self, op: Instruction) -> None:
        self.stack.append(slice(*self._take(op.number)))

    def _add_item(self, op: Instruction) -> None:
        item = self.stack.pop()
        container = self.stack[-op.number]
        (container.append if isinstance(container, list) else container.add)(item)

    def _add_items(self, op: Instruction) -> Call:
        items = self.stack.pop()
        container = self.stack[-op.number]
        return Call(container.extend if isinstance(container, list) else container.update, (items,), then=_discard)

    def _map_add(self, op: Instruction) -> None:
        key, value = self._take(2)
        self.stack[-op.number][key] = value

    def _unpack_sequence(self, op: Instruction) -> Call:
        return Call(overloads.unpack, (self.stack.pop(), op.number, None), then=self._push_all)

    def _unpack_ex(self, op: Instruction) -> Call:
        after, before = divmod(op.number, 256)
        return Call(overloads.unpack, (self.stack.pop(), before, after), then=self._push_all)

    def _format_value(self, op: Instruction) -> Call:
        value, *specification = self._take(1 - op.stack_effect)
        convert = (None, str, repr, ascii)[op.number & 3] if op.name == "FORMAT_VALUE" else None
        return Call(format, (convert(value) if convert else value, *specification))

    _format_simple = _format_with_spec = _format_value

    def _convert_value(self, op: Instruction) -> Call:
        return Call(op.value, (self.stack.pop(),))

    def _build_string(self, op: Instruction) -> None:
        self.stack.append("".join(self._take(op.number)))

    # Functions

    def _make_function(self, op: Instruction) -> None:
        code = self.stack.pop()
        parts = {flag: self.stack.pop() for flag in (8, 4, 2, 1) if op.number & flag}
        closure = parts.get(8, tuple(CellType() for _ in code.co_freevars))
        function = own(FunctionType(code, self.function.__globals__, None, parts.get(1), closure))
        function.__kwdefaults__ = parts.get(2)
        self.stack.append(function)

    def _set_function_attribute(self, op: Instruction) -> None:
        value, old = self._take(2)
        parts = {8: old.__closure__, 2: old.__kwdefaults__, 1: old.__defaults__, op.number: value}
        function = own(FunctionType(old.__code__, old.__globals__, None, parts[1], parts[8]))
        function.__kwdefaults__ = parts[2]
        self.stack.append(function)

    def _kw_names(self, op: Instruction) -> None:
        self.variables[".keywords"] = op.value

    def _call(self, op: Instruction) -> Call:
        names = self.stack.pop() if op.name == "CALL_KW" else self.variables.pop(".keywords", ())
        function, *arguments = (x for x in self._take(op.number + 2) if x is not NULL)
        if function is super and not arguments:
            instance = self.variables[self.function.__code__.co_varnames[0]]
            instance = cell_value(instance) if isinstance(instance, CellType) else instance
            arguments = [cell_value(self.variables["__class__"]), instance]
        positional = len(arguments) - len(names)
        return Call(function, tuple(arguments[:positional]), dict(zip(names, arguments[positional:], strict=True)))

    _call_kw = _call

    def _call_function_ex(self, op: Instruction) -> Call:
        function, arguments, *keywords = (x for x in self._take(1 - op.stack_effect) if x is not NULL)
        if not isinstance(arguments, tuple):
            return Call(overloads.call_with_items, (function, arguments, keywords[0] if keywords else {}))
        return Call(function, arguments, *keywords)

    def _return_generator(self, op: Instruction) -> None:
        self.stack.append(None)

    def _raise_varargs(self, op: Instruction) -> None:
        raise self._take(op.number)[0] if op.number else TypeError("a rule has no exception to raise again")

    # Jumps

    def _get_iter(self, op: Instruction) -> Call:
        def push(iterator: RuleIterator) -> None:
            self.stack.append(iterator)
            self._pad(op)

        return Call(iter, (self.stack.pop(),), then=push)

    def iterator(self) -> RuleIterator:
        """That of the loop whose next turn is about to begin."""
        return self.stack[-2] if self.stack[-1] is NULL else self.stack[-1]

    def leave_loop(self, op: Instruction) -> None:
        self._take(max(0, -op.stack_effect))
        self._pad(op)

    def _jump(self, op: Instruction) -> Jump:
        return Jump()

    def _pop_jump_if_true(self, op: Instruction) -> Jump:
        return Jump(plain_truth(self.stack.pop()))

    def _pop_jump_if_false(self, op: Instruction) -> Jump:
        return Jump(negation(plain_truth(self.stack.pop())))

    def _pop_jump_if_none(self, op: Instruction) -> Jump:
        return Jump(self.stack.pop() is None)

    def _pop_jump_if_not_none(self, op: Instruction) -> Jump:
        return Jump(self.stack.pop() is not None)

    def _jump_if_true_or_pop(self, op: Instruction) -> Jump:
        return Jump(plain_truth(self.stack[-1]), pops_otherwise=True)

    def _jump_if_false_or_pop(self, op: Instruction) -> Jump:
        return Jump(negation(plain_truth(self.stack[-1])), pops_otherwise=True)
