"""The solution methods. Each is a generator of Bellman sweeps, which the caller draws on until one proves its bound.

So a method only has to be quick. Whatever shortcuts it takes, it cannot make the answer wrong. Every round of its loop
yields a sweep after bounded work, and the caller sees to it that the solve ends.
"""

import math
from collections.abc import Callable, Generator, Iterator
from functools import partial

import numpy as np

from fastq.plan.chain import ChangingChain, policy_chain
from fastq.plan.graph.search import predecessors
from fastq.plan.linear.series import Sum, steps_to, sum_series
from fastq.plan.linear.solvers import chain_values
from fastq.plan.methods.gauss_seidel import FEW_LEVELS, Order, OrderedSweeps, flow_order
from fastq.plan.methods.run import Run
from fastq.plan.methods.small import is_small, iterate
from fastq.plan.sweeps import Sweep

KEPT_WORK = 30_000_000  # outcomes, up to which the memory of a second copy matters little


def value_iteration(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    """v ← Tv."""
    sweep = run.sweep(v)
    while True:
        yield sweep
        sweep = compiled_sweeps(run, sweep.after, 100, 0, run.goal) if is_small(run.problem) else run.sweep(sweep.after)


def policy_iteration(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    """v ← the exact value of the greedy policy."""
    return run.alternate(v, partial(exact_evaluation, run))


def exact_evaluation(run: Run, sweep: Sweep) -> np.ndarray:
    return chain_values(policy_chain(run.problem, sweep.policy, run.threads), run.threads, guess=sweep.after)


def modified_policy_iteration(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    """v ← some steps towards the value of the greedy policy."""
    return run.alternate(v, partial(PartialEvaluation(run), max_steps=50))


def gauss_seidel(run: Run, v: np.ndarray | None) -> Iterator[Sweep]:
    """v(s) ← Tv(s) in place, state by state."""
    yield (sweep := run.sweep(v))
    order = flow_order(predecessors(run.forms.sparse), run.myopic.after, run.problem.terminal)
    ordered = _ordered_sweeps(run, sweep, order)
    threshold = math.inf
    while True:
        if ordered.is_settled or run.goal < threshold:
            threshold = min(threshold, run.goal) / 2
            ordered.blocks.stale[:] = True
        before = ordered.swept
        ordered.run(int(min(16, run.left - 1)) * ordered.n_blocks, threshold)
        run.iterations += (ordered.swept - before) // ordered.n_blocks
        yield run.sweep(ordered.values)


def gauss_seidel_while_it_settles(run: Run, sweep: Sweep, despite_hubs: bool) -> Generator[Sweep, None, Sweep]:
    """Gauss-Seidel, if the model is long and thin, for as long as states keep settling. Returns the last sweep."""
    if run.problem.is_dense and run.problem.gamma < 1:  # a model that is held dense has too many edges to be thin
        return sweep
    graph = predecessors(run.forms.sparse)
    # Whenever a state that many others read moves, they all need another sweep.
    if not despite_hubs and np.diff(graph.offsets).max(where=~run.problem.terminal, initial=0) > len(sweep.after) / 8:
        return sweep
    order = flow_order(graph, run.myopic.after, run.problem.terminal)
    if order.levels < FEW_LEVELS:
        return sweep
    del graph
    run.method = "gauss_seidel"
    run.climber = None  # whose policy would be far behind
    ordered = _ordered_sweeps(run, sweep, order)
    ordered.run_while_settling(0.9 * run.goal, run.left - 1)
    run.iterations += ordered.swept // ordered.n_blocks
    v = ordered.values
    run.ordered = ordered if ordered.is_settled and run.problem.work <= KEPT_WORK else None
    del ordered  # the copy is as large as the model
    yield (sweep := run.sweep(v))
    return sweep


def _ordered_sweeps(run: Run, sweep: Sweep, order: Order) -> OrderedSweeps:
    """They start below V*. From above, each state would lean on its later neighbours, whose values are out of date."""
    problem = run.forms.sparse
    worst = float(run.myopic.after.min())
    if problem.gamma < 1:
        floor = np.maximum(sweep.after + problem.gamma * sweep.low / (1 - problem.gamma), worst / (1 - problem.gamma))
    else:
        floor = np.full(problem.n_states, 10 * order.levels * min(worst, 0.0))  # a guess, since nothing bounds V* yet
    floor[problem.terminal] = 0
    return OrderedSweeps(problem, order, floor, run.threads)


def compiled_sweeps(run: Run, v: np.ndarray | None, sweeps: int, evaluations: int, goal: float) -> Sweep:
    """Up to `sweeps` iterations of a small problem in one call."""
    v = np.zeros(run.problem.n_states) if v is None else v
    sweep, done = iterate(run.problem, v, int(min(sweeps, run.left)), evaluations, goal)
    run.iterations += done
    return sweep


class PartialEvaluation:
    """Moves v towards the value of the greedy policy: a little while the policy changes much, and far once it holds."""

    def __init__(self, run: Run) -> None:
        problem = run.problem
        self.run = run
        self.policy: np.ndarray | None = None
        self.chain = problem  # that of `policy`, once there is one
        self.gap = math.inf
        self.steps = 0  # taken so far
        self.latest_steps = 0
        self.is_settled = False  # whether the latest policy was the same as the one before
        self.remaining = 0.0  # the steps still needed, at the latest pace
        # Only a correction to v is summed, so float32 will do. It halves the memory that a step reads.
        is_tame = not problem.can_end or problem.gamma <= 0.9995
        is_large = problem.work > 30_000 * problem.n_actions
        self.chains = ChangingChain(problem, run.threads, np.float32 if is_tame and is_large else np.float64)

    def forget(self) -> None:
        """Free the copy of the policy's rows."""
        self.policy = self.chains.copy = self.chains.chain = None
        self.chain = self.run.problem

    def __call__(self, sweep: Sweep, max_steps: int, add_up: Callable[..., Sum] = sum_series) -> np.ndarray:
        run = self.run
        policy = sweep.policy
        gap = run.gap(sweep) or math.inf
        changed = 1.0 if self.policy is None else np.count_nonzero(policy != self.policy) / len(policy)
        wanted = run.goal / gap / 2
        reduction = max(wanted, 1e-5)
        if changed:
            self.policy = policy
            self.chain = self.chains.of(policy)
            # The next change of policy will undo precision beyond what the last one left standing.
            reduction = max(reduction, min(1 / (6 + run.problem.n_actions), max(changed, min(gap / self.gap, 1) ** 2)))
        total, reached, steps = add_up(self.chain, sweep.after - sweep.before, reduction, max_steps, run.threads)
        self.gap = gap
        self.steps += steps
        self.latest_steps = steps
        self.is_settled = not changed
        self.remaining = steps_to(wanted / reached, reached, steps) if reached > reduction else 0.0
        total += sweep.before
        return total
