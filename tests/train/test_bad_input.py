"""Bad input gets a clear error before any kernel runs, and extreme input gets sound numbers."""

import copy
import pickle

import numpy as np
import pytest

import fastq as fq
from fastq.runtime import memory
from tests.agents.reference import random_model

MDP, FARM = random_model(masked=True), fq.envs.farm()


def train(mdp=MDP, agent=None, **arguments):
    return fq.train(mdp, agent or fq.QLearning(), **{"steps": 10} | arguments)


BAD_ARGUMENTS = {
    "seeds": [0, -1, 1.5, None, True, "3", np.inf, [], [[1]], [-1], [0.5], [2**63], ["a"], 10**18, range(10**30)],
    "steps": [0, -5, 1.5, np.nan, np.inf, "10", 2**63, None],
    "episodes": [0, 2.5, 2**63],
    "points": [0, -1, 0.5],
    "record": [["q_eror"], [["q_error"]], 5],
    "dtype": ["float16", int, None],
    "threads": [0, -1, 1.5, 10**9],
    "device": ["gpu", None],
}


@pytest.mark.parametrize(("name", "value"), [(name, x) for name, values in BAD_ARGUMENTS.items() for x in values])
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name.removesuffix("s")):
        train(**{name: value})


BAD_SETTINGS = {
    (fq.QLearning, "alpha"): [-0.1, 1.5, np.nan, "0.1", None, [0.1], fq.Linear(2, 0, 5), fq.Greedy()],
    (fq.QLearning, "gamma"): [-1, 1.01, np.nan, fq.Linear(1, 0, 5)],
    (fq.QLearning, "q0"): [np.nan, np.inf, None, [1, 2], [[np.nan]], [["a"]]],
    (fq.Sarsa, "trace"): [-0.1, 1.1, fq.Linear(1, 0, 5)],
    (fq.DynaQ, "planning_steps"): [-1, 1.5, 10**9],
    (fq.DynaQ, "bonus"): [-1, np.inf],
    (fq.ModelBased, "prior"): [-1, np.nan],
    (fq.ModelBased, "replan_every"): [0, 0.5],
    (fq.ModelBased, "reward"): ["median"],
    (fq.EpsilonGreedy, "epsilon"): [-0.1, 1.1, fq.Exponential(1, 2, 5)],
    (fq.Boltzmann, "temperature"): [-1, np.inf, fq.Linear(1, -1, 5)],
    (fq.UCB, "c"): [-1, np.nan],
    (fq.ExploreThenCommit, "steps"): [-1, 0.5],
    (fq.VisitDecay, "power"): [-1, np.nan],
}


@pytest.mark.parametrize(("owner", "name", "value"), [(*key, x) for key, xs in BAD_SETTINGS.items() for x in xs])
def test_a_bad_setting_is_named(owner, name, value):
    with pytest.raises(ValueError, match=name):
        owner(**{name: value})


