"""Random streams: xoshiro128++ (Blackman and Vigna), one for each seed and purpose."""

import math
from typing import Any

import numpy as np

from fastq.runtime.lanes import (
    Value,
    Variables,
    any_lane,
    branching,
    by_lane,
    cast,
    ordinary_log,
    polynomial,
    sqrt,
    where,
)

# The world draws apart from the agent, so that two agents with one seed meet the same luck. Each kind of draw has its
# own stream, so that a run does not depend on which kinds the other models of its batch need.
PURPOSES = "agent", "outcome", "start", "noise", "observation"
WORDS = 4 * len(PURPOSES)
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def seed_streams(seeds: np.ndarray) -> np.ndarray:
    """The first state of every stream of each seed, as uint32 [N, WORDS].

    The seed is hashed before SplitMix64 expands it, or related seeds would get one sequence, shifted.
    """
    keys = _mix(seeds.astype(np.uint64) + _GOLDEN)
    return _mix(keys[:, None] + np.arange(1, WORDS // 2 + 1, dtype=np.uint64) * _GOLDEN).view(np.uint32)


def _rotate(x: Value, bits: int) -> Value:
    return (x << bits) | (x >> (32 - bits))


class Stream:
    """One purpose's stream for each lane, taken from the flat array `words` until it is put back."""

    def __init__(self, words: Any, row: Value, purpose: str) -> None:
        self.words, self.first = words, cast(row, np.int64) * WORDS + 4 * PURPOSES.index(purpose)
        self.state = Variables(**dict(zip("abcd", by_lane(self._load, self.first), strict=True)))

    def _load(self, first: Value) -> tuple:
        return tuple(self.words[first + offset] for offset in range(4))

    def put_back(self) -> None:
        by_lane(self._store, self.first, *(self.state[name] for name in "abcd"))

    def _store(self, first: Value, *state: Value) -> None:
        for offset, word in enumerate(state):
            self.words[first + offset] = word

    def word(self, only: Value = None) -> Value:
        """32 random bits. Lanes outside the mask `only` do not use theirs up."""
        a, b, c, d = before = [self.state[name] for name in "abcd"]
        after = a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 9), _rotate(d ^ b, 11)
        for name, old, new in zip("abcd", before, after, strict=True):
            self.state[name] = new if only is None else where(only, new, old)
        return _rotate(a + d, 7) + a

    def evenly_below(self, count: Value, only: Value) -> Value:
        """A uint64 in range(count), from 64 bits, so that even a large uint32 `count` is shared out evenly."""
        count = cast(count, np.uint64)
        high = cast(self.word(only), np.uint64) * count
        low = cast(self.word(only), np.uint64) * count
        return (high + (low >> 32)) >> 32

    @branching
    def bernoulli(self, chance: Value, only: Value) -> Value:
        """True with exactly this float64 chance, however small, compared 32 bits at a time. False outside `only`."""
        now = Variables(rest=where(only, chance, 0), won=only & ~only)
        while any_lane(now.rest > 0):
            is_open = now.rest > 0
            rest = now.rest * 2.0**32 - cast(self.word(is_open), np.float64)
            now.won = now.won | (is_open & (rest >= 1))
            now.rest = where(is_open & (rest < 1), rest, 0)
        return now.won

    def normal(self) -> Value:
        """A standard normal float64, by the method of Box and Muller."""
        radius = sqrt(-2 * ordinary_log(uniform(self.word(), np.float64) + 2.0**-33))
        angle = (uniform(self.word(), np.float64) + (2.0**-33 - 0.5)) * math.pi
        return radius * angle * polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(8)], angle * angle)


def uniform(word: Value, dtype: Any) -> Value:
    """A word as a number in [0, 1)."""
    if dtype == np.float32:
        return cast(cast(word >> 8, np.int32), dtype) * 2.0**-24
    return cast(word, dtype) * 2.0**-32


def below(word: Value, count: Value) -> Value:
    """A word as an int32 in range(count)."""
    return cast((cast(word, np.uint64) * cast(cast(count, np.uint32), np.uint64)) >> 32, np.int32)


def reused(word: Value) -> Value:
    """A second word from one whose size has settled something already.

    Multiples of the golden ratio spread any run of words evenly, so the two are independent to a few parts in 2³².
    """
    return word * (_GOLDEN >> 32)
