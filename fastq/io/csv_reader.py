"""Reading a model from a table with one outcome a row."""

import os
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastq.io.cells import MISSING, read_id, unprotect
from fastq.io.csv_columns import Columns
from fastq.io.csv_placeholders import find_placeholders, with_cells_of
from fastq.io.labels import composed
from fastq.io.numbers import BELOW_ZERO
from fastq.io.spellings import Text, interner
from fastq.io.tables import Grid, Imported, Outcomes
from fastq.runtime.memory import require_memory

MAX_UNUSED_ACTIONS = 1000


class Numbering(NamedTuple):
    ids: list[np.ndarray]  # the indices that some columns hold
    names: Sequence[Any]


def read_csv(path: str | os.PathLike[str], has_exemptions: bool = False) -> Imported:
    """The model in the file. Its options include `gamma`, if the file has it.

    With `has_exemptions`, the caller names terminal states or forbidden actions, and so judges what rows may lack.
    """
    table = Columns(path)
    if "is_last_row" in table and not table.truths("is_last_row").any():
        raise ValueError(
            f"{path} is cut off: no row has a 1 in is_last_row; if you removed that row, delete the column"
        )
    if "idoutcome" in table:
        models = table.numbers("idoutcome")
        table.require("idoutcome", models == models[0], "begins a second model; put each in a file of its own")
    ends = table.truths("terminated", absent=False)
    is_allowed = table.truths("action_is_allowed", absent=True)
    is_unused = ~is_allowed | table.truths("state_is_terminal", absent=False)
    chance = table.numbers("probability", is_unused | has_exemptions)
    chance = np.where((chance < 0) & (chance >= -BELOW_ZERO), 0, chance)
    is_unused |= chance == 0
    reward = table.numbers("reward", is_unused | has_exemptions)
    is_unused |= reward == -np.inf

    is_moot = is_unused | ends
    is_placeholder = find_placeholders(table["state"], table["next_state"], is_moot, is_moot | has_exemptions)
    if is_placeholder.any():
        table["next_state"] = with_cells_of(table["next_state"], table["state"], is_placeholder)
    (state, next_state), states = _numbering(table, "state", "next_state")
    (action,), actions = _numbering(table, "action")
    _refuse_slips_of_case(table, states, actions, state, action, next_state)
    require_memory(48 * len(states) * len(actions), f"the states and actions of {path}", "check its action column")

    rowless = np.bincount(state, minlength=len(states)) == 0
    goes_on_nowhere = rowless[next_state] & ~is_moot
    if has_exemptions:
        rowless[next_state[goes_on_nowhere]] = False
    else:
        table.require("probability", is_unused | ((chance >= 0) & (chance < 1.001)), "must be from 0 to 1")
        table.require("reward", is_unused | (reward < np.inf), "must be finite, or -inf to forbid the action")
        advice = "correct it or, if episodes end there, list it in terminal= or mark this row in a column 'terminated'"
        table.require("next_state", ~goes_on_nowhere, f"has no rows of its own; {advice}")
    next_state[is_placeholder] = -1
    reward = np.where(is_allowed, reward, -np.inf)

    def locate(s: int, a: int) -> str:
        return table.sheet.place(int(np.argmax((state == s) & (action == a))))

    outcomes = Outcomes.of(state, action, next_state, chance, reward, ends)
    options = _options(table, outcomes, states, actions)
    inferred = options.pop("inferred", None)
    return Imported(outcomes, len(states), len(actions), options, rowless, locate, inferred)


def _numbering(table: Columns, *names: str) -> Numbering:
    """Numbers keep their order, and count from 0 or from 1. Names are numbered as they are first seen."""
    columns = {name: column for name in names if isinstance(column := table[name], Text)}
    if all(not cell.strip() or read_id(cell) is not None for column in columns.values() for cell in column.spellings):
        return _by_number(table, names)

    numbering, ids = interner(), []
    for name, (codes, spellings) in columns.items():
        labels = [cell if "A" < cell < "{" else _label(cell) for cell in map(str.strip, spellings)]  # a word is itself
        if not "".join(labels).isascii():
            labels = list(map(composed, labels))  # type: ignore[arg-type]
        ids.append(np.fromiter(map(numbering.__getitem__, labels), np.int32, len(labels))[codes])
        _refuse_non_names(table, name, codes, labels, numbering)
    return Numbering(ids, list(numbering))


def _refuse_non_names(table: Columns, name: str, codes: np.ndarray, labels: list[str], known: Container[str]) -> None:
    """Each check has a quick test before it, since there may be a million labels."""
    if not all(labels):
        table.require(name, np.array([bool(label) for label in labels])[codes], "is empty")
    if all(label.isdigit() or label.lower() in MISSING for label in labels) and any(map(str.isdigit, labels)):
        is_number = np.array([label.isdigit() for label in labels])
        table.require(name, is_number[codes], "looks like a missing number; fill it in, or rename it")
    if "#" in "".join(labels):
        is_struck = np.array([label[0] == "#" and label[1:].strip() in known for label in labels])
        table.require(name, ~is_struck[codes], "looks like a row that is commented out; delete it, or rename it")


