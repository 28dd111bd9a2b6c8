"""Following every path through a rule's draws, in place of sampling one.

A draw that the code is sure to reach opens a loop over its outcomes, which closes after the rule's end. Any other, such
as one in a `while`, has a digit of an odometer. The code from the last loop on runs again for each setting of it: the
last digit that has outcomes left moves on, and the digits after it are forgotten.

All lanes share the loops and the odometer, and so walk the union of their trees. A lane is *live* on its own paths. It
drops out where an outcome is impossible for it, and where a draw that it does not make has passed its first outcome.
So each lane meets each of its paths once, in the same order at any width.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fastq.compiler.arrays import Flat
from fastq.compiler.errors import alarm_is_quiet, excuse, require
from fastq.compiler.groups import lane_count, load_lanes, store_lanes, when
from fastq.compiler.lanes import BOOL, INT64, Lanes, Mask, Number, Region, compiling, emitter
from fastq.compiler.masks import WORTH_SKIPPING, Variable, active_lanes, branching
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
MOST_LOOPS = 12  # deeper nests are slow to compile
BRIEF = 4096  # paths, up to which loops need not watch the alarm
ADVICE = "so its outcomes cannot be listed; put a limit on the draws"


class Odometer(NamedTuple):
    """Working space, with an entry for each digit."""

    digits: Flat
    last_digits: Flat
    has_moved: Flat  # past the draw's first possible outcome
    scales: Flat  # for each lane, what makes the draw's chances sum to exactly 1

    @classmethod
    def new(cls, width: int) -> "Odometer":
        digits, last_digits, has_moved = np.empty((3, ROOM), INT64)
        return cls(digits, last_digits, has_moved, np.empty(ROOM * width))


class _Draw(NamedTuple):
    mask: Mask  # the lanes that make it, live or not
    n_outcomes: Number
    chances: Callable[[Lanes], Number]  # of an outcome, in each lane
    find_total: Callable[[], Lanes] | None

    def scale(self) -> Number:
        return 1.0 if self.find_total is None else 1 / self.find_total()

    def most(self, drawing: Mask) -> Number:
        """The outcomes that any of these lanes has."""
        count = self.n_outcomes
        return count if width_of(count) == 1 else across(maximum, where(drawing, count, 1))


@dataclass
class _Loop:
    """One that is still open. Without `goes_on` it has a single turn."""

    header: ir.Block
    end: ir.Block
    most_turns: int = 1
    goes_on: Callable[[], Mask] | None = None
    first_level: Number = 0  # of the odometer's digits that it turns


class _NoLiveLaneError(Exception):
    """Ends a path, where the rule runs as plain Python."""


@contextlib.contextmanager
def _for_all_lanes() -> Iterator[None]:
    """For the code that keeps the loops and the odometer, to which masks do not apply."""
    if not compiling():
        yield
        return
    code = emitter()
    busy = code.busy
    code.busy = True
    try:
        with code.new_region(repeats=True, mask=True):  # which reads memory afresh
            yield
    finally:
        code.busy = busy


class Paths:
    """The paths through the draws that a rule makes.

    A path whose chance falls below `cutoff` is left out. `are_alike` promises that all lanes make the same draws with
    the same chances, so that one number serves for all. Compiling without it shows whether it holds.
    """

    def __init__(self, odometer: Odometer, cutoff: Number, most_paths: int, are_alike: bool) -> None:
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
        self._level = Variable(0, INT64)  # of the next digit
        self._n_set = Variable(0, INT64)  # digits that the last path has left for this one
        self._digit = Variable(0, INT64)
        self._opened: list[_Loop] = []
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
        self._count.version += 1  # a loop may have been opened since it was last read
        return self._count.get()

    @property
    def depth(self) -> Lanes:
        """The draws on this path, of all lanes together."""
        return self._level.get() + self._n_draw_loops

    @property
    def _n_draw_loops(self) -> int:
        """Each is followed by a loop of replays, and one of those comes first."""
        return len(self._loops) // 2 if compiling() else 0

    @property
    def _loops(self) -> list[_Loop]:
        """Without those in code that has been thrown away."""
        blocks = set(map(id, emitter().builder.function.blocks))
        return [loop for loop in self._opened if id(loop.header) in blocks]

    def follow_each(self, run_rule: Callable[[], object]) -> None:
        """Call `run_rule` for each path. It finds the path's `chance` and its `live` lanes here, after the draws."""
        self._count.overwrite(0)
        if not compiling():
            return self._follow_in_python(run_rule)
        code = emitter()
        self._opened = []
        with code.new_region(repeats=True) as self._region:
            self._open_replays(0, 1.0, True if self._are_alike else active_lanes())
            self._follow(run_rule)
        for loop in reversed(self._loops):
            code.builder.branch(loop.end)
            code.builder.position_at_end(loop.end)
            if loop.goes_on:
                with _for_all_lanes():
                    goes_on = lower(loop.goes_on(), BOOL, 1)
                after = code.builder.append_basic_block()
                code.builder.cbranch(goes_on, loop.header, after)
                code.builder.position_at_end(after)

    def _follow_in_python(self, run_rule: Callable[[], object]) -> None:
        self._n_set.overwrite(0)
        while True:
            self._resume(0, 1.0, True)
            with contextlib.suppress(_NoLiveLaneError):
                self._follow(run_rule)
            if not self._move_on(0):
                return

    def _follow(self, run_rule: Callable[[], object]) -> None:
        excuse(lambda: negation(self.live))
        run_rule()
        excuse(lambda: False)
        count = self.count
        self._count.overwrite(where(self.live, count + 1, count))

    def _resume(self, level: Number, chance: Number, live: Mask) -> None:
        self._level.overwrite(level)
        self._chance.overwrite(chance)
        self._live.overwrite(live)

    def _open(self) -> _Loop:
        code = emitter()
        self._opened.append(_Loop(code.next_block(), code.builder.append_basic_block()))
        return self._opened[-1]

    def _open_replays(self, level: Number, chance: Number, live: Mask) -> None:
        """What follows runs again for each setting of the digits from `level` on, if it turns out to have any."""
        self._n_set.overwrite(level)
        self._open().first_level = level
        self._n_set.version += 1
        self._resume(level, chance, live)

    def _end_path_if(self, condition: Mask) -> None:
        if not compiling():
            if condition:
                raise _NoLiveLaneError
            return
        builder = emitter().builder
        is_over = lower(condition, BOOL, 1)
        onward = builder.append_basic_block()
        builder.cbranch(is_over, self._loops[-1].end, onward)
        builder.position_at_end(onward)

    def _regions(self) -> list[Region]:
        """Those within the rule that hold the code being emitted."""
        regions = []
        region = emitter().region if compiling() else None
        while region and region is not self._region:
            regions.append(region)
            region = region.parent
        return regions

    def draw(
        self, count: Number, chances: Callable[[Lanes], Number], find_total: Callable[[], Lanes] | None = None
    ) -> Lanes:
        """The outcome, below `count`, that this path takes. `find_total` checks the chances, and gives their sum."""
        draw = _Draw(emitter().mask if compiling() else True, count, chances, find_total)
        self.lanes_differ |= width_of(draw.mask, count) > 1
        regions = self._regions()
        if any(region.lane_loop for region in regions):
            self.draws_lane_by_lane = True
            return index_below(spread(0, 1), count)
        is_in_a_loop = any(region.repeats for region in regions)
        is_in_a_branch = any(isinstance(x.condition, Lanes) and x.condition.width == 1 for x in regions)
        if compiling() and not is_in_a_loop and not is_in_a_branch and self._n_draw_loops < MOST_LOOPS:
            for region in regions:
                region.is_never_skipped = True
            digit = self._draw_in_a_loop(draw)
        else:
            digit = self._draw_by_odometer(draw, MOST_DRAWS if is_in_a_loop or not compiling() else ROOM)
        digit = within(digit, 0, bounds_of(count)[1] - 1)
        if width_of(draw.mask) > 1 and is_in_a_loop:  # which lanes that have dropped out must be able to leave
            digit = spread(digit, self._width)
        return index_below(where(digit < count, digit, 0) if width_of(count) > 1 else digit, count)

    def _chance_with(self, before: Lanes, outcome: Number, scale: Number, drawing: Mask) -> tuple[Lanes, Mask]:
        """The path's chance with one more outcome, and the lanes that can take it."""
        self.lanes_differ |= width_of(outcome) > 1
        chance = before * (outcome * scale)
        return chance, both(drawing, both(outcome > 0, chance >= self._cutoff))

    def _require_few_paths(self, unless: Mask = False) -> None:
        require(
            either(self.count < self._most_paths, unless), f"the draws have over {self._most_paths:,} paths, {ADVICE}"
        )

    # A draw with a loop of its own

    def _draw_in_a_loop(self, draw: _Draw) -> Lanes:
        level = self._level.get()
        before = self.chance
        drawing = both(self.live, draw.mask)
        others = both(self.live, negation(draw.mask))
        scale = draw.scale()
        n_turns = draw.most(drawing) if draw.mask is True else where(any_lane(drawing), draw.most(drawing), 1)
        counter = Variable(0, INT64)
        loop = self._open()
        counter.version += 1
        digit = counter.get()
        loop.most_turns = bounds_of(draw.n_outcomes)[1]
        most_paths = math.prod(each.most_turns for each in self._loops)

        def goes_on() -> Mask:
            counter.overwrite(digit + 1)
            return both(digit + 1 < n_turns, most_paths <= BRIEF or alarm_is_quiet())

        loop.goes_on = goes_on
        chance, is_possible = self._chance_with(before, draw.chances(digit), scale, drawing)
        live = either(is_possible, both(others, digit == 0))
        self._end_path_if(negation(any_lane(live)))
        self._open_replays(level, where(draw.mask, chance, before), live)
        if most_paths > self._most_paths:
            self._require_few_paths()
        return digit

    # A draw with a digit of the odometer

    def _draw_by_odometer(self, draw: _Draw, most_draws: int) -> Lanes:
        self._digit.overwrite(0)
        if not compiling():
            self._take(draw, most_draws)
            return self._digit.get()
        code = emitter()
        loop = self._loops[-1]
        loop.goes_on = lambda: both(self._move_on(loop.first_level), alarm_is_quiet())
        cost = code.cost
        when(any_lane(both(self.live, draw.mask)), lambda: self._take(draw, most_draws))
        code.cost = cost + WORTH_SKIPPING  # its own loop must not keep a short `for` from being unrolled
        return self._digit.get()

    def _take(self, draw: _Draw, most_draws: int) -> None:
        odometer = self._odometer
        level = self._level.get()
        n_set = self._n_set.get()
        require(level < most_draws, f"one step makes over {MOST_DRAWS:,} draws, {ADVICE}")
        self._require_few_paths(unless=level + 1 != n_set)  # the digit that has just moved is blamed
        self._end_path_if(level >= most_draws)
        drawing = both(self.live, draw.mask)
        when(level >= n_set, lambda: self._begin(draw, level, drawing))

        with _for_all_lanes():
            scale = 1.0 if draw.find_total is None else self._scale_at(level)
            digit, chance, is_possible = self._first_possible(draw, level, drawing, scale)
            odometer.digits[level] = digit
            self._digit.overwrite(digit)
            stands_by = both(both(self.live, negation(draw.mask)), odometer.has_moved[level] == 0)
            live = either(is_possible, stands_by)
            self._resume(level + 1, where(draw.mask, chance, self.chance), live)
            self._end_path_if(negation(any_lane(live)))

    def _begin(self, draw: _Draw, level: Lanes, drawing: Mask) -> None:
        """Give a digit to a draw that the last path did not have."""
        odometer = self._odometer
        scale = draw.scale()
        with _for_all_lanes():
            odometer.digits[level] = 0
            odometer.last_digits[level] = draw.most(drawing) - 1
            odometer.has_moved[level] = 0
            if draw.find_total and self._width == 1:
                odometer.scales[level] = scale
            elif draw.find_total:
                store_lanes(odometer.scales, level * self._width, scale)

    def _scale_at(self, level: Lanes) -> Lanes:
        scales = self._odometer.scales
        return scales[level] if self._width == 1 else load_lanes(scales, level * self._width)

    @branching
    def _first_possible(self, draw: _Draw, level: Lanes, drawing: Mask, scale: Number) -> tuple[Lanes, Lanes, Mask]:
        """The first outcome, from the odometer's on, that any lane can take: with the path's chance, and the lanes."""
        digit = self._odometer.digits[level]
        last = self._odometer.last_digits[level]
        while True:
            chance, is_possible = self._chance_with(self.chance, draw.chances(digit), scale, drawing)
            if any_lane(is_possible) | (digit >= last):
                return digit, chance, is_possible
            digit += 1

    @branching
    def _move_on(self, first_level: Number) -> Mask:
        """Set the digits from `first_level` on to the next path, and say whether there is one."""
        odometer = self._odometer
        level = self._level.get() - 1
        self._level.overwrite(first_level)
        while level >= first_level:
            if odometer.digits[level] < odometer.last_digits[level]:
                odometer.digits[level] += 1
                odometer.has_moved[level] = 1
                self._n_set.overwrite(level + 1)
                return True
            level -= 1
        return False
