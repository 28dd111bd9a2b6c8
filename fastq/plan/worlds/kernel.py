"""The Bellman backup of a world, with a state in each lane. One kernel serves every criterion, and compiles once."""

import math
from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, Mask, Number, branching, cast, maximum, minimum, where
from fastq.compiler.arrays import Flat
from fastq.compiler.enumerating import Paths
from fastq.compiler.enumerating_rng import EnumeratingRng
from fastq.compiler.errors import unchecked
from fastq.compiler.groups import in_each_lane, lane_count, lane_numbers, load_lanes, store_lanes, when
from fastq.compiler.masks import Variable, active_lanes, any_active, with_idle_lanes
from fastq.compiler.values import across, both, either, negation, spread, within
from fastq.model.world_rules import State, WorldRules

# How actions are chosen.
BEST = 0
GIVEN = 1  # in `policy`
MIXED = 2  # by `chances`


class Backup(NamedTuple):
    """A path is worth r + bonus + gamma·v(s′), where the state after an ending is worth `ending`."""

    gamma: Number
    counts_rewards: Number = 1.0  # or 0, to leave r out
    bonus: Number = 0.0
    ending: Number = 0.0
    inertia: Number = 0.0  # the share of its old value that each state keeps


class Arguments(NamedTuple):
    """Arrays by state fill whole groups of lanes, in which the spare lanes repeat the last state."""

    first_group: Number
    choosing: Number
    backup: Backup
    v: Flat
    after: Flat
    policy: Flat
    chances: Flat  # [S, A]
    tie_tolerance: Number
    q: Flat  # [group, action, lane]; NaN where forbidden
    q_stride: Number  # A to keep each group's, or 0 to keep only the last one's
    wake_at: Flat  # float32 [group, action]: the drift below which the action is best in none of the group's states
    drift: Number  # NaN if no action is to be passed over
    surveys: Number  # 1 to fill in the whole of the report
    report: Flat


class Report(NamedTuple):
    """What one call has seen: maxima, but for the `SUMS`. Only the first six are found outside a survey."""

    fall: float  # of v − Tv
    rise: float
    depth: float  # of −Tv
    height: float  # of Tv
    tie_loss: float  # what a choice among tied actions gives up
    runs: float  # of the step, each for a whole group of lanes
    paths: float  # of all pairs
    most_paths: float  # of a pair
    most_draws: float
    largest_reward: float  # in size
    gross_reward: float  # a pair's mean of abs(r)
    can_end: float


SUMS = "runs", "paths"


class _Tally:
    def __init__(self) -> None:
        signed = "fall", "rise", "depth", "height"
        self._totals = {x: in_each_lane(-math.inf if x in signed else 0.0, np.float64) for x in Report._fields}
        self._totals["runs"] = Variable(0, np.int64)

    def note(self, name: str, value: Number, among: Mask = True) -> None:
        total = self._totals[name]
        value = cast(value, total.dtype)
        combined = total.get() + value if name in SUMS else maximum(value, total.get())
        total.overwrite(where(among, combined, total.get()))

    def write(self, report: Flat) -> None:
        for place, name in enumerate(Report._fields):
            report[place] = across(Lanes.__add__ if name in SUMS else maximum, self._totals[name].get())


@branching
def back_up(rules: WorldRules, paths: Paths, arguments: Arguments, first: Lanes, stop: Lanes) -> None:
    tally = _Tally()
    n_actions = rules.actions.size
    for index in range(first, stop):
        group = _Group(rules, paths, arguments, tally, index)
        for action in range(where(arguments.choosing == GIVEN, 1, n_actions)):
            if group.is_awake(action):
                group.try_action(action)
        rules.require_an_action(either(group.has_an_action.get() != 0, arguments.choosing != BEST), group.state)
        if arguments.choosing == BEST:
            for countdown in range(spread(n_actions, 1)):
                if group.is_awake(n_actions - 1 - countdown):
                    group.review_action(n_actions - 1 - countdown)
            store_lanes(arguments.policy, group.start, group.choice.get())
        group.finish()
    tally.write(arguments.report)


