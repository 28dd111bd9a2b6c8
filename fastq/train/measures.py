"""Curves that compare an agent with the exact solution of its model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastq import plan
from fastq.compiler.jit import kernel
from fastq.model import MDP
from fastq.plan import best_gain
from fastq.simulate.recorder import NO_CHOICE, OPTIMAL, SUBOPTIMAL
from fastq.train.job import Job

TOLERANCE = 1e-10


class ExactAnswers:
    """What a job's curves need to know of each model of its last leg."""

    def __init__(self, job: Job, threads: int) -> None:
        self.models = [mdp.with_terminal_values_as_rewards() for mdp in job.legs[-1].models]
        self.ended_starts = [
            0 if x.terminal_values is None else x.start @ x.terminal_values for x in job.legs[-1].models
        ]
        self.arguments = dict[str, np.ndarray]()
        self.curves_of_q = [name for name in ("q_error", "policy_value") if name in job.record]
        self.has_one_world = not any(leg.new_world for leg in job.legs[1:])
        if "q_error" in job.record:
            with _needed_for("q_error"):
                solutions = plan.solve(self.models, tol=TOLERANCE, threads=threads)
            self.targets = list(map(_targets, self.models, solutions))
        if "optimal_action" in job.record:
            with _needed_for("optimal_action"):
                verdicts = {mdp: _verdicts(mdp, threads) for mdp in dict.fromkeys(self.models)}
            self.arguments["verdicts"] = np.concatenate([verdicts[mdp] for mdp in self.models], None, dtype=np.int32)
        self.gains = None
        if "regret" in job.record:
            with _needed_for("regret"):
                self.gains = np.array([best_gain(mdp, threads) for mdp in self.models])

    def measurer(self, models: np.ndarray) -> Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]:
        """For agents in these models: a function from their Q, and which have diverged, to their `curves_of_q`."""
        groups: list[tuple[int, Any]] = [(0, slice(None))]
        if len(self.models) > 1 and self.curves_of_q:
            groups = [(model, np.flatnonzero(models == model)) for model in np.unique(models)]
        policies = np.full((len(models), self.models[0].n_observations if self.curves_of_q else 0), -1, np.int32)
        points: dict[str, np.ndarray] = {name: np.full(len(models), np.nan) for name in self.curves_of_q}

        def measure(q: np.ndarray, diverged: np.ndarray) -> dict[str, np.ndarray]:
            q, changed = np.ascontiguousarray(q), np.zeros(len(q), bool)
            if "policy_value" in points:
                _follow_greedy_policies(q, policies, changed)
                changed &= ~diverged  # their greedy actions may be forbidden ones
            for model, rows in groups:
                if "q_error" in points:
                    errors = np.empty(len(models[rows]))
                    _largest_errors(q[rows].reshape(len(errors), -1), *self.targets[model], errors)
                    points["q_error"][rows] = errors
                if len(stale := np.arange(len(q))[rows][changed[rows]]):
                    values = plan.start_values(self.models[model], policies[stale], 1)
                    points["policy_value"][stale] = values + self.ended_starts[model]
            return points

        return measure

    def write_regret(self, history: np.ndarray, start: np.ndarray, state: np.ndarray, models: np.ndarray) -> None:
        """At each point of a leg that took agents from `start` to `state`. Each leg is held to its own model's gain."""
        assert self.gains is not None
        gains = self.gains[models]
        head_start = start["head_start"] + start["t"] * (start["gain"] - gains)  # a mere pause changes no bit of it
        first_points = start["point"]
        if self.has_one_world:  # which also restates the points from a file of version 1, whose gain was another
            head_start = first_points = np.zeros(len(state))
        state["head_start"], state["gain"] = head_start, gains
        with np.errstate(all="ignore"):  # points that were not reached hold anything
            regret = head_start[:, None] + history["t"] * gains[:, None] - history["total"]
        np.copyto(history["regret"], regret, where=np.arange(history.shape[1]) >= first_points[:, None])


@contextmanager
def _needed_for(curve: str) -> Iterator[None]:
    """A user who only asked to train cannot tell why a solver speaks."""
    try:
        yield
    except ValueError as error:
        error.args = (f"the curve {curve} needs the exact solution, which cannot be had: {error}",)
        raise


def _targets(mdp: MDP, solution: plan.Solution) -> tuple[np.ndarray, np.ndarray]:
    """The places in a flat table that q_error looks at, and Q* there. No learner can reach an infinite one."""
    if mdp.observations is not None and mdp.observations.ndim == 2:
        raise ValueError("q_error needs one observation for each state, and this model's are random")
    states, actions = np.nonzero(mdp.allowed & plan.reachable(mdp)[:, None] & np.isfinite(solution.q))
    seen = states if mdp.observations is None else mdp.observations[states]
    return (seen * mdp.n_actions + actions).astype(np.uint32), solution.q[states, actions]


def _verdicts(mdp: MDP, threads: int) -> np.ndarray:
    """What optimal_action makes of each pair, [S, A]."""
    optimal = plan.optimal_actions(mdp, threads)
    all_tie = (optimal | ~mdp.allowed).all(1, keepdims=True)
    return np.where(all_tie, NO_CHOICE, np.where(optimal, OPTIMAL, SUBOPTIMAL))


@kernel
def _largest_errors(q: np.ndarray, places: np.ndarray, best: np.ndarray, errors: np.ndarray) -> None:
    for i in range(len(q)):
        largest, total = 0.0, 0.0
        for k in range(len(places)):
            error = abs(q[i, places[k]] - best[k])
            largest, total = max(largest, error), total + error
        errors[i] = np.nan if np.isnan(total) or not len(places) else largest


@kernel
def _follow_greedy_policies(q: np.ndarray, policies: np.ndarray, changed: np.ndarray) -> None:
    """Late in a run few policies change between points, and only those need evaluating again."""
    for i in range(len(q)):
        differs = False
        for state in range(q.shape[1]):
            top, best = q[i, state, 0], 0
            for action in range(1, q.shape[2]):
                value = q[i, state, action]
                top, best = max(top, value), action if value > top else best
            differs |= policies[i, state] != best
            policies[i, state] = best
        changed[i] = differs
