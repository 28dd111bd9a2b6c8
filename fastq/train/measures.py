"""Curves that are worked out from agents' tables, or against the exact solution of their model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fastq import plan
from fastq.compiler.jit import kernel
from fastq.model import MDP
from fastq.model.world import World
from fastq.plan import best_gain
from fastq.plan.worlds.answers import LargeWorld, exact_form
from fastq.simulate.recorder import NO_CHOICE, OPTIMAL, SUBOPTIMAL
from fastq.train.job import Job
from fastq.train.learnt import Learnt
from fastq.train.recordable import ON_REQUEST, Measure

TOLERANCE = 1e-10


class ExactAnswers:
    """What a job's curves need to know of each model of its last segment."""

    def __init__(self, job: Job, threads: int) -> None:
        self.originals: Sequence[MDP | LargeWorld] = ()
        for curve in [name for name in ON_REQUEST if name in job.record][:1]:
            with _needed_for(curve):
                given = job.segments[-1].models
                forms = {x: exact_form(x, threads) for x in dict.fromkeys(given) if isinstance(x, World)}
                self.originals = job.segments[-1].mdps or [forms[x] for x in given if isinstance(x, World)]
        self.models = [x.with_terminal_values_as_rewards() if isinstance(x, MDP) else x for x in self.originals]
        self.verdicts: np.ndarray | None = None
        self.measures = job.measures
        self.curves_of_q = [name for name in ("q_error", "policy_value") if name in job.record]
        self.fields = [*self.curves_of_q, *(f"measure {x.name}" for x in job.measures)]  # that need the tables
        self.has_one_world = not any(segment.new_world for segment in job.segments[1:])
        if "q_error" in job.record:
            with _needed_for("q_error"):
                stored = [x for x in self.models if isinstance(x, MDP)]
                solutions = iter(plan.solve(stored, tol=TOLERANCE, threads=threads))
                self.targets = [_targets(x, next(solutions).q if isinstance(x, MDP) else x.q) for x in self.models]
        if "optimal_action" in job.record:
            with _needed_for("optimal_action"):
                verdicts = {mdp: _verdicts(mdp, threads) for mdp in dict.fromkeys(self.models)}
            self.verdicts = np.concatenate([verdicts[mdp] for mdp in self.models], None, dtype=np.int32)
        self.gains = None
        if "regret" in job.record:
            with _needed_for("regret"):
                self.gains = np.array([_best_gain(model, threads) for model in self.models])

    def measurer(self, models: np.ndarray) -> Callable[[Learnt, np.ndarray], dict[str, np.ndarray]]:
        """For agents in these models: a function from what they have learnt, and which diverged, to `fields`."""
        groups = {model: np.flatnonzero(models == model) for model in np.unique(models)} if self.curves_of_q else {}
        points = {name: np.full(len(models), np.nan) for name in self.curves_of_q}
        follow = _PolicyFollower()
        evaluators = {i: _evaluator(self.originals[i], len(x)) for i, x in groups.items() if "policy_value" in points}

        def measure(learnt: Learnt, diverged: np.ndarray) -> dict[str, np.ndarray]:
            if "q_error" in points:
                q = np.ascontiguousarray(learnt.q).reshape(len(models), -1)
                for model, rows in groups.items():
                    _largest_errors(q, rows, *self.targets[model], points["q_error"])
            if "policy_value" in points:
                policies, has_changed = follow(learnt)
                for model, rows in groups.items():
                    stale = np.flatnonzero(has_changed[rows] & ~diverged[rows])  # those may favour forbidden actions
                    if len(stale):
                        points["policy_value"][rows[stale]] = evaluators[model].update(stale, policies[rows[stale]])
            return points | {f"measure {x.name}": _measured(x, learnt) for x in self.measures}

        return measure

    def write_regret(self, history: np.ndarray, start: np.ndarray, state: np.ndarray, models: np.ndarray) -> None:
        """At each point of a segment that took agents from `start` to `state`, against its own model's gain."""
        if self.gains is None:
            return
        gains = self.gains[models]
        head_start = start["head_start"] + start["t"] * (start["gain"] - gains)  # a mere pause changes no bit of it
        first_points = start["point"]
        if self.has_one_world:  # which also restates the points from a file of version 1, whose gain was another
            head_start = first_points = np.zeros(len(state))
        state["head_start"] = head_start
        state["gain"] = gains
        with np.errstate(all="ignore"):  # points that were not reached hold anything
            regret = head_start[:, None] + history["t"] * gains[:, None] - history["total"]
        np.copyto(history["regret"], regret, where=np.arange(history.shape[1]) >= first_points[:, None])


