"""Agents whose tables stop being finite. The mark of one is that its total reward is NaN from that step on."""

import numpy as np

from fastq.model import MDP
from fastq.simulate.tracing import is_built_in
from fastq.simulate.world import largest_reward
from fastq.train.first_tables import openings_of
from fastq.train.job import Job
from fastq.train.population import Population


def may_diverge(job: Job) -> bool:
    """Whether the kernel must look at each value that the agents write.

    A built-in rule without traces or a bonus adds at most one reward to the largest value in each update. From numbers
    below the square root of the largest float, no run is long enough for that to overflow.
    """
    safe = float(np.finfo(job.dtype).max) ** 0.5
    if any(largest_reward(leg.models) > safe for leg in job.legs if leg.new_world):
        return True
    for agent in job.agents:
        if not is_built_in(agent) or getattr(agent, "trace", False) or getattr(agent, "bonus", False):
            return True
        if float(np.max(np.abs(agent.q0), initial=0, where=np.isfinite(agent.q0))) > safe:
            return True
    return False


def mark_diverged(agents: Population, models: tuple[MDP, ...], which_model: np.ndarray) -> None:
    """Mark the agents that have more values that are not finite than their model has forbidden pairs."""
    forbidden = openings_of(models).forbidden
    excused = 0 if forbidden is None else forbidden.sum((1, 2))[which_model % len(models)]
    not_finite = np.count_nonzero(~np.isfinite(agents.memory["tables"]), axis=(1, 2, 3))
    agents.state["total"][not_finite > excused] = np.nan
