"""Writing a model as a table with one outcome a row, and its options in further columns."""

import csv
import io
import json
import os
from collections.abc import Sequence

import numpy as np

from fastq.io.cells import protect
from fastq.io.labels import encode_names
from fastq.io.sheet import MAX_CELL_LENGTH
from fastq.io.tables import CheckedOptions, Outcomes
from fastq.runtime.files import replacing

ROWS_A_BATCH = 2**14


def write_csv(
    path: str | os.PathLike[str],
    outcomes: Outcomes,
    n_actions: int,
    gamma: float,
    options: CheckedOptions,
    inferred: np.ndarray,
) -> None:
    """Write the file whole, or leave what was there."""
    columns = _with_every_action(outcomes, n_actions)
    if "terminal" in options and inferred.any():
        columns["terminal_is_inferred"] = inferred[columns["state"]]
    columns |= _option_columns(columns["state"], columns["action"], options)
    columns["gamma"] = np.broadcast_to(gamma, len(columns["state"]))
    # Last of all the cells, its 1 is lost wherever the file is cut off.
    columns["is_last_row"] = np.arange(len(columns["state"]), 0, -1) == 1
    with replacing(path) as file:
        file.write((",".join(columns) + "\n").encode())
        for first in range(0, len(columns["state"]), ROWS_A_BATCH):
            text = io.StringIO()
            batch = (_cells(column[first : first + ROWS_A_BATCH]) for column in columns.values())
            csv.writer(text, lineterminator="\n").writerows(zip(*batch, strict=True))
            file.write(text.getvalue().encode())


def _with_every_action(outcomes: Outcomes, n_actions: int) -> dict[str, np.ndarray]:
    """An action that no state allows gets one row, marked as not allowed, so that the others keep their numbers."""
    unused = np.flatnonzero(np.bincount(outcomes.action, minlength=n_actions) == 0)
    if not len(unused):
        return dict(outcomes)
    columns = {name: np.pad(column, (0, len(unused))) for name, column in outcomes.items()}
    columns["action"][-len(unused) :] = unused
    return columns | {"action_is_allowed": np.arange(len(columns["state"])) < len(outcomes.state)}


def _option_columns(state: np.ndarray, action: np.ndarray, options: CheckedOptions) -> dict[str, np.ndarray]:
    columns = {}
    for kind, ids, names in (
        ("state", state, options.get("state_names", range(0))),
        ("action", action, options.get("action_names", range(0))),
    ):
        if names == range(len(names)):
            continue
        if all(isinstance(name, str) and name.isprintable() and name == name.strip() for name in names):
            columns[f"{kind}_name"] = _texts(list(map(str, names)))[ids]
        else:
            columns[f"{kind}_json"] = _texts([json.dumps(name) for name in encode_names(names)])[ids]
    if "start" in options:
        columns["start_probability"] = options["start"][state]
    if "terminal" in options:
        columns["state_is_terminal"] = options["terminal"][state]
    if (values := options.get("terminal_values")) is not None:
        columns["terminal_value"] = np.where(np.isfinite(values), values, 0)[state]
    if "reward_std" in options:
        columns["reward_std"] = options["reward_std"][state, action]
    if (seen := options.get("observations")) is not None:
        if seen.ndim == 1:
            columns["observation"] = seen[state]
        else:
            columns["observation_json"] = _texts([json.dumps(row) for row in seen.tolist()])[state]
    if grid := options.get("grid"):
        columns["map_row"] = state // len(grid.rows[0])
        columns["map_cell"] = grid.cells().ravel()[state]
        columns["map_move"] = np.array(grid.moves)[action]
    if "time_limit" in options:
        columns["time_limit"] = np.broadcast_to(options["time_limit"], len(state))
    return columns


def _texts(texts: Sequence[str]) -> np.ndarray:
    if len(longest := max(texts, key=len)) >= MAX_CELL_LENGTH:
        raise ValueError(f"{longest[:40]}... is too long for a cell of a CSV; save the model as .npz")
    return np.array([protect(text) for text in texts], object)


def _cells(column: np.ndarray) -> list[object]:
    return (column.astype(np.int8) if column.dtype == bool else column).tolist()
