"""Learning in a world that is written as a step."""

import dataclasses
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from numpy.typing import ArrayLike
from scipy.stats import binom

import fastq as fq
from fastq.compiler.streams import Stream, seed_streams
from fastq.simulate.sampled_world import identity_of
from tests.results.common import CHILD_ENV, assert_same_bits

RUN = {"seeds": 2, "steps": 300, "threads": 1}


class Queue(fq.World):
    """Serving costs, and is forbidden while nobody waits."""

    states = (6, 2)
    actions = (2, 2)
    gamma = 0.9
    time_limit = 20
    arrival: float = 0.6
    fault: float = 0.0

    def reset(self, rng):
        return rng.integers(3), 0

    def allowed(self, state, action):
        return state[0] > 0 or action[0] == 0 if self.fault != 4 else state[0] < 2

    def step(self, state, action, rng):
        waiting, _ = state
        serves, hurries = action
        waiting -= serves and rng.choice(2, p=(0.5 - 0.25 * hurries, 0.5 + 0.25 * hurries - (self.fault == 3)))
        waiting += rng.bernoulli(self.arrival)
        if waiting == 6 and self.fault != 1:
            return None, -10.0, True
        return (waiting, hurries), math.nan if self.fault == 2 else -waiting - 0.5 * hurries, False


class Ball(fq.World):
    """Its height starts as a whole number, and becomes a real."""

    states = 8
    actions = 2
    gamma = 0.9
    peeks: float = 0.0

    def reset(self, rng):
        return 1, (0, False)

    def step(self, state, action, rng):
        height, (bounces, _) = state
        height += rng.normal(0.4 * action - 0.2, 0.5)
        return (abs(height), (bounces + (height < 0), height < 0)), height, bounces == 3 or height > 4

    def observe(self, state):
        return fq.bin(state[0], 0, 4, 8)

    def allowed(self, state, action):
        return action == 0 or (state[1][1] if self.peeks else state[0] < 3)


def by_plain_python(world, seed, actions):
    """The states and rewards of these actions, on the random numbers of a seed."""
    words = seed_streams(np.array([seed])).ravel()
    starts, outcomes = (fq.Rng(Stream(words, 0, name), np.dtype(float)) for name in ("start", "outcome"))
    state = None
    for action in actions:
        with np.errstate(all="ignore"):
            if state is None:
                state, age = world.reset(starts), 0
            after, reward, terminated = world.step(state, action, outcomes)
        yield state, reward
        age += 1
        state = None if terminated or age == world.time_limit else after


@given(arrival=st.floats(0.1, 1), seed=st.integers(0, 2**40))
def test_a_run_is_what_plain_python_gives(arrival, seed):
    world = Queue(arrival)
    steps = fq.train(world, fq.QLearning(), seeds=[seed], steps=60).trajectory(0)
    states, rewards = zip(*by_plain_python(world, seed, [divmod(int(x), 2) for x in steps.actions]), strict=True)
    assert list(map(world.index, states)) == steps.states.tolist() and list(rewards) == steps.rewards.tolist()


