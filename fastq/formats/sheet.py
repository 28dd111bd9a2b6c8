"""Splitting a table, as people and spreadsheets save it, into columns. What they mean is for the caller."""

import csv
import itertools
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, TextIO

import numpy as np

DELIMITERS = ",;\t| "
MAX_TITLE_LINES = 100
MAX_CELL_LENGTH = 2**17  # the csv module's limit, which also bounds a line of the title or header
_END = "\uffff"  # no text has it; as a last line, only a quote that is never closed can swallow it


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

    def quick_columns(self, are_text: set[int], are_floats: set[int], mark: str) -> list[Column] | None:
        """The columns as NumPy's parser reads them with this decimal mark, or None if it cannot.

        A column that is in neither set is read as floats if the first row has one there.
        """
        _, first = next(self._rows(), (0, []))
        guessed = {i for i, cell in enumerate(first) if not _is_float(cell.replace(mark, "."))}
        is_empty = re.compile(rf"[\s{self.delimiter}]*+").fullmatch
        for drops_empty_rows in (False, True) if first else ():  # looking for them costs half as much as parsing
            with self._body() as file, suppress(ValueError):
                lines = itertools.filterfalse(is_empty, file) if drops_empty_rows else file
                return self._parse(lines, (are_text | guessed) - are_floats, mark)
        return None

    def _parse(self, lines: Iterator[str], are_text: set[int], mark: str) -> list[Column] | None:
        interners = {i: _interner() for i in are_text}
        converters: dict = {i: interner.__getitem__ for i, interner in interners.items()}
        dtype = np.dtype([(str(i), np.int32 if i in are_text else float) for i in range(len(self.header))])
        lines = itertools.chain(_swapped(lines, mark), [_END])
        table = np.loadtxt(lines, dtype, _END, self.delimiter, converters, quotechar='"', ndmin=1)
        # NumPy and the csv module part ways over a quote after a space, and over one that is never closed.
        if any(re.search(f'["\r\n{_END}]', "".join(interner)) for interner in interners.values()):
            return None
        columns: list[Column] = [table[str(i)] for i in range(len(self.header))]
        for i, interner in interners.items():
            columns[i] = Text(table[str(i)], list(_swapped(interner, mark)))
        return columns

    def text_columns(self) -> list[Text]:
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


def _swapped(texts: Iterable[str], mark: str) -> Iterable[str]:
    """The texts with `mark` and the point in each other's place. Swapping twice restores them."""
    swap = str.maketrans(mark + ".", "." + mark)
    return texts if mark == "." else (text.translate(swap) for text in texts)


def _is_float(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
