"""Runs whose results release 0.1.0 fixed, written in that release's interface alone.

With 0.1.0 on the path, `python tests/released/runs.py` writes `digests.json` and the saved files beside this one.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

import fastq as fq

HERE = Path(__file__).parent
POTENTIAL = np.linspace(0, 1, 9)


class Shaped(fq.Agent):
    """A user's rule with a branch, a draw, a table and a global."""

    alpha: float = 0.2
    tries = fq.Table(1.0)

    def update(self, q, step):
        target = step.reward - POTENTIAL[step.state]
        if not step.terminated:
            target += self.gamma * (POTENTIAL[step.next_state] + q.max(step.next_state))
        self.tries[step.state, step.action] += step.random()
        q[step.state, step.action] += self.alpha * (target - q[step.state, step.action])


class Polynomial(fq.Agent):
    """Powers have become more accurate since, so its last bits differ."""

    def update(self, q, step):
        target = step.reward + step.discount * q.max(step.next_state)
        q[step.state, step.action] += (target - q[step.state, step.action]) / step.visits**0.7


def scrambled(shape, salt):
    """Numbers in [0, 1) that depend on no library's random numbers."""
    n = np.arange(np.prod(shape), dtype=np.int64) + 1000 * salt
    return ((n * n * 7919 + n * 104729) % 10007 / 10007).reshape(shape)


def model(n_actions=3, n_outcomes=3, masked=False, **options):
    shape = 9, n_actions, n_outcomes
    eighths = {1: [8], 3: [1, 3, 4]}[n_outcomes]
    arrays = (9 * scrambled(shape, 1)).astype(int), np.broadcast_to(eighths, shape) / 8, scrambled(shape, 2) - 0.4
    if masked:
        options["allowed"] = (scrambled(shape[:2], 3) < 0.6) | (np.arange(n_actions) == 1)
    return fq.MDP.from_successors(*arrays, terminated=scrambled(shape, 4) < 0.1, gamma=0.9, time_limit=12, **options)


MODELS = {
    "plain": model,
    "sure": lambda: model(n_outcomes=1, start=2),
    "masked": lambda: model(masked=True, reward_std=0.5),
    "wide": lambda: model(21, masked=True),
    "foggy": lambda: model(11, observations=np.tile([[0.5, 0.25, 0.25], [0, 0.125, 0.875], [1, 0, 0]], (3, 1))),
    "several": lambda: [model(n_outcomes=1 + 2 * (i % 2)) for i in range(5)],
}
RAMP = fq.Exponential(2, 0.1, 10, per="episode")
RUNS = {
    "q": ("plain", fq.QLearning(), "float64"),
    "q, float32": ("sure", fq.QLearning(fq.VisitDecay(0.7), explore=fq.EpsilonGreedy(fq.Linear(1, 0, 99))), "float32"),
    "q, several models": ("several", fq.QLearning(q0=1, explore=fq.Greedy()), "float64"),
    "q, many actions": ("wide", fq.QLearning(explore=fq.UCB(0.5)), "float64"),
    "q, traces": ("masked", fq.QLearning(trace=0.8), "float64"),
    "q, traces, float32": ("wide", fq.QLearning(trace=0.9, explore=fq.Uniform()), "float32"),
    "sarsa": ("masked", fq.Sarsa(explore=fq.ExploreThenCommit(150)), "float64"),
    "sarsa, float32": ("foggy", fq.Sarsa(explore=fq.Boltzmann(RAMP)), "float32"),
    "sarsa, traces": ("plain", fq.Sarsa(trace=0.6, explore=fq.EpsilonGreedy(fq.VisitDecay())), "float64"),
    "expected": ("masked", fq.ExpectedSarsa(), "float64"),
    "expected, many actions": ("wide", fq.ExpectedSarsa(explore=fq.Boltzmann(0.3)), "float64"),
    "expected, float32": ("plain", fq.ExpectedSarsa(explore=fq.UCB()), "float32"),
    "double": ("masked", fq.DoubleQ(q0=0.5), "float64"),
    "double, many actions": ("wide", fq.DoubleQ(fq.VisitDecay(0.8)), "float32"),
    "dyna": ("plain", fq.DynaQ(fq.VisitDecay(0.6)), "float64"),
    "dyna+": ("masked", fq.DynaQ(planning_steps=3, bonus=0.01), "float64"),
    "dyna+, float32": ("wide", fq.DynaQ(bonus=0.05), "float32"),
    "model-based": ("masked", fq.ModelBased(replan_every=3), "float64"),
    "model-based, float32": ("foggy", fq.ModelBased(prior=0.1, reward="last"), "float32"),
    "own": ("masked", Shaped(), "float64"),
}
SAVED = {name: agent for name, (kind, agent, dtype) in RUNS.items() if dtype == "float64" and kind != "wide"}
SAVED["own, with a power"] = Polynomial()


def digest(result):
    arrays = result.q, *result.tables.values(), result.total_reward, result.steps, result.episodes
    return hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest()[:16]


def replay_digest(result):
    return hashlib.sha256(b"".join(x.tobytes() for x in result.trajectory(-1))).hexdigest()[:16]


def train(name):
    kind, agent, dtype = RUNS[name]
    return fq.train(MODELS[kind](), agent, seeds=[3, 417, 5, 0, 2**40], steps=400, dtype=dtype, threads=1)


if __name__ == "__main__":
    assert fq.__version__ == "0.1.0"
    study = fq.sweep(MODELS["masked"](), SAVED, seeds=5, steps=150, points=2, threads=1)
    study.save(HERE / "study.npz")
    study["dyna+"].resume(episodes=3).save(HERE / "result.npz")
    no_prior = fq.ModelBased(prior=0, gamma=0.99)
    fq.train(fq.envs.garnet(12, 2, 2), no_prior, steps=300, points=1).save(HERE / "no_prior.npz")
    for suffix in "npz", "csv":
        MODELS["masked"]().save(HERE / f"model.{suffix}")
    longer = study.resume(100, threads=1)
    digests = {
        "runs": {name: digest(train(name)) for name in RUNS},
        "saved": {name: digest(study[name]) for name in SAVED},
        "resumed": {name: digest(longer[name]) for name in SAVED},
        "replayed": {name: replay_digest(study[name]) for name in SAVED},
        "result": digest(fq.load(HERE / "result.npz").resume(episodes=3)),
    }
    (HERE / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