def test_a_hidden_state_is_what_plain_python_gives_and_the_agent_sees_its_cell():
    steps = fq.train(Ball(), fq.QLearning(), **RUN).trajectory(1)
    states, rewards = zip(*by_plain_python(Ball(), 1, steps.actions.tolist()), strict=True)
    assert [[height, *rest] for height, rest in states] == steps.states.tolist()
    assert list(rewards) == steps.rewards.tolist() and steps.terminated.sum() > 3
    assert_array_equal(steps.observations, np.minimum(steps.states[:, 0] // 0.5, 7))
    assert not steps.actions[steps.states[:, 0] >= 3].any()


def test_the_agent_learns_from_those_steps_and_knows_every_forbidden_action():
    result = fq.train(Queue(), fq.QLearning(0.5), record=[fq.Visits((1, 0), (1, 1))], **RUN)
    steps = result.trajectory(0)
    start = np.zeros((12, 4))
    start[:2, 2:] = -np.inf
    q = start.copy()
    for state, action, reward, after, terminated in zip(*steps[:5], strict=True):
        q[state, action] += 0.5 * (reward + (0 if terminated else 0.9 * q[after].max()) - q[state, action])
    np.testing.assert_allclose(result.q[0], q, rtol=1e-12)
    assert (
        result.curves[fq.Visits((1, 0), (1, 1))].values[0].sum() == ((steps.states == 2) & (steps.actions == 3)).sum()
    )


def test_a_world_keeps_its_own_lists_and_what_it_has_worked_out():
    count = iter(range(1, 9))

    class Grid(fq.World):
        states = 1
        actions = 2
        gamma = 0.5
        moves: np.ndarray = np.array([[0, 1], [2, 3]])
        prizes: list = [0.0]  # noqa: RUF012

        def __post_init__(self):
            self.luck = float(next(count))

        def reset(self, rng):
            return 0

        def step(self, state, action, rng):
            across, down = self.moves[action]
            return 0, self.prizes[0] + self.luck * (down - across), False

    prizes = [10.0]
    worlds = [Grid(), Grid(), Grid(prizes=prizes)]
    prizes[0] = 20.0
    assert fq.train(worlds, fq.QLearning(), seeds=3, steps=1).total_reward.tolist() == [1, 2, 13]
    assert len(set(worlds)) == 3
    with pytest.raises(AttributeError, match=r"world.replace\(luck="):
        worlds[0].luck = 5


def test_a_list_gives_each_seed_its_own_world():
    class Arms(fq.World):
        states = 1
        actions = 2
        gamma = 0.0
        means: ArrayLike = (0, 0)
        bonus: int = 0

        def reset(self, rng):
            return 0

        def step(self, state, action, rng):
            return 0, self.means[action] + self.bonus + self.scale, False

        @cached_property
        def scale(self):
            return float(binom.mean(self.bonus, 0.5))

    worlds = [Arms([1.0, 2.0], 2), Arms([30.0, 40.0], 4)]
    result = fq.train(worlds, fq.QLearning(1.0, explore=fq.Uniform()), **RUN)
    assert result.q[:, 0].tolist() == [[4, 5], [36, 46]] and result.mdp == worlds
    with pytest.raises(ValueError, match="differ in means"):
        fq.train([Arms([1, 2]), Arms([1, 2, 3])], fq.QLearning(), **RUN)


@pytest.mark.parametrize("world", [Queue(), Ball()], ids=repr)
def test_lanes_pauses_files_checkpoints_and_executors_change_no_bit(world, tmp_path):
    agents = [fq.QLearning(0.1), fq.QLearning(0.5)]
    whole = fq.sweep(world, agents, points=6, **RUN)
    half = fq.train(world, agents[1], points=3, **RUN | {"steps": 150})
    half.save(tmp_path / "half.npz")
    for earlier in half, fq.load(tmp_path / "half.npz"), pickle.loads(pickle.dumps(half)):
        assert_same_bits(earlier.resume(150, threads=1), whole[1])
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            assert_same_bits(fq.sweep(world, agents, points=6, checkpoint=tmp_path, executor=pool, **RUN), whole)
    with pytest.raises(ValueError, match="differs in its model"):
        fq.sweep(world.replace(gamma=0.5), agents, points=6, checkpoint=tmp_path, **RUN)


def test_a_saved_run_opens_without_the_class_of_its_world(tmp_path):
    result = fq.train(Queue(), fq.QLearning(), **RUN)
    result.save(tmp_path / "run.npz")
    code = "import fastq; x = fastq.load('run.npz'); x.save('again.npz'); print(x.mdp, x.q.max()); x.resume(1)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=CHILD_ENV, capture_output=True, text=True)
    assert done.stdout == f"{Queue()} {result.q.max()}\n" and "define or import Queue" in done.stderr
    assert_same_bits(fq.load(tmp_path / "again.npz").resume(5), result.resume(5))


def test_an_edit_is_never_served_old_code_nor_resumes_an_old_file(tmp_path):
    prizes = {"step": [1.0]}

    class Edited(fq.World):
        states = 1
        actions = 1
        gamma = 0.5

        def reset(self, rng):
            return 0

        def step(self, state, action, rng):
            return 0, prizes["step"][0], False

    fq.train(Edited(), fq.QLearning(), steps=3).save(tmp_path / "run.npz")
    prizes["step"][0] = 2.0
    assert fq.train(Edited(), fq.QLearning(), steps=3).total_reward == 6
    with pytest.raises(ValueError, match="the rule of Edited is not the one"):
        fq.load(tmp_path / "run.npz").resume(1)


def test_a_changed_constant_of_a_built_in_world_is_noticed(monkeypatch):
    before = identity_of([fq.envs.CartPole()], np.dtype(float))
    monkeypatch.setattr(fq.envs.worlds, "TICK", 0.1)
    assert identity_of([fq.envs.CartPole()], np.dtype(float)) != before


def test_worlds_may_differ_in_what_their_methods_do_not_read_and_a_file_holds_a_dict(tmp_path):
    class Tagged(Queue):
        tags: dict = {}  # noqa: RUF012

    worlds = [Tagged(tags={(0, 1): 2.0}), Tagged(tags={"a": [1]})]
    result = fq.train(worlds, fq.QLearning(), **RUN)
    result.save(tmp_path / "run.npz")
    assert fq.load(tmp_path / "run.npz").resume(1).mdp == worlds


def test_a_float_setting_needs_no_compiling():
    from fastq.compiler.kernels import CPU

    fq.train(Queue(0.3), fq.QLearning(), **RUN)
    known = set(CPU._kernels)
    fq.train(Queue(0.35, gamma=0.5, time_limit=7), fq.QLearning(), **RUN)
    assert set(CPU._kernels) == known


@pytest.mark.parametrize(
    ("world", "line", "reason"),
    [
        (Queue(1, fault=1), "return (waiting,", r"\(6, .\), which is outside .*\nin the state \(5, .\), with the a"),
        (Queue(fault=2), "return (waiting,", r"the reward nan.*\nin the state \(., 0\), with the action"),
        (Queue(fault=3), "rng.choice", r"of rng.choice .*\nin the state \(., .\), with the action \(1, .\)"),
        (Queue(fault=4), "def allowed", r"no action is allowed\nin the state \(2, .\)"),
        (Ball(peeks=1), "def allowed", r"look the same allow different actions.*\nin the state \(.*, \(., .\)\)"),
    ],
)  # fmt: skip
def test_a_fault_names_the_line_the_state_and_the_action(world, line, reason):
    with pytest.raises(fq.RuleError, match=reason) as caught:
        fq.train(world, fq.QLearning(explore=fq.EpsilonGreedy(1.0)), **RUN)
    first, source = str(caught.value).splitlines()[:2]
    assert type(world).__name__ in first and __file__ in first and line in source


@pytest.mark.parametrize(
    ("returned", "reason"),
    [
        (lambda: (0, 0), "three things"),
        (lambda: ((0, 0.5), 0, False), "whole numbers"),
        (lambda: (0, 0, False), "a tuple of 2 whole numbers"),
        (lambda: ((0, 0), (1, 2), False), "must be a number"),
        (lambda: ((0, 0), False, 0.5), "must be a truth"),
    ],
)
def test_a_step_of_the_wrong_form_is_refused_before_any_kernel_runs(returned, reason):
    class Wrong(Queue):
        def step(self, state, action, rng):
            return returned()

    with pytest.raises(fq.RuleError, match=reason):
        fq.train(Wrong(), fq.QLearning(), **RUN)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"states": (3, 0)}, "each count in states"),
        ({"states": (2**32, 2**32)}, "2⁶³ cells"),
        ({"actions": 2**25}, "at most 16,777,216 actions"),
        ({"gamma": None}, "needs a discount"),
        ({"time_limit": 0}, "time_limit must be"),
        ({"step": fq.World.step}, "needs a method step"),
        ({"__init__": lambda self: None}, "cannot have an __init__"),
        ({"__post_init__": lambda self: None, "gamma": 7}, "gamma must be"),
        ({"__eq__": lambda self, other: True}, "leave out @dataclass"),
        ({"arrival": fq.Linear(0, 1, 5)}, "cannot follow a schedule"),
        ({"step": lambda self, state, action: 0}, r"step\(self, state, action, rng\)"),
        ({"turn": lambda self, state: 0}, "needs `players`"),
    ],
)
def test_a_class_that_is_no_world_is_refused(attributes, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        type("Odd", (Queue,), attributes)()


def test_a_hidden_state_must_be_made_of_tuples():
    with pytest.raises(fq.RuleError, match="nest of tuples"):
        fq.train(type("Listed", (Ball,), {"reset": lambda self, rng: [1, (0, False)]})(), fq.QLearning(), **RUN)


@pytest.mark.filterwarnings("error")
def test_a_step_can_be_tried_by_hand():
    rng = fq.Rng.seeded(0)
    arrivals = [Queue().step((0, 0), (0, 0), rng)[0][0] for _ in range(1000)]
    assert np.mean(arrivals) == pytest.approx(0.6, abs=0.05)


def test_a_keyword_that_is_no_setting_gets_advice():
    with pytest.raises(TypeError, match="annotate it, as in `size: int"):
        type("Bare", (Queue,), {"size": 3})(size=4)
    with pytest.raises(TypeError, match=r"write explore=fq\.EpsilonGreedy"):
        fq.QLearning(epsilon=0.1)


def test_properties_follow_the_settings_unless_the_constructor_overrides_them():
    class Sized(Queue):
        size: int = 4
        states = property(lambda self: (self.size, 2))
        time_limit = property(lambda self: 3 * self.size)

    assert (Sized().n_states, Sized().time_limit, Sized().replace(size=5).time_limit) == (8, 12, 15)
    assert Sized(time_limit=None).time_limit is None and Sized(time_limit=2).replace(size=5).time_limit == 2
    assert Sized().state(5) == (2, 1) and Sized().index((2, 1)) == 5
    with pytest.raises(ValueError, match="outside the box"):
        Sized().index((4, 0))


@pytest.mark.parametrize("replace", [dataclasses.replace, fq.World.replace])
def test_a_copy_works_out_afresh_what_came_from_a_property(replace):
    class Patient(Queue):
        horizon: int = 2
        gamma = property(lambda self: 1 - 1 / self.horizon)

    class Child(Patient):
        pass

    for cls in Patient, Child:
        assert replace(cls(), horizon=4).gamma == 0.75
        assert replace(cls(), horizon=4, gamma=0.5).gamma == 0.5
        assert replace(cls(gamma=0.5), horizon=4).gamma == 0.5
        assert cls().settings()["gamma"] == 0.5 and "gamma=0.5" in repr(cls())


@given(st.integers(-60, 160), st.integers(1, 99), st.integers(1, 12))
def test_bin_is_exact_on_whole_numbers(x, span, bins):
    assert fq.bin(x, 0, span, bins) == min(max(x * bins // span, 0), bins - 1)


def test_a_vector_env_takes_the_same_steps():
    steps = fq.train(Queue(), fq.QLearning(), **RUN).trajectory(1)
    env = fq.VectorEnv(Queue(), 1)
    seen, info = env.reset(seed=1)
    for state, action, reward, _, terminated, truncated, _ in zip(*steps, strict=True):
        assert seen == state and info["action_mask"].tolist() == [[1, 1, state > 1, state > 1]]
        seen, *outcome, info = env.step([action])
        assert outcome == [reward, terminated, truncated]
        if terminated or truncated:
            seen, *_, info = env.step([0])
