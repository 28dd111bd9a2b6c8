"""The random numbers of a rule."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from fastq.compiler.arrays import constant_array
from fastq.compiler.control_flow import one_at_a_time
from fastq.compiler.errors import require
from fastq.compiler.guide_tables import GuideTable, constant_rows
from fastq.compiler.lanes import NUMBERS, Lanes, Number, compiling
from fastq.compiler.masks import branching, by_lane, only_where
from fastq.compiler.maths import exp, log, ordinary_log, sqrt
from fastq.compiler.rows import ListedRow, Positions, Row, as_row, marks_of
from fastq.compiler.streams import PlainStream, Stream, below, seed_streams, uniform
from fastq.compiler.values import bounds_of, cast, index_below, kind_of, maximum, spread, where, width_of
from fastq.runtime.checks import whole_number

ONE_WORD = 2**22  # the most numbers among which 32 bits share out the chances to within a thousandth
SUM_TOLERANCE = {"float64": 1e-6, "float32": 1e-3}


def for_each_entry(draw: Callable[..., Lanes]) -> Callable[..., Any]:
    """Given a row, or `size`, it draws for each entry, first to last."""

    @wraps(draw)
    def draw_for_each(self: "Rng", *arguments: Any, size: int | None = None, **keywords: Any) -> Lanes | Row:
        names = tuple(keywords)
        given = (*arguments, *keywords.values())
        if size is None and all(isinstance(x, NUMBERS) or x is None for x in given):
            return draw(self, *arguments, **keywords)

        def one_draw(*numbers: Number) -> Lanes:
            return draw(self, *numbers[: len(arguments)], **dict(zip(names, numbers[len(arguments) :], strict=False)))

        operands = [x if isinstance(x, NUMBERS) else as_row(x) for x in given]
        operands += [] if size is None else [Positions(size)]
        rows = [x for x in operands if isinstance(x, Row)]
        if len(set(map(len, rows))) > 1:
            raise ValueError(f"rows of {' and '.join(str(len(row)) for row in rows)} entries cannot be combined")
        # A forbidden action's draw is never used, so any valid argument does for it.
        entries = [x.allowed(1).read(0, len(x)) if isinstance(x, Row) else [x] * len(rows[0]) for x in operands]
        return ListedRow(list(map(one_draw, *entries)), marks_of(draw, tuple(operands)))

    return draw_for_each


class Rng:
    """Draws from an agent's own stream, with NumPy's spelling. Given a row, or `size=`, a call gives a row.

    >>> def roll_two_dice(rng: fq.Rng):
    ...     return rng.integers(1, 7) + rng.integers(1, 7)
    """

    def __init__(self, stream: Stream, dtype: np.dtype) -> None:
        self._stream = stream
        self._dtype = dtype

    @classmethod
    def seeded(cls, seed: int) -> "Rng":
        """One for plain Python, with which to try a world's step by hand: `world.step(0, 1, fq.Rng.seeded(0))`."""
        words = seed_streams(np.array([whole_number("seed", seed, 0, 2**63 - 1)])).ravel()
        return cls(PlainStream(words, 0, "outcome"), np.dtype(float))

    def __getattr__(self, name: str) -> object:
        raise AttributeError(
            f"rng has no {name!r}; it has {', '.join(x for x in vars(Rng) if x[0] != '_' and x != 'seeded')}"
        )

    @for_each_entry
    def random(self) -> Lanes:
        """A real in [0, 1): a multiple of 2⁻³², or in float32 of 2⁻²⁴."""
        return uniform(self._stream.word(), self._dtype)

    @for_each_entry
    def uniform(self, low: Number = 0.0, high: Number = 1.0) -> Lanes:
        """A real from `low` to `high`."""
        return low + (high - low) * self.random()

    @for_each_entry
    def normal(self, loc: Number = 0.0, scale: Number = 1.0) -> Lanes:
        """From the normal distribution with mean `loc` and standard deviation `scale`."""
        require(scale >= 0, "the scale of rng.normal is {}, and must not be negative", scale)
        return loc + scale * cast(self._stream.normal(), self._dtype)

    @for_each_entry
    def bernoulli(self, p: Number) -> Lanes:
        """True with exactly the chance `p`, however small."""
        require((p >= 0) & (p <= 1), "the probability of rng.bernoulli is {}, and must be from 0 to 1", p)
        return self._with_chance(spread(p, width_of(p), np.float64))

    def _with_chance(self, p: Lanes) -> Lanes:
        return self._stream.bernoulli(p)

    @for_each_entry
    def integers(self, low: Number, high: Number | None = None) -> Lanes:
        """A whole number from `low` up to `high`, which is excluded; or from 0 up to a single argument."""
        count = low if high is None else high - low
        if not isinstance(count, NUMBERS) or kind_of(count) == "f":
            raise TypeError("rng.integers takes whole numbers; annotate a setting as int")
        require(count > 0, "rng.integers has {} numbers to choose from", count)
        drawn = index_below(self._below(maximum(count, 1)), count)
        return drawn if high is None else low + drawn

    def _below(self, count: Lanes) -> Lanes:
        return below(self._stream.word(), count) if bounds_of(count)[1] <= ONE_WORD else self._below_any(count)

    @branching
    def _below_any(self, count: Lanes) -> Lanes:
        word = self._stream.word()
        if count > ONE_WORD:
            return self._below_large(word, count)
        return cast(below(word, count), np.int64)

    @one_at_a_time
    @branching
    def _below_large(self, word: Lanes, count: Lanes) -> Lanes:
        """By rejection, from 63 bits."""
        while True:
            drawn = cast((cast(word, np.uint64) << 32 | cast(self._stream.word(), np.uint64)) >> 1, np.int64)
            if drawn - drawn % count <= 2**63 - 1 - count + 1:
                return drawn % count
            word = self._stream.word()

    def choice(self, n: Number, p: Row | Sequence[Number] | np.ndarray | None = None) -> Lanes:
        """A whole number below `n`, with the chances `p`, or evenly."""
        if not isinstance(n, NUMBERS):
            raise TypeError("rng.choice takes a count; to choose among items, write items[rng.choice(len(items))]")
        if p is None:
            return self.integers(n)
        chances = as_row(p).allowed(0)
        require(n == len(chances), f"rng.choice is given {len(chances)} probabilities for {{}} numbers", n)
        return self._with_chances(p, chances)

    def _with_chances(self, given: Row | Sequence[Number] | np.ndarray, chances: Row) -> Lanes:
        words = self._stream.word(), self._stream.word()
        if compiling() and (known := constant_rows(chances)):
            return self._by_guide_table(*known, words)
        total = require_chances(chances, "of rng.choice", self._dtype)
        return chances.place_of(_fraction(*words) * total)

    def _by_guide_table(self, rows: np.ndarray, row: Number, words: tuple[Lanes, Lanes]) -> Lanes:
        totals = rows.cumsum(axis=1)[:, -1].astype(float)
        leasts = rows.min(axis=1).astype(float)
        is_valid = (leasts >= 0) & (abs(totals - 1) <= SUM_TOLERANCE[self._dtype.name])
        table = GuideTable(rows, is_valid)
        place = table.look_up(row, words[0])

        def search() -> Lanes:
            if not is_valid.all():
                total, least = (constant_array(x, np.float64)[row] for x in (totals, leasts))
                _require_distribution(total, least, "of rng.choice", self._dtype)
            return table.search(row, ~place, _fraction(*words))

        with only_where(place < 0):
            found = by_lane(search)
        return index_below(where(place < 0, found, place), table.n_outcomes)

    @for_each_entry
    def gamma(self, shape: Number, scale: Number = 1.0) -> Lanes:
        """From the gamma distribution, whose mean is `shape * scale`."""
        is_valid = (shape > 0) & (shape < np.inf)
        require(is_valid, "the shape of rng.gamma is {}, and must be above 0", shape)
        require(scale >= 0, "the scale of rng.gamma is {}, and must not be negative", scale)
        safe = where(is_valid, shape, 1)
        return scale * cast(self._gamma(spread(safe, width_of(safe), np.float64)), self._dtype)

    def _above_zero(self) -> Lanes:
        return uniform(self._stream.word(), np.float64) + 2.0**-33

    @branching
    def _gamma(self, shape: Lanes) -> Lanes:
        """Marsaglia and Tsang (2000). A shape below 1 is raised by 1, and the draw scaled down."""
        d = where(shape < 1, shape + 1, shape) - 1 / 3
        c = 1 / sqrt(9 * d)
        while True:
            x = self._stream.normal()
            root = 1 + c * x
            v = root * root * root
            if ordinary_log(self._above_zero()) < 0.5 * x * x + d * (1 - v + log(v)):
                break
        if shape < 1:
            return d * v * exp(ordinary_log(self._above_zero()) / shape)
        return d * v


def require_chances(chances: Row, whose: str, dtype: np.dtype) -> Lanes:
    """Fail unless the row is a distribution. Gives its sum."""
    total = chances.sum()
    _require_distribution(total, chances.min(), whose, dtype)
    return total


def _require_distribution(total: Lanes, least: Lanes, whose: str, dtype: np.dtype) -> None:
    require(least >= 0, f"one of the probabilities {whose} is {{}}", least)
    require(abs(total - 1) <= SUM_TOLERANCE[dtype.name], f"the probabilities {whose} sum to {{}}, not 1", total)


def _fraction(high: Lanes, low: Lanes) -> Lanes:
    """A multiple of 2⁻⁵³ in [0, 1)."""
    return uniform(high, np.float64) + uniform(low >> 11, np.float64) * 2.0**-21
