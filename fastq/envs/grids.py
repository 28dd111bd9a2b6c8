"""Worlds on a map. States are cells, numbered row by row; actions are up, right, down and left."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from fastq.io.maps import CLIFF, Grid, read_map
from fastq.model import MDP
from fastq.model.arrays import check_size
from fastq.model.options import Options
from fastq.runtime.checks import one_of, real_number, whole_number

LAKES = {
    4: "SFFF FHFH FFFH HFFG",
    8: "SFFFFFFF FFFFFFFF FFFHFFFF FFFFFHFF FFFHFFFF FHHFFFHF FHFFHFHF FFFHFFFG",
}
MAZES = {
    "classic": ".......#G ..#....#. S.#....#. ..#...... .....#... .........",
    "blocking": "........G ......... ......... ########. ......... ...S.....",
    "blocking_changed": "........G ......... ......... .######## ......... ...S.....",
    "shortcut": "........G ......... ......... .######## ......... ...S.....",
    "shortcut_changed": "........G ......... ......... .#######. ......... ...S.....",
}


def gridworld(
    text: str | Sequence[str] = ("...G", ".#.H", "S..."),
    slip: float = 0.0,
    *,
    goal_reward: float = 1.0,
    hole_reward: float = 0.0,
    step_reward: float = 0.0,
    gamma: float = 0.99,
    **options: Unpack[Options],
) -> MDP:
    """A world drawn as text: S start, G goal, H hole, # or X wall, and . F or a blank floor.

    A move veers with chance `slip`, half to each side, and one into a wall or off the map stays put. Entering a goal
    or a hole pays its reward and ends the episode; every other move pays `step_reward`.

    Parameters
    ----------
    text
        The map: one string of several lines, or a string for each row.
    goal_reward, hole_reward
        For entering a goal, and a hole.
    gamma, **options
        As for `MDP`.

    Examples
    --------
    >>> mdp = fq.envs.gridworld(["S.H", "..G"], slip=0.2, hole_reward=-1)
    """
    grid = read_map(text)
    slip = real_number("slip", slip, 0, 1)
    check_size(len(grid.rows) * len(grid.rows[0]), 4, 3 if slip else 1)
    cells = grid.cells().ravel()
    moves = _moves(grid)
    on_entering = np.full(len(cells), real_number("step_reward", step_reward))
    on_entering[cells == "G"] = real_number("goal_reward", goal_reward)
    on_entering[cells == "H"] = real_number("hole_reward", hole_reward)

    turns = [0, -1, 1] if slip else [0]
    chances = [1 - slip, slip / 2, slip / 2] if slip else [1.0]
    successors = moves.take((np.arange(4)[:, None] + turns) % 4, axis=1)
    options = _options(grid) | options
    rewards = on_entering[successors]
    rewards[_ends(grid)] = 0
    return MDP.from_successors(successors, np.broadcast_to(chances, successors.shape), rewards, gamma=gamma, **options)


def grid_2x3(*, gamma: float = 0.9) -> MDP:
    """Six cells, and 100 for entering the goal at the top right.

    Only moves that stay on the grid are allowed. `gamma` is the discount.

    >>> fq.solve(fq.envs.grid_2x3()).v.round()
    array([ 90., 100.,   0.,  81.,  90., 100.])
    """
    grid = Grid(("..G", "..."))
    moves = _moves(grid)
    here = np.arange(6)[:, None]
    rewards = 100 * ((moves == 2) & (here != 2))
    return MDP.deterministic(moves, rewards, gamma=gamma, **_options(grid) | Options(allowed=moves != here))


def frozen_lake(
    size: int = 4, slip: float = 2 / 3, seed: int = 0, *, gamma: float = 0.99, **options: Unpack[Options]
) -> MDP:
    """A slippery lake with holes, and 1 for reaching the far corner.

    Sizes 4 and 8 are Gymnasium's maps. Others are drawn from `seed`: a fifth of the cells are holes, and some path is
    clear. An episode is cut off after 25·size steps. `slip`, `gamma` and `options` go to `gridworld`.

    >>> mdp = fq.envs.frozen_lake(size=8, slip=0)
    """
    size = whole_number("size", size, 2)
    check_size(size * size, 4, 3)
    rows = LAKES[size].split() if size in LAKES else _random_lake(size, whole_number("seed", seed))
    return gridworld(rows, slip, gamma=gamma, **(Options(time_limit=25 * size) | options))


def cliff_walking(*, gamma: float = 1.0) -> MDP:
    """A walk along a cliff at -1 a step; a fall costs 100 and leads back to the start.

    `gamma` is the discount.

    >>> mdp = fq.envs.cliff_walking(gamma=0.99)
    """
    moves = _moves(CLIFF, ends="G")
    cells = CLIFF.cells().ravel()
    falls = cells[moves] == "H"
    rewards = np.where(falls, -100, -1) * (cells != "G")[:, None]
    next_states = np.where(falls, np.argmax(cells == "S"), moves)
    return MDP.deterministic(next_states, rewards, gamma=gamma, **_options(CLIFF, ends="G"))


def windy_grid(*, gamma: float = 1.0) -> MDP:
    """A crosswind pushes upward in the middle columns; -1 a step until the goal.

    `gamma` is the discount.

    >>> mdp = fq.envs.windy_grid(gamma=0.99)
    """
    grid = Grid(("." * 10,) * 3 + ("S......G..",) + ("." * 10,) * 3)
    moves = _moves(grid, wind=(0, 0, 0, 1, 1, 1, 2, 2, 1, 0))
    return MDP.deterministic(moves, np.where(_ends(grid), 0, -1), gamma=gamma, **_options(grid))


def dyna_maze(layout: str | Sequence[str] = "classic", *, gamma: float = 0.95) -> MDP:
    """A maze that pays 1 at its goal, in layouts for studying a world that changes.

    `layout` is "classic", "blocking" and then "blocking_changed", "shortcut" and then "shortcut_changed", or a map of
    several lines. The named ones all have 6 x 9 cells, so `result.resume(mdp=)` can pass from one to another.

    `gamma` is the discount.

    >>> before = fq.envs.dyna_maze("blocking")
    >>> after = fq.envs.dyna_maze("blocking_changed")
    """
    is_map = isinstance(layout, list | tuple) or (isinstance(layout, str) and "\n" in layout)
    return gridworld(layout if is_map else MAZES[one_of("layout", layout, MAZES)].split(), gamma=gamma)


def _ends(grid: Grid, ends: str = "GH#") -> np.ndarray:
    """The terminal cells. Walls are among them, so that being shut in is never mistaken for an endless episode."""
    return np.isin(grid.cells().ravel(), list(ends))


def _moves(grid: Grid, ends: str = "GH#", wind: Sequence[int] = (0,)) -> np.ndarray:
    """The cell [S, 4] that each move leads to."""
    height = len(grid.rows)
    width = len(grid.rows[0])
    row = np.arange(height, dtype=np.int32)[:, None]
    column = np.arange(width, dtype=np.int32)
    here = row * width + column
    walls = grid.cells().ravel() == "#"
    ended = _ends(grid, ends).reshape(height, width)
    moves = np.empty((height, width, 4), np.int32)
    for action, (down, right) in enumerate(grid.steps()):
        next_row = (row + down - np.array(wind)).clip(0, height - 1)
        next_column = (column + right).clip(0, width - 1)
        there = next_row * width + next_column
        moves[..., action] = np.where(walls[there] | ended, here, there)
    return moves.reshape(-1, 4)


def _options(grid: Grid, ends: str = "GH#") -> Options:
    starts = grid.cells().ravel() == "S"
    start = starts / starts.sum() if starts.any() else None
    return {"start": start, "terminal": _ends(grid, ends), "action_names": grid.moves, "grid": grid}


def _random_lake(size: int, seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    cells = np.where(rng.random((size, size)) < 0.2, "H", "F")
    goes_down = rng.permutation(2 * size - 2) < size - 1
    cells[goes_down.cumsum(), (~goes_down).cumsum()] = "F"
    cells[0, 0] = "S"
    cells[-1, -1] = "G"
    return cells.view(f"U{size}").ravel().tolist()
