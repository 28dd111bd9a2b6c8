"""Columns of text, held so that each distinct spelling is stored and interpreted once."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.compiler.jit import kernel


class Text(NamedTuple):
    """A column in which row i reads `spellings[codes[i]]`. Spellings are in the order in which they are first seen."""

    codes: np.ndarray
    spellings: list[str]


def interner() -> defaultdict[str, int]:
    """A dict that numbers its keys as they are first asked for, without running any Python."""
    return defaultdict(itertools.count().__next__)


def distinct(cells: np.ndarray) -> tuple[np.ndarray, list[bytes]]:
    """The codes and spellings of bytes whose width is a multiple of 8. A dict would take several times as long."""
    bits, codes, kept = 16, np.empty(len(cells), np.int32), np.empty(len(cells), cells.dtype)
    words, kept_words = (np.ascontiguousarray(x).view(np.uint64).reshape(len(cells), -1) for x in (cells, kept))
    while (count := _number_rows(words, np.zeros(2**bits, np.int32), 64 - bits, codes, kept_words)) < 0:
        bits += 3  # a table that is no larger than it has to be stays in the cache
    return codes, kept[:count].tolist()


@kernel
def _number_rows(words: np.ndarray, slots: np.ndarray, shift: int, codes: np.ndarray, kept: np.ndarray) -> int:
    """The number of distinct rows, or −1 if they fill half the hash table. A slot holds a code plus 1, or 0 if free."""
    count, width = 0, words.shape[1]
    for row in range(len(words)):
        mixed = uint64(0)
        for k in range(width):
            mixed = (mixed ^ (mixed >> uint64(32)) ^ words[row, k]) * uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> uint64(shift))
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
            slots[slot] = count = count + 1
        codes[row] = slots[slot] - 1
    return count
