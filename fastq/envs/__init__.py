"""Built-in models."""

import numpy as np

from fastq.model import MDP


def _moves(height: int, width: int) -> np.ndarray:
    row, column = np.divmod(np.arange(height * width), width)
    steps = (-1, 0), (0, 1), (1, 0), (0, -1)
    return np.stack([(row + i).clip(0, height - 1) * width + (column + j).clip(0, width - 1) for i, j in steps], 1)


def grid_2x3(*, gamma: float = 0.9) -> MDP:
    """Six cells, and 100 for entering the goal at the top right."""
    moves = _moves(2, 3)
    return MDP.deterministic(moves, 100 * (moves == 2), gamma=gamma, terminal=2, allowed=moves != np.arange(6)[:, None])


def cliff_walking(*, gamma: float = 1.0) -> MDP:
    """A walk along a cliff, where a fall costs 100 and leads back to the start."""
    moves = _moves(4, 12)
    falls = (moves > 36) & (moves < 47)
    return MDP.deterministic(np.where(falls, 36, moves), np.where(falls, -100, -1), gamma=gamma, start=36, terminal=47)


def farm(*, gamma: float = 0.9) -> MDP:
    """Planting pays but wears out the soil; lying fallow restores it."""
    names = {"state_names": ("rich", "poor"), "action_names": ("plant", "fallow")}
    return MDP([[[0.1, 0.9], [0.9, 0.1]]] * 2, [[100, 0], [10, 0]], gamma=gamma, **names)


def garnet(n_states: int = 100, n_actions: int = 4, branching: int = 3, seed: int = 0, *, gamma: float = 0.95) -> MDP:
    """A random model."""
    rng, pairs = np.random.default_rng(seed), (n_states, n_actions)
    successors = rng.integers(0, n_states, (*pairs, branching))
    return MDP.from_successors(successors, rng.dirichlet(np.ones(branching), pairs), rng.random(pairs), gamma=gamma)
