"""Where states look alike, the best policy is random, and ε-greedy can reach only two points on the curve."""

import numpy as np
from matplotlib import pyplot

import fastq as fq

mdp = fq.envs.short_corridor()
right = np.linspace(0.04, 0.96, 93)
policies = np.stack([1 - right, right], axis=1)[:, None]  # [policy, observation, action]
values = fq.evaluate(mdp, policies)[:, 0]
print(f"the best chance of going right is {right[values.argmax()]:.2f}, and is worth {values.max():.2f}")

figure, ax = pyplot.subplots(figsize=(6.4, 4), layout="constrained")
ax.plot(right, values)
for name, i, side in ("ε-greedy left", 1, "left"), ("best", values.argmax(), "center"), ("ε-greedy right", -2, "right"):
    ax.plot(right[i], values[i], "o", color="C1")
    ax.annotate(f"  {name}  ", (right[i], values[i]), (0, -14), textcoords="offset points", ha=side)
ax.set(xlabel="chance of going right", ylabel="exact value of the start")
ax.spines[["top", "right"]].set_visible(False)
figure.savefig("short_corridor.png")
