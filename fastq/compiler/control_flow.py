"""Compiling a Python function by interpreting its bytecode on lanes.

A condition that is a plain value is followed, as Python would. One that is known only as the kernel runs parts the
lanes into two paths, each with a mask. The path that is furthest behind goes first, so that paths meet again as soon as
they can. A short `for` over a known length is unrolled; any other loop runs for as long as some lane is still in it.
"""

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial, wraps
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

from fastq.compiler import calls, origins
from fastq.compiler.bytecode import Instruction, Loop, decode
from fastq.compiler.errors import fail
from fastq.compiler.frames import Call, Frame, Jump
from fastq.compiler.lanes import Lanes, Line, Mask, NeedsConstantError, compiling, emitter
from fastq.compiler.masks import by_lane
from fastq.compiler.objects import EXHAUSTED, NULL, Generator, RangeIterator, Snapshot, own
from fastq.compiler.paths import Attempt, Kind, Path, RolledLoop, joined, under_its_mask
from fastq.compiler.values import key_of, negation

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

RETURNED = 2**62  # the place of a path that has returned
SHORT_LOOP, SHORT_CODE = 16, 2500  # the turns, and instructions, up to which a `for` is unrolled
MOST_COPIES = 1024  # of the body of a loop that cannot be rolled, as it changes a list's length
MOST_UNCERTAIN_COPIES = 40  # where lanes may leave it at any turn
MOST_DEPTH = 48
# Python raises these only if it gets there, so they wait for the kernel to get there. Any other is a mistake in itself.
RUN_TIME_ERRORS = LookupError, ArithmeticError, ValueError, AssertionError, UnboundLocalError, StopIteration


