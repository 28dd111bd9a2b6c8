"""Draws the README's chart from a run of the benchmarks: python -m bench.chart results.json docs/speed.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

# For each panel, the label and the benchmark of each bar.
PANELS = {
    "Learning": {
        "FrozenLake 8x8": "headline_jax[lake-float64]",
        "Taxi": "headline_jax[taxi-float64]",
        "Garnet, 100,000 states": "headline_jax[garnet-float64]",
        "actor-critic on Taxi": "model_free[actor-critic-taxi]",
        "prioritized sweeping on Taxi": "prioritized_sweeping[taxi]",
    },
    "Worlds": {
        "CartPole": "learning[cart pole]",
        "Blackjack": "learning[blackjack]",
        "a trillion states": "1000_agents_in_a_trillion_states",
        "solving 161,051 states": "stock_of_161051_states",
        "solving 1,771,561 states": "stock_of_1771561_states",
    },
    "Games": {
        "prisoner's dilemma": "prisoners_dilemma",
        "pricing, two firms": "pricing[two firms]",
        "pricing, three firms": "pricing[three firms]",
    },
    "Planning": {
        "dense, 2000 states": "solve[dense 2000x10]",
        "Garnet, a million states": "solve[garnet 1m]",
        "grid, 90,000 states": "solve[grid 300]",
        "tandem queue": "solve[tandem queue]",
        "racetrack": "control[Racetrack]",
        "reachability with retries": "verify[retries, best chance]",
    },
}
PEERS = "JAX", "Numba", "SciPy", "QuantEcon", "Storm"


def main(results, picture):
    runs = json.loads(Path(results).read_text())["benchmarks"]
    found = {run["name"].removeprefix("test_").replace("_held_out", ""): run["extra_info"] for run in runs}
    figure, panels = plt.subplots(2, 2, figsize=(10, 5), layout="constrained")
    for ax, (title, names) in zip(panels.flat, PANELS.items(), strict=True):
        races = [found[name] for name in names.values()]
        ratios = [race["ratio"] for race in races]
        peers = [next(peer for peer in PEERS if peer in race["peer"]) for race in races]
        bars = ax.barh(list(names), ratios, 0.7, color=["C0" if ratio >= 1 else "C1" for ratio in ratios])
        for bar, ratio, peer in zip(bars, ratios, peers, strict=True):
            place = max(ratio, 1), bar.get_y() + bar.get_height() / 2
            ax.annotate(f"{ratio:.1f}× {peer}", place, (3, 0), textcoords="offset points", va="center")
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set_title(title, loc="left")
        ax.set(xlabel="times as fast as the peer", xlim=(0, 1.65 * max(ratios)))
        ax.spines[["top", "right"]].set_visible(False)
        ax.invert_yaxis()
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
