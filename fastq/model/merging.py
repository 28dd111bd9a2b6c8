"""The kernel that lists outcomes. Each lane follows the paths of one pair, and merges them in a hash table."""

from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, Number, branching, cast, where
from fastq.compiler.arrays import Flat
from fastq.compiler.enumerating import Paths
from fastq.compiler.enumerating_rng import EnumeratingRng
from fastq.compiler.groups import in_each_lane, lane_count, lane_numbers, load_lanes, store_lanes
from fastq.compiler.masks import any_active, by_lane, with_idle_lanes
from fastq.compiler.values import any_lane, bitcast, either, spread, within
from fastq.model.world_rules import State, WorldRules

OUTCOMES_A_CALL = 2**17
ENDED = -1  # in place of a successor


class _Outcomes(NamedTuple):
    successors: Flat
    chances: Flat
    rewards: Flat

    @classmethod
    def new(cls, size: int) -> "_Outcomes":
        return cls(np.empty(size, np.int32), np.empty(size), np.empty(size))


class MergeArguments(NamedTuple):
    pairs: Flat  # s*A + a, filling whole groups of lanes
    keeps_rewards: Number  # 1 if outcomes that pay differently stay apart
    must_be_allowed: Number
    room: Number  # for each lane's outcomes, a power of two
    slots: Flat  # each lane's hash table, of twice that size. It holds places in `found`, plus the group's offset
    found: _Outcomes  # with the lanes side by side
    lost: Flat  # what rounding has taken from each of its chances
    rows: _Outcomes
    lengths: Flat  # for each pair; 0 if it is forbidden
    mean_rewards: Flat
    path_counts: Flat
    done: Flat  # groups, and outcomes in `rows`

    @classmethod
    def new(
        cls, pairs: np.ndarray, keeps_rewards: bool, must_be_allowed: bool, room: int, width: int
    ) -> "MergeArguments":
        size = room * width
        return cls(
            pairs,
            cast(keeps_rewards, np.int64),
            cast(must_be_allowed, np.int64),
            cast(room, np.int64),
            np.full(2 * size, -1),
            _Outcomes.new(size),
            np.empty(size),
            _Outcomes.new(OUTCOMES_A_CALL + size),
            np.empty(len(pairs), np.int64),
            np.empty(len(pairs)),
            np.empty(len(pairs), np.int32),
            np.zeros(2, np.int64),
        )


@branching
def list_groups(rules: WorldRules, paths: Paths, arguments: MergeArguments, first: Lanes, stop: Lanes) -> None:
    """It stops early when `rows` is full, or at a pair for which there is no room."""
    for group in range(first, stop):
        pairs = within(load_lanes(arguments.pairs, group * lane_count()), 0, _n_pairs(rules) - 1)
        state = rules.states.cell(pairs // rules.actions.size)
        action = pairs % rules.actions.size
        is_allowed = rules.allowed(state, action)
        if rules.forbids:
            rules.require_an_action(either(is_allowed, arguments.must_be_allowed == 0), state)
        merged = _Merged(rules, paths, arguments, group)
        if any_active(is_allowed):
            with_idle_lanes(is_allowed, merged.follow_paths, state, action)
        if any_lane(merged.count.get() > arguments.room):
            return
        merged.write_rows()
        if arguments.done[1] > OUTCOMES_A_CALL:
            return


def _n_pairs(rules: WorldRules) -> int:
    return rules.states.size * rules.actions.size


def _two_sum(total: Number, term: Number) -> tuple[Lanes, Lanes]:
    """The rounded sum, and what it has lost (Knuth). A million paths may add to one chance."""
    rounded = total + term
    added = rounded - total
    return rounded, (total - (rounded - added)) + (term - added)  # type: ignore[return-value]


class _Merged:
    """The distinct outcomes of each lane's pair."""

    def __init__(self, rules: WorldRules, paths: Paths, arguments: MergeArguments, group: Number) -> None:
        self.rules = rules
        self.paths = paths
        self.arguments = arguments
        self.group = group
        self.offset = group * arguments.room  # so that what earlier groups left in the slots counts as empty
        self.count = in_each_lane(0, np.int64)
        self.mean_reward = in_each_lane(0.0, np.float64)
        self.lost_reward = in_each_lane(0.0, np.float64)

    def follow_paths(self, state: State, action: Lanes) -> None:
        self.paths.follow_each(lambda: self._add_path(state, action))

    def _add_path(self, state: State, action: Lanes) -> None:
        paths = self.paths
        after, (paid,), has_ended = self.rules.step(state, [action], EnumeratingRng(paths))
        successor = spread(where(has_ended, ENDED, self.rules.number(after)), lane_count(), np.int32)
        reward = spread(paid, lane_count(), np.float64)
        chance = paths.chance
        total, lost = _two_sum(self.mean_reward.get(), where(paths.live, chance * reward, 0.0))
        self.mean_reward.overwrite(total)
        self.lost_reward.overwrite(self.lost_reward.get() + lost)

        kept_reward = where(self.arguments.keeps_rewards == 1, reward + 0.0, 0.0)  # -0.0 becomes 0.0
        slot = _hashed(successor, kept_reward) & (2 * self.arguments.room - 1)
        lane = lane_numbers()
        by_lane(lambda: self._add(lane, slot, successor, kept_reward, chance), paths.live)

    @branching
    def _add(self, lane: Number, slot: Lanes, successor: Lanes, reward: Lanes, chance: Lanes) -> None:
        arguments = self.arguments
        found = arguments.found
        while True:
            entry = arguments.slots[slot * lane_count() + lane] - self.offset
            if entry < 0:
                break
            place = entry * lane_count() + lane
            if (found.successors[place] == successor) & (found.rewards[place] == reward):
                found.chances[place], lost = _two_sum(found.chances[place], chance)
                arguments.lost[place] += lost
                return
            slot = (slot + 1) & (2 * arguments.room - 1)
        entry = self.count.get()
        self.count.set(entry + 1)
        if entry < arguments.room:
            arguments.slots[slot * lane_count() + lane] = self.offset + entry
            place = entry * lane_count() + lane
            found.successors[place] = successor
            found.rewards[place] = reward
            found.chances[place] = chance
            arguments.lost[place] = 0.0

    def write_rows(self) -> None:
        arguments = self.arguments
        count = self.count.get()
        store_lanes(arguments.lengths, self.group * lane_count(), count)
        store_lanes(arguments.mean_rewards, self.group * lane_count(), self.mean_reward.get() + self.lost_reward.get())
        store_lanes(arguments.path_counts, self.group * lane_count(), where(count > 0, self.paths.count, 0))
        lane = lane_numbers()
        by_lane(lambda: self._write_row(lane, count))
        arguments.done[0] = self.group + 1

    @branching
    def _write_row(self, lane: Number, count: Lanes) -> None:
        arguments = self.arguments
        first = arguments.done[1]
        for entry in range(count):
            place = entry * lane_count() + lane
            arguments.rows.successors[first + entry] = arguments.found.successors[place]
            arguments.rows.rewards[first + entry] = arguments.found.rewards[place]
            arguments.rows.chances[first + entry] = arguments.found.chances[place] + arguments.lost[place]
        arguments.done[1] = first + count


def _hashed(successor: Lanes, reward: Lanes) -> Lanes:
    bits = bitcast(reward, np.uint64)
    word = (cast(bits >> 32, np.uint32) + cast(bits, np.uint32)) * 0x85EBCA6B
    word = ((word ^ word >> 15) + cast(successor, np.uint32)) * 0x9E3779B1
    return cast(word ^ word >> 16, np.int64)
