"""Gauss-Seidel sweeps in the order in which value flows: outward from the best-paying states.

A sweep in that order carries values across the whole model at once. States near the source settle first, so blocks of
states are swept only while their successors still move, and the far ones wait until the near ones are almost done.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.compiler.prefetch import prefetch
from fastq.plan.bounds import TINY
from fastq.plan.compiling import kernel
from fastq.plan.graph.search import Graph, Search, predecessors
from fastq.plan.problem import Problem, offsets_of
from fastq.plan.sweeps import SLICE_WORK, backup, over_states, prefetch_row

BLOCK = 64  # states that are swept or skipped together; a power of two
FEW_LEVELS = 20  # a graph with fewer has no order worth following
SETTLING_PASSES = 200  # a window of states needs some tens, and from then on states settle at a steady pace
WINDOW_LEVELS = 64  # a pass ends once it has met this many levels of unsettled states, or an eighth of the model


class Order(NamedTuple):
    states: np.ndarray
    rank: np.ndarray  # each state's place among them
    levels: int  # the number of different distances


class _Blocks(NamedTuple):
    readers: Graph  # for each block, the other blocks that read its values
    stale: np.ndarray  # whether it needs a sweep
    drift: np.ndarray  # how far it has moved since its readers were last made stale
    window: int  # the unsettled blocks at which a pass ends


def flow_order(graph: Graph, best_rewards: np.ndarray, terminal: np.ndarray) -> Order:
    """All states by their distance, in a graph of predecessors, to the best-paying ones."""
    search = Search(best_rewards == best_rewards.max())
    levels = search.spread(graph)
    first = search.found
    search.add(terminal)
    levels += search.spread(graph, first)
    search.add(~search.seen)
    return Order(search.order, search.rank, levels)


class OrderedSweeps:
    """A renumbered copy of a problem, and values that rise towards V* from the lower bound `v`."""

    def __init__(self, problem: Problem, order: Order, v: np.ndarray, threads: int) -> None:
        self.problem = _renumbered(problem, order, threads)
        self.order = order
        self.n_blocks = n = -(-len(v) // BLOCK)
        window = max(1, n // 8, min(n, WINDOW_LEVELS * n // order.levels))
        self.blocks = _Blocks(_readers(self.problem, n), np.ones(n, bool), np.zeros(n), window)
        self.restart(v)

    def restart(self, v: np.ndarray) -> None:
        self.v = v[self.order.states]
        self.blocks.stale[:] = True
        self.blocks.drift[:] = 0
        self.swept = 0  # blocks, over all passes

    @property
    def values(self) -> np.ndarray:
        return self.v[self.order.rank]

    @property
    def is_settled(self) -> bool:
        return not self.blocks.stale.any()

    def run(self, n_blocks: int, threshold: float, is_relative: bool = False) -> None:
        """Sweep this many blocks, or until no successor moves by more than the threshold, or that share of itself."""
        goal = self.swept + n_blocks
        cursor = np.zeros(2, np.int64)
        per_call = max(1, SLICE_WORK * self.n_blocks // self.problem.work)
        while self.swept < goal and not self.is_settled:  # each call sweeps a block at least
            budget = min(per_call, goal - self.swept)
            self.swept += _sweep_blocks(self.problem, self.blocks, self.v, cursor, threshold, is_relative, budget)

    def run_while_settling(
        self, threshold: float, passes: float = math.inf, patience: int = SETTLING_PASSES, is_relative: bool = False
    ) -> None:
        """Sweep while blocks settle within `patience` sweeps each, and for no more than `passes` over the model."""
        while not self.is_settled:  # each round uses up some of a bounded allowance
            reached = self.blocks.window + int(self.blocks.stale.argmax())
            allowance = min(patience * reached, passes * self.n_blocks) - self.swept
            if allowance < self.blocks.window:
                break
            self.run(int(allowance), threshold, is_relative)


def there_and_back(problem: Problem, v: np.ndarray) -> np.ndarray:
    """The values after two sweeps in place, down a sparse model's own numbering and up again, for γ < 1.

    A row's return to its own state is divided out, or else values would fade on their way along a queue.
    """
    v = v.copy()
    size = max(1, SLICE_WORK * len(v) // problem.work)
    for first in range(len(v) - 1, -1, -size):
        _sweep_in_place(problem, v, first, max(first - size, -1), -1)
    for first in range(0, len(v), size):
        _sweep_in_place(problem, v, first, min(first + size, len(v)), 1)
    return v


@kernel
def _sweep_in_place(problem: Problem, v: np.ndarray, first: int, stop: int, step: int) -> None:
    for state in range(first, stop, step):
        if problem.terminal[uint64(state)]:
            continue
        best = -np.inf
        for row in range(uint64(state * problem.n_actions), uint64((state + 1) * problem.n_actions)):
            if problem.allowed[row]:
                stay = future = 0.0
                for k in range(uint64(problem.offsets[row]), uint64(problem.offsets[row + uint64(1)])):
                    stays = problem.successors[k] == state
                    stay += problem.probabilities[k] if stays else 0.0
                    future += 0.0 if stays else problem.probabilities[k] * v[problem.successors[k]]
                best = max(best, (problem.rewards[row] + problem.gamma * future) / (1 - problem.gamma * stay))
        v[uint64(state)] = best


def _renumbered(problem: Problem, order: Order, threads: int) -> Problem:
    """The problem in this order, with γ and each row's return to its own state folded into the rows."""
    if stride := problem.padded_stride:
        offsets = np.arange(0, len(stride) * len(problem.rewards) + 1, len(stride))
    else:
        offsets = offsets_of(problem.by_state(np.diff(problem.offsets)).take(order.states, axis=0).ravel())
    successors = np.empty(offsets[-1], np.uint32)
    probabilities = np.empty(offsets[-1])
    rewards = np.empty_like(problem.rewards)
    arrays = offsets, successors, probabilities, rewards
    over_states(_copy_states, problem.n_states, problem.work, threads, problem, order, arrays)
    copy = problem.but(offsets=offsets, successors=successors, probabilities=probabilities, rewards=rewards)
    if not problem.allowed.all():
        copy = copy.but(allowed=problem.by_state(problem.allowed).take(order.states, axis=0))
    return copy.but(terminal=problem.terminal[order.states], gamma=1.0, stride=stride)


