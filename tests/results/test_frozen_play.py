"""The analysis of games, against dense linear algebra and published figures."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.simulate.test_games import DILEMMA, Nim, random_game

SOFT = fq.ActorCritic(alpha=0.5)


def dense(game):
    return game.joint.transitions.reshape(*game.rewards.shape[:-1], -1)


def chain(game, first, second):
    both = first[:, :, None] * second[:, None, :]
    return np.einsum("sab,sabt->st", both, dense(game)), np.einsum("sab,sabn->sn", both, game.rewards)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([None, 4]))
def test_mixed_play_has_the_long_run_and_the_gaps_of_its_chain(seed, time_limit):
    game = random_game(seed, time_limit=time_limit)
    result = fq.train(game, [fq.QLearning(), SOFT], seeds=2, steps=200, threads=1)
    long_run, gaps = result.long_run(), result.best_response_gaps()

    def values(first, second):
        moves, rewards = (x[:3] for x in chain(game, first, second))
        return np.linalg.solve(np.eye(3) - 0.8 * moves[:, :3], rewards)

    for i in range(2):
        policies = [player.probabilities[i] for player in result.players]
        moves, rewards = (x[:3] for x in chain(game, *policies))
        unfinished = np.linalg.matrix_power(moves[:, :3], time_limit or 10**6)
        visits = game.start[:3] @ np.linalg.solve(np.eye(3) - moves[:, :3], np.eye(3) - unfinished)
        assert_allclose(long_run[i], visits @ rewards / visits.sum(), atol=1e-9)

        state = result._population.state["state"][i]
        pure = itertools.product(range(3), range(2), range(3), [0])
        best = max(values(policies[0], np.eye(3)[list(x)])[state, 1] for x in pure)
        assert gaps[i, 1] == pytest.approx(best - values(*policies)[state, 1], abs=1e-7)
    with pytest.raises(ValueError, match="deterministic play"):
        result.cycle_lengths()


def frozen(game, *policies, seeds=16):
    """Players that hold these policies, and never learn."""
    agents = [fq.QLearning(0.0, q0=np.eye(2)[policy], explore=fq.Uniform()) for policy in policies]
    return fq.train(game, agents, seeds=seeds, steps=3, threads=1)


def test_tit_for_tat_keeps_what_it_finds():
    result = frozen(DILEMMA, [0, 1, 0, 1], [0, 0, 1, 1])
    states = np.array([result.trajectory(i).next_states[-1] for i in range(16)])
    assert len(set(states)) == 4
    assert_array_equal(result.cycle_lengths(), np.array([1, 2, 2, 1])[states])
    assert_array_equal(result.long_run(), np.array([3, 2.5, 2.5, 1])[states, None].repeat(2, 1))
    gaps = result.best_response_gaps()
    assert (gaps[states == 0] == 0).all()
    assert_allclose(gaps[states == 3], 0.95 * 3 / 0.05 - 1 / 0.05)
    echo = result.play(4, force={0: 1})[states == 0][0]
    assert echo.tolist() == [[1, 0], [0, 1], [1, 0], [0, 1]]
    assert_array_equal(result.play(1, force={1: np.arange(16) % 2})[:, 0, 1], np.arange(16) % 2)
    for force, reason in ({2: 0}, "a player in force"), ({0: 2}, "from 0 to 1"), ({0: [0, 1]}, "each of 16 seeds"):
        with pytest.raises(ValueError, match=reason):
            result.play(1, force)


def test_a_player_that_learns_nothing_is_frozen_as_it_acts_or_else_refused():
    class Defector(fq.Agent):
        def act(self, q, now):
            return 1

    follower = fq.TD(explore=fq.Follow([1] * 4))
    result = fq.train(DILEMMA, [fq.QLearning(), follower], steps=10**6, until=fq.Stable(20_000))
    assert result.converged and result.long_run().tolist() == [[1, 1]]
    with pytest.raises(ValueError, match="player 1, Defector, learns no policy"):
        fq.train(DILEMMA, [fq.QLearning(), Defector()], steps=10).long_run()


def test_mixed_play_draws_by_the_policies():
    one_state = fq.train(fq.envs.matching_pennies(0), SOFT, seeds=2, steps=20, threads=1)
    assert_array_equal(one_state.play(50), one_state.play(50))
    shares = one_state.play(20_000).mean(1)
    assert_allclose(shares, np.stack([x.probabilities[:, 0, 1] for x in one_state.players], 1), atol=0.015)


def test_a_player_faces_the_model_that_the_other_leaves():
    game = random_game(2)
    rival = np.array([[0.2, 0.3, 0.5], [0.5, 0.5, 0], [1, 0, 0], [0, 0, 0]])
    for policies in [rival], [None, rival]:
        mdp = game.faced_by(0, policies)
        assert_allclose(mdp.transitions[:3], np.einsum("sb,sabt->sat", rival, dense(game))[:3])
        assert_allclose(mdp.rewards[:3], np.einsum("sb,sab->sa", rival, game.rewards[..., 0])[:3])
    assert_array_equal(game.faced_by(1, [[0, 1, 0, 0]]).allowed[:3], game.allowed[1][:3])
    with pytest.raises(ValueError, match="player 1 takes a forbidden action in state 1"):
        game.faced_by(0, [[2, 2, 2, 2]])


def test_the_long_run_of_turns_is_that_of_a_long_greedy_run():
    result = fq.train(Nim(), fq.QLearning(0.3, explore=fq.EpsilonGreedy(0.3)), seeds=1, steps=5000)
    fixed = [fq.QLearning(0.0, q0=np.eye(2)[x.policy[0]], explore=fq.Greedy()) for x in result.players]
    played = fq.train(Nim(), fixed, seeds=1, steps=300_000)
    assert_allclose(result.long_run()[0], [x.total_reward[0] / 300_000 for x in played.players], atol=0.003)


def test_self_play_learns_never_to_lose_at_tic_tac_toe():
    world = fq.envs.TicTacToe()
    result = fq.train(world, fq.QLearning(0.1, explore=fq.EpsilonGreedy(0.5)), seeds=1, steps=10**7)
    assert result.long_run().tolist() == [[0, 0]]
    for player in range(2):
        best_reply = fq.solve(world.faced_by(1 - player, [result.players[player].policy[0]]))
        assert best_reply.v[0] == 0
    steps = result.trajectory(0, 4 * 10**6)
    assert len(set(steps.states)) == 5478 - 958  # the positions in which the game goes on

    legal = result.players[1].q[0] > -np.inf
    against_uniform = world.faced_by(0, [legal / legal.sum(1, keepdims=True)])
    assert fq.solve(against_uniform).v[0] == pytest.approx(191 / 192)


def test_the_pricing_game_has_the_published_prices_and_profits():
    game = fq.envs.logit_pricing()
    published = 1.4729266600, 0.2229266600, 1.9249809190, 0.3374904595
    assert_allclose([game.nash_price, game.nash_profit, game.monopoly_price, game.monopoly_profit], published, 1e-9)


def test_a_study_of_line_ups_is_labelled_and_drawn_over_two_settings():
    def firm(alpha, over):
        return fq.QLearning(alpha, explore=fq.EpsilonGreedy(fq.Linear(1, 0, over)))

    study = fq.sweep(DILEMMA, fq.grid(firm, alpha=[0.5, 0.1], over=[10, 300, 20]), seeds=2, steps=400, threads=1)
    ax = study.plot_heat_map("alpha", "epsilon.over", lambda result: result.long_run(), label="$profit$")
    means = np.reshape([result.long_run().mean() for result in study], (2, 3))
    assert_allclose(ax.collections[0].get_array(), means[::-1, [0, 2, 1]].T)
    assert [x.get_text() for x in ax.get_yticklabels()] == ["10", "20", "300"]
    assert ax.figure.axes[1].get_ylabel() == r"\$profit\$"
    with pytest.raises(ValueError, match="no one setting 'beta'"):
        study.plot_heat_map("alpha", "beta")
    with pytest.raises(ValueError, match="several agents have the same"):
        study.plot_heat_map("alpha", "q0")
    pyplot.close("all")

    uneven = fq.sweep(DILEMMA, [[firm(x, 10), firm(0.2, 10)] for x in (0.1, 0.3)], seeds=2, steps=10, threads=1)
    assert uneven.labels == ["alpha of player 0=0.1", "alpha of player 0=0.3"]
    assert {"alpha of player 1", "epsilon"} <= set(uneven.to_frame().columns)
