"""A list of pairs as an ordinary model, for the solvers that follow a model's graph.

Each state's pairs fill its first columns, so there are only as many columns as one state has pairs. Where steps are
not discounted, extra states keep the model small: an afterstate becomes a state, and a state with very many pairs
first chooses a group of them.
"""

from enum import Enum, auto
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastq.model import MDP
from fastq.model.expansion import rectangular
from fastq.model.forms import CacheKey
from fastq.model.pairs import Lists, Pairs
from fastq.model.shared_rows import as_sparse
from fastq.model.storage import Sparse, offsets_of, ranges
from fastq.plan.pairs.problem import PairProblem
from fastq.runtime.memory import memory_limit

MODEST_WORK = 200_000  # outcomes, up to which a model is always written out
GROWTH = 4  # the factor by which writing a model out may enlarge it
BYTES_AN_OUTCOME = 100  # of the written-out model, with the copies that solvers make
LEAST_GROUP = 8  # pairs


class Extras(Enum):
    """Which states may be added."""

    NONE = auto()
    ANY = auto()  # for the total reward, where a step that pays nothing changes nothing
    EVEN = auto()  # for the average reward: every step of the original must become equally many


class Plain(NamedTuple):
    """The ordinary model, whose first states are the original ones."""

    mdp: MDP
    pairs: Pairs  # its own, with the original actions. A pair that chooses a group has -1 less that group's state
    n_states: int  # of the original
    steps: int  # that stand for one step of the original, unless ANY states were added

    def actions(self, columns: np.ndarray) -> np.ndarray:
        """Its policy as one of the original."""
        pairs = self.pairs
        actions = np.zeros(pairs.n_states, np.int64)
        states = np.flatnonzero(pairs.counts)
        actions[states] = pairs.at(pairs.actions, states, pairs.offsets[states] + columns[states])
        while len(choosing := np.flatnonzero(actions < 0)):  # each round goes down a level of groups
            actions[choosing] = actions[-1 - actions[choosing]]
        return actions[: self.n_states]

    def padded(self, v: np.ndarray | None) -> np.ndarray | None:
        return None if v is None else np.pad(v, (0, self.mdp.n_states - len(v)))


def written_size(pairs: Pairs) -> int:
    """What a sweep of the ordinary model would cost, in outcomes."""
    return pairs.count_outcomes() + pairs.n_states * int(pairs.counts.max()) // 2


def is_worth_writing_out(problem: PairProblem) -> bool:
    """Whether the model is small, or shares little and has no state with far more pairs than the rest."""
    return written_size(problem.pairs) <= max(MODEST_WORK, GROWTH * problem.work)


def is_small_written(mdp: MDP) -> bool:
    """Whether a row for every state and action costs a list of pairs little."""
    return mdp.n_states * mdp.n_actions <= MODEST_WORK and mdp.pairs.count_outcomes() <= MODEST_WORK


def fits_written(pairs: Pairs) -> bool:
    return BYTES_AN_OUTCOME * written_size(pairs) < memory_limit()


