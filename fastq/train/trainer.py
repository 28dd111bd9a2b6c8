"""Carrying out the last leg of a job: the checks, the kernel's program and arguments, and threads to run batches."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fastq.agents.base import Sizes
from fastq.compiler.processor import Processor
from fastq.compiler.streams import WORDS, seed_streams
from fastq.runtime.lanes import Record
from fastq.runtime.memory import aligned_zeros
from fastq.runtime.threads import run_all
from fastq.simulate.recorder import Program
from fastq.simulate.tracing import rule_of
from fastq.simulate.world import NO_LIMIT, needless_words, pack_worlds
from fastq.train.batch import Batch
from fastq.train.batching import Layout, plan_batches
from fastq.train.divergence import may_diverge
from fastq.train.first_tables import check_q0, openings_of
from fastq.train.job import Job
from fastq.train.measures import ExactAnswers
from fastq.train.population import STATE, Population, counts_behind_curves, history_fields

LONGEST_EPISODE = 10**7  # where nothing else bounds a run


class Trainer:
    """Checks that the job's last leg can be done, and then `run` does it. `before` is where the other legs ended."""

    def __init__(self, job: Job, before: Population | None, device: Processor, threads: int, log: Any = None) -> None:
        self.job, self.before, self.device, self.threads, self.log = job, before, device, threads, log
        self.leg, self.agent = job.legs[-1], job.agents[0]
        self.packed, physics, self.given = pack_worlds(self.leg.models)
        self.openings, self.sizes = openings_of(self.leg.models), _sizes(job)
        self._check()
        rule = rule_of(self.agent, self.sizes, self.openings.forbidden is not None)

        shape = self.sizes.states, self.sizes.actions
        self.layout: Layout = {"tables": (job.dtype, (1 + len(rule.tables), *shape))}
        self.layout["visits"] = np.dtype(float), shape if "visits" in rule.needs else (0,)
        self.layout |= {name: (np.dtype(kind), (n,)) for name, (kind, n) in self.agent._slabs(self.sizes).items()}
        width, self.batches = plan_batches(job, self.layout, rule.one_lane, device, threads)

        state = STATE | dict.fromkeys(counts_behind_curves(job), "int64")
        state |= {name: np.dtype(kind).name for name, kind in self.agent._notes(job.dtype).items()}
        # The spaces keep these apart from any setting of a user's agent.
        settings = {"which model": "int32", "time limit": "int64", "last step": "int64"}
        settings |= dict.fromkeys(("gamma", *rule.lane_settings), job.dtype.name)
        fields = tuple(state.items()), tuple(settings.items()), tuple(history_fields(job))
        by_episodes = self.leg.unit == "episodes"
        self.program = Program(
            rule, physics, *fields, by_episodes, len(job.counted), bool(log), width, may_diverge(job)
        )
        self.answers = ExactAnswers(job, threads)
        self.stopped = threading.Event()
        # How many steps a slice may take, while learning and after; batches adjust them to the time that they take.
        self.budgets = dict.fromkeys((True, False), 1 if rule.one_lane else 64 if rule.branches or rule.slabs else 4096)

    def _check(self) -> None:
        job, models, largest = self.job, self.leg.models, self.packed.largest_reward
        if self.leg.steps is None and not self.packed.can_end:
            raise ValueError("this model's episodes never end; give steps=, or use mdp.replace(time_limit=...)")
        if largest > float(np.finfo(job.dtype).max) ** 0.75:  # values may be 1 / (1 - γ) times as large
            raise ValueError(f"rewards as large as {largest:.3g} would overflow {job.dtype}; scale them down")
        for agent in job.agents:
            agent._check_discount(job.dtype.type(max(x.gamma for x in models) if agent.gamma is None else agent.gamma))
            if self.before is None:
                check_q0(agent, (len(job.seeds), self.sizes.states, self.sizes.actions), job.dtype, self.openings)

    def run(self, advance: Callable[[float], object] = lambda work: None) -> Population:
        """`advance` hears of the steps, or episodes, as they are done."""
        job, settings = self.job, self._settings()
        given = {name: self.device.put(value) for name, value in self._shared_arguments().items()}
        after = Population(
            np.zeros(job.n_rows, Record.dtype(dict(self.program.state))),
            np.empty((job.n_rows, WORDS), np.uint32),
            aligned_zeros((job.n_rows, job.n_points), [(name, float) for name in self.program.history]),
            self._zeroed(job.n_rows) if job.keep_q else {},
        )

        this_thread = threading.local()

        def scratch(n_rows: int) -> dict[str, np.ndarray]:
            """A thread's batches share their tables, as clearing memory costs less than getting it anew."""
            if not hasattr(this_thread, "memory"):
                this_thread.memory = self._zeroed(self.batches[0].stop)
            else:
                for array in this_thread.memory.values():
                    array[:n_rows] = 0
            return {name: array[:n_rows] for name, array in this_thread.memory.items()}

        def train_batch(rows: slice) -> None:
            try:
                agents = after.rows(rows)
                agents = agents if job.keep_q else agents._replace(memory=scratch(len(agents.state)))
                Batch(self, rows, agents, settings[rows], advance).train(given)
            except BaseException:
                self.stopped.set()
                raise

        try:
            run_all(train_batch, self.batches, self.threads if self.device.name == "cpu" else 1)
        finally:
            self.stopped.set()
        if len(self.leg.models) > 1:
            self._return_needless_draws(after.streams)
        return after

    def _return_needless_draws(self, streams: np.ndarray) -> None:
        """A kernel draws for all its agents what any one's model needs, which must not change their luck later."""
        shape = len(self.job.agents), len(self.job.seeds), WORDS
        first = self.before.streams.reshape(shape) if self.before else seed_streams(self.job.seeds)
        np.copyto(streams.reshape(shape), first, where=needless_words(self.leg.models))

    def _shared_arguments(self) -> dict[str, Any]:
        job = self.job
        given = {f"setting {leaf.path}": leaf.value for leaf in self.agent._kernel_settings if leaf.kind == "shared"}
        given["history points"] = job.n_points
        given["longest episode"] = NO_LIMIT if self.leg.steps else LONGEST_EPISODE + 1
        given["marks"] = np.concatenate([*(leg.marks for leg in job.legs), [NO_LIMIT]])
        given["n_observations"] = np.int32(self.sizes.states)
        given |= {f"counted {i}": key.pairs(self.leg.models) for i, key in enumerate(job.counted)}
        given |= {f"length {name}": np.int32(self.layout[name][1][0]) for name in self.program.rule.slabs}
        given |= {f"log {name}": column for name, column in (self.log or {}).items()}
        return self.given | self.answers.arguments | given

    def _zeroed(self, n_rows: int) -> dict[str, np.ndarray]:
        return {name: aligned_zeros((n_rows, *shape), dtype) for name, (dtype, shape) in self.layout.items()}

    def _settings(self) -> np.ndarray:
        job, models = self.job, self.leg.models
        settings = np.empty((len(job.agents), len(job.seeds)), Record.dtype(dict(self.program.settings)))
        settings["which model"] = range(len(models))
        settings["time limit"] = [mdp.time_limit or NO_LIMIT for mdp in models]
        for rows, agent in zip(settings, job.agents, strict=True):
            rows["gamma"] = [mdp.gamma for mdp in models] if agent.gamma is None else agent.gamma
            for leaf in agent._kernel_settings:
                if leaf.kind == "lane":
                    rows[leaf.path] = _within_range(leaf.value, job.dtype)
        return settings.ravel()


def _within_range(setting: float, dtype: np.dtype) -> float:
    """A setting that turned into infinity or 0 in `dtype` would make NaN of a schedule or of Boltzmann's chances."""
    info = np.finfo(dtype)
    return setting and math.copysign(min(max(abs(setting), float(info.tiny)), float(info.max)), setting)


def _sizes(job: Job) -> Sizes:
    mdp, worlds = job.legs[0].models[0], [leg.models for leg in job.legs if leg.new_world]
    possible = 2 * mdp.n_observations**2 * mdp.n_actions
    if mdp.observations is None:
        possible = sum(max(x.storage.probabilities.size for x in models) for models in worlds)
    episodes = sum(leg.episodes or 0 for leg in job.legs)  # a leg also does those that an earlier cap left undone
    longest = max((x.time_limit or NO_LIMIT for leg in job.legs if not leg.steps for x in leg.models), default=0)
    steps = sum(leg.steps or 0 for leg in job.legs) + episodes * longest
    return Sizes(mdp.n_observations, mdp.n_actions, min(possible, steps), job.dtype)
