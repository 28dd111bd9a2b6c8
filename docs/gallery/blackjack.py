"""When to hit in blackjack: solved exactly, and learned from half a million hands."""

import numpy as np
from matplotlib import pyplot

import fastq as fq

world = fq.envs.Blackjack()
best = fq.solve(world)
agent = fq.QLearning(alpha=fq.VisitDecay(1.0), explore=fq.Uniform())
result = fq.train(world, agent, seeds=32, episodes=500_000)
learned = result.q.mean(axis=0).argmax(axis=1)

figure, axes = pyplot.subplots(2, 2, figsize=(8, 6), layout="constrained")
for row, (title, policy) in zip(axes, {"optimal": best.policy, "Q-learning": learned}.items(), strict=True):
    for has_ace, ax in enumerate(row):
        world.show(policy, ax=ax, parts=(1, 0), at={2: has_ace})
        hands = np.arange(2, 12) if has_ace else np.arange(11, 22)  # with an ace as 1
        ax.set_yticks(hands, hands + 10 * has_ace)
        ax.set_xticks(range(1, 11), ["A", *range(2, 11)])
        ax.set(xlim=(0.5, 10.5), ylim=(hands[0] - 0.5, hands[-1] + 0.5), xlabel="dealer's card", ylabel="hand")
        ax.set_title(f"{title}, {'with an ace as 11' if has_ace else 'no ace'}")
        ax.images[0].colorbar.set_ticklabels(["stick", "hit"])
        ax.images[0].colorbar.set_label("")
figure.savefig("blackjack.png")
