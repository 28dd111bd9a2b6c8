"""Finding the table `P` of an environment, and reading it where it tells the whole story.

Environments are read by their attributes, so those of the older `gym`, and plain objects, do as well as Gymnasium's.
"""

import copy
import inspect
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, cast

import numpy as np

from fastq.io.labels import Index
from fastq.io.maps import CLIFF, Grid
from fastq.io.tables import Imported
from fastq.io.transition_table import Table, is_table, read_table
from fastq.runtime.extras import import_extra

# Gymnasium's wrappers that change nothing, so that steps still follow P.
PASSIVE_WRAPPERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}
STARTS = "initial_state_distrib", "isd"
INSTEAD = "describe its dynamics with MDP.from_function, or estimate them with MDP.from_experience"

Env = Any  # of any class, and read by whichever attributes it has


def read_gymnasium(source: object, for_make: Mapping[str, object], start_given: bool) -> Imported:
    """`source` is an id, an environment, any object with a table `P`, or that table."""
    if isinstance(source, str) or type(source).__name__ == "EnvSpec":
        gymnasium = import_extra("gymnasium", "gymnasium")
        try:
            env = gymnasium.make(source, **for_make)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {source!r}: {error}") from error
        with env:
            return _read(env, start_given)
    if for_make:
        raise TypeError(f"{min(for_make)!r} is no option of a model, and only an id takes arguments for gymnasium.make")
    if is_table(source):
        return read_table(cast(Table, source))
    if hasattr(source, "num_envs") or not any(hasattr(source, name) for name in ("P", "step", "env")):
        raise ValueError(f"expected one Gymnasium environment, its id or its table P, not {type(source).__name__}")
    return _read(source, start_given)


def _read(env: object, start_given: bool) -> Imported:
    layers = _layers(env)
    depth = _find_table(layers)
    holder = layers[depth]
    for wrapper in layers[:depth]:
        if _may_change(wrapper, "step") or _may_change(wrapper, "reset"):
            raise ValueError(
                f"the wrapper {type(wrapper).__name__} may change the environment outside its table P; "
                f"pass env.unwrapped to leave it out, or {INSTEAD}"
            )
    if getattr(holder, "fickle_passenger", False):
        raise ValueError(f"with fickle_passenger=True the destination changes outside the table P; {INSTEAD}")
    if _overrides(holder, "step"):
        raise ValueError(f"{type(holder).__name__} overrides step, so its inherited table P may not hold; {INSTEAD}")

    found = read_table(holder.P, _range(holder, "observation_space", "nS"), _range(holder, "action_space", "nA"))
    # `spec` shows a limit only for a registered environment.
    limits = [layer._max_episode_steps for layer in layers if hasattr(layer, "_max_episode_steps")]
    options = found.options | {"time_limit": min(filter(None, limits), default=None)} | _drawing(holder)
    if not start_given:
        options["start"] = _start(layers[depth:], cast(Sequence[object], found.options["state_names"]))
    return found._replace(options=options)


def _layers(env: object) -> list[Env]:
    """The wrappers from the outside in, and then the environment."""
    layers = [env]
    while (inner := getattr(layers[-1], "env", None)) is not None and not any(inner is layer for layer in layers):
        layers.append(inner)
    return layers


def _find_table(layers: list[Env]) -> int:
    """The outermost layer with a table of its own, which excludes one that only passes on the table within it."""
    tables = {depth: layer.P for depth, layer in enumerate(layers) if is_table(getattr(layer, "P", None))}
    if not tables:
        raise ValueError(f"{type(layers[-1]).__name__} has no table P of its transitions; {INSTEAD}")
    return max(depth for depth, table in tables.items() if table is tables[min(tables)])


def _may_change(wrapper: object, method: str) -> bool:
    """Whether the wrapper's `step` or `reset` may do more than call that of the environment."""
    kind = type(wrapper)
    if kind.__name__ in PASSIVE_WRAPPERS and kind.__module__.startswith(("gymnasium.", "gym.")):
        return False
    function = getattr(kind, method, None)
    return function is not None and function.__qualname__ != f"Wrapper.{method}"


def _overrides(core: object, method: str) -> bool:
    """Whether `core` inherits from one of Gymnasium's own environments and replaces this method of it."""
    parents = (parent for parent in type(core).__mro__ if parent.__module__.startswith("gymnasium.envs."))
    return any(getattr(type(core), method) is not getattr(parent, method) for parent in parents)


def _range(holder: object, space_name: str, count_name: str) -> range | None:
    """The states or actions that a Discrete space, or a count, declares."""
    space = getattr(holder, space_name, None)
    count = getattr(space, "n", getattr(holder, count_name, None))
    if not isinstance(count, Integral):
        return None
    first = int(getattr(space, "start", 0))
    return range(first, first + int(count))


def _start(layers: list[Env], states: Sequence[object]) -> object:
    """The start that the environment declares, or else the one state that resetting it gives."""
    for layer in layers:
        declared = (getattr(layer, name) for name in STARTS if inspect.getattr_static(layer, name, None) is not None)
        if (start := next(declared, None)) is not None and not _overrides(layer, "reset"):
            return start
        if _may_change(layer, "reset"):
            break
    holder = layers[0]
    if not hasattr(holder, "reset"):
        return None
    trial = copy.deepcopy(holder, {id(holder.P): holder.P})  # the caller's environment keeps its state
    takes_seed = bool({"seed", "kwargs"} & inspect.signature(trial.reset).parameters.keys())
    resets = [trial.reset(seed=seed) if takes_seed else trial.reset() for seed in range(200)]
    if resets[0] is None:  # it has no reset of its own
        return None
    first, *others = map(_observation, resets)
    if any(other != first for other in others):
        raise ValueError(f"{type(holder).__name__} starts at random, and does not say how; give start=")
    if first not in states:
        raise ValueError(f"{type(holder).__name__} starts in {first!r}, which is no state of its table P; give start=")
    return Index(states.index(first))


def _observation(reset: object) -> object:
    """What `reset` gave, less the info that the older `gym` does not add."""
    seen = reset[0] if isinstance(reset, tuple) and len(reset) == 2 and isinstance(reset[1], dict) else reset
    if isinstance(seen, np.ndarray | np.generic):
        return seen.item() if seen.size == 1 else tuple(seen.ravel().tolist())
    return seen


def _drawing(core: Env) -> dict[str, object]:
    if not any(parent.__module__.startswith("gymnasium.envs.") for parent in type(core).__mro__):
        return {}
    toy_text = import_extra("gymnasium.envs.toy_text", "gymnasium")
    if isinstance(core, toy_text.FrozenLakeEnv):
        rows = tuple(row.tobytes().decode().replace("F", ".") for row in np.asarray(core.desc, "c"))
        grid = Grid(rows, ("left", "down", "right", "up"))
    elif isinstance(core, toy_text.CliffWalkingEnv) and core.shape == (4, 12):
        grid = CLIFF
    elif isinstance(core, toy_text.TaxiEnv) and core.action_space.n == 6:
        return {"action_names": ("south", "north", "east", "west", "pickup", "dropoff")}
    else:
        return {}
    return {"grid": grid, "action_names": grid.moves} if grid.fits(len(core.P), core.action_space.n) else {}
