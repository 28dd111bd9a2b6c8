"""Policies that are written by state, or with placeholders, as the arrays that solvers take."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import BELOW_ZERO, floats, numbers, probabilities, require
from fastq.model.building import Model
from fastq.model.names import Names
from fastq.model.options import distributions

Choice = Hashable | ArrayLike | Mapping[Hashable, float]  # an action, or the chance of each
Policy = ArrayLike | Mapping[Hashable, Choice] | Sequence[Mapping[Hashable, Choice]]


def policy_array(mdp: Model, policy: Policy) -> np.ndarray:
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


def action_chances(mdp: Model, policy: Policy) -> np.ndarray:
    """A policy over observations, or over states, as the chance [S, A] of each action in each state."""
    given = numbers("policy", policy_array(mdp, policy))
    n_seen = mdp.n_observations
    n_actions = mdp.n_actions
    if given.shape[:1] not in ((mdp.n_states,), (n_seen,)) or given.shape[1:] not in ((), (n_actions,)):
        raise ValueError(
            f"policy must be ints [{n_seen}] or probabilities [{n_seen}, {n_actions}], not of shape "
            f"{list(given.shape)}; from a batch, pick one"
        )
    if given.ndim == 1:
        require("policy", given, np.isin(given, range(n_actions)), f"an action from 0 to {n_actions - 1}")
        chances = given[:, None] == np.arange(n_actions)
    else:
        chances = distributions("policy", floats("policy", given))
    if mdp.observations is None or len(given) != n_seen:
        return chances
    return chances[mdp.observations] if mdp.observations.ndim == 1 else mdp.observations @ chances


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


def _from_mapping(mdp: Model, policy: Mapping[Hashable, Choice]) -> np.ndarray:
    """Each state has an action, or its chances as a sequence or a dict by action. Terminal states may be left out."""
    if mdp.observations is None:
        keys = mdp._states
        needed = ~mdp.terminal
    else:
        keys = Names("observation", None, mdp.n_observations)
        needed = np.ones(mdp.n_observations, bool)
    actions = mdp._actions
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
        listed = {choice: 1} if actions.is_one(choice) else choice
        row = actions.spread("policy", listed) if isinstance(listed, Mapping) else floats("policy", listed)
        if row.shape != (mdp.n_actions,):
            raise ValueError(f"the policy needs an action or {mdp.n_actions} chances for {keys.describe(state)}")
        chances[state] = row
    return chances
