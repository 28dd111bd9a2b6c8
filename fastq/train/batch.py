"""One thread's share of a leg: some agents, from where they stood to where it ends, in slices that Ctrl-C can stop."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.exploration import ExploreThenCommit
from fastq.compiler.streams import seed_streams
from fastq.simulate.learner import UNDECIDED
from fastq.simulate.loop import train_agents
from fastq.simulate.recorder import BAD_INDEX_LINE, STUCK, UNFINISHED, UNSTARTED
from fastq.simulate.tracing import bad_index
from fastq.simulate.world import NO_LIMIT
from fastq.train.divergence import mark_diverged
from fastq.train.first_tables import fill_tables, reopen_tables, reported_q
from fastq.train.population import Population, history_field

SLICE_SECONDS = 0.03
REPORT_SECONDS = 0.25


class Batch:
    """The `rows` of a `Trainer`'s job. `agents` is where their arrays go."""

    def __init__(
        self, trainer: Any, rows: slice, agents: Population, settings: np.ndarray, advance: Callable[[float], object]
    ) -> None:
        self.trainer, self.job, self.leg, self.device = trainer, trainer.job, trainer.leg, trainer.device
        self.rows, self.agents, self.state, self.settings = rows, agents, agents.state, settings
        self.clock = "t" if self.leg.unit == "steps" else "episodes"
        if trainer.before:
            self._take_over(trainer.before.rows(rows))
        else:
            agents.streams[:] = seed_streams(self.job.seeds[np.arange(rows.start, rows.stop) % len(self.job.seeds)])
        if self.leg.new_world:
            self._enter_world(reopen_tables if trainer.before else fill_tables)

        arrays = {"state": self.state.view(np.int64), "streams": agents.streams, "history": agents.history.view(float)}
        self.arrays = {name: array.reshape(-1) for name, array in (arrays | agents.memory).items()}
        self.held = {name: self.device.put(array) for name, array in self.arrays.items()}
        self.advance, self.reported, self.reported_at = advance, self.state[self.clock].sum(), time.perf_counter()

    def _take_over(self, before: Population) -> None:
        agents, n_points = self.agents, before.history.shape[1]
        agents.state[:], agents.streams[:] = before.state, before.streams
        for name, array in before.memory.items():
            agents.memory[name][:, : array.shape[1]] = array
        for name in self.trainer.program.history:
            agents.history[name][:, :n_points] = history_field(self.job, before.history, name)
        if self.job.from_version_1:  # which did not mark them
            mark_diverged(agents, self.job.legs[-2].models, np.arange(self.rows.start, self.rows.stop))
        if self.job.legs[-2].unit != self.leg.unit:
            agents.state["origin"], agents.state["point"] = agents.state[self.clock], n_points

    def _enter_world(self, set_tables: Callable[..., None]) -> None:
        state = self.state
        state["dropped_steps"] += state["t"] - state["began"]
        state["began"] = state["t"]
        state["dropped_reward"] += state["open_reward"]
        state["open_reward"] = 0
        state["carried_reward"][state["episodes"] == state["earlier_episodes"]] = 0
        state["state"], state["next_action"] = UNSTARTED, UNDECIDED
        for agent, places, seeds in self._by_agent():
            set_tables(self.agents.memory["tables"][places], agent, seeds, self.trainer.openings)

    def _by_agent(self) -> Iterator[tuple[Agent, slice, slice]]:
        """Each agent that has some of these rows, their places in the batch, and their places among the seeds."""
        rows, n = self.rows, len(self.job.seeds)
        for i in range(rows.start // n, (rows.stop - 1) // n + 1):
            first, stop = max(rows.start, i * n), min(rows.stop, (i + 1) * n)
            yield self.job.agents[i], slice(first - rows.start, stop - rows.start), slice(first - i * n, stop - i * n)

    def train(self, given: dict[str, Any]) -> None:
        """Curves that need Q pause the agents at each point. Otherwise the kernel records every point itself."""
        trainer, state, history, n_points = self.trainer, self.state, self.agents.history, self.job.n_points
        start, phases, measure = state.copy(), self._phases(), trainer.answers.measurer(self.settings["which model"])
        measured = {name: np.empty(history.shape) for name in trainer.answers.curves_of_q}
        for point in range(state["point"].min(), n_points) if measured else [n_points - 1]:
            for learning, settings in phases:
                self._run(given | self.held | {"settings": settings, "points": point + 1}, learning)
            if trainer.stopped.is_set():
                return
            if measured:
                self._fetch("tables", "state")
                if state["point"].max() <= point:  # the cap on steps has stopped them all
                    break
                q = reported_q(trainer.agent, self.agents.memory["tables"], state)
                for name, values in measure(q, np.isnan(state["total"])).items():
                    measured[name][:, point] = values

        self._fetch(*(self.arrays if self.job.keep_q else self.arrays.keys() - self.agents.memory.keys()))
        self._report()
        if trainer.answers.gains is not None:
            trainer.answers.write_regret(history, start, state, self.settings["which model"])
        for name, values in measured.items():
            np.copyto(history[name], values, where=np.arange(n_points) >= start["point"][:, None])
        if state["point"].min() < n_points:
            history[np.arange(n_points) >= state["point"][:, None]] = np.nan

    def _phases(self) -> list[tuple[bool, Any]]:
        """Whether the agents learn, and settings that end the phase. All commit together, so no lane needs a mask."""
        cap = self.state["t"] + self.leg.steps if self.leg.steps else NO_LIMIT
        if self.trainer.log:
            cap = np.minimum(cap, len(self.trainer.log["state"]))
        caps = {True: cap}
        if isinstance(self.trainer.agent.explore, ExploreThenCommit):
            caps = {True: np.minimum(cap, self.settings["explore.steps"].astype(np.int64)), False: cap}
        phases = []
        for learning, last_step in caps.items():
            self.settings["last step"] = last_step
            phases.append((learning, self.device.put(self.settings.view(np.int64).copy())))
        return phases

    def _run(self, given: dict[str, Any], learning: bool) -> None:
        trainer, device = self.trainer, self.device
        body = partial(train_agents, trainer.agent, trainer.program)
        while not trainer.stopped.is_set():
            status, budget, began = np.zeros(3, np.int64), trainer.budgets[learning], time.perf_counter()
            given |= {"status": device.put(status), "budget": budget, "learning": int(learning)}
            device.run(body, trainer.program, given, len(self.state))
            device.fetch(given["status"], status)
            ended = time.perf_counter()
            if line := status[BAD_INDEX_LINE]:
                raise bad_index(trainer.agent, trainer.program.rule, trainer.sizes, int(line))
            if status[STUCK]:
                raise ValueError(
                    f"an episode has passed {given['longest episode'] - 1:,} steps; give steps= as a cap, or use "
                    "mdp.replace(time_limit=...)"
                )
            if ended - self.reported_at > REPORT_SECONDS:
                self._fetch("state")
                self._report()
            if not status[UNFINISHED]:
                return
            trainer.budgets[learning] = max(1, int(budget * min(8, SLICE_SECONDS / (ended - began))))

    def _fetch(self, *names: str) -> None:
        for name in names:
            self.device.fetch(self.held[name], self.arrays[name])

    def _report(self) -> None:
        done = self.state[self.clock].sum()
        self.advance(int(done - self.reported))
        self.reported, self.reported_at = done, time.perf_counter()
