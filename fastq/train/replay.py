"""One agent's steps, found by running it again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastq.compiler.processor import CPU
from fastq.runtime.memory import require_memory
from fastq.train.job import Job
from fastq.train.population import Population
from fastq.train.trainer import Trainer

_COLUMNS = {
    "state": "i4",
    "action": "i4",
    "reward": "f8",
    "next_state": "i4",
    "terminated": "?",
    "truncated": "?",
    "seen": "i4",
}


class Trajectory(NamedTuple):
    """One entry for each step. States are the true ones; `observations` is what the agent saw of `states`."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    observations: np.ndarray


def replay(job: Job, steps: int) -> tuple[Trajectory, float]:
    """The first `steps` steps of a job with one row, and their total reward."""
    require_memory(26 * steps, f"a trajectory of {steps:,} steps", "ask for its first steps= only")
    log = {name: np.zeros(steps, kind) for name, kind in _COLUMNS.items()}
    total = rerun(job, log).state["total"][0]
    return Trajectory(*log.values()), float(total)


def repeats(job: Job, population: Population) -> bool:
    """Whether a job with one row ends, when it is run again, where `population` did."""
    again = rerun(job)
    pairs = [(again.streams, population.streams)]
    if not np.isnan(again.state["total"][0]):  # version 1 gave a diverged agent a total
        pairs.append((again.state["total"], population.state["total"]))
    pairs += [(again.memory["tables"], population.memory["tables"])] if job.keep_q else []
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def rerun(job: Job, log: dict[str, np.ndarray] | None = None) -> Population:
    """Where a job's agents end, found by doing all its legs again. They stop early once they have filled `log`."""
    population = None
    for n_legs in range(1, len(job.legs) + 1):
        so_far = replace(job, record=(), keep_q=True, legs=job.legs[:n_legs])
        population = Trainer(so_far, population, CPU, 1, log).run()
    assert population is not None
    return population
