"""Finding again the user's classes with which a saved run was made."""

import itertools
from dataclasses import replace

from fastq.agents.base import Agent
from fastq.model.world import World
from fastq.train.descriptions import Saved, class_name
from fastq.train.job import Job
from fastq.train.learners import Learners
from fastq.train.replay import repeats
from fastq.train.saved_models import SavedWorld
from fastq.train.saving import Run, code_identity, namesakes

RULES_IN_VERSION_1 = "weighted step.expected(table) by that table's own policy, and did not stop a diverged agent"


def revived_job(run: Run) -> Job:
    """The job of a loaded run, with the user's agents and worlds that did it. The same name is not enough."""
    players = [own for own in run.by_player if own.origin]
    worlds = list({x: None for each in run.job.segments for x in each.models if isinstance(x, SavedWorld)})
    if not (players or worlds):
        return run.job
    choices = [_candidates(own) for own in run.by_player]
    world_choices = [dict(zip(worlds, x, strict=True)) for x in zip(*(x.revived() for x in worlds), strict=False)]
    if worlds and not world_choices:
        raise _missing("world", worlds[0].saved)

    def job_with(revived: dict[object, World], *line_up: Agent) -> Job:
        segments = (x._replace(models=tuple(revived.get(old, old) for old in x.models)) for x in run.job.segments)
        return replace(run.job, line_ups=(line_up,), segments=tuple(segments))

    def has_same_code(job: Job) -> bool:
        for own, origin in zip(job.by_player, run.origins, strict=True):
            if origin and Learners(own).rule.fingerprint != origin.fingerprint:
                return False
        pairs = zip(job.segments, run.job.segments, strict=True)
        return all(code_identity(new.models, job.dtype) == code_identity(old.models, job.dtype) for new, old in pairs)

    jobs = [job_with(*choice) for choice in itertools.product(world_choices or [{}], *choices)]
    # A fingerprint also changes with fastq's version, so a rule may prove itself by a rerun.
    repeating = (job for job in jobs if repeats(job.of_seeds(slice(1)), run.population.rows(slice(1))))
    if job := next(filter(has_same_code, jobs), None) or next(repeating, None):
        return job
    names = {class_name(x.origin.saved) for x in players if x.origin} | {class_name(x.saved) for x in worlds}
    message = f"the rule of {' or '.join(sorted(names))} is not the one that made this run; has it been edited since?"
    if run.job.from_version_1:
        message += f" If not: the run was saved by an earlier fastq, which {RULES_IN_VERSION_1}"
    raise ValueError(message)


def _candidates(run: Run) -> list[Agent]:
    """For one player's agent."""
    if not run.origin:
        return [run.job.agents[0]]
    if agents := list(namesakes(run.origin.saved, run.origin.tables)):
        return agents
    raise _missing("agent", run.origin.saved)


def _missing(kind: str, saved: Saved) -> ValueError:
    unsaved = [name for name, part in saved.description["settings"].items() if "unsaved" in part]
    advice = f". Nor does it hold the setting {unsaved[0]}, which needs a default" if unsaved else ""
    return ValueError(
        f"this run's {kind} is {saved!r}, and a file holds no code; define or import {class_name(saved)} and any "
        f"other class of yours that it names, as they were, and try again{advice}"
    )
