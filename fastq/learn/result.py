"""Training, and what it gives."""

import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastq.learn.agent import Agent
from fastq.learn.agents.model_based import ModelBased
from fastq.learn.estimates import estimated_model
from fastq.learn.first_tables import reported_q
from fastq.learn.job import Job, Visits
from fastq.learn.population import Population
from fastq.learn.replay import Trajectory, replay
from fastq.learn.trainer import Trainer
from fastq.learn.windows import Curves
from fastq.model import MDP
from fastq.runtime.checks import whole_number
from fastq.runtime.devices import find_device
from fastq.runtime.progress import progress_bar
from fastq.runtime.threads import thread_count


def train(
    mdp: MDP | Sequence[MDP],
    agent: Agent,
    *,
    seeds: int | Iterable[int] = 1,
    steps: int | None = None,
    episodes: int | None = None,
    record: Iterable[str | Visits] = (),
    points: int | None = None,
    keep_q: bool = True,
    dtype: Any = "float64",
    threads: int | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> "Result":
    """Train one independent agent for each seed. A seed fixes its agent's whole run, to the bit.

    Parameters
    ----------
    mdp
        A model, or a list of models of one shape, one for each seed.
    seeds
        A count, meaning `range(seeds)`, or a sequence of whole numbers.
    steps, episodes
        How long each agent runs. Given both, `steps` is a cap, and points that it cuts off are NaN.
    record
        More curves: "q_error", "policy_value", "regret", "optimal_action" and any `Visits(state, action)`.
    points
        How many equal windows the curves have: by default 100 of steps, or one for each episode up to 10,000.
    keep_q
        False keeps only curves and totals, in memory that does not grow with the seeds' tables.
    dtype
        Of the tables, "float64" or "float32". Totals and curves are always float64.
    progress
        Whether to show a bar. By default one appears on a terminal or in a notebook, if the run is long.
    """
    job = Job.checked([agent], seeds, record, dtype, keep_q).extended(mdp, steps, episodes, points)
    return _carry_out(job, None, threads, device, progress)


def _carry_out(job: Job, before: "Result | None", threads: int | None, device: str, progress: bool | None) -> "Result":
    trainer = Trainer(job, before and before._population, find_device(device), thread_count(threads))
    leg, began = job.legs[-1], time.perf_counter()
    with progress_bar(progress, job.n_rows * (leg.episodes or leg.steps or 0), " " + leg.unit) as advance:
        population = trainer.run(advance)
    return Result(job, population, time.perf_counter() - began + (before.seconds if before else 0))


class Result:
    """The agents of a run, one for each seed, and their curves. Its arrays are read-only, so that it can be resumed.

    Attributes
    ----------
    agent, seeds
        As they were given.
    total_reward, steps, episodes
        For each seed, [N]. Only episodes that ended are counted.
    curves
        A `Curve` for each name that was recorded.
    seconds
        How long training took.
    """

    def __init__(self, job: Job, population: Population, seconds: float) -> None:
        self._job, self._population, self.seconds = job, population, seconds
        self.agent, self.seeds, self.curves = job.agents[0], job.seeds, Curves(job, population.history)
        self.total_reward, self.steps, self.episodes = (population.state[x].copy() for x in ("total", "t", "episodes"))

    @property
    def mdp(self) -> MDP | list[MDP]:
        """The model that the agents were last in, or each seed's."""
        models = self._job.legs[-1].models
        return models[0] if len(models) == 1 else list(models)

    def _memory(self, wanted: str) -> dict[str, np.ndarray]:
        if not self._job.keep_q:
            raise ValueError(f"{wanted} needs the agents' tables, and this run had keep_q=False")
        return self._population.memory

    @cached_property
    def q(self) -> np.ndarray | None:
        """Each agent's values, [N, S, A], with -inf for a forbidden action. None after `keep_q=False`."""
        if not self._job.keep_q:
            return None
        return _read_only(reported_q(self.agent, self._population.memory["tables"], self._population.state))

    @cached_property
    def policy(self) -> np.ndarray | None:
        """Each agent's greedy action in each state, [N, S]; the first, where several tie. None after `keep_q=False`."""
        return None if self.q is None else self.q.argmax(2)

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """The tables that the agent's class declares, each [N, S, A]."""
        stored, names = self._memory("tables")["tables"], self.agent._tables()
        return {name: _read_only(stored[:, i]) for i, name in enumerate(names, 1) if not name.startswith("_")}

    def resume(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        mdp: MDP | Sequence[MDP] | None = None,
        *,
        points: int | None = None,
        threads: int | None = None,
        device: str = "cpu",
        progress: bool | None = None,
    ) -> "Result":
        """Train on, and give a new result that covers the whole run. It has the bits of a run without the pause.

        With `mdp`, the world changes and a new episode begins. Unless `points` says how many there are, the new windows
        are as wide as the last ones.
        """
        self._memory("resume")
        return _carry_out(self._job.extended(mdp, steps, episodes, points), self, threads, device, progress)

    def _place(self, i: int) -> int:
        return whole_number("i, an agent's place among the seeds,", i, -len(self.seeds), len(self.seeds) - 1) % len(
            self.seeds
        )

    def trajectory(self, i: int, steps: int | None = None) -> Trajectory:
        """Every step of the `i`th agent, or its first `steps`, found by running it again."""
        i = self._place(i)
        length = int(self.steps[i] if steps is None else min(self.steps[i], whole_number("steps", steps)))
        trajectory, total = replay(self._job.of_seeds(slice(i, i + 1)), length)
        if length == self.steps[i] and total != self.total_reward[i]:
            raise ValueError(
                "the replay earned another total than the run did; has the agent's rule been edited since?"
            )
        return trajectory

    def model(self, i: int) -> MDP:
        """The `i`th agent's estimate of its world, if it is `ModelBased`."""
        if not isinstance(self.agent, ModelBased):
            raise TypeError(f"only ModelBased keeps a model, and this agent is {type(self.agent).__name__}")
        i, models = self._place(i), self._job.legs[-1].models
        memory = {name: array[i] for name, array in self._memory("model").items()}
        return estimated_model(self.agent, memory, models[i % len(models)])


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
