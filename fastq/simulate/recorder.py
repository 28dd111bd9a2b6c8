"""Each agent's record, and the points of its curves."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastq.agents.step import Outcome
from fastq.compiler import Lanes, Mask, Number, branching, cast, minimum, where
from fastq.compiler.arrays import Flat
from fastq.compiler.masks import Variable, Variables, active_lanes, any_active, by_lane
from fastq.compiler.values import across
from fastq.simulate.sampled_mdp import NO_LIMIT

UNSTARTED = -1  # in place of a state
SUBOPTIMAL, OPTIMAL, NO_CHOICE = range(3)  # what optimal_action makes of a pair; in the last, all of its state's tie

# The fields that every agent's record has, with their types in a kernel.
STATE = {
    "t": "int64",  # steps so far
    "total": "float64",  # reward so far; NaN once the agent has diverged
    "episodes": "int64",  # that have ended
    "cutoffs": "int64",  # of those, by the time limit
    "began": "int64",  # `t` when this episode began
    "dropped_steps": "int64",  # in episodes that a change of world left unfinished
    "earlier_episodes": "int64",  # `episodes` when this window began
    "closed_reward": "float64",  # earned in this window, in episodes that have ended
    "open_reward": "float64",  # earned in this window, in this episode
    "dropped_reward": "float64",  # earned in this window, in episodes that a change of world left unfinished
    "carried_reward": "float64",  # earned before this window, in its first episode
    "state": "int32",
    "seen": "int32",  # its observation
    "next_action": "int32",  # of a rule that chooses a step ahead
    "point": "int32",  # the next one of its curves
    "origin": "int64",  # the step or episode from which the ends of windows are counted
    "changed_at": "int64",  # `t` when its policy last changed, if that is watched
    "gain": "float64",  # the optimal one in the last segment, if regret is recorded
    "head_start": "float64",  # each segment's optimal gain would have earned this + t · gain
}


def log_fields(names: Iterable[str]) -> list[str]:
    """Of the record and of the history, for the curves that a rule logs. Each is a sum over one window."""
    return [f"log {part} {name}" for name in names for part in ("sum", "count")]


class Trajectory(NamedTuple):
    """One entry for each step. States are the true ones; `observations` is what the agent saw of `states`."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    observations: np.ndarray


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
    counted: tuple[
        Flat, ...
    ]  # for each curve of visits, the place of its pair in each model, among all the models' pairs
    trajectory: Trajectory | None


class Recorder:
    """For the agents in the lanes."""

    def __init__(self, arrays: RecorderArrays, row: Number, me: Variables, last_step: Lanes, model: Number) -> None:
        self.arrays = arrays
        self.row = row
        self.me = me
        self.last_step = last_step
        self.counted = [cast(pairs[model], np.uint32) for pairs in arrays.counted]
        self.window_end = Variable(self._window_end(), np.int64)

    def _window_end(self) -> Lanes:
        return self.me.origin + self.arrays.window_ends[self.me.point]

    def _next_pause(self) -> Lanes:
        pause = minimum(self.last_step, self.me.began + self.arrays.longest_episode)
        return (
            pause if self.arrays.stable_steps is None else minimum(pause, self.me.changed_at + self.arrays.stable_steps)
        )

    def is_done(self) -> Lanes:
        return (self.me.point >= self.arrays.last_point) | (self.me.t >= self._next_pause())

    def steps_to_next_stop(self) -> Lanes:
        stop = self._next_pause() if self.arrays.by_episodes else minimum(self._next_pause(), self.window_end.get())
        return across(minimum, where(active_lanes(), stop - self.me.t, NO_LIMIT))

    @branching
    def count(self, state: Lanes, seen: Lanes, action: Lanes, pair: Lanes, outcome: Outcome) -> None:
        """`pair` is the place of the state and action among all the models' pairs."""
        me, arrays = self.me, self.arrays
        if arrays.trajectory:
            values = state, action, outcome.reward, outcome.next_state, outcome.terminated, outcome.truncated, seen
            _write_step(arrays.trajectory, me.t, values)
        if arrays.verdicts is not None:
            me.judged += arrays.verdicts[pair] != NO_CHOICE
            me.optimal += arrays.verdicts[pair] == OPTIMAL
        for i in range(len(self.counted)):
            me[f"visits {i}"] += pair == self.counted[i]
        me.t += 1
        me.total += outcome.reward
        # A window has sums of its own, as a difference of two totals would lose small rewards after large ones.
        me.open_reward += outcome.reward
        if outcome.truncated:
            me.cutoffs += 1
        if outcome.terminated | outcome.truncated:
            me.episodes += 1
            me.began = me.t
            me.closed_reward += me.open_reward
            me.open_reward = 0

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
        me, arrays = self.me, self.arrays
        values = {name: me[name] for name in arrays.fields if name in me.variables}
        values["window_reward"] = me.dropped_reward + me.closed_reward + me.open_reward
        values["window_returns"] = me.carried_reward + me.closed_reward  # means nothing if no episode ended
        values["lengths"] = me.began - me.dropped_steps
        first = (cast(self.row, np.int64) * cast(arrays.n_points, np.int64) + me.point) * len(arrays.fields)

        def write() -> None:
            for i, name in enumerate(arrays.fields):
                if name in values:
                    arrays.history[first + i] = values[name]

        by_lane(write)

    def _begin_window(self) -> None:
        me = self.me
        me.carried_reward = where(me.episodes > me.earlier_episodes, 0, me.carried_reward) + me.open_reward
        me.earlier_episodes = me.episodes
        for name in "open_reward", "closed_reward", "dropped_reward", *(x for x in me.variables if x[:4] == "log "):
            me[name] = 0
        me.point += 1
        self.window_end.set(self._window_end())


def _write_step(trajectory: Trajectory, t: Lanes, values: tuple[Lanes, ...]) -> None:
    for column, value in zip(trajectory, values, strict=True):
        column[t] = value
