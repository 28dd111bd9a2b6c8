"""Following every path through a rule's draws, in place of sampling one.

The rule runs once for each path. An odometer has a digit for each draw on the path, which is the outcome that the draw
gives. After a run, the last digit that has outcomes left moves on, and the digits after it are forgotten.

All lanes share the odometer, and so walk the union of their trees. A lane is *live* on the paths that are its own. It
drops out where an outcome is impossible for it, and where a draw that it does not make has passed its first outcome.
So each lane meets each of its paths once, in the same order at any width.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fastq.compiler.arrays import Flat, constant_array, load_run, store_run
from fastq.compiler.errors import alarm_is_quiet, excuse, require
from fastq.compiler.lanes import BOOL, INT64, Lanes, Mask, Number, Region, compiling, emitter
from fastq.compiler.masks import Variable, active_lanes, branching, only_where
from fastq.compiler.rng import SUM_TOLERANCE, Rng, for_each_entry, require_chances
from fastq.compiler.rows import Positions, Row, as_row
from fastq.compiler.tables import constant_table
from fastq.compiler.values import (
    across,
    any_lane,
    both,
    bounds_of,
    either,
    index_below,
    lower,
    maximum,
    negation,
    spread,
    where,
    width_of,
    within,
)

FLOAT64 = np.dtype(np.float64)
MOST_DRAWS = 4096  # on one path
ROOM = MOST_DRAWS + 256  # so that an endless loop is blamed, and not the draws that follow it
Chances = Callable[[Lanes], Number]  # the chance of an outcome, in each lane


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


@contextlib.contextmanager
def _for_all_lanes() -> Iterator[None]:
    """For the code that keeps the odometer, to which masks do not apply."""
    if not compiling():
        yield
        return
    code = emitter()
    busy = code.busy
    code.busy = True
    try:
        with code.new_region(mask=True):
            yield
    finally:
        code.busy = busy


class Odometer(NamedTuple):
    """Working space, with an entry for each draw on a path."""

    digits: Flat
    last_digits: Flat
    has_moved: Flat  # past the draw's first possible outcome
    scales: Flat  # for each lane, what makes the draw's chances sum to exactly 1

    @classmethod
    def new(cls, width: int) -> "Odometer":
        return cls(*np.empty((3, ROOM), INT64), np.empty(ROOM * width))


class _NoLiveLaneError(Exception):
    """Ends a path, where the rule runs as plain Python."""


class Paths:
    """The paths through the draws that a rule makes from `rng`.

    A path whose chance falls below `cutoff` is left out. `are_alike` promises that all lanes make the same draws with
    the same chances, so that one number serves for all. Compiling without it shows whether it holds.
    """

    def __init__(self, odometer: Odometer, cutoff: Number, most_paths: int, are_alike: bool) -> None:
        self.rng = _EnumeratingRng(self)
        self.lanes_differ = False
        self.draws_lane_by_lane = False  # which needs a width of 1
        self._odometer = odometer
        self._cutoff = cutoff
        self._most_paths = most_paths
        self._width = 1 if are_alike else lane_count()
        self._are_alike = are_alike
        self._chance = Variable(spread(1.0, self._width, FLOAT64), FLOAT64)
        self._live = Variable(spread(1, self._width), np.int32)  # a loop over single lanes cannot copy truths
        self._count = Variable(spread(0, self._width), np.int32)
        self._depth = Variable(0, INT64)
        self._n_set = Variable(0, INT64)  # digits that the last path has left for this one
        self._digit = Variable(0, INT64)
        self._end: ir.Block | None = None
        self._region: Region | None = None

    @property
    def chance(self) -> Lanes:
        """Of the path so far, in the live lanes."""
        return self._chance.get()

    @property
    def live(self) -> Mask:
        return True if self._are_alike else self._live.get() != 0

    @property
    def count(self) -> Lanes:
        """Each lane's paths so far."""
        return self._count.get()

    @property
    def depth(self) -> Lanes:
        """The draws on this path, of all lanes together."""
        return self._depth.get()

    def follow_each(self, run_rule: Callable[[], None]) -> None:
        """Call `run_rule` for each path. It finds the path's `chance` and its `live` lanes here, after the draws."""
        self._n_set.overwrite(0)
        self._count.overwrite(0)
        if not compiling():
            return self._follow_in_python(run_rule)
        code = emitter()
        start = code.next_block()
        self._end = code.builder.append_basic_block()
        with code.new_region(repeats=True) as self._region:
            self._follow(run_rule)
            code.builder.branch(self._end)
        code.builder.position_at_end(self._end)
        with code.new_region(repeats=True), _for_all_lanes():
            goes_on = lower(both(self._move_on(), alarm_is_quiet()), BOOL, 1)
        after = code.builder.append_basic_block()
        code.builder.cbranch(goes_on, start, after)
        code.builder.position_at_end(after)

    def _follow_in_python(self, run_rule: Callable[[], None]) -> None:
        while True:
            with contextlib.suppress(_NoLiveLaneError):
                self._follow(run_rule)
            if not self._move_on():
                return

    def _follow(self, run_rule: Callable[[], None]) -> None:
        self._depth.overwrite(0)
        self._chance.overwrite(1.0)
        self._live.overwrite(True if self._are_alike else active_lanes())
        excuse(lambda: negation(self.live))
        run_rule()
        excuse(lambda: False)
        self._count.overwrite(where(self.live, self.count + 1, self.count))

    @branching
    def _move_on(self) -> Mask:
        """Set the odometer to the next path, and say whether there is one."""
        odometer = self._odometer
        level = self.depth - 1
        while level >= 0:
            if odometer.digits[level] < odometer.last_digits[level]:
                self._turn(level)
                return True
            level -= 1
        return False

    def _turn(self, level: Lanes) -> None:
        self._odometer.digits[level] += 1
        self._odometer.has_moved[level] = 1
        self._n_set.overwrite(level + 1)

    def _end_path_if(self, condition: Mask) -> None:
        if not compiling():
            if condition:
                raise _NoLiveLaneError
            return
        builder = emitter().builder
        is_over = lower(condition, BOOL, 1)
        onward = builder.append_basic_block()
        builder.cbranch(is_over, self._end, onward)
        builder.position_at_end(onward)

    def draw(self, count: Number, chances: Chances, find_total: Callable[[], Lanes] | None = None) -> Lanes:
        """The outcome, below `count`, that this path takes. `find_total` checks the chances, and gives their sum."""
        mask = emitter().mask if compiling() else True
        self.lanes_differ |= width_of(mask, count) > 1
        if compiling() and emitter().region.lane_loop:
            self.draws_lane_by_lane = True
            return index_below(spread(0, 1), count)
        self._digit.overwrite(0)
        when(any_lane(both(self.live, mask)), lambda: self._take(mask, count, chances, find_total))
        digit = within(self._digit.get(), 0, bounds_of(count)[1] - 1)
        if width_of(mask) > 1 and self._is_in_a_loop():  # which lanes that have dropped out must be able to leave
            digit = spread(digit, self._width)
        return index_below(where(digit < count, digit, 0) if width_of(count) > 1 else digit, count)

    def _is_in_a_loop(self) -> bool:
        if not compiling():
            return False
        region = emitter().region
        while not region.repeats and region.parent:
            region = region.parent
        return region is not self._region

    def _take(self, mask: Mask, count: Number, chances: Chances, find_total: Callable[[], Lanes] | None) -> None:
        odometer = self._odometer
        level = self.depth
        advice = "so its outcomes cannot be listed; put a limit on the draws"
        limit = MOST_DRAWS if self._is_in_a_loop() else ROOM
        require(level < limit, f"one step makes over {MOST_DRAWS:,} draws, {advice}")
        is_few = either(self.count < self._most_paths, level + 1 != self._n_set.get())  # the moving digit is blamed
        require(is_few, f"the draws have over {self._most_paths:,} paths, {advice}")
        self._end_path_if(level >= limit)
        drawing = both(self.live, mask)
        when(level >= self._n_set.get(), lambda: self._begin(level, drawing, count, find_total))

        with _for_all_lanes():
            scale = 1.0 if find_total is None else self._scale_at(level)
            digit, chance, is_possible = self._first_possible(level, drawing, chances, scale)
            odometer.digits[level] = digit
            self._digit.overwrite(digit)
            self._depth.overwrite(level + 1)
            self._chance.overwrite(where(mask, chance, self.chance))
            stands_by = both(both(self.live, negation(mask)), odometer.has_moved[level] == 0)
            self._live.overwrite(either(is_possible, stands_by))
            self._end_path_if(negation(any_lane(self._live.get() != 0)))

    def _begin(self, level: Lanes, drawing: Mask, count: Number, find_total: Callable[[], Lanes] | None) -> None:
        """Give a digit to a draw that the last path did not have."""
        odometer = self._odometer
        scale = None if find_total is None else 1 / find_total()
        with _for_all_lanes():
            most = count if width_of(count) == 1 else across(maximum, where(drawing, count, 1))
            odometer.digits[level] = 0
            odometer.last_digits[level] = most - 1
            odometer.has_moved[level] = 0
            if scale is not None and self._width == 1:
                odometer.scales[level] = scale
            elif scale is not None:
                store_lanes(odometer.scales, level * self._width, scale)

    def _scale_at(self, level: Lanes) -> Lanes:
        scales = self._odometer.scales
        return scales[level] if self._width == 1 else load_lanes(scales, level * self._width)

    @branching
    def _first_possible(
        self, level: Lanes, drawing: Mask, chances: Chances, scale: Number
    ) -> tuple[Lanes, Lanes, Mask]:
        """The first outcome, from the odometer's on, that any lane can take: with the path's chance, and the lanes."""
        digit = self._odometer.digits[level]
        last = self._odometer.last_digits[level]
        while True:
            chance, is_possible = self._chance_with(chances(digit), scale, drawing)
            if any_lane(is_possible) | (digit >= last):
                return digit, chance, is_possible
            digit += 1

    def _chance_with(self, outcome: Number, scale: Number, drawing: Mask) -> tuple[Lanes, Mask]:
        self.lanes_differ |= width_of(outcome) > 1
        chance = self.chance * (outcome * scale)
        return chance, both(drawing, both(outcome > 0, chance >= self._cutoff))


