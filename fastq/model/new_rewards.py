"""A model's arrays with other rewards, over the same transitions."""

from collections.abc import Mapping

import numpy as np

from fastq.io.numbers import floats, is_dict, is_sparse, numbers, require
from fastq.model import arrays, rows
from fastq.model.arrays import Dynamics
from fastq.model.building import Model
from fastq.model.pairs import afterstate_arrays, pair_arrays
from fastq.model.pairs.pair_arrays import PairDynamics
from fastq.model.storage import Dense, Sparse


def with_rewards(model: Model, rewards: object, options: Mapping[str, object]) -> Dynamics | PairDynamics:
    """The rewards say anew which pairs are forbidden, except that a pair which has no outcomes stays so."""
    return _of_table(model, rewards) if model._listed is None else _of_pairs(model, rewards, options)


def _is_shifted_copy(old: np.ndarray, new: np.ndarray, forbidden: np.ndarray) -> bool:
    """Whether the new rewards evidently come from `mdp.rewards`, which shows 0 for a forbidden pair, and not -inf."""
    if not forbidden.any() or (new == -np.inf).any():
        return False
    shift = new[forbidden][0]
    return bool((new[forbidden] == 0).all() or np.array_equal(new, old + shift))


def _shape_of(rewards: object) -> tuple[int, ...]:
    if is_sparse(rewards):
        return rewards.shape
    return () if is_dict(rewards) else numbers("rewards", rewards).shape


def _require_finite(name: str, rewards: np.ndarray, model: Model) -> None:
    """The rewards of terminal states and masked actions are never paid, and may be anything."""
    is_used = ~model.terminal[:, None] & model._given.get("allowed", True)
    require(name, rewards, (rewards < np.inf) | ~is_used, "finite, or -inf to forbid the action")


def _of_table(model: Model, rewards: object) -> Dynamics:
    shape = model.n_states, model.n_actions
    by_outcome_shape = (shape[0] * shape[1], shape[0]) if is_sparse(rewards) else (*shape, shape[0])
    if _shape_of(rewards) == by_outcome_shape != shape:
        return _by_outcome(model, rewards)
    table, by_state = pair_arrays.reward_table(rewards, model.state_names, shape)
    new = floats("rewards", table.toarray() if is_sparse(table) else table)
    was_forbidden = model._row_flags & rows.FORBIDDEN > 0
    stays_forbidden = was_forbidden & (model._row_flags & rows.BROKEN > 0)
    if _is_shifted_copy(model.rewards, new, was_forbidden & ~stays_forbidden):
        stays_forbidden = was_forbidden
    new[stays_forbidden] = -np.inf
    row_flags = rows.with_rewards(model._row_flags, new)
    _require_finite("rewards", new, model)
    row_flags[~(new < np.inf)] |= rows.BROKEN
    new[~np.isfinite(new)] = 0
    return Dynamics(model.storage._replace(rewards=None), new, row_flags, by_state=by_state)


def _by_outcome(model: Model, rewards: object) -> Dynamics:
    """Rewards by next state need the pass that inspects rows, which works in place, and so on a copy."""
    storage = model.storage
    copy = type(storage)._make(None if column is None else column.copy() for column in storage._replace(rewards=None))
    if isinstance(copy, Dense):
        table = rewards.toarray() if is_sparse(rewards) else rewards
        paid = floats("rewards", table).reshape(copy.probabilities.shape)
    else:
        paid = arrays.rewards_of_outcomes(copy, rewards.tocsr() if is_sparse(rewards) else numbers("rewards", rewards))
    copy = copy._replace(rewards=paid)
    lacks_outcomes = model._row_flags & (rows.BROKEN | rows.FORBIDDEN) == rows.BROKEN | rows.FORBIDDEN
    expected = np.where(lacks_outcomes, -np.inf, 0.0)
    row_flags, _ = rows.inspect(copy, expected, model.n_states)
    _require_finite("the mean of rewards", expected, model)
    expected[~np.isfinite(expected)] = 0
    paid[~np.isfinite(paid)] = 0
    is_varied = (row_flags & rows.VARIED).any()
    return Dynamics(storage._replace(rewards=paid if is_varied else None), expected, row_flags)


def _of_pairs(model: Model, rewards: object, options: Mapping[str, object]) -> PairDynamics:
    listed = model._listed
    assert listed is not None
    shape = model.n_states, model.n_actions
    if not (is_sparse(rewards) or is_dict(rewards)):
        rewards = numbers("rewards", rewards)
        if rewards.ndim == 3 and (len(rewards) * rewards.shape[1], rewards.shape[2]) == shape:
            rewards = rewards.reshape(shape)  # as `from_exogenous` takes them
    table, by_state = pair_arrays.reward_table(rewards, model.state_names, shape)
    inspected = model._inspected
    if listed.table is not None:
        if (allowed := pair_arrays.few_allowed(options, model.n_states, model.n_actions)) is not None:
            paid = floats("rewards", table[allowed.nonzero()])
            dynamics = pair_arrays.of_allowed(allowed, paid, listed.rows, listed.table)
            return dynamics._replace(inspected=inspected, by_state=by_state)
        afterstate_arrays.require_room(model.n_states, model.n_actions)
        pairs = afterstate_arrays.finite_pairs(table, listed.rows, listed.table)
        if len(listed.rewards) < len(pairs.rewards) == model.n_states * model.n_actions:
            was_listed = listed.spread(np.ones(len(listed.rewards), bool), False, "rewards").ravel()
            if _is_shifted_copy(listed.spread(listed.rewards, 0, "rewards").ravel(), pairs.rewards, ~was_listed):
                pairs = pairs.subset(was_listed)
        return PairDynamics(pairs, inspected, by_state=by_state)

    new = floats("rewards", listed.picked(table))
    was_forbidden = listed.rewards == -np.inf
    if _is_shifted_copy(np.where(was_forbidden, 0, listed.rewards), new, was_forbidden):
        new[was_forbidden] = -np.inf
    new[was_forbidden & (inspected.flags & rows.BROKEN > 0)] = -np.inf
    inspected = inspected._replace(flags=rows.with_rewards(inspected.flags, new))
    assert isinstance(listed.rows, Sparse)
    listed = listed._replace(rows=listed.rows._replace(rewards=None))
    return PairDynamics(listed._replace(rewards=new), inspected, by_state=by_state)
