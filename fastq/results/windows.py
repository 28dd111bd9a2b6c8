"""From the sums that training leaves to the curves, each made when it is first asked for."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastq.results.curves import Curve
from fastq.simulate.records import log_fields
from fastq.train.job import Job
from fastq.train.population import history_field
from fastq.train.recordable import ALWAYS_RECORDED, ON_REQUEST, Measure, Visits

# Each of these curves is one sum over the window, divided by another.
_RATIOS = {
    "reward": ("window_reward", "t"),
    "episode_return": ("window_returns", "episodes"),
    "episode_length": ("lengths", "episodes"),
    "optimal_action": ("optimal", "judged"),
}


class Curves(Mapping[str | Visits, Curve]):
    """A result's curves, by name."""

    def __init__(self, job: Job, history: np.ndarray) -> None:
        self._job = job
        self._recorded = history
        logged = (name.removeprefix("log sum ") for name in history.dtype.names or () if name.startswith("log sum "))
        self._keys = *ALWAYS_RECORDED, *job.record, *logged
        self._made: dict[str | Visits, Curve] = {}

    def __iter__(self) -> Iterator[str | Visits]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return (key.name if isinstance(key, Measure) else key) in self._keys

    def __repr__(self) -> str:
        return f"<curves {', '.join(map(repr, self))}>"

    def __getitem__(self, key: str | Visits | Measure) -> Curve:
        key = key.name if isinstance(key, Measure) else key
        if key not in self:
            advice = f"; train with record=[{key!r}]" if key in ON_REQUEST or isinstance(key, Visits) else ""
            raise KeyError(f"{key!r} was not recorded, only {', '.join(map(str, self))}{advice}")
        if key not in self._made:
            windows = self._windows
            values = self._values(key)
            values[np.isnan(windows.history["total"])] = np.nan  # the agent has diverged, or did not come so far
            if windows.last is not None:
                _repeat_last_values(values, windows)
            self._made[key] = Curve(str(key), self._job.segments[0].unit, windows.x, values, self._job.seeds)
        return self._made[key]

    @cached_property
    def _windows(self) -> "_Windows":
        job = self._job
        history = self._recorded
        if job.doubling:
            return _doubled(job, history)
        unit = job.segments[0].unit
        if all(segment.unit == unit for segment in job.segments):
            return _Windows(job.window_ends, history)
        # After a segment in the other unit, seeds differ in the first one's, and x is their mean.
        clock = np.ma.masked_invalid(history_field(job, history, "t" if unit == "steps" else "episodes"))
        return _Windows(clock.mean(0).filled(np.nan), history)

    def _field(self, name: str) -> np.ndarray:
        return history_field(self._job, self._windows.history, name)

    def _increase(self, name: str) -> np.ndarray:
        """Within each window. Counts run on, also past points that a cap on steps left out."""
        sums = self._field(name)
        if _is_by_window(name):
            return sums
        if np.isnan(sums).any():
            sums = np.maximum.accumulate(np.nan_to_num(sums), axis=1)
        return np.diff(sums, prepend=0)

    def _values(self, key: str | Visits) -> np.ndarray:
        if isinstance(key, Visits):
            return self._increase(f"visits {self._job.counted.index(key)}")
        if key == "total_reward":
            return self._field("total").copy()
        if key in self._job.record and key not in _RATIOS:
            return self._field(key if key in ON_REQUEST else f"measure {key}").copy()
        total, count = map(self._increase, _RATIOS.get(key) or log_fields([key]))
        return np.divide(total, count, out=np.full(total.shape, np.nan), where=count > 0)


class _Windows(NamedTuple):
    x: np.ndarray
    history: np.ndarray
    last: np.ndarray | None = None  # under `until`, the window in which each seed stopped


def _repeat_last_values(values: np.ndarray, windows: _Windows) -> None:
    """From where each seed stopped. No episode may have ended in that very window, and then an earlier one counts."""
    assert windows.last is not None
    places = np.arange(len(windows.x))
    last = windows.last[:, None]
    counts = (places <= last) & (~np.isnan(values) | np.isnan(windows.history["total"]))
    source = np.where(counts, places, 0).max(1, keepdims=True)
    np.copyto(values, np.take_along_axis(values, source, 1), where=places >= last)


def _is_by_window(field: str) -> bool:
    """Whether it is a sum over one window. The others run on from the start."""
    return field.startswith(("window_", "log "))


def _doubled(job: Job, history: np.ndarray) -> _Windows:
    """The history of a run that stops by itself, in even windows that cover its longest seed."""
    assert job.doubling
    steps = np.nan_to_num(history["t"])
    last_point = steps.argmax(1)  # the first of the highest, so a window that was only begun is left out
    is_reached = np.arange(history.shape[1]) <= last_point[:, None]
    window_of = (job.window_ends - 1) // job.doubling.width_for(int(job.window_ends[last_point].max()))
    firsts = np.searchsorted(window_of, np.arange(window_of[last_point].max() + 2))
    merged = np.take_along_axis(history, np.minimum(firsts[1:] - 1, last_point[:, None]), 1)
    has_episodes = np.diff(np.nan_to_num(history["episodes"]), prepend=0) > 0
    for name in filter(_is_by_window, history.dtype.names or ()):
        counts = is_reached & has_episodes if name == "window_returns" else is_reached
        merged[name] = np.add.reduceat(np.where(counts, history[name], 0)[:, : firsts[-1]], firsts[:-1], axis=1)
    return _Windows(job.window_ends[firsts[1:] - 1], merged, window_of[last_point])
