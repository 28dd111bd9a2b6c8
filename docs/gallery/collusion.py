"""Pricing algorithms that learn to collude, after Calvano, Calzolari, Denicolò and Pastorello (2020)."""

import numpy as np
from matplotlib import pyplot

import fastq as fq

game = fq.envs.logit_pricing()
# Each price starts at what it would earn for ever against a rival who picks prices at random.
q0 = np.tile(game.payoffs[..., 0].mean(1) / (1 - game.gamma), (game.n_states, 1))
until_stable = {"steps": 10**8, "until": fq.Stable(100_000)}


class Decay(fq.Schedule):
    beta: float

    def at(self, clock):
        return fq.exp(-self.beta * clock.step)


def firm(alpha, beta):
    return fq.QLearning(alpha, explore=fq.EpsilonGreedy(Decay(beta)), q0=q0)


def gain(result):
    """Each seed's long-run profit, from 0 in the one-period equilibrium to 1 in a monopoly."""
    return (result.long_run().mean(1) - game.nash_profit) / (game.monopoly_profit - game.nash_profit)


result = fq.train(game, firm(0.15, 4e-6), seeds=1000, **until_stable)
gains = gain(result)
cycles = np.bincount(np.minimum(result.cycle_lengths(), 3), minlength=4)[1:] / len(gains)
print(
    f"gain {gains.mean():.3f} ({gains.std():.3f}); cycles of 1, 2 and more {cycles}; {result.steps.mean():,.0f} periods"
)

# The first firm cuts its price once, to the best reply to what its rival is about to charge.
usual = result.play(1)[:, 0]
cut = game.payoffs[:, usual[:, 1], 0].argmax(0)
prices = game.prices[np.concatenate([usual[:, None], result.play(15, force={0: cut})], 1)].mean(0)
print(f"the rival's price goes from {prices[0, 1]:.3f} to {prices[2, 1]:.3f}")

firms = fq.grid(firm, alpha=np.linspace(0.05, 0.25, 5), beta=np.linspace(4e-6, 2e-5, 5))
study = fq.sweep(game, firms, seeds=64, **until_stable)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9.6, 3.8), layout="constrained")
left.plot(prices, marker="o", markersize=4, label=["the firm that cuts", "its rival"])
for name, price in ("monopoly", game.monopoly_price), ("one-period equilibrium", game.nash_price):
    left.axhline(price, color="0.5", linestyle=":")
    left.text(15, price + 0.005, name, color="0.4", ha="right", va="bottom", fontsize="small")
left.set(xlabel="period", ylabel="mean price", xticks=range(0, 16, 3), ylim=(1.44, 1.97))
left.spines[["top", "right"]].set_visible(False)
left.legend(frameon=False, loc="center right")
study.plot_heat_map("epsilon.beta", "alpha", gain, right, label="gain")
right.set(xlabel="decay of exploring, β", ylabel="step size, α")
figure.savefig("collusion.png")
