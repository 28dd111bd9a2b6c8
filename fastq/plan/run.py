"""One solve in progress: what a method needs to take its next step."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from fastq.plan.problem import Forms
from fastq.plan.proof import Sweep, centre_and_gap
from fastq.plan.pruning import Sweeper
from fastq.plan.solution import ConvergenceError, Solution
from fastq.plan.sweeps import sweep, work_of
from fastq.plan.ties import Doubt

MODEST_WORK = 200_000  # outcomes, up to which every close call between two actions is worth resolving


class Run:
    """Sweeps a problem and counts the iterations."""

    def __init__(self, forms: Forms, method: str, max_iter: float, threads: int) -> None:
        self.forms, self.problem = forms, forms.stored
        self.method, self.max_iter, self.threads = method, max_iter, threads
        self.asked = method  # `method` changes as "auto" chooses
        self.iterations = 0
        self.resolves_all = False  # whether every close call between two actions is resolved, however large the model
        self.goal = math.inf  # the gap at which the solve is done, as the latest sweep shows it

    @cached_property
    def sweeper(self) -> Sweeper:
        return Sweeper(self.problem, self.threads)

    @cached_property
    def myopic(self) -> Sweep:
        """The sweep of v = 0: each state's best reward."""
        return self.sweeper.from_zero()

    @property
    def left(self) -> float:
        return self.max_iter - self.iterations

    def sweep(self, v: np.ndarray | None) -> Sweep:
        """One iteration's backup of every state. None stands for 0."""
        self.iterations += 1
        return self.myopic if v is None else self.sweeper(v)

    def sweeps(self, methods: dict[str, Callable[..., Iterator[Sweep]]], v0: np.ndarray | None) -> Iterator[Sweep]:
        """The endless sweeps of this run's method."""
        return methods[self.method](self, v0)

    def one_sweep(self, v: np.ndarray) -> Sweep:
        """A sweep that no other follows, from the host's memory and back."""
        return sweep(self.problem, v, self.threads)

    def fetched(self, sweep: Sweep) -> Sweep:
        """The sweep with its arrays in the host's memory."""
        return sweep

    def close_calls(self, margin: float) -> np.ndarray:
        """The states, as bool [S], in which the last sweep's second best action may be within `margin` of the best."""
        if isinstance(self.sweeper, Sweeper):
            return self.sweeper.close_calls(margin)
        return np.ones(self.problem.n_states, bool)

    def is_doubtful(self, doubt: Doubt) -> bool:
        """Whether the values must be made accurate at each state's own scale before the policy is read from them."""
        is_thorough = self.resolves_all or work_of(self.problem) <= MODEST_WORK
        return doubt >= (Doubt.CLOSE if is_thorough else Doubt.FLAT)

    def gap(self, sweep: Sweep) -> float:
        return centre_and_gap(self.problem, sweep.low, sweep.high)[1]

    def unfinished(self, solution: Solution, tol: float) -> ConvergenceError:
        return ConvergenceError(
            f"after max_iter={self.max_iter} iterations the error may be {solution.error_bound:.3g}, above "
            f"tol={tol:g}; raise max_iter or leave it out. The error's .solution holds the values so far",
            solution,
        )
