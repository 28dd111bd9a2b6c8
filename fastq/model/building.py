"""Working out a model's attributes from its arrays and options, and refusing whatever is wrong with them."""

from typing import Any

import numpy as np

from fastq.model import rows
from fastq.model.arrays import Dynamics
from fastq.model.names import Names
from fastq.model.options import OPTIONS, checked
from fastq.runtime.checks import real_number


def attributes(dynamics: Dynamics, gamma: float, options: dict[str, Any]) -> dict[str, Any]:
    """All that an `MDP` holds. It takes over the arrays in `dynamics`."""
    storage, rewards = dynamics.storage, dynamics.rewards
    gamma, (n_states, n_actions) = real_number("gamma", gamma, 0, 1), rewards.shape
    states = Names("state", options.get("state_names"), n_states)
    actions = Names("action", options.get("action_names"), n_actions)
    given = checked(options, states, actions)
    notes = rows.inspect(storage, rewards) if dynamics.notes is None else dynamics.notes

    allowed = (notes & rows.BANNED == 0) & given.get("allowed", True)
    terminal = given["terminal"] if "terminal" in given else _idle_states(notes, allowed, given.get("reward_std"))
    if dynamics.ended is not None and dynamics.ended.any():
        terminal = given["terminal"] = terminal | dynamics.ended

    broken = np.flatnonzero((notes & rows.BROKEN > 0) & allowed)
    if len(broken := broken[~terminal[broken // n_actions]]):
        state, action = divmod(int(broken[0]), n_actions)
        place = f"{dynamics.locate(state, action)}: " if dynamics.locate else ""
        fault = rows.describe_fault(storage, rewards, state, action)
        raise ValueError(f"{place}{states.describe(state)}, {actions.describe(action)} {fault}")
    if not allowed.all():
        stuck = ~allowed.any(axis=1)
        if len(refused := np.flatnonzero(stuck & ~terminal)):
            raise ValueError(
                f"{states.describe(refused[0])} has no allowed action: each is masked, pays -inf or has no outcomes; "
                "allow one, or list the state in terminal="
            )
        allowed[stuck] = True  # so that every state has a greedy action

    return {name: given.get(name) for name in OPTIONS} | {
        "storage": rows.tidy(storage, rewards, notes) if dynamics.notes is None else storage,
        "rewards": rewards,
        "gamma": gamma,
        "n_states": n_states,
        "n_actions": n_actions,
        "n_observations": _count_observations(given["observations"]) if "observations" in given else n_states,
        "start": given["start"] if "start" in given else default_start(terminal),
        "terminal": terminal,
        "allowed": allowed,
        "state_names": states.labels,
        "action_names": actions.labels,
        "_notes": notes,
        "_given": given,
        "_states": states,
    }


def default_start(terminal: np.ndarray) -> np.ndarray:
    possible = terminal if terminal.all() else ~terminal
    return possible / np.count_nonzero(possible)


def _idle_states(notes: np.ndarray, allowed: np.ndarray, reward_std: np.ndarray | None) -> np.ndarray:
    """The states in which every allowed action stays put and pays exactly 0."""
    idle = (notes & rows.IDLE > 0) & allowed
    if reward_std is not None:
        idle &= reward_std == 0
    candidates = np.flatnonzero(idle) // notes.shape[1]  # few, as a rule, and NumPy is slow along short rows
    candidates = candidates[np.diff(candidates, prepend=-1) > 0]
    states = np.zeros(len(notes), bool)
    states[candidates] = (idle[candidates] == allowed[candidates]).all(axis=1)
    return states


def _count_observations(observations: np.ndarray) -> int:
    return int(observations.max()) + 1 if observations.ndim == 1 else observations.shape[1]
