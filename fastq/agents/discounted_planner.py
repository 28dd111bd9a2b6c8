"""The optimal discounted values of an estimated model, by policy iteration from the last plan.

The uniform part of the estimate ties every state to V = Σ v, and would make sweeps crawl. So v is kept as x + y V:
sweeps find x and y from the counts alone, and V follows by algebra.

Without much of a prior, sweeps still crawl as γ nears 1 wherever the policy keeps to a set of states, since an error
that those states share hardly shrinks. Each such set is then swept alone, and that error is solved for.
"""

import math
from typing import NamedTuple

import numpy as np

from fastq.agents.counts import Counts
from fastq.agents.memory import Component, Scalar, Table
from fastq.compiler import Number, TableView, maximum, minimum, one_at_a_time, where

TOLERANCE = 1e-6
ROUNDING = 2.0**-48  # as a share of the largest value
PATIENCE = 1024  # sweeps, after each run of which more is put down to rounding, so that they always end
DONE = 2**31 - 1  # the rank of a state whose component has been solved


class EstimatedModel(NamedTuple):
    """T(s, a, s') = (prior + n(s, a, s')) / (prior · S + n(s, a)), with the rewards in `counts`.

    A pair that was never tried has T = 1/S and R = 0. If `unknown_value` is given, that is instead the value of every
    pair with fewer than `known` tries. `mixes` says that the prior is large enough for plain sweeps to be quick.

    `gamma` is the discount. In a rule of an agent that has `seen = fq.Counts()`:

    >>> def estimate(self):
    ...     return fq.EstimatedModel(self.seen, self.gamma, prior=0.5)
    """

    counts: Counts
    gamma: Number
    prior: Number = 0.0
    known: Number = 1
    unknown_value: Number | None = None
    mixes: bool = False

    @property
    def has_uniform_part(self) -> Number:
        """Without one, y stays 0."""
        return self.unknown_value is None or self.prior != 0


def _change(model: EstimatedModel, old: Number, new: Number) -> Number:
    """A state that all but never leaves would magnify a mere rounding error, and unsettle those that lead to it."""
    return new - old if model.mixes else where(math.fabs(new - old) <= ROUNDING / 8 * math.fabs(old), 0, new - old)


class _Search(Component):
    """Room for a depth-first search of the policy's graph."""

    rank = Table(shape="S", dtype=np.int32)  # 0 until the search gets there; then the lowest that the state leads to
    path = Table(shape=("S", 3), dtype=np.int32)  # a state, its own rank, and the place of its next outcome
    finished = Table(shape="S", dtype=np.int32)
    response = Table(shape="2*S", dtype=np.float64)  # what is left of a shift of 1 in a component's first values


