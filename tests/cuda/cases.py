"""Runs that between them use every agent, way of exploring and feature, and the checks that a device must pass."""

import math

import numpy as np

import fastq as fq
from tests.agents.test_memory import Everything
from tests.simulate.test_games import Nim
from tests.simulate.test_worlds import Ball, Queue

POTENTIAL = np.linspace(0, 1, 12)


class Hysteretic(fq.Agent):
    alpha: float = 0.5
    beta: float = 0.1
    errors = fq.Table(0.0)

    def update(self, q, step):
        error = step.reward + step.discount * q.max(step.next_state) - q[step.state, step.action]
        q[step.state, step.action] += fq.where(error > 0, self.alpha, self.beta) * error
        self.errors[step.state, step.action] += abs(error) / fq.sqrt(step.visits) + step.t % 3 + error // 2


class Branching(fq.Agent):
    def update(self, q, step):
        target = step.reward + POTENTIAL[step.next_state] + step.discount * q.max(step.next_state)
        while step.random() < 0.5:
            if target > q[step.state, step.action]:
                q[step.state, step.action] += 0.25 * math.sqrt(target - q[step.state, step.action])


def models():
    garnet, rng = fq.envs.garnet(12, 3, 3, gamma=0.7), np.random.default_rng(0)
    masked = garnet.replace(allowed=(rng.random((12, 3)) < 0.7) | [True, False, False], terminal=[5], time_limit=7)
    return {
        "garnet": garnet,
        "masked": masked,
        "noisy": garnet.replace(reward_std=0.5, observations=rng.dirichlet(np.ones(4), 12), time_limit=9),
        "wide": fq.envs.garnet(2, 21, 2).replace(allowed=rng.random((2, 21)) < 0.7),
        "world": Queue(),
        "hidden": Ball(),
        "game": fq.envs.logit_pricing(prices=9, memory=0),
        "turns": Nim(),
        "grid": fq.envs.grid_2x3(),
        "lake": fq.envs.frozen_lake(4, gamma=0.6),
        "several": [fq.envs.garnet(12, 3, k) for k in (1, 2, 4)],
        "dense": fq.MDP(rng.dirichlet(np.ones(9), (9, 2)), rng.random((9, 2)), gamma=0.5, terminal=[3]),
    }


CURVES = ["q_error", "policy_value", "regret", "optimal_action", fq.Visits(1, 0)]
LEARNING = {
    "q": ("lake", fq.QLearning(q0=1), {}),
    "float32": ("garnet", fq.QLearning(fq.VisitDecay(0.7)), {"dtype": "float32"}),
    "curves": ("masked", fq.QLearning(explore=fq.Uniform()), {"record": CURVES}),
    "episodes": ("grid", fq.Sarsa(explore=fq.EpsilonGreedy(fq.Linear(1, 0.1, 3, per="episode"))), {"episodes": 5}),
    "expected": ("noisy", fq.ExpectedSarsa(explore=fq.Boltzmann(fq.Exponential(2, 0.1, 30))), {}),
    "double": ("masked", fq.DoubleQ(explore=fq.UCB(1.5)), {}),
    "commit": ("several", fq.QLearning(explore=fq.ExploreThenCommit(25)), {}),
    "wide": ("wide", fq.QLearning(explore=fq.Greedy()), {}),
    "wide double": ("wide", fq.DoubleQ(explore=fq.UCB(0.5)), {}),
    "wide soft": ("wide", fq.Sarsa(trace=0.5, explore=fq.Boltzmann(0.2)), {"dtype": "float32"}),
    "traces": ("masked", fq.QLearning(trace=0.8), {}),
    "dyna": ("lake", fq.DynaQ(planning_steps=3, bonus=0.01), {}),
    "model": ("grid", fq.ModelBased(replan_every=10, gamma=0.5), {}),
    "own": ("garnet", Hysteretic(), {}),
    "branching": ("garnet", Branching(), {}),
    "everything": ("masked", Everything(), {}),
    "world": ("world", fq.QLearning(), {"max_states": 12}),
    "hidden": ("hidden", fq.QLearning(), {}),
    "game": ("game", fq.QLearning(), {"until": fq.Stable(15)}),
    "turns": ("turns", fq.QLearning(), {}),
    "until": ("grid", fq.QLearning(), {"until": fq.Stable(15)}),
}
PLANNING = ["garnet", "masked", "lake", "dense"]


def train(name, device, steps=60):
    model, agent, options = LEARNING[name]
    return fq.train(models()[model], agent, seeds=[3, 417, 5], steps=steps, points=3, device=device, **options)


def assert_same(ours, theirs, has_tables=True):
    if isinstance(ours, fq.GameResult):
        for pair in zip(ours.players, theirs.players, strict=True):
            assert_same(*pair)
        return
    for name in ["total_reward", "steps", "episodes"] + ["q"] * has_tables:
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    for name, table in theirs.tables.items() if has_tables else ():
        np.testing.assert_array_equal(ours.tables[name], table)
    for name, curve in theirs.curves.items():
        np.testing.assert_array_equal(ours.curves[name].values, curve.values)


def check_learning(name):
    """The CPU's bits, and again after resuming on either device."""
    on_gpu, on_cpu = train(name, "cuda"), train(name, "cpu")
    assert_same(on_gpu, on_cpu)
    more = {"steps": 20, "episodes": LEARNING[name][2].get("episodes")}
    assert_same(on_cpu.resume(**more, device="cuda"), on_gpu.resume(**more, device="cpu"))


def check_planning(name):
    mdp = models()[name]
    exact = fq.solve(mdp, tol=1e-12)
    for method in "auto", "value_iteration":
        found = fq.solve(mdp, method=method, tol=1e-4, device="cuda")
        assert np.abs(found.v - exact.v).max() - exact.error_bound <= found.error_bound <= 1e-4
        np.testing.assert_allclose(found.q, exact.q, atol=1e-4)
        np.testing.assert_allclose(fq.evaluate(mdp, found.policy), exact.v, atol=2e-4)
    v = np.arange(mdp.n_states) / 7
    np.testing.assert_allclose(fq.bellman(mdp, v, device="cuda"), fq.bellman(mdp, v), rtol=1e-14)
    uniform = mdp.allowed / mdp.allowed.sum(1, keepdims=True)
    np.testing.assert_allclose(fq.evaluate(mdp, uniform, device="cuda"), fq.evaluate(mdp, uniform), atol=1e-9)


def check_sweep():
    agents = [fq.QLearning(0.1), fq.QLearning(0.5), fq.Sarsa()]
    on_gpu, on_cpu = (fq.sweep(models()["garnet"], agents, seeds=2, steps=30, device=x) for x in ("cuda", "cpu"))
    for i in range(len(agents)):
        assert_same(on_gpu[i], on_cpu[i])
