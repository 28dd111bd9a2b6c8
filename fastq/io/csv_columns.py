"""The columns of a CSV model: finding them by name, and reading each as the kind of value that it holds."""

import difflib
import json
import os
import re
import reprlib
from collections.abc import Callable, Hashable
from typing import NoReturn

import numpy as np

from fastq.io.cells import TRUTHS, decimal_marks, read_number, unprotect
from fastq.io.kinds import refuse_other_kinds
from fastq.io.labels import decode_name
from fastq.io.sheet import Column, Sheet, Text, open_text

REQUIRED = ("state", "action", "next_state", "probability", "reward")
NUMBERS = (
    "reward",
    "gamma",
    "time_limit",
    "start_probability",
    "terminal_value",
    "reward_std",
    "observation",
    "map_row",
)
TRUTH_VALUES = ("terminated", "state_is_terminal", "terminal_is_inferred", "action_is_allowed", "is_last_row")
TEXTS = ("state_name", "action_name", "state_json", "action_json", "observation_json", "map_cell", "map_move")
ALIASES = {
    "idstatefrom": "state",
    "idaction": "action",
    "idstateto": "next_state",
    "done": "terminated",
    "terminalvalues": "terminal_value",
}
_KNOWN = {name.replace("_", ""): name for name in (*REQUIRED, *NUMBERS, *TRUTH_VALUES, *TEXTS, "idoutcome")} | ALIASES


class Columns:
    """The columns that a file has, by their standard names."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        refuse_other_kinds(path)
        self.sheet = sheet = Sheet(path, _count_required)
        places = _places(sheet)
        self._columns, self._marks = _quick_columns(sheet, places) or _text_columns(sheet, places)
        if isinstance(state := self["state"], Text) and not len(state.codes):
            raise ValueError(f"{path} has a header on line {sheet.header_line}, but no rows below it")

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def __setitem__(self, name: str, column: Column) -> None:
        self._columns[name] = column

    def numbers(self, name: str, may_lack: np.ndarray | bool = False) -> np.ndarray:
        """In the rows that `may_lack` one, a cell with no number is NaN."""
        column = self[name]
        values = self._each(name, self.number, float) if isinstance(column, Text) else column
        self.require(name, ~np.isnan(values) | may_lack, "is not a number")
        return values

    def truths(self, name: str, absent: bool = False) -> np.ndarray:
        """Without such a column, every row is `absent`."""
        if name not in self:
            state = self["state"]
            return np.full(len(state.codes if isinstance(state, Text) else state), absent)

        def truth(cell: str) -> float | None:
            return TRUTHS.get(cell.lower(), read_number(cell.replace(",", "."), "."))

        column = self[name]
        values = self._each(name, truth, float) if isinstance(column, Text) else column
        self.require(name, (values == 0) | (values == 1), "must be true or false, or 1 or 0")
        return values == 1

    def texts(self, name: str) -> np.ndarray:
        """An array of objects: the text of each cell, or its value in a column of JSON."""
        if name.endswith("_json"):
            return self._each(name, _from_json, object)
        return self._each(name, unprotect, object)

    def number(self, cell: str) -> float | None:
        """The one number that a cell can mean in this file, or None."""
        if len(self._marks) == 1 and (value := read_number(cell, *self._marks)) is not None:
            return value
        point = read_number(cell, ".")
        comma = read_number(cell, ",")
        if point is None or comma is None or point == comma:
            return comma if point is None else point
        if not self._marks and "," not in cell:
            return point
        raise ValueError(f"could mean {point:g} or {comma:g}; write it without a thousands separator or trailing zeros")

    def require(self, name: str, good: np.ndarray, fault: str) -> None:
        if not good.all():
            self.refuse(name, int(np.argmin(good)), fault)

    def refuse(self, name: str, row: int, fault: str) -> NoReturn:
        column = self[name]
        cell = repr(column.spellings[column.codes[row]][:60]) if isinstance(column, Text) else f"{column[row]:.15g}"
        raise ValueError(f"{self.sheet.place(row)}: {name} {cell} {fault}") from None

    def _each(self, name: str, interpret: Callable[[str], object], dtype: type) -> np.ndarray:
        codes, spellings = self[name]
        values: np.ndarray = np.empty(len(spellings), dtype)
        for code, cell in enumerate(spellings):
            try:
                values[code] = interpret(cell.strip())
            except ValueError as error:
                self.refuse(name, int(np.argmax(codes == code)), str(error))
        return values[codes]


def _quick_columns(sheet: Sheet, places: dict[str, int]) -> tuple[dict[str, Column], set[str]] | None:
    """The columns and the decimal mark, if nothing is lost by reading numbers without a look at their spelling."""
    are_text = {i for name, i in places.items() if name in TEXTS}
    for mark in ".,".replace(sheet.delimiter, ""):
        if columns := sheet.quick_columns(are_text, {places["probability"], places["reward"]}, mark):
            named = {name: columns[i] for name, i in places.items()}
            # Outside the plainest files 1.000 or 1,000 may be a thousand, unless a probability proves the mark.
            is_plain = mark == "." and sheet.delimiter != ";"
            is_sure = is_plain or (np.modf(np.asarray(named["probability"]))[0] > 0).any()
            are_alike = isinstance(named["state"], Text) == isinstance(named["next_state"], Text)
            return (named, {mark}) if is_sure and are_alike else None
    return None


def _text_columns(sheet: Sheet, places: dict[str, int]) -> tuple[dict[str, Column], set[str]]:
    """The columns, and the decimal marks that they may use; none stands for the point by default."""
    columns = sheet.text_columns()
    others = (cell for name, i in places.items() if name in NUMBERS for cell in columns[i].spellings)
    marks = decimal_marks(columns[places["probability"]].spellings, others)
    if not marks and sheet.delimiter == ";":
        marks = {".", ","}
    return {name: columns[i] for name, i in places.items()}, marks


def _key(title: str) -> str:
    return re.sub(r"[\W_]+", "", title.lower())


def _count_required(titles: list[str]) -> int:
    """How many of the columns that a model needs this line names."""
    return len({_KNOWN.get(_key(title)) for title in titles} & {*REQUIRED})


def _places(sheet: Sheet) -> dict[str, int]:
    where = f"{sheet.path}, line {sheet.header_line}"
    places = {}
    for i, title in enumerate(sheet.header):
        if (name := _KNOWN.get(_key(title))) in places:
            raise ValueError(f"{where}: two columns hold the {name}; remove one")
        if name:
            places[name] = i
        elif difflib.get_close_matches(_key(title), ["terminated"], cutoff=0.7):
            raise ValueError(
                f"{where}: call the column {title!r} 'terminated' if it marks outcomes that end an episode"
            )
    if missing := [name for name in REQUIRED if name not in places]:
        fault = f"{where}: the header has no column {missing[0]!r}" if places else _without_header(sheet.path)
        may_be_log = "probability" in missing and "no header" not in fault
        advice = "; for logged steps, use MDP.from_experience" if may_be_log else ""
        raise ValueError(f"{fault}; a model needs {', '.join(REQUIRED)}{advice}")
    return places


def _without_header(path: str | os.PathLike[str]) -> str:
    with open_text(path) as file:
        first = file.read(4096).strip().partition("\n")[0].strip()
    if not first or any(read_number(cell, ".") is not None for cell in re.split(r"[,;|\s]", first)):
        return f"{path} has no header"
    return f"{path} begins {reprlib.repr(first)}, which names none of a model's columns"


def _from_json(cell: str) -> Hashable:
    try:
        return decode_name(json.loads(unprotect(cell)))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ValueError("is not a value in JSON") from None
