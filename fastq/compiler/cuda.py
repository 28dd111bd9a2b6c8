"""NVIDIA GPUs, through numba-cuda. A thread is one lane, so every lane kernel runs here as it is written."""

import importlib.util
import time
import warnings
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np
from numba import config

from fastq.compiler.errors import INTERRUPTED
from fastq.compiler.kernels import Device, Options, map_leaves, plain_body, typed_body
from fastq.runtime.extras import import_extra

if importlib.util.find_spec("numba_cuda") is None:  # Numba has an older CUDA target of its own, which will not do
    import_extra("numba_cuda", "cuda")
cuda = import_extra("numba.cuda", "cuda")

THREADS_PER_BLOCK = 128
WARP = 32
MOST_BLOCKS = 2**16
MANY_ITEMS = 2**15  # below which a block is one warp, so that the blocks spread over all the multiprocessors


def thread_function(body: Callable[..., None], options: Options, outline: Hashable) -> Callable[..., None]:
    """A Python function for `cuda.jit`, in which each thread runs `body` on one item."""
    if config.ENABLE_CUDASIM:
        run_body = plain_body(body, outline)
    else:
        from numba.cuda.extending import intrinsic

        run_body = intrinsic(typed_body(body, options, outline, cuda=True))

    def run_thread(leaves: tuple[object, ...], n_items: int) -> None:
        item = cuda.grid(1)
        if item < n_items:
            run_body(leaves + (np.int32(item), np.int32(item + 1)))  # noqa: RUF005

    return run_thread


class Gpu(Device):
    """The current CUDA device. One launch of a kernel gives each item a thread."""

    name = "cuda"

    def free_bytes(self) -> float:
        context = cuda.current_context()
        if not config.ENABLE_CUDASIM:
            context.deallocations.clear()  # Numba puts off freeing the arrays of earlier runs
        return context.get_memory_info().free

    def put(self, nest: Any) -> Any:
        return map_leaves(lambda leaf: cuda.to_device(leaf) if isinstance(leaf, np.ndarray) else leaf, nest)

    def put_rows(self, rows: np.ndarray, which: np.ndarray) -> Any:
        out = cuda.device_array(len(which) * rows[0].size, rows.dtype)
        launch(copy_rows, *grid(len(out)), self.put(rows.reshape(-1)), rows[0].size, self.put(which), out)
        return out

    def fetch(self, held: Any, into: np.ndarray) -> None:
        if into.size:
            held.copy_to_host(into)

    def interrupt(self, alarm: Any) -> None:
        if not config.ENABLE_CUDASIM:
            from cuda.core import Device, StreamOptions

            # Numba's own stream would wait for the kernel.
            beside = Device().create_stream(options=StreamOptions(nonblocking=True))
            alarm[:1].copy_to_device(np.array([INTERRUPTED], np.int64), stream=cuda.external_stream(int(beside.handle)))
            beside.sync()

    def _compile(self, body: Callable[..., None], options: Options, outline: Hashable, key: Hashable) -> Any:
        return cuda.jit(thread_function(body, options, outline))

    def _launch(self, compiled: Any, leaves: tuple[object, ...], n_items: int) -> None:
        threads = THREADS_PER_BLOCK if n_items >= MANY_ITEMS else min(WARP, n_items)
        launch(compiled, -(-n_items // threads), threads, leaves[:-2], n_items)  # each thread adds its own range
        self._wait()

    def _wait(self) -> None:
        """In Python, which hears Ctrl-C, and not in the driver, as a rule may loop for ever."""
        if not config.ENABLE_CUDASIM:
            done = cuda.event(timing=False)
            done.record()
            while not done.query():
                time.sleep(1e-5)


@cuda.jit
def copy_rows(rows: np.ndarray, length: int, which: np.ndarray, out: np.ndarray) -> None:
    for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        out[i] = rows[which[i // length] * length + i % length]


def grid(n_items: int) -> tuple[int, int]:
    """Blocks, and threads to a block, for a kernel whose threads stride over the items."""
    if config.ENABLE_CUDASIM:  # whose threads are Python's, and slow to start
        return min(2, -(-n_items // THREADS_PER_BLOCK)), min(2, n_items)
    return min(MOST_BLOCKS, -(-n_items // THREADS_PER_BLOCK)), min(THREADS_PER_BLOCK, n_items)


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # a small job leaves a GPU idle, as the docs say
        kernel[blocks, threads](*arguments)


@cache
def the_gpu() -> Gpu:
    if not cuda.is_available():
        raise RuntimeError("device='cuda' needs an NVIDIA GPU and its driver, and none was found; use device='cpu'")
    return Gpu()
