"""Everything that agents carry from one moment of training to the next, as arrays with a row for each."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.agents.memory import is_public
from fastq.compiler.streams import WORDS
from fastq.runtime.memory import read_only
from fastq.simulate.learner_spec import MAX_COUNT
from fastq.simulate.records import STATE, log_fields, names_for
from fastq.simulate.views import BY_PAIR
from fastq.train.job import Job


class Population(NamedTuple):
    state: np.ndarray  # [rows] records: `STATE`, the counts behind curves, and the agent's scalars
    streams: np.ndarray  # uint32 [rows, words]
    history: np.ndarray  # [rows, points] records of float64: sums as each window ends; NaN where not reached
    memory: dict[str, np.ndarray]  # the agent's tables and the loop's own, each [rows, ...]; empty if not kept

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in (self.state, self.streams, self.history, *self.memory.values()))

    def rows(self, rows: slice) -> "Population":
        """A view of some rows."""
        memory = {name: array[rows] for name, array in self.memory.items()}
        return Population(self.state[rows], self.streams[rows], self.history[rows], memory)

    def of_player(self, player: int | None) -> "Population":
        """A view of one player's part, under its own names."""
        if player is None:
            return self
        memory = {name: self.memory[full] for name, full in names_for(player, self.memory).items()}
        streams = self.streams[:, player * WORDS : (player + 1) * WORDS]
        return Population(_fields_of(player, self.state), streams, _fields_of(player, self.history), memory)

    @staticmethod
    def joined(parts: Sequence["Population"]) -> "Population":
        state, streams, history = (np.concatenate([part[i] for part in parts]) for i in range(3))
        memory = {name: stacked([part.memory[name] for part in parts]) for name in parts[0].memory}
        return Population(state, streams, history, memory)

    def tables(self, by_pair: Sequence[str]) -> dict[str, np.ndarray]:
        """The tables and scalars that an agent declares for all to see. `by_pair` names those that lie beside `q`."""
        stored = self.memory[BY_PAIR]
        found = {name: stored[:, i] for i, name in enumerate(by_pair, 1)}
        found |= {name.removeprefix("table "): x for name, x in self.memory.items() if name.startswith("table ")}
        for name in (x for x in self.state.dtype.names or () if x.startswith("scalar ")):
            values = self.state[name].copy()
            with np.errstate(over="ignore"):  # a record holds every real as a float64
                narrow = values.astype(stored.dtype) if values.dtype.kind == "f" else values
            found[name.removeprefix("scalar ")] = narrow if np.array_equal(narrow, values, equal_nan=True) else values
        return {name: read_only(x) for name, x in found.items() if is_public(name)}


def _fields_of(player: int, records: np.ndarray) -> np.ndarray:
    fields: Any = records.dtype.fields
    names = names_for(player, fields)
    formats, offsets = zip(*(fields[full] for full in names.values()), strict=True)
    return records.view({"names": list(names), "formats": formats, "offsets": offsets, "itemsize": records.itemsize})


def copy_into(large: np.ndarray, small: np.ndarray) -> None:
    """For arrays that grow with a run, such as an episode's steps."""
    large[tuple(map(slice, small.shape))] = small


