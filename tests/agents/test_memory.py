"""What an agent declares: tables, scalars, components and settings, and how they are kept, saved and shared out."""

import dataclasses
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.agents.plain import assert_as_in_python
from tests.agents.reference import assert_same_run, random_model, steps_of

MDP = random_model()
MASKED = random_model(masked=True)


class Recent(fq.Component):
    """The last few numbers that it was given."""

    count = fq.Scalar(dtype=int)

    def __init__(self, size, when=None):
        self.when = when
        self.items = fq.Table(shape=size)

    def push(self, x):
        self.items[self.count % len(self.items)] = x
        self.count += 1

    def total(self):
        return self.items.sum()


class Hoarder(fq.Agent):
    depth: int = 3
    start: float = 0.5

    by_pair = fq.Table(2.0)
    v = fq.Table("start", shape="S")
    by_action = fq.Table(-1.0, shape="A")
    moves = fq.Table(shape=("S", "A", "S"), dtype=int)
    by_time = fq.Table(shape=("H", "S", 2))
    ring = fq.Table(7, shape="2*depth+1", dtype=np.int32)
    gain = fq.Scalar(1.0)
    large = fq.Scalar(2**60 + 1, dtype=int)
    precise = fq.Scalar(dtype=np.float64)
    _hidden = fq.Scalar()
    recent = Recent("depth")

    def update(self, q, step):
        self.recent.push(step.reward)
        self._hidden += 1
        self.by_pair[step.state, step.action] += self.recent.total()
        self.v[step.state] += 0.1 * (step.reward + step.discount * self.v[step.next_state] - self.v[step.state])
        self.by_action[step.action] *= 0.99
        self.moves[step.state][step.action, step.next_state] += 2**53 + 1
        self.by_time[step.h, step.state, -1] += self._hidden
        self.ring[step.t % (2 * self.depth + 1)] = step.next_state
        self.gain += 0.1 * (step.reward - self.gain)
        self.large += step.action
        self.precise += step.reward


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
def test_memory_of_every_shape_and_type(dtype, tolerance):
    result = fq.train(MDP, Hoarder(depth=4), seeds=4, steps=150, dtype=dtype)
    assert {name: (x.shape[1:], x.dtype.name) for name, x in result.tables.items()} == {
        "by_pair": ((6, 3), dtype),
        "v": ((6,), dtype),
        "by_action": ((3,), dtype),
        "moves": ((6, 3, 6), "int64"),
        "by_time": ((12, 6, 2), dtype),
        "ring": ((9,), "int32"),
        "gain": ((), dtype),
        "large": ((), "int64"),
        "precise": ((), "float64"),
    }
    assert not any(x.flags.writeable for x in result.tables.values())
    assert_as_in_python(result, tolerance)


def test_a_sweep_may_vary_a_size_and_a_fill():
    agents = [Hoarder(depth=depth, start=start) for depth in (4, 2) for start in (0.0, -3.0)]
    for result in fq.sweep(MDP, agents, seeds=3, steps=40):
        assert_as_in_python(result)


def test_a_fill_by_setting_leaves_terminal_states_at_zero():
    class Filled(fq.Agent):
        start: float = 0.5
        by_setting = fq.Table("start", shape="S")
        by_number = fq.Table(0.5, shape="S")
        from_q0 = fq.Table(None)
        scalar = fq.Scalar("start")

        def update(self, q, step):
            pass

    tables = fq.train(fq.envs.random_walk(2), Filled(q0=3.0), steps=1).tables
    assert tables["by_setting"].tolist() == [[0, 0.5, 0.5, 0]]
    assert tables["by_number"].tolist() == [[0.5] * 4]
    assert tables["from_q0"][0, :, 0].tolist() == [0, 3, 3, 0]
    assert tables["scalar"].tolist() == [0.5]


