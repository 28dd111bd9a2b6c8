"""Training the agents of a study in groups that share a kernel, and giving each its own result."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

from fastq.results.game_result import result_of
from fastq.results.result import Result
from fastq.simulate.rule import structure_of
from fastq.train.job import Job
from fastq.train.population import Population
from fastq.train.running import carry_out


class RunOptions(NamedTuple):
    """The arguments of `sweep` that do not change its results."""

    threads: int | None
    device: str
    executor: Executor | None
    progress: bool | None
    checkpoint: str | os.PathLike[str] | None = None


def train_studies(
    jobs: Sequence[Job], options: RunOptions, earlier: Sequence[Sequence[Result]] = ()
) -> list[list[Result]]:
    """For each job, a result for each of its agents. All are checked before any is trained.

    `earlier` holds the study that each job resumes.
    """
    groups = [(j, group) for j, job in enumerate(jobs) for group in kernel_groups(job)]
    parts = [replace(jobs[j], line_ups=tuple(jobs[j].line_ups[i] for i in group)) for j, group in groups]
    resumed = [
        Population.joined([earlier[j][i]._population for i in group]) if earlier else None for j, group in groups
    ]

    results: dict[tuple[int, int], Result] = {}
    for (j, group), (population, seconds) in zip(groups, carry_out(parts, resumed, *options), strict=True):
        n_seeds = len(jobs[j].seeds)
        for place, i in enumerate(group):
            own_job = replace(jobs[j], line_ups=(jobs[j].line_ups[i],))
            own_rows = population.rows(slice(place * n_seeds, (place + 1) * n_seeds))
            own_seconds = seconds / len(group) + (earlier[j][i].seconds if earlier else 0)
            results[j, i] = result_of(own_job, own_rows, own_seconds, like=results.get((j, group[0])))
    return [[results[j, i] for i in range(len(job.line_ups))] for j, job in enumerate(jobs)]


def kernel_groups(job: Job) -> list[list[int]]:
    """The places of the agents, in groups that can share a kernel."""
    groups = defaultdict(list)
    for i, line_up in enumerate(job.line_ups):
        groups[tuple(map(structure_of, line_up))].append(i)
    return list(groups.values())
