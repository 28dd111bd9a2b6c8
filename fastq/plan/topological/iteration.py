"""Solving one component to rounding: Gauss-Seidel for as long as it converges quickly, and policy iteration after."""

import numpy as np
from numba import float64, int64, uint64

from fastq.plan.bounds import ROUNDOFF, TINY
from fastq.plan.compiling import inline, kernel
from fastq.plan.linear.elimination import Workspace, eliminate
from fastq.plan.topological.loops import Scratch, search
from fastq.plan.topological.part import OUTSIDE, Part, exit_value, leaves, outcomes_of_row, row_value, rows_of_state

SETTLED = 8 * ROUNDOFF  # a value that a sweep moves by no more than this share of itself
QUICK = 0.15  # the share of their changes that sweeps may leave, and still be cheaper than an evaluation
MOST_QUICK = 30  # such sweeps, since a value on its way to 0 never settles
EVALUATION = 10  # what one costs in sweeps, with those that follow it
WIDE_EVALUATION = 150  # and where elimination fails
LOOK_AHEAD = 4  # sweeps between evaluations, while they change the policy

# How an evaluation ends.
EVALUATED = 1  # x holds the values of the policy, which may not be the best yet
WIDE = 2  # the policy's chain, in `scratch.edges`, is too wide for elimination
ENDLESS = 3  # the policy never leaves, or takes too long for float64


@kernel
def guess_from_below(part: Part, n_states: int) -> float:
    """Start from values below those of a path to an exit. Gives the size of any gains and losses that may cancel."""
    worst_exit = np.inf
    worst_step = lowest = highest = 0.0
    for row in range(uint64(part.rows[n_states + 1])):
        gain = part.gains[row]
        lowest = min(lowest, gain)
        highest = max(highest, gain)
        if leaves(part, row):
            worst_exit = min(worst_exit, exit_value(part, row))
        else:
            worst_step = min(worst_step, gain)
    for state in range(1, n_states + 1):
        part.x[state] = worst_exit + n_states * worst_step
        part.policy[state] = part.rows[state]
    return min(highest, -lowest)


@kernel
def improve(part: Part, n_states: int, is_exact: bool, is_wide: bool, precision: float, slack: float) -> bool:
    """Sweep while that pays, and give whether x is then optimal, to within that share of itself and `slack`.

    `is_exact` says whether x starts as the value of the policy.
    """
    last = np.inf
    n_sweeps = 0
    while True:  # after the first few, each sweep shrinks the changes by a factor
        moved, excess, n_switched = _sweep(part, n_states, precision, slack)
        n_sweeps += 1
        if moved == 0 or (is_exact and n_switched == 0):
            return True
        is_exact = False
        pace = moved / last
        is_quick = (pace < QUICK and n_sweeps < MOST_QUICK) or (
            pace < 0.9 and excess * pace ** float64(WIDE_EVALUATION if is_wide else EVALUATION) < 1
        )
        if not is_quick and (n_sweeps >= LOOK_AHEAD * (1 + is_wide) or (n_switched == 0 and n_sweeps > 2)):
            return False
        last = moved


@kernel
def _sweep(part: Part, n_states: int, precision: float, slack: float) -> tuple[float, float, int]:
    """Gives the sum of the changes that matter, its ratio to those that would not, and the number of new rows."""
    moved = ignored = 0.0
    n_switched = 0
    for state in range(1, n_states + 1):
        choice = held = uint64(part.policy[state])
        best = value = -np.inf
        for row in rows_of_state(part, state):
            q = row_value(part, row)
            value = q if row == held else value
            choice = row if q > best else choice
            best = q if q > best else best
        noise = precision * abs(best) + slack
        if best - value > noise:
            part.policy[state] = choice
            value = best
            n_switched += 1
        change = abs(value - part.x[state])
        matters = not change <= 2 * noise + TINY
        moved += change * matters
        ignored += noise * matters
        part.x[state] = value
    return moved, moved / (2 * ignored + TINY), n_switched


@kernel
def evaluate(part: Part, n_states: int, scratch: Scratch, work: Workspace) -> int:
    """Set x to the values of the policy and give EVALUATED, or else give why it cannot: WIDE or ENDLESS."""
    edges = scratch.edges
    for state in range(1, n_states + 1):
        row = part.policy[state]
        edges.first[state] = part.offsets[row]
        edges.last[state] = part.offsets[row + 1]
        scratch.rewards[state] = part.gains[row]
    search(scratch, n_states)
    if not _surely_leaves(scratch, n_states):
        return ENDLESS
    if eliminate(edges, scratch.found, int64(0), n_states + 1, work, part.x) <= n_states:
        return WIDE
    for state in range(1, n_states + 1):
        if not abs(part.x[state]) < np.inf:
            return ENDLESS
    return EVALUATED


@inline
def _surely_leaves(scratch: Scratch, n_states: int) -> bool:
    """Whether the chain has a way out of each of its components."""
    end = scratch.found.end
    is_left = False
    for index in range(1, n_states + 1):
        state = scratch.found.order[index]
        for k in range(scratch.edges.first[state], scratch.edges.last[state]):
            is_left |= end[scratch.edges.successors[k]] != end[state]
        if end[state] == index + 1:
            if not is_left:
                return False
            is_left = False
    return True


@kernel
def head_out(part: Part, n_states: int, scratch: Scratch, sources: np.ndarray) -> None:
    """Take in each state the row most likely to move nearer to a way out. `sources` has room for every outcome."""
    ends = scratch.found.path
    rank = scratch.labels
    queue = scratch.listed
    unseen = n_states + 1
    for state in range(n_states + 1):
        ends[state] = 0
        rank[state] = unseen
    for k in range(part.offsets[part.rows[n_states + 1]]):
        ends[part.successors[k]] += 1
    total = 0
    for state in range(n_states + 1):
        count = ends[state]
        ends[state] = total
        total += count
    for state in range(1, n_states + 1):
        for k in range(part.offsets[part.rows[state]], part.offsets[part.rows[state + 1]]):
            sources[ends[part.successors[k]]] = state
            ends[part.successors[k]] += 1

    queue[0] = rank[OUTSIDE] = OUTSIDE
    head = 0
    tail = 1
    while head < tail:  # a state is queued once at most
        target = queue[head]
        head += 1
        for k in range(ends[target - 1] if target else 0, ends[target]):
            if rank[sources[k]] == unseen:
                rank[sources[k]] = tail
                queue[tail] = sources[k]
                tail += 1

    for state in range(1, n_states + 1):
        best = 0.0
        for row in rows_of_state(part, state):
            chance = 0.0
            for k in outcomes_of_row(part, row):
                chance += part.weights[k] * (rank[part.successors[k]] < rank[state])
            if chance > best:
                best = chance
                part.policy[state] = row
