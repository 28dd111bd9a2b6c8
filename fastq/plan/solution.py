"""What the solvers return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NoReturn, Self

import numpy as np

from fastq.runtime.memory import TooLargeError


@dataclass(eq=False)
class Solution:
    """The optimal values and policy of a model. With a horizon, each array has a leading axis for the time step.

    Attributes
    ----------
    v : float [S], no further than `error_bound` from V* in any state, and −inf in a dead end
    policy : int [S], whose own value is no further than `error_bound` from `v`; of actions that tie, the lowest
    error_bound : proven, with rounding counted
    iterations : the sweeps that looked for better actions
    method : the method that was asked for, or the last one that "auto" chose
    temperature : that of soft values. Then `probabilities` attains `v`, and `policy` is the likeliest action

    Examples
    --------
    >>> solution = fq.solve(fq.envs.farm(), tol=1e-9)
    >>> solution.q.shape
    (2, 2)
    >>> assert solution.error_bound <= 1e-9
    """

    v: np.ndarray
    policy: np.ndarray
    error_bound: float
    iterations: int
    method: str
    _find_q: Callable[[], np.ndarray] = field(repr=False)
    temperature: float | None = None

    @cached_property
    def q(self) -> np.ndarray:
        """float [S, A], within `error_bound` of Q*, and −inf for forbidden actions. It is computed on first use."""
        return self._find_q()

    @cached_property
    def probabilities(self) -> np.ndarray:
        """float [S, A], the chance of each action: the softmax of q / `temperature`, or else 1 for that of `policy`."""
        chosen = self.policy[..., None] == np.arange(self.q.shape[-1])
        if self.temperature is None:
            return chosen.astype(float)
        best = self.q.max(axis=-1, keepdims=True)
        with np.errstate(invalid="ignore", over="ignore"):
            weights = np.where(best == -np.inf, chosen, np.exp((self.q - best) / self.temperature))
        return weights / weights.sum(axis=-1, keepdims=True)

    def __getstate__(self) -> dict[str, object]:
        """A pickle carries q in place of the model, unless q is too large to make."""
        try:
            return vars(self) | {"q": self.q, "_find_q": None}
        except TooLargeError as error:
            return vars(self) | {"_find_q": partial(_refuse, str(error))}


def _refuse(message: str) -> NoReturn:
    raise TooLargeError(message)


@dataclass(eq=False)
class AverageSolution:
    """The best long-run reward per step.

    Attributes
    ----------
    gain : the reward per step of `policy`, no further than `error_bound` from the best
    bias : float [S], what starting in each state adds to the total reward, against starting from `mdp.start`
    policy : int [S]
    error_bound : above `tol` only where the biases are too large for float64 to prove that no policy is better
    """

    gain: float
    bias: np.ndarray
    policy: np.ndarray
    error_bound: float


class LingeringError(ValueError):
    """A policy's equations are singular in float64."""

    def __init__(self, message: str = "a policy's episodes last too long for float64 to evaluate it; lower gamma"):
        super().__init__(message)


class ConvergenceError(RuntimeError):
    """The solver stopped before it proved `tol`. `solution` is what it had, with a true `error_bound`.

    >>> try:
    ...     solution = fq.solve(fq.envs.frozen_lake(), method="value_iteration", max_iter=3)
    ... except fq.ConvergenceError as error:
    ...     solution = error.solution
    """

    def __init__(self, message: str, solution: Solution | AverageSolution | None = None) -> None:
        super().__init__(message)
        self.solution = solution

    @classmethod
    def after(cls, max_iter: float, tol: float, solution: Solution) -> Self:
        return cls(
            f"after max_iter={max_iter} iterations the error may be {solution.error_bound:.3g}, above "
            f"tol={tol:g}; raise max_iter or leave it out. The error's .solution holds the values so far",
            solution,
        )