@kernel
def _copy_states(first: int, last: int, problem: Problem, order: Order, arrays: tuple[np.ndarray, ...]) -> None:
    offsets, successors, probabilities, rewards = arrays
    for new in range(first, last):
        state = order.states[new]
        soon = order.states[min(new + 8, last - 1)] * problem.n_actions  # neighbours in this order lie far apart
        prefetch(problem.offsets, order.states[min(new + 16, last - 1)] * problem.n_actions)
        prefetch_row(problem, soon)
        prefetch_row(problem, soon + problem.n_actions - 1)
        for action in range(problem.n_actions):
            row = state * problem.n_actions + action
            new_row = new * problem.n_actions + action
            outcomes = range(uint64(problem.offsets[row]), uint64(problem.offsets[row + 1]))
            stay = 0.0
            for k in outcomes:
                stay += problem.probabilities[k] if problem.successors[k] == state else 0.0
            # v = r + γ·stay·v + rest, so v = (r + rest) / (1 − γ·stay). A loop with no way out is left as it is.
            folds = problem.gamma * stay < 1 - 1e-9
            scale = 1 / (1 - problem.gamma * stay) if folds else 1.0
            at = uint64(offsets[new_row])
            rewards[new_row] = scale * problem.rewards[row]
            for k in outcomes:
                folded = folds and problem.successors[k] == state
                successors[at] = order.rank[problem.successors[k]]
                probabilities[at] = 0.0 if folded else problem.gamma * scale * problem.probabilities[k]
                at += uint64(1)
            while at < uint64(offsets[new_row + 1]):
                successors[at] = new
                probabilities[at] = 0.0
                at += uint64(1)


def _readers(problem: Problem, n_blocks: int) -> Graph:
    """The predecessors in a model with a block for a state."""
    edges = problem.offsets[:: problem.n_actions * BLOCK][:n_blocks]
    blocks = problem.but(
        offsets=np.append(edges, problem.offsets[-1]),
        allowed=np.ones(n_blocks, bool),
        terminal=np.zeros(n_blocks, bool),
        n_actions=1,
        stride=None,
    )
    return predecessors(blocks, shift=BLOCK.bit_length() - 1)


@kernel
def _sweep_blocks(
    problem: Problem, blocks: _Blocks, v: np.ndarray, cursor: np.ndarray, threshold: float, relative: bool, budget: int
) -> int:
    """Sweep up to `budget` stale blocks. `cursor` holds the next block, and the unsettled ones met in this pass."""
    readers, stale, drift, window = blocks
    block, unsettled = cursor
    swept = skipped = 0
    while swept < budget and skipped < len(stale):  # each round sweeps a block or skips one
        skipped += 1
        if stale[block]:
            moved = 0.0
            for state in range(block * BLOCK, min((block + 1) * BLOCK, len(v))):
                value = backup(problem, state, v)[0]
                change = abs(value - v[uint64(state)])
                if relative:
                    change /= abs(value) + TINY
                moved = change if change > moved else moved
                v[uint64(state)] = value
            swept += 1
            skipped = 0
            drift[block] += moved
            stale[block] = drift[block] > threshold
            if stale[block]:
                drift[block] = 0.0
                unsettled += 1
                for k in range(readers.offsets[block], readers.offsets[block + 1]):
                    stale[readers.states[k]] = True
        block += 1
        if block == len(stale) or unsettled == window:
            block = unsettled = 0
    cursor[0] = block
    cursor[1] = unsettled
    return swept
