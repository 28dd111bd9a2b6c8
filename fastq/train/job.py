"""What a training run is to do, checked in full before any of it is done."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastq.agents.base import Agent, Sizes
from fastq.io.report import counted
from fastq.model import MDP
from fastq.model.names import Names
from fastq.runtime.checks import one_of, whole_number
from fastq.runtime.memory import read_only, require_memory
from fastq.simulate.learner import Rule
from fastq.simulate.tracing import rule_of

ALWAYS_RECORDED = "reward", "total_reward", "episode_return", "episode_length"
ON_REQUEST = "q_error", "policy_value", "regret", "optimal_action"
RECORD_BYTES = 400  # about what an agent takes besides its tables and curves
POINT_BYTES = 48  # of one agent's point on the curves that are always recorded
MAX_COUNT = 2**53  # of steps or episodes, which curves hold as float64
MAX_EPISODE_POINTS, STEP_POINTS, MAX_RESUMED_STEP_POINTS = 10_000, 100, 1000


@dataclass(frozen=True)
class Visits:
    """For `record`: the curve of how often this pair is taken in each window.

    Each is a name or an index. An integer that could be either must be written `fq.Name(x)` or `fq.Index(i)`.
    """

    state: Any
    action: Any

    def __str__(self) -> str:
        return f"visits({self.state}, {self.action})"

    def pairs(self, models: Sequence[MDP]) -> np.ndarray:
        """Its place in each model's flat table, as models may number the same names differently."""
        return np.array([self._pair(mdp) for mdp in models], np.int32)

    def _pair(self, mdp: MDP) -> int:
        state = mdp._states.resolve("Visits", self.state)
        return state * mdp.n_actions + Names("action", mdp.action_names, mdp.n_actions).resolve("Visits", self.action)


class Leg(NamedTuple):
    """One call of `train` or `resume`."""

    models: tuple[MDP, ...]  # one, or one for each seed
    new_world: bool  # a new episode begins
    steps: int | None
    episodes: int | None
    marks: np.ndarray  # where its windows end, counted from the start of the last leg that changed the unit

    @property
    def unit(self) -> str:
        return "steps" if self.episodes is None else "episodes"


