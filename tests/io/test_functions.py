import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.model.reference import optimal_v


def flip(capital, stake):
    yield 0.4, capital + stake, capital + stake == 100
    yield 0.6, capital - stake, 0


def test_a_gambler_whose_states_without_actions_are_terminal():
    mdp = fq.MDP.from_function(flip, 50, lambda capital: range(1, min(capital, 100 - capital) + 1), gamma=1)
    assert mdp.state_names[:3] == (50, 51, 49)
    assert mdp.action_names == tuple(range(1, 51))
    assert mdp.start[0] == 1
    assert {mdp.state_names[s] for s in np.flatnonzero(mdp.terminal)} == {0, 100}
    assert_allclose(optimal_v(mdp)[[mdp.index(capital) for capital in (25, 50, 75)]], [0.16, 0.4, 0.64])


def test_the_five_by_five_grid_has_its_published_values():
    def outcomes(cell, move):
        if cell in ((0, 1), (0, 3)):
            return [(1, (4, 1), 10)] if cell == (0, 1) else [(1, (2, 3), 5)]
        there = cell[0] + move[0], cell[1] + move[1]
        return [(1, there, 0)] if min(there) >= 0 and max(there) < 5 else [(1, cell, -1)]

    mdp = fq.MDP.from_function(outcomes, (0, 0), [(-1, 0), (0, 1), (1, 0), (0, -1)], gamma=0.9)
    top = [mdp.index((0, column)) for column in range(5)]
    assert_allclose(optimal_v(mdp)[top], [21.98, 24.42, 21.98, 19.42, 17.48], atol=0.005)
    at_random = np.linalg.solve(np.eye(25) - 0.9 * mdp.transitions.mean(axis=1), mdp.rewards.mean(axis=1))
    assert_allclose(at_random[top], [3.31, 8.79, 4.43, 5.32, 1.49], atol=0.005)


@pytest.mark.parametrize("terminal", [3, [3], {3}, lambda n: n >= 3])
def test_terminal_names_the_functions_own_states_and_bounds_the_search(terminal):
    mdp = fq.MDP.from_function(lambda n, _: [(1, n + 1, 1)], 1, ["on"], gamma=1, terminal=terminal)
    assert_array_equal(optimal_v(mdp), [2, 1, 0])


def test_a_state_is_acted_in_only_if_an_episode_can_go_on_there():
    table = {"a": [(0.5, "b", 0, True), (0.5, "c", 0)], "c": [(1, "b", 0), (0, "never", 0)], "b": [(1, "z", 8, True)]}
    mdp = fq.MDP.from_function(lambda state, _: table[state], "a", [None], gamma=1)
    assert mdp.state_names == ("a", "b", "c", "z")
    assert_array_equal(optimal_v(mdp), [4, 8, 8, 0])


def test_progress_is_shown_on_request(capsys):
    fq.MDP.from_function(lambda n, _: [(1, (n + 1) % 3000, 1)], 0, [0], gamma=0.9, progress=True)
    assert "3.00k states" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("outcomes", "options", "message"),
    [
        (lambda n, _: [(1, n + 1, 0)], {}, "more than max_states=100 states"),
        (lambda n, _: ((0.5**k, k, 0) for k in itertools.count(1)), {}, "max_states"),
        (lambda n, _: itertools.repeat((0, n, 0)), {}, "over 2,000,000 outcomes"),
        (lambda n, _: [(0.5, n, 0)], {}, r"action 0 \('go'\) has probabilities that sum to 0.5"),
        (lambda n, _: [(1, n, np.nan)], {}, "reward nan"),
        (lambda n, _: [], {}, r"outcomes\(0, 'go'\) yields nothing"),
        (lambda n, _: (1, n, 0), {}, "must yield tuples"),
        (lambda n, _: [(1, [n], 0)], {}, "hashable"),
        (lambda n, _: [("x", 1, 0)], {}, "must yield tuples"),
        (lambda n, _: [(1, n, 0, "no")], {}, "True or False"),
        (lambda n, _: [(1, n, 0)], {"terminal": [5]}, "never reached"),
    ],
)
def test_a_bad_function_is_refused(outcomes, options, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_function(outcomes, 0, ["go"], gamma=0.9, max_states=100, **options)


def test_the_functions_own_errors_pass_through():
    with pytest.raises(ZeroDivisionError):
        fq.MDP.from_function(lambda n, _: ((1 / k, n, 0) for k in [0]), 0, [0], gamma=0.9)


@pytest.mark.parametrize("values", [{2: 10, 0: -10}, lambda n: 10 * (n - 1)])
def test_a_terminal_states_own_reward_is_not_dropped(values):
    def walk(n, move):
        return [(1, n + move, {0: -10, 1: -1, 2: 10}[n])]

    with pytest.raises(ValueError, match="terminal_values"):
        fq.MDP.from_function(walk, 1, [-1, 1], gamma=1, terminal=[0, 2])
    mdp = fq.MDP.from_function(walk, 1, [-1, 1], gamma=1, terminal=[0, 2], terminal_values=values)
    assert dict(zip(mdp.state_names, mdp.terminal_values, strict=True)) == {0: -10, 1: 0, 2: 10}


def test_the_function_need_not_be_defined_at_a_terminal_state():
    mdp = fq.MDP.from_function(lambda n, _: [(1, n + 1, {0: -1}[n])], 0, "ab", gamma=1, terminal=1)
    assert_array_equal(optimal_v(mdp), [-1, 0])


def test_a_reward_in_an_outcome_that_cannot_happen_is_a_terminal_states_own():
    def walk(n, move):
        return [(1, n + move, -1)] if n == 1 else [(0, n, 10)]

    with pytest.raises(ValueError, match="reward of its own, 10"):
        fq.MDP.from_function(walk, 1, [-1, 1], gamma=1, terminal=[0, 2])


def test_terminal_values_as_an_array_are_refused_where_states_are_numbers_in_another_order():
    with pytest.raises(ValueError, match="dict by state"):
        fq.MDP.from_function(
            lambda n, a: [(1, n + a, 0)], 1, [-1, 1], gamma=1, terminal=[0, 2], terminal_values=[5, 0, 7]
        )


def count_down(n, _):
    yield 1.0, n - 1, 1.0


def test_a_distribution_of_starts_is_searched_from_each_that_can_happen():
    mdp = fq.MDP.from_function(count_down, {2: 0.25, 9: 0.0, 5: 0.75}, ["go"], gamma=1, terminal=[0])
    assert sorted(mdp.state_names) == [0, 1, 2, 3, 4, 5]
    assert {name: chance for name, chance in zip(mdp.state_names, mdp.start, strict=True) if chance} == {
        2: 0.25,
        5: 0.75,
    }
    assert mdp.start @ optimal_v(mdp) == pytest.approx(0.25 * 2 + 0.75 * 5)


@pytest.mark.parametrize(
    ("start", "message"),
    [({}, "sum to 0"), ({1: 0.5, 2: 0.4}, "sum to 0.9"), ({1: -0.5, 2: 1.5}, "starting in 1"), ({"x": None}, "in 'x'")],
)
def test_starts_that_are_no_distribution_are_refused_before_the_search(start, message):
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_function(lambda state, action: 1 / 0, start, ["go"], gamma=1)
