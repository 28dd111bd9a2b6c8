"""A file that holds the progress of some jobs, and is refused by any others."""

import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from fastq.io.archive import Archive, blaming, read_archive, write_archive
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.files import FileInUseError, require_writable
from fastq.train.identities import identity_of
from fastq.train.learners import names_by_pair
from fastq.train.pieces import Piece, length_of, stage
from fastq.train.population import check_population
from fastq.train.saving import inner_archives, pack_population, unpack_population
from fastq.train.trainer import Trainer

INTERVAL = 1.0  # seconds between saves, at the least
SHARE = 0.05  # of the time that saving may take


class Checkpoint:
    """For jobs that differ only in their agents. In a folder, the file is checkpoint.npz."""

    def __init__(self, path: str | os.PathLike[str], trainers: Sequence[Trainer]) -> None:
        self.path = Path(path, "checkpoint.npz") if Path(path).is_dir() else Path(path)
        require_writable(self.path)
        self.jobs = [x.job for x in trainers]
        self.identity = identity_of(self.jobs, [own.rule.fingerprint for x in trainers for own in x.players])
        self.interval = INTERVAL
        self.saved_at = time.perf_counter()

    def read(self) -> list[Piece] | None:
        """The pieces as they were last saved, if they ever were."""
        if not self.path.exists() or not self.path.stat().st_size:
            return None
        archive = read_archive(self.path)
        advice = "it is left as it is, so delete it or choose another path"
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

    def write(self, pieces: Sequence[Piece], is_last: bool = False) -> bool:
        """Whether they were saved. On Windows a program that has the file open puts that off, and the sweep goes on."""
        began = time.perf_counter()
        archive = Archive("checkpoint", {"identity": self.identity}, {})
        for i, piece in enumerate(pieces):
            header = {name: getattr(piece, name) for name in ("job", "first", "stop", "done", "seconds")}
            inner = pack_population(piece.population, header) if piece.population else Archive("run", header, {})
            archive.put(f"piece {i}", inner)
        try:
            write_archive(self.path, archive)
        except FileInUseError as error:
            if is_last:
                warnings.warn(f"{error}; it keeps the progress that was last saved", stacklevel=2)
            return False
        finally:
            self.saved_at = time.perf_counter()
            self.interval = max(INTERVAL, (self.saved_at - began) / SHARE)
        return True
