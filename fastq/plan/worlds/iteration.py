"""Modified policy iteration on a world, as an endless supply of sweeps. Each criterion proves its own bound by them."""

import math
from collections.abc import Iterator

import numpy as np

from fastq.plan.linear.series import steps_to
from fastq.plan.linear.solvers import chain_values
from fastq.plan.problem import problem_of
from fastq.plan.worlds.backups import Backups, Sweep
from fastq.plan.worlds.kernel import Backup
from fastq.plan.worlds.progress import Gauge
from fastq.plan.worlds.storing import A_CALL, A_LANE, Storing, WorthStoring

USUAL_STEPS = 48  # of evaluation after one sweep; with more actions, one for each
MOST_STEPS = 400
TAIL_STEPS = 8  # between two looks at whether the rest of the series is geometric
FORESIGHT = 4  # times the work so far: the most that is foreseen, since the pace may quicken
LOST_IN_A_STEP = 1e-4  # the share of the mass that an evaluation step may leave out; it only sums a correction
INERTIA = 0.1  # without a discount or an ending, it keeps a periodic chain from going round for ever
SETBACKS = 8  # sweeps without a narrower gap, after which evaluation is made exact


class Iteration:
    """With a `start`, an ending leads there, and values matter only up to a constant."""

    def __init__(
        self,
        backups: Backups,
        storing: Storing,
        gamma: float,
        gauge: Gauge,
        start: np.ndarray | None = None,
        evaluates: bool = True,
    ) -> None:
        self.backups = backups
        self.storing = storing
        self.gamma = gamma
        self.gauge = gauge
        backups.on_work = gauge.on_work
        self.evaluates = evaluates  # or else it is value iteration
        self.iterations = 0
        self.goal = 0.0  # the gap at which the solve is done, as the caller judges from the latest sweep
        self.idle = 0  # sweeps since the narrowest gap
        self._starts = None if start is None else np.flatnonzero(start)
        self._start_chances = None if start is None else start[self._starts]
        self._narrowest_gap = self._least_movement = math.inf
        self._other_work = 0.0  # besides runs of the step

    @property
    def is_anchored(self) -> bool:
        """Whether adding a constant to the values changes a backup by anything but gamma times that."""
        return self.backups.can_end and self._starts is None

    def centre_and_gap(self, low: float, high: float) -> tuple[float, float]:
        centre = 0.0 if self.is_anchored else (low + high) / 2
        return centre, max(high - centre, centre - low)

    def gap(self, sweep: Sweep) -> float:
        return self.centre_and_gap(sweep.low, sweep.high)[1]

    def at_start(self, v: np.ndarray) -> float:
        """What the state after an ending is worth."""
        return 0.0 if self._starts is None else float(np.sum(self._start_chances * v[self._starts]))

    def sweeps(self, v: np.ndarray, bonus: float = 0.0) -> Iterator[Sweep]:
        """Each step pays `bonus` more. Raises WorthStoring once that would be quicker."""
        self._narrowest_gap = self._least_movement = last_gap = math.inf
        last_policy = None
        allowed_error = 0.0
        while True:
            sweep = self.backups.sweep(Backup(self.gamma, bonus=bonus, ending=self.at_start(v)), v, allowed_error)
            gap = self.gap(sweep)
            self._count(sweep, gap)
            yield sweep

            self.gauge.on_gap(gap, self.goal)
            self._consider_storing(sweep.after, self._work() / 2)
            changed = 1.0 if last_policy is None else np.count_nonzero(sweep.policy != last_policy) / len(v)
            target = max(self.goal / 4, gap * self._useful_reduction(changed, gap / last_gap))
            v, left = self._evaluated(sweep, target) if self.evaluates else (sweep.after, gap)
            allowed_error = max(self.goal / 8, max(left, target) / 100) if self.idle < SETBACKS else 0.0
            last_policy = sweep.policy
            last_gap = gap or math.inf
            del sweep  # its vectors make room for the next one's
            if not self.is_anchored:
                _bring_towards_zero(v)

    def _count(self, sweep: Sweep, gap: float) -> None:
        self.iterations += 1
        self._other_work += A_CALL
        self.idle = 0 if gap < self._narrowest_gap else self.idle + 1
        self._narrowest_gap = min(self._narrowest_gap, gap)
        if self.idle and self.gamma == 1:  # the gap stays as it is while values spread through a maze
            movement = float(np.abs(sweep.after - sweep.before).mean())
            if 4 * sweep.noise < movement < self._least_movement * (1 - 1e-6):
                self._least_movement = movement
                self.idle = 1

    def _useful_reduction(self, changed: float, last_reduction: float) -> float:
        """Of the gap, by evaluating. The next change of policy will undo precision beyond what the last one left."""
        likely = max(changed, min(last_reduction, 1) ** 2) if changed else 0.0
        return max(min(likely, 1 / (6 + self.backups.n_actions)), LOST_IN_A_STEP)

    def _evaluated(self, sweep: Sweep, target: float) -> tuple[np.ndarray, float]:
        """Values nearer to those of the sweep's policy, and the gap that is left."""
        work_before = self._work()
        v, gap, steps = self._sum_series(sweep, target)
        if gap > target:
            step_work = (self._work() - work_before) / steps
            pace = min(gap / (self.gap(sweep) or gap), self.gamma**steps, 0.9)
            foreseen = step_work * steps_to(self.goal / gap, pace, steps)
            self._consider_storing(v, min(foreseen, FORESIGHT * self._work()))
            for_this_policy = step_work * (steps + steps_to(target / gap, pace, steps))
            if self._rows_pay(min(for_this_policy, self._work())):
                return self._evaluated_exactly(sweep.policy, v), target
        return v, gap

    def _most_steps(self) -> int:
        n_actions = self.backups.n_actions
        may_never_end = self.idle and self.gamma == 1 and self.backups.policy is None
        return min(2 * n_actions if may_never_end else max(USUAL_STEPS, n_actions), MOST_STEPS)

    def _sum_series(self, sweep: Sweep, target: float) -> tuple[np.ndarray, float, int]:
        """v + d + γPd + (γP)²d + ..., where d = Tv − v; with the gap of the last term, and the steps taken."""
        inertia = INERTIA if self.gamma == 1 and not self.is_anchored else 0.0
        lost = LOST_IN_A_STEP if self.idle < SETBACKS else 0.0
        most_steps = self._most_steps()
        term = sweep.after - sweep.before
        previous = np.empty_like(term)
        total = np.zeros_like(term)
        for steps in range(1, most_steps + 1):
            total += term
            previous, term = term, previous
            backup = Backup(self.gamma, counts_rewards=0.0, ending=self.at_start(previous), inertia=inertia)
            report = self.backups.step(backup, sweep.policy, previous, term, lost)
            self._other_work += A_CALL
            gap = self.centre_and_gap(-report.depth, report.height)[1]
            if gap <= target:
                break
            if self.is_anchored and steps % TAIL_STEPS == 0:
                ratio, misfit = _geometric_fit(previous, term, lost)
                if misfit < (gap if steps + TAIL_STEPS > most_steps else target):
                    term /= 1 - ratio
                    gap = misfit
                    break
        total += term
        total *= 1 - inertia
        total += sweep.before
        return total, gap, steps

    def _rows_pay(self, work: float) -> bool:
        """Whether to store the rows of the greedy policy alone."""
        backups = self.backups
        is_possible = self.gamma < 1 and backups.policy is None
        return is_possible and self.storing.pays(work / 2, backups.survey.paths / backups.n_actions, backups.n_states)

    def _evaluated_exactly(self, policy: np.ndarray, guess: np.ndarray) -> np.ndarray:
        backups = self.backups
        n_states = backups.n_states
        chain = problem_of(self.storing.model_under(policy[:n_states]))
        self._other_work += 2 * self.storing.cost(backups.survey.paths / backups.n_actions)
        first = np.append(guess[:n_states], np.zeros(chain.n_states - n_states))
        return backups.padded(chain_values(chain, backups.threads, first)[:n_states])

    def _work(self) -> float:
        return A_LANE * self.backups.lanes * self.backups.runs + self._other_work

    def _consider_storing(self, v: np.ndarray, work: float) -> None:
        backups = self.backups
        n_pairs = None if backups.policy is None else backups.n_states
        if self.storing.pays(work, backups.survey.paths, n_pairs):
            raise WorthStoring(v[: backups.n_states], self.iterations)

    def store_if_it_fits(self, v: np.ndarray) -> None:
        """For a solve that can get no further by sweeps."""
        self._consider_storing(v, math.inf)


def _geometric_fit(previous: np.ndarray, term: np.ndarray, lost: float) -> tuple[float, float]:
    """The ratio of two terms, and the gap that is left if the series goes on at that ratio."""
    ratio = float(term.sum()) / (float(previous.sum()) or math.inf)
    if not 0 < ratio < 1 - 20 * lost:  # any nearer to 1, the paths that were left out might decide it
        return 0.0, math.inf
    return ratio, float(np.abs(term - ratio * previous).max()) / (1 - ratio)


def _bring_towards_zero(v: np.ndarray) -> None:
    """Rounding grows with the values. They stay a span away from 0, so that no digits cancel in judging ties."""
    low = float(v.min())
    high = float(v.max())
    if low > high - low:
        v -= low - (high - low)
    elif high < low - high:
        v -= high - (low - high)
