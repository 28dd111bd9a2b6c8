"""Models, agents and states from the words that name them. States are called what the model's file calls them."""

import difflib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastq import agents, envs
from fastq.agents.base import Agent
from fastq.io.labels import Index, composed
from fastq.model import MDP
from fastq.model.base_world import state_box
from fastq.model.game import Game
from fastq.model.names import Names
from fastq.model.options import OPTIONS
from fastq.model.outlines import AnyModel
from fastq.model.world import World
from fastq.results.labels import grid
from fastq.results.loading import load

GYMNASIUM_GAMMA = 0.99  # its environments have none
BY_STATE = "start", "terminal", "terminal_values", "allowed", "reward_std", "observations"  # options that name states
T = TypeVar("T")
Settings = dict[str, Any]  # as typed on the command line; whatever takes one checks it
WORD_START = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")  # QLearning is q-learning, and PSRL is psrl


def _by_typed_name(makers: Mapping[str, T]) -> dict[str, T]:
    return {WORD_START.sub("-", name).lower().replace("_", "-"): make for name, make in makers.items()}


MODELS = _by_typed_name(envs.MODELS)
WORLDS = _by_typed_name(envs.WORLDS)
GAMES = _by_typed_name(envs.GAMES)
AGENTS: dict[str, type[Agent]] = _by_typed_name({name: getattr(agents, name) for name in sorted(agents.__all__)})


def file_in(name: str) -> str | None:
    """The file that a model or an agent comes from, if any."""
    path = name.rpartition(":")[0] if ".py:" in name else name
    return path if Path(path).is_file() else None


def _defined_in_file(name: str) -> object:
    """What file.py:Name stands for. The file is run as a module, so what it guards with `__main__` is not."""
    path, _, attribute = name.rpartition(":")
    module = _module_at(Path(path).resolve(), Path(path).read_bytes())
    if not hasattr(module, attribute):
        raise ValueError(f"{path} defines no {attribute!r}")
    return getattr(module, attribute)


@cache
def _module_at(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"{path.stem} from the command line")  # a name that no library has
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))  # for the files beside it
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
    return module


def find_model(name: str, options: Settings) -> AnyModel:
    """A user's class, a file, a built-in model or a Gymnasium environment. `options` may include gamma."""
    if ".py:" in name:
        return _made(name, _defined_in_file(name), options)
    if name.endswith(".py"):
        raise ValueError(f"say which class of {name} is the world, as in {name}:Shop")
    if not Path(name).is_file() and (make := _look_up(name, WORLDS | GAMES)):
        return _made(name, make, options)
    return _find_mdp(name, options)


def _made(name: str, defined: object, options: Settings) -> AnyModel:
    if isinstance(defined, type) and issubclass(defined, World):
        for parameter in inspect.signature(defined).parameters.values():
            if parameter.default is parameter.empty and parameter.name not in options:
                raise ValueError(f"{name} needs --set {parameter.name}=...")
    model = defined(**options) if callable(defined) else defined
    if not isinstance(model, MDP | World | Game):
        raise ValueError(f"{name} must be an fq.World, MDP or Game, or make one, and is a {type(model).__name__}")
    if callable(defined) or not options:
        return model
    if isinstance(model, Game):
        raise ValueError(f"{name} is a game, whose {min(options)} cannot be changed; name a function that makes one")
    return model.replace(**options)


def _find_mdp(name: str, options: Settings) -> MDP:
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
            guesses = difflib.get_close_matches(name.lower(), MODELS | WORLDS | GAMES, 1)
            advice = f"did you mean {guesses[0]}?" if guesses else "`fastq models` lists the built-in ones"
            raise ValueError(f"{name!r} is no built-in model, file or Gymnasium id such as Taxi-v4; {advice}")
    mdp = load(name, **options)
    if not isinstance(mdp, MDP | Game):
        raise ValueError(f"{name} holds a {type(mdp).__name__.lower()}, not a model; `fastq plot` draws it")
    return mdp  # type: ignore[return-value]  # a game takes no options


def find_agents(names: Sequence[str], settings: Settings) -> list[Agent]:
    """One for each combination of values. An agent that lacks a setting is not repeated for each of its values."""
    found: list[Agent] = []
    known: Settings = {}
    for name in names:
        kind = _defined_in_file(name) if ".py:" in name else _look_up(name, AGENTS)
        if not (isinstance(kind, type) and issubclass(kind, Agent)):
            raise ValueError(f"there is no agent {name!r}; give file.py:Class, or choose from {', '.join(AGENTS)}")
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


def values_by_state(mdp: MDP | World, option: str, value: ArrayLike | dict[Hashable, float]) -> np.ndarray:
    """A number for each state, from one for all, a list, or a dict that leaves out those worth 0."""
    if isinstance(mdp, World):
        if not isinstance(value, dict):
            return np.asarray(value)
        values = np.zeros(state_box(mdp).size)
        values[[mdp.index(cell) for cell in value]] = list(value.values())  # type: ignore[arg-type]
        return values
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
