"""What training asks about a model: the states that can be reached, those with no way to an end, and the best gain."""

import numpy as np

from fastq.model import MDP
from fastq.plan.criteria import best_gain as gains
from fastq.plan.graph import search
from fastq.plan.pairs.plain import Extras, plain_of
from fastq.plan.problem import require_model


def reachable(mdp: MDP) -> np.ndarray:
    """Which states an agent can be in when it acts, as bool [S]: those not terminal that `start` can lead to."""
    return search.reachable(_with_same_paths(mdp))[: mdp.n_states]


def endless_states(mdp: MDP) -> np.ndarray:
    """The states that `mdp.start` can lead to, and from which no policy can end the episode.

    A time limit is ignored.

    >>> fq.endless_states(fq.envs.farm()).tolist()
    [0, 1]
    """
    states = search.endless_states(_with_same_paths(mdp))
    return states[states < mdp.n_states]


def best_gain(mdp: MDP, threads: int) -> float:
    """From `mdp.start`, with its time limit, among policies that may depend on the time within the episode."""
    if not mdp.lists_pairs:
        return gains.best_gain(mdp, threads)
    plain = plain_of(mdp, Extras.EVEN)
    return plain.steps * gains.best_gain(plain.mdp, threads)


def _with_same_paths(mdp: MDP) -> MDP:
    """A list of pairs is written out with added states, which keep it small."""
    return plain_of(mdp, Extras.ANY).mdp if require_model(mdp).lists_pairs else mdp
