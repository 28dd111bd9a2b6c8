"""A function's bytecode, in the same terms for every version of Python, with its loops and its live variables."""

import dis
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# Instructions that do the work of another, or of two.
_RENAMED = {
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_CLOSURE": "LOAD_FAST",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "JUMP_FORWARD": "JUMP",
    "JUMP_BACKWARD": "JUMP",
    "JUMP_BACKWARD_NO_INTERRUPT": "JUMP",
    "POP_TOP": "POP",
    "END_FOR": "POP",
    "POP_ITER": "POP",
    "LIST_APPEND": "ADD_ITEM",
    "SET_ADD": "ADD_ITEM",
    "LIST_EXTEND": "ADD_ITEMS",
    "SET_UPDATE": "ADD_ITEMS",
    "DICT_UPDATE": "ADD_ITEMS",
    "DICT_MERGE": "ADD_ITEMS",
    **dict.fromkeys(["RESUME", "PRECALL", "NOT_TAKEN", "COPY_FREE_VARS"], "NOP"),
}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_ENDINGS = "JUMP", "RETURN_VALUE", "RAISE_VARARGS", "RERAISE"
_READS = "LOAD_FAST", "LOAD_FAST_AND_CLEAR", "DELETE_FAST", "LOAD_DEREF", "STORE_DEREF", "MAKE_CELL"


@dataclass(eq=False)
class Instruction:
    name: str
    number: int  # its raw argument
    value: Any  # what that stands for: a name, a constant, or for a jump the place of its target
    text: str
    line: int
    stack_effect: int
    place: int = 0
    jumps: bool = False


class Loop(NamedTuple):
    header: int
    end: int  # the place of its last instruction
    assigned: frozenset[str]  # the variables that it sets


class Bytecode(NamedTuple):
    instructions: list[Instruction]
    targets: frozenset[int]  # the places that a jump leads to
    loops: dict[int, Loop]  # by header
    live: list[frozenset[str]]  # at each place, the variables that may still be read
    handler_line: int | None  # of its first `try` or `with`


@lru_cache(maxsize=1024)
def decode(code: CodeType, file: str) -> Bytecode:
    """`file` keeps apart the equal code of two files, whose lines may differ."""
    instructions = _instructions(code)
    reachable = _reachable(instructions)
    jumps = [x for x in reachable if x.jumps]
    handlers = (x for x in instructions if x.name == "PUSH_EXC_INFO")
    handler_line = _first_guarded_line(code) if next(handlers, None) else None
    always_live = frozenset(code.co_varnames[:1] + code.co_freevars) if "__class__" in code.co_freevars else frozenset()
    live = [names | always_live for names in _live_variables(instructions)]  # super() reads those unseen
    return Bytecode(instructions, frozenset(x.value for x in jumps), _loops(instructions, jumps), live, handler_line)


def _instructions(code: CodeType) -> list[Instruction]:
    instructions: list[Instruction] = []
    places = {}
    line = code.co_firstlineno
    for found in dis.get_instructions(code):
        places[found.offset] = len(instructions)
        if found.opname == "EXTENDED_ARG":  # a jump to it is to the next instruction, which may head a `for`
            continue
        line = (found.positions and found.positions.lineno) or line
        name = _RENAMED.get(found.opname, found.opname).replace("_FORWARD_IF", "_IF").replace("_BACKWARD_IF", "_IF")
        if name in _PAIRS:
            parts = list(zip(_PAIRS[name], found.argval, strict=True))
        elif name == "RETURN_CONST":
            parts = [("LOAD_CONST", found.argval), ("RETURN_VALUE", None)]
        else:
            parts = [(name, code.co_consts[found.arg or 0] if name == "KW_NAMES" else found.argval)]
        jumps = found.opcode in dis.hasjrel
        effect = dis.stack_effect(found.opcode, found.arg, jump=jumps)
        for name, value in parts:
            instruction = Instruction(
                name, found.arg or 0, value, found.argrepr, line, effect, len(instructions), jumps
            )
            instructions.append(instruction)
    for instruction in instructions:
        if instruction.jumps:
            instruction.value = places[instruction.value]
    return instructions


def _first_guarded_line(code: CodeType) -> int:
    start = dis.Bytecode(code).exception_entries[0].start  # type: ignore[attr-defined]
    return next((line for _, end, line in code.co_lines() if end > start and line), code.co_firstlineno)


def _successors(instruction: Instruction) -> list[int]:
    following = [] if instruction.name in _ENDINGS else [instruction.place + 1]
    return following + [instruction.value] * instruction.jumps


def _reachable(instructions: list[Instruction]) -> list[Instruction]:
    """Without the handlers that Python adds to generators and comprehensions."""
    seen = set()
    waiting = [0]
    while waiting:
        if (place := waiting.pop()) not in seen:
            seen.add(place)
            waiting += _successors(instructions[place])
    return [instructions[place] for place in sorted(seen)]


def _loops(instructions: list[Instruction], jumps: list[Instruction]) -> dict[int, Loop]:
    """Each backward jump makes a loop. A `while` may make two that overlap, and then the first takes in the second."""
    ends = {jump.value: jump.place for jump in jumps if jump.value <= jump.place}
    loops: dict[int, Loop] = {}
    for header in sorted(ends, reverse=True):
        end = ends[header]
        for inner in reversed(loops.values()):
            end = max(end, inner.end) if inner.header <= end else end
        assigned = frozenset(x.value for x in instructions[header : end + 1] if x.name == "STORE_FAST")
        loops[header] = Loop(header, end, assigned)
    return loops


def _live_variables(instructions: list[Instruction]) -> list[frozenset[str]]:
    live = [frozenset[str]()] * (len(instructions) + 1)
    is_settled = False
    while not is_settled:  # the sets only grow
        is_settled = True
        for instruction in reversed(instructions):
            names = frozenset[str]().union(*(live[place] for place in _successors(instruction)))
            if instruction.name == "STORE_FAST":
                names -= {instruction.value}
            elif instruction.name in _READS:
                names |= {instruction.value}
            is_settled &= names == live[instruction.place]
            live[instruction.place] = names
    return live
