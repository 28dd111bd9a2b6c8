"""A `ModelBased` agent's counts, as a model."""

import numpy as np

from fastq.agents import ModelBased
from fastq.model import MDP
from fastq.model.experience import from_counts
from fastq.runtime.memory import require_memory
from fastq.train.first_tables import as_observed


def estimated_model(agent: ModelBased, memory: dict[str, np.ndarray], world: MDP) -> MDP:
    """The estimate in one agent's `memory`. Its states are what the agent sees of `world`."""
    allowed, sizes = as_observed(world)[0], np.diff(memory["_first"])
    pairs, n_states = np.arange(allowed.size).repeat(sizes), len(allowed)
    landings, counts = memory["_landing"][: len(pairs)], memory["_count"][: len(pairs)]
    if not agent.prior:  # a pair that was never tried still leads anywhere
        untried = np.flatnonzero(sizes == 0)
        require_memory(96 * len(untried) * n_states, "the estimate as a model", "train until more pairs are tried")
        pairs = np.append(pairs, untried.repeat(n_states))
        landings = np.append(landings, np.tile(2 * np.arange(n_states), len(untried)))
        counts = np.append(counts, np.ones(len(untried) * n_states))

    rewards = memory["_pay"].reshape(allowed.shape).copy()
    dynamics = from_counts(pairs, landings // 2, landings % 2 == 1, counts, rewards, agent.prior)
    options = {"allowed": allowed, "action_names": world.action_names}
    if world.observations is None:
        options |= {"start": world.start, "state_names": world.state_names}
    return MDP._build(dynamics, world.gamma if agent.gamma is None else agent.gamma, options)