def agent_with(**members):
    return type("Mine", (fq.Agent,), {"update": lambda self, q, step: None} | members)()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: fq.Table(shape=()), "fq.Scalar"),
        (lambda: fq.Table(shape=("S", 0)), "an axis of shape"),
        (lambda: fq.Table(shape=2.5), "an axis of shape"),
        (lambda: fq.Table(shape=("S", "heads")), "'heads'"),
        (lambda: fq.Table(shape="gamma"), "'gamma'"),
        (lambda: fq.Table("missing"), "no setting"),
        (lambda: fq.Table(0.5, dtype=int), "fill"),
        (lambda: fq.Table(np.nan), "fill"),
        (lambda: fq.Table(None, shape="S"), "q0"),
        (lambda: fq.Table(dtype=complex), "dtype"),
        (lambda: fq.Scalar(2**31, dtype=np.int32), "fill"),
        (lambda: fq.Traces(when="missing"), "no setting"),
        (lambda: fq.Traces(of="missing"), "no table"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fq.train(MDP, agent_with(x=declare()), steps=1)


@pytest.mark.parametrize(("shape", "seeds"), [(("S", 10**6, 10**6), 1), (("S", 10**8), 10**4), ((2**40, 2**40), 1)])
def test_memory_that_cannot_fit_is_refused_before_the_run(shape, seeds):
    with pytest.raises((MemoryError, ValueError), match=r"entries|memory"):
        fq.train(MDP, agent_with(x=fq.Table(shape=shape)), seeds=seeds, steps=1)


class TDLambda(fq.Agent):
    alpha: float = 0.05
    trace: float = fq.setting(0.8, low=0, high=1, off=0)

    v = fq.Table(0.25, shape="S")
    traces = fq.Traces(of="v", shape="S", when="trace")

    def update(self, q, step):
        error = step.reward + step.discount * self.v[step.next_state] - self.v[step.state]
        if self.traces:
            self.traces.decay(0 if step.first else self.gamma * self.trace)
            self.traces.add(step.state, self.alpha * error)
        else:
            self.v[step.state] += self.alpha * error


class AccumulatingTD(TDLambda):
    traces = fq.Traces(of="v", shape="S", when="trace", accumulating=True)


@pytest.mark.parametrize("agent", [TDLambda(), AccumulatingTD(), AccumulatingTD(trace=0)], ids=repr)
def test_traces_of_a_table_by_state(agent):
    result = fq.train(MDP.replace(time_limit=100), agent, seeds=4, steps=2000)
    v = np.full(6, 0.25)
    traces = np.zeros(6)
    for state, _, reward, next_state, terminated, truncated in steps_of(result.trajectory(3)):
        traces[state] = 1 + traces[state] * isinstance(agent, AccumulatingTD)
        v += agent.alpha * (reward + (not terminated) * 0.9 * v[next_state] - v[state]) * traces
        traces *= 0 if terminated or truncated else 0.9 * agent.trace
    assert_allclose(result.tables["v"][3], v, atol=1e-8)


def test_a_setting_keeps_to_its_limits():
    class Limited(fq.Agent):
        rate: float = fq.setting(0.5, low=0, high=1)
        size: int = fq.setting(2, low=1)
        kind: str = fq.setting("a", choices=("a", "b"))
        still: float = fq.setting(1.0, fixed=True)

    class Child(Limited):
        rate = 0.25

    assert Child(size=3).settings().items() >= {"rate": 0.25, "size": 3, "kind": "a"}.items()
    assert dataclasses.replace(Child(), kind="b") == Child(kind="b")
    ramp = fq.Linear(0.5, 2.0, over=10)
    for name, value in [("rate", 1.5), ("rate", ramp), ("size", 0), ("size", 1.5), ("kind", "c"), ("still", ramp)]:
        with pytest.raises((TypeError, ValueError), match=name):
            Child(**{name: value})
    with pytest.raises(AttributeError, match="replace"):
        Child().rate = 0.1


class Everything(fq.Agent):
    """Every kind of memory, method and draw."""

    alpha: float = 0.1
    atoms: int = 20

    v = fq.Table(shape="S")
    spread = fq.Table(shape=("S", "atoms"))
    counts = fq.Table(dtype=int)
    gain = fq.Scalar()
    lean = fq.Scalar(dtype=int)
    recent = Recent(5)
    traces = fq.Traces(of="v", shape="S")

    def begin_episode(self, q, now):
        self.lean = now.rng.integers(q.n_actions)

    def policy(self, q, state):
        return fq.softmax(q[state] + self.gain)

    def act(self, q, now):
        if now.rng.bernoulli(0.5):
            return now.explore(q[now.state] + fq.one_hot(self.lean, q.n_actions))
        return now.rng.choice(q.n_actions, p=self.policy(q, now.state))

    def update(self, q, step):
        error = step.reward + step.discount * self.v[step.next_state] - self.v[step.state]
        self.traces.decay(0 if step.first else 0.7)
        self.traces.add(step.state, self.alpha * error)
        self.recent.push(step.rng.normal(error))
        self.spread[step.state] += fq.one_hot(step.t % self.atoms, self.atoms) * self.recent.total()
        self.counts[step.state, step.action] += 1
        step.log("error", abs(error))

    def end_episode(self, q, episode):
        for i in range(episode.length):
            self.gain += self.alpha * (episode.rewards[i] - self.gain)
            q[episode.states[i], episode.actions[i]] += self.alpha * self.spread[episode.states[i + 1]].max()


RUN = {"seeds": 7, "steps": 300, "points": 6}


@pytest.fixture(scope="module")
def whole():
    return fq.train(MASKED, Everything(), **RUN)


def assert_same_memory(a, b, rows=slice(None)):
    assert_same_run(a, b, rows)
    assert_array_equal(a.probabilities, b.probabilities[rows])
    assert a.tables.keys() == b.tables.keys()
    for name, table in a.tables.items():
        assert_array_equal(table, b.tables[name][rows], name)


def test_a_seed_is_the_same_alone(whole):
    assert not whole.diverged.any()
    assert_same_memory(fq.train(MASKED, Everything(), **RUN | {"seeds": [5]}), whole, slice(5, 6))


def test_it_saves_and_resumes(whole, tmp_path):
    fq.train(MASKED, Everything(), seeds=7, steps=100, points=2).save(tmp_path / "run.npz")
    assert_same_memory(fq.load(tmp_path / "run.npz").resume(steps=200), whole)


def test_it_replays(whole):
    run = whole.trajectory(6)
    counts = np.zeros((6, 3), int)
    np.add.at(counts, (run.states, run.actions), 1)
    assert_array_equal(whole.tables["counts"][6], counts)


def test_it_sweeps(whole):
    study = fq.sweep(MASKED, [Everything(alpha=0.3), Everything()], **RUN)
    assert_same_memory(study[1], whole)


def test_it_runs_on_other_processes(whole):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_memory(fq.train(MASKED, Everything(), **RUN, executor=pool), whole)


def test_it_loads_and_saves_again_without_its_class(whole, tmp_path):
    whole.save(tmp_path / "run.npz")
    code = """if True:
        import sys, numpy, fastq, pytest
        run = fastq.load(sys.argv[1] + "/run.npz")
        run.save(sys.argv[1] + "/again.npz")
        numpy.savez(sys.argv[1] + "/read.npz", q=run.q, chances=run.probabilities, policy=run.policy, **run.tables)
        with pytest.raises(ValueError, match="define or import"):
            run.resume(steps=1)
    """
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    expected = {"q": whole.q, "chances": whole.probabilities, "policy": whole.policy} | whole.tables
    with np.load(tmp_path / "read.npz") as read:
        np.testing.assert_equal(dict(read), expected)
    assert_same_memory(fq.load(tmp_path / "again.npz").resume(steps=50), whole.resume(steps=50))


def test_it_is_the_same_without_compiling(whole, tmp_path):
    code = """if True:
        import sys, fastq
        from tests.agents.test_memory import MASKED, RUN, Everything
        fastq.train(MASKED, Everything(), **RUN | {"seeds": [5]}).save(sys.argv[1])
    """
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", code, tmp_path / "run.npz"], check=True, env=environment)
    assert_same_memory(fq.load(tmp_path / "run.npz"), whole, slice(5, 6))
