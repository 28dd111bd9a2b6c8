"""What a learner is told of its models: the forbidden actions and the terminal states."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.world import World
from fastq.simulate.sampled_world import allowed_actions


class Observed(NamedTuple):
    """What a learner is told of its models, by observation: one model's, or each seed's."""

    forbidden: np.ndarray | None  # bool [models, O, A]
    terminal: np.ndarray | None  # bool [models, O]

    @classmethod
    def of(cls, models: Sequence[Any], player: int = 0, dtype: DTypeLike = float) -> "Observed":
        if isinstance(models[0], World):
            allowed = allowed_actions(models, player, np.dtype(dtype))
            allowed |= ~allowed.any(2, keepdims=True)  # such a state fails only if an agent must act in it
            return cls(~allowed, None)
        each = ((x.allowed[player], x.terminal) if isinstance(x, Game) else as_observed(x) for x in models)
        allowed, terminal = (np.stack(x) for x in zip(*each, strict=True))
        return cls(None if allowed.all() else ~allowed, terminal if terminal.any() else None)


def as_observed(mdp: MDP) -> tuple[np.ndarray, np.ndarray]:
    """The allowed actions of each observation, and whether it is only ever made in a terminal state."""
    if mdp.observations is None:
        return mdp.allowed, mdp.terminal
    states, seen = (
        (np.arange(mdp.n_states), mdp.observations) if mdp.observations.ndim == 1 else mdp.observations.nonzero()
    )
    is_live = ~mdp.terminal[states]
    states = states[is_live]
    seen = seen[is_live]
    allowed = np.ones((mdp.n_observations, mdp.n_actions), bool)
    allowed[seen] = mdp.allowed[states]
    if len(clashes := np.flatnonzero((allowed[seen] != mdp.allowed[states]).any(1))):
        other = states[seen == seen[clashes[0]]][-1]
        raise ValueError(
            f"states {states[clashes[0]]} and {other} can both be seen as {seen[clashes[0]]} but allow different "
            "actions, so a learner could not tell what it may do; give them the same allowed actions or different "
            "observations"
        )
    return allowed, np.bincount(seen, minlength=mdp.n_observations) == 0
