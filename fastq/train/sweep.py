"""Training many agents on the same seeds, on one task or on several."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import overload

from numpy.typing import DTypeLike

from fastq.compiler.kernels import CPU
from fastq.results.result import Result
from fastq.results.study import Study
from fastq.results.suite import Suite, by_name, in_task
from fastq.results.training import RunOptions, kernel_groups, train_studies
from fastq.runtime.threads import thread_count
from fastq.train.job import Job, LineUp, Task
from fastq.train.recordable import Recordable, Stable
from fastq.train.trainer import Trainer

Agents = Iterable[LineUp] | Mapping[str, LineUp]


@overload
def sweep(mdp: Task, agents: Agents, **options: object) -> Study: ...
@overload
def sweep(mdp: Mapping[str, Task], agents: Agents, **options: object) -> Suite: ...
def sweep(  # type: ignore[misc]
    mdp: Task | Mapping[str, Task],
    agents: Agents,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    seeds: int | Iterable[int] = 1,
    steps: int | None = None,
    episodes: int | None = None,
    until: Stable | None = None,
    record: Iterable[Recordable] = (),
    points: int | None = None,
    keep_q: bool = True,
    max_states: int | None = None,
    dtype: DTypeLike = "float64",
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Study | Suite:
    """Train each agent on the same seeds. `study[i]` is bit-identical to `train(mdp, agents[i], ...)`.

    Agents that differ only in real numbers share one run, so one more value of a setting costs as much as its seeds do.

    Parameters
    ----------
    mdp
        As for `train`. A dict of models gives a `Suite`, with a study for each.
    agents
        A list, or a dict that gives them labels. In a game each entry is a line-up, as `train` takes one.
    checkpoint
        Progress is saved to this file, or for a suite to this folder, and the same call goes on from it.
    seeds, steps, episodes, until, record, points, keep_q, max_states, dtype, threads, device, executor, progress
        As for `train`.

    Examples
    --------
    >>> study = fq.sweep(fq.envs.farm(), fq.grid(fq.QLearning, alpha=[0.1, 0.5]), seeds=2, steps=20)
    >>> study.labels
    ['alpha=0.1', 'alpha=0.5']
    """
    if not isinstance(agents, Iterable):
        raise TypeError(f"sweep takes a list of agents, not {agents!r}; fq.train takes one")
    labels = [str(name) for name in agents] if isinstance(agents, Mapping) else None
    listed = list(agents.values() if isinstance(agents, Mapping) else agents)
    if not listed:
        raise ValueError("a sweep needs at least one agent")
    job = Job.checked(listed, seeds, record, dtype, keep_q, until, max_states)
    options = RunOptions(threads, device, executor, progress, checkpoint)
    if not isinstance(mdp, Mapping):
        (results,) = train_studies([job.extended(mdp, steps, episodes, points)], options)
        return Study(results, labels)

    jobs = {}
    for task, model in by_name(mdp).items():
        with in_task(task):
            jobs[task] = job.extended(model, steps, episodes, points)
            _check_agents(jobs[task], threads)
    if checkpoint is None:
        trained = train_studies(list(jobs.values()), options)
    else:
        trained = _train_in_turn(jobs, options, checkpoint)
    return Suite({task: Study(results, labels) for task, results in zip(jobs, trained, strict=True)})


def _check_agents(job: Job, threads: int | None) -> None:
    """Raise whatever training would raise before its first step."""
    for group in kernel_groups(job):
        Trainer(replace(job, line_ups=tuple(job.line_ups[i] for i in group)), None, CPU, thread_count(threads))


def _train_in_turn(jobs: Mapping[str, Job], options: RunOptions, folder: str | os.PathLike[str]) -> list[list[Result]]:
    """Each task has its own checkpoint, so finished tasks are not written again, and a later call may add tasks."""
    if Path(folder).is_file():
        raise ValueError(f"a suite's checkpoint is a folder, and {folder} is a file; choose another path")
    Path(folder).mkdir(exist_ok=True)
    trained = []
    for task, job in jobs.items():
        file = Path(folder, f"{hashlib.sha256(task.encode()).hexdigest()[:16]}.npz")  # a task's name may be any text
        with in_task(task):
            trained += train_studies([job], options._replace(checkpoint=file))
    return trained
