"""An agent that estimates the model, and acts on the estimate's optimal values."""

import math
from typing import ClassVar

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.memory import Component, Scalar, Table
from fastq.agents.settings import setting
from fastq.agents.step import Step
from fastq.compiler import Number, TableView, maximum, one_at_a_time
from fastq.model import MDP

TOLERANCE = 1e-6


class Counts(Component):
    """How often each outcome has followed each pair, and each pair's reward.

    The outcomes of a pair lie at `first[pair] : first[pair + 1]`. Each has a successor, 2 s' + terminated.
    """

    first = Table(shape="S*A+1", dtype=np.int32)
    successors = Table(shape="T", dtype=np.int32)
    counts = Table(shape="T", dtype=np.float64)
    tries = Table(shape="S*A", dtype=np.float64)
    rewards = Table(shape="S*A", dtype=np.float64)

    def add(self, pair: Number, step: Step, keeps_mean: bool) -> None:
        successor = 2 * step.next_state + step.terminated
        place, stop = self.first[pair], self.first[pair + 1]
        while place < stop and self.successors[place] != successor:
            place += 1
        if place == stop:
            self._make_room(pair, place)
            self.successors[place] = successor
            self.counts[place] = 0
        self.counts[place] += 1
        self.tries[pair] += 1
        if keeps_mean:
            self.rewards[pair] += (step.reward - self.rewards[pair]) / self.tries[pair]
        else:
            self.rewards[pair] = step.reward

    def _make_room(self, pair: Number, place: Number) -> None:
        for later in range(self.first[-1], place, -1):
            self.successors[later] = self.successors[later - 1]
            self.counts[later] = self.counts[later - 1]
        for later in range(pair + 1, len(self.first)):
            self.first[later] += 1


class _Plan(Component):
    n_visited = Scalar(dtype=np.int32)
    visited = Table(shape="S", dtype=np.int32)
    actions = Table(shape="S", dtype=np.int32)  # 1 + each visited state's
    x = Table(shape="2*S", dtype=np.float64)  # by successor, and so 0 at the odd places
    y = Table(shape="2*S", dtype=np.float64)


class ModelBased(Agent):
    """T(s, a, s') = (prior + n(s, a, s')) / (prior · S + n(s, a)), and Q is that estimate's Q*, to 1e-6.

    A pair that was never tried has T = 1/S and R = 0. `reward` says whether R is the "mean" of a pair's rewards or the
    "last" one. It plans after every `replan_every` steps, and needs γ < 1.

    Planning is policy iteration from the last plan. The uniform part of T ties every state to V = Σ v, and would make
    sweeps crawl. So v is kept as x + y V: sweeps find x and y from the counts alone, and V follows by algebra.
    """

    prior: float = setting(1.0, low=0, high=1e12, fixed=True)
    replan_every: int = setting(1, low=1)
    reward: str = setting("mean", choices=("mean", "last"))
    q0: ClassVar[float] = 0.0  # type: ignore[misc]

    seen = Counts()
    plan = _Plan()

    def check_model(self, mdp: MDP) -> None:
        if np.float32(mdp.gamma if self.gamma is None else self.gamma) >= 1:
            raise ValueError("ModelBased needs gamma < 1, as its estimate may never end; try ModelBased(gamma=0.99)")

    @one_at_a_time
    def update(self, q: TableView, step: Step) -> None:
        plan = self.plan
        if step.t == 0:
            for state in range(q.n_states):
                plan.y[2 * state] = np.float64(self.gamma) / q.n_states
        if plan.actions[step.state] == 0:
            plan.actions[step.state] = step.action + 1
            plan.visited[plan.n_visited] = step.state
            plan.n_visited += 1
        self.seen.add(step.state * q.n_actions + step.action, step, self.reward == "mean")
        if (step.t + 1) % self.replan_every == 0:
            self._solve(q)

    def _solve(self, q: TableView) -> None:
        total, slack = self._evaluate(q)
        while self._improve(q, total, slack):
            total, slack = self._evaluate(q)
        for state in range(q.n_states):
            if self.plan.actions[state] == 0:
                q[state] = np.float64(self.gamma) * total / q.n_states

    def _backup(self, q: TableView, state: Number, action: Number) -> tuple[Number, Number, Number]:
        """Q(state, action) as x + y V, and the discounted chance of staying put."""
        seen, pair = self.seen, state * q.n_actions + action
        x = y = stays = 0.0
        for place in range(seen.first[pair], seen.first[pair + 1]):
            successor, count = seen.successors[place], seen.counts[place]
            x += count * self.plan.x[successor]
            y += count * self.plan.y[successor]
            stays = count if successor == 2 * state else stays
        prior = 1 if seen.tries[pair] == 0 else np.float64(self.prior)
        scale = np.float64(self.gamma) / (prior * q.n_states + seen.tries[pair])
        return seen.rewards[pair] + scale * x, scale * (y + prior), scale * stays

    def _evaluate(self, q: TableView) -> tuple[Number, Number]:
        """Sweep until the policy's residual is within a slack that proves the tolerance. Gives V and that slack."""
        plan, gamma = self.plan, np.float64(self.gamma)
        while True:
            sum_y = (q.n_states - plan.n_visited) * gamma / q.n_states
            sum_x = moved_x = moved_y = largest = 0.0
            for place in reversed(range(plan.n_visited)):  # last seen first, as values flow back to the start
                state = plan.visited[place]
                x, y, stays = self._backup(q, state, plan.actions[state] - 1)
                old_x, old_y = plan.x[2 * state], plan.y[2 * state]
                moved_x = maximum(moved_x, abs(x - old_x))
                moved_y = maximum(moved_y, abs(y - old_y))
                leaves = 1 / (1 - stays)
                x = plan.x[2 * state] = old_x + (x - old_x) * leaves
                y = plan.y[2 * state] = old_y + (y - old_y) * leaves
                sum_x += x
                sum_y += y
                largest = maximum(largest, abs(x))
            total = sum_x / (1 - sum_y)
            slack = maximum(TOLERANCE * (1 - gamma) / 2, 2.0**-48 * (largest + abs(total)))
            if not moved_x + moved_y * abs(total) > slack:
                return total, slack

    def _improve(self, q: TableView, total: Number, slack: Number) -> bool:
        """Write Q for the visited states, and say whether any of them found a better action."""
        improved = False
        for place in range(self.plan.n_visited):
            state = self.plan.visited[place]
            best = kept = -math.inf
            choice = 0
            for action in range(q.n_actions):
                x, y, _ = self._backup(q, state, action)
                q[state, action] = x + y * total
                value = -math.inf if q[state, action] == -math.inf else x + y * total
                kept = value if action + 1 == self.plan.actions[state] else kept
                if value > best:
                    best, choice = value, action
            if best > kept + slack:
                self.plan.actions[state] = choice + 1
                improved = True
        return improved
