"""The Bellman backup over a list of pairs: each row is multiplied by v once, and each state then picks its best."""

import math
from functools import cached_property
from typing import Self, cast

import numpy as np
from numba import uint64

from fastq.model import MDP
from fastq.model.pairs import Pairs
from fastq.model.shared_rows import Products
from fastq.model.steps import Choices, Steps
from fastq.plan.bounds import ROUNDOFF, Proof, prove, rounding
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem, make_problem
from fastq.plan.sweeps import Sweep, over_states
from fastq.runtime.memory import read_only

SHARED_LISTS = 4  # pairs to an entry in the lists of afterstates, from which those are looked up before a sweep

# For each state, its pairs and where its list of afterstates begins; the rewards; those lists; and the futures.
# Where the lists are None, the futures are in their order.
Table = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]


class PairProblem:
    """As in a `Problem`, a terminal state is worth 0, since its value is paid on entering it.

    A sweep's policy holds the place of each state's pair, or -1 in a terminal state.
    """

    def __init__(self, pairs: Pairs, products: Products, terminal: np.ndarray, gamma: float, threads: int) -> None:
        self.pairs = pairs
        self.products = products
        self.terminal = read_only(terminal)
        self.gamma = gamma
        self.threads = threads
        self.n_states = len(terminal)
        self.width = products.width
        self.can_end = bool(terminal.any()) or products.can_terminate
        self.loss = 0.0  # the most that the last sweep's policy gives up in a step, for the sake of a lower action

    @classmethod
    def of(cls, mdp: MDP, threads: int) -> Self:
        return cls(mdp.paying_pairs, mdp.products, mdp.terminal, mdp.gamma, threads)

    @property
    def work(self) -> int:
        """The cost of a sweep, in outcomes. Pairs are read several at a time."""
        return len(self.pairs.rewards) // 3 + self.products.work

    @property
    def largest_reward(self) -> float:
        """In size."""
        return float(max(self.pairs.rewards.max(initial=0), -self.pairs.rewards.min(initial=0)))

    @cached_property
    def tie_tolerance(self) -> float:
        return 8 * ROUNDOFF * math.sqrt(self.width + 4)

    def rounding(self, size: float) -> float:
        return rounding(cast(Problem, self), size)

    def prove(self, step: Sweep) -> Proof:
        """For the last sweep, with γ < 1."""
        proof = prove(cast(Problem, self), step)
        return proof._replace(bound=proof.bound + self.loss / (1 - self.gamma))

    def futures(self, v: np.ndarray) -> np.ndarray:
        """γ times the mean of v after each afterstate. v may be −inf."""
        dead = v == -np.inf
        if not dead.any():
            return self.gamma * self.products.expected(v)
        futures = self.gamma * self.products.expected(np.where(dead, 0, v))
        futures[self.gamma * self.products.expected(dead.astype(float)) > 0] = -np.inf
        return futures

    def table(self, v: np.ndarray) -> Table:
        """What a kernel needs to work out Q for the values v."""
        starts, lists = self.pairs.afterstates
        futures = self.futures(v)
        columns = map(read_only, (self.pairs.offsets, starts, self.pairs.rewards))
        if SHARED_LISTS * len(lists) <= len(self.pairs.rewards):
            return cast(Table, (*columns, None, futures.take(lists, mode="clip")))  # a placeholder's is never read
        return cast(Table, (*columns, read_only(lists), futures))

    def sweep(self, v: np.ndarray) -> Sweep:
        """Back up every state. Of actions that tie within rounding, the policy has the lowest."""
        after = np.empty(self.n_states)
        places = np.empty(self.n_states, np.int64)
        arguments = self.table(v), self.terminal, self.tie_tolerance, after, places
        self.loss = max(over_states(_sweep, self.n_states, self.work, self.threads, *arguments))
        return self.as_sweep(v, after, places)

    def as_sweep(self, v: np.ndarray, after: np.ndarray, places: np.ndarray) -> Sweep:
        """Its size leaves out dead ends, and its changes mean nothing if there are any."""
        with np.errstate(invalid="ignore"):
            changes = after - v
        at_the_end = 0.0 if self.can_end else changes[0]
        size = float(np.abs(after).max(where=after != -np.inf, initial=0))
        return Sweep(
            v, after, places, float(changes.min(initial=at_the_end)), float(changes.max(initial=at_the_end)), size
        )

    def contenders(self, step: Sweep, margin: float) -> np.ndarray:
        """The pairs, as bool [P], that a sweep found within `margin` of their state's best."""
        marks = np.empty(len(self.pairs.rewards), bool)
        floors = np.where(self.terminal, -np.inf, step.after - margin)
        over_states(_mark, self.n_states, self.work, self.threads, self.table(step.before), floors, marks)
        return marks

    def choices(self, step: Sweep) -> Choices:
        """The policy of the last sweep."""
        states = np.flatnonzero(~self.terminal)
        return Choices(states, step.policy[states], np.ones(len(states)))

    def steps(self, step: Sweep) -> Steps:
        return Steps(self.pairs, self.products, self.choices(step))

    def actions(self, places: np.ndarray) -> np.ndarray:
        """A sweep's policy in the model's own terms."""
        actions = self.pairs.first_actions()
        states = np.flatnonzero(places >= 0)
        actions[states] = self.pairs.at(self.pairs.actions, states, places[states])
        return actions

    def action_values(self, v: np.ndarray) -> np.ndarray:
        """Q [S, A] for the values v: −inf for a forbidden action, and 0 for the others in a terminal state."""
        pairs = self.pairs
        values = pairs.rewards + self.futures(v)[pairs.all_of(pairs.afterstates)]
        values[self.terminal.repeat(pairs.counts)] = 0
        q = pairs.spread(values, -np.inf, "q")
        q[pairs.counts == 0] = 0
        return q

    def chain(self, steps: Steps, rewards: np.ndarray) -> Problem:
        """A policy's steps, written out for the linear solvers. `terminated` outcomes lead to one more state."""
        matrix = steps.matrix
        terminal = self.terminal
        if self.products.can_terminate:
            from scipy.sparse import csr_array, hstack

            ending = steps.to_afterstates @ self.products.ending(np.zeros(self.n_states, bool))
            matrix = hstack([matrix, csr_array(ending[:, None])], format="csr")
            matrix.resize(self.n_states + 1, self.n_states + 1)
            terminal = np.append(terminal, True)
            rewards = np.append(rewards, 0)
        outcomes = matrix.indices.astype(np.int32), matrix.data.view()
        return make_problem(matrix.indptr.astype(np.int64), *outcomes, rewards, terminal, self.gamma)


