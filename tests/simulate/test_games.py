"""Several learners in one world."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import fastq as fq
from tests.results.common import assert_same_bits

RUN = {"seeds": 2, "steps": 400, "threads": 1}
DILEMMA = fq.envs.prisoners_dilemma()


def random_game(seed, **options):
    """Of 4 states, in which the players have 2 and 3 actions. The second may not take its last in state 1."""
    rng = np.random.default_rng(seed)
    allowed = [np.ones((4, 2), bool), np.arange(12).reshape(4, 3) != 5]
    transitions = rng.dirichlet(np.ones(4), (4, 2, 3))
    return fq.Game(transitions, rng.normal(size=(4, 2, 3, 2)), gamma=0.8, allowed=allowed, terminal=[3], **options)


class Nim(fq.World):
    """Take one or two counters, and win with the last. Leaving three earns another turn."""

    states = (8, 2)
    actions = 2
    players = 2
    gamma = 0.9

    def reset(self, rng):
        return rng.integers(5, 8), rng.integers(2)

    def turn(self, state):
        return state[1]

    def allowed(self, state, action, player):
        return action < state[0]

    def step(self, state, action, rng):
        left, player = state[0] - action - 1, state[1]
        rewards = [-0.1 * action, 0.25]
        rewards[player] += left == 0
        return (left, player if left == 3 else 1 - player), rewards, left == 0


class Cards(fq.World):
    """Each player sees only its own card, and earns it by naming it."""

    states = 3
    actions = 3
    players = 2
    gamma = 0.0

    def reset(self, rng):
        return rng.integers(3), rng.integers(3)

    def observe(self, state, player):
        return state[player]

    def step(self, state, actions, rng):
        return self.reset(rng), [(1 + card) * (card == named) for card, named in zip(state, actions)], False  # noqa: B905


class Recorder(fq.Agent):
    """Q-learning that also sums what else it is told."""

    alpha: float = 0.5
    told = fq.Table(shape=4)

    def update(self, q, step):
        target = step.reward + step.discount * q.max(step.next_state)
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])
        self.told += (step.actions[1 - step.player], step.h, step.first, step.t)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(0.1, 1))
def test_simultaneous_moves_agree_with_plain_python(seed, alpha):
    game = random_game(seed, time_limit=5)
    result = fq.train(game, [fq.QLearning(alpha), Recorder()], **RUN)
    steps = result.trajectory(1)
    assert_array_equal(steps.rewards, game.rewards[steps.states, *steps.actions.T])
    assert steps.truncated.any() and steps.terminated.any()
    for player, step_size in enumerate([alpha, 0.5]):
        q = np.where(game.allowed[player], 0.0, -np.inf)
        for state, action, reward, after, terminated, *_ in zip(*result.players[player].trajectory(1), strict=True):
            q[state, action] += step_size * (reward + (0 if terminated else 0.8 * q[after].max()) - q[state, action])
        assert_allclose(result.players[player].q[1], q, rtol=1e-12)
        assert result.players[player].total_reward[1] == pytest.approx(steps.rewards[:, player].sum())
        windows = steps.rewards[:, player].reshape(100, -1).mean(1)
        assert_allclose(result.players[player].curves["reward"].values[1], windows, atol=1e-12)
    assert result.players[1].tables["told"][1, 0] == steps.actions[:, 0].sum()
    assert result.total_reward[1] == pytest.approx(steps.rewards.mean(1).sum())


@pytest.mark.parametrize("time_limit", [None, 3])
def test_turns_agree_with_plain_python(time_limit):
    result = fq.train(Nim(time_limit=time_limit), Recorder(), **RUN)
    steps = result.trajectory(0)
    assert_array_equal(steps.actions.argmax(1), steps.states % 2)
    for player in range(2):
        q = np.zeros((16, 2))
        q[2:4, 1] = -np.inf
        told = np.zeros(4)
        waiting, count, rival = None, 0, -1
        for t, (state, actions, rewards, after, terminated, truncated, _) in enumerate(zip(*steps, strict=True)):
            if actions[player] >= 0:
                waiting, earned, discount = (state, actions[player]), 0.0, 1.0
            else:
                rival = actions[1 - player]
            if waiting:
                earned, discount = earned + discount * rewards[player], discount * 0.9
                if after % 2 == player or terminated:
                    q[waiting] += 0.5 * (earned + (0 if terminated else discount * q[after].max()) - q[waiting])
                    told += rival, count, count == 0, t
                    waiting, count = None, count + 1
            if terminated or truncated:
                waiting, count, rival = None, 0, -1
        assert_allclose(result.players[player].q[0], q, rtol=1e-12)
        assert_array_equal(result.players[player].tables["told"][0], told)


class Alternating(Nim):
    """Every step pays both players 1, so every action is worth 10."""

    def step(self, state, action, rng):
        return (7, 1 - state[1]), (1, 1), False


@pytest.mark.parametrize(
    "line_up",
    [
        [fq.QLearning(0.5, explore=fq.Uniform()), fq.DynaQ(0.5, explore=fq.Uniform())],
        [fq.Sarsa(0.5, n=5, explore=fq.Uniform()), fq.ModelBased(prior=0, explore=fq.Uniform())],
    ],
    ids=["q and dyna", "n-step and model"],
)
def test_values_are_discounted_by_the_games_steps_and_a_time_limit_between_turns_biases_none(line_up):
    result = fq.train(Alternating(time_limit=7), line_up, steps=20_000)
    for player in range(2):
        assert_allclose(result.players[player].q[0, 14 + player], 10, 1e-6)


def test_a_model_is_refused_where_a_players_steps_differ_in_their_discount():
    with pytest.raises(fq.RuleError, match="waits unevenly"):
        fq.train(Nim(), fq.ModelBased(), steps=1000)


class Uneven(fq.World):
    """A round of five steps, each of which pays both players 1. So every action is worth 10."""

    states = 5
    actions = 1
    players = 2
    gamma = 0.9

    def reset(self, rng):
        return 0

    def turn(self, state):
        return (0, 1, 0, 1, 1)[state]

    def step(self, state, action, rng):
        return (state + 1) % 5, (1, 1), False


def test_replays_and_traces_follow_a_players_uneven_turns():
    result = fq.train(Uneven(), [fq.DynaQ(1.0, planning_steps=100), fq.Sarsa(0.1, trace=0.8)], steps=51)
    assert_allclose(result.players[0].q[0, [0, 2], 0], 10, 1e-9)

    q = np.zeros(5)
    traces = np.zeros(5)
    turns = [t for t in range(52) if t % 5 in (1, 3, 4)]
    for now, then in pairwise(turns):
        discount = 0.9 ** (then - now)
        traces[now % 5] = 1
        q += 0.1 * (10 * (1 - discount) + discount * q[then % 5] - q[now % 5]) * traces
        traces *= discount * 0.8
    assert_allclose(result.players[1].q[0, :, 0], q, 1e-9)


def test_a_games_summary_table_and_plot_show_each_player():
    result = fq.train(DILEMMA, fq.QLearning(), **RUN)
    second = result.players[1]
    line = next(x for x in str(result.summary()).splitlines() if x.startswith("total_reward of player 1"))
    assert second.estimate().figures()[0] in line and "episode_return" not in str(result.summary())
    assert_array_equal(result.to_frame()["reward of player 1"], second.curves["reward"].values.ravel())
    assert_array_equal(result.plot().lines[1].get_ydata(), second.curves["reward"].mean)
    pyplot.close("all")


def test_an_episode_of_turns_is_discounted_by_the_games_steps():
    result = fq.train(Nim(), fq.MonteCarlo(first_visit=False), seeds=1, episodes=60)
    steps = result.trajectory(0)
    returns = {}
    later = 0.0
    for state, actions, rewards, _, terminated, *_ in reversed(list(zip(*steps, strict=True))):
        later = rewards + 0.9 * later * (not terminated)
        returns.setdefault((actions.argmax(), state, actions.max()), []).append(later[actions.argmax()])
    for (player, state, action), each in returns.items():
        assert result.players[player].q[0, state, action] == pytest.approx(np.mean(each))


def test_each_player_sees_only_its_own_observation():
    result = fq.train(Cards(), fq.QLearning(1.0, explore=fq.Uniform()), **RUN)
    steps = result.trajectory(0)
    assert_array_equal(steps.observations, steps.states)
    assert (steps.actions[:, 0] != steps.actions[:, 1]).mean() > 0.5  # each has its own random stream
    for player in result.players:
        assert_array_equal(player.q[0], np.diag([1, 2, 3]))
    assert_array_equal(result.play(1)[:, 0], [result.trajectory(i).next_states[-1] for i in range(2)])
    with pytest.raises(ValueError, match="has `observe`"):
        result.long_run()


@pytest.mark.parametrize("form", [np.array, lambda x: csr_array(x.reshape(-1, 5))], ids=["dense", "sparse"])
def test_a_game_of_one_player_gives_the_bits_of_its_mdp(form):
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(5), (5, 3)), rng.random((5, 3))
    options = {"gamma": 0.9, "terminal": [4], "time_limit": 6}
    alone = fq.train(fq.MDP(transitions, rewards, **options), fq.QLearning(), **RUN)
    result = fq.train(fq.Game(form(transitions), rewards[..., None], **options), [fq.QLearning()], **RUN)
    assert_same_bits(result.players[0], alone)


@pytest.mark.parametrize("memory", [0, 2])
def test_a_repeated_games_state_is_its_last_joint_actions(memory):
    payoffs = np.random.default_rng(0).random((2, 3, 2))
    steps = fq.train(fq.Game.repeated(payoffs, memory, gamma=0.9), fq.QLearning(), **RUN).trajectory(0)
    joint = 3 * steps.actions[:, 0] + steps.actions[:, 1]
    assert_array_equal(steps.next_states[1:], 6 * joint[:-1] + joint[1:] if memory else 0)
    assert_array_equal(steps.rewards, payoffs[*steps.actions.T])


def test_a_seed_fixes_its_game_whatever_the_others_and_whenever_they_stop():
    options = {"steps": 10**5, "until": fq.Stable(300), "threads": 1}
    many = fq.train(DILEMMA, fq.QLearning(), seeds=40, **options)
    few = fq.train(DILEMMA, fq.QLearning(), seeds=[37, 5], **options)
    assert len(set(many.steps)) > 20 and many.converged.all()
    for ours, theirs in zip(few.players, many.players, strict=True):
        assert_array_equal(ours.q, theirs.q[[37, 5]])
    assert_array_equal(few.steps, many.steps[[37, 5]])
    before = fq.train(DILEMMA, fq.QLearning(), seeds=[37, 5], **options | {"steps": int(few.steps[0]) - 301})
    assert any((x.policy[0] != y.policy[0]).any() for x, y in zip(before.players, few.players, strict=True))


@pytest.mark.parametrize(
    ("game", "line_ups"),
    [
        (random_game(0, time_limit=5), [[fq.QLearning(0.2), Recorder()], [fq.QLearning(), Recorder(0.3)]]),
        (Nim(), [Recorder(), Recorder(0.3)]),
    ],
    ids=["arrays", "turns"],
)
def test_sweeps_pauses_files_checkpoints_and_executors_change_no_bit(game, line_ups, tmp_path):
    record = [fq.Measure("top", lambda agents: agents.q.max((1, 2))), fq.Visits(2, 0)]
    whole = fq.sweep(game, line_ups, points=4, record=record, **RUN)
    assert_array_equal(whole.players[1][0].final("top"), whole[0].players[1].q.max((1, 2)))
    half = fq.sweep(game, line_ups, points=2, record=record, **RUN | {"steps": 200})
    half.save(tmp_path / "half.npz")
    assert_same_bits(fq.load(tmp_path / "half.npz").resume(200, record=record, threads=1), whole)
    assert_same_bits(half[1].resume(200, threads=1), whole[1])
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            again = fq.sweep(game, line_ups, points=4, record=record, checkpoint=tmp_path, executor=pool, **RUN)
            assert_same_bits(again, whole)
    player = fq.train(game, line_ups[1], **RUN).players[1]
    assert_same_bits(pickle.loads(pickle.dumps(player)), player)
    with pytest.raises(ValueError, match="that of the whole game"):
        player.resume(1)


def test_a_game_is_saved_whole(tmp_path):
    for game in random_game(1, time_limit=4), fq.envs.logit_pricing(prices=3):
        game.save(tmp_path / "game.npz")
        loaded = fq.load(tmp_path / "game.npz")
        for name in "rewards", "start", "terminal", "gamma", "time_limit", "actions":
            assert_array_equal(getattr(loaded, name), getattr(game, name))
    assert_array_equal(loaded.prices, game.prices)
    assert loaded.nash_profit == game.nash_profit


def test_a_player_that_diverges_voids_only_its_own_games():
    result = fq.sweep(random_game(0, time_limit=5), [[fq.QLearning(), Recorder(x)] for x in (1e200, 0.5)], **RUN)
    assert result[0].diverged.all() and result[0].players[0].diverged.all() and not result[1].diverged.any()
    assert np.isnan(result[0].long_run()).all() and (result[0].play(2) == -1).all()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: fq.train(DILEMMA, [fq.QLearning()] * 3, steps=1), "2 players, and is given 3 agents"),
        (lambda: fq.train(DILEMMA, [fq.QLearning()], steps=1), "2 players, and is given 1 agent"),
        (lambda: fq.train(fq.envs.farm(), [fq.QLearning()] * 2, steps=1), "this is no game"),
        (lambda: fq.train(DILEMMA, fq.QLearning(), steps=1, record=["regret"]), "no meaning in a game"),
        (lambda: fq.train(DILEMMA, fq.QLearning(), episodes=1), "never end"),
        (lambda: fq.Game.repeated([np.eye(2), np.eye(2)], gamma=0.9), "np.stack"),
        (lambda: fq.train(DILEMMA, fq.TD(), steps=1, until=fq.Stable(1)), "no player learns"),
        (lambda: fq.Game.repeated(np.ones((2, 2)), gamma=0.9), r"\[A1, ..., An, n\]"),
        (lambda: fq.Game.repeated(np.ones((2, 2, 3)), gamma=0.9), r"\[A1, ..., An, n\]"),
        (lambda: fq.Game.repeated(np.full((2, 2, 2), np.nan), gamma=0.9), "finite"),
        (lambda: fq.Game.repeated(np.ones((15, 15, 2)), 10**6, gamma=0.9), "use a shorter memory"),
        (lambda: fq.Game(np.ones((1, 2, 2, 1)), np.ones((1, 2, 3, 2)), gamma=0.9), r"must be \[1, 2, 3, 1\]"),
        (lambda: fq.Game(np.ones((1, 2, 1)), np.ones((1, 2, 1)), gamma=0.9, allowed=[[True]]), "for each player"),
        (lambda: fq.Game(np.eye(2).reshape(1, 2, 2, 1), np.ones((1, 2, 2, 2)), gamma=0.9), r"\(0, 1\)"),
        (lambda: fq.Game.repeated(np.ones((2, 1)), gamma=0.9, terminal=[0]), "no option 'terminal'"),
        (lambda: fq.solve(Nim()), "game"),
        (lambda: fq.solve(DILEMMA), "Game"),
        (lambda: fq.VectorEnv(Nim(), 1), "is a game"),
    ],
)
def test_bad_input_is_refused_first(call, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        call()