@dataclass(frozen=True, eq=False)
class Job:
    """Each of `agents` with each of `seeds`: a row for each, agent by agent. The agents must have one `Rule`."""

    agents: tuple[Agent, ...]
    seeds: np.ndarray
    record: tuple[str | Visits, ...]  # the curves on request
    dtype: np.dtype
    keep_q: bool
    legs: tuple[Leg, ...] = ()
    from_version_1: bool = False  # its first legs come from a file of that format version

    @classmethod
    def checked(cls, agents: Sequence[Agent], seeds: Any, record: Any, dtype: Any, keep_q: bool) -> Self:
        for agent in agents:
            if not isinstance(agent, Agent):
                advice = "; call the class to make one" if isinstance(agent, type) else ""
                raise TypeError(f"an agent such as fq.QLearning() is needed, not {agent!r}{advice}")
        return cls(tuple(agents), _checked_seeds(seeds), _checked_record(record), _checked_dtype(dtype), bool(keep_q))

    @property
    def n_rows(self) -> int:
        return len(self.agents) * len(self.seeds)

    @property
    def n_points(self) -> int:
        return sum(len(leg.marks) for leg in self.legs)

    @property
    def counted(self) -> list[Visits]:
        return [key for key in self.record if isinstance(key, Visits)]

    def differs_only_in_agents(self, other: "Job") -> bool:
        def terms(job: Job) -> tuple:
            legs = [(*leg[:-1], leg.marks.tobytes()) for leg in job.legs]
            return job.seeds.tobytes(), job.record, job.dtype, job.keep_q, legs

        return terms(self) == terms(other)

    def rule(self, agent: Agent) -> Rule:
        """How this agent would be compiled for the job's first model."""
        mdp = self.legs[0].models[0]
        return rule_of(agent, Sizes(mdp.n_observations, mdp.n_actions, 1, self.dtype), not mdp.allowed.all())

    def extended(self, mdp: Any, steps: Any, episodes: Any, points: Any) -> Self:
        """This job with one more leg. `mdp` may be None after the first."""
        if steps is None and episodes is None:
            raise ValueError("say how long to train: give steps=, episodes= or both")
        steps = None if steps is None else whole_number("steps", steps, 1, MAX_COUNT)
        episodes = None if episodes is None else whole_number("episodes", episodes, 1, MAX_COUNT)
        new_world = mdp is not None or not self.legs
        models = self._checked_models(mdp) if new_world else self.legs[-1].models
        leg = Leg(models, new_world, steps, episodes, np.empty(0))
        return replace(self, legs=(*self.legs, leg._replace(marks=self._marks(leg, points))))

    def of_seeds(self, places: slice) -> Self:
        """The same job for some of its seeds."""
        agents = tuple(replace(x, q0=x.q0[places]) if np.ndim(x.q0) == 3 else x for x in self.agents)
        legs = tuple(leg._replace(models=leg.models[places]) if len(leg.models) > 1 else leg for leg in self.legs)
        return replace(self, agents=agents, seeds=self.seeds[places], legs=legs)

    def _marks(self, leg: Leg, points: Any) -> np.ndarray:
        length = leg.episodes or leg.steps or 0
        before = self.legs[-1] if self.legs and self.legs[-1].unit == leg.unit else None
        if points is not None:
            points = whole_number("points", points, 1)
        elif before:  # windows as wide as before, within reason
            most = max(len(before.marks), MAX_EPISODE_POINTS if leg.episodes else MAX_RESUMED_STEP_POINTS)
            points = min(most, max(1, round(length * len(before.marks) / (before.episodes or before.steps or 1))))
        else:
            points = MAX_EPISODE_POINTS if leg.episodes else STEP_POINTS
        points = min(points, length, 2**31 - 1)
        require_memory(
            POINT_BYTES * points * self.n_rows, f"curves of {points:,} points", "ask for fewer points= or seeds="
        )
        count, (width, spare) = np.arange(1, points + 1), divmod(length, points)
        return count * width + count * spare // points + (before.marks[-1] if before else 0)

    def _checked_models(self, mdp: Any) -> tuple[MDP, ...]:
        models = tuple(mdp) if isinstance(mdp, list | tuple) else (mdp,)
        for model in models:
            if not isinstance(model, MDP):
                advice = (
                    "; fq.MDP.from_gymnasium imports one" if isinstance(model, str) or hasattr(model, "step") else ""
                )
                raise TypeError(f"an fq.MDP is needed, or a list of them, not {type(model).__name__}{advice}")
        if isinstance(mdp, list | tuple) and len(models) != len(self.seeds):
            mismatch = f"{counted(len(models), 'model')} for {counted(len(self.seeds), 'seed')}"
            raise ValueError(f"mdp lists {mismatch}; give one for each seed")
        shapes = {_shape(model) for model in (*models, *(leg.models[0] for leg in self.legs[:1]))}
        if len(shapes) > 1:
            raise ValueError(
                f"the models of a run must have one shape, but there are {' and '.join(sorted(shapes)[:2])}"
            )
        for key in self.counted:
            key.pairs(models)
        return models


def _shape(mdp: MDP) -> str:
    seen = "" if mdp.observations is None else f", seen as {mdp.n_observations} observations"
    return f"{mdp.n_states} states with {mdp.n_actions} actions{seen}"


def _checked_seeds(seeds: Any) -> np.ndarray:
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


def _checked_record(record: Any) -> tuple[str | Visits, ...]:
    keys = (
        record if isinstance(record, Iterable) and not isinstance(record, str) else () if record is None else [record]
    )
    known = (x if isinstance(x, Visits) else one_of("a curve in record", x, ON_REQUEST + ALWAYS_RECORDED) for x in keys)
    return tuple(key for key in dict.fromkeys(known) if key not in ALWAYS_RECORDED)


def _checked_dtype(dtype: Any) -> np.dtype:
    for choice in np.dtype(np.float64), np.dtype(np.float32):
        if dtype in (choice.name, choice.type) or (isinstance(dtype, np.dtype) and dtype == choice) or dtype is float:
            return choice
    raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}")
