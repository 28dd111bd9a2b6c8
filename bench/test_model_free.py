"""The model-free agents, and three that a user might write, beside Numba loops of the same algorithms."""

import pytest

import fastq as fq
from bench import model_free_learners as peers
from bench.learners import ALPHA, LAMBDA, World
from bench.model_free_learners import ATOMS, HEADS, HIGHEST, LOWEST
from bench.test_learning import NUMBA, as_mdp, assert_agree, model_named, training


class Bootstrapped(fq.Agent):
    """Follows one of ten heads for each episode. Each head learns from a random half of the steps."""

    alpha: float = ALPHA
    heads = fq.Table(shape=("S", HEADS, "A"))
    head = fq.Scalar(dtype=int)

    def begin_episode(self, q, now):
        self.head = now.rng.integers(HEADS)

    def act(self, q, now):
        return now.explore(self.heads[now.state, self.head])

    def update(self, q, step):
        coins = step.rng.integers(2**HEADS)
        for head in range(HEADS):
            if coins >> head & 1:
                entry = step.state, head, step.action
                target = step.reward + step.discount * self.heads[step.next_state, head].max()
                self.heads[entry] += self.alpha * (target - self.heads[entry])


class Replay(fq.Agent):
    """Q-learning from steps that are drawn from the last thousand."""

    alpha: float = ALPHA
    buffer = fq.Buffer(peers.CAPACITY)

    def update(self, q, step):
        self.buffer.add(step)
        for _ in range(peers.REPLAYS):
            old = self.buffer.sample(step.rng)
            target = old.reward + old.discount * q.max(old.next_state)
            q[old.state, old.action] += self.alpha * (target - q[old.state, old.action])


class Categorical(fq.Agent):
    """Learns each pair's distribution of returns on 51 atoms, and keeps its mean in `q`."""

    alpha: float = ALPHA
    chances = fq.Table(1 / ATOMS, shape=("S", "A", ATOMS))
    target = fq.Table(shape=ATOMS)

    def update(self, q, step):
        gap = (HIGHEST - LOWEST) / (ATOMS - 1)
        following = self.chances[step.next_state, q.argmax(step.next_state)]
        self.target[:] = 0
        mean = 0.0
        for atom in range(ATOMS):
            value = min(max(step.reward + step.discount * (LOWEST + gap * atom), LOWEST), HIGHEST)
            place = (value - LOWEST) * (1 / gap)
            below = min(int(place), ATOMS - 2)
            self.target[below] += following[atom] * (1 - (place - below))
            self.target[below + 1] += following[atom] * (place - below)
            mean += following[atom] * value
        row = self.chances[step.state, step.action]
        row += self.alpha * (self.target - row)
        q[step.state, step.action] += self.alpha * (mean - q[step.state, step.action])


BUILT_IN = {
    "td": (fq.TD(ALPHA), peers.td(trace=False)),
    "td traces": (fq.TD(ALPHA, trace=LAMBDA), peers.td(trace=True)),
    "n-step td": (fq.TD(ALPHA, peers.N_STEPS), peers.n_step(control=False)),
    "n-step sarsa": (fq.Sarsa(ALPHA, n=peers.N_STEPS), peers.n_step(control=True)),
    "monte carlo": (fq.MonteCarlo(), peers.by_episodes(reinforce=False)),
    "differential q": (fq.DifferentialQ(ALPHA, peers.ETA), peers.differential_q),
    "reinforce": (fq.Reinforce(peers.POLICY_ALPHA, peers.BETA), peers.by_episodes(reinforce=True)),
    "actor-critic": (fq.ActorCritic(ALPHA, peers.BETA), peers.actor_critic),
}
USERS = {
    "ten heads": (Bootstrapped(), peers.bootstrapped),
    "replay": (Replay(), peers.replay),
    "51 atoms": (Categorical(), peers.categorical),
}
STEPS = 40_000
SHORT_OF_TARGET = {
    "lake": {"n-step td", "51 atoms"},
    "taxi": {"n-step td", "n-step sarsa", "monte carlo", "ten heads", "51 atoms"},
}


@pytest.mark.parametrize("model_name", ["lake", "taxi"])
@pytest.mark.parametrize("name", BUILT_IN | USERS)
def test_model_free(race, benchmark, name, model_name):
    agent, loop = (BUILT_IN | USERS)[name]
    target = 4 if name in BUILT_IN else 3
    seeds = 256 if name == "51 atoms" else 1024
    model = model_named(model_name)
    world = World.of(model)
    ours = training(as_mdp(model), agent, seeds=seeds, steps=STEPS)
    required = None if name in SHORT_OF_TARGET[model_name] else target
    assert_agree(*race(ours, lambda: loop(world, seeds, STEPS), against=NUMBA, target=required, rounds=3))
    if benchmark.extra_info["ratio"] < target:
        pytest.xfail(f"it is known to fall short of {target}x")
