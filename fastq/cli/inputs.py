"""Models, agents and states from the words that name them. States are called what the model's file calls them."""

import difflib
import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastq import agents, envs
from fastq.agents.base import Agent
from fastq.io.labels import Index, composed
from fastq.model import MDP
from fastq.model.names import Names
from fastq.model.options import OPTIONS
from fastq.results.labels import grid
from fastq.results.loading import load

GYMNASIUM_GAMMA = 0.99  # its environments have none
BY_STATE = "start", "terminal", "terminal_values", "allowed", "reward_std", "observations"  # options that name states
T = TypeVar("T")
Settings = dict[str, Any]  # as typed on the command line; whatever takes one checks it
MODELS = {name.replace("_", "-"): make for name, make in envs.MODELS.items()}
WORD_START = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")  # QLearning is q-learning, and PSRL is psrl
AGENTS: dict[str, type[Agent]] = {WORD_START.sub("-", x).lower(): getattr(agents, x) for x in sorted(agents.__all__)}


def find_model(name: str, options: Settings) -> MDP:
    """A file, or else a built-in model, or else a Gymnasium environment. `options` may include gamma."""
    by_state = {key: value for key, value in options.items() if key in BY_STATE}
    # Which states these options mean is known only once there is a model, so it is first built with provisional ones.
    provisional: Settings = {"start": Index(0), "terminal_values": 0}
    if Path(name).is_file() and Path(name).suffix.lower() != ".npz":  # a terminal state may have no rows
        provisional["terminal"] = _name_test(options.get("terminal"))
    first = {key: value for key, value in options.items() if key not in by_state}
    first |= {key: value for key, value in provisional.items() if by_state.get(key) is not None}
    mdp = _build(name, first)
    return mdp.replace(**_resolved(mdp, by_state)) if by_state else mdp


def _build(name: str, options: Settings) -> MDP:
    if not Path(name).is_file():
        if make := _look_up(name, MODELS):
            mdp = make(**{key: value for key, value in options.items() if key not in OPTIONS})
            changes = {key: options[key] for key in options.keys() & set(OPTIONS) - set(BY_STATE)}
            return mdp.replace(**changes) if changes else mdp
        if re.search(r"-v\d+$", name):
            try:
                return MDP.from_gymnasium(name, **({"gamma": GYMNASIUM_GAMMA} | options))
            except (LookupError, AssertionError, AttributeError) as error:  # an environment meets a bad argument
                raise ValueError(f"Gymnasium cannot make {name} with {options}: {error!r}") from None
        if not Path(name).suffix and not Path(name).exists():
            guesses = difflib.get_close_matches(name.lower(), MODELS, 1)
            advice = f"did you mean {guesses[0]}?" if guesses else "`fastq models` lists the built-in ones"
            raise ValueError(f"{name!r} is no built-in model, file or Gymnasium id such as Taxi-v4; {advice}")
    mdp = load(name, **options)
    if not isinstance(mdp, MDP):
        raise ValueError(f"{name} holds a {type(mdp).__name__.lower()}, not a model; `fastq plot` draws it")
    return mdp


def find_agents(names: Sequence[str], settings: Settings) -> list[Agent]:
    """One for each combination of values. An agent that lacks a setting is not repeated for each of its values."""
    found: list[Agent] = []
    known: Settings = {}
    for name in names:
        if (kind := _look_up(name, AGENTS)) is None:
            raise ValueError(f"there is no agent {name!r}; choose from {', '.join(AGENTS)}")
        own = defaults_of(kind)
        known |= own
        found += grid(kind, **{key: values for key, values in settings.items() if key in own})
    for key in settings:
        if key not in known:
            raise ValueError(f"{key} is no setting of {' or '.join(names)}; choose from {', '.join(known)}")
    return found


def defaults_of(make: Callable[..., object]) -> Settings:
    """The arguments of an agent or a model that have a default."""
    return {x.name: x.default for x in inspect.signature(make).parameters.values() if x.default is not x.empty}


def _look_up(name: str, known: Mapping[str, T]) -> T | None:
    """Case, hyphens and underscores do not matter, so QLearning is q-learning."""
    plain = re.sub("[-_]", "", name.lower())
    return next((value for key, value in known.items() if key.replace("-", "") == plain), None)


def _find(names: Names, typed: Hashable) -> Index:
    """A number is an index only where no name is a number."""
    for name in typed, str(typed):
        if name in names:
            return names.index(name)
    if isinstance(typed, Integral) and not any(isinstance(x, Integral) or str(x).isdecimal() for x in names.labels):
        return Index(names.resolve("--set", typed))
    return names.index(typed)  # which raises


def _resolved(mdp: MDP, options: Settings) -> Settings:
    """The options, with an index for each state and action that they name."""
    states = mdp._states
    changes = dict(options)
    for name, value in options.items():
        if value is None:
            continue
        if isinstance(value, dict):
            changes[name] = {
                _find(states, state): _find_all(mdp._actions, entry) if name == "allowed" else entry
                for state, entry in value.items()
            }
        elif name == "terminal":
            changes[name] = _find_all(states, value)
        elif name == "start" and states.is_one(value):
            changes[name] = _find(states, value)
    return changes


def values_by_state(mdp: MDP, option: str, value: ArrayLike | dict[Hashable, float]) -> np.ndarray:
    """A number for each state, from one for all, a list, or a dict that leaves out those worth 0."""
    if isinstance(value, dict):
        return mdp._states.spread(option, {_find(mdp._states, state): entry for state, entry in value.items()})
    return np.full(mdp.n_states, value) if np.ndim(value) == 0 else np.asarray(value)


def _name_test(typed: object) -> Callable[[Hashable], bool]:
    """Whether a state is among those typed, for use before the model's names are known."""
    spellings = {composed(str(name)) for name in (typed, *_split(typed))}
    return lambda name: composed(str(name)) in spellings


def _find_all(names: Names, typed: object) -> list[Index] | list[bool]:
    items = [typed] if typed in names else _split(typed)
    if all(isinstance(item, bool) for item in items):
        return items  # type: ignore[return-value]
    return [_find(names, item) for item in items]


def _split(typed: object) -> list[Hashable]:
    """The items of a list, which may be typed without quotes, as won,lost."""
    if isinstance(typed, str):
        words = map(str.strip, typed.strip("[]").split(","))
        return [int(word) if word.isdecimal() and word == str(int(word)) else word for word in words]
    return list(typed) if isinstance(typed, list | tuple | set | dict) else [typed]
