"""What `mdp.under(policy)` gives."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fastq.io.report import counted
from fastq.model.chain import paths
from fastq.model.chain.iteration import Operator, iterated_limit, iterated_visits
from fastq.model.forms import ModelForms
from fastq.model.policies import choices_of
from fastq.model.shared_rows import rows_at
from fastq.model.steps import Steps
from fastq.model.storage import offsets_of
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import read_only
from fastq.runtime.threads import thread_count

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MANY_STATES = 600  # from which shared rows are iterated before the matrix is written out
MOST_STEPS = 4000  # of that iteration


class Chain:
    """The Markov chain that a policy makes of a model.

    An episode ends on a `terminated` outcome, or on entering a terminal state. There `matrix` and `occupancy` stop, and
    the others restart from the model's `start`, which takes no step. A state that was only inferred to be terminal is
    no such end: it stays put and pays 0, as in `solve_average`. A time limit is ignored.

    Attributes
    ----------
    rewards : float [S], the mean reward of a step from each state. Entering a terminal state pays γ times its value

    Examples
    --------
    >>> chain = fq.envs.farm().under([0, 1])
    >>> round(chain.gain, 6)
    50.0
    """

    def __init__(self, mdp: ModelForms, policy: np.ndarray) -> None:
        self._mdp = mdp
        self._is_ending = mdp.terminal & ~mdp.inferred_terminal
        self._choices = choices_of(mdp, policy, stays=mdp.inferred_terminal)
        self._steps = Steps(mdp.paying_pairs, mdp.products, self._choices)
        self._iterates = self._steps.is_factored and mdp.n_states > MANY_STATES
        self.rewards = read_only(np.where(mdp.terminal, 0.0, self._steps.rewards))

    @cached_property
    def matrix(self) -> "csr_array":
        """P[s, s'] as a SciPy sparse array. A row falls short of 1 by the chance that the episode ends."""
        return self._continuing.copy()

    @cached_property
    def _continuing(self) -> "csr_array":
        matrix = self._steps.matrix.copy()
        matrix.data[self._is_ending[matrix.indices]] = 0
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return matrix

    @cached_property
    def _ending(self) -> np.ndarray:
        """Each state's chance of ending the episode."""
        return self._steps.ending(self._is_ending) + self._is_ending

    @cached_property
    def _restart(self) -> np.ndarray:
        start = np.where(self._is_ending, 0, self._mdp.start)
        if not start.any():
            raise ValueError("every episode starts in a terminal state, so no step is ever taken; choose another start")
        return start / start.sum()

    def stationary(self) -> np.ndarray:
        """The long-run share of steps that are taken in each state, from `start`, as float [S].

        It is a mean over time, so a periodic chain has one. Each closed class counts by the chance of ending up in it.

        >>> chain.stationary()
        array([0.5, 0.5])
        """
        return self._stationary.copy()

    @cached_property
    def _stationary(self) -> np.ndarray:
        start = self._restart
        ending = self._ending
        going_on = self._operator(1.0)

        def moved(mass: np.ndarray) -> np.ndarray:
            return (going_on.moved(mass) + (mass @ ending) * start).astype(mass.dtype)

        def expected(v: np.ndarray) -> np.ndarray:
            return (going_on.expected(v) + (start @ v) * ending).astype(v.dtype)

        restarting = going_on._replace(moved=moved, expected=expected) if ending.any() else going_on
        if self._iterates and (shares := iterated_limit(restarting, start, None)) is not None:
            return shares
        from fastq.model.chain.long_run import long_run

        return long_run(self._continuing, ending, start)

    @property
    def gain(self) -> float:
        """The long-run mean reward a step, from `start`."""
        return float(self._stationary @ self.rewards)

    def occupancy(self) -> np.ndarray:
        """The discounted number of visits to each state in an episode, from `start`, as float [S].

        Its product with `rewards` is the policy's value. With γ = 1 it is inf in a class that is never left.

        >>> chain.occupancy()
        array([5., 5.])
        """
        gamma = self._mdp.gamma
        start = self._mdp.start
        if self._iterates and (found := iterated_visits(self._operator(gamma), start)) is not None:
            return found
        from fastq.model.chain.long_run import visits

        matrix = gamma * self._continuing
        matrix.eliminate_zeros()
        return visits(matrix, (1 - gamma) + gamma * self._ending, start)

    def _operator(self, discount: float) -> Operator:
        """`matrix` times a discount, without writing it out."""
        steps = self._steps
        goes_on = ~self._is_ending
        has_ends = not goes_on.all()

        def moved(mass: np.ndarray) -> np.ndarray:
            return goes_on * steps.moved(mass, discount) if has_ends else steps.moved(mass, discount)

        def expected(v: np.ndarray) -> np.ndarray:
            return steps.expected(goes_on * v if has_ends else v, discount)

        return Operator(moved, expected, MOST_STEPS, steps.rough_dtype)

    def simulate(self, *, seeds: int | Iterable[int] = 1, steps: int, threads: int | None = None) -> paths.Paths:
        """Sample paths from `start`: the `.states` in which steps are taken and the `.rewards` paid, as [N, steps].

        `seeds` is a count, or the seeds themselves. Rewards are those of the actions and outcomes drawn, with noise.

        `threads` is by default one for each core.

        >>> chain.simulate(seeds=3, steps=10).states.shape
        (3, 10)
        """
        steps = whole_number("steps", steps, 1)
        threads = thread_count(threads)
        return paths.sample(self._tables, paths.checked_seeds(seeds, steps), steps, threads)

    @cached_property
    def _tables(self) -> paths.Tables:
        mdp = self._mdp
        pairs = mdp.pairs
        states, places, chances = self._choices
        used, choice_rows = np.unique(pairs.at(pairs.afterstates, states, places), return_inverse=True)
        rows = rows_at(pairs.rows, used)
        row_rewards = np.zeros(len(rows.next_states)) if rows.rewards is None else rows.rewards
        choice_rewards = pairs.rewards[places] if rows.rewards is None else np.zeros(len(places))
        if mdp.terminal_values is not None:
            entry_rewards = mdp.gamma * mdp.terminal_values
            row_rewards = row_rewards + entry_rewards[rows.next_states]
            choice_rewards -= entry_rewards[states]  # to stay in a terminal state is not to enter it
        std = mdp._given.get("reward_std")
        noise = np.zeros(len(states)) if std is None else std[states, pairs.at(pairs.actions, states, places)]
        offsets = offsets_of(np.bincount(states, minlength=mdp.n_states))
        return paths.Tables(
            start_sums=self._restart.cumsum(),
            choice_offsets=offsets,
            choice_sums=paths.running_totals(offsets, chances),
            choice_rewards=choice_rewards,
            choice_noise=noise,
            choice_rows=choice_rows,
            row_offsets=rows.offsets,
            row_sums=paths.running_totals(rows.offsets, rows.probabilities),
            row_rewards=row_rewards,
            next_states=paths.ends_marked(rows, self._is_ending),
        )

    def __repr__(self) -> str:
        return f"<Chain: {counted(self._mdp.n_states, 'state')}, gamma={self._mdp.gamma}>"
