"""The largest of ten noisy estimates looks like a gain, so Q-learning goes left and loses. Double Q is not fooled."""

import fastq as fq

left = fq.Visits("A", 0)
agents = {"Q-learning": fq.QLearning(), "Double Q": fq.DoubleQ()}
study = fq.sweep(fq.envs.maximization_bias(), agents, seeds=10_000, episodes=300, record=[left])
print(study.summary(left))

ax = study.plot(left)
ax.axhline(0.05, color="grey", linestyle=":")  # what ε-greedy costs the best policy
ax.set(ylabel="share of episodes that go left", ylim=(0, 1))
ax.figure.savefig("maximization_bias.png")
