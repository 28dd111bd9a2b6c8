"""The labels of a model's states or actions."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence, Set
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np


class Names:
    """`labels[i]` names state or action `i`. Without labels, the indices are the names."""

    def __init__(self, kind: str, labels: Any, count: int) -> None:
        self.kind = kind
        self.labels: Sequence[Any] = range(count) if labels is None else _checked(f"{kind}_names", labels, count)

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def __contains__(self, name: Any) -> bool:
        if isinstance(self.labels, range):
            return isinstance(name, Integral) and int(name) in self.labels
        try:
            return name in self._indices
        except TypeError:  # a list or an array, which is no name
            return False

    def index(self, name: Hashable) -> int:
        """The index of the one with this name."""
        if name not in self and not isinstance(name, int | str) and repr(name) in self:
            name = repr(name)  # as an object of the user's own class is saved
        if name not in self:
            examples = ", ".join(map(repr, self.labels[:5])) + (", ..." if len(self.labels) > 5 else "")
            raise UnknownNameError(f"there is no {self.kind} {name!r}; the {self.kind}s are {examples}")
        return self._indices[name] if isinstance(self.labels, tuple) else self.labels.index(name)

    def resolve(self, option: str, item: Any) -> int:
        """The index that `item` stands for: an integer is an index, and anything else a name."""
        if isinstance(item, Integral) and not isinstance(item, bool):
            if not 0 <= int(item) < len(self.labels):
                raise ValueError(f"{option} has {self.kind} {item}, but they run from 0 to {len(self.labels) - 1}")
            return int(item)
        try:
            return self.index(item)
        except UnknownNameError as error:
            raise ValueError(f"{option}: {error}") from None

    def describe(self, index: int) -> str:
        """For an error message: `state 2`, or `state 2 ('rich')`."""
        label = self.labels[index]
        return f"{self.kind} {index}" + ("" if isinstance(label, int) and label == index else f" ({label!r})")


class UnknownNameError(ValueError, KeyError):
    """No state or action has this name."""

    __str__ = ValueError.__str__  # KeyError would put the message in quotes


def _checked(option: str, labels: Any, count: int) -> Sequence[Any]:
    if isinstance(labels, str | Set) or not isinstance(labels, Iterable):
        raise ValueError(f"{option} must be a sequence of {count} names, not {labels!r}")
    names = (
        labels if isinstance(labels, range) else tuple(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    )
    if len(names) != count:
        raise ValueError(f"{option} has {len(names):,} names, but the model needs {count:,}")
    try:
        distinct = isinstance(names, range) or len(set(names)) == count
    except TypeError as error:
        raise ValueError(f"{option} must be hashable, such as strings or tuples: {error}") from None
    if not distinct:
        raise ValueError(f"{option} has {Counter(names).most_common(1)[0][0]!r} more than once; names must differ")
    return names
