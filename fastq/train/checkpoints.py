"""A file that holds the progress of some jobs, and is refused by any others."""

import hashlib
import inspect
import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fastq.agents.memory import declared_memory
from fastq.compiler.calls import is_users
from fastq.io.archive import Archive, blaming, read_archive, write_archive
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.files import require_writable
from fastq.runtime.version import __version__
from fastq.train.descriptions import describe
from fastq.train.job import Job
from fastq.train.learners import names_by_pair
from fastq.train.pieces import Piece, length_of, stage
from fastq.train.population import check_population
from fastq.train.saving import inner_archives, pack_job, pack_population, unpack_population
from fastq.train.trainer import Trainer

INTERVAL = 1.0  # seconds between saves, at the least
SHARE = 0.05  # of the time that saving may take


class Checkpoint:
    """For jobs that differ only in their agents. In a folder, the file is checkpoint.npz."""

    def __init__(self, path: str | os.PathLike[str], trainers: Sequence[Trainer]) -> None:
        self.path = Path(path, "checkpoint.npz") if Path(path).is_dir() else Path(path)
        require_writable(self.path)
        self.jobs = [x.job for x in trainers]
        self.identity = _identity(self.jobs, [own.rule.fingerprint for x in trainers for own in x.players])
        self.interval, self.saved_at = INTERVAL, time.perf_counter()

    def read(self) -> list[Piece] | None:
        """The pieces as they were last saved, if they ever were."""
        if not self.path.exists() or not self.path.stat().st_size:
            return None
        archive, advice = read_archive(self.path), "it is left as it is, so delete it or choose another path"
        if archive.kind != "checkpoint":
            raise ValueError(f"{self.path} holds a {archive.kind}, not a checkpoint; {advice}")
        with blaming(self.path):
            differences = [name for name, x in self.identity.items() if archive.header["identity"].get(name) != x]
        if differences:
            raise ValueError(
                f"{self.path} is the checkpoint of a different study, which differs in its {', '.join(differences)}; "
                + advice
            )
        with blaming(self.path):
            pieces = [self._piece(inner) for inner in inner_archives(archive).values()]
            for i, job in enumerate(self.jobs):
                cuts = sorted((piece.first, piece.stop) for piece in pieces if piece.job == i)
                if [0, *(stop for _, stop in cuts)] != [*(first for first, _ in cuts), job.n_rows]:
                    raise ValueError("its pieces do not make up the study")
        return pieces

    def _piece(self, archive: Archive) -> Piece:
        header = archive.header
        job = self.jobs[whole_number("a job", header["job"], 0, len(self.jobs) - 1)]
        first, stop = (whole_number("a row", header[name], 0, job.n_rows) for name in ("first", "stop"))
        done = whole_number("the work done", header["done"], 0, length_of(job))
        piece = Piece(int(header["job"]), first, stop, None, done, real_number("seconds", header["seconds"], 0))
        part = piece.part_of(job)
        if first >= stop or part.n_rows != stop - first or (stop - first >= len(job.seeds) and first % len(job.seeds)):
            raise ValueError("a piece is not whole agents, nor some seeds of one")
        if not done:
            return piece
        population = unpack_population(archive)
        check_population(stage(part, 0, done), population, [len(names_by_pair(x)) for x in job.line_ups[0]])
        return piece._replace(population=population)

    def is_due(self) -> bool:
        return time.perf_counter() - self.saved_at >= self.interval / 2  # stages aim at the interval, and may be less

    def write(self, pieces: Sequence[Piece]) -> None:
        archive, began = Archive("checkpoint", {"identity": self.identity}, {}), time.perf_counter()
        for i, piece in enumerate(pieces):
            header = {name: getattr(piece, name) for name in ("job", "first", "stop", "done", "seconds")}
            inner = pack_population(piece.population, header) if piece.population else Archive("run", header, {})
            archive.put(f"piece {i}", inner)
        write_archive(self.path, archive)
        self.saved_at = time.perf_counter()
        self.interval = max(INTERVAL, (self.saved_at - began) / SHARE)


def _identity(jobs: Sequence[Job], fingerprints: list[str]) -> dict[str, str]:
    """A digest of each thing that the results depend on, by the name that an error gives it."""
    job, segment, arrays = jobs[0], jobs[0].segments[-1], dict[str, np.ndarray]()
    agents = [
        [[describe(x, arrays, f"{i} {j}"), repr(declared_memory(x))] for j, x in enumerate(chain(*each.line_ups))]
        for i, each in enumerate(jobs)
    ]
    world = pack_job(
        "model", replace(job, segments=(segment._replace(steps=1, episodes=1, window_ends=segment.window_ends[:0]),))
    )
    facts: dict[str, Any] = {name: world.header.pop(name) for name in ("record", "dtype", "keep_q")}
    facts |= {
        "steps": segment.steps,
        "episodes": segment.episodes,
        "points": len(segment.window_ends),
        "fastq version": __version__,
    }
    facts["max_states"] = world.header.pop("max_states", None)
    facts |= {"until": world.header.pop("until", None), "measures": [_code_of(x.function) for x in job.measures]}
    identity = {"seeds": _digest(None, {"seeds": world.arrays.pop("seeds")})}
    identity |= {"model": _digest(world.header, world.arrays), "agents": _digest(agents, arrays)}
    identity |= {"agents' rules": _digest(fingerprints, {})}
    return identity | {name: _digest(fact, {}) for name, fact in facts.items()}


def _code_of(value: object, depth: int = 4) -> object:
    """Enough of a measure's function, and of the constants and helpers that it uses, to tell that it was edited."""
    if isinstance(value, np.ndarray | np.number):
        return _digest(None, {"": np.asarray(value)}) if value.dtype != object else None
    if isinstance(value, float | int | str | None):
        return repr(value)
    parts: Iterable[object] = ()
    if isinstance(value, tuple):
        parts = value
    elif isinstance(value, CodeType):
        parts = value.co_code.hex(), value.co_names, value.co_consts
    elif isinstance(value, partial):
        parts = value.func, value.args, *value.keywords.items()
    elif isinstance(value, FunctionType) and is_users(value) and depth:
        used = inspect.getclosurevars(value)
        parts = value.__code__, value.__defaults__, *sorted((*used.nonlocals.items(), *used.globals.items()))
        depth -= 1
    return [getattr(value, "__name__", type(value).__name__), *(_code_of(part, depth) for part in parts)]


def _digest(header: Any, arrays: dict[str, np.ndarray]) -> str:
    shapes = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([header, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()
