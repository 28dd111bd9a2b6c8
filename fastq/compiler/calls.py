"""What a call in a rule comes to: a function to interpret, a version of it for lanes, or a refusal.

A rule's Python runs once, while it is compiled. So it may call only what is known to have no effects and to give the
same answer every time. Users' functions are interpreted, and so are held to this at any depth.
"""

import enum
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from types import MethodType, ModuleType
from typing import Any

import numpy as np
from numba import config

from fastq.compiler import overloads
from fastq.compiler.errors import checked_index
from fastq.compiler.functions import FUNCTIONS, length
from fastq.compiler.lanes import NUMBERS, Lanes, Mask, NeedsConstantError, Number
from fastq.compiler.objects import NULL, Range, RangeIterator, RuleIterator, Structure, choose, is_owned, own
from fastq.compiler.origins import is_interpreted, is_ours, is_users, module_of, special_method
from fastq.compiler.purity import CHANGING, CONTAINERS, KEEP_IT, holds_lanes, require_pure
from fastq.compiler.tables import constant_table
from fastq.compiler.values import Elementwise, truth, where

Resolved = tuple[Callable[..., Any], tuple[Any, ...], Mapping[str, Any]]

_COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
MOST_ITEMS = 100_000  # of a library's iterator, which is run to its end at once


def _is_plain(value: object) -> bool:
    """Whether Python's own functions can be given this."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    is_callable = callable(value) and not isinstance(value, type)
    return not (isinstance(value, Lanes | Structure | Iterator | RuleIterator) or is_owned(value) or is_callable)


def resolve(function: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Resolved:
    """The call that stands for this one. It raises if a rule must not make it."""
    function, arguments, keywords = _unwrapped(function, arguments, keywords)
    if is_interpreted(function) or is_ours(function):
        return function, arguments, keywords
    if isinstance(function, type) and is_users(function) and not issubclass(function, tuple | enum.Enum | Exception):
        return overloads.initialise, (own(object.__new__(function)), function.__init__, arguments, keywords), {}
    if replacement := _for_users_classes(function, arguments) or _for_containers(function, arguments):
        return resolve(*replacement, keywords)

    if function in (zip, enumerate) and all(type(x) is tuple for x in arguments) and _is_plain((*keywords.values(),)):
        return function, arguments, keywords  # which is many times quicker to compile than a generator
    given = *arguments, *keywords.values()
    if function is itertools.count or not all(map(_is_plain, given)):
        if function in overloads.OVERLOADS:
            return overloads.OVERLOADS[function], arguments, keywords
        if function in FUNCTIONS and any(isinstance(x, Lanes | Structure) for x in given):
            return _call_for_lanes, (FUNCTIONS[function], *arguments), keywords
    require_pure(function, arguments, keywords)
    for place, argument in enumerate(arguments):
        is_read_whole = isinstance(argument, Range) and function in (list, tuple, set, list.extend)
        if is_read_whole or (isinstance(argument, Iterator | RuleIterator) and function is not list.append):
            return overloads.call_with_list, (function, arguments, place, keywords), {}
    return function, arguments, keywords


def _call_for_lanes(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    return function(*(constant_table(x) if isinstance(x, np.ndarray) else x for x in arguments), **keywords)


def _unwrapped(function: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Resolved:
    while True:  # each turn takes off one wrapper
        owner = getattr(function, "__self__", None)
        if isinstance(function, MethodType):
            function = function.__func__
            arguments = (owner, *arguments)
        elif isinstance(function, functools.partial):
            arguments = (*function.args, *arguments)
            keywords = {**function.keywords, **keywords}
            function = function.func
        elif not isinstance(owner, ModuleType | type | None) and hasattr(type(owner), function.__name__):
            function = getattr(type(owner), function.__name__)
            arguments = (owner, *arguments)
        elif hasattr(function, "py_func"):  # compiled by Numba
            function = function.py_func
        elif hasattr(function, "cache_info") or hasattr(function, "branches"):
            function = function.__wrapped__
        elif not isinstance(function, type) and special_method(function, "call"):
            function, arguments = type(function).__call__, (function, *arguments)
        elif isinstance(function, operator.itemgetter) and len(function.__reduce__()[1]) == 1:
            function, arguments = operator.getitem, (*arguments, function.__reduce__()[1][0])  # type: ignore[index]
        elif callable(function):
            return function, arguments, keywords
        else:
            raise TypeError(f"{'a number' if isinstance(function, Lanes) else type(function).__name__} is not callable")


def _for_users_classes(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]] | None:
    """An operator or built-in function that a class of the user's defines for itself."""
    if not arguments or module_of(function) not in ("_operator", "builtins"):
        return None
    name = function.__name__.strip("_")
    names = [name, name[1:]] if function in CHANGING else [name]
    for each in names:
        if method := special_method(arguments[0], each):
            return method, arguments
    method = special_method(arguments[-1], "r" + names[-1])
    return (method, arguments[::-1]) if method and len(arguments) == 2 else None