@inline
def _future(lists: np.ndarray | None, futures: np.ndarray, entry: int) -> float:
    """Whether an argument is None is known when compiling, so each kernel holds only one of these."""
    if lists is None:
        return futures[uint64(entry)]
    return futures[uint64(lists[uint64(entry)])]


@inline
def parts(table: Table, state: int, k: int) -> tuple[float, float]:
    """The reward and the discounted future of a state's k-th pair."""
    offsets, starts, rewards, lists, futures = table
    return rewards[uint64(offsets[state] + k)], _future(lists, futures, starts[state] + k)


def _best_value(table: Table, state: int) -> float:
    best = -np.inf
    for k in range(table[0][state + 1] - table[0][state]):
        reward, future = parts(table, state, k)
        q = reward + future
        best = q if q > best else best
    return best


best_value = inline(_best_value, fastmath={"nnan", "nsz"})  # so that vector registers may compare in any order


@kernel
def _sweep(
    first: int, last: int, table: Table, terminal: np.ndarray, tolerance: float, after: np.ndarray, places: np.ndarray
) -> float:
    offsets = table[0]
    loss = 0.0
    for state in range(first, last):
        if terminal[state]:
            after[state] = 0.0
            places[state] = -1
            continue
        count = offsets[state + 1] - offsets[state]
        best = best_value(table, state)
        choice = count
        for k in range(count):
            reward, future = parts(table, state, k)
            choice = min(choice, k if reward + future + tolerance * (abs(reward) + abs(future)) >= best else count)
        if choice < count:  # and otherwise every pair leads to a dead end
            reward, future = parts(table, state, choice)
            loss = max(loss, best - (reward + future))
        after[state] = best
        places[state] = offsets[state] + choice % count
    return loss


@kernel
def _mark(first: int, last: int, table: Table, floors: np.ndarray, marks: np.ndarray) -> None:
    offsets = table[0]
    for state in range(first, last):
        floor = floors[state]
        own = marks[offsets[state] : offsets[state + 1]]
        for k in range(len(own)):
            reward, future = parts(table, state, k)
            own[k] = reward + future >= floor
