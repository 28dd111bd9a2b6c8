"""The same agents on several tasks, and their scores over all of them (Agarwal et al., 2021)."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.archive import Archive
from fastq.io.report import Report, Reported, counted
from fastq.model import MDP
from fastq.results import plots
from fastq.results.curves import CurveKey, curve_and_axes, name_of
from fastq.results.scales import checked_scale, default_scale
from fastq.results.scores import best_first, caveats_of, estimate, profile, profile_thresholds, worst_if_missing
from fastq.results.statistics import (
    Estimate,
    interquartile_mean,
    one_row_a_seed,
)
from fastq.results.study import Study
from fastq.results.summary import ONE_SEED_NOTE, interval_title, last_points_note
from fastq.results.training import RunOptions, train_studies
from fastq.runtime.extras import import_extra
from fastq.train import saving
from fastq.train.recordable import Recordable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

Item = TypeVar("Item")
Pair = tuple[ArrayLike, ArrayLike]  # the figures that score 0 and 1: numbers, or one for each seed
Scale = Pair | Mapping[str, Pair] | None


def by_name(tasks: Mapping[str, Item]) -> dict[str, Item]:
    """Tasks' names are text, as a file keeps them."""
    named = {str(name): item for name, item in tasks.items()}
    if not named:
        raise ValueError("a suite needs at least one task")
    if len(named) < len(tasks):
        raise ValueError(f"the tasks' names must differ as text, and these do not: {list(tasks)}")
    return named


