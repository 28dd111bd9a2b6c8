"""Reading a model from a table with one outcome a row."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fastq.io.cells import MISSING, read_id, unprotect
from fastq.io.csv_columns import Columns
from fastq.io.labels import composed
from fastq.io.maps import Grid
from fastq.io.numbers import BELOW_ZERO, last_before_gap
from fastq.io.sheet import Column, Text, interner
from fastq.io.tables import Imported, Outcomes

MAX_UNUSED_ACTIONS = 1000


class Numbering(NamedTuple):
    ids: list[np.ndarray]  # the indices that some columns hold
    names: Sequence[Hashable]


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

    is_irrelevant = is_unused | ends
    is_placeholder = _find_placeholders(
        table["state"], table["next_state"], is_irrelevant, is_irrelevant | has_exemptions
    )
    if is_placeholder.any():
        table["next_state"] = _with_cells_of(table["next_state"], table["state"], is_placeholder)
    (state, next_state), states = _numbering(table, "state", "next_state")
    (action,), actions = _numbering(table, "action")
    _refuse_typos_of_case(table, states, actions, state, action, next_state)

    rowless = np.bincount(state, minlength=len(states)) == 0
    continues_in_rowless = rowless[next_state] & ~is_irrelevant
    if has_exemptions:
        rowless[next_state[continues_in_rowless]] = False
    else:
        table.require("probability", is_unused | ((chance >= 0) & (chance < 1.001)), "must be from 0 to 1")
        table.require("reward", is_unused | (reward < np.inf), "must be finite, or -inf to forbid the action")
        advice = "correct it or, if episodes end there, list it in terminal= or mark this row in a column 'terminated'"
        table.require("next_state", ~continues_in_rowless, f"has no rows of its own; {advice}")
    next_state[is_placeholder] = -1
    reward = np.where(is_allowed, reward, -np.inf)

    def locate(s: int, a: int) -> str:
        return table.sheet.place(int(np.argmax((state == s) & (action == a))))

    outcomes = Outcomes.of(state, action, next_state, chance, reward, ends)
    options, inferred = _options(table, outcomes, states, actions)
    return Imported(outcomes, len(states), len(actions), options, rowless, locate, inferred)


def _numbering(table: Columns, *names: str) -> Numbering:
    """Numbers keep their order, and count from 0 or from 1. Names are numbered as they are first seen."""
    columns = {name: column for name in names if isinstance(column := table[name], Text)}
    if all(not cell.strip() or read_id(cell) is not None for column in columns.values() for cell in column.spellings):
        return _by_number(table, names)

    numbering = interner()
    ids = []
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
        is_comment = np.array([label[0] == "#" and label[1:].strip() in known for label in labels])
        table.require(name, ~is_comment[codes], "looks like a row that is commented out; delete it, or rename it")


def _refuse_typos_of_case(
    table: Columns,
    states: Sequence[Hashable],
    actions: Sequence[Hashable],
    state: np.ndarray,
    action: np.ndarray,
    next_state: np.ndarray,
) -> None:
    """Names that differ only in case are distinct where the rows show it, and may otherwise be one name mistyped."""
    fault = "differs from another only in letter case; spell the two alike, or rename one"
    if variants := [s for group in _case_variants(states) for s in group]:
        for name, ids, others in ("state", state, next_state), ("next_state", next_state, state):
            table.require(name, ~np.isin(ids, np.setdiff1d(variants, others)), fault)
    for first, *rest in _case_variants(actions):
        for a in rest:
            if not np.isin(state[action == a], state[action == first]).any():
                table.refuse("action", int(np.argmax(action == a)), fault)


def _case_variants(names: Sequence[Hashable]) -> list[list[int]]:
    """The groups of names that differ only in letter case."""
    if isinstance(names, range) or len({str(name).lower() for name in names}) == len(names):
        return []
    groups = defaultdict(list)
    for i, name in enumerate(names):
        groups[str(name).lower()].append(i)
    return [group for group in groups.values() if len(group) > 1]


def _label(cell: str) -> str:
    """The name in a cell. 3.0 and 3 are one name."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdigit() else unprotect(cell)


def _by_number(table: Columns, names: tuple[str, ...]) -> Numbering:
    kind = names[0]
    columns = [table.numbers(name) for name in names]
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


