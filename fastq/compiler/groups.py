"""Lanes that hold consecutive items, such as states. As plain Python, a group has one lane."""

from collections.abc import Callable

from fastq.compiler.arrays import Flat, load_run, store_run
from fastq.compiler.lanes import Lanes, Mask, Number, compiling, emitter
from fastq.compiler.masks import Variable, only_where
from fastq.compiler.rows import Positions
from fastq.compiler.values import spread


def lane_count() -> int:
    return emitter().width if compiling() else 1


def lane_numbers() -> Number:
    """0 in the first lane, 1 in the next, and so on."""
    return Positions(lane_count()).along(0, lane_count()) if compiling() else 0


def load_lanes(array: Flat, start: Number) -> Lanes:
    """A number for each lane, from `start` on."""
    return array[start] if lane_count() == 1 else load_run(array, start, lane_count())  # type: ignore[arg-type]


def store_lanes(array: Flat, start: Number, values: Number) -> None:
    """Every lane's number, from `start` on, whatever the mask."""
    if lane_count() == 1:
        array[start] = values
    else:
        store_run(array, start, lane_count(), values)  # type: ignore[arg-type]


def in_each_lane(initial: Number, dtype: type) -> Variable:
    return Variable(spread(initial, lane_count(), dtype), dtype)


def when(condition: Mask, work: Callable[[], object]) -> None:
    """`if condition: work()`, for a condition that all lanes share."""
    if isinstance(condition, Lanes):
        with only_where(condition):
            work()
    elif condition:
        work()
