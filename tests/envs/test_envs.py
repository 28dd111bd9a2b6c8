import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastq as fq
from fastq import envs
from tests.model.reference import optimal_q, optimal_v


def start_value(mdp):
    return mdp.start @ optimal_v(mdp)


def best_gain(mdp):
    """What one more step adds to a long horizon's value."""
    return optimal_q(mdp, sweeps=1001)[0].max() - optimal_q(mdp, sweeps=1000)[0].max()


@pytest.mark.parametrize("build", envs.MODELS.values(), ids=envs.MODELS)
def test_every_model_builds_by_default_and_describes_itself(build):
    assert build(gamma=0.25).gamma == 0.25
    assert build.__doc__.splitlines()[0].endswith(".")


def test_grid_2x3():
    q = optimal_q(envs.grid_2x3())
    assert_allclose(q.max(axis=1), [90, 100, 0, 81, 90, 100])
    assert_allclose(q[0], [-np.inf, 90, 72.9, -np.inf])


def test_farm():
    q = optimal_q(envs.farm())
    assert_allclose(q.max(axis=1), [529.069767, 470.930233])
    assert_array_equal(q.argmax(axis=1), [0, 1])
    assert_allclose(optimal_q(envs.farm(gamma=1), sweeps=2), [[119, 91], [29, 91]])


def test_gambler():
    q = optimal_q(envs.gambler())
    assert_allclose(q.max(axis=1)[[25, 50, 75]], [0.16, 0.4, 0.64])
    assert_array_equal(np.flatnonzero(q[51] > q[51].max() - 1e-9), [1, 49])


def test_forest():
    assert_allclose(optimal_v(envs.forest(3)), [26.244, 29.484, 33.484])


def test_river_swim():
    assert_allclose(optimal_v(envs.river_swim())[[0, 5]], [6137.931464, 16795.559027])


def test_river_swim_as_osband_has_it():
    river = envs.river_swim(variant="osband", gamma=1)
    assert optimal_q(river, sweeps=20)[0].max() == pytest.approx(3.3972639592, abs=1e-9)
    assert best_gain(river) == pytest.approx(0.4286224338, abs=1e-9)


def test_access_control():
    queue = envs.access_control(gamma=1)
    assert best_gain(queue) == pytest.approx(2.747642, abs=1e-6)
    assert_array_equal(queue.allowed[queue.index((0, 8))], [True, False])
    assert_array_equal(queue.rewards[queue.index((3, 4))], [0, 4])


@pytest.mark.parametrize(("n_states", "left_reward"), [(1, 0), (5, 0), (19, -1)])
def test_a_random_walks_values_rise_evenly_from_end_to_end(n_states, left_reward):
    walk = envs.random_walk(n_states, left_reward=left_reward)
    assert_allclose(optimal_v(walk)[1:-1], np.linspace(left_reward, 1, n_states + 2)[1:-1], atol=1e-9)
    assert start_value(walk) == pytest.approx((left_reward + 1) / 2, abs=1e-9)


def test_cliff_walking_is_gymnasiums():
    ours = envs.cliff_walking()
    theirs = fq.MDP.from_gymnasium("CliffWalking-v1", gamma=1)
    assert start_value(ours) == -13
    assert_array_equal(ours.transitions[:47], theirs.transitions[:47])
    assert_array_equal(ours.rewards[:47], theirs.rewards[:47])


@pytest.mark.parametrize(("size", "name"), [(4, "FrozenLake-v1"), (8, "FrozenLake8x8-v1")])
def test_frozen_lake_is_gymnasiums_with_its_actions_reordered(size, name):
    ours = envs.frozen_lake(size)
    theirs = fq.MDP.from_gymnasium(name, gamma=0.99)
    order = [theirs.action_names.index(move) for move in ours.action_names]
    assert_allclose(ours.transitions, theirs.transitions[:, order])
    assert_allclose(ours.rewards, theirs.rewards[:, order])
    assert (ours.time_limit, ours.grid.rows) == (theirs.time_limit, theirs.grid.rows)


@pytest.mark.parametrize("size", [2, 3, 15])
def test_a_random_lake_can_be_crossed(size):
    for seed in range(10):
        assert start_value(envs.frozen_lake(size, slip=0, seed=seed, gamma=1)) == 1


def test_windy_grid():
    assert start_value(envs.windy_grid()) == -15


@pytest.mark.parametrize(
    ("layout", "steps"),
    [("classic", 14), ("blocking", 10), ("blocking_changed", 16), ("shortcut", 16), ("shortcut_changed", 10)],
)
def test_the_shortest_path_of_each_maze(layout, steps):
    maze = envs.dyna_maze(layout)
    assert maze.n_states == 54
    assert start_value(maze) == pytest.approx(0.95 ** (steps - 1))


