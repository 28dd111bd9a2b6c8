"""Settings that change as an agent learns."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeAlias

from fastq.agents.settings import Limit, Settings
from fastq.runtime.lanes import Value, cast, exp, log, maximum, minimum, ordinary_log, where


class Clock(NamedTuple):
    """How far an agent has come."""

    step: Value
    episode: Value
    visits: Callable[[], Value]  # counted only in runs that ask


class Schedule(Settings):
    """A number that depends on the agent's clock."""

    def at(self, clock: Clock) -> Value:
        raise NotImplementedError

    def extremes(self) -> tuple[float, float]:
        """Two numbers between which it always lies."""
        raise NotImplementedError


Rate: TypeAlias = float | Schedule


class _Ramp(Schedule):
    start: float
    end: float
    over: float
    per: str = "step"

    _limits: ClassVar = {"start": Limit(fixed=True), "end": Limit(fixed=True), "over": Limit(1, fixed=True)}
    _choices: ClassVar = {"per": ("step", "episode")}

    def extremes(self) -> tuple[float, float]:
        return self.start, self.end

    def _share_done(self, clock: Clock) -> Value:
        return minimum(cast(getattr(clock, self.per), self.over.dtype) / self.over, 1)  # type: ignore[attr-defined]


class Linear(_Ramp):
    """Goes in a straight line from `start` to `end` in `over` steps, or episodes with `per="episode"`, and stays."""

    def at(self, clock: Clock) -> Value:
        done = self._share_done(clock)
        return self.start * (1 - done) + self.end * done


class Exponential(_Ramp):
    """Goes by a constant factor from `start` to `end` in `over` steps, or episodes with `per="episode"`, and stays."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.start, self.end) <= 0:
            raise ValueError(f"{self!r} needs a start and an end above 0; Linear can reach 0")

    def at(self, clock: Clock) -> Value:
        done = self._share_done(clock)
        return where(done < 1, self.start * exp(done * log(self.end / self.start)), self.end)


class VisitDecay(Schedule):
    """1 / n^power. n counts visits, this one included: to the pair in an agent's setting, to the state in exploring."""

    power: float = 1.0

    _limits: ClassVar = {"power": Limit(0, fixed=True)}

    def extremes(self) -> tuple[float, float]:
        return 0, 1

    def at(self, clock: Clock) -> Value:
        return exp(-self.power * ordinary_log(cast(maximum(clock.visits(), 1), self.power.dtype)))  # type: ignore[attr-defined]
