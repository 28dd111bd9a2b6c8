"""Chances too small for one random word, by following every way that the words can fall."""

from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastq as fq
from fastq.compiler.streams import Stream
from fastq.simulate.alias import build_tables, draw


class Scripted(Stream):
    """Gives the digits of one fraction, in base 2³²."""

    def __init__(self, words):
        self.left = list(words)

    def word(self):
        return np.uint32(self.left.pop(0) if self.left else 0)


def one_row(chances):
    values = np.arange(len(chances), dtype=np.int32)
    return build_tables(np.array([0, len(chances)]), np.array(chances), values, np.ones(1, bool))


def drawn_at(tables, point):
    """The value for the words that stand for this point of [0, 1)."""
    size = int(tables.width)
    first, rest = divmod(point * 2**32, 1)
    position, rest = divmod(rest * size, 1)
    middle = (2 * position + 1) * 2**63 // size
    digits = [int(rest * 2 ** (32 * i)) % 2**32 for i in range(1, 8)]
    with np.errstate(over="ignore"):
        stream = Scripted([first, *divmod(middle, 2**32), *digits])
        return draw(tables, np.uint32(0), stream)[0]


@settings(max_examples=30)
@given(st.lists(st.sampled_from([1e-40, 3e-13, 1e-10, 1e-9, 0.3, 1, 7]), max_size=5), st.integers(0, 5))
def test_a_rare_value_has_exactly_its_share_of_the_words(weights, place):
    weights = [*weights[:place], 1e-11, *weights[place:], 1]
    chances = np.divide(weights, sum(weights))
    tables = one_row(chances)
    for value in np.flatnonzero(chances < 1e-8):
        begins = Fraction(int(value), len(chances))
        share = Fraction(chances[value])
        inside = [drawn_at(tables, begins + share * Fraction(x)) for x in (0, 0.5, 1 - 1e-9)]
        outside = [drawn_at(tables, (begins + share * Fraction(x)) % 1) for x in (-1e-9, 1 + 1e-9)]
        assert inside == [value] * 3 and value not in outside


@pytest.mark.parametrize(("chance", "refined"), [(1e-6, False), (2.0**-30, False), (1e-9, True), (1e-300, True)])
def test_only_a_chance_that_32_bits_misstate_is_refined(chance, refined):
    assert (one_row([chance, 1 - chance]).remainders is not None) == refined


def risky(chance):
    """State 1 is rare as an outcome, as a start and as an observation."""
    row = [1 - chance, chance]
    return fq.MDP([[row], [row]], [[[0, 1]], [[0, 1]]], gamma=0.5, start=row, observations=[row, row], time_limit=3)


def test_kernels_draw_a_chance_below_one_word():
    """A stream that begins (a, b, c, d) gives rotl(a + d, 7) + a first, so each copy gets the word 2³¹ here."""
    n = 4000
    env = fq.VectorEnv(risky(2.0**-34), n)
    env.reset(seed=0)
    env._streams[:, 4] = 2**31
    env._streams[:, 7] = 2**31
    rewards = env.step(np.zeros(n, np.int64))[1]
    assert rewards.mean() == pytest.approx(0.25, abs=0.03)


def test_a_seed_draws_the_same_beside_any_other_model():
    models = [risky(2.0**-34), risky(0.5), risky(2.0**-34), risky(2.0**-30)] * 4

    def goes_on(mdp, seeds):
        run = fq.train(mdp, fq.QLearning(), seeds=seeds, steps=3)
        run._population.streams[:, [4, 7, 8, 11, 16, 19]] = 2**31
        run = run.resume(6)
        return SimpleNamespace(total=run.total_reward, streams=run._population.streams)

    together = goes_on(models, 16)
    for seed, mdp in enumerate(models):
        alone = goes_on(mdp, [seed])
        assert_array_equal(alone.streams[0], together.streams[seed])
        assert alone.total[0] == together.total[seed]


def test_an_old_run_that_drew_otherwise_says_why_it_has_no_trajectory():
    run = fq.train(risky(2.0**-34), fq.QLearning(), seeds=2, steps=9)
    run._population.streams[1, 4] += 1  # as if it had drawn fewer words
    old = type(run)(replace(run._job, from_version_1=True), run._population, 0)
    assert_array_equal(old.trajectory(0), run.trajectory(0))
    with pytest.raises(ValueError, match="small probabilities"):
        old.trajectory(1, steps=2)
