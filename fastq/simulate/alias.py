"""Drawing from many distributions in constant time, by Walker's alias method.

Each distribution is a row of equally likely slots. A slot holds two values, and a threshold that decides between them.
One random word picks the slot, and what is left of it meets the threshold, so chances are exact to about 2⁻³².

A row in which that misstates a chance by over `TOLERANCE` of itself is *refined*. The word is then the first 32 bits of
an endless fraction, and in the rare draws that those leave undecided, more are drawn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, branching, cast, where
from fastq.compiler.arrays import columns
from fastq.compiler.jit import kernel
from fastq.compiler.streams import Stream, below
from fastq.compiler.values import bitcast
from fastq.runtime.memory import read_only, require_memory

MAX_SLOTS = 2**31 // 3 - 1  # so that an int32 indexes their words
TOLERANCE = 1e-3
UNREFINED = -1.0  # in place of a remainder


class AliasTables(NamedTuple):
    """`kind` is "sure" if every row has one value, "even" if all have `width` slots, and otherwise "ragged"."""

    kind: str
    slots: np.ndarray  # int32; "sure": the values. Else threshold, value, alias for each slot, and one spare word
    rewards: np.ndarray | None  # float64, if values come with any: one for each value in `slots`
    width: np.int32 | None = None
    firsts: np.ndarray | None = None  # int32; "ragged": each row's first slot, and the end
    remainders: np.ndarray | None = None  # float64, if any row is refined: the fraction that each threshold leaves off

    def row_sizes(self) -> np.ndarray:
        """The number of slots in each row."""
        if self.firsts is not None:
            return np.diff(self.firsts)
        return np.ones(len(self.slots), int) if self.width is None else np.full(self.n_slots // self.width, self.width)

    @property
    def n_slots(self) -> int:
        return len(self.slots) if self.kind == "sure" else len(self.slots) // 3


def build_tables(
    offsets: np.ndarray, chances: np.ndarray, values: np.ndarray, live: np.ndarray, rewards: np.ndarray | None = None
) -> AliasTables:
    """Row r gives `values[k]` with `chances[k]`, for k in offsets[r] : offsets[r + 1]. Rows not `live` give 0."""
    sizes = np.where(live, np.diff(offsets), 1)
    width = int(sizes.max())
    if width == 1:

        def only(column: np.ndarray) -> np.ndarray:
            found = np.zeros(len(live), column.dtype)
            found[live] = column[offsets[:-1][live]]
            return found

        return AliasTables(
            "sure", only(values).astype(np.int32, copy=False), None if rewards is None else only(rewards)
        )

    is_even = width * len(sizes) <= 1.5 * sizes.sum() + 4096
    firsts = np.arange(len(sizes) + 1) * width if is_even else np.append(0, sizes.cumsum())
    _require_room(firsts[-1])
    slots = np.zeros(3 * firsts[-1] + 1, np.int32)
    paid = np.zeros(0 if rewards is None else 2 * firsts[-1])
    # Numba compiles a kernel again for each mix of writable and read-only arrays.
    inputs = map(read_only, (offsets, chances, values, paid if rewards is None else rewards))
    remainders = np.empty(firsts[-1])  # only the pages of refined rows are ever touched
    refined = np.zeros(len(live), bool)
    scratch = np.empty(width), np.empty(width, np.int64), np.empty(width, np.int64)
    _fill_slots(*inputs, live, firsts, slots, paid, remainders, refined, *scratch)
    return AliasTables(
        "even" if is_even else "ragged",
        slots,
        None if rewards is None else paid,
        np.int32(width) if is_even else None,
        None if is_even else firsts.astype(np.int32),
        np.where(refined.repeat(np.diff(firsts)), remainders, UNREFINED) if refined.any() else None,
    )


def _require_room(n_slots: int) -> None:
    require_memory(28 * n_slots, "sampling this model", "use a sparser model")
    if n_slots > MAX_SLOTS:
        raise ValueError(f"a simulated model may have at most {MAX_SLOTS:,} outcomes, and this one has {n_slots:,}")


@kernel
def _fill_slots(
    offsets: np.ndarray,
    chances: np.ndarray,
    values: np.ndarray,
    rewards: np.ndarray,
    live: np.ndarray,
    firsts: np.ndarray,
    slots: np.ndarray,
    paid: np.ndarray,
    remainders: np.ndarray,
    refined: np.ndarray,
    mass: np.ndarray,
    order: np.ndarray,
    aliases: np.ndarray,
) -> None:
    """Vose's pairing: each slot with too little mass is topped up from one with too much."""
    for row in range(len(live)):
        if not live[row]:
            continue
        start = offsets[row]
        count = offsets[row + 1] - start
        size = firsts[row + 1] - firsts[row]
        light, heavy = 0, size  # order[:light] and order[heavy:] are the two stacks
        for j in range(size):
            mass[j] = chances[start + j] * size if j < count else 0.0
            if mass[j] < 1:
                order[light] = j
                light += 1
            else:
                heavy -= 1
                order[heavy] = j
        for _ in range(size):
            if light:
                light -= 1
                own = order[light]
            else:
                own = order[heavy]
                heavy += 1
            alias = own
            if mass[own] < 1 and heavy < size:
                alias = order[heavy]
                mass[alias] -= 1 - mass[own]
                if mass[alias] < 1:
                    order[light] = alias
                    light += 1
                    heavy += 1
            slot = firsts[row] + own
            first = start + (own if own < count else 0)
            second = start + alias
            slots[3 * slot] = np.int32(np.int64(mass[own] * 2.0**32)) if alias != own else 0
            slots[3 * slot + 1] = values[first]
            slots[3 * slot + 2] = values[second]
            if len(rewards):
                paid[2 * slot] = rewards[first]
                paid[2 * slot + 1] = rewards[second]
            aliases[own] = alias

        # Each slot can misplace at most two words, which is harmless unless a chance is small.
        smallest = 1.0
        for j in range(count):
            if chances[start + j] > 0:
                smallest = min(smallest, chances[start + j])
        if 2 * size <= TOLERANCE * smallest * 2.0**32:
            continue
        words = order  # how many of the 2³² draw each value
        for j in range(size):
            words[j] = 0
        for j in range(size):
            threshold = np.int64(slots[3 * (firsts[row] + j)]) & 0xFFFFFFFF
            low = ((j << 32) + size - 1) // size
            middle = ((j << 32) + threshold + size - 1) // size
            high = (((j + 1) << 32) + size - 1) // size
            words[j] += middle - low
            words[aliases[j]] += high - middle
        for j in range(count):
            refined[row] |= abs(words[j] * 2.0**-32 - chances[start + j]) > TOLERANCE * chances[start + j]
        if refined[row]:
            for j in range(size):
                remainders[firsts[row] + j] = mass[j] * 2.0**32 % 1 if aliases[j] != j else 0.0


