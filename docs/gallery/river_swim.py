"""Regret on RiverSwim, where dithering never finds the far bank."""

from matplotlib import pyplot

import fastq as fq

river = fq.envs.river_swim(variant="osband")
agents = {
    "Q-learning, ε-greedy": fq.QLearning(),
    "UCRL2": fq.UCRL2(),
    "R-max": fq.RMax(known=20),
    "PSRL": fq.PSRL(),
}
study = fq.sweep(river, agents, seeds=100, steps=200_000, points=200, record=["regret"])
print(study.summary())

figure, axes = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
study.plot("regret", axes).set_yscale("log")
figure.savefig("river_swim.png")
