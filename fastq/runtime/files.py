"""Writing files so that a crash never leaves half of one."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once it is whole."""
    require_writable(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise unless `path` can be replaced. Call it before long work, which would be lost. No file is touched."""
    target = Path(os.path.realpath(path))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        reason = "it is a folder" if target.is_dir() else "it is read-only, or no ordinary file"
        raise (IsADirectoryError if target.is_dir() else PermissionError)(f"cannot write {path}: {reason}")
    try:
        with tempfile.TemporaryFile(dir=target.parent):
            pass
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}: {target.parent}") from None