class DiscountedPlanner(Component):
    """Writes Q* of an `EstimatedModel` to a table, to within 1e-6. It needs γ < 1.

    >>> class CertaintyEquivalent(fq.Agent):
    ...     seen = fq.Counts()
    ...     planner = fq.DiscountedPlanner()
    ...
    ...     def update(self, q, step):
    ...         model = fq.EstimatedModel(self.seen, self.gamma, prior=1.0)
    ...         self.seen.add(step)
    ...         self.planner.include(model, step.state, step.action)
    ...         if step.t % 50 == 49:
    ...             self.planner.solve(model, q)
    >>> result = fq.train(fq.envs.farm(), CertaintyEquivalent(), steps=100)
    """

    reuses_gamma = True
    n_visited = Scalar(dtype=np.int32)
    visited = Table(shape="S", dtype=np.int32)
    actions = Table(shape="S", dtype=np.int32)  # 1 + each visited state's
    x = Table(shape="2*S", dtype=np.float64)  # by successor, and so 0 at the odd places
    y = Table(shape="2*S", dtype=np.float64)
    search = _Search()

    def include(self, model: EstimatedModel, state: Number, action: Number, *, overrule: bool = False) -> None:
        """Plan for this state from now on. Other states count as never tried.

        `action` is the guess that planning starts from, if the state is new or with `overrule`.
        """
        is_new = self.actions[state] == 0
        if is_new:
            if self.n_visited == 0:
                self._start(model)
            self.visited[self.n_visited] = state
            self.n_visited += 1
        if is_new or overrule:
            self.actions[state] = action + 1

    @one_at_a_time
    def solve(self, model: EstimatedModel, q: TableView) -> None:
        """Write the optimal values of `model` to `q`, starting from the last plan."""
        total: Number = np.float64(0)
        for _ in range(1000 + q.n_states * q.n_actions):  # rounding could make two equally good policies alternate
            total, slack = self._evaluate(model)
            if not self._improve(model, q, total, slack):
                break
        untried = np.float64(model.gamma) * total / q.n_states if model.unknown_value is None else model.unknown_value
        for state in range(q.n_states):
            if self.actions[state] == 0:
                q[state] = untried

    def _untried(self, model: EstimatedModel, n: Number) -> tuple[Number, Number]:
        """The sums of x and y over `n` states that were never visited."""
        if model.unknown_value is None:
            return 0.0, n * np.float64(model.gamma) / len(self.actions)
        return n * np.float64(model.unknown_value), 0.0

    @one_at_a_time
    def _start(self, model: EstimatedModel) -> None:
        for state in range(len(self.actions)):
            self.x[2 * state], self.y[2 * state] = self._untried(model, 1)

    def _backup(self, model: EstimatedModel, state: Number, action: Number) -> tuple[Number, Number, Number, Number]:
        """Q(state, action) as x + y V, the discounted chance of staying put, and the discounted mean response."""
        seen = model.counts
        tries = seen.tries[state, action]
        if model.unknown_value is not None and tries < model.known:
            return np.float64(model.unknown_value), 0.0, 0.0, 0.0
        x = y = stays = response = 0.0
        for place in seen.places(state, action):
            successor = seen.successors[place]
            count = seen.counts[place]
            x += count * self.x[successor]
            y += count * self.y[successor]
            response += count * self.search.response[successor]
            stays = count if successor == 2 * state else stays
        prior = 1 if tries == 0 else np.float64(model.prior)
        scale = np.float64(model.gamma) / (prior * len(self.actions) + tries)
        y = scale * (y + prior) if model.has_uniform_part else 0.0
        return seen.rewards[state, action] + scale * x, y, scale * stays, scale * response

    def _evaluate(self, model: EstimatedModel) -> tuple[Number, Number]:
        """Sweep until the policy's residual is within a slack that proves the tolerance. Gives V and that slack."""
        sweeps = 0
        while True:
            total, residual, largest = self._sweep(model)
            rounding = ROUNDING * (largest + math.fabs(total)) * (1 + sweeps // PATIENCE)
            slack = maximum(TOLERANCE * (1 - np.float64(model.gamma)) / 2, rounding)
            if not residual > slack:
                return total, slack
            sweeps += 1
            # Only at powers of 2, so that plain sweeps, which always converge, have ever longer turns.
            if not model.mixes and sweeps >= 4 and sweeps & (sweeps - 1) == 0:
                self._solve_components(model, math.fabs(total), slack / 4, 64 * sweeps)

    def _sweep(self, model: EstimatedModel) -> tuple[Number, Number, Number]:
        """Gives V, a bound on the residual, and the largest x."""
        sum_x, sum_y = self._untried(model, len(self.actions) - self.n_visited)
        moved_x = moved_y = largest = 0.0
        for place in range(self.n_visited - 1, -1, -1):  # last seen first, as values flow back to the start
            state = self.visited[place]
            x, y, stays, _ = self._backup(model, state, self.actions[state] - 1)
            old_x = self.x[2 * state]
            moved_x = maximum(moved_x, math.fabs(x - old_x))
            leaves = 1 / (1 - stays)
            x = self.x[2 * state] = old_x + _change(model, old_x, x) * leaves
            sum_x += x
            largest = maximum(largest, math.fabs(x))
            if model.has_uniform_part:
                old_y = self.y[2 * state]
                moved_y = maximum(moved_y, math.fabs(y - old_y))
                y = self.y[2 * state] = old_y + _change(model, old_y, y) * leaves
                sum_y += y
        total = sum_x / (1 - sum_y)
        return total, moved_x + moved_y * math.fabs(total), largest

    def _improve(self, model: EstimatedModel, q: TableView, total: Number, slack: Number) -> bool:
        """Write Q for the visited states, and say whether any of them found a better action."""
        improved = False
        for place in range(self.n_visited):
            state = self.visited[place]
            best: Number = -math.inf
            kept: Number = -math.inf
            choice = 0
            for action in range(q.n_actions):
                x, y, _, _ = self._backup(model, state, action)
                q[state, action] = x + y * total
                value = -math.inf if q[state, action] == -math.inf else x + y * total
                kept = value if action + 1 == self.actions[state] else kept
                if value > best:
                    best = value
                    choice = action
            if best > kept + slack:
                self.actions[state] = choice + 1
                improved = True
        return improved

    def _solve_components(self, model: EstimatedModel, total: Number, slack: Number, most_sweeps: int) -> None:
        """Solve each strongly connected component of the policy after those that it leads to (Tarjan, 1972)."""
        seen = model.counts
        rank = self.search.rank
        path = self.search.path
        finished = self.search.finished
        for place in range(self.n_visited):
            rank[self.visited[place]] = 0
        n_ranked = n_finished = depth = 0
        for root in range(self.n_visited):
            entering = self.visited[root] if rank[self.visited[root]] == 0 else -1
            while entering >= 0 or depth > 0:
                if entering >= 0:
                    n_ranked += 1
                    rank[entering] = n_ranked
                    path[depth] = entering, n_ranked, seen.span(entering, self.actions[entering] - 1)[0]
                    depth += 1
                    entering = -1
                state, own_rank, place = path[depth - 1].copy()
                if place < seen.span(state, self.actions[state] - 1)[1]:
                    next_state, terminated, _ = seen.outcome(place)
                    if not terminated and self.actions[next_state] != 0:
                        if rank[next_state] == 0:
                            entering = next_state
                            continue
                        rank[state] = minimum(rank[state], rank[next_state])
                    path[depth - 1, 2] = place + 1
                    continue
                depth -= 1
                finished[n_finished] = state
                n_finished += 1
                if rank[state] == own_rank:
                    first = n_finished - 1
                    while first > 0 and rank[finished[first - 1]] >= own_rank:
                        first -= 1
                    self._solve_component(model, range(first, n_finished), total, slack, most_sweeps)
                    n_finished = first

    def _solve_component(
        self, model: EstimatedModel, members: range, total: Number, slack: Number, most_sweeps: int
    ) -> None:
        """Sweep, and choose in hindsight the shift of the first values under which the last sweep moves least.

        That converges as quickly as the chain mixes, whatever γ is. In the order in which a depth-first search finishes
        the states, sweeps are never periodic.
        """
        states = self.search.finished
        response = self.search.response
        for member in members:
            response[2 * states[member]] = 1
        shift_x: Number = 0.0
        shift_y: Number = 0.0
        for _ in range(most_sweeps):
            sum_x: Number = 0.0
            sum_y: Number = 0.0
            residual: Number = 0.0
            sum_faded = 0.0
            for member in members:
                state = states[member]
                x, y, stays, kept = self._backup(model, state, self.actions[state] - 1)
                leaves = 1 / (1 - stays)
                moved_x = _change(model, self.x[2 * state], x)
                faded = response[2 * state] - kept
                error: Number = math.fabs(moved_x - shift_x * faded)
                self.x[2 * state] += moved_x * leaves
                response[2 * state] -= faded * leaves
                sum_x += moved_x
                sum_faded += faded
                if model.has_uniform_part:
                    moved_y = _change(model, self.y[2 * state], y)
                    error += math.fabs(moved_y - shift_y * faded) * total
                    self.y[2 * state] += moved_y * leaves
                    sum_y += moved_y
                residual = maximum(residual, error)
            if not residual > slack or len(members) == 1:
                break
            if sum_faded > 0:
                shift_x = sum_x / sum_faded
                shift_y = sum_y / sum_faded
        for member in members:
            state = states[member]
            self.x[2 * state] += shift_x * response[2 * state]
            self.y[2 * state] += shift_y * response[2 * state]
            response[2 * state] = 0
            self.search.rank[state] = DONE
