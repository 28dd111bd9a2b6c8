"""Built-in models. `MODELS` maps each name to its function, whose docstring's first line describes it."""

from collections.abc import Callable

from fastq.envs.grids import cliff_walking, dyna_maze, frozen_lake, grid_2x3, gridworld, windy_grid
from fastq.envs.learning import bandit, deep_sea, maximization_bias, random_walk, river_swim, short_corridor
from fastq.envs.planning import access_control, farm, forest, gambler, garnet, inventory
from fastq.model import MDP

__all__ = [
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
    "maximization_bias",
    "random_walk",
    "river_swim",
    "short_corridor",
    "windy_grid",
]

MODELS: dict[str, Callable[..., MDP]] = {name: globals()[name] for name in __all__}
