"""Opening whatever fastq can read from a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastq.envs import gridworld
from fastq.formats.archive import Archive, blaming, read_archive
from fastq.formats.sheet import open_text
from fastq.learn.results.result import Result
from fastq.model import MDP
from fastq.study import Study

# What each kind of archive becomes.
KINDS: dict[str, Callable[[Archive], Any]] = {
    "model": MDP.from_archive,
    "result": Result.from_archive,
    "study": Study.from_archive,
}


def load(path: str | os.PathLike[str], gamma: float | None = None) -> Any:
    """A saved model, result or study; the model in a CSV of outcomes; or the grid world in a text map.

    `gamma` replaces a model's own. A CSV that fastq did not write needs it, and a map takes `gridworld`'s without it.
    """
    suffix = Path(path).suffix.lower()
    with open(path, "rb") as file:
        opening = file.read(2**16)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook; save its sheet as a CSV")
    if suffix == ".npz" or opening.startswith(b"PK\x03\x04"):
        return _load_archive(path, gamma)
    if suffix in (".csv", ".tsv") or b"reward" in opening.lower().replace(b"\0", b""):  # in UTF-16 too
        return MDP.from_csv(path, gamma=gamma)
    with open_text(path) as text:
        lines = text.read()
    try:
        mdp = gridworld(lines)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return mdp if gamma is None else mdp.replace(gamma=gamma)


def _load_archive(path: str | os.PathLike[str], gamma: float | None) -> Any:
    archive = read_archive(path)
    if archive.kind == "checkpoint":
        raise ValueError(f"{path} is a checkpoint; run its sweep again to get the study, and save that")
    if archive.kind not in KINDS:
        raise ValueError(f"{path} holds a {archive.kind!r}, which this version of fastq cannot open; upgrade it")
    if gamma is not None and archive.kind != "model":
        raise ValueError(f"{path} holds a {archive.kind}, whose gamma cannot be changed")
    with blaming(path):
        loaded = KINDS[archive.kind](archive)
    return loaded if gamma is None else loaded.replace(gamma=gamma)
