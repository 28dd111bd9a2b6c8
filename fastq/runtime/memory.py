"""Memory: refusing work that cannot fit before the system kills the process, and aligned or read-only arrays."""

import contextlib
import math
import os
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@cache
def memory_limit() -> float:
    """The bytes of memory that this machine has, or its container allows."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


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
