"""Training many agents on the same seeds, and what that gives."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastq.agents.base import Agent
from fastq.io.archive import Archive
from fastq.io.report import Report, counted
from fastq.model import MDP
from fastq.results import labels as settings
from fastq.results import ranking
from fastq.results.pictures import draw_curves, draw_sensitivity
from fastq.results.result import Result
from fastq.results.statistics import one_row_a_seed
from fastq.results.summary import closing_notes, extent
from fastq.runtime.extras import import_extra
from fastq.runtime.memory import require_memory
from fastq.train import saving
from fastq.train.job import Job, Visits
from fastq.train.population import Population
from fastq.train.running import carry_out

Key = str | Visits | None


def sweep(
    mdp: MDP | Sequence[MDP],
    agents: Iterable[Agent] | Mapping[str, Agent],
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    seeds: int | Iterable[int] = 1,
    steps: int | None = None,
    episodes: int | None = None,
    record: Iterable[str | Visits] = (),
    points: int | None = None,
    keep_q: bool = True,
    dtype: Any = "float64",
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    progress: bool | None = None,
) -> "Study":
    """Train each agent on the same seeds. `study[i]` has the bits of `train(mdp, agents[i], ...)`.

    Agents that differ only in real numbers share one run, so settings cost what seeds cost. A dict gives the agents
    labels. With `checkpoint`, progress is saved to that file as the sweep goes, and the same call goes on from it.
    The other arguments are those of `train`.
    """
    if not isinstance(agents, Iterable):
        raise TypeError(f"sweep takes a list of agents, not {agents!r}; fq.train takes one")
    labels = [str(name) for name in agents] if isinstance(agents, Mapping) else None
    listed = list(agents.values() if isinstance(agents, Mapping) else agents)
    if not listed:
        raise ValueError("a sweep needs at least one agent")
    job = Job.checked(listed, seeds, record, dtype, keep_q).extended(mdp, steps, episodes, points)
    return Study(_train(job, [], threads, device, executor, progress, checkpoint), labels)


def _train(job: Job, earlier: Sequence[Result], *how: Any) -> list[Result]:
    """A result for each of the job's agents. Those that can share a kernel are trained together."""
    groups = defaultdict(list)
    for i, agent in enumerate(job.agents):
        shared = tuple(leaf.value for leaf in agent._kernel_settings if leaf.kind == "shared")
        groups[type(agent), job.rule(agent), shared].append(i)
    jobs = [replace(job, agents=tuple(job.agents[i] for i in group)) for group in groups.values()]
    befores = [Population.joined([earlier[i]._population for i in x]) if earlier else None for x in groups.values()]

    results, n = {}, len(job.seeds)
    for group, (population, seconds) in zip(groups.values(), carry_out(jobs, befores, *how), strict=True):
        for place, i in enumerate(group):
            own, rows = replace(job, agents=(job.agents[i],)), slice(place * n, (place + 1) * n)
            results[i] = Result(
                own, population.rows(rows), seconds / len(group) + (earlier[i].seconds if earlier else 0)
            )
    return [results[i] for i in range(len(results))]


