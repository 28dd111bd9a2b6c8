"""What the solvers return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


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
    """

    v: np.ndarray
    policy: np.ndarray
    error_bound: float
    iterations: int
    method: str
    _find_q: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def q(self) -> np.ndarray:
        """float [S, A], within `error_bound` of Q*, and −inf for forbidden actions. It is computed on first use."""
        return self._find_q()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"q": self.q, "_find_q": None}  # so that a pickle does not carry the model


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
    """The solver stopped before it proved `tol`. `solution` is what it had, with a true `error_bound`."""

    def __init__(self, message: str, solution: Solution | AverageSolution | None = None) -> None:
        super().__init__(message)
        self.solution = solution
