"""A model as the solvers see it: flat arrays in which only a terminal state ends an episode."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastq.model import MDP
from fastq.model.enumeration import require_enumerable
from fastq.model.forms import CacheKey
from fastq.model.storage import Dense, offsets_of
from fastq.model.world import World


class Problem(NamedTuple):
    """Row s*A + a holds the outcomes of action a in state s. Terminal states are worth 0, whatever their rows say."""

    offsets: np.ndarray  # int64 [S*A + 1]
    successors: np.ndarray  # uint32, which spares a check for negative indices; None in a dense problem
    probabilities: np.ndarray  # float64
    rewards: np.ndarray  # float64 [S*A]
    allowed: np.ndarray  # bool [S*A]
    terminal: np.ndarray  # bool [S]
    n_actions: int
    gamma: float
    width: int  # the most outcomes in any row
    can_end: bool  # whether any state is terminal
    # Where rows are padded to one width, a tuple of that length. Its length is part of its type, so loops unroll.
    stride: tuple[int, ...] | None = None

    @property
    def n_states(self) -> int:
        return len(self.terminal)

    @property
    def is_dense(self) -> bool:
        """Whether each row lists every state. `Forms.sparse` lists the successors, for code that follows the graph."""
        return self.successors is None

    @property
    def work(self) -> int:
        """The cost of a sweep, in outcomes."""
        return len(self.probabilities) + len(self.rewards)

    @property
    def live(self) -> np.ndarray:
        """Which rows can be taken, as bool [S*A]."""
        return self.allowed & ~np.repeat(self.terminal, self.n_actions)

    @property
    def largest_reward(self) -> float:
        """In size, among the rows that can be taken."""
        return float(np.abs(self.rewards).max(where=self.live, initial=0))

    @property
    def padded_stride(self) -> tuple[int, ...] | None:
        """The stride for a copy, if the rows are many, short, and so alike in width that padding them costs little."""
        fits = self.width <= 8 and 50_000 < self.width * len(self.rewards) <= 1.5 * len(self.probabilities)
        return (0,) * self.width if fits and not self.is_dense else None

    def by_state(self, rows: np.ndarray) -> np.ndarray:
        """An array over the rows, as [S, A]."""
        return rows.reshape(-1, self.n_actions)

    def but(self, **changes: object) -> "Problem":
        """This problem with some fields changed."""
        return self._replace(**{name: _frozen(value) for name, value in changes.items()})  # type: ignore[arg-type]


def _frozen(value: object) -> object:
    """Arrays as flat read-only views, since a kernel compiles anew for an array that can be written."""
    if isinstance(value, np.ndarray):
        value = value.ravel()
        value.setflags(write=False)
    return value


def make_problem(
    offsets: np.ndarray,
    successors: np.ndarray | None,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    terminal: np.ndarray,
    gamma: float,
    allowed: np.ndarray | None = None,
) -> Problem:
    """A problem over these arrays, which are not copied."""
    if allowed is None:
        allowed = np.ones(rewards.size, bool)
    successors = None if successors is None else successors.view(np.uint32)
    arrays = offsets.view(), successors, probabilities.ravel(), rewards.ravel(), allowed.ravel(), terminal.view()
    for array in arrays:
        if array is not None:
            array.setflags(False)  # type: ignore[call-arg]  # by position, which is several times quicker
    lengths = offsets[1:] - offsets[:-1]
    width = int(lengths[lengths.argmax()])
    can_end = bool(terminal[terminal.argmax()])
    problem = Problem(*arrays, rewards.size // len(terminal), gamma, width, can_end)  # type: ignore
    is_even = 10**6 < probabilities.size == width * rewards.size
    return problem._replace(stride=problem.padded_stride) if is_even else problem


class Forms:
    """One problem as it is stored, and with successors listed for the methods that follow its graph."""

    def __init__(self, stored: Problem, original: "Forms | None" = None) -> None:
        self.stored = stored
        self.original = original  # the same problem at another gamma, whose arrays this one shares
        self.is_narrow: bool | None = None  # whether its chains suit elimination, once that is known
        self.best_gain: float | None = None  # likewise; each stage and each piece of a sweep asks for it

    @cached_property
    def sparse(self) -> Problem:
        if self.original:
            return self.original.sparse.but(gamma=self.stored.gamma)
        return listed(self.stored, self.stored.n_states) if self.stored.is_dense else self.stored


def listed(dense: Problem, n_columns: int) -> Problem:
    """A dense problem whose rows have this length, with only the possible outcomes of each row listed."""
    tensor = dense.probabilities.reshape(-1, n_columns)
    possible = tensor > 0
    successors = np.broadcast_to(np.arange(n_columns, dtype=np.uint32), tensor.shape)[possible]
    lengths = np.count_nonzero(possible, axis=1)
    width = int(lengths.max())
    return dense.but(offsets=offsets_of(lengths), successors=successors, probabilities=tensor[possible], width=width)


# An entry lasts as long as its model. Models that differ only in gamma have one key.
_known: WeakKeyDictionary[CacheKey, Forms] = WeakKeyDictionary()
_at_other_gammas: WeakKeyDictionary[MDP, Forms] = WeakKeyDictionary()


def forms_of(mdp: MDP) -> Forms:
    forms = _known.get(require_model(mdp).cache_key)
    if forms is None:
        forms = _known[mdp.cache_key] = Forms(problem_of(mdp))
    if forms.stored.gamma == mdp.gamma:
        return forms
    return _at_other_gammas.setdefault(mdp, Forms(forms.stored.but(gamma=mdp.gamma), forms))


def require_model(mdp: object) -> MDP:
    if not isinstance(mdp, MDP):
        if isinstance(mdp, type) and issubclass(mdp, World):
            require_enumerable(mdp)  # type: ignore[arg-type]  # which says how to make a world of the class
        advice = "build one with fq.MDP(T, R, gamma=...)"
        if hasattr(mdp, "faced_by"):
            advice = "a Game leaves a model to each player, which game.faced_by gives"
        raise TypeError(f"mdp must be an fq.MDP or an fq.World, not {type(mdp).__name__}; {advice}")
    return mdp


def problem_of(mdp: MDP, absorbing: np.ndarray | None = None) -> Problem:
    """The model as a problem. It has one more state, a terminal one, if flagged outcomes need somewhere to lead.

    A terminal state's value is paid on entering it. The `absorbing` ones, a bool [S] among those that were only
    inferred to be terminal, are ordinary states that stay put and pay 0.
    """
    storage = require_model(mdp).storage
    rewards = mdp.with_terminal_values_as_rewards().rewards
    terminal = mdp.terminal
    allowed = mdp.allowed
    if absorbing is not None:
        terminal = terminal & ~absorbing
        rewards = np.where(absorbing[:, None], 0.0, rewards)
    if isinstance(storage, Dense):
        offsets = np.arange(0, storage.probabilities.size + 1, mdp.n_states)
        return make_problem(offsets, None, storage.probabilities, rewards, terminal, mdp.gamma, allowed)
    offsets = storage.offsets
    successors = storage.next_states
    if storage.terminated is not None:
        if not terminal.any():
            offsets = np.append(offsets, np.full(mdp.n_actions, offsets[-1]))
            rewards = np.append(rewards, np.zeros(mdp.n_actions))
            allowed = np.append(allowed, np.ones(mdp.n_actions, bool))
            terminal = np.append(terminal, True)
        successors = np.where(storage.terminated, np.int32(terminal.argmax()), successors)
    return make_problem(offsets, successors, storage.probabilities, rewards, terminal, mdp.gamma, allowed)


def with_terminal_values(v: np.ndarray, mdp: MDP) -> np.ndarray:
    """A problem's values [..., S or S + 1] as the model's."""
    v = np.ascontiguousarray(v[..., : mdp.n_states])
    return v if mdp.terminal_values is None else v + mdp.terminal_values
