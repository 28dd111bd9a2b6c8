"""Q-learning finds the shortest path along the cliff. SARSA allows for its own exploring, and earns more."""

from matplotlib import pyplot

import fastq as fq

mdp = fq.envs.cliff_walking()
study = fq.sweep(mdp, {"Q-learning": fq.QLearning(0.5), "SARSA": fq.Sarsa(0.5)}, seeds=10_000, episodes=500)
print(fq.compare(study["SARSA"], study["Q-learning"], "episode_return"))

layout = [["curves", "Q-learning"], ["curves", "SARSA"]]
figure, axes = pyplot.subplot_mosaic(layout, figsize=(9.5, 3.8), layout="constrained")
study.plot("episode_return", axes["curves"]).set_ylim(-100, -15)
for label in study.labels:
    policy = study[label].q.mean(0).argmax(1)
    mdp.show(policy, ax=axes[label]).set(title=f"{label}: greedy on the mean Q", xticks=[], yticks=[])
figure.savefig("cliff.png")
