"""The Bellman backup over a list of pairs: each row is multiplied by v once, and each state then picks its best."""

import math
from functools import cached_property
from typing import Self, cast

import numpy as np
from numba import int64, uint64

from fastq.compiler.prefetch import prefetch
from fastq.model import MDP
from fastq.model.pairs import Pairs
from fastq.model.shared_rows import Products
from fastq.model.steps import Choices, Steps
from fastq.model.storage import ranges
from fastq.plan.bounds import ROUNDOFF, Proof, prove, rounding
from fastq.plan.compiling import inline, kernel
from fastq.plan.problem import Problem, make_problem
from fastq.plan.sweeps import Sweep, over_states
from fastq.runtime.memory import read_only

CHUNK = 64  # pairs that are compared as a few vectors
WINDOW = 3  # pairs on each side of the best so far, at which a nearby sweep looks
MANY_PAIRS = 48  # to a state on average, from which nearby sweeps are worth while
RUN = 128  # states that pass a hint from one to the next. Threads take whole runs, so that they change no result
SAMPLE = 37  # one state in so many checks a nearby sweep against all its pairs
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
        self.margin = 0.0  # within which of a state's best a sweep notes where its pairs lie
        self._spans = np.zeros((self.n_states, 2), np.int32)  # the first of those in the last sweep, and their end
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
        table = self.table(v)
        largest = float(np.abs(v).max(where=v != -np.inf, initial=0))
        margins = self.tie_tolerance, self.margin + 3 * self.tie_tolerance * largest
        arguments = table, self.terminal, margins, after, places, self._spans
        self.loss = max(over_states(_sweep, self.n_states, self.work, self.threads, *arguments))
        return self.as_sweep(v, after, places)

    def nearby_sweep(self, v: np.ndarray, last: Sweep | None) -> Sweep | None:
        """A sweep that only climbs from each state's last action to a peak, which proves nothing.

        Where actions are amounts, such as savings, that peak is the best as a rule. None if a sample says otherwise.
        """
        if len(self.pairs.rewards) < MANY_PAIRS * self.n_states:
            return None
        after = np.zeros(self.n_states)
        places = last.policy.copy() if last else np.where(self.terminal, -1, self.pairs.offsets[:-1])
        work = 10 * WINDOW * self.n_states
        missed = max(over_states(_climb, -(-self.n_states // RUN), work, self.threads, self.table(v), after, places))
        step = self.as_sweep(v, after, places)
        return step if missed <= (step.high - step.low) / 2 else None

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
        """The places of the pairs that the last sweep found within `margin` of the best, and of a terminal state's."""
        pairs = self.pairs
        if margin > self.margin:
            self.margin = margin
            self.sweep(step.before)
        firsts = self._spans[:, 0]
        lengths = self._spans[:, 1] - firsts
        states = np.arange(self.n_states).repeat(lengths)
        places = ranges(pairs.offsets[:-1] + firsts, lengths)
        q = pairs.rewards[places] + self.futures(step.before)[pairs.at(pairs.afterstates, states, places)]
        return places[(q >= step.after[states] - margin) | self.terminal[states]]

    def only(self, places: np.ndarray) -> Pairs:
        kept = np.zeros(len(self.pairs.rewards), bool)
        kept[places] = True
        return self.pairs.subset(kept)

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

            ending = steps.ending(np.zeros(self.n_states, bool))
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


def _best_value(table: Table, state: int, first: int, stop: int) -> float:
    best = -np.inf
    for k in range(first, stop):
        reward, future = parts(table, state, k)
        q = reward + future
        best = q if q > best else best
    return best


# The best Q among a range of a state's pairs. The flags let vector registers compare in any order.
best_value = inline(_best_value, fastmath={"nnan", "nsz"})


@inline
def _span(table: Table, state: int, first: int, stop: int, floor: float) -> tuple[int, int]:
    """The shortest range that holds all of these pairs whose Q reaches the floor."""
    low = stop
    high = first
    for k in range(first, stop):
        reward, future = parts(table, state, k)
        reaches = reward + future >= floor
        low = min(low, k if reaches else stop)
        high = max(high, k + 1 if reaches else first)
    return low, high


@kernel
def _sweep(
    first: int,
    last: int,
    table: Table,
    terminal: np.ndarray,
    margins: tuple[float, float],
    after: np.ndarray,
    places: np.ndarray,
    spans: np.ndarray,
) -> float:
    """Each pair is read from memory once. Only the chunks that hold a close call are looked at again."""
    offsets = table[0]
    tolerance, margin = margins
    loss = 0.0
    for state in range(first, last):
        count = offsets[state + 1] - offsets[state]
        best = floor = -np.inf
        low = int64(0)
        high = count
        after[state] = 0.0
        places[state] = -1
        if not terminal[state]:
            for begin in range(0, count, CHUNK):
                end = min(begin + CHUNK, count)
                highest = best_value(table, state, begin, end)
                if highest >= floor:
                    floor = max(floor, highest - 2 * tolerance * abs(highest) - margin)
                    low = begin if best < floor else low
                    high = end
                    best = max(best, highest)
            low, high = _span(table, state, low, high, floor)
            after[state] = best
            places[state] = offsets[state]  # which stands if every pair leads to a dead end
            for k in range(low, high):
                reward, future = parts(table, state, k)
                if reward + future + tolerance * (abs(reward) + abs(future)) >= best:
                    places[state] += k
                    loss = max(loss, best - (reward + future))
                    break
        spans[state, 0] = low
        spans[state, 1] = high
    return loss


@kernel
def _climb(first: int, last: int, table: Table, after: np.ndarray, places: np.ndarray) -> float:
    """In these runs, move each state's place uphill to a peak. Gives the most that a sampled state misses."""
    offsets, _, rewards, _, _ = table
    missed = 0.0
    move = 0
    stop = min(last * RUN, len(places))
    for state in range(first * RUN, stop):
        move *= state % RUN != 0
        soon = places[min(state + 8, stop - 1)] + move
        prefetch(rewards, soon - WINDOW)
        prefetch(rewards, soon + WINDOW)
        if places[state] < 0:
            continue
        count = offsets[state + 1] - offsets[state]
        old = places[state] - offsets[state]
        choice = min(max(old + move, 0), count - 1)  # neighbouring states tend to move alike
        stride = 1 + abs(move) // 16
        while True:  # each round finds a better pair, or shortens the stride
            centre = choice
            best, choice = _best_around(table, state, count, centre, stride)
            if abs(choice - centre) == WINDOW * stride:
                stride *= 2
            elif stride == 1:
                break
            else:
                stride = (stride + WINDOW - 1) // WINDOW
        reward, future = parts(table, state, old)
        if reward + future >= best:  # so that the policy never gets worse
            best = reward + future
            choice = old
        move = choice - old
        after[state] = best
        places[state] = offsets[state] + choice
        if state % SAMPLE == 0:
            missed = max(missed, best_value(table, state, int64(0), count) - best)
    return missed


@inline
def _best_around(table: Table, state: int, count: int, centre: int, stride: int) -> tuple[float, int]:
    """The best Q in a window of pairs that lie a stride apart, and its pair. The centre wins a tie."""
    reward, future = parts(table, state, centre)
    best = reward + future
    choice = centre
    for offset in range(-WINDOW, WINDOW + 1):
        k = min(max(centre + offset * stride, 0), count - 1)
        reward, future = parts(table, state, k)
        choice = k if reward + future > best else choice
        best = max(best, reward + future)
    return best, choice
