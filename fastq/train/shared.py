"""What the batches of one run have in common, and how one of them stops the others."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fastq.compiler.errors import RuleError, error_from_alarm
from fastq.compiler.kernels import Device, Options, checks_in
from fastq.model.world_rules import NO_LIMIT
from fastq.simulate.loop import train_agents
from fastq.simulate.recorder import Trajectory
from fastq.simulate.run import Arguments, Source
from fastq.train.job import Job
from fastq.train.measures import ExactAnswers
from fastq.train.players import Players
from fastq.train.population import Population


@dataclass
class Shared:
    job: Job
    players: Players
    source: Source
    options: Options
    can_loop: bool
    fields: tuple[str, ...]
    answers: ExactAnswers
    before: Population | None
    device: Device
    world: object
    trajectory: Trajectory | None
    alarm: np.ndarray
    advance: Callable[[float], object]
    starts_alike: bool  # a GPU copies each agent's first tables to all its seeds
    stopped: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        job = self.job
        self.budget = 64 if self.can_loop else 4096  # steps in a slice, which batches adjust to the time
        self.settings = [own.settings() for own in self.players]
        self.window_ends = self.device.put(np.append(job.window_ends, NO_LIMIT))
        self.verdicts = self.device.put(self.answers.verdicts)
        self.counted = self.device.put(tuple(key.places(job.segments[-1].models) for key in job.counted))

    def stop(self) -> None:
        self.stopped.set()
        if self.can_loop:
            self.device.interrupt(self.alarm)

    def error(self, alarm: np.ndarray, arguments: Arguments) -> RuleError:
        """That of the check which set off the alarm."""
        checks = checks_in(partial(train_agents, self.source), self.options._replace(width=2), arguments)
        number = int(alarm[0])
        is_worlds = number in self.source.world.checks or (number in checks and checks[number].is_described)
        owners = self.job.segments[-1].models[:1] if is_worlds else self.source.agents
        return error_from_alarm(alarm, checks, " or ".join(dict.fromkeys(type(x).__name__ for x in owners)))
