"""An agent that estimates the model, and acts on the estimate's optimal values."""

import math
from typing import Any, ClassVar

import numpy as np

from fastq.agents.base import Agent, Sizes
from fastq.agents.settings import Limit
from fastq.runtime.lanes import Value, branching, cast, maximum, where

TOLERANCE = 1e-6


class ModelBased(Agent):
    """T(s, a, s') = (prior + n(s, a, s')) / (prior · S + n(s, a)), and Q is that estimate's Q*, to 1e-6.

    A pair that was never tried has T = 1/S and R = 0. `reward` says whether R is the "mean" of a pair's rewards or the
    "last" one. It plans after every `replan_every` steps, and needs γ < 1.
    """

    prior: float = 1.0
    replan_every: int = 1
    reward: str = "mean"
    q0: ClassVar[float] = 0.0  # type: ignore[misc]

    _limits: ClassVar = Agent._limits | {"prior": Limit(0, 1e12, fixed=True), "replan_every": Limit(1)}
    _choices: ClassVar = {"reward": ("mean", "last")}
    _one_at_a_time: ClassVar = True

    @branching
    def update(self, q: Any, step: Any) -> None:
        estimate = Estimate(self, q, step._learner.me)
        estimate.count(step)
        if (step.t + 1) % self.replan_every == 0:
            estimate.plan()

    def _check_discount(self, gamma: float) -> None:
        if gamma >= 1:
            raise ValueError("ModelBased needs gamma < 1, as its estimate may never end; try ModelBased(gamma=0.99)")

    def _slabs(self, sizes: Sizes) -> dict[str, tuple[Any, int]]:
        states, pairs = sizes.states, sizes.states * sizes.actions
        whole = {"_first": pairs + 1, "_landing": sizes.transitions, "_visited": states, "_policy": states}
        real = {"_count": sizes.transitions, "_tries": pairs, "_pay": pairs, "_x": 2 * states, "_y": 2 * states}
        return {name: (np.int32, n) for name, n in whole.items()} | {name: (np.float64, n) for name, n in real.items()}

    def _notes(self, dtype: np.dtype) -> dict[str, Any]:
        return {"n_visited": np.int32}


