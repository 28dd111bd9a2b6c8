"""The counts and sums in each row's record, and the points of its curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastq.compiler import Lanes, Mask, Number, branching, cast, minimum, where
from fastq.compiler.arrays import Flat
from fastq.compiler.masks import Variable, Variables, active_lanes, any_active, by_lane
from fastq.compiler.values import across, either
from fastq.model.world_rules import NO_LIMIT
from fastq.simulate.records import full_name, names_for
from fastq.simulate.sampler import Sampler

UNSTARTED = -1  # in place of a state
SUBOPTIMAL, OPTIMAL, NO_CHOICE = range(3)  # what optimal_action makes of a pair; in the last, all of its state's tie


class Trajectory(NamedTuple):
    """One entry for each step. States are the true ones; `observations` is what the agent saw of `states`.

    A world's states are their numbers. If it has `observe`, each is a row of the numbers in its nest. In a game,
    `actions`, `rewards` and `observations` have a column for each player, and the action is -1 where it has no turn.
    """

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    observations: np.ndarray


class Transition(NamedTuple):
    """A step of a world, which is now in the next state. The sequences have an entry for each player."""

    state: Sequence[Lanes]  # see `Sampler.true_state`
    seen: Sequence[Lanes]
    actions: Sequence[Lanes]
    rewards: Sequence[Lanes]
    terminated: Mask
    truncated: Mask


class RecorderArrays(NamedTuple):
    fields: tuple[str, ...]  # of a point
    by_episodes: bool
    history: Flat  # float64 [agents, n_points, fields]
    n_points: np.int64
    window_ends: Flat
    last_point: np.int64  # agents pause once they have this many
    longest_episode: np.int64  # an agent pauses once its episode has this many steps
    stable_steps: np.int64 | None  # an agent stops once its policy has not changed for this many
    verdicts: Flat | None  # for each pair
    counted: tuple[tuple[Flat, Flat], ...]  # for each curve of visits, its state and its action in each model
    trajectory: Trajectory | None


class Recorder:
    """For the rows in the lanes. `players` holds each player's view of the record."""

    def __init__(
        self, arrays: RecorderArrays, row: Number, players: Sequence[Variables], settings: Variables, world: Sampler
    ) -> None:
        self.arrays = arrays
        self.row = row
        self.players = players
        self.me = players[0]
        self.world = world
        self.last_step = settings["last step"]
        self.counted = [(states[world.model], actions[world.model]) for states, actions in arrays.counted]
        self.window_end = Variable(self._window_end(), np.int64)

    def _window_end(self) -> Lanes:
        return self.me.origin + self.arrays.window_ends[self.me.point]

    def _next_pause(self) -> Lanes:
        pause = minimum(self.last_step, self.me.began + self.arrays.longest_episode)
        if self.arrays.stable_steps is None:
            return pause
        return minimum(pause, self.me.changed_at + self.arrays.stable_steps)

    def is_done(self) -> Lanes:
        return (self.me.point >= self.arrays.last_point) | (self.me.t >= self._next_pause())

    def steps_to_next_stop(self) -> Lanes:
        stop = self._next_pause() if self.arrays.by_episodes else minimum(self._next_pause(), self.window_end.get())
        return across(minimum, where(active_lanes(), stop - self.me.t, NO_LIMIT))

    def count(self, step: Transition) -> None:
        if self.arrays.trajectory:
            self._write_step(self.arrays.trajectory, step)
        has_ended = either(step.terminated, step.truncated)
        for me, seen, action, reward in zip(self.players, step.seen, step.actions, step.rewards, strict=True):
            self._count_pair(me, seen if self.world.has_hidden_state else step.state[0], action)
            me.total += reward
            # A window has sums of its own, as a difference of two totals would lose small rewards after large ones.
            open_reward = me.open_reward + reward
            me.closed_reward = where(has_ended, me.closed_reward + open_reward, me.closed_reward)
            me.open_reward = where(has_ended, 0.0, open_reward)
        me = self.me
        me.t += 1
        me.cutoffs = where(step.truncated, me.cutoffs + 1, me.cutoffs)
        me.episodes = where(has_ended, me.episodes + 1, me.episodes)
        me.began = where(has_ended, me.t, me.began)

    def _count_pair(self, me: Variables, state: Lanes, action: Lanes) -> None:
        if self.arrays.verdicts is not None:
            verdict = self.arrays.verdicts[self.world.pair(state, action)]
            me.judged += verdict != NO_CHOICE
            me.optimal += verdict == OPTIMAL
        for i, (counted_state, counted_action) in enumerate(self.counted):
            me[f"visits {i}"] += (state == counted_state) & (action == counted_action)

    def _write_step(self, trajectory: Trajectory, step: Transition) -> None:
        after = self.world.true_state()
        columns = step.state, step.actions, step.rewards, after, [step.terminated], [step.truncated], step.seen
        for column, values in zip(trajectory, columns, strict=True):
            for place, value in enumerate(values):  # type: ignore[var-annotated,arg-type]
                column[self.me.t * len(values) + place] = value  # type: ignore[arg-type]

    @branching
    def record(self) -> Mask:
        """Add a point to the history of each agent whose window has ended. Says whether it was the last for any."""
        me = self.me
        is_due = active_lanes((me.episodes if self.arrays.by_episodes else me.t) >= self.window_end.get())
        if not any_active(is_due):
            return False
        if is_due:
            self.write_point()
            self._begin_window()
        return any_active(me.point >= self.arrays.last_point)

    def write_point(self) -> None:
        arrays = self.arrays
        values = {"lengths": self.me.began - self.me.dropped_steps}
        for player, me in enumerate(self.players):
            own = {name: me[name] for name in names_for(player, arrays.fields) if name in me.variables}
            own["window_reward"] = me.dropped_reward + me.closed_reward + me.open_reward
            own["window_returns"] = me.carried_reward + me.closed_reward  # means nothing if no episode ended
            values |= {full_name(player, name): value for name, value in own.items()}
        first = (cast(self.row, np.int64) * cast(arrays.n_points, np.int64) + self.me.point) * len(arrays.fields)

        def write() -> None:
            for i, name in enumerate(arrays.fields):
                if name in values:
                    arrays.history[first + i] = values[name]

        by_lane(write)

    def _begin_window(self) -> None:
        for me in self.players:
            me.carried_reward = where(me.episodes > me.earlier_episodes, 0, me.carried_reward) + me.open_reward
            for name in "open_reward", "closed_reward", "dropped_reward", *(x for x in me.variables if x[:4] == "log "):
                me[name] = 0
        self.me.earlier_episodes = self.me.episodes
        self.me.point += 1
        self.window_end.set(self._window_end())
