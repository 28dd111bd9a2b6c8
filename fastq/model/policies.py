"""Policies that are written by state, or with placeholders, as the arrays that solvers take."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import BELOW_ZERO, floats, numbers, probabilities, require
from fastq.model.building import Model
from fastq.model.forms import ModelForms
from fastq.model.names import Names
from fastq.model.options import distributions
from fastq.model.steps import Choices
from fastq.runtime.memory import require_memory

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
    require_memory(8 * array.size, f"a policy of shape {list(array.shape)}", "pass fewer at a time")
    if mdp.observations is None and mdp.terminal.any():
        array = _without_placeholders(mdp, array)
    if array.dtype.kind == "f" and array.min(initial=0) < 0:
        array = probabilities("policy", array)
        array[(array < 0) & (array >= -BELOW_ZERO)] = 0
    return array


def checked_policies(mdp: ModelForms, policy: Policy) -> tuple[np.ndarray, bool]:
    """A batch of policies over observations, as int32 [N, O] or float64 [N, O, A], and whether it came as a batch."""
    unit = "state" if mdp.observations is None else "observation"
    terminal = mdp.terminal if mdp.observations is None else False
    policies, is_batch = policy_batch(policy_array(mdp, policy), (mdp.n_observations, mdp.n_actions), unit, terminal)
    if mdp.lists_pairs:
        for index, one in enumerate(policies):
            choices_of(mdp, one, number=index if len(policies) > 1 else None)
    elif not mdp.allowed.all():
        _require_allowed(mdp, policies)
    return policies, is_batch


def is_by_state(policy: Policy) -> bool:
    """Whether it is a dict, or a batch of them."""
    is_batch = isinstance(policy, list | tuple) and bool(policy) and isinstance(policy[0], Mapping)
    return is_batch or isinstance(policy, Mapping)


def policy_batch(
    given: np.ndarray, shape: tuple[int, int], unit: str, terminal: np.ndarray | bool = False
) -> tuple[np.ndarray, bool]:
    """The same from an array, whose actions may yet be forbidden. `shape` counts the `unit`s and the actions."""
    fits_actions = given.ndim in (1, 2) and given.shape[-1] == shape[0]
    fits_chances = given.ndim in (2, 3) and given.shape[-2:] == shape
    if given.dtype.kind not in "biuf" or not (fits_actions or fits_chances):
        raise ValueError(
            f"policy must be ints [{shape[0]}], an action for each {unit}, or floats {list(shape)}, the actions' "
            f"probabilities, with a leading axis for a batch; not {given.dtype} {list(given.shape)}"
        )
    if fits_chances and (given.dtype.kind == "f" or not fits_actions):
        chances = given.astype(float)
        chances[..., 0] += terminal & ~chances.any(axis=-1)  # a terminal state's row may be left at 0
        policies = distributions("policy", chances).reshape(-1, *shape)
    else:
        is_action = (given >= 0) & (given < shape[1])
        if given.dtype.kind == "f":
            is_action &= given == np.round(given)
        require("policy", given, is_action, f"an action from 0 to {shape[1] - 1}")
        policies = np.ascontiguousarray(given.reshape(-1, shape[0]), np.int32)
    return policies, policies.ndim == given.ndim


def _require_allowed(mdp: Model, policies: np.ndarray) -> None:
    forbidden = ~mdp.allowed & ~mdp.terminal[:, None]
    step = 1 + 2**20 // mdp.allowed.size
    for first in range(0, len(policies), step):
        if (faults := (chances_by_state(mdp, policies[first : first + step]) > 0) & forbidden).any():
            index, state, action = map(int, np.unravel_index(faults.argmax(), faults.shape))
            _refuse_action(mdp, state, action, first + index if len(policies) > 1 else None)


def _refuse_action(mdp: Model, state: int, action: int, number: int | None) -> NoReturn:
    raise ValueError(
        f"{'the policy' if number is None else f'policy {number}'} takes action "
        f"{mdp.action_names[action]!r} in state {mdp.state_names[state]!r}, where it is not allowed"
    )


def chances_by_state(mdp: Model, policies: np.ndarray) -> np.ndarray:
    """The chance of each action in each state, [N, S, A]."""
    chances = policies if policies.ndim == 3 else (policies[..., None] == np.arange(mdp.n_actions)).astype(float)
    if mdp.observations is None:
        return chances
    return chances[:, mdp.observations] if mdp.observations.ndim == 1 else mdp.observations @ chances


def is_deterministic(mdp: Model, policies: np.ndarray) -> bool:
    """Whether each of a batch of policies takes one action in each state."""
    return policies.ndim == 2 and (mdp.observations is None or mdp.observations.ndim == 1)


def choices_of(mdp: Model, policy: np.ndarray, stays: np.ndarray | None = None, number: int | None = None) -> Choices:
    """The pairs that one checked policy takes. Of terminal states, those that `stays` marks take their first pair."""
    if is_deterministic(mdp, policy[None]):
        states = np.flatnonzero(~mdp.terminal)
        actions = policy[states if mdp.observations is None else mdp.observations[states]]
        chances = np.ones(len(states))
    else:
        require_memory(24 * mdp.n_states * mdp.n_actions, "the probabilities of all actions", "make the model smaller")
        table = chances_by_state(mdp, policy[None])[0]
        states, actions = np.nonzero((table > 0) & ~mdp.terminal[:, None])
        chances = table[states, actions]
    places = mdp.pairs.find(states, actions)
    if len(faults := np.flatnonzero(places < 0)):
        _refuse_action(mdp, int(states[faults[0]]), int(actions[faults[0]]), number)
    if stays is None or not stays.any():
        return Choices(states, places, chances)
    staying = np.flatnonzero(stays)
    at = np.searchsorted(states, staying)
    added = staying, mdp.pairs.offsets[staying], np.ones(len(staying))
    return Choices._make(np.insert(old, at, new) for old, new in zip((states, places, chances), added, strict=True))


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
    require_memory(8 * len(given) * n_actions, "the probabilities of all actions", "make the model smaller")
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
    if policy.dtype.kind == "f" and policy.shape[-2:] == (mdp.n_states, mdp.n_actions):
        missing = np.isnan(policy[..., mdp.terminal, :]).any()
        return np.where(mdp.terminal[:, None], np.eye(1, mdp.n_actions), policy) if missing else policy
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
    require_memory(
        8 * len(needed) * mdp.n_actions, "the probabilities of all actions", "give one action for each state"
    )
    chances = np.zeros((len(needed), mdp.n_actions))
    chances[:, 0] = 1
    for state, choice in choices.items():
        listed = {choice: 1} if actions.is_one(choice) else choice
        row = actions.spread("policy", listed) if isinstance(listed, Mapping) else floats("policy", listed)
        if row.shape != (mdp.n_actions,):
            raise ValueError(f"the policy needs an action or {mdp.n_actions} probabilities for {keys.describe(state)}")
        chances[state] = row
    return chances
