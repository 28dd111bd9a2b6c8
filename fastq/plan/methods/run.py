"""One solve in progress: what a method needs to take its next step."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from fastq.plan.bounds import centre_and_gap
from fastq.plan.graph.components import Components, largest_component, model_components, seems_reversible
from fastq.plan.methods.climbing import Climber
from fastq.plan.methods.gauss_seidel import OrderedSweeps
from fastq.plan.methods.pruning import Sweeper
from fastq.plan.problem import Forms
from fastq.plan.solution import ConvergenceError, Solution
from fastq.plan.sweeps import Sweep, sweep
from fastq.plan.ties import CLOSE, FLAT

MODEST_WORK = 200_000  # outcomes, up to which every close call between two actions is worth resolving


class Run:
    """Sweeps a problem and counts the iterations."""

    def __init__(self, forms: Forms, method: str, max_iter: float, threads: int) -> None:
        self.forms = forms
        self.problem = forms.stored
        self.asked = self.method = method  # `method` changes as "auto" chooses
        self.max_iter = max_iter
        self.threads = threads
        self.iterations = 0
        self.resolves_all = False  # whether every close call between two actions is resolved, however large the model
        self.goal = math.inf  # the gap at which the solve is done, as the latest sweep shows it
        self.ordered: OrderedSweeps | None = None  # Gauss-Seidel that has settled, for refinement to go on with
        self.components_failed = False  # whether solving by components has been tried, and gave no answer
        self.backward_values: np.ndarray | None = None  # V*, each at its own scale, if the model has no cycle
        self.climber: Climber | None = None  # which stands in for most sweeps, if there is one
        self.is_at_rest = False  # whether no backup changes any of the latest values
        self.sweeper = Sweeper(self.problem, threads)

    @cached_property
    def myopic(self) -> Sweep:
        """The sweep of v = 0: each state's best reward."""
        return self.sweeper.from_zero()

    @cached_property
    def components(self) -> Components:
        return model_components(self.forms.sparse)

    def has_large_component(self, share: float) -> bool:
        """Whether one seems to hold this share of the states. A model whose moves can be undone is not searched."""
        problem = self.forms.sparse
        n_live = problem.n_states - int(np.count_nonzero(problem.terminal))
        return seems_reversible(problem) or largest_component(self.components) >= share * n_live

    @property
    def left(self) -> float:
        return self.max_iter - self.iterations

    def sweep(self, v: np.ndarray | None) -> Sweep:
        """One iteration's backup of every state. None stands for 0."""
        self.iterations += 1
        if v is None:
            return self.myopic
        return self.climber(v, self.goal, self.sweeper) if self.climber and self.left > 0 else self.sweeper(v)

    def sweeps(self, method: "Method", v0: np.ndarray | None) -> Iterator[Sweep]:
        """The endless sweeps of a method."""
        return method(self, v0)

    def alternate(self, v: np.ndarray | None, evaluate: Callable[[Sweep], np.ndarray]) -> Iterator[Sweep]:
        """Generalised policy iteration: a sweep, and then values that are nearer to those of its policy."""
        while True:
            yield (sweep := self.sweep(v))
            v = evaluate(sweep)

    def one_sweep(self, v: np.ndarray) -> Sweep:
        """A sweep that no other follows, from the host's memory and back."""
        return sweep(self.problem, v, self.threads)

    def fetched(self, sweep: Sweep) -> Sweep:
        """The sweep with its arrays in the host's memory."""
        return sweep

    def is_doubtful(self, doubt: int) -> bool:
        """Whether the values must be made accurate at each state's own scale before the policy is read from them."""
        is_thorough = self.resolves_all or self.problem.work <= MODEST_WORK
        return doubt >= (CLOSE if is_thorough else FLAT)

    def gap(self, sweep: Sweep) -> float:
        return centre_and_gap(self.problem, sweep.low, sweep.high)[1]

    def unfinished(self, solution: Solution, tol: float) -> ConvergenceError:
        return ConvergenceError.after(self.max_iter, tol, solution)


Method = Callable[[Run, np.ndarray | None], Iterator[Sweep]]
