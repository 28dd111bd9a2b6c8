"""Reading a table `P[state][action]` of (probability, next_state, reward, terminated), made of dicts or lists."""

import itertools
import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import TypeVar

import numpy as np

from fastq.io.labels import composed
from fastq.io.numbers import numbers
from fastq.io.tables import Imported, Outcomes

T = TypeVar("T")
Outcome = Sequence[Hashable]
Listed = Sequence[Outcome] | None  # the outcomes of one state and action
ByAction = Mapping[Hashable, Listed] | Sequence[Listed]
Table = Mapping[Hashable, ByAction | None] | Sequence[ByAction | None]
FORM = "a list of (probability, next_state, reward, terminated)"


def is_table(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def read_table(table: Table, states: range | None = None, actions: range | None = None) -> Imported:
    """The model in `table`. States and actions are its keys, unless they lie within the ranges that are given.

    An action that a state leaves out is forbidden. A state with no outcomes is terminal if no episode goes on in it.
    """
    if isinstance(table, np.ndarray) and table.dtype != object and table.ndim < 4:
        raise ValueError(f"P is an array {list(table.shape)} and no table of outcomes; give it to fq.MDP with rewards")
    state, action, successor, chance, reward, ends = _columns(table)
    if not state:
        raise ValueError(f"P has no outcomes; P[state][action] must be {FORM}")
    chances = numbers("the probabilities in P", chance)
    flags = np.where(chances == 0, 0, numbers("terminated in P", ends))
    entered = itertools.compress(successor, (chances > 0).tolist())
    try:
        set(successor)
    except TypeError as error:
        raise ValueError(f"the next states in P must be hashable, as its keys are: {error}") from None
    keys = [key for key, _ in _items(table)]
    if _are_digits(keys) and not any(isinstance(name, str) for name in successor):  # JSON turns keys into text
        keys = _numbers_in(keys)
        state = _numbers_in(state)
        action = _numbers_in(action) if _are_digits(action) else action
    state_names = _names(keys, entered, states)
    action_names = _names(action, (), actions)

    state_ids = _ids(state, state_names)
    next_ids = _ids(successor, state_names)
    goes_on = (chances > 0) & (flags == 0)
    ended = np.ones(len(state_names), bool)
    ended[state_ids[chances != 0]] = False
    ended[next_ids[goes_on & (next_ids >= 0)]] = False
    unknown = goes_on & (next_ids < 0)

    def locate(s: int, a: int) -> str:
        place = f"P[{state_names[s]!r}][{action_names[a]!r}]"
        unmatched = np.flatnonzero(unknown & (state_ids == s) & (action_ids == a))
        return (
            f"{place}, whose next state {reprlib.repr(successor[unmatched[0]])} is not in P"
            if len(unmatched)
            else place
        )

    action_ids = _ids(action, action_names)
    outcomes = Outcomes.of(state_ids, action_ids, next_ids, chances, numbers("the rewards in P", reward), flags)
    options: dict[str, object] = {"state_names": state_names, "action_names": action_names}
    return Imported(outcomes, len(state_names), len(action_names), options, ended, locate)


def _items(table: Mapping[Hashable, T] | Iterable[T]) -> Iterable[tuple[Hashable, T]]:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _columns(table: Table) -> list[list[Hashable]]:
    """In the order of Outcomes.COLUMNS. One flat list is far quicker to fill and to split than a list of rows."""
    cells: list[Hashable] = []
    for state, by_action in _items(table):
        if by_action is None:
            continue
        if not is_table(by_action):
            raise ValueError(f"P[{state!r}] must be a dict or a list by action, not {reprlib.repr(by_action)}")
        for action, listed in _items(by_action):
            try:
                # An outcome of probability 0 stands for an empty list, so that it is refused and not just forbidden.
                for outcome in listed if listed is not None and len(listed) else [(0, state, 0)]:
                    chance, successor, reward, ends = outcome if len(outcome) == 4 else (*outcome, False)
                    cells += (state, action, successor, chance, reward, ends)
            except (TypeError, ValueError):
                raise ValueError(f"P[{state!r}][{action!r}] must be {FORM}, not {reprlib.repr(listed)}") from None
    width = len(Outcomes.COLUMNS)
    return [cells[i::width] for i in range(width)]


def _names(keys: Sequence[Hashable], entered: Iterable[Hashable], declared: range | None) -> Sequence[Hashable]:
    """The keys, and then the states that are entered but have no key. Integers are sorted."""
    known = dict.fromkeys(keys)
    integers = _integers(known)
    if len(integers) < len(known):
        spellings = set(map(composed, known))
        rowless = (name for name in dict.fromkeys(entered) if composed(name) not in spellings)
        return [*known, *(name for name in rowless if not _is_placeholder(name))]
    if declared is not None and integers[0] in declared and integers[-1] in declared:
        return declared
    used = known.keys() | set(entered)
    first = min(integers[0], 0) if 0 in used else integers[0]
    stop = first
    while stop in used:
        stop += 1
    if stop > integers[-1]:  # a number beyond a gap is a placeholder, or a mistake
        return range(first, stop)
    return [number for number in _integers(used) if number in known or number >= 0]


def _are_digits(keys: Iterable[Hashable]) -> bool:
    return all(isinstance(key, str) and key.isdecimal() for key in keys)


def _numbers_in(keys: Iterable[Hashable]) -> list[Hashable]:
    return [int(str(key)) for key in keys]


def _integers(names: Iterable[Hashable]) -> list[int]:
    return sorted(int(name) for name in names if isinstance(name, int | np.integer))


def _is_placeholder(name: Hashable) -> bool:
    return name is None or (isinstance(name, Real) and (name == -1 or name != name))


def _ids(keys: Sequence[Hashable], names: Sequence[Hashable]) -> np.ndarray:
    """The index of each key, or -1."""
    index = {name: i for i, name in enumerate(names)}
    if unmatched := set(keys) - index.keys():
        by_spelling = {composed(name): i for name, i in index.items()}
        index |= {key: by_spelling.get(composed(key), -1) for key in unmatched}
    return np.fromiter(map(index.__getitem__, keys), np.int32, len(keys))
