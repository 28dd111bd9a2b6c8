"""Checking users' policies."""

from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from fastq.model import MDP
from fastq.model.policies import policy_array
from fastq.model.rows import SUM_TOLERANCE

Policy = ArrayLike | Mapping[Hashable, object]


def checked_policies(mdp: MDP, policy: Policy) -> tuple[np.ndarray, bool]:
    """A batch of policies over observations, as int32 [N, O] or float64 [N, O, A], and whether it came as a batch."""
    given = np.asarray(policy_array(mdp, policy))
    shape = (mdp.n_observations, mdp.n_actions)
    fits_actions = given.ndim in (1, 2) and given.shape[-1] == shape[0]
    fits_chances = given.ndim in (2, 3) and given.shape[-2:] == shape
    if given.dtype.kind not in "biuf" or not (fits_actions or fits_chances):
        raise ValueError(
            f"policy must be ints [{shape[0]}], an action for each {_unit(mdp)}, or floats {list(shape)}, the actions' "
            f"probabilities, with a leading axis for a batch; not {given.dtype} {list(given.shape)}"
        )
    if fits_chances and (given.dtype.kind == "f" or not fits_actions):
        return _checked_chances(mdp, given.reshape(-1, *shape).astype(float)), given.ndim == 3
    return _checked_actions(mdp, given.reshape(-1, shape[0])), given.ndim == 2


def _unit(mdp: MDP) -> str:
    return "state" if mdp.observations is None else "observation"


def _place(mdp: MDP, faults: np.ndarray, unit: str) -> tuple[str, tuple[int, ...]]:
    """The first fault in a batch, in words and as an index."""
    index = tuple(map(int, np.unravel_index(faults.argmax(), faults.shape)))
    name = mdp.state_names[index[1]] if unit == "state" else index[1]
    return f"{f'policy {index[0]}' if len(faults) > 1 else 'the policy'}, in {unit} {name!r},", index


def _checked_actions(mdp: MDP, actions: np.ndarray) -> np.ndarray:
    faults = ~((actions >= 0) & (actions < mdp.n_actions))
    if actions.dtype.kind == "f":
        faults |= actions != np.round(actions)
    if faults.any():
        place, index = _place(mdp, faults, _unit(mdp))
        raise ValueError(
            f"{place} takes action {actions[index]}; actions are whole numbers from 0 to {mdp.n_actions - 1}"
        )
    actions = np.ascontiguousarray(actions, np.int32)
    if not mdp.allowed.all():
        _require_allowed(mdp, actions)
    return actions


def _checked_chances(mdp: MDP, chances: np.ndarray) -> np.ndarray:
    sums = chances.sum(axis=2)
    wrong = ~(abs(sums - 1) <= SUM_TOLERANCE)
    if mdp.observations is None:
        wrong &= ~(mdp.terminal & (sums == 0))
    if (faults := wrong | ~(chances >= 0).all(axis=2)).any():
        place, index = _place(mdp, faults, _unit(mdp))
        raise ValueError(f"{place} has probabilities {chances[index]}; they must be at least 0 and sum to 1")
    chances /= np.where(sums, sums, 1)[..., None]
    if not mdp.allowed.all():
        _require_allowed(mdp, chances)
    return chances


def _require_allowed(mdp: MDP, policies: np.ndarray) -> None:
    forbidden = ~mdp.allowed & ~mdp.terminal[:, None]
    step = 1 + 2**20 // mdp.allowed.size
    for first in range(0, len(policies), step):
        if (faults := (chances_by_state(mdp, policies[first : first + step]) > 0) & forbidden).any():
            index, state, action = np.unravel_index(faults.argmax(), faults.shape)
            raise ValueError(
                f"{f'policy {first + index}' if len(policies) > 1 else 'the policy'} takes action "
                f"{mdp.action_names[action]!r} in state {mdp.state_names[state]!r}, where it is not allowed"
            )


def chances_by_state(mdp: MDP, policies: np.ndarray) -> np.ndarray:
    """The chance of each action in each state, [N, S, A]."""
    chances = policies if policies.ndim == 3 else (policies[..., None] == np.arange(mdp.n_actions)).astype(float)
    if mdp.observations is None:
        return chances
    return chances[:, mdp.observations] if mdp.observations.ndim == 1 else mdp.observations @ chances