class Estimate:
    """Sparse counts plus a uniform part, and policy iteration on them from the last plan.

    The outcomes of a pair lie at `first[pair] : first[pair + 1]`; each is a count and a landing, 2 s' + terminated.
    The uniform part ties every state to V = Σ v, and would make sweeps crawl. So v is kept as x + y V: sweeps find x
    and y from the counts alone, and V follows by algebra. Both are indexed by landing, and stay 0 at odd ones.
    """

    def __init__(self, agent: Any, q: Any, notes: Any) -> None:
        self.agent, self.q, self.notes = agent, q, notes
        self.n_states, self.n_actions = q.space.n_states, q.n_actions
        self.gamma, self.prior = cast(agent.gamma, np.float64), cast(agent.prior, np.float64)
        self.first, self.landing, self.counts = agent._first, agent._landing, agent._count
        self.tries, self.pay, self.x, self.y = agent._tries, agent._pay, agent._x, agent._y
        self.visited, self.policy = agent._visited, agent._policy  # a list of states, and 1 + each state's action

    @branching
    def count(self, step: Any) -> None:
        if step.t == 0:
            for state in range(self.n_states):
                self.y[2 * state] = self.gamma / self.n_states
        if self.policy[step.state] == 0:
            self.policy[step.state] = step.action + 1
            self.visited[self.notes.n_visited] = step.state
            self.notes.n_visited += 1

        pair, landing = step.state * self.n_actions + step.action, 2 * step.next_state + step.terminated
        place, stop = self.first[pair], self.first[pair + 1]
        while place < stop and self.landing[place] != landing:
            place += 1
        if place == stop:
            self._make_room(pair, place)
            self.landing[place], self.counts[place] = landing, 0
        self.counts[place] += 1
        self.tries[pair] += 1
        if self.agent.reward == "mean":
            self.pay[pair] += (step.reward - self.pay[pair]) / self.tries[pair]
        else:
            self.pay[pair] = step.reward

    @branching
    def _make_room(self, pair: Value, place: Value) -> None:
        pairs = self.n_states * self.n_actions
        for later in range(self.first[pairs], place, -1):
            self.landing[later], self.counts[later] = self.landing[later - 1], self.counts[later - 1]
        for later in range(pair + 1, pairs + 1):
            self.first[later] += 1

    @branching
    def plan(self) -> None:
        improved = np.True_
        while improved:
            total, slack = self._evaluate()
            improved = self._improve(total, slack)
        for state in range(self.n_states):
            if self.policy[state] == 0:
                for action in range(self.n_actions):
                    self._set_q(state, action, self.gamma * total / self.n_states)

    @branching
    def _backup(self, state: Value, action: Value) -> tuple[Value, Value, Value]:
        """Q(state, action) as x + y V, and the discounted chance of staying put."""
        pair, x, y, stays = state * self.n_actions + action, 0.0, 0.0, 0.0
        for place in range(self.first[pair], self.first[pair + 1]):
            landing, count = self.landing[place], self.counts[place]
            x += count * self.x[landing]
            y += count * self.y[landing]
            stays = where(landing == 2 * state, count, stays)
        prior = where(self.tries[pair] == 0, 1, self.prior)
        scale = self.gamma / (prior * self.n_states + self.tries[pair])
        return self.pay[pair] + scale * x, scale * (y + prior), scale * stays

    @branching
    def _evaluate(self) -> tuple[Value, Value]:
        """Sweep until the policy's residual is within a slack that proves the tolerance. Gives V and that slack."""
        unvisited_y = (self.n_states - self.notes.n_visited) * self.gamma / self.n_states
        while True:
            sum_x, sum_y, moved_x, moved_y, largest = 0.0, unvisited_y, 0.0, 0.0, 0.0
            for place in range(self.notes.n_visited - 1, -1, -1):  # last seen first, as values flow back to the start
                state = self.visited[place]
                x, y, stays = self._backup(state, self.policy[state] - 1)
                old_x, old_y, leaves = self.x[2 * state], self.y[2 * state], 1 / (1 - stays)
                moved_x, moved_y = maximum(moved_x, abs(x - old_x)), maximum(moved_y, abs(y - old_y))
                x, y = old_x + (x - old_x) * leaves, old_y + (y - old_y) * leaves
                self.x[2 * state], self.y[2 * state] = x, y
                sum_x, sum_y, largest = sum_x + x, sum_y + y, maximum(largest, abs(x))
            total = sum_x / (1 - sum_y)
            slack = maximum(TOLERANCE * (1 - self.gamma) / 2, 2.0**-48 * (largest + abs(total)))
            if not moved_x + moved_y * abs(total) > slack:
                return total, slack

    @branching
    def _improve(self, total: Value, slack: Value) -> Value:
        """Write Q for the visited states, and say whether any of them found a better action."""
        improved: Value = np.False_
        for place in range(self.notes.n_visited):
            state = self.visited[place]
            best, kept, choice = -math.inf, -math.inf, 0
            for action in range(self.n_actions):
                x, y, _ = self._backup(state, action)
                value = self._set_q(state, action, x + y * total)
                kept = where(action + 1 == self.policy[state], value, kept)
                best, choice = maximum(value, best), where(value > best, action, choice)
            if best > kept + slack:
                self.policy[state], improved = choice + 1, np.True_
        return improved

    def _set_q(self, state: Value, action: Value, value: Value) -> Value:
        """Gives the value, or -inf if the action is forbidden."""
        self.q.space.trust(state, action)
        self.q[state, action] = value
        return value if self.q.space.mask is None else where(self.q[state, action] == -math.inf, -math.inf, value)
