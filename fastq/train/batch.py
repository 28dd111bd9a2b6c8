"""One thread's share of a segment: some agents, from where they stood to where it ends, in slices of time."""

import time
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from fastq.agents.base import Agent
from fastq.compiler.errors import INTERRUPTED
from fastq.compiler.kernels import new_alarm
from fastq.compiler.streams import seed_streams
from fastq.model.world_rules import NO_LIMIT
from fastq.simulate.learner_spec import UNDECIDED, LearnerArrays
from fastq.simulate.loop import LONG_EPISODE, UNFINISHED, train_agents
from fastq.simulate.recorder import UNSTARTED, RecorderArrays, Trajectory
from fastq.simulate.records import full_name
from fastq.simulate.run import Arguments
from fastq.simulate.views import BY_PAIR
from fastq.train.episode_storage import EpisodeStorage
from fastq.train.learners import Learners
from fastq.train.learnt import Learnt
from fastq.train.observed import Observed
from fastq.train.population import Population, copy_into, history_field
from fastq.train.shared import Shared

SLICE_SECONDS = 0.03
REPORT_SECONDS = 0.25
LONGEST_EPISODE = 10**7  # where nothing else bounds a run


class Batch:
    """The `rows` of a job. `agents` is where their arrays go."""

    def __init__(self, shared: Shared, rows: slice, agents: Population) -> None:
        self.shared = shared
        self.players = shared.players
        self.job = shared.job
        self.segment = self.job.segments[-1]
        self.rows = rows
        self.agents = agents
        self.state = agents.state
        self.settings = [own[rows] for own in shared.settings]
        self.which_model = self.settings[0]["which model"]
        self.clock = "t" if self.segment.unit == "steps" else "episodes"
        self.episodes = EpisodeStorage(self.players, agents, shared.device)
        self.first_tables = self._first_tables() if shared.starts_alike else None
        if shared.before:
            self._take_over(shared.before.rows(rows))
        else:
            seeds = self.job.seeds[np.arange(rows.start, rows.stop) % len(self.job.seeds)]
            agents.streams[:] = seed_streams(seeds, len(self.players))
        if self.segment.new_world:
            self._enter_world()
        self.episodes.make_first_room()

        last_step = self.state["t"] + self.segment.steps if self.segment.steps else NO_LIMIT
        most = len(shared.trajectory.states) if shared.trajectory else NO_LIMIT
        self.settings[0]["last step"] = np.minimum(last_step, most)
        self.reported = self.state[self.clock].sum()
        self.reported_at = time.perf_counter()

    def _own(self, learners: Learners) -> Population:
        return self.agents.of_player(learners.job.player)

    def _take_over(self, before: Population) -> None:
        agents = self.agents
        n_points = before.history.shape[1]
        if any(x.shape != agents.memory[name].shape for name, x in before.memory.items() if name in agents.memory):
            self._for_each_agent(Learners.fill)  # the part by which a table has grown
        agents.state[:] = before.state
        agents.streams[:] = before.streams
        for name, array in before.memory.items():
            if name in agents.memory:
                copy_into(agents.memory[name], array)
            elif name in self.episodes.dtypes:
                agents.memory[name] = array
        for name in self.shared.fields:
            agents.history[name][:, :n_points] = history_field(self.job, before.history, name)
        if self.job.from_version_1:
            self._mark_diverged()
        if self.job.segments[-2].unit != self.segment.unit:
            agents.state["origin"] = agents.state[self.clock]
            agents.state["point"] = n_points

    def _mark_diverged(self) -> None:
        """Format version 1 did not. They have more values that are not finite than their model has forbidden pairs."""
        models = self.job.segments[-2].models
        forbidden = Observed.of(models).forbidden
        excused = (
            0 if forbidden is None else forbidden.sum((1, 2))[np.arange(self.rows.start, self.rows.stop) % len(models)]
        )
        self.state["total"][np.count_nonzero(~np.isfinite(self.agents.memory[BY_PAIR]), axis=(1, 2, 3)) > excused] = (
            np.nan
        )

    def _enter_world(self) -> None:
        state = self.state
        state["dropped_steps"] += state["t"] - state["began"]
        state["began"] = state["changed_at"] = state["t"]
        state["state"] = UNSTARTED
        for own in (self._own(learners).state for learners in self.players):
            own["dropped_reward"] += own["open_reward"]
            own["open_reward"] = 0
            own["carried_reward"][own["episodes"] == own["earlier_episodes"]] = 0
            own["next_action"] = UNDECIDED
        if not self.first_tables:
            self._for_each_agent(Learners.reopen if self.shared.before else Learners.fill)

    @property
    def _which_agent(self) -> np.ndarray:
        """Of each row, counted from the batch's first."""
        agents = np.arange(self.rows.start, self.rows.stop) // len(self.job.seeds)
        return agents - agents[0]

    def _first_tables(self) -> Population:
        """One row for each agent, filled as all its seeds start. Their records are given its scalars."""
        which = self._which_agent
        line_ups = self.job.line_ups[self.rows.start // len(self.job.seeds) :][: which[-1] + 1]
        memory = self.players.zeroed(len(line_ups))
        first = self.agents._replace(state=np.zeros(len(line_ups), self.state.dtype), memory=memory)
        for i, line_up in enumerate(line_ups):
            for learners, agent in zip(self.players, line_up, strict=True):
                learners.fill(first.of_player(learners.job.player).rows(slice(i, i + 1)), agent, slice(0, 1))
        self.state[:] = first.state[which]
        return first

    def _for_each_agent(self, work: Callable[[Learners, Population, Agent, slice], None]) -> None:
        """With its share of these rows, and their places among the seeds."""
        rows = self.rows
        n = len(self.job.seeds)
        for i in range(rows.start // n, (rows.stop - 1) // n + 1):
            first = max(rows.start, i * n)
            stop = min(rows.stop, (i + 1) * n)
            for learners, agent in zip(self.players, self.job.line_ups[i], strict=True):
                share = self._own(learners).rows(slice(first - rows.start, stop - rows.start))
                work(learners, share, agent, slice(first - i * n, stop - i * n))

    @cached_property
    def _tables(self) -> list[dict[str, np.ndarray]]:
        """Each player's arrays but those of its episode, flat and on the device, where they stay."""
        device = self.shared.device
        put = (
            partial(device.put_rows, which=self._which_agent) if self.first_tables else lambda x: device.put(x.ravel())
        )
        each = []
        for learners in self.players:
            own = (self.first_tables or self.agents).of_player(learners.job.player)
            tables = {name: own.memory[name] for name in learners.layout}
            tables |= learners.ranks(own, is_fresh=not self.shared.before)
            each.append({name: put(x.reshape(len(own.state), -1)) for name, x in tables.items()})
        return each

    def _learner_arrays(self, learners: Learners, tables: dict[str, np.ndarray]) -> LearnerArrays:
        device = self.shared.device
        arrays = learners.arrays(self._own(learners))
        episode = device.put({name: x for name, x in arrays.memory.items() if name not in tables})
        memory = dict(sorted((tables | episode).items()))
        if device.name == "cpu":
            return arrays._replace(memory=memory)  # type: ignore[arg-type]
        strides = {name: np.int64(len(x) // len(self.state)) for name, x in memory.items()}
        return arrays._replace(memory=memory, strides=strides)  # type: ignore[arg-type]

    @cached_property
    def _held(self) -> Arguments:
        """The kernel's arguments, on the device."""
        shared = self.shared
        job = self.job
        device = self.shared.device
        recorder = RecorderArrays(
            fields=shared.fields,
            by_episodes=self.segment.unit == "episodes",
            history=device.put(self.agents.history.view(float).reshape(-1)),
            n_points=np.int64(job.n_points),
            window_ends=shared.window_ends,
            last_point=np.int64(job.n_points),
            longest_episode=np.int64(min(self.episodes.room, NO_LIMIT if self.segment.steps else LONGEST_EPISODE + 1)),
            stable_steps=np.int64(job.until.steps) if job.until else None,
            verdicts=shared.verdicts,
            counted=shared.counted,
            trajectory=shared.trajectory and Trajectory(*(x.reshape(-1) for x in shared.trajectory)),
        )
        return Arguments(
            learners=tuple(map(self._learner_arrays, self.players, self._tables)),
            settings=device.put(tuple(own.view(np.int64) for own in self.settings)),
            world=shared.world,
            recorder=recorder,
            state=device.put(self.state.view(np.int64)),
            streams=device.put(self.agents.streams.reshape(-1)),
            status=np.zeros(2, np.int64),
            budget=np.int64(0),
        )

    def _fetch(self, memory: bool, history: bool = False) -> None:
        fetch = self.shared.device.fetch
        held = self._held
        agents = self.agents
        fetch(held.state, self.state.view(np.int64))
        if memory:
            for arrays, learners in zip(held.learners, self.players, strict=True):
                for name, array in self._own(learners).memory.items():
                    fetch(arrays.memory[name], array.reshape(-1))
        if history:
            fetch(held.streams, agents.streams.reshape(-1))
            fetch(held.recorder.history, agents.history.view(float).reshape(-1))

    def train(self) -> None:
        """Curves that need the tables pause the agents at each point. Otherwise the kernel records every point."""
        shared = self.shared
        state = self.state
        history = self.agents.history
        n_points = self.job.n_points
        start = state.copy()
        measures = [shared.answers.measurer(self.which_model) for _ in self.players]
        names = [full_name(player, name) for player in range(len(self.players)) for name in shared.answers.fields]
        measured = {name: np.full(history.shape, np.nan) for name in names}
        for point in range(state["point"].min(), n_points) if measured else [n_points - 1]:
            self._run(point + 1)
            if shared.stopped.is_set():
                return
            if measured:
                self._fetch(memory=True)
                diverged = np.isnan(state["total"])
                for player, (learners, measure) in enumerate(zip(self.players, measures, strict=True)):
                    learnt = Learnt(learners, self._own(learners), self.rows)
                    for name, values in measure(learnt, diverged).items():
                        measured[full_name(player, name)][:, point] = values
                if state["point"].max() <= point:  # they have all stopped short of it
                    break

        self._fetch(memory=self.job.keep_q, history=True)
        self._report()
        shared.answers.write_regret(history, start, state, self.which_model)
        for name, values in measured.items():
            np.copyto(history[name], values, where=np.arange(n_points) >= start["point"][:, None])
        if state["point"].min() < n_points:  # under `until`, the window in which an agent stopped has a point too
            history[np.arange(n_points) >= state["point"][:, None] + bool(self.job.until)] = np.nan

    def _run(self, last_point: int) -> None:
        shared = self.shared
        device = self.shared.device
        body = partial(train_agents, shared.source)
        alarm = new_alarm() if device.name != "cpu" else shared.alarm
        while not shared.stopped.is_set():
            status = np.zeros(2, np.int64)
            budget = shared.budget
            recorder = self._held.recorder._replace(last_point=np.int64(last_point))
            arguments = self._held._replace(recorder=recorder, status=device.put(status), budget=np.int64(budget))
            began = time.perf_counter()
            device.run(body, shared.source.program, shared.options, arguments, len(self.state), shared.alarm)
            device.fetch(arguments.status, status)
            ended = time.perf_counter()
            device.fetch(shared.alarm, alarm)
            if alarm[0] and alarm[0] != INTERRUPTED:
                raise shared.error(alarm, arguments)
            if ended - self.reported_at > REPORT_SECONDS:
                self._fetch(memory=False)
                self._report()
            if status[LONG_EPISODE]:
                self._allow_longer_episodes()
            elif not status[UNFINISHED]:
                return
            else:
                shared.budget = max(1, int(budget * min(8, SLICE_SECONDS / (ended - began))))

    def _allow_longer_episodes(self) -> None:
        longest = int(self._held.recorder.longest_episode)
        if not self.segment.steps and longest > LONGEST_EPISODE:
            raise ValueError(
                f"an episode has passed {LONGEST_EPISODE:,} steps; give steps= as a cap, or give the model a time_limit"
            )
        self._fetch(memory=True, history=True)
        self.episodes.make_room(2 * longest + 1)
        del self._held  # which has the shorter arrays

    def _report(self) -> None:
        done = self.state[self.clock].sum()
        self.shared.advance(int(done - self.reported))
        self.reported = done
        self.reported_at = time.perf_counter()
