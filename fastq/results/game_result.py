"""What training the players of a game gives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from fastq.agents.base import defines
from fastq.agents.exploration import Follow
from fastq.io.numbers import indices, require
from fastq.model.game import Game
from fastq.model.world import World
from fastq.model.world_games import game_of
from fastq.results import exact_play
from fastq.results.curves import CurveKey
from fastq.results.result import Result
from fastq.results.statistics import Estimate
from fastq.results.windows import Curves
from fastq.runtime.checks import whole_number
from fastq.runtime.memory import read_only, require_memory
from fastq.simulate.learner_spec import NO_ACTION
from fastq.simulate.recorder import Trajectory
from fastq.simulate.records import full_name
from fastq.train import saving
from fastq.train.job import Job
from fastq.train.learners import Learners
from fastq.train.population import Population
from fastq.train.recordable import Stable
from fastq.train.replay import play_frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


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

    >>> result = fq.train(fq.envs.prisoners_dilemma(), fq.QLearning(), seeds=2, steps=20)
    >>> result.players[0].q.shape
    (2, 4, 2)
    """

    players: list[Result]

    def _settle(self, like: Result | None) -> None:
        likes = like.players if isinstance(like, GameResult) else [None] * len(self._job.by_player)
        self.players = [PlayerResult(self, run, x) for run, x in zip(self._run.by_player, likes, strict=True)]
        self.agent = self._job.line_ups[0]
        self.total_reward = read_only(np.mean([player.total_reward for player in self.players], axis=0))
        self.diverged = read_only(np.isnan(self.total_reward))

    @cached_property
    def curves(self) -> Curves:
        return Curves(self._job, _mean_history([player._population.history for player in self.players]))

    @property
    def _learnt(self) -> NoReturn:  # type: ignore[override]
        raise AttributeError("each player of a game has its own tables and policy, as in result.players[0].q")

    def model(self, i: int) -> NoReturn:
        raise TypeError("each player of a game has its own model, as in result.players[0].model(i)")

    def _estimates(self, level: float, last: int) -> dict[str, Estimate]:
        return {
            f"{name} of player {i}": estimate
            for i, player in enumerate(self.players)
            for name, estimate in player._estimates(level, last).items()
            if self.episodes.any() or name not in ("episode_return", "episode_length")
        }

    def plot(self, curve: CurveKey | Axes | None = None, ax: Axes | None = None, **options: object) -> Axes:
        """Draw the curve of each player that has it, as `Result.plot` does, and return the axes."""
        key, ax = self._to_draw(curve, ax)
        prefix = f"{options.pop('label')}, " if options.get("label") else ""
        for i in [i for i, player in enumerate(self.players) if key in player.curves] or [0]:
            ax = self.players[i].plot(key, ax, **options | {"label": f"{prefix}player {i}"})
        assert ax is not None
        return ax

    def _frame(self, taken: Collection[str]) -> DataFrame:
        frame = super()._frame(taken)
        for i, player in enumerate(self.players):
            for curve in player.curves.values():
                frame[f"{curve.name} of player {i}"] = curve.values.ravel()
        return frame

    def long_run(self) -> np.ndarray:
        """Each player's exact mean reward a step, [N, n]. An episode that ends is followed by a new one.

        >>> result.long_run().shape
        (2, 2)
        """
        return self._for_each_seed(exact_play.long_run, np.full((len(self.seeds), len(self.players)), np.nan))

    def cycle_lengths(self) -> np.ndarray:
        """The steps in the cycle that deterministic play comes to, [N]. A seed that diverged has 0.

        >>> is_fixed_point = result.cycle_lengths() == 1
        """
        return self._for_each_seed(exact_play.cycle_lengths, np.zeros(len(self.seeds), np.int64))

    def best_response_gaps(self) -> np.ndarray:
        """The value that each player could gain by changing its whole policy, at the game's discount, [N, n].

        >>> is_equilibrium = (result.best_response_gaps() == 0).all(axis=1)
        """
        gaps = np.full((len(self.seeds), len(self.players)), np.nan)
        for player in range(len(self.players)):
            self._for_each_seed(partial(exact_play.best_response_gaps, player=player), gaps[:, player], free=player)
        return gaps

    def play(self, steps: int, force: Mapping[int, ArrayLike] | None = None) -> np.ndarray:
        """The actions of `steps` more steps, [N, steps, n], with -1 out of turn and for a seed that diverged.

        `force={player: actions}` makes that player's first action the one given: a number, or one for each seed.

        >>> after_defection = result.play(5, force={0: 1})
        """
        steps = whole_number("steps", steps, 1)
        n_seeds = len(self.seeds)
        require_memory(8 * n_seeds * steps * len(self.players), f"the actions of {steps:,} steps", "ask for fewer")
        played = np.full((n_seeds, steps, len(self.players)), NO_ACTION, np.int32)
        seeds = np.flatnonzero(~self.diverged)
        forced = self._forced(force or {})
        played[seeds] = play_frozen(self._runnable, self._population, self._policies, forced, seeds, steps)
        return played

    def _forced(self, force: Mapping[int, ArrayLike]) -> np.ndarray:
        if not isinstance(force, Mapping):
            raise TypeError(f"force takes a dict from a player to its actions, not {type(force).__name__}")
        forced = np.full((len(self.seeds), len(self.players)), NO_ACTION, np.int32)
        models = self._job.segments[-1].models
        for given, actions in force.items():
            player = whole_number("a player in force", given, 0, len(self.players) - 1)
            actions = indices("force", actions)
            if actions.shape not in ((), self.seeds.shape):
                raise ValueError(
                    f"force needs one action, or one for each of {len(forced)} seeds, not {list(actions.shape)}"
                )
            count = self._job.outline.actions[player]
            require("force", actions, (actions >= 0) & (actions < count), f"an action from 0 to {count - 1}")
            forced[:, player] = actions
            if games := [model for model in models if isinstance(model, Game)]:
                pairs = enumerate(zip(self._population.state["state"], forced[:, player], strict=True))
                is_allowed = np.array([games[i % len(games)].allowed[player][pair] for i, pair in pairs])
                require("force", forced[:, player], is_allowed, "allowed in the state where its seed ended")
        return forced

    @cached_property
    def _policies(self) -> list[np.ndarray]:
        """Each player's, as ints wherever it leaves nothing to chance."""
        self._memory("frozen play")
        if self._job.max_states:
            raise ValueError("frozen play needs a policy for every state, and this run had max_states")
        return [self._policy_of(player) for player in self.players]

    def _policy_of(self, player: Result) -> np.ndarray:
        learnt = player._learnt
        if not learnt.has_own_policy:
            return self._fixed_policy(player) if _has_learnt_none(player) else learnt.policy
        chances = learnt.probabilities[~self.diverged]
        if ((chances == 0) | (chances == 1)).all():
            return learnt.policy
        with np.errstate(all="ignore"):  # a seed that diverged may hold anything
            return learnt.probabilities / learnt.probabilities.sum(2, float, keepdims=True)

    def _fixed_policy(self, player: Result) -> np.ndarray:
        agent = player._runnable.agents[0]
        if defines(agent, "act") or not isinstance(agent.explore, Follow):
            raise ValueError(
                f"player {player._job.player}, {type(agent).__name__}, learns no policy, so nothing says how it plays "
                "once frozen; give its class a method policy(self, q, state)"
            )
        policy = np.asarray(agent.explore.policy)
        policy = policy.astype(np.int64) if policy.ndim == 1 else policy / policy.sum(1, keepdims=True)
        return np.broadcast_to(policy, (len(self.seeds), *policy.shape))

    @cached_property
    def _games(self) -> list[tuple[Game, np.ndarray]]:
        """Each game, as arrays, with the places of its seeds that have not diverged."""
        models = (self._runnable if self._job.outline.is_world else self._job).segments[-1].models
        places = defaultdict(list)
        for place in np.flatnonzero(~self.diverged):
            places[models[place % len(models)]].append(place)
        return [
            (game_of(model) if isinstance(model, World) else cast(Game, model), np.array(x))
            for model, x in places.items()
        ]

    def _for_each_seed(
        self, answer: Callable[[exact_play.FrozenPlay], np.ndarray], out: np.ndarray, free: int | None = None
    ) -> np.ndarray:
        policies = self._policies
        for game, places in self._games:
            own = policies if len(places) == len(self.seeds) else [policy[places] for policy in policies]
            seeds = exact_play.FrozenPlay(game, own, self._population.state["state"][places])
            out[places] = np.concatenate([answer(chunk) for chunk in seeds.in_chunks(free)])
        return out


def _has_learnt_none(player: Result) -> bool:
    """Its rule is asked only if its values show no preference, as that needs its class."""
    q = player._learnt.q[0]
    if ((q > -np.inf) & (q < q.max(1, keepdims=True))).any():
        return False
    return not Learners(replace(player._runnable, until=Stable(1))).learns_policy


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
