"""Checks on the arrays and options that a game is given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.numbers import flags, floats
from fastq.model.base_world import MAX_PLAYERS


def require_known(options: Mapping[str, object], known: Sequence[str]) -> None:
    if unknown := options.keys() - set(known):
        raise TypeError(f"this game has no option {min(unknown)!r}; its options are gamma, {', '.join(known)}")


def checked_payoffs(name: str, given: ArrayLike, leading: str) -> np.ndarray:
    """A copy, whose shape is checked. `leading` spells the axes before the players'."""
    if isinstance(given, list | tuple) and given and all(isinstance(x, np.ndarray) for x in given):
        raise ValueError(
            f"{name} must be one array, whose last axis is the player; of one for each, give np.stack(..., -1)"
        )
    paid = floats(name, given)
    players = paid.ndim - 1 - bool(leading)
    if not (1 <= players <= MAX_PLAYERS and paid.shape[-1] == players and paid.size):
        raise ValueError(
            f"{name} must be [{leading}A1, ..., An, n], with an axis for each of up to {MAX_PLAYERS} players' actions "
            f"and a last for whose payoff it is, not {list(paid.shape)}"
        )
    return paid


def checked_allowed(given: Any, n_states: int, actions: Sequence[int]) -> list[np.ndarray]:
    if given is None:
        return [np.ones((n_states, count), bool) for count in actions]
    allowed = [flags("allowed", mask) for mask in given] if np.iterable(given) else []
    shapes = [[n_states, count] for count in actions]
    if [list(mask.shape) for mask in allowed] != shapes:
        raise ValueError(f"allowed must list a bool array for each player, of the shapes {shapes}")
    return allowed


def jointly_allowed(allowed: Sequence[np.ndarray]) -> np.ndarray:
    """The joint actions that are allowed, [S, A1 · ... · An]."""
    joint = allowed[0]
    for mask in allowed[1:]:
        joint = (joint[:, :, None] & mask[:, None, :]).reshape(len(mask), -1)
    return joint
