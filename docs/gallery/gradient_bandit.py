"""Every arm pays about 4, so without a baseline the gradient bandit reinforces whichever arm it happens to pull."""

import numpy as np

import fastq as fq

bandits = [fq.envs.bandit(means) for means in np.random.default_rng(0).normal(4, 1, (2000, 10))]
baselines = {"with a baseline": fq.VisitDecay(), "without": 0}  # β = 1/n makes V the mean reward
agents = {
    f"α = {alpha}, {name}": fq.ActorCritic(alpha, beta) for name, beta in baselines.items() for alpha in (0.1, 0.4)
}
study = fq.sweep(bandits, agents, seeds=2000, steps=1000, record=["optimal_action"])
print(study.summary("optimal_action"))

ax = study.plot("optimal_action")
ax.set(ylabel="share of pulls of the best arm", ylim=(0, 1))
ax.figure.savefig("gradient_bandit.png")
