"""Memory: refusing work that cannot fit before the system kills the process, and aligned or read-only arrays."""

import contextlib
import math
import mmap
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64
OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


@cache
def memory_limit() -> float:
    """The bytes of memory that this machine has, or that the process's container or SLURM job allows."""
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Of the process's group and those above it. psutil reads none, and a batch job's is not at the root."""
    files = [CGROUP_ROOT / "memory.max", CGROUP_ROOT / "memory/memory.limit_in_bytes"]  # versions 2 and 1
    with contextlib.suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                root = files[controllers == "memory"]
                group = Path(path.lstrip("/"))
                files += [root.parent / folder / root.name for folder in (group, *group.parents)]
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            yield int(file.read_text())


def _slurm_limits() -> list[int]:
    """SLURM may enforce these by watching the job, with no cgroup. They are in MiB, and 0 means all."""

    def number(name: str) -> int:
        value = os.environ.get(name, "")
        return int(value) if value.isdecimal() else 0

    limits = number("SLURM_MEM_PER_NODE"), number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
    return [limit * 2**20 for limit in limits if limit]


class TooLargeError(MemoryError, ValueError):
    """The work asked for needs more memory than there is."""


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Raise unless `n_bytes` fit, with a margin for the rest of the process."""
    if n_bytes > 0.9 * memory_limit():
        raise TooLargeError(
            f"{what} would need {n_bytes / 2**30:,.1f} GiB of memory, and there are {memory_limit() / 2**30:,.1f}; "
            + advice
        )


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that begin on a cache line. NumPy's do not, so a row of 64 bytes would always cost two misses."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def untouched_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that take memory only where they are written. In NumPy's, a write takes a page of 2 MiB."""
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype).reshape(shape)
