"""Each window's own sums, and agents that diverge."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastq as fq

RANDOM = fq.QLearning(explore=fq.Uniform())


class Breaks(fq.Agent):
    """Q-learning that writes `value` in step `at`, to `q` or to its other table, if it takes action 0 there."""

    at: float = 25.0
    value: str = "nan"
    in_q: bool = False
    other = fq.Table(0.0)

    def update(self, q, step):
        pair = step.state, step.action
        q[pair] += 0.1 * (step.reward + step.discount * q.max(step.next_state) - q[pair])
        table = q if self.in_q else self.other
        table[pair] = fq.where((step.t == self.at) & (step.action == 0), float(self.value), table[pair])


def two_rooms():
    rewards = [[1, 0, -np.inf], [0, 2, 3], [0, 0, 0]]
    return fq.MDP.deterministic([[1, 0, 0], [0, 2, 1], [2, 2, 2]], rewards, gamma=0.9, start=0, terminal=[2])


def test_small_rewards_outlive_a_huge_one():
    """The second of every 7 steps pays -1e30 in the first world. Sums of powers of two are exact."""
    moves = np.arange(1, 9).clip(max=7)[:, None]
    calm = fq.MDP.deterministic(moves, np.full(8, 2.0**-20), gamma=0.9, start=0, terminal=[7])
    wild = fq.MDP.deterministic(moves, np.where(np.arange(8) == 1, -1e30, 2.0**-20), gamma=0.9, start=0, terminal=[7])
    run = fq.train(wild, RANDOM, steps=10, points=2).resume(30, mdp=calm)
    assert_array_equal(run.curves["reward"].values[0], [-1e30 / 5, -1e30 / 5, *[2.0**-20] * 6])
    returns = [np.nan, -1e30, np.nan, 7 * 2.0**-20, 7 * 2.0**-20, np.nan, 7 * 2.0**-20, 7 * 2.0**-20]
    assert_array_equal(run.curves["episode_return"].values[0], returns)
    by_episodes = fq.train(wild, RANDOM, episodes=1).resume(episodes=2, mdp=calm)
    assert_array_equal(by_episodes.curves["episode_return"].values[0], [-1e30, 7 * 2.0**-20, 7 * 2.0**-20])


def test_a_window_after_points_that_a_cap_cut_off_has_its_value():
    loop = fq.MDP.deterministic([[0, 0]], [[3, 3]], gamma=0.9, time_limit=4)
    run = fq.train(loop, RANDOM, episodes=3, steps=6).resume(10, points=1)
    assert_array_equal(run.curves["reward"].values[0], [3, np.nan, np.nan, 3])
    assert_array_equal(run.curves["episode_return"].values[0], [12, np.nan, np.nan, 12])


@pytest.mark.parametrize(("value", "in_q", "dtype"), [("-inf", True, "float64"), ("1e300", False, "float32")])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_diverged_agent_has_no_curve_from_that_window_on(value, in_q, dtype, tmp_path):
    mdp = two_rooms()
    agent = Breaks(value=value, in_q=in_q, explore=fq.Uniform())
    record = ["q_error", "policy_value", "regret", "optimal_action", fq.Visits(0, 0)]
    options = {"seeds": 8, "record": record, "dtype": dtype}
    run = fq.train(mdp, agent, steps=50, points=5, **options)
    expected = np.array([run.trajectory(i).actions[25] == 0 for i in range(8)])
    assert 0 < expected.sum() < 8 and "diverged" in str(run.summary())
    assert_array_equal(run.diverged, expected)
    assert_array_equal(np.isnan(run.total_reward), expected)

    fq.train(mdp, agent, steps=30, points=3, **options).save(tmp_path / "part.npz")
    with ThreadPoolExecutor(1) as pool:
        light = fq.train(mdp, agent, steps=50, points=5, keep_q=False, executor=pool, **options)
    resumed = fq.load(tmp_path / "part.npz").resume(20)
    for key, curve in run.curves.items():
        assert np.isnan(curve.values[expected, 2:]).all()
        if not str(key).startswith("episode"):
            assert np.isfinite(curve.values[:, :2]).all() and np.isfinite(curve.values[~expected]).all()
        assert_array_equal(light.curves[key].values, curve.values)
        assert_array_equal(resumed.curves[key].values, curve.values)


def test_a_diverged_agent_loses_a_study_and_holds_up_no_other():
    class Lost(fq.Agent):
        def update(self, q, step):
            q[step.state, step.action] = fq.log(-1.0)

    study = fq.sweep(fq.envs.cliff_walking(), [Lost(), fq.QLearning()], seeds=2, episodes=5)
    with pytest.warns(RuntimeWarning, match="not finite in 2 of 4"):
        assert study.best("episode_length") is study[1]
    with pytest.warns(RuntimeWarning, match="2 of 2 seeds not finite"):
        assert fq.compare(study[0], study[1]).missing == 2


def test_an_agent_does_not_win_a_study_by_its_survivors():
    risky = Breaks(at=0, q0=[[0, 0, 0, 0]])
    study = fq.sweep(fq.envs.bandit([0, 0, 0, 9], std=0), [risky, RANDOM], seeds=12, steps=2000)
    assert 0 < study[0].diverged.sum() < 6 and np.nanmin(study[0].total_reward) > study[1].total_reward.max()
    with pytest.warns(RuntimeWarning, match="not finite"):
        assert study.best() is study[1]


def test_a_built_in_agent_that_overflows_is_marked():
    loop = fq.MDP.deterministic([[1], [0]], [[1], [1]], gamma=1, start=0)
    assert fq.train(loop, fq.QLearning(q0=[[1.7e308], [-1.7e308]]), steps=5).diverged.all()


@pytest.mark.parametrize(
    ("explore", "chances"),
    [
        (fq.Greedy(), [0.5, 0, 0.5]),
        (fq.EpsilonGreedy(0.3), [0.45, 0.1, 0.45]),
        (fq.Boltzmann(1 / np.log(4)), [4 / 9, 1 / 9, 4 / 9]),
    ],
)
def test_expected_weighs_any_table_by_the_agents_policy(explore, chances):
    class Reads(fq.Agent):
        costs = fq.Table(0.0)
        mean = fq.Table(0.0)

        def update(self, q, step):
            for action, cost in enumerate((2, 70, 6, 1000)):
                self.costs[0, action] = cost
            self.mean[0, 0] = step.expected(self.costs)

    arms = fq.MDP(np.ones((1, 4, 1)), [[1, 1, 1, -np.inf]], gamma=0.5)
    run = fq.train(arms, Reads(explore=explore, q0=[[1, 0, 1, 5]]), steps=2)
    assert run.tables["mean"][0, 0, 0] == pytest.approx(np.dot(chances, [2, 70, 6]))
