"""Exploration strategies. Ties are broken at random, and no forbidden action is taken."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler import Lanes, Mask, Number, Row, cast, exp, maximum, one_hot, sqrt, where
from fastq.compiler.maths import ordinary_log
from fastq.compiler.ranked_rows import RankedRow
from fastq.compiler.streams import below, reused, uniform
from fastq.io.numbers import require
from fastq.model import MDP
from fastq.model.outlines import AnyModel, outline_of
from fastq.model.settings import Settings, setting


class Choice(NamedTuple):
    """What an agent knows as it picks an action."""

    values: Row  # -inf for each forbidden action
    visits: Callable[[], Row]  # how often it has taken each
    state: Lanes
    t: Lanes
    h: Lanes
    learning: Mask
    dtype: np.dtype
    allows_all: bool = False  # this is known without a look at the values

    @property
    def lowest(self) -> float:
        """A bar that every allowed action clears."""
        return -3.4028234663852886e38 if self.dtype.itemsize == 4 else -1.7976931348623157e308


class Exploration(Settings):
    """An exploration strategy. A subclass lists its settings and writes `weights`, a rule.

    >>> class TopTwo(fq.Exploration):
    ...     def weights(self, choice):
    ...         best = fq.one_hot(choice.values.argmax(), len(choice.values))
    ...         return choice.values >= fq.where(best, -np.inf, choice.values).max()
    >>> result = fq.train(fq.envs.bandit(), fq.QLearning(explore=TopTwo()), steps=100)
    """

    def weights(self, choice: Choice) -> Row:
        """A number or a truth for each action, to which its chance is proportional.

        `choice` has `values`, with -inf for each forbidden action, `visits()`, `state`, `t` and `h`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method weights(self, choice)")

    def learns(self, t: Lanes) -> Mask:
        """Whether the agent learns from the step that follows `t` others."""
        return True

    def choose(self, choice: Choice, word: Lanes) -> Number:
        """An action, from 32 random bits."""
        return self.weights(choice).pick(word)

    def expected(self, choice: Choice, values: Row) -> Lanes:
        """The mean of `values` over the actions that it would choose."""
        return values.mean(self.weights(choice))


def _uniform(choice: Choice) -> Row:
    return choice.values >= choice.lowest


def _greedy_unless(exploring: Mask, choice: Choice) -> Row:
    return choice.values >= where(exploring, choice.lowest, choice.values.max())


def _pick_greedy_unless(exploring: Mask, choice: Choice, word: Lanes) -> Number:
    if isinstance(choice.values, RankedRow):
        return choice.values.pick_best_unless(exploring, word, lambda: _greedy_unless(exploring, choice).pick(word))
    return _greedy_unless(exploring, choice).pick(word)


class _SometimesGreedy(Exploration):
    def _is_exploring(self, choice: Choice) -> Mask:
        return False

    def weights(self, choice: Choice) -> Row:
        return _greedy_unless(self._is_exploring(choice), choice)

    def choose(self, choice: Choice, word: Lanes) -> Number:
        return _pick_greedy_unless(self._is_exploring(choice), choice, word)


class Uniform(Exploration):
    """Every allowed action is as likely as any other.

    >>> agent = fq.QLearning(explore=fq.Uniform())
    """

    def weights(self, choice: Choice) -> Row:
        return _uniform(choice)

    def choose(self, choice: Choice, word: Lanes) -> Number:
        return below(word, len(choice.values)) if choice.allows_all else self.weights(choice).pick(word)


class Greedy(_SometimesGreedy):
    """Always a best action.

    >>> optimist = fq.QLearning(explore=fq.Greedy(), q0=5.0)
    """


class EpsilonGreedy(Exploration):
    """With chance `epsilon`, any allowed action; otherwise a best one.

    >>> agent = fq.QLearning(explore=fq.EpsilonGreedy(0.05))
    >>> decaying = fq.EpsilonGreedy(fq.Linear(1.0, 0.05, over=10_000))
    """

    epsilon: float = setting(0.1, low=0, high=1)

    def choose(self, choice: Choice, word: Lanes) -> Number:
        return _pick_greedy_unless(uniform(word, choice.dtype) < self.epsilon, choice, reused(word))

    def expected(self, choice: Choice, values: Row) -> Lanes:
        greedy = values.max() if values is choice.values else values.mean(_greedy_unless(False, choice))
        return self.epsilon * values.mean(_uniform(choice)) + (1 - self.epsilon) * greedy