WALKS_INTO_A_WALL = fq.QLearning(0, q0=np.tile([1, 0, 0, 0], (48, 1)), explore=fq.Greedy())
MISTAKES = {
    "call the class": lambda: train(agent=fq.QLearning),
    "exploration strategy": lambda: fq.QLearning(explore=0.1),
    "from_gymnasium": lambda: train("Taxi-v4"),
    "2 models for 3 seeds": lambda: train([MDP, MDP], seeds=3),
    "one shape": lambda: train([MDP, FARM], seeds=2),
    "2 states with 2 actions": lambda: train().resume(5, mdp=FARM),
    "how long": lambda: train().resume(),
    r"q0 has shape \[2, 2\]": lambda: train(agent=fq.QLearning(q0=np.zeros((2, 2)))),
    "only a forbidden action": lambda: train(agent=fq.QLearning(q0=np.full((6, 3), -np.inf))),
    "finite in float32": lambda: train(agent=fq.QLearning(q0=1e300), dtype="float32"),
    "overflow float32": lambda: train(fq.envs.bandit([1e38]), dtype="float32"),
    "gamma < 1": lambda: train(MDP.replace(gamma=1), fq.ModelBased()),
    "needs gamma": lambda: train(MDP, fq.ModelBased(gamma=1 - 1e-9), dtype="float32"),
    "above 0": lambda: fq.Exponential(1, 0, 5),
    "over": lambda: fq.Linear(1, 0, 0),
    "per": lambda: fq.Linear(1, 0, 5, per="steps"),
    "Visits has state 6": lambda: train(record=[fq.Visits(6, 0)]),
    "no action 'sow'": lambda: train(FARM, record=[fq.Visits("rich", "sow")]),
    "never end": lambda: train(FARM, steps=None, episodes=1),
    "10,000,000 steps": lambda: train(fq.envs.cliff_walking(), WALKS_INTO_A_WALL, steps=None, episodes=1),
    "begin in a terminal state": lambda: train(fq.envs.grid_2x3().replace(start=2)),
    "allow different actions": lambda: train(MDP.replace(observations=[0] * 6)),
    "one observation for each": lambda: train(FARM.replace(observations=np.full((2, 2), 0.5)), record=["q_error"]),
    "curve q_error needs the exact.*infinite": lambda: train(FARM.replace(gamma=1), record=["q_error"]),
    "share their model, seeds": lambda: fq.Study([train(seeds=[0]), train(seeds=[1])]),
    "needs results that share their model": lambda: fq.Study([train(), train(MDP.replace(gamma=0.5))]),
    "keep_q=False": lambda: train(fq.envs.garnet(10**5, 8, 1), seeds=10**7),
    "fewer points": lambda: train(seeds=10**6, steps=10**9, points=10**9),
    "place among the seeds": lambda: train().trajectory(1),
    "only an agent with fq.Counts": lambda: train().model(0),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_mistake_gets_advice(advice):
    with pytest.raises((ValueError, TypeError), match=advice):
        MISTAKES[advice]()


def test_resuming_needs_room_for_the_old_tables_too(monkeypatch):
    study = fq.sweep(fq.envs.garnet(10**4), fq.grid(fq.QLearning, alpha=[0.1, 0.5]), seeds=30, steps=10, points=1)
    for run, room in (study[0], 1.5), (study, 5):
        monkeypatch.setattr(memory, "memory_limit", lambda room=room: room * study[0].q.nbytes)
        with pytest.raises(MemoryError, match="resum"):
            run.resume(10)


def test_a_curve_that_was_not_recorded():
    with pytest.raises(KeyError, match=r"record=\['regret'\]"):
        train().curves["regret"]


def test_arrays_with_no_axes_are_numbers():
    """As `np.load` gives them."""
    agent = fq.QLearning(np.array(0.5), gamma=np.array(0.5), q0=np.array(1))
    given = train(agent=agent, seeds=np.array(3), steps=np.array(20))
    np.testing.assert_array_equal(given.q, train(agent=fq.QLearning(0.5, gamma=0.5, q0=1), seeds=3, steps=20).q)


def test_a_float_among_the_seeds_rounds_no_other():
    assert train(seeds=[2**62 + 1, 1.0]).seeds.tolist() == [2**62 + 1, 1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_a_copy_of_a_result_is_read_only_and_resumes(duplicate):
    result = train(seeds=3)
    q, twin = result.q, duplicate(result)
    np.testing.assert_array_equal(twin.q, q)
    assert not any(x.flags.writeable for x in (twin.q, twin.total_reward, twin.seeds, twin.curves["reward"].values))
    np.testing.assert_array_equal(twin.resume(10).q, result.resume(10).q)


def test_agents_and_results_do_not_change():
    q0 = np.zeros((6, 3))
    result = train(agent=fq.QLearning(q0=q0))
    q0[:] = 1
    assert not result.agent.q0.any()
    assert not any(x.flags.writeable for x in (result.q, result.policy, result.total_reward, result.seeds))
    with pytest.raises(AttributeError, match="cannot be changed"):
        result.agent.alpha = 1


@pytest.mark.parametrize(
    "agent",
    [
        fq.QLearning(explore=fq.Boltzmann(1e300)),
        fq.QLearning(explore=fq.Boltzmann(1e-300), q0=1e30),
        fq.QLearning(fq.Exponential(1, 1e-300, 50)),
        fq.QLearning(fq.Exponential(1e-300, 1, 50)),
    ],
    ids=repr,
)
def test_extreme_settings_in_float32(agent):
    result = train(agent=agent, steps=300, dtype="float32")
    np.testing.assert_array_equal(np.isfinite(result.q[0]), MDP.allowed)


def test_values_that_overflow_harm_no_other_agent():
    """Such an agent takes forbidden actions, for ever, and its list of traces must not outgrow its room."""
    mdp = fq.MDP.deterministic([[1, 0, 0], [0, 1, 1]], [1, 1], gamma=1, allowed=np.array([[True, True, False]] * 2))
    agent = fq.Sarsa(1, trace=1, q0=np.array([[3e38, -3e38, 0], [-3e38, 3e38, 0]]))
    together, alone = (train(mdp, agent, seeds=seeds, steps=5000, dtype="float32") for seeds in (40, [39]))
    np.testing.assert_array_equal(together.total_reward[39], alone.total_reward[0])
    assert np.isnan(alone.q).any()