@pytest.mark.parametrize("layout", ["S#G\n...", ["S#G", "..."]])
def test_a_maze_of_ones_own(layout):
    assert start_value(envs.dyna_maze(layout)) == pytest.approx(0.95**3)


def test_the_four_by_four_grid_under_a_random_policy():
    mdp = envs.gridworld("G...\n....\n....\n...G", step_reward=-1, goal_reward=-1, gamma=1)
    going_on = mdp.transitions.mean(axis=1) * ~mdp.terminal
    assert_allclose(np.linalg.solve(np.eye(16) - going_on, mdp.rewards.mean(axis=1))[:4], [0, -14, -20, -22], atol=1e-9)


def test_a_slip_goes_half_to_each_side_and_walls_block():
    mdp = envs.gridworld([".G.", "#SH"], slip=0.2, hole_reward=-5)
    assert_allclose(mdp.transitions[4, 0], [0, 0.8, 0, 0, 0.1, 0.1])
    assert mdp.rewards[4, 0] == pytest.approx(0.8 - 0.5)
    assert_array_equal(np.flatnonzero(mdp.terminal), [1, 3, 5])


@pytest.mark.parametrize("right", [0.2, 2 - 2**0.5])
def test_short_corridor(right):
    mdp = envs.short_corridor()
    policy = np.array([1 - right, right])
    v = np.linalg.solve(np.eye(4) - (policy @ mdp.transitions) * ~mdp.terminal, mdp.rewards @ policy)
    assert v[0] == pytest.approx((2 * right - 4) / (right * (1 - right)))
    assert mdp.n_observations == 1


def test_maximization_bias():
    mdp = envs.maximization_bias()
    assert_array_equal(optimal_q(mdp)[0, :3], [-0.1, 0, -np.inf])
    assert_array_equal(mdp.reward_std.sum(axis=1), [0, 10, 0])


@pytest.mark.parametrize("size", [1, 6])
def test_deep_sea_pays_only_for_going_right_every_time(size):
    q = optimal_q(envs.deep_sea(size, None))
    assert_allclose(q[0], [0, 0.99])


def test_deep_sea_swaps_the_actions_of_some_cells_by_its_seed():
    plain = optimal_q(envs.deep_sea(8, None))
    first, again, other = (optimal_q(envs.deep_sea(8, seed)) for seed in (0, 0, 1))
    assert_array_equal(np.sort(first), np.sort(plain))
    assert_array_equal(first, again)
    assert (first != other).any()
    assert set(first[:64:9].argmax(axis=1)) == {0, 1}  # along the diagonal


def test_a_bandit_goes_on_even_if_it_pays_nothing():
    assert_array_equal(optimal_q(envs.bandit([1, 3], std=[0, 2])), [[1, 3]])
    assert not envs.bandit([0, 0], std=0).terminal.any()


def test_inventory_against_the_poisson_distribution():
    mdp = envs.inventory()
    demand = np.arange(100)
    sold = np.minimum(demand, 7)
    assert mdp.rewards[2, 5] == pytest.approx(stats.poisson.pmf(demand, 4) @ (5 * sold - 0.1 * (7 - sold)) - 14)
    assert mdp.transitions[2, 5, 0] == pytest.approx(stats.poisson.sf(6, 4))
    assert_array_equal(mdp.allowed[18], np.arange(11) <= 2)


@pytest.mark.parametrize(("n_states", "n_actions", "branching"), [(6, 500, 3), (4, 2, 4), (120, 5, 110)])
def test_a_garnets_successors_are_distinct_and_uniform(n_states, n_actions, branching):
    reached = envs.garnet(n_states, n_actions, branching).transitions > 0
    assert (reached.sum(axis=2) == branching).all()
    assert stats.chisquare(reached.sum(axis=(0, 1))).pvalue > 0.001


def test_a_garnet_follows_its_seed():
    assert_array_equal(envs.garnet(seed=3).transitions, envs.garnet(seed=3).transitions)
    assert not np.array_equal(envs.garnet(seed=3).transitions, envs.garnet(seed=4).transitions)


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (envs.garnet, (3, 2, 4), "branching"),
        (envs.garnet, (10**9, 1000, 3), "GiB"),
        (envs.frozen_lake, (10**6,), "needs 1 to"),
        (envs.random_walk, (0,), "n_states"),
        (envs.access_control, (10, 1.5), "free_chance"),
        (envs.forest, (1,), "n_states"),
        (envs.gridworld, ("SG", 1.5), "slip"),
        (envs.gridworld, (3,), "a map must be"),
        (envs.dyna_maze, ("nope",), "'blocking_changed'"),
        (envs.bandit, ([1, 2], [1, 2, 3]), "std"),
    ],
)
def test_bad_settings_are_refused(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(*arguments)
