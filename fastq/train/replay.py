"""The steps of a run, found by running it again, and those that would follow if nothing more were learnt."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastq.compiler.arrays import record_dtype
from fastq.compiler.kernels import CPU, Options, run_checked
from fastq.model.world_rules import NO_LIMIT
from fastq.runtime.memory import require_memory
from fastq.simulate.frozen_play import FrozenPlay, play_on
from fastq.simulate.packing import pack
from fastq.simulate.recorder import Trajectory
from fastq.simulate.sampled_world import index_type
from fastq.simulate.views import BY_PAIR, MAX_ENTRIES
from fastq.train.job import Job
from fastq.train.population import Population
from fastq.train.trainer import Trainer

STEPS_A_CALL = 2**22  # of frozen play, between which Ctrl-C is heard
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


def play_frozen(
    job: Job, population: Population, policies: Sequence[np.ndarray], forced: np.ndarray, seeds: np.ndarray, steps: int
) -> np.ndarray:
    """The actions [seeds, steps, players] of the seeds at these places, from where they ended, with their own draws."""
    models = job.segments[-1].models
    packed = pack(models, job.dtype)
    fields = {"state": "int32", **dict(packed.state)}
    state = population.state[seeds]
    others = {"age": state["t"] - state["began"], "model": seeds % len(models)}
    others["time limit"] = np.array([model.time_limit or NO_LIMIT for model in models])[others["model"]]
    values = {name: state[name] for name in fields} | others
    fields |= dict.fromkeys(others, "int64")
    records = np.empty(len(seeds), record_dtype(fields))
    for name, value in values.items():
        records[name] = value

    played = np.empty((len(seeds), steps, len(policies)), np.int32)
    body = partial(play_on, packed, fields)
    options = Options(1, job.dtype.name)
    size = max(1, min(STEPS_A_CALL // steps, MAX_ENTRIES // max(policy[0].size for policy in policies)))
    for some in (slice(first, first + size) for first in range(0, len(seeds), size)):
        play = FrozenPlay(
            world=packed.arrays,
            records=records[some].view(np.int64),
            streams=population.streams[seeds[some]].ravel(),
            n_observations=np.int32(job.outline.n_observations),
            actions=job.outline.actions,
            policies=tuple(policy[seeds[some]].ravel() for policy in policies),
            forced=forced[seeds[some]].ravel(),
            steps=np.int64(steps),
            played=played[some].reshape(-1),
        )
        run_checked(body, ("play", packed.variant), options, play, len(played[some]), models[0], packed.can_loop)
    return played
