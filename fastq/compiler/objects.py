"""The Python objects that a rule makes while it is compiled, and snapshots of them.

A rule *owns* the lists, closures, iterators and instances that it makes, and may change only those. Where its paths
part, each takes a snapshot. A snapshot has a shape, which is known while compiling, and numbers, which may not be.
Paths whose snapshots have one shape can meet again, by choosing between their numbers.
"""

import copy
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, ClassVar, TypeVar

from fastq.compiler.lanes import NUMBERS, Lanes, Mask, NeedsConstantError, Number, emitter
from fastq.compiler.values import both, bounds_of, either, key_of, where, width_of, within

Owned = TypeVar("Owned")


@dataclass(frozen=True)
class Marker:
    name: str


NULL = Marker("no value")  # on the stack, or in a variable that has not been set
EXHAUSTED = Marker("the end of an iterator")


def own(made: Owned) -> Owned:
    emitter().owned[id(made)] = made
    return made


def is_owned(value: object) -> bool:
    return id(value) in emitter().owned


class Structure:
    """An object of the compiler that never changes. The attributes named in `varying` may differ among paths."""

    varying: ClassVar[tuple[str, ...]] = ()


class Snapshot:
    """`value` and every owned object that it reaches, as they are now."""

    def __init__(self, value: object) -> None:
        self.numbers: list[Number] = []
        self.objects: list[object] = []
        self._originals: list[object] = []
        self._places: dict[int, int] = {}
        self.shape = self._visit(value)

    def _visit(self, value: Any) -> object:
        if isinstance(value, NUMBERS):
            self.numbers.append(value)
            return None
        self._originals.append(value)
        if id(value) in self._places:
            return "again", self._places[id(value)], ()
        if is_owned(value):
            self._places[id(value)] = len(self.objects)
            self.objects.append(value)
            keys, items = _contents(value)
            return "owned", (type(value), keys), tuple(map(self._visit, items))
        if isinstance(value, tuple):
            return "tuple", type(value), tuple(map(self._visit, value))
        if isinstance(value, Structure):
            fixed = tuple(_token(x) for name, x in vars(value).items() if name not in value.varying)
            return "structure", (type(value), fixed), tuple(self._visit(getattr(value, x)) for x in value.varying)
        if isinstance(value, MethodType | BuiltinMethodType):
            return "method", getattr(value, "__func__", value.__name__), (self._visit(value.__self__),)
        return "constant", _token(value), ()

    def restore(self) -> Any:
        """The value, with the owned objects put back as they were."""
        return self._rebuild(self.shape, iter(self.numbers), iter(self._originals))

    def _rebuild(self, shape: Any, numbers: Iterator[Number], originals: Iterator[Any]) -> object:
        if shape is None:
            return next(numbers)
        kind, label, parts = shape
        value = next(originals)
        items = [self._rebuild(part, numbers, originals) for part in parts]
        if kind == "owned":
            _refill(value, label[1], items)
        elif kind == "tuple" and not all(map(operator.is_, items, value)):
            return tuple.__new__(label, items)
        elif kind == "method" and items[0] is not value.__self__:
            return getattr(items[0], label) if isinstance(label, str) else MethodType(label, items[0])
        elif kind == "structure" and any(x is not vars(value)[n] for n, x in zip(value.varying, items, strict=True)):
            value = copy.copy(value)
            vars(value).update(zip(value.varying, items, strict=True))
        return value

    def with_numbers(self, numbers: Sequence[Number]) -> "Snapshot":
        changed = copy.copy(self)
        changed.numbers = list(numbers)
        return changed

    def where(self, mask: Mask, other: "Snapshot") -> "Snapshot":
        """This snapshot's numbers in the lanes of `mask`, and elsewhere those of `other`, which has its shape."""
        pairs = zip(self.numbers, other.numbers, strict=True)
        return other.with_numbers([b if key_of(a) == key_of(b) else where(mask, a, b) for a, b in pairs])


def _token(value: object) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_token, value))
    return key_of(value) if isinstance(value, NUMBERS) else value if isinstance(value, str | range) else id(value)