def _measured(measure: Measure, learnt: Learnt) -> np.ndarray:
    values = np.asarray(measure.function(learnt))
    if values.shape != learnt.seeds.shape or values.dtype.kind not in "biuf":
        raise ValueError(
            f"the measure {measure.name!r} must return a number for each of the {len(learnt.seeds)} agents that it is "
            f"given, and returned {values.dtype} {list(values.shape)}"
        )
    return values


class _PolicyFollower:
    """Late in a run few policies change between points, and only those need evaluating again."""

    policies: np.ndarray | None = None

    def __call__(self, learnt: Learnt) -> tuple[np.ndarray, np.ndarray]:
        """The agents' policies, and which have changed since the last call."""
        if learnt.has_own_policy:
            chances = learnt.probabilities.astype(float)
            has_changed = (
                np.ones(len(chances), bool) if self.policies is None else (chances != self.policies).any((1, 2))
            )
            self.policies = chances
            with np.errstate(all="ignore"):
                return chances / chances.sum(2, keepdims=True), has_changed
        if self.policies is None:
            self.policies = np.full(learnt.q.shape[:2], -1, np.int32)
        has_changed = np.zeros(len(self.policies), bool)
        _follow_greedy_policies(np.ascontiguousarray(learnt.q), self.policies, has_changed)
        return self.policies, has_changed


@contextmanager
def _needed_for(curve: str) -> Iterator[None]:
    """A user who only asked to train cannot tell why a solver speaks."""
    try:
        yield
    except ValueError as error:
        error.args = (f"the curve {curve} needs the exact solution, which cannot be had: {error}",)
        raise


def _evaluator(model: MDP | LargeWorld, n_agents: int) -> plan.PolicyValues | LargeWorld:
    return plan.PolicyValues(model, n_agents) if isinstance(model, MDP) else model


def _best_gain(model: MDP | LargeWorld, threads: int) -> float:
    return best_gain(model, threads) if isinstance(model, MDP) else model.best_gain


def _targets(mdp: MDP | LargeWorld, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places in a flat table that q_error looks at, and Q* there. No learner can reach an infinite one."""
    if isinstance(mdp, LargeWorld):
        places = np.flatnonzero(mdp.reachable[:, None] & np.isfinite(q))
        return places.astype(np.uint32), q.ravel()[places]
    if mdp.observations is not None and mdp.observations.ndim == 2:
        raise ValueError("q_error needs one observation for each state, and this model's are random")
    states, actions = np.nonzero(mdp.allowed & plan.reachable(mdp)[:, None] & np.isfinite(q))
    seen = states if mdp.observations is None else mdp.observations[states]
    return (seen * mdp.n_actions + actions).astype(np.uint32), q[states, actions]


def _verdicts(mdp: MDP | LargeWorld, threads: int) -> np.ndarray:
    """What optimal_action makes of each pair, [S, A]."""
    optimal = plan.optimal_actions(mdp, threads) if isinstance(mdp, MDP) else mdp.optimal_actions()
    allowed = mdp.allowed if isinstance(mdp, MDP) else mdp.q > -np.inf
    all_tie = (optimal | ~allowed).all(1, keepdims=True)
    return np.where(all_tie, NO_CHOICE, np.where(optimal, OPTIMAL, SUBOPTIMAL))


@kernel
def _largest_errors(q: np.ndarray, rows: np.ndarray, places: np.ndarray, best: np.ndarray, errors: np.ndarray) -> None:
    for i in rows:
        largest = total = 0.0
        for k in range(len(places)):
            error = abs(q[i, places[k]] - best[k])
            largest = max(largest, error)
            total += error
        errors[i] = np.nan if np.isnan(total) or not len(places) else largest


@kernel
def _follow_greedy_policies(q: np.ndarray, policies: np.ndarray, changed: np.ndarray) -> None:
    for i in range(len(q)):
        differs = False
        for state in range(q.shape[1]):
            top = q[i, state, 0]
            best = 0
            for action in range(1, q.shape[2]):
                value = q[i, state, action]
                best = action if value > top else best
                top = max(top, value)
            differs |= policies[i, state] != best
            policies[i, state] = best
        changed[i] = differs
