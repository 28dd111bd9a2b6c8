"""The labels of a model's states or actions."""

import reprlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from numbers import Integral, Real
from typing import TypeVar

import numpy as np

from fastq.io.labels import Index, Name, composed
from fastq.io.numbers import floats, is_dict

K = TypeVar("K")
T = TypeVar("T")


class Names:
    """`labels[i]` names state or action `i`. Without labels, the indices are the names."""

    def __init__(self, kind: str, labels: object, count: int) -> None:
        self.kind = kind
        self.labels: Sequence[Hashable] = range(count) if labels is None else _checked(f"{kind}_names", labels, count)

    @cached_property
    def _indices(self) -> dict[Hashable, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _composed_indices(self) -> dict[Hashable, int]:
        return {composed(label): index for index, label in enumerate(self.labels)}

    def _find(self, name: object) -> int | None:
        if isinstance(self.labels, range):
            is_label = isinstance(name, Real) and name % 1 == 0 and int(name) in self.labels  # type: ignore[call-overload]
            return self.labels.index(int(name)) if is_label else None  # type: ignore[call-overload]
        try:
            index = self._indices.get(name)
        except TypeError:  # a list or an array, which is no name
            return None
        if index is None and isinstance(name, str | tuple):
            return self._composed_indices.get(composed(name))
        return index

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def is_one(self, value: object) -> bool:
        """Whether `value` stands for one state or action, and not for a collection."""
        return isinstance(value, str) or not isinstance(value, Iterable) or value in self

    def index(self, name: object) -> Index:
        """The index of the one with this name."""
        if isinstance(name, Index):
            return Index(self.resolve("index", name))
        if isinstance(name, Name):
            name = name.value
        index = self._find(name)
        if index is None and not isinstance(name, int | str):
            index = self._find(repr(name))  # as an object of the user's own class is saved
        if index is None:
            examples = ", ".join(map(reprlib.repr, self.labels[:5])) + (", ..." if len(self.labels) > 5 else "")
            raise UnknownNameError(f"there is no {self.kind} {reprlib.repr(name)}; the {self.kind}s are {examples}")
        return Index(index)

    def resolve(self, option: str, item: object) -> int:
        """The index that `item` stands for. A plain integer is a name or an index, and is refused if it may be both."""
        if not isinstance(item, Integral) or isinstance(item, bool):
            try:
                return int(self.index(item))
            except UnknownNameError as error:
                raise ValueError(f"{option}: {error}") from None
        number = int(item)
        named = None if isinstance(item, Index) else self._find(number)
        if not 0 <= number < len(self.labels):
            if named is None:
                raise ValueError(f"{option} has {self.kind} {item}, but they run from 0 to {len(self.labels) - 1}")
            return named
        if named not in (None, number):
            raise ValueError(
                f"{option} has {number}, which is the name of one {self.kind} and the index of another; write "
                f"fq.Name({number}), or fq.Index({number}) for the one named {reprlib.repr(self.labels[number])}"
            )
        return number

    def by_index(self, option: str, mapping: Mapping[K, T]) -> dict[int, T]:
        """`mapping` with its keys resolved."""
        resolved: dict[int, T] = {}
        for key, value in mapping.items():
            index = self.resolve(option, key)
            if index in resolved:
                raise ValueError(f"{option} has {self.describe(index)} twice")
            resolved[index] = value
        return resolved

    def spread(self, option: str, mapping: Mapping[K, object]) -> np.ndarray:
        """The numbers in `mapping` as an array by index, with 0 for those that it leaves out."""
        resolved = self.by_index(option, mapping)
        values = floats(option, list(resolved.values()))
        if values.ndim != 1:
            raise ValueError(f"{option} must have one number for each {self.kind}")
        array = np.zeros(len(self.labels))
        array[list(resolved)] = values
        return array

    def in_order(self, option: str, value: object) -> object:
        """A dict that has an entry for each as a list, and anything else as it is."""
        if not is_dict(value):
            return value
        entries = self.by_index(option, value)
        if missing := set(range(len(self.labels))) - entries.keys():
            raise ValueError(f"{option} has no entry for {self.describe(min(missing))}")
        return [entries[index] for index in range(len(entries))]

    def describe(self, index: int) -> str:
        """For an error message: `state 2`, `state 2 ('rich')`, or `state named 3` where names are integers."""
        label = self.labels[index]
        if isinstance(label, Integral):
            return f"{self.kind} {index}" if label == index else f"{self.kind} named {label}"
        return f"{self.kind} {index} ({reprlib.repr(label)})"


class UnknownNameError(ValueError, KeyError):
    """No state or action has this name."""

    __str__ = ValueError.__str__  # KeyError would put the message in quotes


def _checked(option: str, labels: object, count: int) -> Sequence[Hashable]:
    if isinstance(labels, Mapping) and labels.keys() == set(range(count)):
        labels = [labels[index] for index in range(count)]
    if isinstance(labels, str | Set) or not isinstance(labels, Iterable):
        raise ValueError(f"{option} must be a sequence of {count} names, not {reprlib.repr(labels)}")
    if isinstance(labels, np.ndarray):
        labels = labels.tolist()
    names = labels if isinstance(labels, range) else tuple(labels)
    if len(names) != count:
        raise ValueError(f"{option} has {len(names):,} names, but the model needs {count:,}")
    try:
        distinct = isinstance(names, range) or len(set(names)) == count
    except TypeError as error:
        raise ValueError(f"{option} must be hashable, such as strings or tuples: {error}") from None
    if not distinct:
        raise ValueError(f"{option} has {Counter(names).most_common(1)[0][0]!r} more than once; names must differ")
    return names
