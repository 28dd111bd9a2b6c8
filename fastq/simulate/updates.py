"""Q-learning's update, on a caller's own tables and steps."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastq.agents import QLearning
from fastq.agents.tables import Space, StoredTable
from fastq.io.numbers import flags, floats, indices, require, successors
from fastq.runtime.checks import real_number
from fastq.runtime.lanes import Value, branching, cast, minimum, where
from fastq.runtime.lanes.arrays import prefetch
from fastq.runtime.lanes.kernels import lane_kernel
from fastq.runtime.threads import run_all, thread_count

CHECK, UPDATE = 1, 2
STEPS_FOR_A_THREAD = 25_000
AHEAD = 16  # steps between asking for a table's entries and using them
_LOG = "states", "actions", "next_states", "rewards", "terminated"
_REALS = {np.dtype(np.float64), np.dtype(np.float32)}
_INDICES = {np.dtype(np.int64), np.dtype(np.int32)}, indices
_READERS: tuple[Any, ...] = _INDICES, _INDICES, (_INDICES[0], successors), (_REALS, floats), ({np.dtype(bool)}, flags)
_ARGUMENTS = "q", "bad", "n_states", "length", "alpha", "gamma", "first", "stop", "work"


def q_update(
    q: np.ndarray,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
) -> None:
    """Apply Q-learning's update for each step, in place and in order, repeats included.

    `q` is one table [S, A] with steps [T], or N tables [N, S, A] with steps [N] or [N, T]. Every step is checked, and
    an error leaves `q` as it was. An entry of -inf stands for a forbidden action, and stays.
    """
    alpha, gamma = real_number("alpha", alpha, 0, 1), real_number("gamma", gamma, 0, 1)
    if not (isinstance(q, np.ndarray) and q.dtype in _REALS and q.ndim in (2, 3) and q.size):
        found = f"{q.dtype} {list(q.shape)}" if isinstance(q, np.ndarray) else type(q).__name__
        raise ValueError(f"q must be a NumPy array of float64 or float32, [S, A] or [N, S, A], not {found}")
    if not q.flags.writeable:
        raise ValueError("q is read-only, and is updated in place; pass a copy")
    log = _columns(states, actions, next_states, rewards, *() if terminated is None else (terminated,))
    shape, n_tables = log[0].shape, len(q) if q.ndim == 3 else 1
    if len(shape) >= q.ndim or (q.ndim == 3 and shape[0] != n_tables):
        wanted = "[T]" if q.ndim == 2 else f"[{n_tables}] or [{n_tables}, T]"
        raise ValueError(f"steps for q {list(q.shape)} must be {wanted}, not {list(shape)}")

    tables, bad = q if q.flags.carray else q.copy(), np.zeros(1, np.int64)
    # Steps that are few for the tables wait on memory, so their entries are asked for early. Steps that are many take
    # longer to read twice than q takes to copy, so they are checked as they are applied, with the copy to fall back on.
    n_steps = log[0].size
    is_scattered = 2 * n_steps < q.size
    run, before = _kernel(q.shape[-1], terminated is not None, is_scattered), None if is_scattered else tables.copy()
    given = *log, tables, bad, q.shape[-2], n_steps // n_tables, alpha, gamma
    if n_steps < 2 * STEPS_FOR_A_THREAD:
        run((*given, 0, n_tables, UPDATE | CHECK * is_scattered))
    else:
        threads = min(n_tables, n_steps // STEPS_FOR_A_THREAD, thread_count(None))
        shares = [(n_tables * i // threads, n_tables * (i + 1) // threads) for i in range(threads)]
        for work in [CHECK, UPDATE] if is_scattered else [UPDATE]:
            run_all(run, [(*given, *share, work) for share in shares], threads)
    if bad[0] and before is not None:
        tables[...] = before
    if bad[0]:
        _raise_for_first_fault(log, q)
    if tables is not q:
        q[...] = tables


def _columns(*given: Any) -> list[np.ndarray]:
    """Contiguous arrays in the order of `_LOG`, copied only where the kernel cannot read the caller's."""
    log: list[np.ndarray] = []
    for name, column, (dtypes, convert) in zip(_LOG, given, _READERS, strict=False):
        if not (type(column) is np.ndarray and column.dtype in dtypes and column.ndim and column.flags.c_contiguous):
            column = np.atleast_1d(convert(name, column))
        if log and column.shape != log[0].shape:
            raise ValueError(f"{name} is {list(column.shape)} and states is {list(log[0].shape)}; they must agree")
        log.append(column)
    return log


