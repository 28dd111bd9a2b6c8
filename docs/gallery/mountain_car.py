"""SARSA(λ) learns to rock a car out of a valley, seeing only cells of its position and speed."""

import numpy as np
from matplotlib import pyplot

import fastq as fq

world = fq.envs.MountainCar(position_bins=30, speed_bins=30, gamma=1.0, time_limit=1000)
agent = fq.Sarsa(alpha=0.1, trace=0.9, explore=fq.Greedy())
result = fq.train(world, agent, seeds=64, episodes=1500)
print(result.summary())

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
result.plot("episode_return", left)
q = result.q.mean(axis=0)
world.show(q.argmax(axis=1), ax=right)
shown = right.images[0]
shown.set_data(np.ma.masked_where(~q.any(axis=1).reshape(world.states).T, shown.get_array()))  # never visited
shown.colorbar.set_ticklabels(["left", "none", "right"])
right.set_xticks(np.linspace(-0.5, 29.5, 4), [-1.2, -0.6, 0, 0.6])
right.set_yticks(np.linspace(-0.5, 29.5, 3), [-0.07, 0, 0.07])
right.set(xlabel="position", ylabel="speed", title="greedy on the mean Q")
figure.savefig("mountain_car.png")
