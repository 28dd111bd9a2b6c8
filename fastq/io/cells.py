"""Numbers, truth values and names as they are spelled in the cells of a table."""

import re
from collections.abc import Iterable

TRUTHS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0, "": 0}
# Among numbers, these stand for a lost value and not for a name.
MISSING = {"na", "n/a", "#n/a", "#ref!", "#value!", "nan", "inf", "null", "none", "-", "?"}

_PLAIN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’ \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?", re.ASCII)


def read_number(cell: str, mark: str) -> float | None:
    """The number in a cell if `mark` is the decimal mark, or else None. It may be grouped, a percentage or a ratio."""
    if mark == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    text = cell.strip().replace("\u2212", "-")
    if text.endswith("%"):
        return _decimal(text[:-1].rstrip() + "e-2", mark)
    if "/" in text:
        top, bottom = (_decimal(part.strip(), mark) for part in text.split("/", 1))
        return top / bottom if top is not None and bottom else None
    return _decimal(text, mark)


def read_id(cell: str) -> float | None:
    """The number that the cell of a state or an action spells, with either decimal mark."""
    if cell.isascii() and cell.isdigit():
        return float(cell)
    if "/" in cell or "%" in cell or cell.strip().isalpha():
        return None
    value = read_number(cell, ".")
    return read_number(cell, ",") if value is None else value


def _decimal(text: str, mark: str) -> float | None:
    if (grouped := _GROUPED.fullmatch(text)) and grouped[1] != mark:
        text = text.replace(grouped[1], "")
    if mark == ",":
        text = text.replace(".", "?").replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) else None


def decimal_marks(probabilities: Iterable[str], others: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove to be in use. 1,000 proves nothing, unless it is a probability."""
    marks = {mark for cell in probabilities for mark in ".," if mark in cell}
    for cell in others:
        if any(mark in cell and mark not in marks for mark in ".,"):
            fitting = [mark for mark in ".," if read_number(cell, mark) is not None]
            marks.update(fitting if len(fitting) == 1 else ())
    return marks


def protect(name: str) -> str:
    """A name as a cell that a spreadsheet leaves as text: anything but a word gets a leading apostrophe."""
    return name if name[:1].isalpha() else f"'{name}"


def unprotect(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and not cell[1:2].isalpha() else cell
