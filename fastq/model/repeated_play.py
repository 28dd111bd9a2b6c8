"""A game of one round, played again and again, whose state is the last few joint actions."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastq.io.archive import Archive
from fastq.io.numbers import require
from fastq.model import options as model_options
from fastq.model.game_checks import checked_payoffs, require_known
from fastq.model.joint_play import Successors
from fastq.model.names import Names
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.memory import TooLargeError, read_only, require_memory

MAX_PAIRS = 2**30  # of states and one player's actions


class RepeatedPlay:
    """What a `RepeatedGame` has in place of a game's arrays: it stores only its `payoffs`, and works out the rest."""

    actions: tuple[int, ...]
    gamma: float
    n_states: int
    time_limit: int | None
    memory: int
    payoffs: np.ndarray

    def __init__(self, payoffs: ArrayLike, memory: int = 1, *, gamma: float, **options: Any) -> None:
        require_known(options, ("start", "time_limit"))
        paid = read_only(checked_payoffs("payoffs", payoffs, ""))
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
    def start(self) -> np.ndarray:
        given = vars(self)["_start"]
        return np.broadcast_to(1 / self.n_states, self.n_states) if given is None else read_only(given)

    @property
    def terminal(self) -> np.ndarray:
        return np.broadcast_to(False, self.n_states)

    @property
    def allowed(self) -> tuple[np.ndarray, ...]:
        return tuple(np.broadcast_to(True, (self.n_states, count)) for count in self.actions)

    @property
    def rewards(self) -> np.ndarray:
        return np.broadcast_to(self.payoffs, (self.n_states, *self.payoffs.shape))

    def rewards_of(self, states: np.ndarray, joint_actions: np.ndarray) -> np.ndarray:
        return self.payoffs.reshape(-1, len(self.actions))[joint_actions]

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
