"""Policies that are written by state, or with placeholders, as the arrays that solvers take."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import BELOW_ZERO, floats, probabilities
from fastq.model.names import Names


class Model(Protocol):
    """What this module reads of an `MDP`."""

    n_states: int
    n_actions: int
    n_observations: int
    terminal: np.ndarray
    allowed: np.ndarray
    observations: np.ndarray | None
    state_names: Sequence[Hashable]
    action_names: Sequence[Hashable]


def policy_array(mdp: Model, policy: ArrayLike | Mapping) -> ArrayLike:
    """`policy` as an array, without placeholders at terminal states or rounding below zero. It is not checked yet."""
    if isinstance(policy, Mapping):
        policy = _from_mapping(mdp, policy)
    elif isinstance(policy, list | tuple) and policy and all(isinstance(item, Mapping) for item in policy):
        batch = [_from_mapping(mdp, item) for item in policy]  # type: ignore[arg-type]
        if len({item.ndim for item in batch}) > 1:
            batch = [item if item.ndim == 2 else np.eye(mdp.n_actions)[item] for item in batch]
        policy = np.stack(batch)
    array = np.asarray(policy)
    if mdp.observations is None and mdp.terminal.any():
        array = _without_placeholders(mdp, array)
    if array.dtype.kind == "f" and array.min(initial=0) < 0:
        array = probabilities("policy", array)
        array[(array < 0) & (array >= -BELOW_ZERO)] = 0
    return array


def _without_placeholders(mdp: Model, policy: np.ndarray) -> np.ndarray:
    if policy.dtype == object:
        policy = floats("policy", policy)
    if policy.dtype.kind == "f" and policy.shape[-2:] == mdp.allowed.shape:
        missing = np.isnan(policy[..., mdp.terminal, :]).any()
        return np.where(mdp.terminal[:, None], np.eye(mdp.n_actions)[0], policy) if missing else policy
    if policy.dtype.kind in "if" and policy.shape[-1:] == mdp.terminal.shape:
        at_ends = policy[..., mdp.terminal]
        if not ((at_ends >= 0) & (at_ends < mdp.n_actions)).all():
            return np.where(mdp.terminal, 0, policy)
    return policy


def _from_mapping(mdp: Model, policy: Mapping) -> np.ndarray:
    """Each state has an action, or its chances as a sequence or a dict by action. Terminal states may be left out."""
    is_seen_whole = mdp.observations is None
    keys = (
        Names("state", mdp.state_names, mdp.n_states)
        if is_seen_whole
        else Names("observation", None, mdp.n_observations)
    )
    actions = Names("action", mdp.action_names, mdp.n_actions)
    needed = ~mdp.terminal if is_seen_whole else np.ones(mdp.n_observations, bool)
    choices = {state: choice for state, choice in keys.by_index("policy", policy).items() if needed[state]}
    for state in np.flatnonzero(needed).tolist():
        if choices.get(state) is None:
            raise ValueError(f"the policy has no action for {keys.describe(state)}")

    if all(map(actions.is_one, choices.values())):
        chosen = np.zeros(len(needed), np.int64)
        chosen[list(choices)] = [actions.resolve("policy", choice) for choice in choices.values()]
        return chosen
    chances = np.zeros((len(needed), mdp.n_actions))
    chances[:, 0] = 1
    for state, choice in choices.items():
        if actions.is_one(choice):
            choice = {choice: 1}
        row = actions.spread("policy", choice) if isinstance(choice, Mapping) else floats("policy", choice)
        if row.shape != (mdp.n_actions,):
            raise ValueError(f"the policy needs an action or {mdp.n_actions} chances for {keys.describe(state)}")
        chances[state] = row
    return chances
