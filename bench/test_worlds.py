"""Worlds: learning in them and solving them, beside code that is written and tuned for that one world.

`python -m bench.test_worlds` solves a stock of 19,487,171 states once, and prints the time and the memory.
"""

import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

import fastq as fq
from bench import world_peers as peers
from fastq.envs.worlds import DEMAND

AGENT = fq.QLearning(alpha=peers.ALPHA, explore=fq.EpsilonGreedy(peers.EPSILON))
EVALUATIONS = 10  # the quickest of 0, 5, 10 and 20


class Lattice(fq.World):
    """A slippery walk in a cube of 10¹² cells, to a goal six steps from the centre."""

    states = (peers.SIDE,) * 3
    actions = 6
    gamma = peers.GAMMA
    time_limit = peers.WALK_LIMIT

    def reset(self, rng):
        return (peers.SIDE // 2,) * 3

    def step(self, state, action, rng):
        if rng.bernoulli(peers.SLIP):
            action = rng.integers(6)
        after = tuple(x + (action == 2 * axis) - (action == 2 * axis + 1) for axis, x in enumerate(state))
        has_arrived = after == (peers.SIDE // 2 + 2,) * 3
        return after, 0.0 if has_arrived else -1.0, has_arrived


def assert_same_mean(ours, theirs):
    assert abs(ours.mean() - theirs.mean()) <= 5 * np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))


@pytest.mark.parametrize(
    ("world", "peer", "figure"),
    [(fq.envs.CartPole(), peers.cart_pole, "episodes"), (fq.envs.Blackjack(), peers.blackjack, "total_reward")],
    ids=["cart pole", "blackjack"],
)
def test_learning(race, world, peer, figure):
    ours = partial(fq.train, world, AGENT, seeds=1024, steps=32_768)
    result, theirs = race(ours, partial(peer, 1024, 32_768), against="a tuned Numba loop", target=4)
    assert_same_mean(getattr(result, figure), theirs)


def test_1000_agents_in_a_trillion_states(race):
    steps = 50_000
    most_states = 6017  # within 16 steps of the centre
    ours = partial(fq.train, Lattice(), AGENT, seeds=1000, steps=steps, max_states=most_states)
    peer = partial(peers.lattice, 1000, steps, most_states)
    result, theirs = race(ours, peer, against="a Numba loop with a typed dict", target=5, rounds=3)
    assert_same_mean(result.total_reward, theirs)


def test_stock_of_161051_states(race):
    ours = partial(fq.solve, fq.envs.PerishableStock(5))
    peer = partial(peers.stock_by_value_iteration, DEMAND)
    solution, v = race(ours, peer, against="matrix-free value iteration in Numba", target=3.5, rounds=3)
    assert abs(solution.v - v).max() <= 2 * peers.TOL


def test_stock_of_1771561_states(race):
    ours = partial(fq.solve, fq.envs.PerishableStock(5, lead_time=2, newest_first=False))
    peer = partial(peers.stock_by_shared_rows, DEMAND, EVALUATIONS)
    solution, v = race(ours, peer, against="SciPy, with rows shared by hand", target=1, rounds=3, once=True)
    assert abs(solution.v - v).max() <= 2 * peers.TOL


def test_memory_for_1771561_states():
    printed = subprocess.check_output([sys.executable, "-m", "bench.test_worlds", "5"], text=True)
    print(printed)
    assert float(printed.split()[-2]) < 1000


def solve_once(life):
    began = time.perf_counter()
    solution = fq.solve(fq.envs.PerishableStock(life, lead_time=2, newest_first=False))
    seconds = time.perf_counter() - began
    print(f"{len(solution.v):,} states; an empty shop is worth {solution.v[0]:.6f} ± {solution.error_bound:.1e}")
    print(f"{solution.iterations} sweeps in {seconds:.1f} s, and the process peaks at {peak_bytes() / 1e6:.0f} MB")


def peak_bytes():
    """On Linux, `getrusage` would count what the parent process had when it forked."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


if __name__ == "__main__":
    solve_once(int(sys.argv[1]) if sys.argv[1:] else 6)
