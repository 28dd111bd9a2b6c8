"""How many lanes to use, and which agents each call of the kernel takes."""

import math

import numpy as np

from fastq.compiler.processor import Processor
from fastq.runtime.memory import TooLargeError, require_memory
from fastq.train.job import RECORD_BYTES, Job
from fastq.train.population import history_fields

MAX_ENTRIES = 2**31 - 1  # of one array in one batch, so that an int32 indexes it
SCRATCH_BYTES = 2**31  # for the tables of all threads together, where they are not kept
BATCH_BYTES = 2**25
SMALL_JOB = 100_000  # steps, below which waking a thread costs more than it gains
BEYOND_CACHE = 2**21  # bytes of an agent's tables from which more lanes pay, by waiting for more misses at once

Layout = dict[str, tuple[np.dtype, tuple[int, ...]]]  # the type and shape of each of an agent's arrays


def bytes_of(layout: Layout) -> int:
    """Of one agent's arrays."""
    return sum(dtype.itemsize * math.prod(shape) for dtype, shape in layout.values())


def plan_batches(job: Job, layout: Layout, one_lane: bool, device: Processor, threads: int) -> tuple[int, list[slice]]:
    """The number of lanes, and the rows of each batch. Neither changes any agent's run."""
    entries = max(math.prod(shape) for _, shape in layout.values())
    if entries > MAX_ENTRIES:
        raise ValueError(f"one agent's tables may hold {MAX_ENTRIES:,} numbers, and these would hold {entries:,}")
    leg, n_rows, on_cpu = job.legs[-1], job.n_rows, device.name == "cpu"
    table_bytes = bytes_of(layout)
    curve_bytes = 8 * job.n_points * len(history_fields(job)) + RECORD_BYTES
    if not on_cpu or (leg.steps and leg.steps * n_rows < SMALL_JOB and not one_lane):
        threads = 1
    share = min(MAX_ENTRIES // entries, math.ceil(n_rows / threads))
    if not job.keep_q:
        share = min(share, max(1, SCRATCH_BYTES // threads // table_bytes))

    if on_cpu:
        width = 1 if one_lane else _width(share, table_bytes)
        # A few batches for each thread even out the load. Larger ones keep the lanes full as episodes end unevenly.
        even = math.ceil(n_rows / threads / (2 if leg.episodes else 4) / width) * width
        size = min(share, even, max(1, BATCH_BYTES // table_bytes // width) * width)
    else:
        width, size = 1, int(min(share, device.free_bytes() / 2 / (table_bytes + curve_bytes)))
        if not size:
            raise TooLargeError(f"one agent's {table_bytes / 2**30:,.1f} GiB do not fit on the GPU; use device='cpu'")

    held, curves = (n_rows if job.keep_q else min(n_rows, size * threads)) * table_bytes, n_rows * curve_bytes
    advice = "use keep_q=False, dtype='float32' or fewer seeds" if held > curves else "ask for fewer points= or seeds="
    require_memory(held + curves, f"training {n_rows:,} agents", advice)
    return width, [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]


def _width(share: int, table_bytes: int) -> int:
    """The fewest lanes that hold a thread's share of agents. Idle ones cost little, as a step mostly waits."""
    if share <= 2:
        return 1
    return min(1 << (share - 1).bit_length(), 64 if table_bytes >= BEYOND_CACHE and share >= 64 else 32)
