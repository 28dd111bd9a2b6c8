"""The value from `start` of each learner's policy, as it changes from one point of a curve to the next."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint32, uint64

from fastq.model import MDP
from fastq.plan.bounds import ROUNDOFF, TINY
from fastq.plan.compiling import inline, kernel
from fastq.plan.evaluate import chain_under, eliminate_each, exact_values, is_deterministic
from fastq.plan.graph.search import UNSEEN, Search
from fastq.plan.linear.solvers import FEW_STATES
from fastq.plan.pairs.plain import is_small_written
from fastq.plan.problem import Problem, forms_of
from fastq.plan.sweeps import dense_dot
from fastq.runtime.memory import memory_limit
from fastq.runtime.threads import thread_count

NARROW = 12  # the bandwidth up to which elimination is quicker than iterating from the last values
TOLERANCE = 1e-9  # relative to the value, or to the largest reward as it is discounted on the way from the start
RESTARTS = 8
STEPS = 40  # of BiCGSTAB between restarts


def start_values(mdp: MDP, policies: np.ndarray, threads: int | None = None) -> np.ndarray:
    """The exact value from `mdp.start` of each policy, as float [N]. The policies are trusted to be valid."""
    policies = np.ascontiguousarray(policies, np.int32 if policies.ndim == 2 else float)
    return exact_values(mdp, policies, None, thread_count(threads), from_start=True)[:, 0] + _ended_at_start(mdp)


def _ended_at_start(mdp: MDP) -> float:
    return 0.0 if mdp.terminal_values is None else float(mdp.start @ mdp.terminal_values)


class PolicyValues:
    """Evaluates the agents' policies again and again, each from the values that its last one had."""

    def __init__(self, mdp: MDP, n_agents: int) -> None:
        self.mdp = mdp
        if mdp.lists_pairs and not is_small_written(mdp):  # `start_values` works on the pairs as they are
            self.iterates = False
            return
        self.problem = forms_of(mdp).stored
        self.iterates = mdp.gamma < 1 and mdp.n_states > FEW_STATES and not self.problem.is_dense
        self.powers = mdp.gamma ** np.arange(self.problem.n_states + 1.0)
        self.is_wide = np.zeros(n_agents, bool)  # whether elimination has failed for the agent
        fits = 8 * n_agents * self.problem.n_states <= memory_limit() / 64
        self.last = np.zeros((n_agents, self.problem.n_states)) if self.iterates and fits else None

    def update(self, rows: np.ndarray, policies: np.ndarray) -> np.ndarray:
        """The values of these agents' policies, which are valid ints [n, O] or chances [n, O, A]."""
        if not self.iterates:
            return start_values(self.mdp, policies, 1)
        values = np.full(len(policies), np.nan)
        if is_deterministic(self.mdp, policies) and len(tried := np.flatnonzero(~self.is_wide[rows])):
            found, pending = eliminate_each(self.mdp, policies[tried].astype(np.int32), NARROW, 1, from_start=True)
            values[tried] = np.where(pending, np.nan, found[:, 0])
        for index in np.flatnonzero(np.isnan(values)):
            values[index] = self._iterated(rows[index], policies[index])
        values += _ended_at_start(self.mdp)
        if (failed := np.isnan(values)).any():
            values[failed] = start_values(self.mdp, policies[failed], 1)
        return values

    def _iterated(self, agent: int, policy: np.ndarray) -> float:
        """NaN where iteration does not reach the tolerance."""
        chain = chain_under(self.mdp, self.problem, policy, 1)
        starts = self.mdp.start > 0
        search = Search(np.pad(starts, (0, chain.n_states - len(starts))))
        offsets, depths = np.zeros((2, chain.n_states + 1), np.uint64)
        columns = np.empty_like(chain.successors)
        system = _System(offsets, columns, np.empty(len(columns)), np.empty(chain.n_states), depths)
        count = _list_equations(chain, search.order, search.rank, search.found, self.powers, system)
        states = search.order[:count]
        discounts = self.powers[depths[:count]]
        scale = float(np.abs(chain.rewards[states] * discounts).max())
        if scale == 0:
            return 0.0
        vectors = np.zeros((6, count))
        if self.last is not None:
            vectors[0] = self.last[agent, states] * discounts
        tolerance = TOLERANCE / (depths[count - 1] + 1 / (1 - chain.gamma))
        value = _bicgstab(system, self.mdp.start[starts], scale, tolerance, tuple(vectors))
        self.is_wide[agent] = not math.isnan(value)
        if self.last is not None and self.is_wide[agent]:
            self.last[agent, states] = vectors[0] / np.maximum(discounts, TOLERANCE)  # which keeps errors from growing
        return value