def _contents(value: Any) -> tuple[Hashable, Sequence[object]]:
    """What is fixed in an owned object, and what may vary."""
    match value:
        case list():
            return None, value
        case dict():
            return tuple(value), list(value.values())
        case set():
            return frozenset(value), ()
        case CellType():
            return None, [cell_value(value)]
        case FunctionType():
            return value.__code__, [value.__closure__, value.__defaults__, value.__kwdefaults__]
    return tuple(vars(value)), list(vars(value).values())


def _refill(value: Any, keys: Any, items: list[Any]) -> None:
    match value:
        case list():
            value[:] = items
        case set():
            value.clear()
            value.update(keys)
        case CellType():
            value.cell_contents = items[0]
        case FunctionType():
            value.__defaults__ = items[1]
        case _:
            entries = value if isinstance(value, dict) else vars(value)
            entries.clear()
            entries.update(zip(keys, items, strict=True))


def cell_value(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return NULL


def choose(items: Sequence[object], index: Lanes) -> object:
    """`items[index]` for an index that is in range, or NULL if the items differ in more than their numbers."""
    first, *others = map(Snapshot, items)
    if first.objects or any(other.shape != first.shape for other in others):
        return NULL
    for place, other in enumerate(others, 1):
        first = other.where(index == place, first)
    return first.restore()


class Range(Structure):
    """A `range` whose ends are known only as the kernel runs."""

    varying = "start", "stop", "step"

    def __init__(self, start: Number, stop: Number, step: Number) -> None:
        self.start = start
        self.stop = stop
        self.step = step

    def _refuse(self, *others: object) -> Any:
        raise NeedsConstantError("a range whose ends are known only as the agent runs can only be looped over")

    __len__ = __getitem__ = __eq__ = _refuse


class RuleIterator:
    """An iterator whose state is in its attributes, so that a snapshot holds it."""


class RangeIterator(RuleIterator):
    """Counts through a range, or with `items` through their positions."""

    def __init__(self, span: Range | range, items: Sequence[object] | None = None) -> None:
        self.position = span.start
        self.start = span.start
        self.stop = span.stop
        self.step = span.step
        self.items = items

    def _stop(self) -> Number:
        return len(self.items) if isinstance(self.items, list) else self.stop  # a list may grow as it is looped over

    def remaining(self) -> int | None:
        """How many items are left, if that is known while compiling."""
        ends: tuple[Any, ...] = self.position, self._stop(), self.step
        return None if any(isinstance(x, Lanes) for x in ends) else len(range(*ends))

    def is_brief(self) -> bool:
        """Whether its ends are small, or at least of the kind that indexes a table."""
        ends = self.start, self._stop()
        return all(max(map(abs, bounds_of(x))) <= (2**31 + 1 if isinstance(x, Lanes) else 10**6) for x in ends)

    def advance(self) -> tuple[Mask, Number]:
        """Whether there is another number, and that number."""
        position = self.position
        stop = self._stop()
        is_valid = either(both(self.step > 0, position < stop), both(self.step < 0, position > stop))
        if is_valid is not False:
            self.position = position + self.step
        if not isinstance(position, Lanes):
            return is_valid, position
        low, high = bounds_of(self.start, stop)
        # The number may need no check as an index, so it must be safe wherever it is used: in lanes that are done too.
        is_safe = True if self.items is None and width_of(is_valid) == 1 else is_valid
        if bounds_of(self.start, self.step)[0] >= 0:
            return is_valid, within(where(is_safe, position, 0), 0, max(high - 1, 0), stop)
        return is_valid, within(where(is_safe, position, self.start), low, high)


class Generator(RuleIterator):
    """A generator between two of its items."""

    def __init__(self, function: FunctionType, variables: tuple[tuple[str, object], ...]) -> None:
        self.function = function
        self.variables = variables
        self.stack: tuple[object, ...] = ()
        self.resumes_after: object = None  # the instruction that last yielded, or EXHAUSTED
