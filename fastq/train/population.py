"""Everything that agents carry from one moment of training to the next, as arrays with a row for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastq.train.job import Job

# The fields of an agent's record, with their types in a kernel.
STATE = {
    "t": "int64",  # steps so far
    "total": "float64",  # reward so far; NaN once the agent has diverged
    "episodes": "int64",  # that have ended
    "cutoffs": "int64",  # of those, by the time limit
    "began": "int64",  # `t` when this episode began
    "dropped_steps": "int64",  # in episodes that a change of world left unfinished
    "earlier_episodes": "int64",  # `episodes` when this window began
    "closed_reward": "float64",  # earned in this window, in episodes that have ended
    "open_reward": "float64",  # earned in this window, in this episode
    "dropped_reward": "float64",  # earned in this window, in episodes that a change of world left unfinished
    "carried_reward": "float64",  # earned before this window, in its first episode
    "state": "int32",
    "seen": "int32",  # its observation
    "next_action": "int32",  # of a rule that chooses a step ahead
    "point": "int32",  # the next one of its curves
    "origin": "int64",  # the step or episode from which marks are counted
    "gain": "float64",  # the optimal one in the last leg, if regret is recorded
    "head_start": "float64",  # each leg's optimal gain would have earned this + t · gain
}


class Population(NamedTuple):
    state: np.ndarray  # [rows] records: `STATE`, the counts behind curves, and the agent's own notes
    streams: np.ndarray  # uint32 [rows, words]
    history: np.ndarray  # [rows, points] records of float64: sums as each window ends; NaN where not reached
    memory: dict[str, np.ndarray]  # "tables" [rows, 1 + T, S, A], "visits" and the agent's slabs; empty if not kept

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in (self.state, self.streams, self.history, *self.memory.values()))

    def rows(self, rows: slice) -> "Population":
        """A view of some rows."""
        memory = {name: array[rows] for name, array in self.memory.items()}
        return Population(self.state[rows], self.streams[rows], self.history[rows], memory)

    @staticmethod
    def joined(parts: Sequence["Population"]) -> "Population":
        state, streams, history = (np.concatenate([part[i] for part in parts]) for i in range(3))
        memory = {name: np.concatenate([part.memory[name] for part in parts]) for name in parts[0].memory}
        return Population(state, streams, history, memory)


def counts_behind_curves(job: Job) -> list[str]:
    return ["optimal", "judged"] * ("optimal_action" in job.record) + [f"visits {i}" for i in range(len(job.counted))]


def history_fields(job: Job) -> list[str]:
    """In a run of whole episodes, `history_field` derives the rest from the first three."""
    episodes = ["episodes", "window_returns", "lengths"] if any(leg.steps for leg in job.legs) else []
    measured = [name for name in ("q_error", "policy_value", "regret") if name in job.record]
    return ["t", "total", "window_reward", *episodes, *counts_behind_curves(job), *measured]


def history_field(job: Job, history: np.ndarray, name: str) -> np.ndarray:
    """A field of the history, [rows, points]."""
    if name in (history.dtype.names or ()):
        return history[name]
    if name == "episodes":
        return np.concatenate([leg.marks for leg in job.legs], dtype=float)[None, : history.shape[1]]
    return history[{"window_returns": "window_reward", "lengths": "t"}[name]]