def join_tables(parts: Sequence[AliasTables]) -> AliasTables:
    """The rows of several tables, end to end. Each keeps its slots, so a word draws from it what it did before."""
    _require_room(sum(part.n_slots for part in parts))
    if any(part.kind != "sure" for part in parts):
        parts = [_with_slots(part) for part in parts]
    first = parts[0]
    rewards = None if first.rewards is None else np.concatenate([part.rewards for part in parts])
    if first.kind == "sure":
        return AliasTables("sure", np.concatenate([part.slots for part in parts]), rewards)
    slots = np.concatenate([*(part.slots[:-1] for part in parts), first.slots[-1:]])
    remainders = None
    if any(part.remainders is not None for part in parts):
        remainders = np.concatenate(
            [np.full(x.n_slots, UNREFINED) if x.remainders is None else x.remainders for x in parts]
        )
    if all(part.kind == "even" and part.width == first.width for part in parts):
        return AliasTables("even", slots, rewards, first.width, None, remainders)
    firsts = np.append(0, np.concatenate([part.row_sizes() for part in parts]).cumsum())
    return AliasTables("ragged", slots, rewards, None, firsts.astype(np.int32), remainders)


def _with_slots(tables: AliasTables) -> AliasTables:
    if tables.kind != "sure":
        return tables
    rewards = None if tables.rewards is None else tables.rewards.repeat(2)
    return AliasTables("even", np.append(tables.slots.repeat(3), np.int32(0)), rewards, np.int32(1))


def draw(tables: AliasTables, row: Lanes, stream: Stream | None) -> tuple[Lanes, Lanes]:
    """In a kernel: a value from a row, and the place of its reward."""
    if tables.kind == "sure":
        return tables.slots[row], row
    if tables.kind == "even":
        size = cast(tables.width, np.uint32)
        first = size * row
    else:
        assert tables.firsts is not None
        first, stop = (cast(x, np.uint32) for x in columns(tables.firsts, row, 2))
        size = stop - first
    assert stream
    word = stream.word()
    slot = first + below(word, size)
    threshold, value, alias, _ = columns(tables.slots, 3 * slot, 4)
    position = word * size  # the word stands for the positions position : position + size in its slot
    is_own = position < bitcast(threshold, np.uint32)
    drawn = where(is_own, value, alias), where(is_own, 2 * slot, 2 * slot + 1)
    if tables.remainders is None:
        return drawn
    is_undecided = (bitcast(threshold, np.uint32) - position < size) | (~position < size)
    return _refined(tables, slot, position, size, stream, is_undecided, drawn)


@branching
def _refined(
    tables: AliasTables,
    slot: Lanes,
    position: Lanes,
    size: Lanes,
    stream: Stream,
    is_undecided: Lanes,
    drawn: tuple[Lanes, Lanes],
) -> tuple[Lanes, Lanes]:
    """Draw more bits where the word spans a threshold or the end of a slot in a refined row."""
    slots = tables.slots
    remainders = tables.remainders
    if not is_undecided or remainders[slot] == UNREFINED:
        return drawn
    exact = cast(position, np.uint64) + stream.evenly_below(size)
    slot += cast(exact >> 32, np.uint32)
    position = cast(exact, np.uint32)
    threshold = bitcast(slots[3 * slot], np.uint32)
    if position < threshold or (position == threshold and remainders[slot] > 0 and stream.bernoulli(remainders[slot])):
        return slots[3 * slot + 1], 2 * slot
    return slots[3 * slot + 2], 2 * slot + 1
