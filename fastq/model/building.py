"""Working out a model's attributes from its arrays and options, and refusing whatever is wrong with them."""

from typing import Any

import numpy as np

from fastq.model import rows, terminals
from fastq.model.arrays import Dynamics
from fastq.model.names import Names
from fastq.model.options import OPTIONS, checked
from fastq.model.storage import Sparse
from fastq.runtime.checks import real_number


def attributes(dynamics: Dynamics, gamma: float, options: dict[str, Any]) -> dict[str, Any]:
    """All that an `MDP` holds. It takes over the arrays in `dynamics`."""
    storage = dynamics.storage
    rewards = dynamics.rewards
    gamma = real_number("gamma", gamma, 0, 1)
    n_states, n_actions = rewards.shape
    states = Names("state", options.get("state_names"), n_states)
    actions = Names("action", options.get("action_names"), n_actions)
    given = checked(options, states, actions)
    notes, is_redirected = _inspect(dynamics)

    allowed = (notes & rows.BANNED == 0) & given.get("allowed", True)
    terminal, inferred = _terminal_states(dynamics, notes, allowed, given)
    ended = _ended_states(dynamics, notes, allowed)
    if ended.any() or is_redirected:  # the stored rows no longer tell which states are terminal
        terminal = given["terminal"] = terminal | ended
        inferred &= ~ended

    broken = np.flatnonzero((notes & rows.BROKEN > 0) & allowed)
    if len(broken := broken[~terminal[broken // n_actions]]):
        state, action = divmod(int(broken[0]), n_actions)
        place = f"{dynamics.locate(state, action)}: " if dynamics.locate else ""
        if isinstance(storage, Sparse) and dynamics.given_successors is not None:
            storage = storage._replace(next_states=dynamics.given_successors.ravel())
        fault = rows.describe_fault(storage, rewards, state, action, states)
        raise ValueError(f"{place}{states.describe(state)}, {actions.describe(action)} {fault}")
    if not allowed.all():
        stuck = ~allowed.any(axis=1)
        if len(refused := np.flatnonzero(stuck & ~terminal)):
            raise ValueError(
                f"{states.describe(refused[0])} has no allowed action: each is masked, pays -inf or has no outcomes; "
                "allow one, or list the state in terminal="
            )
        allowed[stuck] = True  # so that every state has a greedy action

    terminal_values = None
    if "terminal_values" in given:
        terminal_values = terminals.worth(given["terminal_values"], terminal, states)
        if terminal_values is None and given["terminal_values"].any():
            terminals.require_some_effect(options["terminal_values"], storage, terminal)
    elif n_actions > 1 or dynamics.by_state:
        terminals.require_no_own_reward(rewards, notes, allowed, terminal, states)

    return {name: given.get(name) for name in OPTIONS} | {
        "storage": rows.tidy(storage, rewards, notes) if dynamics.notes is None else storage,
        "rewards": rewards,
        "gamma": gamma,
        "n_states": n_states,
        "n_actions": n_actions,
        "n_observations": _count_observations(given["observations"]) if "observations" in given else n_states,
        "start": given["start"] if "start" in given else default_start(terminal),
        "terminal": terminal,
        "inferred_terminal": inferred,
        "terminal_values": terminal_values,
        "allowed": allowed,
        "state_names": states.labels,
        "action_names": actions.labels,
        "_notes": notes,
        "_by_state": dynamics.by_state,
        "_given": given,
        "_states": states,
    }


def default_start(terminal: np.ndarray) -> np.ndarray:
    possible = terminal if terminal.all() else ~terminal
    return possible / np.count_nonzero(possible)


def _inspect(dynamics: Dynamics) -> tuple[np.ndarray, bool]:
    """The notes on each row, and whether one only seems to stay put, its successor having been a placeholder."""
    if dynamics.notes is not None:
        return dynamics.notes, False
    redirected = rows.redirect_endings(dynamics.storage, *dynamics.rewards.shape)
    notes = rows.inspect(dynamics.storage, dynamics.rewards)
    redirected = redirected[notes.ravel()[redirected] & rows.IDLE > 0]
    notes.ravel()[redirected] &= ~np.uint8(rows.IDLE)
    return notes, len(redirected) > 0


def _terminal_states(
    dynamics: Dynamics, notes: np.ndarray, allowed: np.ndarray, given: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The states that are given as terminal or else are idle, and those of them that nobody called terminal."""
    if "terminal" in given:
        return given["terminal"], given["terminal"] & (False if dynamics.inferred is None else dynamics.inferred)
    idle = terminals.idle_states(notes, allowed, given.get("reward_std"))
    return idle, idle & ~terminals.flagged_states(dynamics.storage, allowed, idle)


def _ended_states(dynamics: Dynamics, notes: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The states that are terminal whatever the options say, such as those with no rows that only endings enter."""
    ended = np.zeros(len(notes), bool) if dynamics.ended is None else dynamics.ended
    if not isinstance(dynamics.storage, Sparse) or dynamics.storage.terminated is None:
        return ended
    has_outcomes = np.zeros(len(notes), bool)
    if (notes & (rows.BROKEN | rows.BANNED)).any():
        is_state = dynamics.storage.next_states.view(np.uint32) < len(notes)
        has_outcomes[dynamics.storage.pairs()[is_state & (dynamics.storage.probabilities > 0)] // notes.shape[1]] = True
        return ended | terminals.flagged_states(dynamics.storage, allowed, ~has_outcomes)
    return ended


def _count_observations(observations: np.ndarray) -> int:
    return int(observations.max()) + 1 if observations.ndim == 1 else observations.shape[1]
