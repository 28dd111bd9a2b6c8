"""Gauss-Seidel sweeps in the order in which value flows: outward from the best-paying states.

A sweep in that order carries news across the whole model at once. States near the source settle first, so blocks of
states are swept only while their successors still move, and the far ones wait until the near ones are almost done.
"""

import math

import numpy as np
from numba import uint64

from fastq.plan.backup import backup
from fastq.plan.compiling import kernel
from fastq.plan.graph import Graph, Search, predecessors
from fastq.plan.problem import Problem, offsets_of
from fastq.plan.proof import TINY
from fastq.plan.sweeps import SLICE_WORK, over_states, work_of

BLOCK = 64  # states that are swept or skipped together; a power of two
FEW_LEVELS = 20  # a graph with fewer has no order worth following
SETTLING_PASSES = 200  # a window of states needs some tens, and from then on states settle at a steady pace
WINDOW_LEVELS = 64  # a pass ends once it has met this many levels of unsettled states, or an eighth of the model


def flow_order(problem: Problem, graph: Graph, best_rewards: np.ndarray) -> tuple[Search, int]:
    """All states by their distance to the best-paying ones, and the number of distances."""
    search, levels = Search(problem.n_states), 0
    for sources in (best_rewards == best_rewards.max(), problem.terminal):
        first = search.found
        search.add(sources)
        levels += search.spread(graph, first)
    search.add(~search.seen)
    return search, levels


class OrderedSweeps:
    """A renumbered copy of a problem, and values that rise towards V* from the lower bound `v`.

    If it `is_relative`, a change is measured as a share of the state's own value.
    """

    def __init__(
        self, problem: Problem, search: Search, levels: int, v: np.ndarray, threads: int, is_relative: bool = False
    ) -> None:
        self.is_relative = is_relative
        self.problem = _renumbered(problem, search, threads)
        self.rank, self.v = search.rank, v[search.order]
        self.n_blocks = -(-len(v) // BLOCK)
        self.window = max(1, self.n_blocks // 8, min(self.n_blocks, WINDOW_LEVELS * self.n_blocks // levels))
        self.readers = _readers(self.problem, self.n_blocks)
        self.stale = np.ones(self.n_blocks, bool)
        self.drift = np.zeros(self.n_blocks)
        self.swept = 0  # blocks, over all passes

    @property
    def values(self) -> np.ndarray:
        return self.v[self.rank]

    @property
    def settled(self) -> int:
        """The number of blocks before the first that needs a sweep."""
        return int(self.stale.argmax()) if self.stale.any() else self.n_blocks

    def run(self, blocks: int, threshold: float) -> None:
        """Sweep this many blocks, or until none has a successor that moved by more than the threshold."""
        goal, cursor = self.swept + blocks, np.zeros(2, np.int64)
        per_call = max(1, SLICE_WORK * self.n_blocks // work_of(self.problem))
        while self.swept < goal and self.stale.any():  # each call sweeps a block at least
            state = self.v, self.stale, self.drift, cursor
            budget = min(per_call, goal - self.swept)
            settings = self.window, threshold, self.is_relative, budget
            self.swept += _sweep_blocks(self.problem, *self.readers, *state, *settings)

    def run_while_settling(self, threshold: float, passes: float = math.inf, patience: int = SETTLING_PASSES) -> None:
        """Sweep while blocks settle within `patience` sweeps each, and for no more than `passes` over the model."""
        while self.settled < self.n_blocks:  # each round uses up some of a bounded allowance
            allowance = min(patience * (self.window + self.settled), passes * self.n_blocks) - self.swept
            if allowance < self.window:
                break
            self.run(int(allowance), threshold)


def _renumbered(problem: Problem, search: Search, threads: int) -> Problem:
    """The problem in the order of the search, with γ and each row's return to its own state folded into the rows."""
    order, shape = search.order, (problem.n_states, problem.n_actions)
    if stride := problem.padded_stride:
        offsets = np.arange(0, len(stride) * len(problem.rewards) + 1, len(stride))
    else:
        offsets = offsets_of(np.diff(problem.offsets).reshape(shape).take(order, axis=0).ravel())
    copy = {
        "offsets": offsets,
        "successors": np.empty(offsets[-1], np.uint32),
        "probabilities": np.empty(offsets[-1]),
        "rewards": np.empty_like(problem.rewards),
    }
    over_states(_copy_states, len(order), work_of(problem), threads, problem, order, search.rank, *copy.values())
    allowed = problem.allowed if problem.allowed.all() else problem.allowed.reshape(shape).take(order, axis=0)
    return problem.but(**copy, allowed=allowed, terminal=problem.terminal[order], gamma=1.0, stride=stride)


@kernel
def _copy_states(
    first: int,
    last: int,
    problem: Problem,
    order: np.ndarray,
    rank: np.ndarray,
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
) -> None:
    for new in range(first, last):
        state = order[new]
        for action in range(problem.n_actions):
            row, new_row = state * problem.n_actions + action, new * problem.n_actions + action
            outcomes = range(uint64(problem.offsets[row]), uint64(problem.offsets[row + 1]))
            stay = 0.0
            for k in outcomes:
                stay += problem.probabilities[k] if problem.successors[k] == state else 0.0
            # v = r + γ·stay·v + rest, so v = (r + rest) / (1 − γ·stay). A loop with no way out is left as it is.
            folds = problem.gamma * stay < 1 - 1e-9
            scale = 1 / (1 - problem.gamma * stay) if folds else 1.0
            at, rewards[new_row] = uint64(offsets[new_row]), scale * problem.rewards[row]
            for k in outcomes:
                folded = folds and problem.successors[k] == state
                successors[at] = rank[problem.successors[k]]
                probabilities[at] = 0.0 if folded else problem.gamma * scale * problem.probabilities[k]
                at += uint64(1)
            while at < uint64(offsets[new_row + 1]):
                successors[at], probabilities[at], at = new, 0.0, at + uint64(1)


def _readers(problem: Problem, n_blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """For each block, the other blocks that read its values: its predecessors in a model with a block for a state."""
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
    problem: Problem,
    reader_offsets: np.ndarray,
    readers: np.ndarray,
    v: np.ndarray,
    stale: np.ndarray,
    drift: np.ndarray,
    cursor: np.ndarray,
    window: int,
    threshold: float,
    is_relative: bool,
    budget: int,
) -> int:
    """Sweep up to `budget` stale blocks. `cursor` holds the next block, and the unsettled ones met in this pass."""
    block, unsettled, swept, skipped = cursor[0], cursor[1], 0, 0
    while swept < budget and skipped < len(stale):  # each round sweeps a block or skips one
        skipped += 1
        if stale[block]:
            moved = 0.0
            for state in range(block * BLOCK, min((block + 1) * BLOCK, len(v))):
                value = backup(problem, state, v)[0]
                change = abs(value - v[uint64(state)])
                if is_relative:
                    change /= abs(value) + TINY
                moved = change if change > moved else moved
                v[uint64(state)] = value
            swept, skipped = swept + 1, 0
            drift[block] += moved
            stale[block] = drift[block] > threshold
            if stale[block]:
                drift[block], unsettled = 0.0, unsettled + 1
                for k in range(reader_offsets[block], reader_offsets[block + 1]):
                    stale[readers[k]] = True
        block += 1
        if block == len(stale) or unsettled == window:
            block, unsettled = 0, 0
    cursor[0], cursor[1] = block, unsettled
    return swept