def _refuse_slips_of_case(
    table: Columns,
    states: Sequence[Any],
    actions: Sequence[Any],
    state: np.ndarray,
    action: np.ndarray,
    next_state: np.ndarray,
) -> None:
    """Names that differ only in case are distinct where the rows show it, and may otherwise be one name mistyped."""
    fault = "differs from another only in letter case; spell the two alike, or rename one"
    if twins := [s for group in _twins(states) for s in group]:
        for name, ids, others in ("state", state, next_state), ("next_state", next_state, state):
            table.require(name, ~np.isin(ids, np.setdiff1d(twins, others)), fault)
    for first, *rest in _twins(actions):
        for a in rest:
            if not np.isin(state[action == a], state[action == first]).any():
                table.refuse("action", int(np.argmax(action == a)), fault)


def _twins(names: Sequence[Any]) -> list[list[int]]:
    """The groups of names that differ only in letter case."""
    if isinstance(names, range) or len(set(map(str.lower, names))) == len(names):
        return []
    groups = defaultdict(list)
    for i, name in enumerate(names):
        groups[name.lower()].append(i)
    return [group for group in groups.values() if len(group) > 1]


def _label(cell: str) -> str:
    """The name in a cell. 3.0 and 3 are one name."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdigit() else unprotect(cell)


def _by_number(table: Columns, names: tuple[str, ...]) -> Numbering:
    kind, columns = names[0], [table.numbers(name) for name in names]
    # Every state is in some row, and that bounds its number before anything is allocated for it.
    limit = 2 * len(columns[0]) + MAX_UNUSED_ACTIONS
    advice = f"number the {kind}s from 0 or 1 without gaps, or give them names such as {kind[0]}10"
    ids = []
    for name, column in zip(names, columns, strict=True):
        table.require(name, (column >= 0) & (column <= limit), f"is out of range; {advice}")
        ids.append(column.astype(np.int32))
        table.require(name, ids[-1] == column, f"is not a whole number; {advice}")

    used = np.zeros(max(column.max() for column in ids) + 1, bool)
    for column in ids:
        used[column] = True
    first = int(used[1:2].any() and not used[0])
    if kind == "state" and not used[first:].all():
        gap = first + int(np.argmin(used[first:]))
        for name, column in zip(names, ids, strict=True):
            table.require(name, column < gap, f"leaves a gap, as no row has state {gap}; {advice}")
    return Numbering([column - first for column in ids], range(first, len(used)))


def _options(table: Columns, outcomes: Outcomes, states: Sequence[Any], actions: Sequence[Any]) -> dict[str, Any]:
    """The options in further columns, each of which repeats one value for a state, an action, a pair or the file."""
    scopes = {
        "model": lambda: (np.zeros(len(outcomes.state), np.int8), 1),
        "state": lambda: (outcomes.state, len(states)),
        "action": lambda: (outcomes.action, len(actions)),
        "pair": lambda: (outcomes.state.astype(np.int64) * len(actions) + outcomes.action, len(states) * len(actions)),
    }

    def gather(name: str, scope: str, read: Any = table.numbers, absent: Any = 0) -> np.ndarray:
        (owners, count), values = scopes[scope](), read(name)
        gathered = np.zeros(count, values.dtype)
        gathered[:] = np.fromiter(absent, object) if isinstance(absent, Sequence) else absent
        gathered[owners[::-1]] = values[::-1]
        is_same = (gathered[owners] == values) | ((values != values) & (gathered != gathered)[owners])
        table.require(name, is_same, f"differs from that in an earlier row of the same {scope}")
        return gathered

    options: dict[str, Any] = {"state_names": states, "action_names": actions}
    for kind in "state", "action":
        for name in filter(table.__contains__, (f"{kind}_name", f"{kind}_json")):
            options[f"{kind}_names"] = gather(name, kind, table.texts, options[f"{kind}_names"])
    readers = {
        "gamma": ("gamma", lambda name: gather(name, "model").item()),
        "time_limit": ("time_limit", lambda name: gather(name, "model").item()),
        "start_probability": ("start", lambda name: gather(name, "state")),
        "state_is_terminal": ("terminal", lambda name: gather(name, "state", table.truths)),
        "terminal_is_inferred": ("inferred", lambda name: gather(name, "state", table.truths)),
        "terminal_value": (
            "terminal_values",
            lambda name: gather(name, "state", lambda name: table.numbers(name, True)),
        ),
        "reward_std": ("reward_std", lambda name: gather(name, "pair").reshape(len(states), -1)),
        "observation": ("observations", lambda name: gather(name, "state")),
        "observation_json": ("observations", lambda name: gather(name, "state", table.texts).tolist()),
    }
    options |= {option: read(name) for name, (option, read) in readers.items() if name in table}
    if all(name in table for name in ("map_row", "map_cell", "map_move")):
        rows = np.split(
            gather("map_cell", "state", table.texts), np.flatnonzero(np.diff(gather("map_row", "state"))) + 1
        )
        moves = gather("map_move", "action", table.texts)
        options["grid"] = Grid(tuple("".join(map(str, row)) for row in rows), tuple(moves))
    return options
