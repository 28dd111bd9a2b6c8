"""A model as a list of state-action pairs, so that its memory follows the pairs that exist and not S·A."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from fastq.compiler.jit import kernel
from fastq.model.shared_rows import Rows, row_lengths, rows_at
from fastq.model.storage import Sparse, offsets_of, ranges
from fastq.runtime.memory import read_only, require_memory


class Lists(NamedTuple):
    """A list of numbers for each state, which begins at values[starts[s]]. States may share theirs."""

    starts: np.ndarray  # int64 [S]
    values: np.ndarray  # int32


class Inspected(NamedTuple):
    """What is known of each row of successors."""

    flags: np.ndarray  # uint8 [U], from rows.inspect
    owners: np.ndarray  # int32 [U]: the state in which the row would stay put


class Pairs(NamedTuple):
    """The pairs of state s lie at offsets[s] : offsets[s + 1], in rising order of action.

    Each leads surely to an afterstate, which is the number of a row of successors.
    """

    offsets: np.ndarray  # int64 [S + 1]
    rewards: np.ndarray  # float64 [P], expected
    actions: Lists
    afterstates: Lists
    rows: Rows
    n_actions: int
    # The afterstates of all A actions, listed or not. None where each pair has a row of its own: only such rows have
    # rewards and `terminated` flags.
    table: Lists | None = None

    @property
    def n_states(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> np.ndarray:
        """The number of pairs in each state."""
        return np.diff(self.offsets)

    def all_states(self) -> np.ndarray:
        """The state of each pair."""
        return np.arange(self.n_states, dtype=np.int32).repeat(self.counts)

    def all_of(self, lists: Lists) -> np.ndarray:
        """The action, or the afterstate, of each pair."""
        out = np.empty(len(self.rewards), np.int32)
        _unroll(*map(read_only, (self.offsets, *lists)), out)
        return out

    def all_positions(self) -> np.ndarray:
        """The position of each pair among its state's."""
        return ranges(np.zeros(self.n_states, np.int64), self.counts)

    def states_at(self, places: np.ndarray) -> np.ndarray:
        """The states of some pairs."""
        return np.searchsorted(self.offsets, places, side="right") - 1

    def at(self, lists: Lists, states: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The actions, or the afterstates, of some pairs of these states."""
        return lists.values[lists.starts[states] + (places - self.offsets[states])]

    def places_of(self, states: np.ndarray) -> np.ndarray:
        """Where the pairs of these states lie."""
        return ranges(self.offsets[states], self.offsets[states + 1] - self.offsets[states])

    def find(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Where these pairs lie, or -1."""
        places = np.empty(len(states), np.int64)
        _find(*map(read_only, (self.offsets, *self.actions, states.astype(np.int64), actions.astype(np.int64))), places)
        return places

    def first_actions(self) -> np.ndarray:
        """Each state's lowest action, or 0 if it has none."""
        actions = np.zeros(self.n_states, np.int64)
        has_one = self.counts > 0
        actions[has_one] = self.actions.values[self.actions.starts[has_one]]
        return actions

    def picked(self, table: np.ndarray) -> np.ndarray:
        """Each pair's entry in an array or a sparse matrix [S, A]."""
        if isinstance(table, np.ndarray) and table.size == len(self.rewards):
            return table.ravel()
        return table[self.all_states(), self.all_of(self.actions)] if len(self.rewards) else np.zeros(0, table.dtype)

    def spread(self, values: np.ndarray, fill: float, name: str) -> np.ndarray:
        """A value for each pair as an array [S, A], with `fill` where there is no pair."""
        require_memory(
            8 * self.n_states * self.n_actions,  # even for bools, since whatever uses those has floats beside them
            f"{name} for all {self.n_states:,} states by {self.n_actions:,} actions",
            "this model holds only its allowed pairs, which mdp.outcomes() lists",
        )
        table = np.full((self.n_states, self.n_actions), fill, values.dtype)
        table[self.all_states(), self.all_of(self.actions)] = values
        return table

    def by_state(self, reduction: np.ufunc, values: np.ndarray, empty: float) -> np.ndarray:
        """A value for each pair, reduced over each state's pairs."""
        reduced = np.full(self.n_states, empty, values.dtype)
        has_pairs = self.counts > 0
        reduced[has_pairs] = reduction.reduceat(values, self.offsets[:-1][has_pairs])
        return reduced

    def subset(self, kept: np.ndarray) -> "Pairs":
        """The pairs that a bool [P] marks. Lists stay shared if each state keeps one run of its pairs."""
        counts, skipped = np.empty((2, self.n_states), np.int64)
        are_runs = _count_kept(read_only(self.offsets), read_only(kept.view(np.uint8)), counts, skipped)
        offsets = offsets_of(counts)
        if are_runs:
            return self.in_runs(skipped, offsets, self.rewards[kept])
        actions, afterstates = (Lists(offsets[:-1], self.all_of(x)[kept]) for x in (self.actions, self.afterstates))
        return self._replace(offsets=offsets, rewards=self.rewards[kept], actions=actions, afterstates=afterstates)

    def in_runs(self, skipped: np.ndarray, offsets: np.ndarray, rewards: np.ndarray) -> "Pairs":
        """The subset with these offsets and rewards, in which each state has the pairs that follow `skipped` ones."""
        actions, afterstates = (Lists(x.starts + skipped, x.values) for x in (self.actions, self.afterstates))
        return self._replace(offsets=offsets, rewards=rewards, actions=actions, afterstates=afterstates)

    def count_outcomes(self) -> int:
        """How many there would be if each pair had a row of its own."""
        starts, lists = self.afterstates
        totals = offsets_of(row_lengths(self.rows).take(lists, mode="clip"))
        return int((totals[starts + self.counts] - totals[starts]).sum())

    def own_rows(self) -> Sparse:
        """A copy of the row of each pair."""
        return rows_at(self.rows, self.all_of(self.afterstates))

    def arrays(self) -> list[np.ndarray | None]:
        return [self.offsets, self.rewards, *self.actions, *self.afterstates, *self.rows, *(self.table or ())]


def all_pairs(rewards: np.ndarray, rows: Rows, table: Lists | None = None) -> Pairs:
    """Every pair of a model with these rewards [S, A], which are not copied. Without a table, its row is s·A + a."""
    n_states, n_actions = rewards.shape
    offsets = np.arange(0, rewards.size + 1, n_actions)
    actions = Lists(np.zeros(n_states, np.int64), np.arange(n_actions, dtype=np.int32))
    afterstates = table or Lists(offsets[:-1], np.arange(rewards.size, dtype=np.int32))
    return Pairs(offsets, rewards.ravel(), actions, afterstates, rows, n_actions, table)


def listed_pairs(
    counts: np.ndarray, actions: np.ndarray, rewards: np.ndarray, rows: Rows, n_actions: int, table: Lists | None = None
) -> Pairs:
    """So many pairs for each state, with these actions. Without a table, each has the row of its own number."""
    offsets = offsets_of(counts)
    own = Lists(offsets[:-1], actions.astype(np.int32))
    if table is None:
        own_rows = own._replace(values=np.arange(len(actions), dtype=np.int32))
        return Pairs(offsets, rewards, own, own_rows, rows, n_actions)
    padded = np.append(actions, 0)
    firsts = padded[offsets[:-1]].astype(np.int64)
    if ((counts == 0) | (padded[offsets[1:] - 1] - firsts + 1 == counts)).all():  # each state has one run of actions
        runs = Lists(firsts, np.arange(n_actions, dtype=np.int32))
        return Pairs(offsets, rewards, runs, Lists(table.starts + firsts, table.values), rows, n_actions, table)
    afterstates = own._replace(values=table.values[table.starts.repeat(counts) + actions])
    return Pairs(offsets, rewards, own, afterstates, rows, n_actions, table)


@kernel
def _unroll(offsets: np.ndarray, starts: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for state in range(len(starts)):
        first = offsets[state]
        start = starts[state]
        for k in range(offsets[state + 1] - first):
            out[uint64(first + k)] = values[uint64(start + k)]


@kernel
def _find(
    offsets: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    places: np.ndarray,
) -> None:
    for i in range(len(states)):
        start = starts[states[i]]
        low = 0
        high = offsets[states[i] + 1] - offsets[states[i]]
        places[i] = -1
        while low < high:
            middle = (low + high) // 2
            if values[start + middle] == actions[i]:
                places[i] = offsets[states[i]] + middle
            if values[start + middle] < actions[i]:
                low = middle + 1
            else:
                high = middle


@kernel
def _count_kept(offsets: np.ndarray, kept: np.ndarray, counts: np.ndarray, skipped: np.ndarray) -> bool:
    """Count each state's kept pairs, and those before the first of them. Gives whether they always form one run."""
    are_runs = True
    for state in range(len(counts)):
        first = offsets[state]
        count = 0
        for k in range(uint64(first), uint64(offsets[state + 1])):
            count += kept[k]
        while count and not kept[first]:
            first += 1
        in_run = 0
        for k in range(uint64(first), uint64(first + count)):
            in_run += kept[k]
        counts[state] = count
        skipped[state] = first - offsets[state]
        are_runs &= in_run == count
    return are_runs
