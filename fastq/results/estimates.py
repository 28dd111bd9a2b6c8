"""An agent's counts, as a model."""

import numpy as np

from fastq.agents import PSRL, ModelBased
from fastq.agents.base import Agent
from fastq.agents.counts import Counts
from fastq.agents.memory import declarations
from fastq.model import MDP
from fastq.model.experience import from_counts
from fastq.model.outlines import AnyModel
from fastq.runtime.memory import require_memory
from fastq.simulate.views import BY_PAIR


def name_of_counts(agent: Agent) -> str:
    """That of the first `Counts` that it declares."""
    for name, declared in declarations(agent, agent).items():
        if isinstance(declared, Counts):
            return name
    raise TypeError(f"only an agent with fq.Counts, such as ModelBased, has a model; {type(agent).__name__} has none")


def estimated_model(agent: Agent, memory: dict[str, np.ndarray], world: AnyModel) -> MDP:
    """The estimate in one agent's `memory`. Its states are what the agent sees of `world`."""
    prefix = f"table {name_of_counts(agent)}."
    allowed = memory[BY_PAIR][0] != -np.inf
    n_states = len(allowed)
    prior = _prior(agent, n_states)
    sizes = np.diff(memory[prefix + "first"])
    pairs = np.arange(allowed.size).repeat(sizes)
    successors = memory[prefix + "successors"][: len(pairs)]
    counts = memory[prefix + "counts"][: len(pairs)]
    if not prior:  # a pair that was never tried still leads anywhere
        untried = np.flatnonzero(sizes == 0)
        require_memory(96 * len(untried) * n_states, "the estimate as a model", "train until more pairs are tried")
        pairs = np.append(pairs, untried.repeat(n_states))
        successors = np.append(successors, np.tile(2 * np.arange(n_states), len(untried)))
        counts = np.append(counts, np.ones(len(untried) * n_states))

    rewards = memory[prefix + "rewards"].copy()
    next_states = successors // 2
    terminated = successors % 2 == 1
    dynamics = from_counts(pairs, next_states, terminated, counts, rewards, prior)
    options: dict[str, object] = {"allowed": allowed}
    if isinstance(world, MDP):
        options["action_names"] = world.action_names
    if isinstance(world, MDP) and world.observations is None:
        options |= {"start": world.start, "state_names": world.state_names}
    return MDP._build(dynamics, world.gamma if agent.gamma is None else agent.gamma, options)


def _prior(agent: Agent, n_states: int) -> float:
    """What is added to the count of each next state."""
    if isinstance(agent, ModelBased | PSRL):
        return 1 / n_states if agent.prior is None else agent.prior
    return 0.0
