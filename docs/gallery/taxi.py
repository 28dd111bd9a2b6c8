"""How the reward of early learning on Taxi depends on the step size, for three agents."""

import fastq as fq

mdp = fq.MDP.from_gymnasium("Taxi-v4", gamma=0.99)
alphas = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
agents = [agent for kind in (fq.QLearning, fq.Sarsa, fq.ExpectedSarsa) for agent in fq.grid(kind, alpha=alphas)]
study = fq.sweep(mdp, agents, seeds=40, steps=100_000)

# The winner's figure is flattered by having been chosen, so it is measured again on fresh seeds.
print(fq.train(mdp, study.best().agent, seeds=range(40, 140), steps=100_000).summary())

study.plot_sensitivity("alpha").figure.savefig("taxi.png")