def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Their rows, one after another, padded to the longest."""
    shape = np.max([part.shape for part in parts], axis=0)
    whole = np.zeros((sum(map(len, parts)), *shape[1:]), parts[0].dtype)
    for part, first in zip(parts, np.cumsum([0, *map(len, parts)]), strict=False):
        copy_into(whole[first:], part)
    return whole


def counts_behind_curves(job: Job) -> list[str]:
    return ["optimal", "judged"] * ("optimal_action" in job.record) + [f"visits {i}" for i in range(len(job.counted))]


def history_fields(job: Job, logs: Iterable[str] = ()) -> list[str]:
    """In a run of whole episodes, `history_field` derives the rest from the first three."""
    by_whole_episodes = not job.until and not any(segment.steps for segment in job.segments)
    episodes = [] if by_whole_episodes else ["episodes", "window_returns", "lengths"]
    exact = [name for name in ("q_error", "policy_value", "regret") if name in job.record]
    measured = [f"measure {name}" for name in job.measured]
    return ["t", "total", "window_reward", *episodes, *counts_behind_curves(job), *exact, *measured, *log_fields(logs)]


def history_field(job: Job, history: np.ndarray, name: str) -> np.ndarray:
    """A field of the history, [rows, points]."""
    if name in (history.dtype.names or ()):
        return history[name]
    if name == "episodes":
        return job.window_ends[None, : history.shape[1]].astype(float)
    return history[{"window_returns": "window_reward", "lengths": "t"}[name]]


def has_converged(job: Job, state: np.ndarray) -> np.ndarray:
    """Which agents `until` has stopped. A diverged one has a policy no more."""
    if job.until is None:
        return np.zeros(len(state), bool)
    return (state["t"] - state["changed_at"] >= job.until.steps) & ~np.isnan(state["total"])


def check_population(job: Job, population: Population, n_tables: Sequence[int]) -> None:
    """For one that comes from a file. The loop indexes by these numbers without looking; a rule's own are checked."""
    _require(population.streams.shape[1:] == (WORDS * len(job.outline.actions),), "random streams")
    for own, count in zip(job.by_player, n_tables, strict=True):
        _check_player(own, population.of_player(own.player), count)


def _check_player(job: Job, population: Population, n_tables: int) -> None:
    state, streams, history, memory = population
    n = job.n_rows
    segment = job.segments[-1]
    outline = job.outline
    n_actions = outline.actions[job.player or 0]
    _require(state.shape == (n,) and set(counts_behind_curves(job)) <= set(state.dtype.names or ()), "records")
    _require(all(state[name].dtype.kind == kind[0] for name, kind in STATE.items()), "records")
    _require(streams.shape == (n, WORDS) and streams.dtype == np.uint32, "random streams")
    fields = history.dtype.names or ()
    logs = [name.split(" ", 2)[2] for name in fields if name.startswith(("log sum ", "log count "))]
    _require(history.shape == (n, job.n_points) and set(history_fields(job, logs)) <= set(fields), "curves")
    _require(all(history[name].dtype == float for name in fields), "curves")
    _within(state["state"], 0, outline.n_states - 1, "states")
    _within(state["seen"], 0, outline.n_observations - 1, "observations")
    _within(state["next_action"], -1, n_actions - 1, "actions")
    for place, size in enumerate(() if outline.has_observations else outline.box):
        _within(state[f"world {place}"], 0, size - 1, "states")
    if outline.has_turns:
        _within(state["turn action"], -1, n_actions - 1, "actions")
        _within(state["turn count"], 0, state["t"] - state["began"], "steps")
    if job.max_states:
        _within(state["map count"], 0, job.max_states, "states")

    _within(state["t"], 1, sum(x.steps or MAX_COUNT for x in job.segments), "steps")
    for name in "episodes", "cutoffs", "began", "origin", "dropped_steps", "changed_at":
        _within(state[name], 0, state["t"], "steps")
    is_capped = bool(segment.steps or job.until)
    _within(state["point"], 0 if is_capped else job.n_points, job.n_points, "points")
    _require(is_capped or state["episodes"] - state["origin"] == job.window_ends[-1], "episodes")

    _require(bool(memory) == job.keep_q and all(x.ndim >= 2 and len(x) == n for x in memory.values()), "arrays")
    if memory:
        shape = n, 1 + n_tables, job.max_states or outline.n_observations, n_actions
        _require(memory[BY_PAIR].shape == shape and memory[BY_PAIR].dtype == job.dtype, "tables")


def _require(holds: ArrayLike, what: str) -> None:
    if not np.all(holds):
        raise ValueError(f"its agents' {what} do not fit the run that it describes")


def _within(values: np.ndarray, low: int, high: int | np.ndarray, what: str) -> None:
    _require(values.dtype.kind == "i" and (low <= values) & (values <= high), what)
