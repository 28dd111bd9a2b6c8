"""What the commands print and write."""

import csv
import io
import json
import os
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import combinations
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastq.io.cells import protect
from fastq.io.report import Report
from fastq.model import MDP
from fastq.model.base_world import action_box, state_box
from fastq.model.enumeration import start_of
from fastq.model.world import World
from fastq.plan import Solution
from fastq.results.game_result import GameResult
from fastq.results.result import Result
from fastq.runtime.extras import import_extra
from fastq.runtime.files import replacing, require_writable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PICTURES = ".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps"
MAX_STATES_SHOWN = 24
DOTS_AN_INCH = 150


def suffix_of(path: str) -> str:
    return Path(path).suffix.lower()


def check_output(flag: str, path: str | None, suffixes: Collection[str]) -> None:
    """Refuse now whatever would make the writing fail after the work."""
    if path is None:
        return
    require_writable(path)
    if suffix_of(path) not in suffixes:
        raise ValueError(f"{flag} takes a file that ends in {', '.join(suffixes)}, not {path!r}")
    if suffixes is PICTURES:
        import_extra("matplotlib", "plot").use("agg")


def check_apart(paths: dict[str, str | None]) -> None:
    """No output may take the place of an input, or of another."""
    given = [(name, os.path.realpath(path)) for name, path in paths.items() if path is not None]
    for (one, path), (other, other_path) in combinations(given, 2):
        if path == other_path:
            raise ValueError(f"{one} and {other} are the same file, {paths[one]}, and one would overwrite the other")


def write_text(path: str, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_picture(path: str, ax: "Axes") -> None:
    with replacing(path) as file:
        ax.figure.savefig(file, format=suffix_of(path)[1:], dpi=DOTS_AN_INCH)  # type: ignore[union-attr]
    import_extra("matplotlib.pyplot", "plot").close(ax.figure)


def as_json(facts: object) -> str:
    """JSON has no NaN or infinity, so they are null."""

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return {name: plain(part) for name, part in value.items()}
        if isinstance(value, list):
            return [plain(part) for part in value]
        if isinstance(value, np.ndarray) and value.dtype.kind != "f":
            return value.tolist()
        if isinstance(value, float | np.ndarray | np.generic):
            return np.where(np.isfinite(value), value, None).tolist()  # type: ignore[call-overload]
        return value

    return json.dumps(plain(facts), allow_nan=False)


def solution_facts(mdp: MDP | World, solution: Solution) -> dict[str, object]:
    """Where actions are named by numbers, the policy holds those. Names other than the indices are listed."""
    names = "v", "policy", "error_bound", "iterations", "method"
    facts = {name: getattr(solution, name) for name in names} | {"gamma": mdp.gamma}
    if isinstance(mdp, World):
        return facts | {"state_box": np.array(state_box(mdp).sizes), "action_box": np.array(action_box(mdp).sizes)}
    if all(isinstance(name, Integral) for name in mdp.action_names):
        facts["policy"] = np.array(mdp.action_names)[solution.policy]
    for key, labels in ("states", mdp.state_names), ("actions", mdp.action_names):
        if labels != range(len(labels)):
            are_numbers = all(isinstance(label, Integral) for label in labels)
            facts[key] = np.array(labels if are_numbers else list(map(str, labels)))
    return facts


def first_step(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """The policy and values, with all of any horizon to go."""
    return np.atleast_2d(solution.policy)[0], np.atleast_2d(solution.v)[0]


def _by_state(
    mdp: MDP | World, policy: np.ndarray, v: np.ndarray, states: range, spell: Callable[[Hashable], str]
) -> Iterable[tuple[str, float, str]]:
    if isinstance(mdp, World):
        cells = state_box(mdp)
        actions = action_box(mdp)
        yield from ((spell(cells.cell(x)), float(v[x]) + 0, spell(actions.cell(policy[x]))) for x in states)
        return
    for state in states:
        action = "" if mdp.terminal[state] else spell(mdp.action_names[policy[state]])
        yield spell(mdp.state_names[state]), float(v[state]) + 0, action


def solution_report(mdp: MDP | World, solution: Solution) -> Report:
    policy, v = first_step(solution)
    shown = range(min(len(v), MAX_STATES_SHOWN))
    rows = [(state, f"{value:.8g}", action or "-") for state, value, action in _by_state(mdp, policy, v, shown, str)]
    hidden = len(v) - len(shown)
    footer = [f"... and {hidden:,} more states, which --out and --json give."] if hidden else []
    start = start_of(mdp) if isinstance(mdp, World) else mdp.start
    starts = start > 0  # another state may be worth -inf
    footer.append(f"Value from the start: {start[starts] @ v[starts]:.8g}")
    footer.append(f"Proven error: at most {solution.error_bound:.2g}, by {solution.method.replace('_', ' ')}")
    return Report(repr(mdp), [("state", "value", "action"), *rows], footer)


def write_solution(path: str, mdp: MDP | World, solution: Solution) -> None:
    if suffix_of(path) == ".json":
        write_text(path, as_json(solution_facts(mdp, solution)))
    elif suffix_of(path) == ".npz":
        with replacing(path) as file:
            np.savez(file, q=solution.q, **solution_facts(mdp, solution))  # type: ignore[arg-type]
    else:
        text = io.StringIO()
        timed = solution.v.ndim == 2
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["t"] * timed + ["state", "value", "action"])
        for t, (policy, v) in enumerate(zip(np.atleast_2d(solution.policy), np.atleast_2d(solution.v), strict=True)):
            table.writerows([t] * timed + [*row] for row in _by_state(mdp, policy, v, range(len(v)), _cell))
        write_text(path, text.getvalue())


def _cell(name: Hashable) -> str:
    return str(name) if isinstance(name, Integral) else protect(str(name))


def result_facts(result: Result) -> dict[str, object]:
    curves = {}
    for curve in result.curves.values():
        low, high = curve.interval()
        curves[curve.name] = dict(x=curve.x, mean=curve.mean, low=low, high=high, not_finite=curve.not_finite)
    facts = {"agent": repr(result.agent), "seeds": len(result.seeds), "seconds": result.seconds}
    facts |= {"steps": result.steps.mean(), "converged": int(result.converged.sum())}
    if isinstance(result, GameResult):
        facts["players"] = list(map(result_facts, result.players))
    return facts | {"total_reward": result.estimate()._asdict(), "curves": curves}
