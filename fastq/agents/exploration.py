"""How an agent picks its action. Ties are broken at random, and a forbidden action is never taken."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastq.agents.rows import Row
from fastq.agents.schedules import Rate
from fastq.agents.settings import Limit, Settings
from fastq.compiler.streams import reused, uniform
from fastq.runtime.checks import whole_number
from fastq.runtime.lanes import Value, cast, exp, maximum, ordinary_log, sqrt, where


class Choice(NamedTuple):
    """What an agent knows as it picks an action in some state."""

    values: Row  # -inf for each forbidden action
    visits: Callable[[], Row]  # how often it has taken each
    learning: Value
    dtype: Any

    @property
    def lowest(self) -> Value:
        """A bar that every allowed action clears."""
        return np.finfo(self.dtype).min


class Exploration(Settings):
    """A way of exploring gives each action a weight."""

    def weights(self, choice: Choice) -> Row:
        raise NotImplementedError

    def choose(self, choice: Choice, word: Value) -> Value:
        """An action, from 32 random bits."""
        return self.weights(choice).pick(word)

    def expected(self, choice: Choice, values: Row) -> Value:
        """The mean of `values` over the actions that it would choose."""
        return values.mean(self.weights(choice))


class Uniform(Exploration):
    """Every allowed action is as likely as any other."""

    def weights(self, choice: Choice) -> Row:
        return choice.values >= choice.lowest


class Greedy(Exploration):
    """Always a best action."""

    def weights(self, choice: Choice) -> Row:
        return choice.values >= choice.values.max()


class EpsilonGreedy(Exploration):
    """With chance `epsilon`, any allowed action; otherwise a best one."""

    epsilon: Rate = 0.1

    _limits: ClassVar = {"epsilon": Limit(0, 1)}

    def choose(self, choice: Choice, word: Value) -> Value:
        exploring = uniform(word, choice.dtype) < self.epsilon
        return (choice.values >= where(exploring, choice.lowest, choice.values.max())).pick(reused(word))

    def expected(self, choice: Choice, values: Row) -> Value:
        epsilon: Value = self.epsilon
        exploring = epsilon * Uniform().expected(choice, values)
        return exploring + (1 - epsilon) * (
            values.max() if values is choice.values else Greedy().expected(choice, values)
        )


class ExploreThenCommit(Exploration):
    """Acts uniformly for `steps` steps; then learning stops and it acts greedily."""

    steps: float

    def _checked(self, field: Any, value: Any) -> int:
        return whole_number("steps", value)

    def weights(self, choice: Choice) -> Row:
        return choice.values >= where(choice.learning, choice.lowest, choice.values.max())


class Boltzmann(Exploration):
    """Chances in proportion to exp(Q / temperature). At temperature 0 it is greedy."""

    temperature: Rate = 1.0

    _limits: ClassVar = {"temperature": Limit(0)}

    def weights(self, choice: Choice) -> Row:
        coldness = 1 / maximum(self.temperature, np.finfo(choice.dtype).tiny)
        return Row.map(exp, (choice.values - choice.values.max()) * coldness)


class UCB(Exploration):
    """The best of Q + c √(ln n(s) / n(s, a)), after each action has been tried once. n(s) includes this visit."""

    c: Rate = 1.0

    _limits: ClassVar = {"c": Limit(0)}

    def weights(self, choice: Choice) -> Row:
        visits = choice.visits()
        scale = self.c * sqrt(ordinary_log(cast(visits.sum() + 1, choice.dtype)))

        def score(value: Value, tries: Value, scale: Value) -> Value:
            # The reciprocal is worked out while the logarithm is; dividing by the root would wait for it.
            bonus = scale * (1 / sqrt(cast(tries, choice.dtype)))
            return where(tries == 0, where(value == -math.inf, value, math.inf), value + bonus)

        scores = Row.map(score, choice.values, visits, scale)
        return scores >= scores.max()
