"""Drawing from many distributions in constant time, by Walker's alias method.

Each distribution is a row of equally likely slots. A slot holds two values, and a threshold that decides between them.
One random word picks the slot, and what is left of it meets the threshold, so chances are exact to about 2⁻³².

A row in which that misstates a chance by over `TOLERANCE` of itself is *refined*. The word is then the first 32 bits of
an endless fraction, and in the rare draws that those leave undecided, more are drawn.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastq.compiler.jit import kernel
from fastq.compiler.streams import Stream, below
from fastq.runtime.lanes import Value, any_lane, bitcast, branching, cast, columns, where
from fastq.runtime.memory import read_only, require_memory

MAX_SLOTS = 2**31 // 3 - 1  # so that an int32 indexes their words
TOLERANCE = 1e-3
UNREFINED = -1.0  # in place of a remainder


class Lottery(NamedTuple):
    """`kind` is "sure" if every row has one value, "even" if all have `width` slots, and otherwise "ragged"."""

    kind: str
    width: int
    slots: np.ndarray  # int32; "sure": the values. Else threshold, value, alias for each slot, and one spare word
    firsts: np.ndarray  # int32; "ragged": each row's first slot, and the end
    prizes: np.ndarray  # float64, if values come with any: one for each value in `slots`
    remainders: np.ndarray  # float64, if any row is refined: the fraction that each slot's threshold leaves off

    def arguments(self, name: str) -> dict[str, Any]:
        arguments = {name: self.slots, f"{name} width": np.int32(self.width), f"{name} firsts": self.firsts}
        return arguments | ({f"{name} remainders": self.remainders} if len(self.remainders) else {})


def build_lottery(
    offsets: np.ndarray, chances: np.ndarray, values: np.ndarray, live: np.ndarray, prizes: np.ndarray | None = None
) -> Lottery:
    """Row r gives `values[k]` with `chances[k]`, for k in offsets[r] : offsets[r + 1]. Rows not `live` give 0."""
    sizes, prizes = np.where(live, np.diff(offsets), 1), np.empty(0) if prizes is None else prizes
    width, no_firsts = int(sizes.max()), np.empty(0, np.int32)
    if width == 1:
        slots, won = np.zeros(len(live), np.int32), np.zeros(len(live) if len(prizes) else 0)
        slots[live] = values[offsets[:-1][live]]
        if len(prizes):
            won[live] = prizes[offsets[:-1][live]]
        return Lottery("sure", 1, slots, no_firsts, won, np.empty(0))

    is_even = width * len(sizes) <= 1.5 * sizes.sum() + 4096
    firsts = np.arange(len(sizes) + 1) * width if is_even else np.append(0, sizes.cumsum())
    _require_room(firsts[-1])
    slots, won = np.zeros(3 * firsts[-1] + 1, np.int32), np.zeros(2 * firsts[-1] if len(prizes) else 0)
    # Numba compiles a kernel again for each mix of writable and read-only arrays.
    inputs = map(read_only, (offsets, chances, values, prizes))
    remainders = np.empty(firsts[-1])  # only the pages of refined rows are ever touched
    refined = np.zeros(len(live), bool)
    scratch = np.empty(width), np.empty(width, np.int64), np.empty(width, np.int64)
    _fill_slots(*inputs, live, firsts, slots, won, remainders, refined, *scratch)
    remainders = np.where(refined.repeat(np.diff(firsts)), remainders, UNREFINED) if refined.any() else np.empty(0)
    if is_even:
        return Lottery("even", width, slots, no_firsts, won, remainders)
    return Lottery("ragged", 0, slots, firsts.astype(np.int32), won, remainders)


def _require_room(n_slots: int) -> None:
    require_memory(28 * n_slots, "sampling this model", "use a sparser model")
    if n_slots > MAX_SLOTS:
        raise ValueError(f"a simulated model may have at most {MAX_SLOTS:,} outcomes, and this one has {n_slots:,}")


@kernel
def _fill_slots(
    offsets: np.ndarray,
    chances: np.ndarray,
    values: np.ndarray,
    prizes: np.ndarray,
    live: np.ndarray,
    firsts: np.ndarray,
    slots: np.ndarray,
    won: np.ndarray,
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
        start, count, size = offsets[row], offsets[row + 1] - offsets[row], firsts[row + 1] - firsts[row]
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
            slot, first, second = firsts[row] + own, start + (own if own < count else 0), start + alias
            slots[3 * slot] = np.int64(mass[own] * 2.0**32) if alias != own else 0
            slots[3 * slot + 1], slots[3 * slot + 2] = values[first], values[second]
            if len(prizes):
                won[2 * slot], won[2 * slot + 1] = prizes[first], prizes[second]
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


def join_lotteries(parts: Sequence[Lottery]) -> Lottery:
    """The rows of several lotteries, end to end. Each keeps its slots, so a word draws from it what it did before."""
    if len(parts) == 1:
        return parts[0]
    if any(part.kind != "sure" for part in parts):
        parts = [_with_slots(part) for part in parts]
    first, prizes = parts[0], np.concatenate([part.prizes for part in parts])
    if first.kind == "sure":
        _require_room(sum(len(part.slots) for part in parts))
        return first._replace(slots=np.concatenate([part.slots for part in parts]), prizes=prizes)
    _require_room(sum(len(part.slots) // 3 for part in parts))
    slots = np.concatenate([*(part.slots[:-1] for part in parts), first.slots[-1:]])
    remainders = np.empty(0)
    if any(len(part.remainders) for part in parts):
        each = (x.remainders if len(x.remainders) else np.full(len(x.slots) // 3, UNREFINED) for x in parts)
        remainders = np.concatenate(list(each))
    if all(part.kind == "even" and part.width == first.width for part in parts):
        return first._replace(slots=slots, prizes=prizes, remainders=remainders)
    firsts = np.append(0, np.concatenate([row_sizes(part) for part in parts]).cumsum())
    return Lottery("ragged", 0, slots, firsts.astype(np.int32), prizes, remainders)


def row_sizes(lottery: Lottery) -> np.ndarray:
    """The number of slots in each row."""
    if lottery.kind == "sure":
        return np.ones(len(lottery.slots), int)
    return (
        np.full(len(lottery.slots) // 3 // lottery.width, lottery.width) if lottery.width else np.diff(lottery.firsts)
    )


def _with_slots(lottery: Lottery) -> Lottery:
    if lottery.kind != "sure":
        return lottery
    slots = np.append(lottery.slots.repeat(3), np.int32(0))
    return lottery._replace(kind="even", slots=slots, prizes=lottery.prizes.repeat(2))


def draw(kind: str, given: dict, name: str, row: Value, stream: Any, only: Value = None) -> tuple[Value, Value]:
    """In a kernel: a value from a row of the lottery `name`, and the place of its prize."""
    if kind == "sure":
        return given[name][row], row
    if kind == "even":
        size = given[f"{name} width"]
        first = row * size
    else:
        first, stop = columns(given[f"{name} firsts"], row, 2)
        size = stop - first
    word = stream.word(only)
    slot = first + below(word, size)
    threshold, value, alias, _ = columns(given[name], 3 * slot, 4)
    span = cast(size, np.uint32)  # the word stands for the positions position : position + span in its slot
    position = word * span
    own = position < bitcast(threshold, np.uint32)
    drawn = where(own, value, alias), where(own, 2 * slot, 2 * slot + 1)
    if f"{name} remainders" not in given:
        return drawn
    undecided = (bitcast(threshold, np.uint32) - position < span) | (~position < span)
    undecided = undecided if only is None else undecided & only
    return _refine(given[name], given[f"{name} remainders"], slot, position, span, stream, undecided, *drawn)


@branching
def _refine(
    slots: Any,
    remainders: Any,
    slot: Value,
    position: Value,
    span: Value,
    stream: Stream,
    undecided: Value,
    value: Value,
    prize: Value,
) -> tuple[Value, Value]:
    """Draw again, with more bits, in the lanes whose word spans a threshold or the end of a slot in a refined row."""
    if any_lane(undecided):
        undecided = undecided & (remainders[slot] != UNREFINED)
        exact = cast(position, np.uint64) + stream.evenly_below(span, undecided)
        slot = where(undecided, slot + cast(exact >> 32, np.int32), slot)
        position = cast(exact, np.uint32)
        threshold = bitcast(slots[3 * slot], np.uint32)
        own = (position < threshold) | stream.bernoulli(remainders[slot], undecided & (position == threshold))
        value = where(undecided, where(own, slots[3 * slot + 1], slots[3 * slot + 2]), value)
        prize = where(undecided, where(own, 2 * slot, 2 * slot + 1), prize)
    return value, prize
