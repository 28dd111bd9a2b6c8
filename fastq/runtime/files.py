"""Writing files so that a crash never leaves half of one, and what a killed writer leaves is cleared away."""

import os
import platform
import re
import stat
import sys
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

# A partial file's name tells its host, since a shared folder's locks may not reach from one host to another.
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\.[0-9a-f]{32}(?:\.(?P<host>[0-9a-f]{8}))?\.partial")
ABANDONED_AFTER = 24 * 3600  # seconds without a write, for a file whose lock cannot be trusted
CLOSING_TIME = 60  # seconds that a writer on Windows may take between closing its file and renaming it
PAUSE_AN_ENTRY = 5e-5  # seconds between listings of a folder, so that many saves in a large one stay quick
_next_listing: dict[Path, float] = {}  # of the last folder only
WAITS_FOR_A_READER = 0.01, 0.03, 0.1, 0.3  # seconds, which outlast a virus scanner's or an indexer's look at a file
_IN_USE = 5, 32  # Windows' errors "access is denied" and "used by another process"


class FileInUseError(PermissionError):
    """Windows cannot replace a file that a program has open."""


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path`, and its permissions, once it is whole."""
    require_writable(path)
    target = Path(os.path.realpath(path))
    _remove_abandoned(target.parent)
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    partial, file = _create_locked(target.parent, 0o666 if old is None else 0o600)
    try:
        with file:
            if old is not None:
                _copy_permissions(old, file)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            _rename(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def _rename(partial: Path, target: Path) -> None:
    for seconds in 0, *WAITS_FOR_A_READER:
        time.sleep(seconds)
        try:
            partial.replace(target)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
    raise FileInUseError(f"cannot write {target}: another program has it open")


def _create_locked(folder: Path, mode: int) -> tuple[Path, BinaryIO]:
    """A new partial file, whose lock shows that its writer lives. The system releases it however the writer ends."""
    while True:
        partial = folder / f".{uuid.uuid4().hex}.{_HOST}.partial"
        file = open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        if sys.platform != "win32":
            with suppress(OSError):  # where there are no locks, others cannot get one either
                fcntl.flock(file, fcntl.LOCK_EX)
        if partial.exists():
            return partial, file
        file.close()  # another writer removed it before it was locked


def _copy_permissions(old: os.stat_result, file: BinaryIO) -> None:
    if sys.platform == "win32":  # its one mode, read-only, is refused earlier
        return
    mode = stat.S_IMODE(old.st_mode)
    try:
        os.fchown(file.fileno(), old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # another group gets no more than everyone had
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(file.fileno(), mode)


def _remove_abandoned(folder: Path) -> None:
    """Delete the folder's partial files whose writers are dead."""
    if time.monotonic() < _next_listing.get(folder, 0):
        return
    try:
        names = os.listdir(folder)
    except OSError:
        return
    _next_listing.clear()
    _next_listing[folder] = time.monotonic() + PAUSE_AN_ENTRY * max(len(names) - 100, 0)
    for match in filter(None, map(_PARTIAL.fullmatch, names)):
        with suppress(OSError):  # it is locked, open on Windows, gone, or another user's
            _remove_if_abandoned(folder / match[0], match["host"] == _HOST)


def _remove_if_abandoned(partial: Path, is_from_here: bool) -> None:
    status = partial.lstat()
    age = time.time() - status.st_mtime
    if not stat.S_ISREG(status.st_mode) or (not is_from_here and age < ABANDONED_AFTER):
        return
    if sys.platform == "win32":
        if age > CLOSING_TIME:
            partial.unlink()
    else:
        with open(partial, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            partial.unlink()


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
