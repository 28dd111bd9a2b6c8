"""Files that fastq does not read, which an error calls by their kind."""

import os
from pathlib import Path

_WORKBOOK = "a workbook; save its sheet as a CSV"
_COMPRESSED = "compressed; unpack it first"
_ARRAYS = "; load its arrays yourself, and give them to fq.MDP"
_MATLAB = "a MATLAB file; read it with scipy.io.loadmat, and give P and R to fq.MDP.from_mdptoolbox"
_CHECKER = "a model checker's file, which fastq does not read; export its transitions as a CSV of outcomes"
BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _WORKBOOK),
    **dict.fromkeys((".jani", ".prism", ".nm", ".drn", ".tra"), _CHECKER),
    ".json": "JSON, which fastq does not read; give a table P[state][action] to fq.MDP.from_gymnasium",
    ".zip": _COMPRESSED,
}
BY_OPENING = {
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): _COMPRESSED,
    (b"\xd0\xcf\x11\xe0",): _WORKBOOK,
    (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"): _MATLAB,
    (b"\x93NUMPY",): "a single NumPy array" + _ARRAYS,
    (b"\x89HDF",): "an HDF5 file" + _ARRAYS,
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which fastq never opens" + _ARRAYS,
    (b"PAR1\x15", b"ARROW1"): "a Parquet or Arrow table; save it as a CSV",
    (b"\x89PNG", b"\xff\xd8\xff", b"%PDF-"): "a picture or a PDF, not a model",
    (b"PK\x03\x04",): "a zip archive, such as a workbook or an .npz, and not text",
}


def refuse_other_kinds(path: str | os.PathLike[str]) -> None:
    """Raise if the file's name or first bytes show that it is neither a CSV nor a map."""
    with open(path, "rb") as file:
        opening = file.read(16)
    by_opening = (kind for openings, kind in BY_OPENING.items() if opening.startswith(openings))
    if kind := BY_SUFFIX.get(Path(path).suffix.lower()) or next(by_opening, None):
        raise ValueError(f"{path} is {kind}")
