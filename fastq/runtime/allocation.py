"""Large arrays of zeros, in memory that is used again.

On a virtual machine that hands free pages back to its host, fresh memory can cost a second a gigabyte, which is more
than filling it with learning does. So the blocks of arrays that are gone are kept for the next run. They are marked as
free meanwhile, and the system takes their pages if it needs them.
"""

import contextlib
import math
import mmap
import weakref
from typing import Any

import numpy as np

LARGE, MOST_SPARE = 2**22, 2**30  # bytes
CACHE_LINE = 64

_spare: dict[int, mmap.mmap] = {}  # oldest first. Finalizers run at any moment, so each change is one operation


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that begin on a cache line. NumPy's do not, so a row of 64 bytes would always cost two misses."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if LARGE <= size <= MOST_SPARE and hasattr(mmap, "MADV_HUGEPAGE"):
        raw = _recycled_zeros(size)
    else:
        raw = np.zeros(size + CACHE_LINE, np.uint8)
    return raw[-raw.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def _recycled_zeros(size: int) -> np.ndarray:
    fitting = sorted((len(block), key) for key, block in _spare.copy().items() if size <= len(block) < 2 * size)
    block = _spare.pop(fitting[0][1], None) if fitting else None
    if block is None:
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        _advise(block, mmap.MADV_HUGEPAGE)
        raw = np.frombuffer(block, np.uint8)
    else:
        raw = np.frombuffer(block, np.uint8, size)
        raw.fill(0)
    weakref.finalize(raw, _keep, block).atexit = False  # every view of `raw` keeps it alive
    return raw


def _keep(block: mmap.mmap) -> None:
    _advise(block, mmap.MADV_FREE)
    _spare[id(block)] = block
    for key in list(_spare):
        if sum(map(len, list(_spare.values()))) > MOST_SPARE:
            _spare.pop(key, None)


def _advise(block: mmap.mmap, advice: int) -> None:
    with contextlib.suppress(OSError):  # not every kernel is built to take it
        block.madvise(advice)
