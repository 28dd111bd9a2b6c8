"""Each draw of a rule's `rng`, against its distribution."""

import math

import numpy as np
import pytest
from scipy import stats

import fastq as fq
from tests.agents.reference import assert_drawn_from, random_model

MDP = random_model()
STEPS = 12_500
CHANCES = np.array([[0.2, 0.0, 0.5, 0.3], [0.0, 0.9, 0.1, 0.0]])
LONG = np.arange(40) % 3 / 39

REALS = [
    (lambda rng: rng.random(), stats.uniform()),
    (lambda rng: rng.uniform(-2, 3), stats.uniform(-2, 5)),
    (lambda rng: rng.normal(), stats.norm()),
    (lambda rng: rng.normal(loc=3, scale=0.5), stats.norm(3, 0.5)),
    (lambda rng: rng.gamma(0.2), stats.gamma(0.2)),
    (lambda rng: rng.gamma(1), stats.gamma(1)),
    (lambda rng: rng.gamma(40.5, 2), stats.gamma(40.5, scale=2)),
    (lambda rng: rng.integers(3 * 2**61) / 2**61, stats.uniform(0, 3)),
]
WHOLES = [
    (lambda rng: rng.integers(7), [1 / 7] * 7),
    (lambda rng: rng.integers(-2, 3) + 2, [0.2] * 5),
    (lambda rng: rng.integers(3 * 2**30) % 3, [1 / 3] * 3),
    (lambda rng: rng.integers(1 + rng.integers(2)), [0.75, 0.25]),
    (lambda rng: rng.bernoulli(0.3), [0.7, 0.3]),
    (lambda rng: rng.bernoulli(0) + 2 * rng.bernoulli(1), [0, 0, 1]),
    (lambda rng: rng.choice(3), [1 / 3] * 3),
    (lambda rng: rng.choice(3, p=(0.25, 0.75, 0)), [0.25, 0.75, 0]),
    (lambda rng: rng.choice(4, p=CHANCES[rng.integers(2)]), CHANCES.mean(0)),
    (lambda rng: rng.choice(40, p=LONG), LONG),
]


class Draws(fq.Agent):
    reals = fq.Table(shape=(len(REALS), STEPS))
    wholes = fq.Table(shape=(len(WHOLES), STEPS), dtype=int)

    def update(self, q, step):
        for i, (draw, _) in enumerate(REALS):
            self.reals[i, step.t] = draw(step.rng)
        for i, (draw, _) in enumerate(WHOLES):
            self.wholes[i, step.t] = draw(step.rng)


@pytest.fixture(scope="module", params=["float64", "float32"])
def drawn(request):
    return fq.train(MDP, Draws(), seeds=4, steps=STEPS, dtype=request.param, threads=1).tables


@pytest.mark.parametrize("i", range(len(REALS)))
def test_reals(drawn, i):
    assert stats.kstest(drawn["reals"][:, i].ravel(), REALS[i][1].cdf).pvalue > 1e-4


@pytest.mark.parametrize("i", range(len(WHOLES)))
def test_whole_numbers(drawn, i):
    assert_drawn_from(drawn["wholes"][:, i].ravel(), WHOLES[i][1])


def test_draws_are_uncorrelated_with_each_other_and_across_seeds_and_steps(drawn):
    reals = drawn["reals"]
    samples = [*reals[1:, :, 1:].transpose(1, 0, 2), reals[:-1, 0, 1:], reals[1:, 0, :-1]]
    correlations = np.corrcoef([x.ravel() for x in samples]) - np.eye(len(samples))
    assert abs(correlations).max() < 4.5 / math.sqrt(samples[0].size)


def test_a_seed_draws_the_same_whatever_its_neighbours_reject(drawn):
    others = fq.train(MDP, Draws(), seeds=[2, 7, 8, 9], steps=STEPS, dtype=drawn["reals"].dtype, threads=1).tables
    for name, table in drawn.items():
        np.testing.assert_array_equal(others[name][0], table[2])


POISSON = stats.poisson(np.array([[0.5], [30], [90]])).pmf(np.arange(101)) * (np.arange(101) % 7 != 3)
POISSON /= POISSON.sum(1, keepdims=True)
WITH_BAD_ROWS = np.vstack([POISSON, POISSON[0] * 2, POISSON[0] - 1])


class Choices(fq.Agent):
    """Draws from constant chances, or from the same ones in its memory, which it must sum anew each time."""

    is_constant: bool = True
    last_row: float = 2
    chances = fq.Table(shape=101)
    drawn = fq.Table(shape=(STEPS, 2), dtype=int)

    def update(self, q, step):
        row = int(self.last_row) if step.t == 5 else step.state % 3
        for i, p in enumerate([POISSON[1], WITH_BAD_ROWS[row]]):
            self.chances[:] = p
            self.drawn[step.t, i] = step.rng.choice(101, p=p if self.is_constant else self.chances)


def test_constant_chances_give_the_draws_that_summing_them_gives():
    quick, plain = (fq.train(MDP, Choices(x), seeds=4, steps=STEPS, threads=1).tables["drawn"] for x in (True, False))
    np.testing.assert_array_equal(quick, plain)
    assert_drawn_from(quick[:, :, 0].ravel(), POISSON[1])


@pytest.mark.parametrize(("row", "message"), [(3, r"sum to (2\.0|1\.9)"), (4, r"of rng.choice is -1\.0")])
def test_a_bad_constant_row_fails_once_it_is_drawn_from(row, message):
    fq.train(MDP, Choices(last_row=row), seeds=4, steps=5, threads=1)
    with pytest.raises(fq.RuleError, match=message):
        fq.train(MDP, Choices(last_row=row), seeds=4, steps=6, threads=1)


class BadDraws(fq.Agent):
    which: float = 0.0

    def update(self, q, step):
        minus_one = -1 if step.t == 5 else 1
        if self.which == 0:
            step.rng.integers(minus_one)
        elif self.which == 1:
            step.rng.bernoulli(minus_one)
        elif self.which == 2:
            step.rng.choice(2, p=[minus_one, 1 - minus_one])
        elif self.which == 3:
            step.rng.normal(0, minus_one)
        elif self.which == 4:
            step.rng.gamma(minus_one)


@pytest.mark.parametrize(("which", "name"), list(enumerate(["integers", "bernoulli", "choice", "normal", "gamma"])))
def test_a_bad_argument_is_reported_at_its_line(which, name):
    line = BadDraws.update.__code__.co_firstlineno + 3 + 2 * which
    with pytest.raises(fq.RuleError, match=rf"(?s)line {line}\b.*rng.{name} (is|has) -1"):
        fq.train(MDP, BadDraws(which), steps=10)
