"""Curves that compare an agent with the exact solution of its model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastq import plan
from fastq.learn.job import Job
from fastq.learn.population import Population
from fastq.model import MDP

TOLERANCE = 1e-10


class Yardsticks:
    """The exact answers that a job's curves need, for each model of its last leg."""

    def __init__(self, job: Job, threads: int) -> None:
        self.record, self.models = job.record, job.legs[-1].models
        self.arguments: dict[str, Any] = {}
        if "q_error" in job.record and any(np.ndim(mdp.observations) == 2 for mdp in self.models):
            raise ValueError("q_error needs one observation for each state, and this model's are random")
        if "q_error" in job.record or "optimal_action" in job.record:
            solutions = plan.solve(list(self.models), tol=TOLERANCE, threads=threads)
        if "q_error" in job.record:
            self.best_q = np.stack([solution.q for solution in solutions])
            self.compared = np.stack([mdp.allowed & plan.reachable(mdp)[:, None] for mdp in self.models])
        if "optimal_action" in job.record:
            self.arguments["optimal"] = np.concatenate(
                [_optimal(solution) for solution in solutions], None, dtype=np.int32
            )
        if "regret" in job.record:
            self.gains = np.array([plan.solve_average(mdp).gain for mdp in self.models])

    def for_batch(self, batch: Population, models: np.ndarray) -> Callable[[np.ndarray], dict[str, np.ndarray]] | None:
        """A function from the batch's Q to its points on the curves that need Q, if there are any."""
        if not {"q_error", "policy_value"} & set(self.record):
            return None
        groups = (
            [(i, np.flatnonzero(models == i)) for i in np.unique(models)]
            if len(self.models) > 1
            else [(0, slice(None))]
        )

        def measure(q: np.ndarray) -> dict[str, np.ndarray]:
            values = {name: np.empty(len(q)) for name in ("q_error", "policy_value") if name in self.record}
            for i, rows in groups:
                if "q_error" in values:
                    values["q_error"][rows] = self._q_error(i, q[rows])
                if "policy_value" in values:
                    values["policy_value"][rows] = _policy_value(self.models[i], q[rows])
            return values

        return measure

    def _q_error(self, model: int, q: np.ndarray) -> np.ndarray:
        states, actions = np.nonzero(self.compared[model])
        seen = self.models[model].observations
        return np.abs(
            q[:, states if seen is None else seen[states], actions] - self.best_q[model, states, actions]
        ).max(1)

    def add_regret(self, batch: Population, start: np.ndarray, models: np.ndarray) -> None:
        """Fill in the points since `start`, the records as the leg began. Each leg is held to its own model's gain."""
        if "regret" not in self.record:
            return
        history, gains = batch.history, self.gains[models]
        head_start = start["head_start"] + start["t"] * (start["gain"] - gains)  # a mere pause changes no bit of it
        due = head_start[:, None] + history["t"] * gains[:, None]
        is_new = np.arange(history.shape[1]) >= start["point"][:, None]
        np.copyto(history["regret"], due - history["total"], where=is_new)
        batch.state["head_start"], batch.state["gain"] = head_start, gains


def _optimal(solution: Any) -> np.ndarray:
    slack = 2 * solution.error_bound + 1e-14 * np.abs(solution.v).max()
    return solution.q >= solution.q.max(1, keepdims=True) - slack


def _policy_value(mdp: MDP, q: np.ndarray) -> np.ndarray:
    return plan.start_values(mdp, q.argmax(2).astype(np.int32), 1)
