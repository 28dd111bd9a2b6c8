"""Python's built-in functions over iterables, written in plain Python so that they are compiled as a rule is."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from fastq.compiler.functions import larger, smaller
from fastq.compiler.objects import Marker

NOT_GIVEN = Marker("an argument that was left out")
END = Marker("the end of the items")
Item = TypeVar("Item")
Key = Callable[[Any], Any] | None


def _next(iterator: Iterator[Item], default: Any = NOT_GIVEN) -> Item:
    for item in iterator:
        return item
    if default is NOT_GIVEN:
        raise StopIteration("next() found no item")
    return default


def _list(items: Iterable[Item]) -> list[Item]:
    return [item for item in items]


def unpack(items: Iterable[Item], before: int, after: int | None) -> tuple[Item | list[Item], ...]:
    """The values for `before` names, and unless `after` is None for a starred name and `after` more."""
    found = tuple(items)
    if len(found) != before and (after is None or len(found) < before + after):
        raise ValueError(f"cannot unpack {len(found)} values into {before + (after or 0)} names")
    if after is None:
        return found
    return *found[:before], list(found[before : len(found) - after]), *found[len(found) - after :]


def call_with_items(function: Callable[..., Item], items: Iterable[object], keywords: Mapping[str, object]) -> Item:
    return function(*tuple(items), **keywords)


def call_with_list(
    function: Callable[..., Item], arguments: tuple[Any, ...], place: int, keywords: Mapping[str, object]
) -> Item:
    """For a function that cannot drive the iterator at this place itself."""
    return function(*arguments[:place], _list(arguments[place]), *arguments[place + 1 :], **keywords)


def checked_call(check: Callable[[Item], Item], function: Callable[..., Item], *arguments: object) -> Item:
    return check(function(*arguments))


def initialise(
    instance: Item, initialiser: Callable[..., None], arguments: tuple[Any, ...], keywords: Mapping[str, object]
) -> Item:
    initialiser(instance, *arguments, **keywords)
    return instance


def _partial(function: Callable[..., Item], *first: object, **fixed: object) -> Callable[..., Item]:
    return lambda *rest, **keywords: function(*first, *rest, **(fixed | keywords))


def _enumerate(items: Iterable[Item], start: int = 0) -> Iterator[tuple[int, Item]]:
    for item in items:
        yield start, item
        start += 1


def _zip(*sources: Iterable[object], strict: bool | None = False) -> Iterator[tuple[object, ...]]:
    iterators = tuple([iter(source) for source in sources])
    while iterators:
        items: tuple[object, ...] = ()
        for iterator in iterators:
            item = next(iterator, END)
            if item is END:
                if strict and (items or any(next(other, END) is not END for other in iterators[1:])):
                    raise ValueError("the arguments of zip() differ in length")
                return
            items += (item,)
        yield items


def _map(function: Callable[..., Item], *sources: Iterable[object]) -> Iterator[Item]:
    for items in _zip(*sources):
        yield function(*items)


def _filter(test: Key, items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        if item if test is None else test(item):
            yield item


def _count(start: int = 0, step: int = 1) -> Iterator[int]:
    while True:
        yield start
        start += step


def _any(items: Iterable[object]) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def _all(items: Iterable[object]) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _reduce(combine: Callable[[Any, Any], Item], items: Iterable[Any], initial: Any = NOT_GIVEN) -> Item:
    iterator = iter(items)
    result = next(iterator) if initial is NOT_GIVEN else initial
    for item in iterator:
        result = combine(result, item)
    return result


def _sum(items: Iterable[float], start: float = 0) -> float:
    return _reduce(operator.add, items, start)


def _product(items: Iterable[float], start: float = 1) -> float:
    return _reduce(operator.mul, items, start)


def _extreme(beats: Callable[[Any, Any], bool], values: tuple[Any, ...], key: Key, default: object) -> object:
    iterator = iter(values if len(values) > 1 else values[0])
    best = next(iterator, END)
    if best is END:
        if default is NOT_GIVEN:
            raise ValueError("max() or min() was given no items")
        return default
    top = best if key is None else key(best)
    for item in iterator:
        score = item if key is None else key(item)
        if key is None and (chosen := (larger if beats is operator.gt else smaller)(top, score)) is not None:
            best = top = chosen  # plain numbers need no branch, and keep tighter bounds
        elif beats(score, top):
            best = item
            top = score
    return best


def _max(*values: object, key: Key = None, default: object = NOT_GIVEN) -> object:
    return _extreme(operator.gt, values, key, default)


def _min(*values: object, key: Key = None, default: object = NOT_GIVEN) -> object:
    return _extreme(operator.lt, values, key, default)


def _sorted(items: Iterable[Item], key: Key = None, reverse: bool = False) -> list[Item]:
    """A bubble sort, which is stable, and makes the same comparisons for every agent."""
    pairs: list[tuple[Any, Item]] = [(item if key is None else key(item), item) for item in items]
    for end in range(len(pairs) - 1, 0, -1):
        for i in range(end):
            if pairs[i][0] < pairs[i + 1][0] if reverse else pairs[i + 1][0] < pairs[i][0]:
                pairs[i], pairs[i + 1] = pairs[i + 1], pairs[i]
    return [item for _, item in pairs]


def _sort(items: list[Item], key: Key = None, reverse: bool = False) -> None:
    items[:] = _sorted(items, key, reverse)


def contains(items: Iterable[object], wanted: object) -> bool:
    found = False
    for item in items:
        found = found or bool(item == wanted)
    return found


def _index(items: Sequence[object], wanted: object) -> int:
    for place in range(len(items)):
        if items[place] == wanted:
            return place
    raise ValueError("index() did not find its value")


def _count_equal(items: Sequence[object], wanted: object) -> int:
    return _sum(item == wanted for item in items)  # type: ignore[return-value]


def compare_sequences(compare: Callable[[Any, Any], bool], first: Sequence[object], second: Sequence[object]) -> bool:
    for place in range(min(len(first), len(second))):
        if first[place] != second[place]:
            return compare is operator.ne or (compare is not operator.eq and compare(first[place], second[place]))
    return compare(len(first), len(second))


def look_up(entries: Mapping[object, Item], wanted: object, default: Any = NOT_GIVEN) -> Item:
    for key, value in entries.items():
        if key == wanted:
            return value
    if default is NOT_GIVEN:
        raise KeyError("a dict has no entry for this key")
    return default


def pick_item(items: Sequence[Item], index: int) -> Item:
    """For items that differ in more than their numbers, so that each needs a path of its own."""
    return look_up(dict(enumerate(items)), index)


def _argmax(items: Sequence[float]) -> int:
    return max(range(len(items)), key=lambda place: (items[place] != items[place], items[place]))


def _mean(items: Sequence[float]) -> float:
    return _sum(items) / len(items)


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    return _sum(a * b for a, b in zip(first, second, strict=True))


OVERLOADS: dict[object, Callable[..., Any]] = {
    next: _next,
    enumerate: _enumerate,
    zip: _zip,
    map: _map,
    filter: _filter,
    itertools.count: _count,
    any: _any,
    all: _all,
    sum: _sum,
    math.prod: _product,
    functools.reduce: _reduce,
    functools.partial: _partial,
    max: _max,
    min: _min,
    sorted: _sorted,
    list.sort: _sort,
    **dict.fromkeys((list.index, tuple.index), _index),
    **dict.fromkeys((list.count, tuple.count), _count_equal),
    np.sum: _sum,
    np.mean: _mean,
    np.dot: _dot,
    np.argmax: _argmax,
    np.max: lambda items: _reduce(np.maximum, items),
    np.min: lambda items: _reduce(np.minimum, items),
}
