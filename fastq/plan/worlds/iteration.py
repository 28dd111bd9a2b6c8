"""Modified policy iteration on a world, as an endless supply of sweeps. Each criterion proves its own bound by them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastq.plan.linear.series import steps_to
from fastq.plan.linear.solvers import chain_values
from fastq.plan.problem import problem_of
from fastq.plan.worlds.backups import Backups, Sweep
from fastq.plan.worlds.kernel import Backup
from fastq.plan.worlds.storing import A_CALL, A_LANE, Storing, WorthStoring

MOST_STEPS = 48  # of evaluation after one sweep, or one for each action up to the next
MOST_STEPS_FOR_MANY_ACTIONS = 400
TAIL_STEPS = 8  # between two looks at whether the rest of the series is geometric
FORESIGHT = 4  # times the work so far: the most that is foreseen, since the pace may quicken
LOST_IN_A_STEP = 1e-4  # the share of the mass that an evaluation step may leave out; it only sums a correction
INERTIA = 0.1  # without a discount or an ending, it keeps a periodic chain from going round for ever
SETBACKS = 8  # sweeps without a narrower gap, after which evaluation is made exact
SURVEY_SHARE = 0.2  # of the progress bar


class Iteration:
    """With a `start`, an ending leads there, and values matter only up to a constant."""

    def __init__(
        self,
        backups: Backups,
        storing: Storing,
        gamma: float,
        advance: Callable[[float], object],
        start: np.ndarray | None = None,
        evaluates: bool = True,
    ) -> None:
        self.backups = backups
        self.storing = storing
        self.gamma = gamma
        self.evaluates = evaluates  # or else it is value iteration
        self.iterations = 0
        self.goal = 0.0  # the gap at which the solve is done, as the caller judges from the latest sweep
        self.idle = 0  # sweeps since the narrowest gap
        self._starts = None if start is None else np.flatnonzero(start)
        self._start_chances = None if start is None else start[self._starts]
        self._advance = advance
        self._shown = 0.0
        self._first_gap = 0.0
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
        backups = self.backups
        allowed_error = 0.0
        narrowest = last_gap = least_movement = math.inf
        last_policy = None
        while True:
            backups.on_work = self._show_survey if self.iterations == 0 else lambda share: self._advance(0)
            sweep = backups.sweep(Backup(self.gamma, bonus=bonus, ending=self.at_start(v)), v, allowed_error)
            backups.on_work = lambda share: self._advance(0)
            self.iterations += 1
            self._other_work += A_CALL
            gap = self.gap(sweep)
            self.idle = 0 if gap < narrowest else self.idle + 1
            if self.idle and self.gamma == 1:  # the gap stays as it is while values spread through a maze
                movement = float(np.abs(sweep.after - sweep.before).mean())
                if movement < least_movement * (1 - 1e-6) and movement > 4 * sweep.noise:
                    least_movement = movement
                    self.idle = 1
            narrowest = min(narrowest, gap)
            yield sweep

            self._show(gap)
            self._consider_storing(sweep.after, self._work() / 2)
            changed = 1.0 if last_policy is None else np.count_nonzero(sweep.policy != last_policy) / len(v)
            # The next change of policy will undo precision beyond what the last one left standing.
            rough = min(1 / (6 + backups.n_actions), max(changed, min(gap / last_gap, 1) ** 2)) if changed else 0.0
            target = max(self.goal / 4, gap * max(rough, 1e-4))
            v, left = self._evaluated(sweep, target) if self.evaluates else (sweep.after, gap)
            allowed_error = max(self.goal / 8, left / 100, target / 100) if self.idle < SETBACKS else 0.0
            last_policy = sweep.policy
            last_gap = gap or math.inf
            del sweep
            if not self.is_anchored:
                _bring_towards_zero(v)

    def _evaluated(self, sweep: Sweep, target: float) -> tuple[np.ndarray, float]:
        """Values nearer to those of the sweep's policy, and the gap that is left: the series of d + γPd + (γP)²d..."""
        backups = self.backups
        inertia = INERTIA if self.gamma == 1 and not self.is_anchored else 0.0
        lost = LOST_IN_A_STEP if self.idle < SETBACKS else 0.0
        first_gap = gap = self.gap(sweep)
        term = sweep.after - sweep.before
        spare = np.empty_like(term)
        total = np.zeros_like(term)
        runs_before = backups.runs
        most_steps = min(max(MOST_STEPS, backups.n_actions), MOST_STEPS_FOR_MANY_ACTIONS)
        if self.idle and self.gamma == 1 and backups.policy is None:  # the policy may never end, so it is worth little
            most_steps = min(most_steps, 2 * backups.n_actions)
        steps = 0
        while steps == 0 or (gap > target and steps < most_steps):
            total += term
            backup = Backup(self.gamma, counts_rewards=0.0, ending=self.at_start(term), inertia=inertia)
            report = backups.step(backup, sweep.policy, term, spare, lost)
            term, spare = spare, term
            steps += 1
            gap = self.centre_and_gap(-report.depth, report.height)[1]
            if self.is_anchored and steps % TAIL_STEPS == 0:
                ratio, misfit = _geometric_fit(spare, term, lost)
                if misfit < (gap if steps + TAIL_STEPS > most_steps else target):
                    term /= 1 - ratio
                    gap = misfit
                    break
        total += term
        total *= 1 - inertia
        total += sweep.before
        self._other_work += steps * A_CALL

        step_work = A_LANE * backups.lanes * (backups.runs - runs_before) / steps + A_CALL
        if gap > target:
            pace = min(gap / first_gap, self.gamma**steps, 0.9)
            foreseen = min(step_work * steps_to(self.goal / gap, pace, steps), FORESIGHT * self._work())
            self._consider_storing(total, foreseen)
            if self._rows_pay(min(step_work * (steps + steps_to(target / gap, pace, steps)), self._work())):
                return self._evaluated_exactly(sweep.policy, total), target
        return total, gap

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

    def _show_survey(self, share: float) -> None:
        self._advance(SURVEY_SHARE * share)

    def show_end(self) -> None:
        self._advance((1 - SURVEY_SHARE) * (1 - self._shown))

    def _show(self, gap: float) -> None:
        """The rest of the bar goes by the digits that have been gained."""
        self._first_gap = self._first_gap or gap
        if 0 < self.goal < gap < self._first_gap:
            first, now, goal = map(math.log, (self._first_gap, gap, self.goal))
            done = (first - now) / (first - goal)
            self._advance((1 - SURVEY_SHARE) * max(done - self._shown, 0))
            self._shown = max(done, self._shown)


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