def _options(
    table: Columns, outcomes: Outcomes, states: Sequence[Hashable], actions: Sequence[Hashable]
) -> tuple[dict[str, object], np.ndarray | None]:
    """The options in further columns, and the states that were inferred to be terminal."""

    def gather(
        name: str, scope: str, read: Callable[[str], np.ndarray] = table.numbers, absent: Sequence[Hashable] = ()
    ) -> np.ndarray:
        """The one value that a column repeats for each state, action or pair, or for the model."""
        if scope == "pair":
            owners = np.unique(outcomes.state.astype(np.int64) * len(actions) + outcomes.action, return_inverse=True)[1]
        else:
            owners = np.zeros(len(outcomes.state), np.int8) if scope == "model" else outcomes[scope]
        count = {"model": 1, "state": len(states), "action": len(actions), "pair": int(owners.max()) + 1}[scope]
        values = read(name)
        gathered = np.fromiter(absent, object) if absent else np.zeros(count, values.dtype)
        gathered[owners[::-1]] = values[::-1]
        is_same = (gathered[owners] == values) | ((values != values) & (gathered != gathered)[owners])
        table.require(name, is_same, f"differs from that in an earlier row of the same {scope}")
        return gathered

    options: dict[str, object] = {}
    for kind, names in ("state", states), ("action", actions):
        for name in f"{kind}_name", f"{kind}_json":
            if name in table:
                names = gather(name, kind, table.texts, names).tolist()
        options[f"{kind}_names"] = names
    for name in "gamma", "time_limit":
        if name in table:
            options[name] = gather(name, "model").item()
    for option, name, read in (
        ("start", "start_probability", table.numbers),
        ("terminal", "state_is_terminal", table.truths),
        ("terminal_values", "terminal_value", lambda name: table.numbers(name, may_lack=True)),
        ("observations", "observation", table.numbers),
    ):
        if name in table:
            options[option] = gather(name, "state", read)
    if "observation_json" in table:
        options["observations"] = gather("observation_json", "state", table.texts).tolist()
    if "reward_std" in table:
        from scipy.sparse import csr_array

        cells = np.divmod(np.unique(outcomes.state.astype(np.int64) * len(actions) + outcomes.action), len(actions))
        options["reward_std"] = csr_array((gather("reward_std", "pair"), cells), (len(states), len(actions)))
    if all(name in table for name in ("map_row", "map_cell", "map_move")):
        row_starts = np.flatnonzero(np.diff(gather("map_row", "state"))) + 1
        rows = np.split(gather("map_cell", "state", table.texts), row_starts)
        moves = gather("map_move", "action", table.texts)
        options["grid"] = Grid(tuple("".join(map(str, row)) for row in rows), tuple(moves))
    inferred = gather("terminal_is_inferred", "state", table.truths) if "terminal_is_inferred" in table else None
    return options, inferred


def _find_placeholders(
    state: Column, next_state: Column, is_irrelevant: np.ndarray, may_be_irrelevant: np.ndarray
) -> np.ndarray:
    """The rows whose `next_state` stands for no state, among those where it may not matter.

    Among names that is an empty cell. Among numbers it is also -1, a word such as NA, or a number beyond a gap.
    """
    if not may_be_irrelevant.any():
        return may_be_irrelevant
    states = _as_numbers(state)
    if np.isnan(states).any() or (isinstance(next_state, Text) and any(map(_is_name, next_state.spellings))):
        if not isinstance(next_state, Text):
            return np.zeros_like(may_be_irrelevant)
        return may_be_irrelevant & np.array([not cell.strip() for cell in next_state.spellings])[next_state.codes]

    successors = _as_numbers(next_state)
    is_missing = ~((successors >= 0) & (successors < np.inf))
    last = max(states.max(), successors.max(where=~is_missing & ~is_irrelevant, initial=0))
    return may_be_irrelevant & (is_missing | (successors > last_before_gap(last, successors)))


def _is_name(cell: str) -> bool:
    return bool(cell.strip()) and cell.strip().lower() not in MISSING and read_id(cell) is None


def _as_numbers(column: Column) -> np.ndarray:
    """NaN where a cell holds no number."""
    if not isinstance(column, Text):
        return column
    if _is_name(column.spellings[0]):
        return np.full(len(column.codes), np.nan)  # names, of which there may be a million
    return np.array([read_id(cell) for cell in column.spellings], float)[column.codes]


def _with_cells_of(column: Column, source: Column, rows: np.ndarray) -> Column:
    """`column` with the cells of `source` in these rows."""
    if not (isinstance(column, Text) and isinstance(source, Text)):
        return np.where(rows, _as_numbers(source), _as_numbers(column))
    spellings = column.spellings + source.spellings
    used, codes = np.unique(np.where(rows, source.codes + len(column.spellings), column.codes), return_inverse=True)
    return Text(codes, [spellings[code] for code in used])
