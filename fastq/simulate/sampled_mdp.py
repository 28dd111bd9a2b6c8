"""Models that are given as arrays: packed for sampling, and the draws that a kernel makes from them."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastq.compiler import Lanes, Mask, Number, cast, where
from fastq.compiler.arrays import Flat
from fastq.compiler.masks import Variables
from fastq.compiler.streams import PURPOSES, WORDS, Stream
from fastq.model import MDP
from fastq.model.forms import CacheKey
from fastq.model.shared_rows import as_sparse
from fastq.simulate.alias import AliasTables, build_tables, draw, join_tables
from fastq.simulate.sampler import Packed, Sampler

MAX_STATES = 2**28  # so that a packed successor fits in an int32


class MDPArrays(NamedTuple):
    """One model, or several end to end, as a kernel takes them."""

    n_states: np.int32
    n_actions: int
    outcomes: AliasTables  # of packed successors: 2 s' + ends the episode
    starts: AliasTables
    observations: AliasTables | None
    rewards: np.ndarray | None  # by pair, unless they go by outcome
    few_rewards: (
        np.ndarray | None
    )  # four; then a successor is 8 s' + 2 · the reward's place + ends, which spares a load
    noise: np.ndarray | None
    several: bool = False
    # By pair, the row of `outcomes`, where pairs share rows. Then a reward by outcome is paid on top of the pair's.
    afterstates: np.ndarray | None = None

    def draws_for(self, purpose: str) -> bool:
        """Whether the world uses this random stream."""
        if purpose == "noise":
            return self.noise is not None
        tables = {"outcome": self.outcomes, "start": self.starts, "observation": self.observations}.get(purpose)
        return tables is not None and tables.kind != "sure"

    @property
    def has_rare_outcomes(self) -> bool:
        return any(x is not None and x.remainders is not None for x in (self.outcomes, self.starts, self.observations))


_PACKED: WeakKeyDictionary[CacheKey, dict[bool, Packed]] = WeakKeyDictionary()  # for as long as each model lives


def pack_mdps(models: Sequence[MDP]) -> Packed:
    """Models of one shape."""
    parts = packed_apart(models)
    if len(parts) == 1:
        return parts[0]
    arrays = _join([part.arrays for part in parts])
    largest = max(part.largest_reward for part in parts)
    return Packed(arrays, SampledMDP, all(part.can_end for part in parts), largest)


def packed_apart(models: Sequence[MDP]) -> list[Packed]:
    alone = len(models) == 1
    for mdp in models:
        if alone not in _PACKED.setdefault(mdp.cache_key, {}):
            _PACKED[mdp.cache_key][alone] = _pack(mdp, alone)
    return [_PACKED[mdp.cache_key][alone] for mdp in models]


def needless_words(models: Sequence[MDP]) -> np.ndarray:
    """For each of several models, the words of the streams that it would not draw from by itself: bool [N, WORDS]."""
    needless = [[False, *(not x.arrays.draws_for(name) for name in PURPOSES[1:])] for x in packed_apart(models)]
    return np.repeat(needless, WORDS // len(PURPOSES), axis=1)


def _pack(mdp: MDP, alone: bool) -> Packed:
    if mdp.n_states > MAX_STATES:
        raise ValueError(f"a simulated model may have at most {MAX_STATES:,} states, and this one has {mdp.n_states:,}")
    live = (mdp.allowed & ~mdp.terminal[:, None]).ravel()
    shares_rows = mdp.lists_pairs and mdp.pairs.table is not None
    steps = _by_afterstate(mdp, live) if shares_rows else _by_pair(mdp.with_terminal_values_as_rewards(), live, alone)
    noise = None if mdp.reward_std is None else mdp.reward_std.flatten()
    arrays = MDPArrays(
        n_states=np.int32(mdp.n_states),
        n_actions=mdp.n_actions,
        outcomes=steps.outcomes,
        starts=pack_starts(mdp.start, mdp.terminal),
        observations=_pack_observations(mdp.observations),
        rewards=steps.rewards,
        few_rewards=steps.few_rewards,
        noise=noise,
        afterstates=steps.afterstates,
    )
    largest = steps.largest_reward + float(0 if noise is None else 7 * noise.max())
    return Packed(arrays, SampledMDP, mdp.time_limit is not None or steps.can_end, largest)


class _Steps(NamedTuple):
    outcomes: AliasTables
    can_end: bool
    largest_reward: float
    rewards: np.ndarray | None = None
    few_rewards: np.ndarray | None = None
    afterstates: np.ndarray | None = None


def _by_pair(mdp: MDP, live: np.ndarray, alone: bool) -> _Steps:
    sparse = mdp.sparse_storage()
    by_pair = np.where(live, mdp.rewards.ravel(), 0)
    ends = mdp.terminal[sparse.next_states]
    if sparse.terminated is not None:
        ends |= sparse.terminated
    paid = by_pair if sparse.rewards is None else sparse.rewards
    few = _few_values(paid) if alone else None
    if few is None:
        outcomes = build_tables(
            sparse.offsets, sparse.probabilities, 2 * sparse.next_states + ends, live, sparse.rewards
        )
    else:
        places = np.searchsorted(few, paid).astype(np.uint8)
        places = places.repeat(np.diff(sparse.offsets)) if sparse.rewards is None else places
        outcomes = build_tables(
            sparse.offsets, sparse.probabilities, 8 * sparse.next_states + (2 * places + ends), live
        )
    rewards = by_pair if few is None and sparse.rewards is None else None
    return _Steps(outcomes, bool(ends.any()), float(np.abs(paid).max(initial=0)), rewards, few)


def _by_afterstate(mdp: MDP, live: np.ndarray) -> _Steps:
    pairs = mdp.pairs
    rows = as_sparse(pairs.rows)
    afterstates = pairs.spread(pairs.all_of(pairs.afterstates), 0, "the afterstates").ravel()
    is_used = np.zeros(len(rows.offsets) - 1, bool)
    is_used[afterstates[live]] = True
    ends = mdp.terminal[rows.next_states]
    on_entry = None if mdp.terminal_values is None else mdp.gamma * mdp.terminal_values[rows.next_states]
    outcomes = build_tables(rows.offsets, rows.probabilities, 2 * rows.next_states + ends, is_used, on_entry)
    rewards = np.where(live, mdp.rewards.ravel(), 0)
    largest = np.abs(rewards).max() + (0 if on_entry is None else np.abs(on_entry).max(initial=0))
    can_end = (ends & is_used.repeat(np.diff(rows.offsets))).any()
    return _Steps(outcomes, bool(can_end), float(largest), rewards, afterstates=afterstates)


def _few_values(values: np.ndarray) -> np.ndarray | None:
    """Four sorted numbers among which are all of `values`, if four will do."""
    found: list[float] = []
    while len(values) and len(found) < 4:
        found.append(values[0])
        values = values[values != values[0]]
    return None if len(values) else np.sort(np.resize(found, 4))


def pack_starts(start: np.ndarray, terminal: np.ndarray) -> AliasTables:
    """An episode that would begin in a terminal state has no steps, so it is passed over."""
    firsts = np.flatnonzero((start > 0) & ~terminal).astype(np.int32)
    if not len(firsts):
        raise ValueError("every episode would begin in a terminal state, so there is nothing to do; set start=")
    chances = start[firsts] / start[firsts].sum()
    return build_tables(np.array([0, len(firsts)]), chances, firsts, np.ones(1, bool))


def _pack_observations(seen: np.ndarray | None) -> AliasTables | None:
    if seen is None:
        return None
    every_row = np.ones(len(seen), bool)
    if seen.ndim == 1:
        return build_tables(np.arange(len(seen) + 1), np.ones(len(seen)), seen, every_row)
    offsets = np.append(0, np.count_nonzero(seen, axis=1).cumsum())
    possible = np.nonzero(seen)
    return build_tables(offsets, seen[possible], possible[1].astype(np.int32), every_row)


def _join(parts: list[MDPArrays]) -> MDPArrays:
    first = parts[0]
    noise = None
    if any(part.noise is not None for part in parts):
        quiet = np.zeros(first.n_states * first.n_actions)
        noise = np.concatenate([quiet if part.noise is None else part.noise for part in parts])
    joined = first._replace(
        starts=join_tables([part.starts for part in parts]),
        observations=first.observations and join_tables([part.observations for part in parts if part.observations]),
        noise=noise,
        several=True,
    )
    if any(part.afterstates is not None for part in parts):
        return _with_joined_afterstates(joined, parts)
    by_outcome = any(part.rewards is None for part in parts)
    return joined._replace(
        outcomes=join_tables([_paying_by_outcome(part) if by_outcome else part.outcomes for part in parts]),
        rewards=None if by_outcome else np.concatenate([part.rewards for part in parts]),
    )


def _with_joined_afterstates(joined: MDPArrays, parts: list[MDPArrays]) -> MDPArrays:
    """A model without afterstates gets one for each pair. Rewards of a kind that a model lacks are 0."""
    n_pairs = int(joined.n_states) * joined.n_actions
    tables = [part.outcomes for part in parts]
    if any(table.rewards is not None for table in tables):
        unpaid = (
            table._replace(rewards=np.zeros(table.n_slots * (1 if table.kind == "sure" else 2))) for table in tables
        )
        tables = [other if table.rewards is None else table for table, other in zip(tables, unpaid, strict=True)]
    firsts = np.cumsum([0, *(len(table.row_sizes()) for table in tables[:-1])])
    afterstates = [np.arange(n_pairs) if part.afterstates is None else part.afterstates for part in parts]
    return joined._replace(
        outcomes=join_tables(tables),
        rewards=np.concatenate([np.zeros(n_pairs) if part.rewards is None else part.rewards for part in parts]),
        afterstates=np.concatenate(
            [(x + first).astype(np.int32) for x, first in zip(afterstates, firsts, strict=True)]
        ),
    )


def _paying_by_outcome(part: MDPArrays) -> AliasTables:
    tables = part.outcomes
    if part.rewards is None:
        return tables
    return tables._replace(rewards=part.rewards.repeat(tables.row_sizes() * (1 if tables.kind == "sure" else 2)))


class SampledMDP(Sampler):
    def __init__(self, arrays: MDPArrays, streams: Flat, row: Number, me: Variables, model: Number) -> None:
        self.arrays = arrays
        self.me = me
        self.model: Lanes = cast(model if arrays.several else 0, np.uint32)
        self.streams = {name: Stream(streams, row, name) for name in PURPOSES[1:] if arrays.draws_for(name)}
        self.has_observations = arrays.observations is not None
        self.starts_at_once = arrays.starts.kind == "sure" and not self.has_observations and not arrays.several

    def _row(self, state: Lanes) -> Lanes:
        state = cast(state, np.uint32)
        return self.model * cast(self.arrays.n_states, np.uint32) + state if self.arrays.several else state

    def pair(self, state: Lanes, action: Number) -> Lanes:
        return self._row(state) * self.arrays.n_actions + cast(action, np.uint32)

    def step(self, actions: Sequence[Number]) -> tuple[Sequence[Lanes], Mask]:
        arrays = self.arrays
        pair = self.pair(self.me.state, actions[0])
        row = pair if arrays.afterstates is None else cast(arrays.afterstates[pair], np.uint32)
        successor, place = draw(arrays.outcomes, row, self.streams.get("outcome"))
        if (few := arrays.few_rewards) is not None:
            low, high = (where(successor & 2 != 0, few[i + 1], few[i]) for i in (0, 2))
            reward = where(successor & 4 != 0, high, low)
        else:
            reward = arrays.outcomes.rewards[place] if arrays.rewards is None else arrays.rewards[pair]  # type: ignore[index]
        if arrays.rewards is not None and arrays.outcomes.rewards is not None:
            reward = reward + arrays.outcomes.rewards[place]
        if arrays.noise is not None:
            reward = reward + arrays.noise[pair] * self.streams["noise"].normal()
        self.me.state = successor >> (1 if few is None else 3)
        return [reward], successor & 1 != 0

    def observe(self, player: int) -> Lanes:
        if self.arrays.observations is None:
            return self.me.state
        return draw(self.arrays.observations, self._row(self.me.state), self.streams.get("observation"))[0]

    def start(self) -> None:
        self.me.state = draw(self.arrays.starts, self.model, self.streams.get("start"))[0]
