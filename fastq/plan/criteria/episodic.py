"""Exact policy iteration. For γ = 1 it is over policies that surely end or come to rest in a loop that pays nothing.

A policy is held as the row that each state takes, with −1 for none. All the states of a free loop take the same row,
since they can walk to its owner for nothing.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastq.plan.bounds import ROUNDOFF, TINY, rounding
from fastq.plan.chain import chain_of, policy_chain, rows_of
from fastq.plan.criteria.gains import closed_class_gains
from fastq.plan.graph.components import free_loops
from fastq.plan.graph.fates import SURE
from fastq.plan.graph.lowest import Ending, Ties, heading_straight, lowest_that_end
from fastq.plan.graph.search import Search, extend_policy, search_back
from fastq.plan.linear.solvers import LONG_EPISODE, chain_values, direct_values
from fastq.plan.problem import Problem
from fastq.plan.solution import LingeringError
from fastq.plan.sweeps import action_values, advantages, sweep
from fastq.plan.ties import relative_losses, tie_tolerance, value_scales

SEARCH_WORK = 2_000_000  # outcomes that the search for lower actions may read, beside 10 sweeps' worth


class PayingLoopError(ValueError):
    """From `state`, a policy can loop for ever with gains that match or exceed its losses."""

    def __init__(self, state: int) -> None:
        super().__init__(state)
        self.state = state


class DeadEndError(ValueError):
    """From some state, no policy ends or comes to rest."""


class Evaluated(NamedTuple):
    rows: np.ndarray
    v: np.ndarray
    noise: float  # a gain no larger than this may be an error of rounding


class Episodic:
    """A sparse problem with each free loop collapsed into one state, which may stop for 0 unless it `must_end`."""

    def __init__(self, problem: Problem, threads: int, must_end: bool = False) -> None:
        self.problem = problem
        self.threads = threads
        self.must_end = must_end
        self.loops = loops = free_loops(problem)
        self.collapsed = problem
        if len(loops.members):
            self.collapsed = problem.but(
                successors=loops.leader[problem.successors], allowed=problem.allowed & ~loops.inner
            )

    def greedy(self, problem: Problem, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best row of each state, and its value."""
        step = sweep(problem, v, self.threads)
        rows = rows_of(problem, step.policy)
        values = step.after
        if len(members := self.loops.members):
            best = self._top_of_each_loop(values)
            rests = values[best] < (-math.inf if self.must_end else 0)
            rows[members] = np.where(rests, -1, rows[best])
            values[members] = np.where(rests, 0, values[best])
        return rows, values

    def _top_of_each_loop(self, scores: np.ndarray) -> np.ndarray:
        """For each member of a loop, the member of that loop with the highest score."""
        members = self.loops.members
        leaders = self.loops.leader[members]
        order = np.lexsort((scores[members], leaders))
        return members[order][np.searchsorted(leaders[order], leaders, side="right") - 1]

    def improvements_from(self, v: np.ndarray) -> Iterator[Evaluated]:
        """From the greedy policy for v or, if that lingers too long to evaluate, from one that heads for an end."""
        rows = self.first_policy(v)
        improvements = self.improvements(rows, v)
        try:
            first = next(improvements)
            lingers = np.abs(first.v).max() / LONG_EPISODE > self.problem.largest_reward
        except ValueError:  # its equations are singular, or its values overflow
            lingers = True
        if not lingers:
            return itertools.chain([first], improvements)
        return self.improvements(self._led_to(Search(rows < 0), self.problem, rows), v)

    def first_policy(self, v: np.ndarray) -> np.ndarray:
        """The greedy policy for v, mended wherever it would never end."""
        rows, values = self.greedy(self.collapsed, v)
        members = self.loops.members
        if (values == -math.inf).any():  # a loop with no way out
            raise DeadEndError
        search = self.ending(rows)
        if search.found == len(rows):
            return rows
        resting = np.zeros(len(rows), bool)
        if not self.must_end:
            resting[members] = ~search.seen[members]
        search.add(resting)
        return self._led_to(search, self.problem, np.where(resting, -1, rows))

    def quick_policy(self, best: Evaluated) -> np.ndarray:
        """A policy that heads straight for an end, by actions that are about as good as the best."""
        tied = action_values(self.problem, best.v, self.threads) >= (best.v - 1e3 * best.noise)[:, None]
        tied[np.arange(len(tied)), self.actions(best)] = True
        return self._led_to(Search(best.rows < 0), self.problem.but(allowed=tied), best.rows)

    def _led_to(self, search: Search, problem: Problem, rows: np.ndarray) -> np.ndarray:
        """The rows, with the states that the search has not found being led to those that it has."""
        lost = ~search.seen
        policy = np.zeros(len(rows), np.int64)
        extend_policy(problem, search, policy)
        if search.found < len(rows):
            raise DeadEndError
        rows = np.where(lost, rows_of(problem, policy), rows)
        members = self.loops.members
        rows[members] = rows[self._top_of_each_loop(-search.rank)]  # the member that was found first leads out
        return rows

    def ending(self, rows: np.ndarray) -> Search:
        """The states from which these rows may end or come to rest."""
        chain = chain_of(self.collapsed, rows, self.threads)
        return search_back(chain, chain.terminal)

    def best(self, rows: np.ndarray, v: np.ndarray, at_own_scale: bool = False) -> Evaluated:
        """The last of the improvements."""
        return deque(self.improvements(rows, v, at_own_scale=at_own_scale), maxlen=1)[0]

    def improvements(
        self, rows: np.ndarray, v: np.ndarray, delta: float = 0.0, at_own_scale: bool = False
    ) -> Iterator[Evaluated]:
        """Ever better policies, from one that ends, with every reward raised by 4·`delta`.

        A switch needs a gain above the noise, so one into an endless loop shows that the loop pays.
        """
        problem = self._raised(delta)
        record = np.longdouble(-math.inf)
        caution = 1.0
        may_loop = problem.gamma == 1
        last: Evaluated | None = None
        # This ends. Each round either sets a record, of which floats allow only finitely many, or raises the caution.
        # That never falls, and once the noise exceeds every gain nothing switches. So ties cannot cycle.
        while True:
            chain = chain_of(problem, rows, self.threads)
            if last is not None and may_loop and (endless := ~search_back(chain, chain.terminal).seen).any():
                if delta:
                    raise PayingLoopError(int(endless.argmax()))
                self._require_no_gain(chain, last.v)
                rows, v, _ = last  # the gain that led into the loop was an error of rounding
            else:
                v = direct_values(chain, self.threads) if at_own_scale else chain_values(chain, self.threads, guess=v)
                v = v[self.loops.leader]
            noise = max(delta, rounding(problem, float(np.abs(v).max())))
            score = _score(v, at_own_scale)
            caution *= 1 if score > record else 16 if at_own_scale else 2
            record = max(record, score)
            yield (last := Evaluated(rows, v, noise if at_own_scale else caution * noise))

            better, values = self.greedy(problem, v)
            threshold = self._own_noise(better, v) if at_own_scale else noise
            switches = (values - v > caution * threshold) & (better != rows)
            if not switches.any():
                return
            rows = np.where(switches, better, rows)

    def _require_no_gain(self, chain: Problem, v: np.ndarray) -> None:
        """Raise if a loop of the chain gains. If the policy must end, a gain that rounding explains does no harm."""
        states, gains = closed_class_gains(chain, self.threads)
        noise = rounding(chain, max(float(np.abs(chain.rewards).max()), float(np.abs(v).max())))
        pays = gains > (4 * noise if self.must_end else 0)
        if pays.any():
            raise PayingLoopError(int(states[pays.argmax()]))

    def _raised(self, delta: float) -> Problem:
        return self.collapsed.but(rewards=self.problem.rewards + 4 * delta) if delta else self.collapsed

    def _own_noise(self, rows: np.ndarray, v: np.ndarray) -> np.ndarray:
        """The rounding in the gain from switching to these rows, at each state's own scale."""
        chain = chain_of(self.collapsed, rows, self.threads)
        scales = sweep(chain.but(rewards=np.abs(chain.rewards)), np.abs(v), self.threads).after
        return tie_tolerance(self.problem) / 2 * (np.maximum(scales, np.abs(v)) + TINY)

    def evaluation_error(self, best: Evaluated) -> float:
        """How far v may be from its own policy's value: a backup's error for each step that an episode lasts."""
        chain = chain_of(self.collapsed, best.rows, self.threads)
        steps = chain_values(chain.but(rewards=1.0 - chain.terminal), self.threads)
        return 2 * (best.noise + self.residual(best)) * float(np.abs(steps).max())

    def residual(self, best: Evaluated) -> float:
        """The most that a backup under its own policy moves v."""
        return sweep(chain_of(self.collapsed, best.rows, self.threads), best.v, self.threads).change

    def error_bound(self, best: Evaluated) -> float:
        """How far v may be from V* and from its own policy's value.

        With δ for a backup's error, the solution u with every reward raised by 4δ has u ≥ Tu + 2δ. So it exceeds any
        policy's value by 2δ for each step that an episode lasts, while v is within δ a step of its policy's value.
        The bound is infinite if a policy that is as good as the best can linger for longer than float64 can count.
        """
        rows, v, _ = best
        u = v
        delta = best.noise + self.residual(best)
        hopeless = delta / ROUNDOFF
        while delta <= hopeless:  # δ at least doubles in each round
            for last in self.improvements(rows, u, delta):
                rows, u, _ = last
                if (u - v).max() > hopeless:
                    return math.inf
            excess = max(last.noise, float((self.greedy(self._raised(delta), u)[1] - u).max()))
            if excess <= delta:
                return float((u - v).max()) + 2 * delta
            delta = 2 * excess
        return math.inf

    def actions(self, best: Evaluated) -> np.ndarray:
        """The policy in the model's own terms."""
        problem = self.problem
        rows = best.rows
        policy = np.where(rows >= 0, rows % problem.n_actions, problem.by_state(problem.allowed).argmax(axis=1))
        if not len(self.loops.members):
            return policy
        owners = rows // problem.n_actions == np.arange(len(rows))
        policy = np.where(owners | problem.terminal, policy, problem.by_state(self.loops.inner).argmax(axis=1))
        extend_policy(problem.but(allowed=self.loops.inner), Search(owners), policy)
        return policy

    def settled_actions(self, best: Evaluated, limit: float) -> tuple[np.ndarray, float]:
        """Among equally good actions, the lowest that end the episode, and how far that policy's value may be from v.

        Ties within rounding add up over an episode, so a policy for which they could pass `limit` is passed over.
        """
        problem = self.problem
        threads = self.threads
        plain = self.actions(best)
        tied = relative_losses(problem, best.v, value_scales(problem, plain, best.v, threads), threads) <= 1
        tied |= self.loops.inner.reshape(tied.shape)
        tied[np.arange(len(plain)), plain] = True
        lowest = tied.argmax(axis=1)
        stopped = (best.rows < 0) & ~problem.terminal
        may_rest = stopped.copy()
        may_rest[self.loops.members] |= best.v[self.loops.members] == 0
        ties = Ties(tied.ravel(), lowest, may_rest, np.ones(len(plain), bool), np.zeros(len(plain), bool))
        found: Ending | None = Ending(lowest, np.full(len(plain), SURE))
        if not search_back(policy_chain(problem, lowest, threads), problem.terminal).seen.all():
            found = lowest_that_end(problem, None, ties, SEARCH_WORK + 10 * problem.work)
        if found is None or np.array_equal(found.policy, plain):
            return plain, 0.0
        if (error := self._policy_error(found.policy, best.v)) <= limit:
            return found.policy, error
        if not stopped.any():  # so no policy ends more surely
            return plain, 0.0
        ending = heading_straight(problem, ties, found, threads)
        error = self._policy_error(ending, best.v)
        is_sound = error <= limit or error <= 2 * self._policy_error(plain, best.v)
        return (ending, error) if is_sound else (plain, 0.0)

    def _policy_error(self, policy: np.ndarray, v: np.ndarray) -> float:
        """How far v may be from the policy's value: the sum of each step's error over an episode."""
        chain = policy_chain(self.problem, policy, self.threads)
        scales = action_values(chain.but(rewards=np.abs(chain.rewards)), np.abs(v), self.threads).ravel()
        errors = np.abs(advantages(chain, v, self.threads)) + 5 * ROUNDOFF * scales
        try:
            return 2 * float(np.abs(chain_values(chain.but(rewards=errors), self.threads)).max())
        except LingeringError:
            return math.inf


def _score(v: np.ndarray, at_own_scale: bool) -> np.longdouble:
    """A number that rises with every value."""
    if at_own_scale:
        v = np.sign(v) * (np.log(np.abs(v) + TINY) - math.log(TINY))
    return np.sum(v / len(v), dtype=np.longdouble)
