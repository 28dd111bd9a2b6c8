"""Which states of a model can be reached, and from which no episode can end."""

import numpy as np

from fastq.model import MDP
from fastq.plan.graph import search
from fastq.plan.pairs.plain import Extras, plain_of
from fastq.plan.problem import require_model


def reachable(mdp: MDP) -> np.ndarray:
    """Which states an agent can be in when it acts, as bool [S]: those not terminal that `start` can lead to."""
    return search.reachable(_with_same_paths(mdp))[: mdp.n_states]


def endless_states(mdp: MDP) -> np.ndarray:
    """The states that `start` can lead to, and from which no policy can end the episode. A time limit is ignored."""
    states = search.endless_states(_with_same_paths(mdp))
    return states[states < mdp.n_states]


def _with_same_paths(mdp: MDP) -> MDP:
    """A list of pairs is written out with added states, which keep it small."""
    return plain_of(mdp, Extras.ANY).mdp if require_model(mdp).lists_pairs else mdp
