"""Building and reading models, beside plain copies, NumPy's reader, and the same job at a tenth of the size."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import fastq as fq

LINEAR = 1 / 1.5  # ten times the size may take this much of the speed of ten small jobs, as it outgrows the caches


def dense_input():
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.ones(2000), (2000, 10)), rng.random((2000, 10))


def sparse_input(mdp):
    o = mdp.outcomes()
    rows = o.state * mdp.n_actions + o.action
    places = rows.astype(np.int32), o.next_state.astype(np.int32)
    return sp.csr_array((o.probability, places), (mdp.allowed.size, mdp.n_states)), mdp.rewards


INPUTS = {
    "dense-2000": dense_input,
    "garnet-1m": lambda: sparse_input(fq.envs.garnet(10**6, 4, 3)),
    "forest-100k": lambda: sparse_input(fq.envs.forest(10**5)),
    "lake-300": lambda: sparse_input(fq.envs.frozen_lake(300)),
}


@pytest.mark.parametrize("name", INPUTS)
def test_build(race, name):
    T, R = INPUTS[name]()
    mdp, _ = race(lambda: fq.MDP(T, R, gamma=0.99), lambda: (T.copy(), R.copy()), against="one copy", target=1 / 10)
    assert mdp.rewards.shape == R.shape


MILLION_STATES = {"frozen_lake": 1000, "garnet": 10**6, "forest": 10**6, "river_swim": 10**6, "deep_sea": 1000}


@pytest.mark.parametrize("name", MILLION_STATES)
def test_built_in_of_a_million_states(race, name):
    def build():
        return fq.envs.MODELS[name](MILLION_STATES[name])

    arrays = [array for array in build().storage if array is not None]
    mdp, _ = race(build, lambda: [array.copy() for array in arrays], against="one copy", rounds=3)
    assert mdp.n_states >= 10**6


def write_table(path, n_rows, prefix=""):
    """Four actions of two outcomes each. Short numbers are what NumPy reads fastest."""
    rng = np.random.default_rng(0)
    n_states = n_rows // 8
    with open(path, "w") as file:
        file.write("state,action,next_state,probability,reward\n")
        for row, successor in enumerate(rng.integers(0, n_states, n_rows).tolist()):
            file.write(f"{prefix}{row // 8},{row // 2 % 4},{prefix}{successor},{0.25 + row % 2 / 2},{row % 7}\n")
    return path


@pytest.mark.parametrize("n_rows", [10**6, 10**7])
def test_csv(race, tmp_path, n_rows):
    path = write_table(tmp_path / "model.csv", n_rows)
    mdp, table = race(
        lambda: fq.load(path, gamma=0.9),
        lambda: np.loadtxt(path, delimiter=",", skiprows=1),
        against="numpy.loadtxt",
        target=1 / 3,
        rounds=3,
    )
    np.testing.assert_array_equal(mdp.outcomes().next_state, table[:, 2])


SAVED_OTHERWISE = {
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "an empty row": lambda text: text + ",,,,\n",
}


@pytest.mark.parametrize("name", SAVED_OTHERWISE)
def test_csv_with(race, tmp_path, name):
    plain = write_table(tmp_path / "plain.csv", 10**6)
    path = tmp_path / "model.csv"
    path.write_text(SAVED_OTHERWISE[name](plain.read_text()))
    mdp, table = race(
        lambda: fq.load(path, gamma=0.9),
        lambda: np.loadtxt(plain, delimiter=",", skiprows=1),
        against="numpy.loadtxt on the plain file",
        target=1 / 3,
        rounds=3,
    )
    np.testing.assert_array_equal(mdp.outcomes().probability, table[:, 3])


def test_csv_with_named_states(race, tmp_path):
    path = write_table(tmp_path / "model.csv", 10**6, prefix="s")
    mdp, table = race(
        lambda: fq.load(path, gamma=0.9),
        lambda: np.loadtxt(path, "U12,f8,U12,f8,f8", delimiter=",", skiprows=1),
        against="numpy.loadtxt, which leaves names as text",
        target=1 / 3,
        rounds=3,
    )
    np.testing.assert_array_equal(np.array(mdp.state_names)[mdp.outcomes().next_state], table["f2"])


def walk(n_states):
    def outcomes(state, step):
        return (0.8, (state + step) % n_states, 1.0), (0.2, state, 0.0)

    return fq.MDP.from_function(outcomes, 0, (-1, 1), gamma=0.9)


def test_from_function_on_a_million_states(race):
    def ten_small():
        return sum(walk(10**5).n_states for _ in range(10))

    mdp, n_states = race(lambda: walk(10**6), ten_small, against="10 of 100,000 states", target=LINEAR, rounds=2)
    assert mdp.n_states == n_states


def peak_bytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("source", ["csv", "function"])
def test_memory_grows_linearly(tmp_path, capsys, source):
    walk(2)  # compile
    if source == "csv":
        paths = [write_table(tmp_path / f"{n_rows}.csv", n_rows) for n_rows in (10**6, 10**7)]
        small, large = (peak_bytes(lambda path=path: fq.load(path, gamma=0.9)) for path in paths)
    else:
        small, large = (peak_bytes(lambda n_states=n_states: walk(n_states)) for n_states in (10**5, 10**6))
    with capsys.disabled():
        print(f"\n{source}: peak {small / 1e6:.0f} MB, and {large / 1e6:.0f} MB at ten times the size")
    assert large <= 11 * small