def _raise_for_first_fault(log: list[np.ndarray], q: np.ndarray) -> None:
    for name, column, size in zip(_LOG, log, (*q.shape[-2:], q.shape[-2]), strict=False):
        is_ignored = name == "next_states" and len(log) == len(_LOG) and log[-1]
        require(name, column, ((column >= 0) & (column < size)) | is_ignored, f"from 0 to {size - 1}")
    require("rewards", log[3], np.abs(log[3]) <= np.finfo(q.dtype).max, f"finite in {q.dtype}")


@cache
def _kernel(n_actions: int, terminates: bool, is_scattered: bool) -> Any:
    names = *_LOG[: 4 + terminates], *_ARGUMENTS
    return lane_kernel(
        lambda given: _apply(given, n_actions, is_scattered), names, ("q_update", n_actions, is_scattered)
    )


@branching
def _apply(given: dict, n_actions: int, is_scattered: bool) -> None:
    first, stop, length = given["first"], given["stop"], given["length"]
    if given["work"] & CHECK:
        faults = np.int64(0)
        for i in range(first * length, stop * length):
            faults |= _is_bad(given, n_actions, i)
        if faults:
            given["bad"][0] = 1
    if given["work"] & UPDATE and not given["bad"][0]:
        lead = (AHEAD + length - 1) // length  # tables
        for table in range(first, stop):
            later = minimum(table + lead, stop - 1)
            for t in range(length):
                if is_scattered:
                    _ask_for(given, n_actions, later, later * length + t)
                elif _is_bad(given, n_actions, table * length + t):
                    given["bad"][0] = 1
                    return
                _update(given, n_actions, table, table * length + t)


def _ask_for(given: dict, n_actions: int, table: Value, i: Value) -> None:
    for name in "states", "next_states":
        prefetch(given["q"], (table * given["n_states"] + given[name][i]) * n_actions)


def _is_bad(given: dict, n_actions: int, i: Value) -> Value:
    state, action, next_state = (cast(given[name][i], np.uint64) for name in _LOG[:3])
    n_states, is_finite = cast(given["n_states"], np.uint64), abs(given["rewards"][i]) <= np.finfo(given["q"].dtype).max
    if "terminated" in given:
        next_state = where(given["terminated"][i], state, next_state)
    return (state >= n_states) | (next_state >= n_states) | (action >= n_actions) | ~is_finite


def _update(given: dict, n_actions: int, table: Value, i: Value) -> None:
    space, dtype = Space(given["n_states"], n_actions), given["q"].dtype
    q = space.mask = StoredTable(space, given["q"], table * given["n_states"] * n_actions)
    state, action, next_state = (cast(given[name][i], np.int64) for name in _LOG[:3])
    discount = cast(given["gamma"], dtype)
    if "terminated" in given:  # a terminal state may have no allowed action, and 0 · -inf is NaN
        ended = given["terminated"][i]
        next_state, discount = where(ended, state, next_state), where(ended, 0, discount)
    space.trust(state, action)
    space.trust(next_state)
    reward = cast(given["rewards"][i], dtype)
    step = SimpleNamespace(state=state, action=action, reward=reward, next_state=next_state, discount=discount)
    QLearning()._with(alpha=cast(given["alpha"], dtype)).update(q, step)
