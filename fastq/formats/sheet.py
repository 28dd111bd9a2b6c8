"""Splitting a table, as people and spreadsheets save it, into columns. What they mean is for the caller."""

import csv
import itertools
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TextIO

import numpy as np

DELIMITERS = ",;\t| "
MAX_TITLE_LINES = 100
MAX_CELL_LENGTH = 2**17  # the csv module's limit, which also bounds a line of the title or header
_END = "\0"  # a last line, which only a quote that is never closed can swallow


class Text(NamedTuple):
    """A column in which row i reads `spellings[codes[i]]`, so that each spelling is held and interpreted once."""

    codes: np.ndarray
    spellings: list[str]


Column = np.ndarray | Text


@contextmanager
def open_text(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it again with that encoding ('CSV UTF-8' in Excel)") from None


class Sheet:
    """A delimited file, whose header is the line near the top that `score` rates highest."""

    def __init__(self, path: str | os.PathLike[str], score: Callable[[list[str]], int]) -> None:
        self.path = path
        self.header: list[str] = []
        self.header_line, self.delimiter, best = 1, ",", 0
        with open_text(path) as file:
            for number in range(1, MAX_TITLE_LINES + 2):
                line = file.readline(MAX_CELL_LENGTH)
                for delimiter in DELIMITERS:
                    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                    if (rating := score(cells)) > best:
                        self.header, self.header_line, self.delimiter, best = cells, number, delimiter, rating

    def quick_columns(self, are_text: set[int]) -> list[Column] | None:
        """The columns as NumPy's parser reads them, as floats where the first row has one; None if it cannot."""
        _, first = next(self._rows(), (0, []))
        interners = {i: _interner() for i, cell in enumerate(first) if i in are_text or not _is_float(cell)}
        if len(interners) == len(first):
            return None
        dtype = np.dtype([(str(i), np.int32 if i in interners else float) for i in range(len(first))])
        converters: dict = {i: interner.__getitem__ for i, interner in interners.items()}
        with self._body() as file:
            try:
                table = np.loadtxt(file, dtype, None, self.delimiter, converters, quotechar='"', ndmin=1)
            except ValueError:
                return None
        # NumPy and the csv module part ways over a quote after a space, and over one that is never closed.
        if any(re.search(r'["\r\n]', "".join(interner)) for interner in interners.values()):
            return None
        columns: list[Column] = [table[str(i)] for i in range(len(first))]
        for i, interner in interners.items():
            columns[i] = Text(table[str(i)], list(interner))
        return columns

    def text_columns(self) -> list[Column]:
        """The columns, cell by cell as they are written."""
        interners, codes = [_interner() for _ in self.header], [array("i") for _ in self.header]
        rows = (cells for _, cells in self._rows())
        while batch := list(itertools.islice(rows, 512)):
            for cells, interner, column in zip(zip(*batch, strict=True), interners, codes, strict=True):
                column.extend(map(interner.__getitem__, cells))
        return [Text(np.asarray(column), list(interner)) for column, interner in zip(codes, interners, strict=True)]

    def place(self, row: int) -> str:
        """Where a row is. It reads the file again, and so is for errors only."""
        line, _ = next(itertools.islice(self._rows(), int(row), None))
        return f"{self.path}, line {line}"

    @contextmanager
    def _body(self) -> Iterator[TextIO]:
        with open_text(self.path) as file:
            for _ in range(self.header_line):
                file.readline(MAX_CELL_LENGTH)
            yield file

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that is neither empty nor a comment."""
        width = len(self.header)
        needed = max(i for i, title in enumerate(self.header) if title.strip()) + 1
        with self._body() as file:
            reader = csv.reader(itertools.chain(file, [_END]), delimiter=self.delimiter, skipinitialspace=True)
            following = self.header_line + 1
            try:
                for cells in reader:
                    line, following = following, self.header_line + reader.line_num + 1
                    if cells and cells[-1].endswith(_END) and len(cells[-1]) + len(cells) > 2:
                        raise ValueError(f"{self.path}, line {line}: a quote is opened and never closed")
                    if not "".join(cells[1:]).strip() and "".join(cells).strip()[:1] in ("", "#", _END):
                        continue
                    if len(cells) < needed or "".join(cells[width:]).strip():
                        raise ValueError(f"{self.path}, line {line}: {self._misfit(len(cells), needed)}")
                    yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
            except csv.Error as error:
                raise ValueError(f"{self.path}, line {following}: {error}; is a quote never closed?") from None

    def _misfit(self, found: int, needed: int) -> str:
        if found < needed:
            cause = "the file may be cut off, or this line may not belong to the table"
        else:
            cause = f"a cell that contains {self.delimiter!r}, as in a name or a decimal, must be in quotes"
        return f"the header has {needed} cells, but this row has {found}; {cause}"


def _interner() -> defaultdict[str, int]:
    """A dict that numbers its keys as they are first asked for, without running any Python."""
    return defaultdict(itertools.count().__next__)


def _is_float(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
