"""From the sums that training leaves to the curves, each made when it is first asked for."""

from collections.abc import Iterator, Mapping

import numpy as np

from fastq.results.curves import Curve
from fastq.train.job import ALWAYS_RECORDED, ON_REQUEST, Job, Visits
from fastq.train.population import history_field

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
        self._job, self._history, self._keys = job, history, (*ALWAYS_RECORDED, *job.record)
        self._made: dict[str | Visits, Curve] = {}

    def __iter__(self) -> Iterator[str | Visits]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __repr__(self) -> str:
        return f"<curves {', '.join(map(repr, self))}>"

    def __getitem__(self, key: str | Visits) -> Curve:
        if key not in self:
            advice = f"; train with record=[{key!r}]" if key in ON_REQUEST or isinstance(key, Visits) else ""
            raise KeyError(f"{key!r} was not recorded, only {', '.join(map(str, self))}{advice}")
        if key not in self._made:
            values = self._values(key)
            values[np.isnan(self._history["total"])] = np.nan  # the agent has diverged, or did not come so far
            self._made[key] = Curve(str(key), self._job.legs[0].unit, self._x(), values, self._job.seeds)
        return self._made[key]

    def _sum(self, name: str) -> np.ndarray:
        return history_field(self._job, self._history, name)

    def _gain(self, name: str) -> np.ndarray:
        """Rewards are summed window by window. Counts run on, also past points that a cap on steps left out."""
        sums = self._sum(name)
        if name.startswith("window_"):
            return sums
        if np.isnan(sums).any():
            sums = np.maximum.accumulate(np.nan_to_num(sums), axis=1)
        return np.diff(sums, prepend=0)

    def _values(self, key: str | Visits) -> np.ndarray:
        if isinstance(key, Visits):
            return self._gain(f"visits {self._job.counted.index(key)}")
        if key in _RATIOS:
            gain, count = map(self._gain, _RATIOS[key])
            return np.divide(gain, count, out=np.full(gain.shape, np.nan), where=count > 0)
        return self._sum("total" if key == "total_reward" else key).copy()

    def _x(self) -> np.ndarray:
        """In the first leg's unit. After a leg in the other unit, seeds differ in it, and x is their mean."""
        legs = self._job.legs
        if all(leg.unit == legs[0].unit for leg in legs):
            return np.concatenate([leg.marks for leg in legs])
        clock = np.ma.masked_invalid(self._sum("t" if legs[0].unit == "steps" else "episodes"))
        return clock.mean(0).filled(np.nan)