class _EnumeratingRng(Rng):
    """Gives the outcomes of the present path."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths

    def _below(self, count: Number) -> Lanes:
        if width_of(count) == 1:
            return self._paths.draw(count, lambda digit: 1 / count)
        return self._paths.draw(count, lambda digit: where(digit < count, 1 / count, 0.0))

    def _with_chance(self, p: Number) -> Lanes:
        return self._paths.draw(2, lambda digit: where(digit == 1, p, 1.0 - p)) == 1

    def _with_chances(self, given: Row | Sequence[Number] | np.ndarray, row: Row) -> Lanes:
        if isinstance(given, np.ndarray | tuple | list) and not any(isinstance(x, Lanes) for x in given):
            values = np.array(given, float)
            if values.min() >= 0 and abs(values.sum() - 1) <= SUM_TOLERANCE["float64"]:
                return self._with_constant_chances(np.trim_zeros(values, "b") / math.fsum(values))
            row = as_row(constant_table(values))  # so that the error comes as the kernel runs, and names the state

        def find_total() -> Lanes:
            return require_chances(row, "of rng.choice", FLOAT64)

        return self._paths.draw(len(row), lambda digit: row.entry(index_below(digit, len(row))), find_total)

    def _with_constant_chances(self, values: np.ndarray) -> Lanes:
        chances = constant_array(values) if compiling() else values
        return self._paths.draw(len(values), lambda digit: chances[digit])

    def _refuse(self, name: str) -> Lanes:
        require(
            spread(False, 1),
            f"rng.{name} draws a real number, so the outcomes cannot be listed; draw with rng.integers, rng.choice or "
            "rng.bernoulli, or learn in this world with fq.train",
        )
        return spread(0.5, 1)

    @for_each_entry
    def random(self) -> Lanes:
        return self._refuse("random")

    @for_each_entry
    def uniform(self, low: Number = 0.0, high: Number = 1.0) -> Lanes:
        return self._refuse("uniform")

    @for_each_entry
    def normal(self, loc: Number = 0.0, scale: Number = 1.0) -> Lanes:
        return self._refuse("normal")

    @for_each_entry
    def gamma(self, shape: Number, scale: Number = 1.0) -> Lanes:
        return self._refuse("gamma")
