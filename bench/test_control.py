"""Solving the arrays of `control_worlds.py`, beside the quicker of QuantEcon's two usual depths of evaluation."""

import timeit

import pytest

import fastq as fq
from bench.control_worlds import Problem, matrices
from bench.planners import TOL, quantecon


@pytest.mark.parametrize("world", Problem.__subclasses__(), ids=lambda world: world.__name__)
def test_control(race, world):
    T, R = matrices(world())
    peers = {k: quantecon(T, R, world.gamma, k=k) for k in (20, 100)}
    k = min(peers, key=lambda k: min(timeit.repeat(peers[k], number=1, repeat=2)))
    built = {}
    ours, theirs = race(
        lambda: fq.solve(built["mdp"]).v,
        peers[k],
        setup=lambda: built.update(mdp=fq.MDP(T, R, gamma=world.gamma)),
        against=f"QuantEcon MPI, k={k}",
    )
    assert abs(ours - theirs).max() <= 3 * TOL
