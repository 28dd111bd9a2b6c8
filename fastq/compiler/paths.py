"""The ways that lanes take through a function: how they meet again, and how they go round a loop of the kernel."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fastq.compiler.errors import alarm_is_quiet
from fastq.compiler.lanes import BOOL, INT64, Lanes, Mask, NeedsConstantError, Number, Region, emitter
from fastq.compiler.masks import any_active, new_phi, only_where, refuse_export
from fastq.compiler.objects import Snapshot
from fastq.compiler.values import both, common_dtype, either, filler, key_of, lower, negation, spread, where, width_of

MOST_PATHS = 64  # at one place, whose variables differ in more than their numbers


class Path(NamedTuple):
    """Some lanes, the instruction that they have reached, and their variables.

    The mask counts only among the lanes that entered the function, or this turn of the loop.
    """

    place: int
    mask: Mask
    state: Snapshot


def joined(paths: Iterable[Path]) -> list[Path]:
    """Paths at one place whose variables have one shape become one path."""
    groups: dict[object, list[Path]] = defaultdict(list)
    for path in paths:
        groups[path.place, path.state.shape].append(path)
    if len(groups) > MOST_PATHS:
        raise NeedsConstantError("a list's length, or the kind of thing that a variable holds, varies too much here")
    return [reduce(_join, group) for group in groups.values()]


def _join(first: Path, second: Path) -> Path:
    return Path(first.place, either(first.mask, second.mask), second.state.where(second.mask, first.state))


def under_its_mask(path: Path, work: Callable[[Path], list[Path]]) -> list[Path]:
    """Where `work` takes the path. It is given one whose mask is True."""
    with only_where(path.mask):
        successors = work(path._replace(mask=True))
    return [successor._replace(mask=both(path.mask, successor.mask)) for successor in successors]


class Kind(NamedTuple):
    """The type of a number that changes from one turn of a loop to the next."""

    dtype: np.dtype
    width: int

    @classmethod
    def holding(cls, *values: Number) -> "Kind":
        dtype = common_dtype(*values)
        return cls(INT64 if dtype.kind == "i" else dtype, width_of(*values))

    @classmethod
    def likely_for(cls, first: Number) -> "Kind":
        """A counter is mostly the same for all agents, and a real is not."""
        kind = cls.holding(first)
        return kind if kind.dtype.kind != "f" or emitter().is_for_one_agent else cls(kind.dtype, emitter().width)


@dataclass
class RolledLoop:
    """A loop of the kernel. Its body is compiled on a guess at which numbers change, and again if that fell short."""

    entry: Path
    take_turn: Callable[[Path], list[Path]]
    carried: dict[int, Kind]  # by place among the entry's numbers
    is_in_a_rule: bool
    may_be_endless: bool
    is_brief: bool  # without a loop inside, it ends soon enough not to watch the alarm, and so LLVM can vectorise it
    is_divergent: bool = False  # some lanes may leave before others

    def compile(self) -> list[Path] | None:
        """The paths that leave it. None, with nothing emitted, if its variables change shape with every turn."""
        while True:  # each guess is wider than the last
            guess = dict(self.carried), self.is_divergent
            with Attempt() as attempt:
                leaving = self._try()
                attempt.is_kept = leaving is not None
            if leaving is not None or guess == (self.carried, self.is_divergent):
                return leaving

    def _try(self) -> list[Path] | None:
        code = emitter()
        before = emitter().builder.block
        numbers = list(self.entry.state.numbers)
        firsts = {place: lower(numbers[place], *kind) for place, kind in self.carried.items()}
        code.n_loops += 1
        self.loops_before = code.n_loops
        self.header = code.next_block()
        code.next_block()
        self.before = before
        self.closings = list[tuple[ir.PhiInstr, Callable[[], ir.Value]]]()

        with code.new_region(repeats=True) as region:
            for place, kind in self.carried.items():
                numbers[place] = self._phi(firsts[place], kind.dtype)
            active: Mask = self._phi(lower(True, BOOL, code.width), BOOL) if self.is_divergent else True
            code.mask = both(code.mask, active)
            start = self.entry.state.with_numbers(numbers)
            paths = joined(self.take_turn(self.entry._replace(state=start)))
            again = next((x for x in paths if (x.place, x.state.shape) == (self.entry.place, start.shape)), None)
            if again is None or self._widen(numbers, again):
                return None
            leaving = [path for path in paths if path is not again]
            if not leaving:
                raise TypeError("this loop never ends")
            if self.is_divergent:
                leaving = [self._kept_on_leaving(path, active, region) for path in leaving]
            self._close(numbers, again, active)

        if self.is_divergent:  # anything else would hold the last turn's value, even in lanes that left before it
            kept = {x.key for path in leaving for x in (path.mask, *path.state.numbers) if isinstance(x, Lanes)}
            region.export = lambda value: value._llvm if value.key in kept else refuse_export(value)
        code.cost += 1000
        return leaving if len(leaving) > 1 else [leaving[0]._replace(mask=True)]

    def _phi(self, first: ir.Value, dtype: np.dtype, bounds: tuple[int, int] | None = None) -> Lanes:
        phi = new_phi(self.header, first.type)
        phi.add_incoming(first, self.before)
        return Lanes(phi, dtype, bounds)

    def _widen(self, numbers: list[Number], again: Path) -> bool:
        """Make the guess hold what a turn left behind, and say whether it had to change."""
        guess = dict(self.carried), self.is_divergent
        for place, (old, new) in enumerate(zip(numbers, again.state.numbers, strict=True)):
            if key_of(old) != key_of(new):
                self.carried[place] = Kind.holding(old, new)
        self.is_divergent |= width_of(again.mask) > 1
        return guess != (self.carried, self.is_divergent)

    def _kept_on_leaving(self, path: Path, active: Mask, body: Region) -> Path:
        """The path with each lane's numbers as they were in the turn in which that lane left."""
        leaves = spread(both(active, path.mask), emitter().width)

        def keep(value: Number) -> Number:
            if not isinstance(value, Lanes) or not _lies_in(value.region, body):
                return value
            earlier = self._phi(filler(value, leaves.width), value.dtype, (value.low, value.high))
            earlier.below = value.below
            kept = where(leaves, value, earlier)
            self.closings.append((earlier.llvm, lambda: lower(kept, value.dtype, leaves.width)))
            return kept

        left_earlier = self._phi(lower(False, BOOL, leaves.width), BOOL)
        has_left = left_earlier | leaves
        self.closings.append((left_earlier.llvm, lambda: has_left.llvm))
        return Path(path.place, has_left, path.state.with_numbers(list(map(keep, path.state.numbers))))

    def _close(self, numbers: list[Number], again: Path, active: Mask) -> None:
        code = emitter()
        stays = again.mask
        if self.is_in_a_rule and self.may_be_endless and (self.is_divergent or width_of(code.excused()) == 1):
            stays = both(stays, negation(code.excused()))
        goes_on = any_active(stays) if self.is_divergent else stays
        if self.is_in_a_rule and not (self.is_brief and code.n_loops == self.loops_before):
            goes_on = both(goes_on, alarm_is_quiet())
        incoming = [(phi, last()) for phi, last in self.closings]
        for place, kind in self.carried.items():
            incoming.append((numbers[place].llvm, lower(again.state.numbers[place], *kind)))  # type: ignore[union-attr]
        if isinstance(active, Lanes):
            incoming.append((active.llvm, lower(active & stays, BOOL, code.width)))
        condition = lower(goes_on, BOOL, 1)
        last = code.builder.block
        for phi, value in incoming:
            phi.add_incoming(value, last)
        branch = ir.IRBuilder(last).cbranch(condition, self.header, code.new_block())
        if not code.cuda:
            _keep_rolled(branch)


def _keep_rolled(back_edge: ir.Instruction) -> None:
    """A rule's loops take few turns, so LLVM's unrolling of them costs time to compile, and to run."""
    module = back_edge.module
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.runtime.disable")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, hint  # a loop's metadata begins with itself
    back_edge.set_metadata("llvm.loop", loop)


def _lies_in(inner: Region | None, outer: Region) -> bool:
    while inner is not None and inner is not outer:
        inner = inner.parent
    return inner is outer


class Attempt:
    """The code emitted in this block is thrown away, unless `is_kept` is set."""

    is_kept = False

    def __enter__(self) -> "Attempt":
        code = emitter()
        self.before = code.builder.block
        self.n_blocks = len(code.builder.function.blocks)
        self.cost = code.cost
        self.first = code.new_block()
        self.scope = code.new_region()
        self.region = self.scope.__enter__()
        self.region.is_attempt = True
        return self

    def __exit__(self, *error: object) -> None:
        code = emitter()
        self.scope.__exit__(None, None, None)
        if self.is_kept:
            ir.IRBuilder(self.before).branch(self.first)
            code.region.known |= self.region.known
        else:
            del code.builder.function.blocks[self.n_blocks :]
            code.builder.position_at_end(self.before)
            code.cost = self.cost
