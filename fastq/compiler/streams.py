"""Random streams: xoshiro128++ (Blackman and Vigna), one for each seed and purpose."""

import math

import numpy as np
from numpy.typing import DTypeLike

from fastq.compiler.arrays import Flat
from fastq.compiler.lanes import Lanes, Number, compiling, emitter
from fastq.compiler.masks import Variable, branching, by_lane
from fastq.compiler.maths import ordinary_log, polynomial, sqrt
from fastq.compiler.values import cast

# The world draws apart from the agent, so that two agents with one seed get the same draws from it. Each kind of draw
# has its own stream, so that a run does not depend on which kinds the other models of its batch need.
PURPOSES = "agent", "outcome", "start", "noise", "observation"
WORDS = 4 * len(PURPOSES)
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def seed_streams(seeds: np.ndarray, players: int = 1) -> np.ndarray:
    """The first state of every stream of each seed, as uint32 [N, players · WORDS].

    The seed is hashed before SplitMix64 expands it, or related seeds would get one sequence, shifted.
    """
    keys = _mix(seeds.astype(np.uint64) + _GOLDEN)
    return _mix(keys[:, None] + np.arange(1, players * WORDS // 2 + 1, dtype=np.uint64) * _GOLDEN).view(np.uint32)


def _rotate(x: Lanes, bits: int) -> Lanes:
    return (x << bits) | (x >> (32 - bits))


class Stream:
    """One purpose's stream for each lane, taken from the flat array `words` until it is put back.

    Only the lanes that take the code in which a draw is made use up their numbers.
    """

    def __init__(self, words: Flat, row: Number, purpose: str) -> None:
        self.words = words
        self.first = cast(row, np.int64) * WORDS + 4 * PURPOSES.index(purpose)
        is_trial = compiling() and emitter().is_trial
        loaded = [None] * 4 if is_trial else by_lane(lambda: tuple(words[self.first + offset] for offset in range(4)))
        self.state = [Variable(word, np.uint32) for word in loaded]

    def put_back(self) -> None:
        state = [word.get() for word in self.state]

        def store() -> None:
            for offset, word in enumerate(state):
                self.words[self.first + offset] = word

        by_lane(store)

    def word(self) -> Lanes:
        """32 random bits."""
        a, b, c, d = (word.get() for word in self.state)
        for word, new in zip(self.state, (a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 9), _rotate(d ^ b, 11)), strict=True):
            word.set(new)
        return _rotate(a + d, 7) + a

    def evenly_below(self, count: Lanes) -> Lanes:
        """A uint64 in range(count), from 64 bits, so that even a large uint32 `count` is shared out evenly."""
        count = cast(count, np.uint64)
        high = cast(self.word(), np.uint64) * count
        low = cast(self.word(), np.uint64) * count
        return (high + (low >> 32)) >> 32

    @branching
    def bernoulli(self, chance: Lanes) -> Lanes:
        """True with exactly this float64 chance, however small, compared 32 bits at a time."""
        rest = chance * 2.0**32 - cast(self.word(), np.float64)
        while (rest > 0) & (rest < 1):
            rest = rest * 2.0**32 - cast(self.word(), np.float64)
        return rest >= 1

    def normal(self) -> Lanes:
        """A standard normal float64, by the method of Box and Muller."""
        radius = sqrt(-2 * ordinary_log(uniform(self.word(), np.float64) + 2.0**-33))
        angle = (uniform(self.word(), np.float64) + (2.0**-33 - 0.5)) * math.pi
        return radius * angle * polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(8)], angle * angle)


class PlainStream(Stream):
    """Outside any kernel, where NumPy would warn of each word's overflow."""

    def word(self) -> Lanes:
        with np.errstate(over="ignore"):
            return super().word()


def uniform(word: Lanes, dtype: DTypeLike) -> Lanes:
    """A word as a number in [0, 1)."""
    if dtype == np.float32:
        return cast(cast(word >> 8, np.int32), dtype) * 2.0**-24
    return cast(word, dtype) * 2.0**-32


def below(word: Lanes, count: Number) -> Lanes:
    """A word as a uint32 in range(count)."""
    return cast((cast(word, np.uint64) * cast(cast(count, np.uint32), np.uint64)) >> 32, np.uint32)


def reused(word: Lanes) -> Lanes:
    """A second word from one whose size has settled something already.

    Multiples of the golden ratio spread any run of words evenly, so the two are independent to a few parts in 2³².
    """
    return word * (_GOLDEN >> 32)
