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
        return cuda.current_context().get_memory_info().free

    def put(self, nest: Any) -> Any:
        return map_leaves(lambda leaf: cuda.to_device(leaf) if isinstance(leaf, np.ndarray) else leaf, nest)

    def fetch(self, held: Any, into: np.ndarray) -> None:
        if into.size:
            held.copy_to_host(into)

    def interrupt(self, alarm: Any) -> None:
        if not config.ENABLE_CUDASIM:
            from cuda.core import Device, StreamOptions

            beside = Device().create_stream(
                options=StreamOptions(nonblocking=True)
            )  # Numba's would wait for the kernel
            alarm[:1].copy_to_device(np.array([INTERRUPTED], np.int64), stream=cuda.external_stream(int(beside.handle)))
            beside.sync()

    def _compile(self, body: Callable[..., None], options: Options, outline: Hashable, key: Hashable) -> Any:
        return cuda.jit(thread_function(body, options, outline))

    def _launch(self, compiled: Any, leaves: tuple[object, ...], n_items: int) -> None:
        threads = min(THREADS_PER_BLOCK, n_items)
        launch(compiled, -(-n_items // threads), threads, leaves[:-2], n_items)  # each thread adds its own range
        self._wait()

    def _wait(self) -> None:
        """In Python, which hears Ctrl-C, and not in the driver, as a rule may loop for ever."""
        if not config.ENABLE_CUDASIM:
            done = cuda.event(timing=False)
            done.record()
            while not done.query():
                time.sleep(1e-5)


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # a small job leaves a GPU idle, as the docs say
        kernel[blocks, threads](*arguments)


@cache
def the_gpu() -> Gpu:
    if not cuda.is_available():
        raise RuntimeError("device='cuda' needs an NVIDIA GPU and its driver, and none was found; use device='cpu'")
    return Gpu()
