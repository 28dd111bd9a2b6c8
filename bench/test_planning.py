"""Planning: the time to a true error of 1e-6, beside the best peer and settings found for each model.

Every timed solve is of a model built just before it, so nothing is carried from one to the next.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import fastq as fq
from bench import models
from bench.planners import TOL, quantecon, storm
from fastq.plan import start_values
from fastq.runtime.threads import thread_count


def sparse(build, *arguments):
    return lambda: build(*arguments).matrices()


def mpi(k):
    return f"QuantEcon MPI, k={k}", partial(quantecon, k=k)


def thinned(S, A, density):
    T, R = models.dense(S, A)
    T *= np.random.default_rng(1).random(T.shape) < density
    return T / T.sum(2, keepdims=True), R


def shuffled_grid():
    return models.relabelled(models.slippery_grid(300, goal=45_150))


PI = "QuantEcon PI", partial(quantecon, method="pi")
STORM = "Storm OVI", storm
STORM_PI = "Storm PI", partial(storm, method="POLICY_ITERATION")
CASES = {  # (T, R), gamma, the peer, the target; those without one are not reliably twice as fast
    "dense 2000x10": (lambda: models.dense(2000, 10), 0.99, mpi(3), 3),
    "garnet 100k": (sparse(models.garnet, 100_000, 8, 5), 0.99, mpi(10), 2.5),
    "garnet 1m": (sparse(models.garnet, 1_000_000, 4, 3), 0.99, mpi(10), 2),
    "inventory": (sparse(models.inventory, 1000, 50), 0.995, mpi(20), 2),
    "forest 100k": (sparse(models.forest, 100_000), 0.99, STORM_PI, 2.5),
    "frozen lake 8x8": (sparse(models.gymnasium_model, "FrozenLake8x8-v1"), 0.99, STORM, 1),
    "grid 300": (sparse(models.slippery_grid, 300), 0.99, mpi(20), 5),
    "grid 300 shuffled": (sparse(shuffled_grid), 0.999, STORM, 5),
    "grid 1000": (sparse(models.slippery_grid, 1000), 0.999, STORM, 25),
    "garnet with terminals": (
        sparse(lambda: models.with_terminals(models.garnet(100_000, 8, 5), 0.01)),
        0.99,
        mpi(100),
        2,
    ),
    "grid with random rewards": (sparse(models.random_reward_grid, 300), 0.99, mpi(100), 2),
    "grid with random rewards .9999": (sparse(models.random_reward_grid, 150), 0.9999, PI, 2),
    "cycle 100k": (sparse(models.cycle, 100_000), 0.9999, PI, 2),
    "queue": (sparse(models.queue, 5000), 0.9999, PI, 2),
    "tandem queue": (sparse(models.tandem_queue, 150), 0.999, mpi(100), 2),
    "tandem queue 100": (sparse(models.tandem_queue, 100), 0.99, mpi(50), 2),
    "tandem queue 250": (sparse(models.tandem_queue, 250), 0.999, mpi(100), 2),
    "growth": (sparse(models.growth, 1500), 0.95, mpi(5), 2),
    "savings": (sparse(models.savings, 300, 7), 0.96, mpi(20), 2),
    "savings 200x2": (sparse(models.savings, 200, 2), 0.96, mpi(20), 2),
    "savings 100x25": (sparse(models.savings, 100, 25), 0.95, mpi(20), 2),
    "maze 300": (sparse(models.maze, 300), 0.999, mpi(5), 2),
    "random graph": (sparse(models.garnet, 100_000, 4, 1), 0.99, mpi(100), 2),
    "500 actions": (sparse(models.garnet, 2000, 500, 3), 0.99, mpi(20), 2),
    "tensor a tenth full": (lambda: thinned(1500, 6, 0.1), 0.99, mpi(5), 2),
    "dense, mixing slowly": (lambda: models.dense_drift(1500, 7), 0.99, mpi(20), 2),
    "car rental": (models.car_rental, 0.9, mpi(20), None),
    "job search": (sparse(models.job_search, 5000), 0.99, PI, 2),
    "engine replacement": (sparse(models.replacement, 20_000), 0.999, PI, 2),
    "growth with shocks": (sparse(models.shocked_growth, 2000, 100), 0.96, mpi(5), 2),
    "admission control": (sparse(models.admission, 150), 0.999, mpi(100), 2),
    "river 2000": (sparse(models.river, 2000), 0.999, mpi(5), 2),
    "lake with holes": (sparse(models.lake, 120), 0.999, STORM, 2),
    "cube 36": (sparse(models.cube, 36), 0.99, mpi(20), None),
    "cube 30 undiscounted": (sparse(models.cube, 30), 1, STORM, 2),
    "grid 200 undiscounted": (sparse(models.slippery_grid, 200), 1, STORM, 2),
    "grid 300 at .5": (sparse(models.slippery_grid, 300), 0.5, ("QuantEcon VI", partial(quantecon, method="vi")), 2),
    "garnet 100k at .5": (sparse(models.garnet, 100_000, 4, 5), 0.5, mpi(3), 2),
    "queue 500 at .99": (sparse(models.queue, 500), 0.99, PI, None),
    "cube 20 at .999": (sparse(models.cube, 20), 0.999, mpi(20), None),
    "shelf 300": (sparse(models.inventory, 300, 80, 8, 25), 0.98, mpi(20), None),
    "dense 600x40": (lambda: models.dense_drift(600, 40, 0.05), 0.95, mpi(20), None),
    "maze 150 undiscounted": (sparse(models.maze, 150), 1, STORM, None),
    "shuffled tandem queue": (sparse(lambda: models.relabelled(models.tandem_queue(120))), 0.995, mpi(100), None),
    "lake 200 at .95": (sparse(models.lake, 200, 0.1), 0.95, mpi(20), None),
    "taxi": (sparse(models.gymnasium_model, "Taxi-v4"), 0.99, mpi(100), 1),
}


# A third of the models play no part in choosing the numbers in `plan/cost_model.py` and `plan/methods/`.
# One that leads to a change there leaves this list. `control_worlds.py` has more kinds of model.
HELD_OUT = (
    "garnet 1m",
    "garnet with terminals",
    "cycle 100k",
    "random graph",
    "500 actions",
    "cube 20 at .999",
    "shelf 300",
    "dense 600x40",
    "maze 150 undiscounted",
    "admission control",
    "lake with holes",
    "shuffled tandem queue",
    "lake 200 at .95",
    "taxi",
)


@pytest.mark.parametrize("name", [name for name in CASES if name not in HELD_OUT])
def test_solve(race, name):
    race_to_solve(race, name)


@pytest.mark.parametrize("name", HELD_OUT)
def test_solve_held_out(race, name):
    race_to_solve(race, name)


def race_to_solve(race, name):
    make, gamma, (against, peer), target = CASES[name]
    (T, R), built = make(), {}
    peer(*models.garnet(20, 2, 2).matrices(), 0.9)()  # compiles
    ours, theirs = race(
        lambda: fq.solve(built["mdp"], tol=TOL).v,
        peer(T, R, gamma),
        setup=lambda: built.update(mdp=fq.MDP(T, R, gamma=gamma)),
        against=against,
        target=target,
        once=name == "grid 1000",
    )
    assert abs(ours - theirs).max() <= 2 * TOL


def test_solve_1000_garnets_as_a_batch(race):
    arrays, built = [models.garnet(50, 4, 5, seed).matrices() for seed in range(1000)], {}
    # At this size QuantEcon is quickest on dense arrays.
    peers = [quantecon(T.toarray().reshape(50, 4, 50), R, 0.99, "pi") for T, R in arrays]
    ours, theirs = race(
        lambda: [solution.v for solution in fq.solve(built["mdps"], tol=TOL)],
        lambda: [solve() for solve in peers],
        setup=lambda: built.update(mdps=[fq.MDP(T, R, gamma=0.99) for T, R in arrays]),
        against="QuantEcon PI in a loop",
        target=4,
    )
    assert abs(np.array(ours) - theirs).max() <= 2 * TOL


def test_one_dense_sweep(race):
    T, R = models.dense(3000, 10)
    mdp, v, threads = fq.MDP(T, R, gamma=0.99), np.arange(3000.0), thread_count(None)
    parts = np.array_split(T.ravel().view(np.int64), threads)
    with ThreadPoolExecutor(threads) as pool:
        ours, _ = race(
            lambda: fq.bellman(mdp, v),
            lambda: list(pool.map(np.max, parts)),
            against="reading as many bytes on every core",
            target=0.8,
            rounds=15,
        )
    np.testing.assert_allclose(ours, (R + 0.99 * T @ v).max(1))


def test_evaluate_4096_policies(race):
    T, R = models.gymnasium_model("FrozenLake8x8-v1").matrices()
    lake, T = fq.MDP(T, R, gamma=0.99, start=0), T.toarray().reshape(64, 4, 64)
    rng, states = np.random.default_rng(0), np.arange(64)
    policies = np.where(rng.random((4096, 64)) < 0.2, rng.integers(0, 4, (4096, 64)), fq.solve(lake).policy)
    ours, theirs = race(
        lambda: start_values(lake, policies),
        lambda: np.linalg.solve(np.eye(64) - 0.99 * T[states, policies], R[states, policies, None])[:, 0, 0],
        against="numpy.linalg.solve on the stack",
        target=2,
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("name", ["inventory", "engine replacement", "tandem queue"])
def test_evaluate_a_uniform_policy(race, name):
    make, gamma, *_ = CASES[name]
    T, R = make()
    mdp, (S, A) = fq.MDP(T, R, gamma=gamma), R.shape
    mixing = sp.kron(sp.eye(S), np.full((1, A), 1 / A), "csr")
    ours, theirs = race(
        lambda: fq.evaluate(mdp, np.full((S, A), 1 / A)),
        lambda: spsolve((sp.eye(S) - gamma * (mixing @ T)).tocsc(), R.mean(1)),
        against="SciPy's spsolve",
        target=2 if name == "tandem queue" else None,
    )
    np.testing.assert_allclose(ours, theirs, atol=TOL)


@pytest.mark.parametrize("name", ["inventory", "garnet 100k"])
def test_a_horizon_of_30(race, name):
    from quantecon.markov import DiscreteDP, backward_induction

    make, gamma, *_ = CASES[name]
    T, R = make()
    mdp, peer = fq.MDP(T, R, gamma=gamma), DiscreteDP(R.ravel(), T, gamma, *np.divmod(np.arange(R.size), R.shape[1]))
    ours, theirs = race(
        lambda: fq.solve(mdp, horizon=30).v, lambda: backward_induction(peer, 30)[0], against="QuantEcon", target=2
    )
    np.testing.assert_allclose(ours, theirs[:-1])


def test_average_reward_of_a_garnet(race):
    T, R = models.garnet(100_000, 8, 5).matrices()
    mdp = fq.MDP(T, R, gamma=0.99)

    def relative_value_iteration():
        h = np.zeros(len(R))
        while np.ptp(gains := (R + (T @ h).reshape(R.shape)).max(1) - h) > 2e-9:
            h += gains - gains[0]
        return gains.mean()

    ours, theirs = race(
        lambda: fq.solve_average(mdp).gain, relative_value_iteration, against="relative value iteration in SciPy"
    )
    assert abs(ours - theirs) <= 3e-9


def test_average_reward_of_a_maze(benchmark):
    """The best loop is a pair of cheap moves somewhere, and every other state must find its way there."""
    T, R = models.maze(300).matrices()
    mdp = fq.MDP(T, R, gamma=1, terminal=[len(R) - 1], start=0)
    assert benchmark.pedantic(lambda: fq.solve_average(mdp), rounds=3, warmup_rounds=1).error_bound <= 1e-9
    assert benchmark.stats.stats.median < 0.5


TEN_MILLION_STATES = """
import re, numpy as np, fastq as fq

def gigabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e9

n = 3163
row, column = np.divmod(np.arange(n * n, dtype=np.int32), n)
steps = (-1, 0), (0, 1), (1, 0), (0, -1)
moves = [np.clip(row + dr, 0, n - 1) * n + np.clip(column + dc, 0, n - 1) for dr, dc in steps]
successors = np.stack([np.stack([moves[a], moves[a - 1], moves[a - 3]], 1) for a in range(4)], 1)
chances = np.broadcast_to([0.8, 0.1, 0.1], successors.shape)
mdp = fq.MDP.from_successors(successors, chances, -np.ones(n * n), gamma=0.999, terminal=[n * n - 1])
del row, column, moves, successors
solution = fq.solve(mdp)
arrays = sum(array.nbytes for array in (*mdp.storage, mdp.rewards) if array is not None) / 1e9
print(arrays, gigabytes("VmHWM"), solution.error_bound)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_memory_of_a_grid_of_ten_million_states():
    output = subprocess.run([sys.executable, "-c", TEN_MILLION_STATES], capture_output=True, check=True).stdout
    arrays, peak, bound = map(float, output.split())
    print(f"the model's arrays take {arrays:.2f} GB, and the whole process peaks at {peak:.2f} GB")
    assert bound <= TOL and peak < 3 * arrays
