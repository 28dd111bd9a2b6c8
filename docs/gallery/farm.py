"""Four ways to trade exploring against earning, on the farm."""

from matplotlib import pyplot

import fastq as fq

agents = {
    "uniform": fq.QLearning(explore=fq.Uniform()),
    "commit after 20 steps": fq.QLearning(explore=fq.ExploreThenCommit(20)),
    "ε-greedy": fq.QLearning(explore=fq.EpsilonGreedy(0.1)),
    "model-based, ε-greedy": fq.ModelBased(explore=fq.EpsilonGreedy(0.1)),
}
study = fq.sweep(fq.envs.farm(), agents, seeds=1000, steps=1500, points=50, record=["policy_value"])
print(study.summary())

figure, (earned, learned) = pyplot.subplots(1, 2, figsize=(9.5, 3.6), layout="constrained")
study.plot("reward", earned).get_legend().remove()
study.plot("policy_value", learned)
figure.savefig("farm.png")
