"""Reading the table `P` of a Gymnasium environment, where that table tells the whole story."""

import copy
from typing import Any

import numpy as np

from fastq.formats.labels import Index
from fastq.formats.maps import CLIFF
from fastq.formats.numbers import indices, numbers
from fastq.formats.tables import Grid, Imported, Outcomes
from fastq.runtime.extras import import_extra

# Gymnasium's wrappers that only watch, so that steps still follow P.
WATCHERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
}
INSTEAD = "describe its dynamics with MDP.from_function, or estimate them with MDP.from_experience"


def read_gymnasium(env_or_id: Any, for_make: dict[str, Any], start_given: bool) -> Imported:
    gymnasium = import_extra("gymnasium", "gymnasium")
    if isinstance(env_or_id, gymnasium.Env):
        if for_make:
            raise TypeError(f"{min(for_make)!r} is no option of a model, and the environment is already made")
        return _read(gymnasium, env_or_id, start_given)
    if not isinstance(env_or_id, str | gymnasium.envs.registration.EnvSpec):
        raise ValueError(f"expected one Gymnasium environment, or its id, not {env_or_id!r}")
    try:
        env = gymnasium.make(env_or_id, **for_make)
    except gymnasium.error.Error as error:
        raise ValueError(f"Gymnasium cannot make {env_or_id!r}: {error}") from error
    with env:
        return _read(gymnasium, env, start_given)


def _read(gymnasium: Any, env: Any, start_given: bool) -> Imported:
    core, time_limit = env.unwrapped, _time_limit(gymnasium, env)
    name, spaces = type(core).__name__, (core.observation_space, core.action_space)
    if not hasattr(core, "P"):
        raise ValueError(f"{name} has no table P of its transitions; {INSTEAD}")
    if not all(isinstance(space, gymnasium.spaces.Discrete) for space in spaces):
        raise ValueError(f"{name} must have Discrete observations and actions, not {spaces[0]} and {spaces[1]}")
    if getattr(core, "fickle_passenger", False):
        raise ValueError(f"with fickle_passenger=True the destination changes outside the table P; {INSTEAD}")
    if _overrides(core, "step"):
        raise ValueError(f"{name} overrides step, so its inherited table P may not hold; {INSTEAD}")

    states, actions = (range(int(space.start), int(space.start + space.n)) for space in spaces)
    options = {"time_limit": time_limit, "state_names": states, "action_names": actions} | _drawing(core)
    if not start_given:
        options["start"] = _start(core, states)
    return Imported(_outcomes(core.P, states, actions), len(states), len(actions), options)


def _time_limit(gymnasium: Any, env: Any) -> int | None:
    """The tightest limit among the wrappers, none of which may change what a step does."""
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        wrapper = type(env)
        is_watcher = wrapper.__name__ in WATCHERS and wrapper.__module__.startswith("gymnasium.")
        if not is_watcher and (wrapper.step, wrapper.reset) != (gymnasium.Wrapper.step, gymnasium.Wrapper.reset):
            raise ValueError(
                f"the wrapper {wrapper.__name__} may change the environment outside its table P; "
                f"pass env.unwrapped to leave it out, or {INSTEAD}"
            )
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)  # `spec` shows it only for a registered environment
        env = env.env
    return min(limits, default=None)


def _overrides(core: Any, method: str) -> bool:
    """Whether `core` inherits from one of Gymnasium's own environments and replaces this method of it."""
    parents = (parent for parent in type(core).__mro__ if parent.__module__.startswith("gymnasium.envs."))
    return any(getattr(type(core), method) is not getattr(parent, method) for parent in parents)


def _start(core: Any, states: range) -> Any:
    """The start that the environment declares, or else the one state that resetting it gives."""
    if hasattr(core, "initial_state_distrib") and not _overrides(core, "reset"):
        return core.initial_state_distrib
    trial = copy.deepcopy(core, {id(core.P): core.P})  # the caller's environment keeps its state
    resets = [trial.reset(seed=seed) for seed in range(200)]
    if resets[0] is None:  # it has no reset of its own
        return None
    if len(firsts := {int(reset[0]) for reset in resets}) > 1:
        raise ValueError(f"{type(core).__name__} starts at random, and does not say how; give start=")
    return Index(firsts.pop() - states.start)


def _outcomes(table: Any, states: range, actions: range) -> Outcomes:
    rows = []
    for s, state in enumerate(states):
        for a, action in enumerate(actions):
            try:
                # An outcome of probability 0 stands for an empty list, so that it is refused and not just forbidden.
                listed = table[state][action] or [(0, state, 0, False)]
                rows += [(s, a, successor, p, reward, ends) for p, successor, reward, ends in listed]
            except (LookupError, TypeError, ValueError) as error:
                raise ValueError(
                    f"P[{state}][{action}] must be a list of (probability, next_state, reward, terminated): {error!r}"
                ) from None
    outcomes = Outcomes.of(*map(numbers, Outcomes.COLUMNS, zip(*rows, strict=True)))
    outcomes["next_state"] = indices("next_state", outcomes.next_state - states.start)
    return outcomes


def _drawing(core: Any) -> dict[str, Any]:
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
