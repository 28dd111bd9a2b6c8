"""Published answers, faults seen in other solvers, finite horizons and bad arguments."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from tests.plan.reference import METHODS, continuing, distance, exact, models

MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def grid_moves(n):
    """Where each move leads on an n × n grid, and whether it ran into the edge."""
    cells = np.stack(np.divmod(np.arange(n * n), n), axis=1)[:, None] + MOVES
    inside = np.clip(cells, 0, n - 1)
    return inside @ [n, 1], (inside != cells).any(axis=2)


def five_by_five():
    successors, bumps = grid_moves(5)
    rewards = -1.0 * bumps
    successors[1], rewards[1], successors[3], rewards[3] = 21, 10, 13, 5
    return fq.MDP.deterministic(successors, rewards, gamma=0.9)


def puterman():
    return fq.MDP([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]], [[5, 10], [-1, -np.inf]], gamma=0.95)


def gym(name, gamma):
    return lambda: fq.MDP.from_gymnasium(name, gamma=gamma)


def loop(reward, gamma):
    return fq.MDP([[[1.0]]], [reward], gamma=gamma)


START = None  # the mean over `start`, in place of a list of states
KNOWN = {
    "2x3 grid": (fq.envs.grid_2x3, range(6), [90, 100, 0, 81, 90, 100], 2e-6),
    "farm": (fq.envs.farm, [0, 1], [529.069767, 470.930233], 2e-6),
    "5x5 grid": (five_by_five, range(5), [21.98, 24.42, 21.98, 19.42, 17.48], 5e-3),
    "gambler": (fq.envs.gambler, [25, 50, 75], [0.16, 0.4, 0.64], 1e-9),
    "cliff": (fq.envs.cliff_walking, START, -13, 1e-6),
    "windy grid": (fq.envs.windy_grid, START, -15, 1e-6),
    "two states": (puterman, [0, 1], [-8.571429, -20], 2e-6),
    "forest": (lambda: fq.envs.forest(3, gamma=0.9), range(3), [26.244, 29.484, 33.484], 2e-6),
    "lake": (gym("FrozenLake-v1", 0.99), START, 0.542026, 2e-6),
    "lake, undiscounted": (gym("FrozenLake-v1", 1), START, 0.823529, 1e-6),
    "taxi": (gym("Taxi-v4", 0.9), START, -1.263323, 2e-6),
    "taxi, undiscounted": (gym("Taxi-v4", 1), START, 7.93, 1e-6),
    "cliff from Gymnasium": (gym("CliffWalking-v1", 0.9), START, -7.458134, 2e-6),
    "no offset": (lambda: fq.MDP([[[0.6, 0.4]], [[0.4, 0.6]]], [1, 0], gamma=0.9), [0, 1], [5.6098, 4.3902], 1e-4),
    "no silent cap": (lambda: loop(1, 0.999), [0], [1000], 1e-6),
    "a masked empty row": (
        lambda: fq.MDP([[[1], [0]]], [[-1, 0]], gamma=0.9, allowed=[[True, False]]),
        [0],
        [-10],
        1e-6,
    ),
    "equal policies": (lambda: fq.MDP([[[1], [1]]], [[0.3, 0.1 + 0.2]], gamma=0.9), [0], [3], 1e-6),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_values(name):
    make, states, values, precision = KNOWN[name]
    mdp = make()
    for method in METHODS:
        solution = fq.solve(mdp, method=method)
        assert method in ("auto", solution.method) and solution.error_bound <= 1e-6
        for v in solution.v, fq.evaluate(mdp, solution.policy), solution.q.max(axis=1):
            assert (mdp.start @ v if states is START else v[list(states)]) == pytest.approx(values, abs=precision)


def test_known_actions():
    assert fq.solve(fq.envs.grid_2x3()).q[0, 2] == pytest.approx(72.9, abs=1e-12)
    assert fq.solve(fq.envs.farm()).policy.tolist() == [0, 1]
    gambler = fq.envs.gambler()
    q = fq.solve(gambler).q[51]
    assert {gambler.action_names[a] for a in np.flatnonzero(q > q.max() - 1e-12)} - {0} == {1, 49}


def test_known_values_of_random_policies():
    assert fq.evaluate(five_by_five(), np.full((25, 4), 0.25))[:5] == pytest.approx(
        [3.31, 8.79, 4.43, 5.32, 1.49], abs=5e-3
    )
    corners = fq.MDP.deterministic(grid_moves(4)[0], -np.ones(16), gamma=1, terminal=[0, 15])
    assert fq.evaluate(corners, np.full((16, 4), 0.25))[:4] == pytest.approx([0, -14, -20, -22])


def test_known_horizons_and_gains():
    np.testing.assert_allclose(fq.solve(fq.envs.farm(gamma=1), horizon=2).q[0], [[119, 91], [29, 91]])
    assert fq.solve(gym("FrozenLake-v1", 1)(), horizon=100).v[0, 0] == pytest.approx(0.744190, abs=1e-6)
    assert fq.solve(loop(2, 1), horizon=3).v[:, 0].tolist() == [6, 4, 2]
    assert fq.solve_average(fq.envs.forest(3)).gain == pytest.approx(3.24, abs=1e-9)


@given(models([0.0, 0.9, 1.0]), st.integers(1, 6))
def test_backward_induction_in_exact_arithmetic(mdp, horizon):
    (T, R), solution = map(exact, continuing(mdp)), fq.solve(mdp, horizon=horizon)
    v = exact(np.zeros(mdp.n_states))
    for t in reversed(range(horizon)):
        q = np.where(mdp.allowed, R + exact(mdp.gamma) * (T @ v), -np.inf)
        v = q.max(axis=1)
        assert distance(solution.v[t], v) <= solution.error_bound <= 1e-13 * abs(R).max()
        assert distance(solution.v[t], q[np.arange(mdp.n_states), solution.policy[t]]) <= solution.error_bound
        assert np.array_equal(solution.q[t].argmax(axis=1), solution.policy[t])


def test_max_iter_raises_and_the_error_survives_pickling():
    with pytest.raises(fq.ConvergenceError, match="max_iter=3") as caught:
        fq.solve(gym("FrozenLake-v1", 0.9)(), method="value_iteration", max_iter=3)
    copy = pickle.loads(pickle.dumps(caught.value)).solution
    assert copy.iterations == 3 and copy.error_bound > 1e-6 and np.array_equal(copy.q, caught.value.solution.q)


def test_a_good_guess_saves_iterations():
    mdp = fq.envs.garnet(3000, 4, 3)
    assert fq.solve(mdp, v0=fq.solve(mdp, tol=1e-10).v).iterations == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "simplex"}, "method must be one of"),
        ({"tol": 0}, "tol"),
        ({"tol": np.nan}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"horizon": -1}, "horizon"),
        ({"horizon": 10**15}, "memory"),
        ({"horizon": 3, "v0": 1}, "leave out v0"),
        ({"v0": [1, 2, 3]}, "each of the 2 states"),
        ({"v0": [1, np.inf]}, r"v0\[1\] is inf"),
        ({"threads": 0}, "threads"),
        ({"device": "tpu"}, "device"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        fq.solve(fq.envs.farm(), **options)


def test_bad_models_are_named():
    with pytest.raises(TypeError, match=r"fq\.MDP"):
        fq.solve(np.ones((2, 2, 2)))
    with pytest.raises(ValueError, match=r"model 1: .*infinite"):
        fq.solve([loop(1, 0.5), loop(2, 1)])
    for method in METHODS:
        with pytest.raises(ValueError, match="overflow"):
            fq.solve(loop(1e307, 0.99), method=method)


def test_calls_from_several_threads():
    mdp = fq.envs.garnet(30_000, 4, 3)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: fq.solve(mdp).v, range(4))
    assert all(np.array_equal(first, other) for other in others)


def test_ctrl_c_stops_an_endless_solve():
    script = """
import _thread, signal, threading, numpy as np, fastq as fq
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
ring = fq.MDP.deterministic(np.roll(np.arange(300_000), 1)[:, None], np.arange(300_000.0), gamma=1 - 1e-9)
threading.Timer(0.5, _thread.interrupt_main).start()
try:
    fq.solve(ring, method="value_iteration")
except KeyboardInterrupt:
    print("stopped")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).stdout == b"stopped\n"
