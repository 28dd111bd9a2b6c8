"""Games of several players, from arrays."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.archive import Archive, write_archive
from fastq.io.numbers import Matrix, flags, floats, is_sparse, numbers, require
from fastq.io.report import counted
from fastq.model import options as model_options
from fastq.model.joint_play import Successors, checked_policy, model_faced
from fastq.model.joint_world import MOVER, JointWorld
from fastq.model.mdp import MDP
from fastq.model.names import Names
from fastq.model.world import MAX_PLAYERS, World, action_box, overrides
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.memory import TooLargeError, read_only, require_memory

OPTIONS = "start", "terminal", "allowed", "time_limit", "state_names"
MAX_PAIRS = 2**30  # of states and one player's actions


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
        _require_known(options, OPTIONS)
        paid = _payoffs("rewards", rewards, "S, ")
        n_states, *actions, _ = paid.shape
        n_joint = math.prod(actions)
        given: Any = transitions if is_sparse(transitions) else numbers("transitions", transitions)
        shape = (n_states * n_joint, n_states) if is_sparse(given) else (n_states, *actions, n_states)
        if given.shape != shape:
            raise ValueError(f"transitions must be {list(shape)} to fit the rewards, not {list(given.shape)}")
        allowed = _allowed(options.pop("allowed", None), n_states, actions)
        is_allowed = _jointly(allowed)
        paid[~is_allowed.reshape(paid.shape[:-1])] = 0
        require("rewards", paid, np.isfinite(paid), "finite")
        options["action_names"] = list(np.ndindex(*actions))  # for the messages
        # A state is inferred to be terminal only if it pays every player nothing.
        sizes = np.abs(paid).max(-1).reshape(n_states, n_joint)
        rows = given if is_sparse(given) else given.reshape(n_states, n_joint, n_states)
        joint = MDP(rows, sizes, gamma=gamma, allowed=is_allowed, terminal_values=0, **options)
        self._take(joint, paid, allowed)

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

        `policies` has ints [S] or chances [S, Ai] for each of the others, in order; or for every player, and then the
        player's own is ignored.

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
        rewards = _payoffs("rewards", arrays["rewards"], "S, ")
        require("rewards", rewards, np.isfinite(rewards), "finite")
        n_states, *actions, players = rewards.shape
        allowed = _allowed([arrays[f"allowed {player}"] for player in range(players)], n_states, actions)
        if not np.array_equal(_jointly(allowed)[~joint.terminal], joint.allowed[~joint.terminal]):
            raise ValueError("its players' actions do not fit its transitions")
        return Game.__new__(Game)._take(joint, rewards, allowed)

    def _facts(self) -> list[str]:
        facts = [counted(self.players, "player"), counted(self.n_states, "state")]
        facts += [f"{' x '.join(map(str, self.actions))} actions", f"gamma={self.gamma}"]
        return facts + [f"time_limit={self.time_limit}"] * bool(self.time_limit)

    def __repr__(self) -> str:
        return f"<Game: {', '.join(self._facts())}>"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a game never changes")


class RepeatedGame(Game):
    """What `Game.repeated` gives. It stores only its `payoffs`, and works out each next state."""

    memory: int
    payoffs: np.ndarray

    def __init__(self, payoffs: ArrayLike, memory: int = 1, *, gamma: float, **options: Any) -> None:
        _require_known(options, ("start", "time_limit"))
        paid = read_only(_payoffs("payoffs", payoffs, ""))
        require("payoffs", paid, np.isfinite(paid), "finite")
        memory = whole_number("memory", memory)
        actions = paid.shape[:-1]
        n_joint = math.prod(actions)
        if memory * math.log2(n_joint) + math.log2(max(actions)) > math.log2(MAX_PAIRS):
            raise TooLargeError(
                f"a memory of {memory:,} makes {n_joint:,}^{memory:,} states, too many for a player's table; use a "
                "shorter memory, or write the game as an fq.World and train with max_states="
            )
        n_states = n_joint**memory
        n_bytes = 8 * n_states * (2 + sum(actions))
        require_memory(n_bytes, f"with a memory of {memory}, one table for each player", "use a shorter memory")
        states = Names("state", None, n_states)
        given = model_options.checked(options, states, Names("action", None, n_joint), False)
        vars(self).update(
            payoffs=paid,
            memory=memory,
            actions=actions,
            n_states=n_states,
            gamma=real_number("gamma", gamma, 0, 1),
            time_limit=given.get("time_limit"),
            _start=given.get("start"),
            _states=states,
        )

    @property
    def start(self) -> np.ndarray:  # type: ignore[override]
        given = vars(self)["_start"]
        return np.broadcast_to(1 / self.n_states, self.n_states) if given is None else read_only(given)

    @property
    def terminal(self) -> np.ndarray:  # type: ignore[override]
        return np.broadcast_to(False, self.n_states)

    @property
    def allowed(self) -> tuple[np.ndarray, ...]:  # type: ignore[override]
        return tuple(np.broadcast_to(True, (self.n_states, count)) for count in self.actions)

    @property
    def rewards(self) -> np.ndarray:  # type: ignore[override]
        return np.broadcast_to(self.payoffs, (self.n_states, *self.payoffs.shape))

    def rewards_of(self, states: np.ndarray, joint_actions: np.ndarray) -> np.ndarray:
        return self.payoffs.reshape(-1, self.players)[joint_actions]

    def successors(self, states: np.ndarray, joint_actions: np.ndarray) -> Successors:
        after = (states.astype(np.int64) * math.prod(self.actions) + joint_actions) % self.n_states
        return Successors(np.arange(len(after)), after, np.ones(len(after)), np.zeros(len(after), bool))

    @property
    def mean_outcomes(self) -> float:
        return 1.0

    def annotate(self, **facts: float | np.ndarray) -> None:
        """Give it more attributes, which are saved with it."""
        vars(self).update(facts, _notes={**vars(self).get("_notes", {}), **facts})

    def to_archive(self) -> Archive:
        header = {"memory": self.memory, "gamma": self.gamma, "time_limit": self.time_limit}
        start = {} if vars(self)["_start"] is None else {"start": self.start}
        notes = {f"note {name}": np.asarray(x) for name, x in vars(self).get("_notes", {}).items()}
        return Archive("game", header, {"payoffs": self.payoffs, **start, **notes})

    def _facts(self) -> list[str]:
        return [*super()._facts(), f"memory={self.memory}"]


class _GameOfTurns(Game):
    """For analysis. Out of turn a player has only action 0, so the joint action is the sum of all."""

    @property
    def strides(self) -> tuple[int, ...]:
        return (1,) * self.players


def game_of(world: World) -> Game:
    """The arrays of a world with players, whose draws can be listed."""
    if world.players is None:
        raise TypeError(f"{type(world).__name__} has no `players`, so it is no game")
    if overrides(world, "observe"):
        raise ValueError(f"{type(world).__name__} has `observe`, so its states cannot be listed for an exact answer")

    def paying(player: float) -> MDP:
        return MDP.from_world(JointWorld(game=world, player=player, gamma=world.gamma, time_limit=world.time_limit))

    models = [paying(player) for player in range(world.players)]
    joint = models[0]
    rewards = np.where(joint.allowed[..., None], np.stack([x.rewards for x in models], -1), 0)
    count = action_box(world).size
    if overrides(world, "turn"):
        movers = np.where(joint.allowed, paying(MOVER).rewards, 0).max(1, keepdims=True)
        allowed = [np.where(movers == i, joint.allowed, np.arange(count) == 0) for i in range(world.players)]
        return _GameOfTurns.__new__(_GameOfTurns)._take(joint, rewards, allowed)
    box = joint.allowed.reshape(-1, *[count] * world.players)
    allowed = [np.moveaxis(box, 1 + i, 1).reshape(len(box), count, -1).max(2) for i in range(world.players)]
    return Game.__new__(Game)._take(joint, rewards.reshape(*box.shape, -1), allowed)


World._as_game = game_of  # type: ignore[method-assign,assignment]


def _require_known(options: Mapping[str, object], known: Sequence[str]) -> None:
    if unknown := options.keys() - set(known):
        raise TypeError(f"this game has no option {min(unknown)!r}; its options are gamma, {', '.join(known)}")


def _payoffs(name: str, given: ArrayLike, leading: str) -> np.ndarray:
    """A copy, whose shape is checked. `leading` spells the axes before the players'."""
    if isinstance(given, list | tuple) and given and all(isinstance(x, np.ndarray) for x in given):
        raise ValueError(
            f"{name} must be one array, whose last axis is the player; of one for each, give np.stack(..., -1)"
        )
    paid = floats(name, given)
    players = paid.ndim - 1 - bool(leading)
    if not (1 <= players <= MAX_PLAYERS and paid.shape[-1] == players and paid.size):
        raise ValueError(
            f"{name} must be [{leading}A1, ..., An, n], with an axis for each of up to {MAX_PLAYERS} players' actions "
            f"and a last for whose payoff it is, not {list(paid.shape)}"
        )
    return paid


def _allowed(given: Any, n_states: int, actions: Sequence[int]) -> list[np.ndarray]:
    if given is None:
        return [np.ones((n_states, count), bool) for count in actions]
    allowed = [flags("allowed", mask) for mask in given] if np.iterable(given) else []
    shapes = [[n_states, count] for count in actions]
    if [list(mask.shape) for mask in allowed] != shapes:
        raise ValueError(f"allowed must list a bool array for each player, of the shapes {shapes}")
    return allowed


def _jointly(allowed: Sequence[np.ndarray]) -> np.ndarray:
    """The joint actions that are allowed, [S, A1 · ... · An]."""
    joint = allowed[0]
    for mask in allowed[1:]:
        joint = (joint[:, :, None] & mask[:, None, :]).reshape(len(mask), -1)
    return joint
