"""Published and independently computed values."""

import numpy as np
import pytest

import fastq as fq
from tests.model.twins import household

MOVES = (0, 1), (1, 0), (0, -1), (-1, 0)


def test_the_four_by_three_grid():
    """Russell and Norvig's: a step costs 0.04 and goes ahead with chance 0.8, and the exits are worth 1 and -1."""

    def outcomes(cell, action):
        for turn, chance in (0, 0.8), (1, 0.1), (3, 0.1):
            x, y = np.add(cell, MOVES[(action + turn) % 4]).tolist()
            is_free = 0 <= x < 4 and 0 <= y < 3 and (x, y) != (1, 1)
            yield chance, (x, y) if is_free else cell, -0.04

    exits = {(3, 2): 1, (3, 1): -1}
    grid = fq.MDP.from_function(outcomes, (0, 0), range(4), gamma=1, terminal=list(exits), terminal_values=exits)
    assert fq.solve(grid).v[0] == pytest.approx(0.705, abs=5e-4)


def test_the_forest_with_final_values():
    solution = fq.solve(fq.envs.forest(3), horizon=3, final=[0, 5, 10])
    assert solution.v[0] == pytest.approx([8.85735, 12.09735, 16.09735], abs=1e-12)


def test_aiyagaris_household():
    mdp, assets, _ = household(200, [0.1, 1.0], [[0.9, 0.1], [0.1, 0.9]])
    assert mdp.under(fq.solve(mdp).policy).stationary() @ assets == pytest.approx(3.54987, abs=5e-6)
