"""fastq's own file: a versioned .npz of plain arrays and one JSON header, with no pickle in it."""

import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastq.runtime.files import replacing
from fastq.runtime.memory import TooLargeError, require_memory
from fastq.runtime.version import __version__

FORMAT_VERSION = 2
HEADER = "fastq"  # the name of the array that holds the header, as UTF-8 bytes
# fastq does not compress. A file that someone compressed may grow this much, and beyond that is taken for a trap.
MAX_EXPANSION = 100
FREE_EXPANSION = 2**24

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError),  # from the container
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError, tokenize.TokenError),
)


class Archive(NamedTuple):
    """The contents of a file. `kind` says what they describe, and `header` holds only what JSON can."""

    kind: str
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    fastq_version: str = __version__
    version: int = FORMAT_VERSION  # of the format that it was read in

    def put(self, name: str, inner: "Archive") -> None:
        """Hold another archive within this one, under `name`."""
        self.header[name] = {"kind": inner.kind, "header": inner.header}
        self.arrays.update({f"{name}/{key}": array for key, array in inner.arrays.items()})

    def get(self, name: str) -> "Archive":
        """The archive that was put under `name`."""
        prefix = f"{name}/"
        inner = self.header[name]
        arrays = {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
        return Archive(inner["kind"], inner["header"], arrays, self.fastq_version, self.version)


class NewerFormatError(ValueError):
    """The file comes from a later fastq, whose format this one does not know."""


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    """Write the file whole, or leave what was there."""
    description = archive._asdict() | {"arrays": list(archive.arrays)}
    text = json.dumps({"format_version": description.pop("version")} | description, separators=(",", ":"))
    arrays = {HEADER: np.frombuffer(text.encode(), np.uint8), **archive.arrays}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_archive(path: str | os.PathLike[str]) -> Archive:
    """The file's contents, checked against their checksums. Their meaning is for the caller to check."""
    with open(path, "rb") as file, blaming(path), zipfile.ZipFile(file) as bundle:
        if f"{HEADER}.npy" not in bundle.namelist():
            raise ValueError("it has no fastq header; to use arrays of your own, pass them to fq.MDP")
        n_bytes = sum(member.file_size for member in bundle.infolist())
        if n_bytes > FREE_EXPANSION + MAX_EXPANSION * os.fstat(file.fileno()).st_size:
            raise ValueError(f"it declares {n_bytes:,} bytes of arrays, far more than its size")
        require_memory(n_bytes, str(path), "load it on a larger machine")

        about = json.loads(_read_array(bundle, HEADER).tobytes())
        if about["format_version"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"{path} has format version {about['format_version']}, from a newer fastq "
                f"({about.get('fastq_version')}); this one reads up to version {FORMAT_VERSION}, so upgrade it"
            )
        arrays = {name: _read_array(bundle, name) for name in about["arrays"]}
        version = int(about["format_version"])
        return Archive(str(about["kind"]), dict(about["header"]), arrays, str(about["fastq_version"]), version)


@contextmanager
def blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever a damaged file makes its reader raise into one ValueError that names the file."""
    try:
        yield
    except (NewerFormatError, TooLargeError):
        raise
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is cut off, corrupt or not saved by fastq: {cause}") from error


def _read_array(bundle: zipfile.ZipFile, name: str) -> np.ndarray:
    member = bundle.getinfo(f"{name}.npy")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"the array {name!r} is compressed in a way that NumPy never writes")
    with bundle.open(member) as stream:
        # NumPy allocates whatever shape an array declares, so that shape is held against the array's bytes first.
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind not in "biuf":
            raise ValueError(f"the array {name!r} holds {dtype}, not numbers")
        if stream.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
            raise ValueError(f"the array {name!r} declares shape {shape}, but has {member.file_size:,} bytes")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)
