"""NVIDIA GPUs, through numba-cuda. A thread is one lane, so every lane kernel runs here as it is written."""

import importlib.util
import warnings
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np
from numba import config

from fastq.compiler.processor import Processor, RangeBody
from fastq.runtime.extras import import_extra
from fastq.runtime.lanes.kernels import Arguments, plain_body, typed_body

if importlib.util.find_spec("numba_cuda") is None:  # Numba has an older CUDA target of its own, which will not do
    import_extra("numba_cuda", "cuda")
cuda = import_extra("numba.cuda", "cuda")

THREADS_PER_BLOCK = 128


def thread_function(body: RangeBody, names: tuple[str, ...]) -> Any:
    """A Python function for `cuda.jit`, in which each thread runs `body` on one item."""

    def one_item(given: Arguments) -> None:
        body(given, given["item"], given["item"] + 1)

    if config.ENABLE_CUDASIM:
        run_body = plain_body(one_item, (*names, "item"))
    else:
        from numba.cuda.extending import intrinsic

        run_body = intrinsic(typed_body(one_item, (*names, "item"), cuda=True))

    def run_thread(arguments: tuple, n_items: int) -> None:
        item = cuda.grid(1)
        if item < n_items:
            run_body(arguments + (np.int32(item),))  # noqa: RUF005

    return run_thread


class Gpu(Processor):
    """The current CUDA device. One launch of a kernel gives each item a thread."""

    name = "cuda"

    def free_bytes(self) -> float:
        return cuda.current_context().get_memory_info().free

    def put(self, value: Any) -> Any:
        return cuda.to_device(value) if isinstance(value, np.ndarray) else value

    def fetch(self, held: Any, into: np.ndarray) -> None:
        if into.size:
            held.copy_to_host(into)

    def _compile(self, body: RangeBody, variant: Hashable, names: tuple[str, ...]) -> Any:
        return cuda.jit(thread_function(body, names))

    def _launch(self, kernel: Any, arguments: tuple, n_items: int) -> None:
        threads = min(THREADS_PER_BLOCK, n_items)
        launch(kernel, -(-n_items // threads), threads, arguments, n_items)


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # a small job leaves a GPU idle, as the docs say
        kernel[blocks, threads](*arguments)


@cache
def the_gpu() -> Gpu:
    if not cuda.is_available():
        raise RuntimeError("device='cuda' needs an NVIDIA GPU and its driver, and none was found; use device='cpu'")
    return Gpu()