def _for_containers(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]] | None:
    padded: tuple[Any, ...] = *arguments, None, None
    first, second = padded[:2]
    if function is iter and len(arguments) == 1:
        return _iterate, arguments
    if function is getattr and len(arguments) == 2:
        return get_attribute(first, second)
    if function in (setattr, object.__setattr__):
        return set_attribute, arguments
    if function is object.__init__ or (function in (print, breakpoint) and config.DISABLE_JIT):
        return _nothing, ()  # with the compiler off, the rule will run as plain Python after this trial
    if isinstance(first, dict) and function in (operator.getitem, dict.get) and holds_lanes(second):
        return overloads.look_up, (*arguments, None)[: 2 + (function is dict.get)]
    if function is operator.contains and (holds_lanes(first) or holds_lanes(second)):
        return overloads.contains, (tuple(first) if isinstance(first, set | frozenset) else first, second)
    if function is operator.getitem and isinstance(first, str) and isinstance(second, Lanes):
        raise NeedsConstantError(
            'a rule cannot index text as it runs; make a map an array first: np.array([list(x) for x in rows]) == "#"'
        )
    is_sequence = isinstance(first, tuple | list | np.ndarray | range)
    if function is operator.getitem and is_sequence and holds_lanes(second):
        found = _item_of_sequence(first, second)
        return (overloads.pick_item, (first, _checked(first, second))) if found is NULL else (_same, (found,))
    if function is operator.setitem and isinstance(second, Lanes) and isinstance(first, list) and is_owned(first):
        return _set_in_list, arguments
    are_alike = isinstance(first, tuple | list) and isinstance(second, tuple if isinstance(first, tuple) else list)
    if function in _COMPARISONS and are_alike and holds_lanes(arguments):
        return overloads.compare_sequences, (function, *arguments)
    if (
        module_of(function) == "_operator"
        and len(arguments) == 2
        and not (function in CHANGING and isinstance(first, np.ndarray))
    ):
        is_array = [isinstance(x, np.ndarray) and x.ndim > 0 for x in arguments]
        if any(is_array) and any(isinstance(x, Lanes) for x in arguments):
            return function, tuple(constant_table(x) if y else x for x, y in zip(arguments, is_array, strict=True))
    return None


def _same(value: object) -> object:
    return value


def _nothing(**keywords: object) -> None:
    pass


def _checked(items: Sequence[object], index: Number) -> Lanes:
    message = f"the index {{}} is out of range for a {type(items).__name__} of length {len(items)}"
    if not len(items):
        raise IndexError(f"an index is out of range for an empty {type(items).__name__}")
    return checked_index(index, len(items), message, index)


def _item_of_sequence(items: Any, index: Any) -> object:
    return constant_table(items)[index] if isinstance(items, np.ndarray) else _pick(items, _checked(items, index))


def _pick(items: Any, index: Lanes) -> object:
    """`items[index]` for an index in range, or NULL if each item needs a path of its own."""
    if not isinstance(index, Lanes):
        return items[index]
    if len(items) > 4 and all(isinstance(x, NUMBERS) and not isinstance(x, Lanes) for x in items):
        return constant_table(np.array(items))[index]
    shapes = {(type(x), len(x)) if isinstance(x, tuple | list) and not is_owned(x) else None for x in items}
    if len(shapes) > 1 or None in shapes:
        return choose(items, index)
    parts = [_pick(column, index) for column in zip(*items, strict=True)]
    if any(part is NULL for part in parts):
        return NULL
    # A list from outside cannot be changed, so a copy that the rule does not own stands for it.
    return _OutsideList(parts) if isinstance(items[0], list) else tuple.__new__(type(items[0]), parts)


class _OutsideList(tuple):
    pass


def item_at(items: Any, position: Number) -> object:
    """For a loop, whose position is in range."""
    if not isinstance(position, Lanes) or isinstance(items, Elementwise):
        return items[position]
    found = constant_table(items)[position] if isinstance(items, np.ndarray) else _pick(items, position)
    if found is NULL:
        raise NeedsConstantError("these items differ in more than their numbers, so each needs a turn of its own")
    return found


