"""States as the command line names them: by what the model's file, and the printed solution, call them."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.labels import Index, composed
from fastq.model import MDP
from fastq.model.names import Names

BY_STATE = "start", "terminal", "terminal_values", "allowed", "reward_std", "observations"  # options that name states


def find(names: Names, typed: Hashable) -> Index:
    """A number is an index only where no name is a number."""
    for name in typed, str(typed):
        if name in names:
            return names.index(name)
    if isinstance(typed, Integral) and not any(isinstance(x, Integral) or str(x).isdecimal() for x in names.labels):
        return Index(names.resolve("--set", typed))
    return names.index(typed)  # which raises


def resolved(mdp: MDP, options: Mapping[str, object]) -> dict[str, object]:
    """The options, with an index for each state and action that they name."""
    states = Names("state", mdp.state_names, mdp.n_states)
    actions = Names("action", mdp.action_names, mdp.n_actions)
    changes = dict(options)
    for name, value in options.items():
        if value is None:
            continue
        if isinstance(value, dict):
            changes[name] = {
                find(states, state): _find_all(actions, entry) if name == "allowed" else entry
                for state, entry in value.items()
            }
        elif name == "terminal":
            changes[name] = _find_all(states, value)
        elif name == "start" and states.is_one(value):
            changes[name] = find(states, value)
    return changes


def values_by_state(mdp: MDP, option: str, value: ArrayLike | dict[Hashable, float]) -> np.ndarray:
    """A number for each state, from one for all, a list, or a dict that leaves out those worth 0."""
    if isinstance(value, dict):
        states = Names("state", mdp.state_names, mdp.n_states)
        return states.spread(option, {find(states, state): entry for state, entry in value.items()})
    return np.full(mdp.n_states, value) if np.ndim(value) == 0 else np.asarray(value)


def name_test(typed: object) -> Callable[[Hashable], bool]:
    """Whether a state is among those typed, for use before the model's names are known."""
    spellings = {composed(str(name)) for name in (typed, *_split(typed))}
    return lambda name: composed(str(name)) in spellings


def _find_all(names: Names, typed: object) -> list[Index] | list[bool]:
    items = [typed] if typed in names else _split(typed)
    if all(isinstance(item, bool) for item in items):
        return items  # type: ignore[return-value]
    return [find(names, item) for item in items]


def _split(typed: object) -> list[Hashable]:
    """The items of a list, which may be typed without quotes, as won,lost."""
    if isinstance(typed, str):
        words = map(str.strip, typed.strip("[]").split(","))
        return [int(word) if word.isdecimal() and word == str(int(word)) else word for word in words]
    return list(typed) if isinstance(typed, list | tuple | set | dict) else [typed]
