import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.quiver import Quiver
from numpy.testing import assert_array_equal

import fastq as fq


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def arrows(ax):
    """Each arrow as its row, its column, and the rows and columns by which it points."""
    (quiver,) = (drawn for drawn in ax.collections if isinstance(drawn, Quiver))
    return np.column_stack([quiver.Y.round(), quiver.X.round(), np.sign(quiver.V), np.sign(quiver.U)]).astype(int)


@pytest.mark.parametrize("action", range(4))
@pytest.mark.parametrize(("name", "settings"), [("FrozenLake-v1", {"is_slippery": False}), ("CliffWalking-v1", {})])
def test_arrows_point_the_way_that_gymnasiums_actions_move(name, settings, action):
    mdp = fq.MDP.from_gymnasium(name, gamma=0.9, **settings)
    ax = mdp.show(np.full(mdp.n_states, action))
    width = len(mdp.grid.rows[0])
    assert ax.yaxis_inverted()
    row, column, down, right = next(arrow for arrow in arrows(ax) if tuple(arrow[:2]) == (1, 2))
    assert mdp.transitions[row * width + column, action, (row + down) * width + column + right] == 1


def test_values_are_written_in_their_cells_and_the_goal_has_no_arrow():
    _, given = plt.subplots()
    ax = fq.envs.grid_2x3().show([1, 1, 0, 0, 1, 0], [90, 100, 0, 81, 90, 100], ax=given)
    assert ax is given
    assert [text.get_text() for text in ax.texts] == ["90", "100", "G", "81", "90", "100"]
    assert_array_equal(arrows(ax)[:, :2], [[0, 0], [0, 1], [1, 0], [1, 1], [1, 2]])


def test_a_random_policy_has_an_arrow_for_each_action():
    assert len(arrows(fq.envs.grid_2x3().show(np.full((6, 4), 0.25)))) == 20


def test_a_large_grid_is_thinned_out():
    ax = fq.envs.frozen_lake(300).show(np.ones(90_000, int), np.zeros(90_000))
    assert len(arrows(ax)) <= 40 * 40
    assert not ax.texts


def test_other_models_are_plotted_by_state_with_names_as_plain_text():
    ax = fq.envs.farm().replace(state_names=[r"$\oops$", "poor"]).show([0, 1], [529, 471])
    ax.figure.canvas.draw()  # raises if a label is taken for mathematics
    assert_array_equal(ax.collections[0].get_offsets(), [[0, 0], [1, 1]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["plant", "fallow"]
    assert_array_equal(ax.figure.axes[1].lines[0].get_ydata(), [529, 471])


def test_a_policy_over_observations_is_shown_in_each_state():
    assert_array_equal(fq.envs.short_corridor().show([1]).collections[0].get_offsets(), [[0, 1], [1, 1], [2, 1]])


@pytest.mark.parametrize(
    ("policy", "v", "message"),
    [([0], None, "policy must be"), ([0, 2], None, r"policy\[1\] is 2"), ([0, 1], [1], "v must have shape")],
)
def test_what_does_not_fit_the_model_is_refused(policy, v, message):
    with pytest.raises(ValueError, match=message):
        fq.envs.farm().show(policy, v)


def of_tuples():
    names = [(x, y, mood) for mood in ("calm", "wild") for x in (10, 0, 5) for y in (0.5, 1.5) if (x, y) != (5, 1.5)]
    moves = np.zeros((len(names), 3), int)
    return fq.MDP.deterministic(moves, moves + 1, gamma=0.5, state_names=names, action_names=["a", "b", "c"])


def test_a_heat_map_has_the_chosen_parts_across_and_up_with_the_others_fixed():
    mdp = of_tuples()
    v = [x + y + 100 * (mood == "wild") for x, y, mood in mdp.state_names]
    policy = [x // 5 for x, _, _ in mdp.state_names]
    ax = mdp.show(policy, v, parts=(0, 1), at={2: "wild"})
    assert ax.images[0].get_array().tolist() == [[100.5, 105.5, 110.5], [101.5, None, 111.5]]
    assert [text.get_text() for text in ax.texts] == ["a", "b", "c", "a", "c"]
    assert not ax.yaxis_inverted() and ax.get_title() == "state[2] = wild"
    assert mdp.show(policy, parts=(2, 0)).images[0].get_array().tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"parts": (1, 1)}, "two different"),
        ({"parts": (0, 3)}, "from 0 to 2"),
        ({"at": {0: 5}}, "not drawn"),
        ({"at": {2: "sad"}}, r"no state has state\[2\] = sad"),
    ],
)
def test_a_slice_that_does_not_exist_is_refused(choice, message):
    with pytest.raises(ValueError, match=message):
        of_tuples().show([0] * 10, **choice)


def test_a_world_draws_a_slice_of_its_box():
    world = fq.envs.Blackjack()
    v = np.arange(world.n_states)
    ax = world.show(v % 3 % 2, v, parts=(1, 0), at={2: 1})
    assert_array_equal(ax.images[0].get_array(), v.reshape(world.states)[:, :, 1])
    assert_array_equal(world.show(v % 3 % 2).images[0].get_array(), (v % 3 % 2).reshape(world.states)[:, :, 0].T)
    with pytest.raises(ValueError, match=r"no state has state\[2\] = 2"):
        world.show(v % 2, at={2: 2})