def _set_in_list(items: list[Any], index: Lanes, value: object) -> None:
    index = _checked(items, index)
    changed = [choose((item, value), where(index == place, 1, 0)) for place, item in enumerate(items)]
    if any(item is NULL for item in changed):
        raise NeedsConstantError("only numbers, or tuples of them, can be put at a place that differs among agents")
    items[:] = changed


def _iterate(items: Any) -> RuleIterator:
    if isinstance(items, RuleIterator):
        return items
    if isinstance(items, Iterator):
        raise TypeError(f"a rule cannot advance an iterator that outlives it; {KEEP_IT}")
    if isinstance(items, range | Range):
        return own(RangeIterator(items))
    if isinstance(items, NUMBERS):
        raise TypeError("a number is not iterable")
    items = items if isinstance(items, tuple | list | np.ndarray | Elementwise) else tuple(items)
    return own(RangeIterator(Range(0, length(items), 1), items))


def get_attribute(owner: Any, name: str) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The call that gives an attribute."""
    if isinstance(owner, Lanes) and name != "dtype":
        raise AttributeError(f"a number in a rule has no attribute {name!r}")
    if name in getattr(owner, "__dict__", {}).get("_worked_out", ()):  # a property whose value is at hand
        if isinstance(vars(owner)[name], Exception):  # or which says why it cannot be read
            raise vars(owner)[name]
        return _same, (vars(owner)[name],)
    instance = owner
    classes = type(owner).__mro__
    if type(owner) is super:
        instance, classes = owner.__self__, type(owner.__self__).__mro__  # type: ignore[attr-defined]
        classes = classes[classes.index(owner.__thisclass__) + 1 :]  # type: ignore[attr-defined]
    found = next((vars(each)[name] for each in classes if name in vars(each)), NULL)
    getter = found.fget if isinstance(found, property) else getattr(found, "func", None)
    if isinstance(found, property | functools.cached_property) and (is_users(getter) or is_interpreted(getter)):
        is_cached = isinstance(found, functools.cached_property)
        return (overloads.checked_call, (_require_constant, getter, instance)) if is_cached else (getter, (instance,))  # type: ignore[return-value]
    if special_method(found, "get") or special_method(instance, "getattribute"):
        raise TypeError("a rule cannot use an object that defines __get__ or __getattribute__")
    if found is NULL and name not in getattr(instance, "__dict__", ()) and special_method(instance, "getattr"):
        return type(instance).__getattr__, (instance, name)
    return _same, (getattr(owner, name),)


def _require_constant(value: object) -> object:
    if holds_lanes(value):
        raise TypeError("this cached_property depends on numbers that can change as the agent runs; use @property")
    return value


def set_attribute(owner: object, name: str, value: object) -> None:
    if is_owned(owner) and not isinstance(getattr(type(owner), name, None), property):
        vars(owner)[name] = value
    elif is_ours(type(owner).__setattr__):  # which knows what may be set
        setattr(owner, name, value)
    else:
        raise TypeError(f"a rule cannot change {type(owner).__name__}.{name}; {KEEP_IT}")


def plain_truth(value: object) -> Mask:
    if special_method(value, "bool") or special_method(value, "len"):
        raise TypeError(f"a rule cannot take the truth of a {type(value).__name__}; call bool() or len() on it")
    return truth(value)


def call_natively(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> object:
    """Call a function that `resolve` gave. The rule owns the containers that it makes."""
    result = function(*arguments, **keywords)
    if function in (_same, _iterate):
        return result
    if isinstance(result, Iterator):
        items = tuple(itertools.islice(result, MOST_ITEMS + 1))
        if len(items) > MOST_ITEMS:
            raise TypeError(f"a library's iterator may give a rule at most {MOST_ITEMS:,} items; write a loop")
        return _iterate(items)
    if isinstance(result, MappingView):
        return tuple(result)  # type: ignore[arg-type]
    is_slice = function is operator.getitem and isinstance(arguments[1], slice)
    may_be_old = function is operator.getitem or getattr(function, "__name__", "") in ("get", "pop", "setdefault")
    is_new = type(result) in CONTAINERS and (is_slice or not may_be_old) and function not in (max, min, next)
    return own(result) if is_new else result


def explain(error: Exception) -> str:
    """An exception in a rule, as the last line of a `RuleError`."""
    is_clear = type(error) in (TypeError, NeedsConstantError, AttributeError, NameError, NotImplementedError)
    return str(error) if is_clear else f"{type(error).__name__}: {error}".removesuffix(": ")
