"""Compiling kernels, with a disk cache that cannot serve stale code and does not grow without limit.

Numba's own cache watches only the file that defines a kernel, shares one index among processes that may race for it,
and raises where no folder is writable. Here each compiled signature is one file, written atomically, and named by a
hash that takes in the whole package's source. The hooks for that are Numba's private ones. If they fail in any way,
the kernel is simply compiled.
"""

import contextlib
import gc
import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.extending import register_jitable
from platformdirs import user_cache_path

from fastq.runtime.files import replacing

Function = Callable[..., Any]
MOST_BYTES = 2**28  # beyond which the kernels that have gone unused for longest are deleted
SEAL = 32  # bytes


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _sealed(payload: bytes) -> bytes:
    return payload + hashlib.sha256(payload).digest()


def _build() -> str:
    sources = [hashlib.sha256(file.read_bytes()).digest() for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return _digest(sources, versions, str(numba.config.OPT), numba.config.BOUNDSCHECK)


BUILD = _build()  # at import: a file edited later must not lend its hash to the code that is already loaded
CACHE_FOLDER = Path(numba.config.CACHE_DIR, "fastq") if numba.config.CACHE_DIR else user_cache_path("fastq", False)


def trim_cache(most_bytes: int = MOST_BYTES) -> None:
    """Delete the least recently used kernels, of any version of fastq, until the rest fit."""
    files = [(file.stat(), file) for file in CACHE_FOLDER.rglob("[0-9a-f]" * 20) if file.is_file()]
    total = 0
    for facts, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
        total += facts.st_size
        if total > most_bytes:
            file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # a folder of an earlier version goes with its last file
                file.parent.rmdir()


class _DiskCache:
    """In the place of a dispatcher's cache, to which it leaves whatever it does not know."""

    def __init__(self, function: Function, original: object) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._original = original

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self).get("_original"), name)

    def _file(self, signature: Sequence[object], codegen: Any) -> Path:
        return CACHE_FOLDER / _digest(BUILD, self._name, [str(x) for x in signature], codegen.magic_tuple())

    def load_overload(self, *arguments: Any, **keywords: object) -> object:
        with contextlib.suppress(Exception):
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            signature, context = arguments
            file = self._file(signature, context.codegen())
            stored = file.read_bytes()
            if stored == _sealed(stored[:-SEAL]):  # damaged machine code could crash every later process
                with contextlib.suppress(OSError):
                    os.utime(file)
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(stored[:-SEAL]))
        return None

    def save_overload(self, *arguments: Any, **keywords: object) -> None:
        with contextlib.suppress(Exception):
            from numba.core.serialize import dumps

            signature, compiled = arguments
            if compiled.library.has_dynamic_globals:  # it holds addresses that mean nothing to another process
                return
            stored = _sealed(dumps(compiled._reduce()))
            CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
            with replacing(self._file(signature, compiled.codegen)) as file:
                file.write(stored)
            if stored[-1] < 16 or len(stored) > MOST_BYTES // 64:  # one save in 16, by its seal, pays for the search
                trim_cache()


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Compiling makes so many objects that Python's garbage collector would take up to a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def optimise_once(context: Any) -> None:
    """Spare the kernel that is being lowered Numba's passes over each function, which its passes over all repeat."""
    with contextlib.suppress(AttributeError):
        context.active_code_library._optimize_functions = lambda module: None


def kernel(function: Function, *, variant: object = None, cache: bool = True, **options: Any) -> Function:
    """Compile `function` on its first call. It releases the GIL, and divides by zero as NumPy does.

    A factory that closes over constants names them in `variant`, so that each combination has its own symbol and file.
    `options` go to `numba.njit`.
    """
    if variant is not None:
        function.__qualname__ += "_" + _digest(variant)
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if hasattr(dispatcher, "compile"):  # it is a plain function where the compiler is off
        dispatcher.compile = without_collecting()(dispatcher.compile)
    if cache and hasattr(dispatcher, "_cache"):
        dispatcher._cache = _DiskCache(function, dispatcher._cache)
    return dispatcher


def inline(function: Function, **options: Any) -> Function:
    """Let kernels call `function`, which is compiled into each of them and stays plain Python elsewhere."""
    return register_jitable(forceinline=True, error_model="numpy", **options)(function)
