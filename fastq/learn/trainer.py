"""Carrying out the last leg of a job: the kernel's program, its arguments, and batches of agents dealt to threads."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastq.learn import first_tables
from fastq.learn.agent import Agent, Sizes
from fastq.learn.batching import plan_batches
from fastq.learn.exploration import ExploreThenCommit
from fastq.learn.job import Job
from fastq.learn.learner import UNDECIDED
from fastq.learn.loop import BAD_INDEX_LINE, STUCK, UNFINISHED, UNSTARTED, Program, train_agents
from fastq.learn.measures import Yardsticks
from fastq.learn.population import STATE, Population, counts_behind_curves, history_fields, running_sum
from fastq.learn.rehearsal import RuleError, rule_of
from fastq.learn.world import NO_LIMIT, pack_worlds
from fastq.runtime.devices import Processor
from fastq.runtime.lanes import Record
from fastq.runtime.memory import aligned_zeros
from fastq.runtime.streams import WORDS, seed_streams
from fastq.runtime.threads import run_all

LONGEST_EPISODE = 10**7  # where nothing else bounds a run
SLICE_SECONDS = 0.03  # Ctrl-C waits for a kernel to return


class Trainer:
    """Checks that the job's last leg can be done, and then `run` does it. `before` is where the other legs ended."""

    def __init__(self, job: Job, before: Population | None, device: Processor, threads: int, log: Any = None) -> None:
        self.job, self.before, self.device, self.threads, self.log = job, before, device, threads, log
        self.leg, self.agent = job.legs[-1], job.agents[0]
        self.packed, physics, self.given = pack_worlds(self.leg.models)
        self.openings = first_tables.openings_of(self.leg.models)
        self.sizes = _sizes(job)
        self._check()
        rule = rule_of(self.agent, self.sizes, self.openings.forbidden is not None)

        shape = self.sizes.states, self.sizes.actions
        self.layout = {"tables": (job.dtype, (1 + len(rule.tables), *shape))}
        self.layout["visits"] = np.dtype(float), shape if "visits" in rule.needs else (0,)
        self.layout |= {name: (np.dtype(kind), (n,)) for name, (kind, n) in self.agent._slabs(self.sizes).items()}
        width, self.batches = plan_batches(job, self.layout, rule.one_lane, device, threads)

        state = STATE | dict.fromkeys(counts_behind_curves(job), "int64")
        state |= {name: np.dtype(kind).name for name, kind in self.agent._notes(job.dtype).items()}
        settings = {"model": "int32", "time_limit": "int64", "cap": "int64"}
        settings |= dict.fromkeys(("gamma", *rule.lane_settings), job.dtype.name)
        fields = tuple(state.items()), tuple(settings.items()), tuple(history_fields(job))
        self.program = Program(rule, physics, *fields, self.leg.unit == "episodes", len(job.counted), bool(log), width)
        self.yardsticks = Yardsticks(job, threads)
        self.given |= self.yardsticks.arguments | self._shared_arguments()
        self.stopped, self.budget = threading.Event(), 16 if rule.branches or rule.slabs else 2048

    def _check(self) -> None:
        job, models = self.job, self.leg.models
        if self.leg.steps is None and not self.packed.can_end:
            raise ValueError(
                "this model's episodes never end; give steps=, or a time limit by mdp.replace(time_limit=...)"
            )
        if self.packed.largest_reward > float(np.finfo(job.dtype).max) ** 0.9:
            raise ValueError(
                f"rewards as large as {self.packed.largest_reward:.3g} would overflow {job.dtype}; scale them"
            )
        for agent in job.agents:
            agent._check_discount(max(x.gamma for x in models) if agent.gamma is None else agent.gamma)
            if self.before is None:
                first_tables.check_q0(agent, (len(job.seeds), *self.sizes[:2]), job.dtype, self.openings)

    def _shared_arguments(self) -> dict[str, Any]:
        job = self.job
        given = {f"setting {leaf.path}": leaf.value for leaf in self.agent._leaves() if leaf.kind == "shared"}
        given |= {
            "history points": job.n_points,
            "longest episode": NO_LIMIT if self.leg.steps else LONGEST_EPISODE + 1,
        }
        narrow = {f"counted {i}": key.pair(self.leg.models[0]) for i, key in enumerate(job.counted)}
        narrow |= {f"length {name}": self.layout[name][1][0] for name in self.program.rule.slabs}
        given |= {name: np.int32(x) for name, x in (narrow | {"n_observations": self.sizes.states}).items()}
        return given | {"marks": np.concatenate([*(leg.marks for leg in job.legs), [NO_LIMIT]])}

    def run(self, advance: Callable[[float], object] = lambda work: None) -> Population:
        """`advance` hears of the steps, or episodes, as they are done."""
        job, history = self.job, np.dtype([(name, float) for name in self.program.history])
        memory = self._zeroed(job.n_rows) if job.keep_q else {}
        state, streams = (
            np.zeros(job.n_rows, Record.dtype(dict(self.program.state))),
            np.empty((job.n_rows, WORDS), "u4"),
        )
        after = Population(state, streams, np.empty((job.n_rows, job.n_points), history), memory)
        self.given = {name: self.device.put(value) for name, value in self.given.items()}
        self.settings = self._settings()

        def train_batch(rows: slice) -> None:
            try:
                batch = after.rows(rows)
                batch = batch if job.keep_q else batch._replace(memory=self._zeroed(len(batch.state)))
                self._prepare(batch, rows)
                self._train(batch, rows, advance)
            except BaseException:
                self.stopped.set()
                raise

        try:
            run_all(train_batch, self.batches, self.threads if self.device.name == "cpu" else 1)
        finally:
            self.stopped.set()
        return after

    def _zeroed(self, n_rows: int) -> dict[str, np.ndarray]:
        return {name: aligned_zeros((n_rows, *shape), dtype) for name, (dtype, shape) in self.layout.items()}

    def _settings(self) -> np.ndarray:
        job, models = self.job, self.leg.models
        settings = np.empty((len(job.agents), len(job.seeds)), Record.dtype(dict(self.program.settings)))
        settings["model"], settings["time_limit"] = range(len(models)), [x.time_limit or NO_LIMIT for x in models]
        for rows, agent in zip(settings, job.agents, strict=True):
            rows["gamma"] = [mdp.gamma for mdp in models] if agent.gamma is None else agent.gamma
            for leaf in agent._leaves():
                if leaf.kind == "lane":
                    rows[leaf.path] = leaf.value
        return settings.ravel()

    def _by_agent(self, rows: slice) -> Iterator[tuple[Agent, slice, slice]]:
        """Each agent that has some of these rows, their places in the batch, and their places among the seeds."""
        n = len(self.job.seeds)
        for i in range(rows.start // n, (rows.stop - 1) // n + 1):
            first, stop = max(rows.start, i * n), min(rows.stop, (i + 1) * n)
            yield self.job.agents[i], slice(first - rows.start, stop - rows.start), slice(first - i * n, stop - i * n)

    def _prepare(self, batch: Population, rows: slice) -> None:
        """Make the batch what it is as the leg begins."""
        state, before = batch.state, self.before and self.before.rows(rows)
        if before:
            state[:], batch.streams[:] = before.state, before.streams
            for name, array in before.memory.items():
                batch.memory[name][:, : array.shape[1]] = array
            for name in self.program.history:
                batch.history[name][:, : before.history.shape[1]] = running_sum(self.job, before.history, name)
            if self.job.legs[-2].unit != self.leg.unit:
                state["origin"] = state["t" if self.leg.unit == "steps" else "episodes"]
                state["point"] = before.history.shape[1]
        else:
            batch.streams[:] = seed_streams(self.job.seeds[np.arange(rows.start, rows.stop) % len(self.job.seeds)])
        if self.leg.new_world:
            state["dropped_steps"] += state["t"] - state["began"]
            state["dropped_total"] += state["total"] - state["total_then"]
            state["began"], state["total_then"] = state["t"], state["total"]
            state["state"], state["next_action"] = UNSTARTED, UNDECIDED
            fill = first_tables.reopen_tables if before else first_tables.fill_tables
            for agent, places, seeds in self._by_agent(rows):
                fill(batch.memory["tables"][places], agent, seeds, self.openings)

    def _train(self, batch: Population, rows: slice, advance: Callable[[float], object]) -> None:
        job, state, settings = self.job, batch.state, self.settings[rows]
        cap = state["t"] + self.leg.steps if self.leg.steps else np.full(len(state), NO_LIMIT)
        cap = np.minimum(cap, len(self.log["state"])) if self.log else cap
        commits = isinstance(self.agent.explore, ExploreThenCommit)
        phases = [(0, np.minimum(cap, settings["explore.steps"].astype(int)))] if commits else []
        arrays = {"state": state.view(np.int64), "streams": batch.streams, "history": batch.history.view(float)}
        arrays = {name: array.reshape(-1) for name, array in (arrays | batch.memory).items()}
        given = self.given | {name: self.device.put(array) for name, array in arrays.items()}
        given |= {f"log {name}": column for name, column in (self.log or {}).items()}
        clock, start = "t" if self.leg.unit == "steps" else "episodes", state.copy()
        done = int(state[clock].sum())

        def report() -> None:
            nonlocal done
            self.device.fetch(given["state"], arrays["state"])
            now = int(state[clock].sum())
            advance(now - done)
            done = now

        measures, reached = self.yardsticks.for_batch(batch, settings["model"]), {}
        for points in range(int(state["point"].min()) + 1, job.n_points + 1) if measures else [job.n_points]:
            due = state["point"] < points
            for committed, last_step in [*phases, (int(commits), cap)]:
                settings["cap"] = last_step
                held = self.device.put(settings.view(np.int64))
                self._slices(
                    given | {"settings": held, "points": points, "learning": 1 - committed}, len(state), report
                )
            if self.stopped.is_set():
                return
            if measures:
                self.device.fetch(given["tables"], arrays["tables"])
                q = first_tables.reported_q(self.agent, batch.memory["tables"], state)
                reached[points - 1] = due, measures(q)

        for name, array in arrays.items():
            if job.keep_q or name not in batch.memory:
                self.device.fetch(given[name], array)
        for point, (due, values) in reached.items():
            for name, value in values.items():
                batch.history[name][due, point] = value[due]
        self.yardsticks.add_regret(batch, start, settings["model"])
        if state["point"].min() < job.n_points:
            batch.history[np.arange(job.n_points) >= state["point"][:, None]] = np.nan

    def _slices(self, given: dict[str, Any], n_rows: int, report: Callable[[], None]) -> None:
        """Run the kernel until the batch has finished, for about `SLICE_SECONDS` at a time."""
        body = partial(_body, self.agent, self.program)
        while not self.stopped.is_set():
            status, budget, began = np.zeros(3, np.int64), self.budget, time.perf_counter()
            held = self.device.put(status)
            self.device.run(body, self.program, given | {"status": held, "budget": budget}, n_rows)
            self.device.fetch(held, status)
            report()
            if line := status[BAD_INDEX_LINE]:
                raise RuleError(f"in the rule of {type(self.agent).__name__}, line {line}: an index is out of range")
            if status[STUCK]:
                raise ValueError(
                    f"an episode has passed {LONGEST_EPISODE:,} steps; give steps= as a cap, or a time limit by "
                    "mdp.replace(time_limit=...)"
                )
            if not status[UNFINISHED]:
                return
            self.budget = max(1, int(budget * min(8, SLICE_SECONDS / (time.perf_counter() - began))))


def _body(agent: Agent, program: Program, given: dict[str, Any], first: Any, stop: Any) -> None:
    train_agents(agent, program, given, first, stop)


def _sizes(job: Job) -> Sizes:
    mdp, worlds = job.legs[0].models[0], [leg.models for leg in job.legs if leg.new_world]
    possible = 2 * mdp.n_observations**2 * mdp.n_actions
    if mdp.observations is None:
        possible = sum(max(x.storage.probabilities.size for x in models) for models in worlds)
    steps = sum(leg.steps or leg.episodes * max(x.time_limit or NO_LIMIT for x in leg.models) for leg in job.legs)
    return Sizes(mdp.n_observations, mdp.n_actions, min(possible, steps), job.dtype)
