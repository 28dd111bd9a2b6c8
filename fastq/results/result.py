"""What training one agent gives."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from concurrent.futures import Executor
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastq.agents.model_based import ModelBased
from fastq.io.report import Report
from fastq.model import MDP
from fastq.results.curves import CurveKey, curve_and_axes, or_total_reward
from fastq.results.estimates import estimated_model
from fastq.results.statistics import Estimate, closing_mean, one_row_a_seed
from fastq.results.summary import closing_notes, extent, interval_title, last_points_note
from fastq.results.windows import Curves
from fastq.runtime.checks import whole_number
from fastq.runtime.extras import import_extra
from fastq.runtime.memory import read_only
from fastq.simulate.recorder import Trajectory
from fastq.simulate.rule import is_built_in
from fastq.simulate.sampled_mdp import pack_mdps
from fastq.train import saving
from fastq.train.job import Job, Task
from fastq.train.learners import Learners
from fastq.train.learnt import Learnt
from fastq.train.population import Population, has_converged
from fastq.train.recordable import Recordable
from fastq.train.replay import repeats, replay
from fastq.train.reviving import RULES_IN_VERSION_1, revived_job
from fastq.train.running import carry_out
from fastq.train.saved_models import SavedWorld

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class Result:
    """The agents of a run, one for each seed, and their curves. Its arrays are read-only, so that it can be resumed.

    Attributes
    ----------
    agent, seeds
        As they were given.
    total_reward, steps, episodes
        For each seed, [N]. Only episodes that ended are counted.
    diverged
        For each seed, whether a value in its tables has ever been infinite or NaN. Its total reward is then NaN, and so
        is every curve from that window on.
    converged
        For each seed, whether `until` stopped it.
    curves
        A `Curve` for each name that was recorded.
    seconds
        How long training took.

    Examples
    --------
    >>> result = fq.train(fq.envs.farm(), fq.QLearning(), seeds=2, steps=20)
    >>> result.policy.shape
    (2, 2)
    """

    def __init__(
        self,
        job: Job,
        population: Population,
        seconds: float,
        origins: tuple[saving.Origin | None, ...] = (),
        like: Result | None = None,
    ) -> None:
        """`like` was trained in the same kernel, and so has the same rule."""
        self._job = job
        self._population = population
        self._origins = origins
        self.seconds = seconds
        self.agent: Any = job.agents[0]
        self.seeds = read_only(job.seeds)
        self.total_reward = read_only(population.state["total"].copy())
        self.steps = read_only(population.state["t"].copy())
        self.episodes = read_only(population.state["episodes"].copy())
        self.diverged = read_only(np.isnan(self.total_reward))
        self.converged = read_only(has_converged(job, population.state))
        self._settle(like)

    def _settle(self, like: Result | None) -> None:
        if self._job.keep_q and not self._origin and not is_built_in(self.agent):
            self._learnt.settle(like._learnt if like else None)

    @cached_property
    def curves(self) -> Curves:
        return Curves(self._job, self._population.history)

    @property
    def _origin(self) -> saving.Origin | None:
        return self._run.origin

    @property
    def mdp(self) -> Any:
        """The `MDP`, `World` or `Game` that the agents were last in, or a list of each seed's."""
        models = [next(x.revived(), x) if isinstance(x, SavedWorld) else x for x in self._job.segments[-1].models]
        return models[0] if len(models) == 1 else models

    def _memory(self, wanted: str) -> dict[str, np.ndarray]:
        if not self._job.keep_q:
            raise ValueError(f"{wanted} needs the agents' tables, and this run had keep_q=False")
        return self._population.memory

    @cached_property
    def _learnt(self) -> Learnt:
        return saving.SavedLearnt(self._run) if self._origin else Learnt(Learners(self._job), self._population)

    @property
    def q(self) -> np.ndarray | None:
        """Each agent's values, [N, S, A], with -inf for a forbidden action. None after `keep_q=False`."""
        return self._learnt.q if self._job.keep_q else None

    @property
    def policy(self) -> np.ndarray | None:
        """Each agent's most likely action in each state, [N, S]; of a tie, the first. None after `keep_q=False`."""
        return self._learnt.policy if self._job.keep_q else None

    @property
    def probabilities(self) -> np.ndarray | None:
        """The chances of each agent's policy, [N, S, A]. None after `keep_q=False`."""
        return self._learnt.probabilities if self._job.keep_q else None

    @property
    def states(self) -> np.ndarray | None:
        """With `max_states`, the state of each row of `q` and the other tables, [N, M], or -1 for a row not in use."""
        return self._learnt.states if self._job.keep_q else None

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """The tables and scalars that the agent's class declares, with the seeds first."""
        self._memory("tables")
        return dict(self._learnt.tables)

    def resume(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        mdp: Task | None = None,
        *,
        points: int | None = None,
        max_states: int | None = None,
        record: Iterable[Recordable] = (),
        threads: int | None = None,
        device: str = "cpu",
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Train on, and give a new result that covers the whole run. It is bit-identical to one without a pause.

        Parameters
        ----------
        steps, episodes
            How much longer each agent runs, as for `train`.
        mdp
            Another model. The world then changes, and a new episode begins.
        points
            How many new windows the curves get. By default they are as wide as the last ones.
        record
            The run's `Measure`s, which a run from a file needs again.
        max_states
            More rows for the agents of a run that had `max_states`.
        threads, device, executor, progress
            As for `train`.

        Examples
        --------
        >>> result.resume(steps=10).steps
        array([30, 30])
        """
        self._memory("resume")
        job = self._runnable.with_measures(record).with_max_states(max_states).extended(mdp, steps, episodes, points)
        ((population, seconds),) = carry_out([job], [self._population], threads, device, executor, progress)
        return type(self)(job, population, self.seconds + seconds)

    @cached_property
    def _runnable(self) -> Job:
        """The job, with the very agents and worlds that did it: a file gives only the name of a user's class."""
        return revived_job(self._run)

    @property
    def _run(self) -> saving.Run:
        return saving.Run(self._job, self._population, self.seconds, self._origins)

    def _place(self, i: int) -> int:
        n = len(self.seeds)
        return whole_number("i, an agent's place among the seeds,", i, -n, n - 1) % n

    def trajectory(self, i: int, steps: int | None = None) -> Trajectory:
        """Every step of the `i`th agent, or its first `steps`, found by running it again.

        >>> result.trajectory(0, steps=5).rewards.shape
        (5,)
        """
        i = self._place(i)
        length = int(self.steps[i] if steps is None else min(self.steps[i], whole_number("steps", steps)))
        job = self._runnable.of_seeds(slice(i, i + 1))
        if job.from_version_1:
            self._require_replayable(job, i)
        trajectory, total = replay(job, length)
        if length == self.steps[i] and not np.isnan(total) and total != self._population.state["total"][i]:
            raise ValueError("the replay earned another total than the run did; has a rule been edited since?")
        return trajectory

    def _require_replayable(self, job: Job, i: int) -> None:
        """Refuse a run of format version 1 that depends on something that fastq now does otherwise."""
        has_rare_outcomes = any(pack_mdps(segment.mdps).arrays.has_rare_outcomes for segment in job.segments)
        if has_rare_outcomes:
            reason = "rounded this model's small probabilities to 32 bits"
        elif isinstance(self.agent, ModelBased):
            reason = "planned by another method, with other rounding, where the prior counts for little"
        elif self._origin:
            reason = RULES_IN_VERSION_1
        else:
            return
        if not repeats(job, self._population.rows(slice(i, i + 1))):
            raise ValueError(f"this run cannot be replayed: it was saved by an earlier fastq, which {reason}")

    def model(self, i: int) -> MDP:
        """The `i`th agent's estimate of its world, if it keeps `Counts`.

        >>> estimate = fq.train(fq.envs.farm(), fq.ModelBased(), steps=1000).model(0)  # doctest: +SKIP
        """
        i = self._place(i)
        job = self._runnable
        models = job.segments[-1].models
        memory = {name: array[i] for name, array in self._memory("model").items()}
        return estimated_model(job.agents[0], memory, models[i % len(models)])

    def final(self, curve: CurveKey | None = None, *, last: int = 1) -> np.ndarray:
        """Each seed's total reward, or the last point of `curve`, [N].

        With `last`, it is the mean of that many closing points, of which those that are NaN are skipped. A seed that
        diverged, or that a cap on steps stopped early, has none.

        >>> late_rewards = result.final("reward", last=10)
        """
        if whole_number("last", last, 1) == 1:
            return self.total_reward if curve is None else self.curves[curve].values[:, -1]
        values = self.curves[or_total_reward(curve)].values
        unfinished = np.isnan(self.curves["total_reward"].values[:, -1])
        return np.where(unfinished, np.nan, closing_mean(values, last))

    def estimate(self, curve: CurveKey | None = None, level: float = 0.95, *, last: int = 1) -> Estimate:
        """The mean of `final(curve, last=last)` over seeds, with its interval at confidence `level`.

        It also counts the seeds that are not finite.

        >>> estimate = result.estimate("reward", last=10)
        >>> assert estimate.low <= estimate.mean <= estimate.high
        """
        return Estimate.of(one_row_a_seed(self.final(curve, last=last), self.seeds), level)

    def summary(self, level: float = 0.95, *, last: int = 1) -> Report:
        """Text, and a table in a notebook: the total reward and each curve's `final`, cut-off episodes and the speed.

        `level` and `last` are as for `estimate`. It has `to_markdown()` and `to_latex()`.

        >>> table = result.summary(last=10).to_markdown()
        """
        estimates = self._estimates(level, last)
        rows = [(name, *estimate.figures()) for name, estimate in estimates.items()]
        explained = () if self.episodes.any() else ("episode_return", "episode_length")  # by a closing note
        notes = last_points_note(last)
        notes += [f"{name}: {x.caveat}" for name, x in estimates.items() if x.caveat and name not in explained]
        notes += closing_notes(self._job, [self._population.state], self.seconds)
        names = "at the end", "mean", interval_title(level)
        return Report(f"{self.agent!r}\n{extent(self._job)}", [names, *rows], notes)

    def _estimates(self, level: float, last: int) -> dict[str, Estimate]:
        others = {str(key): self.estimate(key, level, last=last) for key in self.curves if key != "total_reward"}
        return {"total_reward": self.estimate(None, level, last=last)} | others

    def plot(self, curve: CurveKey | Axes | None = None, ax: Axes | None = None, **options: object) -> Axes:
        """Draw `curve` on `ax` as `Curve.plot` does with these `options`, and return the axes.

        By default it is the first that `record` asked for, or else the return in a run of episodes, or the reward.

        >>> ax = result.plot("reward", smooth=5)
        """
        key, ax = self._to_draw(curve, ax)
        return self.curves[key].plot(ax, **options)  # type: ignore[arg-type]

    def _to_draw(self, curve: CurveKey | Axes | None, ax: Axes | None) -> tuple[CurveKey, Axes | None]:
        key, ax = curve_and_axes(curve, ax)
        if key is not None:
            return key, ax
        if self._job.record:
            return self._job.record[0], ax
        return ("episode_return" if self._job.segments[0].episodes else "reward"), ax

    def to_frame(self) -> DataFrame:
        """A pandas table with a row for each seed at each point: seed, steps or episodes, and each curve.

        >>> mean_rewards = result.to_frame().groupby("steps")["reward"].mean()
        """
        return self._frame(())

    def _frame(self, taken: Collection[str]) -> DataFrame:
        """A curve whose name is `taken` by another column goes by "curve." and that name."""
        first = self.curves["reward"]
        columns = {"seed": self.seeds.repeat(len(first.x)), first.unit: np.tile(first.x, len(self.seeds))}
        for curve in self.curves.values():
            name = curve.name
            while name in columns or name in taken:
                name = f"curve.{name}"
            columns[name] = curve.values.ravel()
        return import_extra("pandas", "pandas").DataFrame(columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run, with its model and settings, to `path`, a .npz file. What `fq.load` reads can be resumed.

        >>> result.save("run.npz")
        """
        saving.save(path, saving.pack_runs("result", [self._run]))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """A copy makes its own read-only views, where the cached ones would travel as more tables and be writable."""
        return type(self), tuple(self._run)

    def __repr__(self) -> str:
        return f"<Result of {self.agent!r}: {extent(self._job)}>"
