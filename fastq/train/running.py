"""Carrying out jobs: here or on an executor, in one go or with a checkpoint. The results are bit-identical."""

import math
import os
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor
from contextlib import closing

from fastq.compiler.devices import find_device
from fastq.compiler.kernels import CPU
from fastq.runtime.memory import require_memory
from fastq.runtime.progress import progress_bar
from fastq.runtime.threads import thread_count, usable_cores
from fastq.train.checkpoints import Checkpoint
from fastq.train.executors import run_pieces
from fastq.train.job import POINT_BYTES, Job
from fastq.train.pieces import Piece, advanced, length_of
from fastq.train.population import Population
from fastq.train.trainer import Trainer

PIECE_BYTES = 2**29  # of tables, which are copied at each stage and held even if the job does not keep them
TASK_STEPS = 10**6  # take about as long as handing out a task does
EPISODE_STEPS, SLOWER = 50, 20  # guesses that only size tasks: an episode's steps, and the cost of a step that plans
CPU_LANES, GPU_LANES = 32, 2**16  # rows that keep one busy

Advance = Callable[[float], object]


def carry_out(
    jobs: Sequence[Job],
    befores: Sequence[Population | None],
    threads: int | None,
    device: str,
    executor: Executor | None,
    progress: bool | None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> list[tuple[Population, float]]:
    """Do the last segment of each job, once all are checked. Gives where each ended, and the seconds that it took."""
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, such as a Dask client's get_executor(), not {executor!r}"
        )
    # An executor has a worker for each core already, and only its workers need have the device.
    threads = thread_count(1 if threads is None and executor is not None else threads)
    here = find_device(device) if executor is None else CPU
    trainers = [Trainer(job, before, here, threads) for job, before in zip(jobs, befores, strict=True)]
    in_pieces = executor is not None or checkpoint is not None
    n_rows = sum(job.n_rows for job in jobs)
    # Each job fits by itself, but all are held at once, beside the runs that they resume, and pieces twice when joined.
    if (held := sum(before.n_bytes for before in befores if before)) or in_pieces or len(jobs) > 1:
        n_bytes = sum(
            x.job.n_rows * (x.job.keep_q * x.players.n_bytes + POINT_BYTES * x.job.n_points) for x in trainers
        )
        advice = "a resumed run is held beside the first" if held else "use keep_q=False, or fewer seeds or points"
        require_memory(held + (1 + in_pieces) * n_bytes, f"{n_rows:,} agents", advice)
    file = None if checkpoint is None else Checkpoint(checkpoint, trainers)
    saved = file and file.read()
    segment = jobs[0].segments[-1]

    with progress_bar(progress, n_rows * segment.length, " " + segment.unit) as advance:
        if not in_pieces:
            return [_timed(trainer, advance) for trainer in trainers]
        sizes = [_piece_size(x, file is not None, None if executor is None else device) for x in trainers]
        pieces = saved or [Piece(i, 0, x.job.n_rows, x.before) for i, x in enumerate(trainers)]
        pieces = [part for piece in pieces for part in piece.split(jobs[piece.job], sizes[piece.job])]
        advance(sum(_work_done(piece, jobs) for piece in pieces))
        pieces = _finish(jobs, pieces, file, executor, device, threads, advance)
    by_job = [[piece for piece in pieces if piece.job == i] for i in range(len(jobs))]
    return [(_joined(own), sum(piece.seconds for piece in own)) for own in by_job]


def _timed(trainer: Trainer, advance: Advance) -> tuple[Population, float]:
    began = time.perf_counter()
    return trainer.run(advance), time.perf_counter() - began


def _work_done(piece: Piece, jobs: Sequence[Job]) -> float:
    """In the progress bar's unit."""
    segment = jobs[piece.job].segments[-1]
    return (piece.stop - piece.first) * segment.length * piece.done / length_of(jobs[piece.job])


def _piece_size(trainer: Trainer, staged: bool, workers: str | None) -> int:
    """The most rows in a piece. `workers` names the device of an executor's workers, if there is one."""
    job = trainer.job
    most = max(trainer.threads, PIECE_BYTES // trainer.players.n_bytes) if staged or job.keep_q else job.n_rows
    if workers is None:
        return most
    # The square root balances what many tasks cost against the idle end that long ones leave.
    steps = (
        job.n_rows
        * length_of(job)
        * (1 if job.segments[-1].steps else EPISODE_STEPS)
        * (SLOWER if trainer.can_loop else 1)
    )
    n_tasks = math.sqrt(steps / TASK_STEPS)
    lanes = trainer.threads * CPU_LANES if workers == "cpu" else GPU_LANES
    size = min(most, lanes * math.ceil(job.n_rows / n_tasks / lanes))
    # A few seeds are still shared among as many workers as there are cores here, if that leaves lanes idle.
    return min(size, math.ceil(job.n_rows / usable_cores())) if workers == "cpu" else size


def _finish(
    jobs: Sequence[Job],
    pieces: list[Piece],
    file: Checkpoint | None,
    executor: Executor | None,
    device: str,
    threads: int,
    advance: Advance,
) -> list[Piece]:
    """The pieces at their ends, in order. Whatever stops them, the checkpoint gets every stage that was done."""

    def seconds() -> float | None:
        return None if file is None else file.interval

    def run_here() -> Generator[Piece, None, None]:
        for piece in unfinished:
            while piece.done < length_of(jobs[piece.job]):
                yield (piece := advanced(piece, jobs[piece.job], seconds(), find_device(device), threads, advance))

    latest = {piece[:2]: piece for piece in sorted(pieces, key=lambda piece: piece[:2])}
    unfinished = [piece for piece in pieces if piece.done < length_of(jobs[piece.job])]
    stages = run_here() if executor is None else run_pieces(executor, jobs, unfinished, seconds, device, threads)
    began = time.perf_counter()
    earlier = sum(piece.seconds for piece in pieces)
    unsaved = False
    try:
        with closing(stages):
            for piece in stages:
                if executor is not None:
                    advance(_work_done(piece, jobs) - _work_done(latest[piece[:2]], jobs))
                latest[piece[:2]] = piece
                unsaved = True
                if file and file.is_due():
                    unsaved = not file.write(list(latest.values()))
    finally:
        if file and unsaved:
            file.write(list(latest.values()), is_last=True)
    # Workers' seconds overlap, so they are scaled to add up to the wait.
    scale = (earlier + time.perf_counter() - began) / max(sum(piece.seconds for piece in latest.values()), 1e-9)
    return [piece._replace(seconds=piece.seconds * scale) for piece in latest.values()]


def _joined(pieces: list[Piece]) -> Population:
    parts = [piece.population for piece in pieces if piece.population]
    return parts[0] if len(parts) == 1 else Population.joined(parts)
