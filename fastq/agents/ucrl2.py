"""UCRL2 (Jaksch, Ortner and Auer, 2010)."""

import math
from typing import ClassVar

import numpy as np

from fastq.agents.base import Agent
from fastq.agents.counts import Counts
from fastq.agents.exploration import Exploration, Greedy
from fastq.agents.memory import Table
from fastq.agents.step import Now, Step
from fastq.agents.undiscounted_planner import NextValues, UndiscountedPlanner
from fastq.compiler import Number, TableView, log, maximum, minimum, one_at_a_time, sqrt
from fastq.model import MDP
from fastq.model.settings import setting

ROUNDING = 1e-6  # relative, by which a reward may leave the range. It covers float32


class UCRL2(Agent):
    """Acts optimally, with no discount, for the best model that the data allow with confidence 1 − `delta`.

    After n tries of a pair and t steps, its reward may be higher by (r_max − r_min) √(7 ln(2SAt/δ) / 2n), and its
    chances may differ by √(14 S ln(2At/δ) / n) in all. It plans anew whenever a pair's tries have doubled: with a time
    limit, from the next episode on and for that horizon, and otherwise for the average reward.

    Parameters
    ----------
    delta
        δ, the chance that the true model lies outside the confidence set.
    r_min, r_max
        The range of the rewards. It refuses a model whose rewards leave it: an `MDP` before the run, and a world or a
        game at the first such reward.
    explore
        As for every `Agent`. It is greedy by default.

    Examples
    --------
    >>> agent = fq.UCRL2(delta=0.05, r_max=100)
    """

    delta: float = setting(0.05, low=1e-30, high=1, fixed=True)
    r_min: float = setting(0.0, low=-1e15, high=1e15, fixed=True)
    r_max: float = setting(1.0, low=-1e15, high=1e15, fixed=True)
    explore: Exploration = Greedy()
    gamma: ClassVar[None] = None  # type: ignore[assignment,misc]
    q0: ClassVar[float] = 0.0  # type: ignore[misc]

    seen = Counts()
    _bounds = Table(shape=("S", "A", 2), dtype=np.float64)  # the highest reward, and the chance that may be moved
    planner = UndiscountedPlanner()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.r_min >= self.r_max:
            raise ValueError(f"r_min must be below r_max, and they are {self.r_min} and {self.r_max}")

    def check_model(self, mdp: MDP) -> None:
        if not isinstance(mdp, MDP):  # whose rewards alone are listed
            return
        outcomes = mdp.outcomes()
        rewards = outcomes["reward"][~mdp.terminal[outcomes["state"]]]
        low = rewards.min(initial=self.r_min)
        high = max(rewards.max(initial=self.r_max), low + np.max(0 if mdp.reward_std is None else mdp.reward_std))
        if high - low > (self.r_max - self.r_min) * (1 + 1e-9):
            raise ValueError(
                f"UCRL2 takes rewards to lie from {self.r_min:g} to {self.r_max:g}, and this model's spread further; "
                f"try UCRL2(r_min={low:.12g}, r_max={high:.12g})"
            )

    def begin_episode(self, q: TableView, now: Now) -> None:
        self.planner.begin_episode(now)

    def act(self, q: TableView, now: Now) -> Number:
        if self.planner.is_due(now):
            self._plan(q, now)
        return now.explore(self.planner.values(q, now))

    def update(self, q: TableView, step: Step) -> None:
        if not step.in_mdp:
            self._check_reward(step.reward)
        self.seen.add(step)
        self.planner.update(self.seen, step)

    def _check_reward(self, reward: Number) -> None:
        slack = ROUNDING * maximum(abs(self.r_min), abs(self.r_max))
        if reward < self.r_min - slack:
            raise ValueError("a step has paid less than r_min; give UCRL2 an r_min that no reward is below")
        if reward > self.r_max + slack:
            raise ValueError("a step has paid more than r_max; give UCRL2 an r_max that no reward is above")

    @one_at_a_time
    def _plan(self, q: TableView, now: Now) -> None:
        t = np.float64(now.t + 1)
        span = self.r_max - self.r_min
        reward_radius = span * sqrt(3.5 * log(2 * q.n_states * q.n_actions * t / self.delta))
        chance_radius = sqrt(14 * q.n_states * log(2 * q.n_actions * t / self.delta))

        def is_visited(state: Number) -> Number:
            return (state == now.state) | (self.seen.tries.sum(state) > 0)

        fewest_tries = math.inf
        for state in range(q.n_states):
            for action in range(q.n_actions):
                tries = self.seen.tries[state, action]
                shrunk = 1 / sqrt(maximum(tries, 1))
                reward = self.seen.rewards[state, action] if tries > 0 else self.r_min
                self._bounds[state, action] = reward + reward_radius * shrunk, chance_radius * shrunk / 2
            if is_visited(state):
                fewest_tries = minimum(fewest_tries, self.seen.tries.min(state))

        # Hope for a state that cannot be reached, such as a terminal one, would never fade from the average reward.
        may_find_states = fewest_tries <= maximum(chance_radius**2 / 4, sqrt(t))
        self.planner.solve(
            q, now, self.seen, self._backup, span / sqrt(t), lambda state: may_find_states or is_visited(state)
        )

    def _backup(self, state: Number, action: Number, after: NextValues) -> Number:
        """Extended value iteration: as much chance as may be moved goes from the worst outcomes to the best."""
        reward, movable = self._bounds[state, action].copy()
        if movable >= 1:
            return reward + after.best
        tries = self.seen.tries[state, action]
        staying = tries * (1 - movable)
        loss = 0.0
        ceiling: Number = math.inf
        for _ in self.seen.places(state, action):  # what stays is the best of the outcomes, from the top down
            top: Number = -math.inf
            count_at_top: Number = 0.0
            for place in self.seen.places(state, action):
                next_state, terminated, count = self.seen.outcome(place)
                value = after.at_end if terminated else after.v[next_state]
                count_at_top = count if top < value < ceiling else count_at_top + (count if value == top else 0)
                top = value if top < value < ceiling else top
            loss += minimum(staying, count_at_top) * (after.best - top)
            staying -= count_at_top
            ceiling = top
            if not staying > 0:
                break
        return reward + after.best - loss / tries