class Study(Sequence[Result]):
    """A result for each agent of a sweep, by its place or by its label. A slice is a smaller study."""

    def __init__(self, results: Iterable[Result], labels: Sequence[str] | None = None) -> None:
        self._results, self._labels = list(results), labels
        if not self._results or not all(x._job.differs_only_in_agents(self[0]._job) for x in self._results[1:]):
            raise ValueError("a study needs results that share their model, seeds, length and curves; use fq.sweep")
        self.agents, self.seeds = [result.agent for result in self._results], self._results[0].seeds

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Study(self._results[key], self._labels and self._labels[key]) if self._results[key] else []
        if isinstance(key, str) and key not in self.labels:
            raise KeyError(f"no agent is labelled {key!r}; there are {', '.join(map(repr, self.labels))}")
        return self._results[self.labels.index(key) if isinstance(key, str) else key]

    @cached_property
    def settings(self) -> list[dict[str, Any]]:
        """Each agent's class and settings, by the names that `to_frame` and `plot_sensitivity` use."""
        return settings.settings_table(self.agents)

    @cached_property
    def labels(self) -> list[str]:
        """As they were given, or else the settings in which the agents differ."""
        return list(self._labels or settings.labels(self.settings))

    @property
    def seconds(self) -> float:
        """How long training took."""
        return sum(result.seconds for result in self)

    def _ranked(self, curve: Key, lowest: bool | None) -> tuple[list[int], list[str]]:
        """The agents' places, the best first, and what a reader must know about that order."""
        lowest = curve in ranking.LOWER_IS_BETTER if lowest is None else lowest
        worst = np.inf if lowest else -np.inf
        each = [np.where(result.diverged, worst, result.final(curve)) for result in self]
        finals = one_row_a_seed(np.stack(each, 1), self.seeds)
        order = ranking.ranked(finals, lowest)
        caveats, name = [], curve or "total_reward"
        if count := int((~np.isfinite(finals)).sum()):
            caveats.append(
                f"{name} is not finite in {count:,} of {finals.size:,} runs, which counts against their agents"
            )
        if equals := ranking.tied(finals, order[0]):
            who = "all the agents" if len(equals) == len(self) - 1 else f"the best {len(equals) + 1:,} agents"
            caveats.append(f"every seed ties on {name} for {who}, so it cannot choose among them")
        return order, caveats

    def best(self, curve: Key = None, *, lowest: bool | None = None) -> Result:
        """The result with the best mean total reward, or last point of `curve`. Where every seed ties, it warns.

        The best is the highest, but the lowest for "q_error", "regret" and "episode_length", or as `lowest` says.
        A seed that diverged counts as infinitely bad.
        The winner's own figure is flattered by having been chosen; confirm it on fresh seeds.
        """
        order, caveats = self._ranked(curve, lowest)
        for caveat in caveats:
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
        return self[order[0]]

    def summary(self, curve: Key = None, level: float = 0.95) -> Report:
        """Text, and a table in a notebook: each agent's total reward or last point of `curve`, the best first.

        Without `curve`, the last point of each curve that `record` asked for is there too.
        """
        (order, caveats), job = self._ranked(curve, None), self[0]._job
        keys = [curve] if curve else [None, *job.record]
        names = [x for key in keys for x in (str(key or "total_reward"), f"{100 * level:g}% interval")]
        rows, notes, digits = [], [], len(str(len(self) - 1))
        for i in order:
            estimates = [self[i].estimate(key, level) for key in keys]
            rows.append([f"{i:>{digits}}  {self.labels[i]}", *(x for each in estimates for x in each.figures())])
            named = zip(names[::2], estimates, strict=True)
            notes += [f"{self.labels[i]}: {name}: {each.caveat}" for name, each in named if each.caveat]
        notes += caveats + closing_notes(job, [result._population.state for result in self], self.seconds)
        return Report(f"{self._heading}, the best first", [["agent", *names], *rows], notes)

    def to_frame(self) -> Any:
        """A pandas table with a row for each agent and seed at each point.

        Its columns are `index` in the study, `agent` (the label), `kind` (the class), each setting, and a result's.
        """
        pandas = import_extra("pandas", "pandas")
        agents = pandas.DataFrame([{"agent": x} | row for x, row in zip(self.labels, self.settings, strict=True)])
        frames = [result.to_frame() for result in self]
        repeated = agents.loc[agents.index.repeat(len(frames[0]))].reset_index()
        return pandas.concat([repeated, pandas.concat(frames, ignore_index=True)], axis=1)

    def plot(self, curve: Any = None, ax: Any = None, **options: Any) -> Any:
        """Draw each agent's curve with its band and a legend, and return the axes. `options` go to `Curve.plot`.

        By default it is the curve that `Result.plot` draws.
        """
        key, ax = self[0]._to_draw(curve, ax)
        return draw_curves([result.curves[key] for result in self], self.labels, ax, options)

    def plot_sensitivity(self, setting: str, curve: Key = None, ax: Any = None, *, level: float = 0.95) -> Any:
        """Draw the total reward, or the last point of `curve`, against a setting such as "alpha". Returns the axes.

        There is a line, with its interval, for each combination of the other settings.
        """
        estimates, title = [x.estimate(curve, level) for x in self], self[0].curves[curve or "total_reward"].title
        return draw_sensitivity(self.settings, setting, estimates, title, level, ax)

    def resume(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        mdp: MDP | Sequence[MDP] | None = None,
        *,
        points: int | None = None,
        threads: int | None = None,
        device: str = "cpu",
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> "Study":
        """Train every agent on, as `Result.resume` does, and give a new study."""
        self[0]._memory("resume")
        # The old agents, a copy that joins them, and the new ones are all held at once.
        n_bytes = 3 * sum(result._population.n_bytes for result in self)
        require_memory(n_bytes, "resuming this study", "resume a slice of it at a time")
        job = replace(self[0]._job, agents=tuple(result._runnable.agents[0] for result in self))
        job = job.extended(mdp, steps, episodes, points)
        return Study(_train(job, self, threads, device, executor, progress), self._labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every run, and the model once, to a .npz file that `fq.load` reads and that can be resumed."""
        archive = saving.pack_runs("study", [result._run for result in self], [result.q for result in self])
        archive.header["labels"] = self._labels
        saving.save(path, archive)

    @classmethod
    def from_archive(cls, archive: Archive) -> Self:
        results, labels = [Result(*run) for run in saving.unpack_runs(archive)], archive.header["labels"]
        return cls(results, labels and [str(label) for label, _ in zip(labels, results, strict=True)])

    @property
    def _heading(self) -> str:
        return f"{counted(len(self), 'agent')} on {extent(self[0]._job)}"

    def __repr__(self) -> str:
        return f"<Study of {self._heading}>"
