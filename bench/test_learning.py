"""`train`, `q_update` and `VectorEnv` beside their peers. Both sides of a race must earn the same, within chance."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import fastq as fq
from bench import learners, models
from bench.learners import ALPHA, EPSILON, GAMMA, World, numba_loop

NUMBA = "Numba loop"
MODELS = {
    "lake": lambda: models.gymnasium_model("FrozenLake-v1", map_name="8x8"),
    "costly lake": lambda: model_named("lake")._replace(rewards=model_named("lake").rewards - 0.01),
    "taxi": lambda: models.gymnasium_model("Taxi-v4"),
    "garnet": lambda: models.garnet(100_000, 8, 5),
    "small garnet": lambda: models.garnet(100, 4, 3),
}
HEADLINES = {"lake": (4096, 20_480, 128), "taxi": (4096, 20_480, 32), "garnet": (64, 524_288, 32)}  # and JAX's group
ONE_STEP = {"q": fq.QLearning, "sarsa": fq.Sarsa, "expected": fq.ExpectedSarsa, "double": fq.DoubleQ}
EXPLORING = {
    "uniform": (fq.Uniform(), learners.UNIFORM),
    "greedy": (fq.Greedy(), learners.GREEDY),
    "epsilon": (fq.EpsilonGreedy(EPSILON), learners.EPSILON_GREEDY),
    "commit": (fq.ExploreThenCommit(learners.COMMIT_AT), learners.COMMIT),
    "boltzmann": (fq.Boltzmann(learners.TEMPERATURE), learners.BOLTZMANN),
    "ucb": (fq.UCB(learners.UCB_C), learners.UCB),
}
SCHEDULED = {
    "linear": fq.QLearning(explore=fq.EpsilonGreedy(fq.Linear(1, EPSILON, learners.DECAY_OVER))),
    "exponential": fq.QLearning(explore=fq.EpsilonGreedy(fq.Exponential(1, EPSILON, learners.DECAY_OVER))),
    "visits": fq.QLearning(fq.VisitDecay(learners.DECAY_POWER)),
}
Q_LEARNING = fq.QLearning(ALPHA, explore=fq.EpsilonGreedy(EPSILON))


class Hysteretic(fq.Agent):
    alpha: float = 0.1
    beta: float = 0.01

    def update(self, q, step):
        target = step.reward + step.discount * q.max(step.next_state)
        error = target - q[step.state, step.action]
        q[step.state, step.action] += fq.where(error > 0, self.alpha, self.beta) * error


class IfInTarget(fq.Agent):
    alpha: float = ALPHA

    def update(self, q, step):
        target = step.reward
        if not step.terminated:
            target += self.gamma * q.max(step.next_state)
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])


class IfAroundUpdate(fq.Agent):
    alpha: float = ALPHA

    def update(self, q, step):
        pair = step.state, step.action
        if step.terminated:
            q[pair] += self.alpha * (step.reward - q[pair])
        else:
            q[pair] += self.alpha * (step.reward + self.gamma * q.max(step.next_state) - q[pair])


@cache
def model_named(name):
    return MODELS[name]()


def as_mdp(model, **options):
    start = np.bincount(model.starts, minlength=len(model.next_states)) / len(model.starts)
    options |= {"terminated": model.terminated, "start": start, "time_limit": model.time_limit}
    return fq.MDP.from_successors(*model[:3], gamma=GAMMA, **options)


def training(mdp, agent=Q_LEARNING, **arguments):
    return lambda: fq.train(mdp, agent, **arguments).total_reward


def assert_agree(ours, theirs):
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    chance = 5 * np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs))
    assert abs(ours.mean() - theirs.mean()) <= (chance if len(ours) > 1 else 0.1 * abs(theirs.mean())) + 1e-9


@pytest.fixture
def race_numba(race):
    def run(model, agent, loop, target, *, seeds=4096, steps=4000, rounds=3, **options):
        model = model_named(model) if isinstance(model, str) else model
        mdp, world = as_mdp(model, **options), World.of(model)
        ours, q0 = training(mdp, agent, seeds=seeds, steps=steps), np.where(mdp.allowed, 0, -np.inf)
        assert_agree(*race(ours, lambda: loop(world, q0, seeds, steps)[0], against=NUMBA, target=target, rounds=rounds))

    return run


@pytest.mark.parametrize(("dtype", "target"), [("float32", 3.5), ("float64", 2.5)], ids=["float32", "float64"])
@pytest.mark.parametrize("name", HEADLINES)
def test_headline_jax(race, name, dtype, target):
    pytest.importorskip("jax")
    from bench import jax_learner

    model, (seeds, steps, group) = model_named(name), HEADLINES[name]
    ours, peer = (
        training(as_mdp(model), seeds=seeds, steps=steps, dtype=dtype),
        jax_learner.build(model, seeds, steps, group),
    )
    assert_agree(*race(ours, peer, against="tuned JAX, float32", target=target, rounds=3))


@pytest.mark.parametrize("name", HEADLINES)
def test_headline_numba(race_numba, name):
    seeds, steps, _ = HEADLINES[name]
    race_numba(name, Q_LEARNING, numba_loop(), 5, seeds=seeds, steps=steps // 2)


@pytest.mark.parametrize(("name", "env_id"), [("lake", "FrozenLake8x8-v1"), ("taxi", "Taxi-v4")], ids=["lake", "taxi"])
def test_headline_gymnasium(race, name, env_id):
    model = model_named(name)
    env = pytest.importorskip("gymnasium").make(env_id, max_episode_steps=model.time_limit)
    ours = training(as_mdp(model), seeds=32, steps=5000)
    assert_agree(*race(ours, lambda: learners.gymnasium_loop(env, 32, 5000), against="Gymnasium loop", once=True))


@pytest.mark.parametrize("way", EXPLORING)
@pytest.mark.parametrize("rule", ONE_STEP)
def test_one_step(race_numba, rule, way):
    explore, code = EXPLORING[way]
    race_numba("costly lake", ONE_STEP[rule](explore=explore), numba_loop(rule, code), 5)


@pytest.mark.parametrize("name", ["lake", "taxi"])
@pytest.mark.parametrize("rule", ["q", "sarsa"])
def test_traces(race_numba, rule, name):
    race_numba(name, ONE_STEP[rule](trace=learners.LAMBDA), numba_loop(rule, traces="list"), 3, steps=2000)


def test_traces_against_dense(race_numba):
    race_numba("lake", fq.Sarsa(trace=learners.LAMBDA), numba_loop("sarsa", traces="dense"), 3, steps=1000)


@pytest.mark.parametrize("name", ["lake", "taxi"])
@pytest.mark.parametrize("rule", ["dyna", "dyna+"])
def test_dyna(race_numba, rule, name):
    agent = fq.DynaQ(planning_steps=learners.PLANNING_STEPS, bonus=learners.BONUS if rule == "dyna+" else 0)
    race_numba(name, agent, numba_loop(rule), 3, steps=2000)


def test_model_based(race_numba):
    race_numba("costly lake", fq.ModelBased(), numba_loop("model"), 10, seeds=16, steps=500, rounds=2)


@pytest.mark.parametrize("n", [2, 10, 50, 500])
def test_actions(race_numba, n):
    race_numba(models.garnet(50, n, 3), Q_LEARNING, numba_loop(), 3, seeds=1024, steps=400_000 // (n + 20))


@pytest.mark.parametrize(
    ("rule", "way"), [("double", "epsilon"), ("expected", "epsilon"), ("q", "boltzmann"), ("q", "ucb")]
)
def test_50_actions(race_numba, rule, way):
    explore, code = EXPLORING[way]
    race_numba(models.garnet(50, 50, 3), ONE_STEP[rule](explore=explore), numba_loop(rule, code), 2, seeds=1024)


@pytest.mark.parametrize(("n", "target"), [(1, 0.7), (7, 2), (33, 2), (1000, 2)], ids=["1", "7", "33", "1000"])
def test_seeds(race_numba, n, target):
    race_numba("small garnet", Q_LEARNING, numba_loop(), target, seeds=n, steps=10**7 // max(n, 2))


@pytest.mark.parametrize("n", [1, 2, 20, 200])
def test_successors(race_numba, n):
    race_numba(models.garnet(1000, 4, n), Q_LEARNING, numba_loop(), 2, seeds=1024, steps=10_000)


def test_dense_model(race):
    (T, R), seeds, steps = models.dense(300, 6), 1024, 10_000
    world, loop = World.of(models.continuing(np.broadcast_to(np.arange(300), T.shape), T, R)), numba_loop()
    ours = training(fq.MDP(T, R, gamma=GAMMA), seeds=seeds, steps=steps)
    assert_agree(*race(ours, lambda: loop(world, 0 * R, seeds, steps)[0], against=NUMBA, target=2, rounds=3))


def test_masks(race_numba):
    allowed = (np.random.default_rng(0).random((100, 6)) < 0.6) | (np.arange(6) == 3)
    race_numba(models.garnet(100, 6, 3), Q_LEARNING, numba_loop(masked=True), 2, allowed=allowed)


def test_noise(race_numba):
    race_numba("small garnet", Q_LEARNING, numba_loop(noisy=True), 2, reward_std=1.0)


@pytest.mark.parametrize("kind", SCHEDULED)
def test_schedule(race_numba, kind):
    race_numba("small garnet", SCHEDULED[kind], numba_loop(schedule=kind), 2)


@pytest.mark.parametrize("curve", ["q_error", "policy_value", "regret", "optimal_action", "visits"])
def test_curve(race, curve):
    """The peer is handed the exact solution, which fastq must find for itself."""
    model, key = model_named("small garnet"), fq.Visits(0, 0) if curve == "visits" else curve
    mdp, world, loop, seeds, steps = as_mdp(model), World.of(model), numba_loop(curve=curve), 256, 50_000
    best_q, gain = np.array(fq.solve(mdp, tol=1e-10).q), fq.solve_average(mdp).gain
    ours, theirs = race(
        lambda: fq.train(mdp, Q_LEARNING, seeds=seeds, steps=steps, record=[key]).curves[key].values[:, -1],
        lambda: loop(world, 0 * best_q, seeds, steps, best_q)[1][:, -1],
        against=NUMBA,
        target=2,
        rounds=3,
    )
    as_peer = {"regret": steps * gain - ours, "optimal_action": ours * steps / learners.POINTS}
    assert_agree(as_peer.get(curve, ours), theirs)


def test_own_agent(race):
    mdp, size = as_mdp(model_named("lake")), {"seeds": 4096, "steps": 20_000}
    ours = training(mdp, Hysteretic(ALPHA, ALPHA), **size)
    assert_agree(*race(ours, training(mdp, **size), against="QLearning", target=1 / 1.1))


@pytest.mark.parametrize("name", ["lake", "taxi"])
@pytest.mark.parametrize("kind", [IfInTarget, IfAroundUpdate])
def test_if(race, kind, name):
    mdp, size = as_mdp(model_named(name)), {"seeds": 4096, "steps": 20_000}
    ours, peer = training(mdp, kind(), **size), training(mdp, **size)
    np.testing.assert_array_equal(*race(ours, peer, against="QLearning", target=1 / 1.25))


def test_sweep_of_own_agent(race):
    mdp, alphas = as_mdp(model_named("lake")), np.linspace(0.01, 1, 100)

    def sweeping(kind):
        return lambda: fq.sweep(mdp, fq.grid(kind, alpha=alphas), seeds=40, steps=10_000)[-1].total_reward

    ours, peer = sweeping(IfInTarget), sweeping(fq.QLearning)
    np.testing.assert_array_equal(*race(ours, peer, against="the sweep of QLearning", target=1 / 1.25))


@pytest.mark.parametrize(("name", "episodes"), [("lake", 500), ("taxi", 300)], ids=["lake", "taxi"])
def test_by_episodes(race, name, episodes):
    mdp = as_mdp(model_named(name))
    steps = round(fq.train(mdp, Q_LEARNING, seeds=4096, episodes=episodes).steps.mean())
    ours, peer = training(mdp, seeds=4096, episodes=episodes), training(mdp, seeds=4096, steps=steps)
    ours, theirs = race(ours, peer, against="the same steps, by steps=", target=1 / 1.5)
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.2)


def test_recording_values(race):
    mdp, size = fq.MDP.from_gymnasium("FrozenLake8x8-v1", gamma=GAMMA), {"seeds": 4096, "steps": 10**6}
    ours, peer = training(mdp, record=["policy_value", "q_error"], **size), training(mdp, **size)
    training(mdp, seeds=4096, steps=10)()
    np.testing.assert_array_equal(*race(ours, peer, against="no record=", target=0.5, rounds=1, once=True))


@pytest.mark.parametrize(("length", "calls"), [((), 500), ((1000,), 2)], ids=["1 step", "1000 steps"])
def test_q_update(race, length, calls):
    rng, shape = np.random.default_rng(0), (calls, 4096, *length)
    states, actions, next_states = (rng.integers(0, n, shape) for n in (64, 4, 64))
    batches = list(zip(states, actions, rng.random(shape), next_states, rng.random(shape) < 0.02, strict=True))
    as_rows = [[column.reshape(4096, -1) for column in batch] for batch in batches]
    our_q, their_q = np.zeros((2, 4096, 64, 4))
    race(
        lambda: [fq.q_update(our_q, *batch, alpha=ALPHA, gamma=GAMMA) for batch in batches],
        lambda: [learners.numba_update(their_q, *batch) for batch in as_rows],
        against=NUMBA,
        target=1,
    )
    np.testing.assert_allclose(our_q, their_q, rtol=1e-12)


def test_vector_env(race):
    actions = np.random.default_rng(0).integers(0, 4, (50, 4096))
    theirs = pytest.importorskip("gymnasium").make_vec("FrozenLake-v1", 4096)
    ours = fq.VectorEnv(fq.MDP.from_gymnasium("FrozenLake-v1", gamma=GAMMA), 4096)
    for env in ours, theirs:
        env.reset(seed=0)

    def stepping(env):
        return lambda: [env.step(row)[2] for row in actions]

    ends = race(stepping(ours), stepping(theirs), against="gymnasium.make_vec", target=300, once=True)
    assert np.mean(ends[0]) == pytest.approx(np.mean(ends[1]), rel=0.1)


@pytest.mark.parametrize(
    ("model", "run", "gigabytes"),
    [
        ("garnet(10**6, 4, 3)", "fq.QLearning(), seeds=1000, steps=1000, keep_q=False", 4),
        ("garnet(100_000, 4, 3)", "fq.ModelBased(), seeds=4, steps=200", 1),  # a dense estimate is 320 GB an agent
    ],
    ids=["a million states", "model-based"],
)
def test_peak_memory(model, run, gigabytes):
    code = f"import fastq as fq; fq.train(fq.envs.{model}, {run}); print(open('/proc/self/status').read())"
    status = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    print(f"peak memory {peak:.2f} GB")
    assert peak < gigabytes
