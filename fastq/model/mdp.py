"""The model that every solver and learner takes."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastq.formats.gymnasium import read_gymnasium
from fastq.formats.tables import Grid, Imported
from fastq.model import arrays, rows
from fastq.model.names import Names
from fastq.model.options import OPTIONS, allowed_and_terminal, checked, default_start
from fastq.model.storage import Dense, Sparse
from fastq.runtime.checks import real_number


class MDP:
    """A finite Markov decision process."""

    storage: Dense | Sparse
    rewards: np.ndarray  # float64 [S, A], expected; it means nothing for a forbidden action or a terminal state
    gamma: float
    n_states: int
    n_actions: int
    n_observations: int
    start: np.ndarray  # float64 [S]
    terminal: np.ndarray  # bool [S]
    allowed: np.ndarray  # bool [S, A]; every state has at least one
    time_limit: int | None
    reward_std: np.ndarray | None  # float64 [S, A]
    observations: np.ndarray | None  # int32 [S], or float64 [S, O]
    state_names: Sequence[Any]
    action_names: Sequence[Any]
    grid: Grid | None
    _notes: np.ndarray  # what rows.inspect found
    _given: dict[str, Any]  # the options that were not left to their defaults
    _states: Names

    def __init__(self, transitions: Any, rewards: Any, *, gamma: float, **options: Any) -> None:
        self._build(*arrays.from_transitions(transitions, rewards), None, gamma, options)

    @classmethod
    def from_successors(
        cls,
        next_states: ArrayLike,
        probabilities: ArrayLike,
        rewards: ArrayLike,
        *,
        gamma: float,
        terminated: ArrayLike | None = None,
        **options: Any,
    ) -> Self:
        """A model from K outcomes for each state and action, as arrays [S, A, K]."""
        return cls._adopt(*arrays.from_successors(next_states, probabilities, rewards, terminated), gamma, options)

    @classmethod
    def deterministic(
        cls, next_states: ArrayLike, rewards: ArrayLike, *, gamma: float, terminated: Any = None, **options: Any
    ) -> Self:
        """A model in which action a always leads from state s to `next_states[s, a]`."""
        return cls._adopt(*arrays.from_next_states(next_states, rewards, terminated), gamma, options)

    @classmethod
    def from_gymnasium(cls, env_or_id: Any, *, gamma: float, **options: Any) -> Self:
        """The model of a Gymnasium environment that lists its dynamics in `P`."""
        for_make = {name: options.pop(name) for name in list(options) if name not in OPTIONS}
        return cls._import(read_gymnasium(env_or_id, for_make), gamma, options)

    @classmethod
    def _import(cls, imported: Imported, gamma: float, options: dict[str, Any]) -> Self:
        return cls._adopt(*arrays.from_outcomes(*imported[:3]), gamma, imported.options | options)

    @classmethod
    def _adopt(cls, storage: Dense | Sparse, rewards: np.ndarray, gamma: float, options: dict[str, Any]) -> Self:
        """A model that takes over these arrays, which nobody else may hold."""
        return cls.__new__(cls)._build(storage, rewards, None, gamma, options)

    def _build(
        self, storage: Dense | Sparse, rewards: np.ndarray, notes: np.ndarray | None, gamma: float, options: dict
    ) -> Self:
        """Validate everything, and fill in the attributes. Arrays that come with `notes` have been inspected."""
        gamma, (n_states, n_actions) = real_number("gamma", gamma, 0, 1), rewards.shape
        states = Names("state", options.get("state_names"), n_states)
        actions = Names("action", options.get("action_names"), n_actions)
        given = checked(options, states, actions)
        is_new = notes is None
        notes = rows.inspect(storage, rewards) if notes is None else notes
        allowed, terminal = allowed_and_terminal(given, notes, states)

        broken = np.flatnonzero((notes & rows.BROKEN > 0) & allowed)
        if len(broken := broken[~terminal[broken // n_actions]]):
            state, action = divmod(int(broken[0]), n_actions)
            fault = rows.describe_fault(storage, rewards, state, action)
            raise ValueError(f"{states.describe(state)}, {actions.describe(action)} {fault}")

        seen = given.get("observations")
        self.__setstate__(
            {name: given.get(name) for name in OPTIONS}
            | {
                "storage": rows.tidy(storage, rewards, notes) if is_new else storage,
                "rewards": rewards,
                "gamma": gamma,
                "n_states": n_states,
                "n_actions": n_actions,
                "n_observations": n_states if seen is None else int(seen.max()) + 1 if seen.ndim == 1 else len(seen.T),
                "start": given["start"] if "start" in given else default_start(terminal),
                "terminal": terminal,
                "allowed": allowed,
                "state_names": states.labels,
                "action_names": actions.labels,
                "_notes": notes,
                "_given": given,
                "_states": states,
            }
        )
        return self

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        for value in (*attributes.values(), *attributes["storage"], *attributes["_given"].values()):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a model never changes; mdp.replace({name}=...) gives one with another option")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a model never changes")

    def replace(self, **changes: Any) -> Self:
        """This model with another `gamma` or other options, sharing its arrays. None restores an option's default."""
        gamma = changes.pop("gamma", self.gamma)
        return self.__new__(type(self))._build(self.storage, self.rewards, self._notes, gamma, self._given | changes)

    def index(self, state_name: Hashable) -> int:
        """The number of the state with this name."""
        return self._states.index(state_name)

    def sparse_storage(self) -> Sparse:
        """The dynamics as rows of outcomes, however they are held."""
        if isinstance(self.storage, Sparse):
            return self.storage
        sparse = arrays.sparse_from_tensor(*self.storage, self.storage.probabilities > 0)
        for column in sparse:
            if column is not None:
                column.flags.writeable = False
        return sparse
