"""What a training run is to do, checked in full before any of it is done."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from fastq.agents.base import Agent
from fastq.io.report import counted
from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.outlines import AnyModel, Outline, outline_of
from fastq.model.world import World
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import read_only, require_memory
from fastq.simulate.learner_spec import MAX_COUNT
from fastq.simulate.state_map import MapSpec
from fastq.train.recordable import ON_REQUEST, Measure, Recordable, Stable, Visits, checked_record
from fastq.train.saved_models import SavedWorld

RECORD_BYTES = 400  # about what an agent takes besides its tables and curves
POINT_BYTES = 48  # of one agent's point on the curves that are always recorded
MAX_EPISODE_POINTS = 10_000
STEP_POINTS = 100
MOST_ROWS = 2**29  # with max_states
MAX_RESUMED_STEP_POINTS = 1000
Task: TypeAlias = AnyModel | Sequence[AnyModel]
LineUp: TypeAlias = Agent | Sequence[Agent]  # in a game: an agent for each player, or one that they all copy


class Segment(NamedTuple):
    """One call of `train` or `resume`."""

    models: tuple[AnyModel, ...]  # one, or one for each seed. In a loaded run, a `SavedWorld` may stand for one
    new_world: bool  # a new episode begins
    steps: int | None
    episodes: int | None
    window_ends: np.ndarray  # counted from the start of the last segment that changed the unit

    @property
    def mdps(self) -> list[MDP]:
        """Its models, unless they are worlds or games."""
        return [model for model in self.models if isinstance(model, MDP)]

    @property
    def unit(self) -> str:
        return "steps" if self.episodes is None else "episodes"

    @property
    def length(self) -> int:
        """In its unit."""
        return self.episodes or self.steps or 0


class Doubling(NamedTuple):
    """The windows of a run that stops by itself: at most `points`, whose width is `first_width` times a power of 2."""

    points: int
    first_width: int

    def width_for(self, length: int) -> int:
        return self.first_width << ((max(length, 1) - 1) // (self.points * self.first_width)).bit_length()

    def window_ends(self, done: int, total: int) -> np.ndarray:
        """All that any width may need, after `done` and up to `total`."""
        widths = [self.first_width << i for i in range((self.width_for(total) // self.first_width).bit_length())]
        ends = np.unique(np.outer(widths, np.arange(1, self.points + 1)))
        return np.append(ends[(ends > done) & (ends < total)], total)


@dataclass(frozen=True, eq=False)
class Job:
    """Each line-up with each of `seeds`: a row for each, line-up by line-up. They must have one structure.

    A line-up has an agent for each player, and so only one unless the model is a game. The first model says how many
    players there are, so until the job has one, its line-ups wait in `given_line_ups`.
    """

    line_ups: tuple[tuple[Agent, ...], ...]
    seeds: np.ndarray
    record: tuple[str | Visits, ...]  # the curves on request, with each measure by its name
    dtype: np.dtype
    keep_q: bool
    measures: tuple[Measure, ...] = ()  # a run from a file lacks them
    until: Stable | None = None
    doubling: Doubling | None = None
    segments: tuple[Segment, ...] = ()
    from_version_1: bool = False  # its first segments come from a file of that format version
    max_states: int | None = None
    player: int | None = None  # of a game, if this job is seen as only that player's
    given_line_ups: tuple[LineUp, ...] = ()

    @classmethod
    def checked(
        cls,
        line_ups: Sequence[LineUp],
        seeds: int | Iterable[int],
        record: Iterable[Recordable],
        dtype: DTypeLike,
        keep_q: bool,
        until: Stable | None = None,
        max_states: int | None = None,
    ) -> Self:
        for agent in (x for entry in line_ups for x in (entry if isinstance(entry, list | tuple) else [entry])):
            if not isinstance(agent, Agent):
                advice = "; call the class to make one" if isinstance(agent, type) else ""
                raise TypeError(f"an agent such as fq.QLearning() is needed, not {agent!r}{advice}")
        if not isinstance(until, Stable | None):
            raise TypeError(f"until takes fq.Stable(steps), not {until!r}")
        keys, measures = checked_record(record)
        job = cls((), _checked_seeds(seeds), keys, _checked_dtype(dtype), bool(keep_q), measures, until)
        job = replace(job, given_line_ups=tuple(line_ups))
        return (
            job if max_states is None else replace(job, max_states=whole_number("max_states", max_states, 1, MOST_ROWS))
        )

    @cached_property
    def outline(self) -> Outline:
        """Of the models of its last segment."""
        return outline_of(self.segments[-1].models[0])

    @property
    def agents(self) -> tuple[Agent, ...]:
        """Of its player, or else of the first, in each line-up."""
        return tuple(line_up[self.player or 0] for line_up in self.line_ups)

    @property
    def by_player(self) -> list[Self]:
        """The job as each of its players sees it."""
        if not self.outline.is_game:
            return [self]
        return [replace(self, player=player) for player in range(len(self.outline.actions))]

    @property
    def is_whole_game(self) -> bool:
        return self.outline.is_game and self.player is None

    def require_whole(self, verb: str) -> None:
        if self.player is not None:
            raise ValueError(f"one player's result cannot be {verb} by itself; use that of the whole game")

    @property
    def n_rows(self) -> int:
        return len(self.line_ups) * len(self.seeds)

    @property
    def n_points(self) -> int:
        return sum(len(segment.window_ends) for segment in self.segments)

    @property
    def window_ends(self) -> np.ndarray:
        return np.concatenate([segment.window_ends for segment in self.segments])

    @property
    def counted(self) -> list[Visits]:
        return [key for key in self.record if isinstance(key, Visits)]

    @property
    def measured(self) -> list[str]:
        """The names of its `Measure`s."""
        return [key for key in self.record if isinstance(key, str) and key not in ON_REQUEST]

    def differs_only_in_agents(self, other: "Job") -> bool:
        def terms(job: Job) -> tuple[object, ...]:
            segments = [(*segment[:-1], segment.window_ends.tobytes()) for segment in job.segments]
            return job.seeds.tobytes(), job.record, job.dtype, job.keep_q, job.until, job.max_states, segments

        return terms(self) == terms(other)

    def with_measures(self, record: Iterable[Recordable]) -> Self:
        """For resuming a run from a file, which holds only the names of its measures."""
        keys, given = checked_record(record)
        if new := [key for key in keys if key not in self.record]:
            raise ValueError(f"{new[0]} was not recorded from the start, so it cannot be added now")
        measures = {x.name: x for x in (*self.measures, *given)}
        if missing := [name for name in self.measured if name not in measures]:
            raise ValueError(f"a file holds no code, so resume needs record=[fq.Measure({missing[0]!r}, ...)] again")
        return replace(self, measures=tuple(measures.values()))

    def with_max_states(self, max_states: int | None) -> Self:
        """For resuming a run with more rows."""
        if max_states is None:
            return self
        if not self.max_states:
            raise ValueError("this run has a row for every state, so it takes no max_states")
        max_states = whole_number("max_states", max_states, self.max_states, MOST_ROWS)
        if len({MapSpec.of(self.outline.n_observations, rows) for rows in (self.max_states, max_states)}) > 1:
            raise ValueError("resume cannot raise max_states to 2²³ or more; train again with that many")
        return replace(self, max_states=max_states)

    def extended(self, mdp: Task | None, steps: int | None, episodes: int | None, points: int | None) -> Self:
        """This job with one more segment. `mdp` may be None after the first."""
        self.require_whole("resumed")
        if steps is None and episodes is None:
            raise ValueError("say how long to train: give steps=, episodes= or both")
        steps = None if steps is None else whole_number("steps", steps, 1, MAX_COUNT)
        episodes = None if episodes is None else whole_number("episodes", episodes, 1, MAX_COUNT)
        points = None if points is None else whole_number("points", points, 1)
        new_world = mdp is not None or not self.segments
        models = self._checked_models(mdp) if new_world else self.segments[-1].models
        segment = Segment(models, new_world, steps, episodes, np.empty(0))
        job = self._with_doubling(segment, points) if self.until else self
        if not self.segments:
            line_ups = tuple(_line_up(entry, outline_of(models[0])) for entry in self.given_line_ups)
            job = replace(job, line_ups=line_ups, given_line_ups=())
        return replace(job, segments=(*self.segments, segment._replace(window_ends=job._window_ends(segment, points))))

    def of_seeds(self, places: slice) -> Self:
        """The same job for some of its seeds."""

        def share(agent: Agent) -> Agent:
            return replace(agent, q0=np.asarray(agent.q0)[places]) if np.ndim(agent.q0) == 3 else agent

        line_ups = tuple(tuple(map(share, line_up)) for line_up in self.line_ups)
        segments = tuple(x._replace(models=x.models[places]) if len(x.models) > 1 else x for x in self.segments)
        return replace(self, line_ups=line_ups, seeds=self.seeds[places], segments=segments)

    def _with_doubling(self, segment: Segment, points: int | None) -> Self:
        assert self.until
        if self.segments and (segment.unit != self.segments[0].unit or points):
            raise ValueError(f"a run with until= goes on by {self.segments[0].unit}, and with the points that it had")
        points = points or STEP_POINTS
        first_width = 1 if segment.episodes else math.ceil(min(self.until.steps, segment.length) / points)
        return replace(self, doubling=self.doubling or Doubling(points, first_width))

    def _window_ends(self, segment: Segment, points: int | None) -> np.ndarray:
        length = segment.length
        before = self.segments[-1] if self.segments and self.segments[-1].unit == segment.unit else None
        done = int(before.window_ends[-1]) if before else 0
        if self.doubling:
            self._require_room(self.doubling.points)
            return self.doubling.window_ends(done, done + length)
        if points is None and before:  # windows as wide as before, within reason
            most = max(len(before.window_ends), MAX_EPISODE_POINTS if segment.episodes else MAX_RESUMED_STEP_POINTS)
            points = min(most, max(1, round(length * len(before.window_ends) / before.length)))
        points = min(points or (MAX_EPISODE_POINTS if segment.episodes else STEP_POINTS), length, 2**31 - 1)
        self._require_room(points)
        count = np.arange(1, points + 1)
        width, spare = divmod(length, points)
        return done + count * width + count * spare // points

    def _require_room(self, points: int) -> None:
        require_memory(
            POINT_BYTES * points * self.n_rows, f"curves of {points:,} points", "ask for fewer points= or seeds="
        )

    def _checked_models(self, mdp: Task | None) -> tuple[AnyModel, ...]:
        models = tuple(map(_checked_model, mdp if isinstance(mdp, list | tuple) else [mdp]))
        if isinstance(mdp, list | tuple) and len(models) != len(self.seeds):
            mismatch = f"{counted(len(models), 'model')} for {counted(len(self.seeds), 'seed')}"
            raise ValueError(f"mdp lists {mismatch}; give one for each seed")
        shapes = sorted({str(outline_of(model)) for model in (*models, *(x.models[0] for x in self.segments[:1]))})
        if len(shapes) > 1:
            raise ValueError(f"the models of a run must have one shape, but there are {shapes[0]} and {shapes[1]}")
        if len({outline_of(model).is_world for model in models}) > 1:
            raise TypeError(
                "the models of a run must all be worlds, or none; fq.MDP.from_world builds a world's arrays"
            )
        self._check_curves(models)
        return models

    def _check_curves(self, models: Sequence[AnyModel]) -> None:
        for curve in (x for x in ON_REQUEST if x in self.record):
            if outline_of(models[0]).is_game:
                raise ValueError(
                    f"the curve {curve} has no meaning in a game, where what is best depends on the other players; "
                    "see result.best_response_gaps(), or record an fq.Measure"
                )
            if self.max_states:
                raise ValueError(f"the curve {curve} needs every state, so it cannot be recorded with max_states")
        for key in self.counted if not isinstance(models[0], SavedWorld) else ():
            key.places(models)


def _checked_model(model: object) -> AnyModel:
    if not isinstance(model, MDP | World | Game | SavedWorld):
        raise TypeError(f"an fq.MDP, World or Game is needed, or a list of them, not {_described(model)}")
    return cast(AnyModel, model)


def _described(model: object) -> str:
    if isinstance(model, type) and issubclass(model, World):
        return f"the class {model.__name__}; call it to make a world"
    is_environment = isinstance(model, str) or hasattr(model, "step")
    return type(model).__name__ + "; fq.MDP.from_gymnasium imports one" * is_environment


def _line_up(entry: LineUp, outline: Outline) -> tuple[Agent, ...]:
    players = len(outline.actions)
    if not isinstance(entry, list | tuple):
        return (entry,) * players  # type: ignore[return-value]
    if not outline.is_game:
        raise TypeError("an agent such as fq.QLearning() is needed, not a list; this is no game, so see fq.sweep")
    if len(entry) != players:
        raise ValueError(
            f"this game has {counted(players, 'player')}, and is given {counted(len(entry), 'agent')}; list one for "
            "each player, or give one that they all copy"
        )
    return tuple(entry)


def _checked_seeds(seeds: int | Iterable[int]) -> np.ndarray:
    if not np.iterable(seeds) or isinstance(seeds, str):
        seeds = range(whole_number("seeds", seeds, 1))
    if isinstance(seeds, range):
        count = (seeds.stop - seeds.start) // seeds.step  # `len` overflows
        require_memory(RECORD_BYTES * count, f"{count:,} seeds", "run fewer at a time")
    else:
        seeds = list(seeds)
    array = np.arange(seeds.start, seeds.stop, seeds.step) if isinstance(seeds, range) else np.array(seeds)
    if array.ndim != 1 or not len(array):
        raise ValueError("seeds must be a count, or a flat sequence of at least one whole number")
    if array.dtype.kind != "i" or array.min() < 0:
        array = np.array([whole_number("a seed", seed, 0, 2**63 - 1) for seed in seeds])  # floats would round
    return read_only(array.astype(np.int64))


def _checked_dtype(dtype: DTypeLike) -> np.dtype:
    for choice in np.dtype(np.float64), np.dtype(np.float32):
        if dtype in (choice.name, choice.type) or (isinstance(dtype, np.dtype) and dtype == choice) or dtype is float:
            return choice
    raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}")