def one_at_a_time(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Run `function`, a part of a rule, for one agent after another, with the same result.

    That is quicker for long work that few agents need at the same step. It may return a number or a tuple of numbers.

    >>> class Forgetful(fq.QLearning):
    ...     def end_episode(self, q, episode):
    ...         self.shrink(q)
    ...
    ...     @fq.one_at_a_time
    ...     def shrink(self, q):
    ...         for state in range(q.n_states):
    ...             q[state] *= 0.99
    >>> result = fq.train(fq.envs.random_walk(), Forgetful(), episodes=5)
    """

    @wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not compiling():
            return function(*arguments, **keywords)
        before = Snapshot((function, arguments, tuple(keywords.values())))

        def for_one_agent() -> object:
            returned = run(function, *arguments, **keywords)
            after = Snapshot((function, arguments, tuple(keywords.values())))
            if (after.shape, list(map(key_of, after.numbers))) != (before.shape, list(map(key_of, before.numbers))):
                raise TypeError("a function that runs one agent at a time cannot change its caller's lists")
            return returned

        return by_lane(for_one_agent)

    return call


def run(function: Callable[..., Returned], *arguments: Any, **keywords: Any) -> Returned:
    """Call a rule, or any other function, from code that is not interpreted."""
    return run_and_check(lambda returned: returned, function, *arguments, **keywords)


def run_and_check(
    check: Callable[[Any], Returned], function: Callable[..., Any], *arguments: Any, **keywords: Any
) -> Returned:
    """`check(function(...))`, with the check made at the line of each `return`."""
    if not compiling():
        return check(function(*arguments, **keywords))
    value = _start(Call(function, arguments, keywords))
    if not isinstance(value, _Interpreter):
        return check(value)
    value.check = check
    paths = value.run()
    if not paths:
        raise ValueError("this raises on every path")
    if len(paths) > 1:
        raise TypeError("this must return the same kind of value on every path")
    return paths[0].state.restore()[1]


def _result(value: object, mask: Mask = True) -> Path:
    return Path(RETURNED, mask, Snapshot(((), value)))


def _start(call: Call) -> object:
    """The result of a call, or an interpreter that will work it out."""
    function, arguments, keywords = calls.resolve(call.function, call.arguments, call.keywords)
    if function is run:  # as below, a rule's function was handed to one of ours, and has come back
        return _start(Call(arguments[0], arguments[1:], keywords))
    if not origins.is_interpreted(function):
        if origins.is_ours(function) and function.__module__ != calls.__name__:  # it may call what it is given
            arguments = tuple(partial(run, x) if origins.is_interpreted(x) else x for x in arguments)
        return calls.call_natively(function, arguments, keywords)
    assert isinstance(function, FunctionType)
    variables = _bind(function, arguments, keywords)
    if function.__code__.co_flags & inspect.CO_GENERATOR:
        return own(Generator(function, tuple(variables.items())))
    return _Interpreter(function, variables, tuple(variables.values()))


def _bind(function: FunctionType, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> dict[str, object]:
    code = function.__code__
    is_fancy = code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if is_fancy or keywords or len(arguments) != code.co_argcount:
        try:
            bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{function.__name__}(): {error}") from None
        bound.apply_defaults()
        variables = dict(bound.arguments)
        if code.co_flags & inspect.CO_VARKEYWORDS:
            own(list(variables.values())[-1])
    else:
        variables = dict(zip(code.co_varnames, arguments, strict=False))
    return variables | dict(zip(code.co_freevars, function.__closure__ or (), strict=True))


class _Interpreter:
    """One call of one function."""

    def __init__(self, function: FunctionType, variables: dict[str, object], reachable: tuple[object, ...]) -> None:
        self.frame = Frame(function, variables)
        self.bytecode = decode(function.__code__, function.__code__.co_filename)
        self.shared = tuple(Snapshot(reachable).objects)  # the caller sees what becomes of these
        self.is_users = origins.is_users(function)
        self.generator: Generator | None = None
        self.start = 0
        self.check: Callable[[Any], object] = lambda returned: returned
        self.uncertain_loops: set[int] = set()  # whose iterator may end at any turn

    def run(self) -> list[Path]:
        """The paths on which it returns. Each holds the objects that it may have changed, and its result."""
        code = emitter()
        outer = code.line, code.rule_region
        if code.rule_region is None and not origins.is_part_of_kernel(self.frame.function):
            code.rule_region = code.region
        code.depth += 1
        try:
            if code.depth > MOST_DEPTH:
                raise RecursionError("a rule's recursion must end at a depth that is known beforehand; write a loop")
            if self.bytecode.handler_line:
                self._set_line(self.bytecode.handler_line)
                raise TypeError("a rule cannot use `try` or `with`")
            paths = joined(self._run_paths([self._path(self.start)], 0, RETURNED - 1))
            return paths if len(paths) != 1 else [paths[0]._replace(mask=True)]
        except Exception as error:
            vars(error).setdefault("line", code.line)
            raise
        finally:
            code.line, code.rule_region = outer
            code.depth -= 1

    def _set_line(self, number: int) -> None:
        if self.is_users:
            source = self.frame.function.__code__
            emitter().line = Line(source.co_filename, number, f"{source.co_qualname}+{number - source.co_firstlineno}")

    def _path(self, place: int, mask: Mask = True) -> Path:
        variables = self.frame.variables
        live = tuple((name, variables.get(name, NULL)) for name in sorted(self.bytecode.live[place]))
        return Path(place, mask, Snapshot((self.shared, live, tuple(self.frame.stack))))

    def _enter(self, path: Path) -> None:
        _, variables, stack = path.state.restore()
        self.frame.variables = dict(variables)
        self.frame.stack = list(stack)

    def _run_paths(self, paths: list[Path], first: int, last: int) -> list[Path]:
        """Run paths for as long as they stay between two places, and give those that have left."""
        done = [path for path in paths if not first <= path.place <= last]
        waiting = [path for path in paths if first <= path.place <= last]
        while waiting:
            place = min(path.place for path in waiting)
            here = joined(path for path in waiting if path.place == place)
            waiting = [path for path in waiting if path.place != place]
            if len(here) == 1 and not waiting and not done:  # every lane is here
                here = [here[0]._replace(mask=True)]
            for path in here:
                for successor in under_its_mask(
                    path, self._run_loop if place in self.bytecode.loops else self._run_block
                ):
                    (waiting if first <= successor.place <= last else done).append(successor)
        return done

    def _run_block(self, path: Path) -> list[Path]:
        """Run up to the next jump, or the next place that a jump leads to."""
        self._enter(path)
        op = self.bytecode.instructions[path.place]
        try:
            while True:
                self._set_line(op.line)
                successors = self._step(op)
                if successors is not None:
                    return successors
                op = self.bytecode.instructions[op.place + 1]
                if op.place in self.bytecode.targets:
                    return [self._path(op.place)]
        except Exception as error:
            is_run_time = isinstance(error, RUN_TIME_ERRORS) or op.name == "RAISE_VARARGS"
            if not is_run_time or isinstance(error, NeedsConstantError) or self._is_certain():
                raise
            line = emitter().line
            emitter().line = vars(error).get("line", emitter().line)
            fail(calls.explain(error))
            emitter().line = line
            return []

    @staticmethod
    def _is_certain() -> bool:
        """Whether every agent that runs this rule gets here."""
        region = emitter().region
        while region.parent and region.is_attempt:
            region = region.parent
        return emitter().rule_region in (None, region, emitter().region)

    def _step(self, op: Instruction) -> list[Path] | None:
        """The paths that follow an instruction, or None if all the lanes simply go on."""
        frame = self.frame
        if op.name in ("RETURN_VALUE", "YIELD_VALUE"):
            return [self._finish(op)]
        if op.name == "FOR_ITER":
            return self._next_turn(op)
        match frame.execute(op):
            case Jump(condition, pops_otherwise):
                taken = [] if condition is False else [self._path(op.value, condition)]
                if pops_otherwise:
                    frame.stack.pop()
                return taken if condition is True else [*taken, self._path(op.place + 1, negation(condition))]
            case Call() as call:
                take = call.then or frame.stack.append
                value = _start(call)
                if not isinstance(value, _Interpreter):
                    return take(value)
                paths = value.run()
                if len(paths) == 1:
                    return take(paths[0].state.restore()[1])
                return [self._after(path, op.place + 1, call.then) for path in paths]
        return None

    def _after(self, returned: Path, place: int, take: Callable[[Any], None] | None) -> Path:
        """One of several ways in which a call has returned, as a path of this function."""
        stack = list(self.frame.stack)
        (take or self.frame.stack.append)(returned.state.restore()[1])
        path = self._path(place, returned.mask)
        self.frame.stack = stack
        return path

    def _next_turn(self, op: Instruction) -> list[Path]:
        paths = _advance(self.frame.iterator())
        ends = [path.state.restore()[1] is EXHAUSTED for path in paths]
        if any(ends) and not all(ends):
            self.uncertain_loops.add(op.place)
        return [
            self._after(path, op.value, lambda _: self.frame.leave_loop(op)) if has_ended
            else self._after(path, op.place + 1, None)
            for path, has_ended in zip(paths, ends, strict=True)
        ]  # fmt: skip

    def _finish(self, op: Instruction) -> Path:
        value = self.check(self.frame.stack.pop())
        if self.generator and op.name == "RETURN_VALUE":
            value = self.generator.resumes_after = EXHAUSTED
        elif self.generator:
            live = sorted(self.bytecode.live[op.place + 1])
            self.generator.variables = tuple((name, self.frame.variables.get(name, NULL)) for name in live)
            self.generator.stack = (*self.frame.stack, None)
            self.generator.resumes_after = op
        return Path(RETURNED, True, Snapshot((self.shared, value)))

    def _run_loop(self, entry: Path) -> list[Path]:
        loop = self.bytecode.loops[entry.place]
        if self.bytecode.instructions[loop.header].name == "FOR_ITER" and self._may_be_short(entry):
            with Attempt() as attempt:
                leaving = self._unroll(entry, loop)
                attempt.is_kept = leaving is not None
            if leaving is not None:
                return leaving

        leaving = []
        waiting = [entry]
        for copies in range(MOST_COPIES):
            if leaving and copies > MOST_UNCERTAIN_COPIES and loop.header in self.uncertain_loops:
                break
            paths = under_its_mask(waiting.pop(0), partial(self._roll_or_peel, loop))
            waiting = joined([*waiting, *(path for path in paths if path.place == loop.header)])
            leaving = joined([*leaving, *(path for path in paths if path.place != loop.header)])
            if not waiting:
                return leaving
        self._set_line(self.bytecode.instructions[loop.header].line)
        raise NeedsConstantError(
            "only numbers can change from one turn of this loop to the next; a list must keep its length, or be "
            f"built in a known number of turns, at most {MOST_COPIES}"
        )

    def _take_turn(self, loop: Loop, path: Path) -> list[Path]:
        return self._run_paths(self._run_block(path), loop.header + 1, loop.end)

    def _turns_left(self, path: Path) -> int | None:
        """At least, if that is known while compiling."""
        self._enter(path)
        iterator = self.frame.iterator()
        return iterator.remaining() if isinstance(iterator, RangeIterator) else 0

    def _may_be_short(self, entry: Path) -> bool:
        remaining = self._turns_left(entry)
        return remaining is not None and remaining <= SHORT_LOOP

    def _is_brief(self, entry: Path) -> bool:
        self._enter(entry)
        iterator = self.frame.iterator()
        return isinstance(iterator, RangeIterator) and iterator.is_brief()

    def _unroll(self, entry: Path, loop: Loop) -> list[Path] | None:
        self.uncertain_loops.discard(loop.header)
        leaving = list[Path]()
        waiting = [entry]
        budget = emitter().cost + SHORT_CODE
        for _ in range(SHORT_LOOP + 1):
            cost_before = emitter().cost
            paths = [x for path in waiting for x in under_its_mask(path, partial(self._take_turn, loop))]
            leaving += [path for path in paths if path.place != loop.header]
            waiting = joined(path for path in paths if path.place == loop.header)
            if len(waiting) == 1 and not leaving:
                waiting = [waiting[0]._replace(mask=True)]
            if not waiting:
                return leaving
            # Later turns may reuse some of this one's work, so each is taken to cost at least half as much.
            still_to_come = (emitter().cost - cost_before) // 2 * (self._turns_left(waiting[0]) or 0)
            if loop.header in self.uncertain_loops or emitter().cost + still_to_come > budget:
                break
        return None

    def _roll_or_peel(self, loop: Loop, path: Path) -> list[Path]:
        """Compile the loop as one of the kernel if that can be done, and otherwise just its next turn."""
        is_rules = not origins.is_part_of_kernel(self.frame.function)
        with contextlib.suppress(NeedsConstantError):
            is_while = self.bytecode.instructions[loop.header].name != "FOR_ITER"
            is_brief = not is_while and self._is_brief(path)
            guess = self._likely_to_change(path, loop)
            rolled = RolledLoop(path, partial(self._take_turn, loop), guess, is_rules, is_while, is_brief)
            if (leaving := rolled.compile()) is not None:
                emitter().can_loop |= is_rules
                return leaving
        paths = self._take_turn(loop, path)
        if any(isinstance(x.mask, Lanes) and x.place == loop.header for x in paths):
            self.uncertain_loops.add(loop.header)
        return paths

    def _likely_to_change(self, path: Path, loop: Loop) -> dict[int, Kind]:
        """A first guess, which spares most loops a second try: the variables that it sets, and its iterator's place."""
        shared, variables, stack = path.state.restore()
        self.frame.stack = list(stack)
        marker = math.nan
        marked = tuple((name, _marked(x, marker) if name in loop.assigned else x) for name, x in variables)
        if self.bytecode.instructions[loop.header].name == "FOR_ITER":
            iterator = self.frame.iterator()
            if isinstance(iterator, RangeIterator):
                iterator.position = marker
        numbers = Snapshot((shared, marked, stack)).numbers
        return {i: Kind.likely_for(path.state.numbers[i]) for i, number in enumerate(numbers) if number is marker}


def _marked(value: object, marker: float) -> object:
    return marker if isinstance(value, Lanes | int | float) else value


def _advance(iterator: object) -> list[Path]:
    """The paths on which an iterator gives its next item, or EXHAUSTED."""
    if isinstance(iterator, RangeIterator):
        is_valid, number = iterator.advance()
        ended = [] if is_valid is True else [_result(EXHAUSTED, negation(is_valid))]
        if is_valid is False:
            return ended
        return [_result(number if iterator.items is None else calls.item_at(iterator.items, number), is_valid), *ended]
    assert isinstance(iterator, Generator)
    if iterator.resumes_after is EXHAUSTED:
        return [_result(EXHAUSTED)]
    inner = _Interpreter(iterator.function, dict(iterator.variables), (iterator,))
    inner.frame.stack = list(iterator.stack)
    inner.start = iterator.resumes_after.place + 1 if isinstance(iterator.resumes_after, Instruction) else 0
    inner.generator = iterator
    iterator.variables = iterator.stack = ()
    return inner.run()
