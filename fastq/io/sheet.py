"""Splitting a table, as people and spreadsheets save it, into columns. What they mean is for the caller."""

import csv
import io
import itertools
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, TextIO

import numpy as np

from fastq.compiler.jit import kernel

DELIMITERS = ",;\t| "
MAX_TITLE_LINES = 100
BLOCK = 2**16  # characters that are tidied at once, which is far quicker than line by line
MAX_QUICK_WIDTH = 256  # bytes; a longer cell would make every row of its column as long
MAX_CELL_LENGTH = 2**17  # the csv module's limit, which also bounds a line of the title or header
_END = "\uffff"  # no text has it; as a last line, only a quote that is never closed can swallow it


class Text(NamedTuple):
    """A column in which row i reads `spellings[codes[i]]`. Spellings are in the order in which they are first seen."""

    codes: np.ndarray
    spellings: list[str]


Column = np.ndarray | Text


def interner() -> defaultdict[str, int]:
    """A dict that numbers its keys as they are first asked for, without running any Python."""
    return defaultdict(itertools.count().__next__)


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
        self.header_line = 1
        self.delimiter = ","
        best = 0
        with open_text(path) as file:
            for number in range(1, MAX_TITLE_LINES + 2):
                line = file.readline(MAX_CELL_LENGTH)
                for delimiter in DELIMITERS:
                    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                    if (rating := score(cells)) > best:
                        self.header = cells
                        self.header_line = number
                        self.delimiter = delimiter
                        best = rating

    def quick_columns(self, are_text: set[int], are_floats: set[int], mark: str) -> list[Column] | None:
        """The columns as NumPy's parser reads them with this decimal mark, or None if it cannot.

        A column that is in neither set is read as floats if the first row has one there.
        """
        _, first = next(self._rows(), (0, []))
        guessed = {i for i, cell in enumerate(first) if not _is_float(cell.replace(mark, "."))}
        # Text is read into cells of a fixed width, which grows until none is full.
        widths = {i: len(first[i].encode()) // 8 * 8 + 16 for i in (are_text | guessed) - are_floats if first}
        with suppress(ValueError):
            while first and max(widths.values(), default=0) <= MAX_QUICK_WIDTH:
                columns = self._parse(widths, mark)
                if not (full := [i for i in widths if columns[i][:, None].view(np.uint8)[:, -1].any()]):
                    return [_text(column, mark) if i in widths else column for i, column in enumerate(columns)]
                widths |= {i: 2 * widths[i] for i in full}
        return None

    def _parse(self, widths: dict[int, int], mark: str) -> list[np.ndarray]:
        """The columns as floats, or as UTF-8 bytes of these widths, which Latin-1 passes through unchanged."""
        dtype = np.dtype([(str(i), f"S{widths[i]}" if i in widths else float) for i in range(len(self.header))])
        empty_row = re.compile(rf"\n[ \t\r{self.delimiter}]++(?=\n)")

        def lines_of(block: str) -> Iterator[str]:
            if "\0" in block:
                raise ValueError("NumPy would take this for the padding of a cell")
            block = empty_row.sub("\n", f"\n{_swapped(block, mark)}\n")
            return io.StringIO(block.encode().decode("latin-1"), newline="")

        with self._body() as file:
            blocks = iter(lambda: file.read(BLOCK) + file.readline(), "")
            lines = itertools.chain(itertools.chain.from_iterable(map(lines_of, blocks)), [_END])
            table = np.loadtxt(lines, dtype, _END, self.delimiter, quotechar='"', ndmin=1)
        return [table[str(i)] for i in range(len(self.header))]

    def text_columns(self) -> list[Text]:
        """The columns, cell by cell as they are written."""
        interners = [interner() for _ in self.header]
        codes = [array("i") for _ in self.header]
        rows = (cells for _, cells in self._rows())
        while batch := list(itertools.islice(rows, 512)):
            for cells, known, column in zip(zip(*batch, strict=True), interners, codes, strict=True):
                column.extend(map(known.__getitem__, cells))
        return [Text(np.asarray(column), list(known)) for column, known in zip(codes, interners, strict=True)]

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
                    line = following
                    following = self.header_line + reader.line_num + 1
                    if cells and cells[-1].endswith(_END) and len(cells[-1]) + len(cells) > 2:
                        raise ValueError(f"{self.path}, line {line}: a quote is opened and never closed")
                    if not "".join(cells[1:]).strip() and "".join(cells).strip()[:1] in ("", "#", _END):
                        continue
                    if len(cells) < needed or "".join(cells[width:]).strip():
                        raise ValueError(f"{self.path}, line {line}: {self._describe_wrong_width(len(cells), needed)}")
                    yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
            except csv.Error as error:
                raise ValueError(f"{self.path}, line {following}: {error}; is a quote never closed?") from None

    def _describe_wrong_width(self, found: int, needed: int) -> str:
        if found < needed:
            cause = "the file may be cut off, or this line may not belong to the table"
        else:
            cause = f"a cell that contains {self.delimiter!r}, as in a name or a decimal, must be in quotes"
        return f"the header has {needed} cells, but this row has {found}; {cause}"


def _text(cells: np.ndarray, mark: str) -> Text:
    codes, spellings = _distinct(cells)
    joined = _swapped(b"\0".join(spellings).decode(), mark)
    if re.search('["\r\n]', joined):
        raise ValueError("NumPy and the csv module part ways over a quote after a space, and one that is never closed")
    return Text(codes, joined.split("\0"))


def _swapped(text: str, mark: str) -> str:
    """The text with `mark` and the point in each other's place. Swapping twice restores it."""
    return text if mark == "." else text.translate({ord(mark): ".", ord("."): mark})


def _is_float(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _distinct(cells: np.ndarray) -> tuple[np.ndarray, list[bytes]]:
    """The codes and spellings of bytes whose width is a multiple of 8. A dict would take several times as long."""
    bits = 16
    codes = np.empty(len(cells), np.int32)
    kept = np.empty(len(cells), cells.dtype)
    words, kept_words = (np.ascontiguousarray(x).view(np.uint64).reshape(len(cells), -1) for x in (cells, kept))
    while (count := _number_rows(words, np.zeros(2**bits, np.int32), 64 - bits, codes, kept_words)) < 0:
        bits += 3  # a table that is no larger than it has to be stays in the cache
    return codes, kept[:count].tolist()


@kernel
def _number_rows(words: np.ndarray, slots: np.ndarray, shift: int, codes: np.ndarray, kept: np.ndarray) -> int:
    """The number of distinct rows, or −1 if they fill half the hash table. A slot holds a code plus 1, or 0 if free."""
    count = 0
    width = words.shape[1]
    for row in range(len(words)):
        mixed = np.uint64(0)
        for k in range(width):
            mixed = (mixed ^ (mixed >> np.uint64(32)) ^ words[row, k]) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(shift))
        while slots[slot]:
            is_same = True
            for k in range(width):
                is_same &= kept[slots[slot] - 1, k] == words[row, k]
            if is_same:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            if 2 * count > len(slots):
                return -1
            for k in range(width):
                kept[count, k] = words[row, k]
            count += 1
            slots[slot] = count
        codes[row] = slots[slot] - 1
    return count
