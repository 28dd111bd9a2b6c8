"""Settings that change as an agent learns."""

from collections.abc import Callable
from typing import NamedTuple

from fastq.compiler import Lanes, Number, cast, exp, log, maximum, minimum, where
from fastq.compiler.maths import ordinary_log
from fastq.model.settings import Settings, setting


class Clock(NamedTuple):
    """How far an agent has come."""

    step: Lanes
    episode: Lanes
    visits: Callable[[], Lanes]  # this one included: to the pair in an agent's setting, and elsewhere to the state


class Schedule(Settings):
    """A number that depends on how far an agent has come. A subclass lists its settings and writes `at`, a rule.

    >>> class Harmonic(fq.Schedule):
    ...     scale: float = 100.0
    ...
    ...     def at(self, clock):
    ...         return self.scale / (self.scale + clock.step)
    >>> result = fq.train(fq.envs.farm(), fq.QLearning(alpha=Harmonic(50.0)), steps=100)
    """

    def at(self, clock: Clock) -> Number:
        """Its value after `clock.step` steps and `clock.episode` episodes, at visit number `clock.visits()`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method at(self, clock)")

    def extremes(self) -> tuple[float, ...]:
        """Numbers between which it always lies, to be checked against the limits of the setting that follows it."""
        return ()


class _Ramp(Schedule):
    start: float = setting(fixed=True)
    end: float = setting(fixed=True)
    over: float = setting(low=1, fixed=True)
    per: str = setting("step", choices=("step", "episode"))

    def extremes(self) -> tuple[float, ...]:
        return self.start, self.end

    def _share_done(self, clock: Clock) -> Lanes:
        return minimum((clock.step if self.per == "step" else clock.episode) / self.over, 1)


class Linear(_Ramp):
    """Goes in a straight line from `start` to `end` in `over` steps, or episodes with `per="episode"`, and stays.

    >>> explore = fq.EpsilonGreedy(fq.Linear(1.0, 0.05, over=500, per="episode"))
    """

    def at(self, clock: Clock) -> Lanes:
        done = self._share_done(clock)
        return self.start * (1 - done) + self.end * done


class Exponential(_Ramp):
    """Goes by a constant factor from `start` to `end` in `over` steps, or episodes with `per="episode"`, and stays.

    >>> agent = fq.QLearning(alpha=fq.Exponential(0.5, 0.01, over=100_000))
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.start, self.end) <= 0:
            raise ValueError(f"{self!r} needs a start and an end above 0; Linear can reach 0")

    def at(self, clock: Clock) -> Lanes:
        done = self._share_done(clock)
        return where(done < 1, self.start * exp(done * log(self.end / self.start)), self.end)


class VisitDecay(Schedule):
    """1 / n^power. n counts visits, this one included: to the pair in an agent's setting, to the state in exploring.

    >>> agent = fq.QLearning(alpha=fq.VisitDecay(power=0.8))
    """

    power: float = setting(1.0, low=0, fixed=True)

    def extremes(self) -> tuple[float, ...]:
        return 0, 1

    def at(self, clock: Clock) -> Lanes:
        return exp(-self.power * ordinary_log(cast(maximum(clock.visits(), 1), self.power.dtype)))  # type: ignore[attr-defined]
