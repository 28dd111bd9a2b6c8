"""Draws the README's chart from a run of the benchmarks: python -m bench.chart results.json docs/speed.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

LEARNING = {"lake": "FrozenLake 8x8", "taxi": "Taxi", "garnet": "Garnet, 100,000 states"}
PLANNING = {
    "dense 2000x10": "dense, 2000 states",
    "garnet 1m": "Garnet, a million states",
    "inventory": "inventory",
    "forest 100k": "forest, 100,000 states",
    "grid 300": "grid, 90,000 states",
    "grid 1000": "grid, a million states",
}


def main(results, picture):
    runs = {run["name"]: run for run in json.loads(Path(results).read_text())["benchmarks"]}
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3), layout="constrained")

    for i, (dtype, colour) in enumerate({"float32": "C0", "float64": "C9"}.items()):
        ratios = [runs[f"test_headline_jax[{name}-{dtype}]"]["extra_info"]["ratio"] for name in LEARNING]
        bars = left.barh([row + 0.4 * i - 0.2 for row in range(len(ratios))], ratios, 0.38, color=colour)
        left.bar_label(bars, fmt=f"%.1f× {dtype}", padding=3)
    left.set_yticks(range(len(LEARNING)), LEARNING.values())
    left.set_title("Q-learning, against tuned JAX in float32", loc="left")

    found = [runs[f"test_solve[{name}]"]["extra_info"] for name in PLANNING]
    bars = right.barh(list(PLANNING.values()), [info["ratio"] for info in found], 0.7)
    right.bar_label(bars, [f"{info['ratio']:.1f}× {info['peer'].split()[0]}" for info in found], padding=3)
    right.set_title("Solving to 1e-6, against the best peer", loc="left")

    for ax in left, right:
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set(xlabel="times as fast", xlim=(0, 1.4 * ax.get_xlim()[1]))
        ax.spines[["top", "right"]].set_visible(False)
        ax.invert_yaxis()
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
