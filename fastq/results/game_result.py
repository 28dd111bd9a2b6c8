"""What training the players of a game gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from fastq.results.result import Result
from fastq.results.windows import Curves
from fastq.runtime.memory import read_only
from fastq.simulate.recorder import Trajectory
from fastq.simulate.records import full_name
from fastq.train import saving
from fastq.train.job import Job
from fastq.train.population import Population


def result_of(
    job: Job,
    population: Population,
    seconds: float,
    origins: tuple[saving.Origin | None, ...] = (),
    like: Result | None = None,
) -> Result:
    return (GameResult if job.is_whole_game else Result)(job, population, seconds, origins, like)


class GameResult(Result):
    """The games of a run, one for each seed. `players[i]` is a `Result`, with that player's tables and curves.

    Its own `total_reward` and `curves` are means over the players, and `agent` is the line-up. The methods that analyse
    play freeze the learnt policies, and begin in the state where each seed ended.
    """

    players: list[Result]

    def _settle(self, like: Result | None) -> None:
        likes = like.players if isinstance(like, GameResult) else [None] * len(self._job.by_player)
        self.players = [PlayerResult(self, run, x) for run, x in zip(self._run.by_player, likes, strict=True)]
        self.agent = self._job.line_ups[0]
        self.total_reward = read_only(np.mean([player.total_reward for player in self.players], axis=0))
        self.diverged = read_only(np.isnan(self.total_reward))
        self.curves = Curves(self._job, _mean_history([player._population.history for player in self.players]))

    @property
    def _learnt(self) -> NoReturn:  # type: ignore[override]
        raise AttributeError("each player of a game has its own tables and policy, as in result.players[0].q")

    def model(self, i: int) -> NoReturn:
        raise TypeError("each player of a game has its own model, as in result.players[0].model(i)")


class PlayerResult(Result):
    """One player's part of a `GameResult`."""

    def __init__(self, game: GameResult, run: saving.Run, like: Result | None) -> None:
        self._game = game
        super().__init__(*run, like)

    @cached_property
    def _runnable(self) -> Job:
        return replace(self._game._runnable, player=self._job.player)

    def trajectory(self, i: int, steps: int | None = None) -> Trajectory:
        whole = self._game.trajectory(i, steps)
        own = {name: getattr(whole, name)[:, self._job.player] for name in ("actions", "rewards", "observations")}
        return whole._replace(**own)

    def __reduce__(self) -> tuple[Callable[..., Result], tuple[object, ...]]:  # type: ignore[override]
        return _player_of, (self._game, self._job.player)


def _player_of(game: GameResult, player: int) -> Result:
    return game.players[player]


def _mean_history(histories: list[np.ndarray]) -> np.ndarray:
    """Of the fields that all the players have."""
    names = [name for name in histories[0].dtype.names or () if all(name in (x.dtype.names or ()) for x in histories)]
    mean = np.empty(histories[0].shape, [(name, float) for name in names])
    for name in names:
        is_shared = full_name(1, name) == name
        mean[name] = histories[0][name] if is_shared else np.mean([x[name] for x in histories], axis=0)
    return mean
