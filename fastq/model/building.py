"""Working out a model's attributes from its arrays and options, and refusing whatever is wrong with them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress
from typing import NoReturn

import numpy as np

from fastq.io.maps import Grid
from fastq.io.tables import CheckedOptions
from fastq.model import rows, terminals
from fastq.model.arrays import Dynamics
from fastq.model.names import Names
from fastq.model.options import checked
from fastq.model.pairs import Inspected, Pairs
from fastq.model.shared_rows import Rows
from fastq.model.storage import Dense, Sparse
from fastq.runtime.checks import real_number


class Model:
    """All that an `MDP` holds. It takes over the arrays in `dynamics`."""

    storage: Dense | Sparse
    rewards: np.ndarray  # float64 [S, A], expected; it means nothing for a forbidden action or a terminal state
    gamma: float
    n_states: int
    n_actions: int
    n_observations: int
    start: np.ndarray  # float64 [S]
    terminal: np.ndarray  # bool [S]
    inferred_terminal: np.ndarray  # bool [S]: terminal only because they stay put and pay 0; nobody said so
    terminal_values: np.ndarray | None  # float64 [S], 0 at live states; None where every one is 0
    allowed: np.ndarray  # bool [S, A]; every state has at least one
    time_limit: int | None
    reward_std: np.ndarray | None  # float64 [S, A]
    observations: np.ndarray | None  # int32 [S], or float64 [S, O]
    state_names: Sequence[Hashable]
    action_names: Sequence[Hashable]
    grid: Grid | None
    pairs: Pairs  # the allowed ones; a terminal state may have none
    _listed: Pairs | None = None  # all that were given, if the model is held as a list of pairs
    _inspected: Inspected  # the rows of those
    _row_flags: np.ndarray  # uint8 [S, A], from rows.inspect
    _by_state: bool  # whether the rewards were given as [S]
    _given: CheckedOptions  # those that were not left to their defaults

    def __init__(self, dynamics: Dynamics, gamma: float, options: Mapping[str, object]) -> None:
        self._set_options(gamma, options, dynamics.rewards.shape, dynamics.by_state)
        self.storage = dynamics.storage
        self.rewards = dynamics.rewards
        self.reward_std = self._given.get("reward_std")
        self._find_endings(dynamics)
        self._require_sound_rows(dynamics)
        self._require_an_action()
        self._set_terminal_values(options.get("terminal_values"), self.storage)
        if dynamics.row_flags is None:
            self.storage = rows.tidy(self.storage, self.rewards, self._row_flags)  # type: ignore[type-var]
        self._set_start()

    def _set_options(
        self,
        gamma: float,
        options: Mapping[str, object],
        shape: tuple[int, ...],
        by_state: bool,
        are_sparse: bool = False,
    ) -> None:
        self.gamma = real_number("gamma", gamma, 0, 1)
        self.n_states, self.n_actions = shape
        self._by_state = by_state
        self._states = Names("state", options.get("state_names"), self.n_states)
        self._actions = Names("action", options.get("action_names"), self.n_actions)
        self.state_names = self._states.labels
        self.action_names = self._actions.labels
        self._given = given = checked(options, self._states, self._actions, are_sparse)
        self.time_limit = given.get("time_limit")
        self.grid = given.get("grid")
        self.observations = seen = given.get("observations")
        if seen is None:
            self.n_observations = self.n_states
        else:
            self.n_observations = int(seen.max()) + 1 if seen.ndim == 1 else seen.shape[1]

    def _set_start(self) -> None:
        if "start" in self._given:
            self.start = self._given["start"]
        else:
            possible = self.terminal if self.terminal.all() else ~self.terminal
            self.start = possible / np.count_nonzero(possible)

    def _find_endings(self, dynamics: Dynamics) -> None:
        """Inspect the rows, for the actions that are allowed and the states that are terminal."""
        is_redirected = False
        if dynamics.row_flags is None:
            self._row_flags, is_redirected = rows.inspect(self.storage, self.rewards, self.n_states)
        else:
            self._row_flags = dynamics.row_flags
        self.allowed = (self._row_flags & rows.FORBIDDEN == 0) & self._given.get("allowed", True)

        idle = None
        if "terminal" not in self._given:
            is_idle = self._row_flags & rows.IDLE > 0
            if self.reward_std is not None:
                is_idle &= self.reward_std == 0
            idle = terminals.states_where(is_idle, self.allowed)
        ended = np.zeros(self.n_states, bool)
        has_flags = isinstance(self.storage, Sparse) and self.storage.terminated is not None
        if has_flags and (self._row_flags & (rows.BROKEN | rows.FORBIDDEN)).any():
            ended = terminals.rowless_endings(self.storage, self._layout())
        if dynamics.ended is not None:
            ended |= dynamics.ended
        self._set_endings(self.storage, self._layout(), idle, ended, dynamics.inferred, is_redirected)

    def _layout(self) -> terminals.Layout:
        return terminals.Layout(self.n_states, lambda pairs: pairs // self.n_actions, self.allowed.ravel())

    def _set_endings(
        self,
        storage: Dense | Rows,
        layout: terminals.Layout,
        idle: np.ndarray | None,
        ended: np.ndarray,
        unnamed: np.ndarray | None,
        is_redirected: bool,
    ) -> None:
        """`idle` states stay put and pay 0. It is None under the option `terminal`, of which some may be `unnamed`."""
        if idle is None:
            terminal = self._given["terminal"]
            inferred = terminal & (False if unnamed is None else unnamed)
        else:
            terminal = idle
            by_own_outcomes, by_entry = terminals.flagged_states(storage, layout, terminal)
            inferred = terminal & ~by_own_outcomes & ~by_entry
        if ended.any() or is_redirected:  # the stored rows no longer tell which states are terminal
            terminal = self._given["terminal"] = terminal | ended
        self.terminal = terminal
        self.inferred_terminal = inferred & ~ended

    def _require_sound_rows(self, dynamics: Dynamics) -> None:
        broken = np.flatnonzero((self._row_flags & rows.BROKEN > 0) & self.allowed)
        broken = broken[~self.terminal[broken // self.n_actions]]
        if len(broken):
            state, action = divmod(int(broken[0]), self.n_actions)
            storage = self.storage
            if isinstance(storage, Sparse) and dynamics.given_successors is not None:
                storage = storage._replace(next_states=dynamics.given_successors.ravel())
            fault = rows.describe_fault(storage, self.rewards, state, action, self._states)
            self._refuse_pair(state, action, fault, dynamics.locate)

    def _refuse_pair(self, state: int, action: int, fault: str, locate: Callable[[int, int], str] | None) -> NoReturn:
        place = f"{locate(state, action)}: " if locate else ""
        raise ValueError(f"{place}{self._states.describe(state)}, {self._actions.describe(action)} {fault}")

    def _require_an_action(self) -> None:
        if self.allowed.all():
            return
        stuck = np.asarray(~self.allowed.any(axis=1))
        self._refuse_stuck(stuck)
        self.allowed[stuck] = True  # so that every state has a greedy action

    def _refuse_stuck(self, stuck: np.ndarray) -> None:
        if len(refused := np.flatnonzero(stuck & ~self.terminal)):
            raise ValueError(
                f"{self._states.describe(refused[0])} has no allowed action: each is masked, pays -inf or has no "
                "outcomes; allow one, or list the state in terminal="
            )

    def _set_terminal_values(self, option: object, storage: Dense | Rows) -> None:
        self.terminal_values = None
        if option is None:
            return self._require_no_own_reward()
        if callable(option):  # it need not be defined at live states
            by_index = {self._states.index(name): option(name) for name in compress(self.state_names, self.terminal)}
            self._given["terminal_values"] = self._states.spread("terminal_values", by_index)
        given = self._given["terminal_values"]
        values = np.where(self.terminal, given, 0.0)
        if len(wrong := np.flatnonzero(~np.isfinite(values))):
            state = self._states.describe(wrong[0])
            raise ValueError(f"terminal_values is {values[wrong[0]]} for {state}, but must be finite")
        if values.any():
            self.terminal_values = values
        elif given.any():
            terminals.require_some_effect(option, storage, self.terminal)

    def _own_reward(self) -> tuple[int, float] | None:
        """A state that stays put, and that only `terminated` outcomes enter, would lose its reward too."""
        ends = self.terminal
        if self._by_state and isinstance(self.storage, Sparse) and self.storage.terminated is not None:
            stays_put = terminals.states_where(self._row_flags & rows.STAYS > 0, self.allowed)
            ends = ends | terminals.flagged_states(self.storage, self._layout(), stays_put)[1]
        return terminals.own_reward(self.rewards, self._row_flags, self.allowed, ends)

    def _require_no_own_reward(self) -> None:
        if (self.n_actions > 1 or self._by_state) and (lost := self._own_reward()):
            state, reward = lost
            listing = "" if self.terminal[state] else "list it in terminal= and "
            raise terminals.TerminalRewardError(
                f"terminal {self._states.describe(state)} has a reward of its own, {reward:g}, but no step is taken "
                f"from it; {listing}give terminal_values= the reward of each state to count it, or terminal_values=0 "
                "to drop it"
            )
