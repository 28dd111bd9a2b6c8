"""A `ModelBased` agent's counts, as a model."""

import numpy as np

from fastq.agents import ModelBased
from fastq.model import MDP
from fastq.model.experience import from_counts
from fastq.runtime.memory import require_memory
from fastq.train.learners import as_observed


def estimated_model(agent: ModelBased, memory: dict[str, np.ndarray], world: MDP) -> MDP:
    """The estimate in one agent's `memory`. Its states are what the agent sees of `world`."""
    allowed, sizes = as_observed(world)[0], np.diff(memory["table seen.first"])
    pairs, n_states = np.arange(allowed.size).repeat(sizes), len(allowed)
    successors, counts = memory["table seen.successors"][: len(pairs)], memory["table seen.counts"][: len(pairs)]
    if not agent.prior:  # a pair that was never tried still leads anywhere
        untried = np.flatnonzero(sizes == 0)
        require_memory(96 * len(untried) * n_states, "the estimate as a model", "train until more pairs are tried")
        pairs = np.append(pairs, untried.repeat(n_states))
        successors = np.append(successors, np.tile(2 * np.arange(n_states), len(untried)))
        counts = np.append(counts, np.ones(len(untried) * n_states))

    rewards = memory["table seen.rewards"].reshape(allowed.shape).copy()
    dynamics = from_counts(pairs, successors // 2, successors % 2 == 1, counts, rewards, agent.prior)
    options = {"allowed": allowed, "action_names": world.action_names}
    if world.observations is None:
        options |= {"start": world.start, "state_names": world.state_names}
    return MDP._build(dynamics, world.gamma if agent.gamma is None else agent.gamma, options)
