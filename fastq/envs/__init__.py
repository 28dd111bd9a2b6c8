"""Built-in models. `MODELS`, `WORLDS` and `GAMES` list them by name. The first line of a docstring describes each."""

from collections.abc import Callable

from fastq.envs.games import TicTacToe, logit_pricing, matching_pennies, prisoners_dilemma
from fastq.envs.grids import cliff_walking, dyna_maze, frozen_lake, grid_2x3, gridworld, windy_grid
from fastq.envs.learning import bandit, deep_sea, maximization_bias, random_walk, river_swim, short_corridor
from fastq.envs.planning import access_control, farm, forest, gambler, garnet, inventory
from fastq.envs.worlds import Blackjack, CartPole, DriftingBandit, MountainCar, PerishableStock
from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.world import World

__all__ = [
    "Blackjack",
    "CartPole",
    "DriftingBandit",
    "MountainCar",
    "PerishableStock",
    "TicTacToe",
    "access_control",
    "bandit",
    "cliff_walking",
    "deep_sea",
    "dyna_maze",
    "farm",
    "forest",
    "frozen_lake",
    "gambler",
    "garnet",
    "grid_2x3",
    "gridworld",
    "inventory",
    "logit_pricing",
    "matching_pennies",
    "maximization_bias",
    "prisoners_dilemma",
    "random_walk",
    "river_swim",
    "short_corridor",
    "windy_grid",
]

GAMES: dict[str, Callable[..., Game | World]] = {
    x.__name__: x
    for x in (TicTacToe, logit_pricing, matching_pennies, prisoners_dilemma)  # type: ignore[misc]
}
_ALONE = [name for name in __all__ if name not in GAMES]
MODELS: dict[str, Callable[..., MDP]] = {name: globals()[name] for name in _ALONE if name.islower()}
WORLDS: dict[str, type[World]] = {name: globals()[name] for name in _ALONE if not name.islower()}
