"""Opening whatever fastq can read from a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastq.envs import gridworld
from fastq.io.archive import Archive, blaming, read_archive
from fastq.io.kinds import BY_SUFFIX, refuse_other_kinds
from fastq.io.sheet import open_text
from fastq.model import MDP
from fastq.model.game import Game
from fastq.results.game_result import result_of
from fastq.results.result import Result
from fastq.results.study import Study
from fastq.results.suite import Suite
from fastq.train.saving import unpack_runs

Saved = MDP | Game | Result | Study | Suite
# What each kind of archive becomes.
KINDS: dict[str, Callable[[Archive], Saved]] = {
    "model": MDP.from_archive,
    "result": lambda archive: result_of(*unpack_runs(archive)[0]),
    "game": Game.from_archive,
    "study": Study.from_archive,
    "suite": Suite.from_archive,
}


def load(path: str | os.PathLike[str], gamma: float | None = None, **options: Any) -> Any:
    """Open the file at `path`: a saved model, game, result, study or suite; a CSV of outcomes; or a text map.

    `gamma` and `options` replace a model's own. A CSV that fastq did not write needs `gamma`. A map takes the arguments
    of `gridworld` too, and its defaults.

    >>> fq.envs.farm().save("farm.npz")
    >>> fq.load("farm.npz", gamma=0.5).gamma
    0.5
    """
    suffix = Path(path).suffix.lower()
    with open(path, "rb") as file:
        opening = file.read(2**16)
    changes = options if gamma is None else options | {"gamma": gamma}
    is_zip = opening.startswith(b"PK\x03\x04")
    is_archive = is_zip and (b"fastq.npy" in opening[:64] or suffix not in BY_SUFFIX)
    if not is_archive:
        refuse_other_kinds(path)
    if is_archive or suffix == ".npz":
        return _load_archive(path, changes)
    if suffix in (".csv", ".tsv") or b"reward" in opening.lower().replace(b"\0", b""):  # in UTF-16 too
        return MDP.from_csv(path, **changes)
    with open_text(path) as text:
        lines = text.read()
    try:
        return gridworld(lines, **changes)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _load_archive(path: str | os.PathLike[str], changes: dict[str, Any]) -> Saved:
    archive = read_archive(path)
    if archive.kind == "checkpoint":
        raise ValueError(f"{path} is a checkpoint; run its sweep again to get the study, and save that")
    if archive.kind not in KINDS:
        raise ValueError(f"{path} holds a {archive.kind!r}, which this version of fastq cannot open; upgrade it")
    if changes and archive.kind != "model":
        raise ValueError(f"{path} holds a {archive.kind}, whose {min(changes)} cannot be changed")
    with blaming(path):
        loaded = KINDS[archive.kind](archive)
    return loaded.replace(**changes) if changes and isinstance(loaded, MDP) else loaded
