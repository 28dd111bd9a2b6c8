"""Prints digests of some results. Run `python -m tests.digests` on two machines to see which are bit-identical."""

import hashlib

import numpy as np

import fastq as fq
from tests.released.runs import MODELS, scrambled


def show(name, *arrays):
    digest = hashlib.sha256(b"".join(np.ascontiguousarray(x, float).tobytes() for x in arrays))
    print(f"{digest.hexdigest()[:12]}  {name}", flush=True)


def show_learning(name, model, agent, **options):
    result = fq.train(model, agent, seeds=8, steps=2000, points=4, threads=1, **options)
    players = result.players if isinstance(result, fq.GameResult) else [result]
    show(name, *(x for own in players for x in (own.q, own.total_reward, own.curves["reward"].values)))


if __name__ == "__main__":
    noisy = MODELS["masked"]()
    show_learning("Boltzmann, noisy rewards", noisy, fq.ExpectedSarsa(explore=fq.Boltzmann(0.3)), dtype="float32")
    show_learning("21 actions", MODELS["wide"](), fq.QLearning(fq.VisitDecay(0.7)))
    show_learning("PSRL", noisy, fq.PSRL())
    show_learning("a world with sines", fq.envs.CartPole(), fq.ActorCritic())
    show_learning("a game", fq.envs.TicTacToe(), fq.QLearning(), max_states=2000)

    weights = np.floor(1 + 99 * scrambled((200, 3, 200), 1))
    dense = fq.MDP(weights / weights.sum(2, keepdims=True), scrambled((200, 3), 2), gamma=0.95)
    for name, mdp in {"sparse": noisy, "dense": dense}.items():
        solution = fq.solve(mdp, threads=1)
        show(f"{name} solve: values", solution.v)
        show(f"{name} solve: policy", solution.policy)
