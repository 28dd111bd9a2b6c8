"""One agent's steps, found by running it again."""

from dataclasses import replace

import numpy as np

from fastq.compiler.kernels import CPU
from fastq.runtime.memory import require_memory
from fastq.simulate.packing import pack
from fastq.simulate.recorder import Trajectory
from fastq.simulate.sampled_world import index_type
from fastq.simulate.views import BY_PAIR
from fastq.train.job import Job
from fastq.train.population import Population
from fastq.train.trainer import Trainer

ADVICE = "ask for its first steps= only"


def replay(job: Job, steps: int) -> tuple[Trajectory, float]:
    """The first `steps` steps of a job with one row, and their total reward."""
    outline = job.outline
    parts = (
        len(pack(job.segments[-1].models, job.dtype).state) - 1 if outline.is_world and outline.has_observations else 0
    )
    if parts and any(x.new_world and type(x.models[0]) is not type(job.segments[-1].models[0]) for x in job.segments):
        raise ValueError("a run through worlds of several classes with `observe` has no one trajectory")
    require_memory(8 * steps * (3 + 2 * parts + 3 * len(outline.actions)), f"a trajectory of {steps:,} steps", ADVICE)
    by_player = (steps, len(outline.actions)) if outline.is_game else steps
    number = index_type(outline.n_states)
    states, next_states = np.zeros((2, steps, parts)) if parts else np.zeros((2, steps), number)
    terminated, truncated = np.zeros((2, steps), bool)
    actions = np.zeros(by_player, np.int32)
    seen = np.zeros(by_player, number)
    trajectory = Trajectory(states, actions, np.zeros(by_player), next_states, terminated, truncated, seen)
    return trajectory, float(rerun(job, trajectory).state["total"][0])


def repeats(job: Job, population: Population) -> bool:
    """Whether a job with one row ends, when it is run again, where `population` did."""
    again = rerun(job)
    pairs = [(again.streams, population.streams)]
    if not np.isnan(again.state["total"][0]):  # version 1 gave a diverged agent a total
        pairs.append((again.state["total"], population.state["total"]))
    if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
        return False
    # The release that wrote version 1 rounded powers, and whole numbers among float32, in other ways.
    tolerance = job.from_version_1 * 1000 * np.finfo(job.dtype).eps
    names = population.memory.keys() & {name for name in again.memory if name.endswith(BY_PAIR) or "table " in name}
    tables = [(again.memory[name], population.memory[name]) for name in names]
    return all(
        new.shape == old.shape
        and np.allclose(new, old, 0, tolerance * np.abs(old[np.isfinite(old)]).max(initial=0), True)
        for new, old in tables
    )


def rerun(job: Job, trajectory: Trajectory | None = None) -> Population:
    """Where a job's agents end, found by doing all of it again. They stop early once they have filled `trajectory`."""
    population = None
    for n_segments in range(1, len(job.segments) + 1):
        so_far = replace(job, record=(), measures=(), keep_q=True, segments=job.segments[:n_segments])
        population = Trainer(so_far, population, CPU, 1, trajectory).run()
    assert population is not None
    return population