def plain_model(mdp: MDP, pairs: Pairs, extras: Extras = Extras.NONE) -> Plain:
    """The model with these of its `paying_pairs`."""
    n_states = mdp.n_states
    steps = 1
    if pairs.counts.max(where=mdp.terminal, initial=0) > 1:  # one pair does for a terminal state
        pairs = pairs.subset(~mdp.terminal.repeat(pairs.counts) | (pairs.all_positions() == 0))
    # An absorbing state that nothing leads to, such as a wall, must not seem reachable from an afterstate.
    may_split = extras == Extras.ANY or (extras == Extras.EVEN and not mdp.inferred_terminal.any())
    if may_split and pairs.count_outcomes() > MODEST_WORK + GROWTH * (len(pairs.rewards) + mdp.products.lengths.sum()):
        pairs = _split(pairs)
        steps = 2
    if extras != Extras.NONE and pairs.n_states * int(pairs.counts.max()) > MODEST_WORK + GROWTH * len(pairs.rewards):
        size = max(LEAST_GROUP, 2 * len(pairs.rewards) // pairs.n_states)
        while (
            pairs.counts[:n_states].max(where=~mdp.terminal, initial=0) > size
        ):  # which each round divides by the size
            is_live = np.pad(~mdp.terminal, (0, pairs.n_states - n_states))
            if extras == Extras.EVEN:
                pairs = _grouped(pairs, size, is_live)
                steps += 1
            else:
                pairs = _grouped(pairs, size, (pairs.counts > size) & is_live)

    counts = pairs.counts
    unpaid = pairs._replace(rows=pairs.rows._replace(rewards=None)) if isinstance(pairs.rows, Sparse) else pairs
    dynamics = rectangular(unpaid, pairs.all_positions(), max(int(counts.max()), 1))
    added = (0, pairs.n_states - n_states)
    names = mdp._given.get("state_names")
    if names is not None and added[1]:
        names = (*names, *(_Added(state) for state in range(n_states, pairs.n_states)))
    options = {
        "start": np.pad(mdp.start, added),
        "terminal": np.pad(mdp.terminal, added) | (counts == 0),
        "terminal_values": 0,
        "state_names": names,
        "time_limit": mdp.time_limit and steps * mdp.time_limit,
    }
    dynamics = dynamics._replace(inferred=np.pad(mdp.inferred_terminal, added))
    return Plain(MDP._build(dynamics, mdp.gamma, options), pairs, n_states, steps)


class _Added(NamedTuple):
    """The name of an added state."""

    added_state: int


_known: WeakKeyDictionary[CacheKey, dict[Extras, Plain]] = WeakKeyDictionary()


def plain_of(mdp: MDP, extras: Extras = Extras.NONE) -> Plain:
    """The whole model, which is kept for as long as it lives."""
    made = _known.setdefault(mdp.cache_key, {})
    if extras not in made:
        made[extras] = plain_model(mdp, mdp.paying_pairs, extras)
    plain = made[extras]
    return plain if plain.mdp.gamma == mdp.gamma else plain._replace(mdp=plain.mdp.replace(gamma=mdp.gamma))


def _with_moves(rows: Sparse, states: np.ndarray) -> Sparse:
    """The rows, and then one that leads surely to each of these states."""
    return Sparse(
        np.append(rows.offsets, rows.offsets[-1] + 1 + np.arange(len(states))),
        np.append(rows.next_states, states.astype(np.int32)),
        np.append(rows.probabilities, np.ones(len(states))),
        None,
        None if rows.terminated is None else np.pad(rows.terminated, (0, len(states))),
    )


def _pairs(
    counts: np.ndarray, rewards: np.ndarray, actions: np.ndarray, afterstates: np.ndarray, rows: Sparse
) -> Pairs:
    offsets = offsets_of(counts)
    lists = (Lists(offsets[:-1], values.astype(np.int32)) for values in (actions, afterstates))
    return Pairs(offsets, rewards, next(lists), next(lists), rows, int(counts.max()))


def _split(pairs: Pairs) -> Pairs:
    """Each pair moves to a state for its afterstate, whose one pair pays nothing and has the row."""
    rows = as_sparse(pairs.rows)
    is_sound = np.diff(rows.offsets) > 0
    n_rows = len(is_sound)
    sound = np.flatnonzero(is_sound)
    return _pairs(
        np.append(pairs.counts, is_sound),
        np.pad(pairs.rewards, (0, len(sound))),
        np.pad(pairs.all_of(pairs.actions), (0, len(sound))),
        np.append(n_rows + pairs.all_of(pairs.afterstates), sound),
        _with_moves(rows, pairs.n_states + np.arange(n_rows)),
    )


def _grouped(pairs: Pairs, size: int, is_hub: np.ndarray) -> Pairs:
    """Each of these states hands its pairs to added states, `size` to each, and chooses among those."""
    rows = as_sparse(pairs.rows)
    counts = pairs.counts
    n_groups = -(-counts[is_hub] // size)
    group_counts = np.minimum(counts[is_hub].repeat(n_groups) - size * ranges(np.zeros_like(n_groups), n_groups), size)
    groups = pairs.n_states + np.arange(len(group_counts))
    kept_counts = counts.copy()
    kept_counts[is_hub] = n_groups
    is_handed = is_hub.repeat(counts)
    is_choice = is_hub.repeat(kept_counts)

    def rearranged(values: np.ndarray, of_choices: np.ndarray | float) -> np.ndarray:
        kept = np.empty(len(is_choice), values.dtype)
        kept[is_choice] = of_choices
        kept[~is_choice] = values[~is_handed]
        return np.append(kept, values[is_handed])

    return _pairs(
        np.append(kept_counts, group_counts),
        rearranged(pairs.rewards, 0.0),
        rearranged(pairs.all_of(pairs.actions), -1 - groups),
        rearranged(pairs.all_of(pairs.afterstates), len(rows.offsets) - 1 + np.arange(len(groups))),
        _with_moves(rows, groups),
    )
