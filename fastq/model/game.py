"""Games of several players, from arrays."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.archive import Archive, write_archive
from fastq.io.numbers import Matrix, is_sparse, numbers, require
from fastq.io.report import counted
from fastq.model.game_checks import checked_allowed, checked_payoffs, jointly_allowed, require_known
from fastq.model.joint_play import Successors, checked_policy, model_faced
from fastq.model.mdp import MDP
from fastq.model.names import Names
from fastq.model.repeated_play import RepeatedPlay
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import read_only

OPTIONS = "start", "terminal", "allowed", "time_limit", "state_names"


class Game:
    """A Markov game of n players, who act at once. It is validated when built, and never changes.

    `transitions` is [S, A1, ..., An, S], or a SciPy sparse matrix with its rows in that order. `rewards` is
    [S, A1, ..., An, n], and `gamma` the discount. The options `start`, `terminal`, `time_limit` and `state_names` are
    an `MDP`'s, and `allowed` lists a bool [S, Ai] for each player.

    Attributes
    ----------
    players, n_states, gamma, time_limit, start, terminal, allowed, rewards
    actions
        How many each player has.

    Examples
    --------
    >>> rewards = [[[[1, 1], [0, 0]], [[0, 0], [2, 2]]]]  # one state, in which two players gain by agreeing
    >>> game = fq.Game(np.ones((1, 2, 2, 1)), rewards, gamma=0.9)
    >>> game.actions
    (2, 2)
    """

    actions: tuple[int, ...]
    allowed: tuple[np.ndarray, ...]
    gamma: float
    n_states: int
    rewards: np.ndarray
    start: np.ndarray
    terminal: np.ndarray
    time_limit: int | None
    joint: MDP  # whose actions are the joint actions, numbered row by row

    def __init__(self, transitions: Matrix, rewards: ArrayLike, *, gamma: float, **options: Any) -> None:
        require_known(options, OPTIONS)
        paid = checked_payoffs("rewards", rewards, "S, ")
        n_states, *actions, _ = paid.shape
        n_joint = math.prod(actions)
        given: Any = transitions if is_sparse(transitions) else numbers("transitions", transitions)
        shape = (n_states * n_joint, n_states) if is_sparse(given) else (n_states, *actions, n_states)
        if given.shape != shape:
            raise ValueError(f"transitions must be {list(shape)} to fit the rewards, not {list(given.shape)}")
        allowed = checked_allowed(options.pop("allowed", None), n_states, actions)
        is_allowed = jointly_allowed(allowed)
        paid[~is_allowed.reshape(paid.shape[:-1])] = 0
        require("rewards", paid, np.isfinite(paid), "finite")
        options["action_names"] = list(np.ndindex(*actions))  # for the messages
        # A state is inferred to be terminal only if it pays every player nothing.
        sizes = np.abs(paid).max(-1).reshape(n_states, n_joint)
        rows = given if is_sparse(given) else given.reshape(n_states, n_joint, n_states)
        joint = MDP(rows, sizes, gamma=gamma, allowed=is_allowed, terminal_values=0, **options)
        self._take(joint, paid, allowed)

    @classmethod
    def _from_joint(cls, joint: MDP, rewards: np.ndarray, allowed: Sequence[np.ndarray]) -> Self:
        """From parts that have been checked: the model of the joint actions, and each player's rewards and actions."""
        return cls.__new__(cls)._take(joint, rewards, allowed)

    def _take(self, joint: MDP, rewards: np.ndarray, allowed: Sequence[np.ndarray]) -> Self:
        vars(self).update({name: getattr(joint, name) for name in ("n_states", "gamma", "time_limit")})
        vars(self).update(start=joint.start, terminal=joint.terminal, joint=joint, rewards=read_only(rewards))
        allowed = [x | joint.terminal[:, None] for x in allowed]
        vars(self).update(actions=tuple(x.shape[1] for x in allowed), allowed=tuple(map(read_only, allowed)))
        return self

    @staticmethod
    def repeated(payoffs: ArrayLike, memory: int = 1, *, gamma: float, **options: Any) -> "RepeatedGame":
        """The game with these payoffs, [A1, ..., An, n], played again and again.

        Its state is the last `memory` joint actions, numbered row by row with the oldest first. The options are
        `start`, which by default is uniform, and `time_limit`.

        >>> payoffs = [[[3, 3], [0, 5]], [[5, 0], [1, 1]]]
        >>> fq.Game.repeated(payoffs, memory=2, gamma=0.95).n_states
        16
        """
        return RepeatedGame(payoffs, memory, gamma=gamma, **options)

    @property
    def players(self) -> int:
        return len(self.actions)

    @property
    def strides(self) -> tuple[int, ...]:
        """The number of a joint action is the sum of each player's action times its stride."""
        return tuple(math.prod(self.actions[player + 1 :]) for player in range(self.players))

    @cached_property
    def _states(self) -> Names:
        return self.joint._states

    def rewards_of(self, states: np.ndarray, joint_actions: np.ndarray) -> np.ndarray:
        """[len(states), n]."""
        return self.rewards.reshape(self.n_states, -1, self.players)[states, joint_actions]

    def successors(self, states: np.ndarray, joint_actions: np.ndarray) -> Successors:
        """Of a joint action in each of these states. A terminal state has none."""
        rows = self._outcomes
        pairs = states.astype(np.int64) * self.joint.n_actions + joint_actions
        lengths = np.where(self.terminal[states], 0, rows.offsets[pairs + 1] - rows.offsets[pairs])
        cause = np.arange(len(pairs)).repeat(lengths)
        places = (rows.offsets[pairs] - (lengths.cumsum() - lengths))[cause] + np.arange(len(cause))
        is_possible = rows.probabilities[places] > 0
        places = places[is_possible]
        ends = self.terminal[rows.next_states[places]] | (rows.terminated is not None and rows.terminated[places])
        return Successors(cause[is_possible], rows.next_states[places], rows.probabilities[places], ends)

    @cached_property
    def _outcomes(self) -> Any:
        return self.joint.sparse_storage()

    @property
    def mean_outcomes(self) -> float:
        """Of a joint action."""
        return max(1.0, len(self._outcomes.next_states) / self.joint.allowed.size)

    def faced_by(self, player: int, policies: Sequence[ArrayLike | None]) -> MDP:
        """The model that the others' policies leave to a player.

        `policies` has ints [S] or probabilities [S, Ai] for each of the others, in order; or for every player, and
        then the player's own is ignored.

        >>> tit_for_tat = [0, 0, 1, 1]
        >>> mdp = fq.envs.prisoners_dilemma().faced_by(0, [tit_for_tat])
        >>> fq.solve(mdp).policy.tolist()
        [0, 0, 0, 0]
        """
        player = whole_number("player", player, 0, self.players - 1)
        listed = list(policies) if np.iterable(policies) else []
        if len(listed) == self.players - 1:
            listed.insert(player, None)
        if len(listed) != self.players:
            raise ValueError(
                f"policies must list one for each of the {self.players} players, or for each of the others"
            )
        own = np.zeros((1, self.n_states), int)
        checked = [own if i == player else checked_policy(self, i, x) for i, x in enumerate(listed)]  # type: ignore[arg-type]
        names = self._states.labels
        return model_faced(self, player, checked, start=self.start, time_limit=self.time_limit, state_names=names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the game to a .npz file that `fq.load` reads."""
        if not os.fspath(path).lower().endswith(".npz"):
            raise ValueError(f"a game is saved to a file that ends in .npz, not to {os.fspath(path)!r}")
        write_archive(path, self.to_archive())

    def to_archive(self) -> Archive:
        allowed = {f"allowed {player}": x for player, x in enumerate(self.allowed)}
        archive = Archive("game", {}, {"rewards": self.rewards, **allowed})
        archive.put("joint", self.joint.to_archive())
        return archive

    @staticmethod
    def from_archive(archive: Archive) -> "Game":
        """The game that `to_archive` describes, validated as any other."""
        header = archive.header
        arrays = archive.arrays
        if "payoffs" in arrays:
            options = {"start": arrays.get("start"), "time_limit": header["time_limit"]}
            game = RepeatedGame(arrays["payoffs"], header["memory"], gamma=header["gamma"], **options)
            notes = {name[5:]: read_only(x)[()] for name, x in arrays.items() if name.startswith("note ")}
            game.annotate(**{name: x for name, x in notes.items() if not hasattr(game, name)})
            return game
        joint = MDP.from_archive(archive.get("joint"))
        rewards = checked_payoffs("rewards", arrays["rewards"], "S, ")
        require("rewards", rewards, np.isfinite(rewards), "finite")
        n_states, *actions, players = rewards.shape
        allowed = checked_allowed([arrays[f"allowed {player}"] for player in range(players)], n_states, actions)
        if not np.array_equal(jointly_allowed(allowed)[~joint.terminal], joint.allowed[~joint.terminal]):
            raise ValueError("its players' actions do not fit its transitions")
        return Game._from_joint(joint, rewards, allowed)

    def _facts(self) -> list[str]:
        facts = [counted(self.players, "player"), counted(self.n_states, "state")]
        facts += [f"{' x '.join(map(str, self.actions))} actions", f"gamma={self.gamma}"]
        return facts + [f"time_limit={self.time_limit}"] * bool(self.time_limit)

    def __repr__(self) -> str:
        return f"<Game: {', '.join(self._facts())}>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a game never changes")


class RepeatedGame(RepeatedPlay, Game):  # type: ignore[override]
    """What `Game.repeated` gives. It is defined beside `Game`, since each of the two names the other."""

    def _facts(self) -> list[str]:
        return [*super()._facts(), f"memory={self.memory}"]