class _Group:
    """As many consecutive states as there are lanes."""

    def __init__(self, rules: WorldRules, paths: Paths, arguments: Arguments, tally: _Tally, index: Number) -> None:
        self.rules = rules
        self.paths = paths
        self.arguments = arguments
        self.tally = tally
        self.index = index
        self.number = within(arguments.first_group + index, 0, (rules.states.size - 1) // lane_count())
        self.start = self.number * lane_count()
        self.states = minimum(self.start + lane_numbers(), rules.states.size - 1)
        self.state: State = rules.states.cell(self.states)
        self.given = within(load_lanes(arguments.policy, self.start), 0, rules.actions.size - 1)
        self.before = load_lanes(arguments.v, self.start)
        self.value = in_each_lane(where(arguments.choosing == MIXED, 0.0, -math.inf), np.float64)
        self.choice = in_each_lane(0, np.int32)
        self.loss = in_each_lane(0.0, np.float64)
        self.has_an_action = in_each_lane(0, np.int32)
        # Sums over one pair's paths.
        self.mass = in_each_lane(0.0, np.float64)
        self.reward = in_each_lane(0.0, np.float64)
        self.gross_reward = in_each_lane(0.0, np.float64)
        self.future = in_each_lane(0.0, np.float64)

    def _prunes(self) -> Mask:
        return self.arguments.drift == self.arguments.drift

    def _wake_place(self, action: Number) -> Lanes:
        return where(self._prunes(), self.number * self.rules.actions.size + action, 0)

    def is_awake(self, action: Number) -> Mask:
        return negation(self.arguments.drift < self.arguments.wake_at[self._wake_place(action)])

    def _q_place(self, action: Number) -> Number:
        return (self.index * self.arguments.q_stride + action) * lane_count()

    @branching
    def try_action(self, turn: Number) -> None:
        arguments = self.arguments
        action = where(arguments.choosing == GIVEN, self.given, turn)
        is_allowed = self.rules.allowed(self.state, action)
        share = spread(1.0, lane_count(), np.float64)
        if arguments.choosing == MIXED:
            share = arguments.chances[self.states * self.rules.actions.size + turn]
        is_taken = both(is_allowed, share > 0)
        q = spread(math.nan, lane_count(), np.float64)
        if any_active(is_taken):
            with_idle_lanes(is_taken, self._follow_paths, action)
            q = where(is_taken, self._action_value(), math.nan)
        store_lanes(arguments.q, self._q_place(turn), q)
        value = self.value.get()
        mixed = where(share > 0, value + where(is_allowed, share * q, -math.inf), value)
        self.value.overwrite(where(arguments.choosing == MIXED, mixed, maximum(q, value)))
        self.has_an_action.overwrite(where(is_allowed, 1, self.has_an_action.get()))

    def _follow_paths(self, action: Number) -> None:
        """The step is compiled twice. After a survey, no check can fail."""
        for total in self.mass, self.reward, self.gross_reward, self.future:
            total.overwrite(0.0)
        is_survey = self.arguments.surveys != 0
        when(is_survey, lambda: self._survey_paths(action))
        with unchecked():
            when(negation(is_survey), lambda: self.paths.follow_each(lambda: self._add_path(action)))

    def _survey_paths(self, action: Number) -> None:
        paths = self.paths

        def survey_path() -> None:
            reward, has_ended = self._add_path(action)
            self._add(self.gross_reward, abs(reward))
            self.tally.note("largest_reward", abs(reward), active_lanes(paths.live))
            self.tally.note("can_end", has_ended, active_lanes(paths.live))
            self.tally.note("most_draws", paths.depth)

        paths.follow_each(survey_path)
        self.tally.note("paths", paths.count, active_lanes())
        self.tally.note("most_paths", paths.count, active_lanes())
        self.tally.note("gross_reward", self.gross_reward.get(), active_lanes())

    def _add_path(self, action: Number) -> tuple[Lanes, Mask]:
        backup = self.arguments.backup
        after, (paid,), has_ended = self.rules.step(self.state, [action], EnumeratingRng(self.paths))
        reward = cast(paid, np.float64)

        def add_future() -> None:
            self._add(self.future, where(has_ended, backup.ending, self.arguments.v[self.rules.number(after)]))

        self._add(self.mass, 1.0)
        self.tally.note("runs", 1)
        when(backup.counts_rewards != 0, lambda: self._add(self.reward, reward))
        when(backup.gamma != 0, add_future)
        return reward, has_ended

    def _add(self, total: Variable, term: Number) -> None:
        total.overwrite(where(self.paths.live, total.get() + self.paths.chance * term, total.get()))

    def _action_value(self) -> Lanes:
        """Dividing by the mass shares out that of the paths that were left out."""
        backup = self.arguments.backup
        return (self.reward.get() + backup.gamma * self.future.get()) / self.mass.get() + backup.bonus

    @branching
    def review_action(self, action: Number) -> None:
        """Called from the last action to the first, so that the lowest of those that tie is chosen."""
        arguments = self.arguments
        q = load_lanes(arguments.q, self._q_place(action))
        best = self.value.get()
        margin = arguments.tie_tolerance * (abs(best) + where(self.before > -math.inf, abs(self.before), 0.0))
        is_tied = q >= best - margin
        self.choice.overwrite(where(is_tied, action, self.choice.get()))
        self.loss.overwrite(where(is_tied, where(q < best, best - q, 0.0), self.loss.get()))
        if self._prunes():
            least_deficit = across(minimum, where(q == q, best - q, math.inf))
            wake_at = minimum(arguments.drift + least_deficit, 1e38) * (1 - 2.0**-22) - 1e-37  # rounds down as float32
            arguments.wake_at[self._wake_place(action)] = wake_at

    def finish(self) -> None:
        inertia = self.arguments.backup.inertia
        value = self.value.get()
        value = where(inertia == 0, value, value + inertia * (self.before - value))
        store_lanes(self.arguments.after, self.start, value)
        self.tally.note("fall", self.before - value)
        self.tally.note("rise", value - self.before)
        self.tally.note("depth", -value)
        self.tally.note("height", value)
        self.tally.note("tie_loss", self.loss.get())
