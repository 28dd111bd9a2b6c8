"""Parts of a job that can be done apart: some of its rows, for some of its length. The results are bit-identical."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastq.compiler.kernels import Device
from fastq.train.job import Job
from fastq.train.population import Population, has_converged
from fastq.train.trainer import Trainer

FIRST_STAGE = 10**5  # steps of all rows together; later stages grow until each takes the time allowed


class Piece(NamedTuple):
    """The rows first:stop of one of several jobs: whole agents, or some seeds of one agent."""

    job: int
    first: int
    stop: int
    population: Population | None  # after `done`; None before the first segment
    done: int = 0  # of the last segment: steps if it has a number of them, or else episodes
    seconds: float = 0.0
    stride: int = 0  # how much its next stage is to do
    overhead: float = math.inf  # the time of its quickest stage

    def split(self, job: Job, size: int) -> list["Piece"]:
        """Pieces of at most `size` rows, as even as they can be."""
        n = len(job.seeds)
        rows = self.stop - self.first
        if size >= rows:
            return [self]
        if size >= n:
            cuts = [self.first + n * cut for cut in _even_cuts(rows // n, size // n)]
        else:
            width = min(n, rows)
            cuts = sorted({at + cut for at in range(self.first, self.stop, width) for cut in _even_cuts(width, size)})
        return [
            self._replace(
                first=first,
                stop=stop,
                population=self.population and self.population.rows(slice(first - self.first, stop - self.first)),
                seconds=self.seconds * (stop - first) / rows,
            )
            for first, stop in pairwise(cuts)
        ]

    def part_of(self, job: Job) -> Job:
        n = len(job.seeds)
        part = replace(job, line_ups=job.line_ups[self.first // n : (self.stop - 1) // n + 1])
        return part if self.stop - self.first >= n else part.of_seeds(slice(self.first % n, (self.stop - 1) % n + 1))


def _even_cuts(length: int, most: int) -> list[int]:
    count = math.ceil(length / most)
    return [length * i // count for i in range(count + 1)]


def length_of(job: Job) -> int:
    """Of its last segment, in what `Piece.done` counts."""
    return job.segments[-1].steps or job.segments[-1].episodes or 0


def stage(job: Job, done: int, stop: int) -> Job:
    """The job up to `stop`, with a last segment from `done` on. Short of the job's end, it keeps its tables."""
    segment = job.segments[-1]
    counter = "steps" if job.segments[-1].steps else "episodes"
    ends = segment.window_ends
    if counter == segment.unit:  # a run with no point ahead would not go on, so one beyond `stop` stays
        ends = ends[: np.searchsorted(ends, ends[-1] - length_of(job) + stop) + 1]
    segments = [segment._replace(window_ends=ends, **{counter: done or stop})]  # type: ignore[arg-type]
    if done:
        segments.append(segment._replace(new_world=False, window_ends=ends[:0], **{counter: stop - done}))  # type: ignore[arg-type]
    return replace(job, segments=(*job.segments[:-1], *segments), keep_q=job.keep_q or stop < length_of(job))


def advanced(
    piece: Piece,
    job: Job,
    seconds: float | None,
    device: Device,
    threads: int,
    report: Callable[[float], object] = lambda work: None,
) -> Piece:
    """The piece after one more stage, which takes about `seconds` once its pace is known. None runs it to its end."""
    job = piece.part_of(job)
    began = time.perf_counter()
    segment = job.segments[-1]
    length = length_of(job)
    stride = piece.stride or max(1, FIRST_STAGE // job.n_rows // (1 if segment.steps else 100))
    stop = length if seconds is None else min(length, piece.done + stride)
    if not segment.steps:  # only a window's end stops a run of episodes
        ends = segment.window_ends - (segment.window_ends[-1] - length)
        stop = int(ends[np.searchsorted(ends, stop)])
    population = Trainer(stage(job, piece.done, stop), piece.population, device, threads).run(report)
    if stop == length and not job.keep_q:
        population = population._replace(memory={})

    # Stages never shrink, and stay long beside the cost of starting one.
    elapsed = time.perf_counter() - began
    overhead = min(piece.overhead, elapsed)
    growth = np.clip(max(seconds or 0, 5 * overhead) / elapsed, 1, 16)
    is_over = ((population.state["point"] == job.n_points) | has_converged(job, population.state)).all()
    stride = length if is_over else int((stop - piece.done) * growth)  # one idle stage reaches the cap
    return Piece(*piece[:3], population, stop, piece.seconds + elapsed, stride, overhead)
