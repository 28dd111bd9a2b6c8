"""Compiling kernels, with a disk cache that cannot serve stale code.

Numba's own cache watches only the file that defines a kernel, shares one index among processes that may race for it,
and raises where no folder is writable. Here each compiled signature is one file, written atomically, in a folder
named by a hash of the whole package's source.
"""

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.extending import register_jitable
from numba.misc.appdirs import user_cache_dir

from fastq.runtime.files import replacing

Function = Callable[..., Any]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _sealed(payload: bytes) -> bytes:
    return payload + hashlib.sha256(payload).digest()


def _cache_folder() -> Path:
    sources = [hashlib.sha256(file.read_bytes()).digest() for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    switches = str(numba.config.OPT), numba.config.BOUNDSCHECK
    root = Path(numba.config.CACHE_DIR, "fastq") if numba.config.CACHE_DIR else Path(user_cache_dir("fastq"))
    return root / _digest(sources, versions, switches)


# Hashed at import: a file edited later must not lend its hash to the code that is already loaded.
CACHE_FOLDER = _cache_folder()


class _DiskCache(caching.NullCache):
    def __init__(self, function: Function) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"

    @property
    def cache_path(self) -> str:
        return os.fspath(CACHE_FOLDER)

    def _file(self, signature: Any, codegen: Any) -> Path:
        return CACHE_FOLDER / _digest(self.name, [str(argument) for argument in signature], codegen.magic_tuple())

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._file(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        if stored != _sealed(stored[:-32]):  # damaged machine code could crash every later process
            return None
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored[:-32]))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses that mean nothing to another process
            return
        with contextlib.suppress(OSError):  # without a writable folder, each process compiles for itself
            CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
            with replacing(self._file(signature, compiled.codegen)) as file:
                file.write(_sealed(serialize.dumps(compiled._reduce())))


def kernel(function: Function, *, variant: object = None, cache: bool = True, **options: Any) -> Function:
    """Compile `function` on its first call. It releases the GIL, and divides by zero as NumPy does.

    A factory that closes over constants names them in `variant`, so that each combination has its own symbol and file.
    `options` go to `numba.njit`.
    """
    if variant is not None:
        function.__qualname__ += "_" + _digest(variant)
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if cache:
        dispatcher._cache = _DiskCache(function)
    return dispatcher


def inline(function: Function, **options: Any) -> Function:
    """Let kernels call `function`, which is compiled into each of them and stays plain Python elsewhere."""
    return register_jitable(forceinline=True, error_model="numpy", **options)(function)
