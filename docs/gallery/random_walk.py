"""On a walk of 19 states, a few steps of reward before bootstrapping beat both one step and many."""

import numpy as np

import fastq as fq

walk = fq.envs.random_walk(19, left_reward=-1)
truth = fq.solve(walk).v[1:-1]
error = fq.Measure("error", lambda agents: np.sqrt(np.mean((agents.tables["v"][:, 1:-1] - truth) ** 2, axis=1)))
agents = fq.grid(fq.TD, n=[1, 2, 4, 8, 32], alpha=np.arange(1, 11) / 10)
study = fq.sweep(walk, agents, seeds=500, episodes=10, record=[error])

ax = study.plot_sensitivity("alpha", "error", last=10)
ax.set(ylabel="RMS error over the first 10 episodes", ylim=(0.24, 0.56))
ax.figure.savefig("random_walk.png")
