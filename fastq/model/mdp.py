"""The model that every solver and learner takes."""

import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fastq.io.archive import Archive, write_archive
from fastq.io.csv_writer import write_csv
from fastq.io.labels import Index
from fastq.io.report import counted
from fastq.io.tables import Outcomes
from fastq.model import archiving
from fastq.model.chain import Chain
from fastq.model.constructors import Constructors
from fastq.model.expansion import outcome_columns
from fastq.model.options import ByState
from fastq.model.pictures import draw_policy
from fastq.model.policies import Policy, action_chances, checked_policies
from fastq.model.shared_rows import count_rows
from fastq.model.storage import Dense, Sparse

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MDP(Constructors):
    """A finite Markov decision process of S states and A actions. It is validated when built, and never changes.

    `transitions` is an array [S, A, S], or a SciPy sparse matrix (S*A, S) with row s*A + a. `rewards` is [S], [S, A] or
    [S, A, S], and belongs to the step taken from s. Rows that sum to 1 within 1e-5 are rescaled. `gamma` is the
    discount, from 0 to 1.

    Parameters
    ----------
    **options
        Every constructor takes those below.
    start
        A state, or a distribution as [S] or a dict. By default, uniform over the states that are not terminal.
    terminal
        The states whose entry ends the episode, listed or as a mask. Their rows are ignored. By default, those where
        every action stays put and pays exactly 0, without noise.
    terminal_values
        What each terminal state is worth, in place of 0: a number, [S], a dict by state or a function of a name. It
        must be given, if only as 0, where rewards go by state and a terminal state has one that is neither 0 nor any
        live state's.
    allowed
        bool [S, A], as an array or a sparse matrix. A reward of -inf also forbids an action.
    time_limit
        The steps after which a simulated episode is cut off. Exact values ignore it.
    reward_std
        Gaussian noise on simulated rewards: a number, or [S, A].
    observations
        What a learner sees in place of the state: ints [S], or probabilities [S, O].
    state_names, action_names
        Labels for tables, plots and errors. Options take names or indices; an integer that could be either is
        refused, unless it is written `fq.Name(x)` or `fq.Index(i)`.

    Examples
    --------
    >>> transitions = [[[0.1, 0.9], [0.9, 0.1]], [[0.1, 0.9], [0.9, 0.1]]]
    >>> mdp = fq.MDP(transitions, [[100, 0], [10, 0]], gamma=0.9, state_names=["rich", "poor"])
    >>> mdp
    <MDP: 2 states, 2 actions, gamma=0.9, dense>
    """

    def under(self, policy: Policy) -> Chain:
        """The Markov chain that a policy, ints [S] or probabilities [S, A], makes of this model.

        >>> chain = fq.envs.farm().under([0, 1])
        """
        policies, is_batch = checked_policies(self, policy)
        if is_batch:
            raise ValueError(f"under takes one policy, not a batch of {len(policies):,}; pick one")
        return Chain(self, policies[0])

    def index(self, state_name: Hashable) -> Index:
        """The number of the state named `state_name`, as an int that is never taken for a name.

        >>> fq.envs.farm().index("poor")
        1
        """
        return self._states.index(state_name)

    def outcomes(self) -> Outcomes:
        """The whole model as a dict of flat columns: state, action, next_state, probability, reward, terminated.

        An outcome that enters a terminal state pays gamma times that state's value more.

        >>> fq.envs.farm().outcomes()["probability"][:2]
        array([0.1, 0.9])
        """
        paying = self.with_terminal_values_as_rewards()
        return outcome_columns(paying._as_pairs(), self.terminal, self.terminal)

    def show(
        self,
        policy: Policy,
        v: ByState = None,
        ax: "Axes | None" = None,
        *,
        parts: tuple[int, int] | None = None,
        at: Mapping[int, Hashable] | None = None,
    ) -> "Axes":
        """Draw a policy, ints [S] or probabilities [S, A], and values `v` [S]: on the map of a grid, or else by state.

        States that are tuples make a heat map, with two of their `parts` across and up. `at` holds the others fixed,
        by default as in the first state. Returns the Matplotlib axes: `ax`, or else new ones.

        >>> grid = fq.envs.grid_2x3()
        >>> solution = fq.solve(grid)
        >>> ax = grid.show(solution.policy, solution.v)
        """
        return draw_policy(self, action_chances(self, policy), v, ax, parts, at)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its options and names, to `path`, a .npz or .csv file that `fq.load` reads.

        >>> fq.envs.farm().save("farm.npz")
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".npz":
            write_archive(path, self.to_archive())
        elif suffix == ".csv":
            declared = self.terminal & ~self.inferred_terminal
            outcomes = outcome_columns(self._as_pairs(), self.terminal, declared)
            write_csv(path, outcomes, self.n_actions, self.gamma, self._given, self.inferred_terminal)
        else:
            raise ValueError(f"a model is saved to a file that ends in .npz or .csv, not to {os.fspath(path)!r}")

    def to_archive(self) -> Archive:
        """The model as plain arrays and a header, to write alone or to put in another archive."""
        return archiving.pack(self._dynamics(), self.gamma, self._given)

    def __repr__(self) -> str:
        facts = [counted(self.n_states, "state"), counted(self.n_actions, "action"), f"gamma={self.gamma}"]
        facts.append(self._size())
        if self.grid:
            facts.append(f"{len(self.grid.rows)} x {len(self.grid.rows[0])} grid")
        if self.lists_pairs:
            forbidden = (self.n_actions - self.pairs.counts[~self.terminal]).sum()
        else:
            forbidden = (~self.allowed[~self.terminal]).sum()
        counts = {"terminal": self.terminal.sum(), "forbidden": forbidden}
        facts += [f"{count:,} {what}" for what, count in counts.items() if count]
        if self.terminal_values is not None:
            facts.append("terminal values")
        if self.time_limit:
            facts.append(f"time_limit={self.time_limit}")
        if "reward_std" in self._given:
            facts.append("noisy rewards")
        if self.observations is not None:
            facts.append(counted(self.n_observations, "observation"))
        return f"<MDP: {', '.join(facts)}>"

    def _size(self) -> str:
        rows = self.pairs.rows if self.lists_pairs else self.storage
        if isinstance(rows, Dense):
            return "dense"
        if isinstance(rows, Sparse) and not (self.lists_pairs and self.pairs.table):
            return counted(len(rows.probabilities), "outcome")
        return counted(count_rows(rows), "afterstate")