class ExploreThenCommit(_SometimesGreedy):
    """Acts uniformly for `steps` steps; then learning stops and it acts greedily.

    >>> agent = fq.QLearning(explore=fq.ExploreThenCommit(1000))
    """

    steps: int = setting(low=0, shared=False)

    def learns(self, t: Lanes) -> Mask:
        return t < self.steps

    def _is_exploring(self, choice: Choice) -> Mask:
        return choice.learning


class ExploringStarts(_SometimesGreedy):
    """Takes each episode's first action uniformly, and a best one after it.

    >>> agent = fq.MonteCarlo(explore=fq.ExploringStarts())
    """

    def _is_exploring(self, choice: Choice) -> Mask:
        return choice.h == 0


class Boltzmann(Exploration):
    """Chances in proportion to exp(Q / temperature). At temperature 0 it is greedy.

    >>> agent = fq.Sarsa(explore=fq.Boltzmann(temperature=0.5))
    """

    temperature: float = setting(1.0, low=0)

    def weights(self, choice: Choice) -> Row:
        coldness = 1 / maximum(self.temperature, np.finfo(choice.dtype).tiny)
        return exp((choice.values - choice.values.max()) * coldness)


class UCB(Exploration):
    """The best of Q + c √(ln n(s) / n(s, a)), after each action has been tried once. n(s) includes this visit.

    >>> agent = fq.QLearning(fq.VisitDecay(), explore=fq.UCB(c=2.0))
    """

    c: float = setting(1.0, low=0)

    def weights(self, choice: Choice) -> Row:
        values = choice.values
        visits = choice.visits()
        scale = self.c * sqrt(ordinary_log(cast(visits.sum() + 1, choice.dtype)))
        # The reciprocal is worked out while the logarithm is; dividing by the root would wait for it.
        bonuses = scale * (1 / sqrt(visits.map(lambda tries: cast(tries, choice.dtype), visits)))
        scores = where(visits == 0, where(values == -math.inf, values, math.inf), values + bonuses)
        return scores >= scores.max()


class Follow(Exploration):
    """Acts by a fixed policy, whatever the agent's values: ints [S], or chances [S, A].

    >>> always_plant = fq.Follow([0, 0])
    >>> result = fq.train(fq.envs.farm(), fq.TD(explore=always_plant), steps=100)
    """

    policy: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        policy = np.asarray(self.policy)
        if policy.dtype.kind not in "iuf" or policy.ndim not in (1, 2):
            raise ValueError(f"Follow takes ints [S] or probabilities [S, A], not {policy.dtype} {list(policy.shape)}")
        require("policy", policy, policy >= 0, "at least 0")
        if policy.ndim == 1:
            require("policy", policy, policy % 1 == 0, "an action's number")
        else:
            require("the sum of a row of policy", policy.sum(1), abs(policy.sum(1) - 1) <= 1e-5, "1")

    def check_model(self, mdp: AnyModel) -> None:
        policy = np.asarray(self.policy)
        outline = outline_of(mdp)
        n_actions = policy.shape[1] if policy.ndim == 2 and policy.shape[1] in outline.actions else max(outline.actions)
        shape = outline.n_observations, n_actions
        if policy.shape != shape[: policy.ndim]:
            raise ValueError(f"Follow's policy is {list(policy.shape)}; this model needs [{shape[0]}] or {list(shape)}")
        if policy.ndim == 1:
            require("policy", policy, policy < n_actions, f"an action from 0 to {n_actions - 1}")
        if not isinstance(mdp, MDP):  # a forbidden action then fails as it is met
            return
        taken = policy > 0 if policy.ndim == 2 else policy[:, None] == np.arange(mdp.n_actions)
        if mdp.observations is not None:
            taken = taken[mdp.observations] if mdp.observations.ndim == 1 else (mdp.observations > 0) @ taken
        for state, action in np.argwhere(taken & ~mdp.allowed & ~mdp.terminal[:, None])[:1]:
            raise ValueError(f"Follow's policy takes action {action} in state {state}, where it is forbidden")

    def weights(self, choice: Choice) -> Row:
        entry: Any = self.policy[choice.state]  # type: ignore[index]
        return one_hot(int(entry), len(choice.values)) > 0 if self.policy.ndim == 1 else entry  # type: ignore[union-attr]
