"""What training many agents on the same seeds gives."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.archive import Archive
from fastq.io.report import Report, counted
from fastq.results.curves import CurveKey, name_of, or_total_reward
from fastq.results.game_result import GameResult, result_of
from fastq.results.labels import Row, setting_of, settings_table, short_names
from fastq.results.plots import axes_with_legend, describe_band, draw_heat_map, draw_sensitivity, label_axes
from fastq.results.result import Result
from fastq.results.statistics import one_row_a_seed, ranked, tied
from fastq.results.summary import (
    closing_notes,
    extent,
    grows_with_length,
    interval_title,
    last_points_note,
    require_comparable,
)
from fastq.results.training import RunOptions, train_studies
from fastq.runtime.extras import import_extra
from fastq.runtime.memory import require_memory
from fastq.train import saving
from fastq.train.job import Job, Task
from fastq.train.recordable import Recordable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

LOWER_IS_BETTER = "q_error", "regret", "episode_length"


class Study(Sequence[Result]):
    """A result for each agent of a sweep, by its place or by its label. A slice is a smaller study.

    `fq.sweep` makes one. So does this class, from `results` that differ only in their agent, with any `labels`.

    >>> agents = fq.grid(fq.QLearning, alpha=[0.1, 0.5], q0=[0, 5])
    >>> study = fq.sweep(fq.envs.bandit(), agents, seeds=2, steps=10)
    >>> pair = fq.Study([study[0], study[3]], labels=["slow", "quick"])
    >>> pair["quick"].agent.alpha
    0.5
    """

    def __init__(self, results: Iterable[Result], labels: Sequence[str] | None = None) -> None:
        self._results = list(results)
        self._labels = labels
        if not self._results or not all(x._job.differs_only_in_agents(self[0]._job) for x in self._results[1:]):
            raise ValueError("a study needs results that share their model, seeds, length and curves; use fq.sweep")
        self.agents = [result.agent for result in self._results]
        self.seeds = self._results[0].seeds

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, key: int | str) -> Result: ...
    @overload
    def __getitem__(self, key: slice) -> Study: ...
    def __getitem__(self, key: int | str | slice) -> Result | Sequence[Result]:
        if isinstance(key, slice):
            results = self._results[key]
            labels = self._labels and self._labels[key]
            return Study(results, labels) if results else []
        if isinstance(key, str) and key not in self.labels:
            raise KeyError(f"no agent is labelled {key!r}; there are {', '.join(map(repr, self.labels))}")
        return self._results[self.labels.index(key) if isinstance(key, str) else key]

    @cached_property
    def settings(self) -> list[Row]:
        """Each agent's class and settings, by the names that `to_frame` and `plot_sensitivity` use."""
        return settings_table(self.agents)

    @cached_property
    def labels(self) -> list[str]:
        """As they were given, or else the settings in which the agents differ."""
        return list(self._labels or short_names(self.settings))

    @cached_property
    def players(self) -> list[Study]:
        """In a game: a study of each player's results."""
        if not isinstance(self[0], GameResult):
            raise AttributeError("only a study of a game has players")
        each = zip(*(result.players for result in self), strict=True)  # type: ignore[attr-defined]
        return [Study(results, self.labels) for results in each]

    @property
    def seconds(self) -> float:
        """How long training took."""
        return sum(result.seconds for result in self)

    def _ranked(self, curve: CurveKey | None, last: int, lowest: bool | None) -> tuple[list[int], list[str]]:
        """The agents' places, the best first, and what a reader must know about that order."""
        lowest = curve in LOWER_IS_BETTER if lowest is None else lowest
        worst = np.inf if lowest else -np.inf
        each = [np.where(result.diverged, worst, result.final(curve, last=last)) for result in self]
        finals = one_row_a_seed(np.stack(each, 1), self.seeds)
        order = ranked(-finals if lowest else finals)
        name = name_of(curve)
        caveats = []
        if count := int((~np.isfinite(finals)).sum()):
            caveats.append(
                f"{name} is not finite in {count:,} of {finals.size:,} runs, which counts against their agents"
            )
        if equals := tied(finals, order[0]):
            who = "all the agents" if len(equals) == len(self) - 1 else f"the best {len(equals) + 1:,} agents"
            caveats.append(f"every seed ties on {name} for {who}, so it cannot choose among them")
        return order, caveats

    def best(self, curve: CurveKey | None = None, *, last: int = 1, lowest: bool | None = None) -> Result:
        """The result with the best mean of `final(curve, last=last)`. Where every seed ties, it warns.

        The best is the highest, but the lowest for "q_error", "regret" and "episode_length", or as `lowest` says.
        A seed that diverged counts as infinitely bad.
        The winner's own figure is flattered by having been chosen; confirm it on fresh seeds.

        >>> best_agent = study.best("total_reward").agent
        """
        require_comparable(self[0]._job, curve)
        order, caveats = self._ranked(curve, last, lowest)
        for caveat in caveats:
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
        return self[order[0]]

    def summary(
        self, curve: CurveKey | None = None, level: float = 0.95, *, last: int = 1, lowest: bool | None = None
    ) -> Report:
        """Text, and a table in a notebook: each agent's `estimate`, in the order of `best`.

        Without `curve`, each curve that `record` asked for is there too. It has `to_markdown()` and `to_latex()`.

        `level` and `last` are as for `Result.estimate`, and `lowest` as for `best`.

        >>> table = study.summary("reward", last=5).to_latex()
        """
        job = self[0]._job
        is_ranked = not grows_with_length(job, curve)
        order, caveats = self._ranked(curve, last, lowest) if is_ranked else (list(range(len(self))), [])
        keys: list[CurveKey | None] = [None, *job.record] if curve is None else [curve]
        rows = [["agent", *(title for key in keys for title in (name_of(key), interval_title(level)))]]
        notes = last_points_note(last)
        digits = len(str(len(self) - 1))
        for i in order:
            estimates = {name_of(key): self[i].estimate(key, level, last=last) for key in keys}
            figures = [figure for estimate in estimates.values() for figure in estimate.figures()]
            rows.append([f"{i:>{digits}}  {self.labels[i]}", *figures])
            notes += [f"{self.labels[i]}: {name}: {x.caveat}" for name, x in estimates.items() if x.caveat]
        notes += caveats + closing_notes(job, [result._population.state for result in self], self.seconds)
        heading = f"{self._heading}, the best first" if is_ranked else self._heading
        return Report(heading, rows, notes)

    def to_frame(self) -> DataFrame:
        """A pandas table with a row for each agent and seed at each point.

        Its columns are `index` in the study, `agent` (the label), `kind` (the class), each setting, and a result's.

        >>> mean_rewards = study.to_frame().groupby("alpha")["reward"].mean()
        """
        pandas = import_extra("pandas", "pandas")
        rows = [{"agent": label} | row for label, row in zip(self.labels, self.settings, strict=True)]
        agents = pandas.DataFrame(rows).reset_index()
        frames = [result._frame({"task", *agents.columns}) for result in self]
        repeated = agents.loc[agents.index.repeat([len(frame) for frame in frames])].reset_index(drop=True)
        return pandas.concat([repeated, pandas.concat(frames, ignore_index=True)], axis=1)

    def plot(self, curve: CurveKey | Axes | None = None, ax: Axes | None = None, **options: object) -> Axes:
        """Draw the curve of each agent that has it, with a legend, and return the axes.

        `ax` and `options` go to `Curve.plot`. By default it is the curve that `Result.plot` draws.

        >>> ax = study.plot("reward", smooth=3)
        """
        key, ax = self[0]._to_draw(curve, ax)
        # Where no agent has the curve, the first says which there are.
        places = [i for i, result in enumerate(self) if key in result.curves] or [0]
        curves = [self[i].curves[key] for i in places]
        labels = [self.labels[i] for i in places]
        with axes_with_legend(ax, labels) as ax:
            for each, label in zip(curves, labels, strict=True):
                each.plot(ax, label=label, **options)  # type: ignore[arg-type]
        return ax

    def plot_sensitivity(
        self,
        setting: str,
        curve: CurveKey | None = None,
        ax: Axes | None = None,
        *,
        level: float = 0.95,
        last: int = 1,
        label: str | None = None,
        note: bool = True,
        **style: object,
    ) -> Axes:
        """Draw each agent's `estimate` against a setting such as "alpha", and return the axes.

        There is a line, with its interval, for each combination of the other settings. To overlay studies, give each
        the same `ax` and its own `label`. `note` and `style` are as in `Curve.plot`.

        `curve`, `level` and `last` are as for `Result.estimate`.

        >>> ax = study.plot_sensitivity("alpha", "reward", last=5)
        """
        estimates = [result.estimate(curve, level, last=last) for result in self]
        ax = draw_sensitivity(ax, self.settings, setting, estimates, label, style)
        text = describe_band(f"mean and {interval_title(level)}", estimates[0].n_seeds)
        if last > 1:
            text += f"; last {last:,} points"
        title = self[0].curves[or_total_reward(curve)].title
        label_axes(ax, setting, title, text if note else None)
        return ax

    def plot_heat_map(
        self,
        x: str,
        y: str,
        value: CurveKey | Callable[[Result], ArrayLike] | None = None,
        ax: Axes | None = None,
        *,
        last: int = 1,
        label: str | None = None,
        **style: object,
    ) -> Axes:
        """Draw the mean of a figure over the settings `x` and `y`, on `ax` or on new axes, and return those.

        A setting is one such as "alpha", or that of a schedule, such as "epsilon.over". `value` is a curve, whose
        `estimate` is drawn, or a function that gives numbers for a result. `label` names it, and `style` goes to
        Matplotlib's `pcolormesh`.

        `last` is as for `Result.estimate`.

        >>> ax = study.plot_heat_map("alpha", "q0", "reward", last=5)
        """
        cells = []
        for result, row in zip(self, self.settings, strict=True):
            cells.append(tuple(setting_of(result.agent, row, name) for name in (x, y)))
            if None in cells[-1]:
                missing = (x, y)[cells[-1].index(None)]
                raise ValueError(f"{result.agent!r} has no one setting {missing!r}; there are {', '.join(row)}")
        if len(set(cells)) < len(cells):
            raise ValueError(
                f"several agents have the same {x} and {y}; draw a study of those that differ only in these"
            )
        if callable(value):
            means = [np.asarray(value(result)).mean() for result in self]
            title = label or ""
        else:
            means = [result.estimate(value, last=last).mean for result in self]
            title = label or self[0].curves[or_total_reward(value)].title
        return draw_heat_map(ax, (x, y), cells, means, title, style)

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
    ) -> Study:
        """Train every agent on, with the arguments of `Result.resume`, and give a new study.

        >>> longer = study.resume(steps=5)
        """
        job = self._extended(mdp, steps, episodes, points, record).with_max_states(max_states)
        (results,) = train_studies([job], RunOptions(threads, device, executor, progress), [self])
        return Study(results, self._labels)

    def _extended(
        self,
        mdp: Task | None,
        steps: int | None,
        episodes: int | None,
        points: int | None,
        record: Iterable[Recordable],
    ) -> Job:
        """The job that resumes this study."""
        self[0]._memory("resume")
        # The old agents, a copy that joins them, and the new ones are all held at once.
        n_bytes = 3 * sum(result._population.n_bytes for result in self)
        require_memory(n_bytes, "resuming this study", "resume a slice of it at a time")
        job = replace(self[0]._runnable, line_ups=tuple(result._runnable.line_ups[0] for result in self))
        return job.with_measures(record).extended(mdp, steps, episodes, points)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every run, and the model once, to `path`, a .npz file. What `fq.load` reads can be resumed.

        >>> study.save("study.npz")
        """
        saving.save(path, self.to_archive())

    def to_archive(self) -> Archive:
        archive = saving.pack_runs("study", [result._run for result in self])
        archive.header["labels"] = self._labels
        return archive

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        results = [result_of(*run) for run in saving.unpack_runs(archive)]
        labels = archive.header["labels"]
        return cls(results, labels and [str(label) for label, _ in zip(labels, results, strict=True)])

    @property
    def _heading(self) -> str:
        return f"{counted(len(self), 'agent')} on {extent(self[0]._job)}"

    def __repr__(self) -> str:
        return f"<Study of {self._heading}>"