@contextmanager
def in_task(task: str) -> Iterator[None]:
    """Name the task in an error that is about it."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"task {task!r}: {error}",)
        raise


class Aggregate(Reported, Mapping[str, Estimate]):
    """An `Estimate` for each agent's label, whose `mean` is the interquartile mean and whose counts are of runs."""

    def __init__(self, estimates: Mapping[str, Estimate], report: Report) -> None:
        self._estimates = estimates
        self._report = report

    def __getitem__(self, label: str) -> Estimate:
        return self._estimates[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def to_frame(self) -> DataFrame:
        """A pandas table with a row for each agent."""
        columns = "agent", "iqm", "low", "high", "runs", "missing", "infinite"
        return import_extra("pandas", "pandas").DataFrame([(label, *x) for label, x in self.items()], columns=columns)


class Suite(Mapping[str, Study]):
    """A study for each task, by its name. The studies share their agents' labels and their seeds.

    `fq.sweep` makes one from a dict of models. To give tasks different lengths, make one from a dict of studies.

    >>> tasks = {"easy": fq.envs.bandit([0, 2]), "hard": fq.envs.bandit([0, 0.5])}
    >>> suite = fq.sweep(tasks, {"optimist": fq.QLearning(q0=5)}, seeds=2, steps=10)
    >>> result = suite["easy"]["optimist"]
    """

    def __init__(self, studies: Mapping[str, Study]) -> None:
        if not isinstance(studies, Mapping) or not all(isinstance(study, Study) for study in studies.values()):
            raise TypeError("fq.Suite takes a dict of studies; fq.sweep takes a dict of models, and gives a suite")
        self._studies = by_name(studies)
        first = next(iter(self._studies.values()))
        self.agents = first.agents
        self.labels = first.labels
        self.seeds = first.seeds
        self._scales: dict[tuple[str, str, int], tuple[np.ndarray, np.ndarray]] = {}
        for task, study in self._studies.items():
            if study.labels != self.labels or not np.array_equal(study.seeds, self.seeds):
                raise ValueError(f"a suite's studies must have the same labels and seeds, and {task!r} has others")

    def __getitem__(self, task: str) -> Study:
        if str(task) not in self._studies:
            raise KeyError(f"no task is named {task!r}; there are {', '.join(map(repr, self))}")
        return self._studies[str(task)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._studies)

    def __len__(self) -> int:
        return len(self._studies)

    @property
    def seconds(self) -> float:
        """How long training took."""
        return sum(study.seconds for study in self.values())

    def scores(self, curve: CurveKey | None = None, *, last: int = 1, scale: Scale = None) -> dict[str, np.ndarray]:
        """For each agent's label, `final(curve, last=last)` on a common scale, [seeds, tasks].

        By default a uniform policy scores 0 and an optimal one 1, on average. `scale` gives the two figures that score
        0 and 1 instead: one pair for all tasks, or a dict with a pair for some. A run that diverged scores -inf, and
        any other without a figure is NaN. A seed that is listed twice has one row.

        >>> suite.scores(scale=(0, 20))["optimist"].shape
        (2, 2)
        """
        pairs = self._for_tasks("scale", scale) if isinstance(scale, Mapping) else dict.fromkeys(self, scale)
        columns = []
        for task, study in self.items():
            with in_task(task):
                finals = np.array([result.final(curve, last=last) for result in study])
                pair = pairs.get(task)
                if pair is None:
                    zero, one = self._default_scale(task, curve, last)
                else:
                    zero, one = checked_scale(pair, len(self.seeds))
            diverged = [result.diverged for result in study]
            columns.append(np.where(diverged, -np.inf, (finals - zero) / (one - zero)))
        by_agent = np.stack(columns, axis=2)
        return {label: one_row_a_seed(x, self.seeds) for label, x in zip(self.labels, by_agent, strict=True)}

    def _default_scale(self, task: str, curve: CurveKey | None, last: int) -> tuple[np.ndarray, np.ndarray]:
        """It takes planning, so a table and a plot of one suite share it."""
        key = task, name_of(curve), last
        if key not in self._scales:
            self._scales[key] = default_scale(self[task], curve, last)
        return self._scales[key]

    def _for_tasks(self, argument: str, given: Mapping[str, Item]) -> dict[str, Item]:
        for task in given:
            if task not in self:
                raise ValueError(f"{argument} names {task!r}, but the tasks are {', '.join(map(repr, self))}")
        return {str(task): item for task, item in given.items()}

    def aggregate(
        self, curve: CurveKey | None = None, level: float = 0.95, *, last: int = 1, scale: Scale = None
    ) -> Aggregate:
        """Each agent's interquartile mean of `scores` over tasks and seeds, with a stratified bootstrap interval.

        A run with no score counts as infinitely bad, with a warning. The answer prints as a table, the best first.

        `curve`, `last` and `scale` are as for `scores`, and `level` is the interval's confidence.

        >>> interquartile_mean = suite.aggregate()["optimist"].mean
        """
        scores = self.scores(curve, last=last, scale=scale)
        estimates = {label: estimate(values, level) for label, values in scores.items()}
        caveats = caveats_of(scores)
        for caveat in caveats:
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
        rows = [(label, *estimates[label].figures()) for label in best_first(scores)]
        names = "agent", "interquartile mean", interval_title(level)
        return Aggregate(estimates, Report(self._heading, [names, *rows], self._notes(curve, last, scale) + caveats))

    def summary(
        self, curve: CurveKey | None = None, level: float = 0.95, *, last: int = 1, scale: Scale = None
    ) -> Report:
        """The table of `aggregate`, with a column for each task's own interquartile mean.

        It takes the same arguments, and has `to_markdown()` and `to_latex()`.

        >>> table = suite.summary().to_markdown()
        """
        scores = self.scores(curve, last=last, scale=scale)
        rows = [["agent", "interquartile mean", interval_title(level), *self]]
        for label in best_first(scores):
            by_task = [f"{interquartile_mean(column):z.3f}" for column in worst_if_missing(scores[label]).T]
            rows.append([label, *estimate(scores[label], level).figures(), *by_task])
        return Report(self._heading, rows, self._notes(curve, last, scale) + caveats_of(scores))

    def _notes(self, curve: CurveKey | None, last: int, scale: Scale) -> list[str]:
        how = "so that a uniform policy has 0 and an optimal one 1"
        if scale is not None:
            is_partial = isinstance(scale, Mapping) and len(scale) < len(self)
            how = f"as given, and in the other tasks {how}" if is_partial else "as given"
        notes = [f"The score is {name_of(curve)}, scaled {how}.", *last_points_note(last)]
        if len(np.unique(self.seeds)) == 1:
            notes.append(ONE_SEED_NOTE)
        return notes

    def plot_profile(
        self,
        curve: CurveKey | None = None,
        ax: Axes | None = None,
        *,
        level: float = 0.95,
        last: int = 1,
        scale: Scale = None,
        note: bool = True,
        **style: object,
    ) -> Axes:
        """Draw the share of each agent's runs whose score is above each threshold, and return the axes.

        The band is the bootstrap interval at each threshold by itself. `note` and `style` are as in `Curve.plot`.

        `curve`, `level`, `last` and `scale` are as for `aggregate`. It draws on `ax`, or on new axes.

        >>> ax = suite.plot_profile()
        """
        curve, ax = curve_and_axes(curve, ax)
        scores = self.scores(curve, last=last, scale=scale)
        thresholds = profile_thresholds(np.concatenate(list(scores.values()), axis=None))
        bands = [profile(label, values, thresholds, level) for label, values in scores.items()]
        with plots.axes_with_legend(ax, self.labels) as ax:
            for band in bands:
                plots.draw_band(ax, band, {"drawstyle": "steps-post", **style})
        n_seeds = len(np.unique(self.seeds))
        text = f"{plots.describe_band(interval_title(level), n_seeds)} on {counted(len(self), 'task')}"
        x_title = "score (uniform 0, optimal 1)" if scale is None else "score"
        plots.label_axes(ax, x_title, "share of runs above the score", text if note else None)
        ax.set_ylim(-0.02, 1.02)
        return ax

    def to_frame(self) -> DataFrame:
        """The studies' pandas tables one after another, with a first column `task`.

        >>> mean_rewards = suite.to_frame().groupby("task")["reward"].mean()
        """
        frames = {task: study.to_frame() for task, study in self.items()}
        return import_extra("pandas", "pandas").concat(frames, names=["task"]).reset_index(0).reset_index(drop=True)

    def resume(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        mdp: Mapping[str, MDP | Sequence[MDP]] | None = None,
        *,
        points: int | None = None,
        max_states: int | None = None,
        record: Iterable[Recordable] = (),
        threads: int | None = None,
        device: str = "cpu",
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Suite:
        """Train every agent on, with the arguments of `Result.resume`, and give a new suite.

        `mdp` is a dict, with new models for some tasks.

        >>> changed = suite.resume(steps=5, mdp={"easy": fq.envs.bandit([2, 0])})
        """
        if mdp is not None and not isinstance(mdp, Mapping):
            raise TypeError(f"a suite's new models go in a dict by task, not in {type(mdp).__name__}")
        models = self._for_tasks("mdp", mdp or {})
        jobs = []
        for task, study in self.items():
            with in_task(task):
                job = study._extended(models.get(task), steps, episodes, points, record)
                jobs.append(job.with_max_states(max_states))
        trained = train_studies(jobs, RunOptions(threads, device, executor, progress), list(self.values()))
        return Suite({task: Study(results, self[task]._labels) for task, results in zip(self, trained, strict=True)})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every study to `path`, one .npz file. What `fq.load` reads can be resumed.

        >>> suite.save("suite.npz")
        """
        archive = Archive("suite", {"tasks": list(self)}, {})
        for i, study in enumerate(self.values()):
            archive.put(f"task {i}", study.to_archive())
        saving.save(path, archive)

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        tasks = archive.header["tasks"]
        return cls({task: Study.from_archive(archive.get(f"task {i}")) for i, task in enumerate(tasks)})

    @property
    def _heading(self) -> str:
        agents = counted(len(self.labels), "agent")
        tasks = counted(len(self), "task")
        seeds = counted(len(self.seeds), "seed")
        return f"{agents} on {tasks}, {seeds} each"

    def __repr__(self) -> str:
        return f"<Suite of {self._heading}: {', '.join(map(repr, self))}>"
