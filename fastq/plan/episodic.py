"""Exact policy iteration for γ = 1, over policies that surely end or come to rest in a loop that pays nothing.

A policy is held as the row that each state takes, with −1 for none. All the states of a free loop take the same row,
since they can walk to its owner for nothing.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastq.plan.chain import chain_of, rows_of
from fastq.plan.graph import Search, search_back
from fastq.plan.linear import chain_values
from fastq.plan.loops import extend_policy, free_loops, prefer_ending
from fastq.plan.problem import Problem
from fastq.plan.proof import ROUNDOFF, rounding
from fastq.plan.sweeps import action_values, sweep

ADVICE = "use gamma < 1, a horizon, or fq.solve_average"


class EndlessError(ValueError):
    """The best total reward is infinite or undefined."""


class Evaluated(NamedTuple):
    rows: np.ndarray
    v: np.ndarray
    noise: float  # a gain no larger than this may be an error of rounding


class Episodic:
    """A sparse problem with each free loop collapsed into one state."""

    def __init__(self, problem: Problem, threads: int, describe: Callable[[int], str]) -> None:
        self.problem, self.threads, self.describe = problem, threads, describe
        self.loops = loops = free_loops(problem)
        self.collapsed = problem
        if len(loops.members):
            self.collapsed = problem.but(
                successors=loops.leader[problem.successors], allowed=problem.allowed & ~loops.inner
            )

    def greedy(self, problem: Problem, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best row of each state, and its value."""
        step = sweep(problem, v, self.threads)
        rows, values, members = rows_of(problem, step.policy), step.after, self.loops.members
        if len(members):
            ranked = members[np.lexsort((values[members], self.loops.leader[members]))]
            leaders = self.loops.leader[ranked]
            best = ranked[np.searchsorted(leaders, leaders, side="right") - 1]
            rows[ranked], values[ranked] = np.where(values[best] >= 0, rows[best], -1), np.maximum(values[best], 0)
        return rows, values

    def first_policy(self, v: np.ndarray) -> np.ndarray:
        """The greedy policy for v, mended wherever it would never end."""
        rows, _ = self.greedy(self.collapsed, v)
        search = self._ending(rows)
        if search.found == len(rows):
            return rows
        resting = np.zeros(len(rows), bool)
        resting[self.loops.members] = ~search.seen[self.loops.members]
        search.add(resting)
        lost, policy = ~search.seen, np.zeros(len(rows), np.int64)
        extend_policy(self.problem, search, policy)
        if search.found < len(rows):
            raise EndlessError(
                f"with gamma=1 the total reward from {self.describe(int(search.seen.argmin()))} is infinite or "
                f"undefined: no policy ever ends its episode or stops collecting rewards; {ADVICE}"
            )
        return np.where(resting, -1, np.where(lost, rows_of(self.problem, policy), rows))

    def _ending(self, rows: np.ndarray) -> Search:
        chain = chain_of(self.collapsed, rows, self.threads)
        return search_back(chain, chain.terminal)

    def improvements(self, problem: Problem, rows: np.ndarray, v: np.ndarray, noise: float) -> Iterator[Evaluated]:
        """Ever better policies. A switch needs a strict gain, so one into an endless loop shows that the loop pays."""
        total = -np.inf
        while True:
            v = chain_values(chain_of(problem, rows, self.threads), self.threads, guess=v)[self.loops.leader]
            size = float(np.abs(v).max())
            if not np.isfinite(size) and (ending := self._ending(rows)).found < len(rows):
                raise EndlessError(
                    f"with gamma=1 the best total reward from {self.describe(int(ending.seen.argmin()))} is infinite "
                    f"or undefined: a policy can loop for ever with gains that match or exceed its losses; {ADVICE}"
                )
            previous, total = total, float(np.mean(v / 4))
            noise = max(noise * (2 if total < previous else 1), rounding(problem, size))
            yield Evaluated(rows, v, noise)
            better, values = self.greedy(problem, v)
            switches = (values - v > noise) & (better != rows)
            if not switches.any():
                return
            rows = np.where(switches, better, rows)

    def evaluation_error(self, best: Evaluated) -> float:
        """How far v may be from its own policy's value: a backup's error for each step that an episode lasts."""
        chain = chain_of(self.collapsed, best.rows, self.threads)
        steps = chain_values(chain.but(rewards=1.0 - chain.terminal), self.threads)
        return 2 * self._backup_error(best) * float(steps.max())

    def _backup_error(self, best: Evaluated) -> float:
        return best.noise + sweep(chain_of(self.collapsed, best.rows, self.threads), best.v, self.threads).change

    def error_bound(self, best: Evaluated) -> float:
        """How far v may be from V* and from its own policy's value.

        With δ for a backup's error, the solution u with every reward raised by 4δ has u ≥ Tu + 2δ. So it exceeds any
        policy's value by 2δ for each step that an episode lasts, while v is within δ a step of its policy's value.
        The bound is infinite if a policy that is as good as the best can linger for longer than float64 can count.
        """
        (rows, v, _), delta = best, self._backup_error(best)
        u, hopeless = v, delta / ROUNDOFF
        while True:
            raised = self.collapsed.but(rewards=self.problem.rewards + 4 * delta)
            for last in self.improvements(raised, rows, u, delta):
                rows, u = last.rows, last.v
                if (u - v).max() > hopeless:
                    return math.inf
            excess = max(last.noise, float((self.greedy(raised, u)[1] - u).max()))
            if excess <= delta:
                return float((u - v).max()) + 2 * delta
            delta = 2 * excess

    def actions(self, best: Evaluated) -> np.ndarray:
        """The policy in the model's own terms. Among equally good actions, it takes those that end the episode."""
        problem, (rows, v, noise), members = self.problem, best, self.loops.members
        states, shape = np.arange(len(rows)), (len(rows), problem.n_actions)
        policy = np.where(rows >= 0, rows % problem.n_actions, problem.allowed.reshape(shape).argmax(axis=1))
        if not len(members):
            return policy
        owners = rows // problem.n_actions == states
        policy = np.where(owners | problem.terminal, policy, self.loops.inner.reshape(shape).argmax(axis=1))
        search = Search(len(rows))
        search.add(owners)
        extend_policy(problem.but(allowed=self.loops.inner), search, policy)
        if (resting := (rows < 0) & ~problem.terminal).any():
            ending = ~search_back(chain_of(problem, rows_of(problem, policy), self.threads), resting).seen
            tied = action_values(problem, v, self.threads) >= (v - 2 * noise)[:, None]
            prefer_ending(problem, tied.ravel(), ending, policy)
        return policy