class _System(NamedTuple):
    """v[i] = gains[i] + Σ weights[k]·v[columns[k]], for k in offsets[i] : offsets[i + 1].

    v[i] is the value of the i-th nearest state, discounted by its depth. So an error counts as it does from the start.
    """

    offsets: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    gains: np.ndarray
    depths: np.ndarray  # the fewest steps from the start


@kernel
def _list_equations(
    chain: Problem, order: np.ndarray, rank: np.ndarray, count: int, powers: np.ndarray, out: _System
) -> int:
    """Search breadth first from the states in order[:count], and give the number found."""
    depths = out.depths
    i = 0
    while i < count:  # a state is queued once at most
        state = order[i]
        at = out.offsets[i]
        stay = 0.0
        for k in range(uint64(chain.offsets[state]), uint64(chain.offsets[state + 1])):
            successor = chain.successors[k] if chain.probabilities[k] > 0 else state
            if rank[successor] == UNSEEN:
                rank[successor] = count
                order[count] = successor
                depths[count] = depths[i] + uint64(1)
                count += 1
            column = out.columns[at] = uint32(rank[successor])
            weight = chain.probabilities[k] * powers[depths[i] + uint64(1) - depths[column]]
            stay += weight if successor == state else 0.0
            out.weights[at] = 0.0 if successor == state else weight
            at += uint64(1)
        out.gains[i] = powers[depths[i]] * chain.rewards[state] / (1 - stay)
        if stay:  # a state's return to itself is folded into its row
            for k in range(out.offsets[i], at):
                out.weights[k] /= 1 - stay
        i += 1
        out.offsets[i] = at
    return count


@inline
def _change(system: _System, share: float, v: np.ndarray, out: np.ndarray) -> None:
    """What a Gauss-Seidel sweep from the farthest state to the nearest, with this share of the gains, adds to v."""
    for i in range(len(v)):
        out[i] = v[i]
    for i in range(len(v) - 1, -1, -1):
        total = share * system.gains[uint64(i)]
        for k in range(system.offsets[uint64(i)], system.offsets[uint64(i + 1)]):
            total += system.weights[k] * out[system.columns[k]]
        out[uint64(i)] = total
    for i in range(len(v)):
        out[i] -= v[i]


@kernel
def _bicgstab(
    system: _System, start: np.ndarray, scale: float, tolerance: float, vectors: tuple[np.ndarray, ...]
) -> float:
    """The mean over `start` of the v that a sweep does not change, or NaN. The first vector is the guess at v."""
    v, residual, direction, image, smoothed, shadow = vectors
    for i in range(len(v)):
        shadow[i] = (i * 2654435761) & 0xFFFF  # any vector will do that is not orthogonal to the residuals
    for _ in range(RESTARTS):
        _change(system, 1.0, v, residual)
        value = dense_dot(v, 0, start)
        goal = tolerance * max(abs(value), scale)
        if _is_within(residual, goal) and _is_within(v, goal / ROUNDOFF / 8):
            return value
        for i in range(len(v)):
            direction[i] = residual[i]
        rho = dense_dot(shadow, 0, residual)
        for _ in range(STEPS):
            _change(system, 0.0, direction, image)
            alpha = -rho / dense_dot(shadow, 0, image)
            for i in range(len(v)):
                residual[i] += alpha * image[i]
            _change(system, 0.0, residual, smoothed)
            omega = -dense_dot(smoothed, 0, residual) / (dense_dot(smoothed, 0, smoothed) + TINY)
            for i in range(len(v)):
                v[i] += alpha * direction[i] + omega * residual[i]
                residual[i] += omega * smoothed[i]
            if _is_within(residual, 0.9 * tolerance * max(abs(dense_dot(v, 0, start)), scale)):
                break
            previous = rho
            rho = dense_dot(shadow, 0, residual)
            beta = rho / previous * alpha / omega
            for i in range(len(v)):
                direction[i] = residual[i] + beta * (direction[i] + omega * image[i])
    return np.nan


@inline
def _is_within(vector: np.ndarray, limit: float) -> bool:
    count = 0
    for i in range(len(vector)):
        count += abs(vector[i]) <= limit
    return count == len(vector)
