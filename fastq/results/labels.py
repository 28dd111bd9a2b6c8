"""From lists of settings to agents, and from agents back to the settings in which they differ."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, cast

import numpy as np

from fastq.agents.schedules import Schedule
from fastq.model.settings import Settings
from fastq.train.descriptions import Saved, class_name
from fastq.train.recordable import ALWAYS_RECORDED, ON_REQUEST

Made = TypeVar("Made")
Described = Settings | Saved  # an agent, or what a file says of one
LineUp = tuple[Described, ...]
Value = int | float | str | None
Row = dict[str, Value]  # one agent's settings
# The other columns of a study's or a suite's table.
_TAKEN = {"task", "index", "agent", "kind", "seed", "steps", "episodes", *ALWAYS_RECORDED, *ON_REQUEST}


def grid(make: Callable[..., Made], /, **settings: object) -> list[Made]:
    """`make(**choice)` for every choice of one value for each setting; the last setting varies fastest.

    Each of the `settings` that is a list, a range or a flat array gives its values. Any other is held fixed. `make` is
    an agent's class, or anything else that takes keywords.

    >>> agents = fq.grid(fq.QLearning, alpha=[0.1, 0.5], explore=fq.grid(fq.EpsilonGreedy, epsilon=[0, 0.1, 0.2]))
    >>> len(agents)
    6
    """
    if not callable(make):
        raise TypeError(f"grid takes a class, such as fq.QLearning without the brackets, not {make!r}")
    choices = {name: _choices(name, values) for name, values in settings.items()}
    return [make(**dict(zip(choices, choice, strict=True))) for choice in itertools.product(*choices.values())]


def _choices(name: str, values: object) -> list[object]:
    if isinstance(values, np.ndarray):
        values = values.tolist() if values.ndim == 1 else [values]
    choices = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not choices:
        raise ValueError(f"{name} has no values, so the grid would be empty")
    return choices


def settings_table(agents: Sequence[Described | LineUp]) -> list[Row]:
    """Each agent's class, as "kind", and settings, those of its exploration strategy among them, as numbers and text.

    A setting goes by its own name, such as "epsilon", or by its path, such as "explore.steps", if that name is taken.
    Of line-ups, a setting in which the players ever differ has a column for each, such as "alpha of player 0".
    """
    if isinstance(agents[0], tuple):
        return _line_ups_table(cast(Sequence[LineUp], agents))
    return _agents_table(cast(Sequence[Described], agents))


def _agents_table(agents: Sequence[Described]) -> list[Row]:
    rows = [dict(_flattened(agent, "")) for agent in agents]
    paths = defaultdict(set)
    for path in itertools.chain(*rows):
        paths[path.rpartition(".")[2]].add(path)

    def column(path: str) -> str:
        name = path.rpartition(".")[2]
        if name not in _TAKEN and len(paths[name]) == 1:
            return name
        return f"agent.{path}" if path in _TAKEN else path

    return [
        {"kind": class_name(agent)} | {column(path): value for path, value in row.items()}
        for agent, row in zip(agents, rows, strict=True)
    ]


def _line_ups_table(line_ups: Sequence[LineUp]) -> list[Row]:
    each = iter(_agents_table([agent for line_up in line_ups for agent in line_up]))
    games = [[next(each) for _ in line_up] for line_up in line_ups]
    uneven = {name for rows in games for row in rows for name in row if any(x.get(name) != row[name] for x in rows)}
    table = []
    for rows in games:
        merged: Row = {}
        for player, row in enumerate(rows):
            merged |= {f"{name} of player {player}" if name in uneven else name: x for name, x in row.items()}
        if "kind" in uneven:
            merged = {name: x for name, x in merged.items() if not name.startswith("kind of")}
            merged = {"kind": " v ".join(str(row["kind"]) for row in rows)} | merged
        table.append(merged)
    return table


def setting_of(agent: Described | LineUp, row: Row, name: str) -> Value:
    """A column of the agent's row, or a setting of one of its schedules, such as "epsilon.over". Else None."""
    if name in row:
        return row[name]
    found = {x for part in (agent if isinstance(agent, tuple) else [agent]) for x in _by_path(part, "", name)}
    return found.pop() if len(found) == 1 else None


def _by_path(owner: Described, prefix: str, ending: str) -> Iterator[Value]:
    for name, value in owner.settings().items():
        if isinstance(value, Settings | Saved):
            yield from _by_path(value, f"{prefix}.{name}", ending)
        elif f"{prefix}.{name}".endswith(f".{ending}") and isinstance(value, int | float | str):
            yield value


def _flattened(owner: Described, prefix: str) -> Iterator[tuple[str, Value]]:
    for name, value in owner.settings().items():
        if isinstance(value, Settings | Saved) and not isinstance(value, Schedule):
            yield prefix + name, class_name(value)
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray):
            yield prefix + name, f"<array {list(value.shape)}>"
        else:
            yield prefix + name, value if isinstance(value, int | float | str | None) else repr(value)


def phrases(rows: Sequence[Row], but: str = "") -> list[str]:
    """What sets each agent apart, such as "Sarsa, alpha=0.5", leaving aside the setting `but`.

    A setting that is off, at 0 or None, in all agents of a class goes without saying for them.
    """
    columns = {name: {row[name] for row in rows if name in row} for name in dict.fromkeys(itertools.chain(*rows))}
    spelled = {name: _spellings(name, values) for name, values in columns.items() if len(values) > 1 and name != but}
    in_use = {(row["kind"], name) for row in rows for name, value in row.items() if value}
    return [", ".join(spelled[x][row[x]] for x in spelled if x in row and (row["kind"], x) in in_use) for row in rows]


def _spellings(name: str, values: set[Value]) -> dict[Value, str]:
    """With as few digits as tell the values apart."""
    if name in ("kind", "explore"):
        return {value: str(value) for value in values}
    for digits in 4, 8, 17:
        texts = {x: f"{name}={x:.{digits}g}" if isinstance(x, float) else f"{name}={x}" for x in values}
        if len(set(texts.values())) == len(values):
            break
    return texts


def short_names(rows: Sequence[Row]) -> list[str]:
    """A short name for each agent, which no other has."""
    names = [phrase or str(row["kind"]) for phrase, row in zip(phrases(rows), rows, strict=True)]
    return names if len(set(names)) == len(names) else [f"{name} #{i}" for i, name in enumerate(names)]
