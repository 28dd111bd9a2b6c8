"""How many lanes to use, and which agents each call of the kernel takes."""

import math
import os

import numpy as np

from fastq.learn.job import Job
from fastq.learn.population import history_fields
from fastq.runtime.devices import Processor
from fastq.runtime.memory import require_memory

MAX_ENTRIES = 2**31 - 1  # of one array in one batch, so that an int32 indexes it
SCRATCH_BYTES = 2**31  # for the tables of all threads together, where they are not kept
BATCH_BYTES = 2**25
SMALL_JOB = 100_000  # steps, below which waking a thread costs more than it gains
WIDTHS = 1, 8, 32

Layout = dict[str, tuple[np.dtype, tuple[int, ...]]]  # the type and shape of each of an agent's arrays


def plan_batches(job: Job, layout: Layout, one_lane: bool, device: Processor, threads: int) -> tuple[int, list[slice]]:
    """The number of lanes, and the rows of each batch. Neither changes any agent's run."""
    entries = max(math.prod(shape) for _, shape in layout.values())
    row_bytes = sum(dtype.itemsize * math.prod(shape) for dtype, shape in layout.values())
    if entries > MAX_ENTRIES:
        raise ValueError(f"one agent's tables may hold {MAX_ENTRIES:,} numbers, and these would hold {entries:,}")
    leg, n_rows = job.legs[-1], job.n_rows
    if leg.steps and leg.steps * n_rows < SMALL_JOB and not one_lane:
        threads = 1
    most = MAX_ENTRIES // entries
    if not job.keep_q:
        most = min(most, max(1, SCRATCH_BYTES // threads // row_bytes))
    share = min(most, math.ceil(n_rows / threads))
    width = 1 if one_lane else _width(share, row_bytes)

    # A few batches for each thread even out the load. Larger ones keep the lanes full as episodes end unevenly.
    wanted = math.ceil(n_rows / threads / (2 if leg.episodes else 8) / width) * width
    size = min(share, wanted, max(1, BATCH_BYTES // row_bytes // width) * width)

    held = (n_rows if job.keep_q else min(n_rows, size * threads)) * row_bytes
    curves = n_rows * (8 * job.n_points * len(history_fields(job)) + 400)
    advice = "use keep_q=False, dtype='float32' or fewer seeds" if held > curves else "ask for fewer points= or seeds="
    require_memory(held + curves, f"training {n_rows:,} agents", advice)
    return width, [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]


def _width(share: int, row_bytes: int) -> int:
    if "W" in os.environ:
        return int(os.environ["W"])
    return 1 if share < 3 else 8 if share <= 8 else 32
